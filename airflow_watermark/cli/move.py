"""``move``: carries a table's settings and watermark to its other home."""

import argparse

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.model.times import show_time
from airflow_watermark.store.homes import LEDGER, TABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="database.table")
    parser.add_argument("--to", required=True, type=str.lower, choices=(LEDGER, TABLE), help="the new home")
    parser.add_argument("--dry-run", action="store_true", help="check the move, and write nothing")
    values.add_reason_argument(parser)
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.publish.move import move

    lake = Lake(args)
    ref = lake.ref(args.table)
    moved = lake.session.call(ref, move, args.to, dry_run=args.dry_run, reason=args.reason)
    home = "the ledger" if args.to == LEDGER else "the table's properties"
    if args.json:
        watermark = values.iso_or_none(moved.watermark)
        applied = moved.changed and not args.dry_run
        output.print_json({"table": ref.table, "store": args.to, "applied": applied, "watermark": watermark})
    elif not moved.changed:
        output.say(f"The home of {ref.table} is {home} already.")
    else:
        what = "" if moved.watermark is None else f" and its watermark of {show_time(moved.watermark)}"
        output.say(
            f"{'Would move' if args.dry_run else 'Moved'} the settings of {ref.table}{what} to {home}."
        )
    if moved.left_behind:
        output.note(
            "The table cannot be written, so its watermark.* properties stay as they are, and are no longer "
            "used. Its owner can remove them, and its watermark-* tags.",
            style="yellow",
        )
    return Exit.OK
