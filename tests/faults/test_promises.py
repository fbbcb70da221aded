"""What only a mutation showed to be untested. See broken_promises.py."""

import logging

import httpx
import pytest

from streamguard import Denied, Guard, IncompleteOutput
from streamguard.policy import Policy
from streamguard.testing import RawReply, ScriptedProvider, render
from tests.faults.gateway import Gateway
from tests.support import MARKER, MESSAGES, TLS

pytestmark = pytest.mark.anyio
CHAT = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": MESSAGES, "stream": True}


async def post(guard, provider, body=ASK):
    async with httpx.AsyncClient(base_url=provider.url, verify=TLS) as http:
        return await guard.wrap(http).post(CHAT, json=body)


def rule(action):
    return f'[[rule]]\nid = "codename"\nliteral = "{MARKER}"\naction = "{action}"'


async def test_a_tool_name_that_matched_is_not_logged(configured, caplog):
    guard = configured(rule("deny"), tools=["*"])
    with caplog.at_level(logging.INFO, "streamguard"), pytest.raises(Denied):
        async with guard.run() as run:
            await run.tool(f"find_{MARKER}", {}, print)
    assert "codename" in caplog.text and MARKER not in caplog.text


async def test_a_tool_gets_only_what_redaction_left(configured):
    given = []
    async with configured(rule("redact"), tools=["send"]).run() as run:
        await run.tool("send", {"text": f"a {MARKER}"}, lambda context: given.append(context.input))
    assert given == [{"text": "a [REDACTED]"}]


async def test_a_policy_that_fails_denies(monkeypatch):
    async def fail(policy, event):
        raise MemoryError

    monkeypatch.setattr(Policy, "__call__", fail)
    with ScriptedProvider("fine") as provider, pytest.raises(Denied, match="AUTHORIZER_ERROR"):
        await post(Guard(), provider)


async def test_an_error_fails_a_stream_that_is_otherwise_whole():
    *events, done = render("fine", "openai-chat")[1]
    reply = RawReply([*events, b'data: {"error": {"message": "overloaded"}}\n\n', done])
    with ScriptedProvider(reply) as provider, pytest.raises(IncompleteOutput, match="an error"):
        await post(Guard(), provider)


def test_the_gateway_takes_no_broken_connection_for_an_end(tmp_path):
    events = render(MARKER, "openai-chat")[1]
    (config := tmp_path / "streamguard.toml").touch()
    with (
        ScriptedProvider(RawReply(events, drop_after=len(events))) as provider,
        Gateway(config, provider.url, tmp_path / "log") as gateway,
    ):
        gateway.start()
        response = httpx.post(gateway.url + CHAT, json=ASK, verify=TLS)
    assert response.status_code == 502 and "connection broke" in response.text
