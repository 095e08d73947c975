"""Sums up the event times of one commit, from whole files or from batches of rows."""

import random
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.commits import MAX_SOURCES, NULL_SOURCE, Span, Summary
from airflow_watermark.model.digest import Digest, Sketch
from airflow_watermark.model.times import EARLIEST, MINUTE, PLACEHOLDER_BEFORE
from airflow_watermark.store.settings import Settings

Values: TypeAlias = pa.Array | pa.ChunkedArray

_SAMPLE = 8192
#: Each round of sampling passes this share of its rows, the lowest, on to the next.
_TAIL = 0.2
_NULL = pa.scalar(None, pa.int64())


def source_name(value: object) -> str:
    return NULL_SOURCE if value is None else str(value)


class Cells(NamedTuple):
    """How rows are kept apart: by partition, and at ``cuts``. All placeholder times are one cell."""

    #: None keeps all rows together.
    boundaries: Boundaries | None
    #: In order, and on whole minutes.
    cuts: tuple[int, ...] = ()

    def of(self, time: int) -> tuple[int, int]:
        if self.boundaries is None or time < PLACEHOLDER_BEFORE:
            return EARLIEST, 0
        return self.boundaries.floor(time), bisect_right(self.cuts, time)

    @property
    def step(self) -> int:
        """No cell begins off a multiple of this, so only distinct multiples need the calendar."""
        assert self.boundaries is not None
        step = self.boundaries.granularity
        return step if self.boundaries.zone is UTC and not any(cut % step for cut in self.cuts) else MINUTE


class Tally:
    """Collects one commit's summary. Event times past ``limit`` are set aside as future."""

    def __init__(self, settings: Settings, cells: Cells, *, limit: int, digests: bool) -> None:
        self._settings = settings
        self._cells = cells
        self._limit = limit
        self._sketches: dict[str | None, Sketch] | None = {} if digests else None
        self._given: dict[str | None, Digest] = {}
        self._sources: set[str | None] = set()
        self._retired = 0
        self._spans: dict[object, Span] = {}
        self._aside: dict[str, Span] = {}
        self._unreadable: dict[str | None, str] = {}

    def see(self, source: str | None) -> None:
        if source not in self._sources:
            self._sources.add(source)
            self._retired += source in self._settings.retired_sources
            check_source_count(len(self._sources) - self._retired, self._settings)

    def add_span(self, span: Span, digest: Digest | None = None) -> None:
        """Rows known only by their extremes, none of them future. All or none must be ignored ones."""
        self.see(span.source)
        if span.high < (self._settings.ignore_before or EARLIEST):
            _merge(self._aside, "ignored", span._replace(source=None))
            return
        _merge(self._spans, (span.source, self._cells.of(span.low), self._cells.of(span.high)), span)
        if digest:
            self._given[span.source] = digest

    def add_rows(self, millis: Values, sources: Values | None) -> None:
        low, high = _extremes(millis)
        floor = self._settings.ignore_before
        if high is not None and high > self._limit:
            millis = self._set_aside("future", millis, pc.greater(millis, self._limit))
        if low is not None and floor is not None and low < floor:
            millis = self._set_aside("ignored", millis, pc.less(millis, floor))
        whole = low is None or self._cells.of(low) == self._cells.of(high)
        for source, low, high, count, values in self._groups(millis, sources, whole):
            self.see(source)
            if count:
                self.add_span(Span(source, low, high, count))
                if self._sketches is not None:
                    _feed(self._sketches.setdefault(source, Sketch()), values.drop_null())

    def add_unreadable(self, source: str | None, problem: str) -> None:
        self._unreadable.setdefault(source, problem)

    def summary(self) -> Summary:
        spans = tuple(self._spans.values())
        return Summary(
            spans,
            tuple(
                sorted(name for name in self._sources - {span.source for span in spans} if name is not None)
            ),
            self._aside.get("ignored"),
            self._aside.get("future"),
            tuple(self._unreadable.items()),
            self._digests(),
        )

    def _digests(self) -> tuple[tuple[str | None, bytes], ...] | None:
        totals: dict[str | None, Span] = {}
        for span in self._spans.values():
            _merge(totals, span.source, span)
        digests = dict(self._given)
        for source, sketch in (self._sketches or {}).items():
            digests[source] = sketch.digest(totals[source].low, totals[source].high)
        if digests.keys() != totals.keys():
            return None
        return tuple((source, digest.pack()) for source, digest in digests.items())

    def _set_aside(self, name: str, millis: Values, which: Values) -> Values:
        aside = millis.filter(which)
        if len(aside):
            _merge(self._aside, name, Span(None, *_extremes(aside), len(aside)))
        return pc.if_else(which, _NULL, millis)

    def _groups(
        self, millis: Values, sources: Values | None, whole: bool
    ) -> Iterator[tuple[str | None, int, int, int, Values]]:
        """For each source and cell: the lowest and highest time, the count, and the times themselves."""
        if sources is None and whole:
            yield None, *_extremes(millis), len(millis) - millis.null_count, millis
            return
        keys = {}
        if sources is not None:
            keys["source"] = (
                sources.cast(sources.type.value_type) if pa.types.is_dictionary(sources.type) else sources
            )
        if not whole:
            clamped = pc.max_element_wise(millis, PLACEHOLDER_BEFORE - 1, skip_nulls=False)
            keys["cell"] = pc.divide(clamped, self._cells.step)
        wanted = ["min", "max", "count", *(["list"] if self._sketches is not None else [])]
        rows = pa.table({"t": millis, **keys})
        groups = rows.group_by(list(keys), use_threads=False).aggregate([("t", kind) for kind in wanted])
        if sources is not None:
            distinct = len(pc.unique(groups["source"]))
            check_source_count(distinct - len(self._settings.retired_sources), self._settings)
        names = [None] * len(groups) if sources is None else map(source_name, groups["source"].to_pylist())
        figures = zip(names, *(groups[key].to_pylist() for key in ("t_min", "t_max", "t_count")), strict=True)
        for index, (source, low, high, count) in enumerate(figures):
            yield source, low, high, count, None if self._sketches is None else groups["t_list"][index].values


