import random
from contextlib import nullcontext

import pytest

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.times import HOUR, MINUTE, iso, to_millis
from airflow_watermark.tools.backtest.notes import notes
from airflow_watermark.tools.backtest.scores import BacktestGoal
from airflow_watermark.writers.pyiceberg import append
from tests.support.engine import backtest, find_late
from tests.support.iceberg import ORDERS, compact, publish
from tests.support.lake import at, clock, rows

START = to_millis(at("00:00"))


def time(minute):
    return iso(START + minute * MINUTE)


def read(lake, **options):
    return backtest(lake.catalog, ORDERS, BacktestGoal(0.001), every=10 * MINUTE, **options)


@pytest.mark.parametrize(
    "settings",
    [
        {"policy": "min", "window_commits": 2},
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
    found = read(lake)
    assert lake.load().metadata_location == before
    real = {
        start: time
        for time, watermark in reversed(advances)
        for start in found.partitions.starts
        if start < watermark
    }
    assert found.current.whole == found.partitions.score(real)
    assert len(advances) > 5
    assert found.current.whole.late_rows == find_late(lake.catalog, ORDERS).late_rows > 0
    assert any(note.startswith("2 rows were dated") for note in notes(found))


def test_rewrites_are_marked_and_nulls_are_not_rows(lake):
    lake.create()
    lake.append("10:10", "10:20", None, committed="10:30")
    with clock("11:30"):
        lake.load().delete("id == 0")
    first, second = read(lake).recording.landings
    assert (first.kind, [span.rows for span in first.summary.spans]) == (Kind.APPEND, [2])
    assert second.kind is Kind.REWRITE


def test_a_renamed_column_is_followed(lake):
    lake.create()
    for hour in range(4):
        lake.append(time(hour * 60), committed=time(hour * 60 + 1))
    with clock("03:02"):
        publish(lake)
    before = read(lake).current
    lake.load().update_schema().rename_column("ts", "happened").commit()
    assert read(lake).current == before and before.whole.unreleased == 0


def test_settings_can_be_overridden_and_the_history_limited(lake):
    lake.create(event_time_column=None)
    for hour in (1, 5, 6):
        lake.append(time(hour * 60), committed=time(hour * 60 + 1))
    with pytest.raises(ConfigurationError, match=r"lake\.orders: watermark\.event-time-column is not set"):
        read(lake)
    seen = []
    settings = {"event_time_column": "ts", "source_column": "shard"}
    found = read(
        lake,
        settings=settings,
        last=2 * HOUR,
        progress=lambda what: nullcontext(lambda *step: seen.append(step)),
    )
    assert [[span.source for span in each.summary.spans] for each in found.recording.landings] == [
        ["a"],
        ["a"],
    ]
    assert seen == [(1, 2), (2, 2)]


def test_another_source_column_drops_the_lists_of_sources(lake):
    lake.create(source_column="shard", expected_sources="a,b")
    lake.append("10:00")
    assert read(lake, settings={"source_column": "shard"}).recording.state.settings.expected_sources == {
        "a",
        "b",
    }
    assert not read(lake, settings={"source_column": "id"}).recording.state.settings.expected_sources


def test_a_history_of_decades_is_refused_before_it_is_read(lake):
    lake.create()
    for committed in ("1980-01-01T00:00", "10:00"):
        lake.append(committed, committed=committed)
    with pytest.raises(ConfigurationError, match="Pass --last"):
        read(lake)


def test_an_empty_table_has_no_history_and_a_missing_one_is_an_error(lake):
    with pytest.raises(TableNotFoundError):
        read(lake)
    lake.create()
    assert read(lake) is None
