"""Streams columns of a Paimon data file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.files import Wanted, arrow_type, named_faults, scalar, scan_file
from airflow_watermark.formats.paimon.datafiles import StoredFile, data_paths, recorded_bounds
from airflow_watermark.formats.paimon.schema import PaimonColumn, PaimonSchema
from airflow_watermark.formats.paimon.table import TableMetadata
from airflow_watermark.formats.storage.base import Storage
from airflow_watermark.model.log import Field, FieldType
from airflow_watermark.model.tables import is_location

_ROW_KIND = Wanted(None, [("_VALUE_KIND",)], pa.scalar(0, pa.int8()))
#: Insert, and the row after an update.
_ADDING = (0, 2)
_SHIFTS_INSTANTS = "orc.timestamp-ltz.legacy.type"


def scan(
    table: TableMetadata, current: PaimonSchema, stored: StoredFile, fields: Sequence[Field]
) -> Iterator[list[pa.Array]]:
    file = stored.entry["_FILE"]
    name, file_format = file["_FILE_NAME"], file["_FILE_NAME"].rpartition(".")[2].lower()
    if file_format not in ("parquet", "orc", "avro"):
        raise ConfigurationError(
            f"The data file {name} is not Parquet, ORC or Avro, so it cannot be scanned. Change file.format."
        )

    def paths(storage: Storage, root: str) -> Iterator[str]:
        if external := file.get("_EXTERNAL_PATH"):
            return iter([external])
        found = data_paths(stored, lambda folder: storage.names(root + folder))
        return (path if is_location(path) else root + path for path in found)

    def open_first(storage: Storage, root: str) -> IO[bytes]:
        for path in paths(storage, root):
            with suppress(FileNotFoundError):
                return storage.open(path)
        raise FileNotFoundError(name)

    def read(wanted: Sequence[Wanted]) -> Iterator[list[pa.Array]]:
        return scan_file(
            shown, file_format, file.get("_FILE_SIZE"), lambda: table.with_storage(open_first), wanted
        )

    with named_faults("data file", name):
        shown = file.get("_EXTERNAL_PATH") or next(chain(data_paths(stored, lambda _: []), [name]))
    # By the names in the file's own schema, as only some formats record ids.
    columns = [stored.schema.column(field.id) for field in fields]
    wanted = [_wanted(stored, field, column) for field, column in zip(fields, columns, strict=True)]
    shifts = {}
    # Paimon by default shifts ORC's instants by its JVM's zone, which the file does not record. The
    # manifest's bounds are not shifted.
    for index, column in enumerate(columns if file_format == "orc" else ()):
        if column and column.field.type is FieldType.INSTANT:
            recorded = recorded_bounds(stored.entry, stored.schema, column)
            if isinstance(recorded.low, int) and isinstance(recorded.high, int):
                shifts[index] = _shift(recorded.low, recorded.high, read([wanted[index]]))
            elif current.option(_SHIFTS_INSTANTS) != "false" and recorded.nulls != file.get("_ROW_COUNT"):
                with named_faults("data file", shown), table.with_storage(open_first) as stream:
                    _check_unshifted(stream, shown, column)
    for batch in read([*wanted, _ROW_KIND] if stored.retracts else wanted):
        for index, shift in shifts.items():
            batch[index] = pc.add(batch[index], shift)
        if stored.retracts:
            adding = pc.is_in(batch.pop().cast(pa.int8()), pa.array(_ADDING, pa.int8()))
            batch = [values.filter(adding) for values in batch]
        with named_faults("data file", shown):
            batch = [_as_now(*each) for each in zip(batch, columns, fields, strict=True)]
        yield batch


def _wanted(stored: StoredFile, field: Field, column: PaimonColumn | None) -> Wanted:
    """Of the type that the column had. Its value in a file that lacks it is its partition's, if any."""
    if column is None:
        return Wanted(None, [("",)], scalar(None, field))
    is_partition = column in stored.schema.partition_columns and column.field.type.has_bounds
    value = recorded_bounds(stored.entry, stored.schema, column).low if is_partition else None
    return Wanted(None, [column.field.path], scalar(value, column.field))


def _shift(low: int, high: int, batches: Iterator[list[pa.Array]]) -> pa.Scalar:
    """The zone's offset, in whole quarter hours. Across a clock change, the one that gives earlier times."""
    ends = [pc.min_max(values.cast(pa.timestamp("us", "UTC"), safe=False)) for (values,) in batches]
    found = [each.value for pair in ends for each in pair.values() if each.is_valid]
    quarters = round(min(low - min(found, default=low), high - max(found, default=high)) / 900e6)
    return pa.scalar(quarters * 900 if abs(quarters) < 96 else 0, pa.duration("s"))


def _check_unshifted(stream: IO[bytes], path: str, column: PaimonColumn) -> None:
    from pyarrow import orc

    if orc.ORCFile(stream).writer == "ORC_JAVA":
        raise ConfigurationError(
            f"The data file {path} has no statistics of {column.field.name!r}, and only they show how far "
            "Paimon has shifted a TIMESTAMP_LTZ in ORC. Keep that column's statistics. If its writers "
            f"have always run in UTC, set the table's option {_SHIFTS_INSTANTS} to false."
        )


def _as_now(values: pa.Array, column: PaimonColumn | None, field: Field) -> pa.Array:
    """A column's type may have been altered since the file was written."""
    was_time = column is not None and column.field.type in (FieldType.TIMESTAMP, FieldType.INSTANT)
    if column and was_time and pa.types.is_int64(values.type):  # Before 0.7, Parquet files name no unit.
        values = values.cast(pa.timestamp("ms" if column.precision <= 3 else "us"))
    kind = arrow_type(field)
    if kind is None or (pa.types.is_timestamp(kind) and pa.types.is_timestamp(values.type)):
        return values
    return values.cast(kind)
