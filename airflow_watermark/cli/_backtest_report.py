"""Shows a backtest's report, as text or as JSON."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from airflow_watermark.cli import _backtest_chart, output
from airflow_watermark.cli.values import iso_or_none
from airflow_watermark.model.times import SECOND, show_time
from airflow_watermark.tools.backtest.candidates import Auto, FixedDelay, Rule
from airflow_watermark.tools.backtest.caveats import caveats, conclusion, show_share, show_wait
from airflow_watermark.tools.backtest.scores import Score
from airflow_watermark.tools.backtest.search import Report, Result, Verdict, keeps_to
from airflow_watermark.tools.backtest.trace import Trace


def show(name: str, trace: Trace, report: Report, *, everything: bool) -> None:
    goal, partitions = report.goal, report.partitions
    output.say(
        f"{name}: {len(trace.landings):,} commits from {show_time(trace.times[0] // SECOND * SECOND)} to "
        f"{show_time(trace.times[-1] // SECOND * SECOND)}, with {len(partitions):,} whole partitions."
    )
    each = f", and at most {goal.worst * 100:g}% of any partition" if goal.worst < 1 else ""
    output.say(f"Goal: at most {goal.late * 100:g}% of rows late{each}.")
    if rows := list(_rows(report, everything)):
        headers = ["Goal", "Late rows", "Worst", "Mean wait", "p95 wait", "Held", "Settings"]
        output.say()
        output.print_table(headers, rows, right=headers[1:-1])
    if report.curves:
        output.say()
        for line in _backtest_chart.lines(report, shutil.get_terminal_size().columns):
            output.say(line)
    output.say()
    output.say(conclusion(trace, report), style="bold")
    if report.fallback:
        output.say(f"{report.fallback.rule} meets the goal on both parts, but that leaves it unchecked.")
    for caveat in caveats(trace, report):
        output.say(f"Note: {caveat}", style="yellow")


def _rows(report: Report, everything: bool) -> Iterator[list[object]]:
    named = {
        "recommended" if report.verdict is Verdict.CONFIRMED else "chosen": report.chosen,
        "untuned": report.auto,
        "best tuned": report.tuned if report.tuned != report.chosen else None,
        "unchecked": report.fallback,
        "best without idle": report.without_idle,
        "current": report.current,
        "defaults": report.defaults,
    }
    labels: dict[Result, list[str]] = {}
    for label, result in named.items():
        if result:
            labels.setdefault(result, []).append(label)
    others = sorted(report.tried, key=lambda r: (_verdict(report, r) != "met", r.whole.mean_wait))
    if not everything:
        # One of each rule, with its best idle timeout.
        others = list({_kind(result): result for result in reversed(others)}.values())
        others.sort(key=lambda r: (_verdict(report, r) != "met", r.whole.mean_wait))
    for result in dict.fromkeys([*labels, *others, *(report.curves[0] if report.curves else ())]):
        score, label = result.whole, ", ".join(labels.get(result, ()))
        yield [
            _verdict(report, result),
            show_share(score.late),
            show_share(score.worst),
            show_wait(score.mean_wait),
            show_wait(score.p95_wait),
            score.unreleased,
            output.text(f"{result.rule} ({label})", "bold") if label else result.rule,
        ]


def _kind(result: Result) -> Rule | Auto | FixedDelay:
    rule = result.rule
    return replace(rule, delay=0, idle_timeout=None) if isinstance(rule, Rule) else rule


def _verdict(report: Report, result: Result) -> str:
    if result.whole.unreleased * 3 > result.whole.partitions:
        return "held"
    parts = [part for part in (result.earlier, result.later) if part] or [result.whole]
    if all(map(report.goal.met_by, parts)):
        return "met"
    return "near" if result == report.auto and keeps_to(report.goal, result) else "missed"


def as_json(
    trace: Trace, report: Report, properties: Mapping[str, str], unset: Sequence[str]
) -> dict[str, Any]:
    return {
        "verdict": report.verdict.value,
        "conclusion": conclusion(trace, report),
        "set": dict(properties),
        "unset": list(unset),
        "notes": list(caveats(trace, report)),
        "goal": {"late_share": report.goal.late, "worst_partition_share": report.goal.worst},
        "history": {
            "commits": len(trace.landings),
            "from": iso_or_none(trace.times[0]),
            "to": iso_or_none(trace.times[-1]),
            "partitions": len(report.partitions),
            "later_part_from": iso_or_none(report.split_at),
            "publish_every_seconds": trace.interval / SECOND,
        },
        **{
            key: _result(result) if (result := getattr(report, key)) else None
            for key in ("chosen", "auto", "tuned", "without_idle", "fallback", "current", "defaults", "fixed")
        },
        "tried": [_result(result) for result in report.tried],
        "fixed_delays": [_result(result) for curve in report.curves[:1] for result in curve],
    }


def _result(result: Result) -> dict[str, Any]:
    rule = result.rule
    what = (
        {"properties": rule.properties()}
        if isinstance(rule, Rule | Auto)
        else {"delay_seconds": rule.delay / SECOND}
    )
    parts = {"whole": result.whole, "earlier": result.earlier, "later": result.later}
    return {"name": str(rule), **what, **{key: part and _score(part) for key, part in parts.items()}}


def _score(score: Score) -> dict[str, Any]:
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
