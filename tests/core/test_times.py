from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pendulum
import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.times import (
    iso,
    parse_duration,
    parse_instant,
    parse_zone,
    show_duration,
    show_time,
)

PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    "typed",
    [
        "2026-03-01 11:00",
        "2026-03-01T10:00Z",
        "2026-03-01T12:00:00+02:00",
        " 2026-03-01t10:00:00.000z\n",
        "2026-03-01 10:00:00 UTC",
        "2026-03-01 05:00:00 -0500",
        "2026-03-01\u00a011:00",
        "2026/03/01 11:00",
        "20260301T110000",
        datetime(2026, 3, 1, 10, tzinfo=UTC),
        pendulum.datetime(2026, 3, 1, 19, tz="Asia/Tokyo"),
        pendulum.naive(2026, 3, 1, 11),
    ],
)
def test_spellings_of_one_instant(typed):
    assert iso(parse_instant(typed, PARIS)) == "2026-03-01T10:00:00Z"


def test_a_date_is_its_midnight_and_a_fraction_rounds_up():
    assert iso(parse_instant(date(2026, 3, 1), PARIS)) == "2026-02-28T23:00:00Z"
    assert iso(parse_instant("2026-03-01T10:00:00.000001Z")) == "2026-03-01T10:00:00.001Z"


@pytest.mark.parametrize(
    "typed", ["03/01/2026", "1.3.26 10:00", "2026-10-25 02:30", "2026-03-29 02:30", "2026-03-01 10-15"]
)
def test_ambiguous_times_are_refused(typed):
    with pytest.raises(ConfigurationError, match="ambiguous"):
        parse_instant(typed, PARIS)


@pytest.mark.parametrize(
    "typed",
    ["", "None", "10:00", "2026-13-01", "2026-03-01+02:00", "1772359200", 20260301, "2026-03-01 10:00 EST"],
)
def test_other_text_is_refused(typed):
    with pytest.raises(ConfigurationError, match="ISO-8601"):
        parse_instant(typed)


@pytest.mark.parametrize("time", ["10.30", "10:30.5", "12:20:00.000000 AM +00:00", "10:20:00.000000 MEZ"])
def test_what_python_would_misread_is_refused(time):
    with pytest.raises(ConfigurationError, match="ISO-8601"):
        parse_instant(f"2026-03-01 {time}")


@pytest.mark.parametrize(
    "typed",
    ["1h", "1 h", "60min", "PT1H", "hourly", " 1 HOUR ", "3600s", "0.5h 30m", "pt60m", timedelta(hours=1)],
)
def test_spellings_of_one_hour(typed):
    assert parse_duration(typed) == 3_600_000


@pytest.mark.parametrize("typed", ["60", "", "-1h", "P1M", "1,5h", "1 month", "P", timedelta(hours=-1)])
def test_other_durations_are_refused(typed):
    with pytest.raises(ConfigurationError, match="such as 30s"):
        parse_duration(typed)


def test_zones():
    assert parse_zone(" europe/paris ") == PARIS
    assert parse_zone("UTC+5:30").utcoffset(None) == timedelta(hours=5, minutes=30)
    for typed in ("../etc/passwd", "localtime", "IST", ""):
        with pytest.raises(ConfigurationError, match="not a known time zone"):
            parse_zone(typed)


def test_showing():
    assert show_duration(78 * 60_000) == "1 h 18 min"
    assert show_time(parse_instant("2026-03-01T10:59:59.999Z")) == "2026-03-01 10:59:59.999 UTC"
    assert show_time(2**63 - 1) == f"{2**63 - 1} ms from 1970"
