"""The client as a guard's authorizer, with a real SDK in front of it."""

import pytest
from openai import AsyncOpenAI, OpenAI

from streamguard.core.errors import Denied, ReviewPending
from streamguard.guard import Guard
from streamguard.testing import Reply, ScriptedProvider
from tests.sigil.mock import API_KEY

pytestmark = pytest.mark.anyio

ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "hi"}]}
REFUNDS = 'rule = [{ id = "refunds", tool = "refund*", action = "review" }]'


async def complete(guard, provider):
    async with AsyncOpenAI(base_url=provider.url + "/v1", api_key="test") as sdk:
        return (await guard.wrap(sdk).chat.completions.create(**ASK)).choices[0].message


async def test_a_credential_is_denied_before_it_is_sent(sigil, connect):
    secret = "AKIA" + "QYLPMN5HHHFPZAM2"
    with ScriptedProvider(f"use {secret}") as provider, pytest.raises(Denied):
        await complete(Guard(connect()), provider)
    assert sigil.posts == []


async def test_the_guard_and_the_helpers_share_a_ledger(sigil, connect):
    client = connect()
    guard = Guard(client)
    with ScriptedProvider(Reply("hi", input_tokens=10, output_tokens=5)) as provider:
        async with guard.run("orders/7"):
            await client.record_model_usage({"input_tokens": 100})
            assert (await complete(guard, provider)).content == "hi"
            assert (await client.check_model_budget()).allowed
    assert [intent["metadata"]["model_usage"]["total_tokens"] for intent in sigil.intents] == [
        115
    ] * 2
    assert sigil.intents[0]["task_id"] == sigil.intents[1]["task_id"]


def test_a_config_file_and_a_sync_caller(sigil, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGIL_API_KEY", API_KEY)
    (tmp_path / "streamguard.toml").write_text(f'[sigil]\napi_url = "{sigil.url}"')
    sigil.always("DENIED", error_code="SIGIL_X", message="it said falcon")
    with (
        ScriptedProvider("falcon") as provider,
        OpenAI(base_url=provider.url + "/v1", api_key="test") as sdk,
        pytest.raises(Denied) as denial,
    ):
        Guard.from_file(tmp_path / "streamguard.toml").wrap(sdk).chat.completions.create(**ASK)
    assert denial.value.code == "SIGIL_X" and "falcon" not in repr(vars(denial.value))


async def test_failing_open_is_recorded(sigil, connect, tmp_path):
    sigil.on_post = sigil.hang
    client = connect(fail_mode="open", request_timeout=0.3)
    guard = Guard(client, store=f"sqlite:///{tmp_path}/g.db", authorize_timeout=0.1)
    with ScriptedProvider("hi") as provider:
        assert (await complete(guard, provider)).content == "hi"
    (record,) = await guard.gate.store.evidence.list()
    assert record.fail_open
    await guard.aclose()


async def test_only_the_service_releases_a_held_tool(serve, tmp_path):
    server, ran = serve(REFUNDS), []
    guard = Guard(server.client(), tools=["refund"], store=f"sqlite:///{tmp_path}/g.db")

    async def refund(context):
        ran.append(context.input)

    async with guard.run("task") as run:
        held = await run.tool("refund", {"amount": 500}, refund)
        await guard.reviews.approve(held.checkpoint.id, reviewer="the agent's own host")
        assert (await run.resume_tool(held.checkpoint, refund)).state == "pending"
        (hold,) = await server.guard.reviews.list()
        assert held.rejection["sigil_hold_id"] == hold.id
        await server.guard.reviews.approve(hold.id, reviewer="rae")
        for _ in range(2):
            assert (await run.resume_tool(held.checkpoint, refund)).state == "executed"
    assert ran == [{"amount": 500}]
    await guard.aclose()


async def test_an_output_with_two_holds_is_collected_by_a_new_process(serve, tmp_path):
    server = serve(REFUNDS)

    async def attempt():
        guard = Guard(server.client(task_id="task"), store=f"sqlite:///{tmp_path}/g.db")
        try:
            return await complete(guard, provider)
        finally:
            await guard.aclose()

    with ScriptedProvider(Reply("", tool_calls=[("refund_a", {}), ("refund_b", {})])) as provider:
        for remaining in (2, 1):
            with pytest.raises(ReviewPending):
                await attempt()
            holds = await server.guard.reviews.list()
            assert len(holds) == remaining
            await server.guard.reviews.approve(holds[0].id, reviewer="rae")
        assert len((await attempt()).tool_calls) == 2
        assert len(provider.requests) == 1
