"""The stored forms of a table's holds, its releases by hand, and what its batch job has declared."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from airflow_watermark.model.commits import Anchor
from airflow_watermark.model.holds import Cause, HandRelease, Hold, Range, merged, open_holds
from airflow_watermark.model.releases import Declaration
from airflow_watermark.model.times import EARLIEST
from airflow_watermark.store.codec import decode
from airflow_watermark.store.state import MAX_RELEASES, VERSION, AnchorJson, read_value, write_value

#: Backfills have a key of their own, which format 1 knows.
BACKFILLS = "watermark.state.backfills"
HOLDS = "watermark.state.holds"
BY_HAND = "watermark.state.by-hand"
DECLARED = "watermark.state.declared"
DECLARATIONS = "watermark.state.declarations"
#: Format 1's form of what a merge's inputs had yet to declare. The next change moves it to ``HOLDS``.
UNDECLARED = "watermark.state.undeclared"
HOLD_KEYS = (BACKFILLS, HOLDS, UNDECLARED)


class Declared(NamedTuple):
    #: In order, and none touches the next.
    intervals: Sequence[Range] = ()
    #: The head at the last declaration. None if the table had no commit.
    anchor: Anchor | None = None


def read_holds(properties: Mapping[str, str], keys: Sequence[str] = HOLD_KEYS) -> list[Hold]:
    """The open ones, and those that ended last."""

    def parse(key: str) -> list[Hold] | None:
        if key != UNDECLARED:
            return read_value(properties, key, lambda text: decode(text, list[Hold]))
        gaps = read_value(properties, key, lambda text: decode(text, list[Range])) or ()
        return [Hold(gap, Cause.UNDECLARED, inherited=True) for gap in gaps]

    return [hold for key in keys for hold in parse(key) or ()]


def write_holds(holds: Sequence[Hold]) -> dict[str, str]:
    backfills = [
        {"range": hold.range, "began": hold.began, "ended": hold.ended, "inherited": hold.inherited}
        for hold in holds
        if hold.cause == Cause.BACKFILL
    ]
    others = [hold for hold in holds if hold.cause != Cause.BACKFILL]
    values = {key: value for key, value in ((BACKFILLS, backfills), (HOLDS, others)) if value}
    written = {
        piece: text for key, value in values.items() for piece, text in write_value(key, value).items()
    }
    # A reader of format 1 knows only backfills, so it must refuse a table with any other hold.
    return {**written, VERSION: "2" if open_holds(others) else "1"}


def read_by_hand(properties: Mapping[str, str]) -> list[HandRelease]:
    return read_value(properties, BY_HAND, lambda text: decode(text, list[HandRelease])) or []


def read_declared(properties: Mapping[str, str]) -> Declared:
    def parse(text: str) -> Declared:
        intervals, anchor = decode(text, tuple[list[Range], AnchorJson | None])
        return Declared(intervals, anchor.to_anchor() if anchor else None)

    return read_value(properties, DECLARED, parse) or Declared()


def read_declarations(properties: Mapping[str, str]) -> list[Declaration]:
    return read_value(properties, DECLARATIONS, lambda text: decode(text, list[Declaration])) or []


def write_declared(declared: Declared, declarations: Sequence[Declaration]) -> dict[str, str]:
    anchor = AnchorJson.of(declared.anchor) if declared.anchor else None
    return write_value(DECLARED, [declared.intervals, anchor]) | write_declarations(declarations)


def write_declarations(declarations: Sequence[Declaration]) -> dict[str, str]:
    return write_value(DECLARATIONS, declarations[-MAX_RELEASES:])


def covering(intervals: Sequence[Range], watermark: int | None) -> list[Range]:
    """A watermark that was not declared, such as that of a reset, vouches for all before it."""
    if watermark is None or any(each.start < watermark <= each.end for each in intervals):
        return merged(intervals)
    return merged([*intervals, Range(EARLIEST, watermark)])


def gaps(intervals: Sequence[Range]) -> list[Range]:
    """What nobody has declared, up to the last interval."""
    edges = pairwise([Range(EARLIEST, EARLIEST), *intervals])
    return [Range(one.end, other.start) for one, other in edges if one.end < other.start]


def why_waiting(intervals: Sequence[Range], watermark: int | None) -> str | None:
    """A clause, if a run has finished ahead of an earlier one."""
    ahead = (gap for gap in gaps(intervals) if watermark is not None and gap.start >= watermark)
    return next((f"no run has declared {gap}, though a later one has finished" for gap in ahead), None)
