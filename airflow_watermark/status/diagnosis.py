"""A table's state, reason and remedy, from a reading and what is known of its publisher.

Sensors, the commands and the page all call ``diagnose``, so they cannot disagree.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from airflow_watermark.model.holds import IS_A_HOLE, Cause
from airflow_watermark.model.results import PublishResult, SourceFigures
from airflow_watermark.model.status import State, Status, time_of, with_holds
from airflow_watermark.model.times import MINUTE, show_time, to_millis
from airflow_watermark.status.remedies import remedy_for
from airflow_watermark.store.records import Record
from airflow_watermark.store.settings import NOT_SET_UP

#: How late a publish, or a source's next rows, may be before that is called a fault.
_GRACE = 15 * MINUTE
#: What a publish that could not finish records.
_FAILED = (State.ERROR, State.UNREACHABLE)
#: A table's own metadata shows these, so no record or dry run knows better.
_SEEN_IN_METADATA = (State.ROLLED_BACK, State.PAUSED, State.MISSING)


@dataclass(frozen=True)
class PublisherState:
    """What Airflow knows of a table's publisher."""

    record: Record | None = None
    #: Why its Dag will not run again, if it will not: "paused" or "no longer defined".
    stopped: str | None = None

    def is_running(self, now: int) -> bool:
        return self.record is not None and not self.stopped and not self.record.is_stale(now)

    @property
    def absence(self) -> str:
        assert self.record is not None
        dag = f"Dag {self.record.dag_id!r}" if self.record.dag_id else "its Dag"
        text = f"the publisher is not running, and last ran at {_minute(self.record.at)}"
        if self.stopped:
            return f"{text}; {dag} is {self.stopped}"
        return f"{text}; check {dag}" if self.record.dag_id else text


class Diagnosis(NamedTuple):
    status: Status
    remedy: str


def diagnose(
    reading: Status, publisher: PublisherState | None = None, preview: PublishResult | None = None
) -> Diagnosis:
    """The reading with the best reason that is known. Its watermark never changes.

    ``publisher`` is None where Airflow cannot be asked. ``preview`` is what a publish would do now.
    """
    status, record = with_holds(reading, ()), publisher.record if publisher else None
    if reading.publisher_key is None:
        return Diagnosis(reading, remedy_for(reading))
    if publisher and publisher.record and publisher.record.state is State.NOT_SET_UP:
        publisher, record = replace(publisher, record=None), None
    # A publisher that names the table may bring the settings, and stores them only with its first watermark.
    if reading.state is State.NOT_SET_UP and record is None:
        return Diagnosis(reading, remedy_for(reading))
    if publisher and reading.state not in (*_SEEN_IN_METADATA, State.PUBLISHER_NOT_RUNNING):
        status = (_with_declaration if reading.policy == "declared" else _with_record)(status, publisher)
    if preview and reading.state not in _SEEN_IN_METADATA and reading.policy != "declared":
        status = _with_preview(status, preview, is_recorded=publisher is not None)
    run, at = (preview, to_millis(status.checked_at)) if preview else (record, record.at if record else 0)
    silent = run is not None and _is_silent(run, at)
    # A publisher that holds for holes has already said so, with newer figures.
    is_told = status.state is State.HELD and IS_A_HOLE in status.reason
    named = [hold for hold in reading.holds if not (is_told and hold.cause == Cause.HOLE)]
    status = replace(with_holds(status, named), holds=reading.holds)
    return Diagnosis(status, remedy_for(status, has_sources=bool(run and run.sources), is_silent=silent))


def is_stalled(source: SourceFigures, status: Status | None) -> bool:
    """Whether it has gone quiet short of the boundary that the watermark needs next."""
    if source.idle or status is None or status.boundaries is None or status.state is not State.HELD:
        return False
    time, silence = time_of(status), to_millis(status.checked_at) - (source.last_seen or 0)
    is_short = source.progress is None or time is None or source.progress < status.boundaries.after(time)
    return is_short and silence > _GRACE


