"""How many rows each partition is sure to have at the table's head. A backfill's rows count too."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from airflow_watermark._lazy import lazy
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import Summariser, SummaryRequest
from airflow_watermark.exceptions import VacuumedError
from airflow_watermark.model.commits import Kind, Span, Summary
from airflow_watermark.model.holds import Range
from airflow_watermark.model.times import FUTURE_TOLERANCE, HOUR, PLACEHOLDER_BEFORE


class LandedRows(NamedTuple):
    #: The partition has at least this many rows.
    rows: int
    #: Its files have this many, some of which may have been replaced or deleted. None if ``rows`` is all.
    at_most: int | None = None


class RowCounts:
    """For the partitions in ``within``.

    The newest appends usually prove a partition, and the ledger has their summaries. Where rows were
    removed or commits have expired, the head's files are counted instead.
    """

    def __init__(self, commits: CommitReader, within: Range, now: int) -> None:
        self._commits = commits
        self._within = within
        self._now = now

    def landed(self, partition: Range, needed: int) -> LandedRows:
        appended, is_all = self._appended
        rows = appended[partition.start]
        # Summaries leave out rows that were dated ahead of their commit, so a long wait looks at the files.
        if rows >= needed or (is_all and self._now < partition.end + HOUR):
            return LandedRows(rows)
        in_files = self._in_files[partition.start]
        return LandedRows(rows, in_files) if self._commits.state.log.may_mask_rows() else LandedRows(in_files)

    @lazy
    def _appended(self) -> tuple[Counter[int], bool]:
        """The rows added since any were last removed, and whether those are all that there can be."""
        commits, since = self._commits, self._within.start - FUTURE_TOLERANCE
        recent = list(takewhile(lambda entry: commits.time_of(entry) >= since, commits))
        adding = list(takewhile(lambda entry: commits.kind(entry) in (Kind.APPEND, Kind.NONE), recent))
        commits.read_ahead(adding)
        summaries = list[Summary]()
        with suppress(VacuumedError):
            for entry in adding:
                summaries.append(commits.whole_summary(entry))
        rows = self._by_partition(span for summary in summaries for span in summary.spans)
        start = commits.start()
        expired = bool(start and start.truncated and start.oldest.committed_at >= since)
        return rows, len(summaries) == len(recent) and not expired

    @lazy
    def _in_files(self) -> Counter[int]:
        request = SummaryRequest(count_from=self._within.start, count_before=self._within.end, sources=False)
        return self._by_partition(_head_summary(self._commits, request, self._now).spans)

    def _by_partition(self, spans: Iterable[Span]) -> Counter[int]:
        floor, rows = self._commits.state.settings.boundaries.floor, Counter[int]()
        for span in spans:
            if span.exact and floor(span.low) == floor(span.high):
                rows[floor(span.low)] += span.rows
        return rows


def earliest_row(commits: CommitReader, now: int) -> int | None:
    spans = _head_summary(commits, SummaryRequest(sources=False), now).spans
    return min((span.low for span in spans if span.low >= PLACEHOLDER_BEFORE), default=None)


def _head_summary(commits: CommitReader, request: SummaryRequest, now: int) -> Summary:
    state, columns = commits.state, commits.columns
    assert columns is not None
    summariser = Summariser(state.log, state.settings, columns)
    return summariser.of_files(state.log.live_files, now + FUTURE_TOLERANCE, request)
