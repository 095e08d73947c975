"""A column read as times: what its name suggests, and how its values follow the commits."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import cached_property
from itertools import pairwise
from statistics import fmean, median_low
from typing import NamedTuple

from airflow_watermark.model.times import DAY, FUTURE_TOLERANCE, HOUR, MINUTE, SECOND, show_duration

#: Zones lie within this of UTC.
_WIDEST_OFFSET = 14 * HOUR + FUTURE_TOLERANCE


class NameHint(IntEnum):
    """The higher, the more likely to be the event time. Names only settle what values cannot."""

    INGESTION = 0
    CREATION = 1
    NONE = 2
    CHANGE = 3
    EVENT = 4


_WORDS = {
    NameHint.INGESTION: "ingest|load|insert|arriv|process|proc_?time|sync|receiv|etl|written|landed|extract"
    "|kafka|collect|import|server",
    NameHint.EVENT: "event|occur|happen|source_ts",
    NameHint.CHANGE: "updat|modif|chang",
    NameHint.CREATION: "creat|birth|signup|signed_up|regist|first|joined|opened|start|began",
}
_TIME = "time|stamp|date|occur+ed|happened|(_|event)(ts|tm|dt|dttm|at|on|day|hour|epoch|ms|millis|utc)"


def hint(name: str) -> NameHint:
    text = words(name)
    return next((kind for kind, stems in _WORDS.items() if re.search(f"(^|_)({stems})", text)), NameHint.NONE)


def names_event_time(name: str) -> bool:
    """As ``event_time`` and ``occurred_at`` do, and ``event_id`` does not."""
    return hint(name) is NameHint.EVENT and re.search(rf"({_TIME})(_|\d|$)", words(name)) is not None


def words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()


class SampledCommit(NamedTuple):
    at: int
    #: The time since the commit before it.
    gap: int


class Trend(Enum):
    #: Its newest values keep up with the commits, or advance steadily behind them.
    FOLLOWS = auto()
    #: Many values are old when they are committed, as a creation date's are.
    MIXED = auto()
    #: It would follow in another time zone.
    SHIFTED = auto()
    UNRELATED = auto()


@dataclass(frozen=True, eq=False)
class TimeCandidate:
    name: str
    #: The settings that read it so, besides the column's name.
    reading: Mapping[str, str]
    #: Oldest first.
    commits: Sequence[SampledCommit]
    #: For each commit, each sampled row's time. All candidates of a table have the same rows.
    times: Sequence[Sequence[int | None]]
    period: int = 0
    zoneless: bool = False

    @property
    def hint(self) -> NameHint:
        return hint(self.name)

    @cached_property
    def lags(self) -> list[tuple[SampledCommit, list[int]]]:
        """For each commit that has values, how old they were, youngest first."""
        found = (sorted(c.at - t for t in times if t is not None) for c, times in self._by_commit())
        return [(commit, lags) for commit, lags in zip(self.commits, found, strict=True) if lags]

    @cached_property
    def filled(self) -> float:
        return sum(len(lags) for _, lags in self.lags) / max(sum(map(len, self.times)), 1)

    @cached_property
    def typical_lag(self) -> int:
        return median_low(median_low(lags) for _, lags in self.lags)

    @cached_property
    def old_share(self) -> float:
        return self._share_older(DAY)

    @cached_property
    def is_in_order(self) -> bool:
        """Whether each commit holds only times since the last one, as with a time of ingestion."""
        behind = sum(
            lag > commit.gap + max(MINUTE, commit.gap // 2) + self.period
            for commit, lags in self.lags[1:]
            for lag in lags
        )
        return behind <= 0.002 * sum(len(lags) for _, lags in self.lags)

    @property
    def is_load_time(self) -> bool:
        """By its name, or as all of a commit's rows have one time, which ``current_timestamp()`` gives."""
        if self.hint is NameHint.EVENT or self.hint is NameHint.INGESTION:
            return self.hint is NameHint.INGESTION
        stamped = sum(len(lags) >= 10 and lags[-1] - lags[0] <= SECOND for _, lags in self.lags)
        return not self.period and 2 * stamped > len(self.lags)

    @property
    def may_be_ingestion(self) -> bool:
        return self.hint is NameHint.INGESTION or (self.is_in_order and self.hint is not NameHint.EVENT)

    @cached_property
    def trend(self) -> Trend:
        if 2 * len(self.lags) < len(self.commits) or not self.lags:
            return Trend.UNRELATED
        front, gap = median_low(self._fronts), median_low(commit.gap for commit in self.commits)
        ahead = sum(each < -FUTURE_TOLERANCE for each in self._fronts) / len(self._fronts)
        if ahead > 0.25:
            near = self.zoneless and front >= -_WIDEST_OFFSET and self._moves
            return Trend.SHIFTED if near else Trend.UNRELATED
        if front > DAY + self.period + gap:
            if not self._is_backlog:
                return Trend.UNRELATED
        elif self.old_share > 0.25 or self._share_older(7 * DAY) > 0.02:
            return Trend.MIXED
        elif not self._moves:
            return Trend.UNRELATED
        # An hourly job writes each hour after its end. No zone of note is only an hour or two west.
        prompt = 145 * MINUTE if self.period == HOUR else 55 * MINUTE
        if self.zoneless and self.period < DAY and min(self._fronts) >= prompt:
            return Trend.SHIFTED
        return Trend.FOLLOWS if self.filled >= 0.5 else Trend.MIXED

    def describe(self) -> str:
        """A clause that follows its name."""
        if self.trend is Trend.MIXED:
            if self.filled < 0.5:
                return f"is empty in {1 - self.filled:.0%} of the rows"
            return f"is over a day old in {self.old_share:.0%} of the rows, like a creation date"
        if self.trend is Trend.SHIFTED:
            front = min(self._fronts)
            side = "ahead of" if front < 0 else "behind"
            return (
                f"has no zone and runs {show_duration(abs(front))} {side} the commits; "
                "if it is a local time, pass --event-time-timezone"
            )
        if self.trend is Trend.UNRELATED:
            return "does not follow the commits"
        if self.period:
            return f"follows the commits, {show_duration(self.period)} at a time"
        return f"follows the commits, typically {show_duration(max(self.typical_lag, 0))} behind"

    def leads(self, other: "TimeCandidate") -> list[int]:
        """For each row that has both, how long before the other's its time is; 0 where they overlap."""
        return [
            max(theirs - ours - self.period, 0) - max(ours - theirs - other.period, 0)
            if self.period or other.period
            else theirs - ours
            for mine, others in zip(self.times, other.times, strict=True)
            for ours, theirs in zip(mine, others, strict=True)
            if ours is not None and theirs is not None
        ] or [0]

    def _by_commit(self) -> Iterator[tuple[SampledCommit, Sequence[int | None]]]:
        return zip(self.commits, self.times, strict=True)

    @cached_property
    def _fronts(self) -> list[int]:
        """The age of each commit's newest values, but for a few whose clocks may be wrong."""
        return [lags[len(lags) // 20] for _, lags in self.lags]

    def _share_older(self, age: int) -> float:
        """Without the worst quarter of the commits, which may be a first load or a backfill."""
        shares = sorted(fmean(lag > age + self.period + 2 * c.gap for lag in lags) for c, lags in self.lags)
        return fmean(shares[: len(shares) - len(shares) // 4])

    @cached_property
    def _moves(self) -> bool:
        """Whether it advances while commits go by, unlike a constant."""
        newest = [commit.at - front for (commit, _), front in zip(self.lags, self._fronts, strict=True)]
        elapsed = self.lags[-1][0].at - self.lags[0][0].at
        return max(newest) - min(newest) + SECOND >= (elapsed - 2 * self.period) / 4

    @property
    def _is_backlog(self) -> bool:
        """Whether each commit holds a narrow stretch of times, later than that of the one before."""
        middles = [commit.at - median_low(lags) for commit, lags in self.lags]
        spread = median_low(lags[len(lags) * 3 // 4] - lags[len(lags) // 4] for _, lags in self.lags)
        falls = sum(later < earlier for earlier, later in pairwise(middles))
        return middles[-1] - middles[0] > spread and falls <= len(middles) // 10
