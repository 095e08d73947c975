"""The ``Ledger`` port, on SQLite or PostgreSQL."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
from sqlalchemy import bindparam, select, tuple_
from sqlalchemy.engine import Connection
from sqlalchemy.exc import IntegrityError

from airflow_watermark._decoders import json_decoder, msgpack_decoder
from airflow_watermark.core.model.memory import (
    KEEP_COMMITS,
    KEEP_COMMITS_FOR,
    KEEP_PARTITIONS,
    Listing,
    Memory,
    PartitionRecord,
    Remembered,
)
from airflow_watermark.engine.ports import Update
from airflow_watermark.ledger.database import Database
from airflow_watermark.ledger.homes import SqlHome, load_homes
from airflow_watermark.ledger.schema import commits, documents, ledger, partitions, tables

T = TypeVar("T")

#: Saves between two clean-ups of a table's old rows.
_PRUNE_EVERY = 16
#: Values in one ``IN`` list.
_CHUNK = 10_000

_TABLE_ID = select(tables.c.id).where(tables.c.identity == bindparam("identity"))
_NEWEST_FIRST = (commits.c.sequence.desc(), commits.c.committed_at.desc(), commits.c.commit_id.desc())
_LISTING = [tables.c[name] for name in Listing._fields]
#: In the order of ``PartitionRecord``'s fields.
_RECORD = [column for column in partitions.c if column.name != "table_id"]

_MEMORY = select(tables.c.version, tables.c.memory, tables.c.replaced, *_LISTING).where(
    tables.c.identity == bindparam("identity")
)
_COMMITS = (
    select(commits.c.content)
    .where(commits.c.table_id == _TABLE_ID.scalar_subquery())
    .order_by(*_NEWEST_FIRST, commits.c.mark)
    .offset(bindparam("skip"))
    .limit(bindparam("count"))
)
_PARTITIONS = (
    select(*_RECORD)
    .where(partitions.c.table_id == _TABLE_ID.scalar_subquery())
    .order_by(partitions.c.start_ms)
)
_PARTITIONS_AT = _PARTITIONS.where(partitions.c.start_ms.in_(bindparam("starts", expanding=True)))

_decode_commit = msgpack_decoder(Remembered).decode
_decode_memory = json_decoder(Memory).decode


class SqlLedger:
    def __init__(self, database: Database) -> None:
        self.database = database

    def id(self) -> str | None:
        return next((str(found) for (found,) in self._rows(select(ledger.c.id))), None)

    def home(self, identity: str) -> SqlHome:
        return load_homes(self.database, [identity])[identity]

    def homes(self, identities: Iterable[str]) -> dict[str, SqlHome]:
        chunks = (load_homes(self.database, some) for some in _chunks(list(identities)))
        return {identity: home for chunk in chunks for identity, home in chunk.items()}

    def listings(self, location: str | None = None) -> list[Listing]:
        there = [] if location is None else [tables.c.location == location]
        return [Listing(*row) for row in self._rows(select(*_LISTING).where(~tables.c.replaced, *there))]

    def memory(self, identity: str) -> Memory:
        for version, text, replaced, *listing in self._rows(_MEMORY, identity=identity):
            with self.database.faults():
                return replace(
                    _decode_memory(text), version=version, listing=None if replaced else Listing(*listing)
                )
        return Memory()

    def commits(self, identity: str, skip: int, count: int) -> list[Remembered]:
        rows = self._rows(_COMMITS, identity=identity, skip=skip, count=count)
        with self.database.faults():
            return [_decode_commit(content) for (content,) in rows]

    def partitions(self, identity: str, start: int, end: int) -> list[PartitionRecord]:
        query = _PARTITIONS.where(partitions.c.start_ms >= start, partitions.c.start_ms < end)
        return [PartitionRecord(*row) for row in self._rows(query, identity=identity)]

    def partitions_at(self, identity: str, starts: Sequence[int]) -> list[PartitionRecord]:
        return [
            PartitionRecord(*row)
            for some in _chunks(starts)
            for row in self._rows(_PARTITIONS_AT, identity=identity, starts=some)
        ]

    def partitions_of(
        self, identities: Iterable[str], start: int, end: int
    ) -> dict[str, list[PartitionRecord]]:
        """``partitions`` for many tables, in one query."""
        found: dict[str, list[PartitionRecord]] = {identity: [] for identity in identities}
        query = (
            select(tables.c.identity, *_RECORD)
            .where(partitions.c.table_id == tables.c.id)
            .where(partitions.c.start_ms >= start, partitions.c.start_ms < end)
            .order_by(tables.c.identity, partitions.c.start_ms)
        )
        for some in _chunks(list(found)):
            for identity, *row in self._rows(query.where(tables.c.identity.in_(some))):
                found[identity].append(PartitionRecord(*row))
        return found

    def documents(self, name: str, identities: Iterable[str]) -> dict[str, bytes]:
        query = select(tables.c.identity, documents.c.content).where(
            documents.c.table_id == tables.c.id, documents.c.name == name
        )
        return {
            identity: bytes(content)
            for some in _chunks(list(identities))
            for identity, content in self._rows(query.where(tables.c.identity.in_(some)))
        }

    def save(self, update: Update) -> bool:
        with self.database.writing() as connection:
            # First, as this takes the lock that keeps other publishers of the table out.
            if (table_id := _save_memory(connection, update.memory)) is None:
                connection.rollback()
                return False
            if update.drop_partitions_from is not None:
                later = partitions.c.start_ms >= update.drop_partitions_from
                connection.execute(partitions.delete().where(partitions.c.table_id == table_id, later))
            remembered = [
                (*c.key.position, c.key.id, c.key.mark, c.seen_at, msgspec.msgpack.encode(c))
                for c in update.commits
            ]
            _put(connection, commits, table_id, remembered)
            _put(connection, partitions, table_id, update.partitions)
            _put(
                connection,
                documents,
                table_id,
                [pair for pair in update.documents.items() if pair[1] is not None],
            )
            if removed := [name for name, content in update.documents.items() if content is None]:
                connection.execute(
                    documents.delete().where(documents.c.table_id == table_id, documents.c.name.in_(removed))
                )
            if update.memory.version % _PRUNE_EVERY == 0:
                _prune(connection, table_id, update.now)
        return True

    def _rows(self, query: Any, **values: object) -> Sequence[Any]:
        with self.database.reading() as connection:
            return [] if connection is None else connection.execute(query, values).all()


def _save_memory(connection: Connection, memory: Memory) -> int | None:
    """The table's id, or None if the version is no longer the one in force."""
    listing = memory.listing
    assert listing is not None
    rest = msgspec.json.encode(replace(memory, version=0, listing=None)).decode()
    row = {**listing._asdict(), "version": memory.version + 1, "memory": rest, "replaced": False}
    if memory.version:
        same = tables.update().where(
            tables.c.identity == listing.identity, tables.c.version == memory.version
        )
        if not connection.execute(same, row).rowcount:
            return None
    else:
        try:
            connection.execute(tables.insert(), row)
        except IntegrityError:
            return None
    # Every time, as a dropped table can be restored in place of the one that replaced it.
    namesakes = (tables.c.name == listing.name, tables.c.identity != listing.identity, ~tables.c.replaced)
    in_its_place = (tables.c.ref == listing.ref) | (tables.c.location == listing.location)
    connection.execute(tables.update().where(*namesakes, in_its_place).values(replaced=True))
    table_id: int | None = connection.scalar(_TABLE_ID, {"identity": listing.identity})
    return table_id


def _put(connection: Connection, table: Any, table_id: int, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert or replace. ``rows`` have the table's columns after ``table_id``."""
    if rows:
        values = [dict(zip(table.c.keys(), (table_id, *row), strict=True)) for row in rows]
        same_key = (column == bindparam(column.name) for column in table.primary_key)
        connection.execute(table.delete().where(*same_key), values)
        connection.execute(table.insert(), values)


def _prune(connection: Connection, table_id: int, now: int) -> None:
    old = partitions.c.end_ms < now - KEEP_PARTITIONS
    connection.execute(
        partitions.delete().where(
            partitions.c.table_id == table_id, partitions.c.start_ms < now - KEEP_PARTITIONS, old
        )
    )
    position = (commits.c.sequence, commits.c.committed_at)
    kept = select(*position).where(commits.c.table_id == table_id).order_by(*_NEWEST_FIRST)
    if oldest := connection.execute(kept.offset(KEEP_COMMITS - 1).limit(1)).first():
        connection.execute(
            commits.delete().where(
                commits.c.table_id == table_id,
                tuple_(*position) < tuple(oldest),
                commits.c.seen_at < now - KEEP_COMMITS_FOR,
            )
        )


def _chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
