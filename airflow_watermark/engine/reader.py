"""A table's status, from its metadata and its home alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pendulum

from airflow_watermark.core.model.foreign import parse_foreign
from airflow_watermark.core.model.ranges import Range
from airflow_watermark.core.model.status import State, Status
from airflow_watermark.core.model.tables import TableRef
from airflow_watermark.core.model.times import show_time, to_millis
from airflow_watermark.core.rules import declared, reasons
from airflow_watermark.core.rules.backfills import open_ranges
from airflow_watermark.core.rules.clocks import guarded
from airflow_watermark.core.rules.holds import with_backfills
from airflow_watermark.core.stored.ranges import read_declared, read_undeclared
from airflow_watermark.core.stored.settings import EVENT_TIME_COLUMN
from airflow_watermark.core.stored.state import Basis
from airflow_watermark.engine.foreign import foreign_status
from airflow_watermark.engine.homes import (
    LEDGER,
    SHARE_THE_LEDGER,
    STORE,
    Home,
    find_home,
    identified,
    not_in_this_ledger,
)
from airflow_watermark.engine.outlooks import has_goal, read_outlook
from airflow_watermark.engine.ports import Catalog, Log, OwnReader
from airflow_watermark.engine.recall import Recall
from airflow_watermark.engine.table import Table
from airflow_watermark.engine.tags import existing_tags
from airflow_watermark.engine.view import View
from airflow_watermark.exceptions import TableNotFoundError, WatermarkError, prefixed

_BASES: dict[str, str] = {
    Basis.IDLE: "it rests on the idle timeout, and was published",
    Basis.PROPAGATED: "propagated from its inputs",
    Basis.RESET: "reset by hand",
    Basis.DECLARED: "declared by its job",
    Basis.COUNTS: "proved by counts",
}


class StatusReader:
    """A ``Reader``. ``table`` is called for each read, so that new credentials take effect."""

    def __init__(self, ref: TableRef, table: Callable[[], Table]) -> None:
        self._name = ref.table
        self._table = table
        self._supplied = supplied_by(ref)
        self._opened: tuple[Catalog, Callable[[], Log], OwnReader | None] | None = None
        #: The writer's own reader, if the last status came from it.
        self._delegate: OwnReader | None = None
        self._last: tuple[Log, object, Status] | None = None

    def read(self) -> Status:
        table = self._table()
        if self._opened is None or self._opened[0] is not table.catalog:
            self._opened = table.catalog, table.catalog.watch(table.ref), table.catalog.own_reader(table.ref)
        _, poll, own_reader = self._opened
        self._delegate = None
        try:
            with table.faults():
                log = poll()
                status = self._read(table, log, poll, has_own=own_reader is not None)
                if own_reader and isinstance(status, Status):
                    own_reader.check_unneeded()
        except TableNotFoundError:
            reason = table.catalog.why_missing(table.ref)
            return Status(table=self._name, watermark=None, state=State.MISSING, reason=reason)
        if not isinstance(status, Status):
            assert own_reader is not None
            self._delegate = own_reader
            return with_backfills(own_reader.read(log), status)
        return status

    def pin(self, status: Status, target: int) -> Status:
        if self._opened is None:
            self.read()
        return self._delegate.pin(status, target) if self._delegate else status

    def _read(
        self, table: Table, log: Log, poll: Callable[[], Log], *, has_own: bool
    ) -> Status | Sequence[Range]:
        """Only the open backfills, for a table that is not set up and whose writer keeps a watermark."""
        try:
            home = find_home(table, log, self._supplied, reading=True)
        except WatermarkError as error:
            # The writer's watermark may be ahead of ours, so it serves only where we are known to have none.
            if has_own and error.unplaced:
                return ()
            raise
        now, stored = pendulum.now("UTC"), (home.kind, home.store.properties, str(home.ledger_fault))
        last, self._last = self._last, None
        if last and last[0] is log and last[1] == stored and not _has_expired(last[2], to_millis(now)):
            status = last[2]
        else:
            view = View(table, log, home, reading=True)
            if view.may_be_torn and (later := identified(table, poll())).identity == log.identity:
                view = View(table, log := later, home, reading=True)
            view = view.supplying(self._supplied)
            if has_own and not is_set_up(view) and (home.store.properties or not _is_elsewhere(view)):
                return open_ranges(view.backfills)
            status = status_of(view, to_millis(now))
        self._last = log, stored, status
        if status.has_goal and status.state is not State.ROLLED_BACK:
            outlook = read_outlook(Recall(table.ledger, log, home.ledger_fault), log.identity)
            status = replace(status, outlook=outlook)
        # Guarded again, as the clock may have been set back since the metadata was read.
        return _with_ledger_news(guarded(replace(status, checked_at=now), to_millis(now)), table, log, home)


def supplied_by(ref: TableRef) -> Mapping[str, str]:
    """The settings that a table's description overrides, as properties."""
    if not (read_from := getattr(ref, "read_from", None)):
        return {}
    try:
        parse_foreign(read_from)
    except WatermarkError as error:
        raise prefixed(ref.table, error) from None
    return {"watermark.read-from": read_from}


