"""Functions for conditions. Each raises on a value that two programs could read differently."""

import ipaddress
import posixpath
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote, urlsplit

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:(?!\d+(?:[/?#]|$))")
_HOST = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_ROOTED = re.compile(r"/|[A-Za-z]:/")


def url_host(url: str) -> str:
    """The host that a client would connect to, in one spelling."""
    url = url.strip()
    if not _SCHEME.match(url) and not url.startswith("//"):
        url = f"//{url}"
    parts = urlsplit(url)
    # Browsers end the host at a backslash, and most libraries do not.
    if not parts.hostname or re.search(r"[\\\s]", parts.netloc):
        raise ValueError("no host")
    return _canonical_host(unquote(parts.hostname))


def _canonical_host(host: str) -> str:
    if ":" in host:
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    # The two IDNA standards send these to different hosts.
    if len(host) > 254 or re.search("[ßς\u200c\u200d]", host):
        raise ValueError("ambiguous host")
    host = host.encode("idna").decode().lower().rstrip(".")
    if not _HOST.fullmatch(host):
        raise ValueError("not a host")
    with suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(host))  # Such as 0x7f.1, with no look-up.
    return host


def host_in(url: str, hosts: str | list[str]) -> bool:
    """Whether the URL's host is one of `hosts`; "*.example.com" is any name below that one."""
    host = url_host(url)
    return any(
        fnmatchcase(host, each.lower()) if "*" in each else host == _canonical_host(each)
        for each in _listed(hosts)
    )


def host_is_private(url: str) -> bool:
    """Whether the host is, by its spelling alone, not on the public internet."""
    host = url_host(url)
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local", ".internal", ".home.arpa"))


def path_clean(path: str, base: str = "") -> str:
    """The path with forward slashes and no "." or ".." inside it. The disk is not consulted."""
    if "\0" in path or path.lower().startswith("file:"):
        raise ValueError("not a path")
    path = path.replace("\\", "/")
    if base and not _ROOTED.match(path) and not path.startswith("~"):
        return path_clean(f"{base}/{path}")
    drive = path[:2].upper() if re.match(r"[A-Za-z]:/", path) else ""
    path = re.sub(r"/+", "/", path[len(drive) :])
    if path.startswith("~"):
        home, _, rest = path.partition("/")
        return f"{home}/{posixpath.normpath(rest)}".removesuffix("/.")
    return drive + posixpath.normpath(path)


def path_within(path: str, folders: str | list[str], base: str = "") -> bool:
    """Whether the path is one of `folders` or below one. A relative path starts at `base`."""
    path = path_clean(path, base)
    if ".." in path.split("/"):
        raise ValueError("it climbs out of an unknown folder")
    return any(_within(path, path_clean(folder, base)) for folder in _listed(folders))


def _within(path: str, folder: str) -> bool:
    if folder == ".":
        return not _ROOTED.match(path) and not path.startswith("~")
    if folder[1:3] == ":/":
        path, folder = path.lower(), folder.lower()
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _listed(value: str | list[str]) -> list[str]:
    if not isinstance(value, str | list):
        raise TypeError("neither a string nor a list")
    return [value] if isinstance(value, str) else value


def _discreet(function: Callable[..., Any]) -> Callable[..., Any]:
    """CEL logs the message of whatever a function raises, and a message can quote its input."""

    def call(*arguments: Any) -> Any:
        with suppress(Exception):
            return function(*arguments)
        raise ValueError("it cannot judge this value")

    return call


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "url_host": url_host,
    "host_in": host_in,
    "host_is_private": host_is_private,
    "path_clean": path_clean,
    "path_within": path_within,
    "lowerAscii": str.lower,
    "upperAscii": str.upper,
    "trim": str.strip,
    "split": str.split,
}
HELPERS = {name: _discreet(function) for name, function in _FUNCTIONS.items()}
