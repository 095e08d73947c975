"""What a reader learns about a table, whatever its format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from typing import Protocol

import pendulum

from airflow_watermark.exceptions import UnavailableError, WatermarkError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.holds import Cause, HandRelease, Hold, Mark, Range, open_holds
from airflow_watermark.model.outlook import Outlook
from airflow_watermark.model.receipts import Link
from airflow_watermark.model.releases import WRITER, ReleaseHistory
from airflow_watermark.model.times import (
    EARLIEST,
    FUTURE_TOLERANCE,
    PLACEHOLDER_BEFORE,
    is_believable,
    show_duration,
    show_time,
    to_datetime,
    to_millis,
)

_NAMED = 3
PAUSED = "publishing is paused (watermark.paused)"


class State(StrEnum):
    """Why a watermark is where it is, in a word. Worst first."""

    ERROR = "error"
    UNREACHABLE = "unreachable"
    ROLLED_BACK = "rolled back"
    PUBLISHER_NOT_RUNNING = "publisher not running"
    MISSING = "missing"
    NOT_SET_UP = "not set up"
    HELD = "held"
    PAUSED = "paused"
    WARMING_UP = "warming up"
    IDLE = "idle"
    ADVANCING = "advancing"


#: In these, it is not for want of rows that a partition waits.
FAULTS = (State.ERROR, State.UNREACHABLE, State.ROLLED_BACK, State.PAUSED, State.MISSING, State.NOT_SET_UP)


@dataclass(frozen=True, slots=True)
class Watermark:
    """Every row with an event time before ``time`` is taken to be in snapshot ``snapshot_id``."""

    time: pendulum.DateTime
    snapshot_id: int


def watermark_at(millis: int, snapshot_id: int) -> Watermark:
    return Watermark(to_datetime(millis), snapshot_id)


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """A table's watermark, and why it is there.

    ``reason`` is a clause that follows the table and its watermark. It holds no running clock, so
    that waiters log it only when something happened.
    """

    table: str
    watermark: Watermark | None
    state: State
    reason: str
    checked_at: pendulum.DateTime = field(default_factory=lambda: pendulum.now("UTC"), compare=False)
    #: The table's head when it was read. Not compared: a commit alone is no news to a waiter.
    latest_snapshot_id: int | None = field(default=None, compare=False)

    # The rest is for sensors, and is not public.
    boundaries: Boundaries | None = field(default=None, repr=False)
    valid_from: int | None = field(default=None, repr=False)
    #: Tag names, by the time that each one closes.
    tags: Mapping[int, str] = field(default_factory=dict, repr=False)
    #: Set when a publisher of ours should be at work on this table.
    publisher_key: str | None = field(default=None, repr=False)
    published_at: int | None = field(default=None, repr=False)
    #: As ``Settings.policy`` names it.
    policy: str = field(default=WRITER, repr=False)
    goal: float | None = field(default=None, repr=False)
    #: The open ones.
    holds: tuple[Hold, ...] = field(default=(), repr=False)
    by_hand: tuple[HandRelease, ...] = field(default=(), repr=False)
    #: Called on demand, as most readings release nothing.
    history: Callable[[], ReleaseHistory] = field(default=ReleaseHistory, repr=False, compare=False)
    #: Which commits and declarations this reading has. None if its rows are not trusted.
    mark: Callable[[], Mark] | None = field(default=None, repr=False, compare=False)
    #: Where it was built from something that has changed. A poll loads only those whose repair is due.
    stale: tuple[Link, ...] = field(default=(), repr=False)
    #: Its publisher keeps the watermark in a ledger that this machine does not have.
    lacks_ledger: bool = field(default=False, repr=False)
    #: When the same metadata would give another state.
    expires_at: int | None = field(default=None, repr=False)
    #: What ``auto`` last expected, if the ledger says.
    outlook: Outlook | None = field(default=None, repr=False, hash=False)
    #: Whether the head builds on the commit that the outlook was worked out from.
    has_outlooks_rows: bool = field(default=False, repr=False)

    @property
    def lag(self) -> timedelta | None:
        """How far the watermark was behind the clock when it was read."""
        lag = lag_of(self)
        return None if lag is None else timedelta(milliseconds=lag)

    @property
    def backfills(self) -> list[Range]:
        return sorted({hold.range for hold in open_holds(self.holds, Cause.BACKFILL)})

    def __str__(self) -> str:
        return sentence(self.table, self.watermark, self.state, self.reason)


def time_of(status: Status) -> int | None:
    return to_millis(status.watermark.time) if status.watermark else None


def lag_of(status: Status) -> int | None:
    """In ms; None with no watermark."""
    if status.watermark is None:
        return None
    return max(0, to_millis(status.checked_at) - to_millis(status.watermark.time))


def sentence(table: str, watermark: Watermark | None, state: State, reason: str) -> str:
    if watermark is None:
        where = "has no watermark"
    else:
        verb = "is at" if state in (State.ADVANCING, State.IDLE) else "holds at"
        where = f"{verb} {show_time(to_millis(watermark.time))}"
    return f"{table} {where}: {reason.rstrip('.')}."


def without_table(table: str, error: WatermarkError) -> str:
    """An error's text, for a sentence that already names the table."""
    return str(error).removeprefix(f"{table}: ")


