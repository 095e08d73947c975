"""Reads a table's retained history, so that it can be replayed. It writes nothing."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, dropwhile, takewhile

import pyarrow as pa

from airflow_watermark.commits.columns import find_columns
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import EXACT
from airflow_watermark.exceptions import ConfigurationError, VacuumedError
from airflow_watermark.formats.memory import MemoryLog
from airflow_watermark.model.commits import Entry
from airflow_watermark.model.log import DataFile, Field
from airflow_watermark.model.times import DAY, EARLIEST, show_duration, show_time
from airflow_watermark.store.state import read_columns
from airflow_watermark.store.table_state import TableState
from airflow_watermark.tools.replay import MOST_PUBLISHES, Landing

logger = logging.getLogger(__name__)

#: Commits that are read between two reports of progress.
_BATCH = 96


class Recording:
    """What each commit added, as ``state``'s settings read it, as far as ``last`` ms before the newest."""

    def __init__(
        self,
        state: TableState,
        *,
        every: int,
        last: int | None = None,
        digests: bool = False,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self.state = state
        columns = find_columns(state.log, state.settings, read_columns(state.properties))
        commits = CommitReader(state, columns, replace(EXACT, digests=digests), state.table.clock())
        entries = _replayed(commits, last)
        _check_length([commits.time_of(entry) for entry in reversed(entries)], every)
        #: Both oldest first.
        self.entries = list(_readable(commits, entries, on_progress))[::-1]
        # A commit is never seen before its parent, whatever its writer's clock said.
        times = accumulate(map(commits.time_of, self.entries), max)
        self.landings = [
            Landing(time, (), commits.kind(entry), commits.summary(entry), commits.reading)
            for time, entry in zip(times, self.entries, strict=True)
        ]


class RecordedLog(MemoryLog):
    """Has the real table's columns and files, for what a summary does not tell, such as arrival times."""

    def __init__(self, recording: Recording, properties: Mapping[str, str]) -> None:
        self._real, self._entries = recording.state.log, recording.entries
        self._pinned = read_columns(recording.state.properties)
        super().__init__(self._real.fields(), properties)

    def ids_once_named(self, name: str, pinned: int | None) -> Sequence[int]:
        return self._real.ids_once_named(name, self._pinned.get(name))

    def files(self, entry: Entry, fields: Sequence[Field]) -> Iterator[DataFile]:
        return self._real.files(self._entries[entry.id - 1], fields)

    def live_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        return self._real.live_files(fields)

    def scan(self, file: DataFile, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        return self._real.scan(file, fields)


def _replayed(commits: CommitReader, last: int | None) -> list[Entry]:
    """Newest first, from the newest that added rows."""
    walk = dropwhile(lambda entry: not commits.kind(entry).adds_rows, commits)
    if (newest := next(walk, None)) is None:
        return []
    start = EARLIEST if last is None else newest.committed_at - last
    # Each may cost a read, so stop soon after the start; but not at a commit whose writer's clock was behind.
    entries = [newest, *takewhile(lambda entry: last is None or entry.committed_at >= start - DAY, walk)]
    return list(dropwhile(lambda entry: entry.committed_at < start, reversed(entries)))[::-1]


def _check_length(times: list[int], every: int) -> None:
    if times and (span := max(times) - times[0]) / every > MOST_PUBLISHES:
        raise ConfigurationError(
            f"Its history spans {show_duration(span)}, which is over {MOST_PUBLISHES:,} runs of the "
            "publisher. Pass --last, or a longer --publish-every."
        )


def _readable(
    commits: CommitReader, entries: list[Entry], on_progress: Callable[[int, int], None]
) -> Iterator[Entry]:
    """Those that added rows, newest first, as far back as the data files go."""
    for done, entry in enumerate(entries):
        if done % _BATCH == 0:
            commits.read_ahead(entries[done : done + _BATCH])
        try:
            summary = commits.summary(entry)
        except VacuumedError:
            logger.warning(
                "%s: the replay begins after %s, as older data files have been vacuumed.",
                commits.state.name,
                show_time(entry.committed_at),
            )
            return
        for _, problem in summary.unreadable:
            raise ConfigurationError(
                f"{problem} It is in the commit of {show_time(entry.committed_at)}: "
                "to replay only later ones, pass --last."
            )
        # One that only served a backfill is no news to a publisher.
        if commits.kind(entry).adds_rows and (summary.spans or summary == commits.whole_summary(entry)):
            yield entry
        on_progress(done + 1, len(entries))
