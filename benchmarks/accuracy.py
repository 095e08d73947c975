"""The auto policy's waits, late rows and forecasts, through the real engine, beside its targets."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from airflow_watermark.cli.output import print_table, say
from airflow_watermark.model.times import DAY, HOUR, MINUTE, to_millis
from airflow_watermark.simulation._releases import Simulation
from benchmarks import traces
from benchmarks.targets import Target, judge
from tests.support import streams
from tests.support.streams import Score, Scorer, Stream

_LEARNING = 14 * DAY
_BANDS = (0, 0.5, 0.9, 0.97, 0.99, 0.999, 1.01)


class Case(NamedTuple):
    stream: Callable[[int], Stream]
    #: In percent.
    goal: float
    #: The longest mean wait, in minutes, given the best fixed delay and the hindsight optimum.
    wait: Callable[[float, float], float]
    #: The most that a large hour may lack; "min" for what that policy leaves.
    worst: float | str | None = 0.03
    sources: bool = False


CASES = {
    "cdc": Case(streams.cdc, 99.9, lambda fixed, optimum: 1.25 * optimum, sources=True),
    "cdc-strict": Case(streams.cdc, 99.99, lambda fixed, optimum: 1.25 * optimum, sources=True),
    "cdc-no-sources": Case(streams.cdc, 99.9, lambda fixed, optimum: 40, "min"),
    "office": Case(streams.office, 99, lambda fixed, optimum: 5),
    "office-strict": Case(streams.office, 99.9, lambda fixed, optimum: 5),
    "mobile": Case(streams.mobile, 99, lambda fixed, optimum: 1.25 * optimum),
    "drift": Case(streams.drift, 99, lambda fixed, optimum: 1.1 * fixed, None),
    "flights": Case(lambda seed: traces.first_flights(70), 99, lambda fixed, optimum: 0.67 * fixed, None),
}


class Replay(NamedTuple):
    times: np.ndarray
    watermarks: np.ndarray
    #: At each publish, for the oldest ended partition that was held: the time, its end, its rows, and the
    #: forecast's completeness and time.
    forecasts: np.ndarray
    seconds: float

    def released(self, ends: np.ndarray) -> np.ndarray:
        """One that never was counts as released at the last publish."""
        return self.times[np.minimum(self.watermarks.searchsorted(ends), len(self.times) - 1)]

    def score(self, scorer: Scorer) -> Score:
        return scorer.score(self.released(scorer.ends))


def replay(stream: Stream, settings: dict[str, object], sources: bool) -> Replay:
    rows, began = stream.table(sources), time.process_time()
    marks, forecasts = [], []
    for now, result in Simulation(rows, settings, "5min").publishes():
        marks.append((now, to_millis(result.watermark.time) if result.watermark else 0))
        for held in result.outlook.partitions[:1] if result.outlook else ():
            if held.end <= now:
                forecasts.append((now, held.end, held.rows, held.completeness, held.ready_at))
    times, watermarks = np.array(marks).T
    return Replay(times, watermarks, np.array(forecasts, float), time.process_time() - began)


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
    _calibration(run, scorer)

    target = partial(_target, f"{name} {seed}")
    yield target("mean wait, min", score.wait, round(min(case.wait(fixed, optimum), 1.05 * fixed + 5), 1))
    yield target("late rows / budget", score.late / budget, 1.15)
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


def _calibration(run: Replay, scorer: Scorer) -> None:
    """What the forecast said of partitions that were held, against what came true."""
    scored = run.forecasts[np.isin(run.forecasts[:, 1], scorer.ends[scorer.sizes > 0])]
    now, end, rows, said, ready_at = scored.T
    true = rows / scorer.sizes[scorer.ends.searchsorted(end)]
    band = np.digitize(said, _BANDS)
    print_table(
        headers := ["Forecasts", "Said", "Was", "Mean error"],
        (
            [f"{inside.sum():,}", *(f"{x[inside].mean():.2%}" for x in (said, true, abs(said - true)))]
            for inside in (band == each for each in np.unique(band))
        ),
        right=headers,
    )
    timed = np.isfinite(ready_at)
    if timed.any():
        error = (ready_at - run.released(end))[timed] / MINUTE
        median, p90 = np.quantile(abs(error), [0.5, 0.9])
        say(
            f"Ready time: unknown in {1 - timed.mean():.0%} of {len(now):,}; otherwise off by a median of "
            f"{median:.0f} min, and by at most {p90:.0f} min in 9 of 10."
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    args = parser.parse_args()
    runs = [(name, seed) for name in args.cases for seed in args.seeds[: 1 if name == "flights" else None]]
    return judge([target for name, seed in runs for target in measure(name, CASES[name], seed)])


if __name__ == "__main__":
    raise SystemExit(main())
