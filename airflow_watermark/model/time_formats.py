"""``watermark.event-time-format``: a ``strptime`` pattern, and the period that each value names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cached_property

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import DAY, HOUR, MINUTE, to_millis, wall_to_instant

_DIRECTIVE = re.compile("%(.?)", re.S)
#: The digits of each numeric directive.
_WIDTHS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "I": 2, "M": 2, "S": 2}
#: Not %Z, %c, %x or %X, whose meaning depends on the machine.
_KNOWN = {*_WIDTHS, *"aAbBfpz%"}
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M"}
_EXAMPLE = "such as %Y-%m-%d, %Y%m%d%H, or '%Y-%m-%d %H' for the columns dt,hr"


@dataclass(frozen=True)
class TimeFormat:
    pattern: str

    def __str__(self) -> str:
        return self.pattern

    @cached_property
    def period(self) -> int:
        """How long a stretch of time one value stands for; 0 for an instant."""
        used = set(_DIRECTIVE.findall(self.pattern))
        return 0 if "S" in used else MINUTE if "M" in used else HOUR if used & {"H", "I"} else DAY

    def widths(self, columns: int) -> Sequence[int]:
        """The digits to pad each column to if it holds integers, which lose their leading zeros."""
        pieces = self.pattern.split(" ")
        if len(pieces) != columns:
            return [0] * columns
        return [
            sum(_WIDTHS[letter] for letter in piece[1::2]) if re.fullmatch("(%[ymdjHIMS])+", piece) else 0
            for piece in pieces
        ]

    def read(self, text: str, zone: tzinfo, *, what: str) -> int:
        """Epoch ms of the instant, or of the start of the period."""
        try:
            # Python reads six digits of a fraction at most.
            short = re.sub(r"(?<=[.,]\d{6})\d{1,3}(?!\d)", "", text) if "%f" in self.pattern else text
            moment = datetime.strptime(short.strip(), self.pattern)  # noqa: DTZ007
            if not self._shape.fullmatch(short.strip()):
                raise ValueError
        except ValueError:
            raise ConfigurationError(
                f"{what} {quote(text)} does not fit watermark.event-time-format {quote(self.pattern)}, "
                f"which reads values such as {datetime(2026, 3, 1, 6, tzinfo=UTC).strftime(self.pattern)!r}."
            ) from None
        if moment.tzinfo is not None:
            return to_millis(moment)
        wall = to_millis(moment.replace(tzinfo=UTC))
        return period_start(wall, zone) if self.period else wall_to_instant(wall, zone)

    @cached_property
    def _shape(self) -> re.Pattern[str]:
        """Numbers that touch need all their digits, or %Y%m%d%H would read 20261226 as the 2nd at 06:00."""
        parts = []
        for run, directive, literal in re.findall(
            f"((?:%[{''.join(_WIDTHS)}]){{2,}})|(%.)|(.)", self.pattern, re.S
        ):
            if run:
                parts.append(rf"\d{{{sum(_WIDTHS[letter] for letter in run[1::2])}}}")
            elif directive:
                parts.append(r" ?\d+" if directive[1] in (*_WIDTHS, "f") else r"\S+")
            else:
                parts.append(r"\s+" if literal.isspace() else re.escape(literal))
        return re.compile("".join(parts), re.I)


def period_start(wall: int, zone: tzinfo) -> int:
    """When a local day or hour begins. One whose start the clocks skip begins as they change."""
    earliest = wall_to_instant(wall, zone)
    shown = datetime.fromtimestamp(earliest // 1000, zone) if zone is not UTC and 0 < wall < 2**47 else None
    return earliest + (wall - to_millis(shown.replace(tzinfo=UTC)) if shown else 0)


def parse_time_format(value: str, *, what: str) -> TimeFormat:
    pattern = re.sub("%(-?)(.)", lambda m: _SHORTHANDS.get(m[2], f"%{m[2]}"), " ".join(value.split()))
    used = [letter for letter in _DIRECTIVE.findall(pattern) if letter != "%"]

    def has(letters: str) -> bool:
        return any(letter in used for letter in letters)

    problem = None
    if not used:
        problem = "is not a strptime pattern"
    elif unknown := [letter for letter in used if letter not in _KNOWN]:
        problem = f"has %{unknown[0]}, which is not supported"
    elif len(set(used)) < len(used):
        problem = "has a directive twice (%m is the month, and %M the minute)"
    elif not (has("Yy") and (has("j") or (has("mbB") and has("d")))):
        problem = "does not give a year, a month and a day"
    elif has("I") != has("p"):
        problem = "needs both %I and %p for a 12-hour clock, or else %H"
    elif (has("M") and not has("HI")) or (has("S") and not has("M")) or (has("f") and not has("S")):
        problem = "leaves out a unit between the day and its finest one"
    if problem:
        raise ConfigurationError(f"{what} {quote(value)} {problem}. Give a pattern {_EXAMPLE}.")
    return TimeFormat(pattern)
