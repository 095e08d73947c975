"""Metadata files that pyiceberg cannot read by itself, on each kind of catalog."""

import gzip
import json
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from moto import mock_aws

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from tests.support.iceberg import ORDERS, publish
from tests.support.lake import at
from tests.support.servers import Metastore, serving

NESTED = {"type": "list", "element-id": 90, "element": "variant", "element-required": True}
TYPES = ["variant", "geometry(srid:4326)", "geography(srid:4269, karney)", "vector(3)", NESTED]


def current_file(lake):
    return Path(urlsplit(lake.metadata_location()).path)


def point_to(lake, path):
    with lake.catalog.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE iceberg_tables SET metadata_location = ?", (path.as_uri(),))


def add_oddities(lake, version=3):
    """All that pyiceberg would refuse, drop or rewrite. Returns the metadata."""
    fields = json.loads(current_file(lake).read_text())
    head = fields["snapshots"][-1]
    fields |= {"format-version": version, "next-row-id": 0, "last-column-id": 90, "from-the-future": [1, {}]}
    fields["schemas"][0]["fields"] += [
        {"id": 50 + n, "name": f"c{n}", "type": kind, "required": n == 0} for n, kind in enumerate(TYPES)
    ]
    fields["schemas"][0]["fields"][0] |= {"write-default": "no number", "collation": "é"}
    zorder = {"source-ids": [1, 3], "transform": "zorder[2]"}
    fields["partition-specs"].append({"spec-id": 1, "fields": [{**zorder, "field-id": 1000, "name": "z"}]})
    fields["sort-orders"].append({"order-id": 1, "fields": [{**zorder, "direction": "inward"}]})
    blob = {"type": "presto-sum-data-size-bytes-v1", "snapshot-id": head["snapshot-id"], "fields": [3]}
    fields["statistics"] = [{"snapshot-id": head["snapshot-id"], "blob-metadata": [blob]}]
    fields["encryption-keys"] = [{"key-id": "a", "encrypted-key-metadata": "AA=="}]
    fields["properties"] |= {"a-number": 1, "a-boolean": True}
    fields["refs"]["theirs"] = {"snapshot-id": head["snapshot-id"], "type": "tag", "owner": "audit"}
    head["summary"] |= {"added-records": 1, "engine": None}
    head["key-id"] = "a"
    fields["snapshots"].append({"snapshot-id": 7, "timestamp-ms": 7, "summary": {"operation": "vacuum"}})
    current_file(lake).write_text(json.dumps(fields))
    return fields


def compress(lake, suffix):
    old = current_file(lake)
    new = old.with_name(old.name.replace(".metadata.json", suffix))
    new.write_bytes(gzip.compress(old.read_bytes()))
    point_to(lake, new)


@pytest.fixture
def connect(lake, monkeypatch, request):
    """Returns a hook for the published table of `lake`, as it is now, through that kind of catalog."""
    lake.create()
    publish(lake, "10:20")
    stack = ExitStack()

    def connect(kind):
        if kind == "sql":
            return IcebergWatermarkHook()
        if kind == "rest":
            request.getfixturevalue("rest")
            return IcebergWatermarkHook("rest")
        extra = {"type": kind}
        if kind == "hive":
            extra["uri"] = f"thrift://127.0.0.1:{stack.enter_context(serving(Metastore(lake)))}"
        monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps({"conn_type": "iceberg", "extra": extra}))
        hook = IcebergWatermarkHook("other")
        if kind == "glue":
            stack.enter_context(mock_aws())
            parameters = {"table_type": "ICEBERG", "metadata_location": current_file(lake).as_uri()}
            glue = hook.get_conn().glue
            glue.create_database(DatabaseInput={"Name": "lake"})
            glue.create_table(DatabaseName="lake", TableInput={"Name": "orders", "Parameters": parameters})
        return hook

    with stack:
        yield connect


