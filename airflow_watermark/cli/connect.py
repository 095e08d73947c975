"""Reaches tables through an Airflow connection, a pyiceberg catalog, a Paimon warehouse or a path.

Airflow is imported only where it is needed.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout, suppress
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from airflow_watermark.cli.dialog import for_each
from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.formats import adapter
from airflow_watermark.model.status import Reader
from airflow_watermark.model.tables import DESCRIPTIONS, TableRef, check_location, is_location, named
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.runtime.retry import with_retries
from airflow_watermark.runtime.session import DirectClient, Session
from airflow_watermark.runtime.threads import DaemonThreads
from airflow_watermark.store.homes import find_home
from airflow_watermark.store.ledger.location import CONNECTION, VARIABLE, default_file, open_ledger
from airflow_watermark.store.table import Table

T = TypeVar("T")

DEFAULT_CONNECTION = "iceberg_default"

#: Seconds to wait for a catalog before any table is read. One that hangs is left to the tables' own limits.
_FIRST_LOOK = 10.0
_HOW_TO_READ = (
    "read_from",
    "timezone",
    "branch",
    "consumer_id",
    "release_on_end_of_input",
    "first_snapshot",
    "wait_for_tag",
)


def add_catalog_arguments(parser: argparse.ArgumentParser, *, reading: bool = False) -> None:
    """With ``reading``, also the rest of what a sensor can be told."""
    group = parser.add_argument_group(
        "where the table is",
        f"By default, the Airflow connection {DEFAULT_CONNECTION}. "
        "A path or URL names a Delta table, which needs no connection.",
    )
    group.add_argument(
        "--conn-id", metavar="ID", help=f"an Airflow connection of type {' or '.join(DESCRIPTIONS)}"
    )
    group.add_argument(
        "--catalog",
        metavar="NAME",
        help="a pyiceberg catalog, from .pyiceberg.yaml or the environment; with --conn-id, its catalog_name",
    )
    group.add_argument("--warehouse", metavar="PATH", help="a Paimon warehouse")
    group.add_argument(
        "--option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an option of that catalog or warehouse, or of a Delta table's storage; can be repeated",
    )
    add_ledger_argument(group)
    if reading:
        group = parser.add_argument_group("how to read it")
        group.add_argument("--read-from", metavar="SYSTEM", help="Iceberg: another system's watermark")
        group.add_argument("--timezone", metavar="ZONE", help="Paimon: the zone of a row time that has none")
        group.add_argument("--branch", metavar="NAME", help="Paimon: a branch to read instead of main")
        group.add_argument("--consumer-id", metavar="ID", help="Paimon: follow this streaming consumer")
        group.add_argument(
            "--release-on-end-of-input", action="store_true", help="Paimon: end of input completes everything"
        )


def add_ledger_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--ledger",
        metavar="URL",
        help=f"the ledger, if it is not the connection {CONNECTION} or else the file in Airflow's home",
    )


def find_ledger(address: str | None, *, has_airflow: bool) -> Callable[[], str | Path]:
    if address is not None:
        if not address.strip():
            raise ConfigurationError("--ledger is empty. Give it a value.")
        open_ledger(address.strip())  # A malformed address is no table's fault.
    if has_airflow or (address is None and VARIABLE in os.environ):
        with redirect_stdout(sys.stderr):  # Airflow logs to whatever is standard output when it is imported.
            from airflow_watermark.runtime.connections import LedgerFinder
        if address is None:
            return LedgerFinder()
    return default_file if address is None else address.strip


def connection_format(conn_id: str) -> str:
    """The format of its tables."""
    with redirect_stdout(sys.stderr):
        from airflow_watermark.runtime.clients import look_up

        try:
            connection = look_up(conn_id)
        except Exception:
            raise ConfigurationError(
                f"Airflow has no connection {conn_id!r}, or its database cannot be read. Name another with "
                "--conn-id; or, without Airflow, a pyiceberg catalog with --catalog or a Paimon warehouse "
                "with --warehouse."
            ) from None
    return str(connection.conn_type) if connection.conn_type in DESCRIPTIONS else "iceberg"


def parse_pairs(pairs: Sequence[str], option: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for position, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()):
            # A catalog's option may be a secret.
            shown = f"number {position}" if option == "--option" else repr(pair)
            raise ConfigurationError(f"{option} {shown} is not a key and a value. Write it as KEY=VALUE.")
        if found.setdefault(key.strip(), value.strip()) != value.strip():
            raise ConfigurationError(f"{option} gives {key.strip()!r} two different values. Keep one.")
    return found


class Lake:
    """Where a command's tables are."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._options = parse_pairs(args.option, "--option")
        if args.warehouse is not None and (args.conn_id, args.catalog) != (None, None):
            raise ConfigurationError(
                "--warehouse names a Paimon warehouse, and cannot go with --conn-id or --catalog. "
                "For an Iceberg catalog's warehouse, pass --option warehouse=PATH."
            )
        for name in ("conn_id", "catalog", "warehouse", "ledger", *_HOW_TO_READ):
            # An unset shell variable must not fall back to another catalog, or another watermark.
            if isinstance(value := vars(args).get(name), str) and not value.strip():
                raise ConfigurationError(f"{_flag(name)} is empty. Give it a value.")
        for key in self._options:
            # A catalog would ignore it, and the wrong watermark would be read.
            if (name := key.lower().replace("-", "_")) in _HOW_TO_READ and name in vars(args):
                raise ConfigurationError(f"--option {key} is not a catalog's option. Use {_flag(name)}.")
        self._by_path = (args.catalog, args.warehouse) == (None, None) and resolve_paths(args)
        direct = args.conn_id is None and (args.catalog or args.warehouse or self._by_path)
        self.conn_id: str | None = None if direct else (args.conn_id or DEFAULT_CONNECTION).strip()
        #: A Dag needs no connection for a Delta table either, so its ledger and records are Airflow's.
        self.has_airflow = self.conn_id is not None or (self._by_path and not args.ledger)
        if self.conn_id and self._options:
            raise ConfigurationError(
                "--option goes with --catalog or --warehouse, or a Delta table. "
                "A connection keeps its options in its extra."
            )

    @cached_property
    def format(self) -> str:
        if self._by_path:
            return "delta"
        if self.conn_id is None:
            return "paimon" if self._args.warehouse else "iceberg"
        return connection_format(self.conn_id)

    @property
    def flags(self) -> list[str]:
        """The arguments that lead here again, for a suggested command. Options may be secret."""
        given = [(name, getattr(self._args, name)) for name in ("conn_id", "catalog", "warehouse")]
        flags = [part for name, value in given if value for part in (_flag(name), value)]
        flags += (
            ["--ledger", "..." if re.search("[@=]", self._args.ledger) else self._args.ledger]
            if self._args.ledger
            else []
        )
        return flags + [part for key in self._options for part in ("--option", f"{key}=...")]

    @cached_property
    def session(self) -> Session:
        ledger = find_ledger(self._args.ledger, has_airflow=self.has_airflow)
        if self.conn_id is not None:
            from airflow_watermark.runtime.connections import open_session

            return open_session(self._description, ledger)
        place = (self._args.warehouse or self._args.catalog or "").strip()
        client = DirectClient(partial(adapter(self.format).from_options, place, self._options))
        with suppress(UnavailableError, TimeoutError):  # A wrong name or option is no table's fault.
            DaemonThreads().submit(client.get).result(_FIRST_LOOK)
        return Session(client, ledger, BindingStore() if self.has_airflow else None)

    def namespace(self, name: str) -> TableRef:
        return replace(self._description, table=name)

    def refs_in(self, namespace: str | None) -> list[TableRef]:
        """The tables of a namespace, or of every one."""
        if namespace is not None and not namespace.strip():
            raise ConfigurationError("--namespace is empty. Give it a value.")
        description = self._description  # First, as it refuses options that are for another format.
        return [named(description, name) for name in self.session.list_tables(namespace)]

    def properties(self, table: str) -> Mapping[str, str]:
        """Its settings and state, wherever they are kept, among its other properties."""
        return self.session.call(self.ref(table), read_properties)

    def ref(self, table: str) -> TableRef:
        return named(self._description, table)

    @cached_property
    def _description(self) -> TableRef:
        kind = DESCRIPTIONS[self.format]
        given = {key: value for key in _HOW_TO_READ if (value := vars(self._args).get(key))}
        given |= {"catalog_name": self._args.catalog} if self._args.catalog else {}
        for key in given.keys() - {field.name for field in fields(kind)}:
            flag = _flag(key.removesuffix("_name"))
            raise ConfigurationError(f"{flag} is not for {self.format.title()} tables. Leave it out.")
        return kind("", conn_id=self.conn_id or "", **given)

    def reader(self, table: str) -> Reader:
        """Through a connection, it adds the publisher's recorded reason, as a sensor's does."""
        ref = self.ref(table)
        return self.session.reader(ref, explained=True)


