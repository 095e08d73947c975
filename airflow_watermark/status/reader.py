"""A table's status, from its metadata and its home alone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice

import pendulum

from airflow_watermark.exceptions import TableNotFoundError, WatermarkError, WrongLedgerError, prefixed
from airflow_watermark.model.abilities import CompactingLog
from airflow_watermark.model.commits import CommitKey
from airflow_watermark.model.holds import Mark, Range
from airflow_watermark.model.log import Catalog, Log, OwnReader
from airflow_watermark.model.outlook import OUTLOOK, decode_outlook
from airflow_watermark.model.receipts import Link
from airflow_watermark.model.releases import Basis
from airflow_watermark.model.status import PAUSED, State, Status, guarded, time_of, with_holds, without_table
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import EARLIEST, LATEST, show_time, to_millis
from airflow_watermark.status.foreign import foreign_status
from airflow_watermark.store.cache import CommitCache
from airflow_watermark.store.holds import covering, read_declared, why_waiting
from airflow_watermark.store.homes import find_home, identified
from airflow_watermark.store.setting_values import parse_foreign
from airflow_watermark.store.settings import NOT_SET_UP
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState
from airflow_watermark.store.tags import existing_tags

_BASES: dict[str, str] = {
    Basis.IDLE: "it rests on the idle timeout, and was published",
    Basis.PROPAGATED: "propagated from its inputs",
    Basis.RESET: "reset by hand",
    Basis.DECLARED: "declared by its job",
    Basis.COUNTS: "proved by counts",
}

#: A publisher that is more commits behind than this answers for no goal but the table's.
_MOST_NEWER = 200


class StatusReader:
    """A ``Reader``. ``table`` is called for each read, so that new credentials take effect."""

    def __init__(self, ref: TableRef, table: Callable[[], Table]) -> None:
        self._name = ref.table
        self._table = table
        self._supplied = supplied_by(ref)
        self._opened: tuple[Catalog, Callable[[], Log], OwnReader | None] | None = None
        #: The writer's own reader, if the last status came from it.
        self._delegate: OwnReader | None = None
        #: A head, and a commit that it is known to build on.
        self._built_on: tuple[CommitKey | None, CommitKey | None] = None, None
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
                found = self._read(table, log, poll, has_own=own_reader is not None)
                if own_reader and isinstance(found, Status):
                    own_reader.check_unneeded()
        except TableNotFoundError:
            reason = table.catalog.why_missing(table.ref)
            return Status(table=self._name, watermark=None, state=State.MISSING, reason=reason)
        except WrongLedgerError as error:
            reason = without_table(self._name, error).rstrip(".")
            return Status(
                table=self._name, watermark=None, state=State.HELD, reason=reason, lacks_ledger=True
            )
        if isinstance(found, Status):
            return found
        assert own_reader is not None
        self._delegate, status = own_reader, own_reader.read(log)
        return _with_holds(status, found) if found else status

    def pin(self, status: Status, target: int) -> Status:
        if self._opened is None:
            self.read()
        if self._delegate is None or (status.by_hand and (time_of(status) or 0) < target):
            return status  # No snapshot's watermark reaches a target that was released by hand.
        return self._delegate.pin(status, target)

    def _read(
        self, table: Table, log: Log, poll: Callable[[], Log], *, has_own: bool
    ) -> Status | TableState | None:
        """For a table that is not set up, and whose writer keeps a watermark: only its state, if any."""
        try:
            home = find_home(table, log, self._supplied, reading=True)
        except WatermarkError as error:
            # The writer's watermark may be ahead of ours, so it serves only where we are known to have none.
            if has_own and error.unplaced:
                return None
            raise
        now, stored = pendulum.now("UTC"), (home.kind, home.store.properties, str(home.ledger_fault))
        last, self._last = self._last, None
        if last and last[0] is log and last[1] == stored and not _has_expired(last[2], to_millis(now)):
            status = last[2]
        else:
            state = TableState(table, log, home, reading=True)
            if state.may_be_torn and (later := identified(table, poll())).identity == log.identity:
                state = TableState(table, log := later, home, reading=True)
            state = state.supplying(self._supplied)
            if has_own and not state.settings.is_set_up:
                return state
            status = status_of(state, to_millis(now))
        self._last = log, stored, status
        if status.policy in ("auto", "kafka") and status.state is not State.ROLLED_BACK:
            outlook = decode_outlook(CommitCache(table.ledger, log, home.ledger_fault).document(OUTLOOK))
            has_rows = bool(outlook and outlook.head and self._builds_on(log, outlook.head))
            status = replace(status, outlook=outlook, has_outlooks_rows=has_rows)
        if status.policy in ("declared", "propagated") and status.mark:
            due = CommitCache(table.ledger, log, home.ledger_fault).read(
                lambda ledger: ledger.stale_links(
                    log.identity, Range(EARLIEST, LATEST), to_millis(now), due=True
                ),
                list[Link](),
            )
            status = replace(status, stale=tuple(due))
        # Guarded again, as the clock may have been set back since the metadata was read.
        return guarded(replace(status, checked_at=now), to_millis(now))

    def _builds_on(self, log: Log, commit: CommitKey) -> bool:
        """It reads only the commits since it last knew, as each may cost a request."""
        head, known = self._built_on
        for entry in islice(log.entries(), _MOST_NEWER):
            if entry.key == commit or (entry.key, commit) == (head, known):
                self._built_on = log.head.key if log.head else None, commit
                return True
            if entry.position < commit.position:
                break
        return False


def supplied_by(ref: TableRef) -> Mapping[str, str]:
    """The settings that a table's description overrides, as properties."""
    if not (read_from := getattr(ref, "read_from", None)):
        return {}
    try:
        parse_foreign(read_from)
    except WatermarkError as error:
        raise prefixed(ref.table, error) from None
    return {"watermark.read-from": read_from}


