"""Works out which instant a sensor waits for."""

from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any

import pendulum

from airflow_watermark.core.boundaries import Boundaries, parse_granularity
from airflow_watermark.core.times import parse_instant, to_millis
from airflow_watermark.exceptions import ConfigurationError

_MAPPER_PERIODS = {
    "StartOfHourMapper": {"hours": 1},
    "StartOfDayMapper": {"days": 1},
    "StartOfWeekMapper": {"weeks": 1},
    "StartOfMonthMapper": {"months": 1},
    "StartOfQuarterMapper": {"months": 3},
    "StartOfYearMapper": {"years": 1},
}


def find_target(
    context: Mapping[str, Any], target_time: object, floor_target: object
) -> tuple[int, int | None]:
    """The target, and the start of its partition if the run has one."""
    zone: tzinfo = getattr(context.get("dag"), "timezone", None) or UTC
    start: int | None = None
    if target_time is None:
        start, target = _run_period(context)
    else:
        target = parse_instant(target_time, zone, what="target_time")
    if floor_target is not None:
        boundaries = Boundaries(parse_granularity(floor_target, what="floor_target"), zone)
        target, start = boundaries.floor(target), None if start is None else boundaries.floor(start)
        if start is None or start >= target:
            start = boundaries.floor(target - 1)
    return target, start if start is not None and start < target else None


def _run_period(context: Mapping[str, Any]) -> tuple[int | None, int]:
    run = context.get("dag_run")
    if (key := getattr(run, "partition_key", None)) is not None:
        timetable = getattr(context.get("dag"), "timetable", None)
        start, end = _partition(timetable, key, getattr(run, "partition_date", None))
        return to_millis(start), to_millis(end)
    if (interval_end := context.get("data_interval_end")) is None:
        raise ConfigurationError(
            "This run has no data interval, as an asset or a manual trigger with no date started it. "
            "Pass target_time, such as \"{{ dag_run.run_after }}\" with floor_target='1h'."
        )
    interval_start = context.get("data_interval_start")
    return None if interval_start is None else parse_instant(interval_start), parse_instant(interval_end)


def _partition(timetable: Any, key: str, start: datetime | None) -> tuple[datetime, datetime]:
    if key_format := getattr(timetable, "key_format", None):
        from airflow.timetables.trigger import CronTriggerTimetable

        zone = _zone(timetable.timezone)
        try:
            first = pendulum.instance(start or datetime.strptime(key, key_format), zone)  # noqa: DTZ007
        except ValueError:
            pass
        else:
            return first, CronTriggerTimetable(timetable.expression, timezone=zone)._get_next(first)
    mapper = getattr(timetable, "default_partition_mapper", None)
    period = _MAPPER_PERIODS.get(type(mapper).__name__)
    if period and start and not getattr(timetable, "partition_mapper_config", None):
        zone = _zone(getattr(mapper, "_timezone", None) or getattr(mapper, "timezone", "UTC"))
        return start, pendulum.instance(start).in_timezone(zone).add(**period)
    raise ConfigurationError(
        f"The Dag's timetable does not say when partition {key!r} ends. Pass target_time."
    )


def _zone(zone: Any) -> Any:
    return pendulum.timezone(zone) if isinstance(zone, str) else zone
