"""A table's ``watermark.*`` settings. To add one, add a field to ``Settings`` and a line to the manual."""

# ruff: noqa: RUF009 - _setting() returns a dataclass field.

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime, timedelta, tzinfo
from difflib import get_close_matches
from functools import cached_property, lru_cache, wraps
from itertools import islice
from typing import Any, TypeVar

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.boundaries import Boundaries, parse_granularity
from airflow_watermark.model.log import AMORO_KEYS
from airflow_watermark.model.releases import WRITER
from airflow_watermark.model.text import limited_text, quote
from airflow_watermark.model.time_formats import TimeFormat, parse_time_format
from airflow_watermark.model.times import parse_duration, parse_instant, parse_unit, parse_zone
from airflow_watermark.store import setting_values as values
from airflow_watermark.store import state
from airflow_watermark.store.setting_values import Foreign, parse_foreign

T = TypeVar("T")

PREFIX = "watermark."
EVENT_TIME_COLUMN = "watermark.event-time-column"
VALID_FROM = "watermark.valid-from"
NOT_SET_UP = f"it is not set up, as {EVENT_TIME_COLUMN} is not set"
#: They operate a table, where the others describe it.
OPERATING_KEYS = ("watermark.paused", "watermark.retired-sources")
KAFKA_CONNECTION = "kafka_default"

_TIMEZONE = "watermark.timezone"
_DEFAULT_GOAL = 0.999
#: What the other policies are tuned with.
_KNOBS = ("window-commits", "window-duration", "percentile", "delay", "idle-timeout")
#: A table that names none of these gets ``auto``, with the default goal.
_CHOOSING = ("policy", "completeness", *_KNOBS)
_HOLDING = ("watermark.paused", VALID_FROM)


@dataclass(frozen=True)
class Setting:
    """All that is known of one setting."""

    parse: values.Parser
    #: What ``init --help`` calls the value, and says of it.
    metavar: str
    summary: str
    #: As a user would type it; empty if there is none.
    default: str = ""
    #: Whether sensors act on it, or the more tolerant parser with which they do.
    readers: bool | values.Parser = False
    #: Whether the page lists its default for a table with these settings.
    shown: Callable[["Settings"], bool] = lambda settings: False
    #: A time that names no zone is in the zone of the boundaries.
    local: bool = False
    limit: int = values.MAX_VALUE

    def read(self, key: str, text: str, zone: tzinfo = UTC) -> Any:
        text = limited_text(text, self.limit, what=key)
        return self.parse(text, what=key, zone=zone) if self.local else self.parse(text, what=key)


def _setting(parse: values.Parser, metavar: str, summary: str, default: str = "", **more: Any) -> Any:
    setting = Setting(parse, metavar, summary, default, **more)
    return field(default=setting.read("default", default), metadata={"setting": setting})


def _is_ours(settings: "Settings") -> bool:
    return settings.policy != WRITER


def _is_computed(settings: "Settings") -> bool:
    return settings.is_computed


def _is_tuned(settings: "Settings") -> bool:
    return _is_computed(settings) and settings.policy not in ("auto", "counts", "kafka")


