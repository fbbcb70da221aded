"""Text on its way to a terminal."""

import sys
import time
from typing import Self


def printable(text: str) -> str:
    """`text` on one line, with control, bidirectional and other invisible characters spelled out.

    A file name or a model's words can otherwise move the cursor, or reorder what a reader sees.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Progress:
    """A count on standard error that rewrites itself, shown only if that is a terminal."""

    def __init__(self, total: int, label: str) -> None:
        self._total = total
        self._label = label
        self._done = self._width = 0
        self._due = 0.0 if total > 1 and sys.stderr.isatty() else float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def advance(self) -> None:
        self._done += 1
        if (now := time.monotonic()) >= self._due:
            line = f"{self._done:,} of {self._total:,} {self._label}"
            self._due, self._width = now + 0.1, len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        """Make way for other output, until the count is next drawn."""
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)
            self._width = 0
