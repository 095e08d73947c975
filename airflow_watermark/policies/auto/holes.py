"""Holes: partitions that a dip has left far short. Each is held alone, until it fills or patience ends."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.outlook import Hole
from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.policies.auto.arrays import Array, add_rows, empty_columns, keep_rows

#: Accounts are kept for the table, in lane 0, and for its sources, which share the other lanes.
LANES = 33
#: A partition is far short once it is owed this share of its usual rows, or of an hour's if it is longer.
FAR_SHORT = 0.03

#: A hole that looks full is watched this long, or for twice any pause in its filling up to this.
_SETTLING, _LONGEST_PAUSE = 15 * MINUTE, 90 * MINUTE
#: A hole that is this many deviations short has not filled.
_UNFILLED = 4
_MOST = 128
_COLUMNS = dict.fromkeys(
    ("start", "end", "size", "rows", "missing", "owed", "due", "open", "passed", "gained", "waited"), 0
)
_JOINED_BY: dict[str, np.ufunc] = {
    **dict.fromkeys(("start", "open", "passed", "waited"), np.minimum),
    **dict.fromkeys(("end", "size"), np.maximum),
}


class Holes(msgspec.Struct):
    """An account of each recent partition and each hole, oldest first. Past a limit, some are joined."""

    start: Array
    end: Array
    #: Its usual rows, for an hour at most, and the rows that it has.
    size: Array
    rows: Array
    #: [account, lane]: the rows that it still lacks, that it was owed at most, and that were due in dips.
    missing: Array
    owed: Array
    due: Array
    #: Whether it is a hole, and [account, rule]: which rules had released it before that was known.
    open: Array
    passed: Array
    #: Its rows and its patience since it was last seen to be filling.
    gained: Array
    waited: Array
    #: The last that were released, each with whether that was for want of patience.
    closed: list[tuple[Hole, bool]] = []
    #: When a hole was last seen to be filling, and the longest pause in that.
    filled_at: int | None = None
    pause: int = 0

    @classmethod
    def empty(cls, rules: int) -> "Holes":
        by_lane = dict.fromkeys(("missing", "owed", "due"), LANES)
        types = {"open": "?", "passed": "?", **dict.fromkeys(by_lane, "f4")}
        return cls(**empty_columns(_COLUMNS, {"passed": rules, **by_lane}, types))

    def extend(self, now: int, boundaries: Boundaries, usual: Callable[[Array], Array]) -> None:
        """Open accounts up to that of ``now``. ``usual`` gives the usual rows between times."""
        last = int(self.end[-1]) if len(self.end) else boundaries.floor(now)
        if now >= last:
            stride = max(min(boundaries.granularity, HOUR), (now - last) // _MOST)
            times = (*range(last, now, stride), now)
            edges = np.array(sorted({*map(boundaries.floor, times), boundaries.after(now)}), float)
            self._add(edges, usual(edges))

    def _add(self, edges: Array, usual: Array) -> None:
        add_rows(self, _COLUMNS, count := len(usual))
        self.start[-count:], self.end[-count:] = edges[:-1], edges[1:]
        self.size[-count:] = np.maximum(usual * np.minimum(HOUR / np.diff(edges), 1), 1)

    def find(self, times: Array) -> Array:
        """The account of each time, or -1."""
        index = np.minimum(self.end.searchsorted(times, "right"), len(self.end) - 1)
        return np.where((self.start[index] <= times) & (times < self.end[index]), index, -1)

    def cover(self, times: Array) -> Array:
        if not self.open.any():
            return np.zeros(len(times), bool)
        covered: Array = np.append(self.open, False)[self.find(times)]
        return covered

    def count(self, high: Array, lane: Array, rows: Array) -> Array:
        """Take in spans. Returns, for each rule, their rows in holes that it had released too soon."""
        cells = np.bincount((self.find(high) + 1) * LANES + lane, rows, (len(self.end) + 1) * LANES)
        gained = cells.reshape(-1, LANES)[1:]
        gained[:, 0] = gained.sum(1)
        self.missing -= gained
        self.rows += gained[:, 0]
        self.gained += gained[:, 0]
        late: Array = gained[self.open, 0] @ self.passed[self.open]
        return late

    def expect(self, shares: Array, lane: Array, rows: Array, due: Array | None = None) -> None:
        """Spread each source's ``rows`` over the last accounts by ``shares``. With ``due``, they are owed."""
        last, lanes = slice(len(self.end) - len(shares), None), lane[:, None] == np.arange(LANES)
        spread = (shares * rows) @ lanes
        self.missing[last] += spread
        if due is not None:
            self.owed[last] += spread
            self.due[last] += (shares * due) @ lanes
        self.gained[last] -= spread[:, 0]  # Rows that come as expected do not fill a hole.
        np.maximum(self.gained, 0, out=self.gained)

    def open_new(self, watermarks: Array) -> Array:
        """Returns the accounts that have just become holes."""
        # A long step's debt is spread over all of its partitions, also those that have their rows.
        owed, missing = _in_all(self.owed), _in_all(self.missing * (self.owed > 0))
        owed *= missing > np.minimum(0.3 * owed, 0.1 * _in_all(self.due))
        new = np.flatnonzero(~self.open & (owed > np.maximum(FAR_SHORT * self.size, 3)))
        self.open[new], self.gained[new], self.waited[new] = True, 0, 0
        self.passed[new] = watermarks >= self.end[new, None]
        return new

    def adopt(self, holes: Sequence[Hole]) -> bool:
        """Hold those that another learner found, with all patience to come. Returns whether any was new."""
        adopted = False
        for hole in holes:
            times = (hole.start, hole.end - 1)
            closed = [any(each.start <= time < each.end for each, _ in self.closed) for time in times]
            if (self.cover(np.array(times)) | closed).all():
                continue
            overlapping = (self.start < hole.end) & (self.end > hole.start)
            start, end = (
                self.start[overlapping].min(initial=hole.start),
                self.end[overlapping].max(initial=hole.end),
            )
            rows = max(self.rows[overlapping].sum(), hole.rows)
            keep_rows(self, _COLUMNS, ~overlapping)
            self._add(np.array([start, end]), np.array([hole.usual]))
            self.open[-1], self.rows[-1], self.missing[-1, 0] = True, rows, hole.usual - rows
            self.owed[-1, 0], self.due[-1, 0] = max(hole.usual - hole.rows, 1), hole.usual
            keep_rows(self, _COLUMNS, self.start.argsort())
            adopted = True
        return adopted

    def lack(self, error: float) -> Array:
        """For each hole: 0 if it is full, up to 1 if it surely is not. Its worst lane decides."""
        missing, owed, due = (
            np.column_stack([kept, (kept * (self.owed[self.open] > 0))[:, 1:].sum(1)])
            for kept in (self.missing[self.open], self.owed[self.open], self.due[self.open])
        )
        deviation = np.sqrt((error * due) ** 2 + 2 * due)
        # One for which no rows have come gets less benefit of the doubt.
        least = np.where(missing > 0.85 * owed, 0.3, 0.5) * _UNFILLED * deviation
        sure = np.minimum(np.clip(0.8 * owed, least, _UNFILLED * deviation), 0.5 * due)
        sure = np.maximum(sure, 4 * np.sqrt(due))
        material = owed > FAR_SHORT / 2 * self.size[self.open, None]
        lack: Array = np.clip(missing * material / np.maximum(sure, 1e-9), 0, 1).max(1)
        return lack

    def unfilled(self) -> Array:
        """For each hole, the share of what it was owed that has not come."""
        missing, owed = _in_all(self.missing * (self.owed > 0))[self.open], _in_all(self.owed)[self.open]
        share: Array = np.clip(missing / owed, 0, 1)
        return share

    def time_left(self, error: float, step: int, patience: int) -> Array:
        """For each hole. The more that it lacks, the longer it must go without filling."""
        settling = max(_SETTLING, 2 * step, 2 * self.pause)
        left: Array = (
            np.minimum(settling + patience * self.lack(error) ** 3, patience) - self.waited[self.open]
        )
        return left

    def wait(self, at: int, elapsed: int, clock: float) -> None:
        """Let patience run, or start it again for a hole that is filling and for all later ones."""
        enough = np.maximum(0.05 * _in_all(self.owed), np.maximum(0.02 * self.size, 3))
        filling = self.open & (self.gained > enough)
        if filling.any():
            pause, self.filled_at = at - (self.filled_at or at), at
            self.pause = max(self.pause, pause * (pause <= _LONGEST_PAUSE))
        self.waited += np.clip(clock - self.end, 0, elapsed)
        self.waited[filling.cumsum() > 0] = self.gained[filling] = 0

    def draining(self, at: int) -> bool | None:
        """Whether a backlog is coming in; None if none has."""
        return None if self.filled_at is None else at - self.filled_at <= max(_SETTLING, 2 * self.pause)

    def close(self, done: Array) -> bool:
        """Release the holes that are ``done``. Returns whether any did not fill."""
        unfilled = self.unfilled() > 0.5
        ended = zip(self.listed(), done, unfilled.tolist(), strict=True)
        self.closed = [*self.closed, *((hole, short) for hole, over, short in ended if over)][-_MOST:]
        which = np.flatnonzero(self.open)[done]
        self.open[which], self.owed[which], self.due[which] = False, 0, 0
        if not self.open.any():
            self.filled_at, self.pause = None, 0
        return bool(unfilled[done].any())

    def listed(self) -> list[Hole]:
        rows, owing = self.rows[self.open], self.owed[self.open] > 0
        missing = self.missing[self.open] * owing
        by_table, by_source = missing[:, 0], missing[:, 1:].sum(1)
        both = owing[:, 0] & owing[:, 1:].any(1)
        usual = rows + np.where(both, np.maximum(by_table, by_source), by_table + by_source)
        figures = np.array([self.start[self.open], self.end[self.open], rows, usual]).round().astype(np.int64)
        return [Hole(*each) for each in figures.T.tolist()]

    def trim(self, before: float) -> None:
        if not (kept := self.open | (self.end > before)).all():
            kept[-1] = True
            keep_rows(self, _COLUMNS, kept)
        if len(self.end) > 2 * _MOST:
            self._merge()

    def _merge(self) -> None:
        """Join pairs of older neighbours."""
        joins = (self.start[1:] == self.end[:-1]) & (self.open[1:] == self.open[:-1])
        joins[1::2] = joins[-_MOST // 2 :] = False
        firsts = np.flatnonzero(np.append(True, ~joins))
        for name in _COLUMNS:
            setattr(self, name, _JOINED_BY.get(name, np.add).reduceat(getattr(self, name), firsts))


def _in_all(by_lane: Array) -> Array:
    """The table's own lane counts the same rows as those of its sources."""
    rows: Array = np.maximum(by_lane[:, 0], by_lane[:, 1:].sum(1))
    return rows