def _has_delay(settings: "Settings") -> bool:
    return _is_tuned(settings) or settings.policy == "kafka"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the property of the same name, with dashes. Durations and instants are in ms.

    Once parsed, ``policy`` is the one choice that ``read-from``, ``mode``, ``policy`` and ``completeness``
    make together. So it may also be ``writer``, ``declared`` or ``propagated``.
    """

    event_time_column: str | None = _setting(
        values.name, "COLUMN", "the column that holds each row's event time; may be nested", readers=True
    )
    event_time_unit: str | None = _setting(
        values.optional(parse_unit), "UNIT", "s, ms, us or ns, for an integer column"
    )
    event_time_format: TimeFormat | None = _setting(
        values.optional(parse_time_format),
        "PATTERN",
        "a strptime pattern for text or integers, such as '%Y-%m-%d %H' for the columns dt,hr",
    )
    event_time_timezone: tzinfo = _setting(
        parse_zone, "ZONE", "the zone of event times and dates that have none", "UTC"
    )
    granularity: int = _setting(
        parse_granularity,
        "DURATION",
        "the distance between boundaries, from 1min to 1d",
        "1 h",
        readers=True,
        shown=_is_ours,
    )
    timezone: tzinfo = _setting(
        parse_zone, "ZONE", "the zone in which boundaries fall", "UTC", readers=True, shown=_is_ours
    )
    store: str | None = _setting(
        values.optional(values.choice("table", "ledger")),
        "STORE",
        "where the watermark is kept: table or ledger",
        readers=True,
    )
    mode: str = _setting(
        values.choice("computed", "propagated", "declared"),
        "MODE",
        "computed, propagated from a merge's inputs, or declared by a batch job",
        "computed",
        readers=values.word,
    )
    completeness: float | None = _setting(
        values.optional(values.goal),
        "PERCENT",
        "the share of rows that must land before their partition's release, such as 99.9%",
        readers=values.or_none(values.goal),
    )
    patience: int = _setting(
        values.positive_duration,
        "DURATION",
        "how long auto holds a partition that is far short of usual, and is not filling",
        "6 h",
        shown=lambda settings: settings.policy == "auto",
    )
    arrival_column: str | None = _setting(
        values.name, "COLUMN", "when each row was ingested, for learning beyond the retained snapshots"
    )
    policy: str = _setting(
        values.choice("auto", "min", "percentile", "bounded", "custom", "counts", "kafka"),
        "POLICY",
        "auto, min, percentile, bounded, custom, counts or kafka; auto unless a hand-tuned setting is named",
        "min",
        readers=values.word,
        shown=_has_delay,
    )
    window_commits: int = _setting(
        values.count, "N", "how many of the newest commits decide", "5", shown=_is_tuned
    )
    window_duration: int = _setting(
        parse_duration, "DURATION", "also every commit this close to the newest", "0"
    )
    percentile: float = _setting(
        values.percent,
        "PERCENT",
        "the share of rows allowed behind the watermark",
        "1",
        shown=lambda settings: _is_computed(settings) and settings.policy == "percentile",
    )
    delay: int = _setting(
        parse_duration, "DURATION", "subtracted before flooring to a boundary", "0", shown=_has_delay
    )
    source_column: str | None = _setting(
        values.name, "COLUMN", "a shard, region or Kafka partition: the slowest decides", shown=_is_computed
    )
    expected_sources: frozenset[str] = _setting(
        values.sources,
        "NAMES",
        "sources to wait for even if not yet seen, as in eu,us or shard-0..7",
        limit=values.MAX_LIST,
    )
    retired_sources: frozenset[str] = _setting(
        values.sources, "NAMES", "sources that no longer hold the watermark", limit=values.MAX_LIST
    )
    idle_timeout: int | None = _setting(
        values.optional(values.positive_duration),
        "DURATION",
        "advance by the clock after this much silence",
        "off",
        shown=_is_tuned,
    )
    kafka_topic: tuple[str, ...] = _setting(
        values.topics, "TOPICS", "the topics that it is written from: nothing is released ahead of them"
    )
    kafka_partition_column: str | None = _setting(values.name, "COLUMN", "each row's Kafka partition")
    kafka_offset_column: str | None = _setting(values.name, "COLUMN", "each row's Kafka offset")
    kafka_topic_column: str | None = _setting(values.name, "COLUMN", "each row's topic, if there are several")
    kafka_group: str | None = _setting(
        values.name, "GROUP", "the writer's consumer group, to follow instead of those columns"
    )
    kafka_conn_id: str | None = _setting(
        values.name,
        "CONN_ID",
        "the Airflow connection to Kafka",
        KAFKA_CONNECTION,
        shown=lambda settings: settings.follows_kafka,
    )
    valid_from: int | None = _setting(
        values.optional(parse_instant), "TIME", "where complete data begins", readers=True, local=True
    )
    ignore_before: int | None = _setting(
        values.optional(parse_instant),
        "TIME",
        "rows dated earlier are no evidence, and are reported as one line",
        local=True,
    )
    paused: bool = _setting(
        values.boolean, "BOOL", "true stops publishers from advancing", "false", readers=True
    )
    read_from: Foreign | None = _setting(
        values.optional(parse_foreign),
        "SYSTEM",
        "use another system's watermark, such as kafka-connect",
        readers=True,
    )
    tag_retention: int | None = _setting(
        values.optional(values.positive_duration),
        "DURATION",
        "tag each boundary's snapshot, and keep the tag this long",
        "off",
    )
    summary_min_key: str | None = _setting(
        values.name, "KEY", "a writer's own summary key for the lowest event time"
    )
    summary_max_key: str | None = _setting(values.name, "KEY", "the same, for the highest")
    summary_count_key: str | None = _setting(values.name, "KEY", "the same, for the number of rows")
    summary_digest_key: str | None = _setting(values.name, "KEY", "the same, for the digest")
    summary_unit: str = _setting(parse_unit, "UNIT", "the unit of the times under those keys", "ms")

    #: No property, but found from the column: the stretch of time that one event time names, such as a day.
    period: int = 0

    @cached_property
    def boundaries(self) -> Boundaries:
        return Boundaries(self.granularity, self.timezone)

    @property
    def is_computed(self) -> bool:
        """Whether the watermark comes from the event times of the table's own rows."""
        return self.policy not in (WRITER, "declared", "propagated")

    @property
    def follows_kafka(self) -> bool:
        return bool(self.kafka_topic) and self.is_computed

    @property
    def is_set_up(self) -> bool:
        return bool(self.event_time_column) or not self.is_computed

    @property
    def late_budget(self) -> float:
        """The share of rows that ``auto`` may leave late."""
        return round(1 - (self.completeness or _DEFAULT_GOAL), 10)

    @property
    def goal(self) -> float | None:
        """The share of a partition's rows that must land before its release, if there is such a goal."""
        if self.policy == "counts":
            return self.completeness or 1.0
        return (self.completeness or _DEFAULT_GOAL) if self.policy == "auto" else None


