"""The short path: deltas that differ from an earlier one only in their text.

When an event has done nothing but append text, its bytes become a pattern with a group for that
text and a gap for each filler value. Every other byte must match exactly, so an event that holds
anything new goes the long way, and both ways give the same result. The pattern is learned from
the stream itself, and so serves any vendor's envelope.
"""

import re
from functools import lru_cache
from operator import itemgetter
from typing import Any

from .assembler import Assembler
from .framing import Framing, parse
from .parsing import load
from .text import Text

_STRING = rb'[^"\\]*+(?:\\.[^"\\]*+)*+'
_MEMBER = re.compile(rb'"(\w+)"(\s*:\s*)("' + _STRING + rb'"|\d+(?![.eE\d]))')
_GAPS = {
    "filler": rb'"[!#-\[\]-~]*+"',
    "number": rb"(?:0|[1-9][0-9]{0,17}+)",
    "padding": rb" *+",
}
_LONGEST_UNIT = 8192
_ALTERNATIVES = 4
_WORTHWHILE = 8
"""How many events a pattern must match to repay the learning."""

Shape = tuple[bytes | str | int, ...]
"""Literal bytes, names of gaps, and the numbers of texts."""

_first_group = itemgetter(1)


class Shortcut:
    def __init__(self, assembler: Assembler, framing: Framing) -> None:
        self._assembler = assembler
        self._framing = framing
        self._shapes: dict[Shape, list[list[Text]]] = {}
        self._pattern: Any = None
        self._targets: list[list[Text]] = []
        self._has_counters = False
        self._matched = _WORTHWHILE
        self._pause = self._countdown = 0

    def run(self, buffer: bytes, start: int) -> int:
        """Read as many events from `start` as match, and give the position after them."""
        if self._pattern is None:
            return start
        units = list(iter(self._pattern.scanner(buffer, start).match, None))
        if self._has_counters:
            del units[-1:]  # Its counts are the ones that stand.
        if not units:
            return start
        if not self._framing.verify(units):
            self.forget()
            return start
        if len(self._targets) == 1:
            columns: Any = [map(_first_group, units)]
        else:
            columns = zip(*[unit.groups(b"") for unit in units], strict=True)
        for texts, column in zip(self._targets, columns, strict=True):
            joined = "".join(parse(b'["' + b'","'.join(column) + b'"]'))
            for text in texts if joined else ():
                self._assembler.out.extend(text, joined)
        self._matched += len(units)
        return units[-1].end()  # type: ignore[no-any-return]

    def forget(self) -> None:
        self._shapes.clear()
        self._pattern = None

    def learn(self, unit: bytes, appended: list[tuple[Text, str]]) -> None:
        """Consider an event that did nothing but append to texts."""
        if self._has_counters and self._pattern and self._pattern.fullmatch(unit):
            return
        if self._countdown:
            self._countdown -= 1
            return
        # Where shapes keep changing, learn ever more rarely.
        self._pause = 0 if self._matched >= _WORTHWHILE else min(2 * self._pause + 1, 1024)
        self._countdown, self._matched = self._pause // 4, 0
        targets: dict[str, list[Text]] = {}
        for text, fragment in appended:
            targets.setdefault(fragment, []).append(text)
        touched = {text for text, _ in appended}
        if len(unit) > _LONGEST_UNIT or len(touched) < len(appended):
            return
        if shape := self._shape(unit, targets):
            self._adopt(shape, list(targets.values()), touched)

    def _adopt(self, shape: Shape, targets: list[list[Text]], touched: set[Text]) -> None:
        # Each text is fed by one group only, which keeps its fragments in order.
        kept = [
            (other, groups)
            for other, groups in self._shapes.items()
            if other != shape and all(touched.isdisjoint(texts) for texts in groups)
        ]
        self._shapes = dict([(shape, targets), *kept[: _ALTERNATIVES - 1]])
        self._pattern = _compile(tuple(self._shapes), self._framing.margins)
        self._targets = [texts for groups in self._shapes.values() for texts in groups]

    def _shape(self, unit: bytes, targets: dict[str, list[Text]]) -> Shape | None:
        head, tail = self._framing.margins
        unit = unit[head : len(unit) - tail]
        pieces = _MEMBER.split(unit)
        top_level = load(unit[unit.find(b"{") : unit.rfind(b"}") + 1])
        if not isinstance(top_level, dict):
            return None
        shape: list[bytes | str | int] = []
        order: list[str] = []
        for at in range(0, len(pieces) - 1, 4):
            before, key, colon, value = pieces[at : at + 4]
            shape.append(b'%b"%b"%b' % (before, key, colon))
            if not value.startswith(b'"'):
                is_counter = key in self._assembler.counters
                self._has_counters |= is_counter
                shape.append("number" if is_counter or key in self._assembler.filler else value)
            elif (text := load(value)) in targets:
                order.append(text)
                shape.append(list(targets).index(text))
            elif key in self._assembler.filler and _only_at_top(key, unit, top_level):
                shape.append("filler")
            else:
                shape.append(value)
        # If another field happens to equal the text, we cannot tell which is which.
        if any(order.count(text) != len(texts) for text, texts in targets.items()):
            return None
        for text in dict.fromkeys(order):
            targets[text] = targets.pop(text)  # Into the order of the groups.
        inner, brace, end = pieces[-1].rpartition(b"}")
        return (*shape, inner.rstrip(b" "), "padding", brace, "padding", end.lstrip(b" "))


def _only_at_top(key: bytes, unit: bytes, top_level: dict[str, Any]) -> bool:
    return key.decode() in top_level and unit.count(b'"%b"' % key) == 1


@lru_cache(maxsize=512)
def _compile(shapes: tuple[Shape, ...], margins: tuple[int, int]) -> re.Pattern[bytes]:
    alternatives, groups = [], 0
    for shape in shapes:
        source = b""
        numbers: dict[int, int] = {}
        for item in shape:
            if isinstance(item, bytes):
                source += re.escape(item)
            elif isinstance(item, str):
                source += _GAPS[item]
            elif item in numbers:
                source += b'"(?:\\%d)"' % numbers[item]
            else:
                numbers[item] = groups = groups + 1
                source += b'"(' + _STRING + b')"'
        alternatives.append(source)
    head, tail = (b"(?s:.{%d})" % size if size else b"" for size in margins)
    return re.compile(head + b"(?:" + b"|".join(alternatives) + b")" + tail)
