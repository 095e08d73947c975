"""The tables that one viewer may see, each with its state."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from airflow_watermark._clock import now_millis
from airflow_watermark.model.outlook import decode_outlook
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import TableRef
from airflow_watermark.runtime.binding import VARIABLE
from airflow_watermark.runtime.session import Session
from airflow_watermark.status.diagnosis import Recorded
from airflow_watermark.status.history import HistoryReader, TableHistory
from airflow_watermark.store.records import Record
from airflow_watermark.ui._access import Viewer
from airflow_watermark.ui._inventory import Inventory
from airflow_watermark.ui._ledger import PageLedger
from airflow_watermark.ui._looks import Look, Looker
from airflow_watermark.ui._readings import Readings
from airflow_watermark.ui._row import Row, id_of


class Board:
    def __init__(
        self, inventory: Callable[[], Inventory], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.inventory = inventory
        self._latest = Inventory()
        self._ledger = PageLedger(clock)
        self._looks = Readings(self._open_looker, clock)
        self.histories = Readings(_open_history, clock)

    def rows(self, viewer: Viewer, opened: str | None = None) -> list[Row]:
        """``opened`` is the id of a table to read before the others."""
        inventory = self._latest = self.inventory()
        rows = sorted(_visible(inventory, viewer), key=lambda row: not row.waiters)
        # Every table is read: a record cannot tell of a rollback, a pause or a drop that came after it.
        urgent = next((row.ref for row in rows if row.id == opened), None)
        looks = self._looks.get([row.ref for row in rows], urgent)
        fleet = self._ledger.fleet()
        for row in rows:
            look = looks[row.ref]
            if isinstance(look, Look) and look.status.publisher_key:
                row.uuid = look.status.publisher_key
                row.record = _record_of(inventory, row.ref, row.uuid)
            stopped = inventory.stopped_dags.get(row.record.dag_id or "") if row.record else None
            if row.record and row.record.dag_id not in viewer.dag_ids:
                row.record = replace(row.record, dag_id=None, task_id=None)
            if look is not None:
                row.judge(look, Recorded(row.record, stopped))
            row.score = fleet.scores.get(row.uuid or "")
            row.outlook = decode_outlook(fleet.outlooks.get(row.uuid or "")) if row.waiters else None
        return _merged(rows, opened)

    def ledger_fault(self, rows: Iterable[Row]) -> str | None:
        """Why the ledger's figures for these tables are missing, if they are."""
        return self._ledger.fleet().error

    def row(self, viewer: Viewer, table_id: str) -> Row | None:
        return next((row for row in self.rows(viewer, table_id) if row.id == table_id), None)

    def _open_looker(self, session: Session, ref: TableRef) -> Callable[[], Look]:
        return Looker(session, ref, lambda: self._latest.waiters.get(ref, ()), self._ledger.for_statuses).read


def _open_history(session: Session, ref: TableRef) -> Callable[[], TableHistory]:
    return HistoryReader(ref, partial(session.table, ref)).read


def _visible(inventory: Inventory, viewer: Viewer) -> list[Row]:
    set_up = (item for item in inventory.records.items() if item[1].state is not State.NOT_SET_UP)
    records = sorted(set_up, key=lambda item: item[1].at)
    newest = {record.ref: (key, record) for key, record in records}
    uuids = {record.ref: key for key, record in records if key != id_of(record.ref)}
    rows, now = [], now_millis()
    for ref in {**inventory.uses, **newest}:
        uses = {use for use in inventory.uses.get(ref, ()) if use.dag_id in viewer.dag_ids}
        _, record = newest.get(ref, (None, None))
        # No Dag owns what a script or a bare hook publishes, so the right to the ledger's Variable applies.
        if uses or (record and not record.dag_id and viewer.sees_variable(VARIABLE)):
            waiters = [
                waiter
                for waiter in inventory.waiters.get(ref, ())
                if waiter.dag_id in viewer.dag_ids and viewer.sees_tasks_of(waiter.dag_id)
            ]
            rows.append(Row(ref, now, uses, waiters, record, uuids.get(ref)))
    return rows


def _record_of(inventory: Inventory, ref: TableRef, uuid: str) -> Record | None:
    """Never that of an earlier table of the same name."""
    own = inventory.records.get(uuid)
    # A publisher that could not load the table records under its name, perhaps through another connection.
    failed = (inventory.records.get(id_of(name)) for name in {ref, own.ref if own else ref})
    return max(filter(None, (own, *failed)), key=lambda record: record.at, default=None)


def _merged(rows: Sequence[Row], opened: str | None) -> list[Row]:
    """One row for each table, however many connections lead to it."""
    merged: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: (row.id != opened, not row.waiters, row.id)):
        first = merged.setdefault(row.uuid or row.id, row)
        if first is not row:
            first.uses |= row.uses
            first.waiters += [waiter for waiter in row.waiters if waiter not in first.waiters]
            first.pins = {**row.pins, **first.pins}
    for row in merged.values():
        row.waiters.sort(key=lambda w: (w.target or 0, w.dag_id, w.task_id, w.run_id, w.map_index))
    return list(merged.values())
