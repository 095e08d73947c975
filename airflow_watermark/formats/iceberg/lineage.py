"""The ancestry of a table's main branch, and whether a snapshot belongs to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.formats.iceberg.manifests import ManifestReader
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata, IcebergSnapshot
from airflow_watermark.model.commits import Anchor, Position

#: Earlier snapshots whose manifests are compared with those of one that names no parent.
_PARENTS_TRIED = 8


class Lineage:
    def __init__(
        self,
        metadata: IcebergMetadata,
        manifests: ManifestReader,
        snapshots: Mapping[int, IcebergSnapshot] | None = None,
    ) -> None:
        """``snapshots`` may have expired ones beside those of the metadata."""
        self._uuid = metadata.uuid
        self._manifests = manifests
        self.by_id = snapshots or metadata.snapshots
        self.head = metadata.head and self.by_id[metadata.head.snapshot_id]
        self._found_parents: dict[int, int | None] = {}
        self._in_order: tuple[list[IcebergSnapshot], dict[int, int]] | None = None

    def ancestors(self, start: IcebergSnapshot | None = None) -> Iterator[IcebergSnapshot]:
        """The retained ancestors of main, or of ``start``, newest first."""
        snapshot = start or self.head
        for _ in self.by_id:  # Parent ids could form a circle.
            if snapshot is None:
                return
            yield snapshot
            snapshot = self.parent(snapshot)

    def parent(self, snapshot: IcebergSnapshot) -> IcebergSnapshot | None:
        parent_id = self.parent_id(snapshot)
        return None if parent_id is None else self.by_id.get(parent_id)

    def parent_id(self, snapshot: IcebergSnapshot) -> int | None:
        """Some writers give none, and pyiceberg's expiry erases it."""
        if snapshot.parent_snapshot_id not in (None, -1):
            return snapshot.parent_snapshot_id
        if snapshot.snapshot_id not in self._found_parents:
            self._found_parents[snapshot.snapshot_id] = self._find_parent(snapshot)
        return self._found_parents[snapshot.snapshot_id]

    @lazy
    def oldest(self) -> IcebergSnapshot:
        """The oldest retained ancestor. There must be a head."""
        *_, oldest = self.ancestors()
        return oldest

    @lazy
    def rows_before_oldest(self) -> int | None:
        root = self.oldest
        before = _rows_before(root)
        is_first = before == 0 and root.sequence == 1
        if not (before or is_first) and (self.parent_id(root) is None or not root.count("total-records")):
            return self._rows_before_by_files(root)
        return before

    @property
    def truncated(self) -> bool:
        """Whether the oldest ancestor had a parent."""
        root, before = self.oldest, self.rows_before_oldest
        if self.parent_id(root) is not None:
            return True
        return root.sequence > 1 if before is None else before > 0

    def total_rows(self, snapshot: IcebergSnapshot) -> int | None:
        total, parent = snapshot.count("total-records"), self.parent(snapshot)
        if total and (parent is None or _rows_before(snapshot) == parent.count("total-records") > 0):
            return total
        return _from_files(lambda: self._manifests.rows(snapshot), total or None)

    def has_ancestor(self, snapshot_id: int) -> bool:
        return any(snapshot_id in (s.snapshot_id, s.parent_snapshot_id) for s in self.ancestors())

    def descends_from(self, snapshot_id: int, anchor: Anchor | None) -> bool | None:
        if self.head is None or (anchor and anchor.table_uuid != self._uuid):
            return False
        if self.has_ancestor(snapshot_id):
            return True
        position, total = (anchor.position, anchor.total_records) if anchor else (None, None)
        if retained := self.by_id.get(snapshot_id):
            position, total = retained.position, total or self.total_rows(retained)
        if position is None:
            return None if self.truncated else False
        root, before = self.oldest, self.rows_before_oldest
        if root.position <= position:
            return False  # The unbroken chain passes its place without it.
        if not self.truncated and total != 0:
            return False  # It had rows, and the chain starts from an empty table.
        # Only where a catalog hides the others: Nessie gives sequence numbers out again after a rollback.
        if len(self.by_id) == 1 and (makers := self._makers_at(position.sequence, root)):
            return snapshot_id in makers
        if self._follows_directly(position, root):
            # The root's parent is that snapshot or an older one, and only expiry erases a parent's id.
            if self.parent_id(root) is not None or retained:
                return False
            # Equal totals prove nothing: the lost commit may only have updated rows.
            if before is not None and total not in (None, 0, before):
                return None if self._rows_before_by_files(root) == total else False
        return None

    def _makers_at(self, sequence: int, root: IcebergSnapshot) -> set[int | None]:
        """The snapshots that the root's manifest list names for this number, if it can be believed."""
        with suppress(MalformedStateError, PermissionError):
            made = {(m.sequence, m.added_by) for m in self._manifests.listed(root)} if sequence else set()
            # Some writers put their newest snapshot's id on every manifest.
            if all((by == root.snapshot_id) == (number == root.sequence) for number, by in made):
                return {by for number, by in made if number == sequence and by}
        return set()

    def _rows_before_by_files(self, snapshot: IcebergSnapshot) -> int | None:
        return _from_files(lambda: self._manifests.rows_before(snapshot), _rows_before(snapshot))

    def _follows_directly(self, position: Position, root: IcebergSnapshot) -> bool:
        """Whether no snapshot has expired between ``position`` and the oldest ancestor."""
        first, last = position.sequence, root.sequence
        retained = {s.sequence for s in self.by_id.values() if first < s.sequence < last}
        return first > 0 and len(retained) == last - first - 1

    def _find_parent(self, snapshot: IcebergSnapshot) -> int | None:
        if self._in_order is None:
            ordered = sorted(self.by_id.values(), key=lambda s: s.sequence)
            self._in_order = ordered, {s.snapshot_id: index for index, s in enumerate(ordered)}
        ordered, places = self._in_order
        earlier = (ordered[index] for index in range(places[snapshot.snapshot_id] - 1, -1, -1))
        before = _rows_before(snapshot)

        def may_be(candidate: IcebergSnapshot) -> bool:
            # Totals can be wrong too, so they never rule out the one that came just before.
            adjacent = candidate.sequence + 1 == snapshot.sequence
            return adjacent or not before or candidate.count("total-records") in (0, before)

        for candidate in islice(filter(may_be, earlier), _PARENTS_TRIED):
            # No other snapshot has this total, so the manifests could only agree.
            if (
                candidate.sequence + 1 == snapshot.sequence
                and before
                and before == candidate.count("total-records") > (_rows_before(candidate) or before)
            ):
                return candidate.snapshot_id
            with suppress(MalformedStateError, PermissionError):
                # Any replacement of the table builds on an empty snapshot, so only the last one counts.
                is_last = places[candidate.snapshot_id] + 1 == places[snapshot.snapshot_id]
                if self._manifests.builds_on(snapshot, candidate) and (
                    is_last or self._manifests.rows(candidate)
                ):
                    return candidate.snapshot_id
        return None


def _rows_before(snapshot: IcebergSnapshot) -> int | None:
    """By its summary; None where that cannot be right."""
    total = snapshot.count("total-records")
    added, deleted = snapshot.count("added-records"), snapshot.count("deleted-records")
    return total - added + deleted if (added or deleted) and total >= added else None


def _from_files(read: Callable[[], int], otherwise: int | None) -> int | None:
    """A sensor may have no rights to the files, and an old one may be lost."""
    with suppress(MalformedStateError, PermissionError):
        return read()
    return otherwise
