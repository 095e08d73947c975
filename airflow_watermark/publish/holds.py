"""Opens and ends a table's stored holds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.holds import Cause, Hold, Mark, Range, not_released, open_holds
from airflow_watermark.model.releases import HAND
from airflow_watermark.store.table_state import TableState

MOST_OPEN_BACKFILLS = 100
#: Of the backfills, and of the other holds. The rows of one that is forgotten count as late.
MOST_ENDED = 50


def is_policys(hold: Hold) -> bool:
    """Whether its policy says when it ends, rather than a person or a guard against lost rows."""
    return hold.inherited or hold.cause not in (Cause.BACKFILL, Cause.ROLLBACK, Cause.SKIPPED)


def next_holds(
    state: TableState, wanted: Sequence[Hold] | None, now: int
) -> tuple[list[Hold] | None, list[Range]]:
    """All that are to be stored, or None if only notes would change; and the ranges of those that end."""
    stored = state.stored_holds
    if wanted is None or not (wanted or open_holds(stored)):
        return None, []
    by_hand, mark = [each for each in state.by_hand if each.dag_id is None], state.mark(now)
    pending = {_key(hold): hold for hold in wanted}
    kept, ending = [], []
    for hold in stored:
        if hold.ended or (hold.cause == Cause.BACKFILL and not hold.inherited):
            kept.append(hold)
        elif (new := pending.pop(_key(hold), None)) is None:
            ending.append(hold)
        elif not hold.inherited and not any(not_released([hold], by_hand)):
            ending.append(replace(hold, basis=HAND))
        else:
            (ending if new.basis else kept).append(replace(new, began=hold.began))
    on_record = {(hold.range, hold.basis) for hold in stored if hold.basis}
    for hold in pending.values():
        if (hold.range, hold.basis) not in on_record and any(not_released([hold], by_hand)):
            new = replace(hold, began=Mark(hold.began.at, hold.began.position or mark.position))
            # One that began and ended between two publishes still leaves its basis on record.
            kept, ending = (kept, [*ending, new]) if hold.basis else (begun(kept, new), ending)
    after = with_ended(kept, ending, mark)
    is_same = [replace(hold, note="") for hold in after] == [replace(hold, note="") for hold in stored]
    return None if is_same else after, [hold.range for hold in ending]


def _key(hold: Hold) -> object:
    """Two rollbacks may take rows from one partition."""
    return hold.range, hold.cause, hold.inherited, None if is_policys(hold) else hold.began


def begun(holds: Sequence[Hold], new: Hold) -> list[Hold]:
    if new.cause == Cause.BACKFILL and len(open_holds(holds, Cause.BACKFILL)) >= MOST_OPEN_BACKFILLS:
        raise ConfigurationError(
            f"It has {MOST_OPEN_BACKFILLS} open backfills, which is the limit. End those that are done, "
            "or load with fewer and wider ranges."
        )
    return [*holds, new]


def with_ended(holds: Sequence[Hold], ending: Sequence[Hold], mark: Mark) -> list[Hold]:
    """The ended ones come first, in the order of their ends."""
    if not ending:
        return list(holds)
    ended = [*(hold for hold in holds if hold.ended), *(replace(hold, ended=mark) for hold in ending)]
    backfills = [hold for hold in ended if hold.cause == Cause.BACKFILL]
    while len(backfills) > MOST_ENDED:
        backfills = _one_fewer(backfills)
    others = [hold for hold in ended if hold.cause != Cause.BACKFILL][-MOST_ENDED:]
    return [*backfills, *others, *(hold for hold in open_holds(holds) if hold not in ending)]


def _one_fewer(ended: list[Hold]) -> list[Hold]:
    """A Dag that backfills hour by hour leaves hundreds, which join into one. Otherwise the oldest goes."""
    for index, (one, other) in enumerate(pairwise(ended[: MOST_ENDED // 2])):
        if one.range.overlaps(other.range.start - 1, other.range.end + 1):
            whole = Range(min(*one.range, *other.range), max(*one.range, *other.range))
            began = min(one.began, other.began, key=lambda mark: mark.at)
            return [*ended[:index], Hold(whole, began=began, ended=other.ended), *ended[index + 2 :]]
    return ended[1:]
