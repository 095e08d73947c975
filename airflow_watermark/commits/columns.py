"""Finds the event-time and source columns, and turns event times into epoch ms."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from airflow_watermark.commits.offsets import OffsetColumns, find_offset_columns
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model import times
from airflow_watermark.model.log import Bounds, DataFile, Field, FieldType, Log
from airflow_watermark.model.printed_times import parse_event_time
from airflow_watermark.model.text import quote
from airflow_watermark.model.time_formats import TimeFormat, period_start
from airflow_watermark.store.fields import Column, find_column, holds_whole_periods
from airflow_watermark.store.settings import EVENT_TIME_COLUMN, Settings

Values: TypeAlias = pa.Array | pa.ChunkedArray

_MAX_TEXT = 120
_NUMBER = r"^\s*-?\d+(\.\d*)?([eE][-+]?\d{1,2})?\s*$"
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__", "__DEFAULT_PARTITION__")
#: Rewrites after which Arrow reads what Java and Go print, far faster than one value at a time.
_TO_ISO = (
    (r"(\.\d{6})\d+", r"\1"),
    (r"(Z|[-+]\d\d:\d\d)\[[^\[\]]+\]$", r"\1"),
    (r"(:\d\d(?:\.\d+)?) ([-+]\d{4}) [-+\w]+( m=[-+][\d.]+)?$", r"\1\2"),
)


@dataclass(frozen=True)
class TimeColumn(Column):
    """A value that names a period, such as a date, is read as the period's start."""

    #: ``d`` for a date, and None for text or with a format.
    unit: str | None
    #: The zone of values that have none.
    zone: tzinfo
    format: TimeFormat | None = None
    #: With a format, each column that the setting lists.
    parts: tuple[Column, ...] = ()
    #: Whether text that gives only a date is an error, rather than that day's midnight.
    refuses_dates: bool = False
    #: For text or a number that is no integer: the unit of an epoch count.
    count_unit: str | None = None

    @property
    def fields(self) -> list[Field]:
        return [part.field for part in self.parts or (self,)]

    @property
    def reading(self) -> str:
        """How values were interpreted, so that a stamp made under a wrong setting can be ignored."""
        others = "".join(f" {field.id}" for field in self.fields[1:])
        return f"{self.format or self.unit or self.count_unit or 'iso'} {self.zone}{others}"

    def from_bound(self, bound: int | str | None) -> int | None:
        """Epoch ms of a file's bound. Those of text ignore offsets."""
        if not isinstance(bound, int) or self.unit is None:
            return None
        millis = bound * times.DAY if self.unit == "d" else times.scale_to_millis(bound, self.unit)
        localize = period_start if self.unit == "d" else times.wall_to_instant
        return localize(min(max(millis, times.EARLIEST), times.LATEST), self.zone)

    def bounds_in(self, file: DataFile) -> Bounds:
        """A file's bounds in epoch ms, as far as its metadata tells."""
        each = [file.bounds.get(field.id, Bounds()) for field in self.fields]
        if Bounds(nulls=file.rows) in each:
            return Bounds(nulls=file.rows)
        if self.unit is not None:
            return Bounds(self.from_bound(each[0].low), self.from_bound(each[0].high), each[0].nulls)
        # Text and digits need not sort as their times do, so only a single value says anything.
        if not self.format or any(bounds.low is None or bounds.low != bounds.high for bounds in each):
            return Bounds()
        values = [
            pa.array([bounds.low], pa.date32() if field.type is FieldType.DATE else None)
            for field, bounds in zip(self.fields, each, strict=True)
        ]
        time = self.to_millis(self.joined(values), {})[0].as_py()
        with_nulls = [bounds.nulls for bounds in each if bounds.nulls != 0] or [0]
        return Bounds(time, time, with_nulls[0] if len(with_nulls) == 1 else None)

    def joined(self, arrays: Sequence[Values]) -> Values:
        """What ``to_millis`` takes, from the values of each of ``fields``."""
        if not self.format:
            return arrays[0]
        texts = []
        for values, field, width in zip(arrays, self.fields, self.format.widths(len(arrays)), strict=True):
            text = values.cast(pa.string())
            text = pc.if_else(pc.is_in(text, pa.array(_NO_VALUE)), None, text)
            texts.append(pc.utf8_lpad(text, width, "0") if field.type is FieldType.INTEGER else text)
        return pc.binary_join_element_wise(*texts, " ")

    def to_millis(self, values: Values, unreadable: dict[str, str] | None = None) -> Values:
        """Epoch ms as int64, rounded down, with nulls kept.

        Text that is no time is an error. Given ``unreadable``, it is null, and its error goes there.
        """
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if self.count_unit:
            return self._count(values.cast(pa.large_string()), self.count_unit, unreadable)
        if self.unit is None:
            return self._parse(values.cast(pa.large_string()), unreadable)
        if self.unit == "d":
            return _each_distinct(values.cast(pa.date32()).cast(pa.int32()), self.from_bound)
        if pa.types.is_date(values.type):  # From before the column was promoted to a timestamp.
            values = values.cast(pa.timestamp("ms"))
        unit = values.type.unit if pa.types.is_timestamp(values.type) else self.unit
        return _localize(_scale(values.cast(pa.int64()), unit), self.zone)

    def _count(self, values: Values, unit: str, unreadable: dict[str, str] | None) -> Values:
        """Text that is no number is read as a time. A float's NaN is none."""
        is_count = pc.match_substring_regex(values, _NUMBER)
        numbers = pc.utf8_trim_whitespace(pc.if_else(is_count, values, None)).cast(pa.float64())
        millis = pc.floor(pc.divide(pc.multiply(numbers, 1e3), _PER_SECOND[unit]))
        counts = _clamp(millis, times.EARLIEST, times.LATEST).cast(pa.int64())
        if self.field.type is not FieldType.TEXT:
            return counts
        return pc.coalesce(counts, self._parse(pc.if_else(is_count, None, values), unreadable))

    def _parse(self, values: Values, unreadable: dict[str, str] | None) -> Values:
        if not self.format and not (self.refuses_dates and _has_short_text(values)):
            for spelling in _spellings(values):
                for kind, zone in ((pa.timestamp("us", "UTC"), UTC), (pa.timestamp("us"), self.zone)):
                    with suppress(pa.ArrowInvalid):
                        return _localize(_scale(spelling.cast(kind).cast(pa.int64()), "us"), zone)
        return _each_distinct(values, lambda text: self._parse_one(text, unreadable))

    def _parse_one(self, text: str | None, unreadable: dict[str, str] | None) -> int | None:
        if text is None or not text.strip():
            return None
        try:
            return self._read(text[:_MAX_TEXT])
        except ConfigurationError as error:
            if unreadable is None:
                raise
            unreadable[text] = str(error)
            return None

    def _read(self, text: str) -> int:
        what = f"In column {self.name!r}, the value"
        if self.format:
            return self.format.read(text, self.zone, what=what)
        try:
            time = parse_event_time(text, self.zone, what=what)
        except ConfigurationError as error:
            if "watermark." in str(error):
                raise
            raise ConfigurationError(f"{error} Or set watermark.event-time-format.") from None
        if self.refuses_dates and len(text.strip()) <= len("2026-03-01"):
            raise ConfigurationError(
                f"{what} {quote(text)} is a whole day, which the auto policy must not take for midnight. "
                "Set watermark.event-time-format, such as %Y-%m-%d."
            )
        return time


