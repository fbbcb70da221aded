"""Ollama's /api/chat and /api/generate."""

import time
from collections.abc import Iterator

from .turn import Json, Turn, one_line

MODEL = "llama3.2"
STREAM_TYPE = "application/x-ndjson"


def error(status: int, message: str) -> Json:
    return {"error": message}


def plain(turn: Turn) -> Json:
    thinking = {"thinking": turn.reply.reasoning} if turn.reply.reasoning else {}
    return _object(turn, turn.words, thinking | _calls(turn) | turn.extra) | _done(turn)


def stream(turn: Turn) -> Iterator[bytes]:
    return (one_line(line) + b"\n" for line in _lines(turn))


def _lines(turn: Turn) -> Iterator[Json]:
    for piece in turn.pieces(turn.reply.reasoning):
        yield _object(turn, "", {"thinking": piece, **turn.extra})
    for piece in turn.pieces(turn.words):
        yield _object(turn, piece, turn.extra)
    if turn.calls:
        yield _object(turn, "", _calls(turn) | turn.extra)
    yield _object(turn, "", {}) | _done(turn)


def _object(turn: Turn, text: str, fields: Json) -> Json:
    said: Json = {"message": {"role": "assistant", "content": text, **fields}}
    if turn.wanted.generate:
        said = {"response": text, **fields}
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(turn.created))
    return {"model": turn.model, "created_at": created, **said, "done": False}


def _calls(turn: Turn) -> Json:
    calls = [{"id": c.id, "function": {"name": c.name, "arguments": c.value}} for c in turn.calls]
    return {"tool_calls": calls} if calls else {}


def _done(turn: Turn) -> Json:
    usage = {"prompt_eval_count": turn.input_tokens, "eval_count": turn.output_tokens}
    done = {"done": True, "done_reason": "stop", "total_duration": 1_000_000}
    return done | (usage if turn.has_usage else {})
