"""Finds dips: stretches of event time over which a source has moved on with far fewer rows than it should.

A source that stops is a stall, and stops the clock. One that leaps, trickles or loses a part of its rows
seems to keep up, and only its rows for each step of its highest event time show what it has left behind.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.policies.auto.arrays import (
    NEVER,
    Array,
    add_rows,
    empty_columns,
    keep_rows,
    median_of_known,
)

#: A run of steps that are this short becomes suspect, and then a dip, at these numbers of deviations.
_SHORT, _SUSPECT, _SURE = 0.8, 3, 4.3
_DEEP, _DEEP_WEIGHT = 0.35, 1.12
#: What a step must bring is kept between these multiples of the source's lasting level.
_FLOOR, _CEILING = 0.65, 1.15
#: How far a pace strays within minutes, as a logarithm: at least, before that is known, and on the first day.
_STEADY, _UNKNOWN, _FIRST_DAY = 0.03, 0.07, 0.3
#: Its variance grows by as much again in this time, until it strays this many times as far.
_DRIFTS_IN, _DRIFT = 25 * MINUTE, 4
#: A tenth, with room for the volume to have drifted.
TRICKLE = 0.135
#: The pace and the level are means over at least these rows and times.
_WINDOW_ROWS, _WINDOW = np.array([300, 2000]), np.array([30 * MINUTE, 24 * HOUR])
#: A rise that the profile promises is trusted up to this much an hour, from a rate no older than this.
_RISE, _STALE = 0.12, 3 * HOUR
_PERIODS = 12

_COLUMNS = {
    "reached": NEVER,
    **dict.fromkeys(("came", "sent", "usual", "took", "runs", "dipping", "lasted", "depth", "worst"), 0),
    "strayed": np.nan,
    "variation": _UNKNOWN,
}


class FlowStep(NamedTuple):
    """How far each source has moved since it was last judged."""

    high: Array
    rows: Array
    #: What its profile expects of that stretch, and the same if a rise were to come late or a fall early.
    usual: Array
    cautious: Array
    falling: Array
    #: The usual rows of the hour, and the rows that it often seems to owe.
    hourly: Array
    tolerance: Array
    #: Whether rows beyond its pace make up for a dip.
    repaying: Array
    #: Whether a backlog is coming in; None if none has.
    draining: bool | None
    #: Whether the profiles have seen every day of the week.
    knows_week: bool
    #: Whether the rows were only estimated, from a rewrite. Then nothing but a gap is sure.
    rough: bool


class Run(NamedTuple):
    """Each source's last steps, for as long as they have been short. In a dip, those that suggest its end."""

    began: Array
    #: From just before: the pace, the rows per ms, the variance of both, and the time that they are of.
    pace: Array
    rate: Array
    noise: Array
    as_of: Array
    #: The rows that it got, had to get and should have got.
    got: Array
    least: Array
    due: Array
    surprise: Array


class Debt(NamedTuple):
    """For each source, from ``low`` to its step's end: the rows that were due in a dip, and did not come."""

    low: Array
    due: Array
    owed: Array


