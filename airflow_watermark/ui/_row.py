"""One table as one viewer sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from airflow_watermark.exceptions import MalformedStateError, WatermarkError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.outlook import Outlook, forecast_for
from airflow_watermark.model.status import State, Status, fault_status, time_of, without_table
from airflow_watermark.model.tables import TableRef, ref_id
from airflow_watermark.model.times import to_datetime, to_millis
from airflow_watermark.status.diagnosis import Recorded, as_reading, diagnose
from airflow_watermark.status.partitions import why_held
from airflow_watermark.status.readiness import WaitTarget, has_passed, readiness_of
from airflow_watermark.status.remedies import NOTHING_TO_DO, STILL_WAITING, UNCONFIRMED
from airflow_watermark.status.scoring import Score
from airflow_watermark.store.records import Record
from airflow_watermark.ui._inventory import Use, Waiter
from airflow_watermark.ui._looks import Look

#: In any other state, the publisher's last forecast no longer stands.
_MOVING = (State.ADVANCING, State.IDLE, State.HELD, State.WARMING_UP)
_RECORDED = ("watermark", "state", "reason", "checked_at")

id_of = lru_cache(maxsize=2**14)(ref_id)


@dataclass
class Row:
    ref: TableRef
    now: int
    uses: set[Use]
    waiters: list[Waiter]
    record: Record | None = None
    uuid: str | None = None
    #: None until the table has been read.
    state: State | None = None
    reason: str = "it has not been read yet"
    remedy: str | None = None
    watermark: int | None = None
    checked_at: int | None = None
    #: Why the API server could not read the table itself, when the publisher's record stands in.
    read_error: str | None = None
    pins: Mapping[tuple[TableRef, int], Status] = field(default_factory=dict)
    #: The reading that was judged.
    status: Status | None = None
    #: From the ledger: the last 30 days, and what the policy expects.
    score: Score | None = None
    outlook: Outlook | None = None

    @property
    def id(self) -> str:
        return id_of(self.ref)

    @property
    def lag(self) -> int | None:
        return None if self.watermark is None else max(0, self.now - self.watermark)

    @property
    def is_known(self) -> bool:
        """Whether the table is known to have this watermark, or to have none."""
        return self.watermark is not None or self.state not in (None, State.ERROR, State.UNREACHABLE)

    @property
    def backfills(self) -> Sequence[Range]:
        return self.status.backfills if self.status else ()

    def is_withheld(self, start: int | None, end: int | None) -> bool:
        """Whether a backfill, or a run that is missing, holds that time whatever the watermark."""
        return self._why_withheld(start, end) is not None

    def _why_withheld(self, start: int | None, end: int | None) -> str | None:
        if self.status is None or end is None:
            return None
        hold = readiness_of(self.status, WaitTarget(end, start)).hold
        return why_held(self.status, hold) if hold else None

    def has_reached(self, waiter: Waiter) -> bool:
        return self.watermark is not None and waiter.target is not None and self.watermark >= waiter.target

    def is_holding(self, waiter: Waiter) -> bool:
        # A record that stands in does not tell of backfills or missing runs.
        if self.read_error or self.is_withheld(waiter.start, waiter.target):
            return True
        if waiter.pin and waiter.target is not None:
            found = self.pins.get((waiter.pin, waiter.target))
            return found is None or not has_passed(found, waiter.target)
        return not self.has_reached(waiter)

    @property
    def held(self) -> list[Waiter]:
        """A task that waits on several tables may be held by another."""
        return [waiter for waiter in self.waiters if self.is_holding(waiter)]

    def ready_at(self, target: int | None, start: int | None = None) -> int | None:
        """When the watermark should reach the target. None once it has, and when that is not known."""
        boundaries = self.status.boundaries if self.status else None
        if target is None or boundaries is None or self.state not in _MOVING:
            return None
        if self.is_withheld(start, target) or (self.watermark is not None and self.watermark >= target):
            return None
        time = forecast_for(self.outlook, target, boundaries, self.now).ready_at
        return None if time is None else to_millis(time)

    def matches(self, words: str, dag_id: str, task_id: str) -> bool:
        if dag_id and not any(use.dag_id == dag_id and task_id in ("", use.task_id) for use in self.uses):
            return False
        names = (name for use in self.uses for name in (use.dag_id, use.task_id or ""))
        parts = [
            self.ref.table,
            self.ref.format,
            self.ref.conn_id or "",
            self.state or "",
            self.reason,
            *names,
        ]
        text = " ".join(parts).casefold()
        return all(word in text for word in words.casefold().split())

    def judge(self, look: Look | WatermarkError, recorded: Recorded) -> None:
        """Takes the state, reason and remedy that ``diagnose`` gives for the latest word on the table."""
        reading = self.status = self._latest(look, recorded)
        self.checked_at, self.watermark = to_millis(reading.checked_at), time_of(reading)
        status, self.remedy = diagnose(replace(reading, checked_at=to_datetime(self.now)), recorded)
        if status.state in (State.ADVANCING, State.IDLE) and (blocked := self._blocked_pin()):
            status, self.remedy = diagnose(blocked)
        elif status.state is State.ADVANCING and self.read_error:
            self.remedy = UNCONFIRMED
        elif self.remedy in NOTHING_TO_DO and (reached := list(filter(self.has_reached, self.waiters))):
            withheld = (self._why_withheld(waiter.start, waiter.target) for waiter in reached)
            self.remedy = next(filter(None, withheld), STILL_WAITING)
        self.state, self.reason = status.state, status.reason

    def _latest(self, look: Look | WatermarkError, recorded: Recorded) -> Status:
        record = recorded.record
        if isinstance(look, Look):
            self.pins, status = look.pins, look.status
            moved = record and record.watermark not in (None, time_of(status))
            if record and moved and status.publisher_key and record.at > to_millis(status.checked_at):
                seen = as_reading(record, status.publisher_key)
                return replace(status, **{name: getattr(seen, name) for name in _RECORDED})
            return status
        # The API server may lack the network or the rights that workers and triggerers have.
        if record and recorded.is_running(self.now) and not isinstance(look, MalformedStateError):
            self.read_error = without_table(self.ref.table, look)
            return as_reading(record, self.uuid or self.id)
        fault = fault_status(self.ref.table, look)
        if record and not recorded.is_running(self.now):
            return replace(fault, reason=f"{fault.reason.rstrip('.')}. Also, {recorded.absence}")
        return fault

    def _blocked_pin(self) -> Status | None:
        found = (self.pins.get((w.pin, w.target)) for w in self.held if w.pin and w.target is not None)
        return next(filter(None, found), None)
