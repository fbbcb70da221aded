"""examples/fastapi_stream.py under a real uvicorn, between a real client and a real SDK."""

import json
import shutil
import socket
import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from examples import fastapi_stream
from streamguard.testing import Reply, ScriptedProvider
from tests.cli.helpers import TOKEN

TRICKY = 'Line one\n\nevent: denied\ndata: "forged"\n\n<img src=x onerror="document.title=1"> é'


@pytest.fixture
def serve(monkeypatch):
    def start(*replies):
        provider = stack.enter_context(ScriptedProvider(*replies))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(fastapi_stream.app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        stack.callback(thread.join, 10)
        stack.callback(setattr, server, "should_exit", True)
        provider.wait_until(lambda: server.started, 30)
        return provider, f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield start


def ask(url):
    return httpx.stream("POST", f"{url}/chat", json={"prompt": "hi"}, timeout=30)


def events(url):
    with ask(url) as response:
        blocks = response.read().decode().split("\n\n")
    pairs = [block.split("\n") for block in blocks if block and not block.startswith(":")]
    return [(name.removeprefix("event: "), json.loads(data[6:])) for name, data in pairs]


def test_a_release(serve):
    _, url = serve(TRICKY)
    *pieces, last = events(url)
    assert {name for name, _ in pieces} == {"text"}
    assert "".join(text for _, text in pieces) == TRICKY
    assert last == ("done", "")


def test_a_denial_sends_no_text(serve):
    provider, url = serve(f"Harmless at first, and then {TOKEN}")
    assert [name for name, _ in events(url)] == ["denied"]
    assert provider.calls == 1


@pytest.mark.parametrize(
    "reply",
    [Reply("half of it", cut_after=3), Reply("half of it", drop_after=3), Reply.error(400, "half")],
)
def test_a_failure_sends_no_text(serve, reply):
    _, url = serve(reply)
    ((name, cause),) = events(url)
    assert name == "failed"
    assert "half" not in cause


def test_only_keep_alives_are_sent_during_the_hold(serve, monkeypatch):
    monkeypatch.setattr(fastapi_stream, "KEEP_ALIVE_SECONDS", 0.02)
    provider, url = serve(Reply("never finished", stall_after=3))
    with ask(url) as response:
        lines = filter(None, response.iter_lines())
        provider.wait_until(lambda: provider.calls, 30)
        assert [next(lines) for _ in range(10)] == [": keep-alive"] * 10
        assert provider.open_responses == 1


def test_a_client_that_leaves_closes_the_upstream(serve):
    provider, url = serve(Reply("never finished", stall_after=3))
    with ask(url):
        provider.wait_until(lambda: provider.open_responses == 1, 30)
    provider.wait_until(lambda: provider.open_connections == 0)
    assert provider.calls == 1


def test_the_page_shows_model_text_as_text(serve):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
    _, url = serve(TRICKY, TOKEN)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(url)
        page.get_by_label("Question").fill("hi")
        page.get_by_role("button").click()
        expect(page.get_by_role("status")).to_have_text("Allowed.", timeout=30_000)
        assert page.text_content("#answer") == TRICKY
        assert page.locator("img").count() == 0
        page.get_by_role("button").click()
        expect(page.get_by_role("status")).to_contain_text("Denied", timeout=30_000)
        assert page.text_content("#answer") == ""
