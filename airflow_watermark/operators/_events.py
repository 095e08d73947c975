"""Lets a publishing task's outlets have an event only when a watermark has advanced."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, AssetAlias

from airflow_watermark.assets._asset import SCHEME, published_asset
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.text import describe_error
from airflow_watermark.model.times import to_millis
from airflow_watermark.runtime.compat import AssetRef
from airflow_watermark.runtime.variables import load_state, save_state
from airflow_watermark.status.readiness import watermark_entry

if TYPE_CHECKING:
    from airflow_watermark.operators._base import TableOperator

OWED_PREFIX = "airflow_watermark.outlets."


def announce(
    task: TableOperator,
    context: Mapping[str, Any],
    results: Sequence[tuple[TableRef, PublishResult]],
    *,
    failing: bool = False,
) -> None:
    """Airflow sends an event to every outlet of a task that succeeds, so this removes those with no news."""
    if not task.outlets:
        return
    due = _settle(task, context, [result for _, result in results], failing)
    news = {
        ref: watermark_entry(result.table, result.watermark)
        for ref, result in results
        if result.table in due and result.watermark
    }
    if not failing:
        events = context.get("outlet_events")
        task.outlets = [outlet for outlet in task.outlets if _address(outlet, news, events)]


def _address(outlet: object, news: Mapping[TableRef, dict[str, Any]], events: Any) -> bool:
    """Attach the news that concerns an outlet, and say whether the task keeps it."""
    if isinstance(outlet, AssetAlias):
        for ref, entry in news.items() if events is not None else ():
            events[outlet].add(published_asset(ref), extra=entry)
        return True  # An alias has only the events that are added to it.
    if not isinstance(outlet, Asset | AssetRef):
        return True  # Only for lineage.
    extra: dict[str, Any] = {"tables": list(news.values())} if news else {}
    if isinstance(outlet, Asset) and outlet.uri.startswith(SCHEME):
        # One with a watcher matches no table: that has its own events, and these would double them.
        name = None if outlet.name == outlet.uri else outlet.name
        extra = next(
            (entry for ref, entry in news.items() if published_asset(ref, name).uri == outlet.uri), {}
        )
    if extra and events is not None:
        events[outlet].extra.update(extra)
    return bool(extra)


def _settle(
    task: TableOperator, context: Mapping[str, Any], results: Sequence[PublishResult], failing: bool
) -> set[str]:
    """The tables that are due an event. A failing task has none, so it leaves them to its next success.

    So does one whose advance has passed into a hold.
    """
    due = {result.table for result in results if result.advanced}
    held = _held(results, {})
    identity = [task.dag_id, task.task_id, getattr(context.get("ti"), "map_index", -1)]
    key = OWED_PREFIX + hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()[:20]
    try:
        stored = load_state(key) or {}
        owed, since = set(stored.get("tables", ())), stored.get("held", {})
        due, held = due | owed, _held(results, since)
        left = due if failing else due & held.keys()
        if (left, held) != (owed, since):
            description = f"Tables whose advance {task.dag_id}.{task.task_id} has yet to announce."
            save_state(key, {"tables": sorted(left), **({"held": held} if held else {})}, description)
    except Exception as error:
        task.log.warning("Asset events are not carried over from failed runs: %s", describe_error(error))
    return due - held.keys()


def _held(results: Sequence[PublishResult], since: Mapping[str, int]) -> dict[str, int]:
    """The tables whose unannounced advance overlaps a hold, each with where that advance began."""
    held = {}
    for result in results:
        if result.watermark and (result.advanced or result.table in since):
            end = to_millis(result.watermark.time)
            start = since.get(result.table, to_millis(result.previous.time) if result.previous else end - 1)
            if any(each.overlaps(start, end) for each in result.held):
                held[result.table] = start
    return held
