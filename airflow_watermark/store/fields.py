"""Finds the columns that settings name. It imports no Arrow."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.log import Field, FieldType, Log
from airflow_watermark.model.times import DAY, offset_at
from airflow_watermark.store import state
from airflow_watermark.store.settings import EVENT_TIME_COLUMN, Settings


@dataclass(frozen=True)
class Column:
    #: As the setting gives it; the field has what it is called now.
    name: str
    field: Field


def find_column(log: Log, setting: str, name: str, pinned: Mapping[str, int]) -> Column:
    current = {field.id: field for field in log.fields()}
    for field_id in log.ids_once_named(name, pinned.get(name)):
        if field_id in current:
            return Column(name, current[field_id])
    names = [field.name for field in current.values()]
    near = get_close_matches(name, names, n=1)
    fix = f"Did you mean {near[0]!r}?" if near else f"Use one of: {', '.join(names[:30])}."
    if "," in name and setting == EVENT_TIME_COLUMN:
        fix = "To join several columns, also set watermark.event-time-format, such as '%Y-%m-%d %H'."
    raise ConfigurationError(f"{setting} {name!r} is not a column, or lies in a list or map. {fix}")


def period_of(log: Log, settings: Settings, properties: Mapping[str, str]) -> int:
    """How long a stretch of time each event time stands for; 0 for an instant."""
    if not (settings.event_time_column and settings.is_computed):
        return 0
    if settings.event_time_format:
        return settings.event_time_format.period
    # Whatever then reads the column reports these.
    with suppress(ConfigurationError, MalformedStateError):
        column = find_column(
            log, EVENT_TIME_COLUMN, settings.event_time_column, state.read_columns(properties)
        )
        return DAY if column.field.type is FieldType.DATE else 0
    return 0


#: Instants through a year, at which two zones' offsets are compared.
_SEASONS = range(20_454 * DAY, 20_819 * DAY, 14 * DAY)


def holds_whole_periods(settings: Settings, period: int) -> bool:
    """Whether every boundary is also the start of a period."""
    ours, theirs = settings.timezone, settings.event_time_timezone
    return settings.granularity % period == 0 and (
        ours == theirs or not any((offset_at(t, ours) - offset_at(t, theirs)) % period for t in _SEASONS)
    )


def fitted_to_periods(settings: Settings, period: int) -> Settings:
    """The settings that a publisher acts on. Boundaries that would split a period give way to its own."""
    if not period:
        return settings
    zone, floor = settings.event_time_timezone, settings.ignore_before
    # The rest of a period's rows must still count as evidence.
    floor = None if floor is None else Boundaries(period, zone).floor(floor)
    settings = replace(settings, period=period, ignore_before=floor)
    if holds_whole_periods(settings, period):
        return settings
    return replace(settings, granularity=period, timezone=zone)
