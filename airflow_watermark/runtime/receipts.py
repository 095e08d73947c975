"""Writes a waiter's receipts as it is released."""

import json
import logging
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import (
    MalformedStateError,
    UnavailableError,
    WatermarkError,
    WrongLedgerError,
)
from airflow_watermark.model.commits import Position
from airflow_watermark.model.holds import Mark
from airflow_watermark.model.receipts import Receipt, RunKey
from airflow_watermark.model.releases import HAND
from airflow_watermark.model.status import Status
from airflow_watermark.model.tables import TableRef, ref_to_dict
from airflow_watermark.status.partitions import basis_of
from airflow_watermark.status.readiness import WaitTarget, readiness_of, shortfall, span_of

if TYPE_CHECKING:
    from airflow_watermark.store.ledger.sql import SqlLedger

log = logging.getLogger(__name__)

OVERTAKEN = "A table was published while it was read, so it is read again."


class ReceiptWriter:
    def __init__(self, run: RunKey, task_id: str, map_index: int | None, refs: Sequence[TableRef]) -> None:
        self._run, self._task_id, self._refs = run, task_id, refs
        self._map_index = -1 if map_index is None else map_index
        #: The version of each table's row in the ledger, as it was before the latest reading.
        self._seen: dict[str, int] = {}

    def write(
        self, ledger: Callable[[], "SqlLedger | None"], statuses: Sequence[Status], goal: WaitTarget
    ) -> str | None:
        """Why the waiter must read its tables again, if it must. One that needs no ledger ignores faults."""
        try:
            return self._write(ledger(), statuses, goal)
        except WatermarkError as error:
            if not goal.terms.needs_ledger:
                log.info("This run has no receipt, as %s", error)
                return None
            if not isinstance(error, UnavailableError | WrongLedgerError):
                raise
            return f"Its repair or deadline needs a receipt in the ledger, and {error}"

    def _write(self, ledger: "SqlLedger | None", statuses: Sequence[Status], goal: WaitTarget) -> str | None:
        from airflow_watermark.store.ledger.receipts import lock_tables, put_receipts

        assert ledger is not None
        if not goal.terms.needs_ledger:
            with ledger.database.reading(newest=True) as connection:
                if connection is None:
                    return None
        now = now_millis()
        receipts = [self._receipt(*pair, goal, now) for pair in zip(self._refs, statuses, strict=True)]
        with ledger.database.writing() as connection:
            listed = lock_tables(connection, {each.identity for each in receipts if each.identity})
            seen, self._seen = (
                self._seen,
                {identity: each.memory.version for identity, each in listed.items()},
            )
            for receipt in receipts:
                if (found := listed.get(receipt.identity or "")) is None:
                    if receipt.identity and goal.terms.repair and not receipt.partial:
                        raise UnavailableError(f"{receipt.table} is not there until its next publish.")
                    continue
                # What was counted in between would never reach this receipt. If a second reading still
                # lacks it, a rollback has undone it.
                memory, through = found.memory, found.memory.through
                is_ahead = memory.marks_through > receipt.marked_at or (
                    through and receipt.lacks(through.position)
                )
                if is_ahead and seen.get(receipt.identity or "") != memory.version:
                    return OVERTAKEN
            put_receipts(connection, receipts, {identity: each.id for identity, each in listed.items()})
        for receipt in receipts if goal.terms.repair else ():
            if receipt.identity is None:
                log.warning(
                    "%s: its writer keeps its watermark, so no late rows are counted, and only a partial run "
                    "is repaired. Give it an event-time column and a publisher.",
                    receipt.table,
                )
        return None

    def _receipt(self, ref: TableRef, status: Status, goal: WaitTarget, now: int) -> Receipt:
        span, terms, partial = span_of(status, goal), goal.terms, shortfall(status, goal)
        mark = status.mark() if status.mark else Mark(0, None)
        position, basis = mark.position or Position(0, 0), None
        with suppress(MalformedStateError):  # It only explains.
            basis = HAND if readiness_of(status, goal).by_hand else basis_of(status, span, status.history())
        own_goal, tolerance = terms.completeness or status.goal, terms.repair_tolerance
        return Receipt(
            id=uuid.uuid4().hex,
            dag_id=self._run.dag_id,
            run_id=self._run.run_id,
            task_id=self._task_id,
            map_index=self._map_index,
            table=status.table,
            ref=json.dumps(ref_to_dict(ref.polled)),
            identity=status.publisher_key,
            start_ms=span.start,
            end_ms=span.end,
            snapshot_id=status.latest_snapshot_id,
            sequence=position.sequence,
            committed_at=position.committed_at,
            marked_at=mark.at,
            basis=None if partial and basis != HAND else basis,
            partial=partial,
            goal=terms.completeness,
            tolerance=round(1 - (own_goal or 1), 10) if tolerance is None else tolerance,
            released_at=now,
            repair_until=terms.repair and now + terms.repair,
        )
