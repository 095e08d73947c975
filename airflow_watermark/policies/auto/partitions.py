"""The recent partitions, and how each has filled as it aged. Ages are on the stream's clock."""

import math
from datetime import tzinfo

import msgspec
import numpy as np

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.times import DAY, SECOND
from airflow_watermark.policies.auto.arrays import Array, add_rows, keep_rows
from airflow_watermark.policies.auto.volume import WeeklyVolume, offsets

#: No partition waits longer than this for a tail of late rows. An outage has no limit.
LONGEST_WAIT = 3 * DAY

_YOUNGEST, _RATIO = 20 * SECOND, 1.3
_MOST_ENDED, _MOST = 300, 600


def stage_of(age: Array) -> Array:
    """Ages on a log scale, on which each whole number is a stage with a model of its own."""
    stage: Array = np.log1p(np.minimum(age, LONGEST_WAIT) / _YOUNGEST) / math.log(_RATIO)
    return stage


STAGES = int(stage_of(np.array(LONGEST_WAIT))) + 1
STAGE_AGES = (_RATIO ** np.arange(STAGES + 1) - 1) * _YOUNGEST

_COLUMNS = {"rows": 0, "usual": 0, "smooth": 0, "before": 0, "sampled": -1, "holed": 0}


class RecentPartitions(msgspec.Struct):
    #: The boundaries, oldest first: one more than there are partitions.
    edges: Array
    rows: Array
    #: The rows that were expected, by the weekly and by the smooth profile.
    usual: Array
    smooth: Array
    #: [partition, stage]: its rows just before it reached that stage, or so far.
    before: Array
    #: The last stage at which it gave an example to learn from; infinite if some of its rows were missed.
    sampled: Array
    #: Whether it is or was a hole, whose filling says nothing of how late rows come.
    holed: Array

    @classmethod
    def starting(cls, edge: int) -> "RecentPartitions":
        none = np.empty(0)
        before = np.empty((0, STAGES + 1), np.float32)
        return cls(np.array([edge], float), none, none, none, before, none, none.astype(bool))

    @property
    def ends(self) -> Array:
        return self.edges[1:]

    def extend(self, now: int, boundaries: Boundaries, volume: WeeklyVolume) -> None:
        """Add partitions up to the one that ``now`` is in."""
        if now < self.edges[-1]:
            return
        if (earliest := now - _MOST * boundaries.granularity) > self.edges[-1]:
            self._drop(len(self.rows))
            self.edges = np.array([boundaries.floor(earliest)], float)
        ends = list(boundaries.between(int(self.edges[-1]), boundaries.after(now)))
        add_rows(self, _COLUMNS, len(ends))
        self.edges = np.concatenate([self.edges, ends])
        self.usual[-len(ends) :], self.smooth[-len(ends) :] = _expected(
            self.edges[-len(ends) - 1 :], boundaries.zone, volume
        )

    def trim(self, clock: float) -> None:
        too_old, ended = self.ends.searchsorted([clock - LONGEST_WAIT, clock], "right")
        if (count := max(too_old, ended - _MOST_ENDED, len(self.rows) - _MOST)) > 0:
            self._drop(count)

    def _drop(self, count: int) -> None:
        keep_rows(self, ("edges", *_COLUMNS), slice(count, None))

    def find(self, times: Array) -> Array:
        """The partition of each time; -1 for one that is too old."""
        return self.edges.searchsorted(times, "right") - 1

    def floor(self, times: Array) -> Array:
        """The boundary at or before each time. One that is too old stays as it is."""
        return np.minimum(self.edges[np.maximum(self.find(times), 0)], times)

    def tally(self, times: Array, rows: Array) -> Array:
        """The rows for each partition."""
        return np.bincount(self.edges.searchsorted(times, "right"), rows, len(self.edges))[1:]

    def note(self, clock: float) -> None:
        """Record the rows so far against the stages that are still to come."""
        np.copyto(self.before, self.rows[:, None], "same_kind", (clock - self.ends)[:, None] < STAGE_AGES)

    def distrust(self, until: float) -> None:
        """Partitions that began before then may have rows that were not counted."""
        self.sampled[self.edges[:-1] < until] = np.inf


def _expected(edges: Array, zone: tzinfo, volume: WeeklyVolume) -> tuple[Array, Array]:
    starts, lengths = edges[:-1] + offsets(edges[:-1], zone), np.diff(edges)
    within = starts[:, None] + lengths[:, None] * (np.arange(24) + 0.5) / 24
    return volume.rows_between(edges, zone), volume.smooth_rate(within).mean(1) * lengths
