"""How far each source has got, and how many rows it would usually have sent since.

Entry 0 is the whole table, which shows an outage even when each source is too small to.
"""

import math
from collections.abc import Collection, Sequence
from datetime import tzinfo
from functools import cached_property

import msgspec
import numpy as np

from airflow_watermark.model.commits import Span
from airflow_watermark.model.times import DAY, HOUR, MINUTE, offset_at
from airflow_watermark.policies.auto.arrays import NEVER, Array, median_of_known, with_rows
from airflow_watermark.policies.auto.rhythm import MAX_PROFILES, Rhythm, offsets

#: Sources that are less than this share of the table do not hold it.
MATERIAL = 0.005
#: Chance leaves a gap of this many rows once in 160,000 times.
CHANCE = 12

#: A source that joined with fewer commits may be a single load, so its silence means nothing.
_ESTABLISHED = 3
_GAP_DAYS = 7
_FORGET_SMALL_AFTER = 3 * DAY
_MOST_PENDING = 400
_LEAP, _FEW = 15 * MINUTE, 10
#: What each column holds for a new source.
_COLUMNS = {
    **dict.fromkeys(("frontier", "heard"), NEVER),
    **dict.fromkeys(
        ("commits", "hours", "own", "profile", "sent", "usual", "tolerance", "level", "share"), 0
    ),
    "gaps": np.nan,
}


