"""Our tags on a table, and how to remove them without harm.

Before 1.10, Iceberg Java's snapshot expiry deletes live data files in two cases (apache/iceberg#13568).
Both arise only when main is the one ref left afterwards:

- The expiry drops a tag that has passed its age, and then takes that tag for the table's lineage.
- It expires a snapshot that a tag once kept while later ones expired. It takes that one for rolled back.

So no tag of ours ever ages out, and the commit that removes one also removes a snapshot that it stranded.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from airflow_watermark._clock import now_millis
from airflow_watermark.formats.iceberg.lineage import Lineage
from airflow_watermark.formats.iceberg.manifests import ManifestReader
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata
from airflow_watermark.model.log import Change

FENCE_PREFIX = "watermark-fence-"
_BOUNDARY = re.compile(r"watermark-\d{8}T\d{4}Z")
#: Over 30,000 years, in ms. A tag's age is this plus its retention. With none, the table's default applies.
_NEVER = 10**15


@dataclass(frozen=True)
class RefChanges:
    #: Tags, as the metadata file has them.
    added: dict[str, dict[str, Any]]
    removed: list[str]
    #: Those that these tags pointed to before.
    untagged: set[int]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed)


def is_ours(name: str) -> bool:
    return name.startswith(FENCE_PREFIX) or _BOUNDARY.fullmatch(name) is not None


def our_tags(metadata: IcebergMetadata) -> dict[str, int]:
    refs = metadata.refs.items()
    return {name: ref.snapshot_id for name, ref in refs if is_ours(name) and ref.type == "tag"}


def fences(metadata: IcebergMetadata) -> dict[str, int]:
    return {name: at for name, at in our_tags(metadata).items() if name.startswith(FENCE_PREFIX)}


def new_tag(snapshot_id: int, retention: int = 0) -> dict[str, Any]:
    """A retention of 0 has no end."""
    return {"snapshot-id": snapshot_id, "type": "tag", "max-ref-age-ms": _NEVER + retention}


def ref_changes(metadata: IcebergMetadata, change: Change) -> RefChanges:
    """What the change asks for. Every commit also removes fences, and tags that have had their time."""
    tags, now = our_tags(metadata), now_millis()
    added, removed, retentions = {}, [], {}
    for name, at in tags.items():
        snapshot, age = metadata.snapshots.get(at), metadata.refs[name].max_ref_age_ms or 0
        retention = retentions[name] = age - _NEVER if age >= _NEVER else age
        is_over = not snapshot or (retention and now > snapshot.timestamp_ms + retention)
        if is_over or change.leave or name in change.drop_tags or name.startswith(FENCE_PREFIX):
            removed.append(name)
        elif age < _NEVER:  # An earlier release wrote it.
            added[name] = new_tag(at, retention)
    for name, asked in change.tags.items():
        assert change.snapshot_id is not None
        added[name] = new_tag(change.snapshot_id, asked or retentions.get(name, 0))
    untagged = {at for name, at in tags.items() if name in removed or name in change.tags}
    return RefChanges(added, [name for name in removed if name not in added], untagged)


def stranded_snapshots(
    metadata: IcebergMetadata, manifests: ManifestReader, changes: RefChanges
) -> list[int]:
    """The snapshots that these changes would leave with no ref, and cut off from main by expiry."""
    lineage = Lineage(metadata, manifests)
    suspects = changes.untagged & lineage.by_id.keys()
    if any(_is_ageing_fence(metadata, name) for name in changes.removed):
        suspects |= _isolated(lineage)  # It may have moved on from these since the last expiry.
    if not suspects or lineage.head is None:
        return []
    main = {snapshot.snapshot_id for snapshot in lineage.ancestors()}
    suspects -= main | _kept_by_refs(metadata, lineage, {*changes.removed, *changes.added})
    suspects -= {tag["snapshot-id"] for tag in changes.added.values()}
    if not (suspects and lineage.truncated):
        return []
    root = lineage.oldest
    forks = {*main, root.parent_snapshot_id} - {None}

    def is_stranded(snapshot_id: int) -> bool:
        """Not one that was staged or rolled back, which Java rightly takes for no ancestor."""
        snapshot = lineage.by_id[snapshot_id]
        is_older = snapshot.sequence <= root.sequence
        return is_older and not any(s.parent_snapshot_id in forks for s in lineage.ancestors(snapshot))

    return sorted(filter(is_stranded, suspects))


def _is_ageing_fence(metadata: IcebergMetadata, name: str) -> bool:
    """Earlier releases kept one on the table at all times."""
    ref = metadata.refs.get(name)
    return name.startswith(FENCE_PREFIX) and ref is not None and (ref.max_ref_age_ms or 0) < _NEVER


def _isolated(lineage: Lineage) -> set[int]:
    """The snapshots with neither a parent nor a child left."""
    parents = {lineage.parent_id(snapshot) for snapshot in lineage.by_id.values()}
    return {
        snapshot_id
        for snapshot_id, snapshot in lineage.by_id.items()
        if snapshot_id not in parents and not lineage.parent(snapshot) and not snapshot.note("wap.id")
    }


def _kept_by_refs(metadata: IcebergMetadata, lineage: Lineage, but: Collection[str]) -> set[int]:
    kept = set()
    for name, ref in metadata.refs.items():
        if name not in but and (snapshot := lineage.by_id.get(ref.snapshot_id)):
            line = [snapshot] if ref.type == "tag" else lineage.ancestors(snapshot)
            kept |= {each.snapshot_id for each in line}
    return kept