def status_of(state: TableState, now: int) -> Status:
    foreign, head = state.settings.read_from, state.log.head
    status = foreign_status(state, foreign, now) if foreign else _published_status(state, now)
    return _with_holds(guarded(replace(status, latest_snapshot_id=head.id if head else None), now), state)


def takes_releases(status: Status) -> bool:
    """A release by hand says that rows are there, which is no longer known once a table is not trusted."""
    return status.watermark is not None or status.state in (State.WARMING_UP, State.NOT_SET_UP, State.PAUSED)


def _with_holds(status: Status, state: TableState) -> Status:
    is_trusted = state.log.head is not None and takes_releases(status)
    by_hand = tuple(state.by_hand) if is_trusted else ()
    mark = (lambda: Mark(state.last_marked, state.mark(0).position)) if is_trusted else None
    return replace(
        with_holds(status, state.holds_in_force), by_hand=by_hand, history=state.history, mark=mark
    )


def _published_status(state: TableState, now: int) -> Status:
    settings = state.settings
    state.check_not_future(now)
    published = state.published
    unreadable = published and isinstance(state.log, CompactingLog) and state.log.why_unreadable()
    if state.rollback:
        word, reason = State.ROLLED_BACK, state.rollback
    elif unreadable:
        word, reason = State.HELD, unreadable
    elif settings.paused:
        word, reason = State.PAUSED, PAUSED
    elif published:
        word = State.IDLE if published.basis is Basis.IDLE else State.ADVANCING
        when = f" at {show_time(published.published_at // 1000 * 1000)}" if published.published_at else ""
        reason = _BASES.get(published.basis, "published") + when
    else:
        word, reason = State.WARMING_UP, "none has been published yet"
        if not settings.is_set_up:
            word, reason = State.NOT_SET_UP, NOT_SET_UP
        if state.home.ledger_fault:
            reason += f"; {state.home.ledger_fault}"
    if settings.policy == "declared" and word is State.WARMING_UP:
        reason = "its job has yet to declare a whole partition"
    elif settings.policy == "declared" and word is State.ADVANCING:
        intervals = covering(read_declared(state.properties).intervals, state.current)
        word, reason = (State.HELD, why) if (why := why_waiting(intervals, state.current)) else (word, reason)
    return Status(
        table=state.name,
        watermark=None if unreadable else state.watermark,
        state=word,
        reason=reason,
        boundaries=settings.boundaries,
        valid_from=settings.valid_from,
        tags=existing_tags(state),
        publisher_key=state.log.identity,
        policy=settings.policy,
        goal=settings.goal,
        published_at=published.published_at if published else None,
    )


def _has_expired(status: Status, now: int) -> bool:
    return status.expires_at is not None and now >= status.expires_at
