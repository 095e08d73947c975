"""How the value of each kind of setting is read. A parser takes the text and ``what`` to call it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from string import digits
from typing import Any, Literal

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import MAX_SOURCES
from airflow_watermark.model.text import limited_text, quote
from airflow_watermark.model.times import parse_duration, parse_unit
from airflow_watermark.store.codec import decode

Parser = Callable[..., Any]

#: Characters in a value, or in one name of a list.
MAX_VALUE = 2_000
MAX_LIST = 2_000_000
#: More than a table can have at once, as retired sources add up.
MAX_NAMES = 10_000

_LIST_FIX = 'Separate names with commas, as in "eu, us" or "shard-0..7", or give a JSON list.'


def optional(parse: Parser) -> Parser:
    return lambda value, what, **more: (
        None if value.strip().lower() in ("", "off", "none") else parse(value, what=what, **more)
    )


def or_none(parse: Parser) -> Parser:
    """For a sensor, which does not fail on a value that it could do without."""

    def tolerant(value: str, what: str) -> Any:
        with suppress(ConfigurationError):
            return parse(value, what=what)
        return None

    return tolerant


def name(value: str, what: str) -> str | None:
    return value.strip() or None


def word(value: str, what: str) -> str:
    return value.strip().lower()


def choice(*choices: str) -> Parser:
    def parse(value: str, what: str) -> str:
        if (text := word(value, what)) not in choices:
            raise ConfigurationError(f"{what} {quote(value)} is not known. Use one of {', '.join(choices)}.")
        return text

    return parse


def boolean(value: str, what: str) -> bool:
    text = word(value, what)
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ConfigurationError(f"{what} {quote(value)} is neither true nor false. Use one of those.")
    return text in ("true", "yes", "on", "1")


def count(value: str, what: str) -> int:
    if not re.fullmatch(r"\+?0*[1-9]\d{0,5}(\.0)?", value.strip()):
        raise ConfigurationError(
            f"{what} {quote(value)} is not a count. Use a whole number from 1 to 999999, such as 5."
        )
    return int(float(value))


def percent(value: str, what: str) -> float:
    match = re.fullmatch(r"p?(\d+|\d*\.\d+)\s*%?", word(value, what))
    if not match or float(match[1]) > 50:
        raise ConfigurationError(
            f"{what} {quote(value)} is not a percentage from 0 to 50. It is the share of rows allowed "
            "behind the watermark: for 99% complete, use 1."
        )
    return float(match[1])


def goal(value: str, what: str) -> float:
    """A share of rows, from ``99.9%``, ``99.9`` or ``0.999``."""
    match = re.fullmatch(r"(\d+|\d*\.\d+)\s*(%?)", word(value, what))
    number = float(match[1]) if match else 0
    share = round(number / 100 if match and (match[2] or number > 1) else number, 10)
    if not 0.5 <= share < 1:
        raise ConfigurationError(
            f"{what} {quote(value)} is not a percentage from 50 to just under 100. It is the share of rows "
            "that must land before their partition is released, such as 99.9%. No wait can promise 100%."
        )
    return share


def positive_duration(value: str, what: str) -> int:
    if not (span := parse_duration(value, what=what)):
        raise ConfigurationError(f"{what} {quote(value)} is zero. Use 'off', or a duration such as 30min.")
    return span


def is_json_list(value: str) -> bool:
    return value.lstrip().startswith("[")


def sources(value: str, what: str) -> frozenset[str]:
    """``eu, us``, a range such as ``0..7`` or ``shard-0..7``, or a JSON list for any other name."""
    names = []
    for item in _json_names(value, what) if is_json_list(value) else _plain_names(value, what):
        names.append(limited_text(item, MAX_VALUE, what=f"In {what}, the name"))
        if len(names) > MAX_NAMES:
            raise ConfigurationError(f"{what} {quote(value)} has over {MAX_NAMES:,} names. List fewer.")
    return frozenset(names)


def topics(value: str, what: str) -> tuple[str, ...]:
    names = sorted(sources(value, what))
    for each in names:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", each):
            raise ConfigurationError(
                f"{what} {quote(each)} is not a topic's name, which has only letters, digits, dots, dashes "
                "and underscores. List each topic in full, with commas between them."
            )
    return tuple(names)


def _json_names(value: str, what: str) -> Iterator[str]:
    try:
        return map(str, decode(value.strip(), list[str | int]))
    except ValueError as error:
        raise ConfigurationError(
            f"{what} {quote(value)} is not a valid JSON list of names ({error}). {_LIST_FIX}"
        ) from None


def _plain_names(value: str, what: str) -> Iterator[str]:
    for item in filter(None, map(str.strip, re.split(r"[,\n]", value))):
        if ";" in item or item[0] in "'\"":
            raise ConfigurationError(
                f"{what} {quote(value)} has a semicolon or a quote in a name. {_LIST_FIX}"
            )
        start, _, end = item.rpartition("..")
        prefix = start.rstrip(digits)
        first, last = start.removeprefix(prefix), end.removeprefix(prefix)
        if not (first and last.isdecimal()):
            yield item
        elif len(first + last) <= 40 and 0 <= int(last) - int(first) < MAX_SOURCES:
            width = len(first) if first.startswith("0") else 0
            yield from (f"{prefix}{n:0{width}d}" for n in range(int(first), int(last) + 1))
        else:
            raise ConfigurationError(
                f"{what} has the range {quote(item)}. "
                f"A range runs upwards, over at most {MAX_SOURCES:,} sources."
            )


@dataclass(frozen=True, slots=True)
class Foreign:
    place: Literal["property", "summary"]
    #: ``(key, unit)`` pairs. A key ending in ``*`` is a prefix; the unit may be ``iso``.
    keys: tuple[tuple[str, str], ...]
    #: Begins a summary key whose rest names the commit's writer, where a table may have several.
    writer_prefix: str = ""

    def writer_of(self, summary: Mapping[str, str]) -> str:
        keys = (key for key in summary if self.writer_prefix and key.startswith(self.writer_prefix))
        return next(keys, "").removeprefix(self.writer_prefix)

    def names(self, key: str) -> bool:
        return any(key == own or (own.endswith("*") and key.startswith(own[:-1])) for own, _ in self.keys)

    def __str__(self) -> str:
        return f"{self.place} {self.keys[0][0]}"


_MAX_TEXT = 2_000
_SYSTEMS = {
    "kafka-connect": Foreign(
        "summary",
        (("kafka.connect.valid-through-ts", "iso"), ("kafka.connect.vtts", "ms")),
        "kafka.connect.offsets.",
    ),
    "netflix": Foreign("property", (("flink.watermark.*", "ms"),)),
    "gobblin": Foreign("property", (("completionWatermark", "ms"),)),
    "amoro": Foreign("property", (("watermark.table", "ms"),)),
}


def parse_foreign(value: object, *, what: str = "read_from") -> Foreign:
    text = limited_text(value, _MAX_TEXT, what=what).strip()
    if system := _SYSTEMS.get(re.sub(r"[\s_]+", "-", text.lower())):
        return system
    if match := re.fullmatch(r"(?i)(property|summary)\s*:\s*(\S.*?)\s*:\s*(\w+)", text):
        if match[1].lower() == "summary" and match[2].endswith("*"):
            # Summaries are searched for the highest value, and a slow key can expire with its snapshots.
            raise ConfigurationError(
                f"{what} {quote(value)} matches several summary keys, of which the highest would decide. "
                "Name one key."
            )
        unit = "iso" if match[3].lower() == "iso" else parse_unit(match[3], what=f"The unit in {what}")
        return Foreign("property" if match[1].lower() == "property" else "summary", ((match[2], unit),))
    raise ConfigurationError(
        f"{what} {quote(value)} is not a known system. Use one of {', '.join(_SYSTEMS)}, "
        "or property:KEY:UNIT or summary:KEY:UNIT, where UNIT is s, ms, us, ns or iso."
    )
