"""The `[gateway]` table."""

import ipaddress
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from ..config import Config
from ..core.errors import ConfigError
from ..core.settings import check_keys, choice, located, text, texts
from . import keys

if TYPE_CHECKING:
    from .authorize import AuthorizeSettings

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
"""Where the providers' SDKs put a key."""

LOG_LEVELS = ("debug", "info", "warning", "error")

_OWN_PATHS = ("healthz", "readyz", "metrics", "review")
_WHOLE_NUMBERS = ("workers", "max_request_bytes", "max_total_request_bytes")
_SECONDS = ("keep_alive_seconds", "stop_seconds", "drain_seconds")


@dataclass(frozen=True, slots=True)
class Target:
    """One named upstream."""

    name: str
    origin: str
    base_path: str
    api_key: str | None = field(default=None, repr=False)
    key_header: str | None = None
    proxy: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8750
    workers: int = 1
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    upstreams: Mapping[str, Target] = field(default_factory=dict)
    clients: Mapping[str, str] | None = field(default=None, repr=False)
    """Each client's name, by the digest of its key; `reviewers` is the same. An empty table
    admits nobody, so that removing the last client does not open the gateway."""
    reviewers: Mapping[str, str] = field(default_factory=dict, repr=False)
    metrics_key: str | None = field(default=None, repr=False)
    """As a digest."""
    allow_hosts: tuple[str, ...] = ()
    max_request_bytes: int = 64 << 20
    max_total_request_bytes: int = 1 << 30
    keep_alive_seconds: float = 15.0
    stop_seconds: float = 60.0
    drain_seconds: float = 25.0
    log_level: str = "info"
    authorize: "AuthorizeSettings | None" = field(default=None, repr=False)

    @classmethod
    def of(cls, config: Config, flags: Mapping[str, Any]) -> Self:
        """The file's table, under what the command line gives."""
        table, folder = {**config.gateway, **flags}, _folder_of(config)
        where = f"{config.path}: [gateway]" if config.gateway else "the gateway"
        with located(where):
            check_keys(table, [spec.name for spec in fields(cls)])
            from_file = _table(config.gateway, "upstreams")
            table["upstreams"] = {**from_file, **flags.get("upstreams", {})}
            parsed = {**_parse(table), **_tls_files(table, folder)}
        if "authorize" in table:
            from .authorize import AuthorizeSettings

            parsed["authorize"] = AuthorizeSettings.from_table(_table(table, "authorize"), folder)
        settings = cls(**parsed)
        with located(where):
            settings._check_wiring(durable=config.store is not None)
            settings._check_keys_differ()
        return settings

    def _check_wiring(self, durable: bool) -> None:
        if not (self.upstreams or self.reviewers or self.authorize is not None):
            raise ConfigError(
                "there is nothing to serve. Name an upstream, such as "
                "--upstream openai=https://api.openai.com"
            )
        if self.upstreams and self.clients is None and not is_loopback(self.host):
            raise ConfigError(
                f"{self.host} can be reached from other machines, so it needs client keys. "
                'Add them under [gateway.clients], such as billing = { env = "BILLING_KEY" }'
            )
        if not durable and (self.workers > 1 or self.reviewers):
            what = "the review page needs" if self.reviewers else "workers above 1 need"
            raise ConfigError(f'{what} a durable store, such as store = "sqlite:///streamguard.db"')
        if self.max_request_bytes > self.max_total_request_bytes:
            raise ConfigError("max_request_bytes may not be above max_total_request_bytes")
        if self.authorize is not None and "v1" in self.upstreams:
            raise ConfigError("no upstream can be named v1 while /v1/authorize is served")

    def _check_keys_differ(self) -> None:
        """An agent that held a reviewer's key could approve its own actions."""
        held = {keys.digest(t.api_key) for t in self.upstreams.values() if t.api_key}
        authorize_keys = self.authorize.api_keys if self.authorize else ()
        others = {*(self.clients or ()), *held, *authorize_keys, self.metrics_key}
        for found, name in self.reviewers.items():
            if found in others:
                raise ConfigError(f"reviewers.{name}: a reviewer's key must serve nothing else")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _parse(table: Mapping[str, Any]) -> dict[str, Any]:
    values = {name: _number(table, name) for name in table.keys() & {*_WHOLE_NUMBERS, *_SECONDS}}
    parsed: dict[str, Any] = {
        **values,
        "upstreams": {name: _target(name, entry) for name, entry in table["upstreams"].items()},
        "reviewers": keys.names_by_digest(table.get("reviewers", {}), "reviewers"),
        "allow_hosts": tuple(map(host_name, texts(table, "allow_hosts"))),
        "log_level": choice(table.get("log_level", "info"), LOG_LEVELS, "log_level"),
    }
    if "clients" in table:
        parsed["clients"] = keys.names_by_digest(table["clients"], "clients")
    if host := text(table, "host"):
        parsed["host"] = host.strip().strip("[]").lower()
    if "port" in table:
        parsed["port"] = port = table["port"]
        if type(port) is not int or port not in range(65_536):
            raise ConfigError(f"port must be a whole number from 0 to 65535, not {port!r}")
    if "metrics_key" in table:
        with located("metrics_key"):
            parsed["metrics_key"] = keys.key_digest(table["metrics_key"])
    return parsed