def _merge(spans: dict[Any, Span], key: object, span: Span) -> None:
    if old := spans.get(key):
        low, high = min(old.low, span.low), max(old.high, span.high)
        span = Span(span.source, low, high, old.rows + span.rows, old.exact and span.exact)
    spans[key] = span


def _feed(sketch: Sketch, millis: Values) -> None:
    """Add the lowest rows one by one, and ever thinner samples of the rest.

    Sorting a million rows would cost more than all else that stamping does. Each band's count is
    exact, so sampling moves a rank by about a hundredth of itself.
    """
    while len(millis) > 2 * _SAMPLE:
        sample = millis.take(pc.multiply(_positions(), len(millis)).cast(pa.int64(), safe=False))
        pivot = pc.quantile(sample, _TAIL, interpolation="lower")[0]
        tail, rest = millis.filter(pc.less(millis, pivot)), sample.filter(pc.greater_equal(sample, pivot))
        sketch.add(rest.to_pylist(), (len(millis) - len(tail)) / len(rest))
        millis = tail
    sketch.add(millis.to_pylist())


@cache
def _positions() -> pa.Array:
    """One in each stretch of the rows. An even stride could fall in step with interleaved shards."""
    jitter = random.Random(0)
    return pa.array([(n + jitter.random()) / _SAMPLE for n in range(_SAMPLE)])


def _extremes(millis: Values) -> tuple[int, int]:
    found = pc.min_max(millis)
    return found["min"].as_py(), found["max"].as_py()


def check_source_count(count: int, settings: Settings) -> None:
    if count > MAX_SOURCES:
        raise ConfigurationError(
            f"watermark.source-column {settings.source_column!r} has more than {MAX_SOURCES:,} distinct "
            "values. Name a column with one value for each shard, region or Kafka partition, "
            "or list old sources in watermark.retired-sources."
        )
