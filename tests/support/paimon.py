"""Paimon tables on disk, laid out as Paimon writes them, behind the `paimon_default` connection."""

import io
import json
import time
import uuid

import fastavro
import pyarrow as pa
import pytest
from pyarrow import orc, parquet

from airflow_watermark.formats.paimon.adapter import open_metastore
from airflow_watermark.formats.paimon.reader import PaimonReader
from airflow_watermark.model.tables import PaimonTable
from airflow_watermark.model.times import to_millis
from tests.support.lake import at

LONG_MIN, LONG_MAX = -(2**63), 2**63 - 1


def ms(text):
    """Epoch ms of `at(text)`. Numbers and None pass through."""
    return to_millis(at(text)) if isinstance(text, str) else text


class Paimon:
    """A warehouse. Watermarks are given as Paimon stores them: "10:59:59.999" closes 11:00."""

    def __init__(self, path, conn_id="paimon_default"):
        path.mkdir(parents=True, exist_ok=True)
        self.warehouse = path
        self.conn_id = conn_id
        self.options = {"warehouse": path.as_uri()}
        #: "orc", "parquet" or an Avro codec.
        self.manifest_format = "zstandard"
        self._manifests = {}

    @property
    def environment(self):
        connection = {"conn_type": "paimon", "extra": self.options}
        return {f"AIRFLOW_CONN_{self.conn_id.upper()}": json.dumps(connection)}

    def path(self, name="lake.orders", branch=None):
        database, table = name.split(".", 1)
        root = self.warehouse / f"{database}.db" / table
        return root / "branch" / f"branch-{branch}" if branch else root

    def create(
        self, name="lake.orders", options=None, primary_keys=(), branch=None, types=None, partition_keys=()
    ):
        """Write the next schema: a new table, or an ALTER TABLE of an old one."""
        schema_id = len(self._ids(name, branch, "schema"))
        types = types or {"id": "BIGINT NOT NULL", "ts": "TIMESTAMP(3) WITH LOCAL TIME ZONE"}
        schema = {
            "version": 3,
            "id": schema_id,
            "fields": [{"id": i, "name": n, "type": t} for i, (n, t) in enumerate(types.items())],
            "highestFieldId": len(types) - 1,
            "partitionKeys": list(partition_keys),
            "primaryKeys": list(primary_keys),
            "options": options or {},
            "timeMillis": int(time.time() * 1000),
        }
        self.write(f"schema/schema-{schema_id}", schema, name, branch)

    def commit(self, watermark=None, name="lake.orders", branch=None, committed=None, **fields):
        """Add a snapshot, creating the table if need be. Returns its id."""
        if not self._ids(name, branch, "schema"):
            self.create(name, branch=branch)
        ids = self._ids(name, branch, "snapshot")
        snapshot_id = max(ids, default=0) + 1
        fields = {"schemaId": max(self._ids(name, branch, "schema")), **fields}
        snapshot = snapshot_json(snapshot_id, watermark, committed, **fields)
        self.write(f"snapshot/snapshot-{snapshot_id}", snapshot, name, branch)
        self.write("snapshot/LATEST", snapshot_id, name, branch)
        if not ids:
            self.write("snapshot/EARLIEST", snapshot_id, name, branch)
        return snapshot_id

    def commit_files(self, watermark, add=(), remove=(), kind="APPEND", name="lake.orders", **fields):
        """A commit with real manifests. A file is `(name, level)` or `(name, level, bucket)`."""
        entries = [_entry(0, *file) for file in add] + [_entry(1, *file) for file in remove]
        return self.commit_entries(watermark, _MANIFEST, entries, name, commitKind=kind, **fields)

    def commit_entries(self, watermark, schema, entries, name, **fields):
        previous = self.newest(name)
        base = self._manifests.get((name, previous), [])
        removed = sum(entry["_KIND"] for entry in entries)
        summary = {
            "_FILE_NAME": self._write_manifest("manifest", schema, entries, name),
            "_NUM_ADDED_FILES": len(entries) - removed,
            "_NUM_DELETED_FILES": removed,
            "_MIN_BUCKET": min((entry["_BUCKET"] for entry in entries), default=None),
            "_MIN_LEVEL": min((entry["_FILE"]["_LEVEL"] for entry in entries), default=None),
        }
        delta = [summary] if entries else []
        self._manifests[name, previous + 1] = base + delta
        fields["baseManifestList"] = self._write_manifest("manifest-list", _MANIFEST_LIST, base, name)
        fields["deltaManifestList"] = self._write_manifest("manifest-list", _MANIFEST_LIST, delta, name)
        return self.commit(watermark, name, **fields)

    def merge_manifests(self, schema, entries, name):
        """The next commit starts from one manifest of these entries."""
        merged = {
            "_NUM_ADDED_FILES": len(entries),
            "_NUM_DELETED_FILES": 0,
            "_MIN_BUCKET": 0,
            "_MIN_LEVEL": 0,
        }
        merged["_FILE_NAME"] = self._write_manifest("manifest", schema, entries, name)
        self._manifests[name, self.newest(name)] = [merged]

    def newest(self, name="lake.orders"):
        return max(self._ids(name, None, "snapshot"), default=0)

    def reader(self, name="lake.orders", **options):
        """A reader that needs no Airflow. The options are `PaimonTable`'s."""
        catalog = open_metastore(self.options)
        return PaimonReader(catalog, PaimonTable(name, **options))

    def tag(self, tag, snapshot_id, name="lake.orders", branch=None):
        self.write(f"tag/tag-{tag}", self.snapshot(snapshot_id, name, branch), name, branch)

    def consume(self, consumer_id, next_snapshot, name="lake.orders", branch=None):
        self.write(f"consumer/consumer-{consumer_id}", {"nextSnapshot": next_snapshot}, name, branch)

    def expire(self, name="lake.orders", keep=1, branch=None):
        ids = self._ids(name, branch, "snapshot")
        self._delete(ids[:-keep], name, branch)
        self.write("snapshot/EARLIEST", ids[-keep], name, branch)

    def rollback(self, to, name="lake.orders", branch=None):
        self.write("snapshot/LATEST", to, name, branch)
        self._delete([i for i in reversed(self._ids(name, branch, "snapshot")) if i > to], name, branch)

    def snapshot(self, snapshot_id, name="lake.orders", branch=None):
        return json.loads((self.path(name, branch) / f"snapshot/snapshot-{snapshot_id}").read_text())

    def write(self, file, content, name="lake.orders", branch=None):
        """Replace one of the table's files atomically. Anything but text and bytes becomes JSON."""
        path = self.path(name, branch) / file
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        temporary = path.with_name(f".{path.name}.{uuid.uuid4()}.tmp")
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        temporary.replace(path)

    def _write_manifest(self, kind, schema, records, name):
        content, file = io.BytesIO(), f"{kind}-{uuid.uuid4()}-0"
        if library := {"orc": orc, "parquet": parquet}.get(self.manifest_format):
            library.write_table(pa.Table.from_pylist(records, pa.schema(_arrow(schema))), content)
        else:
            fastavro.writer(content, schema, records, codec=self.manifest_format)
        self.write(f"manifest/{file}", content.getvalue(), name)
        return file

    def _ids(self, name, branch, kind):
        files = (self.path(name, branch) / kind).glob(f"{kind}-*")
        return sorted(int(file.name.partition("-")[2]) for file in files)

    def _delete(self, ids, name, branch):
        for snapshot_id in ids:
            (self.path(name, branch) / f"snapshot/snapshot-{snapshot_id}").unlink()


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": t} for k, t in fields.items()]}


