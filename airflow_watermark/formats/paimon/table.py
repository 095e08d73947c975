"""What any catalog can say about a table, and walks back through its snapshots."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import Any, Protocol, TypeVar

from airflow_watermark.formats.identity import TableIds
from airflow_watermark.formats.paimon.metadata import Snapshot, malformed, parse_json, parse_schema
from airflow_watermark.formats.paimon.schema import PaimonSchema
from airflow_watermark.formats.storage.base import Storage

T = TypeVar("T")

#: The most snapshots that a search looks at when it may well find nothing.
MAX_WALK = 200
#: Seconds for which an unused value is kept, at least.
_KEEP = 300.0


class ReadCache:
    """Keeps what is in use, however much that is: a cache of fixed size would make a long walk start over.

    One serves all the readers of a catalog, so a read that was given up is not lost to the next. It
    needs no lock, as the worst that a race can do is read a file twice.
    """

    def __init__(self) -> None:
        self._old: dict[Hashable, Any] = {}
        self._new: dict[Hashable, Any] = {}
        self._turn_at = time.monotonic() + _KEEP

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        """None is not remembered."""
        if time.monotonic() >= self._turn_at:
            self._old, self._new, self._turn_at = self._new, {}, time.monotonic() + _KEEP
        value: T | None = self._new.get(key, self._old.get(key))
        if value is None:
            value = load()
        if value is not None:
            self._new[key] = value
        return value


class TableMetadata(ABC):
    """One branch of one table. Nothing is cached by id, as a rollback gives ids out again."""

    def __init__(self, cache: ReadCache, database: str, table: str, branch: str | None) -> None:
        #: Its directory in the table's, with a final slash. Empty for the main branch.
        self.branch = f"branch/branch-{branch}/" if branch else ""
        self._cache, self._name = cache, (database, table, branch)

    @abstractmethod
    def latest(self) -> Snapshot | None:
        """None before the first commit. Raises ``TableNotFoundError`` without a table."""

    @abstractmethod
    def why_missing(self) -> str: ...

    @abstractmethod
    def snapshot(self, snapshot_id: int) -> Snapshot | None: ...

    @abstractmethod
    def schema(self, at_least: int) -> PaimonSchema:
        """The current schema, whose id is known to be ``at_least`` or higher."""

    @abstractmethod
    def ids(self) -> TableIds: ...

    @abstractmethod
    def next_snapshot(self, consumer_id: str) -> int | None:
        """The first snapshot that a consumer has not finished."""

    @abstractmethod
    def tag(self, name: str) -> Snapshot | None: ...

    @abstractmethod
    def tag_names(self) -> list[str]: ...

    @abstractmethod
    def location(self) -> str:
        """The table's directory; empty if the catalog does not say."""

    @abstractmethod
    def has_table_at(self, location: str) -> bool:
        """Whether another table, such as the one that this was copied from, is there."""

    @abstractmethod
    def with_storage(self, use: Callable[[Storage, str], T]) -> T:
        """``use`` is given a storage, and what the paths of the table's files begin with there."""

    def read(self, path: str) -> bytes | None:
        return self.with_storage(lambda storage, root: storage.read(root + path))

    def old_schema(self, schema_id: int) -> PaimonSchema:
        path = f"{self.branch}schema/schema-{schema_id}"
        content, where = self.read(path), f"{self.location()}/{path}"
        if content is None:
            raise malformed(where, "is missing")
        return parse_schema(parse_json(content, where), where, schema_id)

    def earliest(self, latest: Snapshot) -> Snapshot:
        """The oldest that has not expired. Retained ids have no gaps, so this is a binary search."""
        low, oldest = 1, latest
        while low < oldest.id:
            middle = (low + oldest.id) // 2
            if found := self.snapshot(middle):
                oldest = found
            else:
                low = middle + 1
        return oldest

    def remember(self, key: Hashable, load: Callable[[], T]) -> T:
        """``load()``, or what it gave for this table and ``key`` a short while ago."""
        return self._cache.get((self._name, key), load)

    def previous(self, snapshot: Snapshot) -> Snapshot | None:
        """It may have expired since it was read."""
        # By the whole snapshot: after a rollback, the same id follows another.
        return self.remember(snapshot, lambda: self.snapshot(snapshot.id - 1)) if snapshot.id > 1 else None

    def back_from(self, snapshot: Snapshot | None) -> Iterator[Snapshot]:
        while snapshot is not None:
            yield snapshot
            snapshot = self.previous(snapshot)

    def recent(self, snapshot: Snapshot | None, count: int = MAX_WALK) -> Iterator[Snapshot]:
        return islice(self.back_from(snapshot), count)

    def is_rollback(self, snapshot: Snapshot) -> bool:
        """Whether ``rollback_to_as_latest`` made it. Nothing else lowers a watermark."""
        if not snapshot.is_overwrite or snapshot.writer.startswith("rollback-to-as-latest-"):
            return snapshot.is_overwrite
        before = None if snapshot.watermark is None else self.previous(snapshot)
        return before is not None and (before.watermark or 0) > (snapshot.watermark or 0)


class Metastore(Protocol):
    """Safe to share between threads."""

    def table(self, database: str, table: str, branch: str | None) -> TableMetadata:
        """Does no I/O."""

    def databases(self) -> list[str]: ...

    def tables(self, database: str) -> list[str]: ...

    def check(self) -> str:
        """Reach the catalog, and say in a sentence what was found."""