def status_of(view: View, now: int) -> Status:
    foreign, head = view.settings.read_from, view.log.head
    status = foreign_status(view, foreign, now) if foreign else _published_status(view, now)
    if not foreign and view.settings.mode == "declared":
        status = _as_declared(status, view)
    elif not foreign and view.settings.mode == "propagated":
        status = replace(status, undeclared=tuple(read_undeclared(view.properties)))
    status = guarded(replace(status, latest_snapshot_id=head.id if head else None), now)
    return with_backfills(status, open_ranges(view.backfills))


def _published_status(view: View, now: int) -> Status:
    settings = view.settings
    view.check_not_future(now)
    published = view.published
    unreadable = published and view.log.why_unreadable()
    if view.rollback:
        state, reason = State.ROLLED_BACK, view.rollback
    elif unreadable:
        state, reason = State.HELD, unreadable
    elif settings.paused:
        state, reason = State.PAUSED, reasons.PAUSED
    elif published:
        state = State.IDLE if published.basis is Basis.IDLE else State.ADVANCING
        when = f" at {show_time(published.published_at // 1000 * 1000)}" if published.published_at else ""
        reason = _BASES.get(published.basis, "published") + when
    else:
        state, reason = State.WARMING_UP, "none has been published yet"
        if not is_set_up(view):
            reason += f", and {EVENT_TIME_COLUMN} is not set"
    return Status(
        table=view.name,
        watermark=None if unreadable else view.watermark,
        state=state,
        reason=reason,
        boundaries=settings.boundaries,
        valid_from=settings.valid_from,
        tags=existing_tags(view),
        publisher_key=view.log.identity,
        has_goal=has_goal(view.properties),
        published_at=published.published_at if published else None,
    )


def _as_declared(status: Status, view: View) -> Status:
    current = view.published.watermark if view.published else None
    intervals = declared.covering(read_declared(view.properties).intervals, current)
    behind = tuple(gap for gap in declared.gaps(intervals) if current is not None and gap.start < current)
    status = replace(status, is_declared=True, undeclared=behind)
    if status.state is State.WARMING_UP:
        return replace(status, reason="its job has yet to declare a whole partition")
    if status.state is State.ADVANCING and (waiting := declared.why_waiting(intervals, current)):
        return replace(status, state=State.HELD, reason=waiting)
    return status


def _with_ledger_news(status: Status, table: Table, log: Log, home: Home) -> Status:
    """Says so if the ledger is why there is no watermark, or an old one."""
    # A move to the table sets its store. Without that, its watermark may be one that a move left behind.
    is_own = home.kind != LEDGER and status.watermark is not None
    if status.publisher_key is None or (is_own and STORE in log.properties):
        return status
    if home.ledger_fault and not is_own:
        return replace(status, reason=f"{status.reason}; {home.ledger_fault}")
    witness = table.witness(log.identity)
    if witness is None or witness.home != LEDGER:
        return status
    if home.kind != LEDGER or not home.store.properties:
        reason = not_in_this_ledger()
    elif witness.ledger_id not in (None, home.ledger_id):
        reason = f"its publisher last used another ledger than this machine's; {SHARE_THE_LEDGER}"
    else:
        return status
    return replace(
        status, watermark=None, state=State.HELD, reason=reason, publisher_key=None, lacks_ledger=True
    )


def is_set_up(view: View) -> bool:
    return bool(
        view.settings.event_time_column or view.settings.read_from or view.settings.mode != "computed"
    )


def _is_elsewhere(view: View) -> bool:
    witness = view.table.witness(view.log.identity)
    return witness is not None and witness.home == LEDGER


def _has_expired(status: Status, now: int) -> bool:
    return status.expires_at is not None and now >= status.expires_at
