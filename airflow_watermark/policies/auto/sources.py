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
from airflow_watermark.policies.auto.arrays import (
    NEVER,
    Array,
    add_rows,
    empty_columns,
    keep_rows,
    median_of_known,
    shifted,
)
from airflow_watermark.policies.auto.flow import TRICKLE, Flow, FlowStep
from airflow_watermark.policies.auto.holes import LANES, Holes
from airflow_watermark.policies.auto.volume import MAX_PROFILES, WeeklyVolume, offsets

#: Sources that are less than this share of the table do not hold it.
MATERIAL = 0.005
#: Chance leaves a gap of this many rows once in 160,000 times.
CHANCE = 12

#: A source that joined with fewer commits may be a single load, so its silence means nothing.
_ESTABLISHED = 3
_GAP_DAYS = 7
_FORGET_SMALL_AFTER = 3 * DAY
_MOST_PENDING = 100
_LATELY, _GAP = 15 * MINUTE, 5 * MINUTE
#: Silences of these many usual rows are chance in one source, but not in a large share of them at once.
_BRIEF = np.array([2, 3, 4.5, 6.5, 9, 13])
#: What each column holds for a new source.
_COLUMNS = {
    **dict.fromkeys(("first", "frontier", "heard"), NEVER),
    **dict.fromkeys(("commits", "hours", "own", "profile", "lane", "tolerance", "level", "share"), 0),
    **dict.fromkeys(("timely", "lagging"), 0),
    "gaps": np.nan,
}


