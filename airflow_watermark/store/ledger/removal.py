"""Finds and removes all of a table's rows, in whichever of the ledger's tables they are."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Table, exists, false, func, or_, select
from sqlalchemy.engine import Connection

from airflow_watermark.model.log import Log
from airflow_watermark.model.tables import TableRef, is_location, plain_name, ref_from_dict, table_key
from airflow_watermark.store.codec import decode, encode
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.receipts import lock, remove_links
from airflow_watermark.store.ledger.schema import (
    homes,
    ledger,
    lineage,
    metadata,
    receipts,
    records,
    repairs,
    tables,
)
from airflow_watermark.store.records import Record

#: A table's rows are found by other tables' rows, which go last.
_ORDER = sorted(
    (table for table in metadata.sorted_tables if table is not ledger),
    key=lambda table: (table is tables, table is receipts),
)
_IS_POINTER = homes.c.identity.startswith("location/") | homes.c.identity.startswith("origin/")


class RowKeys(NamedTuple):
    """What one table's rows go by."""

    #: Its identity, those of earlier tables in its place, and the keys of records of failures to load it.
    identities: frozenset[str] = frozenset()
    #: Its descriptions, in the receipts of a table that no publisher has listed.
    refs: frozenset[str] = frozenset()


def find_keys(database: Database, ref: TableRef, log: Log | None) -> RowKeys:
    """A table that has been dropped has no ``log``."""
    names = {ref.table, plain_name(ref.table), f"file://{plain_name(ref.table)}"}
    identities, location = ({log.identity}, log.location) if log else (set(), None)

    def is_same(other: TableRef) -> bool:
        # With no connection or catalog's name, as with --warehouse, a name could be any warehouse's.
        is_placed = is_location(ref.table) or any(table_key(ref)[1:-1])
        return is_placed and table_key(other) == table_key(ref)

    def describes(text: str) -> bool:
        with suppress(ValueError, TypeError):
            return is_same(ref_from_dict(json.loads(text)))
        return False

    with database.reading(newest=True) as connection:
        if connection is None:
            return RowKeys(frozenset(identities))
        listed = select(tables.c.identity, tables.c.location, tables.c.ref).where(tables.c.name.in_(names))
        identities |= {
            key for key, at, text in connection.execute(listed) if at == location or describes(text)
        }
        for key, _, content in connection.execute(select(records).where(records.c.name.in_(names))):
            identities |= {key} if (record := Record.from_json(content)) and is_same(record.ref) else set()
        unlisted = (receipts.c.table_id.is_(None), receipts.c.table.in_(names))
        refs = set(filter(describes, connection.scalars(select(receipts.c.ref).where(*unlisted).distinct())))
    return RowKeys(frozenset(identities), frozenset(refs))


def count_rows(database: Database, keys: RowKeys) -> dict[str, int]:
    """By the ledger's table, for those that have any."""
    counts = [select(func.count()).where(rows_of(table, keys)).select_from(table) for table in _ORDER]
    with database.reading(newest=True) as connection:
        query = select(*(count.scalar_subquery() for count in counts))
        row = () if connection is None else connection.execute(query).one()
    return {table.name: count for table, count in zip(_ORDER, row, strict=False) if count}


def remove_rows(database: Database, keys: RowKeys) -> None:
    """All or nothing."""
    with database.writing() as connection:
        # The locks that a publisher and a sensor take, in their order.
        connection.execute(tables.update().where(rows_of(tables, keys)).values(version=tables.c.version))
        lock(connection)
        remove_links(connection, rows_of(lineage, keys))
        for table in _ORDER:
            connection.execute(table.delete().where(rows_of(table, keys)))
        _clear_pointers(connection, keys.identities)


def rows_of(table: Table, keys: RowKeys) -> Any:
    """A condition. It raises for a table of the ledger that does not say whose its rows are."""
    listed, read = tables.alias(), receipts.alias()
    ids = select(listed.c.id).where(listed.c.identity.in_(keys.identities))

    def is_ours(receipt: Any) -> Any:
        is_unlisted = receipt.c.table_id.is_(None)
        return (~is_unlisted & receipt.c.table_id.in_(ids)) | (is_unlisted & receipt.c.ref.in_(keys.refs))

    if table is receipts:
        return is_ours(receipts)
    if table is lineage:  # What it was built from, and what was built from it.
        return lineage.c.table_id.in_(ids) | lineage.c.receipt_id.in_(select(read.c.id).where(is_ours(read)))
    if table is repairs:  # Of the runs that read no other table.
        of_run = exists().where(read.c.dag_id == repairs.c.dag_id, read.c.run_id == repairs.c.run_id)
        return of_run.where(is_ours(read)) & ~of_run.where(~is_ours(read))
    if "table_id" in table.c:
        return table.c.table_id.in_(ids)
    return table.c["key" if "key" in table.c else "identity"].in_(keys.identities)


def _clear_pointers(connection: Connection, identities: Collection[str]) -> None:
    """Copies of a directory share a pointer, so only this table's part of each goes."""
    names_it = or_(
        false(), *(homes.c.properties.contains(encode(key), autoescape=True) for key in identities)
    )
    for row in connection.execute(select(homes).where(_IS_POINTER, names_it).with_for_update()).all():
        rest = {k: v for k, v in decode(row.properties, dict[str, str]).items() if k not in identities}
        change = homes.update().values(properties=encode(rest), version=row.version + 1)
        connection.execute((change if rest else homes.delete()).where(homes.c.identity == row.identity))
