"""``release``: lets a range go by hand, after showing what that passes."""

import argparse
from contextlib import suppress
from functools import partial

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import agreed
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import UnavailableError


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
    edges = args.start, args.end
    call = partial(
        lake.session.call, lake.ref(args.table), release, *edges, reason=args.reason, dag_id=args.dag
    )
    result = call(dry_run=True)
    whom = f"Dag {result.dag_id!r}" if result.dag_id else "every consumer"
    if result.changed:
        output.note(
            f"Release {result.range} of {result.table} for {whom}, whether or not its rows are there."
        )
        for hold in result.holds:
            output.note(f"It is held now, as {hold}.")
        if result.dag_id and lake.has_airflow and _is_unknown(result.dag_id):
            output.note(f"Airflow has no Dag {result.dag_id!r}. Check its spelling.", style="yellow")
    is_declined = result.changed and not (args.yes or agreed())
    if result.changed and not is_declined:
        result = call()
    if args.json:
        described = {"table": result.table, **values.range_json(result.range), "dag_id": result.dag_id}
        output.print_json({**described, "applied": result.changed and not is_declined})
    elif is_declined:
        output.say("Nothing was changed.")
    else:
        output.say(
            f"{result.table}: {result.range} is{'' if result.changed else ' already'} released for {whom}."
        )
    return Exit.NO if is_declined else Exit.OK


def _is_unknown(dag_id: str) -> bool:
    from airflow_watermark.runtime.compat import database

    with suppress(UnavailableError):
        return database.lacks_dag(dag_id)
    return False
