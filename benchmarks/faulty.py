"""Our side of the safety table: one rule, and an authorizer that fails on cue."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks import answers
from benchmarks.processes import Child, free_port, server
from benchmarks.proxies import config_file
from benchmarks.worker import fail_on_cue
from streamguard import Decision, Event

POLICY = f'[[rule]]\nid = "codename"\nliteral = ["{answers.FORBIDDEN}"]\naction = "deny"\n'


async def authorize(event: Event) -> Decision:
    await fail_on_cue("".join(event.output.text))
    return Decision.allow()


@contextmanager
def gateway(base_url: str) -> Iterator[tuple[Child, str]]:
    port = free_port()
    with config_file(POLICY) as config:
        command = [sys.executable, "-m", __spec__.name, config, base_url, str(port)]
        with server(command, port, "/readyz") as running:
            yield running, f"{running.url}/chat"


if __name__ == "__main__":
    from streamguard.server.serving import serve

    path, upstream, port = sys.argv[1:]
    serve(authorize, config=Path(path), upstreams={"chat": upstream}, port=int(port))
