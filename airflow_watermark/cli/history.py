"""``history``: who did what to a table, when and why."""

import argparse
from typing import Any

from airflow_watermark._clock import now_millis
from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.times import iso, parse_duration, show_time
from airflow_watermark.store.events import Action, Event
from airflow_watermark.store.homes import identified
from airflow_watermark.store.table import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="database.table")
    parser.add_argument("--last", metavar="DURATION", help="only what is this recent, such as 7d")
    parser.add_argument(
        "--action",
        action="append",
        default=[],
        type=str.lower,
        choices=list(map(str, Action)),
        metavar="WORD",
        help=f"only this, one of {', '.join(Action)}; can be repeated",
    )
    parser.add_argument("--limit", type=int, default=200, metavar="N", help="the newest N (200)")
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.store.ledger.events import load_events

    if not 0 < args.limit <= 1_000_000:
        raise ConfigurationError(f"--limit is {args.limit}. Give a number from 1 to 1,000,000.")
    since = 0 if args.last is None else now_millis() - parse_duration(args.last, what="--last")
    lake = Lake(args)
    ref = lake.ref(args.table)
    identity, ledger = lake.session.call(ref, _identity), lake.session.ledger()
    assert ledger is not None
    found = load_events(ledger.database, identity, since=since, actions=args.action, limit=args.limit + 1)
    events = found[: args.limit][::-1]
    if len(found) > args.limit:
        output.note(f"Only the newest {args.limit:,} are shown. Raise --limit for more.")
    if args.json:
        output.print_json(list(map(_as_json, events)))
    elif events:
        rows = [(show_time(e.at), e.action, e.actor, _what(e) or None, e.reason or None) for e in events]
        output.print_table(("When", "Action", "Who", "What", "Why"), rows, wrap=("Who", "What"))
    else:
        such = " such" if args.action or args.last else ""
        output.say(f"The ledger {ledger.database.name} has no{such} events of {ref.table}.")
    return Exit.OK


def _identity(table: Table) -> str:
    with table.faults():
        return identified(table, table.load()).identity


def _what(event: Event) -> str:
    span = event.start is not None and event.end is not None and str(Range(event.start, event.end))
    parts = (span, event.dag_id and f"Dag {event.dag_id}", event.run_id and f"run {event.run_id}")
    return ", ".join(part for part in (*parts, event.detail) if part)


def _as_json(event: Event) -> dict[str, Any]:
    return {
        "table": event.table,
        "at": iso(event.at),
        "action": event.action,
        "actor": event.actor,
        "start": values.iso_or_none(event.start),
        "end": values.iso_or_none(event.end),
        "dag_id": event.dag_id,
        "run_id": event.run_id,
        "detail": event.detail,
        "reason": event.reason,
    }
