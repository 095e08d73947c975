"""What ``auto`` remembers of a table, and how each commit and each passing minute changes it.

It looks at the stream after each commit and at set times in between, never at a publisher's. So it gives
the same answers however often it is asked.
"""

from collections.abc import Sequence
from functools import partial
from statistics import median_low
from typing import NamedTuple

import msgspec
import numpy as np

from airflow_watermark.commits.tally import check_source_count
from airflow_watermark.model.commits import CommitKey, Kind, Span
from airflow_watermark.model.outlook import Hole
from airflow_watermark.model.times import DAY, EARLIEST, FUTURE_TOLERANCE, HOUR, MINUTE, SECOND, offset_at
from airflow_watermark.policies.auto.arrays import NEVER, Array
from airflow_watermark.policies.auto.backfills import Backfills
from airflow_watermark.policies.auto.candidates import (
    BY_DELAY,
    BY_GOAL,
    BY_PRICE,
    DELAYS,
    PRICES,
    RULES,
    CandidateRules,
    release_by_price,
)
from airflow_watermark.policies.auto.features import features
from airflow_watermark.policies.auto.goals import LEAST_BLIND_DELAY, Goals
from airflow_watermark.policies.auto.growth import Growth, horizons
from airflow_watermark.policies.auto.hidden_stalls import HiddenStalls
from airflow_watermark.policies.auto.holes import FAR_SHORT, Holes
from airflow_watermark.policies.auto.partitions import LONGEST_WAIT, RecentPartitions
from airflow_watermark.policies.auto.sources import MATERIAL, Sources, total
from airflow_watermark.policies.auto.stalls import StreamClock, read_clock
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.state import LearnerFallback

#: How long it watches a stream before it trusts its predictions. They begin halfway.
WARM_UP = 3 * DAY

_REFIT_EVERY = 2 * HOUR
#: Several writers' commits are judged together, as each alone looks like a dip.
_JUDGE_EVERY = 4 * MINUTE
#: A suspected dip holds for this long, or for longer if these many rows take that.
_SUSPICION, _TELLING_ROWS = 30 * MINUTE, 300
#: Rows that fill a hole within this time are only late.
_SOON = 90 * MINUTE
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


class StreamState(NamedTuple):
    """The stream at one moment. The arrays are of the partitions that have ended on the stream's clock."""

    at: int
    clock: StreamClock
    ends: Array
    age: Array
    features: Array
    #: [partition, horizon]: the rows to come.
    gain: Array
    #: The most that waiting should bring, in usual partitions per hour.
    worth: Array


