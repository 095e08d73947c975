"""Instants, durations and zones: how people type them, and how messages show them."""

import re
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import pendulum

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.text import limited_text, quote

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

#: How far an event time may lie past its commit's time and still be believed.
FUTURE_TOLERANCE = 5 * MINUTE

#: What a datetime can hold, less two days so that any zone's offset still fits.
EARLIEST = -62135596800000 + 2 * DAY
LATEST = 253402300799999 - 2 * DAY

#: About 1,000 years: it serves as "for ever", and still fits Java's long and Python's dates.
MAX_DURATION = 365_000 * DAY

#: Characters in a time, a duration, a zone or a unit.
_MAX_TEXT = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIT_WORDS = {"sec": "s", "second": "s", "millisecond": "ms", "milli": "ms", "µs": "us"}
_UNIT_WORDS |= {"microsecond": "us", "micro": "us", "nanosecond": "ns", "nano": "ns"}
_SPANS = {
    word: span
    for span, words in {
        1: "ms millisecond milliseconds",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for word in words.split()
}
_NAMED_SPANS = {"0": 0, "minutely": MINUTE, "minute": MINUTE, "hourly": HOUR, "hour": HOUR}
_NAMED_SPANS |= {"daily": DAY, "day": DAY}
_SPAN_PART = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"
_ISO_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d|\d{8})([T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? ?(Z|[-+]\d\d(:?\d\d){0,2})?)?"
)
_ISO_SPAN = re.compile(r"p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?")


def to_millis(moment: datetime) -> int:
    """Epoch ms of an aware datetime, rounded down."""
    # Unbound, because pendulum's own subtraction is slow and goes through floats.
    return datetime.__sub__(moment, _EPOCH) // _MILLISECOND


def to_plain_datetime(millis: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=min(max(millis, EARLIEST), LATEST))


def to_datetime(millis: int) -> pendulum.DateTime:
    return pendulum.instance(to_plain_datetime(millis)).in_timezone("UTC")


def iso(millis: int) -> str:
    """ISO-8601 in UTC, with a fraction only when there is one."""
    text = to_plain_datetime(millis).isoformat(timespec="milliseconds" if millis % SECOND else "seconds")
    return text.replace("+00:00", "Z")


def show_time(millis: int, zone: tzinfo = UTC) -> str:
    """An instant for a sentence: ``2026-03-01 10:42 UTC``, or ``2026-03-01 16:12 +05:30``."""
    if not EARLIEST <= millis <= LATEST:
        return f"{millis} ms from 1970"
    precision = "milliseconds" if millis % SECOND else "seconds" if millis % MINUTE else "minutes"
    moment = to_plain_datetime(millis).astimezone(zone if EARLIEST + DAY < millis < LATEST - DAY else UTC)
    clock = moment.replace(tzinfo=None).isoformat(" ", precision)
    return f"{clock} {moment.isoformat(' ', precision).removeprefix(clock).replace('+00:00', 'UTC')}"


def in_zone(text: str, zone: tzinfo) -> str:
    """The same sentence, with each of its instants as ``show_time`` gives it in that zone."""

    def convert(match: re.Match[str]) -> str:
        try:
            return show_time(to_millis(datetime.fromisoformat(f"{match[1]}Z")), zone)
        except ValueError:
            return match[0]

    return re.sub(r"(\d{4}-\d\d-\d\d \d\d:\d\d(?::\d\d(?:\.\d{3})?)?) UTC", convert, text)


def show_duration(millis: int) -> str:
    """A duration for a sentence, to two units: ``1 h 18 min``."""
    sign, millis = "-" if millis <= -SECOND else "", abs(millis)
    for big, big_name, small, small_name in ((DAY, "d", HOUR, "h"), (HOUR, "h", MINUTE, "min")):
        if millis >= big:
            rest = millis % big // small
            return f"{sign}{millis // big} {big_name}" + (f" {rest} {small_name}" if rest else "")
    return f"{sign}{millis // MINUTE} min" if millis >= MINUTE else f"{sign}{millis // SECOND} s"


class MaybeUtc(str):
    """Text that may be in UTC without saying so, as ``{{ ds }}`` and ``{{ ts_nodash }}`` are."""


def parse_instant(value: object, zone: tzinfo = UTC, *, what: str = "time") -> int:
    """Epoch ms of a datetime or ISO-8601 text, rounded up. A value with no zone is in ``zone``."""
    moment = parse_datetime(value, what=what)
    if moment.tzinfo is None:
        first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        if first.utcoffset() != second.utcoffset():
            raise ConfigurationError(
                f"{what} {quote(str(value))} is ambiguous in {zone}: the clocks change then. "
                f"Add the offset, as in {first.isoformat()}."
            )
        if isinstance(value, MaybeUtc) and first.utcoffset():
            raise ConfigurationError(
                f"{what} {quote(str(value))} could be in UTC or in {zone}. Add the offset, as in "
                f"{first.isoformat()}. In a template, use {{{{ ts }}}} or {{{{ data_interval_end }}}}."
            )
        moment = first
    return to_millis(moment) + (moment.microsecond % 1000 > 0)


