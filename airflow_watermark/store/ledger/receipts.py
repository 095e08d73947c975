"""Receipts in the ledger, and the links from them to what their runs built.

A receipt stays stale until its run's next one replaces it, or its cause is offboarded. So staleness is
stored, by whichever transaction causes it, and a reader or a view needs no recursion to find it.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import and_, bindparam, exists, func, or_, select
from sqlalchemy.engine import Connection

from airflow_watermark._decoders import json_decoder
from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.model.holds import Range, merged
from airflow_watermark.model.receipts import Link, Receipt, RepairState, Revision, RunKey
from airflow_watermark.model.times import DAY, EARLIEST, LATEST
from airflow_watermark.store.contract import KEEP_PARTITIONS, Memory
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.schema import ledger, lineage, partitions, receipts, repairs, tables

#: For how long a receipt outlives its run's time for repairs, or else its release, unless it leaves an output
#: stale. Then it lasts as long as that output's counts.
KEEP_RECEIPTS = 30 * DAY

#: Ranges in one query. The oldest of any more are asked for as one.
_MOST_RANGES = 100

_FIELDS = [each.name for each in fields(Receipt)]
_COLUMNS = [tables.c.identity if name == "identity" else receipts.c[name] for name in _FIELDS]
_JOINED = receipts.outerjoin(tables, tables.c.id == receipts.c.table_id)
RECEIPTS = select(*_COLUMNS).select_from(_JOINED).order_by(receipts.c.start_ms, receipts.c.released_at)
_LINKS = RECEIPTS.add_columns(lineage.c.start_ms, lineage.c.end_ms).where(
    lineage.c.receipt_id == receipts.c.id
)
_IS_LINKED = exists().where(lineage.c.receipt_id == receipts.c.id)
_REVISED = ("rows", "changed_rows", "event", "changed_at", "outdated_at")


def receipt_of(row: Sequence[Any]) -> Receipt:
    return Receipt(**dict(zip(_FIELDS, row, strict=False)))


def of_run(table: Any, run: RunKey) -> Any:
    return (table.c.dag_id == run.dag_id) & (table.c.run_id == run.run_id)


def lock(connection: Connection) -> None:
    """One change to receipts at a time, as staleness crosses tables. Take a table's own row first."""
    connection.execute(ledger.update().values(id=ledger.c.id))


def _overlaps(table: Any, start: Any, end: Any) -> Any:
    return (table.c.end_ms > start) & (table.c.start_ms < end)


def _id_of(identity: str) -> Any:
    listed = tables.alias()
    return select(listed.c.id).where(listed.c.identity == identity).scalar_subquery()


def load_receipts(database: Database, identity: str, span: Range) -> list[Receipt]:
    """Who has read this range of the table."""
    return _load(database, receipts.c.table_id == _id_of(identity), _overlaps(receipts, *span))


def load_run(database: Database, run: RunKey) -> list[Receipt]:
    """What this run last read."""
    return _load(database, of_run(receipts, run), receipts.c.is_current)


def load_consumers(database: Database, identity: str) -> list[tuple[str, float | None]]:
    """The Dags that have a receipt for the table, each with its own goal if it has one."""
    query = select(receipts.c.dag_id, receipts.c.goal).where(receipts.c.table_id == _id_of(identity))
    rows = database.rows(query.distinct().order_by(receipts.c.dag_id), newest=True)
    return [(dag_id, goal) for dag_id, goal in rows]


def _load(database: Database, *conditions: Any) -> list[Receipt]:
    return list(map(receipt_of, database.rows(RECEIPTS.where(*conditions), newest=True)))


def load_links(
    database: Database, identity: str, span: Range, now: int, *, stale: bool = False, due: bool = False
) -> list[Link]:
    """What this range of the table was built from, through every level: all, the stale or the due links."""
    known: dict[tuple[str, Range], list[Link]] = {}
    wanted: list[Any] = [lineage.c.is_stale] if stale or due else []
    wanted += [lineage.c.repair_until > now] if due else []

    def links(connection: Connection, identity: str, span: Range) -> list[Link]:
        if (identity, span) in known:
            return known[identity, span]
        known[identity, span], found = [], []  # Tables may be built from each other.
        query = _LINKS.where(lineage.c.table_id == _id_of(identity), *wanted)
        # A poll asks for all of time, which would only steer the database to the wrong index.
        query = (
            query if span.start <= EARLIEST and span.end >= LATEST else query.where(_overlaps(lineage, *span))
        )
        for row in connection.execute(query).all():
            receipt, inputs = receipt_of(row), []
            if receipt.identity and (receipt.read_stale or not wanted):
                inputs = links(connection, receipt.identity, receipt.range)
            will_change = receipt.outdated_at is not None or any(each.is_due for each in inputs)
            is_due = will_change and receipt.may_be_repaired(now)
            if is_due or not due:
                found.append(Link(Range(*row[-2:]), receipt, tuple(inputs), is_due))
        known[identity, span] = found
        return found

    with database.reading(newest=True) as connection:
        return [] if connection is None else links(connection, identity, span)