class Sources(msgspec.Struct, dict=True):
    names: list[str | None]
    volume: WeeklyVolume
    flow: Flow
    #: The event time at which it joined and its highest, when rows last came, and the commits that moved it.
    first: Array
    frontier: Array
    heard: Array
    commits: Array
    #: [source, 2]: its rows in this hour and in the last.
    hours: Array
    #: The profile that records it, or 0 for none, and the one that predicts it: the table's at first.
    own: Array
    profile: Array
    #: Where holes keep its account.
    lane: Array
    #: [source, day]: the largest gap, in usual rows, that proved to be empty. Today is first.
    gaps: Array
    #: The rows that it habitually seems to owe.
    tolerance: Array
    #: Its pace as a multiple of its profile, and its share of the table. Both are 0 until it is established.
    level: Array
    share: Array
    #: Its part of the table's timely rows since those were last judged. A backlog's older rows are not.
    timely: Array
    #: Whether it is one of unusually many that are silent, and [day, silence]: the most that were, by share.
    lagging: Array
    most_silent: Array
    #: The table's rows of any age since it was last judged, and in the last minutes; and those due in them.
    arrived: float = 0
    arriving: tuple[float, float] = (0, 0)
    #: Spans to learn from in one batch: the source, its frontier before, low, high and rows.
    pending: list[tuple[int, float, float, float, float]] = []

    @classmethod
    def empty(cls) -> "Sources":
        widths = {"hours": 2, "gaps": _GAP_DAYS + 1}
        types = dict.fromkeys(("commits", "own", "profile", "lane"), "i4") | dict.fromkeys(widths, "f4")
        columns = empty_columns(_COLUMNS, widths, types | {"lagging": "?"})
        most_silent = np.full((_GAP_DAYS + 1, len(_BRIEF)), np.nan)
        sources = cls([], WeeklyVolume.empty(), Flow.empty(), most_silent=most_silent, **columns)
        sources.add([None])
        return sources

    @cached_property
    def index(self) -> dict[str | None, int]:
        return {name: index for index, name in enumerate(self.names)}

    def add(self, names: Sequence[str | None]) -> None:
        add_rows(self, _COLUMNS, len(names))
        self.flow.add(len(names))
        for name in names:
            index = self.index[name] = len(self.names)
            self.names.append(name)
            if name is None:
                continue
            self.lane[index] = np.bincount(self.lane, minlength=LANES)[1:].argmin() + 1
            if len(self.volume.head) < MAX_PROFILES:
                self.own[index] = self.volume.add_profile()
            if self.commits[0] < _ESTABLISHED:
                self.commits[index] = _ESTABLISHED  # It was there from the start.

    def forget(self, names: Collection[str | None], zone: tzinfo) -> None:
        if not any(name in self.index for name in names):
            return
        self.learn(zone)
        kept = np.array([name not in names for name in self.names])
        self.flow.sent[0] *= max(1 - self.share[~kept].sum(), MATERIAL)
        keep_rows(self, _COLUMNS, kept)
        self.flow.keep(kept)
        self.names = [name for name in self.names if name not in names]
        del self.__dict__["index"]
        profiles = np.unique(self.own)
        self.volume.keep(profiles)
        self.own, self.profile = profiles.searchsorted(self.own), profiles.searchsorted(self.profile)
        self._set_levels()

    def numbers(self, spans: Sequence[Span]) -> Array:
        """Each span's source, which is added if it is new."""
        if new := [span.source for span in spans if span.source not in self.index]:
            self.add(list(dict.fromkeys(new)))
        return np.array([self.index[span.source] for span in spans])

    def record(self, spans: Sequence[Span], at: int, zone: tzinfo) -> None:
        """Take in the spans of one commit."""
        if hours := min(hour_of(at) - hour_of(max(self.heard[0], 0)), 2):
            self.hours[:, 1], self.hours[:, 0] = self.hours[:, 0] * (hours == 1), 0
        frontier, sent = self.frontier.tolist(), [0] * len(self.names)
        for name, low, high, rows, _ in sorted(spans, key=lambda span: span.low):
            for source in {0, self.index[name]}:
                if frontier[source] == NEVER:
                    self.first[source], self.flow.reached[source] = high, min(low, high - MINUTE)
                self.pending.append((source, frontier[source], low, high, rows))
                frontier[source] = max(frontier[source], high)
                sent[source] += rows
        before, self.frontier, rows_sent = self.frontier, np.array(frontier, float), np.array(sent)
        self.commits += self.frontier > before
        self.heard[rows_sent > 0] = at
        self.hours[:, 0] += rows_sent
        self.arrived += sent[0]
        if len(self.pending) > _MOST_PENDING:
            self.learn(zone)

    def judge(self, holes: Holes, at: int, lateness: float, zone: tzinfo, *, rough: bool) -> None:
        """Weigh the rows that each source has sent since it was last judged, and enter them in ``holes``."""
        flow, high = self.flow, self.frontier
        times = np.array(
            [flow.reached, high, np.full_like(high, flow.reached[0]), np.full_like(high, high[0])]
        )
        # A step is read on one wall clock, unless it is long enough for a change of clocks to matter little.
        shifts = offsets(times, zone)
        wall = times + np.where(high - times < 3 * HOUR, shifts[1], shifts)
        usual_by = self.volume.rows_by(self.profile, np.concatenate([wall, wall[:2] - lateness]))
        was, now, table_was, table_now = usual_by[:4]
        usual, _, usual_if_late = np.maximum(usual_by[1::2] - usual_by[::2], 0)
        came = np.where(np.isnan(flow.came), flow.healthy_pace * usual, flow.came)
        rows, limits = came * (high > flow.reached), self.limits()
        self._find_lagging((table_now - now) * self.level)
        # A source that is behind holds the clock, so the table's own step is judged as if it had kept up.
        if (
            behind := np.maximum(table_was - was, table_now - now) * self.level > limits
        ).any() and not flow.dipping[0]:
            instead = flow.healthy_pace * (table_now - table_was)
            instead -= np.where(np.isnan(flow.came), came, self.timely)
            rows[0] = max(rows[0] + instead @ behind, 0) * (high[0] > flow.reached[0])
        self.timely *= high[0] <= flow.reached[0]
        hourly, *around = self.volume.hours_around(self.profile, wall[1])
        # Volume may jump anywhere in an hour next to a much quieter one. Next to an empty one, it cannot.
        before, after = (np.where(x > 0, np.minimum(1.25 * x / (hourly + 1e-9), 1), 1) for x in around)
        repaying = holes.owed[holes.find(times[:2]), self.lane].sum(0) > 0
        step = FlowStep(
            high,
            rows,
            usual,
            np.minimum(usual * before, usual_if_late) * after,
            usual * after,
            hourly,
            limits,
            repaying,
            holes.draining(at),
            self.volume.knows_week,
            rough,
        )
        self._track_arrivals(high[0] - flow.reached[0], step.usual[0] * flow.paces[0, 1])
        low = flow.reached
        rows, debt = flow.judge(step, fitted=self.volume.fitted)
        holes.expect(self._shares(holes, low, wall[1] - high), self.lane, rows)
        if debt:
            holes.expect(self._shares(holes, debt.low, wall[1] - high), self.lane, debt.owed, debt.due)
        self._set_levels()

    def judge_gaps(self, holes: Holes, at: int, source: Array, low: Array, high: Array, zone: tzinfo) -> None:
        """Weigh alone the empty stretch before a commit's spans. On a first day, those would blur it."""
        resumed, frontier = np.full(len(self.names), np.inf), self.frontier
        np.minimum.at(resumed, source, np.where(high > frontier[source], low, np.inf))
        resumed[0] = low.min(initial=np.inf, where=high > frontier[0])
        gap = np.isfinite(resumed) & (resumed > frontier + _GAP)
        if gap.any() and np.isfinite(frontier).all():
            self.frontier = np.where(gap, resumed - 1, frontier)
            self.judge(holes, at, 0, zone, rough=False)
            self.frontier = frontier

    def _find_lagging(self, due: Array) -> None:
        """Thin sources that stall together, well before any one of them would show it."""
        if len(due) <= 4 or not self.volume.fitted:
            self.lagging[:] = False
            return
        weekly = self.volume.weekly[self.profile]
        # When all of the table slows down, every silence grows.
        pace = min(self.flow.paces[0, 0] * weekly[0] / max(self.level[1:] @ weekly[1:], 1e-9), 1)
        silent = due * pace > _BRIEF[:, None]
        shares = np.sort(silent * self.share)
        self.most_silent[0] = np.fmax(self.most_silent[0], shares.sum(1))
        habit = median_of_known(self.most_silent[1:].T)
        unusual = shares[:, :-3].sum(1) > 1.2 * habit + 0.01
        self.lagging = silent[unusual].any(0) | (self.lagging & (due > 1))  # Until it has caught up.

    def _track_arrivals(self, took: float, due: float) -> None:
        kept, counted = math.exp(-min(took / _LATELY, due / 300)), _LATELY / max(took, _LATELY)
        rows, usual = self.arriving
        self.arriving, self.arrived = (rows * kept + self.arrived * counted, usual * kept + due * counted), 0

    @property
    def trickling(self) -> bool:
        return self.arriving[0] < TRICKLE * self.arriving[1]

    def _shares(self, holes: Holes, low: Array, shift: Array) -> Array:
        """[account, source], for the last accounts: their shares of its usual rows from ``low`` on."""
        first = holes.end.searchsorted(low.min(initial=np.inf, where=low < self.frontier), "right")
        edges = np.concatenate([[NEVER, np.inf], holes.start[first:], holes.end[first:]])
        rows = self.volume.rows_by(self.profile, np.clip(edges[:, None], low, self.frontier) + shift)
        count = len(holes.end) - first
        shares: Array = (rows[2 + count :] - rows[2 : 2 + count]) / np.maximum(rows[1] - rows[0], 1e-12)
        return shares

    def learn(self, zone: tzinfo) -> None:
        """Bring the profiles and gaps up to date."""
        pending, self.pending = self.pending, []
        if not pending:
            return
        table = np.array(pending)
        source, (before, low, high, rows) = table[:, 0].astype(int), table[:, 1:].T
        # A few stragglers stretch a span far back, but most of its rows follow those of the last commit.
        low = np.where(high > before, np.maximum(low, before), low)
        shift = offsets(high, zone)
        kept = (source == 0) | (self.own[source] > 0)
        self.volume.record(self.own[source][kept], (low + shift)[kept], (high + shift)[kept], rows[kept])
        times = np.array([np.where(before == NEVER, low, before), low])
        was, began = self.volume.rows_by(self.profile[source], times + offsets(times, zone))
        np.fmax.at(self.gaps[:, 0], source, np.maximum(began - was, 0) * self.level[source])

    def skip(self, until: int, zone: tzinfo) -> None:
        """Commits up to then are lost, and with them the rows of each source's next step."""
        self.learn(zone)
        self.volume.skip(until + offset_at(until, zone))
        self.flow.came[:] = np.nan

    def _set_levels(self) -> None:
        level = self.flow.healthy_pace * (self.commits >= _ESTABLISHED)
        # After a burst, the usual rows are still all that is due.
        self.level = np.minimum(level, 1) if self.volume.fitted else level
        weekly = self.level * self.volume.weekly[self.profile]
        self.share = weekly / max(weekly[1:].sum(), weekly[0], 1e-9)

    def refit(self, zone: tzinfo) -> None:
        self.learn(zone)
        before, profile, was_fitted = self.volume.weekly[self.profile], self.profile, self.volume.fitted
        hours_known = self.volume.refit()
        self.profile = np.where(hours_known[self.own] >= 24, self.own, 0)
        # Against another profile, a night looks like a gap, which must not pass for a habit.
        self.gaps[(self.profile != profile) | (not was_fitted)] = np.nan
        self.flow.rescale(self.volume.weekly[self.profile] / before)
        self.flow.end_period()
        self._set_levels()

    def end_day(self, zone: tzinfo, expected: Collection[str]) -> None:
        self.learn(zone)
        self.flow.end_day()
        self.most_silent = shifted(self.most_silent, np.nan)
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
        return np.fmax(self.tolerance, CHANCE + math.log(len(self.names)))

    def due(self, times: Sequence[float] | Array, zone: tzinfo) -> Array:
        """[time, source]: the rows that it usually sends between its highest event time and then."""
        until = np.array(times, float)[:, None]
        shift = offsets(self.frontier, zone)
        # A clock that is put back must not hide an hour of silence.
        until = until + np.where(until - self.frontier < 3 * HOUR, shift, offsets(until, zone))
        rows = self.volume.rows_by(self.profile, np.concatenate([[self.frontier + shift], until]))
        due: Array = np.maximum(rows[1:] - rows[0], 0) * self.level
        return due

    def usual_between(self, start: int, end: int, zone: tzinfo) -> Array:
        times = np.array([[start], [end]]) + offset_at(end, zone)
        had, has = self.volume.rows_by(self.profile, times)
        on_own_profile = (self.profile == self.own) & ((self.own > 0) | (np.arange(len(self.names)) == 0))
        usual: Array = (has - had) * np.where(on_own_profile & self.volume.fitted, 1, self.level)
        return usual


def hour_of(committed_at: float) -> int:
    """A commit on the hour brings the rows of the hour that has just ended."""
    return int(committed_at - 1) // HOUR


def total(by_source: Array) -> Array:
    """Over the last axis. The table's own figure counts the same rows as those of its sources."""
    rows: Array = np.maximum(by_source[..., 0], by_source[..., 1:].sum(-1))
    return rows
