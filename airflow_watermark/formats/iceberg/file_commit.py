"""A commit to a catalog that only points to a metadata file: SQL, Glue or Hive.

The next file is the last one with our keys changed, and the rest copied as text. pyiceberg's model would
drop or rewrite what it does not know. The pointer is then moved, if it still is where it was.
"""

import codecs
import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.utils.properties import property_as_bool, property_as_int

from airflow_watermark._clock import now_millis
from airflow_watermark._decoders import json_decoder
from airflow_watermark.formats.iceberg import refs
from airflow_watermark.formats.iceberg.catalogs import is_kind, metadata_location, read_current_file
from airflow_watermark.formats.iceberg.manifests import ManifestReader
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata, LoadedTable
from airflow_watermark.formats.iceberg.writable import hive_locks_off
from airflow_watermark.model.log import Change, Conflict, not_writable
from airflow_watermark.model.times import DAY, MINUTE, show_duration, show_time

log = logging.getLogger(__name__)

_Parameters = dict[str, str]
#: The lists whose entries each belong to one snapshot.
_BY_SNAPSHOT = ("snapshots", "snapshot-log", "statistics", "partition-statistics")


class _OfSnapshot(msgspec.Struct, rename="kebab"):
    snapshot_id: int


def commit_file(table: LoadedTable, change: Change, check: Callable[[IcebergMetadata], None]) -> None:
    """``check`` is given the table as the commit will find it."""
    catalog: Any = table.catalog
    database, _, name = table.name.rpartition(".")
    obsolete: list[str] = []

    def write(parameters: _Parameters) -> _Parameters | None:
        """Only the properties that change are copied to the catalog, so what others put there stays."""
        location = parameters["metadata_location"]
        data = read_current_file(table.io(), location)
        check(current := IcebergMetadata(data, location))
        if hive_locks_off(catalog, current.properties) != hive_locks_off(catalog, table.metadata.properties):
            raise Conflict("its Hive locks were turned off")
        if not (change.properties or change.drop_properties or refs.ref_changes(current, change)):
            return None
        content, dropped_files = _next_file(data, current, change, ManifestReader(table))
        if property_as_bool(current.properties, "write.metadata.delete-after-commit.enabled", False):
            obsolete.extend(dropped_files)
        with table.io().new_output(path := _next_location(current)).create() as stream:
            stream.write(content)
        pointers = {"metadata_location": path, "previous_metadata_location": location}
        return change.applied_to(parameters) | pointers

    _warn_if_clock_behind(table)
    if is_kind(catalog, "HiveCatalog"):
        from airflow_watermark.formats.iceberg.hive_commit import commit_to_hive  # Needs the hive extra.

        commit_to_hive(catalog, database, name, write)
    elif is_kind(catalog, "GlueCatalog"):
        _commit_to_glue(catalog, database, name, write)
    else:
        _commit_to_sql(catalog, database, name, write)
    for path in obsolete:
        try:
            with suppress(FileNotFoundError):  # Another writer deleted it first.
                table.io().delete(path)
        except Exception as error:
            log.warning("Could not delete the old metadata file %s: %s", path, type(error).__name__)


