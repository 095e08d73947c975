"""The few fields of a metadata file that a status needs, under pyiceberg's names for them.

pyiceberg's full model is many times slower to build, and holds the GIL meanwhile, which stalls a
triggerer's event loop. Nothing here can form a cycle, so the garbage collector ignores it too.
"""

from typing import cast

import msgspec
from pyiceberg.table.metadata import TableMetadata

from airflow_watermark._decoders import json_decoder


class _Snapshot(msgspec.Struct, rename="kebab", gc=False):
    snapshot_id: int
    timestamp_ms: int
    parent_snapshot_id: int | None = None
    sequence_number: int = 0
    manifest_list: str | None = None
    summary: dict[str, str] | None = None


class _Ref(msgspec.Struct, rename="kebab", gc=False):
    snapshot_id: int
    snapshot_ref_type: str = msgspec.field(name="type")
    max_ref_age_ms: int | None = None


class _Outline(msgspec.Struct, rename="kebab", gc=False):
    format_version: int
    table_uuid: str
    location: str
    properties: dict[str, str] = {}
    current_snapshot_id: int | None = None
    snapshots: list[_Snapshot] = []
    refs: dict[str, _Ref] = {}


def read_outline(data: bytes | msgspec.Raw) -> TableMetadata | None:
    """Enough for a status or a commit, and for nothing else. None for what only pyiceberg should judge."""
    try:
        outline = json_decoder(_Outline).decode(data)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return None
    outline.table_uuid = outline.table_uuid.lower()
    return cast(TableMetadata, outline) if outline.format_version in (1, 2, 3) else None
