"""All that a table's own page shows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import LAG, KafkaLag, decode_lag
from airflow_watermark.model.outlook import Outlook, SourceOutlook
from airflow_watermark.model.results import SourceFigures
from airflow_watermark.model.status import State, Status, without_table
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import DAY, iso
from airflow_watermark.runtime.session import Session
from airflow_watermark.status.diagnosis import is_stalled
from airflow_watermark.status.history import PastCommit, TableHistory, read_history
from airflow_watermark.status.partitions import boundaries_of, get_partitions
from airflow_watermark.status.scoring import TableScore, default_window, score
from airflow_watermark.store.contract import PartitionRecord
from airflow_watermark.store.events import Event
from airflow_watermark.store.ledger.sql import SqlLedger
from airflow_watermark.ui._inventory import Waiter
from airflow_watermark.ui._partitions import PartitionLine, Selection, lines_of
from airflow_watermark.ui._row import FAULTS, LiveStatus, Row, is_out_of_reach, read_live
from airflow_watermark.ui._runs import (
    PartitionRuns,
    ReceiptLine,
    inputs,
    load_history,
    load_runs,
    readers,
    visible_events,
)

_MOST_SOURCES = 50


class Day(NamedTuple):
    #: Midnight in the table's zone.
    start: int
    score: TableScore


@dataclass(frozen=True)
class Report:
    """What ``report`` says of the table by default."""

    window: Range
    score: TableScore
    #: Oldest first. Empty if none has a release.
    days: Sequence[Day]
    #: The partitions that have late rows, newest first.
    late: Sequence[PartitionRecord]


@dataclass
class TableReading:
    """The same for every viewer. A part that fails leaves its error, and the others stand."""

    #: None until there is an answer.
    live: LiveStatus | WatermarkError | None
    history: TableHistory = field(default_factory=TableHistory)
    history_error: str | None = None
    #: Oldest first.
    partitions: Sequence[PartitionLine] = ()
    opened: PartitionLine | None = None
    selection_error: str | None = None
    runs: PartitionRuns = PartitionRuns()  # noqa: RUF009
    report: Report | None = None
    events: Sequence[Event] = ()
    kafka: KafkaLag | None = None
    ledger_error: str | None = None


def read_table(
    session: Session, ref: TableRef, waiters: Iterable[Waiter], listed: Status | None, selection: Selection
) -> TableReading:
    """``listed`` is what the ledger says of it, which stands in if the table cannot be read."""
    try:
        reading = TableReading(live := read_live(session, ref, waiters, None))
        status = live.status
    except WatermarkError as error:
        reading = TableReading(error.with_traceback(None))
        if listed is None or not is_out_of_reach(error):
            return reading
        status = listed
    if status.state in (State.MISSING, *FAULTS):
        return reading
    if status is not listed:
        try:
            reading.history = read_history(session.table(ref), status)
        except WatermarkError as error:
            reading.history_error = without_table(ref.table, error)
    try:
        spans = selection.span(status, now_millis()), selection.opened(status)
        _read_partitions(reading, status, None, *spans)
    except ConfigurationError as error:
        reading.selection_error = str(error)
        spans = Selection().span(status, now_millis()), None
    try:
        if (identity := status.publisher_key or reading.history.identity) and (ledger := session.ledger()):
            _read_partitions(reading, status, ledger, *spans)
            reading.runs = (
                load_runs(ledger.database, identity, spans[1], now_millis()) if spans[1] else PartitionRuns()
            )
            reading.report = (
                _report(ledger, identity, boundaries_of(status)) if status.publisher_key else None
            )
            reading.events = load_history(ledger.database, identity)
            if reading.history.follows_kafka:
                reading.kafka = decode_lag(ledger.documents(LAG, [identity]).get(identity))
    except WatermarkError as error:
        reading.ledger_error = str(error)
    return reading


def _read_partitions(
    reading: TableReading, status: Status, ledger: SqlLedger | None, span: Range, opened: Range | None
) -> None:
    def lines(span: Range) -> list[PartitionLine]:
        found = get_partitions(status, ledger, iso(span.start), iso(span.end))
        records = ledger.partitions(status.publisher_key or "", span.start - DAY, span.end) if ledger else ()
        return list(lines_of(found, {each.start: each for each in records}, reading.history.unseen_until))

    reading.partitions, reading.opened = lines(span), lines(opened)[0] if opened else None


def _report(ledger: SqlLedger, identity: str, boundaries: Boundaries) -> Report | None:
    if (listing := ledger.memory(identity).listing) is None:
        return None
    window, overrides = default_window(now_millis()), ledger.overrides().get(identity, ())
    records, midnights = ledger.partitions(identity, *window), Boundaries(DAY, boundaries.zone)
    by_day = {start: list[PartitionRecord]() for start in midnights.between(window.start - 1, window.end)}
    for record in records:
        by_day.setdefault(midnights.floor(record.start), []).append(record)
    days = [Day(start, score(by_day[start], listing.watermark, None, overrides)) for start in sorted(by_day)]
    return Report(
        window,
        score(records, listing.watermark, None, overrides),
        days if any(day.score.mean_wait is not None for day in days) else [],
        [record for record in reversed(records) if record.late_rows],
    )


class Source(NamedTuple):
    figures: SourceFigures
    #: The first of those that hold anything back.
    is_slowest: bool
    is_stalled: bool
    volume: SourceOutlook | None


@dataclass(frozen=True)
class Detail:
    row: Row
    selection: Selection
    reading: TableReading
    #: The slowest, slowest first.
    sources: Sequence[Source]
    source_count: int
    #: Why each Dag that will not run again will not.
    stopped_dags: Mapping[str, str]
    ledger_error: str | None

    @property
    def boundaries(self) -> Boundaries:
        return (self.row.status and self.row.status.boundaries) or self.reading.history.boundaries

    @property
    def yesterday(self) -> int:
        return Boundaries(DAY, self.boundaries.zone).floor(self.row.now) - 1

    @property
    def outlook(self) -> Outlook | None:
        return self.row.status.outlook if self.row.status else None

    @property
    def partitions(self) -> list[PartitionLine]:
        only = self.selection.only
        return [line for line in self.reading.partitions if not only or only in line.kinds]

    @property
    def partition_counts(self) -> Counter[str]:
        return Counter(kind for line in self.reading.partitions for kind in line.kinds)

    @property
    def inputs(self) -> list[ReceiptLine]:
        return inputs(self.reading.runs, self.row.sight, self.row.now)

    @property
    def readers(self) -> list[ReceiptLine]:
        return readers(self.reading.runs, self.row.sight, self.row.now)

    @property
    def events(self) -> list[Event]:
        return visible_events(self.reading.events, self.row.sight)

    def expected_rows(self, line: PartitionLine) -> int | None:
        waiting = self.outlook.partitions if self.outlook else ()
        return next((each.expected for each in waiting if each.start == line.start), None)

    def reason(self, line: PartitionLine) -> str:
        """One that only waits for the watermark has the table's, which its publisher knows best."""
        live = self.reading.live
        is_tables = isinstance(live, LiveStatus) and line.partition.reason == live.status.reason
        return self.row.reason if is_tables else self.row.sight.conceal(line.partition.reason)


