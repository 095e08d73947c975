"""Flink's Paimon sink, fed by a source with a `WATERMARK` clause."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.model.times import to_millis
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from demo.processes import wait_until
from tests.engines.flink_paimon import INSERT, TABLE
from tests.engines.sensing import paimon_released
from tests.support.lake import at


@pytest.mark.parametrize("keyed", [True, False], ids=["primary-key", "append"])
def test_the_watermark_is_the_system_tables_through_compaction_and_rollback(orders, keyed):
    orders.start({"compaction.min.file-num": 2, "write-only": True}, keyed=keyed)
    orders.commit("09:15", "09:40", "09:05")
    orders.assert_same_as_system_table("09:05")
    early = max(orders.system_table())

    orders.commit("11:09:59.998", "11:30", "10:20")
    assert paimon_released() == "10:00"
    orders.commit("11:09:59.999", "11:45")
    orders.commit("11:09:59.999", "11:45")
    orders.commit("11:11", "11:50")
    orders.assert_same_as_system_table("11:01")
    assert paimon_released() == "11:00"

    orders.flink.sql("CALL paimon.sys.compact(`table` => 'lake.orders')")
    assert max(orders.system_table().items())[1][0] == "COMPACT"
    orders.assert_same_as_system_table("11:01")

    orders.job.cancel()
    orders.flink.sql(f"CALL paimon.sys.rollback_to(`table` => 'lake.orders', snapshot_id => {early})")
    orders.assert_same_as_system_table("09:05")
    assert paimon_released() == "09:00"

    # The new job's snapshots take the ids of those that were rolled back.
    orders.job = orders.flink.stream(INSERT)
    orders.commit("12:20", "12:30")
    orders.assert_same_as_system_table("12:10")


def test_truncation_voids_the_watermark_that_later_commits_inherit(orders):
    orders.start()
    orders.commit("10:30", "10:40")
    orders.job.cancel()
    orders.flink.sql(f"TRUNCATE TABLE {TABLE}")
    orders.flink.sql(f"INSERT INTO {TABLE} VALUES (99, CURRENT_TIMESTAMP, 'batch')")
    assert max(orders.system_table().items())[1][1] == to_millis(at("10:20"))
    assert paimon_released() is None


def test_an_hour_closes_one_millisecond_before_its_end(orders):
    orders.start(watermark="ts")
    orders.commit("10:59:59.999", "11:30")
    assert paimon_released() == "11:00"


def test_one_millisecond_less_leaves_it_open(orders):
    orders.start(watermark="ts")
    orders.commit("10:59:59.998", "11:30")
    assert paimon_released() == "10:00"


def test_there_is_no_watermark_until_every_subtask_has_one(orders):
    orders.start()
    orders.commit("10:30")
    assert {value for _, value in orders.system_table().values()} == {-(2**63)}
    assert PaimonWatermarkHook().get_watermark("lake.orders") is None


def test_batch_writes_and_the_end_of_input_release_nothing_more(orders):
    orders.start()
    # The same in both subtasks, as the one that ends first stops holding the other back.
    orders.commit("10:30", "10:30")
    orders.job.end_input()
    orders.flink.sql(f"INSERT INTO {TABLE} VALUES (99, CURRENT_TIMESTAMP, 'batch')")
    orders.assert_same_as_system_table("10:20")

    hint = f"/*+ OPTIONS('end-input.watermark' = '{2**63 - 1}') */"
    orders.flink.sql(f"INSERT INTO {TABLE} {hint} VALUES (100, CURRENT_TIMESTAMP, 'batch')")
    assert max(orders.system_table().items())[1][1] == 2**63 - 1
    assert paimon_released() == "10:00"
    assert paimon_released(release_on_end_of_input=True) == "23:00"


def test_a_row_time_without_a_zone_is_local_time(orders):
    orders.flink.zone = "Asia/Shanghai"
    orders.start(time_type="TIMESTAMP(3)")
    orders.commit("10:09:59.999", "10:30")
    assert PaimonWatermarkHook().get_watermark("lake.orders", timezone="Asia/Shanghai").time == at("02:00")

    local_now = datetime.now(ZoneInfo("Asia/Shanghai")).replace(tzinfo=None).isoformat()
    orders.commit(local_now, local_now)
    with pytest.raises(WatermarkError, match="timezone"):
        PaimonWatermarkHook().get_watermark("lake.orders")


@pytest.mark.parametrize(
    ("zone", "time_type", "options", "target", "tag"),
    [
        pytest.param("UTC", "TIMESTAMP_LTZ(3)", {}, "11:00", "2026-03-01 10", id="utc"),
        pytest.param("Asia/Shanghai", "TIMESTAMP(3)", {}, "03:00", "2026-03-01 10", id="local-row-time"),
        pytest.param(
            "UTC",
            "TIMESTAMP_LTZ(3)",
            {"sink.watermark-time-zone": "Asia/Shanghai", "tag.period-formatter": "without_dashes"},
            "11:00",
            "20260301 18",
            id="tags-in-another-zone",
        ),
    ],
)
def test_a_sensor_waits_for_the_tag_of_its_hour(orders, zone, time_type, options, target, tag):
    tagging = {"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"}
    orders.start({**tagging, "tag.creation-delay": "15 min", **options}, time_type=time_type)
    sensor = PaimonWatermarkSensor(
        task_id="wait", table="lake.orders", target_time=at(target), timezone=zone, wait_for_tag=True
    )
    orders.commit("10:30", "10:40")
    orders.commit("11:15", "11:20", "10:55")
    assert paimon_released(timezone=zone) == target
    assert not sensor.poke({})

    orders.commit("11:30", "11:40")
    result = sensor.poke({}).xcom_value
    tags = orders.flink.sql("SELECT tag_name, snapshot_id FROM paimon.lake.`orders$tags`")
    assert result["tag"] == tag
    assert [tag, str(result["snapshot_id"])] in tags
    assert not orders.missing(at("11:00"), {"scan.tag-name": tag})


def test_the_first_snapshot_past_a_target(orders):
    orders.start()
    for hour in range(8, 13):
        orders.commit(f"{hour:02d}:30", f"{hour:02d}:40")
    sensor = PaimonWatermarkSensor(
        task_id="wait", table="lake.orders", target_time=at("10:00"), first_snapshot=True
    )
    past = [id_ for id_, (_, value) in orders.system_table().items() if value >= to_millis(at("10:00"))]
    assert sensor.poke({}).xcom_value["snapshot_id"] == min(past)


def test_a_consumers_watermark_is_that_of_what_it_has_read(orders):
    orders.start({"consumer.expiration-time": "1 d", "continuous.discovery-interval": "200 ms"}, keyed=False)
    orders.commit("09:30", "09:40")
    assert paimon_released(consumer_id="billing") is None

    def consume(hour):
        reader = orders.flink.stream(
            f"INSERT INTO nowhere SELECT id FROM {TABLE} /*+ OPTIONS('consumer-id' = 'billing') */"
        )
        wait_until(lambda: reader.checkpoint() and paimon_released(consumer_id="billing") == hour, hour)
        reader.cancel()

    orders.flink.define("CREATE TEMPORARY TABLE nowhere (id BIGINT) WITH ('connector' = 'blackhole')")
    consume("09:00")
    orders.commit("11:30", "11:40")
    assert (paimon_released(), paimon_released(consumer_id="billing")) == ("11:00", "09:00")
    [[unread]] = orders.flink.sql("SELECT next_snapshot_id FROM paimon.lake.`orders$consumers`")
    assert (
        PaimonWatermarkHook().get_watermark("lake.orders", consumer_id="billing").snapshot_id
        == int(unread) - 1
    )
    consume("11:00")


def test_a_branch_has_its_own_watermark(orders):
    orders.start()
    orders.commit("09:30", "09:40")
    orders.flink.sql("CALL paimon.sys.create_tag(`table` => 'lake.orders', tag => 'fork')")
    orders.flink.sql(
        "CALL paimon.sys.create_branch(`table` => 'lake.orders', branch => 'audit', tag => 'fork')"
    )
    orders.commit("11:30", "11:40")
    assert (paimon_released(), paimon_released(branch="audit")) == ("11:00", "09:00")


DELETION_VECTORS = {"deletion-vectors.enabled": True}


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(DELETION_VECTORS, id="deletion-vectors"),
        pytest.param({"merge-engine": "first-row"}, id="first-row"),
        pytest.param({"bucket": -2}, id="postponed-buckets"),
    ],
)
def test_rows_that_only_compaction_reveals_hold_the_watermark(orders, options):
    orders.start({**options, "write-only": True})
    orders.commit("09:30", "09:40")
    orders.commit("10:30", "10:40")
    # Paimon's own watermark has passed 10:00, and yet a batch read returns none of the rows before it.
    assert max(orders.system_table().items())[1][1] == to_millis(at("10:20"))
    assert orders.missing(at("10:00")) == {0, 1}
    assert paimon_released() is None
    assert "compact" in PaimonWatermarkHook().get_status("lake.orders").reason

    orders.flink.sql("CALL paimon.sys.compact(`table` => 'lake.orders')")
    assert paimon_released() == "10:00"
    assert not orders.missing(at("10:00"))

    orders.commit("11:30", "11:40", "10:50")
    assert orders.missing(at("11:00")) == {6}
    assert paimon_released() == "10:00"


@pytest.mark.parametrize("wait", [True, False], ids=["compacting-at-once", "compacting-behind"])
def test_a_deletion_vector_table_is_never_ahead_of_its_batch_reads(orders, wait):
    """Without `lookup-wait`, even a COMPACT snapshot carries a watermark whose rows are still hidden."""
    orders.start({**DELETION_VECTORS, "lookup-wait": wait})
    hook, seen = PaimonWatermarkHook(), set()
    for hour in range(8, 13):
        orders.commit(f"{hour:02d}:30", f"{hour:02d}:40", f"{hour:02d}:05")
    orders.job.end_input()
    assert paimon_released() == "12:00"

    # Rolling back one snapshot at a time shows us every state that a sensor could have met.
    for snapshot_id in sorted(orders.system_table(), reverse=True)[1:]:
        orders.flink.sql(
            f"CALL paimon.sys.rollback_to(`table` => 'lake.orders', snapshot_id => {snapshot_id})"
        )
        if watermark := hook.get_watermark("lake.orders"):
            assert not orders.missing(watermark.time, {"scan.snapshot-id": watermark.snapshot_id})
        seen.add(watermark and watermark.time)
    assert None in seen
    # Without the wait, Paimon decides when compactions land.
    assert len(seen) == 6 or not wait


def test_the_tag_of_a_deletion_vector_table_holds_the_whole_hour(orders):
    """Paimon tags the commit that closes an hour, which comes before the compaction that reveals its rows."""
    orders.start({**DELETION_VECTORS, "tag.automatic-creation": "watermark", "tag.creation-period": "hourly"})
    sensor = PaimonWatermarkSensor(
        task_id="wait", table="lake.orders", target_time=at("11:00"), wait_for_tag=True
    )
    orders.commit("10:30", "10:40")
    orders.commit("11:30", "11:40", "10:50")
    assert orders.missing(at("11:00"), {"scan.tag-name": "2026-03-01 10"}) == {4}
    assert not sensor.poke({})

    orders.commit("12:30", "12:40")
    assert not orders.missing(at("11:00"), {"scan.tag-name": sensor.poke({}).xcom_value["tag"]})