class Listed(NamedTuple):
    id: int
    memory: Memory


def lock_tables(connection: Connection, identities: Iterable[str]) -> dict[str, Listed]:
    """By identity. No publisher can count into them until this transaction ends."""
    found = {}
    for identity in sorted(identities):
        connection.execute(
            tables.update().where(tables.c.identity == identity).values(version=tables.c.version)
        )
        if row := connection.execute(select(tables).where(tables.c.identity == identity)).first():
            with suppress(msgspec.DecodeError):  # Its next publish mends that.
                memory = json_decoder(Memory).decode(row.memory)
                found[identity] = Listed(row.id, replace(memory, version=row.version))
    lock(connection)
    return found


def put_receipts(connection: Connection, new: Sequence[Receipt], table_ids: Mapping[str, int]) -> None:
    """All of one task's, in place of its last. The ledger adds its counts. Call ``lock_tables`` first."""
    first = new[0]
    own = and_(
        of_run(receipts, first.run),
        receipts.c.task_id == first.task_id,
        receipts.c.map_index == first.map_index,
    )
    last = connection.execute(
        select(repairs).where(of_run(repairs, first.run)).order_by(repairs.c.number.desc()).limit(1)
    ).first()
    until = connection.scalar(select(func.max(receipts.c.repair_until)).where(own, receipts.c.is_current))
    # A repair does not extend the time for repairs. Someone who clears the run after that starts it anew.
    is_repair = last is not None and last.state in (RepairState.CLAIMED, RepairState.RUNNING)
    if not (first.repair_until and until and (is_repair or until > first.released_at)):
        until = first.repair_until
    connection.execute(receipts.delete().where(own, ~_IS_LINKED))
    connection.execute(receipts.update().where(own).values(is_current=False))
    for receipt in new:
        table_id = table_ids.get(receipt.identity or "")
        row = asdict(replace(receipt, repair_until=until, repairs=last.number if last else 0))
        del row["identity"]
        row |= _counts(connection, table_id, receipt) if table_id else {}
        expires_at = max(until or 0, receipt.released_at) + KEEP_RECEIPTS
        connection.execute(receipts.insert(), {**row, "table_id": table_id, "expires_at": expires_at})
    expire(connection, first.released_at)


def _counts(connection: Connection, table_id: int, receipt: Receipt) -> dict[str, Any]:
    each = partitions.c
    rows, revision = connection.execute(
        select(func.sum(each.appended_rows + each.changed_rows), func.sum(each.revision))
        .where(each.table_id == table_id, _overlaps(partitions, *receipt.range))
        .where(each.start_ms > receipt.start_ms - 2 * DAY)
    ).one()
    stale = exists().where(
        lineage.c.table_id == table_id, lineage.c.is_stale, _overlaps(lineage, *receipt.range)
    )
    return {
        "rows": int(rows or 0),
        "revision": int(revision or 0),
        "read_stale": bool(connection.scalar(select(stale))),
    }


def expire(connection: Connection, now: int) -> None:
    old = receipts.c.expires_at < now
    connection.execute(lineage.delete().where(lineage.c.receipt_id.in_(select(receipts.c.id).where(old))))
    connection.execute(receipts.delete().where(old))


def revise(connection: Connection, table_id: int, changes: Sequence[Revision], now: int) -> None:
    """Within the transaction that counts these changes, so that each is applied once."""
    by_range: dict[Range, list[Revision]] = {}
    for change in changes:
        by_range.setdefault(change.range, []).append(change)
    spans = merged(by_range)
    if len(spans) > _MOST_RANGES:
        spans[:-_MOST_RANGES] = [Range(spans[0].start, spans[-_MOST_RANGES - 1].end)]
    touched = or_(*(_overlaps(receipts, *span) for span in spans))
    revised = []
    for row in connection.execute(
        RECEIPTS.where(receipts.c.table_id == table_id, receipts.c.end_ms > spans[0].start, touched)
    ):
        before = after = receipt_of(row)
        for change in (c for span, some in by_range.items() if span.overlaps(*before.range) for c in some):
            after = after.revised(change, now)
        revised += [after] if after != before else []
    if revised:
        lock(connection)
        connection.execute(
            receipts.update().where(receipts.c.id == bindparam("key")),
            [{"key": each.id, **{name: getattr(each, name) for name in _REVISED}} for each in revised],
        )
        _spread(connection, [each.id for each in revised if each.outdated_at is not None])


