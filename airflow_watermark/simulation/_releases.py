"""Replays rows through the real engine, on a table and a ledger in memory."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

import numpy as np
import pyarrow as pa

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.memory import MemoryCatalog, MemoryLog
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import DAY, EARLIEST, SECOND, parse_duration, show_time, to_millis
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.simulation._rows import Rows
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.table import Table

_MOST_PUBLISHES = 2_000_000
#: After the last row, it publishes at most this many times more.
_LAST_PUBLISHES = 300
_TIME = pa.timestamp("ms", "UTC")


def simulate(
    rows: pa.Table, *, settings: Mapping[str, object], commit_every: str | timedelta = "5min"
) -> pa.Table:
    """When each partition would have been released::

        simulate(rows, settings={"completeness": "99.9%"})

    At each multiple of ``commit_every``, the rows that arrived before it are committed, and a publisher runs.

    :param rows: Has ``event_time`` and ``arrival_time``, and optionally ``source``, which is then the
        source column unless ``settings`` has ``source_column=None``.
    :param settings: As for ``publish_watermark``.
    :return: ``start`` and ``released_at`` of every partition, empty ones too. ``released_at`` is null for
        one that was still held a day, or 300 publishes, after the last row.
    """
    simulation = Simulation(rows, settings, commit_every)
    advances = [
        (now, to_millis(result.watermark.time))
        for now, result in simulation.publishes()
        if result.advanced and result.watermark
    ]
    times, watermarks = np.array(advances, np.int64).reshape(-1, 2).T
    edges = simulation.edges
    release = watermarks.searchsorted(edges[1:])
    released_at = pa.array(np.append(times, 0)[release], _TIME, mask=release == len(times))
    return pa.table({"start": pa.array(edges[:-1], _TIME), "released_at": released_at})


class Simulation:
    def __init__(self, rows: pa.Table, settings: Mapping[str, object], commit_every: str | timedelta) -> None:
        self.every = parse_duration(commit_every, what="commit_every")
        if self.every < SECOND:
            raise ConfigurationError(
                f"commit_every {quote(commit_every)} is under a second. Use one such as 5min."
            )
        self._rows = Rows(rows, settings, self.every)
        self.edges = self._rows.edges
        self._now = 0
        self._log = MemoryLog(self._rows.fields, self._rows.properties)
        ledger = MemoryLedger()
        self.table = Table(
            IcebergTable("simulated.table"), MemoryCatalog(self._log), lambda: ledger, clock=lambda: self._now
        )

    def publishes(self) -> Iterator[tuple[int, PublishResult]]:
        """Each publish that could release a partition, with its time."""
        if not (commits := self._rows.commits()):
            return
        first, last = min(commits), max(commits)
        if (last - first) // self.every > _MOST_PUBLISHES:
            raise ConfigurationError(
                f"arrival_time runs from {show_time(first)} to {show_time(last)}, which is over "
                f"{_MOST_PUBLISHES:,} commits. Leave out rows whose times are wrong, or raise commit_every."
            )
        watermark = EARLIEST
        for now in range(first, last + min(DAY, _LAST_PUBLISHES * self.every) + 1, self.every):
            self._now = now
            if files := commits.get(now):
                self._log.append(now, files)
                if now < last and watermark >= self._rows.boundaries.floor(now):
                    continue  # No partition is waiting, and the next publish reads this commit all the same.
            result = publish(self.table)
            yield now, result
            watermark = to_millis(result.watermark.time) if result.watermark else EARLIEST
            if now >= last and watermark >= self.edges[-1]:
                return
