"""Bedrock Converse, and the binary event stream that carries it."""

import struct
import zlib
from collections.abc import Iterator
from functools import cache

from ...core.jsonio import dumps
from .anthropic import signature
from .turn import Json, Turn

MODEL = "amazon.nova-lite-v1:0"
STREAM_TYPE = "application/vnd.amazon.eventstream"

_ERRORS = {
    403: "AccessDenied",
    404: "ResourceNotFound",
    429: "Throttling",
    503: "ServiceUnavailable",
}
_STRING_HEADER = 7


def error(status: int, message: str) -> Json:
    return {"message": message}


def error_type(status: int) -> str:
    return _ERRORS.get(status, "InternalServer" if status >= 500 else "Validation") + "Exception"


def plain(turn: Turn) -> Json:
    content: list[Json] = []
    if turn.reply.reasoning:
        signed = {"text": turn.reply.reasoning, "signature": signature()}
        content.append({"reasoningContent": {"reasoningText": signed}})
    if turn.words:
        content.append({"text": turn.words})
    for call in turn.calls:
        content.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.value}})
    message = {"role": "assistant", "content": content, **turn.extra}
    return {"output": {"message": message}, **_stop(turn), **_metadata(turn)}


def stream(turn: Turn) -> Iterator[bytes]:
    yield _frame("messageStart", {"role": "assistant"})
    for index, (start, deltas) in enumerate(_blocks(turn)):
        where = {"contentBlockIndex": index}
        if start:
            yield _frame("contentBlockStart", {**where, "start": start})
        for delta in deltas:
            yield _frame("contentBlockDelta", {**where, "delta": delta | turn.extra})
        yield _frame("contentBlockStop", where)
    yield _frame("messageStop", _stop(turn))
    yield _frame("metadata", _metadata(turn))


def _blocks(turn: Turn) -> Iterator[tuple[Json | None, list[Json]]]:
    if turn.reply.reasoning:
        thoughts = [{"text": piece} for piece in turn.pieces(turn.reply.reasoning)]
        thoughts.append({"signature": signature()})
        yield None, [{"reasoningContent": thought} for thought in thoughts]
    if turn.words:
        yield None, [{"text": piece} for piece in turn.pieces(turn.words)]
    for call in turn.calls:
        start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
        yield start, [{"toolUse": {"input": piece}} for piece in turn.pieces(call.text)]


def _stop(turn: Turn) -> Json:
    reason = turn.ending(refusal="content_filtered", tools="tool_use", otherwise="end_turn")
    return {"stopReason": reason}


def _metadata(turn: Turn) -> Json:
    usage = {
        "inputTokens": turn.input_tokens,
        "outputTokens": turn.output_tokens,
        "totalTokens": turn.total_tokens,
    }
    return {"metrics": {"latencyMs": 1}, **({"usage": usage} if turn.has_usage else {})}


def _frame(kind: str, payload: Json) -> bytes:
    headers, data = _headers(kind), dumps({**payload, "p": "abcdefghijklmnop"})
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    return _checksummed(_checksummed(prelude) + headers + data)


def _checksummed(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


@cache
def _headers(kind: str) -> bytes:
    headers = {
        b":event-type": kind.encode(),
        b":content-type": b"application/json",
        b":message-type": b"event",
    }
    return b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", _STRING_HEADER, len(value)) + value
        for name, value in headers.items()
    )
