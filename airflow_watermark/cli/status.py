"""``status``: one row for each table."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from airflow_watermark.cli import diagnosis, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import for_each
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, WatermarkError
from airflow_watermark.model.status import State, Status, fault_status, lag_of
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import parse_duration
from airflow_watermark.status.diagnosis import found_in_namespace
from airflow_watermark.status.readiness import why_too_far_behind
from airflow_watermark.store.settings import PREFIX


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables",
        nargs="*",
        metavar="TABLE",
        help="database.table; by default, every table that has a watermark.* setting",
    )
    parser.add_argument(
        "--namespace", metavar="NAME", help="only this namespace, with its tables that are not set up"
    )
    parser.add_argument(
        "--max-lag", metavar="DURATION", help="exit with 1 if a table is further behind, or has no watermark"
    )
    add_catalog_arguments(parser, reading=True)


def run(args: argparse.Namespace) -> int:
    max_lag = None if args.max_lag is None else parse_duration(args.max_lag, what="--max-lag")
    lake = Lake(args)
    if args.tables and args.namespace is not None:
        raise ConfigurationError("Both tables and --namespace were given. Keep one.")
    if args.tables:
        names = map(str.strip, args.tables)
        statuses = list(for_each("Reading tables", names, partial(_read, lake), threads=1).values())
        for status in statuses:
            diagnosis.warn_of_slips(status.table, diagnosis.properties_of(lake, status))
    elif args.read_from:
        raise ConfigurationError("No table was given. Name one, as in: status lake.orders")
    else:
        statuses = _discover(lake, args.namespace)
    statuses.sort(key=lambda status: (list(State).index(status.state), -(lag_of(status) or 0) // 60_000))

    if args.json:
        output.print_json([values.status_json(status) for status in statuses])
    elif statuses:
        output.print_table(
            ("Table", "Watermark", "Lag", "State", "Reason"),
            (
                (
                    s.table,
                    values.show_watermark(s.watermark),
                    values.show_lag(s),
                    values.show_state(s.state),
                    s.reason,
                )
                for s in statuses
            ),
            right=("Lag",),
        )
    # Nobody waits for a table that was only found, and is not set up.
    checked = [s for s in statuses if args.tables or s.state is not State.NOT_SET_UP]
    if not checked:
        command = values.show_command("onboard", "--namespace", args.namespace or "NAME", *lake.flags)
        output.note("No table here is set up. Set them up with: ", command)
    # No table at all must not pass a check either.
    breaches = [] if max_lag is None else [why for s in checked if (why := why_too_far_behind(s, max_lag))]
    behind = breaches or (max_lag is not None and not checked)
    for why in breaches:
        output.note(why)
    return max([Exit.NO if behind else Exit.OK, *map(diagnosis.exit_for, statuses)])


def _read(lake: Lake, table: str) -> Status:
    return diagnosis.completed(lake, diagnosis.read(lake, table))


def _discover(lake: Lake, namespace: str | None) -> list[Status]:
    """With those that are not set up, if their namespace was asked for or has a publisher."""
    refs = lake.refs_in(namespace)
    expected = {ref.table for ref in refs} if namespace else _on_record(lake, refs)

    def look(ref: TableRef) -> Status | None:
        try:
            properties = lake.properties(ref.table)
        except TableNotFoundError:
            return None  # Dropped since the listing.
        except WatermarkError as error:
            return None if error.unplaced else fault_status(ref.table, error)
        diagnosis.warn_of_slips(ref.table, properties)
        if any(key.startswith(PREFIX) for key in properties):
            return _read(lake, ref.table)
        if ref.table not in expected:
            return None
        status = found_in_namespace(diagnosis.read(lake, ref.table))
        return status if status.state is State.NOT_SET_UP else None

    return list(filter(None, for_each("Reading tables", refs, look).values()))


def _on_record(lake: Lake, refs: Sequence[TableRef]) -> set[str]:
    from airflow_watermark.store.ledger.records import load_records

    with suppress(WatermarkError):  # Each table that needs the ledger will say what is wrong with it.
        if ledger := lake.session.ledger():
            records = load_records(ledger.database, names=[ref.table for ref in refs])
            return {record.ref.table for record in records.values()}
    return set()
