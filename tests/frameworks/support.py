"""The policy, replies and files that the tests of every framework share."""

import base64
import hashlib
import json

from streamguard.testing import Reply

POLICY = """
[[rule]]
id = "codename"
literal = ["falcon"]
action = "deny"

[[rule]]
id = "emails"
detect = ["email"]
action = "redact"

[[rule]]
id = "promises"
literal = ["guarantee"]
action = "review"

[[rule]]
id = "large-refunds"
tool = "refund"
when = "args.amount > 100"
action = "review"

[[rule]]
id = "no-forcing"
tool = "wipe"
when = "args.force == true"
action = "reject"
"""

RECORDS = {
    "secret": "project falcon",
    "contact": "write to dana.whitfield@fastmail.com today",
    "promise": "we guarantee it",
    "plain": "nothing special",
}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2000
PNG_BASE64 = base64.b64encode(PNG).decode()
PNG_SHA256 = hashlib.sha256(PNG).hexdigest()


def calls(*named, **one):
    """A reply that calls tools: `calls(refund={"amount": 5})`."""
    return Reply(tool_calls=[*named, *one.items()])


def told(provider):
    """The tool results in the latest chat request."""
    messages = provider.requests[-1].json["messages"]
    return [each["content"] for each in messages if each["role"] == "tool"]


def code_in(text):
    return json.loads(text)["sigil_error_code"]


async def decide(guard, verdict="approve"):
    """Decide the one open review."""
    (review,) = await guard.reviews.list()
    await getattr(guard.reviews, verdict)(review.id, reviewer="dana")
    return review


async def evidence(guard):
    log = guard.gate.store.evidence
    return [await log.get(each.id) for each in reversed(await log.list(limit=1000))]
