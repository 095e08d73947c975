"""Prints ``report`` as a table, JSON or CSV. A count that is not exact never looks exact."""

import csv
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from airflow_watermark.cli import output
from airflow_watermark.cli.values import iso_or_none
from airflow_watermark.model.outlook import GoalOutlook, show_goal
from airflow_watermark.model.status import State
from airflow_watermark.model.times import DAY, SECOND, iso, show_duration, show_time
from airflow_watermark.status.scoring import GoalVerdict, TableScore, late_share
from airflow_watermark.store.contract import Listing

N = TypeVar("N", int, float)

_STYLES = {GoalVerdict.MET: "green", GoalVerdict.MISSED: "red", GoalVerdict.UNKNOWN: "yellow"}
_FIGURES = ("Rows", "Late rows", "Late share", "Goal", "Mean wait", "95% wait")
_LEFT_OUT = "the late share and verdict leave out"
#: What starts a formula in a spreadsheet.
_FORMULA = ("=", "+", "-", "@")


class Line(NamedTuple):
    """One table, over the partitions that begin in ``[start, end)``."""

    listing: Listing
    score: TableScore
    start: int
    end: int
    #: What each goal that a consumer can have has given, over the last 30 days.
    goals: Sequence[GoalOutlook] = ()
    #: The Dags that each of those has released.
    dags: Mapping[float, Sequence[str]] = {}


def as_json(lines: Sequence[Line]) -> None:
    output.print_json([_entry(line) | _goals_entry(line) for line in lines])


def as_csv(lines: Sequence[Line]) -> None:
    entries = [_entry(line) | {"notes": "; ".join(_notes(line))} for line in lines]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(entries[0])
    writer.writerows(map(_cell, entry.values()) for entry in entries)


def as_table(lines: Sequence[Line]) -> None:
    uses = Counter(line.listing.name for line in lines)
    names = [t.name if uses[t.name] == 1 else f"{t.name} ({t.location})" for t, *_ in lines]
    output.say(f"Partitions from {show_time(lines[0].start)} up to {show_time(lines[0].end)}")
    output.print_table(
        ("Table", "Verdict", *_FIGURES, "Worst partition"),
        [(name, *_row(line.score)) for name, line in zip(names, lines, strict=True)],
        right=_FIGURES,
    )
    for name, line in zip(names, lines, strict=True):
        if notes := "; ".join(_notes(line)):
            output.say(f"{name}: {notes}.", style="dim")
    for name, line in zip(names, lines, strict=True):
        if rows := [
            (*_goal_row(each), ", ".join(line.dags.get(each.goal, ()))) for each in line.goals if each.rows
        ]:
            output.say()
            output.say(f"{name}, for a consumer with its own goal, over the last 30 days")
            figures = ("Goal", *_FIGURES[:3], "Mean wait")
            output.print_table((*figures, "Dags"), rows, right=figures)


def _goal_row(each: GoalOutlook) -> tuple[object, ...]:
    wait = None if each.mean_wait is None else show_duration(each.mean_wait // SECOND * SECOND)
    share = _percent(each.late_rows / each.rows)
    return show_goal(each.goal), f"{each.rows:,}", f"{each.late_rows:,}", share, wait


def _goals_entry(line: Line) -> dict[str, Any]:
    goals = [
        {
            "goal": each.goal,
            "dags": list(line.dags.get(each.goal, ())),
            "released_through": iso_or_none(each.bound),
            "rows": each.rows,
            "late_rows": each.late_rows,
            "mean_wait_seconds": None if each.mean_wait is None else each.mean_wait // SECOND,
        }
        for each in line.goals
    ]
    return {"goals": goals} if goals else {}


def _entry(line: Line) -> dict[str, Any]:
    listing, score, worst = line.listing, line.score, line.score.worst
    first, last = score.covers or (None, None)
    return {
        "table": listing.name,
        "format": listing.format,
        "location": listing.location,
        "since": iso(line.start),
        "until": iso(line.end),
        "verdict": score.verdict.value,
        "goal": score.goal,
        "partitions": score.partitions,
        "released_from": iso_or_none(first),
        "released_through": iso_or_none(last),
        "open_partitions": score.open_partitions,
        "partitions_with_gaps": score.gaps,
        "rows": score.rows,
        "rows_exact": score.exact and not score.gaps,
        "changed_rows": score.changed_rows,
        "late_rows": score.late_rows,
        "late_rows_at_most": score.late_rows_at_most,
        "judged_rows": score.judged_rows,
        "judged_late_rows": score.judged_late_rows,
        "late_share": score.late_share,
        "late_share_at_most": score.late_share_at_most,
        "worst_partition": iso(worst.start) if worst else None,
        "worst_late_share": late_share(worst) if worst else None,
        "mean_wait_seconds": None if score.mean_wait is None else score.mean_wait // SECOND,
        "p95_wait_seconds": None if score.p95_wait is None else score.p95_wait // SECOND,
        "notes": list(_notes(line)),
    }


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    text = output.text(value).plain
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text


def _row(score: TableScore) -> tuple[object, ...]:
    verdict, worst = output.text(score.verdict.value, _STYLES.get(score.verdict, "")), score.worst
    if not score.partitions:
        return (verdict, *[None] * (len(_FIGURES) + 1))
    rows = _between(score.rows, None if score.gaps else score.rows + score.changed_rows, "{:,}".format)
    return (
        verdict,
        rows if score.exact else f"about {score.rows + score.changed_rows:,}",
        _between(score.late_rows, score.late_rows_at_most, "{:,}".format),
        None if score.late_share is None else _between(score.late_share, score.late_share_at_most, _percent),
        show_goal(score.goal) if score.goal else None,
        *(None if wait is None else show_duration(wait) for wait in (score.mean_wait, score.p95_wait)),
        f"{show_time(worst.start)}, {_percent(late_share(worst))} late" if worst else None,
    )


def _between(least: N, most: N | None, show: Callable[[N], str]) -> str:
    if most is None:
        return f"{show(least)} or more"
    return show(least) if show(least) == show(most) else f"{show(least)} to {show(most)}"


def _percent(share: float) -> str:
    return "under 0.0001%" if 0 < share < 1e-6 else f"{share * 100:.3g}%"


def _notes(line: Line) -> Iterator[str]:
    score, watermark = line.score, line.listing.watermark
    if line.listing.state == State.ROLLED_BACK:
        yield "it was rolled back, and is not counted again until it is reset"
    if score.covers is None:
        yield "no partition of this range is on record as released"
    elif watermark is not None and watermark < line.end and score.open_partitions:
        yield f"it is released through {show_time(watermark)}, and later rows are left out"
    if score.covers and score.covers[0] - line.start >= DAY:
        yield f"its record in this range begins at {show_time(score.covers[0])}"
    if score.gaps:
        yield f"commits went uncounted for {_partitions(score.gaps)}, so more rows may be late"
    if not score.exact:
        yield "rows are estimated, as files that cross a boundary were not opened"
    if score.changed_rows:
        yield f"{score.changed_rows:,} rows were in upserts or rewrites, and may be old ones"
    if score.other_goals:
        yield f"{_partitions(score.other_goals)} had another goal"
    if score.unjudged:
        yield f"the late share is {score.judged_late_rows:,} of {score.judged_rows:,} rows"
    if score.before_first:
        yield f"{_LEFT_OUT} {_partitions(score.before_first)} from before the first watermark"
    if rest := score.unjudged - score.before_first:
        yield f"{_LEFT_OUT} {_partitions(rest)} released with no goal"


def _partitions(count: int) -> str:
    return f"{count:,} partition{'s' * (count != 1)}"
