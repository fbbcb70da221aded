"""Inputs past each limit, and the refusal that each must meet under the default settings."""

import functools
import itertools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import brotli
import zstandard

from streamguard.testing import RawReply, Reply, render

CHAT = "/v1/chat/completions"
GEMINI = "/v1beta/models/m:streamGenerateContent"
SSE = "text/event-stream"
DEEP = 100_000
NESTED = b"[" * DEEP + b"]" * DEEP
HOLD = "EVENT_TOO_LARGE", "max_hold_bytes"
EVENT = "EVENT_TOO_LARGE", "max_event_bytes"
TOO_DEEP = "MALFORMED_OUTPUT", "nest"
EMPTY = "MALFORMED_OUTPUT", "empty events"
LATE = "HOLD_TIMEOUT", "max_hold_seconds"


@dataclass
class Excess:
    reply: Callable[[], RawReply | Reply]
    refusal: tuple[str, str]
    """Its code, and words of its message that name the cause."""
    path: str = CHAT
    limits: str = ""
    """Lowered only where the default takes minutes, or many seconds, to reach."""


def _block(unit):
    return unit * (65_536 // len(unit) + 1)


def endless(unit, first=b"", content_type=SSE, **delivery):
    def reply():
        body = itertools.chain([first], itertools.repeat(_block(unit)))
        return RawReply(body, content_type=content_type, **delivery)

    return reply


def _gzip_bomb():
    """Endless, since a fully flushed block can follow itself."""
    packer, text = zlib.compressobj(9, wbits=31), b"a" * (8 << 20)
    first = packer.compress(b'{"x":"') + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(text) + packer.flush(zlib.Z_FULL_FLUSH)
    return first + block * 512


def _zstd_bomb():
    return zstandard.compress(b'{"x":"') + zstandard.compress(b"a" * (32 << 20)) * 128


def _brotli_bomb():
    packer, text = brotli.Compressor(quality=2), b"a" * (16 << 20)
    parts = [packer.process(b'{"x":"'), *(packer.process(text) for _ in range(32))]
    return b"".join(parts) + packer.finish()


def bomb(encoding, build):
    return lambda: RawReply(build(), headers={"content-encoding": encoding})


def delta(fields):
    return b'data: {"choices":[{"index":0,"delta":%b}]}\n\n' % fields


def raw(body, content_type=SSE):
    return lambda: RawReply(body, content_type=content_type)


def _each(template):
    return lambda: RawReply((template % number for number in itertools.count()), content_type=SSE)


def _drip():
    body = b"".join(render("a slow answer", "openai-chat")[1])
    return RawReply(body, content_type=SSE, chunk_size=1, delay=0.1)


_gzip = functools.partial(zlib.compress, wbits=31)
_SHORT_HOLD = "max_hold_seconds = 0.3"
_NO_BYTES = b"\x00\x00\x00\xff\xff"  # An empty deflate block.
_GZIP = {"headers": {"content-encoding": "gzip"}}

RESPONSES = {
    "gzip bomb": Excess(bomb("gzip", _gzip_bomb), HOLD),
    "gzip bomb, twice packed": Excess(bomb("gzip, gzip", lambda: _gzip(_gzip_bomb())), HOLD),
    "zstd bomb": Excess(bomb("zstd", _zstd_bomb), HOLD),
    "brotli bomb": Excess(bomb("br", _brotli_bomb), HOLD),
    "a thousand encodings": Excess(
        bomb(",".join(["gzip"] * 1000), lambda: functools.reduce(_pack, range(1000), b"{}")),
        ("MALFORMED_OUTPUT", "encoding"),
    ),
    "deep response": Excess(raw(b'{"x":%b}' % NESTED, "application/json"), TOO_DEEP),
    "deep event": Excess(raw(delta(b'{"x":%b}' % NESTED)), TOO_DEEP),
    "event 200 deep": Excess(raw(delta(b'{"x":%b}' % (b"[" * 200 + b"]" * 200))), TOO_DEEP),
    "deep arguments, past the event limit": Excess(
        lambda: Reply(tool_calls=[("f", (NESTED * 2).decode())]), EVENT
    ),
    "endless line": Excess(endless(b"a", b"data: "), HOLD),
    "endless JSON": Excess(endless(b"a", b'{"x":"', "application/json"), HOLD),
    "endless ollama line": Excess(endless(b"a", b'{"x":"'), HOLD, "/api/chat"),
    "endless gemini nesting": Excess(endless(b'{"a":', b"["), TOO_DEEP, GEMINI),
    "endless error": Excess(endless(b"a", status=500), EVENT),
    "endless error of numbers": Excess(endless(b"1,", b"[", status=500), EVENT),
    "endless white space": Excess(endless(b" "), HOLD),
    "endless tiny events": Excess(endless(delta(b'{"content":"a"}')), EVENT),
    "endless empty deltas": Excess(endless(delta(b"{}")), EMPTY),
    "endless empty events": Excess(endless(b"data:\n\n"), EMPTY),
    "endless blank lines": Excess(endless(b"\n", delta(b"{}")), EMPTY),
    "endless comments": Excess(endless(b": keep-alive\n\n"), EMPTY),
    "endless new fields": Excess(_each(delta(b'{"k%d":"v"}')), EVENT),
    "endless new choices": Excess(_each(b'data: {"choices":[{"index":%d,"delta":{}}]}\n\n'), EVENT),
    "endless new tool calls": Excess(_each(delta(b'{"tool_calls":[{"index":%d}]}')), EVENT),
    "endless gzip of nothing": Excess(
        endless(_NO_BYTES, _gzip(b"")[:10], **_GZIP), LATE, limits=_SHORT_HOLD
    ),
    "gzip of blank lines": Excess(bomb("gzip", lambda: _gzip(b":" + b"\n" * (60 << 20), 1)), EMPTY),
    "slow drip": Excess(_drip, LATE, limits=_SHORT_HOLD),
    "stall": Excess(lambda: Reply("an answer", stall_after=1), LATE, limits=_SHORT_HOLD),
}


def _pack(data, _):
    return _gzip(data)


@dataclass
class Request:
    body: Callable[[], object]
    answer: str
    headers: dict | None = None
    in_library: bool = False
    """The library sets no limit on a request's size, since that is its own process's."""


def _nested_request(depth):
    nested = b"[" * depth + b"]" * depth
    return lambda: b'{"model":"m","stream":true,"tools":[{"type":"mcp","x":%b}]}' % nested


_TOO_LARGE = "^413.*REQUEST_TOO_LARGE"

REQUESTS = {
    "oversized request": Request(lambda: bytes((64 << 20) + 1), _TOO_LARGE),
    "oversized chunked request": Request(lambda: itertools.repeat(bytes(1 << 20), 80), _TOO_LARGE),
    "request bomb": Request(_gzip_bomb, _TOO_LARGE, {"content-encoding": "gzip"}),
    "oversized headers": Request(bytes, "^431", {"x-padding": "a" * 70_000}),
    "request 500 deep": Request(_nested_request(500), "^200", in_library=True),
    "deep request": Request(_nested_request(DEEP), "^200", in_library=True),
}


def _tool(arguments=dict, result=lambda: None):
    async def attempt(guard):
        async with guard.run() as run:
            return await run.tool("f", arguments(), lambda _: result())

    return attempt


def _source(piece):
    async def pieces():
        while True:
            yield piece

    return lambda guard: anext(guard.stream(pieces()))


def _deep():
    return functools.reduce(lambda inner, _: [inner], range(DEEP), [])


def _cycle():
    value = {}
    value["self"] = value
    return value


_NESTED_VALUE = "^ConfigError.*nested more than"
_LARGE_VALUE = "^EventTooLarge.*max_event_bytes"

VALUES = {
    "deep tool arguments": (_tool(_deep), _NESTED_VALUE),
    "circular tool arguments": (_tool(_cycle), _NESTED_VALUE),
    "large tool arguments": (_tool(lambda: {"a": "a" * (32 << 20)}), _LARGE_VALUE),
    "deep tool result": (_tool(result=_deep), _NESTED_VALUE),
    "endless tool result": (_tool(result=lambda: itertools.repeat("")), _LARGE_VALUE),
    "endless source": (_source("a"), _LARGE_VALUE),
    "endless source of nothing": (_source(""), "^EventTooLarge"),
}
