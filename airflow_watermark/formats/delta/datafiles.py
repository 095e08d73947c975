"""A data file's location, what its statistics and partition values say of a column, and a scan of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.formats.delta.actions import FileAction, FileStatistics
from airflow_watermark.formats.delta.schema import DeltaColumn
from airflow_watermark.formats.storage.base import Storage
from airflow_watermark.model.log import Bounds, DataFile, Field, FieldType
from airflow_watermark.model.tables import is_location
from airflow_watermark.model.times import to_millis, wall_to_instant

if TYPE_CHECKING:
    import pyarrow as pa

#: Unless the table says otherwise, writers may cut a text bound at this many characters.
TEXT_PREFIX = 32


def path_of(table: str, uri: str) -> str:
    """In the table's directory, or a whole location: a shallow clone names files outside its own."""
    if not is_location(uri):
        return unquote(uri)
    directory, _, name = uri.rpartition("/")
    if directory.startswith("/"):
        directory = "/".join(table.split("/")[:3]) + directory if "://" in table else unquote(directory)
    return f"{directory}/{unquote(name)}"


def bounds_of(file: FileAction, stats: FileStatistics, column: DeltaColumn, text_prefix: int) -> Bounds:
    if column.is_partition:
        value = _partition_value(file, column)
        return Bounds(value, value, stats.num_records if value is None else 0)
    low, high, nulls = (_at(part, column) for part in (stats.min_values, stats.max_values, stats.null_count))
    nulls = nulls if type(nulls) is int else None
    if column.field.type is FieldType.TEXT:
        whole = isinstance(low, str) and low == high and len(low.encode()) < text_prefix
        return Bounds(low, high, nulls) if whole else Bounds(nulls=nulls)
    try:
        return Bounds(_number(low, column.field), _number(high, column.field), nulls)
    except (TypeError, ValueError, OverflowError):
        return Bounds(nulls=nulls)


def scan(table: Storage, file: DataFile, columns: Sequence[DeltaColumn]) -> Iterator[list[pa.Array]]:
    from airflow_watermark.formats.files import Wanted, scalar, scan_file  # Loads pyarrow.

    add: FileAction = file.handle
    wanted = [
        # The log's value is the true one, also where the file has such a column. No column has this name.
        Wanted(None, [()], scalar(_partition_value(add, column), column.field))
        if column.is_partition
        else Wanted(column.parquet_id, [column.stored], scalar(None, column.field))
        for column in columns
    ]
    path = path_of(table.location, add.path)
    return scan_file(file.path, "parquet", add.size, lambda: table.open(path, add.size), wanted)


def _partition_value(file: FileAction, column: DeltaColumn) -> int | str | None:
    text, kind = (file.partition_values or {}).get(column.stored[0]), column.field.type
    if not text:  # Delta takes empty text for null.
        return None
    try:
        if kind is FieldType.TEXT or not kind.has_bounds:
            return text
        return _number(int(text) if kind is FieldType.INTEGER else text, column.field)
    except (ValueError, OverflowError):
        raise MalformedStateError(
            f"The log gives the data file {file.path} the partition value {text[:80]!r}, which is no "
            f"{column.field.type_name}. Check the writer; the watermark holds while its commit is needed."
        ) from None


def _at(values: Any, column: DeltaColumn) -> Any:
    for name in column.stored:
        values = values.get(name) if isinstance(values, dict) else None
    return values


def _number(value: Any, field: Field) -> int:
    if field.type is FieldType.DATE:
        return (date.fromisoformat(value) - date(1970, 1, 1)).days
    if field.type in (FieldType.INSTANT, FieldType.TIMESTAMP):
        time = datetime.fromisoformat(value)
        if time.tzinfo and field.type is FieldType.INSTANT:
            return to_millis(time)
        return wall_to_instant(to_millis(time.replace(tzinfo=UTC)), field.writers_zone or UTC)
    if field.type is FieldType.INTEGER and type(value) is int:
        return value
    raise TypeError(value)
