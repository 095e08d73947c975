"""Paimon commits with real data files and statistics. `tests/engines` checks the layout against Flink's."""

import io
import struct
import uuid
from copy import copy
from datetime import datetime
from urllib.parse import quote

import fastavro
import pyarrow as pa
from pyarrow import orc, parquet

from tests.support.lake import rows
from tests.support.paimon import record

_INSTANT = "TIMESTAMP(6) WITH LOCAL TIME ZONE"
_STATISTICS = record(
    "statistics", _MIN_VALUES="bytes", _MAX_VALUES="bytes", _NULL_COUNTS={"type": "array", "items": "long"}
)
_FILE = record(
    "file",
    _FILE_NAME="string",
    _FILE_SIZE="long",
    _ROW_COUNT="long",
    _VALUE_STATS=_STATISTICS,
    _SCHEMA_ID="long",
    _LEVEL="int",
    _DELETE_ROW_COUNT=["null", "long"],
    _VALUE_STATS_COLS=["null", {"type": "array", "items": "string"}],
    _EXTERNAL_PATH=["null", "string"],
    _FIRST_ROW_ID=["null", "long"],
    _WRITE_COLS=["null", {"type": "array", "items": "string"}],
)
_MANIFEST = record("entry", _KIND="int", _PARTITION="bytes", _BUCKET="int", _FILE=_FILE)
_AVRO = {"ts": {"type": "long", "logicalType": "timestamp-micros"}, "shard": "string"}


