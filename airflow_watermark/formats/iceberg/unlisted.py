"""Finds the commits that a table no longer lists, from the manifests of the oldest snapshot that it does.

Nessie lists only the newest snapshot, and expiry can do the same. A file's entry still names the
commit that added it, but not what else that commit did. So a commit is believed only where the files
show that no older row was rewritten.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from airflow_watermark.formats.iceberg.manifests import DELETED, Manifest, ManifestEntry, ManifestReader
from airflow_watermark.formats.iceberg.metadata import IcebergSnapshot
from airflow_watermark.model.commits import Anchor, Kind


@dataclass(frozen=True)
class UnlistedCommit:
    """One commit, or several that cannot be told apart, under the newest one's id."""

    snapshot_id: int
    sequences: range
    manifests: Sequence[Manifest]

    @property
    def kind(self) -> Kind:
        if not self.manifests:
            return Kind.NONE
        if all(manifest.has_deletes for manifest in self.manifests):
            return Kind.DELETE
        return Kind.UPSERT if any(manifest.has_deletes for manifest in self.manifests) else Kind.APPEND

    def files(self, reader: ManifestReader) -> Iterator[ManifestEntry]:
        files = (entry for manifest in self.manifests for entry in reader.files(manifest))
        return (f for f in files if f.is_data and f.status != DELETED and f.sequence in self.sequences)


def find_unlisted(
    reader: ManifestReader, root: IcebergSnapshot, after: Anchor | None
) -> list[UnlistedCommit] | None:
    """Those between ``after``, or the table's start, and ``root``, newest first. None if unknown."""
    if not root.sequence:
        return None  # Format 1 does not number its commits.
    if after is None:
        return _from_the_start(reader.listed(root), root.sequence)
    between = range(after.position.sequence + 1, root.sequence)
    older_rows, found, removed = 0, list[ManifestEntry](), False
    for manifest in reader.listed(root):
        if manifest.sequence < between.start and (manifest.rows or manifest.has_deletes):
            older_rows += 0 if manifest.has_deletes else manifest.rows
            continue
        for entry in reader.files(manifest):
            gone = entry.status == DELETED
            if gone and manifest.added_by != root.snapshot_id:
                removed = removed or manifest.sequence in between
            elif entry.sequence is None or (gone and entry.is_data and entry.sequence in between):
                return None
            elif entry.sequence < between.start:
                older_rows += entry.rows if entry.is_data else 0
            elif entry.sequence in between and not gone:
                found.append(entry)
    if older_rows != after.total_records or not all(entry.snapshot_id for entry in found):
        return None
    by_sequence: dict[int | None, list[ManifestEntry]] = {}
    for entry in found:
        by_sequence.setdefault(entry.sequence, []).append(entry)
    if removed or len(by_sequence) < len(between):
        # One may have rewritten another. Their rows are all new, and as one commit only widen a window.
        return [_commit(found, between)]
    return [_commit(by_sequence[number], range(number, number + 1)) for number in reversed(between)]


def may_hide_removal(reader: ManifestReader, root: IcebergSnapshot, after: Anchor | None) -> bool:
    """Whether a commit between ``after``, or the table's start, and ``root`` may have removed rows."""
    if not root.sequence:
        return after is not None and reader.rows_before(root) < (after.total_records or 0)
    if after and after.position.sequence == root.sequence - 1:
        return False
    found = find_unlisted(reader, root, after)
    return found is None or any(len(commit.sequences) > 1 or not commit.manifests for commit in found)


def lacks_rows_of(reader: ManifestReader, root: IcebergSnapshot, anchor: Anchor) -> bool:
    """Whether ``root`` has fewer of the anchor's rows, none of its files, and no sign of a rewrite."""
    last, older_rows = anchor.position.sequence, 0
    if not 0 < last < root.sequence:
        return False
    for manifest in reader.listed(root):
        if manifest.has_deletes or (manifest.sequence < last and manifest.rows):
            older_rows += 0 if manifest.has_deletes else manifest.rows
            continue
        for entry in reader.files(manifest):
            if entry.sequence is None or entry.sequence == last or entry.is_compacted:
                return False
            if entry.status == DELETED and manifest.sequence > last:
                return False
            older_rows += entry.rows if entry.sequence < last and entry.status != DELETED else 0
    return older_rows < (anchor.total_records or 0)


def _commit(files: Sequence[ManifestEntry], sequences: range) -> UnlistedCommit:
    newest = max(files, key=lambda entry: entry.sequence or 0, default=None)
    # No file names the id of a commit that added none, and real ids are positive.
    snapshot_id = (newest and newest.snapshot_id) or -sequences[-1]
    return UnlistedCommit(snapshot_id, sequences, list(dict.fromkeys(f.manifest for f in files)))


def _from_the_start(manifests: Sequence[Manifest], root: int) -> list[UnlistedCommit] | None:
    """Only where every commit still has its own manifests, as the table may be too large to read them all."""
    by_sequence: dict[int, list[Manifest]] = {}
    for manifest in manifests:
        if not (manifest.only_adds and manifest.added_by):
            return None
        by_sequence.setdefault(manifest.sequence, []).append(manifest)
    numbers = range(root - 1, 0, -1)
    if not all(number in by_sequence for number in numbers):
        return None
    return [UnlistedCommit(by_sequence[n][0].added_by or 0, range(n, n + 1), by_sequence[n]) for n in numbers]
