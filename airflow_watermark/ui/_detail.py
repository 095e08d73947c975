"""All that a table's own page shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.outlook import Outlook, SourceOutlook
from airflow_watermark.model.results import SourceFigures
from airflow_watermark.model.status import without_table
from airflow_watermark.model.times import DAY
from airflow_watermark.status.history import PastCommit, TableHistory
from airflow_watermark.status.scoring import DAYS, Score, score
from airflow_watermark.store.contract import PartitionRecord
from airflow_watermark.ui._partitions import Partition, partitions
from airflow_watermark.ui._row import Row

_MOST_SOURCES = 50


class Day(NamedTuple):
    #: Midnight in the table's zone.
    start: int
    score: Score


@dataclass(frozen=True)
class Detail:
    row: Row
    history: TableHistory
    #: Whether ``history`` is still being read, or why it could not be.
    pending: bool
    error: str | None
    partitions: Sequence[Partition]
    #: The slowest, slowest first.
    sources: Sequence[SourceFigures]
    source_count: int
    #: Oldest first. Empty if none has a release.
    days: Sequence[Day]

    @property
    def laggard(self) -> SourceFigures | None:
        """An idle source holds nothing back."""
        return next((source for source in self.sources if not source.idle), None)

    @property
    def outlook(self) -> Outlook | None:
        return self.history.counts.outlook if self.history.counts else None

    @property
    def volumes(self) -> Mapping[str, SourceOutlook]:
        return {source.name: source for source in self.outlook.sources} if self.outlook else {}


def detail_of(row: Row, reading: TableHistory | WatermarkError | None) -> Detail:
    history = reading if isinstance(reading, TableHistory) else TableHistory()
    error = without_table(row.ref.table, reading) if isinstance(reading, WatermarkError) else None
    record, days, has_strip = row.record, list[Day](), history is reading and row.is_known
    if counts := history.counts:
        midnights = Boundaries(DAY, history.boundaries.zone)
        # Unlike the overview's figures, these are fresh and in the table's zone, as the rest of this page is.
        since = midnights.after(row.now - DAYS * DAY)
        recent = [each for each in counts.partitions if each.start >= since]
        row = replace(row, score=score(recent, row.watermark), outlook=counts.outlook)
        days = _days(recent, midnights, row)
    elif record:
        # What the publisher saw stands in.
        seen = reversed(record.commits)
        commits = [
            PastCommit(c.snapshot_id, c.committed_at, [(c.low, c.high)], c.rows, None, False) for c in seen
        ]
        history = replace(history, commits=commits)
    # The table stores its sources only when the watermark moves, so a recent record knows better.
    if record and record.sources and not (history.sources and record.is_stale(row.now)):
        sources, count = record.sources, record.source_count
    elif counts and counts.outlook:
        sources = [
            SourceFigures(each.name, each.highest, each.last_seen, False) for each in counts.outlook.sources
        ]
        count = len(sources)
    else:
        sources, count = history.sources, len(history.sources)
    strip = partitions(history, row) if has_strip else []
    return Detail(row, history, reading is None, error, strip, sources[:_MOST_SOURCES], count, days)


def _days(records: Sequence[PartitionRecord], midnights: Boundaries, row: Row) -> list[Day]:
    now = row.now
    found = {start: list[PartitionRecord]() for start in midnights.between(now - DAYS * DAY, now)}
    for record in records:
        found.setdefault(midnights.floor(record.start), []).append(record)
    days = [Day(start, score(found[start], row.watermark)) for start in sorted(found) if start <= now]
    return days if any(day.score.mean_wait is not None for day in days) else []