def binary_row(values):
    """Of integers, text and datetimes, the last with microseconds."""
    header = bytearray((len(values) + 71) // 64 * 8)
    slots, tail = b"", b""
    for index, value in enumerate(values):
        offset = len(header) + 8 * len(values) + len(tail)
        if value is None:
            header[(index + 8) // 8] |= 1 << index % 8
            slots += bytes(8)
        elif isinstance(value, int):
            slots += struct.pack("<q", value)
        elif isinstance(value, datetime):
            millis, micros = divmod(pa.scalar(value).value, 1000)
            slots, tail = slots + struct.pack("<II", micros * 1000, offset), tail + struct.pack("<q", millis)
        elif len(text := value.encode()) < 8:
            slots += struct.pack("7sB", text, 0x80 | len(text))
        else:
            slots, tail = slots + struct.pack("<II", len(text), offset), tail + text + bytes(-len(text) % 8)
    return struct.pack(">i", len(values)) + header + slots + tail


class PaimonRows:
    """One table of `id`, `ts` and `shard`, as `Lake` has for Iceberg. Commits return their snapshot's id."""

    def __init__(self, paimon, name="lake.orders", options=None, primary_keys=(), partition_keys=()):
        self.paimon, self.name = paimon, name
        self.options = {"file.format": "parquet", **(options or {})}
        self.keys = {"primary_keys": primary_keys, "partition_keys": partition_keys}
        self.types = {"id": "BIGINT", "ts": _INSTANT, "shard": "STRING"}
        #: What each column is called now.
        self.names = {name: name for name in self.types}
        self._live = {0: []}
        self._schema_id = -1
        self.alter()

    def at(self, paimon):
        """A writer of this table, which has been copied or moved to that warehouse."""
        other = copy(self)
        other.paimon, other._live, paimon._manifests = paimon, dict(self._live), dict(self.paimon._manifests)
        return other

    def alter(self, **renamed):
        self.names |= renamed
        types = {self.names[name]: kind for name, kind in self.types.items()}
        self.paimon.create(self.name, self.options, types=types, **self.keys)
        self._schema_id += 1

    def append(self, *times, shard="a", committed=None, watermark=None, snapshot=None, **file):
        """Takes times as `rows` does, or one Arrow table. `snapshot` has more fields for its JSON."""
        data = times[0] if times and isinstance(times[0], pa.Table) else rows(*times, shard=shard)
        return self._commit("APPEND", [self._write(data, **file)], [], committed, watermark, **snapshot or {})

    def overwrite(self, *times, shard="a", committed=None, level=5):
        """With no times, it truncates."""
        added = [self._write(rows(*times, shard=shard), level=level)] if times else []
        return self._commit("OVERWRITE", added, self.files, committed)

    def mask(self, *times, committed=None):
        """A DELETE by deletion vector, which removes no data file. With times, an UPDATE."""
        return self._commit("OVERWRITE", [self._write(rows(*times))] if times else [], [], committed)

    def compact(self, committed=None):
        """Moves every file up a level, as Paimon does with files that need no merging."""
        raised = [{**entry, "_FILE": {**entry["_FILE"], "_LEVEL": 5}} for entry in self.files]
        return self._commit("COMPACT", raised, self.files, committed)

    def commit_nothing(self, **snapshot):
        return self._commit("APPEND", [], [], None, **snapshot)

    def merge_manifests(self):
        self.paimon.merge_manifests(_MANIFEST, self.files, self.name)

    def roll_back_as_latest(self, to):
        """As Flink's procedure does."""
        target, kept = self.paimon.snapshot(to, self.name), self._live[to]
        self.paimon.tag(f"rollback-to-as-latest-{to}-{uuid.uuid4()}", to, self.name)
        self.merge_manifests()
        added, removed = ([e for e in a if e not in b] for a, b in ((kept, self.files), (self.files, kept)))
        user = f"rollback-to-as-latest-{uuid.uuid4()}"
        return self._commit("OVERWRITE", added, removed, None, target.get("watermark"), commitUser=user)

    def replace(self, types, **snapshot):
        """As `REPLACE TABLE` does: no rows, then a schema whose ids start again."""
        self._commit("OVERWRITE", [], self.files, None, **snapshot)
        self.types, self.names = types, {name: name for name in types}
        self.alter()

    @property
    def files(self):
        return self._live[self.paimon.newest(self.name)]

    def _commit(self, kind, added, removed, committed, watermark=None, **snapshot):
        live = [entry for entry in self.files if entry not in removed] + added
        snapshot_id = self.paimon.commit_entries(
            watermark,
            _MANIFEST,
            [{**entry, "_KIND": 1} for entry in removed] + added,
            self.name,
            commitKind=kind,
            committed=committed,
            totalRecordCount=_count(live),
            deltaRecordCount=_count(added) - _count(removed),
            **snapshot,
        )
        self._live[snapshot_id] = live
        return snapshot_id

    def _write(self, table, level=0, statistics=True, kinds=None, external=None, **recorded):
        """`kinds` gives each row's kind, of which 1 and 3 retract. `external` is a directory.

        The rest goes into the file's entry in the manifest.
        """
        values = {name: table[name].to_pylist() for name in table.column_names}
        present = [[value for value in column if value is not None] for column in values.values()]
        partition = {key: values[key][0] for key in self.keys["partition_keys"]}
        if self.keys["primary_keys"]:
            table = table.append_column("_VALUE_KIND", pa.array(kinds or [0] * len(table), pa.int8()))
        name, content = f"data-{uuid.uuid4()}-0.{self.options['file.format']}", self._encode(table)
        folders = [f"{key}={quote(str(value), safe='')}" for key, value in partition.items()]
        path = external / name if external else "/".join([*folders, "bucket-0", name])
        self.paimon.write(path, content, self.name)
        present = present if statistics else []
        file = {
            "_FILE_NAME": name,
            "_FILE_SIZE": len(content),
            "_ROW_COUNT": len(table),
            "_VALUE_STATS": {
                "_MIN_VALUES": binary_row([min(column, default=None) for column in present]),
                "_MAX_VALUES": binary_row([max(column, default=None) for column in present]),
                "_NULL_COUNTS": [len(table) - len(column) for column in present],
            },
            "_SCHEMA_ID": self._schema_id,
            "_LEVEL": level,
            "_DELETE_ROW_COUNT": sum(kind % 2 for kind in kinds or ()),
            "_VALUE_STATS_COLS": None if statistics else [],
            "_EXTERNAL_PATH": f"file:{path}" if external else None,
            **recorded,
        }
        return {"_KIND": 0, "_PARTITION": binary_row([*partition.values()]), "_BUCKET": 0, "_FILE": file}

    def _encode(self, table):
        content, names = io.BytesIO(), {name: self.names.get(name, name) for name in table.column_names}
        table = table.rename_columns(list(names.values()))
        if library := {"orc": orc, "parquet": parquet}.get(self.options["file.format"]):
            library.write_table(table, content)
        else:
            schema = record("row", **{now: ["null", _AVRO.get(name, "long")] for name, now in names.items()})
            fastavro.writer(content, schema, table.to_pylist(), codec="snappy")
        return content.getvalue()


def _count(entries):
    return sum(entry["_FILE"]["_ROW_COUNT"] for entry in entries)
