"""Loads, plans and commits a change to a table's state, and starts again if someone got in between."""

import logging
import random
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from airflow_watermark.core.model.results import PublishResult
from airflow_watermark.core.rules.backfills import open_ranges
from airflow_watermark.core.stored.ranges import read_backfills
from airflow_watermark.engine import tags
from airflow_watermark.engine.books import Books
from airflow_watermark.engine.homes import LEDGER, STORE
from airflow_watermark.engine.ports import Change, Conflict
from airflow_watermark.engine.resting import REST, note_of
from airflow_watermark.engine.table import Table
from airflow_watermark.engine.view import View, open_view
from airflow_watermark.exceptions import (
    ConfigurationError,
    MalformedStateError,
    UnavailableError,
    WatermarkError,
)

T = TypeVar("T")
logger = logging.getLogger(__name__)

_ATTEMPTS = 10


@dataclass(frozen=True)
class Plan(Generic[T]):
    result: T
    change: Change | None = None
    #: What to bring up to date in the ledger afterwards, and the documents to store with it.
    books: Books | None = None
    documents: Mapping[str, bytes | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Applied(Generic[T]):
    plan: Plan[T]
    #: The one that the plan was made on.
    view: View
    conflicts: int


def change_state(
    table: Table,
    plan: Callable[[View, int], Plan[T]],
    supplied: Mapping[str, str] | None = None,
    *,
    dry_run: bool = False,
    writable: bool = True,
) -> Applied[T]:
    """``plan`` is given the view and the time, which was taken before the load.

    Unless it has to be ``writable``, a dry run also serves a table that could not take the change.
    """
    conflicts, why = 0, ""
    for _ in range(_ATTEMPTS):
        now = table.clock()
        view = open_view(table, supplied)
        try:
            planned = plan(view, now)
        except MalformedStateError:
            if not _has_expired_since(view):
                raise
            conflicts, why = conflicts + 1, "its snapshots expired while they were read"
            continue
        if (change := planned.change) is None:
            return Applied(planned, view, conflicts)
        if writable:
            view.home.store.check_writable()
        if dry_run:
            return Applied(planned, view, conflicts)
        if view.home.kind == LEDGER and not change.leave:
            change = replace(change, properties={**change.properties, STORE: LEDGER})
            planned = replace(planned, change=change)
        try:
            view.home.store.commit(change, uuid.uuid4().hex)
            return Applied(planned, view, conflicts)
        except Conflict as conflict:
            conflicts, why = conflicts + 1, str(conflict)
            time.sleep(random.uniform(0, min(0.02 * 2**conflicts, 2)))
    raise UnavailableError(f"{conflicts} commits in a row lost to other writers, or went unanswered ({why}).")


def apply(
    table: Table,
    plan: Callable[[View, int], Plan[PublishResult]],
    supplied: Mapping[str, str] | None = None,
    *,
    dry_run: bool = False,
) -> PublishResult:
    """Change the watermark, then bring the ledger's memory up to date."""
    try:
        with table.faults():
            applied = change_state(table, plan, supplied, dry_run=dry_run, writable=not dry_run)
    except (ConfigurationError, MalformedStateError):
        if not dry_run:
            tags.remove_leftovers(table)
        raise
    view, planned = applied.view, applied.plan
    if not dry_run and (planned.change is None or view.home.kind == LEDGER):
        tags.remove_leftovers(table, view.log)
    after = planned.change.applied_to(view.properties) if planned.change else view.properties
    backfills = open_ranges(read_backfills(after)) if planned.books else ()
    ledger_id = None
    if not dry_run and planned.books:
        try:
            with table.faults():
                _remember(view, planned, after, may_rest=not backfills)
        except WatermarkError as error:
            logger.warning("Its counts in the ledger are not up to date. %s", error)
        ledger_id = view.home.ledger_id or view.recall.ask(lambda ledger: ledger.id(), None)
        if view.recall.fault:
            logger.warning("%s: nothing of this publish is remembered. %s", table.name, view.recall.fault)
    return replace(
        planned.result,
        publisher_key=view.log.identity,
        location=view.log.location,
        conflicts=applied.conflicts,
        home=view.home.kind,
        ledger_id=ledger_id,
        backfills=backfills,
    )


def _remember(view: View, planned: Plan[PublishResult], after: Mapping[str, str], *, may_rest: bool) -> None:
    assert planned.books is not None
    if not view.recall.is_available:
        return
    documents = dict(planned.documents)
    if may_rest and (rest := planned.result.rest):
        documents[REST] = note_of(view, planned.change, planned.result, rest)
    # If another publisher saved first, the next run makes up for it. But a lower value must show at once.
    if not planned.books.save(planned.result, after, documents) and planned.change:
        latest = open_view(view.table)
        result = replace(planned.result, watermark=latest.watermark)
        Books(latest, None, view.table.clock()).save(result, latest.properties, {})


def _has_expired_since(view: View) -> bool:
    """Whether a file may be missing only because its snapshot expired after the load."""
    retention = view.log.retention()
    return retention is not None and not view.table.load().can_read(retention.oldest.id)
