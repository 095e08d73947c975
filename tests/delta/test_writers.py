"""What Delta's writers do in the field, through the hook."""

import json
import os
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.formats.storage.base import LocalStorage
from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.sensors.delta import DeltaWatermarkSensor
from tests.support.lake import at, clock

pytestmark = pytest.mark.usefixtures("quick_retries", "supervisor", "ledger_file")


def publish(delta, **settings):
    settings = {"event-time-column": "ts", "window-commits": 1, **settings}
    return DeltaWatermarkHook().publish_watermark(delta.path, settings=settings)


def prove(delta, expected):
    """By counts, which read the list of live files once the commits are cleaned up."""
    settings = {"event-time-column": "ts"}
    with clock("11:05"):
        return DeltaWatermarkHook().publish_watermark(
            delta.path, settings=settings, expected_counts=lambda *_: expected
        )


def status(delta):
    return DeltaWatermarkHook().get_status(delta.path)


def releases(delta, time):
    return bool(DeltaWatermarkSensor(task_id="ready", table=delta.path, target_time=at(time)).poke({}))


@pytest.mark.parametrize("scanned", [False, True])
@pytest.mark.parametrize(
    ("value", "zone", "expected"),
    [
        ("2026-03-01 11:00:00", "Europe/Paris", "10:00"),
        ("2026-03-01 05:00:00.000001", "America/New_York", "10:00"),
        ("2026-03-01T11:00:00.000000Z", "Europe/Paris", "11:00"),
        ("2026-03-01 11:00:00", "UTC", "11:00"),
    ],
)
def test_a_timestamp_partition_value_is_in_its_writers_zone(delta, value, zone, expected, scanned):
    delta.append("10:00", partition_by=["ts"])
    with delta.edit(0) as actions:
        actions[-1]["add"] |= {"partitionValues": {"ts": value}, **({"stats": None} if scanned else {})}
    assert publish(delta, **{"event-time-timezone": zone}).watermark.time == at(expected)


@pytest.mark.parametrize(
    "kind",
    [
        {"type": "udt", "class": "org.apache.spark.ml.linalg.VectorUDT", "sqlType": {"type": "struct"}},
        {"type": "array", "elementType": {"type": "udt", "sqlType": "double"}, "containsNull": True},
        *("void", "interval day to second", "geometry(OGC:CRS84)", "varchar(10)", "time(6)"),
    ],
    ids=str,
)
def test_another_columns_type_does_not_matter(delta, kind):
    delta.append("10:10")
    with delta.edit(0) as actions:
        metadata = next(action["metaData"] for action in actions if "metaData" in action)
        schema = json.loads(metadata["schemaString"])
        schema["fields"].append({"name": "other", "type": kind, "nullable": True})
        metadata["schemaString"] = json.dumps(schema)
    assert publish(delta).watermark.time == at("10:00")


@pytest.mark.parametrize(
    "feature", ["geospatial", "geospatial-dev", "timestampNanos", "collations-preview", "rowTracking"]
)
def test_nor_does_a_feature_that_changes_no_file_or_time(delta, feature):
    delta.append("10:10")
    delta.commit({"protocol": {"minReaderVersion": 3, "readerFeatures": [feature]}})
    assert publish(delta).watermark.time == at("10:00")


@pytest.mark.parametrize("int96", [False, True])
def test_statistics_that_a_checkpoint_has_only_as_a_struct(delta, int96):
    delta.append("10:10", "10:20", committed="10:30")
    delta.commit(timestamp=int(at("10:40").timestamp() * 1000))
    delta.clean_up(before=1)
    checkpoint = pq.read_table(file := delta.file(1, "checkpoint.parquet"))
    forever = datetime(9999, 12, 31, tzinfo=UTC)
    low, high = ({"ts": at(time), "valid_to": forever, "blob": b"\xff"} for time in ("10:10", "10:20"))
    parsed = {"numRecords": 2, "minValues": low, "maxValues": high, "nullCount": {"ts": 0}}
    adds = [
        add and {"path": add["path"], "size": add["size"], "stats_parsed": parsed}
        for add in checkpoint["add"].to_pylist()
    ]
    pq.write_table(
        checkpoint.set_column(0, "add", pa.array(adds)),
        file,
        use_deprecated_int96_timestamps=int96,
        store_schema=False,
    )
    for data in delta.directory.glob("*.parquet"):
        data.unlink()
    assert prove(delta, 2).watermark.time == at("11:00")


@pytest.mark.parametrize("content", [b"", b"PAR1", None])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_checkpoint_that_cannot_be_read_gives_way_to_the_commits(delta, content, earlier):
    delta.append("10:10", committed="10:10")
    delta.append("10:20", committed="10:20")
    if earlier:
        delta.clean_up(before=1)
    delta.append("10:30", mode="overwrite", committed="10:30")
    delta.open().create_checkpoint()
    file = delta.file(2, "checkpoint.parquet")
    file.rename(
        delta.file(2, f"checkpoint.{2:010}.{3:010}.parquet")
    ) if content is None else file.write_bytes(content)
    assert "has 1 of 2" in prove(delta, 2).reason
    assert prove(delta, 1).watermark.time == at("11:00")


def test_a_missing_part_of_the_only_checkpoint_is_named(delta):
    delta.append("10:10")
    delta.append("10:20")
    delta.clean_up(before=1)
    file = delta.file(1, "checkpoint.parquet")
    pq.write_table(pq.read_table(file).slice(0, 0), delta.file(1, f"checkpoint.{1:010}.{2:010}.parquet"))
    file.unlink()
    with pytest.raises(MalformedStateError, match=rf"checkpoint\.{2:010}\.{2:010}\.parquet is missing"):
        publish(delta)


