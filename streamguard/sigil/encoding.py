"""The protocol's three kinds of JSON: indented to send, canonical to hash, strict to read."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any

import orjson

from ..core.errors import ConfigError

MAX_SAFE_INTEGER = 2**53 - 1
MAX_DEPTH = 64
"""Indentation multiplies a request's size by its depth, so depth has a limit."""

HEX64 = re.compile(r"[0-9a-f]{64}")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def plain(value: Any, depth: int = MAX_DEPTH) -> Any:
    """A copy in pure JSON values. NaN and the infinities become strings, so they are not lost."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if depth == 0:
        raise ConfigError(f"an intent may nest at most {MAX_DEPTH} levels deep")
    if isinstance(value, list | tuple):
        return [plain(item, depth - 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: plain(item, depth - 1) for key, item in value.items()}
    raise ConfigError(
        f"an intent holds only JSON values, with string keys; this {type(value).__name__} is none"
    )


def indented(value: Any) -> bytes:
    """A request body, laid out as the official clients do it."""
    try:
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # A lone surrogate, or an integer past 64 bits.
        text = json.dumps(value, ensure_ascii=False, indent=2) + "\n"
        return text.encode(errors="backslashreplace")


def canonical(value: Any) -> bytes:
    """The preimage of `pg-commit-v1`: compact, with JavaScript's key order and numbers."""
    return _spell(value).encode(errors="backslashreplace")


def _spell(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        keys = sorted(value, key=None if "".join(value).isascii() else _code_units)
        return "{" + ",".join([f"{_spell(key)}:{_spell(value[key])}" for key in keys]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_spell, value)) + "]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) and abs(value) <= MAX_SAFE_INTEGER:
        return str(value)
    return _spell_double(value)


def _code_units(key: str) -> bytes:
    return key.encode("utf-16-be", "surrogatepass")


def _spell_double(number: float) -> str:
    try:
        text = repr(float(number))
    except OverflowError:
        return "null"  # JavaScript reads such an integer as Infinity, and writes that as null.
    if "e" not in text:
        return text.removesuffix(".0") if number else "0"
    if 1e-6 <= abs(float(number)) < 1e21:
        return format(Decimal(text), "f")
    return text.replace("e-0", "e-")


def strict_object(data: bytes) -> dict[str, Any] | None:
    """The object in `data`, or None where it is anything that two parsers could read apart."""
    try:
        value = orjson.loads(data)
        # orjson lets repeated keys and deep nesting through. Compact text that it writes back
        # unchanged has no repeats, and text with few brackets is not deep.
        if orjson.dumps(value) != data:
            json.loads(data, object_pairs_hook=unique_keys)
        if data.count(b"{") + data.count(b"[") > MAX_DEPTH:
            plain(value)
    except (ValueError, TypeError, RecursionError, ConfigError):
        return None
    return value if isinstance(value, dict) else None


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("a key is repeated")
    return members


def is_json(data: bytes) -> bool:
    """Whether even a lenient parser takes `data` for JSON."""
    try:
        json.loads(data, parse_int=str)
    except RecursionError:
        return True
    except ValueError:
        return False
    return True
