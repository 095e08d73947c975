"""How many rows usually come in each hour of the week, for the table and for its first sources.

Times here are on the wall clock of the table's zone. Profile 0 is the table's.
"""

from datetime import UTC, tzinfo
from functools import cached_property

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from airflow_watermark.model.times import DAY, HOUR, offset_at
from airflow_watermark.policies.auto.arrays import Array, add_rows, keep_rows, mean_of_known, median_of_known

MAX_PROFILES = 25

_HOURS = 168
_WEEKS = 4
_KEPT = _WEEKS * _HOURS
#: The epoch, and so a week here, begins on a Thursday.
_WEEKEND = np.isin(np.arange(_HOURS) // 24, (2, 3))
_COMPARED = 12
_BEYOND_CHANCE = 12
_COLUMNS = {
    **dict.fromkeys(("rows", "first", "last", "head"), np.nan),
    "usual": 1,
    "usual_first": 0,
    "usual_last": 1,
}


class WeeklyVolume(msgspec.Struct, dict=True):
    #: [profile, hour modulo four weeks]: the rows, NaN if unknown, and where in it they began and ended.
    rows: Array
    first: Array
    last: Array
    #: The hour of each profile's newest row. Later hours are not known to be empty, so an outage of any
    #: length teaches nothing.
    head: Array
    #: [profile, hour of the week]: what is usual for the three above.
    usual: Array
    usual_first: Array
    usual_last: Array
    #: The table's mean day, scaled to each day of the week. It is less noisy than ``usual``.
    smooth: Array
    #: Whether a whole day is known, and a whole week.
    fitted: bool = False
    knows_week: bool = False

    @classmethod
    def empty(cls) -> "WeeklyVolume":
        kept, week = np.empty((0, _KEPT), np.float32), np.empty((0, _HOURS), np.float32)
        offsets = kept.astype(np.float16)
        volume = cls(kept, offsets, offsets, np.empty(0), week, week, week, np.ones(_HOURS))
        volume.add_profile()
        return volume

    def add_profile(self) -> int:
        add_rows(self, _COLUMNS, 1)
        self.__dict__.pop("_curve", None)
        return len(self.head) - 1

    def keep(self, profiles: Array) -> None:
        keep_rows(self, _COLUMNS, profiles)
        self.__dict__.pop("_curve", None)

    def record(self, profile: Array, low: Array, high: Array, rows: Array) -> None:
        """Count spans, each spread evenly over the hours that it covers."""
        low, high = low / HOUR, (high + 1) / HOUR
        hour = np.floor(low)
        if (hours := (np.ceil(high) - hour).astype(int)).max() > 1:
            span = np.repeat(np.arange(len(hours)), hours)
            hour = hour[span] + np.arange(len(span)) - (np.cumsum(hours) - hours)[span]
            profile, rate = profile[span], (rows / (high - low))[span]
            low, high = np.maximum(low[span], hour), np.minimum(high[span], hour + 1)
            rows = rate * (high - low)
        for index in np.unique(profile[~(hour <= self.head[profile])]):
            own = hour[profile == index]
            if np.isnan(self.head[index]):
                self.head[index] = own.min()  # It may have been joined midway, so that hour stays unknown.
            elif own.min() - self.head[index] > _HOURS and (self.rows[index] > 0).sum() >= 24:
                self._clear(index, own.min(), np.nan)  # A shutdown says nothing of a usual week.
            self._clear(index, own.max(), 0)
        kept = hour > self.head[profile] - _KEPT
        where = profile[kept], (hour[kept] % _KEPT).astype(int)
        np.add.at(self.rows, where, rows[kept])
        np.fmin.at(self.first, where, (low - hour)[kept])
        np.fmax.at(self.last, where, (high - hour)[kept])

    def _clear(self, profile: int, hour: float, rows: float) -> None:
        slots = np.arange(int(max(self.head[profile], hour - _KEPT)) + 1, int(hour) + 1) % _KEPT
        self.rows[profile, slots] = rows
        self.first[profile, slots] = self.last[profile, slots] = np.nan
        self.head[profile] = hour

    def skip(self, until: float) -> None:
        """Rows up to then may have been missed."""
        for profile in np.flatnonzero(self.head <= until // HOUR):
            self.rows[profile, int(self.head[profile]) % _KEPT] = np.nan
            self._clear(int(profile), until // HOUR, np.nan)

    def _follow_clock_change(self) -> None:
        """Move the past by an hour if the last hours clearly fit that better, as after a clock change."""
        profiles = np.arange(len(self.head))[:, None]
        hours = np.nan_to_num(self.head).astype(int)[:, None] + np.arange(-_COMPARED - 1, 1)
        now = self.rows[profiles, hours[:, 1:-1] % _KEPT]
        weeks_ago = hours[..., None] - _HOURS * np.arange(1, _WEEKS)
        past = median_of_known(self.rows[profiles[..., None], weeks_ago % _KEPT])
        later, same, earlier = (((now - past[:, n : n + _COMPARED]) ** 2).sum(1) for n in range(3))
        clear = (np.minimum(later, earlier) < same / 5) & (same > np.maximum(past.max(1) / 2, 25) ** 2)
        for profile in np.flatnonzero(clear):
            old = (hours[profile, -1] + np.arange(1, _KEPT - _COMPARED)) % _KEPT
            for kept in self.rows, self.first, self.last:
                kept[profile, old] = np.roll(
                    kept[profile, old], 1 if later[profile] < earlier[profile] else -1
                )

    def _closing_hours(self, rows: Array) -> Array:
        """[profile, hour of the day]: where rows often stop early for the night, so that none are due."""
        # An hour of the week that was seen only once is its own median, so it is compared with other days.
        once = _weeks_seen(rows) < 2
        usual, usual_last = (
            np.tile(np.where(once, np.tile(_by_hour_of_day(kept, np.array(0)), 7), weekly), _WEEKS)
            for kept, weekly in ((rows, self.usual), (self.last.astype(np.float32), self.usual_last))
        )
        short = np.where(rows == 0, usual, usual * (usual_last - self.last)) > _BEYOND_CHANCE
        closed = short & (np.roll(rows, -1, 1) == 0)
        closed &= np.any([np.roll(rows, hours, 1) > 0 for hours in range(4)], axis=0)
        times, days = (x.reshape(len(rows), -1, 24).sum(1) for x in (closed, (usual > 0) & (rows >= 0)))
        often = times >= np.maximum(2, days / 10)
        # A stream that stops at any hour has no closing time, and must not lose its guard against outages.
        closing: Array = often & (often.sum(1, keepdims=True) <= 6)
        return closing

    def refit(self) -> Array:
        """Work out what is usual. Returns how many hours are known of each profile."""
        self._follow_clock_change()
        rows = self.rows.copy()
        rows[np.arange(len(rows)), np.nan_to_num(self.head).astype(int) % _KEPT] = np.nan
        overall = np.maximum(np.nan_to_num(mean_of_known(rows, 1)), 1e-3)[:, None]
        self.usual = _usual_rows(rows)
        self.usual_first, self.usual_last = (
            _usual(np.where(np.isnan(rows), np.nan, kept), np.array(default))
            for kept, default in ((self.first, 0), (self.last, 1))
        )
        self.usual *= ~np.tile(self._closing_hours(rows), 7)
        day = _by_hour_of_day(rows[:1], overall[:1])[0]
        day /= max(day.sum(), 1e-9)
        self.smooth = np.outer(self.usual[0].reshape(7, 24).sum(1), day).ravel()
        self.__dict__.pop("_curve", None)
        known: Array = np.isfinite(rows).sum(1)
        self.fitted, self.knows_week = bool(known[0] >= 24), bool(known[0] >= _HOURS)
        return known

    @cached_property
    def _curve(self) -> tuple[Array, Array, Array]:
        """Usual rows so far against hours, with the profiles' weeks end to end, and each week's total."""
        rows = self.usual.astype(float).ravel() + 1e-6  # It must rise everywhere to have an inverse.
        hours, total = np.arange(len(rows)), np.cumsum(rows)
        first = np.clip(self.usual_first.ravel(), 1e-4, 0.998)
        last = np.clip(self.usual_last.ravel(), first + 1e-3, 0.9999)
        times = np.column_stack([hours + first, hours + last]).ravel()
        return times, np.column_stack([total - rows, total]).ravel(), rows.reshape(-1, _HOURS).sum(1)

    @property
    def weekly(self) -> Array:
        """The rows of each profile's usual week."""
        return self._curve[2]

    def rows_by(self, profile: Array | int, time: Array) -> Array:
        """The usual rows up to ``time``, from an arbitrary origin."""
        times, totals, weekly = self._curve
        weeks, hours = np.divmod(time / HOUR, _HOURS)
        rows: Array = weeks * weekly[profile] + np.interp(profile * _HOURS + hours, times, totals)
        return rows

    def rows_between(self, edges: Array, zone: tzinfo) -> Array:
        """The table's usual rows from each of these instants to the next."""
        starts = edges[:-1] + offsets(edges[:-1], zone)
        return self.rows_by(0, starts + np.diff(edges)) - self.rows_by(0, starts)

    def hours_around(self, profile: Array, time: Array) -> Array:
        """[3, entry]: the usual rows of the hour that ``time`` is in, and of those before and after it."""
        rows: Array = self.usual[profile, ((time // HOUR).astype(int) + np.array([[0], [-1], [1]])) % _HOURS]
        return rows

    def time_of(self, profile: Array, rows: Array) -> Array:
        """The inverse of ``rows_by``."""
        times, totals, weekly = self._curve
        origin = totals[profile * 2 * _HOURS]
        weeks, rest = np.divmod(rows - origin, weekly[profile])
        time: Array = (np.interp(origin + rest, totals, times) + (weeks - profile) * _HOURS) * HOUR
        return time

    def smooth_rate(self, time: Array) -> Array:
        """The table's rows per ms at ``time``, by the smooth profile."""
        hour, part = np.divmod(time / HOUR - 0.5, 1)
        slot = hour.astype(int) % _HOURS
        rate: Array = (self.smooth[slot] * (1 - part) + self.smooth[(slot + 1) % _HOURS] * part) / HOUR
        return rate


def offsets(times: Array, zone: tzinfo) -> Array:
    """What to add to each time to get the wall clock's."""
    if zone is UTC or not times.size:
        return np.zeros(times.shape)
    low, high = int(times.min()), int(times.max())
    if high - low < 7 * DAY and (offset := offset_at(low, zone)) == offset_at(high, zone):
        return np.full(times.shape, float(offset))
    return np.array([offset_at(int(time), zone) for time in times.ravel()], float).reshape(times.shape)


def _by_hour_of_day(kept: Array, default: Array) -> Array:
    means = mean_of_known(kept.reshape(len(kept), -1, 24), 1)
    return np.where(np.isnan(means), default, means)


def _weeks_seen(rows: Array) -> Array:
    """[profile, hour of the week]: in how many weeks it is known."""
    seen: Array = np.isfinite(rows).reshape(len(rows), _WEEKS, _HOURS).sum(1)
    return seen


def _median_over_weeks(kept: Array) -> Array:
    return median_of_known(kept.reshape(len(kept), _WEEKS, _HOURS).transpose(0, 2, 1))


def _usual_rows(rows: Array) -> Array:
    """Until an hour of the week has shown otherwise, it is like that hour on a working day."""
    working = np.where(_in_empty_days(rows), np.nan, rows)
    busy = np.maximum(np.nan_to_num(mean_of_known(np.where(rows > 0, rows, np.nan), 1)), 1e-3)[:, None]
    daily, weekly = np.tile(_by_hour_of_day(working, busy), 7), _median_over_weeks(rows)
    once = _weeks_seen(rows) == 1
    # One quiet weekday may have been a holiday.
    doubtful = np.isnan(weekly) | (once & ~_WEEKEND & (weekly < daily / 4))
    return np.where(doubtful, daily, weekly).astype(np.float32)


def _in_empty_days(rows: Array) -> Array:
    """The hours that lie in 24 or more without a row."""
    begins = _day_windows(rows == 0).sum(-1) == 24
    return np.roll(_day_windows(begins).any(-1), 23, 1)


def _day_windows(hours: Array) -> Array:
    windows: Array = sliding_window_view(np.concatenate([hours, hours[:, :23]], 1), 24, 1)
    return windows


def _usual(kept: Array, default: Array) -> Array:
    """The median over weeks. An hour of the week that is still to be seen is like that hour on other days."""
    kept = kept.astype(np.float32)
    weekly = _median_over_weeks(kept)
    return np.where(np.isnan(weekly), np.tile(_by_hour_of_day(kept, default), 7), weekly).astype(np.float32)
