"""The streams on which accuracy is measured, each with a commit and a publish every five minutes."""

import math

import numpy as np
from numpy.typing import NDArray

from airflow_watermark.model.times import DAY, HOUR, MINUTE, SECOND, parse_instant, to_millis
from airflow_watermark.tools.backtest.trace import Trace
from demo.flights import load_flights
from tests.support.streams import Stream
from tests.support.traces import trace_of

_SHARDS = 8
_ROWS_PER_SHARD_HOUR = 1800
_CATCH_UP = 3


def cdc_rows(seed: int, days: int = 14) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """Event times, arrival times and shards. About daily, one shard or all stall, then catch up."""
    rng = np.random.default_rng(seed)
    start, span = parse_instant("2026-03-01T00:00Z"), days * DAY
    count = _SHARDS * _ROWS_PER_SHARD_HOUR * span // HOUR
    events = start + rng.random(count) * span
    shards = rng.integers(_SHARDS, size=count)
    arrivals = events + rng.lognormal(math.log(18 * SECOND), 1, count)
    for began in np.sort(start + rng.random(rng.poisson(days)) * span):
        length = rng.uniform(20, 180) * MINUTE
        stalled = shards == rng.integers(_SHARDS) if rng.random() < 0.5 else np.full(count, True)
        stalled &= arrivals >= began
        backlog = arrivals[stalled]
        arrivals[stalled] = np.maximum(backlog, began + length + (backlog - began) / _CATCH_UP)
    # The history stops where the stream does, as a live table's would.
    landed = arrivals <= start + span
    return events[landed].astype(np.int64), arrivals[landed].astype(np.int64), shards[landed]


def cdc(seed: int, days: int = 14) -> Trace:
    return trace_of(*cdc_rows(seed, days), [f"shard-{n}" for n in range(_SHARDS)], "shard")


def flights() -> Trace:
    rows = load_flights()
    airports = sorted({flight.origin for flight in rows})
    return trace_of(
        np.array([to_millis(flight.event_time) for flight in rows]),
        np.array([to_millis(flight.arrival_time) for flight in rows]),
        np.array([airports.index(flight.origin) for flight in rows]),
        airports,
        "origin",
    )


def first_flights(days: int) -> Stream:
    event, arrival = np.array([[to_millis(time) for time in flight[:2]] for flight in load_flights()]).T
    return Stream(event, arrival, np.zeros_like(event))[event < event.min() + days * DAY]
