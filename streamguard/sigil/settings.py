"""The client's settings, each checked when the client is built."""

import ipaddress
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any
from urllib.parse import urlsplit

from ..core.errors import ConfigError
from ..core.settings import choice, text
from .encoding import HEX64, strict_object
from .tokens import public_key

HOSTED_ORIGIN = "https://sign.sigilcore.com"
DEFAULT_ISSUER = "sigil-core"
FRAMEWORK_ID = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
_API_KEY = re.compile(r"[!-~]+")

_CHOICES = {
    "fail_mode": ("closed", "open"),
    "verification": ("enforce", "warn"),
    "send_output": ("full", "digest"),
}


@dataclass(slots=True)
class Settings:
    api_key: str = field(repr=False)
    api_url: str
    agent_id: str
    task_id: str | None
    framework: str | None
    fail_mode: str
    request_timeout: float
    verification: str
    policy_hash: str | None
    pinned_jwk: Mapping[str, Any] | None
    attestation_issuer: str
    send_output: str
    ca_file: str | None

    def __post_init__(self) -> None:
        self.api_key = _api_key(self.api_key)
        self.api_url = canonical_origin(self.api_url, "api_url")
        for name in ("agent_id", "attestation_issuer"):
            text({name: getattr(self, name) or ""}, name)
        for name in ("task_id", "framework", "policy_hash", "ca_file"):
            text({name: getattr(self, name)}, name)
        for name, known in _CHOICES.items():
            setattr(self, name, choice(getattr(self, name), known, name))
        timeout = self.request_timeout
        if type(timeout) not in (int, float) or not 0 < timeout < math.inf:
            raise ConfigError(
                f"request_timeout must be a positive number of seconds, not {timeout!r}"
            )
        if self.framework and not FRAMEWORK_ID.fullmatch(self.framework):
            raise ConfigError("framework must be 1 to 64 lower-case letters, digits and hyphens")
        if self.policy_hash:
            self.policy_hash = self.policy_hash.strip().lower()
            if not HEX64.fullmatch(self.policy_hash):
                raise ConfigError("policy_hash must be 64 hexadecimal digits, without a prefix")
        if self.pinned_jwk is not None:
            self.pinned_jwk = _jwk(self.pinned_jwk)


NAMES = tuple(spec.name for spec in fields(Settings))


def from_environment() -> dict[str, Any]:
    """The settings that `SIGIL_API_KEY` and its kin give. An empty variable counts as unset."""
    values: dict[str, Any] = {
        name: value for name in NAMES if (value := os.getenv(f"SIGIL_{name.upper()}", "").strip())
    }
    if "request_timeout" in values:
        try:
            values["request_timeout"] = float(values["request_timeout"])
        except ValueError:
            raise ConfigError("SIGIL_REQUEST_TIMEOUT must be a number of seconds") from None
    return values


def _api_key(key: object) -> str:
    if not isinstance(key, str) or not key.strip():
        raise ConfigError("no API key: give api_key, or set SIGIL_API_KEY")
    if not _API_KEY.fullmatch(key.strip()):
        raise ConfigError("the API key holds a space, or a character that is not printable ASCII")
    return key.strip()


def _jwk(given: object) -> dict[str, Any]:
    jwk = strict_object(given.encode(errors="replace")) if isinstance(given, str) else given
    if not isinstance(jwk, Mapping) or "d" in jwk or public_key(jwk) is None:
        raise ConfigError(
            'pinned_jwk must be one public Ed25519 key, with kty = "OKP", crv = "Ed25519", '
            "kid and x"
        )
    return dict(jwk)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def canonical_origin(url: object, what: str) -> str:
    """`url` as signed records spell it. No error quotes it, since it may hold a password."""
    shape = ConfigError(
        f"{what} must be an origin such as https://sign.example.com, in ASCII, "
        "with no credentials, path, query or fragment"
    )
    pattern = r"(?i)https?://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?/?"
    if not isinstance(url, str) or not url.isascii() or not re.fullmatch(pattern, url.strip()):
        raise shape
    try:
        parts = urlsplit(url.strip().lower())
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise shape from None
    if parts.scheme == "http" and not is_loopback(host):
        raise ConfigError(f"{what} must use https; http is for a loopback address only")
    suffix = "" if port in (None, 443 if parts.scheme == "https" else 80) else f":{port}"
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{suffix}"
