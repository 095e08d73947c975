"""``init``: sets, corrects and removes a table's settings."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from airflow_watermark.cli import diagnosis, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.main import Exit
from airflow_watermark.cli.publish import describe, result_json
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.store.settings import PREFIX, SETTINGS, has_prefix

if TYPE_CHECKING:
    from airflow_watermark.publish.configure import Configured


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="database.table")
    parser.add_argument(
        "--unset",
        action="append",
        default=[],
        metavar="KEY",
        help="remove a setting, even a misspelt one; can be repeated",
    )
    parser.add_argument("--dry-run", action="store_true", help="check and show the change, and write nothing")
    group = parser.add_argument_group(
        "settings", "Those left out keep their value. Defaults are in brackets."
    )
    for key, setting in SETTINGS.items():
        summary = f"{setting.summary} ({setting.default})" if setting.default else setting.summary
        flag = f"--{key.removeprefix(PREFIX)}"
        group.add_argument(flag, dest=key, metavar=setting.metavar, help=summary.replace("%", "%%"))
    values.add_reason_argument(parser)
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.publish.configure import READING_KEYS, configure

    lake = Lake(args)
    ref = lake.ref(args.table)
    name = ref.table
    given = {key: value.strip() for key in SETTINGS if (value := vars(args)[key]) is not None}
    for key, value in given.items():
        if not value:  # Most likely an unset shell variable.
            short = key.removeprefix(PREFIX)
            raise ConfigurationError(f"{name}: --{short} is empty. Give it a value, or pass --unset {short}.")
    before = dict(lake.properties(name))
    try:
        done = lake.session.call(ref, configure, given, args.unset, dry_run=args.dry_run, reason=args.reason)
    except ConfigurationError as error:
        diagnosis.warn_of_slips(name, {key: before[key] for key in before if not has_prefix(key)})
        raise ConfigurationError(f"{error} Nothing was changed.") from None
    # A wrong unit or zone passes every check of the schema, and shows only in the rows.
    outcome = diagnosis.preview(lake, name) if done.columns and not args.dry_run else None

    if args.json:
        output.print_json(
            {
                "table": name,
                "changes": {key: {"old": old, "new": new} for key, (old, new) in done.changes.items()},
                "settings": done.settings,
                "next_publish": result_json(outcome) if outcome else None,
            }
        )
    else:
        _show(done, dry_run=args.dry_run)
        if outcome and not outcome.skipped:
            output.say("The next publish ", describe(outcome, dry_run=True), ".")
    after = before | {key: new for key, (_, new) in done.changes.items()}
    diagnosis.warn_of_slips(name, {key: value for key, value in after.items() if value is not None})
    if done.has_watermark and done.changes.keys() & READING_KEYS:
        command = values.show_command("reset", name, "--to", "TIME", *lake.flags)
        output.note("The stored watermark stays. If the old settings put it too high: ", command)
    return Exit.OK


def _show(done: Configured, *, dry_run: bool) -> None:
    if done.changes:
        output.say(f"Would change {done.table}:" if dry_run else f"Changed {done.table}:")
        output.print_table(("Setting", "Was", "Now"), ((key, *pair) for key, pair in done.changes.items()))
        output.say()
    else:
        output.say(f"The settings of {done.table} are valid, and there is nothing to change.")
    if done.columns:
        time = done.columns.time
        output.say(f"Event time is column {time.field.name}, of type {time.field.type_name}.")
