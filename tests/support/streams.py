"""Simulated streams of rows, and the score of a policy's releases on one. Times are epoch ms."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.times import DAY, HOUR, MINUTE, SECOND, parse_instant

MONDAY = parse_instant("2025-01-06T00:00Z")
_CATCH_UP_SPEED = 3
_SHARD_SIZES = np.array([6, 5, 4, 3, 2, 2, 1, 1])


@dataclass(frozen=True)
class Stream:
    event: np.ndarray
    arrival: np.ndarray
    #: Each row's shard, by number.
    shard: np.ndarray

    def __getitem__(self, rows):
        return Stream(self.event[rows], self.arrival[rows], self.shard[rows])

    def __add__(self, other):
        return Stream(*(np.concatenate([vars(self)[name], vars(other)[name]]) for name in vars(self)))

    def stalled(self, start, length, shard=None, rows=True, speed=_CATCH_UP_SPEED):
        """The stream, one shard or some rows stop for a time, and then work off their backlog in order."""
        caught = (self.arrival >= start) & (rows if shard is None else self.shard == shard)
        freed = start + length + (self.arrival - start) // speed
        return replace(self, arrival=np.where(caught, np.maximum(self.arrival, freed), self.arrival))

    def table(self, sources=False):
        """As ``simulate`` takes it."""
        times = {"event_time": self.event, "arrival_time": self.arrival}
        columns = {name: pa.array(values, pa.timestamp("ms", "UTC")) for name, values in times.items()}
        if sources:
            columns["source"] = pa.array([f"shard-{n}" for n in range(self.shard.max() + 1)]).take(self.shard)
        return pa.table(columns)


def day_and_night(since_monday):
    """Lowest at 04:00, and a quarter lower at the weekend."""
    wave = 0.65 - 0.35 * np.cos(2 * np.pi * (since_monday - 4 * HOUR) / DAY)
    return wave * np.where(since_monday % (7 * DAY) < 5 * DAY, 1, 0.75)


def office_hours(since_monday, opens=8 * HOUR, closes=18 * HOUR):
    return (
        (since_monday % (7 * DAY) < 5 * DAY) & (opens <= since_monday % DAY) & (since_monday % DAY < closes)
    )


def generate(
    rng, days, per_minute, shape=day_and_night, lateness=18 * SECOND, spread=1, shards=(1,), start=MONDAY
):
    """Rows at a rate that follows ``shape`` and wanders by a tenth over hours, with log-normal lateness."""
    minutes = np.arange(0, round(days * DAY), MINUTE)
    hours = np.arange(0, days * DAY + HOUR, HOUR)
    wander = np.convolve(rng.normal(0, 0.06, len(hours)), 0.8 ** np.arange(48))[: len(hours)]
    counts = rng.poisson(per_minute * shape(minutes) * np.exp(np.interp(minutes, hours, wander)))
    event = start + minutes.repeat(counts) + rng.integers(MINUTE, size=counts.sum())
    shard = rng.choice(len(shards), len(event), p=np.divide(shards, np.sum(shards)))
    return Stream(event, event + _lognormal(rng, lateness, spread, len(event)), shard)


def _lognormal(rng, median, spread, count):
    return (median * rng.lognormal(0, spread, count)).astype(np.int64)


def _with_stalls(rng, stream, days, count, of_one_shard=0.0):
    for start in np.sort(rng.integers(days * DAY, size=round(count))):
        shard = rng.integers(stream.shard.max() + 1) if rng.random() < of_one_shard else None
        stream = stream.stalled(MONDAY + start, rng.integers(20 * MINUTE, 3 * HOUR), shard)
    return stream


def cdc(seed, days=42):
    """Eight unequal shards. About daily, one or all of them stall for 20 min to 3 h."""
    rng = np.random.default_rng(seed)
    return _with_stalls(rng, generate(rng, days, 100, shards=_SHARD_SIZES), days, days, of_one_shard=0.5)


def office(seed, days=42):
    """Weekdays from 08:00 to 18:00, with an outage every day and a half."""
    rng = np.random.default_rng(seed)
    return _with_stalls(rng, generate(rng, days, 30, office_hours, 30 * SECOND), days, days / 1.5)


def mobile(seed, days=42):
    """One row in 25 is from a phone that was offline, for a median of 30 min and with a long tail."""
    rng = np.random.default_rng(seed)
    stream = generate(rng, days, 60, lateness=8 * SECOND)
    offline = np.flatnonzero(rng.random(len(stream.event)) < 0.04)
    stream.arrival[offline] = stream.event[offline] + _lognormal(rng, 30 * MINUTE, 1.3, len(offline))
    return _with_stalls(rng, stream, days, days / 4)


def drift(seed, days=42):
    """Halfway through, the median lateness rises from 2 min to 12."""
    stream = generate(np.random.default_rng(seed), days, 60, lateness=2 * MINUTE, spread=0.7)
    slowdown = np.where(stream.event < MONDAY + days * DAY // 2, 1, 6)
    return replace(stream, arrival=stream.event + (stream.arrival - stream.event) * slowdown)


def calm(seed, days=17, per_minute=60):
    """The shards of ``cdc``, with no stall."""
    return generate(np.random.default_rng(seed), days, per_minute, shards=_SHARD_SIZES)


def _drawn(stream):
    """A number from 0 to 1 for each row."""
    return np.random.default_rng(0).random(len(stream.event))


def _skipped(stream, start, length, loaded, rows=True):
    """What arrives in that time is passed over. ``loaded`` gives how long after its end a row comes."""
    into = stream.arrival - start
    gap = (into >= 0) & (into < length) & rows
    return replace(stream, arrival=np.where(gap, start + length + loaded(into), stream.arrival))


def newest_first(stream, start):
    """After four hours, live rows resume, and the backlog is read backwards in two."""
    return _skipped(stream, start, 4 * HOUR, lambda into: (4 * HOUR - into) // 2)


def restart_from_latest(stream, start, length=3 * HOUR, rows=True):
    """The writer starts again at the end of its topic, and someone loads the gap five hours later."""
    return _skipped(stream, start, length, lambda into: 5 * HOUR + into // 6, rows)


def short_gap(stream, start):
    return restart_from_latest(stream, start, 20 * MINUTE)


def one_shard_skips(stream, start):
    return restart_from_latest(stream, start, 2 * HOUR, stream.shard == 4)


def gap_loaded_by_shard(stream, start):
    """Three hours are passed over, and loaded an hour later, a shard every 40 minutes."""
    return _skipped(stream, start, 3 * HOUR, lambda into: HOUR + stream.shard * 40 * MINUTE + into // 20)


def shard_by_shard(stream, start):
    """After four hours, the shards are drained in turn, a quarter of an hour apart."""
    for shard in range(stream.shard.max() + 1):
        stream = stream.stalled(start, 4 * HOUR + shard * 15 * MINUTE, shard, speed=24)
    return stream


def throttled(stream, start, length=8 * HOUR):
    """No shard gets more than 10.8% of the usual rate, so the three largest fall behind."""
    pace = np.minimum(0.108 * _SHARD_SIZES.sum() / _SHARD_SIZES, 1)[stream.shard]
    into = np.maximum(stream.arrival - start, 0)
    freed = np.minimum(into / pace, np.maximum(into, length + (into - length * pace) / 2))
    return replace(stream, arrival=stream.arrival + (freed - into).astype(np.int64))


def trickle(stream, start, length=6 * HOUR, share=0.02):
    """Only a share of each shard's rows gets through, and then the rest catch up."""
    return stream.stalled(start, length, rows=_drawn(stream) >= share)


