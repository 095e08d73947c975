"""Finds where a table's settings and watermark are kept: in its own properties, or in the ledger."""

import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from airflow_watermark.core.stored import state
from airflow_watermark.core.stored.settings import EVENT_TIME_COLUMN, PREFIX, SETTINGS
from airflow_watermark.engine.ports import Log, StateStore
from airflow_watermark.engine.table import Table
from airflow_watermark.exceptions import ConfigurationError, WatermarkError

TABLE, LEDGER = "table", "ledger"
STORE, PAUSED = PREFIX + "store", PREFIX + "paused"
#: In the ledger: a hash of state that was moved here from a table which could not be cleared of it.
MOVED = "watermark.state.moved"

_SET_UP = (EVENT_TIME_COLUMN, PREFIX + "read-from", PREFIX + "mode", STORE)
SHARE_THE_LEDGER = "create the connection watermark_ledger, so that every machine uses the same one"


class Home(NamedTuple):
    kind: str
    store: StateStore
    #: Why the ledger could not be asked, for a table that can do without it.
    ledger_fault: WatermarkError | None = None
    #: That of the ledger that was asked, once it has been made.
    ledger_id: str | None = None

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


def find_home(table: Table, log: Log, supplied: Mapping[str, str], *, reading: bool = False) -> Home:
    """``supplied`` holds a Dag's or a command's settings, as properties."""
    own, given = log.own_store(), {**log.properties, **supplied}
    asked = SETTINGS[STORE].read(STORE, given.get(STORE, ""))
    has_state = own is not None and any(map(state.is_state_key, log.properties))

    def recorded() -> str | None:
        return (witness := table.witness(log.identity)) and witness.home

    if own is None and asked == TABLE:
        raise ConfigurationError(
            f"{STORE} is 'table', but a {table.ref.format.title()} table's watermark is always kept in the "
            "ledger. Leave that setting out."
        )
    if own and reading and has_state and asked != LEDGER and recorded() == TABLE:
        return Home(TABLE, own)
    try:
        stored = log.home_in(ledger) if (ledger := table.ledger()) else None
    except WatermarkError as fault:
        set_up = has_state or any(key in given for key in _SET_UP)
        witness = None if asked == LEDGER else table.witness(log.identity)
        if own is None or asked == LEDGER or not set_up or (witness and witness.home == LEDGER):
            fault.unplaced = not set_up and witness is not None and witness.home is None
            raise
        return Home(TABLE, own, fault)

    if own and asked != LEDGER and not (stored and stored.properties):
        if not (reading or has_state or asked) and recorded() == LEDGER:
            raise ConfigurationError(f"{not_in_this_ledger()}. If it was lost, pass {STORE} again.")
        return Home(TABLE, own, ledger_id=stored.ledger_id if stored else None)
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
    return Home(LEDGER, stored, ledger_id=stored.ledger_id)


def identified(table: Table, log: Log) -> Log:
    """The log, with the identity that the ledger knows it by. ``find_home`` settles that too."""
    if log.own_store() is None and (ledger := table.ledger()):
        log.home_in(ledger)
    return log


def check_home_known(properties: Mapping[str, str]) -> None:
    """A table with no property of ours may have its home in another ledger, and must not be written to."""
    if not any(key.startswith(PREFIX) for key in properties):
        raise ConfigurationError(
            "It has no stored settings, so its home and time zone are not known. Set it up with "
            "airflow-watermark init, or if its home is another ledger, use that one."
        )


def not_in_this_ledger() -> str:
    return (
        "its publisher keeps its watermark in a ledger, but this machine's ledger does not have it; "
        f"restore the ledger from a backup, or {SHARE_THE_LEDGER}"
    )


def not_writable(cause: str) -> ConfigurationError:
    return ConfigurationError(
        f"The watermark cannot be kept in this table, because {cause}. Keep it in the ledger instead "
        "(watermark.store=ledger), which writes nothing to the table."
    )


def fingerprint(properties: Mapping[str, str]) -> str:
    kept = sorted(item for item in properties.items() if state.is_state_key(item[0]) and item[0] != MOVED)
    return hashlib.sha256(json.dumps(kept).encode()).hexdigest()[:20]
