"""The watermark that a batch job's declared intervals allow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.holds import Cause, Hold, Range, merged, open_holds
from airflow_watermark.model.receipts import Receipt, why_partial
from airflow_watermark.model.releases import Basis, Declaration
from airflow_watermark.model.status import State
from airflow_watermark.model.times import EARLIEST, PLACEHOLDER_BEFORE, parse_instant, show_time
from airflow_watermark.policies.contract import Proposal, Proposer
from airflow_watermark.store.holds import (
    DECLARED,
    Declared,
    covering,
    gaps,
    read_declarations,
    read_declared,
    why_waiting,
    write_declared,
)
from airflow_watermark.store.state import FINALIZED_THROUGH
from airflow_watermark.store.table_state import TableState

#: Intervals that touch are stored as one, so this is a number of gaps.
MOST_INTERVALS = 200


@dataclass
class DeclaredPolicy(Proposer):
    """Notes that ``[start, through)`` is written. With no ``start``, all of the past is."""

    infers = False

    through: object
    start: object = None
    #: The Dag run's interval, which gives a missing ``start`` if it ends at ``through``.
    run: Range | None = None
    #: What that run has read.
    receipts: Sequence[Receipt] = ()
    #: The watermark that a replacement voided. The next one must not be lower.
    _voided: int | None = None

    def request(self, state: TableState) -> None:
        return None

    def after_replacement(self, state: TableState) -> TableState:
        """A job may write its table anew in each run. Only what has been declared since is there."""
        anchor, self._voided = read_declared(state.properties).anchor, state.current
        void = [FINALIZED_THROUGH, *([] if anchor and state.cache.descends_from(anchor) else [DECLARED])]
        standing = {key: value for key, value in state.properties.items() if key not in void}
        return state.with_properties(standing).supplying(state.supplied)

    def propose(self, commits: CommitReader, state: TableState, now: int) -> Proposal:
        interval, boundaries = self._interval(state.settings.timezone, now), state.settings.boundaries
        before = _standing(state)
        intervals = _with_interval(before, interval)
        bound = _reach(intervals, state.current or self._voided, boundaries)
        reason = f"its job has declared {interval}"
        if boundaries.floor(interval.end) != interval.end:
            reason += (
                f", and a partition ends only at {show_time(boundaries.after(interval.end))} "
                "(watermark.granularity and watermark.timezone)"
            )
        waiting = why_waiting(intervals, bound)
        is_behind, built = interval.start < (state.current or EARLIEST), self._built(interval)
        # A job without repair may rebuild its whole table, and nothing else would tell its readers.
        changed = built if any(each.repair_until for each in self.receipts) else interval
        is_rerun = changed.start < (state.current or EARLIEST) and any(e.overlaps(*changed) for e in before)
        declarations = [*read_declarations(state.properties), Declaration(changed, state.mark(now), is_rerun)]
        stays = bound is None or bound <= (state.current or EARLIEST)
        return Proposal(
            state=State.HELD if waiting and stays else State.ADVANCING if bound else State.WARMING_UP,
            reason=waiting or reason,
            bound=bound,
            basis=Basis.DECLARED,
            properties=write_declared(
                Declared(intervals, state.anchor if state.log.head else None), declarations
            ),
            holds=partial_holds(state, built, self.receipts, now),
            built=built,
            must_store=True,
            rewritten=[interval] if is_behind else [],
        )

    def _built(self, interval: Range) -> Range:
        """A run that declares all of the past has not mended what other runs left stale or partial."""
        starts = [each.start_ms for each in self.receipts if each.start_ms < interval.end]
        return Range(min(starts), interval.end) if starts and interval.start == EARLIEST else interval

    def _interval(self, zone: tzinfo, now: int) -> Range:
        end = parse_instant(self.through, zone, what="through")
        begin = EARLIEST if self.start is None else parse_instant(self.start, zone, what="start")
        if begin >= end:
            raise ConfigurationError(
                f"start, {show_time(begin)}, is not before through, {show_time(end)}. "
                "Give the start and the end of the interval that was written."
            )
        if not PLACEHOLDER_BEFORE <= end <= now:
            raise ConfigurationError(
                f"through, {show_time(end)}, is {'in the future' if end > now else 'before 1971'}. "
                "Declare the end of an interval that is over."
            )
        return self.run if self.run and self.start is None and end == self.run.end else Range(begin, end)


def partial_holds(
    state: TableState, built: Range | None, receipts: Sequence[Receipt], now: int
) -> list[Hold]:
    """All that are to be open, now that a run with these receipts has written that range."""
    standing = (hold for hold in open_holds(state.stored_holds, Cause.PARTIAL) if not hold.inherited)
    holds = [replace(h, range=rest) for h in standing for rest in h.range.without([built] if built else [])]
    if built and (why := why_partial(receipts)):
        holds.append(Hold(built, Cause.PARTIAL, why, state.mark(now)))
    if len(holds) > MOST_INTERVALS:
        # They are stored with the table, so the oldest two become one, which also covers what lies between.
        first, second, *holds = sorted(holds, key=lambda hold: hold.range)
        holds.append(replace(second, range=Range(first.range.start, second.range.end)))
    return holds


def _standing(state: TableState) -> list[Range]:
    """The stored intervals. A rollback may have taken the rows of any that are not yet published."""
    intervals, anchor = read_declared(state.properties)
    if anchor and state.cache.descends_from(anchor) is False:
        current = state.current or EARLIEST
        intervals = [Range(each.start, min(each.end, current)) for each in intervals if each.start < current]
    return covering(intervals, state.current)


def _with_interval(intervals: Sequence[Range], new: Range) -> list[Range]:
    if len(after := merged([*intervals, new])) > MOST_INTERVALS:
        raise ConfigurationError(
            f"Its declared intervals have {MOST_INTERVALS} gaps, which is the limit; the first is "
            f"{gaps(after)[1 if after[0].start > EARLIEST else 0]}. Each must start where another ends. "
            "To declare all before a time, leave start out."
        )
    return after


def _reach(intervals: Sequence[Range], watermark: int | None, boundaries: Boundaries) -> int | None:
    """The last boundary that intervals reach from the watermark with no gap, or else from the first."""
    for each in intervals:
        if (last := boundaries.floor(each.end)) > each.start and (watermark is None or watermark <= each.end):
            return last
    return None
