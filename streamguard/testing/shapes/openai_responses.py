"""OpenAI Responses, whose streams say everything five times."""

from collections.abc import Iterator

from . import openai_chat
from .turn import Json, Turn, new_id, typed_sse

MODEL = openai_chat.MODEL
STREAM_TYPE = openai_chat.STREAM_TYPE
error = openai_chat.error

Events = Iterator[tuple[str, Json]]

# A part's type: the stem of its events, and the field that holds its words.
_PARTS = {
    "output_text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "summary_text": ("reasoning_summary_text", "text"),
}


def plain(turn: Turn) -> Json:
    return _response(turn, [item | turn.extra for item in _items(turn)])


def stream(turn: Turn) -> Iterator[bytes]:
    for number, (kind, fields) in enumerate(_events(turn)):
        yield typed_sse(f"response.{kind}", {"sequence_number": number, **fields})


def _events(turn: Turn) -> Events:
    final = _response(turn, list(_items(turn)))
    begun: Json = final | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(final["output"]):
        where = {"item_id": item["id"], "output_index": index}
        yield "output_item.added", {"output_index": index, "item": _emptied(item)}
        if item["type"] == "function_call":
            yield from _words(turn, "function_call_arguments", where, "arguments", item)
        for number, part in enumerate(item.get("summary", ())):
            yield from _part(
                turn, "reasoning_summary_part", where | {"summary_index": number}, part
            )
        for number, part in enumerate(item.get("content", ())):
            yield from _part(turn, "content_part", where | {"content_index": number}, part)
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": final}


def _emptied(item: Json) -> Json:
    empty = {"status": "in_progress", "content": [], "summary": [], "arguments": ""}
    return {key: empty.get(key, value) for key, value in item.items()}


def _part(turn: Turn, kind: str, where: Json, part: Json) -> Events:
    stem, key = _PARTS[part["type"]]
    yield f"{kind}.added", where | {"part": part | {key: ""}}
    yield from _words(
        turn, stem, where | ({"logprobs": []} if "logprobs" in part else {}), key, part
    )
    yield f"{kind}.done", where | {"part": part}


def _words(turn: Turn, stem: str, where: Json, key: str, holder: Json) -> Events:
    for piece in turn.pieces(holder[key]):
        yield f"{stem}.delta", {**where, "delta": piece, **turn.extra}
    yield f"{stem}.done", where | {key: holder[key]}


def _items(turn: Turn) -> Iterator[Json]:
    reply = turn.reply
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        yield {"id": new_id("rs_"), "type": "reasoning", "summary": summary}
    parts: list[Json] = []
    if reply.text or not (reply.refusal or turn.calls):
        parts.append({"type": "output_text", "annotations": [], "logprobs": [], "text": reply.text})
    if reply.refusal:
        parts.append({"type": "refusal", "refusal": reply.refusal})
    if parts:
        yield _item("msg_", "message", role="assistant", content=parts)
    for call in turn.calls:
        yield _item("fc_", "function_call", call_id=call.id, name=call.name, arguments=call.text)


def _item(prefix: str, kind: str, **fields: object) -> Json:
    return {"id": new_id(prefix), "type": kind, "status": "completed", **fields}


def _response(turn: Turn, output: list[Json]) -> Json:
    usage = {
        "input_tokens": turn.input_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": turn.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": turn.total_tokens,
    }
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": turn.created,
        "status": "completed",
        "error": None,
        "incomplete_details": None,
        "instructions": None,
        "model": turn.model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage if turn.has_usage else None,
        "metadata": {},
    }
