"""Who read a partition, what it was built from, and who did what to its table, for one viewer."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.receipts import Link, Receipt, Repair
from airflow_watermark.model.tables import ref_from_dict, ref_id
from airflow_watermark.store.events import Action, Event
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.events import load_events
from airflow_watermark.store.ledger.receipts import load_links, load_receipts
from airflow_watermark.store.ledger.repairs import load_repairs
from airflow_watermark.ui._access import Sight

MOST_LINES = 100


class PartitionRuns(NamedTuple):
    """Of one partition."""

    receipts: Sequence[Receipt] = ()
    links: Sequence[Link] = ()
    #: Those of the Dags that either names.
    repairs: Sequence[Repair] = ()


def load_runs(database: Database, identity: str, span: Range, now: int) -> PartitionRuns:
    receipts = [each for each in load_receipts(database, identity, span) if each.is_current]
    links = load_links(database, identity, span, now)
    shown = [*receipts, *(link.receipt for _, link in islice(_walk(links), MOST_LINES))]
    repairs = load_repairs(database, dag_ids=sorted({each.dag_id for each in shown})) if shown else []
    return PartitionRuns(receipts, links, repairs)


def load_history(database: Database, identity: str) -> list[Event]:
    """Newest first. Repairs are many, and must not crowd out what people did."""
    groups = [Action.REPAIR], [action for action in Action if action is not Action.REPAIR]
    found = (e for some in groups for e in load_events(database, identity, actions=some, limit=MOST_LINES))
    return sorted(found, key=lambda event: -event.at)


class ReceiptLine(NamedTuple):
    """One run's reading of one range. What the viewer may not see of it is None."""

    #: 0 for what the opened partition's own run read, 1 for what that was built from, and so on.
    level: int
    #: "unchanged", "changed", "stale" (it was built from something that changed), or "partial".
    state: str
    #: "due", "running", "not asked for", "out of time" or "failed". None while nothing calls for one.
    repair: str | None
    #: The receipt, once for what it says of its table, and once for what it says of its run.
    read: Receipt | None
    run: Receipt | None
    #: Of that table's page.
    table_id: str | None
    repairs: Sequence[Repair]


def readers(runs: PartitionRuns, sight: Sight, now: int) -> list[ReceiptLine]:
    seen = (each for each in runs.receipts if sight.sees_runs_of(each.dag_id))
    return [_line(0, each, runs, sight, now) for each in islice(seen, MOST_LINES)]


def inputs(runs: PartitionRuns, sight: Sight, now: int) -> list[ReceiptLine]:
    """Each is followed by those of its own inputs that make it stale or partial."""
    return [_line(n, link.receipt, runs, sight, now) for n, link in islice(_walk(runs.links), MOST_LINES)]


def _walk(links: Sequence[Link], level: int = 0) -> Iterator[tuple[int, Link]]:
    for link in sorted(links, key=lambda link: _state(link.receipt) == "unchanged"):
        if _state(link.receipt) != "unchanged":
            yield level, link
            yield from _walk(link.inputs, level + 1)
        elif level == 0:
            yield level, link


def _state(receipt: Receipt) -> str:
    if receipt.partial:
        return "partial"
    return "changed" if receipt.outdated_at else "stale" if receipt.read_stale else "unchanged"


def _line(level: int, receipt: Receipt, runs: PartitionRuns, sight: Sight, now: int) -> ReceiptLine:
    repairs = [each for each in runs.repairs if (each.dag_id, each.run_id) == receipt.run]
    sees_run, table_id = sight.sees_runs_of(receipt.dag_id), sight.table_ids.get(receipt.identity or "")
    with suppress(ValueError, WatermarkError):
        table_id = table_id or sight.table_ids.get(ref_id(ref_from_dict(json.loads(receipt.ref))))
    return ReceiptLine(
        level,
        _state(receipt),
        _repair(receipt, repairs, now),
        receipt if table_id or sees_run else None,
        receipt if sees_run else None,
        table_id,
        [each._replace(reason=sight.conceal(each.reason)) for each in repairs if sees_run],
    )


def _repair(receipt: Receipt, repairs: Sequence[Repair], now: int) -> str | None:
    if _state(receipt) == "unchanged":
        return None
    if repairs and repairs[-1].is_open and repairs[-1].number > receipt.repairs:
        return "running"
    if receipt.may_be_repaired(now):
        return "due"
    return "failed" if receipt.failure else "out of time" if receipt.repair_until else "not asked for"


def visible_events(events: Sequence[Event], sight: Sight) -> list[Event]:
    """Without those that concern a Dag, or a run, which the viewer may not see."""
    return [
        replace(e, actor=sight.actor(e.actor), detail=sight.conceal(e.detail), reason=sight.conceal(e.reason))
        for e in events
        if e.dag_id is None or (sight.sees_runs_of if e.run_id else sight.sees_dag)(e.dag_id)
    ]