def fault_status(table: str, error: WatermarkError) -> Status:
    """The status of a table that could not be read."""
    state = State.UNREACHABLE if isinstance(error, UnavailableError) else State.ERROR
    reason = f"it cannot be read: {without_table(table, error)}"
    return Status(table=table, watermark=None, state=state, reason=reason)


class Reader(Protocol):
    """Reads one table's status again and again, from metadata alone. One call at a time.

    Passing faults raise ``UnavailableError`` at once, for the caller to retry, and lasting ones
    another ``WatermarkError``. A table that does not exist is a status: ``State.MISSING``.
    """

    def read(self) -> Status: ...

    def pin(self, status: Status, target: int) -> Status:
        """Narrow a status that has passed ``target`` to the snapshot or tag that its waiter asked for.

        A result with no watermark means "keep waiting", and its reason says for what.
        """
        ...


def guarded(status: Status, now: int) -> Status:
    """``status``, without its watermark if that is a placeholder or is ahead of the reader's clock.

    A watermark that is ahead is not capped at the clock, which would release each hour as it ends.
    """
    if status.watermark is None or is_believable(time := to_millis(status.watermark.time), now):
        return status
    if time < PLACEHOLDER_BEFORE:
        reason = (
            f"its writer reports {show_time(time)}, and a time before 1971 is a placeholder; "
            "if this lasts, check the unit and look for rows whose event time is 0"
        )
        return replace(status, watermark=None, state=State.WARMING_UP, reason=reason, expires_at=None)
    reason = (
        f"its writer reports {show_time(time)}, over {show_duration(FUTURE_TOLERANCE)} ahead of this "
        "machine's clock; correct whichever clock is wrong"
    )
    return replace(
        status, watermark=None, state=State.HELD, reason=reason, expires_at=time - FUTURE_TOLERANCE
    )


def with_holds(status: Status, holds: Sequence[Hold]) -> Status:
    """The status with these as its holds, which its reason ends by naming."""
    if not (holds or status.holds):
        return status
    reason = status.reason.removesuffix(_naming(status.holds, status))
    return replace(status, holds=tuple(holds), reason=reason + _naming(holds, status))


def _naming(holds: Sequence[Hold], status: Status) -> str:
    """But for the time before the table began, and a gap ahead of the watermark, which has its own words."""
    through = time_of(status) or EARLIEST
    named = [h for h in holds if h.is_passing and (h.cause != Cause.UNDECLARED or h.range.start < through)]
    clauses = list(dict.fromkeys(map(str, sorted(named, key=lambda hold: hold.range))))
    more = f"; and {len(clauses) - _NAMED} more ranges are held" if len(clauses) > _NAMED else ""
    return "".join(f"; {clause}" for clause in clauses[:_NAMED]) + more
