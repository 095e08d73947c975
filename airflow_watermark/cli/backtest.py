"""``backtest``: replays a table's history under ``auto``, its own settings and the best fixed delay."""

import argparse
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from airflow_watermark.cli import output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.dialog import progress
from airflow_watermark.cli.main import Exit
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.times import DAY, SECOND, parse_duration, show_time
from airflow_watermark.store.settings import PREFIX, as_properties
from airflow_watermark.tools.backtest.comparison import BacktestVerdict, Comparison, Trial, backtest
from airflow_watermark.tools.backtest.notes import NO_HISTORY, conclusion, notes, show_share, show_wait
from airflow_watermark.tools.backtest.scores import BacktestGoal, ReleaseScore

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
        output.print_json({"table": name, **_as_json(found)})
    else:
        _show(name, found)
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


def _show(name: str, found: Comparison) -> None:
    goal, landings = found.goal, found.recording.landings
    first, last = (show_time(each.time // SECOND * SECOND) for each in (landings[0], landings[-1]))
    output.say(
        f"{name}: {len(landings):,} commits from {first} to {last}, "
        f"with {len(found.partitions):,} whole partitions."
    )
    each = f", and at most {goal.worst * 100:g}% of any partition" if goal.worst < 1 else ""
    output.say(f"Goal: at most {goal.late * 100:g}% of rows late{each}.")
    if rows := list(_rows(found)):
        headers = ["Goal", "Late rows", "Worst", "Mean wait", "p95 wait", "Held", "Settings"]
        output.say()
        output.print_table(headers, rows, right=headers[1:-1])
    output.say()
    output.say(conclusion(found), style="bold")
    for note in notes(found):
        output.say(f"Note: {note}", style="yellow")


def _rows(found: Comparison) -> Iterator[list[object]]:
    labels = {"recommended": found.chosen, "current": found.current, "with hindsight": found.fixed}
    for trial in (found.auto, None if found.current is found.auto else found.current, found.fixed):
        if trial is None:
            continue
        score, label = trial.whole, ", ".join(word for word, each in labels.items() if each is trial)
        if trial.passes:
            word = "met" if found.goal.met_by(score) else "near"
        else:
            word = "held" if (trial.later or score).is_mostly_held else "missed"
        yield [
            word,
            show_share(score.late),
            show_share(score.worst),
            show_wait(score.mean_wait),
            show_wait(score.p95_wait),
            score.unreleased,
            f"{trial.name} ({label})" if label else trial.name,
        ]


def _as_json(found: Comparison) -> dict[str, Any]:
    landings, (properties, unset) = found.recording.landings, found.changes()
    trials = {"chosen": found.chosen, "auto": found.auto, "current": found.current, "fixed": found.fixed}
    return {
        "verdict": found.verdict.value,
        "conclusion": conclusion(found),
        "set": properties,
        "unset": unset,
        "notes": list(notes(found)),
        "goal": {"late_share": found.goal.late, "worst_partition_share": found.goal.worst},
        "history": {
            "commits": len(landings),
            "from": values.iso_or_none(landings[0].time),
            "to": values.iso_or_none(landings[-1].time),
            "partitions": len(found.partitions),
            "later_part_from": values.iso_or_none(found.split and found.partitions.starts[found.split]),
            "publish_every_seconds": found.every / SECOND,
        },
        **{key: trial and _trial(trial) for key, trial in trials.items()},
    }


def _trial(trial: Trial) -> dict[str, Any]:
    what = (
        {"properties": trial.properties} if trial.delay is None else {"delay_seconds": trial.delay / SECOND}
    )
    parts = {"whole": trial.whole, "earlier": trial.earlier, "later": trial.later}
    return {"name": trial.name, **what, **{key: part and _score(part) for key, part in parts.items()}}


def _score(score: ReleaseScore) -> dict[str, Any]:
    return {
        "partitions": score.partitions,
        "rows": score.rows,
        "late_rows": score.late_rows,
        "late_share": score.late,
        "worst_partition_share": score.worst,
        "worst_partition_start": values.iso_or_none(score.worst_start),
        "mean_wait_seconds": score.mean_wait / SECOND,
        "p95_wait_seconds": score.p95_wait / SECOND,
        "unreleased_partitions": score.unreleased,
    }
