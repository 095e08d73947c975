import pytest
from pyiceberg.types import TimestamptzType

from airflow_watermark.commits.stamps import Stamp, write_stamp
from airflow_watermark.model.times import to_millis
from tests.support.iceberg import publish
from tests.support.lake import at, rows


@pytest.mark.parametrize("dropped_later", [False, True])
def test_a_stamp_of_a_new_column_with_the_old_name_is_ignored(lake, dropped_later):
    """Spark and custom sinks know columns only by name."""
    lake.create()
    publish(lake, "08:10")
    lake.load().update_schema().rename_column("ts", "changed_at").commit()
    lake.load().update_schema().add_column("ts", TimestamptzType()).commit()

    new = rows("10:10").rename_columns(["id", "changed_at", "shard"]).append_column("ts", rows("20:00")["ts"])
    stamp = Stamp(column="ts", figures=(to_millis(at("20:00")), to_millis(at("20:00")), 1))
    lake.load().append(new, snapshot_properties=write_stamp(stamp))
    if dropped_later:
        lake.load().update_schema().delete_column("ts").commit()
    assert publish(lake).watermark.time == at("10:00")
