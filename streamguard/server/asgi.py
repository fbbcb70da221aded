"""The little of ASGI that the gateway's parts share."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from ..core.errors import StreamGuardError

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

CLIENT_LEFT = "CLIENT_LEFT"
CLOSED = "closed"
"""In a scope's `state`: a future that is done once the connection has closed."""
STALL_SECONDS = 60.0
"""How long a client may send or read nothing in the middle of a message."""


class Refusal(StreamGuardError):
    """A request that the gateway turns away itself."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message, code=code)
        self.status = status


def too_large(limit: int) -> Refusal:
    return Refusal(413, "REQUEST_TOO_LARGE", f"a request's body may have {limit:,} bytes")


def header_table(scope: Message) -> dict[str, str]:
    """By lower-case name. Where a name comes twice the last counts, here and upstream."""
    return {
        name.decode("latin-1"): value.decode(errors="replace") for name, value in scope["headers"]
    }


async def read_body(
    headers: dict[str, str], receive: Receive, limit: int, seconds: float | None = None
) -> bytes:
    """The whole body, within `seconds` if given. One announced as too large is refused unread."""
    if seconds is not None:
        try:
            return await asyncio.wait_for(read_body(headers, receive, limit), seconds)
        except TimeoutError:
            raise Refusal(408, "REQUEST_TIMEOUT", f"the body took over {seconds:g} s") from None
    if int(headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    parts, size = [], 0
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Refusal(499, CLIENT_LEFT, "the client left")
        parts.append(message.get("body", b""))
        if (size := size + len(parts[-1])) > limit:
            raise too_large(limit)
        if not message.get("more_body"):
            return b"".join(parts)


async def respond(
    send: Send, status: int, body: bytes, headers: Iterable[tuple[str, str]] = ()
) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers]
    encoded += [(b"content-length", b"%d" % len(body)), (b"x-content-type-options", b"nosniff")]
    await send({"type": "http.response.start", "status": status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})
