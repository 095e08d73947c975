"""Tables whose event time is a date or an hour."""

import shutil
from datetime import date

import pyarrow as pa
import pytest

from airflow_watermark.commits import stamps
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.status import State
from airflow_watermark.writers.pyiceberg import append
from tests.support.engine import configure, find_late, publish
from tests.support.lake import at, clock

ORDERS = "lake.orders"
DT_HR = {"event_time_column": "dt,hr", "event_time_format": "%Y-%m-%d %H"}


def create(lake, first, partitioned=False, **settings):
    table = lake.create(schema=pa.table(first).schema, **{"event_time_column": "dt", **settings})
    with table.update_spec() as spec:
        for name in first if partitioned else ():
            spec.add_identity(name)


def add(lake, committed, **columns):
    with clock(committed):
        lake.load().append(pa.table(columns, lake.load().schema().as_arrow()))


def published(lake, when):
    with clock(when):
        result = publish(lake.catalog, ORDERS)
    return result.watermark and result.watermark.time


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(
    ("values", "pattern", "expected"),
    [
        ({"dt": [date(2026, 3, 1)]}, None, "00:00"),
        ({"dt": ["2026-03-01"], "hr": [6]}, "%Y-%m-%d %H", "06:00"),
        ({"dt": [date(2026, 3, 1)], "hr": ["06"]}, "%Y-%m-%d %H", "06:00"),
        ({"dt": [20260301], "hm": [615]}, "%Y%m%d %H%M", "06:00"),
        ({"dt": ["2026-03-01-06"]}, "%Y-%m-%d-%H", "06:00"),
        ({"dt": [2026030106]}, "%Y%m%d%H", "06:00"),
    ],
)
def test_metadata_is_enough(lake, tmp_path, values, pattern, expected, partitioned):
    create(lake, values, partitioned, event_time_column=",".join(values), event_time_format=pattern)
    add(lake, "06:20", **values)
    shutil.rmtree(tmp_path / "lake/lake/orders/data")
    assert published(lake, "06:21") == at(expected)


def test_a_file_of_several_hours_is_scanned_and_null_parts_are_no_evidence(lake):
    values = {
        "dt": ["2026-03-01", "2026-03-01", "2026-02-01", "__HIVE_DEFAULT_PARTITION__"],
        "hr": [10, 9, None, 1],
    }
    create(lake, values, **DT_HR)
    add(lake, "10:20", **values)
    assert published(lake, "10:21") == at("09:00")


@pytest.mark.parametrize(
    "settings", [{}, {"policy": "bounded"}, {"policy": "percentile"}, {"idle_timeout": "30min"}], ids=str
)
def test_no_part_of_a_day_is_released_before_the_day_is_over(lake, settings):
    today, tomorrow = date(2026, 3, 1), date(2026, 3, 2)
    create(lake, {"dt": [today]}, **settings)
    add(lake, "10:00", dt=[today])
    assert published(lake, "23:00") == at("00:00")
    add(lake, "23:30", dt=[today])
    with clock("23:31"):
        assert publish(lake.catalog, ORDERS).state is State.ADVANCING
    add(lake, "2026-03-02T00:10", dt=[tomorrow])
    assert published(lake, "2026-03-02T00:11") == at("2026-03-02")

    add(lake, "2026-03-02T05:00", dt=[today, tomorrow, today])
    [late] = find_late(lake.catalog, ORDERS).partitions
    assert (late.start, late.end, late.late_rows) == (at("00:00"), at("2026-03-02"), 2)


def test_days_are_those_of_the_event_time_zone_even_when_boundaries_are_not(lake):
    days = [date(2026, 3, 8), date(2026, 3, 9)]
    create(lake, {"dt": days}, event_time_timezone="America/New_York", granularity="1d", idle_timeout="1h")
    add(lake, "2026-03-08T12:00", dt=days[:1])
    assert published(lake, "2026-03-09T03:00") == at("2026-03-08T05:00")
    add(lake, "2026-03-09T04:10", dt=days[1:])
    assert published(lake, "2026-03-09T04:11") == at("2026-03-09T04:00")


def test_tomorrows_date_is_future(lake):
    create(lake, {"dt": [date(2026, 3, 2)]})
    add(lake, "22:00", dt=[date(2026, 3, 2)])
    assert published(lake, "22:01") is None


def test_ignoring_half_a_day_does_not_pass_over_the_rest(lake):
    days = [date(2026, 3, 1), date(2026, 3, 2)]
    create(lake, {"dt": days}, ignore_before="2026-03-01T12:00")
    add(lake, "2026-03-02T01:00", dt=days)
    assert published(lake, "2026-03-02T01:01") == at("00:00")


def test_a_pattern_that_does_not_fit_changes_nothing(lake):
    values = {"dt": ["2026-03-01", "2026-02-28"]}
    create(lake, values, event_time_column=None, window_commits=None)
    add(lake, "10:00", **values)
    before = lake.metadata_location()
    for pattern in ("%Y%m%d", "%Y-%d-%m"):
        with pytest.raises(ConfigurationError, match="does not fit"):
            configure(lake.catalog, ORDERS, {"event_time_column": "dt", "event_time_format": pattern})
    with pytest.raises(ConfigurationError, match="a whole day"):
        settings = {"event_time_column": "dt", "completeness": "99%"}
        configure(lake.catalog, ORDERS, settings)
    assert lake.metadata_location() == before


def test_a_stamping_writer_stamps_the_periods_starts(lake):
    values = {"dt": ["2026-03-01"] * 2, "hr": [10, 9]}
    create(lake, values, **DT_HR)
    with clock("10:20"):
        result = append(lake.load(), pa.table(values), publish=True)
    assert result.watermark.time == at("09:00")
    assert int(lake.load().current_snapshot().summary[stamps.MAX]) == at("10:00").timestamp() * 1000
