"""Late rows against wait: the backtest's recommendation, beside what a team could use instead."""

import argparse
import gc
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean

from airflow_watermark.cli import _backtest_chart as chart
from airflow_watermark.cli.output import print_table, say
from airflow_watermark.model.times import DAY, MINUTE
from airflow_watermark.tools.backtest.candidates import FixedDelay, Rule
from airflow_watermark.tools.backtest.releases import Sweep, release_times, replay
from airflow_watermark.tools.backtest.scores import Goal, Partitions, Score
from airflow_watermark.tools.backtest.search import Report, backtest
from airflow_watermark.tools.backtest.trace import Trace
from benchmarks import traces
from benchmarks.targets import Target, judge
from tests.support.hindsight import hindsight

CDC_GOAL = Goal(late=0.0001, worst=0.01)
FLIGHTS_GOAL = Goal(late=0.01)

_DELAYS = range(0, DAY, MINUTE)
_WINDOWS = (1, 2, 3, 5, 8, 13, 20)


@dataclass(frozen=True)
class Measured:
    report: Report
    ours: Score
    fixed: Score
    last_row: Score


def measure(title: str, trace: Trace, goal: Goal) -> Measured:
    """The baselines are tuned on the whole trace, with no margin; the recommendation is not."""
    report = backtest(trace, goal, auto=False)
    partitions, chosen, defaults = report.partitions, report.chosen, report.defaults
    assert chosen and chosen.later and defaults, report.verdict
    delay, fixed = _tuned(partitions, goal, lambda delay: [end + delay for end in partitions.ends])
    last_row = partitions.score(hindsight(partitions, Goal(0)))
    rows = [
        ("Recommended", chosen.rule, chosen.whole),
        ("  on the unseen last third", report.verdict.value, chosen.later),
        *(("Recommended without idle", r.rule, r.whole) for r in (report.without_idle,) if r),
        ("Defaults", defaults.rule, defaults.whole),
        ("Best fixed delay", FixedDelay(delay), fixed),
        ("Flink's rule", *_best_of(trace, partitions, goal, [Rule("bounded", 1)])),
        ("Table-wide min", *_best_of(trace, partitions, goal, [Rule("min", n) for n in _WINDOWS])),
        ("Each hour's last row", "", last_row),
        ("Hindsight optimum", "", partitions.score(hindsight(partitions, goal))),
    ]
    say()
    say(f"{title}: {len(partitions):,} hours, {fixed.rows:,} rows", style="bold")
    headers = ["", "Late rows", "Worst hour", "Mean wait", "p95 wait", "Held", "Settings"]
    print_table(headers, ([name, *_cells(score), rule] for name, rule, score in rows), right=headers[1:-1])
    if not all(to_come[0] for to_come in partitions.to_come):
        assert isinstance(chosen.rule, Rule)
        say(f"Recommended, on hours that have rows: {_busy_wait(trace, partitions, chosen.rule):.1f} min")
    return Measured(report, chosen.whole, fixed, last_row)


def _busy_wait(trace: Trace, partitions: Partitions, rule: Rule) -> float:
    """An idle timeout releases empty hours quickly, which could flatter the mean."""
    times = release_times(replay(trace, rule.applied_to(trace.settings)), partitions.ends)
    hours = zip(times, partitions.ends, partitions.to_come, strict=False)
    return fmean(time - end for time, end, to_come in hours if to_come[0]) / MINUTE


def _cells(score: Score) -> list[object]:
    waits = [f"{wait / MINUTE:.1f} min" for wait in (score.mean_wait, score.p95_wait)]
    return [f"{score.late:.4%}", f"{score.worst:.2%}", *waits, score.unreleased]


def _tuned(partitions: Partitions, goal: Goal, times: Callable[[int], list[int]]) -> tuple[int, Score]:
    delay = _DELAYS[bisect_left(_DELAYS, True, key=lambda d: goal.met_by(partitions.score(times(d))))]
    return delay, partitions.score(times(delay))


def _best_of(trace: Trace, partitions: Partitions, goal: Goal, rules: Sequence[Rule]) -> tuple[Rule, Score]:
    def tuned(rule: Rule) -> tuple[Rule, Score]:
        sweep = Sweep(trace, rule.applied_to(trace.settings), [None])
        delay, score = _tuned(partitions, goal, partial(sweep.release_times, partitions.ends, timeout=None))
        return replace(rule, delay=delay), score

    return min(map(tuned, rules), key=lambda found: found[1].mean_wait)


def _cdc_targets(name: str, found: Measured) -> Iterator[Target]:
    yield Target(f"{name}: late rows, %", found.ours.late * 100, 0.01)
    yield Target(f"{name}: worst hour, %", found.ours.worst * 100, 1)
    yield Target(f"{name}: wait / last row's", found.ours.mean_wait / found.last_row.mean_wait, 1.5)
    yield Target(f"{name}: wait / fixed delay", found.ours.mean_wait / found.fixed.mean_wait, 0.2)


def _flights_targets(name: str, found: Measured) -> Iterator[Target]:
    yield Target(f"{name}: late rows, %", found.ours.late * 100, 1)
    yield Target(f"{name}: wait / fixed delay", found.ours.mean_wait / found.fixed.mean_wait, 0.75)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=range(1, 6), help="of the CDC simulation")
    parser.add_argument("--no-flights", action="store_true")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="draw the first seed and the flights")
    args = parser.parse_args()
    gc.set_threshold(100_000)  # A trace is millions of small objects, none of them garbage.
    runs = [(f"CDC seed {n}", partial(traces.cdc, n), CDC_GOAL, _cdc_targets) for n in args.seeds]
    if not args.no_flights:
        runs.append(("Flights", partial(traces.flights), FLIGHTS_GOAL, _flights_targets))
    targets: list[Target] = []
    for number, (name, load, goal, targets_of) in enumerate(runs):
        found = measure(name, load(), goal)
        targets += targets_of(name, found)
        if args.charts and (number == 0 or goal is FLIGHTS_GOAL):
            path = args.charts / f"accuracy-{name.split()[0].lower()}.svg"
            path.write_text(chart.svg(found.report, name), encoding="utf-8")
    return judge(targets)


if __name__ == "__main__":
    raise SystemExit(main())
