"""Renders the pages. Everything is escaped unless it is marked otherwise here."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import TableRef, given_fields
from airflow_watermark.model.times import DAY, MINUTE, SECOND, show_duration, show_time, to_plain_datetime
from airflow_watermark.status.remedies import ALL_WELL
from airflow_watermark.ui._inventory import Use, Waiter
from airflow_watermark.ui._partitions import Partition
from airflow_watermark.ui._row import Row

_TONES = {
    State.ERROR: "bad",
    State.UNREACHABLE: "bad",
    State.ROLLED_BACK: "bad",
    State.PUBLISHER_NOT_RUNNING: "bad",
    State.MISSING: "warn",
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


def _partition(start: int, boundaries: Boundaries) -> str:
    form = "%Y-%m-%d" if boundaries.granularity == DAY else "%Y-%m-%d %H:%M"
    return to_plain_datetime(start).astimezone(boundaries.zone).strftime(form)


def _runs(partitions: Iterable[Partition], boundaries: Boundaries) -> str:
    """Their names, with neighbours given as a range."""
    runs: list[list[Partition]] = []
    for partition in partitions:
        if not runs or runs[-1][-1].end != partition.start:
            runs.append([])
        runs[-1].append(partition)
    ends = (dict.fromkeys((run[0].start, run[-1].start)) for run in runs)
    return ", ".join(" through ".join(_partition(start, boundaries) for start in pair) for pair in ends)


def _percent(share: float) -> str:
    """Three digits, however small it is."""
    return f"{Decimal(f'{100 * share:.3g}'):f}%"


def _soon(time: int, now: int) -> str:
    """Rounded up to the minute, with its date unless that is today's."""
    time += -time % MINUTE
    return to_plain_datetime(time).strftime("%H:%M UTC") if time // DAY == now // DAY else show_time(time)


def _cell_label(start: int, boundaries: Boundaries) -> str:
    local = to_plain_datetime(start).astimezone(boundaries.zone)
    begins_day = boundaries.granularity == DAY or not (local.hour or local.minute)
    return local.strftime("%b %d" if begins_day else "%H:%M")


def _sentence(clause: str) -> str:
    # A clause that opens with a setting's or a table's name keeps its spelling.
    first = clause.partition(" ")[0]
    return (clause[:1].upper() + clause[1:] if first.isalpha() else clause).rstrip(".") + "."


def _remedy(text: str) -> Markup:
    parts = text.split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else escape(part) for n, part in enumerate(parts))


def _address(ref: TableRef) -> str:
    options = [
        f"{key}={value}" for key, value in given_fields(ref).items() if key not in ("table", "conn_id")
    ]
    return " · ".join(filter(None, [ref.format.capitalize(), ref.conn_id, *options]))


def _airflow_url(target: Use | Waiter) -> str:
    """Relative to the page, so that it holds under any path prefix."""
    parts = ["dags", target.dag_id]
    if isinstance(target, Waiter):
        parts += ["runs", target.run_id, "tasks", target.task_id]
        parts += ["mapped", str(target.map_index)] if target.map_index >= 0 else []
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
    by_task=_by_task,
    clock=lambda millis, form="%H:%M": to_plain_datetime(millis).strftime(form),
    day=lambda millis, zone: to_plain_datetime(millis).astimezone(zone).strftime("%b %d"),
    duration=lambda millis: show_duration(max(0, millis)),
    cell_label=_cell_label,
    number="{:,}".format,
    partition=_partition,
    percent=_percent,
    remedy=_remedy,
    runs=_runs,
    row_tone=_row_tone,
    shorten=_shorten,
    shorten_names=_shorten_names,
    sentence=_sentence,
    soon=_soon,
    time=lambda millis: show_time(millis - millis % SECOND),
    tone=_state_tone,
)


def render(name: str, **values: Any) -> str:
    return _templates.get_template(name).render(values)
