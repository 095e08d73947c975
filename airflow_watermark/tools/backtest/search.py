"""Chooses settings on the earlier part of a history, and checks them on the later part."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial
from itertools import takewhile
from math import inf

from airflow_watermark.model.times import MINUTE
from airflow_watermark.tools.backtest import candidates
from airflow_watermark.tools.backtest.candidates import Auto, FixedDelay, Rule
from airflow_watermark.tools.backtest.releases import Sweep, release_times, replay
from airflow_watermark.tools.backtest.scores import Goal, Partitions, Score
from airflow_watermark.tools.backtest.trace import Trace

FEWEST_PARTITIONS = 24
#: A setting tuned to just meet the goal would miss it on every other stretch of history.
_MARGIN = 2
#: How much of the wait a riskier kind of setting must save.
_WORTH_THE_RISK = 0.05
_NEXT_TO_NOTHING = 0.02
#: ``auto`` aims at the goal, so it lands on either side of it: by up to this factor.
AUTO_TOLERANCE = 1.15
#: A rule that was tuned to one history must save this share of ``auto``'s wait, and this long.
CLEARLY_SOONER, _NOTICEABLE = 0.2, 2 * MINUTE
_LADDER = [n * MINUTE for n in (0, 5, 10, 15, 30, 45, 60, 90, 120, 180, 240, 360, 720, 1440, 2880, 5760)]


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    #: The choice missed the goal on the later part.
    NOT_CONFIRMED = "not-confirmed"
    NO_SETTING = "no-setting"
    TOO_SHORT = "too-short"


@dataclass(frozen=True, slots=True)
class Result:
    rule: Rule | Auto | FixedDelay
    whole: Score
    #: None when the history is too short to split.
    earlier: Score | None = None
    later: Score | None = None


@dataclass(frozen=True, kw_only=True)
class Report:
    verdict: Verdict
    goal: Goal
    partitions: Partitions
    #: Where the later part begins.
    split_at: int | None = None
    #: ``auto`` or a hand-tuned rule; a recommendation only if the verdict confirms it.
    chosen: Result | None = None
    #: None if it was not tried, as for a goal of 100%.
    auto: Result | None = None
    #: The best hand-tuned rule on the earlier part.
    tuned: Result | None = None
    #: The same without an idle timeout, when that one has one.
    without_idle: Result | None = None
    #: When the choice is not confirmed: the best on both parts, which leaves nothing to check it on.
    fallback: Result | None = None
    fixed: Result | None = None
    current: Result | None = None
    defaults: Result | None = None
    #: Each rule with the delay that meets the goal soonest, or with none if no delay does.
    tried: Sequence[Result] = ()
    #: Fixed delays, then the chosen rules, each over a range of delays.
    curves: Sequence[Sequence[Result]] = ()


def backtest(
    trace: Trace,
    goal: Goal,
    *,
    idle: bool = True,
    auto: bool = True,
    current: Rule | Auto | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """``idle`` allows idle timeouts, and ``auto`` that policy. ``current`` is shown beside the rest."""
    search = Search(trace, goal)
    partitions, exact = search.partitions, cache(search.exact)
    report = Report(verdict=Verdict.TOO_SHORT, goal=goal, partitions=partitions)
    if len(partitions):
        report = replace(report, current=exact(current) if current else None, defaults=exact(Rule()))
        if auto and goal.late:
            report = replace(report, auto=exact(Auto(round(1 - goal.late, 10), trace.settings.source_column)))
    if search.split is None:
        return report

    rules, timeouts = candidates.rules(trace), [None, *(candidates.idle_timeouts(trace) if idle else ())]
    tried: list[Result] = []
    for done, rule in enumerate(rules, 1):
        tried += search.tune(rule, timeouts)
        on_progress(done, len(rules) + 1)
    fit = [result for result in tried if search.fits(result.earlier)]
    chosen = _best(fit)
    without_idle = _best([r for r in fit if not _idle(r)]) if chosen and _idle(chosen) else None
    fixed = search.fixed()
    curves = [search.curve(r) for r in (fixed, chosen, without_idle) if r]
    # What is recommended is replayed in full, so that its figures rest on no derivation.
    chosen, without_idle = (r and exact(r.rule) for r in (chosen, without_idle))
    verdict, fallback = Verdict.CONFIRMED if chosen else Verdict.NO_SETTING, None
    if chosen and not search.confirms(chosen.later):
        verdict, fallback = Verdict.NOT_CONFIRMED, _best([r for r in fit if search.confirms(r.later)])
    tuned = chosen
    if (learned := report.auto) and keeps_to(goal, learned):
        rivals = (r for r in (tuned, without_idle) if r and search.confirms(r.later))
        chosen = next((r for r in rivals if _clearly_better(r, learned)), learned)
        verdict, fallback = Verdict.CONFIRMED, None
    on_progress(len(rules) + 1, len(rules) + 1)
    return replace(
        report,
        verdict=verdict,
        split_at=partitions.starts[search.split],
        chosen=chosen,
        tuned=tuned,
        without_idle=without_idle,
        fallback=fallback,
        fixed=fixed,
        tried=tried,
        curves=curves,
    )


class Search:
    def __init__(self, trace: Trace, goal: Goal) -> None:
        self._trace, self._goal = trace, goal
        self._delays = candidates.delays(trace)
        self.partitions = Partitions(trace)
        split = len(self.partitions) * 2 // 3
        rows = [to_come[0] for to_come in self.partitions.to_come]
        enough = len(rows) >= FEWEST_PARTITIONS and any(rows[:split]) and any(rows[split:])
        self.split = split if enough else None

    def fits(self, earlier: Score | None) -> bool:
        """Holding partitions for ever has no late rows, and is no way to meet a goal."""
        return earlier is not None and self._goal.met_by(earlier, errors=_MARGIN) and not earlier.unreleased

    def confirms(self, later: Score | None) -> bool:
        return later is not None and self._goal.met_by(later) and later.unreleased < later.partitions / 2

    def exact(self, rule: Rule | Auto) -> Result:
        advances = replay(self._trace, rule.applied_to(self._trace.settings))
        return self._result(rule, release_times(advances, self.partitions.ends))

    def fixed(self) -> Result:
        delay = self._least_delay(self._fixed_times)
        delay = self._delays[-1] if delay is None else delay
        return self._result(FixedDelay(delay), self._fixed_times(delay))

    def tune(self, rule: Rule, timeouts: Sequence[int | None]) -> list[Result]:
        sweep = Sweep(self._trace, rule.applied_to(self._trace.settings), timeouts)
        results = []
        for timeout in filter(sweep.fires, timeouts):
            times = partial(sweep.release_times, self.partitions.ends, timeout=timeout)
            least = self._least_delay(times)
            delay = 0 if least is None else self._with_free_delay(times, least)
            results.append(self._result(replace(rule, delay=delay, idle_timeout=timeout), times(delay)))
        return results

    def curve(self, around: Result) -> list[Result]:
        rule, times = around.rule, self._fixed_times
        assert not isinstance(rule, Auto)
        if isinstance(rule, Rule):
            sweep = Sweep(self._trace, rule.applied_to(self._trace.settings), [rule.idle_timeout])
            times = partial(sweep.release_times, self.partitions.ends, timeout=rule.idle_timeout)
        longest = min(self._delays[-1], 2 * rule.delay + 30 * MINUTE)
        # Late rows can fall off a cliff just before the tuned delay, which a line must not smooth over.
        before = [delay for delay in self._delays if delay < rule.delay][-1:]
        delays = sorted({rule.delay, *before, *(delay for delay in _LADDER if delay <= longest)})
        return [self._result(replace(rule, delay=delay), times(delay)) for delay in delays]

    def _fixed_times(self, delay: int) -> list[int]:
        return [end + delay for end in self.partitions.ends]

    def _least_delay(self, times: Callable[[int], list[int]]) -> int | None:
        def enough(delay: int) -> bool:
            return self._goal.met_by(self.partitions.score(times(delay), slice(self.split)), errors=_MARGIN)

        if enough(0):
            return 0
        index = bisect_left(self._delays, True, key=enough)
        if index == len(self._delays):
            return None
        held = self.partitions.score(times(self._delays[index]), slice(self.split)).unreleased
        return None if held else self._delays[index]

    def _with_free_delay(self, times: Callable[[int], list[int]], least: int) -> int:
        """Releases happen only at commits, so a longer delay is often safety that costs next to no wait."""

        def wait(delay: int) -> float:
            score = self.partitions.score(times(delay), slice(self.split))
            return inf if score.unreleased else score.mean_wait

        limit = wait(least) * (1 + _NEXT_TO_NOTHING)
        longer = (delay for delay in self._delays if delay > least)
        return max(takewhile(lambda delay: wait(delay) < limit, longer), default=least)

    def _result(self, rule: Rule | Auto | FixedDelay, times: Sequence[int]) -> Result:
        parts = [slice(None)]
        if self.split is not None:
            parts += [slice(self.split), slice(self.split, None)]
        return Result(rule, *(self.partitions.score(times, part) for part in parts))


def keeps_to(goal: Goal, auto: Result) -> bool:
    """``auto`` is not tuned to the history, so all of it is a check. Its warm-up must not hide the rest."""
    loose, later = replace(goal, late=goal.late * AUTO_TOLERANCE), auto.later or auto.whole
    return (
        loose.met_by(auto.whole)
        and loose.met_by(later, errors=-_MARGIN)
        and later.unreleased < later.partitions / 2
    )


def _clearly_better(tuned: Result, auto: Result) -> bool:
    """Much sooner on the part that it was not tuned on, and as safe in an outage or a source's stall."""
    assert tuned.later and auto.later and isinstance(tuned.rule, Rule) and isinstance(auto.rule, Auto)
    saved = auto.later.mean_wait - tuned.later.mean_wait
    as_safe = not _idle(tuned) and tuned.rule.source_column == auto.rule.source_column
    return as_safe and saved >= max(CLEARLY_SOONER * auto.later.mean_wait, _NOTICEABLE)


def _idle(result: Result) -> bool:
    return isinstance(result.rule, Rule) and result.rule.idle_timeout is not None


def _best(results: Sequence[Result]) -> Result | None:
    """The shortest wait. Near it, prefer what would also survive an outage or a stalled source."""
    scored = [(r.earlier.mean_wait, r.earlier.late, r) for r in results if r.earlier]
    if not scored:
        return None
    near = min(wait for wait, _, _ in scored) * (1 + _WORTH_THE_RISK)

    def rank(entry: tuple[float, float, Result]) -> tuple[bool, bool, bool, float, float]:
        wait, late, result = entry
        by_source = isinstance(result.rule, Rule) and result.rule.source_column is not None
        return wait > near, _idle(result), not by_source, wait, late

    return min(scored, key=rank)[2]
