"""What to do about a state. Plain text that follows the reason; backticks mark what is typed."""

from collections.abc import Mapping

from airflow_watermark.model.holds import Cause, Hold
from airflow_watermark.model.status import State, Status

ALL_WELL = "Nothing is wrong. A waiting task is released when the watermark reaches its target."
_ANY_TABLE: Mapping[State, str] = {
    State.ERROR: (
        "Fix the setting, property, file or connection that the reason names; waiting will not mend it. "
        "Then clear any sensor that has failed."
    ),
    State.UNREACHABLE: (
        "Check the catalog, its storage and the connection. Sensors keep waiting, and carry on by "
        "themselves once it answers."
    ),
    State.PUBLISHER_NOT_RUNNING: (
        "Unpause or repair the Dag that publishes this table. If there is none, add one that runs "
        "`PublishWatermarkOperator` every few minutes."
    ),
    State.MISSING: (
        "Check the name that the reason gives, and the connection. If it is yet to be created, "
        "sensors wait for it."
    ),
    State.NOT_SET_UP: (
        "Set it up with `airflow-watermark onboard`, `init` or `apply`. If a Dag's task brings its settings, "
        "check that the task has run."
    ),
    State.PAUSED: "When the repair is done, set `watermark.paused` to `false`.",
    State.ADVANCING: ALL_WELL,
}
#: For a watermark that this package publishes.
_PUBLISHED: Mapping[State, str] = {
    **_ANY_TABLE,
    State.ROLLED_BACK: (
        "Restore or replay the rows that were removed, then set the watermark with "
        "`airflow-watermark reset`. Nothing is released until then."
    ),
    State.HELD: "Check the writer or setting that the reason names. A stall ends once newer rows arrive.",
    State.WARMING_UP: (
        "Wait for more commits, and check that the writer is running. If the table commits rarely, "
        "lower `watermark.window-commits`."
    ),
    State.IDLE: (
        "Check that the silence is expected. The clock is releasing partitions, so an outage upstream would "
        "release them empty; set `watermark.paused` to `true` to stop that."
    ),
}
#: For one that the table's writer keeps, which no setting of ours can move.
_WRITTEN: Mapping[State, str] = {
    **_ANY_TABLE,
    State.ROLLED_BACK: (
        "Restore or replay the rows that were removed, then reset what the reason names. "
        "Nothing is released until then."
    ),
    State.HELD: "Check the job or option that the reason names. Only the table's own jobs can move it on.",
    State.WARMING_UP: "Check that the writer is running, and that it writes a watermark.",
    State.IDLE: "Check that the writer's input really is complete, as every later partition is released.",
}
_WITH_GOAL: Mapping[State, str] = {
    State.WARMING_UP: (
        "Nothing, if the writer is running: it waits longer for its first three days. "
        "With `watermark.arrival-column`, it learns from the table's rows at once."
    ),
    State.IDLE: "Nothing is wrong. No rows are usual at this time, so empty partitions are released.",
}
_FROM_KAFKA: Mapping[State, str] = {
    State.HELD: "Check the writer, broker or setting that the reason names. It moves on as the topic drains.",
    State.WARMING_UP: "Check that the writer is running. The table must first reach a sample of Kafka.",
}
#: These ask for no action, so any other remedy that applies comes first.
NOTHING_TO_DO = (ALL_WELL, *_WITH_GOAL.values())
_HELD_BY_SOURCE = (
    "Check the writer, source or setting that the reason names. A stall ends once newer rows arrive. "
    "If a source is gone for good, add it to `watermark.retired-sources`."
)
_RELEASE = "To go ahead without them, run `airflow-watermark release`."
_FOR_HOLD: Mapping[str, str] = {
    Cause.BACKFILL: (
        "It is released when that backfill is ended. If its load failed, run it again. "
        "If it is done, run `airflow-watermark backfill end` with the same range."
    ),
    Cause.PARTIAL: (
        "A RepairOperator repeats that run once its input is ready, if its sensor has repair. Otherwise "
        f"clear the run then. {_RELEASE}"
    ),
    Cause.UNDECLARED: "Run those intervals, or declare them if their rows are there.",
    Cause.ROLLBACK: f"Rewind the writer, or load those rows again in a backfill. {_RELEASE}",
    Cause.HOLE: (
        "Find its rows and load them: it is released once they stop coming. If they never existed, "
        f"it is released after `watermark.patience`, which runs only while the stream does. {_RELEASE}"
    ),
    Cause.SKIPPED: f"Rewind the writer to those offsets, or load their rows in a backfill. {_RELEASE}",
    Cause.VALID_FROM: "If its rows have been loaded since, lower that setting.",
}
_UNDECLARED = (
    "Check the batch job's run for that interval. It must end with `DeclareWatermarkOperator`, and the "
    "watermark moves on when it has."
)
_DECLARED: Mapping[State, str] = {
    State.PUBLISHER_NOT_RUNNING: "Unpause or restore the Dag of the batch job that declares this table.",
    State.HELD: _UNDECLARED,
    State.WARMING_UP: _UNDECLARED,
}
_LACKS_LEDGER = (
    "Give this machine the publisher's ledger, through the connection `watermark_ledger`. "
    "If that ledger was lost, restore it from a backup, or run `airflow-watermark ledger adopt`."
)
_SILENT = "Check that the silence is expected. The watermark goes no further until newer rows arrive."
#: These three replace ``NOTHING_TO_DO`` on the page, which also knows the tasks and its own reach.
STILL_WAITING = (
    "The watermark has reached the target of a task that still waits. It goes on at its next poll. "
    "If it stays, its log says what else it waits for; also check that a triggerer is running."
)
SOME_STALE = (
    "Some partitions were built from an input that has changed since. Open one to see which, and whether "
    "a repair is due. If none is, clear the run that built it."
)
UNCONFIRMED = (
    "This was so at the last publish, and may have changed. Check the catalog, and that the API server "
    "has the same connection, extras and network access as the workers."
)


def remedy_for(status: Status, *, has_sources: bool = False, is_silent: bool = False) -> str:
    """``is_silent`` says that the rows which the watermark needs next have stopped coming."""
    remedy = _for_state(status, has_sources)
    hold = next((hold for hold in status.holds if hold.is_passing), None)
    by_hole = hold and hold.cause == Cause.HOLE and status.state is State.HELD and not is_silent
    if hold and (by_hole or remedy in NOTHING_TO_DO):
        return remedy_for_hold(hold)
    return _SILENT if is_silent and remedy in NOTHING_TO_DO else remedy


def remedy_for_hold(hold: Hold) -> str:
    remedy = _FOR_HOLD.get(hold.cause, f"Wait for the missing rows, or load them. {_RELEASE}")
    return f"{remedy} Do that for its input, and merge again." if hold.inherited else remedy


def _for_state(status: Status, has_sources: bool) -> str:
    if status.lacks_ledger:
        return _LACKS_LEDGER
    if status.policy == "declared" and status.state in _DECLARED:
        return _DECLARED[status.state]
    if status.policy == "kafka" and status.state in _FROM_KAFKA:
        return _FROM_KAFKA[status.state]
    if status.policy == "auto" and status.state in _WITH_GOAL:
        return _WITH_GOAL[status.state]
    if status.state is State.HELD and has_sources:
        return _HELD_BY_SOURCE
    return (_WRITTEN if status.publisher_key is None else _PUBLISHED)[status.state]
