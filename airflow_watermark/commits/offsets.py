"""Finds a table's Kafka offset columns, and sums up their values as runs of offsets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import OffsetRun
from airflow_watermark.model.log import Bounds, DataFile, Field, FieldType, Log
from airflow_watermark.store.fields import Column, find_column
from airflow_watermark.store.settings import Settings

_Offsets = npt.NDArray[np.int64]

#: The widest gaps that are kept for one Kafka partition in one commit. Each transaction leaves a gap, and
#: reading them all would be reading the topic. A writer that jumps leaves one wide gap.
MOST_GAPS = 8
#: Runs that are held for one Kafka partition while files are read.
_MOST_HELD = 1_000_000
_MOST_PARTITIONS = 20_000


class OffsetColumns(NamedTuple):
    partition: Column
    offset: Column
    topic: Column | None

    @property
    def fields(self) -> list[Field]:
        return [column.field for column in self if column]

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(field.id for field in self.fields)


def find_offset_columns(log: Log, settings: Settings, pinned: Mapping[str, int]) -> OffsetColumns | None:
    def find(part: str, name: str | None, kind: FieldType) -> Column:
        setting = f"watermark.kafka-{part}-column"
        column = find_column(log, setting, name or "", pinned)
        if column.field.type is not kind:
            raise ConfigurationError(
                f"{setting} {name!r} has type {column.field.type_name}. Name the {kind.name.lower()} column "
                f"that holds each row's Kafka {part}."
            )
        return column

    if not settings.follows_kafka or settings.kafka_group:
        return None
    partition = find("partition", settings.kafka_partition_column, FieldType.INTEGER)
    offset = find("offset", settings.kafka_offset_column, FieldType.INTEGER)
    if partition.field == offset.field:
        raise ConfigurationError(
            f"watermark.kafka-partition-column and watermark.kafka-offset-column are both {offset.name!r}. "
            "Name two columns."
        )
    topic = settings.kafka_topic_column
    return OffsetColumns(partition, offset, find("topic", topic, FieldType.TEXT) if topic else None)


class OffsetTally:
    """Rows with no partition or offset did not come from Kafka, and are left out."""

    def __init__(self, columns: OffsetColumns) -> None:
        self.columns = columns
        self._runs: dict[tuple[str, int], list[tuple[_Offsets, _Offsets]]] = {}
        self._held: dict[tuple[str, int], int] = {}

    def add_bounds(self, file: DataFile) -> bool:
        """Whether the file's metadata was enough: it has one partition, and a row for each offset."""
        partition, offset, *topics = (file.bounds.get(field.id, Bounds()) for field in self.columns.fields)
        if any(each.low is None or each.nulls != 0 for each in (partition, offset, *topics)):
            return False
        if any(each.low != each.high for each in (partition, *topics)):
            return False
        if not (isinstance(offset.low, int) and file.rows and offset.low + file.rows - 1 == offset.high):
            return False
        key = str(topics[0].low) if topics else "", int(partition.low or 0)
        self._add(key, np.array([offset.low]), np.array([offset.low + file.rows]))
        return True

    def add_rows(self, arrays: Sequence[pa.Array]) -> None:
        """The values of each of ``columns.fields``."""
        types = {"partition": pa.int64(), "offset": pa.int64(), "topic": pa.string()}
        rows = pa.table({name: each.cast(types[name]) for name, each in zip(types, arrays, strict=False)})
        rows = rows.filter((pc.field("partition") >= 0) & (pc.field("offset") >= 0)).drop_null()
        keys = [name for name in rows.column_names if name != "offset"]
        groups = rows.group_by(keys, use_threads=False).aggregate([("offset", "list")])
        for key, offsets in zip(groups.select(keys).to_pylist(), groups["offset_list"], strict=True):
            starts = offsets.values.to_numpy()
            self._add((key.get("topic", ""), key["partition"]), *_joined([(starts, starts + 1)], len(starts)))

    def runs(self, most_gaps: int = MOST_GAPS) -> tuple[OffsetRun, ...]:
        return tuple(
            OffsetRun(*key, int(start), int(end))
            for key, parts in sorted(self._runs.items())
            for start, end in zip(*_joined(parts, most_gaps), strict=True)
        )

    def _add(self, key: tuple[str, int], starts: _Offsets, ends: _Offsets) -> None:
        self._runs.setdefault(key, []).append((starts, ends))
        self._held[key] = self._held.get(key, 0) + len(starts)
        if self._held[key] > _MOST_HELD:
            self._runs[key], self._held[key] = [_joined(self._runs[key], _MOST_HELD // 2)], _MOST_HELD // 2
        if len(self._runs) > _MOST_PARTITIONS:
            raise ConfigurationError(
                f"watermark.kafka-partition-column {self.columns.partition.name!r} has more than "
                f"{_MOST_PARTITIONS:,} distinct values. Name the column that holds the Kafka partition."
            )


def _joined(parts: Sequence[tuple[_Offsets, _Offsets]], most_gaps: int) -> tuple[_Offsets, _Offsets]:
    """The starts and ends of runs that do not touch, with all but the widest gaps closed."""
    starts, ends = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    widths = starts[1:] - ends[:-1]
    gaps = np.flatnonzero(widths > 0)
    gaps = np.sort(gaps[np.argsort(-widths[gaps], kind="stable")[:most_gaps]])
    return np.append(starts[0], starts[gaps + 1]), np.append(ends[gaps], ends[-1])
