import random
from dataclasses import replace

import numpy as np
import pytest

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError
from airflow_watermark.model.times import HOUR, MINUTE, iso, to_millis
from airflow_watermark.tools.backtest.releases import release_times, replay
from airflow_watermark.tools.backtest.scores import Partitions
from airflow_watermark.writers.pyiceberg import append
from tests.support.engine import find_late, read_history
from tests.support.iceberg import ORDERS, compact, publish
from tests.support.lake import at, clock, rows
from tests.support.traces import trace_of

START = to_millis(at("00:00"))


def time(minute):
    return iso(START + minute * MINUTE)


def read(lake, interval=10 * MINUTE, **options):
    return read_history(lake.catalog, ORDERS, interval=interval, **options).trace


@pytest.mark.parametrize(
    "settings",
    [
        {"window_commits": 2},
        {"policy": "percentile", "percentile": 20, "delay": "3min", "idle_timeout": "20min"},
        {"policy": "bounded", "source_column": "shard", "idle_timeout": "40min"},
    ],
    ids=["min", "percentile-idle", "per-source"],
)
def test_releases_and_late_rows_are_those_of_real_publishes(lake, settings):
    """With stamped and plain commits, a stalled source, a quiet spell, a compaction and future rows."""
    lake.create(granularity="15min", **settings)
    rng, advances = random.Random(1), []
    for run in range(0, 250, 10):
        minute = run - 3
        if not 100 < run < 150:
            shards = "a" if 30 < run < 90 else "ab"
            ages = [-60] if run == 170 else [0, rng.randint(1, 9), *[50] * (run in (90, 190))]
            batch = rows(*((shard, time(minute - age)) for shard in shards for age in ages))
            with clock(time(minute)):
                append(lake.load(), batch) if run % 20 else lake.load().append(batch)
                if run == 60:
                    compact(lake)
        with clock(time(run)):
            if (result := publish(lake)).advanced:
                advances.append((START + run * MINUTE, to_millis(result.watermark.time)))

    before = lake.load().metadata_location
    trace = read(lake)
    assert lake.load().metadata_location == before
    assert replay(trace, trace.settings) == advances
    assert len(advances) > 5
    partitions = Partitions(trace)
    score = partitions.score(release_times(advances, partitions.ends))
    assert score.late_rows == find_late(lake.catalog, ORDERS).late_rows > 0
    assert sum(landing.future_rows for landing in trace.landings) == 2


def test_the_benchmarks_traces_are_what_a_real_table_gives(lake):
    lake.create(source_column="shard")
    rng = np.random.default_rng(1)
    arrivals = START + rng.integers(1, 15 * MINUTE, 300)
    events, shards = arrivals - rng.integers(0, 20 * MINUTE, 300), rng.integers(2, size=300)
    built = trace_of(events, arrivals, shards, "ab", "shard")
    for committed in built.times:
        inside = (committed - 5 * MINUTE < arrivals) & (arrivals <= committed)
        pairs = zip(shards[inside].tolist(), events[inside].tolist(), strict=True)
        lake.append(*(("ab"[shard], iso(event)) for shard, event in pairs), committed=iso(committed))

    def figures(landing):
        found = {None: replace(landing.whole.evidence, digest=None), **landing.by_source.sources}
        return landing.rows, {name: replace(e, snapshot_id=0, committed_at=0) for name, e in found.items()}

    assert list(map(figures, read(lake).landings)) == list(map(figures, built.landings))


def test_rewrites_are_marked_and_nulls_are_not_rows(lake):
    lake.create()
    lake.append("10:10", "10:20", None, committed="10:30")
    with clock("11:30"):
        lake.load().delete("id == 0")
    first, second = read(lake).landings
    assert (first.rewrite, first.rows, first.future_rows) == (False, {START + 10 * HOUR: 2}, 0)
    assert second.rewrite


def test_settings_can_be_overridden_and_the_history_limited(lake):
    lake.create(event_time_column=None)
    for hour in (1, 5, 6):
        lake.append(time(hour * 60), committed=time(hour * 60 + 1))
    with pytest.raises(ConfigurationError, match=r"lake\.orders: watermark\.event-time-column is not set"):
        read(lake)
    seen = []
    settings = {"event_time_column": "ts", "source_column": "shard"}
    trace = read(lake, settings=settings, last=2 * HOUR, on_progress=lambda *step: seen.append(step))
    assert [list(landing.by_source.sources) for landing in trace.landings] == [["a"], ["a"]]
    assert seen == [(1, 2), (2, 2)]


def test_another_source_column_drops_the_lists_of_sources(lake):
    lake.create(source_column="shard", expected_sources="a,b")
    lake.append("10:00")
    assert read(lake, settings={"source_column": "shard"}).settings.expected_sources == {"a", "b"}
    assert not read(lake, settings={"source_column": "id"}).settings.expected_sources


def test_a_history_of_decades_is_refused_before_it_is_read(lake):
    lake.create()
    for committed in ("1980-01-01T00:00", "10:00"):
        lake.append(committed, committed=committed)
    with pytest.raises(ConfigurationError, match="Pass --last"):
        read(lake)


def test_an_empty_table_has_no_trace_and_a_missing_one_is_an_error(lake):
    with pytest.raises(TableNotFoundError):
        read(lake)
    lake.create()
    assert read(lake) is None
