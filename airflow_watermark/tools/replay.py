"""Runs the real publisher over past commits, on a table and a ledger in memory."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from airflow_watermark.formats.memory import MemoryCatalog, MemoryLog
from airflow_watermark.model.commits import Kind, Summary
from airflow_watermark.model.holds import Range
from airflow_watermark.model.log import DataFile
from airflow_watermark.model.results import PartitionState, PublishResult
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import EARLIEST, to_millis
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.status.partitions import partition_state
from airflow_watermark.status.reader import status_of
from airflow_watermark.store.contract import CachedCommit
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import load_table_state

MOST_PUBLISHES = 2_000_000


class Landing(NamedTuple):
    """One commit that added rows."""

    time: int
    files: Sequence[DataFile] = ()
    kind: Kind = Kind.APPEND
    #: If its files have been read already: what they held, and ``CommitReader.reading`` then.
    summary: Summary | None = None
    reading: str = ""


class Replay:
    """``log`` is empty, and has the settings. A publisher runs at each multiple of ``every``."""

    def __init__(self, log: MemoryLog, landings: Sequence[Landing], edges: Sequence[int], every: int) -> None:
        """``landings`` are in order. The partitions to follow lie between ``edges``."""
        self._log, self._ledger, self._now = log, MemoryLedger(), 0
        self._to_land, self._every = deque(landings), every
        self._unreleased = [Range(*pair) for pair in pairwise(edges)]
        self.table = Table(
            IcebergTable("replayed.table"), MemoryCatalog(log), lambda: self._ledger, clock=lambda: self._now
        )
        #: By each partition's start, when a sensor would first have gone.
        self.released: dict[int, int] = {}

    def publishes(self, until: int) -> Iterator[tuple[int, PublishResult]]:
        """Each publish that could release a partition, with its time. The last is at or after ``until``."""
        if not self._to_land:
            return
        boundaries, first = load_table_state(self.table).settings.boundaries, self._to_land[0].time
        watermark, held, due = EARLIEST, list[Range](), EARLIEST
        for now in range(first + -first % self._every, until + self._every, self._every):
            self._now = now
            due = now if self._land() else due
            # While no partition waits, the next publish reads these commits all the same.
            if now < due or (watermark >= boundaries.floor(now) and not held):
                continue
            result = publish(self.table)
            watermark = to_millis(result.watermark.time) if result.watermark else EARLIEST
            if result.advanced or list(result.held) != held:
                self._note_releases(watermark)
            held, due = list(result.held), result.next_change.at if result.next_change else now
            yield now, result
            if not (self._to_land or self._unreleased):
                return

    def _land(self) -> bool:
        """Commits what is due, and says whether anything was."""
        before = len(self._to_land)
        while self._to_land and self._to_land[0].time <= self._now:
            time, files, kind, summary, reading = self._to_land.popleft()
            entry = self._log.append(time, files, kind)
            if summary is not None:
                known = CachedCommit(entry.key, entry.parent, kind, time, reading, summary)
                self._ledger.remember(self._log.identity, known)
        return len(self._to_land) < before

    def _note_releases(self, watermark: int) -> None:
        status = status_of(load_table_state(self.table, reading=True), self._now)
        reached = slice(bisect_left(self._unreleased, (watermark, EARLIEST)))
        for span in self._unreleased[reached]:
            if partition_state(status, span).state is PartitionState.READY:
                self.released[span.start] = self._now
        self._unreleased[reached] = [s for s in self._unreleased[reached] if s.start not in self.released]
