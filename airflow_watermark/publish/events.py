"""Puts a change on record, once it has been made."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.text import masked
from airflow_watermark.store.events import Action, Event
from airflow_watermark.store.homes import PAUSED, is_paused
from airflow_watermark.store.settings import PREFIX, SETTINGS
from airflow_watermark.store.table import Table

logger = logging.getLogger(__name__)


class Act(NamedTuple):
    """An event, without the table, the time, who did it and why."""

    action: Action
    detail: str = ""
    range: Range | None = None
    dag_id: str | None = None


def settings_changed(before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Act]:
    """Only known settings, as any other property may hold a secret."""
    changes = [
        f"{key.removeprefix(PREFIX)}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}"
        for key in SETTINGS
        if key != PAUSED and before.get(key) != after.get(key)
    ]
    if changes:
        yield Act(Action.SETTINGS, masked("; ".join(changes)))
    if before.get(PAUSED) != after.get(PAUSED):
        yield Act(Action.PAUSE if is_paused(after) else Action.RESUME)


def record(table: Table, identity: str, acts: Sequence[Act], reason: str) -> None:
    """The change stands if the ledger is down, so the log gets what the ledger could not."""
    now = table.clock()
    events = [
        Event(
            identity=identity,
            table=table.name,
            at=now,
            action=act.action,
            start=act.range.start if act.range else None,
            end=act.range.end if act.range else None,
            dag_id=act.dag_id,
            detail=act.detail,
            reason=reason,
        )
        for act in acts
    ]
    try:
        if events and (ledger := table.ledger()):
            ledger.add_events(events)
    except WatermarkError as error:
        done = ", ".join(act.action for act in acts)
        logger.warning("%s: the change (%s) was made, but is not in its history: %s", table.name, done, error)
