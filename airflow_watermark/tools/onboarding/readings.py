"""Finds the ways in which a sample's columns can be read as times."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, tzinfo

import pyarrow as pa

from airflow_watermark.commits.columns import TimeColumn, formatted
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.log import Field, FieldType
from airflow_watermark.model.text import quote
from airflow_watermark.model.time_formats import parse_time_format
from airflow_watermark.model.times import DAY, PLACEHOLDER_BEFORE, parse_zone, scale_to_millis
from airflow_watermark.store.fields import Column
from airflow_watermark.tools.onboarding.candidates import TimeCandidate, Trend
from airflow_watermark.tools.onboarding.sample import TYPED_TIMES, TableSample

UNIT, FORMAT, ZONE = "event-time-unit", "event-time-format", "event-time-timezone"
#: None of these has the day and the month in an order that could be mistaken.
_PATTERNS = [
    parse_time_format(pattern, what="pattern")
    for pattern in (
        *("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y_%m_%d", "%Y.%m.%d", "%d-%b-%Y"),
        *("%Y-%m-%d-%H", "%Y%m%d%H", "%Y-%m-%d %H", "%Y-%m-%dT%H", "%Y/%m/%d/%H", "%Y%m%d-%H", "%Y%m%d_%H"),
        *("%Y-%m-%d_%H", "%Y%m%dT%H", "%Y%m%d%H%M", "%Y-%m-%d-%H-%M", "%Y%m%d%H%M%S", "%d/%b/%Y:%H:%M:%S %z"),
    )
]
#: A short text with a year and a clock, in any order, or a date with its year last.
_TIME_LIKE = re.compile(r"(?=.*\d{4})(?=.*\d:\d\d).{12,80}|\d\d?[-/.]\d\d?[-/.]\d{2,4}( .{4,20})?")
_PARTS = {"%Y": "y|yr|year|yyyy", "%m": "m|mm|mo|mon|month", "%d": "d|dd|day", "%H": "h|hh|hr|hour"}


@dataclass
class TimeReadings:
    candidates: list[TimeCandidate] = field(default_factory=list)
    #: For each column that looks like a time and cannot be read, a clause that says why.
    unreadable: dict[str, str] = field(default_factory=dict)
    columns: dict[TimeCandidate, TimeColumn] = field(default_factory=dict)


def find_readings(sample: TableSample, zone: str | None) -> TimeReadings:
    """``zone`` is tried for times that have none."""
    return _TimeFinder(sample, zone).find()


class _TimeFinder:
    def __init__(self, sample: TableSample, zone: str | None) -> None:
        self._sample = sample
        self._zone = zone
        self._found = TimeReadings()

    def find(self) -> TimeReadings:
        days = [day for column in self._sample.columns if (day := self._single(column))]
        if all(parts := [next(self._named(part), None) for part in ("%Y", "%m", "%d")]):
            days.append(([part for part in parts if part], "%Y %m %d"))
            self._add(*days[-1])
        for columns, pattern in days:
            for hour in self._hours(columns):
                self._add([*columns, hour], f"{pattern} %H", if_related=True)
        # A date is only a part of its date and hour.
        found = self._found.candidates
        whole = [each.name for each in found if each.trend is Trend.FOLLOWS]
        found[:] = [each for each in found if not any(name.startswith(f"{each.name},") for name in whole)]
        return self._found

    def _single(self, column: Field) -> tuple[list[Field], str] | None:
        """Add its reading. For a column of dates, return how to read it as part of a list."""
        if not (values := self._some(column)):
            return None
        if column.type in TYPED_TIMES:
            self._add([column], None)
            return ([column], "%Y-%m-%d") if column.type is FieldType.DATE else None
        value = values[len(values) // 2]
        for pattern in _PATTERNS if column.type.has_bounds and len(str(value)) >= 8 else ():
            with suppress(ConfigurationError):
                time = pattern.read(str(value), UTC, what="")
                if self._is_near(time) and self._add([column], pattern.pattern):
                    return ([column], pattern.pattern) if pattern.period == DAY else None
        if unit := self._unit_of(value):
            if not self._add([column], None, unit=unit, if_related=True):
                self._found.unreadable[column.name] = "holds epoch counts, and text that is no time"
        elif isinstance(value, str) and _TIME_LIKE.fullmatch(value) and not self._add([column], None):
            self._found.unreadable[column.name] = (
                f"has values such as {quote(value)}, which need watermark.{FORMAT} or watermark.{ZONE}"
            )
        return None

    def _some(self, column: Field) -> list[object]:
        """A few values of the newest commit that has any."""
        for values in reversed(self._sample.columns[column]):
            if len(present := values.drop_null()):
                typed = column.type in TYPED_TIMES
                return [True] if typed else sorted(present[:25].to_pylist())
        return []

    def _is_near(self, time: int) -> bool:
        return -10 * 365 * DAY < time - self._sample.commits[-1].at < 365 * DAY

    def _unit_of(self, value: object) -> str | None:
        with suppress(ValueError, OverflowError):
            count = int(float(str(value)))
            return next(
                (u for u in ("s", "ms", "us", "ns") if self._is_near(scale_to_millis(count, u))), None
            )
        return None

    def _named(self, part: str) -> Iterator[Field]:
        for column in self._sample.columns:
            named = re.fullmatch(rf"(.*[_.])?({_PARTS[part]})", column.name.lower())
            if named and column.type in (FieldType.TEXT, FieldType.INTEGER):
                yield column

    def _hours(self, taken: Sequence[Field]) -> Iterator[Field]:
        """Columns that could be an hour: by name, or by taking several values, one or two at a time."""
        named = list(self._named("%H"))
        for column, arrays in self._sample.columns.items():
            if column in taken or column.type not in (FieldType.TEXT, FieldType.INTEGER):
                continue
            if not all(
                str(value).isdecimal() and len(str(value)) <= 2 for value in self._some(column) or [""]
            ):
                continue
            usual = {
                values.drop_null().sort()[len(values.drop_null()) // 2]
                for values in arrays
                if len(values.drop_null())
            }
            if column in named or (len(usual) >= 4 and len(set(self._some(column))) <= 3):
                yield column

    def _add(
        self,
        fields: Sequence[Field],
        pattern: str | None,
        *,
        unit: str | None = None,
        if_related: bool = False,
    ) -> bool:
        """False if the values cannot be read so."""
        options = [self._read(fields, pattern, unit, None)]
        if self._zone and (options[0] is None or options[0][0].zoneless):
            options.insert(0, self._read(fields, pattern, unit, self._zone))
        if not (read := [option for option in options if option]):
            return False
        candidate, column = min(read, key=lambda option: (option[0].trend.value, not option[0].is_in_order))
        if not if_related or candidate.trend is not Trend.UNRELATED:
            self._found.candidates.append(candidate)
            self._found.columns[candidate] = column
        return True

    def _read(
        self, fields: Sequence[Field], pattern: str | None, unit: str | None, zone: str | None
    ) -> tuple[TimeCandidate, TimeColumn] | None:
        column = _column(fields, pattern, unit, parse_zone(zone) if zone else UTC)
        times: list[list[int | None]] = []
        for arrays in zip(*(self._sample.columns[each] for each in fields), strict=True):
            unreadable: dict[str, str] = {}
            millis = column.to_millis(column.joined(arrays), unreadable).to_pylist()
            if unreadable:  # A publisher would stop at it too.
                return None
            times.append(
                [time if time is not None and time >= PLACEHOLDER_BEFORE else None for time in millis]
            )
        reading: Mapping[str, str | None] = {UNIT: unit, FORMAT: pattern}
        if zoneless := self._is_zoneless(fields, pattern, unit):
            reading = {**reading, ZONE: zone or "UTC"}
        elif zone:
            reading = {**reading, ZONE: zone}
        period = column.format.period if column.format else DAY if column.unit == "d" else 0
        given = {key: value for key, value in reading.items() if value}
        return TimeCandidate(column.name, given, self._sample.commits, times, period, zoneless), column

    def _is_zoneless(self, fields: Sequence[Field], pattern: str | None, unit: str | None) -> bool:
        if fields[0].type is not FieldType.TEXT or pattern or unit:
            return fields[0].type is not FieldType.INSTANT and not unit and "%z" not in (pattern or "")
        some = pa.array(self._some(fields[0]))
        here, there = (
            _column(fields, None, None, parse_zone(z)).to_millis(some, {}) for z in ("UTC", "+01:00")
        )
        return not here.equals(there)


def _column(fields: Sequence[Field], pattern: str | None, unit: str | None, zone: tzinfo) -> TimeColumn:
    name, first = ",".join(each.name for each in fields), fields[0]
    if pattern:
        parts = [Column(each.name, each) for each in fields]
        return formatted(name, parts, parse_time_format(pattern, what="pattern"), zone)
    if first.type in (FieldType.TEXT, FieldType.NUMBER):
        return TimeColumn(name, first, None, zone, count_unit=unit)
    units = {FieldType.DATE: "d", FieldType.INTEGER: unit}
    zoned = first.type in (FieldType.INSTANT, FieldType.INTEGER)
    return TimeColumn(name, first, units.get(first.type, first.unit), UTC if zoned else zone)
