"""Paimon's filesystem catalog, where a table is a directory and its files are the truth."""

import re
from collections.abc import Callable
from typing import TypeVar

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, UnavailableError
from airflow_watermark.formats.identity import TableIds, name_from
from airflow_watermark.formats.paimon import metadata
from airflow_watermark.formats.paimon.metadata import Snapshot, parse_json, parse_snapshot
from airflow_watermark.formats.paimon.schema import PaimonSchema
from airflow_watermark.formats.paimon.table import ReadCache, TableMetadata
from airflow_watermark.formats.storage.base import Storage

T = TypeVar("T")

_ATTEMPTS = 3


class FileMetastore:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._cache = ReadCache()

    def table(self, database: str, table: str, branch: str | None) -> "FileTable":
        return FileTable(self._storage, self._cache, database, table, branch)

    def databases(self) -> list[str]:
        _check_warehouse(self._storage)
        return [name.removesuffix(".db") for name in self._storage.names("") if name.endswith(".db")]

    def tables(self, database: str) -> list[str]:
        _check_warehouse(self._storage)
        names = self._storage.names(f"{database}.db")
        return [name for name in names if self._storage.names(f"{database}.db/{name}/schema")]

    def check(self) -> str:
        count = len(self.databases())
        return f"Warehouse {self._storage.location} has {count} database{'s' * (count != 1)}."


class FileTable(TableMetadata):
    def __init__(
        self, storage: Storage, cache: ReadCache, database: str, table: str, branch: str | None
    ) -> None:
        super().__init__(cache, database, table, branch)
        self._storage = storage
        self._table = f"{database}.db/{table}/"
        self._directory = self._table + self.branch

    def latest(self) -> Snapshot | None:
        if snapshot := self._hinted("LATEST", 1):
            return snapshot
        for _ in range(_ATTEMPTS):
            if (newest := max(self._ids("snapshot"), default=None)) is None:
                self._require_table()
                return None
            if snapshot := self.snapshot(newest):
                return snapshot
        raise UnavailableError("its snapshots vanish as they are read, as they do during a rollback.")

    def why_missing(self) -> str:
        what = "branch" if self.branch else "table"
        return f"the {what} does not exist at {self._where('').rstrip('/')}"

    def snapshot(self, snapshot_id: int) -> Snapshot | None:
        found = self._json(f"snapshot/snapshot-{snapshot_id}")
        return found and parse_snapshot(*found, snapshot_id)

    def earliest(self, latest: Snapshot) -> Snapshot:
        oldest = self._hinted("EARLIEST", -1)
        return oldest if oldest and oldest.id <= latest.id else super().earliest(latest)

    def ids(self) -> TableIds:
        # As in Paimon, by name and creation time. The warehouse's URL may be spelt in several ways.
        first = self._json("schema/schema-0") or self._json(
            f"schema/schema-{min(self._ids('schema'), default=0)}"
        )
        schema = metadata.as_object(*first) if first else {}
        own = name_from("paimon", self._directory, schema.get("timeMillis"))
        return TableIds(own, name_from(self.branch, schema), "filesystem")

    def schema(self, at_least: int) -> PaimonSchema:
        found = None
        # Schema ids have no gaps, and the newest snapshot's is nearly always the last.
        while newer := self._json(f"schema/schema-{at_least}"):
            found, at_least = newer, at_least + 1
        return metadata.parse_schema(*found, at_least - 1) if found else PaimonSchema()

    def next_snapshot(self, consumer_id: str) -> int | None:
        path = f"consumer/consumer-{consumer_id}"
        content, where = self._storage.read(self._directory + path), self._where(path)
        if content == b"":
            # Unlike the other files, this one is overwritten in place.
            raise UnavailableError(f"{where} is empty, as it is while its consumer rewrites it.")
        return None if content is None else metadata.parse_consumer(parse_json(content, where), where)

    def tag(self, name: str) -> Snapshot | None:
        found = self._json(f"tag/tag-{name}")
        return found and parse_snapshot(*found)

    def tag_names(self) -> list[str]:
        names = self._storage.names(f"{self._directory}tag")
        return [name.removeprefix("tag-") for name in names if name.startswith("tag-")]

    def location(self) -> str:
        return f"{self._storage.location}/{self._table}".rstrip("/")

    def has_table_at(self, location: str) -> bool:
        return bool(self._storage.at(location).names("schema"))

    def with_storage(self, use: Callable[[Storage, str], T]) -> T:
        return use(self._storage, self._table)

    def _hinted(self, name: str, beyond: int) -> Snapshot | None:
        """A hint is written after the change and may fail, so it is only where to look first."""
        hint = (self._storage.read(f"{self._directory}snapshot/{name}") or b"").strip()
        if not re.fullmatch(rb"\d{1,19}", hint):
            return None
        is_end = self._storage.read(f"{self._directory}snapshot/snapshot-{int(hint) + beyond}") is None
        return self.snapshot(int(hint)) if is_end else None

    def _ids(self, kind: str) -> list[int]:
        names = self._storage.names(self._directory + kind)
        return [int(m[1]) for name in names if (m := re.fullmatch(rf"{kind}-([1-9][0-9]*|0)", name))]

    def _require_table(self) -> None:
        if not self._ids("schema"):
            _check_warehouse(self._storage)
            raise TableNotFoundError(self.why_missing())

    def _json(self, path: str) -> tuple[object, str] | None:
        content = self._storage.read(self._directory + path)
        where = self._where(path)
        return None if content is None else (parse_json(content, where), where)

    def _where(self, path: str) -> str:
        return f"{self._storage.location}/{self._directory}{path}"


def _check_warehouse(storage: Storage) -> None:
    if not storage.exists():
        raise ConfigurationError(
            f"warehouse {storage.location!r} does not exist. Give the directory that holds the "
            "<database>.db directories, and see that workers and triggerers can all reach it."
        )
