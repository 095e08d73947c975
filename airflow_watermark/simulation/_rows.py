"""Checks a simulation's rows and settings, and sorts the rows into commits and files."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from airflow_watermark.commits.columns import find_columns
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.memory import MemoryLog
from airflow_watermark.model.log import Bounds, DataFile, Field, FieldType
from airflow_watermark.model.times import FUTURE_TOLERANCE, PLACEHOLDER_BEFORE
from airflow_watermark.simulation._kafka import TOPIC, SimulatedTopic
from airflow_watermark.store.contract import KEEP_PARTITIONS
from airflow_watermark.store.settings import (
    EVENT_TIME_COLUMN,
    KAFKA_KEYS,
    PREFIX,
    VALID_FROM,
    as_properties,
    parse_settings,
)

SOURCE = "source"
_SOURCE_COLUMN = PREFIX + "source-column"
_EVENT, _SOURCE, _PARTITION, _OFFSET = 1, 2, 3, 4
_KAFKA_TIME, _KAFKA_PARTITION = "kafka_time", "kafka_partition"
_KAFKA_SETTINGS = {
    "kafka-topic": TOPIC,
    "kafka-partition-column": "partition",
    "kafka-offset-column": "offset",
}
#: These say how to read a real table's columns. Here the times have been read by then.
_NOT_STORED = ("event-time-unit", "event-time-format", "arrival-column", "store", "tag-retention")


class Rows:
    def __init__(
        self, rows: pa.Table, settings: Mapping[str, object], every: int, source_column: str | None
    ) -> None:
        if not hasattr(rows, "__arrow_c_stream__"):
            raise ConfigurationError(f"rows is a {type(rows).__name__}. Pass an Arrow table.")
        rows = pa.table(rows)
        given = as_properties(settings)
        if any(_is_source(name) and not value for name, value in (settings or {}).items()):
            given[_SOURCE_COLUMN] = ""
        if source_column != SOURCE:
            given[_SOURCE_COLUMN] = source_column or ""
            if source_column:
                _column(rows, source_column)
        source = given.get(_SOURCE_COLUMN, "source" if "source" in rows.column_names else "").strip()
        given |= {EVENT_TIME_COLUMN: "event_time", _SOURCE_COLUMN: source and "source"}
        given.setdefault(VALID_FROM, "off")  # These are all the rows, so the first partition is whole.
        given = {key: value for key, value in given.items() if key not in KAFKA_KEYS}
        if _KAFKA_TIME in rows.column_names or given.get(PREFIX + "policy", "").strip().lower() == "kafka":
            given |= as_properties(_KAFKA_SETTINGS)
        self._settings = parse_settings(given)
        self.boundaries = self._settings.boundaries
        self.properties = {key: v for key, v in given.items() if key.removeprefix(PREFIX) not in _NOT_STORED}
        self.fields = [Field(_EVENT, ("event_time",), FieldType.INSTANT, "timestamp", "ms")]

        event, arrival = self._times(rows, "event_time"), self._times(rows, "arrival_time")
        if arrival.null_count:
            raise ConfigurationError(f"arrival_time is null in {arrival.null_count:,} rows. Leave those out.")
        timed = event.is_valid()
        self._event, arrived = event.filter(timed).to_numpy(), arrival.filter(timed).to_numpy()
        self._committed = arrived - arrived % every + every
        self._sources = None
        if source:
            self.fields.append(Field(_SOURCE, ("source",), FieldType.TEXT, "string"))
            names = _column(rows, source if source in rows.column_names else "source").filter(timed)
            self._sources = _as_text(names).combine_chunks().dictionary_encode(null_encoding="encode")
        self.edges = self._edges()
        self.topic = self._topic(rows.filter(timed), arrived, source) if self._settings.kafka_topic else None

    def _topic(self, rows: pa.Table, arrived: NDArray[np.int64], source: str) -> SimulatedTopic:
        reached = self._times(rows, _KAFKA_TIME)
        if wrong := reached.null_count or int((reached.to_numpy() > arrived).sum()):
            raise ConfigurationError(
                f"kafka_time is null, or after arrival_time, in {wrong:,} rows. Give each row the time at "
                "which it reached Kafka, on its way to the table."
            )
        partitions = np.zeros(len(rows), np.int32)
        if name := next(
            (each for each in (_KAFKA_PARTITION, source, SOURCE) if each in rows.column_names), None
        ):
            names = _as_text(_column(rows, name)).combine_chunks().dictionary_encode(null_encoding="encode")
            partitions = names.indices.to_numpy()
        self.fields += [
            Field(_PARTITION, ("partition",), FieldType.INTEGER, "int"),
            Field(_OFFSET, ("offset",), FieldType.INTEGER, "long"),
        ]
        return SimulatedTopic(reached.to_numpy(), arrived, partitions)

    def _times(self, rows: pa.Table, name: str) -> pa.ChunkedArray:
        values = _column(rows, name)
        kind = FieldType.OTHER
        if pa.types.is_timestamp(values.type):
            kind = FieldType.INSTANT if values.type.tz else FieldType.TIMESTAMP
        elif pa.types.is_date(values.type):
            kind, values = FieldType.DATE, values.cast(pa.date32())
        elif pa.types.is_integer(values.type):
            kind = FieldType.INTEGER
        elif pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            kind = FieldType.TEXT
        log = MemoryLog([Field(0, (name,), kind, str(values.type))], {})
        column = find_columns(
            log, replace(self._settings, event_time_column=name, source_column=None, kafka_topic=()), {}
        ).time
        return pa.chunked_array(column.to_millis(values))

    def _edges(self) -> NDArray[np.int64]:
        """The boundaries around every believable event time."""
        earliest = np.maximum(self._committed - KEEP_PARTITIONS, PLACEHOLDER_BEFORE)
        times = self._event[(earliest <= self._event) & (self._event <= self._committed + FUTURE_TOLERANCE)]
        if not len(times):
            return np.zeros(1, np.int64)
        first, last = self.boundaries.floor(int(times.min())), self.boundaries.after(int(times.max()))
        return np.array([first, *self.boundaries.between(first, last)])

    def commits(self) -> dict[int, list[DataFile]]:
        """By time. Each has a file for each source and partition, as a partitioned table's would."""
        if not len(self._event):
            return {}
        source = (
            np.zeros(len(self._event), np.int32)
            if self._sources is None
            else self._sources.indices.to_numpy()
        )
        keys = (self.edges.searchsorted(self._event, "right"), source, self._committed)
        order = np.lexsort(keys)
        event = self._event[order]
        starts = np.flatnonzero(np.any([np.diff(key[order], prepend=-1) != 0 for key in keys], axis=0))
        columns = {"event_time": pa.array(event, pa.timestamp("ms", "UTC"))}
        names: list[str | None] = []
        if self._sources is not None:
            columns["source"], names = self._sources.take(order), self._sources.dictionary.to_pylist()
        if self.topic:
            columns["partition"] = pa.array(self.topic.partitions[order])
            columns["offset"] = pa.array(self.topic.offsets[order])
        figures = (
            starts,
            np.diff(starts, append=len(event)),
            np.minimum.reduceat(event, starts),
            np.maximum.reduceat(event, starts),
            source[order[starts]],
            self._committed[order[starts]],
        )
        commits: dict[int, list[DataFile]] = {}
        for start, count, low, high, sender, time in zip(*(each.tolist() for each in figures), strict=True):
            bounds = {_EVENT: Bounds(low, high, 0)}
            if names:
                name = names[sender]
                bounds[_SOURCE] = Bounds(name, name, count if name is None else 0)
            commits.setdefault(time, []).append(
                DataFile(f"rows {start}", count, bounds, (columns, start, count))
            )
        return commits


def _is_source(setting: str) -> bool:
    return _SOURCE_COLUMN in as_properties({setting: ""})


def _column(rows: pa.Table, name: str) -> pa.ChunkedArray:
    if rows.column_names.count(name) != 1:
        raise ConfigurationError(
            f"rows needs one column named {name!r}, and has: {', '.join(rows.column_names[:30])}."
        )
    return rows[name]


def _as_text(names: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = names.type.value_type if pa.types.is_dictionary(names.type) else names.type
    if not (pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        raise ConfigurationError(f"The source column has type {kind}. Use strings or integers.")
    return pc.cast(names, pa.large_string())