def detail_of(
    row: Row,
    selection: Selection,
    reading: TableReading,
    stopped_dags: Mapping[str, str],
    ledger_error: str | None,
) -> Detail:
    history, record, outlook = reading.history, row.record, row.status and row.status.outlook
    row.score = reading.report.score if reading.report else None
    if record and not history.commits:
        # What the publisher saw stands in.
        seen = reversed(record.commits)
        commits = [
            PastCommit(c.snapshot_id, c.committed_at, [(c.low, c.high)], c.rows, None, False) for c in seen
        ]
        reading = replace(reading, history=replace(history, commits=commits))
    volumes = {each.name: each for each in outlook.sources} if outlook else {}
    # The table stores its sources only when the watermark moves, so a recent record knows better.
    if record and record.sources and not (history.sources and record.is_stale(row.now)):
        figures, count = record.sources, record.source_count
    else:
        learned = [SourceFigures(each.name, each.highest, each.last_seen, False) for each in volumes.values()]
        figures = learned or history.sources
        count = len(figures)
    slowest = next((each for each in figures if not each.idle), None)
    sources = [
        Source(
            each,
            each is slowest,
            volume.stalled if (volume := volumes.get(each.name)) else is_stalled(each, row.status),
            volume,
        )
        for each in figures[:_MOST_SOURCES]
    ]
    return Detail(row, selection, reading, sources, count, stopped_dags, reading.ledger_error or ledger_error)
