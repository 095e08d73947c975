"""The auto policy's waits, late rows and forecasts, through the real engine, beside its targets."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from airflow_watermark.cli.output import say
from airflow_watermark.model.times import DAY, HOUR
from benchmarks import traces
from benchmarks.replays import against_truth, calibration, replay
from benchmarks.targets import Target, judge
from tests.support import streams
from tests.support.streams import Scorer, Stream

_LEARNING = 14 * DAY


class Case(NamedTuple):
    stream: Callable[[int], Stream]
    #: In percent.
    goal: float
    #: The longest mean wait, in minutes, given the best fixed delay and the hindsight optimum.
    wait: Callable[[float, float], float]
    #: The most that a large hour may lack; "min" for what that policy leaves.
    worst: float | str | None = 0.03
    sources: bool = False
    #: The goal of a consumer that asks for less than the table.
    consumer: float | None = None


CASES = {
    "cdc": Case(streams.cdc, 99.9, lambda fixed, optimum: 1.25 * optimum, sources=True),
    "cdc-strict": Case(streams.cdc, 99.99, lambda fixed, optimum: 1.25 * optimum, sources=True, consumer=99),
    "cdc-no-sources": Case(streams.cdc, 99.9, lambda fixed, optimum: 40, "min"),
    "office": Case(streams.office, 99, lambda fixed, optimum: 7),
    "office-strict": Case(streams.office, 99.9, lambda fixed, optimum: 7, consumer=99),
    "mobile": Case(streams.mobile, 99, lambda fixed, optimum: 1.25 * optimum),
    "drift": Case(streams.drift, 99, lambda fixed, optimum: 1.1 * fixed, None),
    "flights": Case(lambda seed: traces.first_flights(70), 99, lambda fixed, optimum: 115, None),
}


def measure(name: str, case: Case, seed: int) -> Iterator[Target]:
    stream, budget = case.stream(seed), 1 - case.goal / 100
    first, last = (int(time - time % HOUR) for time in (stream.event.min(), stream.event.max()))
    scorer = Scorer(stream, first + _LEARNING, last - DAY)
    run = replay(stream, {"completeness": case.goal}, case.sources)
    score, fixed, optimum = run.score(scorer), scorer.best_fixed_delay(budget), scorer.optimum(budget)
    say()
    say(
        f"{name}, seed {seed}, goal {case.goal}%: {len(run.times):,} publishes in {run.seconds:.0f} s",
        style="bold",
    )
    say(f"Wait {score.wait:.1f} min; best fixed delay {fixed:.0f}; hindsight optimum {optimum:.1f}.")
    say(f"Late rows {score.late:.4%}; worst large hour {score.worst:.1%}.")

    target = partial(_target, f"{name} {seed}")
    yield target("mean wait, min", score.wait, round(min(case.wait(fixed, optimum), 1.05 * fixed + 5), 1))
    yield target("late rows / budget", score.late / budget, 1.15)
    said, true, _, is_hole = (forecasts := against_truth(run, scorer)).T
    # Rows that never existed look like rows that are missing, and a hole must not be called complete.
    if (absent := (is_hole > 0) & (true > 0.9) & (said < 0.5)).any():
        say(f"{absent.sum():,} forecasts are left out, of holes whose rows never existed.")
    yield target("forecasts' worst band, points off", calibration(forecasts[~absent]), 5)
    if case.consumer:
        goal, share = case.consumer, 1 - case.consumer / 100
        alone = replay(stream, {"completeness": goal}, case.sources).score(scorer)
        consumer = run.score_for(round(goal / 100, 10), scorer)
        yield target(f"a {goal}% consumer's wait / that of a {goal}% table", consumer.wait / alone.wait, 1.25)
        yield target("its late rows / its budget", consumer.late / share, 1.25)
    if case.worst:
        worst = case.worst
        if isinstance(worst, str):
            worst = replay(stream, {"policy": worst}, case.sources).score(scorer).worst
        yield target("worst large hour, %", 100 * score.worst, round(100 * worst, 1))
    if case.sources:
        learning = run.score(Scorer(stream, first, first + _LEARNING))
        yield target("the same while learning", 100 * learning.worst, 3)


def _target(case: str, name: str, measured: float, most: float) -> Target:
    return Target(f"{case}: {name}", measured, most)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    args = parser.parse_args()
    runs = [(name, seed) for name in args.cases for seed in args.seeds[: 1 if name == "flights" else None]]
    return judge([target for name, seed in runs for target in measure(name, CASES[name], seed)])


if __name__ == "__main__":
    raise SystemExit(main())
