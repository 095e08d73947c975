"""A Paimon table as the engine's log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.formats.identity import DirectoryLog, TableIds
from airflow_watermark.formats.paimon import manifests
from airflow_watermark.formats.paimon.datafiles import data_file
from airflow_watermark.formats.paimon.manifests import BacklogUnknownError, Record, file_key, read_manifest
from airflow_watermark.formats.paimon.metadata import Snapshot, malformed
from airflow_watermark.formats.paimon.schema import PaimonSchema
from airflow_watermark.formats.paimon.table import ReadCache, TableMetadata
from airflow_watermark.model.abilities import CompactingLog
from airflow_watermark.model.commits import STREAMING_JOB, Anchor, CommitKey, Entry, Kind, Position, Retention
from airflow_watermark.model.log import DataFile, Field

if TYPE_CHECKING:
    import pyarrow as pa

#: A manifest under this size takes part in every merge of manifests. Paimon's target is 8 MB.
_SMALL_MANIFEST = 1 << 20


class PaimonLog(DirectoryLog, CompactingLog):
    copy_keeps_settings = True

    def __init__(
        self, table: TableMetadata, latest: Snapshot | None, schema: PaimonSchema, *, is_polled: bool
    ) -> None:
        self.reads_each_commit = not is_polled
        self.schema = schema
        self.properties = schema.options
        self.table = table
        self.latest = latest
        self.location, self.branch = table.location(), table.branch
        self._snapshots: dict[CommitKey, Snapshot] = {}
        self._read = ReadCache()
        self._hidden = manifests.HiddenFiles(table, manifests.HidingRule.of(schema, streaming=False))
        #: The commit that builds on none, once a walk has come to it.
        self._root: Retention | None = None

    @lazy
    def head(self) -> Entry | None:
        return next(self._lineage(), None)

    @lazy
    def ids(self) -> TableIds:
        return self.table.ids()

    def entries(self) -> Iterator[Entry]:
        for entry in self._lineage():
            yield entry
            # Older ones may be remembered, but their files are gone.
            if self._oldest is None or (entry.parent or 0) < self._oldest.id:
                return

    def retention(self) -> Retention | None:
        """Reading every snapshot in search of a replacement would cost too much, so only those read count."""
        if self.head is None or (oldest := self._oldest) is None:
            return None
        if self._root and self._root.oldest.id >= oldest.id:
            return self._root
        # Expiry deletes manifests before their snapshot, so a missing one is no fault here.
        began_empty = oldest.id == 1 or read_manifest(self.table, oldest.manifest_lists[0], list) == []
        return Retention(self._entry(oldest, oldest.id - 1 or None), oldest.id > 1, began_empty)

    def descends_from(self, snapshot_id: int, anchor: Anchor | None) -> bool | None:
        head = self.head
        if head is None or head.id < snapshot_id or (anchor and anchor.table_uuid != self.identity):
            return False
        # The answer for one head serves the next, so that a poller walks each commit once.
        answer: tuple[bool | None] = (None,)
        for entry in self._lineage():
            if entry.id == snapshot_id:
                answer = (anchor is None or _is_anchor(entry.key, anchor),)
                break
            if (entry.parent or 0) < snapshot_id:
                # A rollback has the rows of its target, which a later one may have gone back to.
                undone = self.table.snapshot(snapshot_id) if entry.parent else None
                if undone is None or not self.table.is_rollback(undone):
                    return False
                return bool((target := self._restored_id(undone)) and self.descends_from(target, None))
            if known := self.table.remember((entry.key, snapshot_id, anchor), lambda: None):
                answer = known
                break
        return self.table.remember((head.key, snapshot_id, anchor), lambda: answer)[0]

    def once_had(self, anchor: Anchor) -> bool | None:
        if self.latest is None or self.latest.id < anchor.snapshot_id:
            return False
        snapshot = self.table.snapshot(anchor.snapshot_id)
        return _is_anchor(_key(snapshot), anchor) if snapshot else None

    def has_table_at(self, location: str) -> bool:
        return self.table.has_table_at(location)

    def landmarks(self) -> dict[str, int | str]:
        found = super().landmarks() | {"schema": self.schema.id}
        with suppress(MalformedStateError):
            listed = self._manifests_of(self.latest) if self.latest else []
            if small := [m["_FILE_NAME"] for m in listed if m.get("_FILE_SIZE", 0) < _SMALL_MANIFEST]:
                found |= {"first-manifest": small[0], "last-manifest": listed[-1]["_FILE_NAME"]}
        return found

    def has_lost_rows(self, anchor: Anchor) -> bool:
        """Commits only add manifests to the list, until a merge replaces all the small ones."""
        # A REST catalog's sensors may have no right to its files. The publisher will look.
        with suppress(ConfigurationError):
            if isinstance(schema_id := anchor.landmarks.get("schema"), int) and self.latest:
                if self._restarts_ids(schema_id, self.schema.id):
                    return True
                names = {manifest["_FILE_NAME"] for manifest in self._manifests_of(self.latest)}
                if anchor.landmarks.get("last-manifest") not in names:
                    return anchor.landmarks.get("first-manifest") in names or super().has_lost_rows(anchor)
        return False

    def can_read(self, snapshot_id: int) -> bool:
        if self.latest is None or snapshot_id > self.latest.id:
            return False
        return snapshot_id == self.latest.id or self.table.snapshot(snapshot_id) is not None

    def total_rows(self) -> int | None:
        return self.latest.rows if self.latest else None

    def kind(self, entry: Entry, time: Field | None) -> Kind:
        snapshot = self._snapshot(entry)
        if snapshot.is_compaction or self.table.is_rollback(snapshot):
            return Kind.NONE
        adds, removes = False, self._changes_vectors(snapshot)
        for manifest in self._list(snapshot, snapshot.manifest_lists[1]):
            counts = [manifest.get("_NUM_ADDED_FILES"), manifest.get("_NUM_DELETED_FILES")]
            if not any(counts):
                kinds = [record["_KIND"] for record in self._manifest(snapshot, manifest["_FILE_NAME"])]
                counts = [kinds.count(0), kinds.count(1)]
            adds, removes = adds or bool(counts[0]), removes or bool(counts[1])
        if not adds:
            return Kind.DELETE if removes else Kind.NONE
        if removes or self._rewrites_columns(entry, time):
            return Kind.REWRITE
        return Kind.UPSERT if self.schema.has_primary_key else Kind.APPEND

    def fields(self) -> Sequence[Field]:
        return [column.field for column in self.schema.columns]

    def ids_once_named(self, name: str, pinned: int | None) -> Sequence[int]:
        """A pin follows renames. It is void once ``REPLACE TABLE`` has given the ids out again."""
        named = super().ids_once_named(name, None)
        if pinned is not None and pinned not in named:
            for schema_id in range(self.schema.id, -1, -1):
                if (name.lower(), pinned) in {
                    (k.lower(), v) for k, v in self._schema(schema_id).field_ids().items()
                }:
                    return [pinned, *named]
                if schema_id and self._restarts_ids(schema_id - 1, schema_id):
                    break
        return named

    def files(self, entry: Entry, fields: Sequence[Field]) -> Iterator[DataFile]:
        snapshot = self._snapshot(entry)
        return self._added(self._records(snapshot, self._list(snapshot, snapshot.manifest_lists[1])), fields)

    def may_mask_rows(self) -> bool:
        options = ("deletion-vectors.enabled", "data-evolution.enabled")
        return self.schema.has_primary_key or any(self.schema.option(name) == "true" for name in options)

    def hides_files(self) -> bool:
        return bool(self._hidden.rule)

    def why_unreadable(self) -> str | None:
        try:
            if self.latest and self._hidden.rule:
                self._hidden.oldest_commit(self.latest)
        except BacklogUnknownError as error:
            if error.is_overwrite:
                return f"its rows are readable only after compaction, and {error}"
        return None

    def live_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        records = self._records(self.latest, self._manifests_of(self.latest)) if self.latest else ()
        # A deletion replaces the record that added it.
        return self._added({key: (name, key, record) for name, key, record in records}.values(), fields)

    def unreadable_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        if (head := self.latest) is None:
            return iter(())
        try:
            waiting = self._hidden.in_snapshot(head)
        except BacklogUnknownError as error:
            raise self._missing(head, error.missing) from None
        listed = [{"_FILE_NAME": name} for name in self._hidden.manifests(*head.manifest_lists) if waiting]
        return self._added((each for each in self._records(head, listed) if each[1] in waiting), fields)

    def scan(self, file: DataFile, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        from airflow_watermark.formats.paimon.scan import scan

        return scan(self.table, self.schema, file.handle, fields)

    @lazy
    def _oldest(self) -> Snapshot | None:
        return self.latest and self.table.earliest(self.latest)

    def _lineage(self) -> Iterator[Entry]:
        """The head and what it builds on, as far back as snapshots are retained or remembered."""
        wanted, next_schema = self.latest and self.latest.id, self.schema.id
        for snapshot in self.table.back_from(self.latest):
            if snapshot.id != wanted:
                continue
            if from_nothing := snapshot.id == 1 or self._is_replacement(snapshot, next_schema):
                wanted = None
            else:
                wanted = self._restored_id(snapshot) if self.table.is_rollback(snapshot) else snapshot.id - 1
            entry, next_schema = self._entry(snapshot, wanted), snapshot.schema_id
            if wanted is None:
                self._root = Retention(entry, not from_nothing, from_nothing)
            yield entry
            if wanted is None:
                return

    def _is_replacement(self, snapshot: Snapshot, next_schema: int) -> bool:
        """``REPLACE TABLE`` empties the table, and then writes a schema that owes nothing to the last."""
        if not snapshot.is_overwrite or snapshot.writer.startswith("replace-table-"):
            return snapshot.is_overwrite
        if snapshot.empties and next_schema > snapshot.schema_id:
            before, after = (self._schema(snapshot.schema_id + step).field_ids().items() for step in (0, 1))
            return not before <= after
        previous = self.table.previous(snapshot)
        return previous is not None and self._restarts_ids(previous.schema_id, snapshot.schema_id)

    def _restarts_ids(self, first: int, last: int) -> bool:
        schemas = map(self._schema, range(first, last + 1) if first < last else ())
        return any(later.restarts_ids_of(earlier) for earlier, later in pairwise(schemas))

    def _restored_id(self, rollback: Snapshot) -> int | None:
        """A rollback's target, which it does not name: the newest snapshot that had the same files."""

        def search() -> int:
            differing = set[manifests.FileKey]()
            with suppress(_ExpiredError):
                for later, earlier in pairwise(self.table.back_from(rollback)):
                    delta = self._list(later, later.manifest_lists[1])
                    differing ^= {key for _, key, _ in self._records(later, delta)}
                    if not differing and earlier.index_manifest == rollback.index_manifest:
                        return earlier.id
            return 0

        return self.table.remember((rollback, "restored"), search) or None

    def _changes_vectors(self, snapshot: Snapshot) -> bool:
        """A deletion vector removes rows but no data file. Up to Paimon 1.2, its commit is an append."""
        if self.schema.option("deletion-vectors.enabled") != "true":
            return False
        if snapshot.is_overwrite or self.schema.has_primary_key or not snapshot.index_manifest:
            return snapshot.is_overwrite
        previous = self.table.previous(snapshot)
        return previous is None or previous.index_manifest != snapshot.index_manifest

    def _rewrites_columns(self, entry: Entry, time: Field | None) -> bool:
        """With data evolution, an update appends files that have new values for the ids of older rows."""
        if self.schema.option("data-evolution.enabled") != "true":
            return False
        snapshot = self._snapshot(entry)
        previous = self.table.previous(snapshot)
        if (next_row_id := previous and previous.next_row_id) is None:
            older = (
                r["_FILE"]
                for *_, r in self._records(snapshot, self._list(snapshot, snapshot.manifest_lists[0]))
            )
            next_row_id = max(((f.get("_FIRST_ROW_ID") or 0) + f["_ROW_COUNT"] for f in older), default=0)
        firsts = (
            file.handle.entry["_FILE"].get("_FIRST_ROW_ID")
            for file in self.files(entry, [time] if time else [])
        )
        return any(first is not None and first < next_row_id for first in firsts)

    def _entry(self, snapshot: Snapshot, parent: int | None) -> Entry:
        self._snapshots[key := _key(snapshot)] = snapshot
        return Entry(key, parent, {STREAMING_JOB: snapshot.writer} if snapshot.is_checkpoint else {})

    def _snapshot(self, entry: Entry) -> Snapshot:
        snapshot = self._snapshots.get(entry.key) or self.table.snapshot(entry.id)
        if snapshot is None or _key(snapshot) != entry.key:
            raise _expired(entry.id)
        return snapshot

    def _schema(self, schema_id: int) -> PaimonSchema:
        if schema_id == self.schema.id:
            return self.schema
        return self._read.get(schema_id, partial(self.table.old_schema, schema_id))

    def _added(
        self, records: Iterable[tuple[str, manifests.FileKey, Record]], fields: Sequence[Field]
    ) -> Iterator[DataFile]:
        for manifest, _, record in records:
            with manifests.unreadable(manifest):
                is_added = record["_KIND"] == 0
                file = is_added and data_file(record, self._schema(record["_FILE"]["_SCHEMA_ID"]), fields)
            if file:
                yield file

    def _records(
        self, snapshot: Snapshot, listed: Iterable[Record]
    ) -> Iterator[tuple[str, manifests.FileKey, Record]]:
        """The entries of these manifests, each with its manifest's name and its file's key."""
        for name in (manifest["_FILE_NAME"] for manifest in listed):
            records = self._manifest(snapshot, name)
            with manifests.unreadable(name):
                keyed = [(name, file_key(record), record) for record in records]
            yield from keyed

    def _manifests_of(self, snapshot: Snapshot) -> list[Record]:
        return [manifest for name in snapshot.manifest_lists for manifest in self._list(snapshot, name)]

    def _list(self, snapshot: Snapshot, name: str) -> list[Record]:
        return self._read.get(("list", name), partial(self._manifest, snapshot, name))

    def _manifest(self, snapshot: Snapshot, name: str) -> list[Record]:
        if (records := read_manifest(self.table, name, list)) is None:
            raise self._missing(snapshot, name)
        return records

    def _missing(self, snapshot: Snapshot, name: str) -> Exception:
        if self.table.snapshot(snapshot.id) != snapshot:
            return _expired(snapshot.id)
        return malformed(f"manifest {name} of snapshot {snapshot.id}", "is missing")


class _ExpiredError(UnavailableError):
    pass


def _key(snapshot: Snapshot) -> CommitKey:
    return CommitKey(Position(snapshot.id, snapshot.committed_at), snapshot.id, snapshot.manifest_lists[1])


def _is_anchor(key: CommitKey, anchor: Anchor) -> bool:
    return key.position == anchor.position and anchor.mark in ("", key.mark)


def _expired(snapshot_id: int) -> _ExpiredError:
    return _ExpiredError(f"snapshot {snapshot_id} expired or was rolled back while it was being read.")
