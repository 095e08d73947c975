"""``backfill``: holds a range while it is loaded, and releases it afterwards."""

import argparse

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.model.times import iso


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("step", choices=("begin", "end"), help="before the load, or after it has succeeded")
    parser.add_argument("table", metavar="TABLE", help="database.table")
    values.add_range_arguments(parser)
    values.add_reason_argument(parser)
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.publish.by_hand import begin_backfill, end_backfill

    lake, begins = Lake(args), args.step == "begin"
    action = begin_backfill if begins else end_backfill
    result = lake.session.call(lake.ref(args.table), action, args.start, args.end, reason=args.reason)
    if args.json:
        described = {"table": result.table, **values.range_json(result.range), "changed": result.changed}
        output.print_json({**described, "backfills": [values.range_json(each) for each in result.open]})
        return Exit.OK
    done = ("" if result.changed else "already ") + ("begun" if begins else "ended")
    output.say(f"{result.table}: the backfill of {result.range} has {done}.")
    for other in result.open:
        if other != result.range:
            output.say(f"A backfill of {other} is still open.")
    if begins:
        edges = ("--start", iso(result.range.start), "--end", iso(result.range.end))
        output.say("Its partitions are held. When the load has succeeded, run:")
        output.say("  ", values.show_command("backfill", "end", result.table, *edges, *lake.flags))
    return Exit.OK