def long_trickle(stream, start):
    return trickle(stream, start, 10 * HOUR, 0.1)


def two_fifths_stuck(stream, start):
    return trickle(stream, start, share=0.6)


def only_the_smallest_shard(stream, start):
    return stream.stalled(start, 6 * HOUR, rows=stream.shard < stream.shard.max())


def volume_drops(stream, start, to=0.5):
    """Nothing is wrong: a part of the traffic ends for good."""
    return stream[(stream.event < start) | (_drawn(stream) < to)]


INCIDENTS = (
    *(newest_first, restart_from_latest, short_gap, gap_loaded_by_shard, shard_by_shard, throttled),
    *(trickle, long_trickle, two_fifths_stuck, only_the_smallest_shard),
)


class Score(NamedTuple):
    #: The mean, in minutes.
    wait: float
    #: The share of all rows that came after their partition's release.
    late: float
    #: The same, in the worst partition of at least the mean size.
    worst: float


class Scorer:
    """Scores every partition from ``start`` to ``end``, empty ones too."""

    def __init__(self, stream, start, end, every=5 * MINUTE, boundaries=None):
        edges = np.array(list((boundaries or Boundaries()).between(start - 1, end)))
        stream = stream[(edges[0] <= stream.event) & (stream.event < edges[-1])]
        self.starts, self.ends, self.every = edges[:-1], edges[1:], every
        self.partition = self.ends.searchsorted(stream.event, "right")
        self.landed = commit_times(stream.arrival, every)
        self.sizes = np.bincount(self.partition, minlength=len(self.ends))

    def lacked(self, released):
        """The share of each partition's rows that came after its release."""
        late = np.bincount(self.partition, self.landed > released[self.partition], len(self.ends))
        return late / np.maximum(self.sizes, 1)

    def score(self, released):
        lacked, wait = self.lacked(released), np.mean(released - self.ends) / MINUTE
        return Score(
            wait, lacked @ self.sizes / self.sizes.sum(), lacked[self.sizes >= self.sizes.mean()].max()
        )

    def best_fixed_delay(self, budget):
        """In minutes: the shortest that keeps to the budget, picked with hindsight."""
        ages = self.landed - self.ends[self.partition]
        return max(np.quantile(ages, 1 - budget, method="higher"), 0) / MINUTE

    def optimum(self, budget):
        """In minutes: about the least mean wait, if each partition knew its future and could go first."""
        commits = np.maximum(-((self.ends[self.partition] - self.landed) // self.every), 0)
        waits = np.arange(min(commits.max(), DAY // self.every) + 1)
        landed = np.zeros((len(self.ends), len(waits) + 1))
        np.add.at(landed, (self.partition, np.minimum(commits, len(waits))), 1)
        lost = self.sizes[:, None] - landed[:, :-1].cumsum(1)
        cheap, dear = 1e-6, 1e6  # What a late row costs, in commits of waiting.
        for _ in range(30):
            cost = np.sqrt(cheap * dear)
            chosen = (waits + cost * lost).argmin(1)
            within = np.take_along_axis(lost, chosen[:, None], 1).sum() <= budget * self.sizes.sum()
            cheap, dear = (cheap, cost) if within else (cost, dear)
        return (waits + dear * lost).argmin(1).mean() * self.every / MINUTE


def commit_times(arrival, every):
    """Each row lands in the first commit after its arrival."""
    return arrival - arrival % every + every
