"""Moves a table's settings and watermark from one home to the other.

The new home is written first, and the old one is cleared only if nothing changed there meanwhile. An
interrupted move can leave two homes, which stops its publisher until the move is run again.
"""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.model.abilities import our_tags, own_store
from airflow_watermark.model.holds import open_holds
from airflow_watermark.model.log import Change, Conflict, Log, StateStore
from airflow_watermark.publish.events import Act, record
from airflow_watermark.store import state
from airflow_watermark.store.contract import Ledger
from airflow_watermark.store.events import Action, parse_reason
from airflow_watermark.store.holds import HOLD_KEYS, read_holds, write_holds
from airflow_watermark.store.homes import LEDGER, MOVED, STORE, TABLE, fingerprint, overlaid
from airflow_watermark.store.settings import SETTINGS, parse_settings
from airflow_watermark.store.table import Table
from airflow_watermark.store.tags import remove_leftovers

_ATTEMPTS = 10
_TAG_RETENTION = "watermark.tag-retention"


class Moved(NamedTuple):
    identity: str
    #: False if that was its home already.
    changed: bool
    watermark: int | None
    #: The table could not be written, so it keeps a copy that is no longer used.
    left_behind: bool = False


def move(table: Table, to: str, *, dry_run: bool = False, reason: str | None = None) -> Moved:
    with table.faults():
        why = parse_reason(reason)
        for _ in range(_ATTEMPTS):
            log = table.load()
            if (own := own_store(log)) is None or (ledger := table.ledger()) is None:
                raise ConfigurationError(
                    f"A {table.ref.format.title()} table's watermark is always kept in the ledger, so it "
                    "cannot be moved."
                )
            step = _to_ledger if to == LEDGER else _to_table
            with suppress(Conflict):
                moved = step(log, own, ledger, dry_run)
                if not (moved.changed or dry_run):
                    remove_leftovers(table, log)
                if moved.changed and not dry_run:
                    record(table, log.identity, [Act(Action.MOVE, f"to the {to}")], why)
                if table.homes and not dry_run:
                    table.homes.note(log.identity, to)
                return moved
        raise UnavailableError("Its state kept changing. Pause its publisher, and run the move again.")


def _to_ledger(log: Log, own: StateStore, ledger: Ledger, dry_run: bool) -> Moved:
    home = ledger.home(log.identity)
    ours, there = _ours(own.properties), home.properties
    if there and MOVED not in there and not any(map(state.is_state_key, ours)):
        return Moved(log.identity, False, _watermark(there))
    if not (ours or there):
        raise ConfigurationError("It has no settings or watermark to move. Set it up with --store ledger.")
    is_copied = there.get(MOVED) == fingerprint(ours) or not ours
    carried = there if is_copied else {**_latest(ours, there), STORE: LEDGER, MOVED: fingerprint(ours)}
    if parse_settings(carried).tag_retention is not None:
        raise ConfigurationError(f"{_TAG_RETENTION} needs the table as its home. Unset it first.")
    moved = Moved(log.identity, True, _watermark(carried))
    if dry_run:
        return moved
    if not is_copied:
        _commit(home, Change(properties=carried, drop_properties=list(there)))
    try:
        own.check_writable()
        if ours or our_tags(log):
            _commit(own, Change(drop_properties=list(ours), leave=True))
    except ConfigurationError:
        return moved._replace(changed=not is_copied, left_behind=True)
    _commit(ledger.home(log.identity), Change(drop_properties=[MOVED]))
    return moved


def _to_table(log: Log, own: StateStore, ledger: Ledger, dry_run: bool) -> Moved:
    home = ledger.home(log.identity)
    ours, there = _ours(own.properties), home.properties
    if not there and SETTINGS[STORE].read(STORE, ours.get(STORE, "")) != LEDGER:
        return Moved(log.identity, False, _watermark(ours))
    own.check_writable()
    stale = there.get(MOVED) == fingerprint(ours)
    carried = {key: value for key, value in _latest({} if stale else ours, there).items() if key != MOVED}
    carried[STORE] = TABLE
    if dry_run:
        return Moved(log.identity, True, _watermark(carried))
    # No reset or backfill has corrected its tags while the ledger was its home.
    old_tags = list(our_tags(log))
    _commit(own, Change(properties=carried, drop_properties=list(ours), drop_tags=old_tags))
    _commit(home, Change(drop_properties=list(there), leave=True))
    return Moved(log.identity, True, _watermark(carried))


def _latest(in_table: Mapping[str, str], in_ledger: Mapping[str, str]) -> dict[str, str]:
    """All the settings, the state of whichever home changed last, and every hold that is open."""
    is_mere_copy = in_ledger.get(MOVED) == fingerprint(in_ledger)
    newer, older = sorted(
        (in_table, in_ledger) if is_mere_copy else (in_ledger, in_table), key=_published_at, reverse=True
    )
    carried = {key: value for key, value in overlaid(in_table, in_ledger).items() if key in SETTINGS}
    carried |= {key: value for key, value in newer.items() if state.is_state_key(key)}
    with suppress(MalformedStateError):
        known = read_holds(newer)
        begun = {(each.range, each.began) for each in known}
        if more := [hold for hold in open_holds(read_holds(older)) if (hold.range, hold.began) not in begun]:
            pieces = [piece for key in HOLD_KEYS for piece in state.pieces(carried, key)]
            carried = {k: v for k, v in carried.items() if k not in pieces} | write_holds(known + more)
    return carried


def _published_at(properties: Mapping[str, str]) -> tuple[int, bool]:
    published = _published(properties)
    return (published.published_at or 0) if published else -1, any(map(state.is_state_key, properties))


def _ours(properties: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in properties.items() if key in SETTINGS or state.is_state_key(key)}


def _watermark(properties: Mapping[str, str]) -> int | None:
    published = _published(properties)
    return published.watermark if published else None


def _published(properties: Mapping[str, str]) -> state.Published | None:
    """Malformed state does not stop a move, as the reset that mends it needs a single home."""
    with suppress(MalformedStateError):
        return state.read_published(properties)
    return None


def _commit(store: StateStore, change: Change) -> None:
    store.commit(change, uuid.uuid4().hex)
