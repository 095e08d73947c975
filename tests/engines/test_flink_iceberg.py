"""Flink's stock Iceberg sink, with parallelism 2 and events out of order."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.times import to_millis
from demo.processes import wait_until
from tests.engines.jvm import jdbc_catalog, sql_options
from tests.engines.sensing import figures, findings_by_snapshot, iceberg_released
from tests.support.lake import at

TABLE = "iceberg_default.lake.orders"
INSERT = f"INSERT INTO {TABLE} SELECT * FROM feed"


@pytest.fixture(autouse=True)
def _catalog(flink, lake):
    flink.add_catalog("iceberg_default", {"type": "iceberg", **jdbc_catalog(lake)})


def create(flink, properties, upsert=False, time_type="TIMESTAMP_LTZ"):
    key = ", PRIMARY KEY (id) NOT ENFORCED" if upsert else ""
    options = {
        "watermark.event-time-column": "ts",
        "watermark.policy": "min",
        "write.upsert.enabled": upsert,
        **properties,
    }
    flink.add_feed(f"{time_type}(3)")
    flink.sql(
        f"CREATE TABLE {TABLE} (id BIGINT, ts {time_type}(6), shard STRING{key}) WITH {sql_options(options)}"
    )


def commit(job, lake, *rows):
    """Checkpoint `rows`, and return the id of the snapshot that the sink then commits."""
    job.feed(*rows)
    checkpoint = job.checkpoint().rpartition("-")[2]
    wanted = {"flink.job-id": job.id, "flink.max-committed-checkpoint-id": checkpoint}

    def committed():
        return [s for s in lake.load().snapshots() if all(s.summary[k] == v for k, v in wanted.items())]

    return wait_until(committed, f"the commit of checkpoint {checkpoint}", interval=0.05)[0].snapshot_id


def batch(number, upsert):
    """Half an hour of changes from 08:00 on, shuffled, and each up to ten minutes late."""
    chance = random.Random(number)
    end = at("08:30") + number * timedelta(minutes=30)
    times = [end - timedelta(milliseconds=chance.randrange(1, 40 * 60_000)) for _ in range(200)]
    keys = [chance.randrange(150) if upsert else 200 * number + n for n in range(200)]
    return [(n % 2, key, time.isoformat()) for n, (key, time) in enumerate(zip(keys, times, strict=True))]


def figures_of(rows):
    times = [to_millis(at(time)) for _, _, time in rows]
    return min(times), max(times), len(times)


@pytest.mark.parametrize(
    ("upsert", "properties"),
    [
        pytest.param(False, {}, id="append"),
        pytest.param(True, {}, id="upsert"),
        pytest.param(True, {"write.metadata.metrics.default": "none"}, id="upsert-without-bounds"),
        pytest.param(False, {"commit.manifest.min-count-to-merge": 2}, id="append-merging-manifests"),
    ],
)
def test_hours_are_released_through_a_restart_and_a_compaction(flink, lake, upsert, properties):
    create(flink, {"watermark.window-commits": 2, **properties}, upsert)
    hook, expected, released = IcebergWatermarkHook(), {}, []

    def step(job, number, rows=None):
        snapshot_id = commit(job, lake, *(batch(number, upsert) if rows is None else rows))
        expected[snapshot_id] = figures_of(batch(number, upsert))
        hook.publish_watermark("lake.orders")
        released.append(iceberg_released())

    job = flink.stream(INSERT)
    for number in range(4):
        step(job, number)

    # Rows that were read but never checkpointed are read again by the restored job.
    saved = job.checkpoint()
    job.feed(*batch(4, upsert))
    job.cancel()
    job = flink.stream(INSERT, restore=saved)
    step(job, 4, rows=[])

    flink.compact_iceberg("iceberg_default", "lake.orders")
    assert lake.load().current_snapshot().summary.operation.value == "replace"
    assert not hook.publish_watermark("lake.orders").advanced
    for number in range(5, 8):
        step(job, number)

    assert {id_: figures(f.evidence) for id_, f in findings_by_snapshot(lake.load()).items()} == expected
    # The window's oldest batch begins ten minutes before its half hour.
    assert released == [None, "07:00", "08:00", "08:00", "09:00", "09:00", "10:00", "10:00"]
    keys = {key for number in range(8) for _, key, _ in batch(number, upsert)}
    assert flink.sql(f"SELECT COUNT(*) FROM {TABLE}") == [[str(len(keys))]]


def test_the_job_keeps_committing_while_we_publish(flink, lake):
    create(flink, {"watermark.window-commits": 1, "watermark.granularity": "1min"})
    job = flink.stream(INSERT)
    stop, advances = threading.Event(), []

    def publish():
        hook = IcebergWatermarkHook()
        while not stop.is_set():
            advances.append(hook.publish_watermark("lake.orders").advanced)

    with ThreadPoolExecutor(1) as pool:
        publisher = pool.submit(publish)
        try:
            for minute in range(40):
                commit(job, lake, (0, minute, f"10:{minute:02d}:30"), (1, minute, f"10:{minute:02d}:10"))
        finally:
            stop.set()
        publisher.result()

    assert sum(advances) > 1
    assert IcebergWatermarkHook().publish_watermark("lake.orders").watermark.time == at("10:39")
    assert flink.sql(f"SELECT COUNT(*) FROM {TABLE}") == [["80"]]


def test_empty_commits_and_a_replay_from_the_start_change_nothing(flink, lake):
    create(flink, {"watermark.window-commits": 1, "flink.max-continuous-empty-commits": 1})
    hook, job = IcebergWatermarkHook(), flink.stream(INSERT)
    commit(job, lake, (0, 1, "08:10"))
    commit(job, lake, (0, 2, "11:20"), (1, 3, "11:05"))
    commit(job, lake)
    commit(job, lake)
    assert hook.publish_watermark("lake.orders").watermark.time == at("11:00")

    job.cancel()
    commit(flink.stream(INSERT), lake)
    location = lake.load().metadata_location
    assert not hook.publish_watermark("lake.orders").advanced
    assert lake.load().metadata_location == location
    assert iceberg_released() == "11:00"


@pytest.mark.parametrize("file_format", ["parquet", "orc", "avro"])
def test_a_stalled_shard_holds_the_table(flink, lake, file_format):
    settings = {"watermark.window-commits": 1, "watermark.source-column": "shard"}
    create(flink, {**settings, "write.format.default": file_format})
    hook, job = IcebergWatermarkHook(), flink.stream(INSERT)
    commit(job, lake, (0, 1, "09:10"), (1, 2, "09:20"))
    commit(job, lake, (0, 3, "12:10"))
    assert "shard-1" in hook.publish_watermark("lake.orders").reason
    assert iceberg_released() == "09:00"

    commit(job, lake, (1, 4, "11:40"))
    hook.publish_watermark("lake.orders")
    assert iceberg_released() == "11:00"


def test_a_column_without_a_zone_is_read_in_the_zone_given(flink, lake):
    settings = {"watermark.window-commits": 1, "watermark.event-time-timezone": "Asia/Shanghai"}
    create(flink, settings, time_type="TIMESTAMP")
    commit(flink.stream(INSERT), lake, (0, 1, "18:10"), (1, 2, "18:40"))
    IcebergWatermarkHook().publish_watermark("lake.orders")
    assert iceberg_released() == "10:00"
