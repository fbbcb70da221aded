"""The service's public keys: one that is pinned, or the set that it publishes."""

import asyncio
from collections.abc import Mapping
from math import inf
from time import monotonic
from typing import Any

from nacl.signing import VerifyKey

from .encoding import strict_object
from .tokens import public_key
from .transport import Transport

JWKS_PATH = "/.well-known/jwks.json"
MAX_KEYS = 16
CACHE_SECONDS = 300.0
COOL_DOWN_SECONDS = 10.0
"""After a refetch that did not find its key, unknown keys cause no other for this long."""


class PinnedKey:
    def __init__(self, jwk: Mapping[str, Any]) -> None:
        self._keys = {jwk["kid"]: public_key(jwk)}

    async def find(self, kid: str) -> VerifyKey | None:
        return self._keys.get(kid)


class PublishedKeys:
    """Used on the shared loop only."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._keys: dict[str, VerifyKey] = {}
        self._expires = self._quiet_until = -inf
        self._fetch: asyncio.Task[None] | None = None

    async def find(self, kid: str) -> VerifyKey | None:
        if key := self._cached(kid):
            return key
        if monotonic() >= self._expires or self._fetch_under_way():
            # Another caller's fetch may be older than this key, so it does not count as ours.
            joined = self._fetch_under_way()
            await self._refresh()
            if not joined or monotonic() >= self._expires:
                return self._cached(kid)
        if self._cached(kid) is None and monotonic() >= self._quiet_until:
            await self._refresh()
            if self._cached(kid) is None:
                self._quiet_until = monotonic() + COOL_DOWN_SECONDS
        return self._cached(kid)

    def _cached(self, kid: str) -> VerifyKey | None:
        return self._keys.get(kid) if monotonic() < self._expires else None

    def _fetch_under_way(self) -> bool:
        fetch = self._fetch
        # After a fork, the parent's fetch is on a loop that no longer runs.
        return bool(fetch and not fetch.done() and fetch.get_loop() is asyncio.get_running_loop())

    async def _refresh(self) -> None:
        if self._fetch is None or not self._fetch_under_way():
            self._fetch = asyncio.create_task(self._load())
        await asyncio.shield(self._fetch)  # A caller that leaves must not fail the others.

    async def _load(self) -> None:
        reply = await self._transport.request(JWKS_PATH)
        if reply.body and reply.status in range(200, 300) and (keys := _read_keys(reply.body)):
            self._keys, self._expires = keys, monotonic() + CACHE_SECONDS


def _read_keys(body: bytes) -> dict[str, VerifyKey]:
    """The usable keys of a valid set. Keys of other kinds are passed over."""
    entries = (strict_object(body) or {}).get("keys")
    if not isinstance(entries, list) or len(entries) > MAX_KEYS:
        return {}
    named = [jwk for jwk in entries if isinstance(jwk, dict) and isinstance(jwk.get("kid"), str)]
    if len({jwk["kid"] for jwk in named}) != len(named):
        return {}
    return {jwk["kid"]: key for jwk in named if (key := public_key(jwk))}
