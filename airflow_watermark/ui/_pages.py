"""Renders the pages. Everything is escaped unless it is marked otherwise here."""

import re
from collections.abc import Iterable
from datetime import UTC
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from airflow_watermark._clock import now_millis
from airflow_watermark.model.receipts import Receipt
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import TableRef, given_fields
from airflow_watermark.model.times import (
    DAY,
    MINUTE,
    SECOND,
    in_zone,
    iso,
    offset_at,
    show_duration,
    show_time,
    to_plain_datetime,
)
from airflow_watermark.status.remedies import ALL_WELL
from airflow_watermark.status.scoring import default_window
from airflow_watermark.store.events import Event
from airflow_watermark.ui._commands import for_partition, for_table
from airflow_watermark.ui._inventory import Use, Waiter
from airflow_watermark.ui._row import Row
from airflow_watermark.ui._runs import MOST_LINES

_TONES = {
    State.ERROR: "bad",
    State.UNREACHABLE: "bad",
    State.ROLLED_BACK: "bad",
    State.PUBLISHER_NOT_RUNNING: "bad",
    State.MISSING: "warn",
    State.NOT_SET_UP: "warn",
    State.HELD: "warn",
    State.WARMING_UP: "info",
    State.IDLE: "info",
    State.ADVANCING: "good",
}


def _row_tone(row: Row) -> str:
    """Green only when there is nothing to check."""
    doubted = row.state is State.ADVANCING and row.remedy != ALL_WELL
    return "plain" if doubted or row.state is None else _TONES.get(row.state, "plain")


def _state_tone(state: State, rows: Iterable[Row]) -> str:
    """That of all its rows, or plain if they differ."""
    tone = _TONES.get(state, "plain")
    return tone if all(_row_tone(row) == tone for row in rows if row.state is state) else "plain"


def _shorten(name: str, most: int = 48) -> str:
    """Keeps both ends, as long names often differ only in one."""
    half = most // 2
    return name if len(name) <= most else f"{name[:half]}…{name[1 - half :]}"


def _shorten_names(reason: str) -> str:
    return re.sub(r'"((?:[^"\\]|\\.)*)"', lambda quoted: f'"{_shorten(quoted[1])}"', reason)


def _percent(share: float) -> str:
    """Three digits, however small it is."""
    return f"{Decimal(f'{100 * share:.3g}'):f}%"


@pass_context
def _time(context: Context, time: int) -> str:
    return show_time(time - time % SECOND, context["zone"])


@pass_context
def _local(context: Context, time: int, form: str) -> str:
    return to_plain_datetime(time + offset_at(time, context["zone"])).strftime(form)


@pass_context
def _clock(context: Context, time: int) -> str:
    """To the minute, with its date unless that is today's."""
    day, today = (_local(context, each, "%Y-%m-%d") for each in (time, context["now"]))
    return _local(
        context,
        time,
        "%H:%M" if day == today else "%b %d %H:%M" if day[:4] == today[:4] else "%Y-%m-%d %H:%M",
    )


@pass_context
def _until(context: Context, start: int, end: int) -> str:
    is_one_day = _local(context, start, "%F") == _local(context, end, "%F")
    return f"{_clock(context, start)} to {_local(context, end, '%H:%M' if is_one_day else '%b %d %H:%M')}"


@pass_context
def _partition(context: Context, start: int) -> str:
    is_daily = context["detail"].boundaries.granularity == DAY
    return _local(context, start, "%Y-%m-%d" if is_daily else "%Y-%m-%d %H:%M")


@pass_context
def _zoned(context: Context, text: str) -> str:
    return in_zone(text, context["zone"])


@pass_context
def _sentence(context: Context, clause: str) -> str:
    # A clause that opens with a setting's or a table's name keeps its spelling.
    first = clause.partition(" ")[0]
    return _zoned(context, clause[:1].upper() + clause[1:] if first.isalpha() else clause).rstrip(".") + "."


def _remedy(text: str) -> Markup:
    parts = text.split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else escape(part) for n, part in enumerate(parts))


def _address(ref: TableRef) -> str:
    options = [
        f"{key}={value}" for key, value in given_fields(ref).items() if key not in ("table", "conn_id")
    ]
    return " · ".join(filter(None, [ref.format.capitalize(), ref.conn_id, *options]))


def _airflow_url(target: Use | Waiter | Receipt | Event) -> str:
    """Relative to the page, so that it holds under any path prefix."""
    parts = ["dags", target.dag_id or ""]
    if not isinstance(target, Use) and target.run_id:
        parts += ["runs", target.run_id]
    if isinstance(target, Waiter | Receipt):
        parts += ["tasks", target.task_id] + ["mapped", str(target.map_index)] * (target.map_index >= 0)
    return "../" + "/".join(quote(part, safe="") for part in parts)


def _by_task(waiters: list[Waiter]) -> list[list[Waiter]]:
    tasks: dict[tuple[str, str], list[Waiter]] = {}
    for waiter in waiters:
        tasks.setdefault((waiter.dag_id, waiter.task_id), []).append(waiter)
    return list(tasks.values())


def link(*, page: int | None, **values: object) -> str:
    """The address of a view, without what is the default."""
    values["page"] = page != 1 and page
    return "?" + urlencode({key: value for key, value in values.items() if value})


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    address=_address,
    airflow_url=_airflow_url,
    basis=lambda basis: basis if basis in ("declared", "propagated") else f"by {basis}",
    by_task=_by_task,
    clock=_clock,
    duration=lambda millis: show_duration(max(0, millis)),
    iso=iso,
    local=_local,
    number="{:,}".format,
    partition=_partition,
    percent=_percent,
    remedy=_remedy,
    row_tone=_row_tone,
    shorten=_shorten,
    shorten_names=_shorten_names,
    sentence=_sentence,
    time=_time,
    tone=_state_tone,
    window_start=lambda now: default_window(now).start,
    until=_until,
    zoned=_zoned,
)
_templates.globals.update(
    table_commands=for_table, partition_commands=for_partition, DAY=DAY, MINUTE=MINUTE, MOST_LINES=MOST_LINES
)


def render(name: str, **values: Any) -> str:
    """All of a view's times are in one ``zone``."""
    return _templates.get_template(name).render({"zone": UTC, "now": now_millis(), **values})
