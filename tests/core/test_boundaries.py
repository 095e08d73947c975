from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.times import DAY, MINUTE, parse_instant

CHANGES = [
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("America/Havana", "2026-03-08"),  # Midnight is skipped.
    ("America/Havana", "2026-11-01"),  # Midnight comes twice.
    ("America/Santiago", "2026-04-05"),  # 23:00 comes twice.
    ("Australia/Lord_Howe", "2026-04-05"),  # By half an hour.
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Pacific/Apia", "2011-12-30"),  # A whole day is skipped.
    ("Asia/Kathmandu", "1969-12-31"),
]


def by_watching_the_clock(zone, minutes, start, end):
    """Minute by minute: the clock shows a multiple, or jumps forward over one."""

    def wall(time):
        moment = datetime.fromtimestamp(time / 1000, zone)
        return (time // MINUTE + int(moment.utcoffset().total_seconds()) // 60), moment.fold

    for time in range(start, end, MINUTE):
        (before, _), (now, repeated) = wall(time - MINUTE), wall(time)
        shows = now % minutes == 0 and not (repeated and minutes > 60)
        if shows or now // minutes > before // minutes:
            yield time


@pytest.mark.parametrize("minutes", [1, 30, 60, 120, 360, 1440])
@pytest.mark.parametrize(("name", "day"), CHANGES)
def test_boundaries_around_clock_changes(name, day, minutes):
    zone, middle = ZoneInfo(name), parse_instant(day)
    expected = list(by_watching_the_clock(zone, minutes, middle - DAY - DAY // 2, middle + 2 * DAY))
    boundaries = Boundaries(minutes * MINUTE, zone)

    assert list(boundaries.between(expected[0], expected[-1])) == expected[1:]
    assert [boundaries.floor(time) for time in expected] == expected
    assert [boundaries.floor(time - 1) for time in expected[1:]] == expected[:-1]
    assert [boundaries.ceil(time + 1) for time in expected[:-1]] == expected[1:]
