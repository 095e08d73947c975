"""What a series of releases cost: in late rows, and in waiting."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import sub

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.commits import Span
from airflow_watermark.model.times import DAY, MINUTE, PLACEHOLDER_BEFORE

#: The history's last partitions are left out until all but this share of rows would have landed,
_UNSETTLED = 0.0001
#: or at most this share of the history.
_MOST_SETTLING = 0.1
_FEWEST_BLOCKS = 8


@dataclass(frozen=True, slots=True)
class ReleaseScore:
    partitions: int
    rows: int
    late_rows: int
    #: The standard error of ``late``, from how it varies between days.
    late_error: float
    #: The largest share of one partition's rows that were late, and that partition's start.
    worst: float
    worst_start: int | None
    #: In ms from a partition's end, over all partitions, empty ones too: a Dag waits for those as well.
    mean_wait: float
    p95_wait: int
    #: Still held when the history ends. Each has waited until then, and has no late rows.
    unreleased: int

    @property
    def late(self) -> float:
        return self.late_rows / self.rows if self.rows else 0.0

    @property
    def is_mostly_held(self) -> bool:
        return self.unreleased >= self.partitions / 2


@dataclass(frozen=True, slots=True)
class BacktestGoal:
    #: The share of all rows that may be late.
    late: float
    #: The same for each single partition.
    worst: float = 1.0

    def met_by(self, score: ReleaseScore, *, errors: float = 0) -> bool:
        """``errors`` asks for a margin of that many standard errors."""
        return score.late + errors * score.late_error <= self.late and score.worst <= self.worst


class LandedPartitions:
    """Those that a history shows whole, and when their rows landed.

    One that began before the first commit may have had rows in commits that are gone. One that ended
    just before the last may have late rows still to come, which would flatter a hasty setting.
    """

    def __init__(
        self, commits: Sequence[tuple[int, Sequence[Span]]], boundaries: Boundaries, start: int
    ) -> None:
        """``commits`` has each one's time and new rows, in order. No partition begins before ``start``."""
        began, self._ended = commits[0][0], commits[-1][0]
        first = boundaries.ceil(max(began, start))
        edges = [first, *boundaries.between(first, self._ended)]
        landed: dict[int, list[tuple[int, int]]] = {start: [] for start in edges[:-1]}
        #: Rows that are dated before the first partition.
        self.older_rows = 0
        for time, spans in commits:
            for span in spans:
                if PLACEHOLDER_BEFORE <= span.low < first:
                    self.older_rows += span.rows
                elif first <= span.low < edges[-1]:
                    landed[boundaries.floor(span.low)].append((time, span.rows))
        settling = min(_settling_time(edges, landed), int((self._ended - began) * _MOST_SETTLING))
        self.ends = [end for end in edges[1:] if end <= self._ended - settling]
        self.starts = edges[: len(self.ends)]
        #: For each partition: the times of its commits, and the rows to come before each and after the last.
        self._landed_at = [[time for time, _ in landed[start]] for start in self.starts]
        self._to_come = [
            list(accumulate((rows for _, rows in reversed(landed[start])), initial=0))[::-1]
            for start in self.starts
        ]
        self.rows = [to_come[0] for to_come in self._to_come]

    def __len__(self) -> int:
        return len(self.ends)

    def after_delay(self, delay: int) -> dict[int, int]:
        """The releases of a Dag that has no watermark, and runs this long after each partition ends."""
        return {start: end + delay for start, end in zip(self.starts, self.ends, strict=True)}

    def best_fixed_delay(self, goal: BacktestGoal, part: slice = slice(None)) -> int:
        """The shortest, to the minute, that hindsight shows to meet the goal."""
        delays = range(0, self._ended - self.starts[0] + MINUTE, MINUTE)
        return delays[
            bisect_left(
                delays, True, key=lambda delay: goal.met_by(self.score(self.after_delay(delay), part))
            )
        ]

    def score(self, released: Mapping[int, int], part: slice = slice(None)) -> ReleaseScore:
        """``released`` has the time of each release, by the partition's start. ``part`` is not empty."""
        starts, ends, rows = self.starts[part], self.ends[part], self.rows[part]
        times = [released.get(start, self._ended) for start in starts]
        late = [
            to_come[bisect_right(landed_at, time)]
            for time, landed_at, to_come in zip(
                times, self._landed_at[part], self._to_come[part], strict=True
            )
        ]
        waits = sorted(map(sub, times, ends))
        shares = [missed / (total or 1) for missed, total in zip(late, rows, strict=True)]
        worst = max(shares)
        return ReleaseScore(
            partitions=len(ends),
            rows=sum(rows),
            late_rows=sum(late),
            late_error=_standard_error(late, rows, bisect_left(ends, ends[0] + DAY)),
            worst=worst,
            worst_start=starts[shares.index(worst)] if worst else None,
            mean_wait=sum(waits) / len(waits),
            p95_wait=waits[math.ceil(0.95 * len(waits)) - 1],
            unreleased=sum(start not in released for start in starts),
        )


def _settling_time(edges: Sequence[int], landed: dict[int, list[tuple[int, int]]]) -> int:
    overdue = Counter[int]()
    for start, end in pairwise(edges):
        for time, rows in landed[start]:
            overdue[max(0, time - end)] += rows
    spare = overdue.total() * _UNSETTLED
    for lateness in sorted(overdue, reverse=True):
        if (spare := spare - overdue[lateness]) < 0:
            return lateness
    return 0


def _standard_error(late: Sequence[int], rows: Sequence[int], per_day: int) -> float:
    """By blocks, since one stall or storm makes many rows late together."""
    size = max(1, min(per_day, len(rows) // _FEWEST_BLOCKS))
    starts, total = range(0, len(rows), size), sum(rows)
    if len(starts) < 2 or not total:
        return 0.0
    share = sum(late) / total
    squares = sum([(sum(late[n : n + size]) - share * sum(rows[n : n + size])) ** 2 for n in starts])
    return math.sqrt(squares * len(starts) / (len(starts) - 1)) / total
