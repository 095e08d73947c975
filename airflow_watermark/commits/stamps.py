"""The statistics that a stamping writer puts in a snapshot's summary: stored format, version 1."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from airflow_watermark.model.commits import MAX_SOURCES
from airflow_watermark.model.printed_times import parse_event_time
from airflow_watermark.model.text import MAX_LONG, parse_long, quote
from airflow_watermark.model.times import scale_to_millis
from airflow_watermark.store.codec import decode, encode
from airflow_watermark.store.settings import Settings

COLUMN = "watermark.event-time.column"
MIN = "watermark.event-time.min"
MAX = "watermark.event-time.max"
COUNT = "watermark.event-time.count"
DIGEST = "watermark.event-time.digest"
READING = "watermark.event-time.reading"
SOURCE_COLUMN = "watermark.source.column"
SOURCES = "watermark.source.figures"

_PREFIXES = ("watermark.event-time.", "watermark.source.")
_MAX_SOURCES_TEXT = 2048
#: Characters in a value that is read. Other writers' may be longer than ours.
_MAX_VALUE = 1_000_000

#: The lowest and highest event time, in epoch ms, and how many rows have one.
Figures = tuple[int, int, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Stamp:
    #: None under mapped keys, which name no column.
    column: str | None
    #: None when no row has an event time.
    figures: Figures | None
    digest: str | None = None
    #: The unit and zone in which the writer read the column.
    reading: str | None = None
    source_column: str | None = None
    #: None for a source whose rows have no event time.
    sources: Mapping[str, Figures | None] | None = None


def write_stamp(stamp: Stamp) -> dict[str, str]:
    low, high, count = stamp.figures or (None, None, 0)
    summary = {COLUMN: stamp.column, MIN: low, MAX: high, COUNT: count}
    summary |= {DIGEST: stamp.digest, READING: stamp.reading}
    if stamp.sources is not None:
        text = encode(dict(sorted(stamp.sources.items())))
        if len(text) <= _MAX_SOURCES_TEXT:
            summary |= {SOURCE_COLUMN: stamp.source_column, SOURCES: text}
    return {key: str(value) for key, value in summary.items() if value is not None}


def restamp(summary: Mapping[str, str] | None, stamp: Mapping[str, str]) -> dict[str, str]:
    """A summary copied from an earlier commit must not lend this one its times, digest or sources."""
    kept = {key: value for key, value in (summary or {}).items() if not key.startswith(_PREFIXES)}
    return {**kept, **stamp}


def read_stamp(summary: Mapping[str, str], settings: Settings, added_rows: int | None) -> Stamp | None:
    """None if the summary has no stamp. Raises ValueError for one that cannot be right."""
    if COLUMN in summary:
        count = parse_long(summary.get(COUNT, ""))
        figures = (
            (parse_long(summary.get(MIN, "")), parse_long(summary.get(MAX, "")), count) if count else None
        )
        return Stamp(
            column=summary[COLUMN],
            figures=_checked(figures, added_rows),
            digest=_value(summary, DIGEST),
            reading=summary.get(READING),
            source_column=summary.get(SOURCE_COLUMN),
            sources=None if (text := _value(summary, SOURCES)) is None else _sources(text, count),
        )
    keys = (settings.summary_min_key or "", settings.summary_max_key or "")
    if not all(key in summary for key in keys):
        return None
    low, high = (_time(summary[key], key, settings) for key in keys)
    count = parse_long(summary.get(settings.summary_count_key or "", str(added_rows or 1)))
    digest = _value(summary, settings.summary_digest_key or "")
    return Stamp(
        column=None, figures=_checked((low, high, count), added_rows) if count else None, digest=digest
    )


def _value(summary: Mapping[str, str], key: str) -> str | None:
    if len(summary.get(key, "")) > _MAX_VALUE:
        raise ValueError(f"{key} is longer than {_MAX_VALUE:,} characters")
    return summary.get(key)


def _time(text: str, key: str, settings: Settings) -> int:
    if re.fullmatch(r"-?\d+", text.strip()):
        return scale_to_millis(parse_long(text), settings.summary_unit)
    return parse_event_time(text, settings.event_time_timezone, what=key)


def _checked(figures: Figures | None, most: int | None) -> Figures | None:
    if figures and (
        not -MAX_LONG <= figures[0] <= figures[1] <= MAX_LONG or not 0 < figures[2] <= (most or figures[2])
    ):
        raise ValueError(f"min, max and count are {figures}, for {most} rows")
    return figures


def _sources(text: str, count: int) -> dict[str, Figures | None]:
    try:
        stored = decode(text, dict[str, tuple[int, int, int] | None])
    except ValueError as error:
        raise ValueError(f"{SOURCES} is {quote(text)} ({error})") from None
    if len(stored) > MAX_SOURCES:
        raise ValueError(f"{SOURCES} has more than {MAX_SOURCES:,} sources")
    sources = {name: _checked(figures, count) for name, figures in stored.items()}
    if sum(figures[2] for figures in sources.values() if figures) != count:
        raise ValueError(f"the counts in {SOURCES} do not add up to {count}")
    return sources
