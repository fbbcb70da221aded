"""Child processes that reach nothing but loopback, and what they cost. Linux only."""

import ctypes
import http.client
import os
import re
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

ROOT = Path(__file__).resolve().parents[1]

_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "NEMO_GUARDRAILS_NO_USAGE_STATS": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_DISABLE_LATEST_RELEASE_CHECK": "true",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it looks for a .env file.
    **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS},
}


def environment(**extra: str) -> dict[str, str]:
    """Built from nothing, so that no key, proxy or base URL of the user's reaches a child."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
    return kept | OFFLINE | {"PYTHONPATH": str(ROOT)} | extra


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def cpu_seconds(pid: int) -> float:
    """Another process's CPU time over all its threads, to the nanosecond."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def settled_cpu_seconds(pid: int) -> float:
    """The same, once the process has finished what it does after answering."""
    now = cpu_seconds(pid)
    for _ in range(600):
        time.sleep(0.05)
        before, now = now, cpu_seconds(pid)
        if now - before < 0.001:
            break
    return now


def memory(pid: int, peak: bool = False) -> int:
    """Resident bytes, now or at their highest since `reset_peak`."""
    field = "VmHWM" if peak else "VmRSS"
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) << 10


def reset_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


@dataclass
class Child:
    process: subprocess.Popen[Any]
    log: IO[bytes]
    url: str = ""
    ready_seconds: float = 0.0

    @property
    def pid(self) -> int:
        return self.process.pid

    def failure(self, what: str) -> RuntimeError:
        self.log.seek(0)
        tail = self.log.read()[-3000:].decode(errors="replace")
        return RuntimeError(f"{' '.join(map(str, self.process.args))} {what}:\n{tail}")


@contextmanager
def child(
    command: Sequence[str | Path], env: Mapping[str, str] | None = None, **popen: Any
) -> Iterator[Child]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16_384), most))
    with tempfile.TemporaryFile() as log:
        options = {"stdout": log, "stderr": log, "env": environment(**env or {})} | popen
        with subprocess.Popen(command, cwd=ROOT, **options) as process:
            try:
                yield Child(process, log)
            finally:
                process.kill()


def _answers(port: int, path: str) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError), closing(connection):
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False


@contextmanager
def server(
    command: Sequence[str | Path], port: int, ready_path: str, env: Mapping[str, str] | None = None
) -> Iterator[Child]:
    """Start a server and wait until `ready_path` answers 200."""
    start = time.perf_counter()
    with child(command, env) as running:
        while not _answers(port, ready_path):
            if running.process.poll() is not None or time.perf_counter() - start > 180:
                raise running.failure("did not become ready")
            time.sleep(0.01)
        running.url = f"http://127.0.0.1:{port}"
        running.ready_seconds = time.perf_counter() - start
        yield running
