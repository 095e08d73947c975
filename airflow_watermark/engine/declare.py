"""Publishes the watermark of a table whose batch job says how far it has written."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from airflow_watermark.core.model.ranges import Range
from airflow_watermark.core.model.results import PublishResult
from airflow_watermark.core.model.status import State, watermark_at
from airflow_watermark.core.model.times import show_time, to_millis
from airflow_watermark.core.rules import declared, reasons
from airflow_watermark.core.stored import state
from airflow_watermark.core.stored.ranges import Declared, read_declared, write_declared
from airflow_watermark.core.stored.settings import as_properties
from airflow_watermark.engine import plans
from airflow_watermark.engine.books import Books
from airflow_watermark.engine.changes import Plan, apply
from airflow_watermark.engine.commits import Commits
from airflow_watermark.engine.summaries import Need
from airflow_watermark.engine.table import Table
from airflow_watermark.engine.view import View


def declare(
    table: Table,
    through: object,
    start: object = None,
    *,
    settings: Mapping[str, object] | None = None,
    run: Range | None = None,
) -> PublishResult:
    """Note that ``[start, through)`` is written, and publish as far as the intervals reach with no gap.

    ``run`` is the Dag run's interval, which gives a missing ``start`` if it ends at ``through``.
    """
    with table.faults():
        supplied = as_properties(settings) | {"watermark.mode": "declared"}

    def plan(view: View, now: int) -> Plan[PublishResult]:
        plans.check_mode(view, "declared")
        view = plans.with_settings(view, supplied)
        interval = declared.parse_interval(through, start, view.settings.timezone, now)
        if run and start is None and interval.end == run.end:
            interval = run
        view.check_not_future(now)
        if view.rollback and not view.was_replaced:  # A job may write its table anew in each run.
            return plans.rolled_back(view, now)
        intervals = declared.with_interval(_standing(view), interval)
        planned = _decide(view, intervals, interval, now)
        if not (planned.result.advanced or view.rollback):
            # A rerun has replaced rows behind the watermark, and its readers must get the new ones.
            old = view.watermark
            is_rerun = old is not None and interval.start < to_millis(old.time)
            change = plans.at_head(view, [interval] if is_rerun else [])
            at = watermark_at(to_millis(old.time), change.snapshot_id or 0) if old else None
            planned = Plan(replace(planned.result, watermark=at), change)
        stored = write_declared(Declared(intervals, view.anchor if view.log.head else None))
        planned = plans.also_storing(planned, view, stored)
        return replace(planned, books=Books(view, Commits(view, None, Need(), now), now))

    return apply(table, plan, supplied)


def _standing(view: View) -> list[Range]:
    """The stored intervals. A rollback may have taken the rows of any that are not yet published."""
    intervals, anchor = read_declared(view.properties)
    current = view.published.watermark if view.published else None
    if view.rollback:  # It was replaced, so only what has been declared since is there.
        return list(intervals) if anchor and view.recall.descends_from(anchor) else []
    if anchor and view.recall.descends_from(anchor) is False:
        intervals = declared.up_to(intervals, current)
    return declared.covering(intervals, current)


def _decide(view: View, intervals: Sequence[Range], interval: Range, now: int) -> Plan[PublishResult]:
    if view.settings.paused:
        return plans.held(view, State.PAUSED, reasons.PAUSED)
    if view.log.head is None:
        return plans.held(view, State.WARMING_UP, "the table has no snapshot yet")
    current, boundaries = view.published.watermark if view.published else None, view.settings.boundaries
    candidate = declared.reach(intervals, current, boundaries)
    reason = f"its job has declared {interval}"
    if boundaries.floor(interval.end) != interval.end:
        reason += (
            f", and a partition ends only at {show_time(boundaries.after(interval.end))} "
            "(watermark.granularity and watermark.timezone)"
        )
    waiting = declared.why_waiting(intervals, candidate)
    if candidate is not None and (current is None or candidate > current or view.rollback):
        return plans.advanced(view, candidate, state.Basis.DECLARED, waiting or reason, now)
    if view.rollback:
        return plans.rolled_back(view, now)
    if waiting:
        return plans.held(view, State.HELD, waiting)
    return plans.held(view, State.WARMING_UP if current is None else State.ADVANCING, reason)
