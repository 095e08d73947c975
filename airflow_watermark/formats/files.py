"""Streams a few columns of a Parquet, ORC or Avro data file, in bounded memory."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from airflow_watermark.exceptions import MalformedStateError, WatermarkError
from airflow_watermark.model.log import Field, FieldType
from airflow_watermark.model.text import describe_error

_BATCH_ROWS = 128 * 1024
#: A file up to this size is fetched whole, which takes fewer requests than its footer and columns would.
_SMALL = 4 << 20
_ID_KEYS = (b"PARQUET:field_id", b"iceberg.id")

Path = tuple[str, ...]


class Wanted(NamedTuple):
    """One column to read."""

    #: Its id in files that have ids. None to go by name alone.
    id: int | None
    #: What it may be called, tried as written and then in any letter case.
    names: Sequence[Path]
    #: Its value, and type, in a file that lacks it.
    absent: pa.Scalar


def arrow_type(field: Field) -> pa.DataType | None:
    """A timestamp is in the unit of its bounds."""
    return {
        FieldType.TIMESTAMP: pa.timestamp(field.unit),
        FieldType.INSTANT: pa.timestamp(field.unit, "UTC"),
        FieldType.DATE: pa.date32(),
        FieldType.INTEGER: pa.int64(),
        FieldType.NUMBER: pa.float64(),
        FieldType.TEXT: pa.string(),
    }.get(field.type)


def scalar(bound: int | str | None, field: Field) -> pa.Scalar:
    if field.type is FieldType.NUMBER:
        return pa.scalar(bound).cast(pa.float64())
    return pa.scalar(bound, arrow_type(field))


@contextmanager
def named_faults(what: str, path: str) -> Iterator[None]:
    """A file that is missing or cannot be parsed is named. The storage's own faults pass through."""
    try:
        yield
    except FileNotFoundError:
        raise damaged(what, path, "is missing") from None
    except (OSError, WatermarkError, ImportError, MemoryError):
        raise
    except Exception as error:  # Each codec has errors of its own.
        raise damaged(what, path, f"cannot be read ({describe_error(error)})") from None


def damaged(what: str, path: str, problem: str) -> MalformedStateError:
    return MalformedStateError(
        f"The {what} {path} {problem}. Restore it; the watermark holds for as long as its commit is needed."
    )


def scan_file(
    path: str,
    file_format: str,
    size: int | None,
    open_file: Callable[[], AbstractContextManager[Any]],
    wanted: Sequence[Wanted],
) -> Iterator[list[pa.Array]]:
    """Batches of the wanted columns. ``open_file`` gives a seekable binary stream."""
    read = {"avro": _scan_avro, "orc": _scan_orc}.get(file_format.lower(), _scan_parquet)
    with named_faults("data file", path), open_file() as stream:
        if not size or size > _SMALL or len(content := stream.read(_SMALL + 1)) > _SMALL:
            stream.seek(0)
            yield from read(stream, path, wanted)
            return
        try:
            yield from read(io.BytesIO(content), path, wanted)
        except OSError as error:  # Arrow's word for a damaged page, as there is no storage left to fail.
            raise ValueError(error) from None


def pluck(rows: pa.RecordBatch | pa.Table, path: Path) -> pa.Array | pa.ChunkedArray:
    values = rows.column(path[0])
    return pc.struct_field(values, list(path[1:])) if len(path) > 1 else values


def _scan_parquet(stream: Any, path: str, wanted: Sequence[Wanted]) -> Iterator[list[pa.Array]]:
    # In nanoseconds, Spark's INT96 times wrap around outside the years 1677 to 2262.
    parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="us")
    paths = _locate(path, parquet.schema_arrow, wanted)
    names = [".".join(found) for found in paths if found]
    for batch in parquet.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
        yield _columns(batch, paths, wanted)


def _scan_orc(stream: Any, path: str, wanted: Sequence[Wanted]) -> Iterator[list[pa.Array]]:
    from pyarrow import orc

    stripes = orc.ORCFile(stream)
    paths = _locate(path, stripes.schema, wanted)
    names = [found[0] for found in paths if found] or stripes.schema.names[:1]
    for number in range(stripes.nstripes):
        yield _columns(stripes.read_stripe(number, columns=names), paths, wanted)


def _columns(batch: pa.RecordBatch, paths: Sequence[Path | None], wanted: Sequence[Wanted]) -> list[pa.Array]:
    return [
        pluck(batch, path) if path else pa.repeat(column.absent, batch.num_rows)
        for column, path in zip(wanted, paths, strict=True)
    ]


def _locate(path: str, schema: pa.Schema, wanted: Sequence[Wanted]) -> list[Path | None]:
    ids = dict(_paths(schema))
    by_id = {field_id: found for found, field_id in ids.items() if field_id is not None}
    folded = {_fold(found): found for found in ids}

    def locate(column: Wanted) -> Path | None:
        if by_id and column.id is not None:
            return by_id.get(column.id)
        if not column.names:
            raise MalformedStateError(
                f"The data file {path} has no field ids. Set schema.name-mapping.default."
            )
        exact = (name for name in column.names if name in ids)
        similar = (folded[_fold(name)] for name in column.names if _fold(name) in folded)
        return next(exact, None) or next(similar, None)

    return [locate(column) for column in wanted]


def _fold(path: Path) -> Path:
    return tuple(name.casefold() for name in path)


def _paths(fields: pa.Schema | pa.StructType, above: Path = ()) -> Iterator[tuple[Path, int | None]]:
    for field in fields:
        ids = [int(field.metadata[key]) for key in _ID_KEYS if key in (field.metadata or {})]
        yield (*above, field.name), next(iter(ids), None)
        if pa.types.is_struct(field.type):
            yield from _paths(field.type, (*above, field.name))


def _scan_avro(stream: Any, path: str, wanted: Sequence[Wanted]) -> Iterator[list[pa.Array]]:
    records = fastavro.reader(stream)
    paths = _locate(path, pa.schema(_avro_fields(json.loads(records.metadata["avro.schema"]))), wanted)
    # Whole records are decoded, so keep only the wanted values of each.
    rows = ([_dig(record, found or ()) for found in paths] for record in records)
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield [
            pa.array(values).cast(column.absent.type) if found else pa.repeat(column.absent, len(batch))
            for column, found, values in zip(wanted, paths, zip(*batch, strict=True), strict=True)
        ]


def _dig(value: Any, path: Path) -> Any:
    for name in path:
        value = None if value is None else value[name]
    return value if path else None


def _avro_fields(kind: Any) -> list[pa.Field]:
    """Just the names, ids and nesting: every field is given as a struct."""
    return [
        pa.field(
            field["name"],
            pa.struct(_avro_fields(field["type"])),
            metadata={_ID_KEYS[0]: str(field["field-id"])} if "field-id" in field else None,
        )
        for branch in (kind if isinstance(kind, list) else [kind])
        if isinstance(branch, dict)
        for field in branch.get("fields", ())
    ]
