"""What each run read, what it built from that, and what has changed since."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from airflow_watermark.model.commits import Position
from airflow_watermark.model.holds import Mark, Range
from airflow_watermark.model.times import MINUTE

SETTLE = 15 * MINUTE
#: Rows that never stop coming put a repair off by at most this many times that.
_LONGEST_SETTLING = 8


class RunKey(NamedTuple):
    dag_id: str
    run_id: str

    def __str__(self) -> str:
        return f"run {self.run_id} of Dag {self.dag_id}"


class Revision(NamedTuple):
    """One change to a range of a table, as its publisher found it."""

    range: Range
    #: A commit's position, or the time of a declaration or of a hold's end.
    when: Position | int
    rows: int = 0
    #: What happened, unless it only added rows: "was declared again". No tolerance excuses such a change.
    event: str = ""
    #: The commit was undone, so it concerns those who did read it.
    is_undone: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    """One sensor's release of one table's range to one run."""

    id: str
    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    #: The table's name, its description as JSON, and its identity if a publisher of ours counts its rows.
    table: str
    ref: str
    identity: str | None
    start_ms: int
    end_ms: int
    snapshot_id: int | None = None
    #: That snapshot's position, and the time of the table's last declaration or hold by then.
    sequence: int = 0
    committed_at: int = 0
    marked_at: int = 0
    basis: str | None = None
    #: What the range lacked, if the run went ahead without all of it.
    partial: str | None = None
    #: The consumer's own goal, and the share of rows that may change.
    goal: float | None = None
    tolerance: float = 0.0
    #: The range's rows in that snapshot, and the sum of its partitions' revisions.
    rows: int = 0
    revision: int = 0
    released_at: int
    #: None unless its sensor asked for repair.
    repair_until: int | None = None
    #: How often the run had been repaired by then.
    repairs: int = 0
    #: False once its task has been released again. It is kept while an output rests on it.
    is_current: bool = True
    #: What has happened to the range since: at most this many rows, and the last other event.
    changed_rows: int = 0
    event: str | None = None
    changed_at: int | None = None
    #: When that became more than it tolerates.
    outdated_at: int | None = None
    #: Whether what it read was itself built from something that has changed.
    read_stale: bool = False
    #: Why its run will not be repaired.
    failure: str | None = None

    @property
    def run(self) -> RunKey:
        return RunKey(self.dag_id, self.run_id)

    @property
    def range(self) -> Range:
        return Range(self.start_ms, self.end_ms)

    @property
    def is_stale(self) -> bool:
        return self.outdated_at is not None or self.read_stale

    @property
    def needs_repair(self) -> bool:
        return self.outdated_at is not None or self.partial is not None

    def may_be_repaired(self, now: int) -> bool:
        return self.failure is None and now < (self.repair_until or 0)

    def lacks(self, commit: Position) -> bool:
        return Mark(self.released_at, Position(self.sequence, self.committed_at)).precedes(commit)

    def revised(self, change: Revision, now: int) -> "Receipt":
        when = change.when
        is_news = (
            self.lacks(when) != change.is_undone if isinstance(when, Position) else when > self.marked_at
        )
        if not is_news:
            # A sensor reads the head, whose rows a publisher may count only later.
            return self if change.event else replace(self, rows=self.rows + change.rows)
        changed, event = self.changed_rows + change.rows, change.event or self.event
        is_outdated = event is not None or changed > self.tolerance * (self.rows + changed)
        outdated_at = self.outdated_at or (now if is_outdated else None)
        return replace(self, changed_rows=changed, event=event, changed_at=now, outdated_at=outdated_at)

    @property
    def change(self) -> str:
        """A clause, for one that is out of date or partial."""
        if self.outdated_at is None:
            return f"{self.table}, {self.range}, {'was partial' if self.partial else 'had changed'}"
        rows = f"has {self.changed_rows:,} late or changed rows"
        # None are on record for the time before a table's first publish.
        rows += f" beyond the {self.rows:,} that were read" if self.rows else ""
        return f"{self.table}, {self.range}, " + " and ".join(
            filter(None, [self.event, rows if self.changed_rows else None])
        )


def repair_at(receipts: Sequence[Receipt], settle: int = SETTLE) -> int | None:
    """From when the run that has these receipts may be repeated. None if none of them calls for it."""
    if not (causes := [each for each in receipts if each.needs_repair]):
        return None
    settled = max(each.changed_at or 0 for each in causes) + settle
    if outdated := [each.outdated_at for each in causes if each.outdated_at and not each.partial]:
        settled = min(settled, min(outdated) + _LONGEST_SETTLING * settle)
    return max(settled, *(each.released_at + (settle << each.repairs) for each in causes))


def why_partial(receipts: Sequence[Receipt]) -> str | None:
    """A clause for what is built from them, if any is partial."""
    lacking = [
        f"{each.partial}{f', with {each.rows:,} rows' * bool(each.rows)}" for each in receipts if each.partial
    ]
    return f"{receipts[0].run} went ahead without all of {' and '.join(lacking)}"[:600] if lacking else None


@dataclass(frozen=True, slots=True)
class Link:
    """A range of a table was built from what this receipt released."""

    range: Range
    receipt: Receipt
    #: What the receipt's own range was built from.
    inputs: tuple["Link", ...] = ()
    #: Whether it is stale, and a repair is going to build it again.
    is_due: bool = False

    def causes(self) -> Iterator[tuple[Receipt, ...]]:
        """Each way from its receipt up to one that is out of date."""
        if self.receipt.outdated_at is not None:
            yield (self.receipt,)
        for link in self.inputs:
            yield from ((self.receipt, *way) for way in link.causes())


class RepairState(StrEnum):
    #: A repair has decided to clear the run, and may have done so.
    CLAIMED = "claimed"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Repair(NamedTuple):
    """One repeat of a run."""

    dag_id: str
    run_id: str
    #: From 1.
    number: int
    state: str
    at: int
    reason: str

    @property
    def is_open(self) -> bool:
        return self.state in (RepairState.CLAIMED, RepairState.RUNNING)


class StateCounts(NamedTuple):
    """Of one table's partitions."""

    stale: int = 0
    partial: int = 0