class Sources(msgspec.Struct, dict=True):
    names: list[str | None]
    #: The highest event time, when rows last came, and how many commits raised the first.
    frontier: Array
    heard: Array
    commits: Array
    #: [source, 2]: its rows in this hour and in the last.
    hours: Array
    #: The profile that records it, or 0 for none, and the one that predicts it: the table's at first.
    own: Array
    profile: Array
    #: Recent rows, and what the profile expected for the same time.
    sent: Array
    usual: Array
    #: [source, day]: the largest gap, in usual rows, that proved to be empty. Today is first.
    gaps: Array
    #: The rows that it habitually seems to owe.
    tolerance: Array
    #: Its pace as a multiple of its profile, and its share of the table. Both are 0 until it is established.
    level: Array
    share: Array
    rhythm: Rhythm
    #: Spans to learn from in one batch: the source, its frontier before, low, high and rows.
    pending: list[tuple[int, float, float, float, float]] = []

    @classmethod
    def empty(cls) -> "Sources":
        none, small, whole = np.empty(0), np.empty(0, np.float32), np.empty(0, np.int32)
        hours, gaps = np.empty((0, 2), np.float32), np.empty((0, _GAP_DAYS + 1), np.float32)
        rhythm = Rhythm.empty()
        sources = cls(
            [], none, none, whole, hours, whole, whole, none, none, gaps, small, none, small, rhythm
        )
        sources._add([None])
        return sources

    @cached_property
    def index(self) -> dict[str | None, int]:
        return {name: index for index, name in enumerate(self.names)}

    def _add(self, names: Sequence[str | None]) -> None:
        for column, fill in _COLUMNS.items():
            setattr(self, column, with_rows(getattr(self, column), len(names), fill))
        for name in names:
            index = self.index[name] = len(self.names)
            self.names.append(name)
            if name is not None and len(self.rhythm.head) < MAX_PROFILES:
                self.own[index] = self.rhythm.add_profile()
            if name is not None and self.commits[0] < _ESTABLISHED:
                self.commits[index] = _ESTABLISHED  # It was there from the start.

    def forget(self, names: Collection[str | None], zone: tzinfo) -> None:
        if not any(name in self.index for name in names):
            return
        self.learn(zone)
        kept = np.array([name not in names for name in self.names])
        for column in _COLUMNS:
            setattr(self, column, getattr(self, column)[kept])
        self.names = [name for name in self.names if name not in names]
        del self.__dict__["index"]
        profiles = np.unique(self.own)
        self.rhythm.keep(profiles)
        self.own, self.profile = profiles.searchsorted(self.own), profiles.searchsorted(self.profile)

    def record(self, spans: Sequence[Span], at: int, zone: tzinfo) -> None:
        """Take in the spans of one commit."""
        if new := [span.source for span in spans if span.source not in self.index]:
            self._add(list(dict.fromkeys(new)))
        if hours := min(hour_of(at) - hour_of(max(self.heard[0], 0)), 2):
            self.hours[:, 1], self.hours[:, 0] = self.hours[:, 0] * (hours == 1), 0
        frontier, sent, fresh = self.frontier.tolist(), [0] * len(self.names), [0] * len(self.names)
        for name, _, _, rows, _ in spans:
            for source in {0, self.index[name]}:
                sent[source] += rows
        left = sent.copy()
        for name, low, high, rows, _ in sorted(spans, key=lambda span: span.low):
            for source in {0, self.index[name]}:
                # A few rows far ahead of a backlog are from a fast clock, and do not show that it has ended.
                if low - frontier[source] < _LEAP or left[source] * _FEW >= fresh[source]:
                    self.pending.append((source, frontier[source], low, high, rows))
                    fresh[source] += rows * (high > frontier[source])
                    frontier[source] = max(frontier[source], high)
                left[source] -= rows
        before, self.frontier, rows_sent = self.frontier, np.array(frontier, float), np.array(sent)
        self.commits += self.frontier > before
        self.heard[rows_sent > 0] = at
        self.hours[:, 0] += rows_sent
        if len(self.pending) > _MOST_PENDING or not self.rhythm.fitted or not self.level[rows_sent > 0].all():
            self.learn(zone)

    def learn(self, zone: tzinfo) -> None:
        """Bring the profiles, paces and gaps up to date."""
        pending, self.pending = self.pending, []
        if not pending:
            return
        table = np.array(pending)
        source, (before, low, high, rows) = table[:, 0].astype(int), table[:, 1:].T
        fresh = high > before
        # A few stragglers stretch a span far back, but most of its rows follow those of the last commit.
        low = np.where(fresh, np.maximum(low, before), low)
        shift = offsets(high, zone)
        kept = (source == 0) | (self.own[source] > 0)
        self.rhythm.record(self.own[source][kept], (low + shift)[kept], (high + shift)[kept], rows[kept])

        first = before == NEVER
        times = np.array([np.where(first, np.minimum(low, high - MINUTE), before), low, high])
        was, began, ended = self.rhythm.rows_by(self.profile[source], times + offsets(times, zone))
        gap, count = np.maximum(began - was, 0), len(self.names)
        owed = gap * self.level[source]
        np.fmax.at(self.gaps[:, 0], source, owed)
        # A holiday says nothing of the pace at which rows come when they do.
        usual = fresh * (np.maximum(ended - began, 0) + gap * (owed <= self.limits()[source]))
        sent = np.bincount(source, rows, count)
        kept = np.exp(-sent / np.maximum(100, self.level * self.rhythm.weekly[self.profile] / 168))
        self.sent, self.usual = self.sent * kept + sent, self.usual * kept + np.bincount(source, usual, count)
        self._set_levels()

    def _set_levels(self) -> None:
        level = self.sent / np.maximum(self.usual, 1e-9) * (self.commits >= _ESTABLISHED)
        # After a burst, the usual rows are still all that is due.
        self.level = np.minimum(level, 1) if self.rhythm.fitted else level
        weekly = self.level * self.rhythm.weekly[self.profile]
        self.share = weekly / max(weekly[1:].sum(), weekly[0], 1e-9)

    def refit(self, zone: tzinfo) -> None:
        self.learn(zone)
        before, profile, was_fitted = self.rhythm.weekly[self.profile], self.profile, self.rhythm.fitted
        hours_known = self.rhythm.refit()
        self.profile = np.where(hours_known[self.own] >= 24, self.own, 0)
        # Against another profile, a night looks like a gap, which must not pass for a habit.
        self.gaps[(self.profile != profile) | (not was_fitted)] = np.nan
        self.usual *= self.rhythm.weekly[self.profile] / before
        self._set_levels()

    def end_day(self, zone: tzinfo, expected: Collection[str]) -> None:
        self.learn(zone)
        active = np.isfinite(self.gaps[:, 0])
        self.gaps[active, 1:] = self.gaps[active, :-1]
        self.gaps[:, 0] = np.nan
        # What happens on most days is a habit. It takes three, as two could be a weekend and a holiday.
        on_three_days = np.sort(np.nan_to_num(self.gaps))[:, -3]
        self.tolerance = 2 * np.fmin(median_of_known(self.gaps), on_three_days)
        gone = (self.heard < self.heard[0] - _FORGET_SMALL_AFTER) & (self.share < MATERIAL)
        if self.share[gone].sum() >= MATERIAL:  # Together they hold the table.
            gone &= self.share == 0
        self.forget({self.names[i] for i in np.flatnonzero(gone)} - {None, *expected}, zone)

    def limits(self) -> Array:
        """The rows that each source may owe before its silence is unusual."""
        return np.maximum(self.tolerance, CHANCE + math.log(len(self.names)))

    def due(self, times: Sequence[float] | Array, zone: tzinfo) -> Array:
        """[time, source]: the rows that it usually sends between its highest event time and then."""
        until = np.array(times, float)[:, None]
        shift = offsets(self.frontier, zone)
        # A clock that is put back must not hide an hour of silence.
        until = until + np.where(until - self.frontier < 3 * HOUR, shift, offsets(until, zone))
        rows = self.rhythm.rows_by(self.profile, np.concatenate([[self.frontier + shift], until]))
        due: Array = np.maximum(rows[1:] - rows[0], 0) * self.level
        return due

    def usual_between(self, start: int, end: int, zone: tzinfo) -> Array:
        times = np.array([[start], [end]]) + offset_at(end, zone)
        had, has = self.rhythm.rows_by(self.profile, times)
        on_own_profile = (self.profile == self.own) & ((self.own > 0) | (np.arange(len(self.names)) == 0))
        usual: Array = (has - had) * np.where(on_own_profile & self.rhythm.fitted, 1, self.level)
        return usual


def hour_of(committed_at: float) -> int:
    """A commit on the hour brings the rows of the hour that has just ended."""
    return int(committed_at - 1) // HOUR


def total(by_source: Array) -> Array:
    """Over the last axis. The table's own figure counts the same rows as those of its sources."""
    rows: Array = np.maximum(by_source[..., 0], by_source[..., 1:].sum(-1))
    return rows