def _spread(connection: Connection, stale: Sequence[str]) -> None:
    """To what was built from these receipts, to those who read that, and so on."""
    pending = list(stale)
    while pending:
        some, pending = pending[:1000], pending[1000:]
        fresh = (lineage.c.receipt_id.in_(some), ~lineage.c.is_stale)
        readers = select(receipts.c.id).where(
            *fresh,
            receipts.c.table_id == lineage.c.table_id,
            _overlaps(receipts, lineage.c.start_ms, lineage.c.end_ms),
            ~receipts.c.read_stale,
        )
        if found := set(connection.scalars(readers)):
            connection.execute(
                receipts.update().where(receipts.c.id == bindparam("key")).values(read_stale=True),
                [{"key": each} for each in found],
            )
        # Without its receipt, the output would seem to be right again.
        connection.execute(
            receipts.update()
            .where(receipts.c.id.in_(select(lineage.c.receipt_id).where(*fresh)))
            .values(
                expires_at=func.coalesce(receipts.c.repair_until, receipts.c.released_at) + KEEP_PARTITIONS
            )
        )
        connection.execute(lineage.update().where(*fresh).values(is_stale=True))
        pending += found


def remove_links(connection: Connection, which: Any) -> None:
    """Staleness that had no other cause goes with them, at every level, as no repair could end it."""
    readers = select(receipts.c.id).where(
        lineage.c.is_stale,
        receipts.c.table_id == lineage.c.table_id,
        _overlaps(receipts, lineage.c.start_ms, lineage.c.end_ms),
        receipts.c.read_stale,
    )
    pending, reached = list(set(connection.scalars(readers.where(which)))), list[list[str]]()
    connection.execute(lineage.delete().where(which))
    # All that is downstream first, as tables that are built from each other would keep each other stale.
    while pending:
        some, pending = pending[:1000], pending[1000:]
        reached.append(some)
        connection.execute(receipts.update().where(receipts.c.id.in_(some)).values(read_stale=False))
        pending += set(connection.scalars(readers.where(lineage.c.receipt_id.in_(some))))
        connection.execute(lineage.update().where(lineage.c.receipt_id.in_(some)).values(is_stale=False))
    has_stale_input = exists().where(
        lineage.c.is_stale,
        lineage.c.table_id == receipts.c.table_id,
        _overlaps(lineage, receipts.c.start_ms, receipts.c.end_ms),
    )
    for some in reached:
        among = receipts.c.id.in_(some)
        connection.execute(receipts.update().where(among, has_stale_input).values(read_stale=True))
        is_stale = receipts.c.read_stale | receipts.c.outdated_at.is_not(None)
        _spread(connection, list(connection.scalars(select(receipts.c.id).where(among, is_stale))))


def save_links(connection: Connection, table_id: int, span: Range, inputs: Collection[str]) -> None:
    """The range now rests on the receipts with these ids, and on no others. Call ``lock_tables`` first."""
    replaced = (lineage.c.table_id == table_id, _overlaps(lineage, *span))
    before = connection.execute(select(lineage).where(*replaced)).all()
    connection.execute(lineage.delete().where(*replaced))
    rows = [
        {**row._mapping, "start_ms": rest.start, "end_ms": rest.end}
        for row in before
        for rest in Range(row.start_ms, row.end_ms).without([span])
    ]
    linked = list(map(receipt_of, connection.execute(RECEIPTS.where(receipts.c.id.in_(inputs)))))
    if len(linked) < len(inputs):
        raise UnavailableError("the run's receipts were replaced while its output was declared.")
    edges = {"table_id": table_id, "start_ms": span.start, "end_ms": span.end}
    if rows := rows + [
        {**edges, "receipt_id": each.id, "is_stale": False, "repair_until": each.repair_until}
        for each in linked
    ]:
        connection.execute(lineage.insert(), rows)
    if before:
        connection.execute(
            receipts.delete().where(receipts.c.id == bindparam("key"), ~receipts.c.is_current, ~_IS_LINKED),
            [{"key": row.receipt_id} for row in before],
        )
    _spread(connection, [each.id for each in linked if each.is_stale])
