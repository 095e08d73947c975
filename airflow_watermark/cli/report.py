"""``report``: rows, lateness and waits over a range of dates, from the ledger alone."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from difflib import get_close_matches

from airflow_watermark._clock import now_millis
from airflow_watermark.cli import _report_output
from airflow_watermark.cli.connect import add_ledger_argument, find_ledger, resolve_paths
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError
from airflow_watermark.model.outlook import OUTLOOK, Outlook, decode_outlook
from airflow_watermark.model.tables import namespace_of, plain_name
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import parse_instant, parse_zone, show_time
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.runtime.session import bound_ledger
from airflow_watermark.status.scoring import DAYS, GoalVerdict, default_window, score
from airflow_watermark.store import setting_values
from airflow_watermark.store.contract import Listing
from airflow_watermark.store.ledger.receipts import load_consumers
from airflow_watermark.store.ledger.sql import SqlLedger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables", nargs="*", metavar="TABLE", help="by default, all; named ones also show consumers' goals"
    )
    parser.add_argument("--namespace", metavar="NAME", help="the tables of a namespace, or Delta directory")
    parser.add_argument(
        "--since", metavar="DATE", help=f"the range's start; by default, that of the last {DAYS} days, in UTC"
    )
    parser.add_argument("--until", metavar="DATE", help="its end, which is not included; by default, now")
    parser.add_argument("--timezone", metavar="ZONE", default="UTC", help="the zone of those two dates")
    parser.add_argument(
        "--completeness", metavar="SHARE", help="judge by this goal, such as 99.9%%, and not by each table's"
    )
    parser.add_argument("--csv", action="store_true", help="print the result as CSV")
    add_ledger_argument(parser)


def run(args: argparse.Namespace) -> int:
    if args.csv and args.json:
        raise ConfigurationError("--csv cannot go with --json. Keep one.")
    if args.tables and args.namespace is not None:
        raise ConfigurationError("Name tables or give --namespace, not both.")
    resolve_paths(args)
    start, end = _range(args)
    goal = None if args.completeness is None else setting_values.goal(args.completeness, "--completeness")
    ledger = bound_ledger(
        find_ledger(args.ledger, has_airflow=not args.ledger), None if args.ledger else BindingStore()
    )
    assert ledger is not None
    listings = _chosen(ledger, args.tables, args.namespace)
    records = ledger.partitions_of([listing.identity for listing in listings], start, end)
    overrides = ledger.overrides()
    outlooks = ledger.documents(OUTLOOK, [listing.identity for listing in listings] if args.tables else [])
    lines = [
        _report_output.Line(
            listing,
            score(records[listing.identity], listing.watermark, goal, overrides.get(listing.identity, ())),
            start,
            end,
            outlook.goals if (outlook := decode_outlook(outlooks.get(listing.identity))) else (),
            _consumers(ledger, listing, outlook) if outlook else {},
        )
        for listing in listings
    ]
    show = (
        _report_output.as_json
        if args.json
        else _report_output.as_csv
        if args.csv
        else _report_output.as_table
    )
    show(lines)
    verdicts = {line.score.verdict for line in lines}
    return (
        Exit.NO
        if GoalVerdict.MISSED in verdicts
        else Exit.UNKNOWN
        if GoalVerdict.UNKNOWN in verdicts
        else Exit.OK
    )


def _consumers(ledger: SqlLedger, listing: Listing, outlook: Outlook) -> dict[float, list[str]]:
    """Dags, by the goal that serves them."""
    found: dict[float, list[str]] = {}
    for dag_id, goal in load_consumers(ledger.database, listing.identity):
        if serving := outlook.for_goal(goal or outlook.goal):
            found.setdefault(serving.goal, []).append(dag_id)
    return found


def _range(args: argparse.Namespace) -> tuple[int, int]:
    zone = parse_zone(args.timezone, what="--timezone")
    end = now_millis() if args.until is None else parse_instant(args.until, zone, what="--until")
    start = (
        default_window(end - 1).start
        if args.since is None
        else parse_instant(args.since, zone, what="--since")
    )
    if start >= end:
        limit = "now" if args.until is None else f"--until ({show_time(end)}), which is not included"
        raise ConfigurationError(
            f"--since ({show_time(start)}) is not before {limit}. Give an earlier start."
        )
    return start, end


def _chosen(ledger: SqlLedger, names: Sequence[str], namespace: str | None) -> list[Listing]:
    listings, where = sorted(ledger.listings(), key=_order), f"The ledger {ledger.database.name}"
    if not listings:
        raise ConfigurationError(f"{where} has no tables. Publish one first, or name another with --ledger.")
    if namespace is not None:
        _check_known(
            [namespace], {namespace_of(listing.name) for listing in listings}, f"{where} has no namespace"
        )
        return [listing for listing in listings if namespace_of(listing.name) == plain_name(namespace)]
    _check_known(names, {plain_name(listing.name) for listing in listings}, f"{where} has no table")
    wanted = set(map(plain_name, names))
    return [listing for listing in listings if not names or plain_name(listing.name) in wanted]


def _check_known(names: Sequence[str], known: set[str], problem: str) -> None:
    for name in names:
        if plain_name(name) not in known:
            near = get_close_matches(plain_name(name), known, n=1, cutoff=0.8)
            fix = f"Did you mean {near[0]!r}?" if near else "Name none, to see all that have been published."
            raise TableNotFoundError(f"{problem} {quote(name)}. {fix}")


def _order(listing: Listing) -> tuple[str, str]:
    return listing.name, listing.location
