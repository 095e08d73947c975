"""Finds a source that has stalled unseen, by the step that it leaves in the table's rows over event time.

Volume drifts, but seldom falls at a stroke. The step fills in as the source catches up.
"""

import msgspec
import numpy as np

from airflow_watermark.model.times import MINUTE
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.volume import WeeklyVolume

_SLICE, _SLICES = 5 * MINUTE, 72
_EDGES = np.arange(-_SLICES, 1) * float(_SLICE)
#: How many slices are searched, and how the logarithm of their volume drifts, about an unknown level.
_SEARCHED = 48
_APART = abs(np.arange(_SEARCHED)[:, None] - np.arange(_SEARCHED))
_DRIFT = 1 + 0.1**2 * np.exp(-_APART / 60)
#: The shares of the table that a source may have.
_SHARES = np.array([0.05, 0.09, 0.14, 0.2, 0.3])
_DEPTHS = -np.log1p(-_SHARES)[:, None]
#: The odds of a stall beginning in any one slice, for a sceptic and for a worrier.
_ODDS = np.array([[0.002], [0.02]]) / len(_SHARES)
#: In slices. The longer ago a step was, the less likely it is a stall that still lasts.
_USUAL_STALL = 10


class HiddenStalls(msgspec.Struct):
    #: The last six hours in slices, up to ``end``: their rows, and what the smooth profile expects.
    end: int
    rows: Array
    usual: Array

    @classmethod
    def empty(cls) -> "HiddenStalls":
        return cls(0, np.zeros(_SLICES), np.zeros(_SLICES))

    def extend(self, now: int, offset: int, volume: WeeklyVolume) -> None:
        if now > self.end:
            end = now + -now % _SLICE
            new, self.end = min((end - self.end) // _SLICE, _SLICES), end
            usual = volume.smooth_rate(_EDGES[-new:] + (end + offset - _SLICE / 2)) * _SLICE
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
        if count < _USUAL_STALL:
            return np.zeros((len(_ODDS), len(edges) - 1))
        first = max(count - _SEARCHED, 0)
        rows, usual, count = self.rows[first:count], self.usual[first:count] + 1, count - first
        # Generalised least squares gives the likelihood of a step of each depth at each slice.
        steps = np.tri(count)
        weights = np.linalg.solve(_DRIFT[:count, :count] + np.diag(1 / usual), steps)
        fall, precision = -np.log((rows + 1) / usual) @ weights, (steps * weights).sum(0)
        age = (count - np.arange(count)) / _USUAL_STALL
        likely = np.exp(np.minimum(_DEPTHS * fall - _DEPTHS**2 * precision / 2, 50) - age)
        share = _ODDS * (_SHARES / (1 - _SHARES) @ likely).cumsum() / (1 + _ODDS * likely.sum())
        lost = (share * rows).cumsum(1)
        by_edge = np.array([np.interp(edges, times[first + 1 :][:count], each) for each in lost])
        return np.diff(by_edge)