@dataclass(frozen=True)
class Columns:
    time: TimeColumn
    source: Column | None
    offsets: OffsetColumns | None = None

    @property
    def ids(self) -> dict[str, int]:
        named = (*(self.time.parts or (self.time,)), self.source, *(self.offsets or ()))
        return {column.name: column.field.id for column in named if column}


def find_columns(log: Log, settings: Settings, pinned: Mapping[str, int]) -> Columns:
    """``pinned`` has the field ids that the names had at the last publish."""
    if not (name := settings.event_time_column):
        raise ConfigurationError(
            f"{EVENT_TIME_COLUMN} is not set. Set it to the column that holds each row's event time."
        )
    if settings.event_time_format:
        parts = [find_column(log, EVENT_TIME_COLUMN, part.strip(), pinned) for part in name.split(",")]
        time = formatted(name, parts, settings.event_time_format, settings.event_time_timezone)
    else:
        time = find_time_column(log, EVENT_TIME_COLUMN, name, settings, pinned)
    offsets = find_offset_columns(log, settings, pinned)
    if not settings.source_column:
        return Columns(time, None, offsets)
    source = find_column(log, "watermark.source-column", settings.source_column, pinned)
    if source.field.type not in (FieldType.TEXT, FieldType.INTEGER):
        raise ConfigurationError(
            f"watermark.source-column {source.name!r} has type {source.field.type_name}. "
            "Name a string or integer column, such as the shard or the Kafka partition."
        )
    return Columns(time, source, offsets)