def _next_file(
    data: bytes, current: IcebergMetadata, change: Change, manifests: ManifestReader
) -> tuple[bytes, list[str]]:
    """Also returns the metadata files that its log no longer lists."""
    fields = json_decoder(dict[str, msgspec.Raw]).decode(data.removeprefix(codecs.BOM_UTF8))

    def read(key: str, shape: Any = Any) -> Any:
        return json_decoder(shape | None).decode(fields.get(key, b"null"))

    edits: dict[str, object] = {"properties": change.applied_to(read("properties") or {})}
    if changes := refs.ref_changes(current, change):
        # Format 1 need not list main.
        main = {"main": {"snapshot-id": current.head.snapshot_id, "type": "branch"}} if current.head else {}
        before = read("refs", dict[str, msgspec.Raw]) or main
        edits["refs"] = {k: v for k, v in before.items() if k not in changes.removed} | changes.added
    if stranded := refs.stranded_snapshots(current, manifests, changes):
        for key in fields.keys() & _BY_SNAPSHOT:
            entries, decode = read(key, list[msgspec.Raw]) or [], json_decoder(_OfSnapshot).decode
            edits[key] = [entry for entry in entries if decode(entry).snapshot_id not in stranded]

    # Java refuses a table whose dates go back by over a minute. Our own clock would cause that at once
    # if it were behind, and at the writer's next commit if it were ahead.
    edits["last-updated-ms"], history = current.latest_date + 1, read("metadata-log") or []
    history.append({"timestamp-ms": current.last_updated_ms, "metadata-file": current.path})
    kept = max(1, property_as_int(current.properties, "write.metadata.previous-versions-max", 100) or 0)
    edits["metadata-log"] = history[-kept:]
    return msgspec.json.encode({**fields, **edits}), [entry["metadata-file"] for entry in history[:-kept]]


def _next_location(current: IcebergMetadata) -> str:
    folder = current.properties.get("write.metadata.path") or f"{current.location.rstrip('/')}/metadata"
    version = MetastoreCatalog._parse_metadata_version(current.path) + 1
    return f"{folder.rstrip('/')}/{version:05d}-{uuid.uuid4()}.metadata.json"


def _commit_to_sql(
    catalog: Any, namespace: str, name: str, write: Callable[[_Parameters], _Parameters | None]
) -> None:
    from sqlalchemy import text

    if (location := metadata_location(catalog, f"{namespace}.{name}")) is None:
        raise Conflict("the table was dropped")
    if (written := write({"metadata_location": location})) is None:
        return
    update = text(
        "UPDATE iceberg_tables SET metadata_location = :new, previous_metadata_location = :old "
        "WHERE catalog_name = :catalog AND table_namespace = :namespace AND table_name = :name "
        "AND metadata_location = :old"
    )
    row = {"catalog": catalog.name, "namespace": namespace, "name": name, "old": location}
    with catalog.engine.begin() as connection:
        if not connection.execute(update, row | {"new": written["metadata_location"]}).rowcount:
            raise Conflict("another commit came first")


def _commit_to_glue(
    catalog: Any, database: str, name: str, write: Callable[[_Parameters], _Parameters | None]
) -> None:
    """It keeps the table's owner, description and storage descriptor. pyiceberg's commit does not."""
    entry = catalog._get_glue_table(database, name)
    if not entry.get("VersionId"):
        raise not_writable("Glue gives it no VersionId, without which a commit is not atomic")
    if (written := write(entry["Parameters"])) is None:
        return
    settable = catalog.glue.meta.service_model.shape_for("TableInput").members
    kept = {key: value for key, value in entry.items() if key in settable}
    try:
        catalog._update_glue_table(database, name, {**kept, "Parameters": written}, entry["VersionId"])
    except CommitFailedException:
        # boto repeats a request whose answer was lost, and the repeat then loses to the first.
        if written["metadata_location"] not in catalog._get_glue_table(database, name)["Parameters"].values():
            raise


def clock_dispute(table: LoadedTable, now: int) -> str | None:
    """A REST server dates commits itself. One dated over a day ahead is misdated, and is not waited for."""
    if isinstance(table.catalog, RestCatalog) or not MINUTE < table.metadata.latest_date - now <= DAY:
        return None
    return f"{_clocks(table, now)}, and Java allows 1 min; correct the wrong one"


def _clocks(table: LoadedTable, now: int) -> str:
    updated = table.metadata.latest_date
    return (
        f"this machine's clock ({show_time(now)}) is {show_duration(updated - now)} behind the clock of the "
        f"table's last writer ({show_time(updated)})"
    )


def _warn_if_clock_behind(table: LoadedTable) -> None:
    if table.metadata.latest_date - (now := now_millis()) > MINUTE:
        clocks = _clocks(table, now)
        log.warning("%s: %s. Our commit is dated by the writer's. Correct the wrong one.", table.name, clocks)
