"""Reads a table's earlier metadata files, which still list the snapshots that expiry has removed."""

import threading
from bisect import bisect_left
from contextlib import suppress
from functools import lru_cache

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.formats.iceberg.lineage import Lineage
from airflow_watermark.formats.iceberg.manifests import ManifestReader
from airflow_watermark.formats.iceberg.metadata import (
    IcebergMetadata,
    IcebergSnapshot,
    LoadedTable,
    LogEntry,
    decompressed,
)
from airflow_watermark.model.commits import Anchor

#: Opened for one version of a table. As many as its log lists by default.
_MOST_FILES = 100


class MetadataHistory:
    def __init__(self, table: LoadedTable, lineage: Lineage, manifests: ManifestReader) -> None:
        self._table = table
        self._lineage = self._longest = lineage
        self._manifests = manifests
        self._lock = threading.RLock()
        self._log = list(table.metadata.metadata_log)
        self._opened = 0
        self._read = lru_cache(maxsize=4)(self._open)

    def commit_times(self, back_to: int) -> list[int]:
        """The times of the earlier files, in order."""
        with self._lock:
            while self._log and self._log[0].timestamp_ms > back_to and self._lengthen_log():
                pass
            return sorted(entry.timestamp_ms for entry in self._log)

    def extend(self, lineage: Lineage) -> Lineage | None:
        """With the snapshots that the table had when the oldest ancestor was committed, if a file tells."""
        with self._lock:
            earlier = self._first_to_list(lineage.oldest)
        if earlier is None:
            return None
        return Lineage(self._table.metadata, self._manifests, {**lineage.by_id, **earlier.snapshots})

    def descends_from(self, anchor: Anchor) -> bool | None:
        """None unless the files prove it either way."""
        # Remembered, as a poll would otherwise ask again after every commit.
        known = _answers(anchor, self._lineage.oldest.snapshot_id, self._table.may_lack_rights)
        if not known:
            known.append(self._trace(anchor))
        return known[0]

    def _trace(self, anchor: Anchor) -> bool | None:
        if _has_reached(self._lineage, anchor):
            return None
        with suppress(WatermarkError, PermissionError):
            if any(m.added_by == anchor.snapshot_id for m in self._manifests.listed(self._lineage.oldest)):
                return True
        lineage = self._longest
        while not (lineage.has_ancestor(anchor.snapshot_id) or _has_reached(lineage, anchor)):
            if (longer := self.extend(lineage)) is None:
                return None
            is_start = longer.oldest.snapshot_id == lineage.oldest.snapshot_id
            self._longest = lineage = longer
            if is_start:
                # It never had a parent. Unless the table began anew there, its writer only left that out.
                return None if lineage.truncated else lineage.descends_from(anchor.snapshot_id, anchor)
        return lineage.has_ancestor(anchor.snapshot_id)

    def _first_to_list(self, snapshot: IcebergSnapshot) -> IcebergMetadata | None:
        """Or any that still lists its parent."""

        def lists(entry: LogEntry) -> bool:
            return (earlier := self._read(entry.metadata_file)) is not None and id_ in earlier.snapshots

        def with_parent(entry: LogEntry) -> IcebergMetadata | None:
            earlier = self._read(entry.metadata_file)
            found = earlier.snapshots.get(id_) if earlier else None
            return earlier if earlier and found and found.parent_snapshot_id in earlier.snapshots else None

        id_, log = snapshot.snapshot_id, self._log
        # The dates usually say which file that is, but clocks can be wrong.
        guess = next((entry for entry in log if entry.timestamp_ms >= snapshot.timestamp_ms), None)
        if guess and (earlier := with_parent(guess)):
            return earlier
        while log and lists(log[0]) and self._lengthen_log():
            pass
        if (index := bisect_left(log, True, key=lists)) == len(log):
            return None
        is_first = index > 0 and self._read(log[index - 1].metadata_file) is not None
        return self._read(log[index].metadata_file) if is_first else with_parent(log[index])

    def _lengthen_log(self) -> bool:
        """A log is cut short, and the oldest file in it has the log before."""
        oldest = self._read(self._log[0].metadata_file)
        self._log[:0] = (earlier := oldest.metadata_log if oldest else [])
        return bool(earlier) and earlier[0] not in self._log[len(earlier) :]

    def _open(self, path: str) -> IcebergMetadata | None:
        self._opened += 1
        with suppress(FileNotFoundError, PermissionError, WatermarkError):
            if self._opened <= _MOST_FILES:
                return IcebergMetadata(decompressed(self._table.read(path), path), path)
        return None


def _has_reached(lineage: Lineage, anchor: Anchor) -> bool:
    """Whether it goes back past the anchor's place. In format 1 that place rests on a clock."""
    is_placed = anchor.position.sequence > 0 or anchor.snapshot_id in lineage.by_id
    return is_placed and lineage.oldest.position <= anchor.position


@lru_cache(maxsize=4096)
def _answers(*question: object) -> list[bool | None]:
    return []
