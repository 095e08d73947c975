"""What a consumer of an ``auto`` table sees: the default, holes, its own goal and the table's beginning."""

import json
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import pytest
from msgspec import structs

from airflow_watermark.cli.main import main
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.holds import Range
from airflow_watermark.model.status import State, time_of
from airflow_watermark.model.times import DAY, HOUR, MINUTE, iso, to_datetime
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.publish.reset import reset
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.simulation._releases import Simulation
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.partitions import get_partitions, partition_state
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.status.readiness import WaitTarget, sensor_result
from airflow_watermark.status.terms import Terms
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.settings import as_properties, parse_reader_settings, parse_settings
from airflow_watermark.store.table import Table
from tests.auto.test_publishing import commit
from tests.support import rule, streams
from tests.support.iceberg import ORDERS
from tests.support.lake import at, clock


@pytest.mark.parametrize("parse", [parse_settings, parse_reader_settings])
@pytest.mark.parametrize(
    ("named", "policy", "goal"),
    [
        ({}, "auto", 0.999),
        ({"source_column": "shard", "granularity": "1d"}, "auto", 0.999),
        ({"policy": "min"}, "min", None),
        ({"window_commits": 5}, "min", None),
        ({"delay": "0"}, "min", None),
        ({"idle_timeout": "1h"}, "min", None),
        ({"completeness": "off"}, "min", None),
        ({"mode": "declared"}, "declared", None),
    ],
)
def test_auto_is_the_default_unless_something_else_is_named(parse, named, policy, goal):
    settings = parse(as_properties({"event_time_column": "ts", **named}))
    assert (settings.policy, settings.goal) == (policy, goal)


@pytest.mark.parametrize(
    ("first", "expired", "valid_from"),
    [
        (["08:40"], False, "09:00"),
        (["08:40"], True, "09:00"),
        (["07:10", *["08:00:10"] * 20], False, "08:00"),
    ],
    ids=["midway", "its first commit has expired", "on the hour, after a straggler"],
)
def test_an_hour_before_the_first_row_is_never_released(lake, first, expired, valid_from):
    lake.create(window_commits=None)
    lake.append(*first, committed="09:00")
    for time in "09:30", "10:00", "10:30":
        commit(lake.append, time)
    if expired:
        lake.expire(keep=3)
    with clock("10:30:05"):
        assert IcebergWatermarkHook().publish_watermark(ORDERS).watermark.time == at("10:00")
        assert lake.load().properties["watermark.valid-from"] == f"2026-03-01T{valid_from}:00Z"
        assert IcebergWatermarkSensor(task_id="in", table=ORDERS, target_time=at("10:00")).poke({})
        with pytest.raises(Exception, match=r"begins before watermark\.valid-from"):
            IcebergWatermarkSensor(task_id="before", table=ORDERS, target_time=at("07:00")).poke({})


def test_a_valid_from_that_is_off_stays_off(lake):
    lake.create(window_commits=None, valid_from="off")
    commit(lake.append, "10:30")
    with clock("10:30:05"):
        assert IcebergWatermarkHook().publish_watermark(ORDERS).advanced
    assert lake.load().properties["watermark.valid-from"] == "off"


def test_each_batch_may_be_a_merge(any_table):
    """It rewrites the file of the row that it updates, so every commit has old rows."""
    ledger = MemoryLedger()
    table = Table(any_table.ref, any_table.catalog, lambda: ledger)
    for minute in range(0, 150, 10):
        now = to_datetime(rule.MONDAY + minute * MINUTE)
        rows = [to_datetime(rule.MONDAY + past * MINUTE - 1) for past in range(0, minute + 1, 10)]
        (any_table.overwrite if minute else any_table.append)(*rows, committed=now.isoformat())
    with clock(now.isoformat()):
        result = publish(table, settings={"event_time_column": "ts", "store": "ledger"})
    assert result.watermark.time == to_datetime(rule.MONDAY + 2 * HOUR)


def replayed(stream, until, every="1h", **settings):
    """The table as its publisher left it then."""
    simulation = Simulation(stream.table(), settings, every)
    next(now for now, _ in simulation.publishes() if now >= until)
    return simulation.table


def read(table):
    with clock(iso(table.clock())):
        return StatusReader(table.ref, lambda: table).read()


