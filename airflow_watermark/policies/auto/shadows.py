"""Runs many rules in shadow, counts what each would have cost, and picks the quickest within the goal.

There are two kinds. One releases a partition when the rows that waiting should bring are worth less than a
price. The other waits a fixed delay, and is there for streams that the predictions do not fit.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from airflow_watermark.model.times import DAY, SECOND
from airflow_watermark.policies.auto.arrays import NEVER, Array
from airflow_watermark.policies.auto.partitions import LONGEST_WAIT

#: In usual partitions per hour of waiting. Both kinds go from the most cautious to the boldest.
PRICES = np.geomspace(1e-7, 30, 128)
DELAYS = np.append(np.geomspace(LONGEST_WAIT, 10 * SECOND, 256), 0)
BY_PRICE, BY_DELAY = slice(0, len(PRICES)), slice(len(PRICES), None)

_HALF_LIFE = 21 * DAY
#: It aims at this much of the budget. Overspending lowers that, and underspending raises it, within limits.
_AIM, _CORRECTION, _LEAST, _MOST = 0.99, 3, 0.5, 1.1
#: Making up for an accident may multiply the wait by this at most.
_DEAREST_AMENDS = 1.25
#: A fixed delay is used when it takes less than this share of the wait.
_QUICKER = 0.98
#: This many periods in a row, each this far over the budget, are a change in the stream and no accident.
_CHANGE_PERIODS, _CHANGE_EXCESS = 5, 1.3


class Rule(NamedTuple):
    """A price, or else a delay."""

    price: float | None
    delay: float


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


class Shadows(msgspec.Struct):
    watermarks: Array
    #: Fading sums for each rule: rows, those of them that came late, and time spent waiting.
    rows: Array
    late: Array
    waited: Array
    #: The same for the watermark that was really published.
    published_rows: float = 0
    published_late: float = 0
    #: Those two at the last fading, and for how many periods between fadings it has been over the budget.
    faded: tuple[float, float] = (0, 0)
    over: int = 0

    @classmethod
    def empty(cls) -> "Shadows":
        count = len(PRICES) + len(DELAYS)
        return cls(np.full(count, NEVER), np.zeros(count), np.zeros(count), np.zeros(count))

    def count(self, high: Array, rows: Array, published: int | None) -> None:
        order = high.argsort()
        high, total = high[order], np.concatenate([[0], rows[order].cumsum()])
        self.late += total[high.searchsorted(self.watermarks)]
        self.rows += total[-1]
        if published is not None:
            self.published_late += float(total[high.searchsorted(published)])
            self.published_rows += float(total[-1])

    def wait(self, boundary: float, elapsed: int) -> None:
        """``boundary`` was the newest for that long."""
        self.waited += np.minimum(np.maximum(boundary - self.watermarks, 0), 2 * LONGEST_WAIT) * elapsed

    def fade(self, elapsed: int, watched: float, budget: float) -> None:
        rows, late = self.published_rows - self.faded[0], self.published_late - self.faded[1]
        if rows * budget >= 3:
            self.over = self.over + 1 if late > _CHANGE_EXCESS * budget * rows else 0
        # The mistakes of the first days, when little had been learned, are soon forgotten.
        kept = 0.5 ** (elapsed / min(max(watched / 2, DAY), _HALF_LIFE))
        for sums in self.rows, self.late, self.waited:
            sums *= 0.7 if self.over >= _CHANGE_PERIODS and rows * budget >= 3 else kept
        self.published_rows *= kept
        self.published_late *= kept
        self.faded = self.published_rows, self.published_late

    def restart(self) -> None:
        """Forget the prices' record, from before there were predictions, and the waits to compare it with."""
        self.rows[BY_PRICE] = self.late[BY_PRICE] = self.waited[:] = 0

    def late_shares(self, kind: slice) -> Array:
        return np.maximum.accumulate(self.late[kind] / np.maximum(self.rows[kind], 1e-9))

    def missing_at(self, age: Array) -> Array:
        """The share of a partition's rows that are usually still to come at each age."""
        share: Array = np.interp(age, DELAYS[::-1], self.late_shares(BY_DELAY)[::-1])
        return share

    def delay_for(self, share: float) -> float:
        return float(DELAYS[max(0, self._boldest(BY_DELAY, share))])

    def _boldest(self, kind: slice, share: float) -> int:
        return int(self.late_shares(kind).searchsorted(share, "right")) - 1

    def choose(self, budget: float) -> Rule:
        """The rule to follow if that share of rows may be late."""
        spent = (self.published_late / budget + 1) / (self.published_rows + 1 / _AIM)
        allowed = budget * min(max(_AIM + _CORRECTION * (_AIM - spent), _LEAST), _MOST)
        price, delay = (self._pick(kind, budget * _AIM, allowed) for kind in (BY_PRICE, BY_DELAY))
        delay = max(delay, 0)
        if price < 0 or self.waited[BY_DELAY][delay] < _QUICKER * self.waited[price]:
            return Rule(None, float(DELAYS[delay]))
        return Rule(float(PRICES[price]), float(DELAYS[delay]))

    def _pick(self, kind: slice, aim: float, allowed: float) -> int:
        """The boldest within ``allowed``, unless that takes far longer than ``aim`` would. -1 for none."""
        if (plain := self._boldest(kind, aim)) < 0:
            return plain
        waited = self.waited[kind]
        affordable = int((waited <= _DEAREST_AMENDS * waited[plain]).argmax())
        return max(self._boldest(kind, allowed), affordable)


def reachable_budget(budget: float, hopeless: float) -> float:
    """``budget``, or a round one that can be kept when that share of rows comes after the longest wait."""
    if hopeless < budget:
        return budget
    unit = 10.0 ** math.floor(math.log10(1.25 * hopeless))
    return min(math.ceil(1.25 * hopeless / unit) * unit, 0.9)
