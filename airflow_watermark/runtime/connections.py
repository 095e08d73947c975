"""Sessions and the ledger, from Airflow's connections."""

import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.formats import adapter
from airflow_watermark.model.log import Catalog
from airflow_watermark.model.tables import TableRef, connection_key
from airflow_watermark.runtime import clients
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.runtime.compat import supervisor
from airflow_watermark.runtime.session import Client, DirectClient, FindLedger, Session
from airflow_watermark.store.ledger.location import (
    CONNECTION,
    VARIABLE,
    airflow_home,
    default_file,
)

#: The keys of a connection's extra that are libpq's. The rest are for Airflow's own hook.
_LIBPQ_OPTIONS = (
    "ssl",
    "keepalives",
    "options",
    "application_name",
    "connect_timeout",
    "target_session_attrs",
)


def open_session(
    ref: TableRef, find_ledger: FindLedger | None = None, binding: BindingStore | None = None
) -> Session:
    """For every table with this one's ``connection_key``."""

    def build(connection: Any) -> Catalog:
        return adapter(ref.format).from_connection(connection, ref)

    client: Client = DirectClient(lambda: adapter(ref.format).from_options("", {}))
    if ref.conn_id is not None:
        client = clients.ConnectionClient(ref.conn_id, ref.format, build)
    return Session(client, find_ledger or LedgerFinder(), binding or BindingStore())


class Sessions:
    """One for each connection, with one ledger."""

    def __init__(self) -> None:
        self._ledger, self._binding = LedgerFinder(), BindingStore()
        self._sessions: dict[object, Session] = {}

    def __getitem__(self, ref: TableRef) -> Session:
        if (key := connection_key(ref)) not in self._sessions:
            self._sessions[key] = open_session(ref, self._ledger, self._binding)
        return self._sessions[key]


class LedgerFinder:
    """The address in the connection ``watermark_ledger``, or else the file in Airflow's home."""

    def __init__(self) -> None:
        self._connection: Any = None
        self._check_at = self._found_at = 0.0
        self._is_absent = False

    def __call__(self) -> str | Path:
        if (now := time.monotonic()) >= self._check_at:
            try:
                self._connection, self._found_at = clients.look_up(CONNECTION), now
                self._is_absent = False
            except Exception:
                # Airflow reports an outage of its API server or secrets backend as a missing connection.
                if now - self._found_at >= clients.KEEP_WITHOUT_CONNECTION:
                    self._connection = None
            if self._connection is None and not self._is_absent:
                _check_absent()
                self._is_absent = True
            self._check_at = now + clients.RECHECK_AFTER
        return default_file() if self._connection is None else _address(self._connection)


def _check_absent() -> None:
    """The default file must not stand in for a ledger that is only out of reach: it knows of no pause."""
    if os.environ.get(VARIABLE):
        raise ConfigurationError(
            f"the ledger's connection cannot be read from {VARIABLE}. Write it as JSON, or as a URI in "
            "which the password is percent-encoded."
        )
    if supervisor.is_supervised() and supervisor.may_have_connection(CONNECTION):
        raise UnavailableError(f"the ledger was not found, as Airflow did not answer for {CONNECTION!r}.")


def _address(connection: Any) -> str | Path:
    if connection.conn_type == "sqlite" and (connection.host or connection.schema):
        # A path given in a URI arrives in two parts.
        path = f"{connection.host or ''}/{connection.schema or ''}".replace("//", "/").rstrip("/")
        return airflow_home() / Path(path).expanduser()
    if connection.conn_type in ("postgres", "postgresql"):
        options = {k: v for k, v in connection.extra_dejson.items() if k.startswith(_LIBPQ_OPTIONS)}
        user = ":".join(quote(part or "", safe="") for part in (connection.login, connection.password))
        user = user.removesuffix(":")
        host, port = connection.host or "", f":{connection.port}" if connection.port else ""
        if host.startswith("/") or ":" in host:  # A socket's directory, or IPv6.
            options, host = {**options, "host": host.strip("[]")}, ""
        server = f"{user}@{host}{port}" if user else f"{host}{port}"
        return f"postgresql://{server}/{connection.schema or ''}?{urlencode(options)}"
    raise ConfigurationError(
        f"the ledger's connection {CONNECTION!r} has type {connection.conn_type!r}. Give it the type "
        "'postgres', or 'sqlite' with the file's path as its host."
    )
