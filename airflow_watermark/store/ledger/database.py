"""Connects to a ledger, checks its schema, and words its faults."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import column, create_engine, event, inspect, select, table
from sqlalchemy.engine import URL, Connection, Engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError, ProgrammingError, SQLAlchemyError
from sqlalchemy.pool import QueuePool

from airflow_watermark.exceptions import (
    ConfigurationError,
    MalformedStateError,
    UnavailableError,
    WrongLedgerError,
)
from airflow_watermark.model.text import describe_error, quote
from airflow_watermark.remote.limits import Limits
from airflow_watermark.remote.sql import limit_engine
from airflow_watermark.store.contract import Bound
from airflow_watermark.store.ledger.schema import REVISION, VERSION_TABLE, ledger

_LIMITS, _COPY_LIMITS = Limits(connect=5, read=30), Limits(connect=5, read=6 * 3600)
#: Seconds for which a ledger that took long to fail is not asked again. Each table would wait as long.
_SLOW, _PAUSE = 2.0, 15.0
#: Seconds to wait for a locked file. Our own transactions take milliseconds.
_BUSY = 10.0
#: Any number that no other user of the database locks.
_MIGRATION_LOCK = 0x77617465726D6B
_NO_PRIVILEGE = "42501"
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
#: The rest of such a password would be taken for the host, and shown.
_AT_IN_PASSWORD = re.compile(r"[^:]+://[^:/]*:[^@]*@(?![^@]*[?&]\w+=)[^@]*@")

REVISION_IN_FORCE = select(table(VERSION_TABLE, column("version_num")))
_IDENTIFY = select(REVISION_IN_FORCE.scalar_subquery(), select(ledger.c.id).scalar_subquery())

# Alembic keeps its context in globals.
_migrating = threading.Lock()


class Closed(NamedTuple):
    """What stands for a ledger's id from the start of a copy, as every query checks that id."""

    id: str
    #: The same in both ledgers of one copy.
    token: str
    #: Empty in the copy itself, until it is finished.
    moved_to: str

    @classmethod
    def parse(cls, text: str | None) -> "Closed | None":
        word, *parts = (text or "").split(" ", 3)
        return cls(*parts) if word == "closed" and len(parts) == 3 else None

    def __str__(self) -> str:
        return " ".join(("closed", *self))

    def problem(self, name: str) -> str:
        if not self.moved_to:
            return (
                f"the ledger {name} is an unfinished copy. Run the same airflow-watermark ledger copy again."
            )
        return (
            f"the ledger {name} has moved to {self.moved_to}. Point the connection watermark_ledger there. "
            "If that one is lost for good, run airflow-watermark ledger adopt."
        )


