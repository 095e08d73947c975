"""Questions about every table at once, each in a fixed number of queries."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam, exists, func, or_, select

from airflow_watermark.model.holds import Range
from airflow_watermark.model.receipts import StateCounts
from airflow_watermark.model.times import DAY
from airflow_watermark.store.contract import PartitionRecord
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.homes import SqlHome
from airflow_watermark.store.ledger.schema import documents, homes, lineage, overrides, partitions, tables

_each, _held = partitions.c, overrides.c
_OVERLAPS = (_held.start_ms < _each.end_ms) & (_each.start_ms < _held.end_ms)
_COVERS = (_held.start_ms <= _each.start_ms) & (_each.end_ms <= _held.end_ms)
_BY_HAND = (_held.table_id == tables.c.id) & (_held.state == "ready")
_ALIKE = (tables.c.identity, _each.goal, _each.exact, _each.gap)
_SUMMED = (_each.appended_rows, _each.late_rows, _each.changed_rows, _each.maybe_late_rows)
_FOLDED = (
    select(*_ALIKE, func.max(_each.start_ms), func.max(_each.end_ms), *map(func.sum, _SUMMED))
    .where(_each.table_id == tables.c.id, ~tables.c.replaced)
    .where(_each.start_ms >= bindparam("start"), _each.start_ms < bindparam("end"))
    .where(or_(_each.end_ms <= tables.c.watermark, exists().where(_BY_HAND, _COVERS)))
    .where(~exists().where(_held.table_id == tables.c.id, _held.state == "held", _OVERLAPS))
    .group_by(*_ALIKE)
)


def load_folded(
    database: Database, window: Range, identities: Sequence[str] | None = None
) -> dict[str, list[PartitionRecord]]:
    """By identity, the released partitions that begin in the window, added up into a few records.

    ``score`` finds the same shares and verdict in these as in the partitions themselves, but no waits.
    """
    query = _FOLDED if identities is None else _FOLDED.where(tables.c.identity.in_(identities))
    rows = database.rows(query, newest=True, **window._asdict())
    found: dict[str, list[PartitionRecord]] = {}
    for identity, goal, exact, gap, start, end, *sums in rows:
        appended, late, changed, maybe_late = map(int, sums)
        record = PartitionRecord(start, end, appended, late, changed, maybe_late, exact, gap, goal=goal)
        found.setdefault(identity, []).append(record)
    return found


def load_state_counts(database: Database, since: int = 0) -> dict[str, StateCounts]:
    """By identity, for the tables that have stale or partial partitions which end after ``since``."""

    def overridden(*states: str) -> Any:
        return exists().where(_held.table_id == _each.table_id, _held.state.in_(states), _OVERLAPS)

    def counted(ranges: Any, *conditions: Any) -> Any:
        return (
            select(tables.c.identity, func.count(_each.start_ms.distinct()))
            .where(ranges.table_id == tables.c.id, _each.table_id == ranges.table_id, ~tables.c.replaced)
            .where(ranges.end_ms > since, _each.end_ms > since, _each.start_ms > ranges.start_ms - 2 * DAY)
            .where(ranges.start_ms < _each.end_ms, _each.start_ms < ranges.end_ms, *conditions)
            .group_by(tables.c.identity)
        )

    own = overrides.alias().c
    queries = (
        counted(lineage.c, lineage.c.is_stale, ~overridden("held", "partial")),
        counted(own, own.state == "partial", ~overridden("held")),
    )
    with database.reading(newest=True) as connection:
        stale, partial = (
            {} if connection is None else {row[0]: row[1] for row in connection.execute(q)} for q in queries
        )
    return {key: StateCounts(stale.get(key, 0), partial.get(key, 0)) for key in stale | partial}


def load_documents(database: Database, name: str) -> dict[str, bytes]:
    query = select(tables.c.identity, documents.c.content).where(
        documents.c.table_id == tables.c.id, documents.c.name == name
    )
    return {identity: bytes(content) for identity, content in database.rows(query)}


class Homes:
    """Every table's home, as it was when this was made."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows = {row.identity: row for row in database.rows(select(homes))}

    def __getitem__(self, identity: str) -> SqlHome:
        if (row := self._rows.get(identity)) is None:
            return SqlHome(self._database, identity)
        return SqlHome(self._database, identity, row.version, row.token, row.properties)
