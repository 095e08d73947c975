"""Ports and waits for local servers."""

import socket
import time
from collections.abc import Callable
from typing import TypeVar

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
