"""Iceberg's Kafka Connect sink, on a topic of three partitions."""

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.store.setting_values import parse_foreign
from demo.processes import wait_until
from tests.engines.connect import kafka_broker, sunk_topic
from tests.engines.sensing import iceberg_released
from tests.support.lake import at

VALID_THROUGH = "kafka.connect.valid-through-ts"


def test_the_sensor_follows_the_slowest_partition(lake, tmp_path):
    lake.create(event_time_column=None, window_commits=None, read_from="kafka-connect")

    def total():
        snapshot = lake.load().current_snapshot()
        return int(snapshot.summary["total-records"]) if snapshot else 0

    def commit(times):
        """Have these records land in one commit, and return its valid-through time."""

        def landed_together():
            # The sink commits on its own timer, which may fall between two records: then send them again.
            goal = total() + len(times)
            topic.send(times)
            wait_until(lambda: total() == goal, "the sink to commit")
            summary = lake.load().current_snapshot().summary
            return int(summary["added-records"]) == len(times) and [summary[VALID_THROUGH]]

        return wait_until(landed_together, "one commit of all the records")[0]

    with kafka_broker(tmp_path) as broker:
        topic = sunk_topic(broker, lake, "lake.orders", partitions=3)
        assert commit({0: "09:10", 1: "09:30"}) is None
        assert iceberg_released() is None

        assert commit({0: "10:05", 1: "10:30", 2: "09:40"}) == "2026-03-01T09:40Z"
        assert iceberg_released() == "09:00"

        # Partition 2 falls silent, and then comes back an hour behind.
        assert commit({0: "11:05", 1: "11:30"}) is None
        assert iceberg_released() == "09:00"
        assert commit({0: "12:05", 1: "12:30", 2: "10:59:59.999"}) == "2026-03-01T10:59:59.999Z"
        assert iceberg_released() == "10:00"

        assert commit({0: "12:10", 1: "12:35", 2: "12:00"}) == "2026-03-01T12:00Z"
        closing = lake.load().current_snapshot().snapshot_id
        assert iceberg_released() == "12:00"

        # A straggler makes the sink's own value step back.
        assert commit({0: "12:15", 1: "12:40", 2: "08:20"}) == "2026-03-01T08:20Z"
        watermark = IcebergWatermarkHook().get_watermark("lake.orders")
        assert watermark.time == at("12:00")
        assert (
            parse_foreign("kafka-connect")
            .writer_of(lake.load().current_snapshot().summary.additional_properties)
            .startswith("control-iceberg.connect-")
        )
        assert watermark.snapshot_id in (closing, lake.load().current_snapshot().snapshot_id)