def _folder_of(config: Config) -> Path:
    """Where the config's relative paths start."""
    return config.path.absolute().parent if config.path else Path.cwd()


def _tls_files(table: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    names = [name for name in ("tls_certificate", "tls_key") if text(table, name)]
    if names == ["tls_key"]:
        raise ConfigError("tls_key needs tls_certificate")
    return {name: folder / Path(table[name]).expanduser() for name in names}


@lru_cache(maxsize=16)
def host_name(authority: str) -> str:
    """The name or address in `host[:port]`."""
    return re.sub(r":\d*$", "", authority.strip()).strip("[]").lower()


def _table(table: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    found = table.get(name, {})
    if not isinstance(found, Mapping):
        raise ConfigError(f"{name} must be a table that starts with [gateway.{name}]")
    return found


def _number(table: Mapping[str, Any], name: str) -> float:
    value, whole = table[name], name in _WHOLE_NUMBERS
    if type(value) not in ((int,) if whole else (int, float)) or not 0 < value < math.inf:
        what = "whole number" if whole else "number"
        raise ConfigError(f"{name} must be a positive {what} without quotes, not {value!r}")
    return value  # type: ignore[no-any-return]


def _target(name: str, entry: object) -> Target:
    with located(f"upstream {name!r}"):
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
            raise ConfigError("a name is made of letters, digits, dots, hyphens and underscores")
        if name in _OWN_PATHS:
            raise ConfigError(f"the gateway serves /{name} itself; choose another name")
        known = ("url", "api_key", "key_header")
        table = {"url": entry} if isinstance(entry, str) else check_keys(entry, known)
        url = _url(text(table, "url") or "")
        with located("api_key"):
            api_key = keys.secret(table["api_key"]) if "api_key" in table else None
        header = text(table, "key_header")
        header = header and choice(header, KEY_HEADERS, "key_header")
        if header and not api_key:
            raise ConfigError("key_header says where api_key goes, and there is no api_key")
        base_path = url.raw_path.rstrip("/")
        return Target(name, str(url.origin()), base_path, api_key, header, _proxy_for(url))


def _url(written: str) -> URL:
    """No message quotes it, since it may hold a key."""
    try:
        url = URL(written.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ConfigError("its URL must look like https://api.openai.com")
    if url.user or url.password or url.query_string or url.fragment:
        raise ConfigError("its URL takes no user, password, query or fragment; use api_key")
    return url


def _proxy_for(url: URL) -> str | None:
    """Only a tunnel will do: a proxy for plain HTTP would be shown every key."""
    host = url.host or ""
    if url.scheme != "https" or is_loopback(host) or proxy_bypass(host):
        return None
    proxy = getproxies().get("https")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
