"""Where a table's rows begin."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from airflow_watermark.commits.columns import TimeColumn
from airflow_watermark.model.commits import Span
from airflow_watermark.model.log import Log
from airflow_watermark.model.times import DAY, PLACEHOLDER_BEFORE
from airflow_watermark.store.settings import Settings


def earliest_row_by_bounds(log: Log, time: TimeColumn, most_files: int = 100_000) -> int | None:
    """By the bounds of the head's files. None if one of them does not say."""
    lows = [time.bounds_in(file).low for file in islice(log.live_files(time.fields), most_files)]
    known = [low for low in lows if isinstance(low, int) and low >= PLACEHOLDER_BEFORE]
    return min(known) if known and len(known) == len(lows) < most_files else None


def start_of_stream(spans: Sequence[Span], settings: Settings) -> int:
    """From a table's first commit. Stragglers do not count, unless it is a load of older rows."""
    floor, rows = settings.boundaries.floor, Counter[int]()
    for span in spans:
        rows[floor(span.low)] += span.rows
    enough, old = max(rows.values()) / 10, max(rows) - DAY
    if sum(count for start, count in rows.items() if start < old) > enough:
        return min(span.low for span in spans)
    return min(span.low for span in spans if rows[floor(span.low)] >= enough)


def first_whole_partition(begins: int, settings: Settings) -> int:
    """Its start. A stream is likely to have joined its first partition midway."""
    start = settings.boundaries.floor(begins)
    from_its_start = not settings.period and begins - start <= settings.granularity // 60
    return start if from_its_start else settings.boundaries.after(begins)
