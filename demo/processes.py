"""Ports, waits and child processes for local servers."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(check: Callable[[], T | None], what: str, timeout: float = 240, interval: float = 0.25) -> T:
    """Return the first true result of `check`. `what` completes "waiting for ..."."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up after {timeout:g} s of waiting for {what}.")
        time.sleep(interval)
    return result


class Daemon:
    """A process in a session of its own. It and its children end when we do, however we end."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log: Path) -> None:
        self.log = log
        # No handler runs on SIGKILL, but the kernel closes this pipe, and that wakes the watchdog.
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=subprocess.PIPE, start_new_session=True
        )
        try:
            with log.open("ab") as output:
                self._process = subprocess.Popen(
                    # It gives the watchdog its own id, as Ctrl-C can come before we learn it.
                    ["/bin/sh", "-c", 'echo $$ >&0 && exec "$@" </dev/null', "sh", *command],
                    env=env,
                    cwd=log.parent,
                    stdin=self._watchdog.stdin,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except BaseException:
            self._watchdog.communicate()
            raise
        self.pid = self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def stop(self, grace: float = 60) -> None:
        """Send SIGTERM, and kill whatever is left once the process exits or `grace` seconds pass."""
        self._process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self.kill()

    def kill(self) -> None:
        """SIGKILL the process and all that it started, as the loss of its container would."""
        if self._watchdog.returncode is None:
            _kill_session(self.pid)
            self._process.wait()
            self._watchdog.kill()
            self._watchdog.communicate()


def _session(leader: int) -> set[psutil.Process]:
    """By session, not by parent or group: tasks lead their own groups, and orphans lose their parent."""
    members = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                members |= {process, *process.children(recursive=True)}
    return members


def _kill_session(leader: int) -> None:
    while members := _session(leader):
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


if __name__ == "__main__":  # The watchdog.
    if leader := sys.stdin.read():
        _kill_session(int(leader))
