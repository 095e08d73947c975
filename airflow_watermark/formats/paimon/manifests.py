"""Reads manifests and manifest lists, and finds the data files that readers skip until they are compacted."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.formats.paimon.metadata import Snapshot, is_safe, malformed
from airflow_watermark.formats.paimon.schema import PaimonSchema
from airflow_watermark.formats.paimon.table import TableMetadata

T = TypeVar("T")
Record: TypeAlias = Mapping[str, Any]
#: Partition, bucket, level and name. Compaction often keeps the name and changes only the level.
FileKey: TypeAlias = tuple[bytes, int, int, str]


def read_manifest(table: TableMetadata, name: str, parse: Callable[[Iterable[Record]], T]) -> T | None:
    """What ``parse`` makes of its records; None if the file is gone."""
    if not is_safe(name):
        raise malformed("its metadata", f"names the manifest {name!r:.80}, which is not a file name")
    if (content := table.read(f"manifest/{name}")) is None:
        return None
    with unreadable(name):
        return parse(_records(content))


@contextmanager
def unreadable(name: str) -> Iterator[None]:
    """Blames the manifest for whatever goes wrong in making sense of it."""
    try:
        yield
    except WatermarkError:
        raise
    except Exception as error:  # Each codec has errors of its own.
        if "need to install" in str(error):
            raise ConfigurationError(
                f"manifest {name} needs a codec that is missing. Run: pip install 'fastavro[codecs]'"
            ) from None
        raise malformed(f"manifest {name}", f"cannot be read ({error!r:.120})") from None


def _records(content: bytes) -> Iterable[Any]:
    # The name has no extension, and manifest.format may have changed since the file was written.
    if content.startswith(b"ORC"):
        from pyarrow import orc

        return list(orc.read_table(io.BytesIO(content)).to_pylist())
    if content.startswith(b"PAR1"):
        from pyarrow import parquet

        return list(parquet.ParquetFile(io.BytesIO(content)).read().to_pylist())
    import fastavro

    return fastavro.reader(io.BytesIO(content))


def file_key(entry: Record) -> FileKey:
    return entry["_PARTITION"], entry["_BUCKET"], entry["_FILE"]["_LEVEL"], entry["_FILE"]["_FILE_NAME"]


@dataclass(frozen=True, slots=True)
class HidingRule:
    """Which files a table's readers skip."""

    below_level: int = 0
    postponed: bool = False

    @classmethod
    def of(cls, schema: PaimonSchema, *, streaming: bool) -> "HidingRule":
        """Follows Paimon's batch scan. Consumers also wait for a changelog that compaction produces."""
        if not schema.has_primary_key:
            return cls()
        if schema.option("deletion-vectors.enabled") == "true":
            level = int(streaming or schema.option("deletion-vectors.merge-on-read") != "true")
        else:
            level = int(schema.option("merge-engine") == "first-row")
        if streaming and schema.option("changelog-producer") == "lookup":
            level = 1
        elif streaming and schema.option("changelog-producer") == "full-compaction":
            levels, runs = schema.option("num-levels"), schema.option("num-sorted-run.compaction-trigger")
            level = int(levels) - 1 if levels.isdecimal() else int(runs) if runs.isdecimal() else 5
        return cls(level, schema.option("bucket") == "-2")

    def __bool__(self) -> bool:
        return bool(self.below_level or self.postponed)

    def covers(self, bucket: int | None, level: int | None) -> bool:
        """None is unknown, and so may be hidden."""
        return (level or 0) < self.below_level or (self.postponed and (bucket is None or bucket < 0))


class BacklogUnknownError(Exception):
    """The manifests cannot tell which rows wait for compaction. The text is a clause that says why."""

    def __init__(self, why: str, *, missing: str = "", is_overwrite: bool = False) -> None:
        super().__init__(why)
        #: The manifest that is gone, if that is why.
        self.missing = missing
        #: Rows that could be read were replaced with ones that cannot.
        self.is_overwrite = is_overwrite


class HiddenFiles:
    def __init__(self, table: TableMetadata, rule: HidingRule) -> None:
        self.rule = rule
        self._table = table

    def in_snapshot(self, snapshot: Snapshot) -> set[FileKey]:
        added, removed = self._changes(self.manifests(*snapshot.manifest_lists))
        return set(added - removed)

    def manifests(self, *lists: str) -> dict[str, int]:
        """Those in these lists that may name a hidden file, each with its number of removals."""
        return {name: count for each in lists for name, count in self._load(each, self._parse_list)[0]}

    def oldest_commit(self, head: Snapshot) -> Snapshot | None:
        """The oldest with rows that a reader of ``head`` would miss."""
        if not (files := self.in_snapshot(head)):
            return None
        for snapshot in self._table.back_from(head):
            delta = snapshot.manifest_lists[1]
            added, removed = self._changes(self.manifests(delta))
            if files.isdisjoint(added):
                continue
            if self._load(delta, self._parse_list)[1] > removed.total() and not snapshot.is_compaction:
                why = f"snapshot {snapshot.id} overwrote older rows with ones that wait for it"
                raise BacklogUnknownError(why, is_overwrite=True)
            # The rows may be older than their file: a postponed file is rewritten into level 0.
            files.difference_update(added)
            files.update(removed)
            if not files:
                return snapshot
        for name, removals in self.manifests(*head.manifest_lists).items():
            added, removed = self._changes([name])
            if removals > removed.total() and not files.isdisjoint(added):
                why = "an expired snapshot may have overwritten older rows with ones that wait for it"
                raise BacklogUnknownError(why, is_overwrite=True)
        raise BacklogUnknownError("some have waited for it since snapshots that have expired")

    def _changes(self, manifests: Iterable[str]) -> tuple[Counter[FileKey], Counter[FileKey]]:
        """The hidden files that these add, and those that they remove."""
        added, removed = Counter[FileKey](), Counter[FileKey]()
        for name in manifests:
            for is_added, file in self._load(name, self._parse_manifest):
                (added if is_added else removed)[file] += 1
        return added, removed

    def _parse_list(self, records: Iterable[Record]) -> tuple[list[tuple[str, int]], int]:
        manifests, removals = [], 0
        for record in records:
            removals += record["_NUM_DELETED_FILES"]
            if self.rule.covers(record.get("_MIN_BUCKET"), record.get("_MIN_LEVEL")):
                manifests.append((record["_FILE_NAME"], record["_NUM_DELETED_FILES"]))
        return manifests, removals

    def _parse_manifest(self, records: Iterable[Record]) -> list[tuple[bool, FileKey]]:
        entries = ((record["_KIND"] == 0, file_key(record)) for record in records)
        return [(is_added, file) for is_added, file in entries if self.rule.covers(file[1], file[2])]

    def _load(self, name: str, parse: Callable[[Iterable[Record]], T]) -> T:
        # Manifests never change, and their names are random.
        found = self._table.remember((name, self.rule), lambda: read_manifest(self._table, name, parse))
        if found is None:
            why = "the manifests that would show which rows are affected have expired"
            raise BacklogUnknownError(why, missing=name)
        return found
