from datetime import UTC
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from airflow_watermark.commits.columns import TimeColumn
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.log import Field, FieldType
from airflow_watermark.model.printed_times import parse_event_time
from airflow_watermark.model.time_formats import parse_time_format
from airflow_watermark.model.times import DAY, HOUR, MINUTE, iso


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-03-01T06:00:00.123456789Z", "06:00:00.123"),
        ("2026-03-01T06:00Z", "06:00:00"),
        ("2026-03-01T07:00+01:00[Europe/Paris]", "06:00:00"),
        ("2026-03-01T06:00:00.5Z[UTC]", "06:00:00.500"),
        ("2026-03-01T07:00:00[Europe/Paris]", "06:00:00"),
        ("2026-03-01 06:00:00.0", "06:00:00"),
        ("Sun Mar 01 06:00:00 UTC 2026", "06:00:00"),
        ("Sun Mar 01 07:00:00 CET 2026", "06:00:00"),
        ("Sun Mar 01 11:30:00 GMT+05:30 2026", "06:00:00"),
        ("Sun Mar  1 01:00:00 EST 2026", "06:00:00"),
        ("Sun Mar  1 06:00:00 2026", "06:00:00"),
        ("2026-03-01 06:00:00 +0000 UTC", "06:00:00"),
        ("2026-03-01 14:00:00.123456789 +0800 CST m=+0.000012345", "06:00:00.123"),
        ("2026-03-01 03:00:00 -0300 -03", "06:00:00"),
        ("2026-03-01T11:30:00.999999999+05:30", "06:00:00.999"),
        ("Sun, 01 Mar 2026 06:00:00 GMT", "06:00:00"),
        ("Sun, 1 Mar 2026 01:00:00 -0500", "06:00:00"),
    ],
)
def test_times_as_java_and_go_print_them(text, expected):
    assert iso(parse_event_time(text, UTC, what="x")) == f"2026-03-01T{expected}Z"
    column = TimeColumn("ts", Field(1, ("ts",), FieldType.TEXT, "string"), None, UTC)
    assert iso(column.to_millis(pa.array([text, None]))[0].as_py()) == f"2026-03-01T{expected}Z"


@pytest.mark.parametrize("name", ["CST", "IST", "BST", "XYZ"])
def test_an_abbreviation_with_several_meanings_is_an_error(name):
    with pytest.raises(ConfigurationError, match=f"{name} does not name one.*event-time-timezone"):
        parse_event_time(f"Sun Mar 01 06:00:00 {name} 2026", UTC, what="x")


@pytest.mark.parametrize(
    ("text", "zone", "expected"),
    [
        ("Sun Mar 01 06:00:00 CST 2026", "Asia/Shanghai", "2026-02-28T22:00:00Z"),
        ("Sun Nov 01 01:30:00 CDT 2026", "America/Chicago", "2026-11-01T06:30:00Z"),
        ("Sun Nov 01 01:30:00 CST 2026", "America/Chicago", "2026-11-01T07:30:00Z"),
    ],
)
def test_the_writers_zone_settles_an_abbreviation(text, zone, expected):
    assert iso(parse_event_time(text, ZoneInfo(zone), what="x")) == expected


@pytest.mark.parametrize(
    ("pattern", "text", "expected", "period"),
    [
        ("%Y-%m-%d-%H", "2026-03-01-06", "06:00:00", HOUR),
        ("%Y%m%d%H", "2026030106", "06:00:00", HOUR),
        ("%F %-H", "2026-03-01 6", "06:00:00", HOUR),
        ("%Y %m %d", "2026 3 1", "00:00:00", DAY),
        ("%Y%m%dT%H%M", "20260301T0615", "06:15:00", MINUTE),
        ("%d/%b/%Y:%T %z", "01/Mar/2026:07:00:01 +0100", "06:00:01", 0),
        ("%d.%m.%Y %T.%f", "01.03.2026 06:00:00.123456789", "06:00:00.123", 0),
    ],
)
def test_a_pattern_gives_the_start_of_its_period(pattern, text, expected, period):
    parsed = parse_time_format(pattern, what="x")
    assert (iso(parsed.read(text, UTC, what="x")), parsed.period) == (f"2026-03-01T{expected}Z", period)


@pytest.mark.parametrize("text", ["20261226", "202612266", "2026-12-26-06", "2026122624"])
def test_digits_are_never_split_by_guesswork(text):
    with pytest.raises(ConfigurationError, match=f"'{text}' does not fit .* such as '2026030106'"):
        parse_time_format("%Y%m%d%H", what="x").read(text, UTC, what="x")


@pytest.mark.parametrize(
    "pattern",
    ["yyyy-MM-dd", "%Y-%m", "%Y-%M-%d", "%m-%d %H", "%F %I", "%F %H:%m", "%F %T %Z", "%F %S", "%F %"],
)
def test_a_pattern_that_cannot_be_right_is_refused(pattern):
    with pytest.raises(ConfigurationError, match="Give a pattern such as"):
        parse_time_format(pattern, what="x")


def test_a_day_whose_midnight_is_skipped_begins_when_the_clocks_change():
    start = parse_time_format("%F", what="x").read("2026-09-06", ZoneInfo("America/Santiago"), what="x")
    assert iso(start) == "2026-09-06T04:00:00Z"
