"""The ``Ledger``, on SQLite or PostgreSQL."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import LargeBinary, Table, bindparam, func, literal_column, select, tuple_
from sqlalchemy.engine import Connection
from sqlalchemy.exc import IntegrityError

from airflow_watermark._decoders import json_decoder, msgpack_decoder
from airflow_watermark.model.holds import Range
from airflow_watermark.model.receipts import Link
from airflow_watermark.store.contract import (
    KEEP_COMMITS,
    KEEP_COMMITS_FOR,
    KEEP_PARTITIONS,
    CachedCommit,
    Listing,
    Memory,
    Override,
    PartitionRecord,
    Update,
)
from airflow_watermark.store.events import Event
from airflow_watermark.store.ledger.database import REVISION_IN_FORCE, Database
from airflow_watermark.store.ledger.events import write_events
from airflow_watermark.store.ledger.homes import SqlHome, load_homes
from airflow_watermark.store.ledger.receipts import load_links, revise
from airflow_watermark.store.ledger.schema import (
    commits,
    documents,
    homes,
    ledger,
    overrides,
    partitions,
    tables,
)

T = TypeVar("T")
logger = logging.getLogger(__name__)

#: Saves between two clean-ups of a table's old rows.
_PRUNE_EVERY = 16
#: Values in one ``IN`` list.
_CHUNK = 10_000

_TABLE_ID = select(tables.c.id).where(tables.c.identity == bindparam("identity"))
_NEWEST_FIRST = (commits.c.sequence.desc(), commits.c.committed_at.desc(), commits.c.commit_id.desc())
#: In the order of ``PartitionRecord``'s fields.
_RECORD = [column for column in partitions.c if column.name != "table_id"]

# All that it has, as a sensor may read a ledger that no publisher has migrated yet.
_TABLES: Any = select(literal_column("*")).select_from(tables)
_MEMORY = _TABLES.where(tables.c.identity == bindparam("identity"))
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

_decode_commit = msgpack_decoder(CachedCommit).decode
_decode_memory = json_decoder(Memory).decode


class Contents(NamedTuple):
    """Its id and revision are None until it has been made."""

    id: str | None
    revision: str | None
    tables: int
    #: The identities of the tables whose home it is.
    homes: list[str]


class SqlLedger:
    def __init__(self, database: Database) -> None:
        self.database = database

    def id(self) -> str | None:
        return next((str(found) for (found,) in self.database.rows(select(ledger.c.id))), None)

    def upgrade(self) -> None:
        self.database.upgrade()

    def home(self, identity: str) -> SqlHome:
        return load_homes(self.database, [identity])[identity]

    def homes(self, identities: Iterable[str]) -> dict[str, SqlHome]:
        loaded = (load_homes(self.database, some) for some in chunks(list(identities)))
        return {identity: home for some in loaded for identity, home in some.items()}

    def contents(self) -> Contents:
        with self.database.reading() as connection:
            if connection is None:
                return Contents(None, None, 0, [])
            return Contents(
                connection.scalar(select(ledger.c.id)),
                connection.scalar(REVISION_IN_FORCE),
                connection.scalar(select(func.count()).where(~tables.c.replaced)) or 0,
                # The others lead to a home from a table's location or origin.
                list(connection.scalars(select(homes.c.identity).where(~homes.c.identity.contains("/")))),
            )

    def listings(self, location: str | None = None) -> list[Listing]:
        there = [] if location is None else [tables.c.location == location]
        return [_listing_of(row) for row in self.database.rows(_TABLES.where(~tables.c.replaced, *there))]

    def memory(self, identity: str) -> Memory:
        for row in self.database.rows(_MEMORY, identity=identity):
            listing = _listing_of(row)
            try:
                memory = _decode_memory(row.memory)
            except (msgspec.DecodeError, TypeError):
                memory = self._rebuilt(listing)
            return replace(memory, version=row.version, listing=None if row.replaced else listing)
        return Memory()

    def _rebuilt(self, listing: Listing) -> Memory:
        """With no ``reading``, its open partitions are counted afresh."""
        logger.warning("%s: its row of watermark_tables is damaged, and is rebuilt.", listing.name)
        newest = next(filter(None, self.commits(listing.identity, 0, 1)), None)
        at, watermark = listing.published_at, listing.watermark
        return Memory(
            through=newest.key if newest else None,
            release=(at, watermark) if at and watermark else None,
            marks_through=at or 0,
        )

    def commits(self, identity: str, skip: int, count: int) -> list[CachedCommit | None]:
        rows = self.database.rows(_COMMITS, identity=identity, skip=skip, count=count)
        return [_commit_of(content) for (content,) in rows]

    def partitions(self, identity: str, start: int, end: int) -> list[PartitionRecord]:
        query = _PARTITIONS.where(partitions.c.start_ms >= start, partitions.c.start_ms < end)
        return [PartitionRecord(*row) for row in self.database.rows(query, newest=True, identity=identity)]

    def partitions_at(self, identity: str, starts: Sequence[int]) -> list[PartitionRecord]:
        return [
            PartitionRecord(*row)
            for some in chunks(starts)
            for row in self.database.rows(_PARTITIONS_AT, newest=True, identity=identity, starts=some)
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
        for some in chunks(list(found)):
            for identity, *row in self.database.rows(query.where(tables.c.identity.in_(some)), newest=True):
                found[identity].append(PartitionRecord(*row))
        return found

    def overrides(self) -> dict[str, list[Override]]:
        """Every table's, by its identity."""
        query = select(tables.c.identity, *list(overrides.c)[1:]).where(overrides.c.table_id == tables.c.id)
        found: dict[str, list[Override]] = {}
        for identity, *row in self.database.rows(query, newest=True):
            found.setdefault(identity, []).append(Override(*row))
        return found

    def documents(self, name: str, identities: Iterable[str]) -> dict[str, bytes]:
        query = select(tables.c.identity, documents.c.content.cast(LargeBinary)).where(
            documents.c.table_id == tables.c.id, documents.c.name == name
        )
        return {
            identity: bytes(content)
            for some in chunks(list(identities))
            for identity, content in self.database.rows(query.where(tables.c.identity.in_(some)))
        }

    def stale_links(self, identity: str, span: Range, now: int, *, due: bool = False) -> list[Link]:
        return load_links(self.database, identity, span, now, stale=True, due=due)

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
            if update.overrides is not None:
                connection.execute(overrides.delete().where(overrides.c.table_id == table_id))
                _put(connection, overrides, table_id, update.overrides)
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
            if update.revisions:
                revise(connection, table_id, update.revisions, update.now)
        return True

    def add_events(self, events: Sequence[Event]) -> None:
        with self.database.writing() as connection:
            write_events(connection, events)


def _listing_of(row: Any) -> Listing:
    return Listing._make(getattr(row, name, None) for name in Listing._fields)


def _commit_of(content: bytes) -> CachedCommit | None:
    try:
        return _decode_commit(content)
    except (msgspec.DecodeError, TypeError):
        logger.warning("A row of watermark_commits is damaged. That commit is read again if it is needed.")
        return None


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
        del row["identity"]  # Setting it would rewrite its index.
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


def _put(connection: Connection, table: Table, table_id: int, rows: Sequence[tuple[object, ...]]) -> None:
    upsert(connection, table, [(table_id, *row) for row in rows])


def upsert(connection: Connection, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
    """Insert or replace. ``rows`` have the table's columns, in order."""
    if rows:
        values = [dict(zip(table.c.keys(), row, strict=True)) for row in rows]
        connection.execute(_upsert_into(table, connection.dialect.name), values)


@cache
def _upsert_into(table: Table, dialect: str) -> Any:
    insert = import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=others)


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


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + _CHUNK] for start in range(0, len(values), _CHUNK))
