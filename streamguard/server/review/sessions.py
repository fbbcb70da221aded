"""Reviewers' sessions, which any worker or machine can check without keeping them.

The cookie is the reviewer's key and an expiry, sealed under a secret derived from the key's digest.
So the cookie alone does not give the key away, and the digest in a config file makes no cookie.
"""

import hashlib
import hmac
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from ..keys import digest

COOKIE = "streamguard_review"
LIFETIME_SECONDS = 8 * 3600


@dataclass(frozen=True, slots=True)
class Session:
    reviewer: str
    form_token: str = field(repr=False)
    """Each form carries it, and no other site can learn it."""

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self.form_token.encode())


class Sessions:
    def __init__(self, names_by_digest: Mapping[str, str]) -> None:
        self._names = names_by_digest

    def sign_in(self, name: str, key: str) -> str | None:
        """A cookie's value, if this is that reviewer's key."""
        found, key = digest(key.strip()), key.strip()
        if found not in self._names or self._names[found].casefold() != name.strip().casefold():
            return None
        return _box(found).encrypt(f"{time.time() + LIFETIME_SECONDS:.0f} {key}".encode()).hex()

    def find(self, cookie_header: str) -> Session | None:
        for cookie in cookie_header.split(";"):
            name, _, value = cookie.strip().partition("=")
            if name == COOKIE and (session := self._open(value)):
                return session
        return None

    def _open(self, value: str) -> Session | None:
        for found, reviewer in self._names.items():
            try:
                expiry, key = _box(found).decrypt(bytes.fromhex(value)).decode().split(" ")
                if digest(key) == found and time.time() < int(expiry):
                    return Session(
                        reviewer, hmac.new(key.encode(), value.encode(), "sha256").hexdigest()
                    )
            except (CryptoError, ValueError):
                continue
        return None


def _box(key_digest: str) -> SecretBox:
    return SecretBox(hashlib.sha256(b"review session " + key_digest.encode()).digest())
