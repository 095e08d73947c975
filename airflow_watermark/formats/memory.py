"""A table in memory that only grows, for replays. It has no home of its own, and is for one thread."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from typing import Any

import pyarrow as pa

from airflow_watermark.model.commits import Anchor, CommitKey, Entry, Kind, Position, Retention
from airflow_watermark.model.log import Catalog, DataFile, Field, Log


class MemoryLog(Log):
    """A commit's id is its number, from 1. A file's handle is some columns, its first row and its length."""

    identity = location = "memory"

    def __init__(self, fields: Sequence[Field], properties: Mapping[str, str]) -> None:
        self.properties = properties
        self.head: Entry | None = None
        self._fields = fields
        self._commits: list[tuple[Entry, Sequence[DataFile], Kind]] = []

    def append(self, committed_at: int, files: Sequence[DataFile], kind: Kind = Kind.APPEND) -> Entry:
        number = len(self._commits) + 1
        self.head = Entry(CommitKey(Position(number, committed_at), number), number - 1 or None)
        self._commits.append((self.head, files, kind))
        return self.head

    def entries(self) -> Iterator[Entry]:
        return (self._commits[index][0] for index in reversed(range(self.head.id if self.head else 0)))

    def retention(self) -> Retention | None:
        return Retention(self._commits[0][0], truncated=False, began_empty=True) if self.head else None

    def descends_from(self, snapshot_id: int, anchor: Anchor | None) -> bool:
        return self.can_read(snapshot_id) and (anchor is None or anchor.table_uuid == self.identity)

    def can_read(self, snapshot_id: int) -> bool:
        return self.head is not None and 1 <= snapshot_id <= self.head.id

    def kind(self, entry: Entry, time: Field | None) -> Kind:
        return self._commits[entry.id - 1][2]

    def fields(self) -> Sequence[Field]:
        return self._fields

    def files(self, entry: Entry, fields: Sequence[Field]) -> Iterator[DataFile]:
        return iter(self._commits[entry.id - 1][1])

    def live_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        return (file for entry in self.entries() for file in self.files(entry, fields))

    def may_mask_rows(self) -> bool:
        return False

    def total_rows(self) -> None:
        return None

    def scan(self, file: DataFile, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        rows, start, count = file.handle
        yield [rows[field.name].slice(start, count) for field in fields]


class MemoryCatalog(Catalog):
    """Every name is the one table."""

    def __init__(self, log: MemoryLog) -> None:
        self._log = log

    def load(self, ref: Any) -> Log:
        return copy(self._log)  # It keeps its head, whatever is appended later.

    def list_tables(self, namespace: str | None) -> list[str]:
        return []

    def faults(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()
