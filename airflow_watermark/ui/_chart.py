"""Lays out the watermark over each commit's event times, for ``_chart.html``.

Positions are percentages, so the chart fills any width while its text keeps its size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from airflow_watermark.model.times import DAY, HOUR, MINUTE, SECOND, offset_at, show_time, to_plain_datetime
from airflow_watermark.status.history import PastCommit, WatermarkStep
from airflow_watermark.ui._detail import Detail

_TICK_STEPS = (
    *(n * SECOND for n in (5, 15, 30)),
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 28)),
)


class Scale(NamedTuple):
    low: int
    high: int
    zone: tzinfo

    def percent(self, time: int) -> float:
        """What lies outside is put just outside, where the chart's edge hides it."""
        return round(min(max(100 * (time - self.low) / (self.high - self.low), -5), 105), 2)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        span = self.high - self.low
        step = next((step for step in _TICK_STEPS if span / step <= most), (span // most // DAY + 1) * DAY)
        form = "%b %Y" if step > 31 * DAY else "%H:%M" if step >= MINUTE else "%H:%M:%S"
        first = self.low + -(self.low + offset_at(self.low, self.zone)) % step
        walls = {t: t + offset_at(t, self.zone) for t in range(first, self.high + 1, step)}
        is_day = DAY <= step <= 31 * DAY
        return [
            (
                self.percent(t),
                to_plain_datetime(wall).strftime(
                    "%b %d" if is_day or (step < DAY and not wall % DAY) else form
                ),
            )
            for t, wall in walls.items()
        ]


class Stroke(NamedTuple):
    kind: str
    path: str
    title: str


class Cut(NamedTuple):
    """An arrow at the edge, where a mark goes on beyond the chart."""

    kind: str
    x: float
    is_above: bool
    title: str


@dataclass(frozen=True)
class Chart:
    xs: Scale
    ys: Scale
    commits: Sequence[PastCommit]
    steps: Sequence[WatermarkStep]
    target: int | None
    now: int
    #: Whether the last step still stands. After a rollback it does not.
    trusted: bool

    @property
    def bar_width(self) -> float:
        return round(min(7.0, max(1.5, 300 / (len(self.commits) + 1))), 1)

    def _y(self, time: int) -> float:
        return round(100 - self.ys.percent(time), 2)

    def marks(self) -> Iterator[Stroke]:
        x, y = self.xs.percent, self._y
        first, last = max(self.xs.low, self.ys.low), min(self.now, self.ys.high)
        if first < last:
            yield Stroke(
                "clock", f"M{x(first)} {y(first)}L{x(last)} {y(last)}", "Event time equals the clock"
            )
        for commit in self.commits:
            foot, title = f"M{x(commit.committed_at)} {y(commit.low)}", _title(commit)
            yield Stroke("commit", f"{foot}V{y(commit.high)}", title)
            if commit.watermark is not None and commit.is_late:
                yield Stroke(
                    "late", f"{foot}V{y(min(commit.high, commit.watermark))}", f"{title}\nSome are late"
                )
        if self.target is not None:
            yield Stroke("target", f"M0 {y(self.target)}H100", f"A task waits for {show_time(self.target)}")
        if self.steps:
            start = f"M{x(self.steps[0].at)} {y(self.steps[0].watermark)}"
            line = "".join(f"H{x(at)}V{y(watermark)}" for at, watermark in self.steps)
            yield Stroke("watermark", start + line + f"H{x(self.now)}" * self.trusted, "Watermark")

    def cuts(self) -> Iterator[Cut]:
        for commit in self.commits:
            x = self.xs.percent(commit.committed_at)
            if commit.low < self.ys.low:
                yield Cut("late" if commit.is_late else "commit", x, False, _title(commit))
            if commit.high > self.ys.high:
                yield Cut("commit", x, True, _title(commit))
        if (
            self.steps
            and self.trusted
            and not self.ys.low <= (last := self.steps[-1].watermark) <= self.ys.high
        ):
            yield Cut(
                "watermark", self.xs.percent(self.now), last > self.ys.high, f"Watermark: {show_time(last)}"
            )


def draw(detail: Detail) -> Chart | None:
    """None when there is nothing to draw."""
    row, history, zone = detail.row, detail.reading.history, detail.boundaries.zone
    steps, grain = list(history.steps), detail.boundaries.granularity
    if not steps and row.watermark is not None and history.commits:
        steps = [WatermarkStep(history.commits[-1].committed_at, row.watermark)]
    times = [commit.committed_at for commit in history.commits] or [step.at for step in steps]
    if not times:
        return None
    now = max(row.now, *times)
    start = min(max(min(times), max(times) - max(24 * grain, 2 * HOUR)), now - MINUTE)
    commits = [commit for commit in history.commits if commit.committed_at >= start]
    steps = steps[max(0, sum(step.at <= start for step in steps) - 1) :]

    levels = [step.watermark for step in steps] + [min(c.high, c.committed_at) for c in commits]
    low, high = _main_range(levels, max(now - start, 12 * grain))
    reach = max(high - low, 3 * grain)
    low = min([low, *(commit.low for commit in commits if commit.low >= low - reach)])
    target = next((waiter.target for waiter in row.held if waiter.target is not None), None)
    if target is not None and low - reach <= target <= high + reach:
        low, high = min(low, target), max(high, target)
    else:
        target = None
    x_pad, y_pad = (now - start) // 60, max((high - low) // 12, MINUTE)
    xs, ys = Scale(start - x_pad, now + x_pad, zone), Scale(low - y_pad, high + y_pad, zone)
    return Chart(xs, ys, commits, steps, target, now, trusted=row.watermark is not None)


def _main_range(times: Sequence[int], least_gap: int) -> tuple[int, int]:
    """The span of the largest group of times, so that a row from 1970 does not flatten the rest."""
    ordered = sorted(times)
    gaps = [later - earlier for earlier, later in pairwise(ordered) if later > earlier]
    # A writer that is catching up takes long strides, which are no outliers.
    widest = max(least_gap, 10 * median_low(gaps)) if len(gaps) > 2 else least_gap
    groups = [[ordered[0]]]
    for earlier, later in pairwise(ordered):
        if later - earlier > widest:
            groups.append([])
        groups[-1].append(later)
    main = max(reversed(groups), key=lambda group: len(set(group)))
    return main[0], main[-1]


def _title(commit: PastCommit) -> str:
    return (
        f"Snapshot {commit.snapshot_id}, committed at {show_time(commit.committed_at // SECOND * SECOND)}\n"
        f"{commit.rows:,} rows from {show_time(commit.low)} to {show_time(commit.high)}"
    )
