"""One poll for each table in a triggerer, however many triggers wait on it."""

import asyncio
import contextvars
import gc
import heapq
import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.model.status import Reader, Status, fault_status, time_of
from airflow_watermark.model.tables import TableRef, connection_key
from airflow_watermark.model.text import describe_error
from airflow_watermark.model.times import EARLIEST, LATEST, to_millis
from airflow_watermark.runtime import metrics
from airflow_watermark.runtime.compat import conf
from airflow_watermark.runtime.shared_homes import Member
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.readiness import latest_released_end
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._lanes import Lane

#: Waiters of one table that hear of a new reason in one round. Each writes a log line; the rest follow.
_TOLD_PER_ROUND = 100
#: Waiters woken before the event loop gets a turn.
_WAKE_BATCH = 20
#: An error must repeat before it fails tasks: Airflow reports a passing fault as a missing connection.
_ERRORS_TO_FAIL = 3
#: Seconds between reads that are made ahead of time.
_SOON = 1.0
_LONGEST_BACKOFF = 300.0
_NO_TERMS = Terms()


@dataclass(frozen=True, slots=True)
class Reading:
    #: On a fault, this has no watermark and says what went wrong.
    status: Status
    #: Set when the fault is a lasting one.
    error: WatermarkError | None = None


#: A goal's watermark, None for the table's own, or the clock.
_Awaited = float | Literal["clock"] | None


def _reached(status: Status, awaited: _Awaited) -> int:
    try:
        return (
            to_millis(status.checked_at)
            if awaited == "clock"
            else latest_released_end(for_goal(status, awaited))
        )
    except ConfigurationError:
        return LATEST  # Its waiters must hear of that.


#: A reader, and its way to the ledger.
_Readers = tuple[Reader, Member]


class Subscription:
    """One waiter's interest in one table. ``wake`` is set when there is something to look at."""

    __slots__ = (
        "active",
        "completeness",
        "deadline",
        "first_round",
        "interval",
        "poll",
        "ref",
        "target",
        "wake",
    )

    def __init__(
        self, poll: "_Poll", ref: TableRef, target: int, interval: float, wake: asyncio.Event, terms: Terms
    ) -> None:
        self.completeness = terms.completeness
        self.deadline = None if terms.deadline is None else target + terms.deadline
        self.poll = poll
        self.ref = ref
        self.target = target
        self.interval = interval
        self.wake = wake
        self.active = True
        # An earlier read may predate a reset or a rollback that this waiter's sensor has seen.
        self.first_round = poll.started + 1

    @property
    def reading(self) -> Reading | None:
        return self.poll.reading if self.poll.finished >= self.first_round else None

    async def pin(self, status: Status) -> Status:
        lane = self.poll.lane
        return await lane.run(self.ref.table, lambda: lane.session.reader(self.ref).pin(status, self.target))


