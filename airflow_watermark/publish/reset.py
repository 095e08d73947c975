"""Sets a watermark by hand, up or down."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.abilities import HistoryLog, our_tags
from airflow_watermark.model.holds import open_holds
from airflow_watermark.model.releases import WRITER, Basis, Release
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.status import State, watermark_at
from airflow_watermark.model.times import PLACEHOLDER_BEFORE, parse_instant, show_time
from airflow_watermark.publish.changes import Draft, Plan, change_state
from airflow_watermark.publish.events import Act
from airflow_watermark.status.foreign import ACCEPTED_ROLLBACK, unaccepted_rollback
from airflow_watermark.store.events import Action
from airflow_watermark.store.holds import BY_HAND, HOLD_KEYS, read_holds
from airflow_watermark.store.homes import MOVED
from airflow_watermark.store.state import (
    COLUMNS,
    FALLBACK,
    SUPPLIED,
    Published,
    StoredSources,
    is_state_key,
    read_columns,
    read_fallback,
    read_sources,
    read_supplied,
    write_published,
    write_releases,
    write_value,
)
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState
from airflow_watermark.store.tags import existing_tags

T = TypeVar("T")
logger = logging.getLogger(__name__)


def reset(table: Table, to: object, *, dry_run: bool = False, reason: str | None = None) -> PublishResult:
    """Set the watermark to the boundary at or before ``to``, or remove it if ``to`` is None.

    It works whatever state is stored, and drops the per-source state, but no hold.
    ``previous`` in the result is the stored value, trusted or not.
    """

    def plan(state: TableState, now: int) -> Plan[PublishResult]:
        settings, properties = state.settings, state.properties
        if settings.policy == WRITER and to is None and (undone := unaccepted_rollback(state)) is not None:
            outcome = f"the rollback is accepted, and the {settings.read_from} is trusted again"
            result = PublishResult(
                table=state.name, advanced=False, watermark=None, state=State.ADVANCING, reason=outcome
            )
            return Plan(
                result, Draft(state).put({ACCEPTED_ROLLBACK: str(undone)}), act=Act(Action.RESET, outcome)
            )
        if settings.policy == WRITER:
            raise ConfigurationError(
                f"Its watermark is read from the {settings.read_from}, so it cannot be reset here. "
                "Unset watermark.read-from first."
            )
        before, target = _salvage(lambda: state.published), None if to is None else _target(state, to, now)
        draft = Draft(state).drop(key for key in properties if is_state_key(key) and key != MOVED)
        releases = _salvage(lambda: list(state.releases)) or []
        if before and before.anchor and before.anchor.table_uuid != state.log.identity:
            releases = []  # Copied from another table, whose sequence numbers mean nothing here.
        if target is not None:
            releases.append(Release(target, state.anchor.position, now, Basis.RESET))
            draft.snapshot_id = state.anchor.snapshot_id
            draft.put(write_published(target, state.anchor, Basis.RESET, now))
        holds = {key: _salvage(partial(read_holds, properties, [key])) for key in HOLD_KEYS}
        standing = [hold for some in holds.values() for hold in some or ()]
        by_hand = [each for each in _salvage(lambda: state.by_hand) or () if each.range.end <= (target or 0)]
        draft.put_holds(standing).put(write_releases(releases) if releases else {})
        for key, value in (
            (COLUMNS, _salvage(lambda: {} if state.was_replaced else read_columns(properties)) or {}),
            (FALLBACK, _salvage(partial(read_fallback, properties))),  # After a rollback, auto learns afresh.
            (SUPPLIED, _salvage(partial(read_supplied, properties)) or None),
            (BY_HAND, by_hand or None),
            (ACCEPTED_ROLLBACK, state.log.last_undone() if isinstance(state.log, HistoryLog) else None),
        ):
            draft.put({} if value is None else write_value(key, value))
        draft.drop_tags = _untrue_tags(state, before, target)

        outcome = _reason(before, _salvage(partial(read_sources, properties)))
        if None in holds.values():
            outcome += (
                "; its record of holds was malformed and is dropped, so begin any unfinished backfill again"
            )
            logger.warning("%s: %s.", state.name, outcome)
        outcome += "".join(
            f"; an open {hold.cause} still holds {hold.range}" for hold in open_holds(standing)[:3]
        )
        watermark = None if target is None else watermark_at(target, state.anchor.snapshot_id)
        result = PublishResult(
            table=state.name,
            advanced=target is not None and (before is None or target > before.watermark),
            watermark=watermark,
            previous=watermark_at(before.watermark, before.snapshot_id or 0) if before else None,
            state=State.PAUSED if settings.paused else State.ADVANCING if watermark else State.WARMING_UP,
            reason=outcome,
        )
        was, is_now = (show_time(at) if at else "none" for at in (before and before.watermark, target))
        return Plan(result, draft, result.state, act=Act(Action.RESET, f"{was} -> {is_now}"))

    return change_state(table, plan, dry_run=dry_run, reason=reason).result


def _target(state: TableState, to: object, now: int) -> int:
    asked = parse_instant(to, state.settings.timezone, what="The new watermark")
    if asked > now:
        raise ConfigurationError(f"The new watermark {to!r} is in the future. Give a time that has passed.")
    if asked < PLACEHOLDER_BEFORE:
        raise ConfigurationError(
            f"The new watermark {to!r} is before 1971. To remove the watermark, reset to none."
        )
    if state.log.head is None:
        raise ConfigurationError(
            f"It has no snapshot to put the watermark {to!r} on. Write to it first, or reset to none."
        )
    return state.settings.boundaries.floor(asked)


def _untrue_tags(state: TableState, before: Published | None, target: int | None) -> list[str]:
    """Those above the new value, or on rows that a rollback may have taken away."""
    is_rolled_back, snapshots = before and state.rollback, our_tags(state.log)
    return [
        tag
        for boundary, tag in existing_tags(state).items()
        if target is None
        or boundary > target
        or (is_rolled_back and not state.log.descends_from(snapshots[tag], None))
    ]


def _reason(before: Published | None, sources: StoredSources | None) -> str:
    reason = "reset by hand" + (f" from {show_time(before.watermark)}" if before else "")
    if sources and sources.memory.sources:
        reason += (
            f"; it forgets the progress of {len(sources.memory.sources):,} sources, and one with no retained "
            "commit then holds the table only if it is in watermark.expected-sources"
        )
    return reason


def _salvage(read: Callable[[], T]) -> T | None:
    with suppress(MalformedStateError):
        return read()
    return None
