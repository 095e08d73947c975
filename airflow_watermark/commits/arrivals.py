"""History from ``watermark.arrival-column``: the commits that a table's rows must once have come in."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median_low

import pyarrow as pa
import pyarrow.compute as pc

from airflow_watermark.commits.columns import Columns, TimeColumn, find_time_column
from airflow_watermark.commits.tally import Cells, Tally, source_name
from airflow_watermark.model.commits import Span, Summary
from airflow_watermark.model.times import EARLIEST, FUTURE_TOLERANCE, HOUR, LATEST, MINUTE, PLACEHOLDER_BEFORE
from airflow_watermark.store.state import read_columns
from airflow_watermark.store.table_state import TableState

_SHORTEST_INTERVAL = 5 * MINUTE
#: A commit whose rows are mostly older than this is a load, and says nothing of when they first arrived.
_LOAD = 2 * HOUR


def find_arrival_column(state: TableState) -> TimeColumn | None:
    if not (name := state.settings.arrival_column):
        return None
    pinned = read_columns(state.properties)
    return find_time_column(state.log, "watermark.arrival-column", name, state.settings, pinned)


def before_retained(
    state: TableState, columns: Columns, retained: Sequence[tuple[int, Sequence[Span]]], start: int
) -> tuple[int, list[tuple[int, Summary]]]:
    """A time, and commits from ``start`` that stand in for all those up to that time. Oldest first.

    ``retained`` has the time and the spans of each real commit, oldest first.
    """
    arrival, head = find_arrival_column(state), state.log.head
    if arrival is None or head is None:
        return start, []
    loads = [time for time, spans in retained if _is_load(time, spans)]
    until = max([retained[0][0] if retained else head.committed_at, *loads])
    intervals = [later - earlier for (earlier, _), (later, _) in pairwise(retained) if earlier >= until]
    interval = min(max(median_low(intervals or [0]) // MINUTE * MINUTE, _SHORTEST_INTERVAL), HOUR)
    return until, commits_by_arrival(state, columns, arrival, start, until, interval)


def _is_load(time: int, spans: Sequence[Span]) -> bool:
    return sum(span.rows if span.high < time - _LOAD else -span.rows for span in spans) > 0


def commits_by_arrival(
    state: TableState, columns: Columns, arrival: TimeColumn, start: int, end: int, interval: int
) -> list[tuple[int, Summary]]:
    """The table's rows that arrived in ``[start, end)``, as if they had been committed every ``interval``."""
    cells, tallies = Cells(state.settings.boundaries), dict[int, Tally]()
    for batch in _batches(state, columns, arrival, start, end):
        batch = batch.append_column("slot", pc.divide(batch["arrival"], interval))
        batch = batch.append_column("cell", pc.divide(batch["time"], cells.step))
        groups = batch.group_by(["slot", "cell", "source"], use_threads=False).aggregate(
            [("time", "min"), ("time", "max"), ("time", "count")]
        )
        names = ("slot", "source", "time_min", "time_max", "time_count")
        for slot, source, low, high, rows in zip(*(groups[name].to_pylist() for name in names), strict=True):
            if (time := min((slot + 1) * interval, end)) not in tallies:
                tallies[time] = Tally(state.settings, cells, limit=time + FUTURE_TOLERANCE, digests=False)
            tallies[time].add_span(Span(source_name(source) if columns.source else None, low, high, rows))
    return [(time, tallies[time].summary()) for time in sorted(tallies)]


def _batches(
    state: TableState, columns: Columns, arrival: TimeColumn, start: int, end: int
) -> Iterator[pa.Table]:
    """Only rows with two believable times, and none of a backfill."""
    earliest = max(PLACEHOLDER_BEFORE, state.settings.ignore_before or EARLIEST)
    time, source = columns.time, columns.source
    fields = list(dict.fromkeys([*time.fields, arrival.field, *([source.field] if source else [])]))
    for file in state.log.live_files(fields):
        low, high, _ = arrival.bounds_in(file)
        if isinstance(low, int) and isinstance(high, int) and (high < start or low >= end):
            continue
        for arrays in state.log.scan(file, fields):
            values = dict(zip(fields, arrays, strict=True))
            times = time.to_millis(time.joined([values[field] for field in time.fields]), {})
            arrived = arrival.to_millis(values[arrival.field], {})
            names = values[source.field].cast(pa.large_string()) if source else pa.repeat("", len(times))
            believable = pc.and_(
                pc.greater_equal(times, earliest), pc.less_equal(times, pc.add(arrived, FUTURE_TOLERANCE))
            )
            for backfill in state.backfills:
                during = _within(arrived, backfill.began.at, backfill.ended.at if backfill.ended else LATEST)
                believable = pc.and_not(believable, pc.and_(during, _within(times, *backfill.range)))
            batch = pa.table({"time": times, "arrival": arrived, "source": names})
            yield batch.filter(pc.and_(_within(arrived, start, end), believable))


def _within(times: pa.Array, start: int, end: int) -> pa.Array:
    return pc.and_(pc.greater_equal(times, start), pc.less(times, end))