class Learner(msgspec.Struct):
    sources: Sources
    partitions: RecentPartitions
    growth: Growth
    candidates: CandidateRules
    goals: Goals
    holes: Holes
    backfills: Backfills
    hidden: HiddenStalls
    #: The times of the last commit, look at the stream, judging of its flow, and fit.
    committed_at: int
    looked_at: int
    judged_at: int
    fitted_at: int
    #: The furthest that the stream's clock has been, and how much of its way was watched.
    clock: float = NEVER
    watched: float = 0
    #: Whether rows have come since the last look, and whether the whole stream had stopped at that look.
    unseen: bool = False
    stopped: bool = False
    #: The last commit's kind, and whether its count was exact.
    kind: Kind = Kind.APPEND
    exact: bool = True
    #: The last few times between commits, waits for a release, and lags of the stream's clock at one.
    intervals: list[int] = []
    waits: list[int] = []
    lags: list[int] = []
    #: The watermark and the settings that it was last asked with.
    published: int | None = None
    asked_with: str = ""
    #: The last rewrite that showed no progress: the stream's clock then, and its lowest open event time.
    rewrite: tuple[float, int] | None = None
    #: What an earlier learner left with the watermark, for use until this one knows better.
    fallback: LearnerFallback | None = None
    #: The newest commit that it was told of.
    through: CommitKey | None = None
    #: Whether its history came from an arrival column.
    read_arrivals: bool = False
    #: The time through which the table is proved to have all that its writer was given, if that is asked.
    drained: int | None = None

    @classmethod
    def starting(cls, at: int, settings: Settings, fallback: LearnerFallback | None = None) -> "Learner":
        learner = cls(
            Sources.empty(),
            RecentPartitions.starting(settings.boundaries.floor(at - HOUR)),
            Growth.empty(),
            CandidateRules.empty(),
            Goals.starting(at, settings.late_budget),
            Holes.empty(RULES),
            Backfills(),
            HiddenStalls.empty(),
            committed_at=at,
            looked_at=at,
            judged_at=at,
            fitted_at=at,
            fallback=fallback,
        )
        learner._extend(at, settings)
        learner.choose_rules(settings)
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
    def bounds(self) -> Array:
        """How far each goal has been released, holes aside. The last is the table's own."""
        return self.candidates.watermarks[BY_GOAL]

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
        return max(float(self.sources.volume.weekly[0]) * settings.granularity / (7 * DAY), 0.01)

    def _awaited(self, settings: Settings) -> frozenset[str]:
        awaited = settings.expected_sources.union(self.fallback.sources if self.fallback else ())
        return awaited - settings.retired_sources

    def unseen_sources(self, settings: Settings) -> list[str]:
        """Those that hold the table, and have yet to send a row."""
        return sorted(self._awaited(settings) - self.sources.index.keys())

    def make_fallback(self) -> LearnerFallback:
        """The little that another learner needs in order to be safe, should this one be lost."""
        shares = zip(self.sources.names, self.sources.share.tolist(), strict=True)
        names = [name for name, share in shares if name is not None and share > MATERIAL]
        return LearnerFallback(int(self.goals.delay[-1]), sorted(names))

    def stalled(self, clock: StreamClock, at: int) -> bool:
        """Whether rows are owed, and the stream's clock is further behind than is usual for this table."""
        return clock.time == NEVER or (bool(clock.behind) and self._overdue(clock.time, at))

    def _overdue(self, time: float, at: int) -> bool:
        return bool(at - time > 2 * median_low(self.lags or [0]) + 1.5 * self.interval)

    def observe(self, arrival: Arrival, settings: Settings, now: int) -> None:
        """Learn from the next commit."""
        spans = [span for span in arrival.spans if span.source not in settings.retired_sources and span.rows]
        at = arrival.committed_at
        if at > now + FUTURE_TOLERANCE:  # The writer's clock is wrong, and the rows are the next best thing.
            at = max((span.high for span in spans), default=0)
        at = max(min(at, now), self.looked_at, self.committed_at)
        self._follow(settings)
        if arrival.after_gap:
            self._skip(at, settings)
        if not spans:
            return
        self._pass_time(at - 1, settings)
        self._extend(at, settings)
        self.holes.extend(at, settings.boundaries, partial(self._usual_between, settings))
        if arrival.kind is Kind.REWRITE:
            spans = self._progress_in(spans, at)
        if spans := self._without_backfill([_as_of(span, at, settings) for span in spans], settings):
            self._keep_up(at, settings)
            self.kind = arrival.kind
            self._count(spans, at, settings)
            self.exact = arrival.kind is Kind.APPEND and all(span.exact for span in spans)

    def _usual_between(self, settings: Settings, edges: Array) -> Array:
        usual: Array = (
            self.sources.volume.rows_between(edges, settings.timezone) * self.sources.flow.paces[0, 1]
        )
        return usual

    def _progress_in(self, spans: list[Span], at: int) -> list[Span]:
        """The part of a rewrite that is past its sources' highest times. Older rows may only be copies."""
        fresh, newest = [], max(self.sources.frontier[0], *(span.high for span in spans))
        for span in spans:
            index = self.sources.index.get(span.source)
            reached = int(
                newest - HOUR if index is None else max(self.sources.frontier[index], 0) or newest - HOUR
            )
            if span.high > reached:
                low = max(span.low, reached + 1)
                rows = round(span.rows * (span.high + 1 - low) / (span.high + 1 - span.low))
                fresh.append(span._replace(low=low, rows=max(rows, 1)))
        lows = [span.low for span in spans if span.high >= max(self.bounds[-1], at - LONGEST_WAIT)]
        if lows and not fresh:
            self.rewrite = self.clock, min(lows)
        return fresh

    def _without_backfill(self, spans: list[Span], settings: Settings) -> list[Span]:
        """Its rows are late for each goal all the same, but teach nothing."""
        high, rows = np.array([(span.high, span.rows) for span in spans], float).reshape(-1, 2).T
        spare = 20 + min(2 * settings.late_budget, 0.01) * self.sources.volume.weekly[0] / 7
        behind = (high < self.bounds[-1]) & ~self.holes.cover(high)
        if not (
            backfill := self.backfills.find(self.partitions, high, rows, behind, self.bounds[-1], spare)
        ).any():
            return spans
        self.goals.count(self.candidates.late_of(high, rows * backfill)[BY_GOAL], rows @ backfill)
        return [span for span, dropped in zip(spans, backfill, strict=True) if not dropped]

    def _count(self, spans: list[Span], at: int, settings: Settings) -> None:
        sources, partitions = self.sources, self.partitions
        source = sources.numbers(spans)
        check_source_count(len(sources.names) - 1, settings)
        low, high, rows = np.array([span[1:4] for span in spans], float).T
        frontier = sources.frontier[0]
        if not sources.volume.fitted:
            sources.judge_gaps(self.holes, at, source, low, high, settings.timezone)
        sources.record(spans, at, settings.timezone)
        gained = partitions.tally(high, rows)
        partitions.rows += gained
        self.growth.add(partitions, gained)
        holed = self.holes.cover(high)
        late = self.candidates.late_of(high, rows * ~holed)
        if holed.any():  # A stream that has lastingly become slower looks like a dip at first.
            self.candidates.lately[0, :-1] += self.candidates.late_of(
                high, rows * (holed & (high > at - _SOON))
            )
        late += self.holes.count(high, sources.lane[source], rows)
        self.candidates.count(late, rows.sum())
        self.goals.count(late[BY_GOAL], rows.sum())

        # Rows that are later than all but a few are a backlog, and do not show that a source keeps up.
        lateness = self.candidates.delay_for(np.array(0.01 * min(HOUR / settings.granularity, 1)))
        since = partitions.floor(sources.flow.reached - lateness)
        came = np.bincount(source, rows * (high >= since[source]), len(since))
        timely = np.bincount(source, rows * (high >= since[0]), len(since))
        came[0] = timely.sum()
        sources.timely += timely
        sources.flow.came += came
        if not settings.source_column:
            fresh = (high >= since[0]) & (high.max() > frontier > NEVER)
            self.hidden.add(np.where(fresh, frontier, low), np.where(fresh, high.max(), high), rows)
        crossed = partitions.floor(sources.frontier[:1])[0] > frontier
        if crossed or at - self.judged_at >= _JUDGE_EVERY or not sources.level[source].all():
            self.judged_at = at
            sources.judge(self.holes, at, float(lateness), settings.timezone, rough=self.kind is Kind.REWRITE)
            if len(self.holes.open_new(self.candidates.watermarks)):
                self._set_holes_aside()
        if at > self.committed_at:
            self.intervals = [*self.intervals, at - self.committed_at][-_REMEMBERED:]
        self.committed_at, self.unseen = at, True

    def adopt(self, holes: Sequence[Hole]) -> None:
        """Go on holding these, whoever found them."""
        if self.holes.adopt(holes):
            self._set_holes_aside()

    def _set_holes_aside(self) -> None:
        holed = self.holes.cover(self.partitions.edges[:-1])
        self.partitions.holed |= holed
        self.partitions.sampled[holed] = np.inf
        self.growth.drop_examples(self.holes.cover(self.growth.start))

    def _extend(self, at: int, settings: Settings) -> None:
        self.partitions.extend(at, settings.boundaries, self.sources.volume)
        if not settings.source_column:
            self.hidden.extend(at, offset_at(at, settings.timezone), self.sources.volume)

    def _skip(self, until: int, settings: Settings) -> None:
        """Learn nothing from a time whose commits are lost."""
        self._extend(until, settings)
        self.partitions.distrust(until)
        self.sources.skip(until, settings.timezone)
        self.growth.drop_examples(np.ones(len(self.growth.start), bool))
        self.looked_at = self.committed_at = self.fitted_at = until
        self.unseen = False

    def _keep_up(self, at: int, settings: Settings) -> None:
        """The work that is not needed at every commit."""
        if at // DAY > self.committed_at // DAY:
            self.sources.end_day(settings.timezone, settings.expected_sources)
            self.backfills.end_day()
            self.candidates.end_day()
        if at - self.fitted_at >= _REFIT_EVERY:
            self.sources.refit(settings.timezone)
            kept = self.candidates.end_period(at - self.fitted_at, self.watched, self.goals.reachable[-1])
            self.growth.refit(self.partitions, at - self.fitted_at, self.step, kept)
            self.fitted_at = at
            self.choose_rules(settings)

    def choose_rules(self, settings: Settings) -> None:
        if not (self.warming_up or self.unseen_sources(settings)):
            self.fallback = None
        least = self.fallback.wait if self.fallback else 0
        self.goals.choose(self.candidates, least if self.warming_up else None)

    def _follow(self, settings: Settings) -> None:
        self.sources.forget(settings.retired_sources, settings.timezone)
        if self.goals.budget[-1] != settings.late_budget:
            self.goals.set_own(settings.late_budget, self.candidates)
            self.choose_rules(settings)

    def set_drained(self, through: int | None) -> None:
        if through != self.drained:
            if through is not None and self.drained is None:  # History was read without the proof.
                np.minimum(self.candidates.watermarks, through, out=self.candidates.watermarks)
                self.clock = min(self.clock, float(through))
            self.drained, self.unseen = through, True

    def catch_up(self, now: int, settings: Settings, published: int | None) -> StreamState:
        """The stream as of its last look up to ``now``. It must have started."""
        self._follow(settings)
        asked_with = repr(
            (
                settings.late_budget,
                settings.patience,
                sorted(self._awaited(settings)),
                len(self.sources.names),
            )
        )
        if lowered := self.published is not None and (published or NEVER) < self.published:
            np.minimum(self.bounds, published or NEVER, out=self.bounds)
        changed, self.published, self.asked_with = (
            self.asked_with not in ("", asked_with),
            published,
            asked_with,
        )
        state = self._pass_time(now, settings)
        if self.unseen or lowered or changed:
            self.unseen = True
            state = self._look(max(self.looked_at, self.committed_at), settings)
        # It does not look at a stream that has stopped, but what that owes is told as of now.
        if (at := max(now if self.stopped else 0, self.looked_at)) > self.looked_at:
            self._extend(at, settings)
            self.partitions.trim(self.clock)
        return (
            state if state and state.at == at else self._state(at, self._read_clock(at, settings), settings)
        )

    def _pass_time(self, until: int, settings: Settings) -> StreamState | None:
        state = None
        while self.started and (self.unseen or not self.stopped):
            at = max(self.committed_at, self.looked_at + _SHORTEST_STEP)
            if (at := at if self.unseen else self._next_look(self.looked_at, settings)) > until:
                break
            state = self._look(at, settings)
        return state

    def _next_look(self, last: int, settings: Settings) -> int:
        """At each boundary, and ever less often in between, so that a weekend or a year takes few looks."""
        silence = last - self.committed_at
        skipped = silence // 256 if silence // 256 > settings.granularity else 0
        at = last + max(self.step, silence // 16)
        return min(at, settings.boundaries.after(last + skipped)) if settings.granularity >= self.step else at

    def next_change(self, clock: StreamClock, settings: Settings) -> int | None:
        """The first look at which, with no commit, a bound, a hole or the state could change."""
        at, stalled, lowest = self.looked_at, self.stalled(clock, self.looked_at), self.bounds.min()
        if self.stopped:
            return None
        for _ in range(12):
            clock = self._read_clock(at := self._next_look(at, settings), settings)
            releasing = clock.time > self.clock and settings.boundaries.floor(int(clock.time)) > lowest
            if releasing or self.holes.open.any() or self.stalled(clock, at) != stalled:
                break
            if self._has_stopped(clock, at):
                return None
        return at

    def _has_stopped(self, clock: StreamClock, at: int) -> bool:
        return 0 in clock.behind and self._overdue(max(self.sources.frontier[0], clock.time), at)

    def _read_clock(self, at: int, settings: Settings) -> StreamClock:
        # A short history of a table that had a longer one may show a quiet time that is no rule.
        trusted = self.sources.volume.fitted and not (self.fallback and self.warming_up)
        clock = read_clock(self.sources, at, self._awaited(settings), settings, trust_volume=trusted)
        if self.unseen_sources(settings):
            return clock._replace(time=NEVER)
        if self.drained is not None and self.drained < clock.time:
            clock = clock._replace(time=self.drained if self.drained > EARLIEST else NEVER)
        # A period's last commit may be cut short by an outage, which only the next one's absence shows.
        return clock._replace(time=min(clock.time, at - self.interval)) if settings.period else clock

    def _state(self, at: int, clock: StreamClock, settings: Settings) -> StreamState:
        partitions, size, boundary = self.partitions, self.size(settings), self.partitions.edges[-2]
        ends = partitions.ends[: partitions.ends.searchsorted(clock.time, "right")]
        age = clock.time - ends
        ahead, due = horizons(age, self.step), 0.0
        if clock.time >= boundary > self.sources.frontier.min():
            due = float(total(self.sources.due([boundary], settings.timezone))[0])
        edges = partitions.edges[: len(ends) + 1]
        hidden = (
            np.zeros((2, len(ends))) if settings.source_column else self.hidden.missing(edges, clock.time)
        )
        level = min(self.sources.flow.paces[0, 1] * 1.15, 1)
        shown = features(partitions, age, ahead[:, 1], due, hidden, level, size, settings.granularity)
        gain = self.growth.predict(age, shown)
        return StreamState(at, clock, ends, age, shown, gain, (gain / ahead).max(1) * (HOUR / size))

    def _look(self, at: int, settings: Settings) -> StreamState | None:
        """Returns None if neither a row nor the clock has moved."""
        self._extend(at, settings)
        clock, elapsed, was_stopped = self._read_clock(at, settings), at - self.looked_at, self.stopped
        self._count_waits(at, settings)
        news, self.unseen, self.looked_at = self.unseen or clock.time > self.clock, False, at
        self.stopped = self._has_stopped(clock, at)
        if self.holes.open.any() or self.sources.flow.dipping.any():
            stopped = was_stopped or self.stopped or self.sources.trickling
            self._tend_holes(clock.time, 0 if stopped else elapsed, settings)
        if not news:
            return None
        if self.warming_up:
            self.choose_rules(settings)
        state, partitions = self._state(at, clock, settings), self.partitions
        gaining = clock.time - self.clock > 1.5 * elapsed
        self._watch(clock.time, elapsed, settings)
        self.growth.close(clock.time)
        if self.sources.volume.fitted:
            size = self.size(settings)
            self.growth.sample(partitions, state.age, state.features, size, self.step, settings.granularity)
        else:
            partitions.distrust(at)
        partitions.note(clock.time)

        before = self.bounds[-1]
        self._release(state, settings)
        # A catch-up's waits are not usual.
        if self.bounds[-1] > before and not (gaining and self.lags and self.stalled(clock, at)):
            self.waits = [*self.waits, int(at - self.bounds[-1])][-_REMEMBERED:]
            self.lags = [*self.lags, int(at - clock.time)][-_REMEMBERED:]
        partitions.trim(clock.time)
        self.holes.trim(clock.time - min(3 * HOUR, 64 * settings.granularity))
        return state

    def _count_waits(self, at: int, settings: Settings) -> None:
        elapsed, holes = at - self.looked_at, self.holes
        # The newest boundary, on average over that time.
        boundary = (settings.boundaries.floor(self.looked_at) + settings.boundaries.floor(at - 1)) / 2
        behind = np.maximum(boundary - self.candidates.watermarks, 0)
        self.candidates.waited += np.minimum(behind, 2 * LONGEST_WAIT) * elapsed
        if self.bounds.min() > NEVER:
            held = (holes.end - holes.start)[holes.open] @ (holes.end[holes.open, None] <= self.bounds)
            self.goals.wait(behind[BY_GOAL] + held, elapsed, at)

    def _tend_holes(self, clock: float, elapsed: int, settings: Settings) -> None:
        holes, flow = self.holes, self.sources.flow
        holes.wait(self.looked_at, elapsed, clock)
        flow.lasted *= holes.filled_at != self.looked_at
        flow.wait(elapsed, settings.patience + HOUR)
        done = self.holes_left(settings) <= 0
        if done.any() and ((unfilled := holes.close(done)) or not holes.open.any()):
            flow.settle(unfilled=unfilled)

    def holes_left(self, settings: Settings) -> Array:
        """For each hole, how much longer it is held if no rows come for it."""
        return self.holes.time_left(self.sources.flow.error, self.step, settings.patience)

    def _watch(self, clock: float, elapsed: int, settings: Settings) -> None:
        predicting, warming_up = self.predicting, self.warming_up
        if clock > self.clock > NEVER:  # A leap over an outage or a backlog is not experience.
            self.watched += min(clock - self.clock, max(elapsed, 2 * self.interval))
        self.clock = max(self.clock, float(clock))
        if self.predicting and not predicting:
            self.candidates.restart()
        if warming_up and not self.warming_up:
            self.choose_rules(settings)

    def rewritten_from(self) -> float:
        """A rewrite's older rows cannot be counted, but show that their partitions are still changing."""
        return self.rewrite[1] if self.rewrite and self.clock - self.rewrite[0] <= 2 * self.step else np.inf

    def suspect_from(self, clock: float, granularity: int) -> float:
        """Partitions wait for a while from where the rows may have dipped."""
        began = self.sources.flow.suspect_from(FAR_SHORT * self.holes.size[-1])
        enough = _TELLING_ROWS * min(granularity, HOUR) / self.holes.size[-1]
        return max(began, clock - min(max(enough, _SUSPICION), 4 * _SUSPICION))

    def _release(self, state: StreamState, settings: Settings) -> None:
        """Move the watermark of each rule and each goal."""
        clock, goals, holes, old = state.clock.time, self.goals, self.holes, self.candidates.watermarks
        new = np.empty(RULES)
        new[BY_DELAY], new[BY_GOAL] = clock - DELAYS, clock - goals.delay
        if self.predicting:
            # Partitions that are too old to have predictions wait for a delay.
            priced = np.concatenate([np.arange(len(PRICES)), BY_GOAL.start + np.flatnonzero(goals.price > 0)])
            new[BY_PRICE] = new[-1]
            start = np.maximum(old[priced], np.minimum(new[priced], self.partitions.edges[0]))
            prices = np.concatenate([PRICES, goals.price[goals.price > 0]])
            new[priced] = release_by_price(prices, start, state.ends, state.worth)
        else:
            new[BY_PRICE] = new[-1]
        limit = min(self.rewritten_from(), self.suspect_from(clock, settings.granularity))
        if self.kind is Kind.REWRITE:  # Its late rows cannot be told from copies.
            limit = min(limit, clock - LEAST_BLIND_DELAY)
        new = np.maximum(old, self.partitions.floor(np.minimum(new, limit)))
        goals.in_order(new[BY_GOAL])
        # A hole that the table had already released is no hold, but still stops stricter goals.
        for hole in np.flatnonzero(holes.open & holes.passed[:, -1]):
            np.minimum(new, np.maximum(old, holes.start[hole]), out=new, where=~holes.passed[hole] & _IS_GOAL)
        self.candidates.watermarks = new


_IS_GOAL = np.arange(RULES) >= BY_GOAL.start


def _as_of(span: Span, at: int, settings: Settings) -> Span:
    """The span with the highest time that its rows can really have, in a commit made ``at`` that time."""
    if span.high > at:
        return span._replace(low=min(span.low, at), high=at)
    # Times that are cut down to the hour or the day would look like a stall for as long as that lasts.
    end = span.high + settings.period
    if not settings.period and span.rows > 1 and span.low == span.high == settings.boundaries.floor(end):
        end = settings.boundaries.after(span.high)
    return span._replace(high=min(at, end - 1)) if span.high < at <= end else span
