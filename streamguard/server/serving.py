"""Starting the gateway: one socket, and one worker or a supervised set of them."""

import os
import signal
import socket
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from ..config import Config, load_config
from ..core.errors import ConfigError, StreamGuardError
from ..core.log import log
from . import logs
from .reloading import CHECK_SECONDS, ConfigFile
from .settings import Settings

_CANNOT_START = 2
_BACKLOG = 2048


def serve(path: Path | None, flags: Mapping[str, Any]) -> None:
    """`flags` override the keys of `[gateway]`."""
    file = ConfigFile(path) if path else None  # Before the read, so that no change is missed.
    config = load_config(path) if path else Config()
    settings = Settings.of(config, flags)
    logs.configure(settings.log_level)
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: file and file.ask())
    with _listen(settings.host, settings.port) as listener:
        if settings.workers == 1:
            from . import worker

            return worker.run(config, flags, file, listener)
        if not hasattr(os, "fork"):
            raise ConfigError("workers above 1 need Linux or macOS")
        assert file is not None
        with tempfile.TemporaryDirectory(prefix="streamguard-metrics-") as folder:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            _Supervisor(config, flags, file, listener).run(settings.workers)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise ConfigError(f"cannot listen on {host}, port {port}: {cause}") from None


class _Supervisor:
    """It serves nothing, opens no store and starts no thread, so it is always safe to fork."""

    def __init__(
        self, config: Config, flags: Mapping[str, Any], file: ConfigFile, listener: socket.socket
    ) -> None:
        self._config, self._flags, self._file, self._listener = config, flags, file, listener
        self._workers: set[int] = set()
        self._stopping = False

    def run(self, count: int) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._relay)
        first = {self._fork() for _ in range(count)}
        failed = False
        while self._workers:
            time.sleep(CHECK_SECONDS)
            self._follow_file()
            for pid, status in self._reap():
                if status == _CANNOT_START and pid in first:
                    failed = True
                    self._relay(signal.SIGTERM)
                elif not self._stopping:
                    log("error", "gateway.worker_died", pid=pid, status=status)
                    self._fork()
        if failed:
            raise ConfigError("a worker could not start; the log above says why")

    def _relay(self, number: int, _frame: object = None) -> None:
        if number == signal.SIGHUP:
            self._file.ask()
        elif not self._stopping:
            # As SIGTERM, since a terminal has sent its Ctrl-C to the workers too.
            self._stopping, number = True, signal.SIGTERM
            self._listener.close()
        for pid in list(self._workers):
            os.kill(pid, number)

    def _follow_file(self) -> None:
        """A worker's replacement starts from the last good config, whatever the file holds now."""
        from .app import settings_for_reload

        if self._file.is_due():
            with suppress(StreamGuardError):
                settings_for_reload(self._config, config := self._file.load(), self._flags)
                self._config = config

    def _reap(self) -> list[tuple[int, int]]:
        from prometheus_client.multiprocess import mark_process_dead

        ended = []
        for pid in list(self._workers):
            if (found := os.waitpid(pid, os.WNOHANG))[0]:
                self._workers.discard(pid)
                mark_process_dead(pid)  # type: ignore[no-untyped-call]
                ended.append((pid, os.waitstatus_to_exitcode(found[1])))
        return ended

    def _fork(self) -> int:
        from . import worker  # noqa: F401  (Imported once here, the workers share its memory.)

        supervisor, relayed = os.getpid(), {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
        signal.pthread_sigmask(signal.SIG_BLOCK, relayed)
        pid = 0 if self._stopping else os.fork() or self._work(supervisor, relayed)
        self._workers |= {pid} - {0}
        signal.pthread_sigmask(signal.SIG_UNBLOCK, relayed)
        return pid

    def _work(self, supervisor: int, blocked: set[signal.Signals]) -> NoReturn:
        from . import worker

        status = 1
        try:
            for number in blocked:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGHUP, lambda *_: self._file.ask())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)
            worker.run(self._config, self._flags, self._file, self._listener, supervisor)
            status = 0
        except StreamGuardError as error:
            log("error", "gateway.cannot_start", problem=error.message)
            status = _CANNOT_START
        except Exception as error:
            logs.log_failure(error)
        finally:
            os._exit(status)
