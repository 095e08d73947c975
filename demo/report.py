"""The demo's results, as text. Times are New York's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from demo.flights import NEW_YORK
from demo.long_run import GOAL, LEARNING_DAYS, START, LongRun

HOUR = timedelta(hours=1)

_ROW = "{:<13} {:>7}   {:>9} {:>5} {:>6}   {:>9} {:>5} {:>6}   {}"


@dataclass(frozen=True)
class Reading:
    #: From the end of the hour.
    wait: timedelta
    rows: int


@dataclass(frozen=True)
class Hour:
    start: datetime
    watermark: Reading
    fixed: Reading
    #: All that finally arrived.
    rows: int
    in_outage: bool = False


class Answer(NamedTuple):
    """What an hour's run counted before and after its repairs, and what the raw table has."""

    start: datetime
    first: int
    repeats: int
    last: int
    truth: int


def clock(time: datetime, form: str = "%H:%M") -> str:
    return time.astimezone(NEW_YORK).strftime(form)


def span(start: datetime, end: datetime) -> str:
    return f"{clock(start)}-{clock(end)}"


def render(hours: Sequence[Hour]) -> str:
    total = sum(hour.rows for hour in hours)
    lines = [
        f"{'':<13} {'Rows':>7}   {' Watermark ':-^22}   {' Best fixed delay ':-^22}",
        _ROW.format("Hour", "in all", *("waited", "saw", "missed") * 2, "The watermark was"),
    ]
    for hour in hours:
        label = span(hour.start, hour.start + HOUR) + (" *" if hour.in_outage else "")
        cells = *_cells(hour.watermark, hour.rows), *_cells(hour.fixed, hour.rows)
        lines.append(_ROW.format(label, hour.rows, *cells, _verdict(hour)))
    watermark = _overall([hour.watermark for hour in hours])
    fixed = _overall([hour.fixed for hour in hours])
    lines.append(_ROW.format("All", total, *_cells(watermark, total), *_cells(fixed, total), "(mean waits)"))
    if any(hour.in_outage for hour in hours):
        lines.append("* Injected writer outage.")
    return "\n".join(line.rstrip() for line in [*lines, "", *_summary(hours)])


def _summary(hours: Sequence[Hour]) -> Iterator[str]:
    for label, part in (
        ("In the outage", [h for h in hours if h.in_outage]),
        ("In the other hours", [h for h in hours if not h.in_outage]),
    ):
        if total := sum(h.rows for h in part):
            ours, theirs = _overall([h.watermark for h in part]), _overall([h.fixed for h in part])
            yield (
                f"{label} the watermark missed {total - ours.rows} of {total} rows and waited "
                f"{_duration(ours.wait)}; the fixed delay missed {total - theirs.rows}."
            )


def render_long_run(run: LongRun) -> str:
    first = START + timedelta(days=LEARNING_DAYS)
    last = first + timedelta(days=run.days - 1)
    row = "  {:<30} {:>9} {:>10} {:>9}"
    fixed_wait = f"{run.fixed_delay} min"
    ours = f"{run.late / run.rows:.2%}", f"{run.mean_wait:.0f} min", f"{run.p95_wait:.0f} min"
    return "\n".join(
        [
            f"One day proves little. From {first:%d %B} to {last:%d %B} ({run.rows:,} flights, no outage):",
            row.format("", "Late rows", "Mean wait", "95% wait"),
            row.format(f"Watermark, goal {GOAL}", *ours),
            row.format(
                "Best fixed delay, in hindsight", f"{run.fixed_late / run.rows:.2%}", fixed_wait, fixed_wait
            ),
        ]
    )


def render_repairs(hours: Sequence[Answer], total: int) -> str:
    """`total` is what the day's run made of the hours."""
    row = "{:<13} {:>12} {:>8} {:>12} {:>7}"
    first, repeats, last, truth = map(sum, zip(*(hour[1:] for hour in hours), strict=True))
    return "\n".join(
        [
            row.format("Hour", "First answer", "Repairs", "Answer now", "Truth"),
            *(
                row.format(span(h.start, h.start + HOUR), h.first, h.repeats or "-", h.last, h.truth)
                for h in hours
            ),
            row.format("All", first, repeats or "-", last, truth),
            "",
            f"The day's total, {total}, {'equals' if total == truth else 'IS NOT'} the truth, {truth}.",
        ]
    )


def _verdict(hour: Hour) -> str:
    ours, theirs = hour.watermark, hour.fixed
    words = []
    if ours.wait != theirs.wait:
        words.append("sooner" if ours.wait < theirs.wait else "LATER")
    if ours.rows != theirs.rows:
        words.append("more complete" if ours.rows > theirs.rows else "LESS COMPLETE")
    return ", ".join(words) or "the same"


def _overall(readings: Sequence[Reading]) -> Reading:
    wait = sum((reading.wait for reading in readings), timedelta()) / len(readings)
    return Reading(wait, sum(reading.rows for reading in readings))


def _cells(reading: Reading, rows: int) -> tuple[str, int, int | str]:
    return _duration(reading.wait), reading.rows, rows - reading.rows or "-"


def _duration(wait: timedelta) -> str:
    return f"{wait / timedelta(minutes=1):.0f} min"
