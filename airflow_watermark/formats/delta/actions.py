"""The actions in a commit or a checkpoint, as far as we use them."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

import msgspec

from airflow_watermark._decoders import json_decoder


class _DeltaAction(msgspec.Struct, rename="camel", frozen=True):
    pass


class ProtocolAction(_DeltaAction, frozen=True):
    min_reader_version: int
    reader_features: list[str] | None = None


class MetadataAction(_DeltaAction, frozen=True):
    id: str
    #: Delta Live Tables make a table first, and give it a schema later.
    schema_string: str | None = None
    partition_columns: list[str] | None = None
    configuration: dict[str, str | None] | None = None


class FileStatistics(_DeltaAction, frozen=True):
    num_records: int | None = None
    min_values: dict[str, Any] | None = None
    max_values: dict[str, Any] | None = None
    null_count: dict[str, Any] | None = None


class FileAction(_DeltaAction, frozen=True):
    """An ``add``, a ``remove`` or a ``sidecar``."""

    path: str
    size: int | None = None
    data_change: bool = True
    partition_values: dict[str, str | None] | None = None
    stats: str | None = None
    #: A checkpoint may have them only as a struct.
    stats_parsed: FileStatistics | None = msgspec.field(default=None, name="stats_parsed")
    deletion_vector: dict[str, Any] | None = None

    def statistics(self) -> FileStatistics:
        """They are optional, and the file itself still tells the truth."""
        try:
            return _STATISTICS.decode(self.stats or "")
        except (msgspec.DecodeError, RecursionError):
            return self.stats_parsed or FileStatistics()


class LogLine(_DeltaAction, frozen=True):
    add: FileAction | None = None
    remove: FileAction | None = None
    sidecar: FileAction | None = None
    meta_data: MetadataAction | None = None
    protocol: ProtocolAction | None = None
    commit_info: dict[str, Any] | None = None


_LINES = json_decoder(LogLine)
_STATISTICS = json_decoder(FileStatistics)
#: Arrow gives a map as a list of pairs.
_MAPS = ("configuration", "partitionValues")


def json_lines(data: bytes) -> list[LogLine]:
    """Raises ``ValueError`` for a damaged file."""
    try:
        lines = _LINES.decode_lines(data)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    if not lines:
        raise ValueError("it is empty")
    return lines


def parquet_lines(file: IO[bytes], columns: Sequence[str]) -> Iterator[LogLine]:
    """Raises ``ValueError`` for a damaged file. Other columns are not read, so they can do no harm."""
    # They cost a triggerer 100 MB, so not before a table has a checkpoint.
    import pyarrow as pa
    import pyarrow.parquet as pq

    def as_in_json(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(as_in_json(field.type)) for field in kind])
        return pa.string() if pa.types.is_temporal(kind) else kind

    try:
        # In nanoseconds, INT96 times wrap around outside the years 1677 to 2262.
        parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
        for batch in parquet.iter_batches(columns=columns, use_threads=False):
            for key, column in zip(batch.schema.names, batch.columns, strict=True):
                for action in column.drop_null().cast(as_in_json(column.type)).to_pylist():
                    action |= {name: dict(action[name] or ()) for name in _MAPS if name in action}
                    yield msgspec.convert({key: action}, LogLine)
    except OSError as error:
        if type(error) is OSError and error.errno is None:  # Arrow's word for bytes that it cannot decode.
            raise ValueError(error) from None
        raise
