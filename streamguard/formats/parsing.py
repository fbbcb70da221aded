"""JSON parsing under which no string disappears, and typed access to the result."""

import json
import re
from typing import Any, TypeVar

import orjson

from ..core import jsonio

T = TypeVar("T")
Json = dict[str, Any]

NOT_JSON: Any = object()
MAX_DEPTH = 64

_ZEROED_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_PAST_64_BITS = b"0" * 19
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


def load(raw: bytes) -> Any:
    """The value of `raw`, or NOT_JSON. It never raises, since a parser's error quotes its input.

    Integers stay exact, and a value that a repeated key would replace stays under another key.
    """
    try:
        value = orjson.loads(raw)
        if _is_whole(value, raw):
            return value
    except (ValueError, TypeError):
        pass
    try:
        return _EXACT.decode(raw.decode())
    except (ValueError, RecursionError):
        return NOT_JSON


def _is_whole(value: Any, raw: bytes) -> bool:
    again = orjson.dumps(value)
    if again == raw:
        return True
    # A repeated key takes its quotes with it; only an escaped quote could make up the number.
    return (
        again.count(b'"') == raw.count(b'"')
        and b"\\u0022" not in raw
        and _PAST_64_BITS not in raw.translate(_ZEROED_DIGITS)
    )


def _keep_repeats(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) < len(pairs):
        last = {key: position for position, (key, _) in enumerate(pairs)}
        for position, (key, value) in enumerate(pairs):
            if position != last[key]:
                spare = f"{key} (repeated {position})"
                while spare in members:
                    spare += "'"
                members[spare] = value
    return members


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) < 600 else digits  # Python may refuse to print longer ones.


_EXACT = json.JSONDecoder(object_pairs_hook=_keep_repeats, parse_int=_integer)


def parse_arguments(text: str) -> Any:
    """A tool call's arguments: `{}` if empty, and the text itself if it is no JSON."""
    if not text or text.isspace():
        return {}
    value = load(text.encode(errors="backslashreplace"))
    if value is NOT_JSON:
        return text
    return value if text.count("{") + text.count("[") <= MAX_DEPTH else shallow(value)


def shallow(value: Any) -> Any:
    """`value`, or the list of its leaves if it nests too deeply to be serialised again."""
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            member
            for item in level
            if isinstance(item, dict | list)
            for member in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return value
    return list(jsonio.leaves(value))


def unescape(text: str) -> str:
    """Decode the JSON escapes in text that is not valid JSON as a whole."""
    return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text) if "\\" in text else text


def take(members: Json, key: str, kind: type[T]) -> T | None:
    """Remove and return a member of the expected type. Any other stays, and so gets shown."""
    if isinstance(members.get(key), kind):
        return members.pop(key)  # type: ignore[no-any-return]
    return None


def take_objects(members: Json, key: str) -> list[Json]:
    """Remove and return the objects in a list. Its other items stay."""
    items = members.get(key)
    if not isinstance(items, list):
        return []
    objects = [item for item in items if isinstance(item, dict)]
    if len(objects) == len(items):
        del members[key]
    else:
        members[key] = [item for item in items if not isinstance(item, dict)]
    return objects


def dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def string(value: Any, *keys: str) -> str | None:
    found = dig(value, *keys)
    return found if found and isinstance(found, str) else None


def count(value: Any, *keys: str) -> int:
    """A token count; 0 unless it is a plausible number."""
    found = dig(value, *keys)
    return int(found) if type(found) in (int, float) and 0 < found < 1e12 else 0


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
