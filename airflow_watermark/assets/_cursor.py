"""A relay's place in time, kept in an Airflow Variable."""

from dataclasses import dataclass
from typing import Any

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import iso, parse_instant
from airflow_watermark.runtime.variables import load_state, save_state

CURSOR_PREFIX = "airflow_watermark.cursor."
_SKIPS_KEPT = 20


@dataclass(frozen=True, slots=True)
class Cursor:
    #: Where the first partition without a run begins.
    next: int
    #: The stretches that were passed over, oldest first. Only people read them.
    skipped: tuple[Any, ...] = ()

    def skip_to(self, time: int, reason: str) -> "Cursor":
        skip = {"from": iso(self.next), "to": iso(time), "reason": reason}
        return Cursor(time, (*self.skipped, skip)[-_SKIPS_KEPT:])


def load_cursor(dag_id: str) -> Cursor | None:
    key = CURSOR_PREFIX + dag_id
    if (state := load_state(key)) is None:
        return None
    try:
        position = parse_instant(state.get("next"), what='"next"')
    except ConfigurationError as error:
        raise MalformedStateError(f"Variable {key!r}: {error}") from None
    skipped = state.get("skipped")
    return Cursor(position, tuple(skipped) if isinstance(skipped, list) else ())


def save_cursor(dag_id: str, cursor: Cursor, table: TableRef) -> None:
    save_state(
        CURSOR_PREFIX + dag_id,
        {"next": iso(cursor.next), "skipped": list(cursor.skipped)},
        f"Where the next partition of Dag {dag_id} begins. Without it, the Dag starts over as if new.",
        table,
    )
