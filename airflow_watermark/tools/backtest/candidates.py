"""The settings that a backtest tries."""

from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from airflow_watermark.model.outlook import show_goal
from airflow_watermark.model.times import DAY, HOUR, MINUTE, SECOND
from airflow_watermark.store.settings import PREFIX, Settings
from airflow_watermark.tools.backtest.trace import Trace

SOURCE_COLUMN = PREFIX + "source-column"
#: Settings that name values of the source column, and mean nothing under another.
SOURCE_LISTS = (PREFIX + "expected-sources", PREFIX + "retired-sources")
#: A table has a goal or the settings of a hand-tuned rule, never both.
COMPLETENESS = PREFIX + "completeness"
HAND_TUNED = tuple(
    PREFIX + name
    for name in ("policy", "percentile", "window-commits", "window-duration", "delay", "idle-timeout")
)

_TIMEOUTS = (10 * MINUTE, 20 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 6 * HOUR)
_DELAYS = (
    *range(0, 15 * MINUTE, MINUTE),
    *range(15 * MINUTE, 4 * HOUR, 5 * MINUTE),
    *range(4 * HOUR, DAY, 30 * MINUTE),
    *range(DAY, 30 * DAY, 6 * HOUR),
)


@dataclass(frozen=True, slots=True)
class Rule:
    """The settings that a backtest varies. Left out, each has its default."""

    policy: str = Settings.policy
    window_commits: int = Settings.window_commits
    window_duration: int = Settings.window_duration
    percentile: float = Settings.percentile
    source_column: str | None = None
    delay: int = Settings.delay
    idle_timeout: int | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Rule":
        return cls(*(getattr(settings, name) for name in cls.__slots__))

    def applied_to(self, settings: Settings) -> Settings:
        return replace(settings, paused=False, **{name: getattr(self, name) for name in self.__slots__})

    def properties(self) -> dict[str, str]:
        """As table properties. Those at their default are spelt out, to override what a table has."""
        values = {
            "policy": self.policy,
            "percentile": f"{self.percentile:g}" if self.policy == "percentile" else None,
            "window-commits": str(self.window_commits),
            "window-duration": _duration(self.window_duration),
            "source-column": self.source_column,
            "delay": _duration(self.delay),
            "idle-timeout": _duration(self.idle_timeout) if self.idle_timeout else "off",
        }
        return {PREFIX + name: value for name, value in values.items() if value is not None}

    def __str__(self) -> str:
        parts = [
            f"percentile {self.percentile:g}" if self.policy == "percentile" else self.policy,
            f"N={self.window_commits}",
            self.window_duration and f"window {_duration(self.window_duration)}",
            self.source_column and f"per {self.source_column}",
            self.delay and f"delay {_duration(self.delay)}",
            self.idle_timeout and f"idle {_duration(self.idle_timeout)}",
        ]
        return ", ".join(part for part in parts if isinstance(part, str))


@dataclass(frozen=True, slots=True)
class Auto:
    """The ``auto`` policy, which has nothing to tune."""

    completeness: float
    source_column: str | None = None

    def applied_to(self, settings: Settings) -> Settings:
        untuned = Rule("auto", source_column=self.source_column).applied_to(settings)
        return replace(untuned, completeness=self.completeness)

    def properties(self) -> dict[str, str]:
        source = {SOURCE_COLUMN: self.source_column} if self.source_column else {}
        return {COMPLETENESS: show_goal(self.completeness), **source}

    def __str__(self) -> str:
        return f"auto {show_goal(self.completeness)}" + (
            f", per {self.source_column}" * bool(self.source_column)
        )


@dataclass(frozen=True, slots=True)
class FixedDelay:
    """No watermark: the Dag runs this long after the partition ends."""

    delay: int

    def __str__(self) -> str:
        return f"fixed delay {_duration(self.delay)}"


def rule_of(settings: Settings) -> Rule | Auto:
    return Auto(settings.goal, settings.source_column) if settings.goal else Rule.of(settings)


def rules(trace: Trace) -> list[Rule]:
    """Each is then tried with every idle timeout and delay."""
    found = [Rule("min", count) for count in (1, 2, 3, 5, 8, 13)]
    found += [Rule("min", 1, span) for span in (5 * MINUTE, 30 * MINUTE) if span > 2 * _usual_gap(trace)]
    found += [Rule("percentile", count, percentile=p) for count, p in ((1, 1.0), (5, 1.0), (5, 10.0))]
    found.append(Rule("bounded", 1))
    if column := trace.settings.source_column:
        each = (("min", 1), ("min", 3), ("percentile", 1), ("bounded", 1))
        found += [Rule(policy, count, source_column=column) for policy, count in each]
    return found


def idle_timeouts(trace: Trace) -> list[int]:
    """One near the gap between commits would be a fixed delay by another name."""
    gap = _usual_gap(trace)
    return [timeout for timeout in _TIMEOUTS if timeout >= 3 * gap]


def delays(trace: Trace) -> list[int]:
    """A history says little about a delay of more than a quarter of its length."""
    return [delay for delay in _DELAYS if delay <= (trace.times[-1] - trace.times[0]) / 4]


def _usual_gap(trace: Trace) -> float:
    return median([later - earlier for earlier, later in pairwise(trace.times)] or [0])


def _duration(millis: int) -> str:
    for span, unit in ((DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s"), (1, "ms")):
        if millis and not millis % span:
            return f"{millis // span}{unit}"
    return "0"
