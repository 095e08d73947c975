"""Hands the watermarks of a merge's inputs, and their holds, on to the table that it wrote."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.holds import Cause, Hold, Range, open_holds
from airflow_watermark.model.receipts import Receipt
from airflow_watermark.model.releases import Basis, Declaration
from airflow_watermark.model.status import State
from airflow_watermark.model.times import EARLIEST, PLACEHOLDER_BEFORE, iso, parse_instant, show_time
from airflow_watermark.policies.contract import Proposal, Proposer
from airflow_watermark.policies.declared import partial_holds
from airflow_watermark.store.holds import read_declarations, write_declarations
from airflow_watermark.store.settings import VALID_FROM
from airflow_watermark.store.table_state import TableState


class _Input(msgspec.Struct):
    """A capture, or a sensor's result."""

    table: str
    watermark: Any
    valid_from: str | None = None
    backfills: list[tuple[str, str]] = []
    undeclared: list[tuple[str, str]] = []
    held: list[tuple[str, str, str]] = []

    @property
    def time(self) -> int:
        return EARLIEST if self.watermark is None else parse_instant(self.watermark)

    def holds(self) -> Iterator[tuple[Range, str, str]]:
        """Each one's range, cause and note."""
        known = {Cause.BACKFILL: self.backfills, Cause.UNDECLARED: self.undeclared}
        for start, end, cause in [
            *((*each, c) for c, ranges in known.items() for each in ranges),
            *self.held,
        ]:
            held = Range(parse_instant(start), parse_instant(end))
            yield held, cause, "" if cause in known else f"its input {self.table} held {held} ({cause})"


class PropagatedPolicy(Proposer):
    infers = False

    def __init__(self, inputs: object, receipts: Sequence[Receipt] = ()) -> None:
        self._receipts = receipts
        try:
            self._inputs = msgspec.convert(flatten(inputs), list[_Input])
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"inputs is malformed ({error}). Pass it on unchanged.") from None

    def request(self, state: TableState) -> None:
        return None

    def propose(self, commits: CommitReader, state: TableState, now: int) -> Proposal:
        slowest, current, mark = min(self._inputs, key=lambda each: each.time), state.current, state.mark(now)
        # The table lacks what its inputs lack.
        inherited = (each for one in self._inputs for each in one.holds())
        holds = [Hold(held, cause, note, mark, inherited=True) for held, cause, note in inherited]
        if slowest.time < (current or PLACEHOLDER_BEFORE):  # Such a capture may be from before a hold began.
            holds += [hold for hold in open_holds(state.stored_holds) if hold.inherited]
        starts = [parse_instant(each.valid_from) for each in self._inputs if each.valid_from]
        settings = {VALID_FROM: iso(max(starts))} if starts and VALID_FROM not in state.properties else {}
        read = [each.range for each in self._receipts]
        built = Range(min(each.start for each in read), max(each.end for each in read)) if read else None
        holds += partial_holds(state, built, self._receipts, now)
        if built:
            # Others may have read that range, so they must hear of this merge as of a declaration.
            before = read_declarations(state.properties)
            is_rerun = any(each.range.overlaps(*built) for each in before)
            settings |= write_declarations([*before, Declaration(built, mark, is_rerun)])
        proposal = partial(
            Proposal,
            holds=holds,
            properties=settings,
            must_store=bool(built or (settings and slowest.time >= PLACEHOLDER_BEFORE)),
            rewritten=[built] if built and built.start < (current or EARLIEST) else [],
            built=built,
        )
        if slowest.time < PLACEHOLDER_BEFORE:
            reason = f"its input {slowest.table} had no watermark"
            return proposal(state=State.HELD, reason=reason)
        due = EARLIEST if current is None else state.settings.boundaries.after(current)
        return proposal(
            state=State.HELD if slowest.time < due <= now else State.ADVANCING,
            reason=f"its slowest input, {slowest.table}, was at {show_time(slowest.time)} "
            "when the merge read it",
            bound=min(slowest.time, now),
            basis=Basis.PROPAGATED,
        )


def flatten(inputs: object) -> list[Mapping[str, object]]:
    if isinstance(inputs, Mapping) and {"table", "watermark"} <= inputs.keys():
        return flatten(inputs["tables"]) if "tables" in inputs else [inputs]
    if isinstance(inputs, Sequence) and not isinstance(inputs, str) and len(inputs):
        return [item for part in inputs for item in flatten(part)]
    raise ConfigurationError(
        f"inputs has {inputs!r}, which is not a captured watermark. Pass the output of "
        "CaptureWatermarksOperator or of a watermark sensor that ran before the merge."
    )
