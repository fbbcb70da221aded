"""Each provider's wire shapes.

This shares no code with `streamguard.formats`, so that a mistake there is not mirrored here.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from ...core.jsonio import dumps
from ..reply import Reply
from ..request import Request
from . import anthropic, bedrock, gemini, ollama, openai_chat, openai_responses
from .turn import Shape, Turn, Wanted

__all__ = ["FORMATS", "Wanted", "error_body", "error_headers", "events", "render", "wanted_by"]

_SHAPES: dict[str, Shape] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
    "bedrock-converse": bedrock,
    "ollama": ollama,
}
FORMATS = tuple(_SHAPES)


def render(reply: Reply | str, format_name: str, streamed: bool = True) -> tuple[str, list[bytes]]:
    """The content type and the events that `reply` makes, without its timing and faults."""
    if format_name not in _SHAPES:
        raise ValueError(f"format_name must be one of {', '.join(FORMATS)}")
    reply = Reply(reply) if isinstance(reply, str) else reply
    if reply.status >= 400:
        return "application/json", [error_body(format_name, reply.status, reply.text)]
    content_type, parts = events(reply, Wanted(format_name, streamed))
    return content_type, list(parts)


def events(reply: Reply, wanted: Wanted) -> tuple[str, Iterable[bytes]]:
    shape = _SHAPES[wanted.format]
    turn = Turn(reply, wanted, reply.model or wanted.model or shape.MODEL)
    if not wanted.streamed:
        return "application/json", [dumps(shape.plain(turn))]
    return "application/json" if wanted.json_array else shape.STREAM_TYPE, shape.stream(turn)


def error_body(format_name: str, status: int, message: str) -> bytes:
    return dumps(_SHAPES[format_name].error(status, message))


def error_headers(format_name: str, status: int) -> dict[str, str]:
    if format_name != "bedrock-converse":
        return {}
    return {"x-amzn-errortype": bedrock.error_type(status)}


def wanted_by(request: Request) -> Wanted | None:
    """What `request` asks for, or None if it is on no model route."""
    body = request.json if isinstance(request.json, dict) else {}
    path, model = request.path.rstrip("/"), body.get("model")
    streamed = bool(body.get("stream")) or request.query.get("stream") == "true"
    if path.endswith("/chat/completions"):
        usage = not streamed or bool((body.get("stream_options") or {}).get("include_usage"))
        return Wanted("openai-chat", streamed, model, usage=usage)
    if re.search(r"/responses(/resp_\w+)?$", path):
        return Wanted("openai-responses", streamed, model)
    if path.endswith(("/messages", ":rawPredict", ":streamRawPredict")):
        return Wanted("anthropic", streamed, model)
    if found := re.search(r"/([^/]+):(generate|streamGenerate)Content$", path):
        array = request.query.get("alt") != "sse"
        return Wanted("gemini", found[2] != "generate", found[1], json_array=array)
    if found := re.search(r"/model/(.+)/converse(-stream)?$", path):
        return Wanted("bedrock-converse", bool(found[2]), unquote(found[1]))
    if found := re.search(r"/api/(chat|generate)$", path):
        streamed = body.get("stream") is not False
        return Wanted("ollama", streamed, model, generate=found[1] == "generate")
    return None
