"""Stretches of event time that wait whatever the watermark, and those that someone released by hand."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from airflow_watermark.model.commits import Position
from airflow_watermark.model.times import EARLIEST, show_time

IS_A_HOLE = "is a hole"


class Range(NamedTuple):
    """``[start, end)``, in epoch ms."""

    start: int
    end: int

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end

    def without(self, others: Iterable["Range"]) -> Iterator["Range"]:
        start = self.start
        for other in sorted(other for other in others if other.overlaps(*self)):
            if start < other.start:
                yield Range(start, other.start)
            start = max(start, other.end)
        if start < self.end:
            yield Range(start, self.end)

    def is_within(self, others: Iterable["Range"]) -> bool:
        return not any(self.without(others))

    def __str__(self) -> str:
        if self.start == EARLIEST:
            return f"the time before {show_time(self.end)}"
        return f"{show_time(self.start)} to {show_time(self.end)}"


def merged(ranges: Iterable[Range]) -> list[Range]:
    """In order, and none touches the next."""
    joined: list[Range] = []
    for each in sorted(ranges):
        if joined and each.start <= joined[-1].end:
            joined[-1] = Range(joined[-1].start, max(joined[-1].end, each.end))
        else:
            joined.append(each)
    return joined


class Mark(NamedTuple):
    """A moment in a table's history."""

    at: int
    #: That of the head. None before the first commit.
    position: Position | None

    def precedes(self, commit: Position) -> bool:
        if self.position is None or commit > self.position:
            return True
        # After a rollback, Paimon gives old positions to new commits.
        return commit.committed_at > max(self.at, self.position.committed_at)


class Cause(StrEnum):
    """Why a range is held. A word that a later release wrote holds too."""

    BACKFILL = "backfill"
    UNDECLARED = "undeclared"
    ROLLBACK = "rollback"
    HOLE = "hole"
    #: Kafka had records that the writer passed over.
    SKIPPED = "skipped"
    VALID_FROM = "valid-from"
    #: The run that built it went ahead without all of its input.
    PARTIAL = "partial"


@dataclass(frozen=True, slots=True)
class Hold:
    """Partitions that overlap its range wait while it is open. An ended one tells which rows were late."""

    range: Range
    cause: str = Cause.BACKFILL
    #: A clause that says why, where the cause and the range do not.
    note: str = ""
    began: Mark = Mark(EARLIEST, None)  # noqa: RUF009
    ended: Mark | None = None
    #: It is a hold of a merge's input, and ends with the first merge after that one has.
    inherited: bool = False
    #: What its policy or guard needs in order to end it, such as the rows that are owed.
    figures: tuple[int, ...] = ()
    #: The basis of its partitions' release, if it ended without its rows.
    basis: str = ""

    @property
    def is_passing(self) -> bool:
        """Whether it is expected to end. The time before a table began is no fault."""
        return self.range.start > EARLIEST

    def was_open_at(self, commit: Position) -> bool:
        return self.began.precedes(commit) and not (self.ended and self.ended.precedes(commit))

    def __str__(self) -> str:
        if self.cause == Cause.BACKFILL:
            return f"a backfill of {self.range} is open"
        if self.cause == Cause.UNDECLARED:
            return f"no run{' of its input' * self.inherited} has declared {self.range}"
        if self.cause == Cause.VALID_FROM:
            return f"it begins before watermark.valid-from ({show_time(self.range.end)})"
        return self.note or f"{self.range} is held ({self.cause})"


class HandRelease(NamedTuple):
    """It passes the watermark, and every hold that had begun by then."""

    range: Range
    made: Mark
    #: The one Dag that it is for. None is for every consumer.
    dag_id: str | None = None
    reason: str = ""


def open_holds(holds: Iterable[Hold], cause: str | None = None) -> list[Hold]:
    return [hold for hold in holds if hold.ended is None and cause in (None, hold.cause)]


def not_released(holds: Iterable[Hold], by_hand: Sequence[HandRelease]) -> Iterator[Hold]:
    """What is left of the holds after these releases."""
    for hold in holds:
        passed = [each.range for each in by_hand if each.made.at >= hold.began.at]
        for rest in hold.range.without(passed):
            yield hold if rest == hold.range else replace(hold, range=rest)
