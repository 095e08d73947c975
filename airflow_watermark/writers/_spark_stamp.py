"""Computes the stamp of a Spark DataFrame, with aggregates alone."""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from difflib import get_close_matches
from itertools import pairwise

from pyspark.sql import Column, DataFrame, Row, functions, types

from airflow_watermark.commits.stamps import Figures, Stamp, write_stamp
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model import times
from airflow_watermark.model.commits import MAX_SOURCES, NULL_SOURCE
from airflow_watermark.model.digest import Digest
from airflow_watermark.store import state
from airflow_watermark.store.settings import EVENT_TIME_COLUMN, parse_settings

_INTEGERS = ("int", "bigint")
#: The only text that Spark and the publisher are sure to read alike.
_PLAIN_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)$"
#: Ranks that cut the rows into the digest's slices, finest at the low end, where watermarks lie.
_CUTS = [0.0, *(0.95**n for n in range(220, -1, -1))]
_ACCURACY = 100_000


@dataclass(frozen=True)
class _SparkField:
    #: As the setting gives it.
    name: str
    #: The table's type, to which Spark casts the rows as it writes them.
    type: str
    values: Column


@dataclass(frozen=True)
class Stamper:
    time: _SparkField
    source: _SparkField | None
    #: None for text.
    unit: str | None
    zone: tzinfo

    def stamp(self, rows: DataFrame) -> dict[str, str]:
        """The summary properties for a commit that appends ``rows``; none if Spark cannot read a time."""
        ticks = self._ticks()
        extremes = [functions.min(ticks).alias("low"), functions.max(ticks).alias("high")]
        figures = [*extremes, functions.count(ticks).alias("timed")]
        middles = [(low + high) / 2 for low, high in pairwise(_CUTS)]
        [whole] = rows.agg(
            *figures,
            functions.count(self.time.values).alias("given"),
            functions.percentile_approx(ticks, middles, _ACCURACY).alias("middles"),
        ).collect()
        if whole["timed"] != whole["given"]:
            return {}
        sources = None
        if self.source:
            groups = rows.groupBy(self.source.values.alias("source")).agg(*figures)
            found = groups.limit(MAX_SOURCES + 1).collect()  # That many never fit, and are left out.
            sources = {
                NULL_SOURCE if g["source"] is None else str(g["source"]): self._figures(g) for g in found
            }
        return write_stamp(
            Stamp(
                column=self.time.name,
                figures=self._figures(whole),
                digest=self._digest(whole).encode() if whole["timed"] else None,
                reading=f"{self.unit or 'iso'} {self.zone}",
                source_column=self.source.name if self.source else None,
                sources=sources,
            )
        )

    def _ticks(self) -> Column:
        """Integers in the order of the event times, whatever the session's time zone."""
        values = self.time.values
        if self.time.type == "string":
            plain = functions.when(values.rlike(_PLAIN_ISO), values)
            return functions.unix_micros(functions.try_to_timestamp(plain))
        if self.time.type == "timestamp_ntz":
            hours = functions.unix_date(values.cast("date")).cast("bigint") * 24 + functions.hour(values)
            seconds = (hours * 60 + functions.minute(values)) * 60
            return seconds * 10**6 + (functions.extract(functions.lit("SECOND"), values) * 10**6).cast(
                "bigint"
            )
        return functions.unix_micros(values) if self.time.type == "timestamp" else values

    def _millis(self, ticks: int) -> int:
        millis = min(max(times.scale_to_millis(ticks, self.unit or "us"), times.EARLIEST), times.LATEST)
        return times.wall_to_instant(millis, self.zone) if self.unit else millis

    def _figures(self, row: Row) -> Figures | None:
        if not row["timed"]:
            return None
        low, high = sorted((self._millis(row["low"]), self._millis(row["high"])))
        return low, high, row["timed"]

    def _digest(self, whole: Row) -> Digest:
        low, high = sorted((self._millis(whole["low"]), self._millis(whole["high"])))
        weights = [end - start for start, end in pairwise(round(cut * whole["timed"]) for cut in _CUTS)]
        means = [min(max(self._millis(middle), low), high) for middle in whole["middles"]]
        slices = [(float(mean), float(weight)) for mean, weight in zip(means, weights, strict=True) if weight]
        return Digest(low, high, tuple(sorted(slices)))


def find_stamper(rows: DataFrame, table: str) -> Stamper | None:
    """None when a column has been renamed: publishers follow it by field id, which Spark does not show.

    Also for a date or ``event-time-format``, which publishers read from partition values and bounds.
    """
    if rows.isStreaming:
        raise ConfigurationError("The DataFrame is a stream. Call append for each batch, with foreachBatch.")
    spark = rows.sparkSession
    properties = dict(spark.sql("SHOW TBLPROPERTIES IDENTIFIER(:table)", {"table": table}).collect())
    state.check_version(properties)
    settings = parse_settings(properties)
    if not settings.event_time_column:
        raise ConfigurationError(
            f"{EVENT_TIME_COLUMN} is not set. Set it to the column that holds each row's event time."
        )
    if settings.event_time_format:
        return None
    stored, given = _leaves(spark.table(table).schema), _leaves(rows.schema)
    names = [name for name in (settings.event_time_column, settings.source_column) if name]
    if any(name.lower() not in stored and name in state.read_columns(properties) for name in names):
        return None
    time, *source = (_field(name, stored, given) for name in names)

    if time.type == "date":
        return None
    if time.type in _INTEGERS and not settings.event_time_unit:
        raise ConfigurationError(
            f"The event-time column {time.name!r} holds integers, so it needs a unit. "
            "Set watermark.event-time-unit to s, ms, us or ns."
        )
    readings = {
        "timestamp": ("us", UTC),
        "timestamp_ntz": ("us", settings.event_time_timezone),
        "string": (None, settings.event_time_timezone),
        **dict.fromkeys(_INTEGERS, (settings.event_time_unit, UTC)),
    }
    if time.type not in readings:
        raise ConfigurationError(
            f"{EVENT_TIME_COLUMN} {time.name!r} has type {time.type}. "
            "Name a timestamp, a date, an integer or a string column."
        )
    return Stamper(time, source[0] if source else None, *readings[time.type])


_Leaves = dict[str, tuple[tuple[str, ...], str]]


def _leaves(struct: types.StructType, above: tuple[str, ...] = ()) -> _Leaves:
    """The path and type of each column, by its dotted name in lower case."""
    found: _Leaves = {}
    for field in struct.fields:
        path = (*above, field.name)
        found[".".join(path).lower()] = (path, field.dataType.simpleString())
        if isinstance(field.dataType, types.StructType):
            found |= _leaves(field.dataType, path)
    return found


def _field(name: str, stored: _Leaves, given: _Leaves) -> _SparkField:
    key = name.lower()
    for leaves, where in ((stored, "the table"), (given, "the DataFrame")):
        if key not in leaves:
            near = get_close_matches(key, leaves, n=1)
            fix = f"Did you mean {near[0]!r}?" if near else f"It has: {', '.join(list(leaves)[:30])}."
            raise ConfigurationError(
                f"The table's watermark settings name {name!r}, which is not a column of {where}; "
                f"nothing was written. {fix}"
            )
    quoted = ".".join(f"`{part.replace('`', '``')}`" for part in given[key][0])
    return _SparkField(name, stored[key][1], functions.col(quoted).cast(stored[key][1]))
