"""What a series of releases cost: in late rows, and in waiting."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import sub, truediv

from airflow_watermark.model.times import DAY
from airflow_watermark.tools.backtest.trace import Trace

#: The history's last partitions are left out until all but this share of rows would have landed,
_UNSETTLED = 0.0001
#: or at most this share of the history.
_MOST_SETTLING = 0.1
_FEWEST_BLOCKS = 8


@dataclass(frozen=True, slots=True)
class Score:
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


@dataclass(frozen=True, slots=True)
class Goal:
    #: The share of all rows that may be late.
    late: float
    #: The same for each single partition.
    worst: float = 1.0

    def met_by(self, score: Score, *, errors: float = 0) -> bool:
        """``errors`` asks for a margin of that many standard errors."""
        return score.late + errors * score.late_error <= self.late and score.worst <= self.worst


class Partitions:
    """Those that a history shows whole, and when their rows landed.

    One that began before the first commit may have had rows in commits that are gone. One that ended
    just before the last may have late rows still to come, which would flatter a hasty setting.
    """

    def __init__(self, trace: Trace) -> None:
        boundaries = trace.settings.boundaries
        first = boundaries.ceil(max(trace.times[0], trace.settings.valid_from or trace.times[0]))
        edges = [first, *boundaries.between(first, trace.times[-1])]
        landed: dict[int, list[tuple[int, int]]] = {start: [] for start in edges[:-1]}
        #: Rows that are dated before the first partition.
        self.older_rows = 0
        for time, landing in zip(trace.times, trace.landings, strict=True):
            for start, rows in () if landing.rewrite else landing.rows.items():
                if start in landed:
                    landed[start].append((time, rows))
                elif start < first:
                    self.older_rows += rows
        span = trace.times[-1] - trace.times[0]
        settling = min(_settling_time(edges, landed), int(span * _MOST_SETTLING))
        self.ends = [end for end in edges[1:] if end <= trace.times[-1] - settling]
        self.starts = edges[: len(self.ends)]
        #: For each partition: the times of its commits, and the rows to come before each and after the last.
        self.landed_at = [[time for time, _ in landed[start]] for start in self.starts]
        self.to_come = [
            list(accumulate((rows for _, rows in reversed(landed[start])), initial=0))[::-1]
            for start in self.starts
        ]
        self._rows = [to_come[0] for to_come in self.to_come]
        self._divisors = [rows or 1 for rows in self._rows]
        self._last_run = trace.runs[-1]

    def __len__(self) -> int:
        return len(self.ends)

    def score(self, released: Sequence[int], part: slice = slice(None)) -> Score:
        """``released`` has each partition's release time, as far as there is one. ``part`` is not empty."""
        ends, rows, times = self.ends[part], self._rows[part], released[part]
        late = [
            to_come[bisect_right(landed_at, time)]
            for time, landed_at, to_come in zip(times, self.landed_at[part], self.to_come[part], strict=False)
        ]
        held = len(ends) - len(times)
        late += [0] * held
        waits = sorted(map(sub, [*times, *[self._last_run] * held], ends))
        shares = list(map(truediv, late, self._divisors[part]))
        worst = max(shares)
        return Score(
            partitions=len(ends),
            rows=sum(rows),
            late_rows=sum(late),
            late_error=_standard_error(late, rows, bisect_left(ends, ends[0] + DAY)),
            worst=worst,
            worst_start=self.starts[part][shares.index(worst)] if worst else None,
            mean_wait=sum(waits) / len(waits),
            p95_wait=waits[math.ceil(0.95 * len(waits)) - 1],
            unreleased=held,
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
