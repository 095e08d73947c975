"""Draws a backtest's late rows against its mean waits, as text or as SVG."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import leather
from rich.text import Text

from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.tools.backtest.candidates import Rule
from airflow_watermark.tools.backtest.search import Report, Result, Verdict

_ROWS_PER_DECADE = 3
_MOST_DECADES = 6


class _Series(NamedTuple):
    name: str
    results: Sequence[Result]
    mark: str
    colour: str
    #: Of its dots; None for a line.
    radius: int | None = None


@dataclass(frozen=True)
class _Axes:
    """Waits from 0 to ``right``. Late shares by decade, with the lowest standing for that or less."""

    unit: int
    step: int
    right: int
    bottom: int
    top: int

    @classmethod
    def around(cls, report: Report) -> "_Axes":
        shown = [
            r for r in (report.chosen, report.auto, report.without_idle, report.fixed, report.defaults) if r
        ]
        longest = 1.2 * max(result.whole.mean_wait for result in shown)
        unit = HOUR if longest > 10 * HOUR else MINUTE
        steps = (step * 10**power for power in range(9) for step in (1, 2, 5))
        step = next(step for step in steps if step * 6 * unit >= longest)
        shares = [r.whole.late for series in _series(report) for r in series.results if r.whole.late]
        least = report.goal.late / 10 or min(shares, default=1e-4) / 2
        top = math.ceil(math.log10(max([*shares, least * 100])))
        bottom = max(math.floor(math.log10(least)) - 1, top - _MOST_DECADES)
        if report.goal.late:
            bottom = min(bottom, math.floor(math.log10(least)))
        return cls(unit, step, step * max(1, math.ceil(longest / unit / step)), bottom, min(top, 0))

    @property
    def wait_title(self) -> str:
        return f"Mean wait, {'hours' if self.unit == HOUR else 'minutes'}"

    @property
    def waits(self) -> list[int]:
        return list(range(0, self.right + 1, self.step))

    def height(self, share: float) -> float:
        return max(self.bottom, math.log10(share)) if share else self.bottom

    def label(self, decade: int) -> str:
        return f"{'<=' if decade == self.bottom else ''}{10.0**decade:.{max(0, -decade - 2)}%}"

    def points(self, series: _Series) -> list[tuple[float, float]]:
        """A line is cut where it leaves the chart."""
        points = [(r.whole.mean_wait / self.unit, self.height(r.whole.late)) for r in series.results]
        inside = [point for point in points if point[0] <= self.right]
        if series.radius is None and 0 < len(inside) < len(points):
            (x0, y0), (x1, y1) = inside[-1], points[len(inside)]
            inside.append((self.right, y0 + (y1 - y0) * (self.right - x0) / (x1 - x0)))
        return inside


def _series(report: Report) -> Iterator[_Series]:
    """Later ones are drawn over earlier ones."""
    yield _Series("Others", report.tried, ".", "#999999", 3)
    for curve in report.curves:
        rule = curve[0].rule
        if not isinstance(rule, Rule):
            yield _Series("Fixed delays", curve, "x", "#d55e00")
        elif rule.idle_timeout is None and report.without_idle:
            yield _Series("Without idle", curve, "+", "#009e73")
        else:
            yield _Series("Best rule", curve, "o", "#0072b2")
    if report.defaults:
        yield _Series("Defaults", [report.defaults], "D", "#cc79a7", 6)
    if report.auto and report.auto != report.chosen:
        yield _Series("auto", [report.auto], "A", "#e69f00", 6)
    if report.chosen:
        name = "Recommended" if report.verdict is Verdict.CONFIRMED else "Chosen"
        yield _Series(name, [report.chosen], name[0], "#0072b2", 7)


def lines(report: Report, columns: int) -> list[Text]:
    """Plain ASCII, so that it survives any log."""
    axes = _Axes.around(report)
    margin = len(axes.label(axes.bottom))
    width, height = max(20, min(columns, 100) - margin - 6), (axes.top - axes.bottom) * _ROWS_PER_DECADE
    grid = [[(" ", "")] * (width + 1) for _ in range(height + 1)]

    def row_of(y: float) -> int:
        return round((axes.top - y) * _ROWS_PER_DECADE)

    grid[row_of(axes.height(report.goal.late))] = [("-", "dim")] * (width + 1)
    legend = [Text("- Goal", "dim")]
    for series in _series(report):
        points = axes.points(series)
        if series.radius is None:
            points += [point for pair in pairwise(points) for point in _along(*pair, width)]
        style = f"bold reverse {series.colour}" if series.mark.isupper() else series.colour
        for x, y in points:
            grid[row_of(y)][round(x / axes.right * width)] = (series.mark, style)
        if points:
            legend.append(Text.assemble((series.mark, style), f" {series.name}"))

    drawn = [Text("Late rows")]
    for number, cells in enumerate(grid):
        decades, between = divmod(number, _ROWS_PER_DECADE)
        label = "" if between else axes.label(axes.top - decades)
        drawn.append(Text.assemble(f"{label:>{margin}} |", *cells))
        drawn[-1].rstrip()
    ticks = ""
    for wait in axes.waits:
        ticks = ticks.ljust(margin + 2 + round(wait / axes.right * width)) + str(wait)
    drawn += [Text(f"{'':{margin}} +{'-' * (width + 1)}"), Text(ticks)]
    drawn.append(Text(axes.wait_title.center(width + 2 * margin).rstrip()))
    legend.reverse()
    return drawn + [Text("   ").join(legend[n : n + 3]) for n in range(0, len(legend), 3)]


def _along(start: tuple[float, float], end: tuple[float, float], steps: int) -> list[tuple[float, float]]:
    return [
        (start[0] + (end[0] - start[0]) * n / steps, start[1] + (end[1] - start[1]) * n / steps)
        for n in range(steps)
    ]


def svg(report: Report, title: str) -> str:
    axes, chart = _Axes.around(report), leather.Chart(title)
    chart.add_x_scale(0, axes.right)
    chart.add_y_scale(axes.bottom, axes.top)
    chart.add_x_axis(axes.waits, name=axes.wait_title)
    decades = list(range(axes.bottom, axes.top + 1))
    chart.add_y_axis(decades, lambda decade, *_: axes.label(decade), "Late rows")
    goal = axes.height(report.goal.late)
    chart.add_line([(0, goal), (axes.right, goal)], name="Goal", stroke_color="#333333", stroke_dasharray="6")
    for series in _series(report):
        if not (points := [(round(x, 2), round(y, 3)) for x, y in axes.points(series)]):
            continue
        if series.radius is None:
            chart.add_line(points, name=series.name, stroke_color=series.colour)
        else:
            chart.add_dots(points, name=series.name, fill_color=series.colour, radius=series.radius)
    out = _Kept()
    chart.to_svg(out, 1100, 560)
    return out.getvalue().replace('font-family="Monaco"', 'font-family="monospace"')


class _Kept(io.StringIO):
    def close(self) -> None:
        """leather closes what it writes to."""
