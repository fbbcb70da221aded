"""Two gateways on one PostgreSQL database."""

import pytest

from streamguard.testing import Reply
from tests.gateway.served import MARKER, REVIEW_RULES, RULES, code, eventually, serving
from tests.postgres import postgres  # noqa: F401

OK = (200, None)


def by_prompt(request):
    prompt = request.json["messages"][0]["content"]
    stall = {"stall_after": 2} if prompt == "stall" else {}
    return Reply(prompt, input_tokens=10_000, output_tokens=10, **stall)


@pytest.fixture(scope="module")
def pair(tmp_path_factory, upstream_flag, postgres):  # noqa: F811
    config = f'store = "{postgres.new_schema()}"\n{RULES}{REVIEW_RULES}'
    config += "[budget]\nmax_tokens = 30_030\n"
    with (
        serving(tmp_path_factory.mktemp("first"), config, upstream_flag) as first,
        serving(tmp_path_factory.mktemp("second"), config, upstream_flag) as second,
    ):
        yield first, second


@pytest.fixture(autouse=True)
def echo(provider):
    provider.script(by_prompt)


def test_they_share_one_budget(pair, provider):
    codes = [code(served.chat(task="budget")) for served in pair * 2]
    assert codes == [OK, OK, OK, (403, "SIGIL_MODEL_TOKEN_LIMIT_EXCEEDED")]
    assert provider.calls == 3


def test_they_share_one_approval(pair, provider, pool):
    first, second = pair
    review = first.chat("the lawsuit", task="legal").headers["x-streamguard-review"]
    assert second.chat("the lawsuit", task="legal").headers["x-streamguard-review"] == review
    assert provider.calls == 1
    second.command("review", "approve", review, "--reviewer", "ana")
    racing = pool.map(lambda served: code(served.chat("the lawsuit", task="legal")), pair)
    assert sorted(racing, key=str) == [OK, (403, "REVIEW_PENDING")]


def test_they_share_one_stop(pair, provider, pool):
    first, second = pair
    running = pool.submit(second.chat, "stall", task="stop", stream=True)
    provider.wait_until(lambda: provider.open_responses == 1)
    assert code(first.chat(MARKER, task="stop")) == (403, "CODENAME")
    assert code(second.chat(task="stop")) == code(running.result()) == (403, "RUN_STOPPED")


def test_they_deny_while_the_database_is_down_and_then_recover(pair, provider, postgres):  # noqa: F811
    def stop_the_database(request):
        postgres.stop()
        return by_prompt(request)

    down = (403, "SIGIL_LIMIT_STORE_UNAVAILABLE")
    provider.script(stop_the_database, by_prompt)
    try:
        caught_midway = pair[0].chat("private words", task="outage")
        assert code(caught_midway) == down
        assert "private" not in caught_midway.text
        for served in pair:
            assert code(refused := served.chat(task="outage")) == down
            assert refused.json()["error"]["decision_id"]
            assert served.http.get("/readyz").status_code == 503
            assert served.http.get("/healthz").json() == {"status": "ok"}
        assert provider.calls == 1
    finally:
        postgres.start()
    for served in pair:
        eventually(lambda served=served: served.http.get("/readyz").is_success)
        assert code(served.chat(task="outage")) == OK
    # The call that was caught midway was counted, and only once.
    assert code(pair[0].chat(task="outage")) == (403, "SIGIL_MODEL_TOKEN_LIMIT_EXCEEDED")
    assert provider.calls == 3
