"""``explain``: one table in depth."""

import argparse
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from airflow_watermark.cli import diagnosis, output, values
from airflow_watermark.cli.connect import Lake, add_catalog_arguments
from airflow_watermark.cli.publish import describe, result_json
from airflow_watermark.model.holds import Cause, Range
from airflow_watermark.model.kafka import KafkaLag, lag_json
from airflow_watermark.model.outlook import Outlook, PartitionOutlook, show_share
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.status import State, Status
from airflow_watermark.model.times import SECOND, iso, show_time
from airflow_watermark.status.partitions import partition_state, why_stale
from airflow_watermark.store.settings import EVENT_TIME_COLUMN, SETTING_KEYS

_ROWS_SHOWN = 10
_FIGURES = ("Rows", "Expected", "Complete", "Usual", "Backlog")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="database.table")
    add_catalog_arguments(parser, reading=True)


def run(args: argparse.Namespace) -> int:
    lake = Lake(args)
    status, outcome = diagnosis.read(lake, args.table), None
    if status.publisher_key is not None:
        outcome = diagnosis.preview(lake, status.table)
    status, remedy = diagnosis.diagnosed(lake, status, outcome)
    properties = diagnosis.properties_of(lake, status)
    settings = {key: properties[key] for key in SETTING_KEYS if key in properties}
    if args.json:
        output.print_json(_as_json(status, remedy, outcome, settings))
    else:
        _show(status, outcome, settings)
        output.say()
        output.say(output.text("What to do: ", "bold"), remedy)
        if words := _next_command(status, outcome, settings):
            output.say("  ", values.show_command(words[0], status.table, *words[1:], *lake.flags))
    diagnosis.warn_of_slips(status.table, properties)
    return diagnosis.exit_for(status)


def _next_command(status: Status, outcome: PublishResult | None, settings: dict[str, str]) -> Sequence[str]:
    if outcome is None:
        return ()
    if status.state is State.ROLLED_BACK:
        return ("reset", "--to", "TIME")
    if status.state is State.PAUSED:
        return ("init", "--paused", "false")
    if not outcome.skipped and EVENT_TIME_COLUMN not in settings:
        return ("init", "--event-time-column", "COLUMN")
    return ("publish",) if outcome.advanced and status.state is State.PUBLISHER_NOT_RUNNING else ()


def _show(status: Status, outcome: PublishResult | None, settings: dict[str, str]) -> None:
    output.say(status, style="bold")
    output.say()
    facts: list[tuple[str, object]] = [("State", values.show_state(status.state))]
    if status.watermark:
        facts += [("Lag", values.show_lag(status)), ("Snapshot", status.watermark.snapshot_id)]
    facts += [("Held", str(hold)) for hold in status.holds if hold.is_passing]
    if status.stale:
        facts.append(("Stale", why_stale(status.stale)))
    if status.published_at:
        facts.append(("Published", _time(status.published_at)))
    if outcome and (outcome.advanced or outcome.reason != status.reason) and not outcome.skipped:
        facts.append(("Next publish", describe(outcome, dry_run=True)))
    output.print_table(("", ""), facts)
    if outcome and outcome.outlook:
        _show_outlook(outcome.outlook, status)
    elif outcome and outcome.sources:
        _section(
            ("Source", "Reached", "Last sent", ""),
            [
                (s.name, _time(s.progress), _time(s.last_seen), "idle" if s.idle else "" if n else "slowest")
                for n, s in enumerate(outcome.sources)
            ],
        )
    if outcome and outcome.kafka:
        _show_kafka(outcome.kafka)
    if outcome and outcome.commits:
        _section(
            ("Commit", "Committed (UTC)", "Lowest event", "Highest event", "Rows"),
            [(c.snapshot_id, *_times(c.committed_at, c.low, c.high), f"{c.rows:,}") for c in outcome.commits],
        )
    if settings:
        output.say()
        output.print_table(("Setting", "Value"), settings.items())


