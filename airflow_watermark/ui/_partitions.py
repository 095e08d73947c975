"""The partitions that a table's page lists. Their states and counts are those of ``get_partitions``."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from airflow_watermark.model.holds import Range
from airflow_watermark.model.results import Partition
from airflow_watermark.model.status import Status, time_of
from airflow_watermark.model.times import EARLIEST, parse_instant, to_millis
from airflow_watermark.status.partitions import boundaries_of
from airflow_watermark.store.contract import PartitionRecord

_PARTITIONS = 24
#: However far behind a table is, some released partitions stay in view.
_MOST_OPEN = 16
LATE = "late"


@dataclass(frozen=True)
class Selection:
    """Its fields are the query's parameters. Times are in the table's zone, unless they name one."""

    start: str = ""
    end: str = ""
    #: A state, a basis, or "late".
    only: str = ""
    #: Any time within the one partition to tell all about.
    partition: str = ""

    def span(self, status: Status, now: int) -> Range:
        boundaries, watermark = boundaries_of(status), time_of(status)
        reach = (_MOST_OPEN - 1) * boundaries.granularity
        end = boundaries.after(now if watermark is None or self.start else min(now, watermark + reach))
        if self.end.strip():
            end = parse_instant(self.end, boundaries.zone, what="end")
        if self.start.strip():
            return Range(parse_instant(self.start, boundaries.zone, what="start"), end)
        start, begins = end, max((h.range.end for h in status.holds if not h.is_passing), default=EARLIEST)
        for _ in range(_PARTITIONS):
            start = boundaries.floor(start - 1)
            if start <= begins:
                break
        return Range(start, end)

    def opened(self, status: Status) -> Range | None:
        if not self.partition.strip():
            return None
        boundaries = boundaries_of(status)
        time = parse_instant(self.partition, boundaries.zone, what="partition")
        return Range(boundaries.floor(time), boundaries.after(time))


class PartitionLine(NamedTuple):
    start: int
    end: int
    partition: Partition
    #: Whether its rows are a true count.
    is_exact: bool
    #: Whether every commit that could have had late rows for it was counted.
    is_fully_counted: bool
    #: At most this many more came late, in rewrites and upserts.
    maybe_late_rows: int
    #: Whether it is released, and ends before the first rows that were counted.
    is_before_rows: bool

    @property
    def kinds(self) -> list[str]:
        """What ``Selection.only`` can pick it by."""
        each = self.partition
        return [each.state.value, *filter(None, [each.basis]), *[LATE] * bool(each.late_rows)]


def lines_of(
    partitions: Iterable[Partition], records: Mapping[int, PartitionRecord], unseen_until: int | None
) -> Iterator[PartitionLine]:
    """``records`` reach at least as far back as the partitions."""
    first = min((each.start for each in records.values() if each.rows or each.changed_rows), default=None)
    for each in partitions:
        start, end = to_millis(each.start), to_millis(each.end)
        record = records.get(start) or PartitionRecord(start, end)
        is_released = each.basis is not None
        is_unseen = unseen_until is not None and is_released and (record.released_at or end) <= unseen_until
        is_counted = each.rows is not None and not record.gap and not is_unseen
        # Each partition that the watermark passes gets a record, but for those before its first value.
        is_before = is_released and is_counted and start not in records and (first is None or end <= first)
        is_exact = record.exact and not record.gap and not (record.changed_rows or record.backfilled_changes)
        yield PartitionLine(start, end, each, is_exact, is_counted, record.maybe_late_rows, is_before)
