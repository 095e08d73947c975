"""Finds and removes what is stored of a table: on it, in Airflow's Variables and in the ledger.

The ledger goes last. It alone can name a Paimon or Delta table, so a second run still finds the rest.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast
from urllib.parse import quote

from airflow_watermark.exceptions import (
    ConfigurationError,
    MalformedStateError,
    TableNotFoundError,
    UnavailableError,
)
from airflow_watermark.model.abilities import our_tags, own_store
from airflow_watermark.model.log import Change, Conflict, Log, is_our_key
from airflow_watermark.model.tables import TableRef, ref_id, table_key
from airflow_watermark.runtime import variables
from airflow_watermark.runtime.binding import OLD_RECORD, VARIABLE, BindingStore, hashed
from airflow_watermark.store.homes import TABLE, identified
from airflow_watermark.store.ledger.records import load_records
from airflow_watermark.store.ledger.removal import RowKeys, count_rows, find_keys, remove_rows
from airflow_watermark.store.ledger.sql import SqlLedger
from airflow_watermark.store.settings import likely_setting
from airflow_watermark.store.state import is_state_key
from airflow_watermark.store.table import Table

_ATTEMPTS = 10


@dataclass(frozen=True, kw_only=True)
class Belongings:
    table: str
    exists: bool
    keys: RowKeys
    properties: Sequence[str]
    tags: Sequence[str]
    #: Properties and tags of a table that cannot be written to.
    stuck: Sequence[str]
    #: By the ledger's table.
    rows: Mapping[str, int]
    variables: Sequence[str]
    #: The Variables that it shares with other tables.
    entries: Sequence[str]
    #: The Dag that last published it.
    publisher: str | None

    @property
    def is_empty(self) -> bool:
        return not (self.properties or self.tags or self.rows or self.variables or self.entries)


class TaskVariables:
    """What tasks and watchers keep in Airflow, read once for all the tables."""

    def __init__(self, *, has_airflow: bool) -> None:
        self._states: dict[str, dict[str, Any]] = {}
        keys = variables.list_keys("airflow_watermark.") if has_airflow and variables.is_available() else None
        for key in sorted(keys or ()):
            with suppress(MalformedStateError):
                self._states[key] = variables.load_state(key) or {}

    def only_about(self, ref: TableRef, identities: frozenset[str]) -> list[str]:
        path = "/".join(
            quote(part, safe="") for part in (ref.format, ref.conn_id, ref.table) if part is not None
        )
        wanted, old_records = table_key(ref), {OLD_RECORD + each for each in (*identities, ref_id(ref))}

        def is_its(key: str, state: Mapping[str, Any]) -> bool:
            if key.startswith("airflow_watermark.outlets."):
                return {*state.get("tables", ()), *state.get("held", ())} == {ref.table}
            if key.startswith("airflow_watermark.keys."):
                return {uri.partition("?")[0] for uri in state.get("through", ())} == {f"watermark://{path}"}
            return key in old_records or state.get("table") == wanted

        return [key for key, state in self._states.items() if is_its(key, state)]


def find_belongings(table: Table, binding: BindingStore | None, kept: TaskVariables) -> Belongings:
    log, ledger = None, cast(SqlLedger, table.ledger())
    with table.faults():
        with suppress(TableNotFoundError), table.faults():
            log = identified(table, table.load())
        keys = find_keys(ledger.database, table.ref, log)
        properties, tags = (_our_properties(log), sorted(our_tags(log))) if log else ([], [])
        is_writable = log is not None and _is_writable(log)
        bound = binding.get() if binding else None
        is_bound = bound and (bound.homes | bound.lost) & set(map(hashed, keys.identities))
        records = load_records(ledger.database, keys=keys.identities).values()
        found = Belongings(
            table=table.name,
            exists=log is not None,
            keys=keys,
            properties=properties if is_writable else [],
            tags=tags if is_writable else [],
            stuck=[] if is_writable else properties + tags,
            rows=count_rows(ledger.database, keys),
            variables=kept.only_about(table.ref, keys.identities) if binding else [],
            entries=[VARIABLE] if is_bound else [],
            publisher=next((record.dag_id for record in records if record.dag_id), None),
        )
    if found.is_empty and not found.exists:
        raise TableNotFoundError(
            f"{table.name} does not exist, and nothing is stored about it. Check its name."
        )
    return found


def remove_belongings(table: Table, binding: BindingStore | None, found: Belongings) -> Belongings:
    database = cast(SqlLedger, table.ledger()).database
    with table.faults():
        if found.properties or found.tags:
            clear_table(table, found.keys.identities)
        for key in found.variables:
            if binding and key.startswith(OLD_RECORD):
                binding.remove_old_record(key.removeprefix(OLD_RECORD))
            variables.delete(key)
        if binding and (bound := binding.get(fresh=True)):
            for identity in found.keys.identities:
                binding.note(identity, TABLE)
            binding.flush(bound.id, bound.name)
        if count_rows(database, found.keys):  # Where there is no ledger, none is made.
            remove_rows(database, found.keys)
    return found


def clear_table(table: Table, identities: Collection[str] | None = None) -> list[str]:
    """Removes our properties and tags, so that no later expiry loses a file. Returns the tags' names."""
    for _ in range(_ATTEMPTS):
        log = table.load()
        if identities is not None and log.identity not in identities:
            raise ConfigurationError("It was made again after it was shown. Run the command again.")
        store = own_store(log)
        assert store is not None
        with suppress(Conflict):
            store.commit(Change(drop_properties=_our_properties(log), leave=True), uuid.uuid4().hex)
            return sorted(our_tags(log))
    raise UnavailableError("Its state kept changing. Stop its publisher, and run the command again.")


def _our_properties(log: Log) -> list[str]:
    """With misspelt settings, but no other system's keys that share the prefix."""
    return sorted(
        key for key in log.properties if is_our_key(key) and (is_state_key(key) or likely_setting(key))
    )


def _is_writable(log: Log) -> bool:
    with suppress(ConfigurationError):
        if store := own_store(log):
            store.check_writable()
            return True
    return False
