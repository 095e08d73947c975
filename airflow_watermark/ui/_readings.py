"""Reads tables in the background, once for all viewers, and only while someone is looking.

Each connection has a few threads of its own, so a catalog that hangs holds up no other.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from airflow_watermark.exceptions import UnavailableError, WatermarkError
from airflow_watermark.model.tables import TableRef, connection_key
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.session import Session

T = TypeVar("T")
log = logging.getLogger(__name__)

# All in seconds.
FRESH_FOR = 10.0
#: With many tables, each is read less often: about ten reads a second in all.
_PER_TABLE = 0.1
#: How long a request waits for the first reading of a table.
PATIENCE = 1.0
UNANSWERED_AFTER = 15.0
#: A thread cannot be stopped, so its read is left behind and another may start.
GIVE_UP_AFTER = 150.0
_FORGET_AFTER = 900.0

_THREADS = 3
_MOST_THREADS = 12


@dataclass(eq=False)
class _Job(Generic[T]):
    ref: TableRef
    read: Callable[[], T] | None = None
    result: T | WatermarkError | None = None
    finished: float = float("-inf")
    asked: float = 0.0
    #: Queued or running.
    busy: bool = False


@dataclass
class _Lane:
    session: Session
    queue: deque[_Job[Any]] = field(default_factory=deque)
    #: When each running job began.
    running: dict[_Job[Any], float] = field(default_factory=dict)
    threads: int = 0

    def overdue(self, now: float, limit: float) -> int:
        return sum(now - began > limit for began in self.running.values())


class Readings(Generic[T]):
    """``open_reader`` takes a table's session and ref, and returns what to call for each reading."""

    def __init__(
        self,
        open_reader: Callable[[Session, TableRef], Callable[[], T]],
        clock: Callable[[], float],
    ) -> None:
        self._open_reader = open_reader
        self._clock = clock
        self._changed = threading.Condition()
        self._jobs: dict[TableRef, _Job[T]] = {}
        self._lanes: dict[object, _Lane] = {}

    def get(
        self, refs: Collection[TableRef], urgent: TableRef | None = None
    ) -> dict[TableRef, T | WatermarkError | None]:
        """The latest reading of each table, or None while there is none. Starts those that are due.

        However many tables there are, ``urgent`` is read first, and as often as if it were alone.
        """
        interval = max(FRESH_FOR, _PER_TABLE * len(refs))
        with self._changed:
            now = self._clock()
            first = [job for ref in refs if (job := self._ask(ref, now, interval, ref == urgent))]
            self._jobs = {ref: job for ref, job in self._jobs.items() if now - job.asked < _FORGET_AFTER}
            for lane in self._lanes.values():
                self._staff(lane, now)
            jobs = [self._jobs[ref] for ref in refs]
            self._changed.wait_for(lambda: not any(job.busy for job in first), PATIENCE)
            return {job.ref: self._reading(job, now) for job in jobs}

    def _lane(self, ref: TableRef) -> _Lane:
        if (key := connection_key(ref)) not in self._lanes:
            self._lanes[key] = _Lane(open_session(ref))
        return self._lanes[key]

    def _ask(self, ref: TableRef, now: float, interval: float, urgent: bool) -> _Job[T] | None:
        """Queues a read if one is due, and returns the job if there is nothing to show meanwhile."""
        lane, job = self._lane(ref), self._jobs.get(ref)
        if job is None:
            job = self._jobs[ref] = _Job(ref)
        elif now - lane.running.get(job, now) > GIVE_UP_AFTER:
            job = self._jobs[ref] = _Job(ref, result=_unanswered(ref))
        elif now - job.asked > 6 * interval and not job.busy:
            job.result = None  # Nobody has looked for a while, and an old reading must not pass as current.
        job.asked = now
        if urgent and job in lane.queue:
            lane.queue.remove(job)
            lane.queue.appendleft(job)
        fresh = job.result is not None and now - job.finished < (FRESH_FOR if urgent else interval)
        if job.busy or fresh:
            return None
        job.busy = True
        (lane.queue.appendleft if urgent else lane.queue.append)(job)
        return job if job.result is None else None

    def _reading(self, job: _Job[T], now: float) -> T | WatermarkError | None:
        lane = self._lane(job.ref)
        if job in lane.running:
            stuck = now - lane.running[job] > UNANSWERED_AFTER
        else:
            stuck = job.busy and 0 < lane.threads <= lane.overdue(now, UNANSWERED_AFTER)
        if stuck:
            job.result = _unanswered(job.ref)
        return job.result

    def _staff(self, lane: _Lane, now: float) -> None:
        allowed = min(_THREADS + lane.overdue(now, GIVE_UP_AFTER), _MOST_THREADS)
        for _ in range(min(allowed - lane.threads, len(lane.queue))):
            lane.threads += 1
            # A daemon, or a hung read would keep the server from stopping.
            threading.Thread(target=self._work, args=[lane], name="watermark-page", daemon=True).start()

    def _work(self, lane: _Lane) -> None:
        while True:
            with self._changed:
                if not lane.queue:
                    lane.threads -= 1
                    return
                job = lane.queue.popleft()
                lane.running[job] = self._clock()
            result = self._read(lane, job)
            with self._changed:
                del lane.running[job]
                job.result, job.finished, job.busy = result, self._clock(), False
                self._changed.notify_all()

    def _read(self, lane: _Lane, job: _Job[T]) -> T | WatermarkError:
        try:
            job.read = job.read or self._open_reader(lane.session, job.ref)
            return job.read()
        except WatermarkError as error:
            return error.with_traceback(None)
        except Exception as error:
            # Its text has not been redacted, so only the server's log gets it.
            log.exception("Could not read %r for the Watermarks page.", job.ref.table)
            return WatermarkError(f"{type(error).__name__}; see the API server's log.")


def _unanswered(ref: TableRef) -> UnavailableError:
    asked = f"connection {ref.conn_id!r}" if ref.conn_id else "its storage"
    return UnavailableError(f"{asked} has not answered within {UNANSWERED_AFTER:g} s.")
