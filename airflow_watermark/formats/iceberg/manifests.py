"""Reads manifest lists and manifests, which decide wherever a snapshot's summary cannot be believed.

Not through pyiceberg, which takes a file that was cut short for a shorter one.
"""

import io
import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import fastavro

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.formats.files import damaged, named_faults
from airflow_watermark.formats.iceberg.metadata import IcebergSnapshot, LoadedTable

EXISTING, ADDED, DELETED = range(3)


class Manifest(NamedTuple):
    path: str
    length: int
    spec_id: int
    has_deletes: bool
    added_by: int | None
    sequence: int
    #: Of its added and existing files; 0 where the list does not say.
    rows: int
    #: Whether the list says that it carries no older file, and deletes none.
    only_adds: bool


class ManifestEntry(NamedTuple):
    """One file in a manifest."""

    status: int
    #: The snapshot that added it, or deleted it.
    snapshot_id: int | None
    manifest: Manifest
    #: The manifest's ``data_file`` record.
    file: dict[str, Any]
    #: That of the commit that added it. None where an older writer did not keep it.
    sequence: int | None
    #: Whether compaction wrote it. Java then gives its rows the sequence number that they had.
    is_compacted: bool

    @property
    def path(self) -> str:
        return str(self.file["file_path"])

    @property
    def rows(self) -> int:
        return int(self.file["record_count"])

    @property
    def is_data(self) -> bool:
        return not self.manifest.has_deletes


class ManifestReader:
    def __init__(self, table: LoadedTable) -> None:
        # A commit's kind and then its files are asked for in turn.
        self._content = lru_cache(maxsize=64)(table.read)

    def listed(self, snapshot: IcebergSnapshot) -> list[Manifest]:
        path = self._list_path(snapshot)
        with named_faults("manifest list", path):
            return [
                Manifest(
                    record["manifest_path"],
                    record.get("manifest_length") or 0,
                    record["partition_spec_id"],
                    bool(record.get("content")),
                    record.get("added_snapshot_id"),
                    record.get("sequence_number") or 0,
                    (record.get("added_rows_count") or 0) + (record.get("existing_rows_count") or 0),
                    record.get("existing_rows_count") == record.get("deleted_rows_count") == 0,
                )
                for record in _records(self._content(path))
            ]

    def files(self, manifest: Manifest) -> Iterator[ManifestEntry]:
        with named_faults("manifest", manifest.path):
            content = self._content(manifest.path)
            if len(content) < manifest.length:
                raise damaged("manifest", manifest.path, f"is cut short, at {len(content):,} bytes")
            for record in _records(content):
                snapshot_id = record.get("snapshot_id") or manifest.added_by
                inherited = manifest.sequence if record["status"] == ADDED else None
                sequence = record.get("file_sequence_number") or inherited
                compacted = 0 < (record.get("sequence_number") or 0) < (sequence or 0)
                yield ManifestEntry(
                    record["status"], snapshot_id, manifest, record["data_file"], sequence, compacted
                )

    def changed_by(self, snapshot: IcebergSnapshot, *, claims_rows: bool = False) -> Iterator[ManifestEntry]:
        """The files that it added or deleted. Its manifests may also carry older ones."""
        manifests = self.listed(snapshot)
        if claims_rows and not manifests:
            raise damaged("manifest list", self._list_path(snapshot), "is empty, but its snapshot has rows")
        own = [manifest for manifest in manifests if manifest.added_by in (snapshot.snapshot_id, None)]
        # Some writers do not say which snapshot added a manifest, or say it wrongly.
        for manifest in own or (manifests if claims_rows else ()):
            for entry in self.files(manifest):
                if entry.status != EXISTING and entry.snapshot_id in (snapshot.snapshot_id, None):
                    yield entry

    def removed_by(self, snapshot: IcebergSnapshot, parent: IcebergSnapshot | None) -> list[ManifestEntry]:
        """The data files that it removed, whether it lists them as deleted or just leaves them out."""
        deleted = [f for f in self.changed_by(snapshot) if f.status == DELETED and f.is_data]
        if deleted or parent is None:
            return deleted
        gone, kept = self._difference(snapshot, parent)
        return [entry for path, entry in gone.items() if path not in kept and entry.is_data]

    def builds_on(self, snapshot: IcebergSnapshot, earlier: IcebergSnapshot) -> bool:
        """Whether the snapshot began from exactly the files of ``earlier``."""
        before = {manifest.path for manifest in self.listed(earlier)}
        others = {m.path for m in self.listed(snapshot) if m.added_by != snapshot.snapshot_id}
        if not others <= before:
            return False
        gone, kept = self._difference(snapshot, earlier)
        return gone.keys() == kept

    def rows(self, snapshot: IcebergSnapshot) -> int:
        return sum(
            manifest.rows or sum(f.rows for f in self.files(manifest) if f.status != DELETED)
            for manifest in self.listed(snapshot)
            if not manifest.has_deletes
        )

    def rows_before(self, snapshot: IcebergSnapshot) -> int:
        signs = {ADDED: -1, DELETED: 1}
        change = sum(signs[f.status] * f.rows for f in self.changed_by(snapshot) if f.is_data)
        return self.rows(snapshot) + int(change)

    def _difference(
        self, snapshot: IcebergSnapshot, earlier: IcebergSnapshot
    ) -> tuple[dict[str, ManifestEntry], set[str]]:
        """The live files of the manifests that it replaced, and the older files in those that it wrote."""
        now, before = self.listed(snapshot), self.listed(earlier)
        shared = {m.path for m in now} & {m.path for m in before}
        gone = {
            f.path: f for m in before if m.path not in shared for f in self.files(m) if f.status != DELETED
        }
        kept = {
            f.path
            for m in now
            if m.path not in shared
            for f in self.files(m)
            if f.status == EXISTING or (f.status == DELETED) == (f.snapshot_id == snapshot.snapshot_id)
        }
        return gone, kept

    def _list_path(self, snapshot: IcebergSnapshot) -> str:
        if not snapshot.manifest_list:
            raise MalformedStateError(
                f"Snapshot {snapshot.snapshot_id} has no manifest list, as it is from a very old format 1 "
                "writer. The watermark holds for as long as its commit is needed."
            )
        return snapshot.manifest_list


def _records(content: bytes) -> Iterator[dict[str, Any]]:
    blocks: Any = fastavro.block_reader(io.BytesIO(content))
    schema = _plain_schema(blocks.metadata["avro.schema"])
    for block in blocks:
        for _ in range(block.num_records):
            record: Any = fastavro.schemaless_reader(block.bytes_, schema, None)
            yield record


@lru_cache(maxsize=64)
def _plain_schema(text: str) -> Any:
    """Without logical types: a partition's day stays a number, even one that no calendar has."""
    plain = json.loads(text, object_hook=lambda node: {k: v for k, v in node.items() if k != "logicalType"})
    return fastavro.parse_schema(plain, _ignore_default_error=True)
