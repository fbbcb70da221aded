"""Requests that are too large, too many or too slow, and clients that stop reading."""

import gzip
import itertools
import os
import select
from contextlib import ExitStack, suppress

import pytest

from streamguard.testing import RawReply, Reply, render
from tests.gateway.served import (
    BODY,
    CHAT,
    code,
    eventually,
    kept_waiting,
    post,
    raw,
    serve_with,
    serving,
)

CHUNKED = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n".encode()


def test_the_body_limit_is_exact_however_the_body_is_sent(gateway, provider):
    largest = BODY.ljust(2_000_000)
    zipped = {"content-encoding": "gzip"}
    for body, status in ((largest, 200), (largest + b" ", 413)):
        assert gateway.http.post(CHAT, content=body).status_code == status
        assert gateway.http.post(CHAT, content=iter([body[:9], body[9:]])).status_code == status
        response = gateway.http.post(CHAT, content=gzip.compress(body), headers=zipped)
        assert response.status_code == status
    assert [request.body == largest for request in provider.requests] == [True] * 3
    assert "content-encoding" not in provider.requests[2].headers
    assert code(gateway.http.post(CHAT, content=BODY, headers=zipped)) == (400, "BAD_REQUEST")


def test_what_is_too_large_is_refused_before_it_has_arrived(gateway, provider):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n".encode()
    assert raw(gateway, head + b"Content-Length: 2000001\r\n\r\n").startswith(b"HTTP/1.1 413")
    assert raw(gateway, (head + b"X-Long: ").ljust(65_537, b"a")).startswith(b"HTTP/1.1 431")
    assert raw(gateway, post(CHAT, "X-Long: " + "a" * 8000)).startswith(b"HTTP/1.1 200")


def test_trailers_are_bounded_as_a_head_is(gateway, provider):
    with gateway.connect(CHUNKED + b"0\r\n") as connection, pytest.raises(ConnectionError):
        for _ in range(1000):
            connection.sendall(b"X-Long: %b\r\n" % (b"a" * 30_000))
    assert provider.calls == 0


def test_bodies_share_one_cap_and_give_their_room_back(tmp_path, provider, upstream_flag):
    config = "[gateway]\nmax_request_bytes = 10_000\nmax_total_request_bytes = 15_000\n"
    large, full = BODY.ljust(10_000), (503, "REQUEST_CAPACITY_EXCEEDED")
    zipped = {"content": gzip.compress(large), "headers": {"content-encoding": "gzip"}}
    provider.script(Reply("some words", stall_after=1), "hello")
    with serving(tmp_path, config, upstream_flag) as served:
        with served.connect(post(CHAT, body=large)):
            provider.wait_until(lambda: provider.open_responses == 1)
            assert code(refused := served.http.post(CHAT, content=large)) == full
            assert refused.headers["x-should-retry"] == "true"
            assert code(served.http.post(CHAT, **zipped)) == full
            assert served.http.post(CHAT, content=BODY.ljust(5000)).status_code == 200
        eventually(lambda: 499 in [event["status"] for event in served.requests()])
        for options in ({"content": large}, zipped) * 2:
            assert served.http.post(CHAT, **options).status_code == 200


@pytest.fixture(scope="module")
def impatient(tmp_path_factory, upstream_flag):
    command = serve_with("asgi.STALL_SECONDS", 0.5)
    with serving(
        tmp_path_factory.mktemp("impatient"), None, upstream_flag, command=command
    ) as served:
        yield served


def until_closed(connection):
    return b"".join(iter(lambda: connection.recv(65_536), b""))


def test_a_silent_client_is_dropped_unless_it_waits_for_us(impatient, provider, go):
    provider.script(kept_waiting(Reply("hello"), go))
    with ExitStack() as stack:

        def connect(sent):
            return stack.enter_context(impatient.connect(sent))

        waiting = connect(post(CHAT) + b"\r\n")
        silent, in_head, in_body = map(connect, (b"", post(CHAT)[:30], post(CHAT)[:-1]))
        refused = connect(post("/nowhere")[:-1])
        assert refused.recv(12) == b"HTTP/1.1 404"
        refused.sendall(BODY[-1:])
        assert until_closed(silent) == until_closed(in_head) == b""
        assert until_closed(in_body).startswith(b"HTTP/1.1 408")
        until_closed(refused)
        go.set()
        assert waiting.recv(12) == b"HTTP/1.1 200"
    assert provider.calls == 1


def test_a_body_that_trickles_is_refused(impatient, provider):
    with impatient.connect(post(CHAT, body=bytes(100))[:-100]) as connection:
        for _ in range(100):
            if select.select([connection], [], [], 0.05)[0]:
                break
            connection.sendall(b" ")
        assert connection.recv(12) == b"HTTP/1.1 408"
    assert provider.calls == 0


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="it lists a process's sockets in /proc")
@pytest.mark.parametrize("governed", [False, True])
def test_a_client_that_reads_nothing_loses_its_connection(impatient, provider, governed):
    def sockets():
        folder, found = f"/proc/{impatient.process.pid}/fd", set()
        for name in os.listdir(folder):
            with suppress(FileNotFoundError):
                found.add(os.readlink(f"{folder}/{name}"))
        return {each for each in found if each.startswith("socket:")}

    content_type, events = render(Reply("hello"), "openai-chat", True)
    padded = [event.replace(b"data: {", b"data: {" + b" " * (4 << 20)) for event in events]
    endless = itertools.repeat(bytes(65_536))
    provider.script(RawReply(padded if governed else endless, content_type=content_type))
    listing = b"GET /up/v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n"
    before = sockets()
    with impatient.connect(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n") as connection:
        answer = b""
        while not answer.endswith(b"}"):
            answer += connection.recv(65_536)
        (ours,) = sockets() - before
        connection.sendall(post(CHAT) if governed else listing)
        assert connection.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: ours not in sockets())
        provider.wait_until(lambda: provider.open_responses == 0)
