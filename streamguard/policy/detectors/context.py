"""What stands around a candidate."""

import re

_GOES_ON = re.compile(r"[A-Za-z0-9]|\.\d|-[A-Za-z0-9]*\d")
_CAME_BEFORE = re.compile(r"[A-Za-z0-9]|\.\d|-[A-Za-z]*\d")


def before(text: str, start: int, length: int) -> str:
    return text[max(0, start - length) : start]


def stands_alone(text: str, start: int, end: int) -> bool:
    """Whether a number is whole, and not a piece of a decimal, a hash, a UUID or another id."""
    if _CAME_BEFORE.match(before(text, start, 12)[::-1]):
        return False
    return _GOES_ON.match(text, end, end + 12) is None
