"""``apply``: makes the tables match a file of settings, after showing the difference."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lakes, add_catalog_arguments
from airflow_watermark.cli.dialog import agreed
from airflow_watermark.cli.main import Exit, exit_code
from airflow_watermark.exceptions import ConfigurationError, WatermarkError, prefixed
from airflow_watermark.publish.configure import READING_KEYS, Configured, configure, left_out
from airflow_watermark.runtime.kafka import KafkaBrokers
from airflow_watermark.store.homes import LEDGER
from airflow_watermark.store.settings import PREFIX
from airflow_watermark.store.table import Table
from airflow_watermark.tools.settings_file import FileEntry, read_settings_file


class _Faults(NamedTuple):
    """Each table's, with its line of the file."""

    path: Path
    entries: dict[str, FileEntry]
    found: dict[str, WatermarkError]

    def add(self, name: str, error: WatermarkError) -> None:
        self.found[name] = prefixed(f"{self.path}, line {self.entries[name].line_of(str(error))}", error)
        output.error(self.found[name])

    def sift(self, outcomes: dict[str, Configured | WatermarkError]) -> dict[str, Configured]:
        for name, outcome in outcomes.items():
            if isinstance(outcome, WatermarkError):
                self.add(name, outcome)
        return {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Configured)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="YAML, as export writes it")
    answer = parser.add_mutually_exclusive_group()
    answer.add_argument("--check", action="store_true", help="write nothing; exit with 1 if anything differs")
    answer.add_argument("-y", "--yes", action="store_true", help="do not ask")
    values.add_reason_argument(parser)
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    entries = read_settings_file(args.file)
    lakes, faults = Lakes(args, list(entries)), _Faults(args.file, entries, {})

    def check(table: Table) -> Configured:
        settings = entries[table.name].settings
        with KafkaBrokers() as brokers:  # For a topic that is new to the table.
            table = replace(table, brokers=brokers)
            return configure(table, settings, left_out(settings), dry_run=True, reason=args.reason)

    def write(table: Table) -> Configured:
        # Only what was shown is unset, whatever has been set since.
        unset = [key for key, (_, new) in differing[table.name].changes.items() if new is None]
        return configure(table, entries[table.name].settings, unset, reason=args.reason)

    checked, first_names = faults.sift(lakes.for_each("Checking tables", entries, check)), dict[str, str]()
    for name, each in checked.items():
        if (first := first_names.setdefault(each.identity, name)) != name:
            said = f"{name} is the same table as {first}, on line {entries[first].line}. Keep one."
            faults.add(name, ConfigurationError(said))
    differing = {name: each for name, each in checked.items() if each.changes}
    say = output.note if args.json else output.say
    written: dict[str, Configured] = {}
    is_agreed = False
    if faults.found:
        say(f"{len(faults.found):,} of {values.count_tables(entries)} failed the check. Nothing was changed.")
    else:
        for each in differing.values():
            _show(each, say)
        say(f"{values.count_tables(entries)} checked: {len(differing):,} to change.")
        is_agreed = not args.check and (not differing or args.yes or agreed())
    if is_agreed:
        for name, each in checked.items():  # An interrupted run may not have told Airflow.
            if each.is_kept_in_ledger and (binding := lakes[name].session.binding):
                binding.note(each.identity, LEDGER)
        written = faults.sift(lakes.for_each("Changing tables", differing, write))
        rest = f" {len(faults.found):,} failed: run the command again to finish." if faults.found else ""
        if differing:
            say(f"Changed {values.count_tables(written)}.{rest}")
    if args.json:
        output.print_json(
            [
                {
                    "table": name,
                    "changes": {
                        key: {"old": old, "new": new}
                        for key, (old, new) in (checked[name].changes.items() if name in checked else ())
                    },
                    "applied": name in written,
                    "error": str(faults.found[name]) if name in faults.found else None,
                }
                for name in entries
            ]
        )
    if faults.found:
        return max(map(exit_code, faults.found.values()))
    return Exit.NO if differing and not is_agreed else Exit.OK


def _show(table: Configured, say: Callable[..., None]) -> None:
    say(table.table, style="bold")
    for key, (old, new) in table.changes.items():
        for sign, value, style in (("-", old, "red"), ("+", new, "green")):
            if value is not None:
                say(f"  {sign} {key.removeprefix(PREFIX)}: {value}", style=style)
    if table.has_watermark and table.changes.keys() & READING_KEYS:
        say("  The stored watermark stays. If the old settings put it too high, reset it.")
