"""One table as one viewer sees it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.model.receipts import StateCounts
from airflow_watermark.model.results import PartitionState
from airflow_watermark.model.status import State, Status, fault_status, time_of, without_table
from airflow_watermark.model.tables import TableRef, ref_id
from airflow_watermark.model.times import to_datetime, to_millis
from airflow_watermark.runtime.session import Session
from airflow_watermark.status.diagnosis import PublisherState, diagnose
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.partitions import Readiness, forecast_of, why_held
from airflow_watermark.status.readiness import WaitTarget, has_passed, readiness_of
from airflow_watermark.status.remedies import NOTHING_TO_DO, SOME_STALE, STILL_WAITING, UNCONFIRMED
from airflow_watermark.status.scoring import GoalVerdict, TableScore
from airflow_watermark.store.contract import Ledger
from airflow_watermark.store.records import Record
from airflow_watermark.ui._access import Sight
from airflow_watermark.ui._inventory import Use, Waiter

#: In any other state, the publisher's last forecast no longer stands.
_MOVING = (State.ADVANCING, State.IDLE, State.HELD, State.WARMING_UP)
FAULTS = (State.ERROR, State.UNREACHABLE)
#: In one reading. Tasks with later targets count as held until their turn comes.
_MOST_PINS = 20

id_of = lru_cache(maxsize=2**14)(ref_id)


class Flag(StrEnum):
    """What can be wrong with a table's past, whatever its state."""

    STALE = "stale"
    PARTIAL = "partial"
    MISSED = "missed"


class LiveStatus(NamedTuple):
    status: Status
    #: What a task with this ``pin`` and target would find.
    pins: Mapping[tuple[TableRef, int], Status]


def read_live(
    session: Session, ref: TableRef, waiters: Iterable[Waiter], ledger: Ledger | None
) -> LiveStatus:
    status = session.reader(ref, ledger=(lambda: ledger) if ledger else None).read()
    if ledger and status.lacks_ledger:  # Its first publish may have come since that was loaded.
        status = session.reader(ref).read()
    passed = {(w.pin, w.target) for w in waiters if w.pin and w.target and has_passed(status, w.target)}
    first = sorted(passed, key=lambda pair: pair[1])[:_MOST_PINS]
    return LiveStatus(
        status, {(pin, target): session.reader(pin).pin(status, target) for pin, target in first}
    )


def is_out_of_reach(error: WatermarkError) -> bool:
    """The API server may lack the network or the connection that workers and triggerers have."""
    return isinstance(error, UnavailableError) or error.unread_connection is not None