class _Poll:
    def __init__(self, ref: TableRef, lane: Lane) -> None:
        self.ref = ref
        self.lane = lane
        self.reading: Reading | None = None
        self.started = self.finished = 0
        self.members: set[Subscription] = set()
        self._reader: _Readers | None = None
        self._faults = self._errors = 0
        self._intervals = Counter[float]()
        self._order = itertools.count()
        #: Heaps of those who wait: one for each goal, by target, and one by deadline.
        self._waiting: dict[_Awaited, list[tuple[int, int, Subscription]]] = {}
        self._passed: set[Subscription] = set()
        #: Those who have not heard the latest, longest without news first.
        self._untold: dict[Subscription, None] = {}
        self._hurry = False
        #: The loop's time before which the catalog has asked not to be read.
        self._quiet_until = 0.0
        self._replan = asyncio.Event()
        # An empty context, or its logs would go to the task that happened to come first.
        self.task = asyncio.get_running_loop().create_task(self._run(), context=contextvars.Context())

    def add(self, member: Subscription) -> None:
        self.members.add(member)
        self._untold[member] = None
        self._intervals[member.interval] += 1
        times: dict[_Awaited, int | None] = {member.completeness: member.target, "clock": member.deadline}
        for awaited, time in times.items():
            if time is not None:
                heapq.heappush(self._waiting.setdefault(awaited, []), (time, next(self._order), member))
                self._hurry |= self.reading is not None and _reached(self.reading.status, awaited) >= time
        self._replan.set()

    def remove(self, member: Subscription) -> None:
        member.active = False
        self.members.remove(member)
        self._passed.discard(member)
        self._untold.pop(member, None)
        self._intervals -= Counter([member.interval])
        for heap in self._waiting.values():
            if len(heap) > 2 * len(self.members) + 16:
                heap[:] = sorted(entry for entry in heap if entry[2].active)

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            began, self._hurry = loop.time(), False
            self.started += 1
            reading = await self._read()
            changed, self.reading, self.finished = reading != self.reading, reading, self.started
            await self._announce(reading, changed)
            # Never later than the interval, and spread out so that tables do not stay in step.
            jitter = random.uniform(0.9, 1)
            while (remaining := max(began + jitter * self._pause(), self._quiet_until) - loop.time()) > 0:
                self._replan.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(remaining):
                        await self._replan.wait()

    @property
    def _confirming(self) -> bool:
        """An error is read again at once, outside the backoff."""
        return 0 < self._errors < _ERRORS_TO_FAIL

    def _pause(self) -> float:
        interval = min(self._intervals, default=_SOON)
        if self._hurry or self._confirming:
            return min(interval, _SOON * max(1, self._errors))
        backoff = interval * 2 ** min(max(self._faults - 1, 0), 3)
        return float(max(interval, min(backoff, _LONGEST_BACKOFF)))

    async def _read(self) -> Reading:
        try:
            before = self.reading.status if self.reading else None
            status, member = await self._read_once(share=before is not None and not self._may_release(before))
            # A row from another table's query may predate a reset, so nobody may act on it.
            if member.has_shared and before:
                has_moved = bool(member.seen) and time_of(status) != time_of(before)
                if has_moved or self._may_release(status):
                    status, _ = await self._read_once(share=False)
        except Exception as error:
            if not isinstance(error, WatermarkError):
                error = WatermarkError(f"{self.ref.table}: reading failed ({describe_error(error)}).")
            passing = isinstance(error, UnavailableError)
            self._quiet_until = asyncio.get_running_loop().time() + error.retry_after
            self._errors = 0 if passing else self._errors + 1
            self._faults += not self._confirming
            status = fault_status(self.ref.table, error)
            metrics.poll_failed(self.ref, error)
            if self._errors < _ERRORS_TO_FAIL:
                return Reading(status)
            return Reading(status, error)
        self._faults = self._errors = 0
        return Reading(status)

    async def _read_once(self, *, share: bool) -> tuple[Status, Member]:
        # Only a read that succeeds hands its reader back: one that timed out may still be using it.
        known, self._reader = self._reader, None
        self._reader, status = await self.lane.run(self.ref.table, partial(self._read_blocking, known, share))
        return status, self._reader[1]

    def _read_blocking(self, known: _Readers | None, share: bool) -> tuple[_Readers, Status]:
        # Made here, off the event loop, because the first one imports pyiceberg.
        if known is None:
            member = Member(self.lane.homes, self._on_ledger_change)
            known = self.lane.session.reader(self.ref, explained=True, ledger=member), member
        reader, member = known
        member.may_share, member.has_shared = share, False
        status = reader.read()
        metrics.observed(self.ref, status)
        return known, status

    def _may_release(self, status: Status) -> bool:
        """Watchers have passed for good, and act only on a change."""
        is_next_due = any(heap and _reached(status, key) >= heap[0][0] for key, heap in self._waiting.items())
        return is_next_due or any(member.target > EARLIEST for member in self._passed)

    def _on_ledger_change(self) -> None:
        def hurry() -> None:
            self._hurry = True
            self._replan.set()

        with suppress(RuntimeError):  # The loop has closed.
            self.task.get_loop().call_soon_threadsafe(hurry)

    async def _announce(self, reading: Reading, changed: bool) -> None:
        if reading.error:
            await _wake(list(self.members))
            return
        due = [
            member
            for member in self._passed
            if changed or member.ref.needs_pin or member.first_round == self.finished
        ]
        for awaited, heap in self._waiting.items():
            reached = _reached(reading.status, awaited)
            while heap and reached >= heap[0][0]:
                member = heapq.heappop(heap)[2]
                if member.active:
                    self._passed.add(member)
                    due.append(member)
                    self._hurry |= member.reading is None
        if changed:
            self._untold.update(dict.fromkeys(self.members))
        # One who joined during this read hears of the next.
        told = list(itertools.islice((one for one in self._untold if one.reading), _TOLD_PER_ROUND))
        for member in told:
            del self._untold[member]
        await _wake(due + told)


async def _wake(members: Iterable[Subscription]) -> None:
    for count, member in enumerate(members, 1):
        member.wake.set()
        if count % _WAKE_BATCH == 0:
            await asyncio.sleep(0)


_polls: dict[tuple[asyncio.AbstractEventLoop, TableRef], _Poll] = {}
_lanes: dict[tuple[asyncio.AbstractEventLoop, object], Lane] = {}


@cache
def shorten_collections() -> None:
    """A full garbage collection walks all of Airflow's modules, which alone stalls the loop past its warning.

    So what exists now is set aside, as Airflow's Dag processor does. Only once, and before any client
    is made: an object set aside is never freed if it ends up in a cycle.
    """
    if conf.getboolean("watermark", "freeze_gc", fallback=True):
        gc.freeze()


@contextmanager
def subscribe(
    ref: TableRef, target: int, interval: float, wake: asyncio.Event, terms: Terms = _NO_TERMS
) -> Iterator[Subscription]:
    """Join the table's poll. The last to leave ends it, and the last table drops the connection's client."""
    shorten_collections()
    loop = asyncio.get_running_loop()
    poll_key, lane_key = (loop, ref.polled), (loop, connection_key(ref))
    if poll_key not in _polls:
        if lane_key not in _lanes:
            _lanes[lane_key] = Lane(ref)
        _lanes[lane_key].tables += 1
        _polls[poll_key] = _Poll(ref.polled, _lanes[lane_key])
    poll = _polls[poll_key]
    member = Subscription(poll, ref, target, interval, wake, terms)
    poll.add(member)
    try:
        yield member
    finally:
        poll.remove(member)
        if not poll.members:
            del _polls[poll_key]
            poll.task.cancel()
            poll._reader = None  # It refers back to the poll, so both would outlive their use.
            poll.lane.tables -= 1
            if not poll.lane.tables:
                del _lanes[lane_key]
