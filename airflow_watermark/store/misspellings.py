"""Properties that are probably not what their author meant."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import MAX_SOURCES
from airflow_watermark.model.text import quote
from airflow_watermark.store import setting_values
from airflow_watermark.store.settings import (
    SETTINGS,
    has_prefix,
    likely_setting,
    nearest_setting,
    other_keys,
    parse_reader_settings,
    remembered,
)

_MOST_WARNINGS = 10
#: Longer text is no slip of the hand, and would be slow to compare.
_LONGEST = 100
_RANGE = re.compile(r"(|.*\D)(\d+)\s*(?:[-:~\u2013\u2014\u2026]|to|\.{2,})\s*(?:\1)?(\d+)")


@remembered
def setting_warnings(properties: Mapping[str, str]) -> tuple[str, ...]:
    """A sentence for each likely slip, with what was probably meant. It never raises."""
    found = chain(_key_warnings(properties), _list_warnings(properties), _duration_warnings(properties))
    return tuple(islice(found, _MOST_WARNINGS))


def _key_warnings(properties: Mapping[str, str]) -> Iterator[str]:
    read_from = None
    with suppress(ConfigurationError):
        read_from = parse_reader_settings(properties).read_from
    for key in other_keys(properties, read_from):
        if has_prefix(key):
            yield (
                f"{quote(key)} is not a setting: sensors ignore it, and publishers refuse the table. "
                f"Did you mean {nearest_setting(key)!r}?"
            )
        elif setting := likely_setting(key):
            yield f"{quote(key)} is not a setting, and is ignored. Did you mean {setting!r}?"


def _duration_warnings(properties: Mapping[str, str]) -> Iterator[str]:
    for key, setting in SETTINGS.items():
        # Many tools read a capital M as months.
        match = re.fullmatch(r"(\d{1,3}) ?M", properties.get(key, "").strip())
        if match and setting.metavar == "DURATION":
            yield f"{key} {match[0]!r} is read as minutes, not months. Write {match[1]}min, or give days."


def _list_warnings(properties: Mapping[str, str]) -> Iterator[str]:
    for key, setting in SETTINGS.items():
        value = properties.get(key, "")
        if setting.parse is not setting_values.sources or setting_values.is_json_list(value):
            continue
        with suppress(ConfigurationError):  # The publisher reports that.
            names = setting.read(key, value)
            for name in sorted(names):
                if len(name) <= _LONGEST and (meant := _likely_names(name, alone=len(names) == 1)):
                    yield (
                        f"{key} has one source named {quote(name)}. Did you mean {meant}? "
                        "If that is its name, write the setting as a JSON list."
                    )


def _likely_names(name: str, *, alone: bool) -> str | None:
    if (match := _RANGE.fullmatch(name)) and 0 < int(match[3]) - int(match[2]) < MAX_SOURCES:
        return f"the range {quote(f'{match[1]}{match[2]}..{match[3]}')}"
    if alone and name.lower() in ("none", "off", "null"):
        return "to remove the setting"
    if alone and len(words := re.findall(r"[^\s|\uff0c\u3001]+", name)) > 1:
        return f"the list {quote(', '.join(words))}"
    return None
