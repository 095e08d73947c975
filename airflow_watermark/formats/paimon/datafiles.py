"""A manifest's entry as a data file: its bounds, and where it is."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from airflow_watermark.formats.paimon.manifests import Record
from airflow_watermark.formats.paimon.metadata import is_safe, malformed
from airflow_watermark.formats.paimon.schema import (
    PaimonColumn,
    PaimonSchema,
    Value,
    arity,
    can_read,
    read_value,
)
from airflow_watermark.model.log import Bounds, DataFile, Field, FieldType

_ESCAPED = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\{}\[\]^]""")
_POSTPONED = -2


@dataclass(frozen=True, slots=True)
class StoredFile:
    """What a scan needs to know of a file."""

    entry: Record
    #: The schema that it was written with.
    schema: PaimonSchema
    #: Some of its rows may retract earlier ones. They carry old values, and are no evidence.
    retracts: bool


def data_file(entry: Record, schema: PaimonSchema, fields: Sequence[Field]) -> DataFile | None:
    """None for a file that brings no rows."""
    file = entry["_FILE"]
    rows, retractions = file.get("_ROW_COUNT") or None, file.get("_DELETE_ROW_COUNT")
    if rows and retractions == rows:
        return None
    columns = {field: column for field in fields if (column := schema.column(field.id))}
    # With data evolution, a file may only add other columns to rows that are in another.
    written = file.get("_WRITE_COLS")
    if written and fields and not any(column.field.path[0] in written for column in columns.values()):
        return None
    retracts = schema.has_primary_key and retractions != 0
    bounds = {
        field.id: recorded_bounds(entry, schema, column)
        for field, column in columns.items()
        if column.field.type is field.type and field.type.has_bounds and not retracts
    }
    return DataFile(
        file["_FILE_NAME"], None if retracts else rows, bounds, StoredFile(entry, schema, retracts)
    )


def recorded_bounds(entry: Record, schema: PaimonSchema, column: PaimonColumn) -> Bounds:
    """Those of all its rows, retractions too."""
    file, name = entry["_FILE"], column.field.name
    if column in schema.partition_columns:
        value = _value(entry["_PARTITION"], schema.partition_columns.index(column), column)
        return Bounds(value, value, file.get("_ROW_COUNT") if value is None else 0)
    names = file.get("_VALUE_STATS_COLS")
    if names is None:
        names = file.get("_WRITE_COLS") or [c.field.name for c in schema.columns if len(c.field.path) == 1]
    statistics = file.get("_VALUE_STATS") or {}
    rows = [statistics.get(key) or b"" for key in ("_MIN_VALUES", "_MAX_VALUES")]
    if len(column.field.path) > 1 or name not in names or any(arity(row) != len(names) for row in rows):
        return Bounds()
    index, counts = names.index(name), statistics.get("_NULL_COUNTS") or []
    low, high = (_value(row, index, column) for row in rows)
    nulls = counts[index] if len(counts) == len(names) else None
    if column.field.type is FieldType.TEXT and low != high:
        return Bounds(nulls=nulls)
    return Bounds(low, high, nulls)


def _value(row: bytes, index: int, column: PaimonColumn) -> int | str | None:
    value = read_value(row, index, column)
    assert value is None or isinstance(value, int | str)
    is_time = column.field.type in (FieldType.TIMESTAMP, FieldType.INSTANT)
    return value // 1000 if is_time and isinstance(value, int) else value


def data_paths(file: StoredFile, names_in: Callable[[str], list[str]]) -> Iterator[str]:
    """Where it may be in the table's directory, the likeliest first.

    Manifests give only its name, its bucket and its partition's values, which writers spell in their own
    ways. Where a type has too many spellings to try, ``names_in`` lists a folder. The name is unique.
    """
    schema, entry, name = file.schema, file.entry, file.entry["_FILE"]["_FILE_NAME"]
    if not is_safe(name):
        raise malformed("its metadata", f"names the data file {name!r:.80}, which is not a file name")
    bucket = "postpone" if entry["_BUCKET"] == _POSTPONED else entry["_BUCKET"]

    def under(folder: str, index: int) -> Iterator[str]:
        if index == len(schema.partition_columns):
            yield f"{folder}bucket-{bucket}/{name}"
            return
        column = schema.partition_columns[index]
        known = (
            _folders(schema, column, read_value(entry["_PARTITION"], index, column))
            if can_read(column)
            else []
        )
        for each in known:
            yield from under(f"{folder}{each}/", index + 1)
        if column.field.type is FieldType.INSTANT or not column.field.type.has_bounds:
            keys = (f"{_escape(column.field.name)}=", f"{column.field.name}=")
            for each in names_in(folder):
                if each.startswith(keys) and each not in known:
                    yield from under(f"{folder}{each}/", index + 1)

    directory = schema.options.get("data-file.path-directory", "").rstrip("/")
    return under(directory and f"{directory}/", 0)


def _folders(schema: PaimonSchema, column: PaimonColumn, value: Value) -> list[str]:
    """Java's two names for a partition's folder, then pypaimon's, which escapes nothing."""
    default, key = schema.options.get("partition.default-name", "__DEFAULT_PARTITION__"), column.field.name
    legacy, cast, python = (text if text.strip() else default for text in _spellings(value, column))
    java = [legacy, cast] if schema.option("partition.legacy-name", "true") == "true" else [cast, legacy]
    plain = [] if ".." in python.split("/") else [f"{key}={python}"]
    return list(dict.fromkeys([*(f"{_escape(key)}={_escape(text)}" for text in java), *plain]))


def _escape(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", text)


def _spellings(value: Value, column: PaimonColumn) -> tuple[str, str, str]:
    """Java's ``toString`` of the stored value, its cast to text, and Python's ``str``."""
    if isinstance(value, bool):
        return str(value).lower(), str(value).lower(), str(value)
    if isinstance(value, int) and column.field.type is FieldType.DATE:
        day = (date(1970, 1, 1) + timedelta(value)).isoformat()
        return str(value), day, day
    if isinstance(value, int) and column.field.type in (FieldType.TIMESTAMP, FieldType.INSTANT):
        seconds, nanos = divmod(value, 10**9)
        time, digits = datetime.fromisoformat("1970-01-01") + timedelta(seconds=seconds), f"{nanos:09d}"
        start = time.isoformat("T", "seconds" if time.second or nanos else "minutes")
        return (
            f"{start}.{re.sub('(000)+$', '', digits)}".rstrip("."),
            f"{time}.{digits.rstrip('0').ljust(column.precision, '0')}".rstrip("."),
            str(time.replace(microsecond=nanos // 1000)),
        )
    text = "" if value is None else str(value)
    return text, text, text
