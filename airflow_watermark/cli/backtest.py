"""``backtest``: replays a table's history under ``auto``, its own settings and the best fixed delay."""

import argparse
import re
from decimal import Decimal

from airflow_watermark.cli import _backtest_report, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import progress
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.times import DAY, SECOND, parse_duration
from airflow_watermark.store.settings import PREFIX, as_properties
from airflow_watermark.tools.backtest.comparison import BacktestVerdict, backtest
from airflow_watermark.tools.backtest.notes import NO_HISTORY
from airflow_watermark.tools.backtest.scores import BacktestGoal

#: Those that say how to read the table, for one that lacks them or to ask "what if".
_OVERRIDES = {
    "event-time-column": "COLUMN",
    "event-time-unit": "UNIT",
    "event-time-format": "PATTERN",
    "event-time-timezone": "ZONE",
    "granularity": "DURATION",
    "timezone": "ZONE",
    "source-column": "COLUMN",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", metavar="TABLE", help="database.table")
    add("--completeness", default="99.9%", metavar="PERCENT", help="rows that must be in time (99.9%%)")
    add("--worst-partition", metavar="PERCENT", help="the same for every single partition, such as 99%%")
    add("--publish-every", default="1min", metavar="DURATION", help="how often the publisher runs (1min)")
    add("--last", metavar="DURATION", help="replay only this much of the history, such as 14d")
    group = parser.add_argument_group("settings", "Each is used in place of the table's, for this run only.")
    for name, metavar in _OVERRIDES.items():
        group.add_argument(f"--{name}", dest=PREFIX + name, metavar=metavar)
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    lake = Lake(args)
    ref = lake.ref(args.table)
    name = ref.table
    worst = 1.0 if args.worst_partition is None else _late_share(args.worst_partition, "--worst-partition")
    goal = BacktestGoal(_late_share(args.completeness, "--completeness"), worst)
    interval = parse_duration(args.publish_every, what="--publish-every")
    if not 10 * SECOND <= interval <= DAY:
        raise ConfigurationError(f"--publish-every {args.publish_every!r} is out of range. Use 10s to 1d.")
    last = None if args.last is None else parse_duration(args.last, what="--last")
    given = as_properties({key: vars(args)[PREFIX + key] for key in _OVERRIDES})
    for key, value in given.items():
        if not value.strip():
            raise ConfigurationError(
                f"--{key.removeprefix(PREFIX)} is empty. Give it a value, or leave it out."
            )

    found = lake.session.call(
        ref, backtest, goal, every=interval, settings=given, last=last, progress=progress
    )
    if found is None:
        if args.json:
            verdict = {"verdict": BacktestVerdict.TOO_SHORT.value, "conclusion": NO_HISTORY}
            output.print_json({"table": name, **verdict, "set": {}, "unset": [], "notes": []})
        else:
            output.say(f"{name}: {NO_HISTORY}")
        return Exit.NO
    if args.json:
        output.print_json({"table": name, **_backtest_report.as_json(found)})
    else:
        _backtest_report.show(name, found)
        properties, unset = found.changes()
        if properties or unset:
            words = [w for key, value in properties.items() for w in (f"--{key.removeprefix(PREFIX)}", value)]
            words += [word for key in unset for word in ("--unset", key.removeprefix(PREFIX))]
            output.say()
            output.print_table(("Property", "Value"), [*properties.items(), *((key, None) for key in unset)])
            output.say("To set them: ", values.show_command("init", name, *words, *lake.flags))
    return Exit.OK if found.verdict is BacktestVerdict.CONFIRMED else Exit.NO


def _late_share(text: str, option: str) -> float:
    """A bare number up to 1 is a fraction: nobody asks for partitions that are 0.999% complete."""
    if match := re.fullmatch(r"(\d{0,3}\.?\d{1,12})\s*(%?)", text.strip()):
        number = Decimal(match[1])
        complete = number if number <= 1 and not match[2] else number / 100
        if Decimal("0.5") <= complete <= 1:
            return float(1 - complete)
    raise ConfigurationError(
        f"{option} {text!r} is not a percentage from 50 to 100. It is the share of rows that must have "
        "landed at the release, such as 99.9%."
    )
