"""Puts a change on record, once it has been made."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.text import masked
from airflow_watermark.store.events import Action, Event, current_actor
from airflow_watermark.store.homes import PAUSED, STORE, is_paused
from airflow_watermark.store.settings import PREFIX, SETTINGS
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState

logger = logging.getLogger(__name__)

_OUTSIDE = "found in its properties; it was changed with another tool, or without this ledger"


class Act(NamedTuple):
    """An event, without the table, the time, who did it and why."""

    action: Action
    detail: str = ""
    range: Range | None = None
    dag_id: str | None = None


def tracked(properties: Mapping[str, str]) -> dict[str, str]:
    """The settings that a table's owner may also change with SQL. A move changes the store."""
    return {key: value for key, value in properties.items() if key in SETTINGS and key != STORE}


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
    if acts:
        _add(table, identity, acts, reason, table.clock(), current_actor())


def record_outside_changes(before: TableState, found_at: int) -> None:
    """What was done to its settings since the ledger last saw them."""
    if (seen := before.cache.memory.settings) is None:
        return
    with suppress(ConfigurationError):  # A value of paused that means nothing.
        if acts := list(settings_changed(seen, tracked(before.properties))):
            _add(before.table, before.log.identity, acts, _OUTSIDE, found_at, "unknown")


def _add(table: Table, identity: str, acts: Sequence[Act], reason: str, at: int, actor: str) -> None:
    """The change stands if the ledger is down."""
    events = [
        Event(
            identity=identity,
            table=table.name,
            at=at,
            actor=actor,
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
        if ledger := table.ledger():
            ledger.add_events(events)
    except WatermarkError as error:
        done = ", ".join(act.action for act in acts)
        logger.warning("%s: the change (%s) was made, but is not in its history: %s", table.name, done, error)
