"""``status``: one row for each table."""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from airflow_watermark.cli import diagnosis, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, WatermarkError
from airflow_watermark.model.status import State, Status, fault_status, lag_of
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import parse_duration
from airflow_watermark.status.readiness import breach
from airflow_watermark.store.settings import PREFIX

#: Enough to hide a remote catalog's latency.
_THREADS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tables",
        nargs="*",
        metavar="TABLE",
        help="database.table; by default, every table that has a watermark.* setting",
    )
    parser.add_argument("--namespace", metavar="NAME", help="look for such tables in this namespace only")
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
        names = dict.fromkeys(map(str.strip, args.tables))
        statuses = [diagnosis.completed(lake, diagnosis.read(lake, name)) for name in names]
        for status in statuses:
            diagnosis.warn_of_slips(status.table, diagnosis.properties_of(lake, status))
    elif args.read_from:
        raise ConfigurationError("No table was given. Name one, as in: status lake.orders")
    else:
        statuses = list(_discover(lake, args.namespace))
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
    if not statuses:
        command = values.show_command("onboard", "--namespace", args.namespace or "NAME", *lake.flags)
        output.note("No table here has a watermark.* property. Set them up with: ", command)
    # No table at all must not pass a check either.
    breaches = [] if max_lag is None else [why for s in statuses if (why := breach(s, max_lag))]
    behind = breaches or (max_lag is not None and not statuses)
    for why in breaches:
        output.note(why)
    return max([Exit.NO if behind else Exit.OK, *map(diagnosis.exit_for, statuses)])


def _discover(lake: Lake, namespace: str | None) -> Iterator[Status]:

    def look(ref: TableRef) -> Status | None:
        try:
            properties = lake.properties(ref.table)
        except TableNotFoundError:
            return None  # Dropped since the listing.
        except WatermarkError as error:
            return None if error.unplaced else fault_status(ref.table, error)
        diagnosis.warn_of_slips(ref.table, properties)
        if not any(key.startswith(PREFIX) for key in properties):
            return None
        return diagnosis.completed(lake, diagnosis.read(lake, ref.table))

    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from filter(None, pool.map(look, lake.refs_in(namespace)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
