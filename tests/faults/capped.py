"""python -m tests.faults.capped WAY: every excess, one way, under caps on memory and time.

It prints a line of JSON for each, which test_limits.py judges.
"""

import asyncio
import json
import os
import resource
import signal
import sys
import tempfile
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from streamguard import Guard
from streamguard.testing import RawReply, ScriptedProvider, render

from .excesses import CHAT, REQUESTS, RESPONSES, VALUES
from .gateway import Gateway, cpu_seconds_of, memory_of

MAX_DATA_BYTES = 1536 << 20
MAX_CPU_SECONDS = 100
MAX_SECONDS = 110
_GIVE_UP = "max_hold_seconds = 20"
"""So that one input that is never refused does not take the others' results with it."""
_CLIENT = {"trust_env": False, "verify": False, "timeout": 60}
_ASK = b'{"model": "m", "stream": true, "messages": []}'
FINE = RawReply(b"".join(render("fine", "openai-chat")[1]))


@contextmanager
def measured(name, pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Starts the peak afresh.
    result, resident, cpu = {"name": name}, memory_of(pid), cpu_seconds_of(pid)
    try:
        yield result
    except Exception as error:
        result["said"] = f"{type(error).__name__} {error}"[:500]
    result["cpu"] = cpu_seconds_of(pid) - cpu
    result["memory"] = memory_of(pid, "VmHWM") - resident
    print(json.dumps(result), flush=True)


def limits_for(excess):
    return tomllib.loads(_GIVE_UP) | tomllib.loads(excess.limits)


def said_by(response):
    return f"{response.status_code} {response.text[:500]}"


def post_sync(guard, url, body):
    with httpx.Client(**_CLIENT) as client:
        return said_by(guard.wrap(client).post(url, content=body))


def post_async(guard, url, body):
    async def post():
        async with httpx.AsyncClient(**_CLIENT) as client:
            return said_by(await guard.wrap(client).post(url, content=body))

    return asyncio.run(post())


def through_library(provider, script, post):
    for name, excess in RESPONSES.items():
        script[:] = [excess.reply()]
        with measured(name, os.getpid()) as result:
            result["said"] = post(Guard(**limits_for(excess)), provider.url + excess.path, _ASK)
        provider.wait_until(lambda: not provider.open_responses, 20)
    script[:] = [FINE]
    for name, excess in REQUESTS.items():
        if excess.in_library:
            body = excess.body()
            with measured(name, os.getpid()) as result:
                result["said"] = post(Guard(), provider.url + CHAT, body)


def through_gateway(provider, script, folder, stack):
    gateways = {}

    def gateway_with(limits):
        settings = "".join(f"{name} = {value}\n" for name, value in limits.items())
        if settings not in gateways:
            config = folder / f"{len(gateways)}.toml"
            config.write_text(f"[limits]\n{settings}")
            gateway = Gateway(config, provider.url, config.with_suffix(".log"))
            gateways[settings] = stack.enter_context(gateway)
            gateway.start()
        return gateways[settings]

    for name, excess in RESPONSES.items():
        script[:], gateway = [excess.reply()], gateway_with(limits_for(excess))
        with measured(name, gateway.process.pid) as result:
            result["said"] = said_by(httpx.post(gateway.url + excess.path, content=_ASK, **_CLIENT))
        provider.wait_until(lambda: not provider.open_responses, 20)
    script[:], gateway = [FINE], gateway_with(tomllib.loads(_GIVE_UP))
    for name, excess in REQUESTS.items():
        options, before = {"content": excess.body(), "headers": excess.headers}, provider.calls
        with measured(name, gateway.process.pid) as result:
            result["said"] = said_by(httpx.post(gateway.url + CHAT, **options, **_CLIENT))
            result["sent"] = provider.calls > before


def through_values():
    for name, (attempt, _) in VALUES.items():
        with measured(name, os.getpid()) as result:
            result["said"] = repr(asyncio.run(attempt(Guard(tools=["f"]))))[:500]


def main(way):
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("the time ran out"))
    signal.alarm(MAX_SECONDS)
    script = []
    with ExitStack() as stack:
        provider = stack.enter_context(ScriptedProvider(lambda _: script[0]))
        if way == "gateway":
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            through_gateway(provider, script, folder, stack)
        elif way == "values":
            through_values()
        else:
            through_library(provider, script, {"sync": post_sync, "async": post_async}[way])


if __name__ == "__main__":
    main(sys.argv[1])
