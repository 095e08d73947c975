from datetime import datetime
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import StringType, TimestamptzType

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from tests.support.iceberg import ORDERS, publish
from tests.support.lake import at, rows

NO_BOUNDS = {"write.metadata.metrics.default": "none"}
EPOCH = int(at("10:20").timestamp())
STAMP = {
    "watermark.event-time.column": "ts",
    "watermark.event-time.min": str(EPOCH * 1000),
    "watermark.event-time.max": str(EPOCH * 1000),
    "watermark.event-time.count": "1",
}


def remove(tmp_path, pattern):
    for path in tmp_path.rglob(pattern):
        path.unlink()


def naive(text):
    return datetime.fromisoformat(f"2026-03-01T{text}")


def test_a_stamp_needs_no_manifest(lake, tmp_path):
    lake.create()
    lake.append("10:20", summary=STAMP)
    remove(tmp_path, "*.avro")
    assert publish(lake).watermark.time == at("10:00")


def test_bounds_need_no_data_file(lake, tmp_path):
    lake.create()
    lake.append("10:20")
    remove(tmp_path, "*.parquet")
    assert publish(lake).watermark.time == at("10:00")


def test_an_unreadable_file_is_never_skipped(lake, tmp_path):
    lake.create(properties=NO_BOUNDS)
    lake.append("10:20")
    next(tmp_path.rglob("*.parquet")).write_text("not parquet")
    with pytest.raises(MalformedStateError, match=r"lake\.orders: The data file .*\.parquet"):
        publish(lake)
    remove(tmp_path, "*.parquet")
    with pytest.raises(MalformedStateError, match=r"\.parquet is missing"):
        publish(lake)


@pytest.mark.parametrize(
    "damage",
    [
        {"watermark.event-time.column": "created_at"},
        {"watermark.event-time.min": "soon"},
        {"watermark.event-time.max": "0"},
        {"watermark.event-time.count": "7"},
        {"watermark.event-time.reading": "us Asia/Shanghai"},
    ],
)
def test_a_stamp_that_cannot_be_right_gives_way_to_the_files(lake, damage):
    lake.create()
    assert publish(lake, "07:20", summary=STAMP | damage).watermark.time == at("07:00")


@pytest.mark.parametrize(("value", "unit"), [(str(EPOCH), "s"), ("2026-03-01T10:20Z", None)])
def test_a_sinks_own_summary_keys_can_be_mapped(lake, tmp_path, value, unit):
    lake.create(summary_min_key="sink.lo", summary_max_key="sink.hi", summary_unit=unit)
    lake.append("10:20", summary={"sink.lo": value, "sink.hi": value})
    remove(tmp_path, "*.avro")
    assert publish(lake).watermark.time == at("10:00")


def test_a_mapped_time_with_no_zone_is_in_the_event_time_zone(lake, tmp_path):
    data = pa.table({"ts": [naive("10:20")]})
    keys = {"summary_min_key": "sink.lo", "summary_max_key": "sink.hi"}
    table = lake.create(schema=data.schema, event_time_timezone="Europe/Paris", **keys)
    table.append(data, snapshot_properties=dict.fromkeys(keys.values(), "2026-03-01T10:20:00"))
    remove(tmp_path, "*.avro")
    assert publish(lake).watermark.time == at("09:00")


def test_merged_manifests_contribute_only_their_added_files(lake):
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "1"}
    lake.create(properties=merging)
    lake.append("07:20")
    lake.append("10:20")
    table = lake.load()
    assert len(table.current_snapshot().manifests(table.io)) == 1
    assert publish(lake).watermark.time == at("10:00")


