"""A private PostgreSQL server for tests: `from tests.postgres import postgres, postgres_url`."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

USER = "streamguard"
PASSWORD = "only-for-" + "these-tests"


def find_binaries():
    """The folder that holds `initdb` and `postgres`, or None."""
    on_path = shutil.which("initdb")
    folders = [Path(on_path).resolve().parent] if on_path else []
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return next((folder for folder in folders if (folder / "postgres").exists()), None)


class Server:
    """Listens on loopback only, and asks for a password."""

    def __init__(self, binaries, folder):
        self._binaries, self._folder = binaries, folder
        self._names = (f"test_{number}" for number in itertools.count())
        self._process = None
        self._as_user = {}
        if os.name == "posix" and os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            import pwd

            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = f"-D data -U {USER} -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N"
        assert self._spawn("initdb", *options.split()).wait() == 0, self._log()

    def _spawn(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._binaries / program, *arguments]
            return subprocess.Popen(
                command, cwd=self._folder, stdout=log, stderr=log, **self._as_user
            )

    def _log(self):
        return (self._folder / "log").read_text()

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        """Start, unless it is running, and return once it takes connections."""
        import psycopg

        if self._process is None:
            # The tests kill processes, never the machine, so nothing needs to reach the disk.
            options = f"-D data -h 127.0.0.1 -p {self.port} -F -c unix_socket_directories="
            self._process = self._spawn("postgres", *options.split())
        deadline = time.monotonic() + 60
        while True:
            try:
                return psycopg.connect(self.url(), connect_timeout=5).close()
            except psycopg.OperationalError:
                assert self._process.poll() is None and time.monotonic() < deadline, self._log()
                time.sleep(0.05)

    def stop(self, crash=False):
        """Cut every connection and stop; with `crash`, without the shutdown checkpoint."""
        process, self._process = self._process, None
        if process:
            process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            process.wait(60)

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        """The URL of an empty database."""
        self.start()
        name = next(self._names)
        self._execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def new_schema(self):
        """A URL that sees no tables. Much quicker to make than a database."""
        self.start()
        name = next(self._names)
        self._execute(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"


@contextmanager
def running_server():
    binaries = find_binaries()
    if binaries is None:
        pytest.skip("PostgreSQL's server programs (initdb, postgres) are not installed")
    pytest.importorskip("psycopg", reason="the `postgres` extra is not installed")
    # Not under pytest's own temporary folder, which only the current user may enter.
    with tempfile.TemporaryDirectory(prefix="streamguard-postgres-") as folder:
        server = Server(binaries, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


@pytest.fixture(scope="session")
def postgres():
    with running_server() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty place for a store, on a server that is running whatever the last test did to it."""
    return postgres.new_schema()