class Lakes:
    """For a command whose paths, which are Delta tables, may stand beside a catalog's tables."""

    def __init__(self, args: argparse.Namespace, names: Sequence[str]) -> None:
        given = argparse.Namespace(**{**vars(args), "tables": names})
        resolve_paths(given)
        #: With each path spelt as its description will.
        self.names: list[str] = given.tables
        paths = list(filter(is_location, self.names))
        others = [name for name in self.names if not is_location(name)]
        self._lakes: dict[bool, Lake] = {}
        if others or not paths:
            self._lakes[False] = Lake(argparse.Namespace(**{**vars(args), "tables": others}))
        if paths:
            own = {"option": (), **dict.fromkeys(("conn_id", "catalog", "warehouse"))} if others else {}
            self._lakes[True] = Lake(argparse.Namespace(**{**vars(args), "tables": paths, **own}))

    def __getitem__(self, name: str) -> Lake:
        return self._lakes[is_location(name)]

    def for_each(
        self, what: str, names: Iterable[str], work: Callable[[Table], T], *, threads: int = 4
    ) -> dict[str, T | WatermarkError]:
        """Airflow is asked and told once, and one table's fault does not stop the others."""

        def attempt(name: str) -> T | WatermarkError:
            try:
                return with_retries(lambda: work(sessions[self[name]].table(self[name].ref(name))))
            except WatermarkError as error:
                return error

        with ExitStack() as stack:
            sessions = {lake: stack.enter_context(lake.session.frozen()) for lake in self._lakes.values()}
            for session in sessions.values():
                session.catalog()
                stack.callback(session.bind)
            return for_each(what, names, attempt, threads=threads)


def read_properties(table: Table) -> Mapping[str, str]:
    with table.faults():
        log = table.catalog.watch(table.ref)()
        return find_home(table, log, {}, reading=True, setting_up=True).properties(log)


def resolve_paths(args: argparse.Namespace) -> bool:
    """Spells each table or namespace that is a path as its description will. False if none is one."""
    given, found = vars(args), False

    def resolve(name: str | None) -> str | None:
        nonlocal found
        text = (name or "").strip()
        if re.match(r"(?:\.\.?|~)(?:/|$)", text):
            text = os.path.abspath(os.path.expanduser(text))
        found |= is_location(text)
        return check_location(text) if is_location(text) else name

    given |= {key: resolve(given[key]) for key in ("table", "namespace") if key in given}
    if "tables" in given:
        given["tables"] = [resolve(name) for name in given["tables"]]
    return found


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