#: By property key.
SETTINGS: Mapping[str, Setting] = {
    PREFIX + each.name.replace("_", "-"): each.metadata["setting"]
    for each in fields(Settings)
    if each.metadata
}
SETTING_KEYS = tuple(SETTINGS)
KAFKA_KEYS = tuple(key for key in SETTINGS if key.startswith("watermark.kafka-"))

_READER_SETTINGS = {
    key: replace(setting, parse=setting.readers) if callable(setting.readers) else setting
    for key, setting in SETTINGS.items()
    if setting.readers
}


def remembered(read: Callable[[Mapping[str, str]], T]) -> Callable[[Mapping[str, str]], T]:
    """For a function of the properties that are not state, which are the same from one look to the next."""
    answer = lru_cache(maxsize=64)(lambda items: read(dict(items)))

    @wraps(read)
    def cache(properties: Mapping[str, str]) -> T:
        return answer(tuple(item for item in properties.items() if not state.is_state_key(item[0])))

    return cache


@remembered
def parse_settings(properties: Mapping[str, str]) -> Settings:
    """A table's settings, for a publisher. An unknown ``watermark.*`` key is an error."""
    settings = _parse(properties, SETTINGS)
    for key in filter(has_prefix, other_keys(properties, settings.read_from)):
        raise _unknown(key)
    if settings.expected_sources and not settings.source_column:
        raise ConfigurationError(
            f"watermark.expected-sources is {quote(properties[PREFIX + 'expected-sources'])}, but there is "
            "no watermark.source-column to find them in. Set that too."
        )
    if settings.policy != "counts" and (settings.completeness or settings.policy == "auto"):
        settings = _with_goal(settings, properties)
    _check_kafka(settings)
    return _with_policy(settings, properties)


