"""Summarises a commit, cheapest first: from its stamp, its files' bounds, then the files themselves."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from airflow_watermark.commits.columns import Columns
from airflow_watermark.commits.offsets import OffsetTally
from airflow_watermark.commits.stamps import Figures, read_stamp
from airflow_watermark.commits.tally import Cells, Tally, source_name
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.abilities import HistoryLog
from airflow_watermark.model.commits import Entry, Kind, Span, Summary
from airflow_watermark.model.digest import Digest
from airflow_watermark.model.log import Bounds, DataFile, Field, Log
from airflow_watermark.model.times import EARLIEST, FUTURE_TOLERANCE, LATEST, PLACEHOLDER_BEFORE, SECOND
from airflow_watermark.store.fields import Column
from airflow_watermark.store.settings import Settings

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SummaryRequest:
    """How much of a summary is needed. No file is opened for more than that."""

    #: Rows before this must be counted exactly, partition by partition.
    count_before: int = EARLIEST
    #: No span may cross one of these times. In order, and on whole minutes.
    cuts: tuple[int, ...] = ()
    #: Rows before this need no count after all.
    count_from: int = EARLIEST
    digests: bool = False
    sources: bool = True
    #: One from before the table had Kafka offset columns will not do. Any new one has its offsets.
    offsets: bool = False


EXACT = SummaryRequest(count_before=LATEST)


@dataclass(frozen=True)
class Summariser:
    log: Log
    settings: Settings
    columns: Columns

    @property
    def reading(self) -> str:
        """All that a summary depends on, besides its commit."""
        time, source, settings = self.columns.time, self.columns.source, self.settings
        parts = [time.field.id, time.reading, source and source.field.id]
        parts += [settings.granularity, str(settings.timezone), settings.ignore_before]
        if time.field.writers_zone not in (None, settings.event_time_timezone):
            parts.append(settings.event_time_timezone)
        if settings.summary_min_key:
            parts += [settings.summary_min_key, settings.summary_max_key, settings.summary_unit]
            parts += [
                settings.summary_count_key,
                settings.summary_digest_key,
                str(settings.event_time_timezone),
            ]
        return " ".join(map(str, parts))

    def suffices(self, summary: Summary, request: SummaryRequest) -> bool:
        if request.digests and summary.digests is None:
            return False
        if request.offsets and self.columns.offsets and summary.offset_fields != self.columns.offsets.ids:
            return False
        return all(self._is_counted(span, request) for span in summary.spans)

    def read(self, entry: Entry, kind: Kind, committed_at: int, request: SummaryRequest) -> Summary:
        """``committed_at`` is the commit's time, as far as that is believed."""
        limit, source = committed_at + FUTURE_TOLERANCE, self.columns.source if request.sources else None
        if self.columns.offsets:
            return self.of_files(
                partial(self.log.files, entry), limit, request, OffsetTally(self.columns.offsets)
            )
        # A rewrite's stamp describes the caller's rows, not those that the commit added.
        if kind is not Kind.REWRITE and (stamped := self._from_stamp(entry, source, limit, request)):
            return stamped
        return self.of_files(partial(self.log.files, entry), limit, request)

    def of_files(
        self,
        listed: Callable[[Sequence[Field]], Iterable[DataFile]],
        limit: int,
        request: SummaryRequest,
        offsets: OffsetTally | None = None,
    ) -> Summary:
        """Event times past ``limit`` are set aside."""
        source, cells = (
            self.columns.source if request.sources else None,
            Cells(self.settings.boundaries, request.cuts),
        )
        fields = self._fields(source, offsets)
        tally = Tally(self.settings, cells, limit=limit, digests=request.digests)
        for file in listed(fields):
            span = self._from_bounds(file, source, limit)
            if offsets and not offsets.add_bounds(file):
                self._scan(tally, file, source, offsets)
            elif span and not span.rows:
                tally.see(span.source)
            elif span and not request.digests and self._is_counted(span, request):
                tally.add_span(span)
            else:
                self._scan(tally, file, source)
        summary = tally.summary()
        return (
            replace(summary, offsets=offsets.runs(), offset_fields=offsets.columns.ids)
            if offsets
            else summary
        )

    def _fields(self, source: Column | None, offsets: OffsetTally | None) -> list[Field]:
        """Each once: the source column is often the Kafka partition."""
        zone = self.settings.event_time_timezone
        times = [replace(f, writers_zone=zone) if f.writers_zone else f for f in self.columns.time.fields]
        others = [*([source.field] if source else []), *(offsets.columns.fields if offsets else ())]
        return [*times, *dict.fromkeys(others)]

    def _scan(
        self, tally: Tally, file: DataFile, source: Column | None, offsets: OffsetTally | None = None
    ) -> None:
        time, fields = self.columns.time, self._fields(source, offsets)
        for arrays in self.log.scan(file, fields):
            by_field = dict(zip(fields, arrays, strict=True))
            values, sources = (
                time.joined(arrays[: len(time.fields)]),
                by_field[source.field] if source else None,
            )
            if offsets:
                offsets.add_rows([by_field[field] for field in offsets.columns.fields])
            unreadable: dict[str, str] = {}
            tally.add_rows(time.to_millis(values, unreadable), sources)
            if unreadable and sources is None:
                tally.add_unreadable(None, next(iter(unreadable.values())))
            elif unreadable and sources is not None:
                bad = pc.is_in(values.cast(pa.large_string()), pa.array(unreadable, pa.large_string()))
                for text, sender in zip(
                    values.filter(bad).to_pylist(), sources.filter(bad).to_pylist(), strict=True
                ):
                    tally.add_unreadable(source_name(sender), unreadable[text])

    def _is_counted(self, span: Span, request: SummaryRequest) -> bool:
        if span.low >= request.count_before or span.high < request.count_from:
            return not any(span.low < cut <= span.high for cut in request.cuts)
        cells = Cells(self.settings.boundaries, request.cuts)
        return span.exact and cells.of(span.low) == cells.of(span.high)

    def _is_plausible(self, low: int, high: int, limit: int) -> bool:
        """Writers put bounds in the wrong unit. Rows that really are out of range take a scan to count."""
        floor = self.settings.ignore_before or EARLIEST
        return PLACEHOLDER_BEFORE <= low <= high <= limit and not low < floor <= high

    def _from_bounds(self, file: DataFile, source: Column | None, limit: int) -> Span | None:
        if not file.rows or file.rows < 0:
            return None
        name = None
        if source and (name := _only_value(file.bounds.get(source.field.id, Bounds()), file.rows)) is None:
            return None
        bounds = self.columns.time.bounds_in(file)
        if bounds == Bounds(nulls=file.rows):
            return Span(name, 0, 0, 0)
        low, high = bounds.low, bounds.high
        if not isinstance(low, int) or not isinstance(high, int) or not self._is_plausible(low, high, limit):
            return None
        nulls = bounds.nulls if bounds.nulls is not None and 0 <= bounds.nulls < file.rows else None
        return Span(name, low, high, file.rows - (nulls or 0), exact=nulls is not None)

    def _from_stamp(
        self, entry: Entry, source: Column | None, limit: int, request: SummaryRequest
    ) -> Summary | None:
        time, added = self.columns.time, entry.notes.get("added-records", "")
        try:
            stamp = read_stamp(entry.notes, self.settings, int(added) if added.isdecimal() else None)
            if stamp is None or stamp.reading not in (None, time.reading):
                return None
            if stamp.reading is None and (time.format or self.settings.period):
                return None  # Its figures may be the raw digits, or midnight in another zone.
            if stamp.column is not None and not self._names(entry, stamp.column, time):
                return None
            digest = Digest.decode(stamp.digest) if stamp.digest and request.digests else None
            if digest and stamp.figures and abs(digest.low - stamp.figures[0]) > SECOND:
                raise ValueError(f"its digest starts at {digest.low:.0f}, not at its minimum in epoch ms")
        except (ValueError, MalformedStateError) as error:
            # A summary cannot be repaired, and the files still tell the truth.
            logger.warning("Ignoring the malformed statistics of snapshot %s: %s", entry.id, error)
            return None
        parts: list[tuple[str | None, Figures | None]] = [(None, stamp.figures)]
        if source:
            if not stamp.sources or not self._names(entry, stamp.source_column, source):
                return None
            parts = list(stamp.sources.items())
        tally = Tally(self.settings, Cells(self.settings.boundaries), limit=limit, digests=False)
        for name, figures in parts:
            tally.see(name)
            if figures:
                if not self._is_plausible(figures[0], figures[1], limit):
                    return None
                # Under mapped keys, the count may be that of all rows.
                span = Span(name, *figures, exact=stamp.column is not None)
                tally.add_span(span, digest if len(parts) == 1 else None)
        summary = tally.summary()
        return summary if self.suffices(summary, request) else None

    def _names(self, entry: Entry, name: str | None, column: Column) -> bool:
        """Whether a stamp meant this column. Another may have taken its name after a rename."""
        if name is None or name not in (column.name, column.field.name):
            return False
        return not isinstance(self.log, HistoryLog) or self.log.was_named(entry, name, column.field)


def _only_value(bounds: Bounds, rows: int) -> str | None:
    """The source of all of a file's rows, when metadata shows that there is just one."""
    if bounds == Bounds(nulls=rows):
        return source_name(None)
    single = bounds.low is not None and bounds.low == bounds.high and bounds.nulls == 0
    return source_name(bounds.low) if single else None
