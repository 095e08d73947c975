"""Java's own parser reads every metadata file that our commits lead to."""

import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.times import DAY
from tests.engines.jvm import JavaError
from tests.support.engine import configure
from tests.support.iceberg import ORDERS
from tests.support.lake import at, clock


@pytest.fixture
def parse_all(java_library, lake):
    """Returns the age of each ref in the current file."""

    def parse_all():
        table = lake.load()
        for entry in table.metadata.metadata_log:
            java_library.call("parse", entry.metadata_file)
        return dict(java_library.call("parse", table.metadata_location))

    return parse_all


def create(lake, **arguments):
    with clock("11:00"):
        lake.create(**arguments)
    lake.append("10:20", committed="12:00")


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("ours", ["11:58", "12:00:05", "12:02", "2027-03-01"])
def test_whatever_the_publishers_clock_says(lake, hook, parse_all, version, ours):
    create(lake, properties={"format-version": version}, tag_retention="7d", source_column="shard")
    with clock(ours):
        assert hook.publish_watermark(ORDERS).advanced == (ours != "11:58")
        configure(lake.catalog, ORDERS, {"window-commits": 2})
        hook.reset_watermark(ORDERS, at("09:00"))
    lake.append("11:20", committed="12:00:10")
    lake.append("11:30", committed="12:00:20")
    assert "main" in parse_all()


@pytest.mark.parametrize("ours", ["11:58", "12:02"])
def test_the_same_clocks_break_the_table_with_a_plain_commit(lake, parse_all, ours):
    create(lake)
    with clock(ours):
        lake.set(window_commits=2)
    lake.append("11:20", committed="12:00:10")
    with pytest.raises(JavaError, match="Invalid update timestamp"):
        parse_all()


def test_the_longest_tag_retention(lake, hook, parse_all):
    create(lake)
    allowed, refused = 1, 999_999_999_999
    while refused - allowed > 1:
        days = (allowed + refused) // 2
        try:
            configure(lake.catalog, ORDERS, {"tag-retention": f"{days}d"}, dry_run=True)
            allowed = days
        except ConfigurationError:
            refused = days

    assert hook.publish_watermark(ORDERS, settings={"tag-retention": f"{allowed}d"}).advanced
    assert parse_all()["watermark-20260301T1000Z"] == str(10**15 + allowed * DAY)
