"""Raw HTTP clients, guard.stream, redaction and tools: CPU a call."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from functools import partial
from typing import Any

import httpx
import httpx2
from openai import AsyncOpenAI

from benchmarks import answers
from benchmarks.harness import Row, acompare, compare, main, ratio
from benchmarks.provider import provider
from benchmarks.proxies import config_file
from streamguard import Guard

REDACT = '[[rule]]\nid = "emails"\ndetect = ["email"]\naction = "redact"\n'


async def _drain(items: AsyncIterator[Any]) -> None:
    async for _item in items:
        pass


async def _afetch(client: Any, script: str) -> None:
    async with client.stream("POST", "/chat/completions", json=answers.request(script)) as response:
        await _drain(response.raise_for_status().aiter_bytes())


def _fetch(client: Any, script: str) -> None:
    with client.stream("POST", "/chat/completions", json=answers.request(script)) as response:
        for _block in response.raise_for_status().iter_bytes():
            pass


async def raw_clients(url: str, quick: bool) -> AsyncIterator[Row]:
    for library in (httpx, httpx2):
        for mode, kind in (("async", library.AsyncClient), ("sync", library.Client)):
            bare = kind(base_url=url, trust_env=False)
            clients = {"governed": Guard().wrap(bare), "bare": bare}
            for size in answers.SIZES:
                fetch = _afetch if mode == "async" else _fetch
                calls = {
                    n: partial(fetch, client, f"burst {size}") for n, client in clients.items()
                }
                if mode == "async":
                    times = await acompare(calls, quick, seconds=0.4)
                else:
                    times = compare(calls, quick, seconds=0.4)
                name = f"{library.__name__}, {mode}, {size:,} chunks"
                yield ratio(name, times, "governed", "bare", note="bare parses nothing")


async def _replay(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def iterables(url: str, quick: bool) -> AsyncIterator[Row]:
    guard, client = Guard(), AsyncOpenAI(base_url=url, api_key=answers.CLIENT_KEY)

    async def from_sdk(size: int, govern: bool) -> None:
        stream = await client.chat.completions.create(**answers.request(f"burst {size}"))
        await _drain(guard.stream(stream) if govern else stream)

    for size in answers.SIZES:
        text = answers.words(size)
        calls = {
            "governed": lambda text=text: _drain(guard.stream(_replay(text))),
            "bare": lambda text=text: _drain(_replay(text)),
        }
        times = await acompare(calls, quick, seconds=0.3)
        added = (times["governed"] - times["bare"]) * 1e6
        yield Row(f"guard.stream, {size:,} strings, added", added, "µs", seconds=times)
        calls = {"governed": partial(from_sdk, size, True), "bare": partial(from_sdk, size, False)}
        times = await acompare(calls, quick, seconds=0.6, rounds=3)
        yield ratio(f"guard.stream over a bare SDK, {size:,} chunks", times, "governed", "bare")


async def redaction(url: str, quick: bool) -> AsyncIterator[Row]:
    with config_file(REDACT) as path:
        guard = Guard.from_file(path)
    bare = AsyncOpenAI(base_url=url, api_key=answers.CLIENT_KEY)
    governed = guard.wrap(bare)

    async def read(client: AsyncOpenAI, size: int) -> None:
        stream = await client.chat.completions.create(**answers.request(f"email {size}"))
        text = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
        if answers.MARK not in text or (answers.EMAIL in text) != (client is bare):
            raise RuntimeError("the address was not redacted as it should be")

    for size in answers.SIZES:
        calls = {"redacted": partial(read, governed, size), "bare": partial(read, bare, size)}
        times = await acompare(calls, quick, seconds=0.6, rounds=3)
        yield ratio(f"Redacting one address, SDK, {size:,} chunks", times, "redacted", "bare")


async def decorated_tool(quick: bool) -> AsyncIterator[Row]:
    async def refund(order: str, amount: int) -> dict[str, str]:
        return {"status": "refunded"}

    guard = Guard()
    functions = {"governed": guard.tool(refund), "bare": refund}
    calls = {name: partial(function, "A-1042", 25) for name, function in functions.items()}

    def blocking(context: object = None) -> dict[str, str]:
        return {"status": "refunded"}

    async with guard.run("benchmark") as run:
        times = await acompare(calls, quick)
        threaded = {
            "governed": partial(run.tool, "refund", {"order": "A-1042", "amount": 25}, blocking),
            "asyncio.to_thread": partial(asyncio.to_thread, blocking),
        }
        on_thread = await acompare(threaded, quick)
    added = (on_thread["governed"] - on_thread["asyncio.to_thread"]) * 1e6
    name = "An allowed call of a sync tool in an async run, no store, added"
    yield Row(name, added, "µs", at_most=100, seconds=on_thread)
    added = (times["governed"] - times["bare"]) * 1e6
    yield Row("An allowed call of a @guard.tool, no store, added", added, "µs", at_most=100)


async def run(quick: bool) -> AsyncIterator[Row]:
    with provider() as url:
        parts = (
            raw_clients(url, quick),
            iterables(url, quick),
            redaction(url, quick),
            decorated_tool(quick),
        )
        for part in parts:
            async for row in part:
                yield row


if __name__ == "__main__":
    main(run)
