"""What the ``auto`` policy expected at its last publish. The ledger keeps it for sensors and the page."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import pendulum

from airflow_watermark._decoders import json_decoder
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.commits import CommitKey
from airflow_watermark.model.times import HOUR, MINUTE, show_time, to_datetime, to_millis

#: The names of the ledger's documents: this, and the two that hold what the policy has learned.
OUTLOOK, LEARNED = "outlook", ("learned", "learned-since")

#: The goals that a consumer can have besides its table's, loosest first.
GOALS = (0.9, 0.95, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9995, 0.9998, 0.9999, 0.99999)

#: A publisher that has not run for this long may never release anything.
_STALE = 2 * HOUR


class PartitionOutlook(msgspec.Struct, frozen=True, array_like=True):
    start: int
    end: int
    rows: int
    #: All the rows that it should have in the end, and the share of them that it has. None while learning.
    expected: int | None
    completeness: float | None
    #: When it should be released. None during a stall, and once it has been.
    ready_at: int | None


class SourceOutlook(msgspec.Struct, frozen=True, array_like=True):
    name: str
    #: Its rows since ``Outlook.since``, and how many are usual for that time.
    rows: int
    usual: int
    #: None for one that is waited for, and has never sent.
    highest: int | None
    last_seen: int | None
    #: The rows that it usually sends between ``highest`` and now, and whether those hold the table.
    due: int
    stalled: bool


class Hole(msgspec.Struct, frozen=True, array_like=True):
    """A partition that is far short of usual, or a run of them."""

    start: int
    end: int
    rows: int = 0
    usual: int = 0
    #: When it is released if no more rows come for it. None while the stream is stopped.
    until: int | None = None


class GoalOutlook(msgspec.Struct, frozen=True, array_like=True):
    goal: float
    #: The partitions that end by then are ready for a consumer with this goal, unless a hold covers them.
    bound: int | None
    #: Over the last 30 days: the rows of the partitions that it released, the late ones, and the mean wait.
    rows: int
    late_rows: int
    mean_wait: int | None


class Outlook(msgspec.Struct, frozen=True, kw_only=True):
    """Times are epoch ms."""

    as_of: int
    #: The goal, from 0 to 1, and the lower one that is aimed at if the goal cannot be met.
    goal: float
    reachable: float | None = None
    stalled: bool = False
    #: How long after its end a partition is usually released.
    usual_wait: int | None = None
    #: Oldest first: the last few that were released, and the first hundred that were not.
    released: list[PartitionOutlook] = []
    partitions: list[PartitionOutlook] = []
    #: At most fifty: those that are stalled, then the furthest behind.
    sources: list[SourceOutlook] = []
    since: int = 0
    holes: list[Hole] = []
    #: Loosest first: each of ``GOALS``, and the table's own.
    goals: list[GoalOutlook] = []
    #: The table's watermark and head that those go with.
    watermark: int | None = None
    head: CommitKey | None = None

    def for_goal(self, goal: float) -> GoalOutlook | None:
        """The loosest that is at least as strict. None if there is none."""
        return next((each for each in self.goals if each.goal >= round(goal, 10)), None)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


def decode_outlook(document: bytes | None) -> Outlook | None:
    """None for one that is missing, or that this version cannot read."""
    try:
        return json_decoder(Outlook).decode(document) if document else None
    except msgspec.DecodeError:
        return None


@dataclass(frozen=True, slots=True)
class Forecast:
    """How complete a partition is, from 0 to 1, and when it should be released. None is unknown."""

    completeness: float | None = None
    ready_at: pendulum.DateTime | None = None

    def __str__(self) -> str:
        share = "" if self.completeness is None else f"about {show_share(self.completeness)} complete, "
        if self.ready_at is None:
            return f"{share}ready at an unknown time"
        time = to_millis(self.ready_at)
        return f"{share}ready at about {show_time(time + -time % MINUTE)}"


def forecast_for(outlook: Outlook | None, target: int, boundaries: Boundaries, now: int) -> Forecast:
    """For the last partition that must be released for the watermark to reach ``target``."""
    if outlook is None:
        return Forecast()
    end, known = boundaries.ceil(target), [*outlook.released, *outlook.partitions]
    found = next((each for each in known if each.end == end), None)
    if found:
        completeness, ready_at = found.completeness, found.ready_at
    elif not known or end < known[0].end:
        # Rows only ever arrive, so it is at least as complete as younger ones.
        return Forecast(_pooled(outlook.released))
    else:
        completeness = 0.0 if boundaries.floor(end - 1) >= outlook.as_of else None
        ready_at = None
        if not outlook.stalled and outlook.usual_wait is not None:
            ready_at = max(end + outlook.usual_wait, known[-1].ready_at or 0)
    if found not in outlook.released and now - outlook.as_of > _STALE:
        return Forecast()
    return Forecast(completeness, None if ready_at is None else to_datetime(ready_at))


def _pooled(partitions: Iterable[PartitionOutlook]) -> float | None:
    counts = [(each.rows, each.expected) for each in partitions if each.expected]
    return sum(rows for rows, _ in counts) / sum(expected for _, expected in counts) if counts else None


def show_goal(goal: float) -> str:
    return f"{goal * 100:.10g}%"


def show_share(share: float) -> str:
    """With as many digits as it takes to show what is missing."""
    digits = 0 if share in (0, 1) else 1 if share < 0.999 else 2 if share < 0.9999 else 3
    return f"{math.floor(share * 10 ** (digits + 2)) / 10**digits:.{digits}f}%"