def found_in_namespace(status: Status) -> Status:
    """Nobody has named this table, so with no settings, nobody expects a watermark of its writer either."""
    if status.publisher_key is None and status.state is State.WARMING_UP and status.watermark is None:
        return replace(
            status, state=State.NOT_SET_UP, reason=f"{NOT_SET_UP}, and its writer has no watermark"
        )
    return status


def _with_record(status: Status, publisher: PublisherState) -> Status:
    record, published_at = publisher.record, status.published_at
    overtaken = published_at is not None and (record is None or published_at > record.at)
    if record is None or not publisher.is_running(to_millis(status.checked_at)):
        if overtaken and not _is_overdue(status):
            return status  # Something outside Airflow publishes it.
        never = f"the publisher is not running: no Dag has recorded a run for this table ({status.reason})"
        reason = publisher.absence if record else never
        return replace(status, state=State.PUBLISHER_NOT_RUNNING, reason=reason)
    changed = record.watermark != time_of(status) or record.state in _SEEN_IN_METADATA
    if overtaken or (changed and record.state not in _FAILED):
        return _unexplained(status)
    # A publish that advances says "advancing", even if it has just used up a stalled source's last rows.
    stalled = record.advanced and record.state is State.ADVANCING and _is_silent(record, record.at)
    held = stalled and _is_next_boundary_due(status)
    return replace(status, state=State.HELD if held else record.state, reason=record.reason)


def _with_declaration(status: Status, publisher: PublisherState) -> Status:
    """A batch job's silence means nothing, but its failure does, and so does a Dag that will not run."""
    record = publisher.record
    if record is None or record.at < (status.published_at or 0):
        return status
    if publisher.stopped:
        return replace(status, state=State.PUBLISHER_NOT_RUNNING, reason=publisher.absence)
    return replace(status, state=record.state, reason=record.reason) if record.state in _FAILED else status


def _with_preview(status: Status, preview: PublishResult, *, is_recorded: bool) -> Status:
    if is_recorded and status.state in _FAILED:
        return status
    if is_recorded and status.state is State.PUBLISHER_NOT_RUNNING and preview.state is not State.ERROR:
        return status
    if preview.skipped:
        return status if is_recorded else _unexplained(status)
    if not preview.advanced:
        return replace(status, state=preview.state, reason=preview.reason)
    if is_recorded or not _is_overdue(status):
        return status
    assert preview.watermark is not None
    since = (
        f"the last was at {_minute(status.published_at)}" if status.published_at else "there has been none"
    )
    reason = f"a publish would advance it to {show_time(to_millis(preview.watermark.time))}, but {since}"
    return replace(status, state=State.PUBLISHER_NOT_RUNNING, reason=reason)


def _unexplained(status: Status) -> Status:
    """Metadata alone calls the last advance "advancing", however long ago it was."""
    if status.state in (State.ADVANCING, State.IDLE) and _is_overdue(status):
        return replace(status, state=State.HELD, reason=f"{status.reason}, and not since")
    return status


def _is_overdue(status: Status) -> bool:
    """Whether a publisher should have advanced it by now."""
    if status.boundaries is None:
        return False
    return to_millis(status.checked_at) - (status.published_at or 0) > status.boundaries.granularity + _GRACE


def _is_next_boundary_due(status: Status) -> bool:
    time = time_of(status)
    if time is None or status.boundaries is None:
        return True
    return to_millis(status.checked_at) >= status.boundaries.after(time)


def _is_silent(run: Record | PublishResult, at: int) -> bool:
    """Whether the source that the watermark waits for, or a table with none, had gone quiet."""
    if run.sources:
        last = next((source.last_seen for source in run.sources if not source.idle), None)
    else:
        last = max((commit.committed_at for commit in run.commits), default=None)
    return run.stalled or (last is not None and at - last > _GRACE)


def _minute(time: int) -> str:
    return show_time(time - time % MINUTE)
