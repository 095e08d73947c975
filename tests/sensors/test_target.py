from datetime import datetime, timedelta
from types import SimpleNamespace

import pendulum
import pytest
from airflow import sdk
from airflow.timetables.trigger import CronTriggerTimetable, MultipleCronTriggerTimetable

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.times import iso
from airflow_watermark.sensors._target import find_target
from tests.support.lake import at
from tests.support.tasks import context


def found(run, target_time=None, floor_target=None):
    target, start = find_target(run, target_time, floor_target)
    return start and iso(start)[5:16], iso(target)[5:16]


def dag_in(zone, **arguments):
    return sdk.DAG("consumer", start_date=pendulum.datetime(2026, 1, 1, tz=zone), **arguments)


def test_an_interval_gives_its_end_and_one_of_no_length_that_instant():
    assert found(context("11:00")) == ("03-01T10:00", "03-01T11:00")
    assert found(context("11:00", timedelta(0))) == (None, "03-01T11:00")


@pytest.mark.parametrize(
    ("schedule", "start"),
    [
        ("@daily", "02-28T05:00"),
        ("0 0 * * 0,4", "02-26T05:00"),
        (timedelta(hours=6), "02-28T23:00"),
        (MultipleCronTriggerTimetable("0 0 * * *", "0 18 * * *", timezone="America/New_York"), "02-28T23:00"),
    ],
)
@pytest.mark.parametrize("target_time", [None, "2026-03-01T05:00Z"])
def test_a_run_of_no_length_stands_for_all_since_the_last_tick(schedule, start, target_time):
    run = context("05:00", timedelta(0), dag=dag_in("America/New_York", schedule=schedule))
    assert found(run, target_time) == (start, "03-01T05:00")


def test_a_run_without_an_interval_asks_for_a_target():
    with pytest.raises(ConfigurationError, match="Pass target_time"):
        found(context(None))


@pytest.mark.parametrize(
    ("zone", "typed"),
    [
        ("Asia/Kolkata", datetime(2026, 3, 1, 15, 30)),  # noqa: DTZ001
        ("America/New_York", "2026-03-01 05:00"),
        ("Asia/Kolkata", "2026-03-01T10:00Z"),
        ("Asia/Kolkata", "2026-03-01T12:00:00+02:00"),
    ],
)
def test_a_target_with_no_zone_is_in_the_dags(zone, typed):
    assert found(context(dag=dag_in(zone)), typed) == (None, "03-01T10:00")


@pytest.mark.parametrize("typed", ["20260301T110000", "2026-03-01", "2026-03-01 11:00"])
def test_text_that_would_be_later_in_utc_is_refused(typed):
    with pytest.raises(ConfigurationError, match=r"could be in UTC or in Europe/Berlin\. Add the offset"):
        found(context(dag=dag_in("Europe/Berlin")), typed)


def test_a_target_is_floored_only_when_asked_and_in_the_dags_zone():
    run = context("11:17", timedelta(0), dag=dag_in("Asia/Kolkata"))
    assert found(run) == (None, "03-01T11:17")
    assert found(run, floor_target="1h") == ("03-01T09:30", "03-01T10:30")


@pytest.mark.parametrize(
    "kind",
    [
        CronTriggerTimetable,
        MultipleCronTriggerTimetable,
        getattr(sdk, "MultipleCronTriggerTimetable", MultipleCronTriggerTimetable),
    ],
)
def test_flooring_does_not_go_back_from_a_boundary_of_the_timetables_zone(kind):
    timetable = kind("0 0 * * *", timezone="Asia/Shanghai")
    run = context("16:00", timedelta(0), dag=dag_in("UTC", schedule=timetable))
    assert found(run, floor_target="1h") == ("02-28T16:00", "03-01T16:00")
    with pytest.raises(ConfigurationError, match=r"UTC.*Asia/Shanghai.*start_date"):
        found(run, floor_target="1d")
    run["dag"] = dag_in("Asia/Shanghai", schedule=timetable)
    assert found(run, floor_target="1d") == ("02-28T16:00", "03-01T16:00")


def partitioned(timetable, key, date=None):
    run = SimpleNamespace(partition_key=key, partition_date=date)
    return context(None, dag=dag_in("UTC", schedule=timetable), dag_run=run)


@pytest.mark.needs_airflow("3.2")
@pytest.mark.parametrize(
    ("key_format", "key"), [("%Y-%m-%dT%H:%M:%S", "2026-02-28T16:00:00"), ("%Y%m%d", "20260228")]
)
def test_a_key_is_in_utc_where_runs_have_no_partition_date(key_format, key):
    run = partitioned(
        sdk.CronPartitionTimetable("0 0 * * *", timezone="Asia/Taipei", key_format=key_format), key
    )
    del run["dag_run"].partition_date
    assert found(run) == ("02-28T16:00", "03-01T16:00")