class Flow(msgspec.Struct):
    """Each array has an entry for each source."""

    #: Its highest event time when it was last judged, and the timely rows since, or NaN if some were lost.
    reached: Array
    came: Array
    #: [source, window]: recent rows and what the profile expected; the event time that the first took.
    sent: Array
    usual: Array
    took: Array
    #: [source, field of a ``Run``], and whether the run has proved to be a dip, and for how long.
    runs: Array
    dipping: Array
    lasted: Array
    #: The source's own variation. It is what would make light of the worst run in most periods...
    variation: Array
    strayed: Array
    #: ...and of the worst on its third worst day. ``depth`` is a dip's, and counts if no rows make up for it.
    worst: Array
    depth: Array

    @classmethod
    def empty(cls) -> "Flow":
        widths = {"sent": 2, "usual": 2, "runs": len(Run._fields), "strayed": _PERIODS, "worst": 4}
        return cls(**empty_columns(_COLUMNS, widths, {"dipping": "?", "strayed": "f4", "worst": "f4"}))

    def add(self, count: int) -> None:
        add_rows(self, _COLUMNS, count)

    def keep(self, kept: Array) -> None:
        keep_rows(self, _COLUMNS, kept)

    @property
    def run(self) -> Run:
        return Run(*self.runs.T)

    @property
    def paces(self) -> Array:
        """[source, window]: its recent pace and its lasting level, as multiples of its profile."""
        paces: Array = self.sent / np.maximum(self.usual, 1e-9)
        return paces

    @property
    def healthy_pace(self) -> Array:
        run = self.run
        return np.where(self.dipping | (run.surprise > _SUSPECT), run.pace, self.paces[:, 0])

    @property
    def error(self) -> float:
        """How far off an estimate of the rows that a dip kept back may be, as a share of those due."""
        return _DRIFT * float(self.variation[0])

    def suspect_from(self, material: float) -> float:
        """Where runs began that may yet prove to be dips, if they lack that many rows."""
        run = self.run
        suspect = run.surprise > _SUSPECT
        return float(run.began[suspect].min()) if (run.due - run.got) @ suspect > material else np.inf

    def judge(self, step: FlowStep, *, fitted: bool) -> tuple[Array, Debt | None]:
        """Take in a step. Returns the rows that belong to it, without those that it owes or repays."""
        took, (recent, level), sent = step.high - self.reached, self.paces.T, self.sent[:, 0]
        # The longer a dip lasts, the less the pace before it says.
        self.run.pace[:] += (level - self.run.pace) * -np.expm1(took / (-6 * HOUR))
        # The step is tried both as part of the run, and as the first of a new one.
        tries = np.zeros((len(Run._fields), 2, len(took)))
        tries[:, 0] = self.runs.T
        tries[:4, 1] = self.reached, recent, sent / np.maximum(self.took, 1), 1 / np.maximum(sent, 1)
        both = Run(*tries)
        both.as_of[1] = self.reached - self.took / 2
        both.rate[1] *= took < _STALE
        # The recent pace has already followed a run that is well under way.
        np.copyto(tries[1:5, 1], tries[1:5, 0], where=self.run.surprise > _SUSPECT / 2)
        floor, ceiling = _FLOOR * level * step.cautious, _CEILING * level * step.falling
        due = np.maximum(both.pace * step.usual, floor)
        # Rows must have fallen against the last half hour too, as a profile can be wrong about a rise.
        flat = both.rate * took * (1 + _RISE * np.minimum(step.high - both.as_of, _STALE) / HOUR)
        both.least[:] += np.minimum(np.maximum(np.minimum(due, flat), floor), ceiling)
        both.got[:] += step.rows
        both.due[:] += due

        was_dipping, moved = self.dipping, took > 0
        judged = moved & ~was_dipping & (fitted or self.took[0] >= _WINDOW[0] / 2)
        began = self._weigh(tries, step, judged, fitted=fitted)
        due = np.where(was_dipping, *due)
        surplus = (step.repaying | was_dipping) & (step.rows > 1.15 * due + 3 * np.sqrt(due))
        rows, debt = np.where(surplus, due, step.rows), None
        self._track_pace(rows, step.usual, took, level, ~(was_dipping | began))
        if (was_dipping | began | surplus).any():
            run = self.run
            run.got[was_dipping] += rows[was_dipping]
            run.due[was_dipping] += due[was_dipping]
            better, over = self._recovering(recent, was_dipping & moved, step.draining)
            self.dipping = began | (was_dipping & ~over)
            owing = self.dipping & moved & ~better
            debt = Debt(
                np.where(owing, run.began, self.reached),
                np.where(owing, run.due, due * surplus),
                (run.due - run.got) * owing,
            )
            self._restart_pace(began, over)
            self.lasted[began] = 0
            run.began[owing], self.runs[owing | over, -4:] = step.high[owing], 0
        self.reached, self.came = step.high.copy(), np.where(moved, 0, self.came)
        return rows, debt

    def _weigh(self, tries: Array, step: FlowStep, judged: Array, *, fitted: bool) -> Array:
        """Keep a run that is suspect, or else the more surprising try. Returns the new dips."""
        both = Run(*tries)
        depth = np.log(np.maximum((both.least + 0.5) / (both.got + 0.5), 1.001))
        deviance = 2 * (both.got + 0.5) * (np.expm1(depth) - depth)
        chance = depth**2 / deviance + both.noise + 0.5 / (step.hourly + 1)
        depth *= both.least - both.got > step.tolerance
        drift = np.minimum(1 + ((step.high + both.began) / 2 - both.as_of) / _DRIFTS_IN, _DRIFT**2)
        variation = self.variation if fitted and not step.rough else _FIRST_DAY
        both.surprise[:] = depth / np.sqrt(chance + variation**2 * drift)
        # Chance alone blurs a thin and steady table, and seldom leaves half an hour a third short.
        deep = (depth[:, 0] > _DEEP) & (both.least[:, 0] > step.hourly[0] / 2)
        both.surprise[deep & step.knows_week & (self.variation[0] < _UNKNOWN), 0] *= _DEEP_WEIGHT
        sure = np.full(len(judged), np.sqrt(_SURE**2 + 2 * np.log(len(judged))))
        sure[0], (carried, alone) = _SURE, both.surprise
        anew = (self.run.least == 0) | ((self.run.surprise < _SUSPECT) & (alone > np.minimum(carried, sure)))
        pick = anew * 1, np.arange(len(judged))
        runs = tries[:, pick[0], pick[1]]
        run = Run(*runs)
        dips: Array = judged & (np.maximum(run.surprise, alone) > sure)
        if fitted:
            excess = (depth[pick] / np.array([sure / 2.2, sure])) ** 2 - chance[pick] * np.array([[1.6], [1]])
            often, rare = np.where(judged, np.sqrt(np.maximum(excess, 0) / drift[pick]), np.nan)
            self.strayed[:, 0] = np.fmax(self.strayed[:, 0], often)
            self.worst[:, 0] = np.fmax(self.worst[:, 0], rare * ~dips)
            # A stoppage is never a table's own variation.
            self.depth = np.fmax(self.depth, rare * (dips & (run.got > TRICKLE * run.least)))
        runs[-4:] *= (
            dips
            | (run.surprise > _SUSPECT)
            | ((run.got < _SHORT * run.least) & (step.high - run.began < 2 * HOUR))
        )
        self.runs[judged] = runs.T[judged]
        return dips

    def _track_pace(self, rows: Array, usual: Array, took: Array, level: Array, healthy: Array) -> None:
        counts = np.column_stack([np.ones(len(rows)), healthy])
        weight = np.maximum(rows, usual * level)[:, None] / _WINDOW_ROWS
        kept = np.exp(-np.minimum(weight, took[:, None] / _WINDOW) * counts)
        self.sent = self.sent * kept + rows[:, None] * counts
        self.usual = self.usual * kept + usual[:, None] * counts
        self.took = self.took * kept[:, 0] + took

    def _recovering(self, recent: Array, dipping: Array, draining: bool | None) -> tuple[Array, Array]:
        """Which dips seem over, and which are: the pace is healthy, or has stepped up to most of that."""
        run = self.run
        pace, got, due = recent / np.maximum(run.pace, 1e-9), run.got, run.due
        healthy, enough = np.full_like(pace, 0.9), np.clip(1.3 * pace, 0.6, 0.9)
        # While a backlog comes in, a part of the table may be behind. Once it has, none is.
        if draining:
            enough[0] = 0.9
        elif draining is not None:
            healthy[:], enough = 0.65, np.minimum(enough, 0.65)
        better = dipping & (got > enough * due)
        step_up = np.log((got + 1) / (pace * due + 1)) / np.sqrt(1 / (got + 1) + 2 * self.variation**2)
        return better, better & ((pace > healthy) | (step_up > _SURE))

    def _restart_pace(self, began: Array, over: Array) -> None:
        """A dip's pace is that of the steps that showed it. After it, halfway back, to see a relapse."""
        run = self.run
        share = run.got / np.maximum(run.due, 1e-9)
        pace = run.pace * np.where(over, (1 + np.minimum(share, 1)) / 2, share)
        self.sent[began | over, 0] = (pace * self.usual[:, 0])[began | over]

    def wait(self, elapsed: int, patience: int) -> None:
        """A dip that lasts, and that no rows make up for, is how things now are."""
        self.lasted += elapsed * self.dipping
        lasting = self.dipping & (self.lasted >= patience)
        if (lasting := lasting | lasting[0]).any():
            self.sent[lasting, 1] = (self.paces.min(1) * self.usual[:, 1])[lasting]
            self.dipping &= ~lasting
            self.runs[lasting, -4:] = 0

    def settle(self, *, unfilled: bool) -> None:
        """Dips that stayed unfilled count towards their sources' own variation."""
        self.worst[:, 0], self.depth[:] = np.maximum(self.worst[:, 0], self.depth * unfilled), 0

    def rescale(self, factor: Array) -> None:
        """Each profile has grown by that much."""
        self.usual *= factor[:, None]
        self.run.pace[:] /= factor

    def end_period(self) -> None:
        active = np.isfinite(self.strayed[:, 0])
        known = np.isfinite(self.strayed).sum(1) >= _PERIODS // 2
        often = np.fmax(median_of_known(self.strayed), np.where(known, _STEADY, _UNKNOWN))
        self.variation = np.maximum(often, 1.2 * np.sort(self.worst)[:, -3])
        self.strayed[active, 1:], self.strayed[:, 0] = self.strayed[active, :-1], np.nan

    def end_day(self) -> None:
        self.worst = np.sort(self.worst) * np.array([0, 0.99, 0.99, 0.99], np.float32)
