"""The cost of holding: delay, memory, and stopping many streams at once."""

import asyncio
import gc
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

import httpx2
from openai import AsyncOpenAI

from benchmarks import answers, processes, provider
from benchmarks.harness import Row, main, ratio, sample
from streamguard import Decision, Denied, Event, Guard

HELD_CHUNKS = 200


def _client(url: str) -> AsyncOpenAI:
    unlimited = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
    pool = httpx2.AsyncClient(limits=unlimited, timeout=300, trust_env=False)
    return AsyncOpenAI(base_url=url, api_key=answers.CLIENT_KEY, http_client=pool, max_retries=0)


async def _read(client: AsyncOpenAI, script: str) -> None:
    async with await client.chat.completions.create(**answers.request(script)) as stream:
        async for _chunk in stream:
            pass


async def _until_serving(url: str, script: str, count: int) -> None:
    """Wait until the provider has just that many such streams open, and we have read them."""
    async with asyncio.timeout(120):
        while True:
            before = time.thread_time()
            await asyncio.sleep(0.1)
            idle = time.thread_time() - before < 0.005
            if idle and provider.state(url)["serving"].get(script, 0) == count:
                return


async def _fill(url: str, script: str, count: int, start: Callable[[], object]) -> None:
    """Open the streams a few at a time: the pool's work grows with the square of its queue."""
    for index in range(count):
        start()
        if index % 10 == 0:
            await asyncio.sleep(0.001)
    await _until_serving(url, script, count)


async def delay(client: httpx2.AsyncClient, url: str, script: str, last: bool = False) -> float:
    """Seconds from the provider's last write to the caller's first block, or its last."""
    async with client.stream("POST", "/chat/completions", json=answers.request(script)) as response:
        arrivals = [time.monotonic() async for _block in response.raise_for_status().aiter_raw()]
    return arrivals[-1 if last else 0] - provider.state(url)["last_byte"]


def latency(url: str, runner: asyncio.Runner, quick: bool) -> Iterator[Row]:
    bare = httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60)
    governed = Guard().wrap(bare)
    runner.run(delay(governed, url, "paced 20"))
    for size, rounds in ((20, 3), (500, 1)) if quick else ((20, 15), (500, 3), (4000, 5)):
        calls = {
            "governed": lambda size=size: runner.run(delay(governed, url, f"paced {size}")),
            "loopback alone": lambda: runner.run(delay(bare, url, "paced 20", last=True)),
        }
        times = sample(calls, rounds)
        name = f"Last byte in to first byte out, {size:,} chunks paced"
        added = (times["governed"] - times["loopback alone"]) * 1e3
        yield Row(name, added, "ms", at_most=1 if size == 4000 else None, seconds=times)


async def held_streams(url: str, count: int) -> Row:
    client, script = Guard().wrap(_client(url)), f"stall {HELD_CHUNKS}"
    await _read(client, "burst 20")
    gc.collect()
    before, tasks = processes.memory(os.getpid()), []
    await _fill(
        url, script, count, lambda: tasks.append(asyncio.create_task(_read(client, script)))
    )
    each = (processes.memory(os.getpid()) - before) / count / 1e3
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    wire = sum(map(len, answers.events("stall", HELD_CHUNKS)[: HELD_CHUNKS + 1])) / 1e3
    name, note = f"Memory for each of {count:,} held streams", f"each has sent {wire:.0f} KB"
    return Row(name, each, "KB", at_most=round(1.5 * wire + 100), note=note)


async def _cancel_plainly(url: str, count: int) -> float:
    client, tasks = _client(url), []
    async with asyncio.TaskGroup() as group:

        def start() -> None:
            tasks.append(group.create_task(_read(client, "stall 5")))

        await _fill(url, "stall 5", count, start)
        began = time.perf_counter()
        for task in tasks:
            task.cancel()
    return time.perf_counter() - began


async def _deny(url: str, count: int) -> float:
    denied_at = []

    async def refuse(event: Event) -> Decision:
        denied_at.append(time.perf_counter())
        return Decision.deny()

    guard = Guard(refuse)
    client = guard.wrap(_client(url))
    with suppress(Denied):
        async with guard.run() as run:
            await _fill(url, "stall 5", count, partial(run.start_soon, _read, client, "stall 5"))
            await _read(client, "burst 20")
    return time.perf_counter() - denied_at[0]


def denial(url: str, runner: asyncio.Runner, count: int, rounds: int) -> Row:
    def timed(stop: Callable[[str, int], Awaitable[float]]) -> float:
        gc.collect()
        seconds = runner.run(stop(url, count))
        runner.run(_until_serving(url, "stall 5", 0))  # It only counts if they really closed.
        return seconds

    runner.run(_deny(url, 1))  # A process's first denial imports the logger.
    calls = {"denial": partial(timed, _deny), "plain cancellation": partial(timed, _cancel_plainly)}
    name = f"A denial closes {count:,} sibling streams"
    return ratio(name, sample(calls, rounds), "denial", "plain cancellation", at_most=1.5)


def run(quick: bool) -> Iterator[Row]:
    logging.getLogger("streamguard").addHandler(logging.NullHandler())
    with provider.provider() as url, asyncio.Runner() as runner:
        # Memory comes first, while the process has none to spare from earlier work.
        yield runner.run(held_streams(url, 200 if quick else 2000))
        yield denial(url, runner, 100 if quick else 1000, 1 if quick else 3)
        yield from latency(url, runner, quick)


if __name__ == "__main__":
    main(run)
