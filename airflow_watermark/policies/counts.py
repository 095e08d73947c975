"""Releases the partitions whose rows reach a count that was taken upstream."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import islice, pairwise
from math import ceil
from numbers import Real

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.row_counts import RowCounts, earliest_row
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.holds import Range, open_holds
from airflow_watermark.model.releases import Basis
from airflow_watermark.model.status import State
from airflow_watermark.model.text import MAX_LONG, describe_error, quote
from airflow_watermark.model.times import show_time, to_datetime
from airflow_watermark.policies.contract import Proposal, Proposer
from airflow_watermark.store.table_state import TableState

#: Partitions, and so queries, in one run. A table that is further behind catches up over several.
MOST_PER_RUN = 200


class CountsPolicy(Proposer):
    runs_while_paused = False
    infers = False

    def __init__(self, expected_counts: Callable[[datetime, datetime], object]) -> None:
        if not callable(expected_counts):
            raise ConfigurationError(
                f"expected_counts={expected_counts!r} is not a function of start and end. For a SQL query, "
                "use PublishWatermarkOperator with counts_conn_id."
            )
        self._expected_counts = expected_counts
        #: Each is asked for once, however often a publish has to start again.
        self._answers: dict[Range, int | str] = {}

    def propose(self, commits: CommitReader, state: TableState, now: int) -> Proposal:
        boundaries, through = state.settings.boundaries, None
        if state.log.head is None or (start := _first_unproved(commits, state, now)) is None:
            why, reason = State.WARMING_UP, "the table has no rows yet"
        elif edges := list(islice(boundaries.between(start, now), MOST_PER_RUN)):
            partitions = [Range(*pair) for pair in pairwise([start, *edges])]
            through, reason = self._prove(partitions, RowCounts(commits, Range(start, edges[-1]), now), state)
            why = State.ADVANCING if through == edges[-1] else State.HELD
            if through is None and state.published is None and state.settings.valid_from is None:
                reason += "; that is its oldest partition, so to begin later, set watermark.valid-from"
            if why is State.ADVANCING and boundaries.after(edges[-1]) <= now:
                reason += f"; it is catching up, {MOST_PER_RUN} partitions in each run"
        else:
            why = State.ADVANCING if state.published else State.WARMING_UP
            reason = f"its next partition is counted when it ends, at {show_time(boundaries.after(start))}"
        # Stored at once, or a publisher without the counts could release the table by a looser rule.
        must_store = bool(state.supplied)
        return Proposal(state=why, reason=reason, bound=through, basis=Basis.COUNTS, must_store=must_store)

    def _prove(
        self, partitions: Sequence[Range], rows: RowCounts, state: TableState
    ) -> tuple[int | None, str]:
        """The end of the last that is proved, and why. Oldest first, as far as the first that falls short."""
        through, reason, completeness = None, "", state.settings.goal or 1
        for partition in partitions:
            if any(each.range.overlaps(*partition) for each in open_holds(state.backfills)):
                return through, f"{partition} is counted when its backfill has ended"
            if partition not in self._answers:
                self._answers[partition] = self._count(partition)
            if isinstance(count := self._answers[partition], str):
                return through, count
            needed = ceil(Fraction(str(completeness)) * count)
            found = rows.landed(partition, needed)
            reason = f"{partition} has {found.rows:,} of {count:,} expected rows"
            if found.rows < needed:
                if found.at_most is not None:
                    reason = (
                        f"{partition} has at most {found.at_most:,} of {count:,} expected rows, and as rows "
                        "of this table are updated or deleted in place, that is only an upper bound and "
                        "proves nothing"
                    )
                elif needed < count:
                    reason += f", and needs {needed:,} ({completeness * 100:.10g}%)"
                break
            through = partition.end
        return through, reason

    def _count(self, partition: Range) -> int | str:
        """Or a clause that says why there is none."""
        try:
            value = self._expected_counts(to_datetime(partition.start), to_datetime(partition.end))
        except ConfigurationError:
            raise
        except Exception as error:
            return f"the count for {partition} failed ({describe_error(error)})"
        if value is None:
            return f"{partition} has no expected count yet"
        is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
        if not (is_number and 0 <= float(value) <= MAX_LONG and value == int(value)):  # type: ignore[arg-type, call-overload]
            raise ConfigurationError(
                f"expected_counts gave {quote(value)} for {partition}, which is not a count. Give a whole "
                "number that is not negative, or None if it is not known yet."
            )
        return int(value)  # type: ignore[call-overload, no-any-return]


def _first_unproved(commits: CommitReader, state: TableState, now: int) -> int | None:
    """A watermark vouches for all before it, so the first starts where the table's data does."""
    boundaries, valid_from = state.settings.boundaries, state.settings.valid_from
    known = [] if state.current is None else [boundaries.floor(state.current)]
    known += [] if valid_from is None else [boundaries.ceil(valid_from)]
    if known:
        return max(known)
    earliest = earliest_row(commits, now)
    return None if earliest is None else boundaries.floor(earliest)
