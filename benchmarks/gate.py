"""The whole gate with no network: hold, read, count, apply the default policy, release."""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from benchmarks import answers
from benchmarks.harness import Row, acompare, main, ratio
from benchmarks.processes import ROOT
from streamguard import Guard
from streamguard.gate.exchange import govern
from streamguard.gate.upstream import Head, ModelRequest

RECORDINGS = ROOT.parent / "shared" / "streams"


class Replay:
    """A saved response, as the gate's upstream."""

    sent = True

    def __init__(self, path: str, content_type: str, pieces: Sequence[bytes]) -> None:
        self.path, self.pieces = path, pieces
        self.headers = [(b"content-type", content_type.encode())]

    async def send(self, body: bytes) -> Head:
        return Head(200, self.headers)

    async def read(self, sink: Callable[[bytes], None]) -> None:
        for piece in self.pieces:
            sink(piece)

    async def close(self) -> None:
        pass

    def unblock(self) -> None:
        pass


async def through(guard: Guard, replay: Replay, request: bytes = b"{}") -> None:
    gate, path = guard.gate, replay.path
    route = gate.router.governed_route("POST", path)
    asked = ModelRequest.http(route, "POST", f"http://127.0.0.1{path}", path, {}, request)
    await govern(gate, gate.current_run(), asked, replay)


async def _awaited(call: Callable[[], object]) -> None:
    call()


async def chat(guard: Guard, quick: bool) -> AsyncIterator[Row]:
    request = json.dumps(answers.request("burst")).encode()
    for size in answers.SIZES:
        events = answers.events("burst", size)
        replay = Replay("/v1/chat/completions", "text/event-stream", events)
        calls = {
            "gate": partial(through, guard, replay, request),
            "floor": partial(_awaited, partial(answers.floor, b"".join(events))),
        }
        times = await acompare(calls, quick)
        name = f"openai-chat, {size:,} chunks, fed one by one"
        yield ratio(name, times, "gate", "floor", at_most=2 if size == 4000 else None)


async def run(quick: bool) -> AsyncIterator[Row]:
    guard = Guard()
    async for row in chat(guard, quick):
        yield row


if __name__ == "__main__":
    main(run)
