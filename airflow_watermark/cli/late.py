"""``late``: the released partitions that have since received rows."""

import argparse
from operator import attrgetter

from airflow_watermark.cli import output
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.results import LateReport, is_date
from airflow_watermark.model.times import show_time, to_millis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="database.table")
    parser.add_argument(
        "--since",
        metavar="WHEN",
        help="a date, or the cursor of an earlier report; by default, all retained history",
    )
    parser.add_argument(
        "--tolerance",
        type=int,
        metavar="ROWS",
        help="exit with 1 above this many late or changed rows, or if history has a gap",
    )
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.publish.late import find_late

    if args.tolerance is not None and args.tolerance < 0:
        raise ConfigurationError(f"--tolerance {args.tolerance} is not a number of rows. Use 0 or more.")
    lake = Lake(args)
    report = lake.session.call(lake.ref(args.table), find_late, since=args.since)
    if args.json:
        output.print_json(report.to_dict())
    else:
        since = args.since and (args.since.strip() if is_date(args.since) else "that cursor")
        _show(report, f"since {since}" if since else "in its retained history")
    if report.gap:
        output.note(f"This report may be incomplete, as {report.gap}.", style="yellow")
    rows = report.late_rows + report.changed_rows_at_most
    return Exit.NO if args.tolerance is not None and (rows > args.tolerance or report.gap) else Exit.OK


def _show(report: LateReport, span: str) -> None:
    if report.partitions:
        counts = ("Late rows", "Changed, at most")
        rows = [
            (
                "Placeholder times" if p.ignored else show_time(to_millis(p.start), report.zone),
                "" if p.ignored else show_time(to_millis(p.end), report.zone),
                f"{p.late_rows:,}",
                f"{p.changed_rows_at_most:,}",
            )
            for p in report.partitions
        ]
        if len(rows) > 1:
            rows.append(("Total", "", f"{report.late_rows:,}", f"{report.changed_rows_at_most:,}"))
        output.print_table(("From", "To", *counts), rows, right=counts)
        for partition in filter(attrgetter("ignored"), report.partitions):
            output.say(f"Rows {partition}.", style="dim")
    else:
        output.say(f"{report.table} has no late rows {span}.")
    if report.cursor:
        output.say("To see only newer arrivals, pass ", output.Unbroken(f"--since {report.cursor}"))