def find_time_column(
    log: Log, setting: str, name: str, settings: Settings, pinned: Mapping[str, int]
) -> TimeColumn:
    """One column, read without ``event-time-format``."""
    field, zone = find_column(log, setting, name, pinned).field, settings.event_time_timezone
    if field.type in (FieldType.TIMESTAMP, FieldType.INSTANT):
        return TimeColumn(name, field, field.unit, UTC if field.type is FieldType.INSTANT else zone)
    if field.type is FieldType.TEXT:
        splits_days = settings.policy == "auto" and not holds_whole_periods(settings, times.DAY)
        return TimeColumn(
            name, field, None, zone, refuses_dates=splits_days, count_unit=settings.event_time_unit
        )
    if field.type is FieldType.DATE and setting == EVENT_TIME_COLUMN:
        return TimeColumn(name, field, "d", zone)
    if field.type not in (FieldType.INTEGER, FieldType.NUMBER):
        kinds = "a timestamp, a date" if setting == EVENT_TIME_COLUMN else "a timestamp"
        raise ConfigurationError(
            f"{setting} {name!r} has type {field.type_name}. Name {kinds}, a number or a string column."
        )
    if settings.event_time_unit is None:
        raise ConfigurationError(
            f"The column {name!r} holds numbers, so it needs a unit. Set watermark.event-time-unit to s, "
            "ms, us or ns. For an event time such as 2026030106, set watermark.event-time-format instead."
        )
    if field.type is FieldType.NUMBER:
        return TimeColumn(name, field, None, UTC, count_unit=settings.event_time_unit)
    return TimeColumn(name, field, settings.event_time_unit, UTC)


def formatted(name: str, parts: Sequence[Column], pattern: TimeFormat, zone: tzinfo) -> TimeColumn:
    for part in parts:
        if part.field.type not in (FieldType.TEXT, FieldType.INTEGER, FieldType.DATE):
            raise ConfigurationError(
                f"watermark.event-time-format is for text, integers and dates, but column {part.name!r} has "
                f"type {part.field.type_name}. Remove that setting, or name another column."
            )
    return TimeColumn(name, parts[0].field, None, zone, pattern, tuple(parts))


def _spellings(values: Values) -> Iterator[Values]:
    yield values
    for pattern, replacement in _TO_ISO:
        values = pc.replace_substring_regex(values, pattern, replacement)
    yield values


def _has_short_text(values: Values) -> bool:
    return bool(pc.any(pc.less_equal(pc.binary_length(values), len("2026-03-01"))).as_py())


def _each_distinct(values: Values, read: Callable[[Any], int | None]) -> Values:
    distinct = pc.unique(values)
    return pa.array(map(read, distinct.to_pylist()), pa.int64()).take(pc.index_in(values, distinct))


def _scale(counts: Values, unit: str) -> Values:
    low, high = (value.as_py() for value in pc.min_max(counts).values())
    if low is None:
        return counts
    if unit == "s":
        counts = pc.multiply(_clamp(counts, -(2**52), 2**52), times.SECOND)
    elif unit != "ms":
        divisor = 10**3 if unit == "us" else 10**6
        whole = pc.divide(counts, divisor)
        # Arrow divides towards zero.
        rounded_up = pc.greater(pc.multiply(whole, divisor), counts) if low < 0 else None
        counts = whole if rounded_up is None else pc.subtract(whole, rounded_up.cast(pa.int64()))
    if times.scale_to_millis(low, unit) < times.EARLIEST or times.scale_to_millis(high, unit) > times.LATEST:
        return _clamp(counts, times.EARLIEST, times.LATEST)
    return counts


def _clamp(values: Values, low: int, high: int) -> Values:
    return pc.max_element_wise(pc.min_element_wise(values, high, skip_nulls=False), low, skip_nulls=False)


def _localize(wall: Values, zone: tzinfo) -> Values:
    if zone is UTC:
        return wall
    if not isinstance(zone, ZoneInfo):
        return pc.subtract(wall, times.offset_at(0, zone))
    local = wall.cast(pa.timestamp("ms"))
    return pc.assume_timezone(local, zone.key, ambiguous="earliest", nonexistent="earliest").cast(pa.int64())
