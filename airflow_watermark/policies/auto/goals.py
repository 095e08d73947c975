"""The ladder of goals that consumers may ask for, and then the table's own: each one's rule and record."""

import msgspec
import numpy as np

from airflow_watermark.model.outlook import GOALS
from airflow_watermark.model.times import DAY, MINUTE
from airflow_watermark.policies.auto.arrays import Array, shifted
from airflow_watermark.policies.auto.candidates import BY_GOAL, CandidateRules
from airflow_watermark.policies.auto.partitions import LONGEST_WAIT

#: It waits this long when it cannot know how late rows come.
LEAST_BLIND_DELAY = 15 * MINUTE

_DAYS = 30


class Goals(msgspec.Struct):
    #: The share of rows that may be late, and a larger one where that cannot be kept.
    budget: Array
    reachable: Array
    #: A price, or else NaN and a delay.
    price: Array
    delay: Array
    #: Today, counted from the epoch.
    day: int
    #: [day, goal and one more], today first: late rows, then all rows; time spent waiting, then all time.
    late: Array
    waited: Array

    @classmethod
    def starting(cls, at: int, own_budget: float) -> "Goals":
        budget = np.array([*(round(1 - goal, 10) for goal in GOALS), own_budget])
        rule = np.full(len(budget), np.nan), np.full(len(budget), float(LEAST_BLIND_DELAY))
        return cls(budget, budget, *rule, at // DAY, *np.zeros((2, _DAYS, len(budget) + 1)))

    def set_own(self, budget: float, candidates: CandidateRules) -> None:
        """The table's goal has changed. It goes on from where the next stricter one on the ladder is."""
        self.budget[-1] = budget
        like = int(min((self.budget[:-1] > budget).sum(), len(GOALS) - 1)) - len(self.budget)
        for record in self.late, self.waited:
            record[:, -2] = record[:, like - 1]
        candidates.late[:, -1], candidates.watermarks[-1] = (
            candidates.late[:, like],
            candidates.watermarks[like],
        )

    def choose(self, candidates: CandidateRules, least: float | None) -> None:
        """``least`` is the shortest delay, while it is still warming up."""
        rows = candidates.review()[BY_GOAL]
        self.reachable = candidates.reachable(self.budget)
        if least is None:
            self.price, self.delay = candidates.choose(self.reachable, rows)
        else:
            # The latest rows have had no time to show themselves, so it allows for more than it has seen.
            seen = candidates.delay_for(self.reachable / 2)
            self.delay = np.clip(1.5 * seen, max(least, LEAST_BLIND_DELAY), LONGEST_WAIT)

    def in_order(self, watermarks: Array) -> Array:
        """No goal waits longer than a stricter one."""
        order = self.budget.argsort()
        watermarks[order] = np.maximum.accumulate(watermarks[order])
        return watermarks

    def count(self, late: Array, rows: float) -> None:
        self.late[0] += np.append(late, rows)

    def wait(self, behind: Array, elapsed: int, at: int) -> None:
        """``behind`` is the length of the partitions that had ended, and that each goal held."""
        for _ in range(min(at // DAY - self.day, _DAYS)):
            self.late, self.waited = shifted(self.late, 0), shifted(self.waited, 0)
        self.day = at // DAY
        self.waited[0] += np.append(behind, 1) * elapsed
