"""Event times as programs print them: ISO-8601, and the default forms of Java and Go."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model import times
from airflow_watermark.model.text import quote

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_CLOCK = r"(?P<clock>\d\d:\d\d(?::\d\d(?:\.\d+)?)?)"
_ZONE = r"(?P<zone>(?:GMT|UTC)?[-+]\d\d(?::?\d\d)?|[A-Z]{1,5})"
_WEEKDAY, _DAY, _YEAR = "(?:MON|TUE|WED|THU|FRI|SAT|SUN)", r"(?P<day>\d\d?)", r"(?P<year>\d{4})"
_MONTH, _DATE = f"(?P<month>{'|'.join(_MONTHS)})", rf"{_YEAR}-(?P<month>\d\d)-{_DAY}"
_FORMS = [
    re.compile(form)
    for form in (
        # Go's time.String(). The offset decides, and the monotonic clock's reading means nothing here.
        rf"{_DATE} {_CLOCK} (?P<zone>[-+]\d{{4}})(?: [-+\w]+)?(?: M=[-+][\d.]+)?",
        rf"{_DATE}[T ]{_CLOCK} {_ZONE}",
        # java.util.Date, and Go's UnixDate, RubyDate and ANSIC.
        rf"{_WEEKDAY} {_MONTH} {_DAY} {_CLOCK}(?: {_ZONE})? {_YEAR}",
        # RFC 1123.
        rf"(?:{_WEEKDAY}, )?{_DAY} {_MONTH} {_YEAR} {_CLOCK} {_ZONE}",
    )
]
#: Hours ahead of UTC. CST, CDT, IST, BST and AST are left out, as each has several meanings. PST is also
#: Manila's, but read as California's such a row is 16 hours in the future, and is set aside.
_ABBREVIATIONS = {
    "UTC": 0,
    "UT": 0,
    "GMT": 0,
    "Z": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
    "BRT": -3,
    "SAST": 2,
    "MSK": 3,
    "SGT": 8,
    "HKT": 8,
    "JST": 9,
    "KST": 9,
    "NZST": 12,
    "NZDT": 13,
    "AWST": 8,
    "ACST": 9.5,
    "ACDT": 10.5,
    "AEST": 10,
    "AEDT": 11,
}


def parse_event_time(text: str, zone: tzinfo, *, what: str) -> int:
    """Epoch ms. Unlike a target, it is read as early as it can be: that only holds."""
    if named := re.fullmatch(r"(.*[\dZz])\[([^\[\]]+)\]", text.strip()):  # Java's ZonedDateTime.
        moment = times.parse_datetime(named[1], what=what)
        zone = zone if moment.tzinfo else times.parse_zone(named[2], what=f"{what} {quote(text)}: its zone")
    else:
        moment = _parse_form(text, zone, what) or times.parse_datetime(text, what=what)
    if moment.tzinfo is not None:
        return times.to_millis(moment)
    return times.wall_to_instant(times.to_millis(moment.replace(tzinfo=UTC)), zone)


def _parse_form(text: str, zone: tzinfo, what: str) -> datetime | None:
    words = " ".join(text.upper().split())
    match = next((match for form in _FORMS if (match := form.fullmatch(words))), None)
    if match is None or match["zone"] in ("AM", "PM"):
        return None
    month = int(match["month"]) if match["month"].isdecimal() else _MONTHS.index(match["month"]) + 1
    try:
        wall = datetime.fromisoformat(f"{match['year']}-{month:02}-{match['day']:0>2}T{match['clock']}")
    except ValueError:
        return None
    if not (name := match["zone"]):
        return wall
    if not name.isalpha():
        return wall.replace(tzinfo=times.parse_zone(name, what=f"{what} {quote(text)}: its offset"))
    for fold in (0, 1):
        if (local := wall.replace(tzinfo=zone, fold=fold)).tzname() == name:
            return local
    if name not in _ABBREVIATIONS:
        raise ConfigurationError(
            f"{what} {quote(text)} is ambiguous: {name} does not name one time zone. "
            "Set watermark.event-time-timezone to the writer's zone, such as America/Chicago."
        )
    return wall.replace(tzinfo=timezone(timedelta(hours=_ABBREVIATIONS[name])))
