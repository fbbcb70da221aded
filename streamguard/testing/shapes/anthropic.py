"""Anthropic Messages."""

import base64
import os
from collections.abc import Iterator

from .turn import Json, Turn, new_id, typed_sse

MODEL = "claude-haiku-4-5"
STREAM_TYPE = "text/event-stream; charset=utf-8"

_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
# A block's type: its delta's type and field, and what the block holds when it starts.
_BLOCKS: dict[str, tuple[str, str, Json]] = {
    "thinking": ("thinking_delta", "thinking", {"thinking": "", "signature": ""}),
    "text": ("text_delta", "text", {"text": ""}),
    "tool_use": ("input_json_delta", "partial_json", {"input": {}}),
}


def error(status: int, message: str) -> Json:
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def plain(turn: Turn) -> Json:
    content = [block | turn.extra for block, _ in _blocks(turn)]
    return _message(turn, content) | _stop(turn) | _usage(turn, turn.output_tokens)


def stream(turn: Turn) -> Iterator[bytes]:
    begun = _message(turn, []) | _usage(turn, min(1, turn.output_tokens))
    yield typed_sse("message_start", {"message": begun})
    for index, (block, text) in enumerate(_blocks(turn)):
        kind, key, empty = _BLOCKS[block["type"]]
        yield typed_sse("content_block_start", {"index": index, "content_block": block | empty})
        if index == 0:
            yield typed_sse("ping", {})
        for piece in turn.pieces(text):
            yield _delta(index, {"type": kind, key: piece, **turn.extra})
        if "signature" in block:
            yield _delta(index, {"type": "signature_delta", "signature": block["signature"]})
        yield typed_sse("content_block_stop", {"index": index})
    yield typed_sse("message_delta", {"delta": _stop(turn), **_usage(turn, turn.output_tokens)})
    yield typed_sse("message_stop", {})


def signature() -> str:
    return base64.b64encode(os.urandom(96)).decode()


def _delta(index: int, delta: Json) -> bytes:
    return typed_sse("content_block_delta", {"index": index, "delta": delta})


def _blocks(turn: Turn) -> Iterator[tuple[Json, str]]:
    """Each whole block, with the text that its deltas spell."""
    if thinking := turn.reply.reasoning:
        yield {"type": "thinking", "thinking": thinking, "signature": signature()}, thinking
    if turn.words:
        yield {"type": "text", "text": turn.words}, turn.words
    for call in turn.calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.value}, call.text


def _message(turn: Turn, content: list[Json]) -> Json:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": content,
        "stop_reason": None,
        "stop_sequence": None,
    }


def _stop(turn: Turn) -> Json:
    reason = turn.ending(refusal="refusal", tools="tool_use", otherwise="end_turn")
    return {"stop_reason": reason, "stop_sequence": None}


def _usage(turn: Turn, output_tokens: int) -> Json:
    usage = {
        "input_tokens": turn.input_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
        "output_tokens": output_tokens,
    }
    return {"usage": usage} if turn.has_usage else {}
