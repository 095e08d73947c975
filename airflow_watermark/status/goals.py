"""A table's status for a consumer with a goal of its own."""

from dataclasses import replace

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.outlook import GOALS, Outlook, show_goal
from airflow_watermark.model.releases import WRITER
from airflow_watermark.model.status import FAULTS, State, Status, time_of, watermark_at

#: Their watermarks are estimates too, but nothing is known of how good.
_UNMEASURED = (WRITER, "min", "percentile", "bounded", "custom")


def for_goal(status: Status, completeness: float | None) -> Status:
    """``status`` with the watermark of that goal, from 0 to 1. Holds and releases by hand are everyone's."""
    if completeness is None or (time := time_of(status)) is None:
        return status
    goal = round(completeness, 10)
    if status.policy in _UNMEASURED:
        raise ConfigurationError(
            f"{status.table}: completeness is {show_goal(goal)}, but only the auto policy can answer for a "
            f"goal, and this table's is {status.policy}. Give the table a goal, or stop passing completeness."
        )
    if status.policy != "auto" or status.goal is None or goal == round(status.goal, 10):
        return status
    if goal > max(GOALS[-1], status.goal):
        raise ConfigurationError(
            f"{status.table}: completeness is {show_goal(goal)}, and a consumer can ask for at most "
            f"{show_goal(GOALS[-1])}. Lower it, or make it the table's own goal."
        )
    is_looser, outlook = goal < status.goal, _usable(status, time)
    rung = outlook and outlook.for_goal(goal)
    if not (outlook and rung and rung.bound):
        if is_looser:
            return status
        if status.state in FAULTS:  # That is why it waits, and no deadline passes it.
            return replace(status, watermark=None)
        reason = f"a goal of {show_goal(goal)} waits until a publisher has put its watermark in the ledger"
        return replace(status, watermark=None, state=State.HELD, reason=reason)
    bound = rung.bound if is_looser else min(rung.bound, time)
    # The table was read first, so it may lack a hole that the ledger knows of.
    for hole in outlook.holes if is_looser else ():
        if not Range(hole.start, hole.end).is_within(hold.range for hold in status.holds):
            bound = min(bound, hole.start)
    if is_looser and (bound <= time or status.state is State.PAUSED):
        return status
    assert status.latest_snapshot_id is not None
    # The table's snapshot and tags are those of its own goal, and may lack rows that this one waited for.
    return replace(
        status,
        watermark=watermark_at(bound, status.latest_snapshot_id),
        reason=f"that is for this consumer's goal of {show_goal(goal)}; {status.reason}",
        tags={},
    )


def _usable(status: Status, time: int) -> Outlook | None:
    """Not one from before a reset or a rollback, nor from after the table was read."""
    outlook = status.outlook
    return outlook if outlook and status.has_outlooks_rows and (outlook.watermark or 0) <= time else None
