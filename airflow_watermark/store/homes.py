"""Finds where a table's settings and watermark are kept: in its own properties, or in the ledger."""

import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from airflow_watermark.exceptions import ConfigurationError, WatermarkError, WrongLedgerError
from airflow_watermark.model.abilities import own_store
from airflow_watermark.model.log import Log, StateStore
from airflow_watermark.store import state
from airflow_watermark.store.contract import FindsOwnHome, Ledger
from airflow_watermark.store.settings import EVENT_TIME_COLUMN, PREFIX, SETTINGS
from airflow_watermark.store.table import Table

TABLE, LEDGER = "table", "ledger"
#: What else Airflow may say of a home: it was a ledger that has been given up, or no ledger is bound yet.
LOST, UNBOUND = "lost", "unbound"
STORE, PAUSED = PREFIX + "store", PREFIX + "paused"
#: In the ledger: a hash of state that was moved here from a table which could not be cleared of it.
MOVED = "watermark.state.moved"

_SET_UP = (EVENT_TIME_COLUMN, PREFIX + "read-from", PREFIX + "mode", STORE)
_NOT_IN_THIS_LEDGER = (
    "its settings and watermark are kept in a ledger, but this one does not have them. Give every machine "
    "the same ledger, through the connection watermark_ledger, or restore it from a backup. If it is lost "
    "for good, run airflow-watermark ledger adopt."
)
_WAS_LOST = (
    "its settings and watermark were in a ledger that was lost. Set it up again with airflow-watermark init "
    "--store ledger, and repeat any pause or backfill."
)


class Home(NamedTuple):
    kind: str
    store: StateStore
    #: Why the ledger could not be asked, for a table that can do without it.
    ledger_fault: WatermarkError | None = None

    def properties(self, log: Log) -> Mapping[str, str]:
        """A table's own settings also count when its home is the ledger."""
        stored = self.store.properties
        return stored if self.kind == TABLE else overlaid(self.inherited(log), stored)

    def inherited(self, log: Log) -> dict[str, str]:
        """Those of the table's own properties that count while its home is the ledger."""
        moved = MOVED in self.store.properties
        return {
            k: v
            for k, v in log.properties.items()
            if not (state.is_state_key(k) or (moved and k in SETTINGS))
        }


def overlaid(in_table: Mapping[str, str], in_ledger: Mapping[str, str]) -> dict[str, str]:
    """The ledger has the last word, but a pause in either place counts."""
    return {**in_table, **in_ledger, **({PAUSED: "true"} if is_paused(in_table) else {})}


def is_paused(properties: Mapping[str, str]) -> bool:
    return PAUSED in properties and bool(SETTINGS[PAUSED].read(PAUSED, properties[PAUSED]))


def find_home(
    table: Table, log: Log, supplied: Mapping[str, str], *, reading: bool = False, setting_up: bool = False
) -> Home:
    """``supplied`` holds a Dag's or a command's settings, as properties.

    A table whose row the ledger has lost is an error, unless a person is ``setting_up`` the table again.
    """
    own, given = own_store(log), {**log.properties, **supplied}
    if STORE in log.properties and not setting_up:
        given[STORE] = log.properties[STORE]  # A Dag's settings only fill gaps.
    asked = SETTINGS[STORE].read(STORE, given.get(STORE, ""))
    has_state = own is not None and any(map(state.is_state_key, log.properties))

    def noted() -> str | None:
        # A move to the table sets its store. Without that, its state may be one that a move left behind.
        if has_state and asked == TABLE and STORE in log.properties and not reading:
            return TABLE
        return table.homes.home_of(log.identity) if table.homes else None

    if own is None and asked == TABLE:
        raise ConfigurationError(
            f"{STORE} is 'table', but a {table.ref.format.title()} table's watermark is always kept in the "
            "ledger. Leave that setting out."
        )
    if own and reading and has_state and asked != LEDGER and noted() == TABLE:
        return Home(TABLE, own)
    try:
        stored = _home_in(ledger, log) if (ledger := table.ledger()) else None
    except WatermarkError as fault:
        set_up = has_state or any(key in given for key in _SET_UP)
        if own and asked != LEDGER and set_up and noted() not in (LEDGER, LOST):
            return Home(TABLE, own, fault)
        # A Delta table is known to Airflow by an identity that only the ledger can settle.
        is_stranded = isinstance(fault, WrongLedgerError) and not (own or table.catalog.own_reader(table.ref))
        fault.unplaced = not (set_up or is_stranded) and noted() in (TABLE, UNBOUND)
        raise

    is_absent = not (stored and stored.properties)
    if is_absent and not (has_state and asked == TABLE) and (home := noted()) in (LEDGER, LOST):
        is_wanted = setting_up or (home == LOST and not reading)
        if not (is_wanted and (own is None or asked or reading)):
            raise WrongLedgerError(_WAS_LOST if home == LOST else _NOT_IN_THIS_LEDGER)
    if own and asked != LEDGER and is_absent:
        return Home(TABLE, own)
    if stored is None:
        raise ConfigurationError(f"Its watermark is kept in the ledger ({STORE}), and no ledger was given.")
    # Midway through a move both homes have the same state, which a reader can use.
    copies = (stored.properties.get(MOVED), reading and has_state and fingerprint(stored.properties))
    if has_state and fingerprint(log.properties) not in copies:
        where = "both in its properties and in the ledger" if stored.properties else "in its properties"
        keep = "or --to table" if stored.properties or STORE not in supplied else f"or stop passing {STORE}"
        raise ConfigurationError(
            f"It has a watermark {where}, and a table has one home. Carry it over with "
            f"airflow-watermark move TABLE --to ledger, {keep}."
        )
    return Home(LEDGER, stored)


def _home_in(ledger: Ledger, log: Log) -> StateStore:
    return log.home_in(ledger) if isinstance(log, FindsOwnHome) else ledger.home(log.identity)


def identified(table: Table, log: Log) -> Log:
    """The log, with the identity that the ledger knows it by. ``find_home`` settles that too."""
    if isinstance(log, FindsOwnHome) and (ledger := table.ledger()):
        log.home_in(ledger)
    return log


def check_home_known(properties: Mapping[str, str]) -> None:
    """A table with no property of ours may have its home in another ledger, and must not be written to."""
    if not any(key.startswith(PREFIX) for key in properties):
        raise ConfigurationError(
            "It has no stored settings, so its home and time zone are not known. Set it up with "
            "airflow-watermark init, or if its home is another ledger, use that one."
        )


def fingerprint(properties: Mapping[str, str]) -> str:
    kept = sorted(item for item in properties.items() if state.is_state_key(item[0]) and item[0] != MOVED)
    return hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:20]
