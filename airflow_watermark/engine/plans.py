"""The plans that computing, propagating and resetting a watermark have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from airflow_watermark.core.model.ranges import Range
from airflow_watermark.core.model.results import PublishResult
from airflow_watermark.core.model.status import State, watermark_at
from airflow_watermark.core.stored import state
from airflow_watermark.core.stored.settings import missing_settings
from airflow_watermark.engine import tags
from airflow_watermark.engine.books import Books
from airflow_watermark.engine.changes import Plan
from airflow_watermark.engine.homes import LEDGER, STORE
from airflow_watermark.engine.ports import Change
from airflow_watermark.engine.unreadable import unreadable_limit
from airflow_watermark.engine.view import View
from airflow_watermark.exceptions import ConfigurationError


def with_settings(view: View, supplied: Mapping[str, str]) -> View:
    """The view with those of a Dag's settings that the table lacks."""
    view = view.supplying(missing_settings(view.properties, supplied))
    tags.check_possible(view)
    return view


def check_mode(view: View, mode: str) -> None:
    """Before a watermark is propagated or declared. A table with no rule of its own takes that mode."""
    computed = view.settings.event_time_column or "watermark.mode" in view.properties
    if view.settings.read_from or (view.settings.mode == "computed" and computed):
        raise ConfigurationError(
            f"Its watermark is computed or read from another system, so it cannot also be {mode}. "
            f"Set watermark.mode to {mode!r}, and unset watermark.read-from."
        )


def held(view: View, why: State, reason: str) -> Plan[PublishResult]:
    """No advance. Settings are stored all the same, where that is free or they could otherwise be lost."""
    watermark = view.watermark
    result = PublishResult(
        table=view.name, advanced=False, watermark=watermark, previous=watermark, state=why, reason=reason
    )
    # A publisher with looser settings would always advance first, so these would never be stored.
    outrun = bool(view.supplied) and view.published is not None
    unlisted = view.home.kind == LEDGER and bool(view.supplied or STORE not in view.home.store.properties)
    return Plan(result, in_place(view) if outrun or unlisted else None)


def in_place(view: View) -> Change | None:
    """A change that leaves the watermark where it is. None where it could not be made conditional."""
    return unmoved(view) if view.log.head or view.home.kind == LEDGER else None


def unmoved(view: View) -> Change:
    """The same, for what must be stored even in a table with no snapshot."""
    head = view.log.head
    at = view.watermark.snapshot_id if view.watermark else head.id if head else None
    return Change(snapshot_id=at, properties={**view.supplied, state.VERSION: str(state.FORMAT_VERSION)})


def at_head(view: View, loaded: Sequence[Range]) -> Change:
    """Keeps the watermark's value. Its snapshot and tags move to the head, which has the rows ``loaded``."""
    change, published = unmoved(view), view.published
    if published is None or view.watermark is None or not loaded:
        return change
    at = published.published_at or view.anchor.position.committed_at
    moved = state.write_published(published.watermark, view.anchor, published.basis, at)
    return Change(
        snapshot_id=view.anchor.snapshot_id,
        properties={**change.properties, **moved},
        tags=dict.fromkeys(tags.after(view, min(loaded).start), view.settings.tag_retention),
    )


def left_alone(view: View, reason: str) -> Plan[PublishResult]:
    return Plan(replace(held(view, State.HELD, f"left alone, as {reason}").result, skipped=True))


def rolled_back(view: View, now: int) -> Plan[PublishResult]:
    """Hold, and note the rollback: once its snapshots expire nothing else would prove it."""
    published, head = view.published, view.log.head
    assert published is not None and view.rollback is not None
    change = None
    if not published.seen_rolled_back and (head or view.home.kind == LEDGER):
        noted = {state.ROLLED_BACK: str(published.snapshot_id)}
        # Other columns may have the ids of a replaced table's.
        pins = state.pieces(view.properties, state.COLUMNS) if view.was_replaced else []
        change = Change(snapshot_id=head.id if head else None, properties=noted, drop_properties=pins)
    return Plan(held(view, State.ROLLED_BACK, view.rollback).result, change, Books(view, None, now))


def advanced(view: View, watermark: int, basis: state.Basis, reason: str, now: int) -> Plan[PublishResult]:
    """Publish ``watermark`` at the table's head, or as much of it as queries can read."""
    if view.home.kind != LEDGER and (dispute := view.log.clock_dispute(view.table.clock())):
        return held(view, State.HELD, dispute)
    previous = view.published.watermark if view.published else None
    if (limit := unreadable_limit(view, now)) and (limit.boundary is None or limit.boundary < watermark):
        if limit.boundary is None or (previous is not None and limit.boundary <= previous):
            return held(view, State.HELD, limit.reason)
        watermark, reason = limit.boundary, limit.reason
    anchor = view.anchor
    releases = [*view.releases, state.Release(watermark, anchor.position, now, basis)]
    change = Change(
        snapshot_id=anchor.snapshot_id,
        properties={
            **view.supplied,
            **state.write_published(watermark, anchor, basis, now),
            **state.write_releases(releases),
        },
        drop_properties=[
            *state.pieces(view.properties, state.RELEASES),
            *state.pieces(view.properties, state.ROLLED_BACK),
        ],
        tags=dict.fromkeys(tags.new_tags(view, previous, watermark), view.settings.tag_retention),
    )
    result = PublishResult(
        table=view.name,
        advanced=True,
        watermark=watermark_at(watermark, anchor.snapshot_id),
        previous=view.watermark,
        state=State.IDLE if basis is state.Basis.IDLE else State.ADVANCING,
        reason=reason,
    )
    return Plan(result, change)


def also_storing(plan: Plan[PublishResult], view: View, properties: Mapping[str, str]) -> Plan[PublishResult]:
    """The plan, with more state in the same commit. Left-over pieces of those values are dropped."""
    if (change := plan.change or in_place(view)) is None:
        return plan
    pieces = [piece for key in properties for piece in state.pieces(view.properties, key)]
    return replace(
        plan,
        change=replace(
            change,
            properties={**change.properties, **properties},
            drop_properties=[*change.drop_properties, *pieces],
        ),
    )
