"""Runs many rules side by side, counts what each would have cost, and picks the quickest within a goal.

There are two kinds. One releases a partition when the rows that waiting should bring are worth less than a
price. The other waits a fixed delay, and is there for streams that the predictions do not fit. After them
come the goals, each of which follows the rule that was picked for it.
"""

import math

import msgspec
import numpy as np

from airflow_watermark.model.outlook import GOALS
from airflow_watermark.model.times import DAY, HOUR, SECOND
from airflow_watermark.policies.auto.arrays import NEVER, Array, shifted
from airflow_watermark.policies.auto.partitions import LONGEST_WAIT

#: In usual partitions per hour of waiting. Both kinds go from the most cautious to the boldest.
PRICES = np.geomspace(1e-7, 30, 128)
DELAYS = np.append(np.geomspace(LONGEST_WAIT, 10 * SECOND, 256), 0)
#: The last is the table's own goal.
RULES = len(PRICES) + len(DELAYS) + len(GOALS) + 1
BY_PRICE, BY_DELAY = slice(0, len(PRICES)), slice(len(PRICES), len(PRICES) + len(DELAYS))
BY_GOAL = slice(BY_DELAY.stop, None)

_DAYS, _HALF_LIFE = 42, 21 * DAY
#: It aims at this much of the budget. Overspending lowers that, and underspending raises it, within limits.
_AIM, _CORRECTION, _LEAST, _MOST = 0.99, 3, 0.5, 1.1
#: Making up for overspending may multiply the wait by this at most.
_DEAREST_AMENDS = 1.25
#: A fixed delay is used when it takes less than this share of the wait.
_QUICKER = 0.98
#: The worst two days count as at most this many times the next worst, so one incident teaches nothing.
_WORST = 3
#: Between these relative errors of a price's record, up to this much of it gives way to the predictions.
_SCATTER, _MOST_LUCK = (0.2, 0.35), 0.85
#: They leave out the rows that come beyond their horizons.
_ALLOWANCE = 1.7
#: What goes wrong in each of this many periods is no incident, but how the stream now is.
_LASTING = 5
#: While a delay that used to be enough lastingly spends this many budgets, each period fades the past.
_CHANGED, _KEPT_IN_CHANGE = 1.3, 0.7


def release_by_price(prices: Array, watermarks: Array, ends: Array, worth: Array) -> Array:
    """Each price's new watermark. A partition holds up later ones, so they are weighed together."""
    first = ends.searchsorted(watermarks, "right")
    if (skip := first.min()) == len(ends):
        return watermarks
    first, ends, worth = first - skip, ends[skip:], worth[skip:]
    counts = np.arange(len(ends) + 1)
    gain = prices[:, None] * counts - np.concatenate([[0], worth.cumsum()])
    gain[counts < first[:, None]] = -np.inf
    released: Array = np.maximum(watermarks, np.concatenate([[NEVER], ends])[gain.argmax(1)])
    return released