def _check_kafka(settings: Settings) -> None:
    """Offset columns without a topic do nothing, so they can be set before anyone knows it."""
    if not settings.kafka_topic:
        if settings.policy == "kafka" or settings.kafka_group:
            needing = "kafka-group" if settings.kafka_group else "policy 'kafka'"
            raise ConfigurationError(
                f"watermark.{needing} needs watermark.kafka-topic. Set that to the table's topic."
            )
    elif settings.kafka_group:
        return
    elif not (settings.kafka_partition_column and settings.kafka_offset_column):
        raise ConfigurationError(
            f"watermark.kafka-topic is {quote(', '.join(settings.kafka_topic))}, but nothing says how far "
            "the table has got in it. Set watermark.kafka-partition-column and "
            "watermark.kafka-offset-column, or else watermark.kafka-group."
        )
    elif len(settings.kafka_topic) > 1 and not settings.kafka_topic_column:
        raise ConfigurationError(
            f"watermark.kafka-topic has {len(settings.kafka_topic)} topics, whose offsets cannot be told "
            "apart. Set watermark.kafka-topic-column, or else watermark.kafka-group."
        )


def _with_policy(settings: Settings, properties: Mapping[str, str]) -> Settings:
    if settings.read_from or settings.mode != "computed":
        return replace(settings, policy=WRITER if settings.read_from else settings.mode)
    if settings.event_time_column and not any(PREFIX + key in properties for key in _CHOOSING):
        return replace(settings, policy="auto", completeness=_DEFAULT_GOAL)
    return (
        replace(settings, policy="auto")
        if settings.completeness and settings.policy != "counts"
        else settings
    )


def _with_goal(settings: Settings, properties: Mapping[str, str]) -> Settings:
    """A goal selects ``auto``, and leaves no room for another policy or its knobs."""
    conflicts = [key for key in _KNOBS if getattr(settings, _field(key)) != getattr(Settings, _field(key))]
    if PREFIX + "policy" in properties and settings.policy != "auto":
        conflicts.insert(0, "policy")
    if conflicts:
        goal = PREFIX + ("completeness" if settings.completeness else "policy")
        others = " and ".join(f"{PREFIX}{key} {quote(properties[PREFIX + key])}" for key in conflicts)
        raise ConfigurationError(
            f"{goal} {quote(properties[goal])} conflicts with {others}, as the auto policy works out for "
            "itself how long to wait. Remove one or the other, with airflow-watermark init --unset KEY."
        )
    return replace(settings, policy="auto", completeness=settings.completeness or _DEFAULT_GOAL)


@remembered
def parse_reader_settings(properties: Mapping[str, str]) -> Settings:
    """Only what a sensor acts on, so that a newer publisher cannot break it. The rest keep their defaults."""
    return _with_policy(_parse(properties, _READER_SETTINGS), properties)


def _parse(properties: Mapping[str, str], wanted: Mapping[str, Setting]) -> Settings:
    zone = SETTINGS[_TIMEZONE].read(_TIMEZONE, properties.get(_TIMEZONE, SETTINGS[_TIMEZONE].default))
    for key in other_keys(properties, None):
        # Ignored, it would release what its author meant to hold.
        if "watermar" in key.lower() and (meant := likely_setting(key)) in _HOLDING:
            raise _unknown(key, meant)
    given = (key for key in wanted if key in properties)
    return Settings(**{_field(key): wanted[key].read(key, properties[key], zone) for key in given})


def shown_defaults(settings: Settings) -> dict[str, str]:
    """The defaults that matter to a table with these settings, by key."""
    return {key: setting.default or "none" for key, setting in SETTINGS.items() if setting.shown(settings)}


def other_keys(properties: Mapping[str, str], read_from: Foreign | None) -> Iterator[str]:
    """The keys that are neither a setting, nor state, nor another system's watermark."""
    for key in properties:
        known = key in SETTINGS or key in AMORO_KEYS or state.is_state_key(key)
        if not known and not (read_from and read_from.names(key)):
            yield key


def has_prefix(key: str) -> bool:
    return key.lstrip().lower().startswith((PREFIX, "watermarks."))


