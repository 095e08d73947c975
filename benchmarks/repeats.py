"""
Runs repeated by repair on the `mobile` stream, against a fixed look-back that leaves as many rows missing.

Both release each hour when the real publisher does. With a look-back of N, each run also rebuilds the N hours
before its own. Repair follows the package's own rules, with a pass after every publish and runs that take no
time. A row is missing if it landed after its hour was last built.
"""

import argparse
from typing import NamedTuple

import numpy as np

from airflow_watermark.cli.output import print_table, say
from airflow_watermark.model.commits import Position
from airflow_watermark.model.holds import Range
from airflow_watermark.model.receipts import Receipt, Revision, repair_at
from airflow_watermark.model.times import DAY, HOUR, MINUTE
from airflow_watermark.simulation import simulate
from benchmarks.targets import Target, judge
from tests.support import streams

_EVERY = 5 * MINUTE
_LEARNING = 14 * DAY
#: As in `repair="3d"`.
_REPAIR_FOR = 3 * DAY
_GOAL = 99


class Hour(NamedTuple):
    start: int
    released_at: int
    #: When each of its rows was committed, in order.
    landed: np.ndarray

    def rows_by(self, time: int) -> int:
        return int(self.landed.searchsorted(time, "right"))

    def missing_after(self, time: int) -> int:
        return len(self.landed) - self.rows_by(time)


def repairs_of(hour: Hour, tolerance: float) -> list[int]:
    """When its run is repeated."""
    span, times = Range(hour.start, hour.start + HOUR), list[int]()

    def read(now: int) -> Receipt:
        return Receipt(
            **dict.fromkeys(("id", "dag_id", "run_id", "task_id", "table", "ref", "identity"), "mobile"),  # type: ignore[arg-type]
            start_ms=span.start,
            end_ms=span.end,
            sequence=now // _EVERY,
            committed_at=now,
            tolerance=tolerance,
            rows=hour.rows_by(now),
            released_at=now,
            repair_until=hour.released_at + _REPAIR_FOR,
            repairs=len(times),
        )

    receipt = read(now := hour.released_at)
    while receipt.may_be_repaired(now := now + _EVERY):
        if rows := hour.rows_by(now) - hour.rows_by(now - _EVERY):
            receipt = receipt.revised(Revision(span, Position(now // _EVERY, now), rows), now)
        if (due := repair_at([receipt])) is not None and due <= now:
            times.append(now)
            receipt = read(now)
    return times


def released_hours(seed: int, days: int) -> list[Hour]:
    stream = streams.mobile(seed, days)
    # The publisher need not see the stragglers of the weeks after the stream's end.
    seen = stream[stream.arrival < streams.MONDAY + days * DAY]
    releases = simulate(seen.table(), settings={"completeness": _GOAL})
    starts, released = (releases[name].cast("int64").to_pylist() for name in ("start", "released_at"))
    landed, of = streams.commit_times(stream.arrival, _EVERY), stream.event - stream.event % HOUR
    return [
        Hour(start, time, np.sort(landed[of == start]))
        for start, time in zip(starts, released, strict=True)
        if time and start >= streams.MONDAY + _LEARNING
    ]


def measure(seed: int, days: int) -> list[Target]:
    hours, longest = released_hours(seed, days), _REPAIR_FOR // HOUR
    scored = hours[:-longest]
    rows = sum(len(hour.landed) for hour in scored)
    # By the look-back's length: what is missing once the last run to rebuild each hour has gone.
    left = [
        sum(
            hour.missing_after(max(later.released_at for later in hours[n : n + length + 1]))
            for n, hour in enumerate(scored)
        )
        for length in range(longest + 1)
    ]
    table, targets = [], []
    for name, tolerance in (("default", 1 - _GOAL / 100), ("0.1%", 0.001), ("0", 0.0)):
        repairs = [repairs_of(hour, tolerance) for hour in scored]
        missing = sum(
            hour.missing_after(max([hour.released_at, *times]))
            for hour, times in zip(scored, repairs, strict=True)
        )
        # Between two whole lengths, a mix of the two. That favours the look-back.
        length = float(np.interp(missing, left[::-1], range(longest, -1, -1)))
        repeats = sum(map(len, repairs))
        ratio = repeats / (length * len(scored))
        figures = f"{missing / rows:.4%}", f"{repeats:,}", f"{length:.1f} h", f"{length * len(scored):,.0f}"
        table.append((name, *figures, f"{ratio:.2f}"))
        targets.append(Target(f"seed {seed}, tolerance {name}: repeats / the look-back's", ratio, 0.2))
    say(f"Seed {seed}: {len(scored)} hours, {rows:,} rows; {left[0] / rows:.2%} late at a goal of {_GOAL}%.")
    headers = ("Tolerance", "Still missing", "Repairs", "Equal look-back", "Its repeats", "Ratio")
    print_table(headers, table, right=headers[1:])
    return targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--days", type=int, choices=range(18, 366), default=28, metavar="N", help="18 to 365")
    args = parser.parse_args()
    return judge([target for seed in args.seeds for target in measure(seed, args.days)])


if __name__ == "__main__":
    raise SystemExit(main())