class CandidateRules(msgspec.Struct):
    watermarks: Array
    #: The time that each has spent waiting, as a fading sum.
    waited: Array
    #: [day, rule], today first: the rows that came late. [day, 2]: all rows, for prices and for the others.
    late: Array
    rows: Array
    #: How much each day still counts.
    weight: Array
    #: [period, rule and one more], the current first: the late rows, and then all rows.
    lately: Array
    #: The share of rows that each is expected to leave late.
    shares: Array
    #: For each price, how far that rests on the predictions rather than on its record.
    luck: Array = msgspec.field(default_factory=lambda: np.zeros(len(PRICES), np.float32))

    @classmethod
    def empty(cls) -> "CandidateRules":
        late, lately = np.zeros((_DAYS, RULES), np.float32), np.zeros((_LASTING + 1, RULES + 1), np.float32)
        none = np.zeros(RULES, np.float32)
        return cls(
            np.full(RULES, NEVER), np.zeros(RULES), late, np.zeros((_DAYS, 2)), np.ones(_DAYS), lately, none
        )

    def count(self, late: Array, rows: float) -> None:
        self.late[0] += late
        self.rows[0] += rows
        self.lately[0] += np.append(late, rows)

    def late_of(self, high: Array, rows: Array) -> Array:
        """The rows of some spans that each rule has left late."""
        order = high.argsort()
        late: Array = np.concatenate([[0], rows[order].cumsum()])[high[order].searchsorted(self.watermarks)]
        return late

    def end_period(self, elapsed: int, watched: float, budget: float) -> float:
        """Returns how much of what was learned still counts: less, if the stream has changed."""
        # The mistakes of the first days, when little had been learned, are soon forgotten.
        kept = 0.5 ** (min(elapsed, DAY) / min(max(watched / 2, DAY), _HALF_LIFE))
        self.weight[1:] *= kept
        self.waited *= kept
        self.lately = shifted(self.lately, 0)
        rows = self.rows[:, 1] @ self.weight
        enough = (self.weight @ self.late[:, BY_DELAY]) <= budget * rows
        changed = (enough & (self._lasting()[BY_DELAY] > _CHANGED * budget)).any()
        self.weight[1:] *= (kept := _KEPT_IN_CHANGE if changed else 1)
        return kept

    def _lasting(self) -> Array:
        """The share of rows that each rule has left late in every one of the last periods."""
        shares: Array = (self.lately[1:, :-1] / np.maximum(self.lately[1:, -1:], 1)).min(0)
        return shares

    def end_day(self) -> None:
        self.late, self.rows, self.weight = (
            shifted(self.late, 0),
            shifted(self.rows, 0),
            shifted(self.weight, 1),
        )

    def restart(self) -> None:
        """Forget the prices' record, from before there were predictions, and the waits to compare it with."""
        self.late[:, BY_PRICE] = self.lately[:, BY_PRICE] = self.rows[:, 0] = self.waited[:] = 0

    def review(self) -> Array:
        """Work out ``shares``. Returns the rows behind each."""
        days = max(np.flatnonzero(self.rows[:, 1]).max(initial=0) + 1, 2)
        weight = self.weight[:days, None]
        late, rows = (
            self.late[:days] * weight,
            (self.rows[:days] * weight)[:, (np.arange(RULES) >= len(PRICES)) * 1],
        )
        all_late, all_rows = late.sum(0), rows.sum(0)
        worst = (late[1:] + late[:-1]).argmax(0) + np.array([[0], [1]]), np.arange(RULES)
        worst_late, worst_rows = late[worst].sum(0), rows[worst].sum(0)
        late[worst] = rows[worst] = 0
        fewest = np.median(self.rows[:days, 1][self.rows[:days, 1] > 0]) / 4 if all_rows.any() else 1
        fewest = min(fewest, self.lately[1:4, -1].sum() or np.inf)
        next_worst = ((late[1:] + late[:-1]) / np.maximum(rows[1:] + rows[:-1], fewest)).max(0)
        all_late -= np.maximum(worst_late - _WORST * next_worst * worst_rows, 0) * (rows.sum(0) >= fewest)
        shares = all_late / np.maximum(all_rows, 1e-9)
        # A record of a few large accidents is mostly luck, so the predictions have their say.
        predicted, late, rows = self._predicted(), late[:, BY_PRICE], rows[:, BY_PRICE]
        scatter = np.linalg.norm(late - rows * late.sum(0) / np.maximum(rows.sum(0), 1), axis=0)
        scatter /= np.maximum(np.maximum(late.sum(0), predicted * rows.sum(0) / 2), 1)
        self.luck = np.interp(scatter, _SCATTER, (0, _MOST_LUCK)).astype(np.float32)
        shares[BY_PRICE] += self.luck * (_ALLOWANCE * predicted - shares[BY_PRICE])
        lasting = self._lasting()
        for kind in BY_PRICE, BY_DELAY:
            shares[kind] = np.maximum.accumulate(np.maximum(shares[kind], lasting[kind]))
        self.shares = shares.astype(np.float32)
        total: Array = all_rows
        return total

    def _predicted(self) -> Array:
        """Each price's late share, if what it saved in waiting has cost rows at that price."""
        waited, some = self.waited[BY_DELAY], len(DELAYS) // 4
        time = max((waited[some] - waited[-1]) / DELAYS[some], 1)
        saved = np.maximum(-np.diff(self.waited[BY_PRICE], prepend=self.waited[0]), 0)
        shares: Array = (PRICES * saved).cumsum() / (time * HOUR)
        return shares

    def missing_at(self, age: Array) -> Array:
        """The share of a partition's rows that are usually still to come at each age."""
        share: Array = np.interp(age, DELAYS[::-1], self.shares[BY_DELAY][::-1])
        return share

    def delay_for(self, share: Array) -> Array:
        delay: Array = DELAYS[np.maximum(self._boldest(BY_DELAY, share), 0)]
        return delay

    def _boldest(self, kind: slice, share: Array) -> Array:
        return self.shares[kind].searchsorted(share, "right") - 1

    def choose(self, budget: Array, rows: Array) -> tuple[Array, Array]:
        """For each goal, a price or else NaN, and a delay."""
        spent = (self.shares[BY_GOAL] * rows / budget + 1) / (rows + 1 / _AIM)
        allowed = budget * np.clip(_AIM + _CORRECTION * (_AIM - spent), _LEAST, _MOST)
        price, delay = (self._pick(kind, budget * _AIM, allowed) for kind in (BY_PRICE, BY_DELAY))
        delay = np.maximum(delay, 0)
        quicker = self.waited[BY_DELAY][delay] < _QUICKER * self.waited[price]
        fixed = (price < 0) | (quicker & (self.luck[price] == 0))
        return np.where(fixed, np.nan, PRICES[price]), DELAYS[delay]

    def _pick(self, kind: slice, aim: Array, allowed: Array) -> Array:
        """The boldest within ``allowed``, unless that takes far longer than ``aim`` would. -1 for none."""
        plain, waited = self._boldest(kind, aim), self.waited[kind]
        affordable = (waited <= _DEAREST_AMENDS * waited[plain, None]).argmax(1)
        return np.where(plain < 0, -1, np.maximum(self._boldest(kind, allowed), affordable))

    def reachable(self, budget: Array) -> Array:
        """``budget``, or a round one that can be kept although some rows come after the longest wait."""
        if not (hopeless := float(self.shares[BY_DELAY][0])):
            return budget
        unit = 10.0 ** math.floor(math.log10(1.25 * hopeless))
        return np.where(hopeless < budget, budget, min(math.ceil(1.25 * hopeless / unit) * unit, 0.9))
