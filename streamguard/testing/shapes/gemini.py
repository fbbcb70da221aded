"""Gemini's generateContent and streamGenerateContent."""

from collections.abc import Callable, Iterable, Iterator

from .turn import Json, Turn, new_id, one_line

MODEL = "gemini-2.5-flash"
STREAM_TYPE = "text/event-stream"

_ERRORS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


def error(status: int, message: str) -> Json:
    kind = _ERRORS.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": kind}}


def plain(turn: Turn) -> Json:
    return _response(turn, new_id(), _parts(turn, lambda text: [text] if text else []), last=True)


def stream(turn: Turn) -> Iterator[bytes]:
    response_id, parts = new_id(), _parts(turn, turn.pieces)
    for number, part in enumerate(parts, 1):
        last = number == len(parts)
        data = one_line(_response(turn, response_id, [part], last=last))
        if turn.wanted.json_array:
            yield (b"[" if number == 1 else b",\r\n") + data + (b"]" if last else b"")
        else:
            yield b"data: %b\r\n\r\n" % data


def _parts(turn: Turn, split: Callable[[str], Iterable[str]]) -> list[Json]:
    parts: list[Json] = [{"text": piece, "thought": True} for piece in split(turn.reply.reasoning)]
    parts += ({"text": piece} for piece in split(turn.words))
    parts += ({"functionCall": {"id": c.id, "name": c.name, "args": c.value}} for c in turn.calls)
    return [part | turn.extra for part in parts or [{"text": ""}]]


def _response(turn: Turn, response_id: str, parts: list[Json], *, last: bool) -> Json:
    candidate: Json = {"content": {"parts": parts, "role": "model"}, "index": 0}
    usage = {"promptTokenCount": turn.input_tokens, "totalTokenCount": turn.input_tokens}
    if last:
        candidate["finishReason"] = "SAFETY" if turn.reply.refusal else "STOP"
        usage |= {"candidatesTokenCount": turn.output_tokens, "totalTokenCount": turn.total_tokens}
    return {
        "candidates": [candidate],
        **({"usageMetadata": usage} if turn.has_usage else {}),
        "modelVersion": turn.model,
        "responseId": response_id,
    }
