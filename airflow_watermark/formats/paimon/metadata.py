"""Paimon's JSON metadata as values, and the names that become parts of a path or a URL."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.formats.paimon.schema import PaimonSchema, parse_columns
from airflow_watermark.model.tables import PaimonTable, check_table_name

#: Java's ``Long.MIN_VALUE`` and ``Long.MAX_VALUE``, as Flink uses them for watermarks.
NO_WATERMARK = -(2**63)
END_OF_INPUT = 2**63 - 1

_UNSAFE = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]")
_QUOTED = re.compile(r"(`[^`]+`|[^`.]+)\.(`[^`]+`|[^`.]+)")


@dataclass(frozen=True, slots=True)
class Snapshot:
    id: int
    committed_at: int
    #: As stored: inclusive, and possibly local time. None when there is none.
    watermark: int | None
    schema_id: int
    is_compaction: bool
    is_overwrite: bool
    #: It is an overwrite that left no row, as ``TRUNCATE`` is.
    empties: bool
    #: Base, then delta. The names are random, so they identify a snapshot where its id cannot.
    manifest_lists: tuple[str, ...]
    #: The rows in the table's files after it, where it says.
    rows: int | None
    #: Its ``commitUser``, by which Paimon's own procedures also sign.
    writer: str
    #: It brings a streaming job's rows. A batch's commit has the highest identifier.
    is_streamed: bool
    #: The same, with or without rows.
    is_checkpoint: bool
    #: It names the table's deletion vectors, among other indexes.
    index_manifest: str
    #: With row tracking: every row so far has a lower id.
    next_row_id: int | None


def malformed(where: str, problem: str) -> MalformedStateError:
    return MalformedStateError(f"{where} {problem}. Repair or restore it.")


def parse_json(content: bytes, where: str) -> object:
    try:
        return json.loads(content)
    except RecursionError:
        raise malformed(where, "holds JSON that is nested too deeply") from None
    except ValueError as error:
        raise malformed(where, f"is not JSON ({error})" if content else "is empty") from None


def parse_snapshot(document: object, where: str, expected_id: int | None = None) -> Snapshot:
    fields = as_object(document, where)
    watermark = NO_WATERMARK if fields.get("watermark") is None else _long(fields, "watermark", where)
    is_overwrite = fields.get("commitKind") == "OVERWRITE"
    rows, added, next_row_id = (
        value if type(value := fields.get(key)) is int else None
        for key in ("totalRecordCount", "deltaRecordCount", "nextRowId")
    )
    is_batch = fields.get("commitIdentifier") == END_OF_INPUT
    snapshot = Snapshot(
        id=_long(fields, "id", where),
        committed_at=_long(fields, "timeMillis", where),
        watermark=None if watermark == NO_WATERMARK else watermark,
        schema_id=_long(fields, "schemaId", where) if "schemaId" in fields else 0,
        is_compaction=fields.get("commitKind") == "COMPACT",
        is_overwrite=is_overwrite,
        empties=is_overwrite and (rows == 0 or (rows is None and fields.get("operation") == "TRUNCATE")),
        manifest_lists=tuple(str(fields.get(key) or "") for key in ("baseManifestList", "deltaManifestList")),
        rows=rows,
        writer=str(fields.get("commitUser") or ""),
        is_checkpoint=fields.get("commitKind") == "APPEND" and not is_batch,
        is_streamed=fields.get("commitKind") == "APPEND" and added != 0 and not is_batch,
        index_manifest=str(fields.get("indexManifest") or ""),
        next_row_id=next_row_id,
    )
    if expected_id not in (None, snapshot.id):
        raise malformed(where, f"has id {snapshot.id}, not {expected_id}")
    return snapshot


def parse_schema(document: object, where: str, schema_id: int) -> PaimonSchema:
    fields = as_object(document, where)
    options = {key: str(value) for key, value in as_object(fields.get("options") or {}, where).items()}
    try:
        columns = tuple(parse_columns(fields.get("fields") or ()))
        by_path = {column.field.path: column for column in columns}
        partition = tuple(by_path[(name,)] for name in fields.get("partitionKeys") or ())
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise malformed(where, f"has fields that cannot be understood ({error!r:.80})") from None
    return PaimonSchema(bool(fields.get("primaryKeys")), options, schema_id, columns, partition)


def parse_consumer(document: object, where: str) -> int:
    return _long(as_object(document, where), "nextSnapshot", where)


def as_object(document: object, where: str) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise malformed(where, f"holds {document!r:.40} where a JSON object belongs")
    return document


def _long(fields: Mapping[str, Any], key: str, where: str) -> int:
    if key not in fields:
        raise malformed(where, f"has no {key!r}")
    value = fields[key]
    if type(value) is not int or not NO_WATERMARK <= value <= END_OF_INPUT:
        raise malformed(where, f"has {key} {value!r:.40}, which is not a 64-bit whole number")
    return value


def is_safe(name: str) -> bool:
    """Whether a name stays one path segment, of a length that file systems take."""
    return bool(name.strip(". ")) and not _UNSAFE.search(name) and len(name.encode()) <= 240


def check_name(value: object, what: str) -> str:
    name = str(value).strip()
    if not is_safe(name):
        raise ConfigurationError(
            f"{what} {value!r} is not a valid name. Give the name alone, as Paimon shows it: "
            "not empty, not a path, and at most 240 bytes."
        )
    return name


def split_table(table: object) -> tuple[str, str]:
    """Database and table. As in Flink SQL, backticks quote a name that has a dot."""
    match = _QUOTED.fullmatch(check_table_name(table))
    if match is None:
        raise ConfigurationError(
            f"Table {table!r} is not 'database.table'. Leave out the catalog, which the connection "
            "chooses, and put a name that has a dot in backticks."
        )
    database, name = (check_name(part.strip("`"), f"In table {table!r},") for part in match.groups())
    if "$" in name:
        raise ConfigurationError(
            f"Table {table!r} is a system table or a branch. Name the table itself, and use branch."
        )
    return database, name


def join_table(database: str, table: str) -> str:
    return ".".join(f"`{part}`" if "." in part else part for part in (database, table))


def address_of(ref: PaimonTable) -> tuple[str, str, str | None]:
    """Database, table and branch. The main branch is None."""
    branch = None if ref.branch is None else check_name(ref.branch, "branch")
    return (*split_table(ref.table), None if branch == "main" else branch)
