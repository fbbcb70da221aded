"""One reply to one request: what every shape is written from."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ...core.jsonio import dumps, loads
from ..reply import Reply

Json = dict[str, Any]


@dataclass(frozen=True)
class Wanted:
    format: str
    streamed: bool
    model: str | None = None
    usage: bool = True
    json_array: bool = False
    """Gemini without `alt=sse`."""
    generate: bool = False
    """Ollama's `/api/generate`."""


class Call(NamedTuple):
    id: str
    name: str
    text: str

    @property
    def value(self) -> Any:
        """The arguments for formats that carry them parsed."""
        try:
            return loads(self.text.encode() or b"{}")
        except ValueError:
            return self.text


class Turn:
    def __init__(self, reply: Reply, wanted: Wanted, model: str) -> None:
        self.reply = reply
        self.wanted = wanted
        self.model = model
        self.created = int(time.time())
        self.calls = [_call(*spec) for spec in reply.tool_calls]
        self.extra = dict(reply.extra)
        self.has_usage = reply.usage and wanted.usage
        self.words = reply.text + reply.refusal
        """The text of formats that have no field for a refusal."""
        written = len(self.words) + len(reply.reasoning) + sum(len(c.text) for c in self.calls)
        self.input_tokens = reply.input_tokens
        self.output_tokens = (
            _tokens(written) if reply.output_tokens is None else reply.output_tokens
        )
        self.total_tokens = self.input_tokens + self.output_tokens

    def pieces(self, text: str) -> Iterator[str]:
        size = len(text)
        count = min(self.reply.chunks or min(_tokens(size), 1000), size)
        return (text[size * n // count : size * (n + 1) // count] for n in range(count))

    def ending(self, *, refusal: str, tools: str, otherwise: str) -> str:
        return refusal if self.reply.refusal else tools if self.calls else otherwise


class Shape(Protocol):
    """What each format's module provides."""

    MODEL: str
    STREAM_TYPE: str

    def plain(self, turn: Turn) -> Json: ...
    def stream(self, turn: Turn) -> Iterator[bytes]: ...
    def error(self, status: int, message: str) -> Json: ...


def _tokens(characters: int) -> int:
    return -(-characters // 4)


def _call(name: str, arguments: Any, call_id: str | None = None) -> Call:
    text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
    return Call(call_id or new_id("call_"), name, text)


def new_id(prefix: str = "") -> str:
    return prefix + os.urandom(12).hex()


def one_line(data: Json) -> bytes:
    """JSON for the SDKs that also end a line at the Unicode line separators."""
    line = dumps(data)
    for separator in "\x85\u2028\u2029":
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line


def sse(data: Json) -> bytes:
    return b"data: %b\n\n" % dumps(data)


def typed_sse(kind: str, fields: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), dumps({"type": kind, **fields}))
