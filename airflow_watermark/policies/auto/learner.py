"""What ``auto`` remembers of a table, and how each commit and each passing minute changes it."""

from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import msgspec
import numpy as np

from airflow_watermark.commits.tally import check_source_count
from airflow_watermark.model.commits import CommitKey, Kind, Span
from airflow_watermark.model.times import DAY, FUTURE_TOLERANCE, HOUR, MINUTE, SECOND, offset_at
from airflow_watermark.policies.auto.arrays import NEVER, Array
from airflow_watermark.policies.auto.backfills import Backfills
from airflow_watermark.policies.auto.dips import Dips
from airflow_watermark.policies.auto.growth import Growth, horizons
from airflow_watermark.policies.auto.partitions import LONGEST_WAIT, Partitions
from airflow_watermark.policies.auto.shadows import (
    BY_DELAY,
    BY_PRICE,
    DELAYS,
    PRICES,
    Rule,
    Shadows,
    reachable_budget,
    release_by_price,
)
from airflow_watermark.policies.auto.signs import signs
from airflow_watermark.policies.auto.sources import MATERIAL, Sources, total
from airflow_watermark.policies.auto.stalls import Progress, progress
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.state import Handover

#: How long it watches a stream before it trusts its predictions. They begin halfway.
WARM_UP = 3 * DAY

_LEAST_DELAY_WHILE_WARMING = 15 * MINUTE
_REFIT_EVERY = 2 * HOUR
_SHORTEST_STEP = 10 * SECOND
_REMEMBERED = 32


class Arrival(NamedTuple):
    """A commit that added rows."""

    committed_at: int
    #: Each lies within one partition.
    spans: Sequence[Span]
    kind: Kind = Kind.APPEND
    #: Commits just before it expired unread.
    after_gap: bool = False


class View(NamedTuple):
    """The stream at one moment. The arrays are of the partitions that have ended on the stream's clock."""

    progress: Progress
    ends: Array
    age: Array
    signs: Array
    #: [partition, horizon]: the rows to come.
    gain: Array
    #: The most that waiting should bring, in usual partitions per hour.
    worth: Array