@pytest.mark.parametrize("kind", ["sql", "rest", "glue", "hive"])
def test_what_we_do_not_need_in_the_metadata_stops_no_read(lake, connect, kind):
    lake.append("09:20", "11:20")
    add_oddities(lake)
    hook = connect(kind)
    assert hook.get_watermark(ORDERS).time == at("10:00")
    assert hook.get_late_data(ORDERS).late_rows == 1


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", ["sql", "glue"])
def test_our_commit_changes_only_our_keys(lake, connect, kind, version):
    def theirs(fields):
        properties = {k: v for k, v in fields["properties"].items() if not k.startswith("watermark.")}
        return {**fields, "properties": properties, "last-updated-ms": 0, "metadata-log": 0}

    lake.append("11:20")
    before, path = add_oddities(lake, version), current_file(lake)
    assert connect(kind).publish_watermark(ORDERS).watermark.time == at("11:00")

    after = json.loads(max(path.parent.glob("*.metadata.json")).read_text())
    assert theirs(after) == theirs(before)
    assert after["metadata-log"] == [
        *before["metadata-log"],
        {"metadata-file": path.as_uri(), "timestamp-ms": before["last-updated-ms"]},
    ]


def test_a_format_1_file_with_only_its_required_fields_takes_a_tag(lake, hook):
    lake.create(properties={"format-version": "1"}, tag_retention="1d")
    head = lake.append("10:20")
    fields = json.loads(current_file(lake).read_text())
    for key in ("refs", "schemas", "current-schema-id", "partition-specs", "snapshot-log", "metadata-log"):
        del fields[key]
    current_file(lake).write_text(json.dumps(fields))
    assert hook.publish_watermark(ORDERS).advanced
    refs = json.loads(current_file(lake).read_text())["refs"]
    assert {name: ref["snapshot-id"] for name, ref in refs.items()} == dict.fromkeys(
        ["main", "watermark-20260301T1000Z"], head
    )


def test_an_encrypted_table_is_not_written_to(lake, connect):
    lake.set(properties={"encryption.key-id": "a"})
    with pytest.raises(ConfigurationError, match=r"encrypted.*store=ledger"):
        connect("sql").reset_watermark(ORDERS, None)


@pytest.mark.parametrize("kind", ["sql", "rest"])
def test_deeply_nested_json_is_a_lasting_error_that_says_so(lake, connect, kind, monkeypatch):
    hook, path = connect(kind), current_file(lake)
    path.write_text(path.read_text().replace("{", '{"deep": "@",', 1))
    dumps, deep = json.dumps, "[" * 100_000 + "]" * 100_000
    if kind == "rest":
        monkeypatch.setattr(json, "dumps", lambda *args, **kw: dumps(*args, **kw).replace('"@"', deep))
    else:
        path.write_text(path.read_text().replace('"@"', deep))
    for read in (hook.get_status, hook.publish_watermark):
        with pytest.raises(MalformedStateError, match="nested too deeply"):
            read(ORDERS)


@pytest.mark.parametrize("kind", ["sql", "glue", "hive"])
@pytest.mark.parametrize("suffix", [".gz.metadata.json", ".metadata.json.gz"])
def test_compressed_metadata_is_read_under_either_name(lake, connect, kind, suffix):
    lake.append("11:20")
    compress(lake, suffix)
    hook = connect(kind)
    assert hook.get_watermark(ORDERS).time == at("10:00")
    if kind != "hive":  # This Metastore only reads.
        hook.publish_watermark(ORDERS)
        assert hook.get_watermark(ORDERS).time == at("11:00")


@pytest.mark.parametrize("suffix", [None, ".gz.metadata.json", ".metadata.json.gz"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:200], lambda data: b"", lambda data: b"[\xff]", lambda data: b"{}"]
)
def test_a_damaged_metadata_file_is_named(lake, connect, suffix, damage):
    if suffix:
        compress(lake, suffix)
    path, hook = current_file(lake), connect("sql")
    path.write_bytes(damage(path.read_bytes()))
    for read in (hook.get_status, hook.publish_watermark):
        with pytest.raises(MalformedStateError, match=f"{path.name} is damaged"):
            read(ORDERS)


@pytest.mark.usefixtures("quick_retries")
def test_a_lost_metadata_file_and_a_newer_format_are_named(lake, connect):
    path, hook = current_file(lake), connect("sql")
    add_oddities(lake, version=4)
    with pytest.raises(ConfigurationError, match=f"{path.name} has format version 4"):
        hook.get_status(ORDERS)
    path.unlink()
    with pytest.raises(UnavailableError, match=f"{path.name}, which does not exist"):
        hook.get_status(ORDERS)
