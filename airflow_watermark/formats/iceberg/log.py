"""An Iceberg table as a ``Log``."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

import pyarrow as pa
from pyiceberg.table import Table

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.formats.files import scan_file
from airflow_watermark.formats.iceberg import fields as columns
from airflow_watermark.formats.iceberg import refs
from airflow_watermark.formats.iceberg.catalogs import from_pyiceberg
from airflow_watermark.formats.iceberg.file_commit import clock_dispute
from airflow_watermark.formats.iceberg.history import MetadataHistory
from airflow_watermark.formats.iceberg.kinds import KindReader, is_one_commit
from airflow_watermark.formats.iceberg.lineage import Lineage
from airflow_watermark.formats.iceberg.manifests import ADDED, DELETED, ManifestEntry, ManifestReader
from airflow_watermark.formats.iceberg.metadata import IcebergSnapshot, LoadedTable
from airflow_watermark.formats.iceberg.store import PropertyStore
from airflow_watermark.formats.iceberg.unlisted import (
    UnlistedCommit,
    find_unlisted,
    lacks_rows_of,
    may_hide_removal,
)
from airflow_watermark.model.abilities import HistoryLog, WritableLog
from airflow_watermark.model.commits import UNLISTED, Anchor, CommitKey, Entry, Kind, Position, Retention
from airflow_watermark.model.log import Bounds, Change, DataFile, Field, StateStore


class IcebergLog(HistoryLog, WritableLog):
    def __init__(self, table: LoadedTable) -> None:
        self._table = table
        self._metadata = metadata = table.metadata
        self._manifests = manifests = ManifestReader(table)
        self._lineage = lineage = Lineage(metadata, manifests)
        self._history = history = cache(lambda: MetadataHistory(table, lineage, manifests))
        self._kinds = KindReader(lineage, manifests, history)
        self._unlisted: dict[CommitKey, UnlistedCommit] = {}
        self.identity = metadata.uuid
        self.location = metadata.location
        self.properties = metadata.properties
        self.head = None if lineage.head is None else _entry(lineage.head, lineage.head.parent_snapshot_id)

    @classmethod
    def of(cls, table: Table) -> "IcebergLog":
        """The columns and properties of a writer's table, without its commits."""
        return cls(from_pyiceberg(table, without={"snapshots", "snapshot_log", "metadata_log"}))

    def entries(self) -> Iterator[Entry]:
        return (_entry(s, self._lineage.parent_id(s)) for s in self._lineage.ancestors())

    def retention(self) -> Retention | None:
        if self.head is None:
            return None
        root, before = self._lineage.oldest, self._lineage.rows_before_oldest
        return Retention(_entry(root, self._lineage.parent_id(root)), self._lineage.truncated, before == 0)

    def descends_from(self, snapshot_id: int, anchor: Anchor | None) -> bool | None:
        found = self._lineage.descends_from(snapshot_id, anchor)
        if found is None and anchor is None and (tagged := self._lineage.by_id.get(snapshot_id)):
            return self.trace(Anchor(snapshot_id, tagged.position, None, self.identity))
        return found

    def trace(self, anchor: Anchor, *, by_rows: bool = False) -> bool | None:
        if self.head is None:
            return None
        found = self._history().descends_from(anchor)
        # A catalog that keeps no metadata log hides rewrites between any two publishes.
        if found is None and by_rows and self._metadata.metadata_log:
            with suppress(MalformedStateError, PermissionError):
                return False if lacks_rows_of(self._manifests, self._lineage.oldest, anchor) else None
        return found

    def last_undone(self) -> int | None:
        return next((snapshot.snapshot_id for snapshot in self._undone()), None)

    def undone(self, after: Anchor) -> Sequence[Entry]:
        found = {s.snapshot_id: s for s in self._undone() if s.position > after.position}
        return [_entry(snapshot, self._lineage.parent_id(snapshot)) for snapshot in found.values()]

    def _undone(self) -> Iterator[IcebergSnapshot]:
        """Those that were once main's and are no longer its ancestors, newest first, but for compactions."""
        kept = {snapshot.snapshot_id for snapshot in self._lineage.ancestors()}
        for entry in reversed(self._metadata.snapshot_log) if len(kept) < len(self._lineage.by_id) else ():
            snapshot = None if entry.snapshot_id in kept else self._lineage.by_id.get(entry.snapshot_id)
            is_compaction = snapshot and snapshot.note("operation") == "replace"
            if (
                snapshot
                and not is_compaction
                and self._lineage.descends_from(entry.snapshot_id, None) is False
            ):
                yield snapshot

    def can_read(self, snapshot_id: int) -> bool:
        return snapshot_id in self._lineage.by_id

    def total_rows(self) -> int | None:
        return None if self._lineage.head is None else self._lineage.total_rows(self._lineage.head)

    def kind(self, entry: Entry, time: Field | None) -> Kind:
        def event_times(listed: ManifestEntry) -> Bounds:
            return columns.bounds_of(self._metadata, listed, time) if time else Bounds()

        if unlisted := self._unlisted.get(entry.key):
            return unlisted.kind
        return self._kinds.of(self._snapshot(entry), event_times)

    def may_end_overwrite(self, entry: Entry, after: Anchor | None) -> bool:
        snapshot = self._lineage.oldest
        if entry.id != snapshot.snapshot_id or entry.key in self._unlisted or is_one_commit(snapshot):
            return False
        if after and after.position >= entry.position:
            after = None
        if snapshot.sequence == 1 or (after is None and self._metadata.metadata_log):
            return False
        if self._history().extend(self._lineage):
            return False  # Its kind allows for what came before it.
        return may_hide_removal(self._manifests, snapshot, after)

    def fields(self) -> Sequence[Field]:
        return list(columns.fields_of(self._metadata.schema))

    def ids_once_named(self, name: str, pinned: int | None) -> Sequence[int]:
        return columns.ids_once_named(self._metadata, name, pinned)

    def was_named(self, entry: Entry, name: str, field: Field) -> bool:
        schema = self._metadata.schemas.get(self._snapshot(entry).schema_id or 0, self._metadata.schema)
        return columns.field_id_in(schema, name) in (None, field.id)

    def files(self, entry: Entry, fields: Sequence[Field]) -> Iterator[DataFile]:
        return (self._data_file(listed, fields) for listed in self._added_by(entry))

    def live_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        for manifest in self._manifests.listed(self._lineage.head) if self._lineage.head else ():
            for listed in () if manifest.has_deletes else self._manifests.files(manifest):
                if listed.status != DELETED and listed.is_data:
                    yield self._data_file(listed, fields)

    def _data_file(self, listed: ManifestEntry, fields: Sequence[Field]) -> DataFile:
        bounds = {field.id: columns.bounds_of(self._metadata, listed, field) for field in fields}
        return DataFile(listed.path, listed.rows, bounds, listed)

    def scan(self, file: DataFile, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        listed: ManifestEntry = file.handle
        return scan_file(
            file.path,
            listed.file["file_format"],
            listed.file.get("file_size_in_bytes"),
            self._table.io().new_input(file.path).open,
            [columns.wanted(self._metadata, listed, field) for field in fields],
        )

    def unlisted(self, after: Anchor | None) -> Sequence[Entry] | None:
        root = self._lineage.oldest
        try:
            found = find_unlisted(self._manifests, root, after)
        except (MalformedStateError, PermissionError):
            return None
        if found is None:
            return None
        # The root's time is the latest that they can have, which errs towards holding.
        keys = [
            CommitKey(Position(u.sequences[-1], root.timestamp_ms), u.snapshot_id, UNLISTED) for u in found
        ]
        self._unlisted.update(zip(keys, found, strict=True))
        parents = [*(key.id for key in keys[1:]), after.snapshot_id if after else None]
        return [Entry(key, parent) for key, parent in zip(keys, parents, strict=False)]

    def may_mask_rows(self) -> bool:
        manifests = self._manifests.listed(self._snapshot(self.head)) if self.head else ()
        deleting = (manifest for manifest in manifests if manifest.has_deletes)
        return any(file.status != DELETED for each in deleting for file in self._manifests.files(each))

    def tags(self) -> Mapping[str, int]:
        return refs.our_tags(self._metadata)

    def has_leftover_tags(self) -> bool:
        return bool(refs.ref_changes(self._metadata, Change()))

    def clock_dispute(self, now: int) -> str | None:
        return clock_dispute(self._table, now)

    def own_store(self) -> StateStore:
        return PropertyStore(self._table)

    def _added_by(self, entry: Entry) -> Iterator[ManifestEntry]:
        if unlisted := self._unlisted.get(entry.key):
            return unlisted.files(self._manifests)
        snapshot = self._snapshot(entry)
        changed = self._manifests.changed_by(snapshot, claims_rows=bool(snapshot.count("added-records")))
        return (listed for listed in changed if listed.status == ADDED and listed.is_data)

    def _snapshot(self, entry: Entry) -> IcebergSnapshot:
        return self._lineage.by_id[entry.id]


def _entry(snapshot: IcebergSnapshot, parent: int | None) -> Entry:
    return Entry(CommitKey(snapshot.position, snapshot.snapshot_id), parent, snapshot.notes)
