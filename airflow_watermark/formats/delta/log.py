"""One version of a Delta table, as the engine sees it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import MalformedStateError, VacuumedError
from airflow_watermark.formats.delta.actions import FileAction
from airflow_watermark.formats.delta.commits import DeltaCommit, TableVersion, new_files, read_commits
from airflow_watermark.formats.delta.datafiles import TEXT_PREFIX, bounds_of, path_of, scan
from airflow_watermark.formats.delta.directory import CleanedUpError, LogDirectory
from airflow_watermark.formats.delta.schema import DeltaColumn, check_protocol, columns_of
from airflow_watermark.formats.identity import DirectoryLog, TableIds
from airflow_watermark.model.abilities import UndoLog
from airflow_watermark.model.commits import Anchor, Entry, Kind, Retention
from airflow_watermark.model.log import DataFile, Field
from airflow_watermark.model.tables import is_location
from airflow_watermark.store.contract import Ledger

if TYPE_CHECKING:
    import pyarrow as pa


class DeltaLog(DirectoryLog, UndoLog):
    """A commit's id is its version. Each commit costs one read, when it is first needed."""

    head: Entry

    def __init__(self, directory: LogDirectory, version: TableVersion, *, is_polled: bool) -> None:
        check_protocol(version.protocol)
        self.reads_each_commit = not is_polled
        self.version = version
        self.ids = TableIds(version.metadata.id, version.metadata.id)
        self.location = directory.storage.location
        self.properties = {k: v for k, v in (version.metadata.configuration or {}).items() if v is not None}
        self.head = version.commits[version.listing.head].entry
        self._directory = directory
        self._commits = dict(version.commits)
        self._live_files: dict[tuple[str, ...], list[FileAction]] = {}

    def entries(self) -> Iterator[Entry]:
        entry = self.head
        yield entry
        while entry.parent is not None and self.can_read(entry.parent):
            if (commit := self._retained(entry.parent)) is None:
                return
            yield (entry := commit.entry)

    def retention(self) -> Retention:
        """Reading every commit in search of a replacement would cost too much, so only those read count."""
        commit = self._commits[self.head.id]
        while (parent := commit.entry.parent) is not None and self.can_read(parent):
            if parent not in self._commits:
                unbroken_from, oldest = self.version.unbroken_from, self._oldest
                parent = unbroken_from if oldest <= unbroken_from <= parent else oldest
            commit = self._retained(parent) or commit
        return Retention(commit.entry, truncated=not commit.from_nothing, began_empty=commit.from_nothing)

    def descends_from(self, snapshot_id: int, anchor: Anchor | None) -> bool | None:
        if snapshot_id > self.head.id or (anchor and anchor.table_uuid != self.identity):
            return False
        builds_on = self._builds_on(snapshot_id)
        if builds_on is None or (builds_on and not anchor) or not (commit := self._retained(snapshot_id)):
            return builds_on
        # A log that was cut short, or put back from a copy, gives its versions out again.
        if anchor and commit.entry.position != anchor.position:
            return False
        # A restore has the rows of its target, which a later one may have gone back to.
        target = commit.entry.parent
        return builds_on or (target is not None and target < snapshot_id - 1 and self._builds_on(target))

    def undone(self, after: Anchor) -> Sequence[Entry]:
        """A restore since the last publish is among the commits that were read in search of a rollback."""
        found, version = list[Entry](), self.version.unbroken_from
        while version > after.snapshot_id and version in self._commits:
            if (parent := self._commits[version].entry.parent) is None:
                break
            skipped = map(self._retained, range(version - 1, max(parent, after.snapshot_id), -1))
            found += [commit.entry for commit in skipped if commit]
            version = parent
        return found

    def once_had(self, anchor: Anchor) -> bool | None:
        if anchor.snapshot_id > self.head.id:
            return False
        if commit := self._retained(anchor.snapshot_id):
            return commit.entry.position == anchor.position
        paths = self._directory.known_paths(self.head.id) if "file" in anchor.landmarks else ()
        return any(path.rpartition("/")[2] == anchor.landmarks["file"] for path in paths) or None

    def has_table_at(self, location: str) -> bool:
        return LogDirectory(self._directory.storage.at(location)).exists()

    def former_ids(self, ledger: Ledger) -> Iterable[str]:
        listed = [each.identity for each in ledger.listings(self.location) if each.format == "delta"]
        return [*listed, *sorted(self.version.ids)]

    def can_read(self, snapshot_id: int) -> bool:
        return snapshot_id == self.head.id or self._oldest <= snapshot_id < self.head.id

    def kind(self, entry: Entry, time: Field | None) -> Kind:
        return self._commit(entry.id).kind

    def fields(self) -> Sequence[Field]:
        return [column.field for column in self._columns.values()]

    def files(self, entry: Entry, fields: Sequence[Field]) -> Iterator[DataFile]:
        commits = self._directory.commit_lines([entry.id] if self._commit(entry.id).kind.adds_rows else [])
        return self._data_files([file for lines in commits for file in new_files(lines)], fields)

    def live_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        return self._data_files(self._live(*(".".join(self._columns[f.id].stored) for f in fields)), fields)

    def total_rows(self) -> None:
        return None

    def may_mask_rows(self) -> bool:
        return any(file.deletion_vector for file in self._live())

    def scan(self, file: DataFile, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        try:
            yield from scan(self._directory.storage, file, self._columns_for(fields))
        except MalformedStateError:
            if file.handle.path in self._live_paths:
                raise
            raise VacuumedError(
                f"The data file {file.path} was replaced, and has since been vacuumed. The watermark holds "
                "until newer commits fill the window; publish more often than VACUUM's retention."
            ) from None

    def _data_files(self, files: Sequence[FileAction], fields: Sequence[Field]) -> Iterator[DataFile]:
        prefix = self.properties.get("delta.dataSkippingStringPrefixLength", "")
        text_prefix = min(int(prefix), TEXT_PREFIX) if prefix.isdecimal() else TEXT_PREFIX
        columns = self._columns_for(fields)
        for file in files:
            stats, path = file.statistics(), path_of(self.location, file.path)
            bounds = {column.field.id: bounds_of(file, stats, column, text_prefix) for column in columns}
            yield DataFile(
                path if is_location(path) else f"{self.location}/{path}", stats.num_records, bounds, file
            )

    def _columns_for(self, fields: Sequence[Field]) -> list[DeltaColumn]:
        """With the fields as they were asked for, which may name the writer's zone."""
        return [replace(self._columns[field.id], field=field) for field in fields]

    def _builds_on(self, ancestor: int) -> bool | None:
        version = self.version.unbroken_from
        while version > ancestor:
            if (commit := self._retained(version)) is None:
                return None
            parent = commit.entry.parent
            if parent is None or parent < ancestor:
                return False
            if version == self.version.unbroken_from == parent + 1:
                self.version.unbroken_from = parent  # The next version need not walk this far again.
            version = parent
        return True

    def _retained(self, version: int) -> DeltaCommit | None:
        with suppress(CleanedUpError):
            if self.version.listing.has_head_commit and (version in self._commits or self.can_read(version)):
                return self._commit(version)
        return None

    def _commit(self, version: int) -> DeltaCommit:
        if version not in self._commits:
            [(self._commits[version], _)] = read_commits(self._directory, [version])
        return self._commits[version]

    def _live(self, *columns: str) -> list[FileAction]:
        """With no columns, any list that has been read will do."""
        read = self._live_files.get(columns) if columns else next(iter(self._live_files.values()), None)
        if read is None:
            read = self._live_files[columns] = self._directory.live_files(self.head.id, columns)
        return read

    @property
    def _oldest(self) -> int:
        oldest = self._directory.oldest() if self.version.listing.has_head_commit else None
        return self.head.id if oldest is None else oldest

    @lazy
    def _live_paths(self) -> set[str]:
        return {file.path for file in self._live()}

    @lazy
    def _columns(self) -> dict[int, DeltaColumn]:
        return columns_of(self.version.metadata)
