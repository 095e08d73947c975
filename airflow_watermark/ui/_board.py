"""The tables that one viewer may see, each with its state."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import UnavailableError, WatermarkError
from airflow_watermark.model.outlook import decode_outlook
from airflow_watermark.model.receipts import StateCounts
from airflow_watermark.model.status import State, Status
from airflow_watermark.model.tables import IcebergTable, TableRef
from airflow_watermark.runtime.binding import VARIABLE
from airflow_watermark.runtime.link import Role
from airflow_watermark.status.diagnosis import PublisherState
from airflow_watermark.store.records import Record
from airflow_watermark.ui._access import Sight, Viewer
from airflow_watermark.ui._detail import Detail, TableReading, detail_of, read_table
from airflow_watermark.ui._inventory import Inventory, Use
from airflow_watermark.ui._ledger import Fleet, load_fleet, load_scores
from airflow_watermark.ui._partitions import Selection
from airflow_watermark.ui._reads import Read, Reads
from airflow_watermark.ui._row import LiveStatus, Row, id_of, read_live

#: Seconds that a request waits for what it is about, and for the tables that no publisher records.
PATIENCE, SHORT_PATIENCE = 5.0, 1.0
#: Seconds for which all viewers share an answer.
_REUSE_FOR, _REUSE_SCORES_FOR, _REUSE_LIVE_FOR = 3.0, 30.0, 10.0
#: With many tables that no publisher records, each is read less often: about ten a second in all.
_PER_TABLE = 0.1
#: Stands for the ledger's connection. No catalog is opened through it.
_LEDGER = IcebergTable("the ledger", conn_id="watermark_ledger")


@dataclass(frozen=True)
class Overview:
    rows: list[Row]
    ledger_error: str | None
    #: Whether the ledger has yet to answer.
    is_pending: bool


class Board:
    def __init__(
        self, inventory: Callable[[], Inventory], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._inventory = inventory
        # Apart, so that the opened table never queues behind the overview's.
        self._ledger, self._opened = Reads(clock, PATIENCE), Reads(clock, PATIENCE)
        self._unrecorded = Reads(clock, SHORT_PATIENCE)

    def overview(self, viewer: Viewer) -> Overview:
        """From the ledger, but for the tables that no publisher records."""
        view = self._view(viewer)
        if not view.is_pending:
            self._judge(view, view.rows)
        scores = self._ledger.get({"scores": Read(_LEDGER, load_scores)}, _REUSE_SCORES_FOR)["scores"]
        for row in view.rows:
            row.score = scores.get(row.identity or "") if isinstance(scores, dict) else None
        error = view.ledger_error or (str(scores) if isinstance(scores, WatermarkError) else None)
        return Overview(_merged(view.rows), error, view.is_pending or scores is None)

    def detail(self, viewer: Viewer, table_id: str, selection: Selection) -> Detail | None:
        """Read live. None if the viewer has no such table, and an error if only the ledger can tell."""
        view = self._view(viewer)
        if (row := next((row for row in view.rows if row.id == table_id), None)) is None:
            if view.is_pending or view.ledger_error:
                raise UnavailableError(view.ledger_error or "")
            return None
        waiters = view.inventory.waiters.get(row.ref, ())
        call = partial(read_table, ref=row.ref, waiters=waiters, listed=view.listed(row), selection=selection)
        (reading,) = self._opened.get({(row.ref, selection): Read(row.ref, call)}, _REUSE_FOR).values()
        reading = reading if isinstance(reading, TableReading) else TableReading(reading)
        view.judge(row, reading.live)
        # It may also be reached through other connections.
        namesakes = [other for other in view.rows if other is not row and other.ref.table == row.ref.table]
        self._judge(view, namesakes)
        _merged([row, *namesakes], first=row)
        stopped = {
            dag_id: why for dag_id, why in view.inventory.stopped_dags.items() if dag_id in viewer.dag_ids
        }
        return detail_of(row, selection, reading, stopped, view.ledger_error)

    def _view(self, viewer: Viewer) -> "_View":
        fleet = self._ledger.get({"fleet": Read(_LEDGER, load_fleet)}, _REUSE_FOR)["fleet"]
        return _View(viewer, self._inventory(), fleet)

    def _judge(self, view: "_View", rows: Sequence[Row]) -> None:
        reads = {}
        for row in sorted(rows, key=lambda row: not row.waiters):
            if _is_recorded(row):
                view.judge_by_ledger(row)
            else:
                waiters = view.inventory.waiters.get(row.ref, ())
                call = partial(read_live, ref=row.ref, waiters=waiters, ledger=view.fleet.ledger)
                reads[row.ref] = Read(row.ref, call)
        readings = self._unrecorded.get(reads, max(_REUSE_LIVE_FOR, _PER_TABLE * len(reads)))
        for row in rows:
            view.judge(row, readings.get(row.ref))


class _View:
    """What Airflow and the ledger say, for one request."""

    def __init__(self, viewer: Viewer, inventory: Inventory, fleet: Fleet | WatermarkError | None) -> None:
        self.viewer, self.inventory = viewer, inventory
        self.fleet = fleet if isinstance(fleet, Fleet) else Fleet()
        self.ledger_error = str(fleet) if isinstance(fleet, WatermarkError) else None
        self.is_pending = fleet is None
        self.rows = list(self._visible())

    def listed(self, row: Row) -> Status | None:
        return self.fleet.status(row.identity or row.id, row.record) if row.record else None

    def judge_by_ledger(self, row: Row) -> None:
        status = self.listed(row)
        assert status is not None
        outlook = decode_outlook(self.fleet.outlooks.get(row.identity or "")) if row.waiters else None
        if outlook and status.policy == "auto":
            status = replace(status, outlook=outlook, goal=outlook.goal, has_outlooks_rows=True)
        row.judge(status, self._recorded(row))

    def judge(self, row: Row, reading: LiveStatus | WatermarkError | None) -> None:
        if isinstance(reading, WatermarkError):
            row.judge_fault(reading, self._recorded(row), self.listed(row))
        elif reading:
            if identity := reading.status.publisher_key:
                self._identified(row, identity, self._record_of(row.ref, identity))
            row.is_live, row.pins = True, reading.pins
            row.judge(reading.status, self._recorded(row))

    def _identified(self, row: Row, identity: str | None, record: Record | None) -> Row:
        row.identity, row.record = identity, record
        row.counts = self.fleet.counts.get(identity or "", StateCounts())
        return row

    def _recorded(self, row: Row) -> PublisherState:
        if (record := row.record) is None:
            return PublisherState()
        stopped = self.inventory.stopped_dags.get(record.dag_id or "")
        is_seen = record.dag_id in self.viewer.dag_ids
        return PublisherState(record if is_seen else replace(record, dag_id=None, task_id=None), stopped)

    def _record_of(self, ref: TableRef, identity: str) -> Record | None:
        """Never that of an earlier table of the same name."""
        own = self.fleet.records.get(identity)
        # A publisher that could not load the table records under its name, through its own connection.
        failed = (self.fleet.records.get(id_of(name)) for name in {ref, own.ref if own else ref})
        return max(filter(None, (own, *failed)), key=lambda record: record.at, default=None)

    def _visible(self) -> Iterator[Row]:
        viewer, inventory, now = self.viewer, self.inventory, now_millis()
        records = sorted(self.fleet.records.items(), key=lambda item: item[1].at)
        newest = {record.ref: record for _, record in records}
        identities = {record.ref: key for key, record in records if key != id_of(record.ref)}
        visible: dict[TableRef, set[Use]] = {}
        for ref in (refs := {**inventory.uses, **newest}):
            uses, record = {*inventory.uses.get(ref, ())}, newest.get(ref)
            # An old record outlives its task, or the table's place in that task's list.
            if record and record.dag_id:
                publisher = Use(Role.PUBLISHES, record.dag_id, record.task_id)
                uses |= (
                    {publisher} if not record.is_stale(now) or publisher in inventory.open_ended else set()
                )
            uses = {use for use in uses if use.dag_id in viewer.dag_ids}
            # No Dag owns what a script or a bare hook publishes, so the ledger's Variable decides.
            if uses or (record and not record.dag_id and viewer.sees_variable(VARIABLE)):
                visible[ref] = uses
        names = {ref.table for ref in refs} | {listing.name for listing in self.fleet.listings.values()}
        ids = {key: id_of(ref) for ref in visible for key in (id_of(ref), identities.get(ref)) if key}
        sight = Sight(viewer, inventory.dag_ids, names - {ref.table for ref in visible}, ids)
        for ref, uses in visible.items():
            waiting = {use.dag_id for use in uses if use.role is Role.WAITS}
            seen = set(filter(viewer.sees_tasks_of, waiting))
            waiters = [waiter for waiter in inventory.waiters.get(ref, ()) if waiter.dag_id in seen]
            row = Row(ref, now, uses, waiters, sight, hides_tasks=seen != waiting)
            yield self._identified(row, identities.get(ref), newest.get(ref))


def _is_recorded(row: Row) -> bool:
    """Whether the ledger knows all that its row shows."""
    if row.record is None or any(waiter.pin or row.counts.stale for waiter in row.waiters):
        return False
    # A table that is not set up can still have its writer's watermark, which a sensor would go by.
    return row.record.state is not State.NOT_SET_UP or all(use.role is Role.PUBLISHES for use in row.uses)


def _merged(rows: Sequence[Row], first: Row | None = None) -> list[Row]:
    """One row for each table, however many connections lead to it."""
    merged: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: (row is not first, not row.waiters, row.id)):
        kept = merged.setdefault(row.identity or row.id, row)
        if kept is not row:
            kept.uses |= row.uses
            kept.waiters += [waiter for waiter in row.waiters if waiter not in kept.waiters]
            kept.pins = {**row.pins, **kept.pins}
            kept.hides_tasks |= row.hides_tasks
    for row in merged.values():
        row.waiters.sort(key=lambda w: (w.target or 0, w.dag_id, w.task_id, w.run_id, w.map_index))
    return list(merged.values())
