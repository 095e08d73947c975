"""A table's history, as a backtest needs it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from airflow_watermark.model.commits import Commit, Findings, History, Position, Span, Start
from airflow_watermark.store.settings import Settings


@dataclass(frozen=True, slots=True)
class Landing:
    """One commit that added rows."""

    snapshot_id: int
    position: Position
    whole: Findings
    #: The same rows by source; None without a source column.
    by_source: Findings | None
    #: How many rows it added to each partition, by the partition's start. None are from the future.
    rows: Mapping[int, int]
    future_rows: int = 0
    #: It also removed data files, so which of its rows are new is not known.
    rewrite: bool = False
    #: It also added delete files, so some of its rows may replace ones that were there in time.
    upsert: bool = False
    #: Its rows by source and partition, for ``auto``. None have placeholder times.
    spans: Sequence[Span] = ()


@dataclass(frozen=True)
class Trace:
    #: Oldest first; at least one.
    landings: Sequence[Landing]
    #: The table's. They name a source column if the landings have sources.
    settings: Settings
    #: How often the publisher runs, in ms.
    interval: int
    #: When the publisher last saw each source, which may be before the first landing.
    remembered: Mapping[str, int] = field(default_factory=dict)
    #: From an arrival column, in order: commits that ``auto`` is given in place of the earliest ones.
    arrivals: Sequence[tuple[int, Sequence[Span]]] = ()

    @cached_property
    def times(self) -> list[int]:
        """When each commit could first be seen: never before its parent, whatever its writer's clock said."""
        return list(accumulate((landing.position.committed_at for landing in self.landings), max))

    @cached_property
    def runs(self) -> list[int]:
        """When the publisher runs: on the clock, from the first commit until it has seen the last."""
        first = self.times[0] + -self.times[0] % self.interval
        return list(range(first, self.times[-1] + self.interval, self.interval))

    def histories(self, *, by_source: bool) -> Iterator[tuple[int, History, Position | None]]:
        """For each run: its time, what it would load, and the newest commit's position if that is new."""
        commits = self._by_source if by_source else self._whole
        times, start, seen = self.times, Start(self.landings[0].position), 0
        for now in self.runs:
            before = seen
            while seen < len(times) and times[seen] <= now:
                seen += 1
            history = History(map(commits.__getitem__, range(seen - 1, -1, -1)), lambda: start)
            yield now, history, commits[seen - 1].position if seen > before else None

    @cached_property
    def _whole(self) -> list[Commit]:
        return [_commit(landing, landing.whole) for landing in self.landings]

    @cached_property
    def _by_source(self) -> list[Commit]:
        return [_commit(landing, landing.by_source or Findings()) for landing in self.landings]


def _commit(landing: Landing, findings: Findings) -> Commit:
    return Commit(landing.snapshot_id, landing.position, lambda: findings, landing.rewrite)
