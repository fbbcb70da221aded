"""The official SDKs, changed only in their base URL."""

import json
import shutil
import subprocess
from pathlib import Path

import anthropic
import openai
import pytest

from streamguard.testing import Reply
from tests.gateway.sdks import ERRORS, SDKS, bedrock, chat, gemini, messages, responses
from tests.gateway.served import MARKER

every_sdk = pytest.mark.parametrize("sdk", SDKS)
both = pytest.mark.parametrize("streamed", [True, False])

TEXT = "Déjà vu, and a 🦅."
BAD = f"The name is {MARKER}."
NPM = Path(__file__).with_name("npm")


THEIR_FAILURE = {
    chat: "server_error",
    responses: "server_error",
    messages: "api_error",
    gemini: "502",
    bedrock: "internalServerException",
}


def slow(text):
    return Reply(text, chunks=3, delay=0.02)


def refusal(sdk, served, streamed, key="test"):
    """The SDK's own error, once it is sure that nothing came before it."""
    with pytest.raises(ERRORS[sdk]) as caught:
        next(sdk(f"{served.url}/up", key, streamed))
    assert MARKER not in str(caught.value)
    return str(caught.value) + str(getattr(caught.value, "body", ""))


def requests_served(served, action):
    before = len(served.requests())
    action()
    return [event["status"] for event in served.requests()[before:]]


@every_sdk
@both
def test_an_allowed_response_arrives(gateway, provider, sdk, streamed):
    provider.script(Reply(TEXT, encoding="gzip"))
    assert "".join(sdk(f"{gateway.url}/up", "test", streamed)) == TEXT
    assert provider.calls == 1


@every_sdk
@pytest.mark.parametrize(
    ("reply", "code", "streamed"),
    [
        (BAD, "CODENAME", True),
        (BAD, "CODENAME", False),
        ("about the lawsuit", "REVIEW_PENDING", True),
        (Reply("ok", tool_calls=[("launch", {})]), "REJECTED", True),
    ],
)
def test_a_refusal_raises_and_is_not_retried(gateway, provider, sdk, reply, code, streamed):
    provider.script(reply)

    def ask():
        assert code in refusal(sdk, gateway, streamed, key=f"key{code}")

    assert requests_served(gateway, ask) == [403]
    assert provider.calls == 1


@pytest.mark.parametrize("sdk", [chat, messages, gemini, bedrock])
def test_a_cut_stream_is_retried(gateway, provider, sdk):
    provider.script(Reply(BAD[:9] * 9, drop_after=4), TEXT)
    assert "".join(sdk(f"{gateway.url}/up", "test", True)) == TEXT
    assert provider.calls == 2


def test_an_unknown_route_raises_once_and_is_never_sent(gateway, provider):
    def ask():
        with (
            openai.OpenAI(base_url=f"{gateway.url}/up/v1", api_key="test") as client,
            pytest.raises(openai.PermissionDeniedError) as caught,
        ):
            client.images.generate(prompt="hi")
        assert caught.value.code == "UNKNOWN_ROUTE"
        with (
            anthropic.Anthropic(base_url=f"{gateway.url}/up", api_key="test") as client,
            pytest.raises(anthropic.PermissionDeniedError) as caught,
        ):
            client.messages.batches.create(requests=[])
        assert caught.value.body["type"] == "error"

    assert requests_served(gateway, ask) == [403, 403]
    assert provider.calls == 0


@every_sdk
def test_a_late_release_arrives(hasty, provider, sdk):
    provider.script(slow(TEXT))
    assert "".join(sdk(f"{hasty.url}/up", "test", True)) == TEXT
    assert hasty.requests()[-1]["kept_alive"]


@every_sdk
def test_a_late_denial_raises_inside_the_stream(hasty, provider, sdk):
    provider.script(slow(BAD))
    error = refusal(sdk, hasty, True)
    assert "CODENAME" in error
    assert hasty.requests()[-1]["kept_alive"]
    assert provider.calls == 1


@every_sdk
def test_a_late_cut_is_taken_for_neither_an_empty_answer_nor_a_denial(hasty, provider, sdk):
    provider.script(Reply(TEXT, chunks=9, delay=0.02, drop_after=4), Reply.error(400, "again"))
    error = refusal(sdk, hasty, True)
    assert "INCOMPLETE_OUTPUT" in error
    assert hasty.requests()[-1]["kept_alive"]
    assert THEIR_FAILURE.get(sdk, "") in error


def test_the_npm_packages(gateway, hasty, provider):
    if not shutil.which("node") or not (NPM / "node_modules").is_dir():
        pytest.skip("needs Node.js, and `npm ci` in tests/gateway/npm")
    replies = {"good": TEXT, "bad": BAD, "late good": slow(TEXT), "late bad": slow(BAD)}
    provider.script(lambda request: replies[request.json["model"]])
    command = ["node", "ask.js", f"{gateway.url}/up", f"{hasty.url}/up"]
    done = subprocess.run(command, cwd=NPM, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stderr
    expected = {
        "good": {"text": TEXT},
        "bad": {"text": "", "status": 403, "code": "CODENAME"},
        "late good": {"text": TEXT},
        "late bad": {"text": "", "code": "CODENAME"},
    }
    assert json.loads(done.stdout) == dict.fromkeys(("chat", "responses", "messages"), expected)
    assert provider.calls == 12
