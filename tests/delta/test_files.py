import json
import shutil
from datetime import date, datetime
from pathlib import Path

import pyarrow as pa
import pytest

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.log import Bounds, FieldType
from tests.support.lake import at, rows


def ms(text):
    return round(at(text).timestamp() * 1000)


def read(log, name):
    """The bounds and the values of a column in the head's one file."""
    [field] = [field for field in log.fields() if field.name == name]
    [file] = log.files(log.head, [field])
    return file.bounds[field.id], [v for [values] in log.scan(file, [field]) for v in values.to_pylist()]


EVERY_TYPE = {
    "instant": (at("10:59:59.999999"), FieldType.INSTANT, ms("10:59:59.999")),
    "wall": (datetime.fromisoformat("2026-03-01 10:00"), FieldType.TIMESTAMP, ms("10:00")),
    "day": (date(1970, 1, 11), FieldType.DATE, 10),
    "number": (2**60 + 1, FieldType.INTEGER, 2**60 + 1),
    "text": ("a b/%20é", FieldType.TEXT, "a b/%20é"),
}


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize("mode", ["none", "name", "id"])
def test_bounds_and_values(delta, load, partitioned, mode):
    columns = {name: [value] for name, (value, _, _) in EVERY_TYPE.items()}
    delta.append(
        pa.table({**columns, "event": [{"at": at("09:00")}], "tags": [["x"]]}),
        partition_by=list(columns) if partitioned else None,
        configuration={"delta.columnMapping.mode": mode},
    )
    log = load()
    types = {field.name: field.type for field in log.fields()}
    assert (types["tags"], types["event"]) == (FieldType.OTHER, FieldType.OTHER)
    for name, (value, kind, bound) in EVERY_TYPE.items():
        if partitioned and name == "instant":
            value = at("10:59:59.999")
        assert (types[name], *read(log, name)) == (kind, Bounds(bound, bound, 0), [value])
    assert read(log, "event.at") == (Bounds(ms("09:00"), ms("09:00"), 0), [at("09:00")])


def test_a_null_partition(delta, load):
    delta.append((None, "10:00"), (None, "10:01"), partition_by=["shard"])
    assert read(load(), "shard") == (Bounds(None, None, 2), [None, None])


@pytest.mark.parametrize(
    ("stats", "bounds"),
    [
        (None, Bounds()),
        ("{", Bounds()),
        ('{"numRecords": 1}', Bounds()),
        ('{"minValues": {"ts": 5}, "maxValues": {"ts": "soon"}, "nullCount": {"ts": 0}}', Bounds(nulls=0)),
        (
            '{"minValues": {"ts": "2026-03-01T02:00:00-08:00"}, "maxValues": {"ts": "2026-03-01T10:00Z"}}',
            Bounds(ms("10:00"), ms("10:00")),
        ),
    ],
)
def test_statistics_are_optional(delta, load, stats, bounds):
    delta.append("10:00")
    with delta.edit(0) as actions:
        actions[-1]["add"]["stats"] = stats
    assert read(load(), "ts") == (bounds, [at("10:00")])


def test_text_that_may_have_been_cut_is_no_bound(delta, load):
    delta.append("10:00", shard="x" * 32)
    assert read(load(), "shard")[0] == Bounds(nulls=0)
    delta.append(("a", "10:00"), ("b", "10:00"))
    assert read(load(), "shard")[0] == Bounds(nulls=0)


def test_a_renamed_column_keeps_its_id(delta, load):
    delta.append("10:00")
    before = load()
    metadata = delta.action(0, "metaData")
    schema = json.loads(metadata["schemaString"])
    for number, field in enumerate(schema["fields"]):
        field["metadata"] = {
            "delta.columnMapping.id": number,
            "delta.columnMapping.physicalName": field["name"],
        }
    schema["fields"][1]["name"] = "event_time"
    mapped = {"schemaString": json.dumps(schema), "configuration": {"delta.columnMapping.mode": "name"}}
    delta.commit({"metaData": metadata | mapped}, {"add": delta.action(0, "add")})
    assert [field.id for field in load().fields()] == [field.id for field in before.fields()]
    assert read(load(), "event_time") == read(before, "ts")


def test_a_file_from_before_a_column_was_added(delta, load):
    delta.append(rows("10:00").drop_columns("shard"))
    delta.append("11:00", schema_mode="merge")
    log = load()
    [file] = log.files(list(log.entries())[-1], log.fields())
    assert [values.to_pylist() for values in next(log.scan(file, log.fields()))] == [
        [0],
        [at("10:00")],
        [None],
    ]


def test_a_file_outside_the_table(delta, load, tmp_path):
    delta.append("10:00")
    moved = tmp_path / "the source" / "a file.parquet"
    moved.parent.mkdir()
    with delta.edit(0) as actions:
        shutil.move(delta.directory / actions[-1]["add"]["path"], moved)
        actions[-1]["add"]["path"] = moved.as_uri()
    assert read(load(), "ts")[1] == [at("10:00")]


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("PAR1")])
def test_a_damaged_data_file_is_named(delta, load, damage):
    delta.append("10:00")
    damage(file := delta.directory / delta.action(0, "add")["path"])
    with pytest.raises(MalformedStateError, match=str(file)):
        read(load(), "ts")
