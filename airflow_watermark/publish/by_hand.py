"""What people do to a range of a table: hold it for a backfill, or release it."""

import re
from collections.abc import Sequence
from datetime import tzinfo
from typing import NamedTuple

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.holds import Cause, HandRelease, Hold, Range, not_released, open_holds
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import EARLIEST, MINUTE, PLACEHOLDER_BEFORE, parse_instant, show_time
from airflow_watermark.publish.changes import Draft, Plan, change_state
from airflow_watermark.publish.events import Act
from airflow_watermark.publish.holds import begun, with_ended
from airflow_watermark.status.reader import StatusReader, supplied_by, takes_releases
from airflow_watermark.store.events import Action, parse_reason
from airflow_watermark.store.holds import BY_HAND
from airflow_watermark.store.homes import check_home_known
from airflow_watermark.store.state import write_value
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState

#: Releases by hand that are kept once they no longer matter, and that may matter at once.
_KEPT, _MOST = 50, 200
_DAG_ID = re.compile(r"[\w.-]{1,250}")


class BackfillResult(NamedTuple):
    table: str
    range: Range
    #: False for a repeat.
    changed: bool
    #: The table's open backfills afterwards.
    open: Sequence[Range]


class ReleaseResult(NamedTuple):
    table: str
    range: Range
    dag_id: str | None
    #: False for a repeat.
    changed: bool
    #: The open holds that it passes.
    holds: Sequence[Hold]


def begin_backfill(table: Table, start: object, end: object, *, reason: str | None = None) -> BackfillResult:
    def plan(state: TableState, now: int) -> Plan[BackfillResult]:
        loading, after = _parse_range("The backfill", start, end, state.settings.timezone), state.stored_holds
        # A repeat changes nothing, so the first attempt's rows still belong to it.
        if not any(each.range == loading and not each.inherited for each in open_holds(state.backfills)):
            after = begun(after, Hold(loading, began=state.mark(now)))
        return _backfill_plan(state, Action.BEGIN_BACKFILL, loading, after, Draft(state))

    return change_state(table, plan, reason=reason).result


def end_backfill(table: Table, start: object, end: object, *, reason: str | None = None) -> BackfillResult:
    def plan(state: TableState, now: int) -> Plan[BackfillResult]:
        loaded = _parse_range("The backfill", start, end, state.settings.timezone)
        # Only that very range: one that overlaps it is another load's.
        if not (same := [each for each in state.backfills if each.range == loaded]):
            others = ", ".join(map(str, _open_backfills(state.backfills)[:10]))
            fix = (
                f"Give the range exactly as it was begun: {others}."
                if others
                else "Begin it before the load."
            )
            raise ConfigurationError(f"It has no open backfill of {loaded}. {fix}")
        after = with_ended(state.stored_holds, open_holds(same), state.mark(now))
        return _backfill_plan(state, Action.END_BACKFILL, loaded, after, Draft(state).rest_on_head([loaded]))

    return change_state(table, plan, reason=reason).result


def release(
    table: Table, start: object, end: object, *, reason: str, dag_id: str | None = None, dry_run: bool = False
) -> ReleaseResult:
    """For every consumer, or for one Dag. The watermark does not move."""

    def plan(state: TableState, now: int) -> Plan[ReleaseResult]:
        why, dag = parse_reason(reason, required=True), _parse_dag_id(dag_id)
        _check_home_known(state)
        asked = _parse_range("The release", start, end, state.settings.timezone)
        if asked.end > now + MINUTE:
            raise ConfigurationError(f"{asked} is not over yet. Give a range that has passed.")
        boundaries = state.settings.boundaries
        whole = Range(boundaries.floor(asked.start), boundaries.ceil(asked.end))
        if state.settings.is_set_up and asked != whole:
            raise ConfigurationError(f"{asked} splits a partition. Give whole ones, such as {whole}.")
        if state.rollback or state.log.head is None:
            raise ConfigurationError(
                f"Nothing can be released, as {state.rollback or 'it has no snapshot yet'}."
            )
        if not takes_releases(status := StatusReader(table.ref, lambda: table).read()):
            raise ConfigurationError(f"No sensor would go, as {status.reason.rstrip('.')}. Mend that first.")
        earlier = [each for each in state.by_hand if each.dag_id in (None, dag)]
        passed = [hold for hold in not_released(state.holds, earlier) if hold.range.overlaps(*asked)]
        if not passed and asked.is_within(each.range for each in earlier):
            return Plan(ReleaseResult(state.name, asked, dag, False, ()))
        new = HandRelease(asked, state.mark(now), dag, why)
        draft = Draft(state).put(write_value(BY_HAND, [*_still_needed(state), new]))
        act = Act(Action.RELEASE, "; ".join(f"though {hold}" for hold in passed[:3]), asked, dag)
        # Its consumers will take the watermark's snapshot and tags, which a hold's rows came after.
        draft.rest_on_head([asked] if passed and dag is None else [])
        return Plan(ReleaseResult(state.name, asked, dag, True, passed), draft, act=act)

    return change_state(table, plan, dry_run=dry_run, reason=reason).result


def _parse_dag_id(dag_id: object) -> str | None:
    if dag_id is None:
        return None
    if not (isinstance(dag_id, str) and _DAG_ID.fullmatch(dag_id.strip())):
        raise ConfigurationError(
            f"{quote(dag_id)} is not a Dag's id. Name one Dag, or leave it out to release for every Dag."
        )
    return dag_id.strip()


def _still_needed(state: TableState) -> list[HandRelease]:
    def matters(each: HandRelease) -> bool:
        is_ahead = each.range.end > (state.current or EARLIEST)
        return is_ahead or any(hold.range.overlaps(*each.range) for hold in state.holds)

    kept = [*filter(matters, state.by_hand[:-_KEPT]), *state.by_hand[-_KEPT:]]
    if len(kept) >= _MOST:
        raise ConfigurationError(
            f"It has {_MOST} releases by hand, which is the limit. Reset the watermark instead."
        )
    return kept


def _parse_range(what: str, start: object, end: object, zone: tzinfo) -> Range:
    """Widened to whole minutes."""
    low = parse_instant(start, zone, what=f"{what}'s start")
    high = parse_instant(end, zone, what=f"{what}'s end")
    if low >= high:
        raise ConfigurationError(
            f"{what}'s start, {show_time(low)}, is not before its end, {show_time(high)}. "
            "Give the earlier time first. The end itself is not part of the range."
        )
    if low < PLACEHOLDER_BEFORE:
        raise ConfigurationError(
            f"{what}'s start, {show_time(low)}, is before 1971, where times are placeholders. "
            "Give a later one."
        )
    return Range(low - low % MINUTE, high + -high % MINUTE)


def _check_home_known(state: TableState) -> None:
    """A watermark that a writer keeps needs no settings."""
    table = state.table
    if not (supplied_by(table.ref) or table.catalog.own_reader(table.ref)):
        check_home_known(state.properties)


def _open_backfills(holds: Sequence[Hold]) -> list[Range]:
    return sorted({hold.range for hold in open_holds(holds, Cause.BACKFILL)})


def _backfill_plan(
    state: TableState, action: Action, asked: Range, after: list[Hold], draft: Draft
) -> Plan[BackfillResult]:
    _check_home_known(state)
    result = BackfillResult(state.name, asked, after != state.stored_holds, _open_backfills(after))
    return Plan(result, draft.put_holds(after) if result.changed else None, act=Act(action, range=asked))
