"""Whether what is known of one or more tables releases a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError
from airflow_watermark.model.holds import Cause, Range
from airflow_watermark.model.outlook import show_share
from airflow_watermark.model.status import FAULTS, State, Status, Watermark, lag_of, time_of
from airflow_watermark.model.times import EARLIEST, iso, show_duration, show_time, to_millis
from airflow_watermark.status.partitions import (
    Readiness,
    boundaries_of,
    forecast_of,
    partition_state,
    why_held,
    why_stale,
)
from airflow_watermark.status.terms import Terms

_ENTRY_KEYS: dict[str, str] = {Cause.BACKFILL: "backfills", Cause.UNDECLARED: "undeclared"}
#: A deadline passes rows that are still to come. It passes none that are lost, or that nobody trusts.
_AWAITED = (Cause.HOLE, Cause.BACKFILL, Cause.UNDECLARED, Cause.PARTIAL)


@dataclass(frozen=True, slots=True)
class WaitTarget:
    """Every table must be complete up to ``target``."""

    target: int
    #: Where the partition begins, when that is known.
    start: int | None = None
    #: How far apart the tables' watermarks may be.
    max_drift: int | None = None
    #: The waiter's Dag, for which someone may have released the range.
    dag_id: str | None = None
    terms: Terms = Terms()  # noqa: RUF009

    @property
    def deadline(self) -> int | None:
        return None if self.terms.deadline is None else self.target + self.terms.deadline


def has_passed(status: Status, target: int) -> bool:
    return latest_released_end(status) >= target


def latest_released_end(status: Status) -> int:
    """No partition that ends later is ready, for any consumer."""
    return max([time_of(status) or EARLIEST - 1, *(each.range.end for each in status.by_hand)])


def span_of(status: Status, goal: WaitTarget) -> Range:
    """Unless the target says, it is for the table's last partition before it."""
    last = status.boundaries.floor(goal.target - 1) if status.boundaries else goal.target - 1
    return Range(last if goal.start is None else goal.start, goal.target)


def readiness_of(status: Status, goal: WaitTarget) -> Readiness:
    return partition_state(status, span_of(status, goal), goal.dag_id)


def is_past_deadline(status: Status, goal: WaitTarget) -> bool:
    """Whether the waiter goes ahead with whatever this table has."""
    if goal.deadline is None or to_millis(status.checked_at) < goal.deadline or status.state in FAULTS:
        return False
    holds = (hold for hold in status.holds if hold.range.overlaps(*span_of(status, goal)))
    return bool(status.watermark or status.mark) and all(hold.cause in _AWAITED for hold in holds)


def shortfall(status: Status, goal: WaitTarget) -> str | None:
    """What a waiter that goes now has only a part of. None if it has what any other Dag would."""
    if (readiness := readiness_of(status, replace(goal, dag_id=None))).is_released:
        return None
    share = completeness_of(status, goal)
    why = readiness.hold or ("not released yet" if share is None else f"about {show_share(share)} complete")
    return f"{status.table}, {span_of(status, goal)} ({why})"


def completeness_of(status: Status, goal: WaitTarget) -> float | None:
    """The mean over its partitions, if the table's policy estimates that."""
    span, boundaries = span_of(status, goal), boundaries_of(status)
    ends = boundaries.between(span.start, boundaries.ceil(span.end)) if status.outlook else ()
    shares = [forecast_of(status, end).completeness for end in ends]
    return sum(filter(None, shares)) / len(shares) if shares and None not in shares else None


def slowest(statuses: Sequence[Status]) -> Status:
    return min(statuses, key=lambda status: (status.watermark is not None, time_of(status) or 0))


def why_not_ready(statuses: Sequence[Status], goal: WaitTarget) -> str | None:
    """Why the goal is not met, without any running clock; None when it is met."""
    for status in statuses:
        check_valid_from(status, goal)
    found = [
        (status, readiness_of(status, goal)) for status in statuses if not is_past_deadline(status, goal)
    ]
    for status, readiness in found:
        if readiness.hold:
            return why_held(status, readiness.hold)
        if readiness.is_due:
            return f"{status.table} is stale: {why_stale(readiness.stale)}. A RepairOperator clears that run."
    waiting = [status for status, readiness in found if not readiness.goes]
    laggard = slowest(waiting or statuses)
    why = str(laggard) if len(statuses) == 1 else f"The slowest of {len(statuses)} tables: {laggard}"
    if waiting:
        # Only our own watermarks are floored.
        floors = laggard.boundaries if laggard.publisher_key else None
        if floors and (boundary := floors.ceil(goal.target)) != goal.target:
            why += f" The target lies between boundaries, so it waits for {show_time(boundary)}."
        if floors and laggard.outlook:
            why += f" Forecast for the target: {forecast_of(laggard, goal.target)}."
        return why
    times = {time_of(status) or 0: status for status, readiness in found if not readiness.by_hand}
    if goal.max_drift is not None and times and (drift := max(times) - min(times)) > goal.max_drift:
        return (
            f"{why} That is {show_duration(drift)} behind {times[max(times)].table}, "
            f"and max_drift is {show_duration(goal.max_drift)}."
        )
    return None


