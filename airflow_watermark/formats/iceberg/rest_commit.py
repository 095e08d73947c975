"""A commit through a REST catalog, which can require a ref but not a property.

So a change of properties first adds a tag with a random name, the fence. It then reads the table, and in
one commit requires and removes every fence that it saw. Of two changes from one state, the second fails.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from pyiceberg.exceptions import CommitFailedException

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.iceberg import refs
from airflow_watermark.formats.iceberg.clients.rest import TableAnswer, fetch_table, update_table
from airflow_watermark.formats.iceberg.manifests import ManifestReader
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata, LoadedTable
from airflow_watermark.model.log import Change, Conflict, not_writable

_Update = dict[str, Any]


def commit_to_rest(table: LoadedTable, change: Change, check: Callable[[IcebergMetadata], None]) -> None:
    """``check`` is given the table as the commit will find it."""
    before = _fetch(table)
    check(current := before.parsed())
    if not ((change.properties or change.drop_properties) and (head := _head(current))):
        return _commit(table, current, change)
    fence = _new_fence_name()
    try:
        added = _send(table, current, {}, [_set_tag(fence, refs.new_tag(head))])
        fenced = _fetch(table)
        check(current := fenced.parsed())
        if fence not in current.refs:
            if fence not in added.parsed().refs or fenced.metadata_location == before.metadata_location:
                raise _dropped("our tag")
            raise Conflict("another publisher removed our tag")
        _commit(table, current, change)
    except BaseException:
        # This also stops a commit that is still on its way. If it fails, the next publish makes up for it.
        with suppress(Exception):
            if fence in (current := _fetch(table).parsed()).refs:
                _commit_refs(table, current, refs.RefChanges({}, [fence], {head}))
        raise


def _commit(table: LoadedTable, current: IcebergMetadata, change: Change) -> None:
    updates: list[_Update] = []
    if dropped := sorted(current.properties.keys() & change.drop_properties - change.properties.keys()):
        updates.append({"action": "remove-properties", "removals": dropped})
    if change.properties:
        updates.append({"action": "set-properties", "updates": dict(change.properties)})
    changes = refs.ref_changes(current, change)
    if not (updates or changes):
        return
    answer = _commit_refs(table, current, changes, updates)
    if change.properties.keys() - current.properties.keys():
        # A server may echo what it does not store. A key that it drops is new at every commit.
        stored = _fetch(table)
        if stored.metadata_location != answer.metadata_location:
            return
        answer = stored
    after = answer.parsed().properties
    for key, value in change.properties.items():
        if after.get(key) == current.properties.get(key) != value:
            raise _dropped(f"the property {key}")


def _commit_refs(
    table: LoadedTable, current: IcebergMetadata, changes: refs.RefChanges, first: Sequence[_Update] = ()
) -> TableAnswer:
    manifests, tags = ManifestReader(table), refs.our_tags(current)
    required: dict[str, int | None] = {name: tags.get(name) for name in (*changes.removed, *changes.added)}
    stranded = refs.stranded_snapshots(current, manifests, changes)
    # Main must not be rolled back to a snapshot that goes. And a table with none can have no fence.
    if stranded or not _head(current):
        required["main"] = _head(current)
    updates = [
        *first,
        *(_set_tag(name, tag) for name, tag in changes.added.items()),
        *({"action": "remove-snapshot-ref", "ref-name": name} for name in changes.removed),
        # One in each, as older Java servers take no more.
        *({"action": "remove-snapshots", "snapshot-ids": [snapshot_id]} for snapshot_id in stranded),
    ]
    answer = _send(table, current, required, updates)
    # No requirement shows an expiry that got in between.
    after, rest = answer.parsed(), refs.RefChanges({}, [], changes.untagged - set(stranded))
    while refs.stranded_snapshots(after, manifests, rest):
        try:
            _commit_refs(table, after, rest)
            break
        except CommitFailedException:
            if _head(after) == _head(after := _fetch(table).parsed()):
                raise
    return answer


def _send(
    table: LoadedTable, current: IcebergMetadata, required: Mapping[str, int | None], updates: list[_Update]
) -> TableAnswer:
    requirements = [
        {"type": "assert-table-uuid", "uuid": current.uuid},
        *({"type": "assert-ref-snapshot-id", "ref": ref, "snapshot-id": at} for ref, at in required.items()),
    ]
    return update_table(table, requirements, updates)


def _fetch(table: LoadedTable) -> TableAnswer:
    answer = fetch_table(table.catalog, table.name)
    assert answer is not None
    return answer


def _head(metadata: IcebergMetadata) -> int | None:
    return metadata.head.snapshot_id if metadata.head else None


def _set_tag(name: str, tag: Mapping[str, Any]) -> _Update:
    return {"action": "set-snapshot-ref", "ref-name": name, **tag}


def _new_fence_name() -> str:
    """One that comes after "main" in a Java HashMap of up to 64 slots.

    Java before 1.10 also takes its first ref for the lineage if a tag is removed while an expiry runs.
    """
    while True:
        name = refs.FENCE_PREFIX + uuid.uuid4().hex
        code = reduce(lambda code, byte: (31 * code + byte) % 2**32, name.encode(), 0)
        if (code ^ code >> 16) % 64 == 63:
            return name


def _dropped(what: str) -> ConfigurationError:
    return not_writable(f"its catalog accepted a commit but did not keep {what}")
