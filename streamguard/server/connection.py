"""uvicorn's connection, with bounds on a request's head and stalls, and fewer writes."""

import asyncio
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .asgi import CLOSED, STALL_SECONDS

MAX_HEAD_BYTES = 65_536

_HEAD_END = b"\r\n\r\n"
_OFFER_OF_HTTP2 = re.compile(rb"\r\nupgrade: *h2c *(?=\r\n)", re.IGNORECASE)
_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"connection: close\r\ncontent-length: 0\r\n\r\n"
)


class Connection(HttpToolsProtocol):
    _head_bytes: int | None = 0
    """How much of a head has arrived; None while a body is arriving."""
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = _JoinedWrites(transport, self.loop)  # type: ignore[assignment]
        # ASGI tells of a client that left only to a task that waits for it, which costs more.
        self.app_state = {**self.app_state, CLOSED: self.loop.create_future()}
        self._expect_more()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        self.app_state[CLOSED].set_result(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is None:
            self._stop_expecting()  # A head has a deadline; a body only has to keep coming.
        else:
            end = data.find(_HEAD_END)
            self._head_bytes += len(data) if end < 0 else end + len(_HEAD_END)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.write(_TOO_LARGE)
                return self.transport.close()
            # Java's client offers this by default, and the parser would then drop the body.
            if data.find(b"h2c", 0, max(end, 0)) > 0:
                data = _OFFER_OF_HTTP2.sub(b"", data[: end + 2]) + data[end + 2 :]
        super().data_received(data)
        if self._head_bytes != 0 and not self.pipeline:
            self._expect_more()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_expecting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()
        if not self.pipeline:
            # A large body pauses reading, and only a read can show that the client has left.
            self.flow.resume_reading()

    def _expect_more(self) -> None:
        if self._timer is None:
            self._timer = self.loop.call_later(STALL_SECONDS, self.transport.close)

    def _stop_expecting(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class _JoinedWrites:
    """A transport that holds a response's head until its body or the next turn of the loop.

    For a short response, a second write and a second packet are a real part of the cost.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        head, self._head = self._head, b""
        if head:
            self._transport.writelines((head, data))
        elif data.startswith(b"HTTP/1.1 "):
            self._head = data
            self._loop.call_soon(self._flush)
        else:
            self._transport.write(data)

    def _flush(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self._flush()
        self._transport.close()