class Database:
    """With ``bound``, any other ledger at this address is an error, and none is made there."""

    def __init__(self, where: str | Path, bound: Bound | None = None, *, is_copying: bool = False) -> None:
        self._where, self._bound, self._is_copying, self._is_old = where, bound, is_copying, False
        self._url = URL.create("sqlite", database=str(where)) if isinstance(where, Path) else _parse(where)
        self._file = Path(self._url.database or "").absolute() if self._url.drivername == "sqlite" else None
        self.name = str(self._file or self._url.set(query={}).render_as_string(hide_password=True))
        limits = _COPY_LIMITS if is_copying else _LIMITS
        self._engine = _sqlite(self._file) if self._file else _postgres(self._url, limits)
        self._fault, self._paused_until = "", 0.0

    @contextmanager
    def for_copying(self) -> Iterator["Database"]:
        """The same ledger, even if it is closed, and with time to read or write all of it."""
        database = Database(self._where, is_copying=True)
        try:
            yield database
        finally:
            database._engine.dispose()

    @contextmanager
    def connected(self) -> Iterator[Connection | None]:
        """Without a look at the schema. None while there is no file."""
        with self.faults():
            if self._file and not self._file.exists():
                yield None
                return
            with self._engine.connect() as connection:
                yield connection

    @contextmanager
    def reading(self, *, newest: bool = False) -> Iterator[Connection | None]:
        """None until a publisher has made the ledger. Most queries work on an older schema too."""
        with self.connected() as connection:
            revision, ledger_id = _identify(connection) if connection is not None else (None, None)
            self.check(revision, ledger_id)
            if newest and self._is_old:
                raise UnavailableError(
                    f"the ledger {self.name} has the older schema {revision}, "
                    "which the next publish upgrades."
                )
            yield connection if revision else None

    def rows(self, query: Any, *, newest: bool = False, **values: object) -> Sequence[Any]:
        """No rows until a publisher has made the ledger."""
        with self.reading(newest=newest) as connection:
            return [] if connection is None else connection.execute(query, values).all()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, in a ledger that is made or migrated first if need be."""
        with self.faults():
            if self._file and not self._file.exists():
                self.check(None, None)
                self._file.parent.mkdir(parents=True, exist_ok=True)
                sqlite3.connect(self._file).close()
            with self._engine.connect() as connection:
                if self._begin(connection) != REVISION:
                    self._migrate(connection)
                    self._begin(connection)
                yield connection
                connection.commit()

    def _begin(self, connection: Connection) -> str | None:
        """The revision. No copy can start between this check and the commit, so it misses no write."""
        if self._file:  # On PostgreSQL, the check itself takes the lock.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        revision, ledger_id = _identify(connection)
        self.check(revision, ledger_id)
        return revision

    def upgrade(self) -> None:
        if self._is_old:
            with self.writing():
                self._is_old = False

    def check(self, revision: str | None, ledger_id: str | None) -> None:
        self._is_old = revision not in (None, REVISION)
        if self._is_old:
            from airflow_watermark.store.ledger import migrations

            if revision not in migrations.revisions():
                raise MalformedStateError(
                    f"the ledger {self.name} has the schema {quote(revision)}, and this release knows up to "
                    f"{REVISION!r}. Upgrade airflow-provider-watermark; nothing was changed."
                )
        if not self._is_copying and (closed := Closed.parse(ledger_id)):
            # Readers too: it would not know of a pause or a backfill made since.
            raise WrongLedgerError(closed.problem(self.name))
        if self._bound and ledger_id != self._bound.id:
            found = f"is another one ({ledger_id[:8]})" if ledger_id else "is empty or missing"
            raise WrongLedgerError(
                f"this Airflow's ledger is {self._bound.id[:8]}, first used at {self._bound.name}, but this "
                f"machine's, {self.name}, {found}. Give every machine the same ledger, through the "
                "connection watermark_ledger, or restore it from a backup. If it is lost for good, run "
                "airflow-watermark ledger adopt."
            )

    def _migrate(self, connection: Connection) -> None:
        from airflow_watermark.store.ledger import migrations

        connection.rollback()
        with _migrating:
            # One process at a time, and all or nothing.
            lock = "BEGIN IMMEDIATE" if self._file else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            connection.exec_driver_sql(lock)
            migrations.upgrade(connection)
            connection.commit()

    @contextmanager
    def faults(self) -> Iterator[None]:
        if (began := time.monotonic()) < self._paused_until:
            raise UnavailableError(self._fault)
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = getattr(error, "orig", None) or error  # SQLAlchemy's own text quotes the statement.
            detail = describe_error(cause, {"password": self._url.password, **self._url.query})
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if code in _DAMAGED:
                raise MalformedStateError(
                    f"the ledger {self.name} is corrupt ({detail}). Restore it from a backup; nothing was "
                    "overwritten."
                ) from None
            if code == sqlite3.SQLITE_READONLY or _is_refusal(cause):
                raise ConfigurationError(
                    f"the ledger {self.name} refuses this user ({detail}). Grant the right that it names, or "
                    "correct the connection."
                ) from None
            self._fault = f"the ledger {self.name} is unavailable ({detail})."
            if time.monotonic() - began > _SLOW:
                self._paused_until = time.monotonic() + _PAUSE
            raise UnavailableError(self._fault) from None


def _sqlite(file: Path) -> Engine:
    def connect() -> sqlite3.Connection:
        # Never made by a reader. Not read-only, as a reader may have to undo a killed writer's work.
        address = f"{file.as_uri()}?mode=rw"
        connection = sqlite3.connect(address, uri=True, timeout=_BUSY, check_same_thread=False)
        # A publish changes a few small rows, and each page that it touches is written twice.
        # No page is kept, as a backup may be copied over the file.
        connection.executescript("PRAGMA page_size = 2048; PRAGMA cache_size = 0")
        return connection

    engine = create_engine("sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1, future=True)

    @event.listens_for(engine, "checkout")
    def check_same_file(connection: object, record: Any, proxy: object) -> None:
        """Opening it costs more than a query. So only a file that was replaced, or a fork, opens it again."""
        found = (os.getpid(), file.stat().st_ino)
        if record.info.setdefault("opened", found) != found:
            raise DisconnectionError

    return engine


def _postgres(url: URL, limits: Limits) -> Engine:
    try:
        # Whatever the server's default: a statement that waited for a lock must see what its holder wrote.
        engine = create_engine(
            url,
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            pool_size=2,
            max_overflow=30,
            future=True,
        )
    except (ImportError, ArgumentError):
        raise ConfigurationError(
            f"the ledger's driver, {url.drivername}, is not installed. "
            "Run: pip install 'airflow-provider-watermark[postgres]'"
        ) from None
    limit_engine(engine, limits)
    return engine


def _parse(text: str) -> URL:
    fix = "Write it as sqlite:////path/to/file.db or postgresql://user:password@host/database."
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise ConfigurationError(
            f"the ledger's address is not a URL. {fix}"
        ) from None  # It may hold a secret.
    backend, _, driver = url.drivername.partition("+")
    if backend == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    if backend in ("postgres", "postgresql"):
        if _AT_IN_PASSWORD.match(text.strip()):
            raise ConfigurationError("the ledger's address has an @ in its password. Write that as %40.")
        default = "psycopg" if find_spec("psycopg") and not find_spec("psycopg2") else "psycopg2"
        return url.set(drivername=f"postgresql+{driver or default}")
    raise ConfigurationError(f"the ledger must be a SQLite file or PostgreSQL, not {quote(backend)}. {fix}")


def _is_refusal(cause: BaseException) -> bool:
    """A failure to connect has no code, only the server's words."""
    code = getattr(cause, "pgcode", None) or getattr(cause, "sqlstate", None)
    return (
        code == _NO_PRIVILEGE
        or re.search("authentication failed|permission denied for", str(cause)) is not None
    )


def may_lack_schema(error: DBAPIError) -> bool:
    """A lock or a time limit is not worth a second query, which would wait as long again."""
    code = getattr(error.orig, "sqlite_errorcode", None)
    return isinstance(error, ProgrammingError) if code is None else bool(code == sqlite3.SQLITE_ERROR)


def _identify(connection: Connection) -> tuple[str | None, str | None]:
    """The schema's revision and the ledger's id."""
    try:
        row = connection.execute(_IDENTIFY).one()
    except DBAPIError as error:
        connection.rollback()
        if not may_lack_schema(error):
            raise
        if not inspect(connection).has_table(VERSION_TABLE):
            return None, None
        row = connection.execute(_IDENTIFY).one()  # Another process may have made it meanwhile.
    return row[0], row[1]