COLUMNS = {
    "zoned": (pa.timestamp("us", "UTC"), [at("10:20"), at("11:20")], {"event_time_timezone": "Asia/Tokyo"}),
    "zoneless": (pa.timestamp("us"), [naive("10:20"), naive("11:20")], {}),
    "local": (pa.timestamp("us"), [naive("18:20"), naive("19:20")], {"event_time_timezone": "Asia/Shanghai"}),
    "offset": (pa.timestamp("us"), [naive("15:50"), naive("16:50")], {"event_time_timezone": "+05:30"}),
    "int32": (pa.int32(), [EPOCH, EPOCH + 3600], {"event_time_unit": "s"}),
    "s": (pa.int64(), [EPOCH, 2**63 - 1], {"event_time_unit": "seconds"}),
    "ms": (pa.int64(), [EPOCH * 10**3, (EPOCH + 3600) * 10**3], {"event_time_unit": "ms"}),
    "us": (pa.int64(), [EPOCH * 10**6, (EPOCH + 3600) * 10**6], {"event_time_unit": "us"}),
    "ns": (pa.int64(), [(EPOCH + 2400) * 10**9 - 1, (EPOCH + 3600) * 10**9], {"event_time_unit": "ns"}),
    # As text the second sorts lower, so bounds would give 11:00.
    "text": (pa.string(), ["2026-03-01T12:20:00+02:00", "2026-03-01T11:20:00Z"], {}),
    "local text": (
        pa.string(),
        ["2026-03-01 18:20:00", "2026-03-01 19:20"],
        {"event_time_timezone": "Asia/Shanghai"},
    ),
    "mixed text": (pa.string(), ["2026-03-01 10:59:59.999999999", "2026-03-01 11:20:00 UTC", ""], {}),
}


@pytest.mark.parametrize("how", ["bounds", "scan", "nested"])
@pytest.mark.parametrize("kind", COLUMNS)
def test_every_kind_of_event_time_column(lake, kind, how):
    arrow_type, values, settings = COLUMNS[kind]
    data = pa.table({"ts": pa.array([*values, None], arrow_type)})
    if how == "nested":
        struct = pa.struct([("other", pa.string()), ("ts", arrow_type)])
        data = pa.table({"meta": pa.array([*({"ts": value} for value in values), None], struct)})
    table = lake.create(
        schema=data.schema,
        event_time_column="meta.ts" if how == "nested" else "ts",
        properties=NO_BOUNDS if how == "scan" else {},
        **settings,
    )
    table.append(data)
    assert publish(lake).watermark.time == at("10:00")


@pytest.mark.parametrize("properties", [{}, NO_BOUNDS], ids=["bounds", "scan"])
def test_a_repeated_local_hour_is_read_as_the_earlier_one(lake, properties):
    data = pa.table({"ts": pa.array([datetime.fromisoformat("2025-11-02T01:30")], pa.timestamp("us"))})
    lake.create(schema=data.schema, event_time_timezone="America/New_York", properties=properties).append(
        data
    )
    assert publish(lake).watermark.time == at("2025-11-02T05:00")


@pytest.mark.parametrize("text", ["03/01/2026 10:20", "yesterday", "1772360400"])
def test_text_that_is_no_time_is_an_error(lake, text):
    data = pa.table({"ts": ["2026-03-01T10:20:00Z", text]})
    lake.create(schema=data.schema).append(data)
    with pytest.raises(ConfigurationError) as raised:
        publish(lake)
    assert all(part in str(raised.value) for part in (ORDERS, "'ts'", text, "ISO-8601"))


def test_other_column_types_are_refused(lake):
    data = pa.table({"ts": [True], "list": [[at("10:20")]]})
    lake.create(schema=data.schema)
    with pytest.raises(ConfigurationError, match="has type boolean"):
        publish(lake)
    lake.set(event_time_column="list.element")
    with pytest.raises(ConfigurationError, match="list or map"):
        publish(lake)


@pytest.mark.parametrize("properties", [{}, NO_BOUNDS], ids=["bounds", "scan"])
def test_the_column_is_followed_across_a_rename(lake, properties):
    lake.create(window_commits=2, properties=properties)
    lake.append("09:20")
    publish(lake, "10:20")
    lake.load().update_schema().rename_column("ts", "changed_at").commit()
    lake.load().update_schema().add_column("ts", TimestamptzType()).commit()

    new = rows("11:20").rename_columns(["id", "changed_at", "shard"])
    lake.load().append(new.append_column("ts", rows("03:00")["ts"]))

    assert publish(lake).watermark.time == at("10:00")


def test_files_from_before_the_column_existed_give_no_evidence(lake):
    lake.create(window_commits=2, event_time_column="changed_at").append(rows("10:20"))
    lake.load().update_schema().add_column("changed_at", TimestamptzType()).commit()
    lake.load().append(rows("10:20").append_column("changed_at", rows("11:20")["ts"]))
    assert "1 of the 2 commits" in publish(lake).reason


def test_imported_files_are_read_through_the_name_mapping(lake, tmp_path):
    pq.write_table(rows("10:20", "11:20"), tmp_path / "imported.parquet")
    lake.create(properties=NO_BOUNDS).add_files([str(tmp_path / "imported.parquet")])
    assert publish(lake).watermark.time == at("10:00")