@dataclass
class Row:
    ref: TableRef
    now: int
    uses: set[Use]
    waiters: list[Waiter]
    sight: Sight
    record: Record | None = None
    identity: str | None = None
    #: Whether one of its Dags has tasks that may wait, and that the viewer may not see.
    hides_tasks: bool = False
    #: None until the table has been read.
    status: Status | None = None
    reason: str = "it has not been read yet"
    remedy: str | None = None
    checked_at: int | None = None
    #: Otherwise it is as of the last publish.
    is_live: bool = False
    #: Why the API server could not read the table itself, when the ledger stands in.
    read_error: str | None = None
    pins: Mapping[tuple[TableRef, int], Status] = field(default_factory=dict)
    #: Both over the last 30 days.
    score: TableScore | None = None
    counts: StateCounts = StateCounts()  # noqa: RUF009

    @property
    def id(self) -> str:
        return id_of(self.ref)

    @property
    def state(self) -> State | None:
        return self.status.state if self.status else None

    @property
    def watermark(self) -> int | None:
        return time_of(self.status) if self.status else None

    @property
    def zone(self) -> tzinfo:
        return self.status.boundaries.zone if self.status and self.status.boundaries else UTC

    @property
    def lag(self) -> int | None:
        return None if self.watermark is None else max(0, self.now - self.watermark)

    @property
    def flags(self) -> list[Flag]:
        is_missed = self.score is not None and self.score.verdict is GoalVerdict.MISSED
        found = {Flag.STALE: self.counts.stale, Flag.PARTIAL: self.counts.partial, Flag.MISSED: is_missed}
        return [flag for flag in Flag if found[flag]]

    def readiness(self, waiter: Waiter) -> Readiness:
        if self.status is None or waiter.target is None:
            return Readiness(PartitionState.OPEN)
        try:
            status = for_goal(self.status, waiter.terms.completeness)
        except ConfigurationError:  # The task fails at its next poll.
            return Readiness(PartitionState.OPEN)
        return readiness_of(status, WaitTarget(waiter.target, waiter.start, dag_id=waiter.dag_id))

    def is_holding(self, waiter: Waiter) -> bool:
        # A table that cannot be read releases nothing, whatever it was at its last publish.
        is_doubted = self.read_error or (self.state in FAULTS and not self.is_live)
        if is_doubted or not self.readiness(waiter).goes:
            return True
        if waiter.pin and waiter.target is not None:
            found = self.pins.get((waiter.pin, waiter.target))
            return found is None or not has_passed(found, waiter.target)
        return False

    @property
    def held(self) -> list[Waiter]:
        """A task that waits on several tables may be held by another."""
        return [waiter for waiter in self.waiters if self.is_holding(waiter)]

    def ready_at(self, target: int | None, start: int | None = None) -> int | None:
        """When that should be released. None once it has been, and when that is not known."""
        if target is None or self.status is None or self.state not in _MOVING:
            return None
        if readiness_of(self.status, WaitTarget(target, start)).is_released:
            return None
        time = forecast_of(self.status, target, start).ready_at
        return None if time is None else to_millis(time)

    def forecast(self, waiter: Waiter) -> int | None:
        """Only the table's own goal has one."""
        return None if waiter.terms.completeness else self.ready_at(waiter.target, waiter.start)

    def matches(self, words: str, dag_id: str, task_id: str) -> bool:
        if dag_id and not any(use.dag_id == dag_id and task_id in ("", use.task_id) for use in self.uses):
            return False
        names = (name for use in self.uses for name in (use.dag_id, use.task_id or ""))
        where = (self.ref.table, self.ref.format, self.ref.conn_id or "")
        text = " ".join([*where, self.state or "", self.reason, *self.flags, *names]).casefold()
        return all(word in text for word in words.casefold().split())

    def judge(self, reading: Status, recorded: PublisherState) -> None:
        """Takes the state, reason and remedy that ``diagnose`` gives."""
        self.checked_at = to_millis(reading.checked_at)
        self.status, remedy = diagnose(replace(reading, checked_at=to_datetime(self.now)), recorded)
        pinned = (self.pins.get((w.pin, w.target)) for w in self.held if w.pin and w.target is not None)
        if self.state in (State.ADVANCING, State.IDLE) and (blocked := next(filter(None, pinned), None)):
            found, remedy = diagnose(blocked)
            self.status = replace(self.status, state=found.state, reason=found.reason)
        elif self.state is State.ADVANCING and self.read_error:
            remedy = UNCONFIRMED
        elif remedy in NOTHING_TO_DO:
            waits = [self.readiness(waiter) for waiter in self.waiters]
            if hold := next((each.hold for each in waits if each.hold), None):
                remedy = why_held(self.status, hold)
            elif any(each.goes for each in waits):
                remedy = STILL_WAITING
            elif self.counts.stale:
                remedy = SOME_STALE
        self.reason, self.remedy = self.sight.conceal(self.status.reason), self.sight.conceal(remedy)

    def judge_fault(self, error: WatermarkError, recorded: PublisherState, listed: Status | None) -> None:
        """For a table that could not be read. ``listed`` is what the ledger says of it."""
        status = fault_status(self.ref.table, error)
        if listed and recorded.is_running(self.now) and is_out_of_reach(error):
            self.read_error, status = self.sight.conceal(without_table(self.ref.table, error)), listed
        elif recorded.record and not recorded.is_running(self.now):
            status = replace(status, reason=f"{status.reason.rstrip('.')}. Also, {recorded.absence}")
        self.is_live = not self.read_error
        self.judge(status, recorded)
