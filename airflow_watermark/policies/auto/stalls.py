"""Tells a stall from a quiet time, by the rows that are due.

A stall stops the stream's clock. Partitions age on that clock, so none is released past it, however long.
"""

import math
from typing import NamedTuple

import numpy as np

from airflow_watermark.model.times import HOUR
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.rhythm import offsets
from airflow_watermark.policies.auto.sources import CHANCE, MATERIAL, Sources
from airflow_watermark.store.settings import Settings


class Progress(NamedTuple):
    #: The stream's clock: now, or the event time at which a source that owes rows has stopped.
    clock: float
    #: For each source, the rows that it usually sends between its highest event time and now.
    due: Array
    #: The sources that hold the clock back, slowest first.
    behind: list[int]


def progress(sources: Sources, due: Array, now: int, settings: Settings, *, trust_rhythm: bool) -> Progress:
    """Without ``trust_rhythm``, no silence is taken for a quiet time."""
    silent = _silent(sources, due)
    if not trust_rhythm:
        silent[0] = True
        silent |= (sources.share > MATERIAL) & (sources.sent > CHANCE) & (due > 3)
    if not silent.any():
        return Progress(now, due, [])
    behind = np.flatnonzero(silent)
    reached = _complete_until(sources, behind, settings) if trust_rhythm else sources.frontier[behind]
    # A source is named before the table, which only stopped because its sources did.
    order = np.lexsort((behind == 0, reached))
    behind, reached = behind[order], reached[order]
    holding = np.array([sources.names[index] in settings.expected_sources for index in behind])
    material = sources.share[behind].cumsum() > MATERIAL
    if trust_rhythm:
        holding |= material & (
            due[behind].cumsum() > MATERIAL * sources.level[0] * sources.rhythm.weekly[0] / 168
        )
    else:
        holding |= material | (behind == 0)
    if not holding.any():
        return Progress(now, due, [])
    first = holding.argmax()
    return Progress(min(now, float(reached[first])), due, np.roll(behind, -first).tolist())


def _silent(sources: Sources, due: Array) -> Array:
    """Those that owe more than chance or habit explains: each alone, or many thin ones together."""
    alone: Array = due > sources.limits()
    excess = (due - np.maximum(sources.tolerance / 2, math.log(len(due)))) * ~alone
    excess[0] = 0
    return alone | (excess > 0) if excess[excess > 0].sum() > CHANCE else alone


def _complete_until(sources: Sources, silent: Array, settings: Settings) -> Array:
    """A source that stopped at a quiet time is complete until shortly before its rows would have resumed."""
    frontier, profile, rhythm = sources.frontier[silent], sources.profile[silent], sources.rhythm
    shift = offsets(frontier, settings.timezone)
    had = rhythm.rows_by(profile, frontier + shift)
    resumes = rhythm.time_of(profile, had + CHANCE / 2 / sources.level[silent]) - shift
    return np.where(resumes - frontier > 3 * HOUR, resumes - 2 * HOUR, frontier)