def write_orc(path):
    field = pa.field("renamed", pa.timestamp("us", "UTC"), metadata={"iceberg.id": "2"})
    orc.write_table(pa.table([[at("10:20"), at("11:20")]], schema=pa.schema([field])), path)


def write_avro(path):
    kind = {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": True}
    fields = [{"name": "renamed", "type": ["null", kind], "field-id": 2}]
    with open(path, "wb") as stream:
        records = [{"renamed": at("10:20")}, {"renamed": at("11:20")}]
        fastavro.writer(stream, {"type": "record", "name": "row", "fields": fields}, records)


def add_file(lake, path, file_format, *, mapping=False, partition=()):
    """Commit a file of two rows with no bounds, as another engine might."""
    if mapping:
        names = lake.load().schema().name_mapping.model_dump_json()
        lake.set(properties={"schema.name-mapping.default": names})
    table = lake.load()
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=str(path),
        file_format=file_format,
        partition=Record(*partition),
        record_count=2,
        file_size_in_bytes=Path(path).stat().st_size,
    )
    file.spec_id = table.spec().spec_id
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


@pytest.mark.parametrize(
    ("file_format", "write"), [(FileFormat.ORC, write_orc), (FileFormat.AVRO, write_avro)]
)
def test_orc_and_avro_files_are_scanned(lake, tmp_path, file_format, write):
    write(str(tmp_path / "data"))
    lake.create()
    add_file(lake, tmp_path / "data", file_format)
    assert publish(lake).watermark.time == at("10:00")


@pytest.mark.parametrize("mapping", [True, False])
def test_an_imported_avro_file_is_never_read_as_empty(lake, tmp_path, mapping):
    time = {"name": "ts", "type": {"type": "long", "logicalType": "timestamp-micros"}}
    meta = {"name": "meta", "type": ["null", {"type": "record", "name": "meta", "fields": [time]}]}
    records = [{"meta": {"ts": at("07:20")}}, {"meta": None}]
    with open(tmp_path / "data", "wb") as stream:
        fastavro.writer(stream, {"type": "record", "name": "row", "fields": [meta]}, records)
    newer = pa.table({"meta": [{"ts": at("10:20")}]})
    lake.create(schema=newer.schema, event_time_column="meta.ts", window_commits=2).append(newer)
    add_file(lake, tmp_path / "data", FileFormat.AVRO, mapping=mapping)
    lake.load().append(newer)
    if mapping:
        assert publish(lake).watermark.time == at("07:00")
    else:
        with pytest.raises(MalformedStateError, match="no field ids"):
            publish(lake)


def test_an_int96_time_far_in_the_future_does_not_wrap_around(lake, tmp_path):
    pq.write_table(rows("10:20", "9999-12-31"), tmp_path / "data", use_deprecated_int96_timestamps=True)
    lake.create()
    add_file(lake, tmp_path / "data", FileFormat.PARQUET, mapping=True)
    assert publish(lake).watermark.time == at("10:00")


def test_dates_from_before_a_promotion_are_midnights(lake, tmp_path):
    pq.write_table(pa.table({"ts": [at("10:20").date()] * 2}), tmp_path / "data")
    lake.create(schema=pa.schema([("ts", pa.timestamp("us"))]))
    add_file(lake, tmp_path / "data", FileFormat.PARQUET, mapping=True)
    assert publish(lake).watermark.time == at("00:00")


def test_a_column_that_a_file_lacks_has_its_partitions_value(lake, tmp_path):
    pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "data")
    lake.create().update_spec().add_identity("ts").commit()
    add_file(lake, tmp_path / "data", FileFormat.PARQUET, mapping=True, partition=[EPOCH * 10**6])
    assert publish(lake).watermark.time == at("10:00")


def test_columns_added_later_have_their_defaults_in_older_files(lake):
    lake.create(event_time_column="changed_at", source_column="region").append(rows("10:20"))
    with lake.load().update_schema() as schema:
        schema.add_column("changed_at", TimestamptzType(), default_value=at("07:20").isoformat())
        schema.add_column("region", StringType(), default_value="eu")
    result = publish(lake)
    assert (result.watermark.time, [source[0] for source in result.sources]) == (at("07:00"), ["eu"])