def _arrow(avro):
    if isinstance(avro, list):
        return _arrow(avro[1])
    if isinstance(avro, str):
        return {"int": pa.int32(), "long": pa.int64(), "bytes": pa.binary(), "string": pa.string()}[avro]
    if avro["type"] == "array":
        return pa.list_(_arrow(avro["items"]))
    return pa.struct([(field["name"], _arrow(field["type"])) for field in avro["fields"]])


# Of Paimon's manifest fields, those that bear on which files are read.
_MANIFEST = record(
    "entry",
    _KIND="int",
    _PARTITION="bytes",
    _BUCKET="int",
    _FILE=record("file", _FILE_NAME="string", _LEVEL="int"),
)
_MANIFEST_LIST = record(
    "manifest",
    _FILE_NAME="string",
    _NUM_ADDED_FILES="long",
    _NUM_DELETED_FILES="long",
    _MIN_BUCKET=["null", "int"],
    _MIN_LEVEL=["null", "int"],
)


def _entry(kind, name, level, bucket=0):
    file = {"_FILE_NAME": name, "_LEVEL": level}
    return {"_KIND": kind, "_PARTITION": bytes(12), "_BUCKET": bucket, "_FILE": file}


def snapshot_json(snapshot_id, watermark=None, committed=None, **fields):
    lists = uuid.uuid4()
    snapshot = {
        "version": 3,
        "id": snapshot_id,
        "schemaId": 0,
        "baseManifestList": f"manifest-list-{lists}-0",
        "deltaManifestList": f"manifest-list-{lists}-1",
        "commitUser": "5d1c7a52-0000-4000-8000-000000000001",
        "commitIdentifier": snapshot_id,
        "commitKind": "APPEND",
        "timeMillis": ms(committed) or int(time.time() * 1000),
        "totalRecordCount": snapshot_id,
        "deltaRecordCount": 1,
    }
    return snapshot | ({} if watermark is None else {"watermark": ms(watermark)}) | fields


@pytest.fixture
def paimon(tmp_path, monkeypatch):
    paimon = Paimon(tmp_path / "paimon")
    for name, value in paimon.environment.items():
        monkeypatch.setenv(name, value)
    return paimon
