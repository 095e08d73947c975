"""Scores a table's partitions: how many rows came late, against its goal, and how long consumers waited."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from airflow_watermark.model.holds import Range
from airflow_watermark.model.results import PartitionState
from airflow_watermark.model.times import DAY
from airflow_watermark.store.contract import Override, PartitionRecord

DAYS = 30
#: In rows. As a float, 1 - 0.9 is a little under a tenth.
_ROUNDING = 1e-6


class GoalVerdict(StrEnum):
    MET = "met"
    MISSED = "missed"
    #: The counts allow either answer, or there is nothing to count.
    UNKNOWN = "unknown"
    NO_GOAL = "no goal"


@dataclass(frozen=True, slots=True, kw_only=True)
class TableScore:
    """Of the released partitions. Shares are from 0 to 1, and None without rows. Waits are in ms."""

    partitions: int
    #: Those that have rows but are not released. No other figure includes them.
    open_partitions: int
    #: From the first one's start to the last one's end.
    covers: tuple[int, int] | None
    #: Appended rows, late ones too.
    rows: int
    #: Rows in upserts and rewrites, which may be old ones.
    changed_rows: int
    #: Whether ``rows`` is a true count.
    exact: bool
    #: Partitions for which commits went unseen. With any, nothing has an upper bound.
    gaps: int
    #: At least this many, and this share. If any partition has a goal, shares are of those that have one.
    late_rows: int
    late_share: float | None
    #: The figures behind that share.
    judged_rows: int
    judged_late_rows: int
    late_rows_at_most: int | None
    late_share_at_most: float | None
    #: The newest one. Each partition is judged by its own.
    goal: float | None
    #: Partitions that were released under another goal.
    other_goals: int
    #: Those that the shares and the verdict leave out, as they had none, and how many of them are from
    #: before the first watermark. The rest were released under a policy with none.
    unjudged: int
    before_first: int
    verdict: GoalVerdict
    #: The one with the highest late share. None if no row is known to be late.
    worst: PartitionRecord | None
    #: From a partition's end to its release.
    mean_wait: int | None
    p95_wait: int | None


def default_window(now: int) -> Range:
    """What ``report`` and the page judge a table over: today and the days before it, in UTC."""
    return Range(now - now % DAY - (DAYS - 1) * DAY, now)


def score(
    records: Iterable[PartitionRecord],
    watermark: int | None,
    goal: float | None = None,
    overrides: Sequence[Override] = (),
) -> TableScore:
    """``watermark`` and ``overrides`` are the table's present ones. With ``goal``, all is judged by that."""
    ordered = sorted(records, key=lambda record: record.start)
    released = [record for record in ordered if _is_released(record, watermark, overrides)]
    goals = [(record, wanted) for record in released if (wanted := goal or record.goal)]
    newest = goals[-1][1] if goals else goal
    waits = sorted(max(r.released_at - r.end, 0) for r in released if r.released_at is not None)
    late, gaps = sum(r.late_rows for r in released), sum(r.gap for r in released)
    at_most = late + sum(r.maybe_late_rows for r in released)
    judged = [record for record, _ in goals] or released
    least_share, most_share = _shares(judged)
    unjudged = [record for record in released if goals and not (goal or record.goal)]
    return TableScore(
        partitions=len(released),
        open_partitions=sum(_written(r) > 0 for r in ordered) - sum(_written(r) > 0 for r in released),
        covers=(released[0].start, released[-1].end) if released else None,
        rows=sum(r.rows for r in released),
        changed_rows=sum(r.changed_rows for r in released),
        exact=all(r.exact for r in released),
        gaps=gaps,
        late_rows=late,
        judged_rows=sum(map(_written, judged)),
        judged_late_rows=sum(record.late_rows for record in judged),
        late_share=least_share,
        late_rows_at_most=None if gaps else at_most,
        late_share_at_most=most_share,
        goal=newest,
        other_goals=sum(wanted != newest for _, wanted in goals),
        unjudged=len(unjudged),
        before_first=sum(record.released_at is None for record in unjudged),
        verdict=_verdict(goals) if newest or not released else GoalVerdict.NO_GOAL,
        worst=max((r for r in released if r.late_rows), key=_badness, default=None),
        mean_wait=sum(waits) // len(waits) if waits else None,
        p95_wait=waits[math.ceil(0.95 * len(waits)) - 1] if waits else None,
    )


def _is_released(record: PartitionRecord, watermark: int | None, overrides: Sequence[Override]) -> bool:
    if any(
        o.state == PartitionState.HELD and o.start < record.end and record.start < o.end for o in overrides
    ):
        return False
    by_hand = (o for o in overrides if o.state == PartitionState.READY)
    return record.end <= (watermark or 0) or any(
        o.start <= record.start and record.end <= o.end for o in by_hand
    )


def late_share(record: PartitionRecord) -> float:
    """The share of its rows that are known to be late."""
    return record.late_rows / max(_written(record), 1)


def _shares(records: Sequence[PartitionRecord]) -> tuple[float | None, float | None]:
    """The lowest and the highest share of their rows that can be late."""
    if not (written := sum(map(_written, records))):
        return None, None
    late = sum(record.late_rows for record in records)
    at_most = late + sum(record.maybe_late_rows for record in records)
    highest = at_most / max(sum(map(_certain, records)), at_most, 1)
    return late / written, None if any(record.gap for record in records) else highest


def _verdict(goals: Sequence[tuple[PartitionRecord, float]]) -> GoalVerdict:
    """Missed on the kindest reading of the counts, or met on the harshest."""
    late = sum(record.late_rows for record, _ in goals)
    if late > sum((1 - goal) * _written(record) for record, goal in goals) + _ROUNDING:
        return GoalVerdict.MISSED
    if any(record.gap for record, _ in goals) or not any(_written(record) for record, _ in goals):
        return GoalVerdict.UNKNOWN
    at_most = late + sum(record.maybe_late_rows for record, _ in goals)
    allowed = sum((1 - goal) * _certain(record) for record, goal in goals)
    return GoalVerdict.MET if at_most <= allowed + _ROUNDING else GoalVerdict.UNKNOWN


def _written(record: PartitionRecord) -> int:
    return record.rows + record.changed_rows


def _certain(record: PartitionRecord) -> int:
    """The rows that it is known to have."""
    return record.rows if record.exact else record.late_rows


def _badness(record: PartitionRecord) -> tuple[float, int]:
    return late_share(record), record.late_rows
