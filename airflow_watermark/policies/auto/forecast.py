"""How complete each open partition is, when it should be ready, and what each source has sent."""

from itertools import islice
from statistics import median_low

import msgspec
import numpy as np

from airflow_watermark.model.outlook import GoalOutlook, Hole, Outlook, PartitionOutlook, SourceOutlook
from airflow_watermark.model.times import EARLIEST, HOUR
from airflow_watermark.policies.auto.arrays import NEVER, Array
from airflow_watermark.policies.auto.candidates import DELAYS
from airflow_watermark.policies.auto.growth import horizons
from airflow_watermark.policies.auto.holes import FAR_SHORT
from airflow_watermark.policies.auto.learner import Learner, StreamState
from airflow_watermark.policies.auto.sources import hour_of, total
from airflow_watermark.store.settings import Settings

_MOST_RELEASED, _MOST_OPEN = 12, 100
_MOST_SOURCES = 50


def holes(learner: Learner, settings: Settings) -> list[Hole]:
    if not learner.holes.open.any():
        return []
    stopped = learner.stopped or learner.sources.trickling
    return [
        msgspec.structs.replace(hole, until=None if stopped else int(max(learner.looked_at, hole.end) + left))
        for hole, left in zip(learner.holes.listed(), learner.holes_left(settings), strict=True)
    ]


def outlook(
    learner: Learner, stream: StreamState, watermark: float, held: list[Hole], settings: Settings, now: int
) -> Outlook:
    budget, stalled = float(learner.goals.reachable[-1]), learner.stalled(stream.clock, stream.at)
    since = (hour_of(stream.at) - 1) * HOUR
    partitions = _partitions(learner, stream, watermark, held, settings, stalled)
    waiting = [each.end > watermark or _hole_over(each.start, held) is not None for each in partitions]
    return Outlook(
        as_of=now,
        goal=1 - settings.late_budget,
        reachable=None if budget == settings.late_budget else 1 - budget,
        stalled=stalled,
        usual_wait=None if settings.paused else _usual_wait(learner),
        released=[each for each, waits in zip(partitions, waiting, strict=True) if not waits][
            -_MOST_RELEASED:
        ],
        partitions=[each for each, waits in zip(partitions, waiting, strict=True) if waits],
        sources=_sources(learner, stream, since, settings, stalled),
        since=since,
        holes=held,
        goals=_goals(learner, watermark, settings),
        watermark=None if watermark == NEVER else int(watermark),
        head=learner.through,
    )


def _hole_over(time: float, held: list[Hole]) -> Hole | None:
    return next((hole for hole in held if hole.start <= time < hole.end), None)


def _usual_wait(learner: Learner) -> int:
    if np.isnan(learner.goals.price[-1]) or not learner.waits:
        return int(learner.goals.delay[-1]) + median_low(learner.lags or [0])
    return median_low(learner.waits)


def _partitions(
    learner: Learner,
    stream: StreamState,
    watermark: float,
    held: list[Hole],
    settings: Settings,
    stalled: bool,
) -> list[PartitionOutlook]:
    partitions, at = learner.partitions, stream.at
    first_open = int(partitions.ends.searchsorted(watermark, "right"))
    first_held = partitions.ends.searchsorted(held[0].start, "right") if held else first_open
    shown = slice(max(min(first_open - _MOST_RELEASED, first_held), 0), first_open + _MOST_OPEN)
    starts, ends, rows = partitions.edges[:-1][shown], partitions.ends[shown], partitions.rows[shown]
    if not len(ends):
        return []
    # The state may still have partitions that have since been trimmed.
    ended = np.flatnonzero((stream.ends >= ends[0]) & (stream.ends <= ends[-1]))
    count, age = len(ended), stream.age[ended]

    by_source = np.diff(learner.sources.due(np.append(starts[0], ends), settings.timezone), axis=0)
    due = total(by_source)
    missing = due + (rows + due) * learner.candidates.missing_at(at - ends)
    if not stalled and not held:
        # Rows are still pouring in, so the usual number says more than the highest event time does.
        missing = np.maximum(missing, partitions.usual[shown] * learner.sources.level[0] - rows)
    beyond = learner.candidates.missing_at(age + horizons(age, learner.step)[:, -1])
    missing[:count] = stream.gain[ended].max(1) + rows[:count] * beyond
    if held:
        missing = _with_holes(learner, starts, ends, rows, missing, by_source[:, 0])

    ready = ends + _usual_wait(learner)
    ready[:count] = at + _time_left(learner, age, stream.worth[ended])
    ready[ends <= watermark] = at
    ready = at + np.maximum(np.ceil((np.maximum.accumulate(ready) - at) / learner.step), 1) * learner.step
    found = []
    for start, end, has, lacks, time in np.array([starts, ends, rows, missing, ready]).T.tolist():
        ready_at = None if stalled or settings.paused or end <= watermark else int(time)
        if hole := _hole_over(start, held):
            ready_at = hole.until and (
                hole.until if end <= watermark else ready_at and max(ready_at, hole.until)
            )
        # An empty partition that should stay empty is complete.
        share = 1.0 if has + lacks < 0.5 else has / (has + lacks)
        expected, known = round(has + lacks), learner.predicting or hole
        found.append(
            PartitionOutlook(
                int(start),
                int(end),
                round(has),
                expected if known else None,
                share if known else None,
                ready_at,
            )
        )
    return found


