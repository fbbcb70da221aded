"""OpenAI Chat Completions."""

from collections.abc import Iterator

from .turn import Call, Json, Turn, new_id, sse

MODEL = "gpt-4o-mini"
STREAM_TYPE = "text/event-stream; charset=utf-8"

_ERRORS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error(status: int, message: str) -> Json:
    kind = _ERRORS.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def plain(turn: Turn) -> Json:
    reply = turn.reply
    content = reply.text or (None if turn.calls or reply.refusal else "")
    message: Json = {"role": "assistant", "content": content, "refusal": reply.refusal or None}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if turn.calls:
        message["tool_calls"] = [_call(call, call.text) for call in turn.calls]
    choice = _choice("message", message | turn.extra, _finish(turn))
    usage = {"usage": _usage(turn)} if turn.has_usage else {}
    return {**_envelope(turn, "chat.completion"), "choices": [choice], **usage}


def stream(turn: Turn) -> Iterator[bytes]:
    envelope = _envelope(turn, "chat.completion.chunk")

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        return sse({**envelope, "choices": [_choice("delta", delta, finish)]})

    yield chunk({"role": "assistant", "content": "", "refusal": None})
    for delta in _deltas(turn):
        yield chunk(delta | turn.extra)
    yield chunk({}, _finish(turn))
    if turn.has_usage:
        yield sse({**envelope, "choices": [], "usage": _usage(turn)})
    yield b"data: [DONE]\n\n"


def _deltas(turn: Turn) -> Iterator[Json]:
    reply = turn.reply
    texts = {"reasoning_content": reply.reasoning, "content": reply.text, "refusal": reply.refusal}
    for name, text in texts.items():
        for piece in turn.pieces(text):
            yield {name: piece}
    for index, call in enumerate(turn.calls):
        yield {"tool_calls": [{"index": index, **_call(call, "")}]}
        for piece in turn.pieces(call.text):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _envelope(turn: Turn, kind: str) -> Json:
    return {
        "id": new_id("chatcmpl-"),
        "object": kind,
        "created": turn.created,
        "model": turn.model,
        "system_fingerprint": "fp_5c1e07d2ab",
    }


def _choice(key: str, content: Json, finish: str | None) -> Json:
    return {"index": 0, key: content, "logprobs": None, "finish_reason": finish}


def _call(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _finish(turn: Turn) -> str:
    return "tool_calls" if turn.calls else "stop"


def _usage(turn: Turn) -> Json:
    return {
        "prompt_tokens": turn.input_tokens,
        "completion_tokens": turn.output_tokens,
        "total_tokens": turn.total_tokens,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }
