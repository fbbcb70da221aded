"""One call to a provider, over aiohttp."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import HttpProcessingError
from yarl import URL

from ..core.errors import IncompleteOutput
from ..gate.upstream import Head
from .settings import Target

_CONNECT_SECONDS = 10.0
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError)


def open_session() -> aiohttp.ClientSession:
    """All clients share it, so it keeps nothing between calls but connections."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        auto_decompress=False,
    )


class _Body(aiohttp.Payload):
    """A request body that knows when it has begun to leave."""

    _autoclose = True

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self._size = len(body)
        self.written = False

    async def write(self, writer: AbstractStreamWriter) -> None:
        self.written = True
        await writer.write(self._value)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)


class ProviderCall:
    """The gate's `Upstream`. Its errors name only a type: a parser's message can quote bytes."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        target: Target,
        method: str,
        url: str,
        headers: Mapping[str, str],
        seconds: float,
    ) -> None:
        self._session = session
        self._target = target
        self._method = method
        self._url = URL(url, encoded=True)
        self._headers = headers
        self._seconds = seconds
        self._response: Any = None
        self.sent = False
        self.on_head: Callable[[Head], None] | None = None

    async def send(self, body: bytes) -> Head:
        payload, self.sent = _Body(body) if body else None, False
        try:
            async with asyncio.timeout(self._seconds):
                self._response = response = await self._session.request(
                    self._method,
                    self._url,
                    data=payload,
                    headers=self._headers,
                    proxy=self._target.proxy,
                    allow_redirects=False,
                )
        except _FAILURES as error:
            message = f"the upstream {self._target.name} gave no answer ({type(error).__name__})"
            raise IncompleteOutput(message, code="UPSTREAM_UNAVAILABLE") from None
        finally:
            self.sent = self._response is not None or bool(payload and payload.written)
        head = Head(response.status, list(response.raw_headers))
        if self.on_head:
            self.on_head(head)
        return head

    async def next_chunk(self) -> bytes:
        """Whatever has arrived; empty at the end."""
        content = self._response.content
        # aiohttp runs its parser again for each HTTP chunk that it hands over, even at the end.
        if content.is_eof() and not content.exception() and getattr(content, "_buffer", None):
            rest = b"".join(content._buffer)
            content._buffer.clear()
            return rest
        try:
            return await content.readany()  # type: ignore[no-any-return]
        except _FAILURES as error:
            cause = type(error).__name__
            raise IncompleteOutput(f"the connection broke mid-response ({cause})") from None

    async def read(self, sink: Callable[[bytes], None]) -> None:
        while chunk := await self.next_chunk():
            sink(chunk)

    async def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            response.close()  # One that was read to its end has gone back to the pool already.

    def unblock(self) -> None:
        """Nothing here blocks."""
