"""Runs blocking reads off the event loop, with a few threads for each connection.

A hung catalog can therefore use up only its own threads.
"""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.model.tables import TableRef
from airflow_watermark.runtime.compat.supervisor import without_comms_lock
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.shared_homes import SharedHomes
from airflow_watermark.runtime.threads import READ_TIMEOUT, DaemonThreads

T = TypeVar("T")

# Parsing holds the GIL, so more threads would only starve the event loop.
_THREADS = 4
_MOST_LEFT_BEHIND = 16
#: Seconds between reads past that limit. The old ones may never end, even once the catalog is back.
_PROBE_EVERY = 300.0
_EXECUTOR: Any = DaemonThreads()


class Lane:
    """One connection's session and threads."""

    def __init__(self, ref: TableRef) -> None:
        self.session = open_session(ref)
        self.homes = SharedHomes(self.session.ledger)
        self.tables = 0
        self._probe_at = 0.0
        self._slots = asyncio.Semaphore(_THREADS)
        self._left_behind: set[asyncio.Future[Any]] = set()

    async def run(self, table: str, call: Callable[[], T]) -> T:
        async with self._slots:
            now = asyncio.get_running_loop().time()
            if len(self._left_behind) >= _MOST_LEFT_BEHIND and now < self._probe_at:
                raise UnavailableError(
                    f"{table}: {len(self._left_behind)} earlier reads are still unanswered."
                )
            self._probe_at = now + _PROBE_EVERY
            # Through asgiref, so that Airflow 3.1 can reach its supervisor from the thread.
            start = sync_to_async(without_comms_lock(call), thread_sensitive=False, executor=_EXECUTOR)
            work = asyncio.ensure_future(start())
            try:
                await asyncio.wait([work], timeout=READ_TIMEOUT)
            finally:
                self._left_behind.add(work)
                work.add_done_callback(self._finished)
            if not work.done():
                raise UnavailableError(f"{table}: no answer within {READ_TIMEOUT:g} s.")
            self._left_behind.discard(work)
            if not isinstance(work.exception(), UnavailableError):
                self._left_behind.clear()  # It answers again, if only to refuse.
            return work.result()

    def _finished(self, work: asyncio.Future[Any]) -> None:
        self._left_behind.discard(work)
        if not work.cancelled():
            work.exception()  # Marks it as seen.
