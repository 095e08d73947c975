"""Replays rows through the real publisher."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

import pyarrow as pa

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.memory import MemoryLog
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import DAY, SECOND, parse_duration, show_time
from airflow_watermark.simulation._rows import SOURCE, Rows
from airflow_watermark.tools.replay import MOST_PUBLISHES, Landing, Replay

#: After the last row, it publishes at most this many times more.
_LAST_PUBLISHES = 300
_TIME = pa.timestamp("ms", "UTC")


def simulate(
    rows: pa.Table,
    *,
    settings: Mapping[str, object],
    commit_every: str | timedelta = "5min",
    source_column: str | None = SOURCE,
) -> pa.Table:
    """When each partition would have been released::

        simulate(rows, settings={"completeness": "99.9%"})

    At each multiple of ``commit_every``, the rows that arrived before it are committed, and a publisher runs.

    :param rows: Has ``event_time`` and ``arrival_time``, and optionally ``source``. With ``kafka_time``,
        when each row reached Kafka, the table follows a topic that has a partition for each value of
        ``kafka_partition``, or else of the source.
    :param settings: As for ``publish_watermark``.
    :param source_column: Another column to use in place of ``source``, or None to use none.
    :return: ``start`` and ``released_at`` of every partition, empty ones too. ``released_at`` is null for
        one that was still held a day, or 300 publishes, after the last row.
    """
    simulation = Simulation(rows, settings, commit_every, source_column)
    for _ in simulation.publishes():
        pass
    starts = simulation.edges[:-1]
    released_at = [simulation.released.get(start) for start in starts]
    return pa.table({"start": pa.array(starts, _TIME), "released_at": pa.array(released_at, _TIME)})


class Simulation:
    def __init__(
        self,
        rows: pa.Table,
        settings: Mapping[str, object],
        commit_every: str | timedelta,
        source_column: str | None = SOURCE,
    ) -> None:
        every = parse_duration(commit_every, what="commit_every")
        if every < SECOND:
            raise ConfigurationError(
                f"commit_every {quote(commit_every)} is under a second. Use one such as 5min."
            )
        checked = Rows(rows, settings, every, source_column)
        commits = checked.commits()
        first, last = min(commits, default=0), max(commits, default=0)
        if (last - first) // every > MOST_PUBLISHES:
            raise ConfigurationError(
                f"arrival_time runs from {show_time(first)} to {show_time(last)}, which is over "
                f"{MOST_PUBLISHES:,} commits. Leave out rows whose times are wrong, or raise commit_every."
            )
        self.edges: list[int] = checked.edges.tolist()
        landings = [Landing(time, commits[time]) for time in sorted(commits)]
        self._replay = Replay(MemoryLog(checked.fields, checked.properties), landings, self.edges, every)
        if checked.topic:
            checked.topic.clock = self._replay.table.clock
            self._replay.table = replace(self._replay.table, brokers=checked.topic)
        self._until = last + min(DAY // every, _LAST_PUBLISHES) * every
        #: By each partition's start, when a sensor would have gone. ``publishes`` fills it.
        self.released = self._replay.released
        self.table = self._replay.table

    def publishes(self) -> Iterator[tuple[int, PublishResult]]:
        """Each publish that could release a partition, with its time."""
        return self._replay.publishes(self._until)
