"""Clears the runs whose receipts are out of date, and follows each repair to its end."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import UnavailableError, WatermarkError
from airflow_watermark.model.receipts import Receipt, Repair, RepairState, RunKey, repair_at
from airflow_watermark.model.status import State, Status, fault_status
from airflow_watermark.model.tables import ref_from_dict
from airflow_watermark.model.times import MINUTE, show_time
from airflow_watermark.runtime.compat.supervisor import clear_run, count_runs
from airflow_watermark.runtime.connections import Sessions
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.readiness import WaitTarget, why_not_ready
from airflow_watermark.store.events import Action, Event
from airflow_watermark.store.ledger import repairs
from airflow_watermark.store.ledger.repairs import PendingRun
from airflow_watermark.store.ledger.sql import SqlLedger

log = logging.getLogger(__name__)

#: After this long, a repair that claimed a run and did not say that it cleared it is taken to have died.
CLAIM_LASTS = 5 * MINUTE
#: Run ids in one request to Airflow, which carries them in its URL.
_AT_ONCE = 50
_SUCCESS, _FAILED, _ACTIVE, _DELETED = "success", "failed", "active", "deleted"


class Cleared(NamedTuple):
    run: RunKey
    #: The receipts that called for it.
    causes: Sequence[Receipt]

    @property
    def reason(self) -> str:
        return "; ".join(each.change for each in self.causes)


@dataclass
class Repairer:
    """One pass. Each step is a compare-and-set in the ledger, so passes may overlap or die anywhere."""

    ledger: SqlLedger
    settle: int
    dry_run: bool = False
    #: The repairs that this pass found to have failed.
    failed: list[Cleared] = field(default_factory=list)
    _sessions: Sessions = field(default_factory=Sessions)
    _statuses: dict[str, Status] = field(default_factory=dict)

    def run(self, most: int) -> list[Cleared]:
        database, now = self.ledger.database, now_millis()
        pending = repairs.load_pending(database, now)
        if not self.dry_run:
            repairs.forget_expired(database, now)
        idle = [run for run, state in _with_states(pending) if self._review(run, state, now)]
        cleared: list[Cleared] = []
        for run in sorted(idle, key=lambda run: (min(each.end_ms for each in run.receipts), run.key)):
            asking = [each for each in run.receipts if each.is_current and now < (each.repair_until or 0)]
            if (due_at := repair_at(asking, self.settle)) is None:
                continue
            if len(cleared) >= most:
                log.info("It has reached max_runs (%d). Later runs are left to the next pass.", most)
                break
            why = f"Its change settles at {show_time(due_at)}." if now < due_at else self._why_waiting(run)
            if why:
                log.info("The repair of %s waits. %s", run.key, why)
            elif self._clear(run, found := Cleared(run.key, [each for each in asking if each.needs_repair])):
                log.info("%s %s: %s.", "Would clear" if self.dry_run else "Cleared", run.key, found.reason)
                cleared.append(found)
        return cleared

    def _review(self, run: PendingRun, state: str, now: int) -> bool:
        """Brings the ledger in step with Airflow. True if the run may be cleared."""
        database, last = self.ledger.database, run.last if run.last and run.last.is_open else None
        was_cleared = last is not None and (
            last.state == RepairState.RUNNING or any(each.repairs == last.number for each in run.receipts)
        )
        is_claimed = last is not None and not was_cleared
        is_free = state == _SUCCESS and not (last and is_claimed and now < last.at + CLAIM_LASTS)
        if self.dry_run:
            return is_free and any(_is_standing(each, run) for each in run.receipts)
        if state == _ACTIVE:
            repairs.set_failure(database, run.receipts, None)
            if last and last.state == RepairState.CLAIMED:
                repairs.move(database, last, RepairState.RUNNING)
        elif state != _SUCCESS:
            failure = "it was deleted" if state == _DELETED else "its repair failed" if last else "it failed"
            repairs.set_failure(
                database, [each for each in run.receipts if last or not each.failure], failure
            )
            if last and repairs.move(database, last, RepairState.FAILED):
                self._report(run, f"{'was deleted' if state == _DELETED else 'failed'} after it was cleared")
        elif is_free and not is_claimed:
            left = [each for each in run.receipts if not _is_standing(each, run)]
            repairs.retire(database, [each for each in left if each.repair_until])
            run.receipts = [each for each in run.receipts if each not in left]
            repairs.set_failure(database, run.receipts, None)
            if last:
                repairs.move(database, last, RepairState.DONE)
                run.last = last._replace(state=RepairState.DONE.value)
        return is_free and bool(run.receipts)

    def _why_waiting(self, run: PendingRun) -> str | None:
        """Its sensors' own rule, without their deadlines. So it waits for an input that is due for repair."""
        for each in run.receipts:
            is_own = any(key == each.identity and span.overlaps(*each.range) for key, span in run.outputs)
            if is_own or not each.is_current:
                continue
            try:
                status = for_goal(self._status(each.ref), each.goal)
                if why := why_not_ready([status], WaitTarget(each.end_ms, each.start_ms)):
                    return why
                if status.state is State.PAUSED:  # Someone may be mending it.
                    return str(status)
            except WatermarkError as error:
                return str(error)
        return None

    def _status(self, description: str) -> Status:
        if description not in self._statuses:
            ref = ref_from_dict(json.loads(description))
            try:
                self._statuses[description] = self._sessions[ref].status(ref)
            except WatermarkError as error:
                self._statuses[description] = fault_status(ref.table, error)
        return self._statuses[description]

    def _clear(self, run: PendingRun, found: Cleared) -> bool:
        database = self.ledger.database
        if self.dry_run:
            return True
        if (claimed := repairs.claim(database, run, found.reason, now_millis())) is None:
            return False
        # Again, as Airflow would create a run that has been deleted since, and restart one that is running.
        if not count_runs(run.key.dag_id, [run.key.run_id], [_SUCCESS]):
            repairs.move(database, claimed, None)
            return False
        try:
            clear_run(*run.key)
        except UnavailableError as error:
            # It may have been cleared all the same, so the claim stands until that shows.
            if not any(each.failure for each in run.receipts):
                self._report(run, f"could not be cleared ({error})", claimed)
            repairs.set_failure(database, run.receipts, "Airflow did not clear it")
            return False
        repairs.move(database, claimed, RepairState.RUNNING)
        repairs.set_failure(database, run.receipts, None)
        self._record(found, "")
        return True

    def _report(self, run: PendingRun, what: str, repair: Repair | None = None) -> None:
        repair = repair or run.last
        assert repair is not None
        log.error("The repair of %s failed: it %s. It was for this: %s.", run.key, what, repair.reason)
        before = [each for each in run.receipts if each.needs_repair and each.repairs < repair.number]
        self.failed.append(found := Cleared(run.key, before or run.receipts))
        self._record(found, f"the run {what}")

    def _record(self, found: Cleared, detail: str) -> None:
        self.ledger.add_events(
            [
                Event(
                    identity=each.identity,
                    table=each.table,
                    at=now_millis(),
                    action=Action.REPAIR,
                    start=each.start_ms,
                    end=each.end_ms,
                    dag_id=each.dag_id,
                    run_id=each.run_id,
                    detail=detail,
                    reason=each.change,
                )
                for each in found.causes
                if each.identity
            ]
        )