@pytest.mark.parametrize("read", range(1, 9))
def test_a_clean_up_in_the_middle_of_a_publish(delta, monkeypatch, read):
    for minute in range(6):
        delta.append(f"10:0{minute}", committed=f"10:0{minute}")
    delta.open().create_checkpoint()
    opened, count = LocalStorage._open, iter(range(1, 1000))

    def racing(storage, path, size):
        if path.endswith(".json") and next(count) == read:
            for version in range(4):
                delta.file(version).unlink()
        return opened(storage, path, size)

    monkeypatch.setattr(LocalStorage, "_open", racing)
    assert publish(delta, **{"window-commits": 2, "source-column": "shard"}).watermark.time == at("10:00")
    assert not delta.file(0).exists()


@pytest.mark.parametrize(
    "metrics", [{"numOutputRows": "7"}, {"num_added_rows": 7}, {"numOutputRows": "many"}, []]
)
def test_the_actions_decide_and_not_a_commits_metrics(delta, metrics):
    delta.append("09:10")
    delta.append("10:10")
    with delta.edit(1) as actions:
        actions[0]["commitInfo"]["operationMetrics"] = metrics
    assert publish(delta).watermark.time == at("10:00")


def test_deeply_nested_json(delta):
    deep = "[" * 100_000 + "]" * 100_000
    delta.append("10:10")
    with delta.edit(0) as actions:
        actions[-1]["add"]["stats"] = f'{{"minValues": {{"ts": {deep}}}}}'
    (delta.log / "_last_checkpoint").write_text(f'{{"a": {deep}}}')
    assert publish(delta).watermark.time == at("10:00")
    delta.commit({"metaData": delta.action(0, "metaData") | {"schemaString": deep}})
    with pytest.raises(MalformedStateError, match=r"schema in its log .* nested too deeply"):
        publish(delta)
    delta.file(1).write_text(f'{{"commitInfo": {{"a": {deep}}}}}')
    with pytest.raises(MalformedStateError, match=r"01\.json is damaged \(its JSON is nested too deeply"):
        publish(delta)


@pytest.mark.parametrize(("version", "kept"), [(0, False), (1, True), (2, True), (3, True)])
def test_a_restore_to_a_timestamp(delta, version, kept):
    delta.append("09:10")
    delta.append("10:10")
    publish(delta)
    delta.append("10:20")
    delta.open().optimize.compact()
    delta.append("10:30", mode="overwrite")
    for each in range(5):
        time = at(f"12:0{each}").timestamp()
        os.utime(delta.file(each), (time, time))
    delta.open().restore(at(f"12:0{version}:30"))
    assert "version" not in delta.action(5, "commitInfo")["operationParameters"]
    assert (releases(delta, "10:00"), publish(delta).state != "rolled back") == (kept, kept)


@pytest.mark.parametrize(("again", "kept"), [(1, True), (0, False)])
def test_a_second_restore_to_the_version_that_a_watermark_was_reset_on(delta, again, kept):
    for time in ("08:10", "09:10", "10:10"):
        delta.append(time)
    publish(delta)
    delta.open().restore(1)
    DeltaWatermarkHook().reset_watermark(delta.path, at("09:00"))
    delta.append("09:20")
    delta.open().restore(again)
    assert releases(delta, "09:00") is kept


@pytest.mark.parametrize("undone", [False, True])
def test_a_restore_that_was_cleaned_up_before_any_publisher_saw_it(delta, undone):
    for time in ("08:10", "10:10", "10:20"):
        delta.append(time)
    publish(delta)
    delta.open().restore(0) if undone else delta.compact_and_vacuum()
    for time in ("11:10", "11:20", "11:30"):
        delta.append(time)
    delta.clean_up(before=delta.version)
    assert (status(delta).state == "rolled back", publish(delta).state == "rolled back") == (undone, undone)


class TestSaveAsTable:
    def declare(self, delta, start, end):
        return DeltaWatermarkHook().declare_watermark(delta.path, at(end), start and at(start))

    def test_a_declared_table_is_released_by_each_runs_declaration(self, delta):
        delta.append("08:10")
        self.declare(delta, "08:00", "09:00")
        for hour in (9, 10, 10):  # The last is a rerun.
            version = delta.save_as_table(f"{hour:02}:10")
            assert not releases(delta, "09:00")
            result = self.declare(delta, f"{hour:02}:00", f"{hour + 1}:00")
            assert (result.watermark.time, result.watermark.snapshot_id) == (at(f"{hour + 1}:00"), version)
            assert releases(delta, f"{hour + 1}:00")
        assert not releases(delta, "10:00")
        self.declare(delta, None, "11:00")
        assert releases(delta, "10:00")

    def test_the_watermark_does_not_fall_to_an_older_runs(self, delta):
        delta.append("10:10")
        self.declare(delta, None, "11:00")
        delta.save_as_table("09:10")
        assert self.declare(delta, "09:00", "10:00").state == status(delta).state == "rolled back"
        delta.append("10:10")
        self.declare(delta, "10:00", "11:00")
        assert releases(delta, "10:00") and releases(delta, "11:00") and not releases(delta, "09:00")

    def test_a_declaration_does_not_end_a_restore(self, delta):
        delta.append("08:10")
        delta.append("09:10")
        self.declare(delta, None, "10:00")
        delta.open().restore(0)
        assert self.declare(delta, "10:00", "11:00").state == "rolled back"

    @pytest.mark.parametrize(("predicate", "kept"), [("shard = 'a'", True), (None, False)])
    def test_one_that_leaves_other_partitions_is_an_overwrite(self, delta, predicate, kept):
        delta.append(("a", "10:10"), ("b", "10:20"), partition_by=["shard"])
        publish(delta)
        delta.save_as_table("10:30", predicate=predicate)
        assert releases(delta, "10:00") is kept
