"""Shows a backtest's comparison, as text or as JSON."""

from collections.abc import Iterator
from typing import Any

from airflow_watermark.cli import output
from airflow_watermark.cli.values import iso_or_none
from airflow_watermark.model.times import SECOND, show_time
from airflow_watermark.tools.backtest.comparison import Comparison, Trial
from airflow_watermark.tools.backtest.notes import conclusion, notes, show_share, show_wait
from airflow_watermark.tools.backtest.scores import ReleaseScore


def show(name: str, found: Comparison) -> None:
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


def as_json(found: Comparison) -> dict[str, Any]:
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
            "from": iso_or_none(landings[0].time),
            "to": iso_or_none(landings[-1].time),
            "partitions": len(found.partitions),
            "later_part_from": iso_or_none(found.split and found.partitions.starts[found.split]),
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
        "worst_partition_start": iso_or_none(score.worst_start),
        "mean_wait_seconds": score.mean_wait / SECOND,
        "p95_wait_seconds": score.p95_wait / SECOND,
        "unreleased_partitions": score.unreleased,
    }
