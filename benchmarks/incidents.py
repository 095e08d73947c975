"""The auto policy when a pipeline goes wrong once, after two calm weeks, with a goal of 99.9%."""

import argparse
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from airflow_watermark.cli.output import say
from airflow_watermark.model.times import DAY, HOUR, MINUTE
from benchmarks.replays import against_truth, calibration, replay
from benchmarks.targets import Target, judge
from tests.support import streams
from tests.support.streams import MONDAY, Scorer, Stream

INCIDENTS: dict[str, Callable[[Stream, int], Stream]] = {
    each.__name__: each for each in (*streams.INCIDENTS, streams.one_shard_skips, streams.volume_drops)
}
#: No incident lasts longer, and waits are measured from twelve hours after that.
_LONGEST = 10 * HOUR


def measure(
    name: str, seed: int, start: int, rate: float, sources: bool, told: list[np.ndarray]
) -> Iterator[Target]:
    first = start - start % HOUR
    recovered = first + _LONGEST + 12 * HOUR
    end = recovered + 12 * HOUR
    stream = INCIDENTS[name](streams.calm(seed, (end + 3 * HOUR - MONDAY) / DAY, rate), start)
    run, scorer = replay(stream, {}, sources), Scorer(stream, first, end)
    released, case = run.released(scorer), f"{name} {seed}, {'with' if sources else 'no'} sources"
    say(f"{case}: {len(run.holes)} holes, in {run.seconds:.0f} s")
    if name == "volume_drops":
        yield Target(f"{case}: longest wait, h", (released - scorer.ends).max() / HOUR, 8)
    else:
        told.append(against_truth(run, scorer))
    yield Target(f"{case}: worst hour, % short", 100 * scorer.lacked(released).max(), 5 if sources else 10)
    yield Target(f"{case}: later wait, min", run.score(Scorer(stream, recovered, end)).wait, 15)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=INCIDENTS, default=list(INCIDENTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--day", type=int, default=15, help="the incident's day; 0 is a Monday")
    parser.add_argument("--minute", type=int, default=620, help="its minute of that day")
    parser.add_argument("--rate", type=float, default=60, help="rows a minute, at the busiest time")
    args = parser.parse_args()
    start, told = MONDAY + args.day * DAY + args.minute * MINUTE, list[np.ndarray]()
    targets = [
        target
        for name, seed, sources in product(args.cases, args.seeds, (True, False))
        for target in measure(name, seed, start, args.rate, sources, told)
    ]
    if told:
        said, true, _, is_hole = (forecasts := np.concatenate(told)).T
        targets.append(Target("Forecasts: worst band, points off", calibration(forecasts), 5))
        called = (is_hole > 0) & (said >= 0.97) & (true < 0.9)
        targets.append(Target("Forecasts of 97% or more for a hole under 90%", called.sum(), 0))
    return judge(targets)


if __name__ == "__main__":
    raise SystemExit(main())
