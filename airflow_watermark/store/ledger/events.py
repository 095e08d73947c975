"""Events in the ledger. They are kept by identity, as a table is set up before it is first listed."""

import uuid
from collections.abc import Sequence
from dataclasses import astuple

from sqlalchemy import select
from sqlalchemy.engine import Connection

from airflow_watermark.store.events import KEEP_EVENTS, KEEP_REPAIRS, Action, Event
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.schema import events

#: In the order of ``Event``'s fields.
_COLUMNS = [column for column in events.c if column.name != "id"]


def write_events(connection: Connection, new: Sequence[Event]) -> None:
    """In the caller's transaction. Every table's expired events are dropped."""
    if not new:
        return
    # The ids keep the order of events that have the same time.
    batch, names = uuid.uuid4().hex, [column.name for column in _COLUMNS]
    rows = [
        {"id": f"{batch}-{n:06}", **dict(zip(names, map(_storable, astuple(event)), strict=True))}
        for n, event in enumerate(new)
    ]
    connection.execute(events.insert(), rows)
    now, at = min(event.at for event in new), events.c.at
    has_expired = (at < now - KEEP_EVENTS) | (events.c.action == Action.REPAIR.value)
    connection.execute(events.delete().where(at < now - KEEP_REPAIRS, has_expired))


def load_events(
    database: Database,
    identity: str | None = None,
    *,
    since: int = 0,
    actions: Sequence[str] = (),
    limit: int | None = None,
) -> list[Event]:
    """Newest first: one table's, or else every table's."""
    query = select(*_COLUMNS).where(events.c.at >= since).order_by(events.c.at.desc(), events.c.id.desc())
    if identity is not None:
        query = query.where(events.c.identity == identity)
    if actions:
        query = query.where(events.c.action.in_(list(map(str, actions))))
    rows = database.rows(query.limit(limit), newest=True)
    return [Event(**dict(zip(Event.__dataclass_fields__, row, strict=True))) for row in rows]


def _storable(value: object) -> object:
    """PostgreSQL refuses a NUL, and either database a lone surrogate."""
    if not isinstance(value, str):
        return value
    return value.replace("\0", r"\x00").encode(errors="backslashreplace").decode()
