"""
The same goal over the first months of 2013, against the fixed delay that hindsight would pick for them.

It is the backtest's replay of the rule, with no table and no Airflow, so that it fits beside the demo.
"""

import json
import sys
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from airflow_watermark.model.commits import Findings, Position, Span
from airflow_watermark.model.times import DAY, HOUR, MINUTE, iso, to_millis
from airflow_watermark.store.settings import as_properties, parse_settings
from airflow_watermark.tools.backtest.releases import release_times, replay
from airflow_watermark.tools.backtest.scores import Goal, Partitions, Score
from airflow_watermark.tools.backtest.trace import Landing, Trace
from demo.flights import NEW_YORK, Flight, load_flights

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
    scored_from = to_millis(START) + LEARNING_DAYS * DAY
    settings = parse_settings(as_properties({"event-time-column": "scheduled_at", "completeness": GOAL}))
    # A day more, so that the last hours have their late rows and their release.
    flights = load_flights(START, START + timedelta(days=days + 1))
    trace = Trace(list(_landings(flights)), settings, _EVERY)
    hours = Partitions(
        Trace(trace.landings, parse_settings({"watermark.valid-from": iso(scored_from)}), _EVERY)
    )
    period = slice((days - LEARNING_DAYS) * 24)

    def fixed(delay: int) -> Score:
        return hours.score([end + delay for end in hours.ends], period)

    ours = hours.score(release_times(replay(trace, settings), hours.ends), period)
    delays, goal = range(0, DAY, _EVERY), Goal(settings.late_budget)
    best = delays[bisect_left(delays, True, key=lambda delay: goal.met_by(fixed(delay)))]
    waits = ours.mean_wait / MINUTE, ours.p95_wait / MINUTE
    return LongRun(
        ours.partitions // 24, ours.rows, ours.late_rows, *waits, fixed(best).late_rows, best // MINUTE
    )


def _landings(flights: Sequence[Flight]) -> Iterator[Landing]:
    """A commit for each five minutes that had rows, as the demo's writer makes."""
    commits = defaultdict[int, defaultdict[int, list[int]]](lambda: defaultdict(list))
    for flight in flights:
        event, arrival = to_millis(flight.event_time), to_millis(flight.arrival_time)
        commits[arrival + -arrival % _EVERY][event - event % HOUR].append(event)
    for number, (time, hours) in enumerate(commits.items(), 1):
        spans = [Span(None, min(times), max(times), len(times)) for times in hours.values()]
        rows = Counter({start: len(times) for start, times in hours.items()})
        yield Landing(number, Position(number, time), Findings(), None, rows, spans=spans)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(measure(int(sys.argv[1]))))
