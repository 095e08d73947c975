"""Tells what a snapshot did to the rows: from its summary where that is plausible, else from manifests."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import islice, pairwise

from airflow_watermark.formats.iceberg.history import MetadataHistory
from airflow_watermark.formats.iceberg.lineage import Lineage
from airflow_watermark.formats.iceberg.manifests import ADDED, ManifestEntry, ManifestReader
from airflow_watermark.formats.iceberg.metadata import IcebergSnapshot
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.log import Bounds

_ONE_SNAPSHOT_PER_COMMIT = ("flink.job-id", "spark.app.id", "kafka.connect.commit-id", "trino_query_id")


class KindReader:
    def __init__(
        self, lineage: Lineage, manifests: ManifestReader, history: Callable[[], MetadataHistory]
    ) -> None:
        self._lineage = lineage
        self._manifests = manifests
        self._history = history

    def of(self, snapshot: IcebergSnapshot, event_times: Callable[[ManifestEntry], Bounds]) -> Kind:
        operation = snapshot.note("operation").lower()
        if operation == "replace":
            return Kind.NONE
        adds, upserts = bool(snapshot.count("added-records")), bool(snapshot.count("added-delete-files"))
        if operation == "delete" and not adds:
            return Kind.DELETE
        if not (adds and (operation == "append" or _claims_removal(snapshot))):
            added = [entry for entry in self._manifests.changed_by(snapshot) if entry.status == ADDED]
            adds = adds or any(entry.is_data for entry in added)
            upserts = upserts or any(not entry.is_data for entry in added)
        if self._removes_files(snapshot):
            return Kind.REWRITE if adds else Kind.DELETE
        if not adds:
            return Kind.DELETE if upserts else Kind.NONE
        if self._ends_an_overwrite(snapshot, event_times):
            return Kind.REWRITE
        return Kind.UPSERT if upserts else Kind.APPEND

    def _removes_files(self, snapshot: IcebergSnapshot) -> bool:
        operation = snapshot.note("operation").lower()
        if operation == "replace":
            return False
        if _claims_removal(snapshot) or operation == "append":
            return _claims_removal(snapshot)
        return self._has_expired(snapshot) or bool(self._removed(snapshot))

    def _has_expired(self, snapshot: IcebergSnapshot) -> bool:
        """Then its manifests may be gone."""
        return snapshot.snapshot_id not in self._lineage.by_id

    def _removed(self, snapshot: IcebergSnapshot) -> list[ManifestEntry]:
        parent = self._lineage.parent(snapshot)
        # Files that are left out without a word show in the totals, where those are kept.
        total = snapshot.count("total-data-files") - snapshot.count("added-data-files")
        balanced = parent is not None and total == parent.count("total-data-files") > 0
        return self._manifests.removed_by(snapshot, None if balanced else parent)

    def _ends_an_overwrite(
        self, snapshot: IcebergSnapshot, event_times: Callable[[ManifestEntry], Bounds]
    ) -> bool:
        """pyiceberg's overwrite and upsert are one commit of a removal and up to two appends."""
        if is_one_commit(snapshot):
            return False
        chain = list(islice(self._lineage.ancestors(snapshot), 4))
        if len(chain) < 3 and chain[-1].sequence != 1 and (longer := self._history().extend(self._lineage)):
            chain = list(islice(longer.ancestors(longer.by_id[snapshot.snapshot_id]), 4))
        for index, earlier in enumerate(chain[1:3], 1):
            if self._removes_files(earlier):
                times = self._history().commit_times(chain[-1].timestamp_ms)
                if times and times[0] <= earlier.timestamp_ms:
                    return not self._has_end_of_commit(chain[: index + 1], times)
                return self._has_expired(earlier) or not self._only_newer_rows(snapshot, earlier, event_times)
        return False

    def _has_end_of_commit(self, chain: Sequence[IcebergSnapshot], times: Sequence[int]) -> bool:
        """Whether a metadata file was written between the oldest of these snapshots and the newest."""
        stamped = set(times)
        # Most catalogs give a metadata file the time of its last snapshot. That is the better proof,
        # since a property commit may fall between the two halves of an overwrite.
        if any(s.timestamp_ms in stamped for s in islice(self._lineage.ancestors(), 3 * len(times) + 3)):
            return any(earlier.timestamp_ms in stamped for earlier in chain[1:])
        return any(
            bisect_left(times, earlier.timestamp_ms) < bisect_left(times, later.timestamp_ms)
            for later, earlier in pairwise(chain)
        )

    def _only_newer_rows(
        self,
        snapshot: IcebergSnapshot,
        removal: IcebergSnapshot,
        event_times: Callable[[ManifestEntry], Bounds],
    ) -> bool:
        """Whether it cannot be writing the removed rows again, as all of its own are later."""
        added = (f for f in self._manifests.changed_by(snapshot) if f.status == ADDED and f.is_data)
        lows = [event_times(entry).low for entry in added]
        highs = [event_times(entry).high for entry in self._removed(removal)]
        known = [time for time in lows if isinstance(time, int)], [t for t in highs if isinstance(t, int)]
        if len(known[0]) < len(lows) or len(known[1]) < len(highs) or not lows or not highs:
            return False
        # Bounds in another unit are a thousand times out.
        return max(known[1]) < min(known[0]) < 10 * min(known[1])


def is_one_commit(snapshot: IcebergSnapshot) -> bool:
    """Whether its writer is one that never splits an overwrite into several snapshots."""
    return any(snapshot.note(key) for key in _ONE_SNAPSHOT_PER_COMMIT)


def _claims_removal(snapshot: IcebergSnapshot) -> bool:
    return bool(snapshot.count("deleted-data-files") or snapshot.count("deleted-records"))
