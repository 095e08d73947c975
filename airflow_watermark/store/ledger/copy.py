"""Moves a whole ledger to another database, while publishers run.

Three commits: the copy, closed to use; the old ledger, closed for good; the copy, opened. So at no moment
are both open, and a second run finishes a first that stopped anywhere.
"""

import hashlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sqlalchemy import Table, cast, func, select
from sqlalchemy.dialects.postgresql import REGCLASS
from sqlalchemy.engine import Connection

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.store.ledger.database import Closed, Database
from airflow_watermark.store.ledger.schema import ledger, metadata

_BATCH = 5000
_TABLES = [table for table in metadata.sorted_tables if table is not ledger]


def copy_ledger(old: Database, new: Database, report: Callable[[int, int], None]) -> dict[str, int]:
    """Each table's number of rows. The ledger keeps its id, so Airflow stays bound to it."""
    with old.for_copying() as source, new.for_copying() as target:
        with source.reading() as connection:
            if connection is None:
                raise ConfigurationError(
                    f"The ledger {old.name} is empty or missing. There is nothing to copy."
                )
            found = _id(connection)
        if (moved := Closed.parse(found)) is None:
            with target.writing() as connection:  # Before any lock, as it may be the same database.
                _check_replaceable(connection, found, new.name)
            moved = _copy_and_close(source, target, report)
        with target.reading() as connection:
            copied = None if connection is None else _id(connection)
        if not moved.moved_to or copied not in (moved.id, str(moved._replace(moved_to=""))):
            raise ConfigurationError(moved.problem(old.name))
        with target.writing() as connection:
            connection.execute(ledger.update().values(id=moved.id))
            return _counts(connection)


def reopen(database: Database) -> None:
    """Opens one that a copy has closed, and makes one that is missing."""
    with database.for_copying() as unchecked, unchecked.writing() as connection:
        if closed := Closed.parse(_id(connection)):
            connection.execute(ledger.update().values(id=closed.id))


def _copy_and_close(source: Database, target: Database, report: Callable[[int, int], None]) -> Closed:
    with source.writing() as reader:
        _lock(reader)
        if closed := Closed.parse(ledger_id := _id(reader)):
            raise ConfigurationError(closed.problem(source.name))
        incoming = Closed(ledger_id, uuid.uuid4().hex, "")
        total, done = 2 * sum(_counts(reader).values()), 0

        def checksum(batches: Iterator[Sequence[Any]], each: Callable[[Sequence[Any]], object]) -> int:
            """Of the rows in any order, as the two databases sort text differently."""
            nonlocal done
            summed = 0
            for rows in batches:
                each(rows)
                digests = (hashlib.sha256(repr(tuple(row)).encode()).digest() for row in rows)
                summed += sum(map(int.from_bytes, digests))
                report(done := done + len(rows), total)
            return summed

        with target.writing() as writer:
            _lock(writer)
            _check_replaceable(writer, ledger_id, target.name)
            for table in _TABLES:
                writer.execute(table.delete())
                sent = checksum(_batches(source, reader, table), _inserter(writer, table))
                if checksum(_batches(target, writer, table), len) != sent:
                    raise MalformedStateError(
                        f"The copy of {table.name} in {target.name} differs from its original. Nothing was "
                        "changed. Check that database's encoding and triggers."
                    )
                _continue_numbering(writer, table)
            writer.execute(ledger.update().values(id=str(incoming)))
        reader.execute(ledger.update().values(id=str(moved := incoming._replace(moved_to=target.name))))
    return moved


def _check_replaceable(connection: Connection, ledger_id: str, name: str) -> None:
    """Only an empty ledger is, or a closed copy of the same one."""
    closed = Closed.parse(found := _id(connection))
    if found == ledger_id:
        raise ConfigurationError(
            f"{name} is this same ledger, or an open copy of it. Name an empty database."
        )
    if not (closed and closed.id == ledger_id) and any(_counts(connection).values()):
        raise ConfigurationError(f"{name} already holds another ledger. Name an empty database.")


def _lock(connection: Connection) -> None:
    """Every transaction begins by reading this table, so this waits for them all. SQLite needs no more."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL lock_timeout = '60s'")
        connection.exec_driver_sql(f"LOCK TABLE {ledger.name} IN ACCESS EXCLUSIVE MODE")


def _batches(database: Database, connection: Connection, table: Table) -> Iterator[Sequence[Any]]:
    with database.faults():  # Or a fault in reading would be put down to the database that is written.
        yield from connection.execute(select(table).execution_options(yield_per=_BATCH)).partitions()


def _inserter(connection: Connection, table: Table) -> Callable[[Sequence[Any]], object]:
    names = table.c.keys()
    return lambda rows: connection.execute(
        table.insert(), [dict(zip(names, row, strict=True)) for row in rows]
    )


def _continue_numbering(connection: Connection, table: Table) -> None:
    if connection.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
        sequence = cast(func.pg_get_serial_sequence(table.name, column.name), REGCLASS)
        connection.execute(select(func.setval(sequence, func.max(column))))


def _counts(connection: Connection) -> dict[str, int]:
    return {t.name: connection.scalar(select(func.count()).select_from(t)) or 0 for t in _TABLES}


def _id(connection: Connection) -> str:
    return str(connection.scalar(select(ledger.c.id)))
