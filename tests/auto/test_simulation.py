from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
import time_machine

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.times import DAY, HOUR, MINUTE, to_millis
from airflow_watermark.simulation import simulate
from tests.support.lake import SCHEMA, at
from tests.support.streams import MONDAY, commit_times, generate

GOAL = {"completeness": "99%"}


def releases(rows, **options):
    found = simulate(rows, **{"settings": GOAL, **options})
    return dict(zip(*(column.cast(pa.int64()).to_pylist() for column in found.columns), strict=True))


def test_a_real_table_published_commit_by_commit_gives_the_same_releases(lake):
    every, settings = 4 * HOUR, {**GOAL, "granularity": "4h", "source_column": "shard"}
    stream = generate(np.random.default_rng(1), 5, 1, lateness=5 * MINUTE, shards=(2, 1))
    stream = stream.stalled(MONDAY + 4 * DAY + HOUR, 9 * HOUR, shard=1)
    simulated = releases(stream.table(sources=True), settings=settings, commit_every="4h")

    table, hook = lake.create(window_commits=None, **settings), IcebergWatermarkHook()
    landed, real, states = commit_times(stream.arrival, every), {}, set()
    for now in range(landed.min(), max(filter(None, simulated.values())) + 1, every):
        with time_machine.travel(now / 1000, tick=False):
            if (landed == now).any():
                new = stream[landed == now].table(sources=True)
                table.refresh().append(pa.table([np.arange(len(new)), new[0], new[2]], schema=SCHEMA))
            result = hook.publish_watermark("lake.orders")
        states.add(result.state.value)
        through = to_millis(result.watermark.time) if result.watermark else 0
        real |= {start: now for start in simulated if start not in real and start + every <= through}
    assert real == {start: time for start, time in simulated.items() if time} and len(real) >= 29
    assert {"warming up", "held", "advancing"} <= states


def test_no_release_depends_on_a_row_that_had_not_arrived():
    stream = generate(np.random.default_rng(2), 4.2, 5, lateness=10 * MINUTE)
    cut = MONDAY + 4 * DAY
    changed = stream.stalled(cut, 2 * HOUR)
    changed = changed[(changed.arrival < cut) | (np.arange(len(changed.event)) % 2 == 0)]
    one, other = (releases(each.table(), commit_every="1h") for each in (stream, changed))
    before = [{start: time for start, time in each.items() if time and time <= cut} for each in (one, other)]
    assert before[0] == before[1] and len(before[0]) > 80
    assert one != other


def rows_of(*pairs, **columns):
    events, arrivals = ([time and at(time) for time in column] for column in zip(*pairs, strict=True))
    return pa.table({"event_time": events, "arrival_time": arrivals, **columns})


def test_other_policies_empty_partitions_and_times_that_are_no_evidence():
    rows = rows_of(
        ("10:10", "10:11"),
        ("2099-01-01T00:00", "10:12"),
        (None, "10:12"),
        ("1970-01-01T00:00", "10:20"),
        ("12:30", "12:31"),
    )
    found = simulate(rows, settings={"policy": "bounded", "window_commits": 1}).to_pylist()
    assert [(row["start"], row["released_at"]) for row in found] == [
        (at("10:00"), at("12:35")),
        (at("11:00"), at("12:35")),
        (at("12:00"), None),
    ]


def test_rows_from_1970_and_2099_change_no_release():
    stream = generate(np.random.default_rng(3), 0.2, 5)
    odd = rows_of(("1970-01-01T00:00", "2025-01-06T01:00"), ("2099-01-01T00:00", "2025-01-06T02:00"))
    plain = stream.table()
    assert releases(pa.concat_tables([plain, odd.cast(plain.schema)]), commit_every="30min") == releases(
        plain, commit_every="30min"
    )


def test_a_source_column_is_used_unless_it_is_turned_off():
    rows = rows_of(("10:10", "10:11"), ("11:10", "11:11"), source=[1, None])
    settings = {"policy": "min", "window_commits": 1}
    start = to_millis(at("10:00"))
    assert releases(rows, settings=settings)[start] is None
    assert releases(rows, settings={**settings, "source_column": None})[start] == to_millis(at("11:15"))


def test_a_date_may_be_the_event_time():
    rows = rows_of(("10:10", "10:11"))
    rows = rows.set_column(0, "event_time", rows["event_time"].cast(pa.date32()))
    assert simulate(rows, settings={**GOAL, "granularity": "1d"})["start"].to_pylist() == [at("00:00")]


def test_no_settings_are_the_defaults():
    rows = rows_of(("10:10", "10:11"), ("11:10", "11:11"))
    assert releases(rows, settings=None) == releases(rows, settings={})


def test_no_rows_give_no_partitions():
    assert simulate(rows_of(("10:10", "10:11"))[:0], settings=GOAL).num_rows == 0


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([1], {}, "rows is a list"),
        (pa.table({"event_time": [datetime.max]}), {}, "needs one column named 'arrival_time'"),  # noqa: DTZ901
        (rows_of(("10:10", "10:11"), ("10:10", None)), {}, "arrival_time is null in 1 rows"),
        (pa.table({"event_time": [1.5], "arrival_time": [2.5]}), {}, "'event_time' has type double"),
        (rows_of(("10:10", "10:11"), ("10:10", "2099-01-01T00:00")), {}, "to 2099-01-01"),
        (rows_of(("10:10", "10:11"), source=[0.5]), {}, "source column has type double"),
        (rows_of(("10:10", "10:11")), {"commit_every": "0"}, "commit_every '0' is under a second"),
        (rows_of(("10:10", "10:11")), {"settings": {"completeness": "all"}}, "'all' is not a percentage"),
        (rows_of(("10:10", "10:11")), {"settings": "99%"}, "settings is '99%'"),
    ],
)
def test_bad_input(rows, options, message):
    with pytest.raises(ConfigurationError, match=message):
        releases(rows, **options)


def test_the_source_column_can_be_left_out_or_be_another():
    stream = generate(np.random.default_rng(3), 0.3, 5, lateness=MINUTE, shards=(1, 1))
    rows, by_min = stream.stalled(MONDAY + 2 * HOUR, 2 * HOUR, shard=1).table(sources=True), {"policy": "min"}
    used = releases(rows, settings=by_min)
    unused = releases(rows, settings=by_min, source_column=None)
    assert used != unused == releases(rows.drop_columns("source"), settings=by_min)
    assert used == releases(rows.rename_columns({"source": "shard"}), settings=by_min, source_column="shard")
    with pytest.raises(ConfigurationError, match="'shrd'"):
        releases(rows, source_column="shrd")
