"""python -m tests.faults.soak --calls N --seed S"""

import argparse
import asyncio
import gc
import itertools
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from random import Random

import tests.conftest  # noqa: F401  (It switches off proxies, keys and telemetry.)

from . import rest
from .scenes import Scene
from .world import MOST_PROBLEMS, World

_AT_ONCE = 24
_HUNG_SECONDS = 60


async def play_round(world, seed, numbers, size, faults):
    """`size` more calls, with the faults striking a third of the way through."""
    scenes, goal = [], world.tally["calls"] + size

    async def player():
        while world.tally["calls"] < goal:
            number = next(numbers)
            scenes.append(scene := Scene(world, Random(f"{seed}/{number}"), number))
            playing = asyncio.create_task(scene.play())
            done, _ = await asyncio.wait([playing], timeout=_HUNG_SECONDS)
            if not done:
                return scene.expect(False, "hung", f"no end in {_HUNG_SECONDS} s")
            playing.result()

    async def strike(fault):
        while world.tally["calls"] < goal - size * 2 // 3 and not world.given_up:
            await asyncio.sleep(0.01)
        await fault()

    await asyncio.gather(*(player() for _ in range(_AT_ONCE)), *map(strike, faults))
    await rest.check(world, scenes)


async def soak(world, calls, seed, deadline):
    """Rounds take turns, since a gateway that is killed in an outage loses what it had queued."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * _AT_ONCE))
    # Only the second gateway is killed, so that the first one's memory has the whole run to grow.
    faults = [[], [world.crash_postgres, world.lock_sqlite], [lambda: world.kill(world.lanes[-1])]]
    numbers, size, samples = itertools.count(), min(-(-calls // 3), 2500), []
    for round_faults in itertools.cycle(faults):
        await play_round(world, seed, numbers, size, round_faults)
        if not samples:
            gc.freeze()  # So that looking for live objects is quick from here on.
        samples.append(rest.memory(world))
        print(world.tally["calls"], "calls", samples[-1], file=sys.stderr)
        if world.given_up or world.tally["calls"] >= calls:
            break
        if time.monotonic() > deadline:
            world.problem("time", "the time ran out")
            break
    for clients in (world.ungoverned, *(lane.clients for lane in world.lanes)):
        await clients.aclose()
    rest.check_evidence(world)
    return check_growth(world, samples)


def check_growth(world, samples):
    """From a third of the way in, when pools and caches have filled, to the end."""
    warm, last = samples[len(samples) // 3], samples[-1]
    for name in ("library", "gateway-1"):
        if last[name] - warm[name] > rest.MAX_GROWTH:
            world.problem("memory", f"{name} grew from {warm[name]:,} to {last[name]:,} bytes")
    return {name: [round(sample[name] / 1e6, 1) for sample in (warm, last)] for name in last}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak")
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=3600, help="start no round after this")
    options, began = parser.parse_args(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="streamguard-soak-") as folder, ExitStack() as stack:
        world = World(Path(folder), stack)
        megabytes = asyncio.run(soak(world, options.calls, options.seed, began + options.seconds))
    report = {
        "seconds": round(time.monotonic() - began),
        "tally": dict(sorted(world.tally.items())),
        "resident MB, warm and last": megabytes,
        "problems": world.problems[:MOST_PROBLEMS],
    }
    print(json.dumps(report, indent=1))
    return bool(world.problems)


if __name__ == "__main__":
    sys.exit(main())