def test_a_hole_is_held_for_every_goal_and_then_released_with_its_shortfall():
    stream = streams.calm(1, 3, 20)
    stream = stream[(stream.event < rule.at(2, 10)) | (stream.event >= rule.at(2, 10.75))]
    simulation = Simulation(stream.table(), {}, "30min")
    publishes, table = simulation.publishes(), simulation.table
    hole = Range(rule.at(2, 10), rule.at(2, 11))

    assert next(result for now, result in publishes if now >= rule.at(2, 13)).state is State.HELD
    held, after = get_partitions(read(table), table.ledger(), iso(hole.start), iso(hole.end + HOUR))
    assert (str(held.state), str(after.state)) == ("held", "ready") and "are usual" in held.reason
    assert str(partition_state(for_goal(read(table), 0.9), hole).state) == "held"

    next(now for now, _ in publishes if now >= rule.at(2, 19))
    [released] = get_partitions(read(table), table.ledger(), iso(hole.start), iso(hole.end))
    assert (str(released.state), released.basis) == ("ready", "patience")
    assert f"had only {released.rows} rows where" in released.reason


@pytest.fixture
def mobile():
    return replayed(streams.mobile(1, 2)[::4], rule.at(1, 12), completeness="99.5%")


def test_a_consumer_may_be_looser_or_stricter_than_its_table(mobile):
    status = read(mobile)
    loose, strict = for_goal(status, 0.9), for_goal(status, 0.9999)
    assert time_of(loose) > time_of(status) > time_of(strict)
    assert loose.watermark.snapshot_id == status.latest_snapshot_id
    assert for_goal(status, 0.995) is for_goal(status, None) is status
    with pytest.raises(ConfigurationError, match=r"at most 99\.999%"):
        for_goal(status, 0.999999)


def test_a_run_that_goes_at_its_deadline_is_told_how_much_it_has(mobile):
    status = read(mobile)
    known = [
        structs.replace(each, completeness=share)
        for each, share in zip(status.outlook.partitions, (0.75, 0.25), strict=False)
    ]
    status = replace(status, outlook=structs.replace(status.outlook, partitions=known))
    result = sensor_result(
        [status], WaitTarget(known[1].end, known[0].start, terms=Terms(deadline=0)), several=False
    )
    assert (result["partial"], result["completeness"]) == (True, 0.5)


def test_a_looser_goal_does_not_outlive_a_reset(mobile):
    with clock(iso(mobile.clock())):
        reset(mobile, iso(rule.MONDAY + DAY // 2))
    status = read(mobile)
    assert for_goal(status, 0.9) is status
    assert for_goal(status, 0.9999).watermark is None


def test_a_hand_tuned_table_cannot_answer_for_a_goal():
    status = read(replayed(streams.calm(1, 0.5, 5), rule.at(0, 9), policy="min"))
    with pytest.raises(ConfigurationError, match="only the auto policy can answer"):
        for_goal(status, 0.99)


def test_report_shows_each_goal(lake, capsys, ledger_file):
    lake.create(window_commits=None)
    for time in "09:30", "10:00", "10:30":
        commit(lake.append, time)
    with clock("10:30:05"):
        IcebergWatermarkHook().publish_watermark(ORDERS)
        capsys.readouterr()
        main(["report", ORDERS, "--json"])
        goals = json.loads(capsys.readouterr().out)[0]["goals"]
        main(["report", ORDERS])
    assert (goals[0]["goal"], goals[0]["rows"], goals[0]["late_rows"]) == (0.9, 120, 0)
    assert "99.999%" in capsys.readouterr().out


@pytest.fixture
def holed(use):
    """A writer has skipped the hour from 06:00, and gone on."""
    table = use("delta").set(event_time_column="ts")
    for start, end in [*pairwise(range(0, 361, 20)), *pairwise([420, 422, 440, 460, 480])]:
        table.append(*(at("00:00") + timedelta(seconds=n) for n in range(60 * start, 60 * end, 5)))
    table.publish(now="08:01")
    assert "is a hole" in table.partition("06:00").reason
    return table


def test_a_hole_does_not_outlast_patience_under_another_policy(holed):
    holed.set(policy="min", window_commits=1).publish("12:50")
    assert not holed.goes("06:00")
    holed.publish(now="13:55")
    assert holed.goes("06:00") and holed.partition("06:00").basis == "patience"


def test_a_hole_is_released_once_backfills_have_loaded_its_rows(holed):
    for half, goes in (("06:00", False), ("06:30", True)):
        holed.hook.begin_backfill(holed.name, at("06:00"), at("07:00"))
        holed.publish(*(at(half) + timedelta(seconds=5 * n) for n in range(360)), now=holed.now)
        holed.hook.end_backfill(holed.name, at("06:00"), at("07:00"))
        holed.publish()
        assert holed.goes("06:00") == goes
    holed.publish("08:05")
    assert holed.goes("06:00") and holed.partition("06:00").basis == "estimate"
