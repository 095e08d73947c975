"""Works out which instant a sensor waits for."""

from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any

import pendulum

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.boundaries import Boundaries, parse_granularity
from airflow_watermark.model.times import MaybeUtc, parse_instant, show_time, to_datetime, to_millis
from airflow_watermark.runtime.gate import gate_of

_MAPPER_PERIODS = {
    "StartOfHourMapper": {"hours": 1},
    "StartOfDayMapper": {"days": 1},
    "StartOfWeekMapper": {"weeks": 1},
    "StartOfMonthMapper": {"months": 1},
    "StartOfQuarterMapper": {"months": 3},
    "StartOfYearMapper": {"years": 1},
}
#: The window of a rollup that covers each mapper's period.
_ROLLUP_WINDOWS = {name: name.removeprefix("StartOf").replace("Mapper", "Window") for name in _MAPPER_PERIODS}
#: What ``strptime`` gives for a key that has no year.
_YEAR_LEFT_OUT = 1900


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
        if isinstance(target_time, str) and target < parse_instant(str(target_time)):
            # Wherever the text came from, taking UTC for this zone would release early.
            parse_instant(MaybeUtc(target_time), zone, what="target_time")
        if (ends := context.get("data_interval_end")) and parse_instant(ends) == target:
            start = _interval_start(context, target)
    if floor_target is not None:
        boundaries = Boundaries(parse_granularity(floor_target, what="floor_target"), zone)
        _check_zone(context.get("dag"), boundaries, target)
        floored = boundaries.floor(target)
        if start is not None and start < floored < target and gate_of(context.get("dag")):
            raise ConfigurationError(
                f"floor_target gives {show_time(floored)} in the Dag's zone ({zone}), but "
                f"this run's partition ends at {show_time(target)}. Leave floor_target out."
            )
        target, start = floored, None if start is None else boundaries.floor(start)
        if start is None or start >= target:
            start = boundaries.floor(target - 1)
    return target, start if start is not None and start < target else None


def _check_zone(dag: object, boundaries: Boundaries, target: int) -> None:
    """A Dag does not take its zone from its timetable, and flooring in the wrong one releases early."""
    timetable = _timetables(dag)[0]  # Several crons share one zone.
    if (zone := _zone_of(_period_mapper(timetable) or timetable)) is None:
        return
    floored, scheduled = boundaries.floor(target), Boundaries(boundaries.granularity, zone).floor(target)
    if floored < scheduled:
        raise ConfigurationError(
            f"floor_target gives {show_time(floored)} in the Dag's zone ({boundaries.zone}), but "
            f"{show_time(scheduled)} in its timetable's ({zone}). Give the Dag a start_date in {zone}, "
            "or pass the exact target_time without floor_target."
        )


def _run_period(context: Mapping[str, Any]) -> tuple[int | None, int]:
    dag, run = context.get("dag"), context.get("dag_run")
    if gate := gate_of(dag):
        # Such a run's data interval may lie at its partition's start.
        return gate.partition_of(run)
    if (key := getattr(run, "partition_key", None)) is not None:
        timetable = getattr(dag, "timetable", None)
        if not (partition := _cron_partition(timetable, run) or _mapped_partition(timetable, run)):
            raise ConfigurationError(
                f"The Dag's timetable does not say when partition {key!r} ends. Pass target_time."
            )
        return to_millis(partition[0]), to_millis(partition[1])
    if (interval_end := context.get("data_interval_end")) is None:
        raise ConfigurationError(
            "This run has no data interval, as an asset or a manual trigger with no date started it. "
            "Pass target_time, such as \"{{ dag_run.run_after }}\" with floor_target='1h'."
        )
    end = parse_instant(interval_end)
    return _interval_start(context, end), end


def _interval_start(context: Mapping[str, Any], end: int) -> int | None:
    """Airflow's default timetables give a run no interval. It then stands for all since the last tick."""
    if (given := context.get("data_interval_start")) and (start := parse_instant(given)) < end:
        return start
    ticks = [_tick_before(timetable, to_datetime(end)) for timetable in _timetables(context.get("dag"))]
    return max((to_millis(tick) for tick in ticks if tick), default=None)


def _tick_before(timetable: Any, time: pendulum.DateTime) -> datetime | None:
    if expression := _attribute(timetable, "expression"):
        from airflow.timetables.trigger import CronTriggerTimetable

        return CronTriggerTimetable(expression, timezone=_zone_of(timetable))._get_prev(time)
    delta = _attribute(timetable, "delta")
    return time - delta if delta else None


def _timetables(dag: object) -> list[Any]:
    """The Dag's own, or those that it wraps."""
    timetable = getattr(dag, "timetable", None)
    timetable = getattr(timetable, "timetable", timetable)
    return list(_attribute(timetable, "timetables") or [timetable])


def _cron_partition(timetable: Any, run: Any) -> tuple[datetime, datetime] | None:
    """The cron periods that have the run's key: several, if the key is coarse or the clocks go back."""
    if "%" not in (key_format := getattr(timetable, "key_format", None) or ""):
        return None
    from airflow.timetables.trigger import CronTriggerTimetable

    zone = _zone_of(timetable)
    cron = CronTriggerTimetable(timetable.expression, timezone=zone)
    # Airflow 3.2, whose runs have no partition_date, writes its keys in UTC.
    key_zone = zone if hasattr(run, "partition_date") else UTC
    try:
        date = getattr(run, "partition_date", None) or datetime.strptime(run.partition_key, key_format)  # noqa: DTZ007
    except ValueError:
        return None
    if date.year <= _YEAR_LEFT_OUT:
        return None
    # A date that was parsed from the key, as a manual run's is, may lie before the period.
    # Both ways are tried, as either can miss a tick that is next to a clock change.
    date = pendulum.instance(date, key_zone).in_timezone("UTC")
    start = end = date if cron._align_to_prev(date) == date else cron._align_to_next(date)
    while end.astimezone(key_zone).strftime(key_format) == run.partition_key:
        end = cron._get_next(end)
    return None if end is start else (start, end)


def _mapped_partition(timetable: Any, run: Any) -> tuple[datetime, datetime] | None:
    mapper, start = _period_mapper(timetable), getattr(run, "partition_date", None)
    period = _MAPPER_PERIODS.get(type(mapper).__name__)
    if not period or not start or getattr(timetable, "partition_mapper_config", None):
        return None
    end = pendulum.instance(start).in_timezone(_zone_of(mapper) or "UTC").add(**period)
    # A coarse output_format gives the next period this key too.
    key_format = getattr(mapper, "output_format", None)
    return None if key_format and end.strftime(key_format) == run.partition_key else (start, end)


def _period_mapper(timetable: Any) -> Any:
    """The mapper that gives a run its key. A rollup's counts only if its window is that key's period."""
    mapper: Any = getattr(timetable, "default_partition_mapper", None)
    if type(mapper).__name__ != "RollupMapper":
        return mapper
    window, period = mapper.window, mapper.upstream_mapper
    same = type(window).__name__ == _ROLLUP_WINDOWS.get(type(period).__name__)
    return period if same and window.direction == "forward" else None


def _zone_of(owner: object) -> Any:
    zone = _attribute(owner, "timezone")
    return pendulum.timezone(zone) if isinstance(zone, str) else zone


def _attribute(owner: object, name: str) -> Any:
    """Airflow's core classes keep it private, and its SDK's do not."""
    return getattr(owner, f"_{name}", None) or getattr(owner, name, None)
