"""``release``: lets a range go by hand, after showing what that passes."""

import argparse
from functools import partial

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import agreed
from airflow_watermark.cli.main import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="database.table")
    values.add_range_arguments(parser)
    values.add_reason_argument(parser, required=True)
    parser.add_argument("--dag", metavar="ID", help="release it for this Dag alone")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    add_catalog_arguments(parser, reading=True)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.publish.by_hand import release

    lake = Lake(args)
    call = partial(
        lake.session.call,
        lake.ref(args.table),
        release,
        args.start,
        args.end,
        reason=args.reason,
        dag_id=args.dag,
    )
    result, whom = call(dry_run=True), f"Dag {args.dag!r}" if args.dag else "every consumer"
    output.note(f"Release {result.range} of {result.table} for {whom}, whether or not its rows are there.")
    for hold in result.holds:
        output.note(f"It is held now, as {hold}.")
    if applied := args.yes or agreed():
        result = call()
    if args.json:
        output.print_json(
            {"table": result.table, **values.range_json(result.range), "dag_id": args.dag, "applied": applied}
        )
    else:
        output.say(
            f"{result.table}: {result.range} is released for {whom}." if applied else "Nothing was changed."
        )
    return Exit.OK if applied else Exit.NO
