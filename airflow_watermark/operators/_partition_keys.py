"""Gives a publishing task's outlets one event for each finalized partition, with Airflow's partition key."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from airflow import sdk

from airflow_watermark.assets._asset import SCHEME, published_asset
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, WatermarkError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.status import Status
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import DAY, to_millis, to_plain_datetime
from airflow_watermark.runtime.connections import Sessions
from airflow_watermark.runtime.variables import load_state, save_state
from airflow_watermark.status.readiness import WaitTarget, watermark_entry, why_not_ready

if TYPE_CHECKING:
    from airflow_watermark.operators._base import TableOperator

CURSOR_PREFIX = "airflow_watermark.keys."
#: What Airflow's temporal mappers read by default.
KEY_FORMAT = "%Y-%m-%dT%H:%M:%S"
#: For one outlet in one run, as Airflow registers them all in one request. The next run sends the rest.
MOST_KEYS = 200


def check_outlets(task: TableOperator, *, one_table: bool) -> None:
    lead = f"Task {task.task_id!r} has partition_keys=True"
    if not hasattr(sdk, "RollupMapper"):
        raise ConfigurationError(f"{lead}, which needs Airflow 3.3. Upgrade it, or use run_per_partition.")
    if not task.outlets:
        raise ConfigurationError(
            f"{lead}, but no outlets. Pass outlets=[watermark_asset(table, watch=False)]."
        )
    for outlet in task.outlets:
        if not isinstance(outlet, sdk.Asset) or (
            "watch=false" not in outlet.uri if outlet.uri.startswith(SCHEME) else not one_table
        ):
            raise ConfigurationError(
                f"{lead}, but its outlet {getattr(outlet, 'name', outlet)!r} does not stand for one table's "
                "partitions. Use watermark_asset(table, watch=False)."
            )


def announce_partitions(
    task: TableOperator,
    context: Mapping[str, Any],
    results: Sequence[tuple[TableRef, PublishResult]],
    *,
    failing: bool,
) -> None:
    """Each outlet's cursor is in a Variable, so that it does not matter which run or publisher advanced."""
    identity = [task.dag_id, task.task_id, getattr(context.get("ti"), "map_index", -1)]
    key = CURSOR_PREFIX + hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()[:20]
    stored = _load_cursors(key)
    cursors, sessions, kept = dict(stored), Sessions(), []
    for outlet in task.outlets:
        if (found := next((pair for pair in results if _serves(outlet, pair[0])), None)) is None:
            task.log.warning("Outlet %r has no partition keys: its table was not published.", outlet.name)
            continue
        ref, result = found
        try:
            status = sessions[ref].status(ref)
        except WatermarkError as error:
            task.log.warning("Its partition keys wait for the next run. %s", error)
            continue
        if status.watermark is None or status.boundaries is None:
            continue
        boundaries, through = status.boundaries, to_millis(status.watermark.time)
        # After a reset to below the cursor, the partitions in between are sent again.
        start = min(cursors.get(outlet.uri) or _first_start(boundaries, through, result), through)
        # Airflow sends no events for a task that fails.
        due = [] if failing else list(islice(_finalized(status, boundaries, start), MOST_KEYS))
        cursors[outlet.uri] = due[-1][1] if due else start
        if due:
            event = context["outlet_events"][outlet]
            event.extra.update(watermark_entry(status.table, status.watermark))
            event.add_partitions([_key(begin, boundaries) for begin, _ in due])
            kept.append(outlet)
    if cursors != stored:
        save_state(
            key, {"through": cursors}, f"How far {task.dag_id}.{task.task_id} has sent partition keys."
        )
    if not failing:
        task.outlets = kept  # Airflow would send the others an event with no key.


def _serves(outlet: sdk.Asset, ref: TableRef) -> bool:
    name = None if outlet.name == outlet.uri else outlet.name
    return not outlet.uri.startswith(SCHEME) or published_asset(ref, name).uri == outlet.uri


def _first_start(boundaries: Boundaries, through: int, result: PublishResult) -> int:
    """The start of a day, as a rollup waits for every one of its keys."""
    previous = to_millis(result.previous.time) if result.previous else through
    return Boundaries(DAY, boundaries.zone).floor(min(previous, through - 1))


def _finalized(status: Status, boundaries: Boundaries, cursor: int) -> Iterator[tuple[int, int]]:
    """The partitions from the cursor on, for as long as a sensor would release them."""
    start = boundaries.floor(cursor)
    if status.valid_from is not None:
        start = max(start, boundaries.ceil(status.valid_from))
    while why_not_ready([status], WaitTarget(end := boundaries.after(start), start)) is None:
        yield start, end
        start = end


def _key(start: int, boundaries: Boundaries) -> str:
    return to_plain_datetime(start).astimezone(boundaries.zone).strftime(KEY_FORMAT)


def _load_cursors(key: str) -> dict[str, int]:
    cursors = (load_state(key) or {"through": {}}).get("through")
    if not isinstance(cursors, dict) or not all(isinstance(time, int) for time in cursors.values()):
        raise MalformedStateError(
            f"Variable {key!r} does not hold a time for each outlet. Delete it, and keys are sent again from "
            "the start of the newest finalized day."
        )
    return cursors
