"""Finds a source that has stalled unseen, by the step that it leaves in the table's rows over event time.

Volume drifts, but seldom falls at a stroke. The step fills in as the source catches up.
"""

import msgspec
import numpy as np

from airflow_watermark.model.times import MINUTE
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.rhythm import Rhythm

_SLICE, _SLICES = 5 * MINUTE, 72
#: The slices that are compared on each side of a step, and how much volume drifts between the two.
_SIDE, _DRIFT = 6, 0.025
#: The odds of a stall beginning in any one slice, for a sceptic and for a worrier.
_ODDS = np.array([[0.001], [0.02]])
#: In slices. The longer ago a step was, the less likely it is a stall that still lasts.
_USUAL_STALL = 12
_EDGES = np.arange(-_SLICES, 1) * float(_SLICE)


class Dips(msgspec.Struct):
    #: The last six hours in slices, up to ``end``: their rows, and what the smooth profile expects.
    end: int
    rows: Array
    usual: Array

    @classmethod
    def empty(cls) -> "Dips":
        return cls(0, np.zeros(_SLICES), np.zeros(_SLICES))

    def extend(self, now: int, offset: int, rhythm: Rhythm) -> None:
        if now > self.end:
            end = now + -now % _SLICE
            new, self.end = min((end - self.end) // _SLICE, _SLICES), end
            usual = rhythm.smooth_rate(_EDGES[-new:] + (end + offset - _SLICE / 2)) * _SLICE
            self.rows = np.concatenate([self.rows[new:], np.zeros(new)])
            self.usual = np.concatenate([self.usual[new:], usual])

    def add(self, low: Array, high: Array, rows: Array) -> None:
        passed = (_EDGES + self.end - low[:, None]) / (high + 1 - low)[:, None]
        so_far = rows @ np.minimum(np.maximum(passed, 0), 1)
        self.rows += so_far[1:] - so_far[:-1]

    def missing(self, edges: Array, clock: float) -> Array:
        """[odds, partition]: the rows that such a stall should be keeping back."""
        times = _EDGES + self.end
        count = int(times.searchsorted(clock, "right")) - 1
        if count <= _SIDE:
            return np.zeros((len(_ODDS), len(edges) - 1))
        sums = np.zeros((2, count + 1))
        sums[:, 1:] = self.rows[:count].cumsum(), self.usual[:count].cumsum()
        step = np.arange(_SIDE, count)
        here = sums[:, _SIDE:count]
        before, usual_before = here - sums[:, : count - _SIDE] + 1
        after, usual_after = sums[:, np.minimum(step + _SIDE, count)] - here + 1
        since, usual_since = sums[:, -1:] - here + 1
        pace = before / usual_before
        depth = np.maximum(1 - after / (pace * usual_after), 1e-9)
        surprise = depth**2 / (1 / before + 1 / (pace * usual_after) + _DRIFT**2)
        # A stall lasts until now. A dip that was made up for is over.
        lasting = np.minimum(np.maximum(2 * (1 - since / (pace * usual_since)) / depth, 0), 1)
        odds = _ODDS * (
            np.expm1(np.minimum(surprise, 60) / 2) * lasting * np.exp((step - count) / _USUAL_STALL)
        )
        share = (odds * (depth * pace)).cumsum(1) / (1 + odds.sum(1, keepdims=True))
        lost = (share * self.usual[_SIDE:count]).cumsum(1)
        by_edge = np.array([np.interp(edges, times[_SIDE + 1 : count + 1], each) for each in lost])
        rows: Array = by_edge[:, 1:] - by_edge[:, :-1]
        return rows