class Learner(msgspec.Struct):
    sources: Sources
    partitions: Partitions
    growth: Growth
    shadows: Shadows
    backfills: Backfills
    dips: Dips
    #: The times of the last commit, look at the stream, and fit.
    committed_at: int
    looked_at: int
    fitted_at: int
    #: The furthest that the stream's clock has been, and how much of its way was watched.
    clock: float = NEVER
    watched: float = 0
    #: Whether rows have come since the last look, and whether their count was exact.
    unseen: bool = False
    exact: bool = True
    #: The last few times between commits, waits for a release, and lags of the stream's clock at one.
    intervals: list[int] = []
    waits: list[int] = []
    lags: list[int] = []
    #: The rule in force, and the goal's budget for which it was chosen.
    rule: Rule = Rule(None, _LEAST_DELAY_WHILE_WARMING)
    chosen_for: float = 0
    #: The watermark that it would have published if asked at every look, and the real one.
    released: float = NEVER
    published: int | None = None
    #: The last rewrite of a partition that was not released: when, and its lowest event time.
    rewrite: tuple[int, int] | None = None
    #: What an earlier learner left with the watermark, for use until this one knows better.
    handover: Handover | None = None
    #: The newest commit that it was told of.
    through: CommitKey | None = None
    #: Whether its history came from an arrival column.
    read_arrivals: bool = False

    @classmethod
    def starting(cls, at: int, settings: Settings, handover: Handover | None = None) -> "Learner":
        partitions = Partitions.starting(settings.boundaries.floor(at - HOUR))
        learner = cls(
            Sources.empty(),
            partitions,
            Growth.empty(),
            Shadows.empty(),
            Backfills(),
            Dips.empty(),
            at,
            at,
            at,
        )
        learner.handover = handover
        learner._extend(at, settings)
        return learner

    @property
    def started(self) -> bool:
        """Whether any commit has counted."""
        return bool(self.sources.frontier[0] > NEVER)

    @property
    def predicting(self) -> bool:
        return self.watched >= WARM_UP / 2

    @property
    def warming_up(self) -> bool:
        return self.watched < WARM_UP

    @property
    def step(self) -> int:
        """How soon a commit may follow the last."""
        quick = sorted(self.intervals)[len(self.intervals) // 8] if self.intervals else 5 * MINUTE
        return min(max(quick, _SHORTEST_STEP), HOUR)

    @property
    def interval(self) -> int:
        """The usual time between commits."""
        return min(median_low(self.intervals or [self.step]), DAY)

    def size(self, settings: Settings) -> float:
        """The rows of a usual partition."""
        return max(float(self.sources.rhythm.weekly[0]) * settings.granularity / (7 * DAY), 0.01)

    def budget(self, settings: Settings) -> float:
        """The share of rows that may be late: the goal's, unless that cannot be met."""
        return reachable_budget(settings.late_budget, float(self.shadows.late_shares(BY_DELAY)[0]))

    def unseen_sources(self, settings: Settings) -> list[str]:
        """Those that hold the table until they have sent rows."""
        awaited = settings.expected_sources.union(self.handover.sources if self.handover else ())
        return sorted(name for name in awaited - settings.retired_sources if name not in self.sources.index)

    def hand_over(self, settings: Settings) -> Handover:
        """The little that another learner needs in order to be safe, should this one be lost."""
        shares = zip(self.sources.names, self.sources.share.tolist(), strict=True)
        names = [name for name, share in shares if name is not None and share > MATERIAL]
        return Handover(int(self.rule.delay), sorted(names))

    def stalled(self, view: View) -> bool:
        """Whether the stream's clock is further behind than is usual for this table."""
        return self.looked_at - view.progress.clock > 2 * median_low(self.lags or [0]) + 1.5 * self.interval

    def observe(self, arrival: Arrival, settings: Settings, now: int) -> None:
        """Learn from the next commit."""
        spans = [span for span in arrival.spans if span.source not in settings.retired_sources and span.rows]
        at = arrival.committed_at
        if at > now + FUTURE_TOLERANCE:  # The writer's clock is wrong, and the rows are the next best thing.
            at = max((span.high for span in spans), default=0)
        at = max(min(at, now), self.looked_at, self.committed_at)
        if arrival.after_gap:
            self._skip(at, settings)
        if not spans:
            return
        self._pass_time(at - 1, settings)
        self._extend(at, settings)
        released = self.released if self.published is None else min(self.released, self.published)
        if arrival.kind is Kind.REWRITE:
            if lows := [span.low for span in spans if span.high >= max(released, at - LONGEST_WAIT)]:
                self.rewrite = at, min(lows)
            return
        spans = [_as_of(span, at, settings) for span in spans]
        high, rows = np.array([(span.high, span.rows) for span in spans], float).T
        spare = 20 + min(2 * settings.late_budget, 0.01) * self.sources.rhythm.weekly[0] / 7
        if (backfill := self.backfills.find(self.partitions, high, rows, released, spare)).any():
            spans = [span for span, dropped in zip(spans, backfill, strict=True) if not dropped]
            high, rows = high[~backfill], rows[~backfill]
        if spans:
            self._count(spans, high, rows, at, settings)
            self.exact = arrival.kind is Kind.APPEND and all(span.exact for span in spans)

    def _count(self, spans: list[Span], high: Array, rows: Array, at: int, settings: Settings) -> None:
        frontier = self.sources.frontier[0]
        low = np.array([max(span.low, frontier) if span.high > frontier else span.low for span in spans])
        if not settings.source_column:
            self.dips.add(low, high, rows)
        self.sources.record(spans, at, settings.timezone)
        check_source_count(len(self.sources.names) - 1, settings)
        gained = self.partitions.tally(high, rows)
        self.partitions.rows += gained
        self.growth.add(self.partitions, gained)
        self.shadows.count(high, rows, self.published)
        if at > self.committed_at:
            self.intervals = [*self.intervals, at - self.committed_at][-_REMEMBERED:]
        self.committed_at, self.unseen = at, True

    def _extend(self, at: int, settings: Settings) -> None:
        self.partitions.extend(at, settings.boundaries, self.sources.rhythm)
        self.dips.extend(at, offset_at(at, settings.timezone), self.sources.rhythm)

    def _skip(self, until: int, settings: Settings) -> None:
        """Learn nothing from a time whose commits are lost."""
        self._extend(until, settings)
        self.partitions.distrust(until)
        self.sources.learn(settings.timezone)
        self.sources.rhythm.skip(until + offset_at(until, settings.timezone))
        self.growth.drop_examples(np.ones(len(self.growth.start), bool))
        self.looked_at = self.committed_at = self.fitted_at = until
        self.unseen = False

    def catch_up(self, now: int, settings: Settings) -> View:
        """The stream as of the last moment at which there was something new to see. It must have started."""
        self.sources.forget(settings.retired_sources, settings.timezone)
        if self.chosen_for != settings.late_budget:
            self._choose(settings)
        view = self._pass_time(now, settings)
        if (
            self.unseen
            or now - self.looked_at >= self.step
            or settings.boundaries.floor(now) > self.looked_at
        ):
            return self._look(max(now, self.looked_at, self.committed_at), settings)
        return view or self._view(self.looked_at, settings)

    def _pass_time(self, until: int, settings: Settings) -> View | None:
        """Look whenever a publisher might have: after commits, at boundaries, and in silence."""
        view = None
        while self.started:
            if self.unseen:
                at = max(self.committed_at, self.looked_at + _SHORTEST_STEP)
            else:
                # Ever less often in a long silence, so that a weekend or a year takes few looks.
                pause = (self.looked_at - self.committed_at) // 16
                at = self.looked_at + max(self.step, pause)
                if settings.granularity >= self.step:
                    at = min(at, settings.boundaries.after(self.looked_at + pause))
            if at > until:
                break
            view = self._look(at, settings)
        return view

    def _view(self, at: int, settings: Settings) -> View:
        boundary = self.partitions.edges[-2]
        due_now, due_at_boundary = self.sources.due([at, boundary], settings.timezone)
        if self.unseen_sources(settings):
            found = Progress(NEVER, due_now, [])
        else:
            # A short history of a table that had a longer one may show a quiet time that is no rule.
            trusted = self.sources.rhythm.fitted and not (self.handover and self.warming_up)
            found = progress(self.sources, due_now, at, settings, trust_rhythm=trusted)
        if settings.period:
            # A period's last commit may be cut short by an outage, which only the next one's absence shows.
            found = found._replace(clock=min(found.clock, at - self.interval))
        ends = self.partitions.ends
        ends = ends[: ends.searchsorted(found.clock, "right")]
        age, size = found.clock - ends, self.size(settings)
        ahead = horizons(age, self.step)
        due = float(total(due_at_boundary)) if found.clock >= boundary else 0
        edges = self.partitions.edges[: len(ends) + 1]
        dips = np.zeros((2, len(ends))) if settings.source_column else self.dips.missing(edges, found.clock)
        shown = signs(self.partitions, age, ahead[:, 1], due, dips, size, settings.granularity)
        gain = self.growth.predict(age, shown)
        return View(found, ends, age, shown, gain, (gain / ahead).max(1) * (HOUR / size))

    def _look(self, at: int, settings: Settings) -> View:
        partitions = self.partitions
        self.shadows.wait(settings.boundaries.floor(self.looked_at), at - self.looked_at)
        self._extend(at, settings)
        self._keep_up(at, settings)
        view = self._view(at, settings)
        clock = view.progress.clock

        gaining = clock - self.clock > 1.5 * (at - self.looked_at)
        self._watch(clock, at)
        self.growth.close(clock)
        if self.sources.rhythm.fitted:
            self.growth.sample(
                partitions, view.age, view.signs, self.size(settings), self.step, settings.granularity
            )
        else:
            partitions.distrust(at)
        partitions.note(clock)

        self.looked_at, self.unseen = at, False
        if (released := self.release(view, self.released)) > self.released:
            self.released = released
            if not (gaining and self.lags and self.stalled(view)):  # A catch-up's waits are not usual.
                self.waits = [*self.waits, int(at - released)][-_REMEMBERED:]
                self.lags = [*self.lags, int(at - clock)][-_REMEMBERED:]
        self._move_shadows(view)
        partitions.trim(clock)
        return view

    def _keep_up(self, at: int, settings: Settings) -> None:
        """The work that is not needed at every look."""
        if at // DAY > self.looked_at // DAY:
            self.sources.end_day(settings.timezone, settings.expected_sources)
            self.backfills.end_day()
        refit = at - self.fitted_at >= _REFIT_EVERY and self.committed_at > self.fitted_at
        if refit:
            self.sources.refit(settings.timezone)
            self.growth.refit(self.partitions, at - self.fitted_at, self.step)
            self.shadows.fade(min(at - self.fitted_at, DAY), self.watched, self.budget(settings))
            self.fitted_at = at
        if refit or self.warming_up:
            self._choose(settings)

    def _choose(self, settings: Settings) -> None:
        self.chosen_for = settings.late_budget
        if self.warming_up:
            # The latest rows have had no time to show themselves, so it allows for more than it has seen.
            seen = self.shadows.delay_for(self.budget(settings) / 2)
            least = max(_LEAST_DELAY_WHILE_WARMING, self.handover.wait if self.handover else 0)
            self.rule = Rule(None, min(max(1.5 * seen, least), LONGEST_WAIT))
        else:
            if not self.unseen_sources(settings):
                self.handover = None
            self.rule = self.shadows.choose(self.budget(settings))

    def _watch(self, clock: float, at: int) -> None:
        predicting = self.predicting
        if clock > self.clock > NEVER:  # A leap over an outage or a backlog is not experience.
            self.watched += min(clock - self.clock, max(at - self.looked_at, 2 * self.interval))
        self.clock = max(self.clock, float(clock))
        if self.predicting and not predicting:
            self.shadows.restart()

    def _move_shadows(self, view: View) -> None:
        clock, watermarks = view.progress.clock, self.shadows.watermarks
        watermarks[BY_DELAY] = np.maximum(watermarks[BY_DELAY], self.partitions.floor(clock - DELAYS))
        if self.predicting:
            priced = np.maximum(watermarks[BY_PRICE], self._untracked(clock))
            watermarks[BY_PRICE] = release_by_price(PRICES, priced, view.ends, view.worth)
        else:
            watermarks[BY_PRICE] = self.released

    def _untracked(self, clock: float) -> float:
        """Partitions before this are too old to have predictions."""
        return float(min(self.partitions.edges[0], clock - self.rule.delay))

    def rewritten_from(self) -> float:
        """A rewrite's rows cannot be counted, but it shows that their partitions are still changing."""
        if self.rewrite and self.looked_at - self.rewrite[0] <= 2 * self.step:
            return self.rewrite[1]
        return np.inf

    def release(self, view: View, watermark: float) -> float:
        """How far the rule in force takes a watermark. The result may need flooring to a boundary."""
        clock = view.progress.clock
        if self.rule.price is None:
            allowed = clock - self.rule.delay
        else:
            start = np.array([max(watermark, self._untracked(clock))])
            allowed = release_by_price(np.array([self.rule.price]), start, view.ends, view.worth)[0]
        return max(watermark, float(self.partitions.floor(np.array(min(allowed, self.rewritten_from())))))


def _as_of(span: Span, at: int, settings: Settings) -> Span:
    """The span with the highest time that its rows can really have, in a commit made ``at`` that time."""
    if span.high > at:
        return span._replace(low=min(span.low, at), high=at)
    # Times that are cut down to the hour or the day would look like a stall for as long as that lasts.
    end = span.high + settings.period
    if not settings.period and span.rows > 1 and span.low == span.high == settings.boundaries.floor(end):
        end = settings.boundaries.after(span.high)
    return span._replace(high=min(at, end - 1)) if span.high < at <= end else span
