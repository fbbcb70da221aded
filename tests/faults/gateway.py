"""A `streamguard serve` process of our own, which can be killed and started again."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[2]


def memory_of(pid, field="VmRSS"):
    """In bytes. `VmHWM` is the peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024


def cpu_seconds_of(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def descriptors_of(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


class Gateway:
    def __init__(self, config, upstream, log):
        # Bound, never listening: while the gateway is down, no other program is given its port.
        self._placeholder = socket.socket()
        self._placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._placeholder.bind(("127.0.0.1", 0))
        port = self._placeholder.getsockname()[1]
        self.origin = f"http://127.0.0.1:{port}"
        self.url = f"{self.origin}/model"
        options = "--config", config, "--upstream", f"model={upstream}", "--port", str(port)
        self._command = [sys.executable, "-m", "streamguard", "serve", *options]
        self._log, self._log_read = log, 0
        self._http = httpx.Client(base_url=self.origin, trust_env=False, verify=False)
        self.process = None

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=ROOT, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while True:
            try:
                return self._http.get("/healthz").raise_for_status()
            except httpx.TransportError:
                assert self.process.poll() is None and time.monotonic() < deadline, self.new_log()
                time.sleep(0.05)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def new_log(self):
        """What it has logged since this was last asked."""
        with self._log.open("rb") as log:
            log.seek(self._log_read)
            text = log.read()
        self._log_read += len(text)
        return text.decode(errors="replace")

    def gauge(self, name, key=None):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        page = self._http.get("/metrics", headers=headers).raise_for_status().text
        return float(re.search(rf"^streamguard_\w*{name}\w* (\S+)", page, re.MULTILINE)[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._http.close()
        self._placeholder.close()
