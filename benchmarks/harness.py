"""Time competing callables in one run, and report the results against their targets.

An area is a module of this package with a `run(quick)` that yields rows:

    from benchmarks.harness import Row, compare, main, ratio

    def run(quick):
        times = compare({"ours": ours, "floor": floor}, quick)   # or: await acompare(...)
        yield ratio("gate, 4,000 chunks", times, "ours", "floor", at_most=2)
        yield Row("one call", times["ours"] * 1e6, "µs", at_most=100)

    if __name__ == "__main__":
        main(run)

`python -m benchmarks.<area> [--quick] [--json FILE]` runs one area, and `python -m benchmarks` runs
each in a process of its own. `run` may also be an async generator, which runs on asyncio. The first
line of the module's docstring is its table's title. Keep a full run of an area under 30 seconds.
"""

import argparse
import asyncio
import gc
import inspect
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Clock = Callable[[], float]

SAMPLE_SECONDS = 0.002
"""Shorter calls are timed in batches, so that the clock's own cost does not count."""


@dataclass(frozen=True)
class Row:
    """One result. `value` is None where it could not be measured, and `note` then says why."""

    name: str
    value: float | str | None
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""
    seconds: Mapping[str, float] = field(default_factory=dict)
    """The times behind the value."""

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {bound:,g}" for sign, bound in bounds if bound is not None)

    @property
    def outcome(self) -> str:
        if not self.target:
            return ""
        if not isinstance(self.value, int | float):
            return "not measured"
        over = self.at_most is not None and self.value > self.at_most
        under = self.at_least is not None and self.value < self.at_least
        return "missed" if over or under else "met"


def ratio(name: str, times: Mapping[str, float], top: str, bottom: str, **row: Any) -> Row:
    """`times[top] / times[bottom]`, with both times kept beside it."""
    pair = {top: times[top], bottom: times[bottom]}
    return Row(name, times[top] / times[bottom], "x", seconds=pair, **row)


class _Rounds:
    """Gives the contenders turns, so that a change in the machine's speed meets them all."""

    def __init__(self, names: Iterable[str], quick: bool, seconds: float, rounds: int) -> None:
        self.samples: dict[str, list[float]] = {name: [] for name in names}
        self.batch = dict.fromkeys(self.samples, 1)
        self.seconds = seconds / 8 if quick else seconds
        self.rounds = min(rounds, 2) if quick else rounds

    def __iter__(self) -> Iterator[str]:
        names = list(self.samples)
        yield from names  # A warm-up, which pays for imports, caches and connections.
        gc.collect()
        yield from names
        for name, samples in self.samples.items():
            self.batch[name] = max(1, int(SAMPLE_SECONDS / max(samples[-1], 1e-7)))
            del samples[0 : 1 if self.batch[name] == 1 else 2]
        deadline, done = time.monotonic() + self.seconds, 1
        while done < max(self.rounds, 2) or time.monotonic() < deadline:
            names.append(names.pop(0))
            yield from names
            done += 1

    def record(self, name: str, elapsed: float) -> None:
        self.samples[name].append(elapsed / self.batch[name])

    def medians(self) -> dict[str, float]:
        return {name: statistics.median(samples) for name, samples in self.samples.items()}


def compare(
    contenders: Mapping[str, Callable[[], object]],
    quick: bool = False,
    *,
    seconds: float = 1.0,
    rounds: int = 5,
    clock: Clock = time.process_time,
) -> dict[str, float]:
    """Each one's median seconds a call, over at least `rounds` turns and `seconds` of wall time.

    The clock is the CPU time of this process and its threads; pass `time.perf_counter` for waits.
    """
    turns = _Rounds(contenders, quick, seconds, rounds)
    for name in turns:
        call, start = contenders[name], clock()
        for _ in range(turns.batch[name]):
            call()
        turns.record(name, clock() - start)
    return turns.medians()


async def acompare(
    contenders: Mapping[str, Callable[[], Awaitable[object]]],
    quick: bool = False,
    *,
    seconds: float = 1.0,
    rounds: int = 5,
    clock: Clock = time.process_time,
) -> dict[str, float]:
    """`compare` for async callables, on the running event loop."""
    turns = _Rounds(contenders, quick, seconds, rounds)
    for name in turns:
        call, start = contenders[name], clock()
        for _ in range(turns.batch[name]):
            await call()
        turns.record(name, clock() - start)
    return turns.medians()


def sample(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Medians for contenders that time themselves and return the seconds. There is no warm-up."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for _ in range(rounds):
        for name in names:
            samples[name].append(contenders[name]())
        names.append(names.pop(0))
    return {name: statistics.median(values) for name, values in samples.items()}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{number(seconds * 1e6)} µs" if seconds < 1e-3 else f"{number(seconds * 1e3)} ms"


def markdown(header: Iterable[str], lines: Iterable[Iterable[str]]) -> str:
    header = list(header)
    table = [header, ["---"] * len(header), *lines]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in table
    )


def table(rows: Iterable[Row]) -> str:
    return markdown(("Case", "Result", "Target", "", "Detail"), map(_cells, rows))


def _cells(row: Row) -> tuple[str, ...]:
    value = row.value or "-"
    if isinstance(row.value, int | float):
        value = number(row.value) + (row.unit if row.unit in ("x", "") else f" {row.unit}")
    times = ", ".join(f"{name} {duration(seconds)}" for name, seconds in row.seconds.items())
    detail = "; ".join(filter(None, (times, row.note)))
    return row.name, str(value), row.target, row.outcome, detail


async def _gather(rows: Any) -> list[Row]:
    return [row async for row in rows]


def main(run: Callable[[bool], Any], show: Callable[[list[Row]], str] = table) -> None:
    """The command line of one area."""
    title = (sys.modules[run.__module__].__doc__ or "").strip().partition("\n")[0].rstrip(".")
    parser = argparse.ArgumentParser(description=title)
    parser.add_argument("--quick", action="store_true", help="a short trial with rough figures")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the rows here")
    options = parser.parse_args()
    results = run(options.quick)
    rows = asyncio.run(_gather(results)) if inspect.isasyncgen(results) else list(results)
    print(f"## {title}\n\n{show(rows)}\n", flush=True)
    if options.json:
        saved = {"title": title, "rows": [asdict(row) for row in rows]}
        options.json.write_text(json.dumps(saved, indent=1))
