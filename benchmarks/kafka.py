"""Proof from Kafka: bad days with no source column, a quiet night, and what a fleet's publish asks of it."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from airflow_watermark.cli.output import say
from airflow_watermark.model.times import DAY, HOUR, MINUTE
from benchmarks.targets import Target, judge
from tests.support import streams
from tests.support.kafka_streams import released_behind_kafka
from tests.support.streams import MONDAY, Scorer

_GOAL = {"completeness": "99.9%"}
_INCIDENTS = {each.__name__: each for each in (*streams.INCIDENTS, streams.one_shard_skips)}


def incident(name: str, seed: int, day: int) -> Iterator[Target]:
    start = MONDAY + day * DAY + 620 * MINUTE
    calm = streams.calm(seed, day + 2)
    if name == "volume_drops":
        stream = calm = streams.volume_drops(calm, start)
    else:
        stream = _INCIDENTS[name](calm, start)
    scorer = Scorer(stream, start - start % HOUR, MONDAY + (day + 2) * DAY - 3 * HOUR)
    released = released_behind_kafka(stream, calm.arrival, scorer, _GOAL)
    yield Target(f"{name} {seed}: worst hour, % short", 100 * scorer.lacked(released).max(), 2)
    yield Target(f"{name} {seed}: hours never released", (released == float("inf")).sum(), 0)


def cdc(seed: int, days: int) -> Iterator[Target]:
    stream = streams.cdc(seed, days)
    scorer = Scorer(stream, MONDAY + 14 * DAY, MONDAY + (days - 1) * DAY)
    released = released_behind_kafka(stream, streams.calm(seed, days, 100).arrival, scorer, _GOAL)
    score, optimum = scorer.score(released), scorer.optimum(0.001)
    say(f"cdc {seed}: wait {score.wait:.1f} min, hindsight {optimum:.1f}; late rows {score.late:.4%}.")
    yield Target(f"cdc {seed}: worst hour, % short", 100 * scorer.lacked(released).max(), 2)
    yield Target(f"cdc {seed}: mean wait / hindsight's", score.wait / optimum, 1.25)


def quiet_night(seed: int) -> Iterator[Target]:
    stream = streams.calm(seed, 1)
    stream = stream[(stream.event < MONDAY + 2 * HOUR) | (stream.event > MONDAY + 20 * HOUR)]
    scorer = Scorer(stream, MONDAY + 2 * HOUR, MONDAY + 20 * HOUR)
    released = released_behind_kafka(stream, stream.arrival, scorer, {"policy": "kafka", "delay": "7min"})
    past = (released - scorer.ends - 7 * MINUTE).max() / (5 * MINUTE)
    yield Target("quiet night: publishes past the boundary plus delay", past, 1)


def fleet() -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as folder:
        ledger = json.dumps({"conn_type": "sqlite", "host": f"{folder}/ledger.db"})
        os.environ.update(AIRFLOW_HOME=folder, AIRFLOW_CONN_WATERMARK_LEDGER=ledger)
        from tests.support.kafka import MockCluster
        from tests.support.kafka_fleet import fleet_costs
        from tests.support.lake import Lake

        cluster, lake = MockCluster(3), Lake(Path(folder))
        few, many = (fleet_costs(cluster, lake, tables) for tables in (10, 100))
    say(f"10 tables: {few}. 100 tables with 1,000 Kafka partitions: {many}.")
    yield Target("100 tables: not advanced", 100 - many.advanced, 0)
    yield Target("100 tables: clients", many.clients, 1)
    yield Target("100 tables: requests to the busiest broker", many.requests, 10)
    yield Target("100 tables: opens of one data file", many.opens, 1)


def main() -> int:
    cases = ["fleet", "quiet_night", *_INCIDENTS, "volume_drops", "cdc"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--day", type=int, default=15, help="each incident's day; 0 is a Monday")
    parser.add_argument("--days", type=int, default=42, help="the CDC stream's, of which 14 are not scored")
    args = parser.parse_args()
    named = {"fleet": fleet(), "quiet_night": quiet_night(args.seed), "cdc": cdc(args.seed, args.days)}
    runs = [named.get(name) or incident(name, args.seed, args.day) for name in args.cases]
    return judge([target for run in runs for target in run])


if __name__ == "__main__":
    raise SystemExit(main())
