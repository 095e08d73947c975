"""
The same goal over the first months of 2013, against the fixed delay that hindsight would pick for them.

It runs the real publisher with no table and no Airflow, so that it fits beside the demo.
"""

import json
import sys
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.commits import Span
from airflow_watermark.model.times import DAY, MINUTE, to_millis
from airflow_watermark.simulation import simulate
from airflow_watermark.store.setting_values import goal
from airflow_watermark.tools.backtest.scores import BacktestGoal, LandedPartitions
from demo.flights import NEW_YORK, load_flights

#: That of the example publisher.
GOAL = "99%"
START = datetime(2013, 1, 1, tzinfo=NEW_YORK)
LEARNING_DAYS = 14
_EVERY = 5 * MINUTE


class LongRun(NamedTuple):
    """Late rows are counts, and waits are minutes."""

    days: int
    rows: int
    late: int
    mean_wait: float
    p95_wait: float
    fixed_late: int
    fixed_delay: int


def measure(days: int) -> LongRun:
    """Over the first `days` of the year, less those in which it learns."""
    # A day more, so that the last hours have their late rows and their release.
    flights = load_flights(START, START + timedelta(days=days + 1))
    events = [to_millis(flight.event_time) for flight in flights]
    # As with the demo's writer, a row that arrives just as a commit is made is in it.
    arrivals = [to_millis(flight.arrival_time) - 1 for flight in flights]
    rows = pa.table({"event_time": events, "arrival_time": arrivals})
    releases = simulate(rows, settings={"completeness": GOAL, "event_time_unit": "ms"}, commit_every="5min")
    starts, times = (column.cast(pa.int64()).to_pylist() for column in releases.columns)

    commits = sorted(
        (arrival - arrival % _EVERY + _EVERY, [Span(None, event, event, 1)])
        for event, arrival in zip(events, arrivals, strict=True)
    )
    hours = LandedPartitions(commits, Boundaries(), to_millis(START) + LEARNING_DAYS * DAY)
    period = slice((days - LEARNING_DAYS) * 24)
    ours = hours.score({start: time for start, time in zip(starts, times, strict=True) if time}, period)
    best = hours.best_fixed_delay(BacktestGoal(round(1 - goal(GOAL, what="GOAL"), 10)), period)
    fixed = hours.score(hours.after_delay(best), period)
    waits = ours.mean_wait / MINUTE, ours.p95_wait / MINUTE
    return LongRun(ours.partitions // 24, ours.rows, ours.late_rows, *waits, fixed.late_rows, best // MINUTE)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(measure(int(sys.argv[1]))))
