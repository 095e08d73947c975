"""The newest partitions of a table, each with what is known of its rows."""

from enum import StrEnum
from typing import NamedTuple

from airflow_watermark.status.history import TableHistory
from airflow_watermark.store.contract import PartitionRecord
from airflow_watermark.ui._row import Row

_PARTITIONS = 24
#: However far behind a table is, the strip keeps some finalized partitions in view.
_MOST_OPEN = 16


class Phase(StrEnum):
    OPEN = "open"
    HELD = "held"
    FINALIZED = "finalized"
    UNKNOWN = "late rows unknown"
    LATE = "received late rows"
    MAYBE_LATE = "may have late rows"


class Partition(NamedTuple):
    start: int
    end: int
    phase: Phase
    #: None is unknown.
    rows: int | None
    late_rows: int | None
    #: Whether ``rows`` is a true count.
    exact: bool
    expected_rows: int | None
    ready_at: int | None


def partitions(history: TableHistory, row: Row) -> list[Partition]:
    """Oldest first."""
    boundaries, counts, watermark = history.boundaries, history.counts, row.watermark
    records = {record.start: record for record in counts.partitions} if counts else {}
    outlook = counts.outlook if counts else None
    expected = {each.start: each.expected for each in outlook.partitions} if outlook else {}
    latest = row.now if watermark is None else watermark + (_MOST_OPEN - 1) * boundaries.granularity
    end, found = boundaries.after(min(row.now, latest)), list[Partition]()
    while len(found) < _PARTITIONS:
        start = boundaries.floor(end - 1)
        if history.valid_from is not None and start < history.valid_from:
            break
        unseen = counts is not None and counts.unseen_until is not None and start <= counts.unseen_until
        record = records.get(start) or PartitionRecord(start=start, end=end, gap=unseen)
        is_open = watermark is None or watermark < end
        phase, rows = (
            Phase.OPEN if is_open else _closed_phase(record, history),
            record.rows + record.changed_rows,
        )
        if not is_open and row.is_withheld(start, end):
            phase = Phase.HELD
        found.append(
            Partition(
                start,
                end,
                phase,
                rows if counts and (rows or not record.gap) else None,
                record.late_rows if counts and phase is not Phase.UNKNOWN else None,
                record.exact and not record.gap and not record.changed_rows,
                expected.get(start) if is_open else None,
                row.ready_at(end),
            )
        )
        end = start
    return found[::-1]


def _closed_phase(record: PartitionRecord, history: TableHistory) -> Phase:
    if record.late_rows:
        return Phase.LATE
    # The ledger counts a file that it did not open at its two ends. Late rows may lie between them.
    between = not record.exact and any(
        low < record.start and record.end <= min(high, commit.watermark)
        for commit in history.commits
        if commit.watermark is not None
        for low, high in commit.spans
    )
    if record.maybe_late_rows or between:
        return Phase.MAYBE_LATE
    if history.counts is None:
        return Phase.UNKNOWN if history.is_published else Phase.FINALIZED
    unseen_until = history.counts.unseen_until
    unseen = unseen_until is not None and (record.released_at or record.end) <= unseen_until
    return Phase.UNKNOWN if unseen else Phase.FINALIZED
