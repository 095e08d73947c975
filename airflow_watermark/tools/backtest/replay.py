"""Reads a table's retained history for a backtest. It writes nothing."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from airflow_watermark._clock import now_millis
from airflow_watermark.commits.arrivals import before_retained
from airflow_watermark.commits.columns import find_columns
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import EXACT
from airflow_watermark.exceptions import ConfigurationError, VacuumedError
from airflow_watermark.model.commits import Entry, Findings, Kind, combine, findings_of
from airflow_watermark.model.times import DAY, EARLIEST, PLACEHOLDER_BEFORE, show_duration, show_time
from airflow_watermark.store.settings import EVENT_TIME_COLUMN, PREFIX, as_properties
from airflow_watermark.store.state import read_columns
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import load_table_state
from airflow_watermark.tools.backtest.candidates import SOURCE_COLUMN, SOURCE_LISTS
from airflow_watermark.tools.backtest.trace import Landing, Trace

logger = logging.getLogger(__name__)

_MOST_RUNS = 2_000_000
#: Commits that are read between two reports of progress.
_BATCH = 96
#: How far before the history ``auto`` learns from an arrival column.
_LEARNED_FROM = 14 * DAY


@dataclass(frozen=True)
class Recording:
    #: None when no retained commit added rows.
    trace: Trace | None
    #: The table's settings and state, wherever they are kept.
    properties: Mapping[str, str]


def read_history(
    table: Table,
    *,
    interval: int,
    settings: Mapping[str, object] | None = None,
    last: int | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Recording:
    """The event times that each commit added, as far as ``last`` ms before the newest.

    ``settings`` override the table's, which is harmless here: nothing is published.
    """
    with table.faults():
        given = as_properties(settings)
        state = load_table_state(
            table, {key: value for key, value in given.items() if key != "watermark.store"}
        )
        changed = {k for k, v in given.items() if v.strip() not in ("", state.properties.get(k, "").strip())}
        if EVENT_TIME_COLUMN in changed:
            given.setdefault(PREFIX + "event-time-format", "")  # The stored one describes another column.
        if SOURCE_COLUMN in changed:
            given |= dict.fromkeys(SOURCE_LISTS, "")  # They name values of another column.
        state = state.supplying(given)
        columns = find_columns(state.log, state.settings, read_columns(state.properties))
        commits = CommitReader(state, columns, replace(EXACT, digests=True), now_millis())
        entries = _replayed(commits, last)
        _check_length([commits.time_of(entry) for entry in reversed(entries)], interval)
        landings = list(_landings(commits, entries, on_progress))[::-1]
        if not landings:
            return Recording(None, state.properties)
        retained = [(landing.position.committed_at, landing.spans) for landing in landings]
        _, earlier = before_retained(state, columns, retained, retained[0][0] - _LEARNED_FROM)
    arrivals = [(time, summary.spans) for time, summary in earlier]
    return Recording(Trace(landings, state.settings, interval, arrivals=arrivals), state.properties)


def _replayed(commits: CommitReader, last: int | None) -> list[Entry]:
    """Newest first, from the newest that added rows."""
    walk = dropwhile(lambda entry: not commits.kind(entry).adds_rows, commits)
    if (newest := next(walk, None)) is None:
        return []
    start = EARLIEST if last is None else newest.committed_at - last
    # Each may cost a read, so stop soon after the start; but not at a commit whose writer's clock was behind.
    entries = [newest, *takewhile(lambda entry: last is None or entry.committed_at >= start - DAY, walk)]
    return list(dropwhile(lambda entry: entry.committed_at < start, reversed(entries)))[::-1]


def _landings(
    commits: CommitReader, entries: list[Entry], on_progress: Callable[[int, int], None]
) -> Iterator[Landing]:
    """Newest first, as far back as the data files go."""
    for done, entry in enumerate(entries):
        if done % _BATCH == 0:
            commits.read_ahead(entries[done : done + _BATCH])
        try:
            if commits.kind(entry).adds_rows:
                yield _landing(commits, entry)
        except VacuumedError:
            logger.warning(
                "%s: the replay begins after %s, as older data files have been vacuumed.",
                commits.state.name,
                show_time(entry.committed_at),
            )
            return
        on_progress(done + 1, len(entries))


def _check_length(times: list[int], interval: int) -> None:
    if times and (span := max(times) - times[0]) / interval > _MOST_RUNS:
        raise ConfigurationError(
            f"Its history spans {show_duration(span)}, which is over {_MOST_RUNS:,} runs of the publisher. "
            "Pass --last, or a longer --publish-every."
        )


def _landing(commits: CommitReader, entry: Entry) -> Landing:
    settings, summary, kind = commits.state.settings, commits.summary(entry), commits.kind(entry)
    for _, problem in summary.unreadable:
        raise ConfigurationError(
            f"{problem} It is in the commit of {show_time(entry.committed_at)}: "
            "to replay only later ones, pass --last."
        )
    whole = findings = findings_of(summary, entry.id, commits.time_of(entry), digests=True)
    if settings.source_column:
        parts = [evidence for evidence in findings.sources.values() if evidence]
        whole = Findings(combine(parts) if parts else None, future=findings.future)
    rows = Counter[int]()
    for span in summary.spans:
        if span.high >= PLACEHOLDER_BEFORE:
            rows[settings.boundaries.floor(span.low)] += span.rows
    return Landing(
        entry.id,
        entry.position._replace(committed_at=commits.time_of(entry)),
        whole,
        findings if settings.source_column else None,
        rows,
        summary.future.rows if summary.future else 0,
        kind is Kind.REWRITE,
        upsert=kind is Kind.UPSERT,
        spans=[span for span in summary.spans if span.low >= PLACEHOLDER_BEFORE],
    )
