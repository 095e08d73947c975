"""``offboard``: removes all that is stored on and about tables, after showing what will go."""

import argparse
from collections.abc import Callable
from typing import Any

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lakes, add_catalog_arguments
from airflow_watermark.cli.dialog import agreed
from airflow_watermark.cli.main import Exit, exit_code
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.runtime.offboarding import (
    Belongings,
    TaskVariables,
    find_belongings,
    remove_belongings,
)
from airflow_watermark.store.ledger.schema import lineage
from airflow_watermark.store.table import Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables", nargs="+", metavar="TABLE", help="database.table; it may have been dropped")
    answer = parser.add_mutually_exclusive_group()
    answer.add_argument("-y", "--yes", action="store_true", help="do not ask")
    answer.add_argument("--dry-run", action="store_true", help="show what would go, and remove nothing")
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    lakes = Lakes(args, args.tables)
    names = [lakes[name].ref(name).table for name in lakes.names]
    variables = TaskVariables(has_airflow=any(lakes[name].session.binding for name in names))

    def find(table: Table) -> Belongings:
        return find_belongings(table, lakes[table.name].session.binding, variables)

    def remove(table: Table) -> Belongings:
        return remove_belongings(table, lakes[table.name].session.binding, found[table.name])

    found, errors = _sift(lakes.for_each("Looking at tables", names, find))
    say = output.note if args.json else output.say
    for each in () if errors else found.values():
        _show(each, say)
    due, removed = [name for name, each in found.items() if not each.is_empty], dict[str, Belongings]()
    if not all(lakes[name].has_airflow for name in names):
        say("Airflow's Variables are looked at only through an Airflow connection.")
    is_wanted = bool(due) and not (errors or args.dry_run)
    if is_agreed := is_wanted and (args.yes or agreed()):
        # One at a time: they share a Variable, and the ledger's locks.
        removed, errors = _sift(lakes.for_each("Removing", due, remove, threads=1))
    if args.json:
        output.print_json([_as_json(each, name in removed) for name, each in found.items()])
    rest = " Run the command again to finish." if errors else ""
    say(f"Offboarded {values.count_tables(removed)}.{rest}" if is_agreed else "Nothing was changed.")
    is_unfinished = is_wanted != is_agreed or any(each.stuck for each in found.values())
    return max([Exit.NO if is_unfinished else Exit.OK, *map(exit_code, errors)])


def _sift(
    outcomes: dict[str, Belongings | WatermarkError],
) -> tuple[dict[str, Belongings], list[WatermarkError]]:
    errors = [each for each in outcomes.values() if isinstance(each, WatermarkError)]
    for error in errors:
        output.error(error)
    return {name: each for name, each in outcomes.items() if isinstance(each, Belongings)}, errors


def _show(found: Belongings, say: Callable[..., None]) -> None:
    say(found.table, "" if found.exists else " (dropped)", style="bold")
    rows = [f"{count:,} of {name}" for name, count in found.rows.items()]
    for what, items in (
        ("Properties", found.properties),
        ("Tags", found.tags),
        ("Rows in the ledger", rows),
        ("Airflow Variables", found.variables),
        ("Its entry in the Airflow Variable", found.entries),
    ):
        if items:
            say(f"  {what}: {', '.join(items)}")
    if found.stuck:
        say(
            f"  Its owner must remove these, as it cannot be written to: {', '.join(found.stuck)}",
            style="red",
        )
    if found.is_empty and not found.stuck:
        say("  Nothing is stored on or about it.")
    elif found.exists:
        say("  Its watermark, pauses and holds end. Sensors then wait, or follow its writer's watermark.")
    if lineage.name in found.rows:
        say("  Any table that is built from it ceases to show as stale for its changes. Repair those first.")
    if found.publisher:
        say(f"  Dag {found.publisher!r} publishes it. If that names the table, take it out first.")


def _as_json(found: Belongings, is_removed: bool) -> dict[str, Any]:
    return {
        "table": found.table,
        "properties": found.properties,
        "tags": found.tags,
        "ledger_rows": found.rows,
        "variables": [*found.variables, *found.entries],
        "left_on_table": found.stuck,
        "applied": is_removed,
    }