def _forecasts(outlook: Outlook, status: Status) -> list[PartitionOutlook]:
    """No time is promised for a partition that is held, unless it is a hole."""
    holds = [partition_state(status, Range(each.start, each.end)).hold for each in outlook.partitions]
    return [
        replace(each, ready_at=None) if hold and hold.cause != Cause.HOLE else each
        for each, hold in zip(outlook.partitions, holds, strict=True)
    ]


def _show_outlook(outlook: Outlook, status: Status) -> None:
    if outlook.partitions:
        _section(
            ("Partition (UTC)", "Rows", "Expected", "Complete", "Ready at (UTC)"),
            [
                (
                    *_times(each.start),
                    f"{each.rows:,}",
                    None if each.expected is None else f"{each.expected:,}",
                    None if each.completeness is None else show_share(each.completeness),
                    "unknown" if each.ready_at is None else _times(each.ready_at)[0],
                )
                for each in _forecasts(outlook, status)
            ],
        )
    if outlook.sources:
        _section(
            ("Source", "Reached (UTC)", f"Rows since {iso(outlook.since)[11:16]}", "Usual", ""),
            [
                (s.name, *_times(s.highest), f"{s.rows:,}", f"{s.usual:,}", "stalled" if s.stalled else "")
                for s in outlook.sources
            ],
        )


def _show_kafka(lag: KafkaLag) -> None:
    if not lag.partitions:
        return
    _section(
        ("Kafka partition", "Backlog", "Drained through (UTC)", "Clears at (UTC)"),
        [
            (
                f"{each.topic}-{each.partition}",
                f"{each.backlog:,}",
                *(_times(at)[0] if at else None for at in (each.drained_through, each.clears_at)),
            )
            for each in lag.partitions
        ],
    )
    blind = " A consumer group cannot show offsets that the writer skipped." if lag.source.group else ""
    output.say(f"Kafka was last sampled at {_time(lag.sampled_at)}.{blind}", style="dim")


def _section(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    output.say()
    output.print_table(
        headers, rows[:_ROWS_SHOWN], right=[name for name in headers if name.startswith(_FIGURES)]
    )
    if len(rows) > _ROWS_SHOWN:
        output.say(f"and {len(rows) - _ROWS_SHOWN:,} more; --json lists them all", style="dim")


def _time(millis: int | None) -> str | None:
    return None if millis is None else show_time(millis - millis % SECOND)


def _times(*moments: int | None) -> list[str]:
    """To the minute, so that a commit fits 80 columns."""
    return ["never" if moment is None else iso(moment)[:16].replace("T", " ") for moment in moments]


def _as_json(
    status: Status, remedy: str, outcome: PublishResult | None, settings: dict[str, str]
) -> dict[str, Any]:
    return {
        **values.status_json(status),
        "remedy": remedy,
        "published_at": values.iso_or_none(status.published_at),
        "next_publish": result_json(outcome) if outcome else None,
        "sources": [
            {
                "name": source.name,
                "progress": values.iso_or_none(source.progress),
                "last_seen": values.iso_or_none(source.last_seen),
                "idle": source.idle,
            }
            for source in (outcome.sources if outcome else ())
        ],
        "commits": [
            {
                "snapshot_id": commit.snapshot_id,
                "committed_at": iso(commit.committed_at),
                "min_event_time": iso(commit.low),
                "max_event_time": iso(commit.high),
                "rows": commit.rows,
            }
            for commit in (outcome.commits if outcome else ())
        ],
        "forecast": [
            {
                "start": iso(each.start),
                "end": iso(each.end),
                "rows": each.rows,
                "expected_rows": each.expected,
                "completeness": each.completeness,
                "ready_at": values.iso_or_none(each.ready_at),
            }
            for each in (_forecasts(outcome.outlook, status) if outcome and outcome.outlook else ())
        ],
        "kafka": lag_json(outcome.kafka) if outcome and outcome.kafka else None,
        "settings": settings,
    }
