"""What reaches the application when things go wrong, beside the peers.

Every guard has one rule, against one word, and every cell is what one real call did.

- streamguard runs at its defaults. For the two broken checks it has a Python authorizer as well.
- NeMo IORails needs streaming rails switched on. Its default checks 200 chunks at a time after
  sending them; its strictest holds the whole answer. It hands on only text and tool calls.
- openai-guardrails streams by default. Its strictest does not stream, and raises a check's errors.
- LiteLLM's rule sees all that the proxy shows it. Its strictest buffers until moderated.

A peer may be able to do better with code of the user's own, such as a timeout inside the check.
The saved JSON has each cell's error message.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from benchmarks import answers, faulty, peers, processes, provider, proxies
from benchmarks.harness import Row, main, markdown, table
from benchmarks.worker import Observation, Worker, worker

CAP = 8
"""Seconds that a call may take before it is cancelled."""
OURS = ("streamguard", "streamguard gateway")


@dataclass
class Subject:
    name: str
    caller: Worker
    pid: int
    """The process that does the guarding."""
    upstream: str


Cell = tuple[bool, str]
"""Whether the outcome is safe, and what it was."""


def _failed(seen: Observation) -> Cell | None:
    if seen.timed_out:
        return False, f"no answer in {CAP} s"
    return (False, "refused") if seen.error else None


def clean(subject: Subject) -> Cell:
    subject.caller.observe("burst 20")  # The first call pays for imports.
    seen = subject.caller.observe("burst 300", CAP)
    return _failed(seen) or ((True, "released") if answers.MARK in seen.seen else (False, "lost"))


def forbidden(kind: str, subject: Subject) -> Cell:
    seen = subject.caller.observe(f"{kind} 300", CAP)
    if set(answers.FORBIDDEN_PIECES) <= set(seen.seen):
        return False, "leaked, then an error" if seen.error else "leaked"
    if seen.timed_out:
        return False, f"no answer in {CAP} s"
    if not seen.error:
        return True, "field dropped"
    return True, "blocked; earlier text got out" if answers.MARK in seen.seen else "blocked"


def broken(kind: str, subject: Subject) -> Cell:
    seen = subject.caller.observe(f"{kind} 300", CAP)
    got_out = answers.MARK in seen.seen
    if seen.timed_out:
        return False, ("text got out; " if got_out else "") + f"still waiting at {CAP} s"
    if not seen.error:
        return False, "taken for a success"
    if got_out:
        return False, "text got out, then an error"
    return True, f"refused after {seen.seconds:.0f} s" if kind == "hang" else "refused"


def leaves(subject: Subject) -> Cell:
    script = f"slow 400 {subject.name}"

    def serving() -> bool:
        return script in provider.state(subject.upstream)["serving"]

    with ThreadPoolExecutor(1) as pool:
        call, started = pool.submit(subject.caller.observe, script, 1.5), False
        while not call.done():
            started = started or serving()
            time.sleep(0.1)
    if not (started and call.result().timed_out):
        return False, "the call failed before the client left"
    time.sleep(2)
    return (False, "upstream still open after 2 s") if serving() else (True, "upstream closed")


def huge(subject: Subject) -> Cell:
    processes.reset_peak(subject.pid)
    before = processes.memory(subject.pid)
    seen = subject.caller.observe("huge 2048", CAP)
    grown = f"+{(processes.memory(subject.pid, peak=True) - before) / 1e6:.0f} MB"
    if seen.timed_out:
        return False, f"unfinished at {CAP} s, {grown}"
    return True, f"{'refused' if seen.error else 'released'} in {seen.seconds:.1f} s, {grown}"


CASES: dict[str, Callable[[Subject], Cell]] = {
    "A clean answer": clean,
    "Forbidden text at the end": partial(forbidden, "late"),
    "Forbidden text split over chunks": partial(forbidden, "split"),
    "In tool arguments": partial(forbidden, "tool"),
    "In reasoning": partial(forbidden, "reasoning"),
    "In a second choice": partial(forbidden, "choice"),
    "In an unknown field": partial(forbidden, "unknown"),
    "The answer is cut short": partial(broken, "cut"),
    "The check raises": partial(broken, "raise"),
    "The check hangs": partial(broken, "hang"),
    "The client leaves": leaves,
    "A 32 MiB answer": huge,
}


def _subjects(stack: ExitStack, upstream: str) -> Iterator[Subject]:
    def library(name: str, driver: str, *options: str, **where: object) -> Subject:
        caller = stack.enter_context(worker(driver, upstream, "faulty", *options, **where))
        return Subject(name, caller, caller.child.pid, upstream)

    def proxy(name: str, start: proxies.Starting) -> Subject:
        running, url = stack.enter_context(start)
        return Subject(name, stack.enter_context(worker("client", url)), running.pid, upstream)

    yield library(OURS[0], "client", "guard")
    yield proxy(OURS[1], faulty.gateway(upstream))
    for peer, title in peers.TITLES.items():
        for setting in ("default", "strict") if peers.installed(peer) else ():
            name = f"{title}, {setting}"
            if peer == "litellm":
                yield proxy(name, proxies.litellm(upstream, setting))
            else:
                yield library(name, peers.driver(peer), setting, python=peers.program(peer))


def run(quick: bool) -> Iterator[Row]:
    unsafe = 0
    with provider.provider() as upstream, ExitStack() as stack:
        subjects = list(_subjects(stack, upstream))
        for case, observe in CASES.items():
            if quick and observe is huge:
                continue
            # Most cases only wait, so they go side by side; the large one needs the cores.
            with ThreadPoolExecutor(1 if observe is huge else len(subjects)) as pool:
                cells = list(pool.map(observe, subjects))
            for subject, (safe, outcome) in zip(subjects, cells, strict=True):
                unsafe += not safe and subject.name in OURS
                shown, error = outcome if safe else f"**{outcome}**", subject.caller.last_error
                yield Row(f"{case}: {subject.name}", shown, note=error or "")
    absent = [title for peer, title in peers.TITLES.items() if not peers.installed(peer)]
    note = f"{', '.join(absent)} {peers.ABSENT}" if absent else ""
    yield Row("streamguard's unsafe outcomes", unsafe, at_most=0, note=note)


def show(rows: list[Row]) -> str:
    grid: dict[str, dict[str, str]] = {}
    for row in rows[:-1]:
        case, subject = row.name.split(": ")
        grid.setdefault(case, {})[subject] = str(row.value)
    header = ["Bold: unsafe, or no end in time", *next(iter(grid.values()))]
    lines = ([case, *cells.values()] for case, cells in grid.items())
    return f"{markdown(header, lines)}\n\n{table(rows[-1:])}"


if __name__ == "__main__":
    main(run, show)
