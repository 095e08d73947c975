import random
from datetime import timedelta

import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.memory import MemoryCatalog, MemoryLog
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import MINUTE, iso, to_millis
from airflow_watermark.operators.iceberg import DeclareWatermarkOperator, PublishWatermarkOperator
from airflow_watermark.publish.pipeline import declare
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.table import Table
from tests.support.iceberg import ORDERS, stored
from tests.support.lake import at, clock
from tests.support.tasks import context


def run(table, hour):
    """Write that hour as a batch job does, and return the watermark's hour."""
    table.overwrite(f"{hour:02}:30")
    watermark = table.declare(at(f"{hour + 1:02}:00"), at(f"{hour:02}:00")).watermark
    return watermark and watermark.time.hour


def test_a_gap_holds_until_its_run_and_a_rerun_lowers_nothing(each_table):
    table = each_table
    table.append("00:30")
    assert [run(table, hour) for hour in (1, 3, 4)] == [2, 2, 2]
    assert table.status().state == "held"
    assert "no run has declared 2026-03-01 02:00" in table.why_waiting("04:00")
    assert [run(table, hour) for hour in (2, 1)] == [5, 5]
    status = table.status()
    assert (status.state, status.watermark.snapshot_id) == ("advancing", status.latest_snapshot_id)
    table.overwrite("01:30")
    assert table.why_waiting("05:00") is None
    assert table.publish().skipped


def test_the_first_run_to_finish_releases_no_earlier_one(table):
    assert run(table, 3) == 4
    assert table.why_waiting("04:00") is None
    run(table, 1)
    assert table.why_waiting("02:00") is None
    assert "no run has declared 2026-03-01 02:00" in table.why_waiting("03:00")
    assert "the time before 2026-03-01 01:00" in table.why_waiting("01:00")
    table.declare(at("03:00"))
    assert table.why_waiting("04:00", hours=48) is None


def test_a_rollback_voids_the_watermark_and_waiting_intervals(table):
    first = table.append("00:30")
    run(table, 1)
    published = table.status().watermark.snapshot_id
    run(table, 3)
    table.roll_back(published)
    assert run(table, 2) == 3
    table.roll_back(first)
    assert run(table, 3) is None
    assert table.status().state == "rolled back"
    table.reset(at("01:00"))
    assert run(table, 1) == 2


def test_what_is_declared_during_a_pause_counts_afterwards(table):
    run(table, 1)
    table.configure({"paused": True})
    assert run(table, 2) == 2
    table.configure({"paused": False})
    assert run(table, 3) == 4


@pytest.mark.parametrize("seed", range(5))
def test_in_any_order_it_reaches_the_last_boundary_before_the_first_gap(seed):
    quarter, order = 15 * MINUTE, random.Random(seed).choices(range(40), k=150)
    log, ledger, done, start = MemoryLog([], {}), MemoryLedger(), set(), to_millis(at("00:00"))
    log.append(start, [])
    table = Table(IcebergTable("lake.sales"), MemoryCatalog(log), lambda: ledger)
    declare(table, iso(start))
    for n in order:
        done.add(n)
        result = declare(table, iso(start + (n + 1) * quarter), iso(start + n * quarter))
        watermark = to_millis(result.watermark.time) - start
        assert watermark == min(set(range(41)) - done) // 4 * 4 * quarter


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((at("02:00"), at("03:00")), {}, "is not before through"),
        (("2999-01-01",), {}, "in the future"),
        (("yesterday",), {}, "yesterday"),
        ((at("02:00"),), {"event-time-column": "ts"}, "Set watermark.mode to 'declared'"),
        ((at("02:00"),), {"mode": "propagated"}, "watermark.mode is 'propagated'"),
    ],
)
def test_bad_input_writes_nothing(table, arguments, settings, message):
    table.append("01:30")
    if settings:
        table.configure(settings)
    before = table.stored()
    with pytest.raises(ConfigurationError, match=message):
        table.declare(*arguments)
    assert table.stored() == before


def test_the_operator_beside_a_namespace_publisher(lake, hook, supervisor):
    def declare(end, **arguments):
        return DeclareWatermarkOperator(task_id="declare", table=ORDERS, **arguments).execute(context(end))

    lake.create(mode="declared")
    lake.append("15:20")
    with clock("16:00"):
        assert declare("10:00")["advanced"]
        assert not declare("12:00", through=at("12:00").isoformat())["advanced"]
        assert PublishWatermarkOperator(task_id="publish", namespace="lake").execute(context()) == []
        assert declare("11:00")["watermark"] == "2026-03-01T12:00:00Z"
    assert IcebergWatermarkSensor(task_id="wait", table=ORDERS).poke(context("12:00"))
    assert hook.get_status(ORDERS).state == "advancing"
    hook.declare_watermark(ORDERS, at("14:00"))
    assert stored(lake) == at("14:00")


@pytest.mark.parametrize(("zone", "midnight"), [("UTC", "00:00"), ("America/New_York", "05:00")])
def test_a_date_that_is_the_runs_end_declares_only_that_run(lake, supervisor, zone, midnight):
    def day(number):
        return context(f"2026-03-0{number}T{midnight}", timedelta(days=1))

    lake.create(mode="declared", granularity="1d", timezone=zone)
    lake.append("12:00")
    for number in (3, 5):
        DeclareWatermarkOperator(task_id="end", table=ORDERS, through=f"2026-03-0{number}").execute(
            day(number)
        )
    sensor = IcebergWatermarkSensor(task_id="wait", table=ORDERS)
    assert [bool(sensor.poke(day(number))) for number in (3, 4)] == [True, False]


def test_so_does_an_end_within_a_millisecond(lake, supervisor):
    lake.create(mode="declared")
    lake.append("12:00")
    run = context("11:00:00.000400", timedelta(hours=2))
    DeclareWatermarkOperator(task_id="end", table=ORDERS, through=run["data_interval_end"]).execute(run)
    sensor = IcebergWatermarkSensor(task_id="wait", table=ORDERS)
    assert [bool(sensor.poke(context(end))) for end in ("08:00", "11:00")] == [False, True]


def test_an_undeclared_interval_behind_the_watermark_is_not_forecast_as_ready(lake, hook, supervisor):
    lake.create(mode="declared")
    lake.append("12:00")
    hook.declare_watermark(ORDERS, at("11:00"), start=at("10:00"))
    assert [bool(hook.get_forecast(ORDERS, at(end)).ready_at) for end in ("10:00", "11:00")] == [False, True]


def test_a_merge_holds_what_its_input_has_not_declared(lake, hook, supervisor, merge):
    sensor = IcebergWatermarkSensor(task_id="wait", table="lake.base")
    lake.create(mode="declared")
    lake.append("10:20")
    hook.declare_watermark(ORDERS, at("11:00"), at("10:00"))
    merge()
    assert [bool(sensor.poke(context(end))) for end in ("10:00", "11:00")] == [False, True]
    hook.declare_watermark(ORDERS, at("10:00"), at("09:00"))
    assert not sensor.poke(context("10:00"))
    merged = merge()
    assert sensor.poke(context("10:00")).xcom_value["snapshot_id"] == merged
    assert not sensor.poke(context("09:00"))


def test_a_run_with_no_interval_must_say_what_it_wrote():
    task = DeclareWatermarkOperator(task_id="declare", table=ORDERS)
    with pytest.raises(ConfigurationError, match="CronDataIntervalTimetable"):
        task.execute(context(length=timedelta(0)))