def why_never_ready(status: Status, goal: WaitTarget) -> str | None:
    hold = readiness_of(status, goal).hold if status.valid_from is not None else None
    if hold is None or hold.cause != Cause.VALID_FROM:
        return None
    return (
        f"{status.table}: the partition that ends at {show_time(goal.target)} begins before "
        f"watermark.valid-from ({show_time(status.valid_from or 0)}), so it will never be complete. "
        "Move the Dag's start date, or backfill the table and lower that property."
    )


def check_valid_from(status: Status, goal: WaitTarget) -> None:
    if why := why_never_ready(status, goal):
        raise ConfigurationError(why)


def waiting_line(statuses: Sequence[Status], goal: WaitTarget, why: str) -> str:
    lag = lag_of(slowest(statuses))
    behind = "" if lag is None else f" Lag: {show_duration(lag)}."
    if goal.deadline is not None:
        is_over = all(to_millis(status.checked_at) >= goal.deadline for status in statuses)
        behind += " A deadline does not pass this." if is_over else f" Deadline: {show_time(goal.deadline)}."
    return f"Waiting for {show_time(goal.target)}. {why}{behind}"


def sensor_result(statuses: Sequence[Status], goal: WaitTarget, *, several: bool) -> dict[str, Any]:
    """What a sensor returns. With ``several`` tables, the slowest one's entry also lists them all."""
    entries = [_entry(status, goal) | _partial_entry([status], goal) for status in statuses]
    result = {
        **_entry(slowest(statuses), goal),
        "target_time": iso(goal.target),
        **_partial_entry(statuses, goal),
    }
    return {**result, "tables": entries} if several else result


def _partial_entry(statuses: Sequence[Status], goal: WaitTarget) -> dict[str, Any]:
    if shares := [completeness_of(status, goal) for status in statuses if shortfall(status, goal)]:
        return {
            "partial": True,
            "completeness": None if None in shares else min(each or 0.0 for each in shares),
        }
    return {} if goal.deadline is None else {"partial": False}


def watermark_entry(table: str, watermark: Watermark) -> dict[str, Any]:
    """How XCom and asset events describe a watermark."""
    return {"table": table, "watermark": iso(to_millis(watermark.time)), "snapshot_id": watermark.snapshot_id}


def holds_entry(status: Status) -> dict[str, Any]:
    """What waits although the watermark has passed it, if anything, for a merge to hand on."""
    entry: dict[str, Any] = {}
    for hold in status.holds:
        edges = [iso(hold.range.start), iso(hold.range.end)]
        if hold.cause == Cause.VALID_FROM:
            entry["valid_from"] = edges[1]
        elif key := _ENTRY_KEYS.get(hold.cause):
            entry.setdefault(key, []).append(edges)
        else:
            entry.setdefault("held", []).append([*edges, str(hold.cause)])
    return entry


def snapshot_entry(status: Status) -> dict[str, Any]:
    """The table's current snapshot and the watermark that it has there, from one read."""
    if status.state is State.MISSING:
        raise TableNotFoundError(f"{status.table} does not exist: {status.reason}.")
    time = time_of(status)
    entry = {"table": status.table, "watermark": None if time is None else iso(time)}
    return {**entry, "snapshot_id": status.latest_snapshot_id, **holds_entry(status)}


def _entry(status: Status, goal: WaitTarget) -> dict[str, Any]:
    entry, target = snapshot_entry(status) | {"latest_snapshot_id": status.latest_snapshot_id}, goal.target
    if status.watermark is None or readiness_of(status, goal).by_hand or shortfall(status, goal):
        return entry  # Its rows may have come after the watermark's snapshot, so it gets the latest.
    entry |= watermark_entry(status.table, status.watermark)
    tag = status.tags.get(target) or (status.boundaries and status.tags.get(status.boundaries.ceil(target)))
    return {**entry, "tag": tag} if tag else entry


def why_too_far_behind(status: Status, max_lag: int) -> str | None:
    """Why the table fails the limit, or None. An unknown lag is never taken for a small one."""
    lag = lag_of(status)
    if lag is None:
        return str(status)
    if lag > max_lag:
        return f"{status} That is {show_duration(lag)} behind, and the limit is {show_duration(max_lag)}."
    return None
