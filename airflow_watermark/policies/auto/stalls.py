"""Tells a stall from a quiet time, by the rows that are due.

A stall stops the stream's clock. Partitions age on that clock, so none is released past it, however long.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from airflow_watermark.model.times import DAY, HOUR
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.sources import CHANCE, MATERIAL, Sources
from airflow_watermark.policies.auto.volume import offsets
from airflow_watermark.store.settings import Settings

#: A source that has had no rows for this long is closed. It may open an hour early, as when clocks change.
_CLOSED, _EARLY = 3 * HOUR, HOUR


class StreamClock(NamedTuple):
    #: Now, or the event time at which a source that owes rows, or is about to, has stopped.
    time: float
    #: For each source, the rows that it usually sends between its highest event time and now.
    due: Array
    #: The sources that owe rows and hold the clock back, slowest first.
    behind: list[int]


def read_clock(
    sources: Sources, now: int, awaited: Collection[str], settings: Settings, *, trust_volume: bool
) -> StreamClock:
    """Without ``trust_volume``, no silence is taken for a quiet time. Nor is a new ``awaited`` source's."""
    due, soon = sources.due([now, now + _EARLY], settings.timezone)
    expected, new = np.zeros((2, len(due)), bool)
    if awaited:
        expected[[sources.index[name] for name in settings.expected_sources if name in sources.index]] = True
        new[[sources.index[name] for name in awaited if name in sources.index]] = True
        new &= (sources.frontier - sources.first < DAY) | (sources.level == 0)
    if not trust_volume:
        new[0] = True

    def stopped_at(due: Array) -> tuple[float, list[int]]:
        silent = new | sources.lagging | (due > sources.limits())
        if not trust_volume:
            silent |= (sources.share > MATERIAL) & (sources.flow.sent[:, 1] > CHANCE) & (due > 3)
        if not len(behind := np.flatnonzero(silent)):
            return now, []
        reached = sources.frontier[behind]
        if trust_volume and now - reached.min() > HOUR:
            reached = np.where(new[behind], reached, _complete_until(sources, behind, settings))
        # A source is named before the table, which only stopped because its sources did.
        order = np.lexsort((behind == 0, reached))
        behind, reached = behind[order], reached[order]
        material = sources.share[behind].cumsum() > MATERIAL
        if trust_volume:
            material &= due[behind].cumsum() > MATERIAL * sources.level[0] * sources.volume.weekly[0] / 168
        if not (holding := material | (expected | new)[behind]).any():
            return now, []
        first = int(holding.argmax())
        return min(now, float(reached[first])), [*behind[first:].tolist(), *behind[:first].tolist()]

    time, behind = stopped_at(due)
    # Only a source that opens with a rush can be missed within the hour.
    if (opening := (now - sources.frontier > _CLOSED) & (soon - due > CHANCE)).any():
        time = min(time, stopped_at(np.where(opening, soon, due))[0])
    return StreamClock(time, due, behind)


def _complete_until(sources: Sources, silent: Array, settings: Settings) -> Array:
    """A source that stopped at a quiet time is complete until shortly before its rows would have resumed."""
    frontier, profile, volume = sources.frontier[silent], sources.profile[silent], sources.volume
    shift = offsets(frontier, settings.timezone)
    had = volume.rows_by(profile, frontier + shift)
    resumes = volume.time_of(profile, had + CHANCE / 2 / np.maximum(sources.level[silent], 1e-6)) - shift
    return np.where(resumes - frontier > _CLOSED, resumes - _EARLY, frontier)
