"""``backtest``: replays a table's history to find the settings with the shortest wait for a goal."""

import argparse
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from airflow_watermark.cli import _backtest_chart, _backtest_report, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import progress
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.times import DAY, SECOND, parse_duration
from airflow_watermark.store.settings import PREFIX, Settings, as_properties, parse_settings
from airflow_watermark.store.state import read_sources
from airflow_watermark.tools.backtest.candidates import (
    COMPLETENESS,
    HAND_TUNED,
    SOURCE_COLUMN,
    SOURCE_LISTS,
    Auto,
    Rule,
    rule_of,
)
from airflow_watermark.tools.backtest.caveats import NO_HISTORY
from airflow_watermark.tools.backtest.scores import Goal
from airflow_watermark.tools.backtest.search import Report, Verdict, backtest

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
    add("--no-idle-timeout", action="store_true", help="try only settings that hold through any outage")
    add("--publish-every", default="1min", metavar="DURATION", help="how often the publisher runs (1min)")
    add("--last", metavar="DURATION", help="replay only this much of the history, such as 14d")
    add("--all", action="store_true", help="list every idle timeout tried, not just each rule's best")
    add("--chart", type=Path, metavar="FILE.svg", help="also draw the chart to this file")
    group = parser.add_argument_group("settings", "Each is used in place of the table's, for this run only.")
    for name, metavar in _OVERRIDES.items():
        group.add_argument(f"--{name}", dest=PREFIX + name, metavar=metavar)
    add_catalog_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from airflow_watermark.tools.backtest.replay import read_history

    lake = Lake(args)
    ref = lake.ref(args.table)
    name = ref.table
    worst = 1.0 if args.worst_partition is None else _late_share(args.worst_partition, "--worst-partition")
    goal = Goal(_late_share(args.completeness, "--completeness"), worst)
    interval = parse_duration(args.publish_every, what="--publish-every")
    if not 10 * SECOND <= interval <= DAY:
        raise ConfigurationError(f"--publish-every {args.publish_every!r} is out of range. Use 10s to 1d.")
    last = None if args.last is None else parse_duration(args.last, what="--last")
    if args.chart and (args.chart.suffix.lower() != ".svg" or not args.chart.parent.is_dir()):
        raise ConfigurationError(f"--chart {str(args.chart)!r} is not an .svg file in a folder that exists.")
    given = as_properties({key: vars(args)[PREFIX + key] for key in _OVERRIDES})
    for key, value in given.items():
        if not value.strip():
            raise ConfigurationError(
                f"--{key.removeprefix(PREFIX)} is empty. Give it a value, or leave it out."
            )

    with progress("Reading commits") as reading:
        found = lake.session.call(
            ref, read_history, interval=interval, settings=given, last=last, on_progress=reading
        )
    if found.trace is None:
        if args.json:
            verdict = {"verdict": Verdict.TOO_SHORT.value, "conclusion": NO_HISTORY}
            output.print_json({"table": name, **verdict, "set": {}, "unset": [], "notes": []})
        else:
            output.say(f"{name}: {NO_HISTORY}")
        return Exit.NO
    trace = replace(found.trace, remembered=_remembered(found.properties, found.trace.settings))
    with progress("Trying settings") as trying:
        current = _current(found.properties, given)
        report = backtest(trace, goal, idle=not args.no_idle_timeout, current=current, on_progress=trying)

    properties, unset = _changes(report, found.properties, given, trace.settings)
    if args.chart:
        _save_chart(args.chart, report, name)
    if args.json:
        output.print_json({"table": name, **_backtest_report.as_json(trace, report, properties, unset)})
    else:
        _backtest_report.show(name, trace, report, everything=args.all)
        if properties:
            words = [w for key, value in properties.items() for w in (f"--{key.removeprefix(PREFIX)}", value)]
            words += [word for key in unset for word in ("--unset", key.removeprefix(PREFIX))]
            output.say()
            output.print_table(("Property", "Value"), [*properties.items(), *((key, None) for key in unset)])
            output.say("To set them: ", values.show_command("init", name, *words, *lake.flags))
    return Exit.OK if report.verdict is Verdict.CONFIRMED else Exit.NO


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


def _current(properties: Mapping[str, str], given: Mapping[str, str]) -> Rule | Auto | None:
    """None when the table's watermark is not one that can be replayed from the columns that were read."""
    theirs, used = parse_settings(properties), parse_settings({**properties, **given})
    computed = (
        theirs.mode == "computed" and theirs.policy not in ("custom", "counts") and not theirs.read_from
    )
    same_sources = theirs.source_column in (None, used.source_column)
    return rule_of(theirs) if theirs.event_time_column and computed and same_sources else None


def _remembered(properties: Mapping[str, str], used: Settings) -> dict[str, int]:
    """When the publisher last saw each source, if it goes by the same column."""
    with suppress(MalformedStateError):
        stored = read_sources(properties)
        if stored and used.source_column and used.source_column == parse_settings(properties).source_column:
            return {name: source.last_seen for name, source in stored.memory.sources.items()}
    return {}


def _changes(
    report: Report, properties: Mapping[str, str], given: Mapping[str, str], used: Settings
) -> tuple[dict[str, str], list[str]]:
    """The properties to set and to remove, for the table to behave as the recommendation did."""
    rule = report.chosen.rule if report.chosen and report.verdict is Verdict.CONFIRMED else None
    if not isinstance(rule, Rule | Auto):
        return {}, []
    wanted = {key: value for key, value in given.items() if key != SOURCE_COLUMN} | rule.properties()
    same_sources = rule.source_column == parse_settings(properties).source_column
    stale = [] if same_sources else [SOURCE_COLUMN, *SOURCE_LISTS]
    stale += HAND_TUNED if isinstance(rule, Auto) else [COMPLETENESS]
    stale += [] if used.event_time_format else [PREFIX + "event-time-format"]
    return wanted, [key for key in stale if key in properties and key not in wanted]


def _save_chart(path: Path, report: Report, name: str) -> None:
    if not report.curves:
        output.note("There is no chart to draw, as the history is too short.")
        return
    try:
        path.write_text(_backtest_chart.svg(report, output.text(name).plain), encoding="utf-8")
    except OSError as error:
        # The report may have taken minutes, and is still worth printing.
        output.error(f"Could not write the chart to {str(path)!r}: {error.strerror}.")
