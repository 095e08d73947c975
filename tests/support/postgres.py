"""A throwaway PostgreSQL server on loopback."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg2
import pytest

from demo.processes import free_port, wait_until


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        self._data, self._log = folder / "data", folder / "server.log"
        self._numbers = itertools.count(1)
        self._server = None
        self._bin = _binaries()
        self._options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [self._bin / "initdb", "-D", self._data, "-U", "tests", "-A", "trust"]
        initdb += ["-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._options)

    @classmethod
    @contextmanager
    def temporary(cls):
        # Not tmp_path, whose parents the unprivileged user cannot enter.
        with tempfile.TemporaryDirectory(prefix="watermark-postgres-") as folder:
            server = cls(Path(folder))
            try:
                server.start()
                yield server
            finally:
                server.stop()

    def start(self):
        """Start, or start again after `stop`, on the same port with the same data."""
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "off",
        }
        command = [self._bin / "postgres", "-D", self._data, *(f"--{k}={v}" for k, v in settings.items())]
        with self._log.open("a") as log:
            self._server = subprocess.Popen(command, stdout=log, stderr=log, **self._options)
        wait_until(self._accepts_connections, "PostgreSQL to start")

    def stop(self, how=signal.SIGINT):
        """By default it does not wait for clients. With SIGQUIT it ends as in a crash."""
        if self._server:
            self._server.send_signal(how)
            self._server.wait()

    def create_database(self):
        """Return the SQLAlchemy URL of a new, empty database."""
        name = f"db{next(self._numbers)}"
        connection = self._connect()
        try:
            connection.autocommit = True
            connection.cursor().execute(f"CREATE DATABASE {name}")
        finally:
            connection.close()
        return f"postgresql+psycopg2://tests@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        return psycopg2.connect(host="127.0.0.1", port=self.port, user="tests", dbname="postgres")

    def _accepts_connections(self):
        if self._server.poll() is not None:
            raise RuntimeError(f"PostgreSQL exited:\n{self._log.read_text()}")
        try:
            self._connect().close()
        except psycopg2.OperationalError:
            return False
        return True


def _binaries():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        pytest.fail("This test needs PostgreSQL: `apt-get install postgresql`, or put initdb on PATH.")
    return Path(initdb).resolve().parent


@pytest.fixture(scope="session")
def postgres():
    with Postgres.temporary() as server:
        yield server