@pytest.mark.needs_airflow("3.2")
@pytest.mark.parametrize(
    ("cron", "key_format", "key", "date", "expected"),
    [
        # For a manual run, Airflow parses the date from the key.
        ("0 6 * * *", "%Y%m%d", "20260301", "05:00", ("03-01T11:00", "03-02T11:00")),
        ("0 * * * *", "%Y%m%d", "20260301", "05:00", ("03-01T05:00", "03-02T05:00")),
        ("0 * * * *", "%Y%m%d%H", "2026110101", "2026-11-01T05:00", ("11-01T05:00", "11-01T07:00")),
        ("30 2 * * *", "%Y%m%d", "20260307", "2026-03-07T07:30", ("03-07T07:30", "03-08T07:30")),
    ],
)
def test_a_partition_ends_with_the_last_period_that_has_its_key(cron, key_format, key, date, expected):
    timetable = sdk.CronPartitionTimetable(cron, timezone="America/New_York", key_format=key_format)
    assert found(partitioned(timetable, key, at(date))) == expected


@pytest.mark.needs_airflow("3.2")
@pytest.mark.parametrize(("key_format", "key"), [("%Y-W%W", "2026-W10"), ("%Y%m%d", "eu"), ("all", "all")])
def test_a_key_that_gives_no_date_asks_for_a_target(key_format, key):
    timetable = sdk.CronPartitionTimetable("0 0 * * 1", timezone="UTC", key_format=key_format)
    with pytest.raises(ConfigurationError, match="Pass target_time"):
        found(partitioned(timetable, key))


@pytest.mark.needs_airflow("3.2")
def test_a_key_that_never_changes_asks_for_a_target():
    timetable = sdk.CronPartitionTimetable("0 0 * * *", timezone="UTC", key_format="all")
    with pytest.raises(ConfigurationError, match="Pass target_time"):
        found(partitioned(timetable, "all", at("00:00")))


@pytest.mark.needs_airflow("3.2")
@pytest.mark.parametrize("date", [None, at("2026-03-08T05:00")])
def test_a_cron_partition_gives_its_end_across_a_clock_change(date):
    timetable = sdk.CronPartitionTimetable("0 0 * * *", timezone="America/New_York", key_format="%Y%m%d")
    assert found(partitioned(timetable, "20260308", date)) == ("03-08T05:00", "03-09T04:00")


def mapped(mapper, key, date):
    timetable = sdk.PartitionedAssetTimetable(assets=sdk.Asset("a"), default_partition_mapper=mapper)
    return partitioned(timetable, key, at(date))


@pytest.mark.needs_airflow("3.3")
def test_an_asset_partition_gives_its_end_when_its_mapper_says():
    assert found(mapped(sdk.StartOfHourMapper(), "2026-03-01T10", "10:00")) == ("03-01T10:00", "03-01T11:00")
    with pytest.raises(ConfigurationError, match="partition 'eu' ends"):
        found(partitioned(sdk.PartitionedAssetTimetable(assets=sdk.Asset("a")), "eu"))


@pytest.mark.needs_airflow("3.3")
def test_a_rollup_gives_the_end_of_its_period_if_its_window_is_that_period():
    def rollup(window):
        mapper = sdk.RollupMapper(upstream_mapper=sdk.StartOfDayMapper(timezone="Asia/Tokyo"), window=window)
        return mapped(mapper, "2026-03-02", "15:00")

    assert found(rollup(sdk.DayWindow())) == ("03-01T15:00", "03-02T15:00")
    for window in (sdk.WeekWindow(), sdk.DayWindow(direction="backward")):
        with pytest.raises(ConfigurationError, match="Pass target_time"):
            found(rollup(window))


@pytest.mark.needs_airflow("3.3")
def test_flooring_does_not_go_back_from_a_boundary_of_the_mappers_zone():
    run = mapped(sdk.StartOfDayMapper(timezone="Asia/Shanghai"), "2026-03-02", "16:00")
    with pytest.raises(ConfigurationError, match=r"UTC.*Asia/Shanghai.*start_date"):
        found(run, floor_target="1d")


@pytest.mark.needs_airflow("3.3")
def test_a_key_that_outlasts_its_mappers_period_asks_for_a_target():
    run = mapped(sdk.StartOfHourMapper(output_format="%Y-%m-%d"), "2026-03-01", "00:00")
    with pytest.raises(ConfigurationError, match="Pass target_time"):
        found(run)
