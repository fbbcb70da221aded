"""A hold that lasts longer than a proxy's idle timeout."""

import os
import shutil
import socket
import subprocess

import httpx
import openai
import pytest

from streamguard.formats import find_route
from streamguard.testing import RawReply, Reply, render
from tests.gateway import sdks
from tests.gateway.served import CHAT, MARKER, code, eventually, kept_waiting

ASK = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}


def test_only_signs_of_life_go_out_before_the_verdict(hasty, provider):
    provider.script(Reply("some words " * 9, stall_after=5, headers={"x-request-id": "7"}))
    with hasty.http.stream("POST", CHAT, json=ASK) as response:
        lines = response.iter_lines()
        assert [next(lines) for _ in range(6)] == [": keep-alive", ""] * 3
    assert response.headers["content-type"].startswith("text/event-stream")
    assert (response.headers["x-request-id"], response.headers["x-accel-buffering"]) == ("7", "no")
    provider.wait_until(lambda: provider.open_responses == 0)


def test_the_providers_bytes_follow_the_signs_of_life(hasty, provider):
    content_type, events = render(Reply("hello"), "openai-chat", True)
    provider.script(RawReply(events, content_type=content_type, delay=0.02, encoding="gzip"))
    signs, last, rest = hasty.http.post(CHAT, json=ASK).content.rpartition(b": keep-alive\n\n")
    assert last and not signs.replace(b": keep-alive\n\n", b"")
    assert rest == b"".join(events)


def test_no_other_request_gets_an_early_200(hasty, provider):
    plain = b"".join(render(Reply(MARKER), "openai-chat", False)[1])
    slowly = {"content_type": "application/json", "chunk_size": len(plain) // 3, "delay": 0.02}
    provider.script(RawReply(plain, **slowly))
    assert code(hasty.chat()) == (403, "CODENAME")
    assert code(hasty.chat(stream=True)) == (403, "CODENAME")
    provider.script(RawReply(b"x" * len(plain), status=429, header_delay=0.05, **slowly))
    assert hasty.chat(stream=True).status_code == 429


def test_a_late_review_names_its_review(hasty, provider):
    provider.script(Reply("the lawsuit", delay=0.02))
    with pytest.raises(openai.APIError) as caught:
        next(sdks.chat(f"{hasty.url}/up", "late-review", True))
    assert not isinstance(caught.value, openai.APIStatusError)
    hasty.command("review", "approve", caught.value.body["review_id"], "--reviewer", "ana")
    assert "".join(sdks.chat(f"{hasty.url}/up", "late-review", True)) == "the lawsuit"
    assert provider.calls == 1


def test_a_late_denial_of_geminis_json_array_is_an_array(hasty, provider):
    provider.script(Reply(f"it is {MARKER}", delay=0.02))
    response = hasty.http.post("/up/v1beta/models/m:streamGenerateContent", json={})
    assert response.status_code == 200
    assert response.json()[0]["error"]["details"][0]["reason"] == "CODENAME"


NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {
        listen 127.0.0.1:PORT;
        proxy_read_timeout 2s;
        location /hasty/ { proxy_pass HASTY/; }
        location /patient/ { proxy_pass PATIENT/; }
    }
}
"""


@pytest.fixture
def nginx(tmp_path, gateway, hasty, provider):
    program = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = NGINX.replace("PORT", str(port)).replace("HASTY", hasty.url)
    for served in (gateway, hasty):
        served.chat()  # The first call loads the prices, which can take longer than nginx waits.
    (tmp_path / "nginx.conf").write_text(config.replace("PATIENT", gateway.url))

    def listening():
        assert process.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_a_hold_survives_nginx(nginx, provider, pool, go):
    def ask(sdk, key):
        return "".join(sdk(f"{nginx}/hasty/up", key, True))

    def reply(request):
        text = MARKER if "denied" in str(request.headers) else "hello"
        return kept_waiting(Reply(text), go, find_route("POST", request.path).format.name)

    provider.script(reply)
    kept_alive = (sdks.chat, sdks.responses, sdks.messages, sdks.gemini, sdks.local)
    answers = [(pool.submit(ask, s, "test"), pool.submit(ask, s, "denied")) for s in kept_alive]
    provider.wait_until(lambda: provider.open_responses == 10)
    # The holds outlast this one, which starts later and gets no signs of life in time.
    assert httpx.post(f"{nginx}/patient{CHAT}", json=ASK, timeout=30).status_code == 504
    go.set()
    for allowed, denied in answers:
        assert allowed.result() == "hello"
        assert "codename" in str(denied.exception())
    assert provider.calls == 11
