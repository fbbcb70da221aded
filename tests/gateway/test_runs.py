"""Tasks: whose they are, what they may spend, and how they stop."""

import time

import pytest

from streamguard.testing import Reply
from tests.gateway.served import (
    MARKER,
    RULES,
    SQLITE,
    bearer,
    code,
    kept_waiting,
    key_table,
    serving,
)

STALLED = Reply("some words " * 9, stall_after=3)
STOPPED = (403, "RUN_STOPPED")


def by_prompt(request):
    prompt = request.json["messages"][0]["content"]
    return STALLED if prompt == "stall" else Reply(prompt, input_tokens=30, output_tokens=10)


@pytest.fixture(autouse=True)
def echo(provider):
    provider.script(by_prompt)


@pytest.fixture(scope="module")
def budgeted(tmp_path_factory, upstream_flag):
    """Its store is in memory."""
    config = RULES + "[budget]\nmax_tokens = 80\n[gateway]\nstop_seconds = 1\n"
    config += key_table("clients", "ana", "bob", "cat")
    with serving(tmp_path_factory.mktemp("budgeted"), config, upstream_flag) as served:
        yield served


def test_a_denial_cancels_and_refuses_only_its_own_task(gateway, provider, pool):
    mine, theirs = {"x-api-key": "mine"}, {"x-api-key": "theirs"}
    sibling = pool.submit(gateway.chat, "stall", task="job", headers=mine, stream=True)
    provider.wait_until(lambda: provider.open_responses == 1)
    assert code(gateway.chat(MARKER, task="job", headers=theirs)) == (403, "CODENAME")
    assert gateway.chat(task="job", headers=mine).status_code == 200
    assert not sibling.done()

    denial = gateway.chat(MARKER, task="job", headers=mine)
    assert code(sibling.result()) == STOPPED
    provider.wait_until(lambda: provider.open_responses == 0)
    calls = provider.calls
    refused = gateway.chat(task="job", headers={"authorization": "Bearer mine"})
    assert code(refused) == STOPPED
    assert refused.json()["error"]["decision_id"] == denial.json()["error"]["decision_id"]
    listing = gateway.http.get("/up/v1/models", headers={**mine, "x-streamguard-task": "job"})
    assert code(listing) == STOPPED
    assert provider.calls == calls
    assert gateway.chat(task="other", headers=mine).status_code == 200


def test_without_a_task_a_denial_stops_nothing_else(gateway, provider, pool, go):
    key = {"x-api-key": "alone"}
    provider.script(kept_waiting(Reply("slow"), go), by_prompt)
    other = pool.submit(gateway.chat, headers=key, stream=True)
    provider.wait_until(lambda: provider.calls == 1)
    assert code(gateway.chat(MARKER, headers=key)) == (403, "CODENAME")
    go.set()
    assert gateway.chat(headers=key).status_code == other.result().status_code == 200


def test_refusals_do_not_renew_the_stop(budgeted):
    started, refusals = time.monotonic(), 0
    assert code(budgeted.chat(MARKER, task="brief", headers=bearer("ana"))) == (403, "CODENAME")
    while code(response := budgeted.chat(task="brief", headers=bearer("ana"))) == STOPPED:
        refusals += 1
        assert refusals < 200
        time.sleep(0.05)
    assert response.status_code == 200
    assert time.monotonic() - started >= 1


def test_a_budget_belongs_to_one_clients_task(budgeted):
    def ask(client, task):
        return code(budgeted.chat(task=task, headers=bearer(client)))

    assert ask("ana", "a") == ask("ana", "a") == (200, None)
    assert ask("ana", "a") == (403, "SIGIL_MODEL_TOKEN_LIMIT_EXCEEDED")
    assert ask("bob", "a") == ask("bob", "../ana/a") == ask("ana", "b") == (200, None)


def test_without_a_task_the_budget_is_the_clients_for_the_day(budgeted):
    codes = [code(budgeted.chat(headers=bearer("cat"))) for _ in range(3)]
    assert codes == [(200, None), (200, None), (403, "SIGIL_MODEL_TOKEN_LIMIT_EXCEEDED")]
    assert budgeted.requests()[-1]["task_id"] == time.strftime("cat/%Y-%m-%d", time.gmtime())
    assert budgeted.chat(headers=bearer("bob")).status_code == 200


@pytest.mark.parametrize("task", ["a" * 201, "a\tb", b"\xff"])
def test_a_bad_task_name_is_refused(gateway, task):
    assert code(gateway.chat(task=task)) == (400, "BAD_TASK")


@pytest.mark.parametrize("task", ["tâche", None])
def test_an_operator_stops_and_resets_a_task(gateway, provider, pool, task):
    def ask(prompt="hi"):
        name = task and task.encode()
        return gateway.chat(prompt, task=name, headers={"x-api-key": "operated"}, stream=True)

    assert ask().status_code == 200
    name = task or gateway.requests()[-1]["task_id"]
    running = pool.submit(ask, "stall")
    provider.wait_until(lambda: provider.open_responses == 1)
    gateway.command("run", "stop", name, "--reason", "out of hours")
    assert code(running.result()) == code(ask()) == STOPPED
    assert "until it is reset: out of hours" in ask().text
    gateway.command("run", "reset", name)
    assert ask().status_code == 200


def test_a_denial_reaches_another_process(tmp_path, gateway, provider, pool, upstream_flag):
    config = SQLITE.replace("store.db", str(gateway.folder / "store.db")) + RULES
    with serving(tmp_path, config, upstream_flag) as second:
        running = [pool.submit(second.chat, "stall", task="wide", stream=True) for _ in range(3)]
        provider.wait_until(lambda: provider.open_responses == 3)
        gateway.chat(MARKER, task="wide")
        assert code(second.chat(task="wide")) == STOPPED
        assert [code(each.result()) for each in running] == [STOPPED] * 3
    assert gateway.usage("local/wide").calls == 4
