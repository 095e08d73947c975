"""Sets a watermark by hand, up or down."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from airflow_watermark.core.model.results import PublishResult
from airflow_watermark.core.model.status import State, watermark_at
from airflow_watermark.core.model.times import parse_instant, show_time
from airflow_watermark.core.rules.backfills import open_ranges
from airflow_watermark.core.rules.clocks import PLACEHOLDER_BEFORE
from airflow_watermark.core.stored import state
from airflow_watermark.core.stored.ranges import write_backfills
from airflow_watermark.engine.books import Books
from airflow_watermark.engine.changes import Plan, apply
from airflow_watermark.engine.homes import MOVED
from airflow_watermark.engine.ports import Change
from airflow_watermark.engine.table import Table
from airflow_watermark.engine.tags import existing_tags
from airflow_watermark.engine.view import View
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError

T = TypeVar("T")
logger = logging.getLogger(__name__)


def reset(table: Table, to: object, *, dry_run: bool = False) -> PublishResult:
    """Set the watermark to the boundary at or before ``to``, or remove it if ``to`` is None.

    It works whatever state is stored, and drops the per-source state, but not the backfills.
    ``previous`` in the result is the stored value, trusted or not.
    """

    def plan(view: View, now: int) -> Plan[PublishResult]:
        settings, head = view.settings, view.log.head
        if settings.read_from:
            raise ConfigurationError(
                f"Its watermark is read from the {settings.read_from}, so it cannot be reset here. "
                "Unset watermark.read-from first."
            )
        before = _salvage(lambda: view.published)
        pins = _salvage(lambda: {} if view.was_replaced else state.read_columns(view.properties))
        properties = state.write_columns(pins or {})
        releases = _salvage(lambda: list(view.releases)) or []
        if before and before.anchor and before.anchor.table_uuid != view.log.identity:
            releases = []  # Copied from another table, whose sequence numbers mean nothing here.
        target = watermark = None
        if to is not None:
            asked = parse_instant(to, settings.timezone, what="The new watermark")
            if asked > now:
                raise ConfigurationError(
                    f"The new watermark {to!r} is in the future. Give a time that has passed."
                )
            if asked < PLACEHOLDER_BEFORE:
                raise ConfigurationError(
                    f"The new watermark {to!r} is before 1971. To remove the watermark, reset to none."
                )
            if head is None:
                raise ConfigurationError(
                    f"It has no snapshot to put the watermark {to!r} on. Write to it first, or reset to none."
                )
            target, anchor = settings.boundaries.floor(asked), view.anchor
            watermark = watermark_at(target, head.id)
            releases.append(state.Release(target, anchor.position, now, state.Basis.RESET))
            properties |= state.write_published(target, anchor, state.Basis.RESET, now)
        if releases:
            properties |= state.write_releases(releases)
        if backfills := _salvage(lambda: view.backfills):
            properties |= write_backfills(backfills)
        if handover := _salvage(lambda: state.read_handover(view.properties)):
            properties |= state.write_handover(handover)  # After a rollback, auto learns afresh.
        reason = _reason(before, _salvage(lambda: state.read_sources(view.properties)))
        if backfills is None:
            reason += (
                "; its record of backfills was malformed and is dropped, so begin any unfinished one again"
            )
            logger.warning("%s: %s.", view.name, reason)
        elif held := open_ranges(backfills):
            reason += f"; an open backfill still holds {', '.join(map(str, held))}"

        result = PublishResult(
            table=view.name,
            advanced=target is not None and (before is None or target > before.watermark),
            watermark=watermark,
            previous=watermark_at(before.watermark, before.snapshot_id or 0) if before else None,
            state=State.PAUSED if settings.paused else State.ADVANCING if watermark else State.WARMING_UP,
            reason=reason,
        )
        # Tags above the new value, or on rows that a rollback took away, would claim too much.
        lost = before.snapshot_id if before and view.rollback else None
        tags = view.log.tags()
        stale = [
            tag
            for boundary, tag in existing_tags(view).items()
            if target is None
            or boundary > target
            or tags[tag] == lost
            or view.log.descends_from(tags[tag], None) is False
        ]
        change = Change(
            snapshot_id=head.id if head else None,
            properties=properties,
            drop_properties=[key for key in view.properties if state.is_state_key(key) and key != MOVED],
            drop_tags=stale,
        )
        return Plan(result, change, Books(view, None, now))

    return apply(table, plan, dry_run=dry_run)


def _reason(before: state.Published | None, sources: state.StoredSources | None) -> str:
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
