"""Python values as the JSON that an authorizer is shown, and redaction of that JSON."""

import dataclasses
import enum
import hashlib
import math
import sys
from collections import deque
from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from decimal import Decimal
from typing import Any

from ..core.errors import ConfigError
from ..core.event import Channel
from .chain import REDACTED, Edits

_MAX_DEPTH = 100
_STRINGS_ONLY = frozenset({str})


def to_json(value: Any, odd: list[object] | None = None, depth: int = 0) -> Any:
    """A copy of `value` in plain JSON values, showing all the text that it holds.

    Whatever was not plain already is added to `odd`.
    """
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is float and math.isfinite(value):
        return value
    if depth > _MAX_DEPTH:
        raise ConfigError(f"a value is nested more than {_MAX_DEPTH} deep, or contains itself")
    depth += 1
    if kind is list:
        return [to_json(item, odd, depth) for item in value]
    if kind is dict and _STRINGS_ONLY.issuperset(map(type, value)):
        return {key: to_json(item, odd, depth) for key, item in value.items()}
    if odd is not None:
        odd.append(value)
    return to_json(_simpler(value), odd, depth)


def _simpler(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _text_or_digest(bytes(value))
    if isinstance(value, Mapping):
        members = {str(key): item for key, item in value.items()}
        return members if len(members) == len(value) else [list(pair) for pair in value.items()]
    if isinstance(value, Sequence | Set | MappingView | deque):
        return list(value)  # type: ignore[arg-type]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {spec.name: getattr(value, spec.name) for spec in dataclasses.fields(value)}
    pydantic = sys.modules.get("pydantic")
    if pydantic and isinstance(value, pydantic.BaseModel):
        return dict(value)
    if hasattr(value, "__array__"):  # Its str() leaves out the middle.
        return value.to_dict() if hasattr(value, "to_dict") else value.__array__().tolist()
    return _attributes_and_text(value)


def _attributes_and_text(value: Any) -> Any:
    """A caller may pass on an object's attributes or its str(), so both are shown."""
    kind: Any = type(value)
    if kind.__module__.partition(".")[0] in ("datetime", "uuid", "pathlib", "ipaddress"):
        return str(value)
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    shown = {
        name: getattr(value, name)
        for name in [*getattr(value, "__dict__", ()), *slots]
        if not name.startswith("_") and hasattr(value, name)
    }
    if kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__:
        return {**shown, "str": str(value)} if shown else str(value)
    return shown


def _text_or_digest(data: bytes) -> Any:
    try:
        return data.decode()
    except UnicodeDecodeError:
        if b"\0" not in data:  # Text in another encoding, or with one bad byte.
            return data.decode(errors="replace")
        digest = hashlib.sha256(data).hexdigest()
        return {"type": "application/octet-stream", "size": len(data), "sha256": digest}


def redact_json(value: Any, channel: Channel, edits: Edits) -> Any:
    if isinstance(value, dict):
        return {
            redact_json(key, channel, edits): redact_json(item, channel, edits)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact_json(item, channel, edits) for item in value]
    text = str(value)
    spans = edits.get((channel, text))
    return _cut(text, spans) if spans else value


def _cut(text: str, spans: Iterable[tuple[int, int]]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += (text[done:start], REDACTED)
        done = max(done, end)
    return "".join(pieces) + text[done:]
