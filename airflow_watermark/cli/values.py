"""Values as they are typed in a shell, and as they are shown."""

import argparse
import re
import shlex
from collections.abc import Sized
from typing import Any

from rich.text import Text

from airflow_watermark.cli import output
from airflow_watermark.model.holds import Range
from airflow_watermark.model.status import State, Status, Watermark, lag_of
from airflow_watermark.model.times import iso, parse_duration, show_duration, show_time, to_millis

_STYLES = {
    State.ADVANCING: "green",
    State.IDLE: "cyan",
    State.WARMING_UP: "cyan",
    State.HELD: "yellow",
    State.PAUSED: "yellow",
}


def add_range_arguments(parser: argparse.ArgumentParser) -> None:
    begins = "where the range begins; in watermark.timezone unless it names a zone"
    parser.add_argument("--start", required=True, metavar="TIME", help=begins)
    parser.add_argument("--end", required=True, metavar="TIME", help="the first instant after the range")


def add_reason_argument(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument("--reason", required=required, metavar="TEXT", help="why, for the table's history")


def parse_wait(value: str, what: str) -> int:
    """Milliseconds. A bare number is seconds, as it is for ``sleep`` and ``timeout``."""
    return parse_duration(
        f"{value.strip()}s" if re.fullmatch(r"\s*\d+(\.\d+)?\s*", value) else value, what=what
    )


def show_state(state: State) -> Text:
    return output.text(state.value, _STYLES.get(state, "red"))


def show_watermark(watermark: Watermark | None) -> str:
    return show_time(to_millis(watermark.time)) if watermark else "none"


def show_lag(status: Status) -> str | None:
    lag = lag_of(status)
    return None if lag is None else show_duration(lag)


def count_tables(tables: Sized) -> str:
    return f"{len(tables):,} table{'s' * (len(tables) != 1)}"


def show_command(*words: str) -> output.Unbroken:
    return output.Unbroken(shlex.join(["airflow-watermark", *words]))


def iso_or_none(time: Watermark | int | None) -> str | None:
    return None if time is None else iso(to_millis(time.time) if isinstance(time, Watermark) else time)


def range_json(span: Range) -> dict[str, str]:
    return {"start": iso(span.start), "end": iso(span.end)}


def status_json(status: Status) -> dict[str, Any]:
    lag = lag_of(status)
    return {
        "table": status.table,
        "watermark": iso_or_none(status.watermark),
        "snapshot_id": status.watermark.snapshot_id if status.watermark else None,
        "lag_seconds": None if lag is None else lag // 1000,
        "state": status.state.value,
        "reason": status.reason,
        **({"backfills": list(map(range_json, status.backfills))} if status.backfills else {}),
    }