def _is_standing(receipt: Receipt, run: PendingRun) -> bool:
    """Whether it is of the run's last go. A repeat that did not renew it would not the next time either."""
    last = run.last
    return receipt.is_current and not (
        last and last.state == RepairState.RUNNING and receipt.repairs < last.number
    )


def _with_states(runs: Sequence[PendingRun]) -> Iterator[tuple[PendingRun, str]]:
    for dag_id, group in groupby(sorted(runs, key=lambda run: run.key), lambda run: run.key.dag_id):
        rest = {run.key.run_id: run for run in group}
        # A run whose state changes between two questions is in the third answer, and is left alone.
        for state, asked in ((_SUCCESS, [_SUCCESS]), (_FAILED, [_FAILED]), (_ACTIVE, None)):
            for run_id in list(_having(dag_id, list(rest), asked)):
                yield rest.pop(run_id), state
        yield from ((run, _DELETED) for run in rest.values())


def _having(dag_id: str, run_ids: Sequence[str], states: Sequence[str] | None) -> Iterator[str]:
    """Airflow tells a task only how many there are, and mostly that is all of them or none."""
    if not run_ids:
        return
    if len(run_ids) <= _AT_ONCE and (count := count_runs(dag_id, run_ids, states)) in (0, len(run_ids)):
        yield from run_ids[:count]
        return
    half = len(run_ids) // 2
    yield from _having(dag_id, run_ids[:half], states)
    yield from _having(dag_id, run_ids[half:], states)
