"""A backtest's input, from arrays, with a commit and a publish every five minutes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from airflow_watermark.model.commits import Evidence, Findings, Position, Span
from airflow_watermark.model.digest import Digest
from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.store.settings import Settings
from airflow_watermark.tools.backtest.trace import Landing, Trace

INTERVAL = 5 * MINUTE


def trace_of(
    events: NDArray[np.int64],
    arrivals: NDArray[np.int64],
    sources: NDArray[np.int64],
    names: Sequence[str],
    column: str,
) -> Trace:
    """What reading a real table with these commits gives, without the hours that writing one would take."""
    committed = arrivals + -arrivals % INTERVAL
    order = np.argsort(committed, kind="stable")
    events, sources = events[order], sources[order]
    times, starts = np.unique(committed[order], return_index=True)
    landings = []
    commits = zip(times.tolist(), np.split(events, starts[1:]), np.split(sources, starts[1:]), strict=True)
    for number, (at, values, origins) in enumerate(commits, 1):
        by_source = {
            names[n]: _evidence(number, at, values[origins == n].tolist()) for n in set(origins.tolist())
        }
        whole = Findings(_evidence(number, at, values.tolist()))
        rows = Counter((values - values % HOUR).tolist())
        spans = []
        for n, hour in sorted(set(zip(origins.tolist(), (values // HOUR).tolist(), strict=True))):
            cell = values[(origins == n) & (values // HOUR == hour)]
            spans.append(Span(names[n], int(cell.min()), int(cell.max()), len(cell)))
        landings.append(
            Landing(number, Position(number, at), whole, Findings(sources=by_source), rows, spans=spans)
        )
    return Trace(landings, Settings(event_time_column="ts", source_column=column), INTERVAL)


def _evidence(number: int, at: int, values: list[int]) -> Evidence:
    return Evidence(number, at, min(values), max(values), len(values), Digest.of(values))
