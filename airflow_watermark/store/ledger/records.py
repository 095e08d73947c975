"""Publishers' records in the ledger. Each is kept under its table's identity, if that could be loaded."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from sqlalchemy import select

from airflow_watermark.model.tables import TableRef
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.schema import checks, records, tables
from airflow_watermark.store.ledger.sql import chunks, upsert
from airflow_watermark.store.records import Record

_LOAD = select(records.c.key, records.c.content, checks.c.at, checks.c.stale_after).where(
    records.c.key == checks.c.key
)


def load_records(
    database: Database, *, keys: Iterable[str] | None = None, names: Iterable[str] | None = None
) -> dict[str, Record]:
    """By key: those with these keys, or of the tables with these names, or else all."""
    column, wanted = (records.c.name, names) if keys is None else (records.c.key, keys)
    queries = [_LOAD] if wanted is None else [_LOAD.where(column.in_(some)) for some in chunks(list(wanted))]
    with database.reading(newest=True) as connection:
        rows = [] if connection is None else [row for query in queries for row in connection.execute(query)]
    return {
        key: replace(record, at=at, stale_after=stale_after)
        for key, content, at, stale_after in rows
        if (record := Record.from_json(content))
    }


def load_references(database: Database, *, but: Collection[str]) -> dict[str, TableRef]:
    """By key, how each table on record is reached. Those with these names are left out."""
    rows = database.rows(select(records.c.key, records.c.name), newest=True)
    others = [key for key, name in rows if name not in but]
    return {key: record.ref for key, record in load_records(database, keys=others).items()}


def save_records(
    database: Database,
    changed: Mapping[str, Record],
    unchanged: Mapping[str, Record],
    dropped: Collection[str] = (),
    outdated: Collection[str] = (),
) -> None:
    """Of the ``unchanged`` ones, only the time. The others go, and ``dropped`` tables leave the views."""
    with database.writing() as connection:
        for some in chunks([*dropped, *outdated]):
            connection.execute(records.delete().where(records.c.key.in_(some)))
            connection.execute(checks.delete().where(checks.c.key.in_(some)))
        for some in chunks(list(dropped)):
            connection.execute(tables.update().where(tables.c.identity.in_(some)).values(replaced=True))
        # In order, so that two publishers cannot each wait for the other's rows.
        times = [(key, each.at, each.stale_after) for key, each in sorted({**unchanged, **changed}.items())]
        upsert(connection, checks, times)
        upsert(connection, records, [(k, r.ref.table, r.to_json()) for k, r in sorted(changed.items())])
