"""The demo's results, as text. Times are New York's."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from demo.flights import NEW_YORK

HOUR = timedelta(hours=1)
FIXED_DELAY = HOUR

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


def clock(time: datetime, form: str = "%H:%M") -> str:
    return time.astimezone(NEW_YORK).strftime(form)


def span(start: datetime, end: datetime) -> str:
    return f"{clock(start)}-{clock(end)}"


def render(hours: Sequence[Hour]) -> str:
    total = sum(hour.rows for hour in hours)
    lines = [
        f"{'':<13} {'Rows':>7}   {' Watermark ':-^22}   {' Fixed 1 h delay ':-^22}",
        _ROW.format("Hour", "in all", *("waited", "saw", "missed") * 2, "The watermark was"),
    ]
    for hour in hours:
        label = span(hour.start, hour.start + HOUR) + (" *" if hour.in_outage else "")
        cells = *_cells(hour.watermark, hour.rows), *_cells(hour.fixed, hour.rows)
        lines.append(_ROW.format(label, hour.rows, *cells, _verdict(hour)))
    watermark = _overall([hour.watermark for hour in hours])
    fixed = _overall([hour.fixed for hour in hours])
    lines.append(
        _ROW.format("All", total, *_cells(watermark, total), *_cells(fixed, total), "(median waits)")
    )
    if any(hour.in_outage for hour in hours):
        lines.append("* Injected writer outage.")
    return "\n".join(line.rstrip() for line in [*lines, "", *_summary(hours)])


def _summary(hours: Sequence[Hour]) -> list[str]:
    gained = [h.watermark.rows - h.fixed.rows for h in hours if h.watermark.rows > h.fixed.rows]
    lost = [h.fixed.rows - h.watermark.rows for h in hours if h.watermark.rows < h.fixed.rows]
    sooner = [h.fixed.wait - h.watermark.wait for h in hours if h.watermark.wait < h.fixed.wait]
    later = [h.watermark.wait - h.fixed.wait for h in hours if h.watermark.wait > h.fixed.wait]
    lines = [
        "Against the fixed delay, the watermark",
        f"  did better: more rows in {_by_rows(gained)}; sooner in {_by_time(sooner)}",
        f"  did worse:  fewer rows in {_by_rows(lost)}; later in {_by_time(later)}",
    ]
    for label, part in (
        ("In the outage", [h for h in hours if h.in_outage]),
        ("In the other hours", [h for h in hours if not h.in_outage]),
    ):
        if total := sum(h.rows for h in part):
            ours = total - sum(h.watermark.rows for h in part)
            theirs = total - sum(h.fixed.rows for h in part)
            lines.append(f"{label} it missed {ours} of {total} rows; the fixed delay missed {theirs}.")
    return lines


def _by_rows(differences: Sequence[int]) -> str:
    return _count(len(differences), "hour") + (f" ({_count(sum(differences), 'row')})" if differences else "")


def _by_time(differences: Sequence[timedelta]) -> str:
    return _count(len(differences), "hour") + (
        f" (by up to {_duration(max(differences))})" if differences else ""
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _verdict(hour: Hour) -> str:
    ours, theirs = hour.watermark, hour.fixed
    words = []
    if ours.wait != theirs.wait:
        words.append("sooner" if ours.wait < theirs.wait else "LATER")
    if ours.rows != theirs.rows:
        words.append("more complete" if ours.rows > theirs.rows else "LESS COMPLETE")
    return ", ".join(words) or "the same"


def _overall(readings: Sequence[Reading]) -> Reading:
    wait = timedelta(seconds=median(reading.wait.total_seconds() for reading in readings))
    return Reading(wait, sum(reading.rows for reading in readings))


def _cells(reading: Reading, rows: int) -> tuple[str, int, int | str]:
    return _duration(reading.wait), reading.rows, rows - reading.rows or "-"


def _duration(wait: timedelta) -> str:
    return f"{wait / timedelta(minutes=1):.0f} min"