def nearest_setting(key: str) -> str:
    name = key.strip().lower().partition(".")[2].replace("_", "-")[:100]
    names = [known.removeprefix(PREFIX) for known in SETTINGS]
    return PREFIX + get_close_matches(name, names, n=1, cutoff=0)[0]


def likely_setting(key: str) -> str | None:
    """The setting that an unknown key was probably meant to be."""
    if len(key) > 100:  # No slip of the hand, and slow to compare.
        return None
    typed = _letters(key)
    known = {_letters(setting): setting for setting in SETTINGS}
    for letters, setting in known.items():
        # Without the prefix, a single word such as "mode" could be anyone's.
        if typed.endswith(letters) or ("-" in setting and _letters(PREFIX) + typed == letters):
            return setting
    near = get_close_matches(typed, known, n=1, cutoff=0.88)
    return known[near[0]] if near else None


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())


def names_event_time_column(properties: Mapping[str, str]) -> bool:
    """Whether the table has that setting, or a misspelling of it that ought to be reported."""
    unknown = [key.lower() for key in properties if key not in SETTINGS]
    return EVENT_TIME_COLUMN in properties or bool(get_close_matches(EVENT_TIME_COLUMN, unknown, cutoff=0.88))


def missing_settings(properties: Mapping[str, str], offered: Mapping[str, str]) -> dict[str, str]:
    """Those of the properties that a Dag or a command offers which the table lacks.

    One that disagrees with the table's is an error, or the boldest publisher would win.
    """
    missing = {key: value for key, value in offered.items() if key not in properties}
    agreed = parse_settings({**properties, **missing})
    for key in offered.keys() - missing.keys():
        if parse_settings({**properties, **missing, key: offered[key]}) != agreed:
            raise ConfigurationError(
                f"{key} is {quote(properties[key])} on the table, but {quote(offered[key])} was passed. "
                "Change the table's property, or stop passing this setting."
            )
    return missing


def gaps_filled(properties: Mapping[str, str], offered: Mapping[str, str]) -> dict[str, str]:
    """Those of a namespace's settings that the table lacks, and that go with the ones it has chosen."""
    missing = {key: value for key, value in offered.items() if key not in properties}
    with suppress(ConfigurationError):
        parse_settings({**properties, **missing})
        return missing
    # The namespace's own mistakes must show. Its list of sources may count on each table's column.
    parse_settings({PREFIX + "source-column": "any", **offered})
    fitting: dict[str, str] = {}
    for key in filter(missing.__contains__, SETTINGS):
        with suppress(ConfigurationError):
            parse_settings({**properties, **fitting, key: missing[key]})
            fitting[key] = missing[key]
    return fitting


def as_properties(supplied: Mapping[str, object] | None) -> dict[str, str]:
    """Settings as Python users write them (``window_commits: 3``), as table properties."""
    if not supplied:
        return {}
    if not isinstance(supplied, Mapping) or not all(isinstance(name, str) for name in supplied):
        raise ConfigurationError(
            f"settings is {quote(supplied)}. Pass a dict by name, such as {{'completeness': '99.9%'}}."
        )
    properties = {}
    for name, value in supplied.items():
        key = PREFIX + name.strip().lower().removeprefix(PREFIX).replace("_", "-")
        if key not in SETTINGS:
            raise _unknown(key)
        if isinstance(value, timedelta):
            value = f"{value // timedelta(seconds=1)}s"
        elif isinstance(value, datetime):
            value = value.isoformat()
        elif isinstance(value, list | tuple | set | frozenset | range):
            value = json.dumps(sorted(map(str, islice(value, values.MAX_NAMES + 1))))
        elif isinstance(value, bool):
            value = str(value).lower()
        if value is not None:
            properties[key] = str(value)
    return properties


def _unknown(key: str, meant: str | None = None) -> ConfigurationError:
    return ConfigurationError(
        f"{quote(key)} is not a setting. The nearest is {meant or nearest_setting(key)!r}: rename it, or "
        "remove it. To remove a table's property, pass --unset KEY to airflow-watermark init."
    )


def _field(key: str) -> str:
    return key.removeprefix(PREFIX).replace("-", "_")
