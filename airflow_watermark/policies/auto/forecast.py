"""How complete each open partition is, when it should be ready, and what each source has sent."""

from itertools import islice
from statistics import median_low

import numpy as np

from airflow_watermark.model.outlook import Outlook, PartitionOutlook, SourceOutlook
from airflow_watermark.model.times import HOUR
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.growth import horizons
from airflow_watermark.policies.auto.learner import Learner, View
from airflow_watermark.policies.auto.shadows import DELAYS
from airflow_watermark.policies.auto.sources import hour_of, total
from airflow_watermark.store.settings import Settings

_MOST_RELEASED, _MOST_OPEN = 12, 100
_MOST_SOURCES = 50


def outlook(learner: Learner, view: View, watermark: int | None, settings: Settings, now: int) -> Outlook:
    budget, stalled = learner.budget(settings), learner.stalled(view)
    unknown = stalled or settings.paused
    since = (hour_of(learner.looked_at) - 1) * HOUR
    first_open = 0 if watermark is None else int(learner.partitions.ends.searchsorted(watermark, "right"))
    first = max(first_open - _MOST_RELEASED, 0)
    partitions = _partitions(learner, view, first, first_open, settings, unknown)
    return Outlook(
        as_of=now,
        goal=1 - settings.late_budget,
        reachable=None if budget == settings.late_budget else 1 - budget,
        stalled=stalled,
        usual_wait=None if settings.paused else _usual_wait(learner),
        released=partitions[: first_open - first],
        partitions=partitions[first_open - first :],
        sources=_sources(learner, view, since, settings, stalled),
        since=since,
    )


def _usual_wait(learner: Learner) -> int:
    if learner.rule.price is None or not learner.waits:
        return int(learner.rule.delay) + median_low(learner.lags or [0])
    return median_low(learner.waits)


def _partitions(
    learner: Learner, view: View, first: int, first_open: int, settings: Settings, unknown: bool
) -> list[PartitionOutlook]:
    partitions, at = learner.partitions, learner.looked_at
    edges = partitions.edges[first : first_open + _MOST_OPEN + 1]
    if len(edges) < 2:
        return []
    ends, rows = edges[1:], partitions.rows[first : first_open + _MOST_OPEN]
    # The view may still have partitions that have since been trimmed.
    ended = np.flatnonzero((view.ends >= ends[0]) & (view.ends <= ends[-1]))
    count, age = len(ended), view.age[ended]

    due = total(np.diff(learner.sources.due(edges, settings.timezone), axis=0))
    missing = due + (rows + due) * learner.shadows.missing_at(at - ends)
    if not learner.stalled(view):
        # Rows are still pouring in, so the usual number says more than the highest event time does.
        usual = partitions.usual[first : first + len(rows)] * learner.sources.level[0]
        missing = np.maximum(missing, usual - rows)
    beyond = learner.shadows.missing_at(age + horizons(age, learner.step)[:, -1])
    missing[:count] = view.gain[ended].max(1) + rows[:count] * beyond

    ready = ends + _usual_wait(learner)
    if count > first_open - first:
        ready[:count] = at + _time_left(learner, age, view.worth[ended])
    ready[: first_open - first] = at
    steps = np.maximum(np.ceil((np.maximum.accumulate(ready) - at) / learner.step), 1)
    ready = at + steps * learner.step
    known = learner.predicting
    return [
        PartitionOutlook(
            int(start),
            int(end),
            round(has),
            round(has + lacks) if known else None,
            # An empty partition that should stay empty is complete.
            (1.0 if has + lacks < 0.5 else has / (has + lacks)) if known else None,
            None if unknown or start < partitions.edges[first_open] else int(time),
        )
        for start, end, has, lacks, time in zip(
            *(column.tolist() for column in (edges[:-1], ends, rows, missing, ready)), strict=True
        )
    ]


def _time_left(learner: Learner, age: Array, worth: Array) -> Array:
    """Under a price, the worth of waiting is taken to fall with age as it does on average."""
    price, delay = learner.rule
    if price is None:
        return delay - age
    ages = DELAYS[::-1]
    ahead = horizons(ages, learner.step)
    missing = learner.shadows.missing_at
    rate = np.minimum.accumulate(((missing(ages)[:, None] - missing(ages[:, None] + ahead)) / ahead).max(1))
    wanted = np.interp(age, ages, rate) * price / np.maximum(worth, price)
    left: Array = ages[np.minimum((-rate).searchsorted(-wanted), len(ages) - 1)] - age
    return left


def _sources(
    learner: Learner, view: View, since: int, settings: Settings, stalled: bool
) -> list[SourceOutlook]:
    sources = learner.sources
    if len(sources.names) == 1:
        return []
    usual = sources.usual_between(since, learner.looked_at, settings.timezone)
    hours_kept = max(0, 2 - (hour_of(learner.looked_at) - hour_of(sources.heard[0])))
    rows, due = sources.hours[:, :hours_kept].sum(1), view.progress.due
    behind = dict.fromkeys(view.progress.behind if stalled else [])
    order = {**behind, **dict.fromkeys(sources.frontier.argsort(kind="stable").tolist())}
    return [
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