def _with_holes(
    learner: Learner, starts: Array, ends: Array, rows: Array, missing: Array, unreached: Array
) -> Array:
    """A hole lacks what it is owed, unless that is little enough to be an error in the estimate.

    :param unreached: The rows that are due after the table's highest event time.
    """
    lack = learner.holes.lack(learner.sources.flow.error)
    settled = learner.holes.waited[learner.holes.open] > learner.step
    by_table = learner.holes.owed[learner.holes.open, 0] > 0
    likelihood = np.maximum(lack ** np.where(settled, 8, 2), learner.holes.unfilled() ** 2)
    for hole, likely, is_tables in zip(learner.holes.listed(), likelihood, by_table, strict=True):
        inside = (starts < hole.end) & (ends > hole.start)
        owed = likely * max(hole.usual - hole.rows, 0) * (ends - starts) / (hole.end - hole.start)
        # What the table is owed includes the rows of sources that are behind.
        lacks = np.maximum(missing, unreached + owed) if is_tables else missing + owed
        missing = np.where(inside, np.maximum(lacks, np.maximum(1.1 * FAR_SHORT * rows, 1)), missing)
    return missing


def _time_left(learner: Learner, age: Array, worth: Array) -> Array:
    """Under a price, the worth of waiting is taken to fall with age as it does on average."""
    price, ages = learner.goals.price[-1], DELAYS[::-1]
    left: Array = learner.goals.delay[-1] - age
    if not np.isnan(price):
        ahead, missing = horizons(ages, learner.step), learner.candidates.missing_at
        rate = np.minimum.accumulate(
            ((missing(ages)[:, None] - missing(ages[:, None] + ahead)) / ahead).max(1)
        )
        wanted = np.interp(age, ages, rate) * price / np.maximum(worth, price)
        left = ages[np.minimum((-rate).searchsorted(-wanted), len(ages) - 1)] - age
    return left


def _goals(learner: Learner, watermark: float, settings: Settings) -> list[GoalOutlook]:
    goals, partitions, found = learner.goals, learner.partitions, {}
    (*late, rows), (*waited, time) = goals.late.sum(0).tolist(), goals.waited.sum(0).tolist()
    unreleased = (partitions.rows @ (partitions.ends[:, None] > learner.bounds)).tolist()
    for index, (budget, bound) in enumerate(zip(goals.budget.tolist(), learner.bounds.tolist(), strict=True)):
        # A watermark that was raised by hand releases every consumer that asks for no more than the table.
        bound = max(bound, watermark if budget >= settings.late_budget else NEVER)
        found[budget] = GoalOutlook(
            round(1 - budget, 10),
            None if bound <= EARLIEST else settings.boundaries.floor(int(bound)),
            max(round(rows - unreleased[index]), 0),
            round(late[index]),
            round(waited[index] / time) if time else None,
        )
    return sorted(found.values(), key=lambda each: each.goal)


def _sources(
    learner: Learner, stream: StreamState, since: int, settings: Settings, stalled: bool
) -> list[SourceOutlook]:
    sources = learner.sources
    usual = sources.usual_between(since, stream.at, settings.timezone)
    hours_kept = max(0, 2 - (hour_of(stream.at) - hour_of(sources.heard[0])))
    rows, due = sources.hours[:, :hours_kept].sum(1), stream.clock.due
    behind = dict.fromkeys(stream.clock.behind if stalled else [])
    order = {**behind, **dict.fromkeys(sources.frontier.argsort(kind="stable").tolist())}
    unseen = [SourceOutlook(name, 0, 0, None, None, 0, True) for name in learner.unseen_sources(settings)]
    seen = [
        SourceOutlook(
            str(sources.names[index]),
            int(rows[index]),
            round(usual[index]),
            int(sources.frontier[index]),
            int(sources.heard[index]),
            round(due[index]),
            index in behind,
        )
        for index in islice(filter(None, order), _MOST_SOURCES)
    ]
    return [*unseen, *seen][:_MOST_SOURCES]