def parse_datetime(value: object, *, what: str) -> datetime:
    """A datetime that has a zone only if ``value`` names one."""
    if isinstance(value, datetime):
        return value
    if isinstance(value, date):
        return datetime.combine(value, datetime.min.time())
    text = " ".join(limited_text(value, _MAX_TEXT, what=what).upper().split())
    fix = "Write it as ISO-8601, year first, such as 2026-03-01T10:00:00Z."
    if re.match(r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}(\D|$)", text):
        raise ConfigurationError(
            f"{what} {quote(value)} is ambiguous: day and month could be either way. {fix}"
        )
    if re.search(r"[T ]\d\d-\d\d$", text):
        raise ConfigurationError(
            f"{what} {quote(value)} is ambiguous: it ends in minutes or an offset. {fix}"
        )
    text = re.sub(r"^(\d{4})/(\d\d)/(\d\d)", r"\1-\2-\3", text)
    text = re.sub(r"(:\d\d(?:[.,]\d+)?) ?(?:UTC|GMT|Z)$", r"\1Z", text)
    text = re.sub(r"(:\d\d(?:[.,]\d+)?) (?=[-+]\d)", r"\1", text)
    # Python alone would read 2026-03-01+02:00 or an epoch as a time, 10.30 as 10:00, and skip a PM.
    if isinstance(value, str) and _ISO_TIME.fullmatch(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    raise ConfigurationError(f"{what} {quote(value)} is not a date and time. {fix}")


def parse_duration(value: object, *, what: str = "duration") -> int:
    """Milliseconds in a timedelta, or in text such as ``90s``, ``1 h 30 min``, ``PT1H`` or ``hourly``."""
    if (span := _span(value, what)) > MAX_DURATION:
        raise ConfigurationError(
            f"{what} {quote(value)} is too long. Use at most {MAX_DURATION // DAY}d, about 1,000 years."
        )
    return span


def _span(value: object, what: str) -> int:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return round(value.total_seconds() * SECOND)
    text = limited_text(value, _MAX_TEXT, what=what).strip().lower().removeprefix("@")
    if text in _NAMED_SPANS:
        return _NAMED_SPANS[text]
    if match := _ISO_SPAN.fullmatch(text):
        text = match[1] + (match[2] or "")
    if re.fullmatch(f"(?:{_SPAN_PART})+", text):
        parts = re.findall(_SPAN_PART, text)
        if all(unit in _SPANS for _, unit in parts):
            return round(sum(float(number) * _SPANS[unit] for number, unit in parts))
    raise ConfigurationError(
        f"{what} {quote(value)} is not a duration. Give a number and a unit, such as 30s, 15min, 1h or 1d."
    )


def parse_zone(value: object, *, what: str = "time zone") -> tzinfo:
    """An IANA zone in any letter case, or a fixed offset such as ``+05:30``."""
    text = limited_text(value, _MAX_TEXT, what=what).strip()
    if text.upper() in ("UTC", "Z", "GMT", "ETC/UTC"):
        return UTC
    if match := re.fullmatch(r"(?:UTC|GMT)?([-+])(0?\d|1[0-4])(?::?([0-5]\d))?", text.upper()):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    names = _zone_names()
    if name := names.get(text.lower().replace(" ", "_")):
        return ZoneInfo(name)
    near = get_close_matches(text.lower(), names, n=1, cutoff=0.7)
    fix = f"Did you mean {names[near[0]]!r}?" if near else "Use an IANA name such as 'Europe/Paris'."
    raise ConfigurationError(f"{what} {quote(value)} is not a known time zone. {fix}")


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" differs between machines, and publishers must agree.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def parse_unit(value: object, *, what: str = "unit") -> str:
    """One of ``s``, ``ms``, ``us`` and ``ns``."""
    text = limited_text(value, _MAX_TEXT, what=what).strip().lower()
    unit = _UNIT_WORDS.get(text) or _UNIT_WORDS.get(text.removesuffix("s")) or text
    if unit not in _UNITS_PER_SECOND:
        raise ConfigurationError(f"{what} {quote(value)} is not a unit of time. Use s, ms, us or ns.")
    return unit


def scale_to_millis(count: int, unit: str) -> int:
    """Epoch ms of an epoch count in ``unit``, rounded down."""
    return count * SECOND // _UNITS_PER_SECOND[unit]


def offset_at(millis: int, zone: tzinfo) -> int:
    """How far ``zone`` is ahead of UTC at an instant, in ms."""
    return (to_plain_datetime(millis).astimezone(zone).utcoffset() or timedelta(0)) // _MILLISECOND


def wall_to_instant(wall: int, zone: tzinfo) -> int:
    """The instant of a local time that was stored as if it were UTC.

    Around a clock change there are two readings; the earlier one can only hold a watermark back.
    """
    if zone is UTC:
        return wall
    local = to_plain_datetime(wall).replace(tzinfo=zone)
    return wall - max(local.replace(fold=fold).utcoffset() or timedelta(0) for fold in (0, 1)) // _MILLISECOND


#: The start of 1971. Writers use 0 for "unknown", and seconds read as milliseconds fall in January 1970.
PLACEHOLDER_BEFORE = 365 * DAY


def is_ahead(time: int, clock: int) -> bool:
    return time > clock + FUTURE_TOLERANCE


def is_believable(time: int, now: int) -> bool:
    return time >= PLACEHOLDER_BEFORE and not is_ahead(time, now)


def from_template(given: object, rendered: object) -> object:
    """An operator's time argument after rendering, marked if a template may have dropped its zone."""
    is_template = isinstance(given, str) and "{" in given
    return MaybeUtc(rendered) if is_template and isinstance(rendered, str) else rendered
