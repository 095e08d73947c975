"""The commands that a table's remedies call for, quoted so that any name is safe to paste into a shell."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from airflow_watermark.model.holds import Cause, Range
from airflow_watermark.model.results import PartitionState
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import TableRef, given_fields
from airflow_watermark.model.times import iso
from airflow_watermark.ui._detail import Detail
from airflow_watermark.ui._partitions import PartitionLine

#: These take the options that say how a table is read.
_READING = ("explain", "partitions", "release")
_MOST_HOLDS = 5


class Command(NamedTuple):
    purpose: str
    text: str


def for_table(detail: Detail) -> Iterator[Command]:
    row, ref = detail.row, detail.row.ref
    if (status := row.status) is None:
        return
    if status.lacks_ledger:
        yield Command("See which ledger this is", "airflow-watermark ledger status")
    elif status.state is State.NOT_SET_UP:
        yield Command("Set it up", _command("onboard", ref))
    elif status.state is State.PAUSED:
        yield Command("When the repair is done", _command("init", ref, paused="false"))
    elif status.state is State.ROLLED_BACK and status.publisher_key:
        yield Command("With the time up to which its rows are there", _command("reset", ref, to="TIME"))
    elif status.state is State.IDLE and status.publisher_key and status.policy != "auto":
        yield Command("If the silence is an outage", _command("init", ref, paused="true"))
    elif row.record and detail.stopped_dags.get(row.record.dag_id or "") == "paused":
        words = ["airflow", "dags", "unpause", *_operand(row.record.dag_id or "")]
        yield Command("Unpause its publisher", shlex.join(words))
    stalled = [source.figures.name for source in detail.sources if source.is_stalled]
    # The setting is a list, so some names cannot be written in it.
    if stalled and all(name and name == name.strip() and "," not in name for name in stalled):
        names = ",".join(sorted({*detail.reading.history.retired_sources, *stalled}))
        yield Command(
            "If the stalled sources are gone for good", _command("init", ref, retired_sources=names)
        )
    for hold in [hold for hold in status.holds if hold.is_passing and not hold.inherited][:_MOST_HOLDS]:
        if hold.cause == Cause.BACKFILL:
            yield Command("When the backfill's load has succeeded", _ranged("backfill end", ref, hold.range))
        else:
            yield _release(ref, hold.range, f"To release {hold.range} as it is ({hold.cause})")
    if status.state is not State.ADVANCING:
        yield Command("See more", _command("explain", ref))


def for_partition(ref: TableRef, line: PartitionLine) -> Iterator[Command]:
    span = Range(line.start, line.end)
    if line.partition.state not in (PartitionState.READY, PartitionState.STALE):
        yield _release(ref, span, "To release it, whether or not its rows are there")
    yield Command("The same in a terminal", _ranged("partitions", ref, span))


def _release(ref: TableRef, span: Range, purpose: str) -> Command:
    return Command(purpose, _ranged("release", ref, span, reason="WHY"))


def _ranged(name: str, ref: TableRef, span: Range, **options: str) -> str:
    return _command(name, ref, start=iso(span.start), end=iso(span.end), **options)


def _command(name: str, ref: TableRef, **options: str) -> str:
    given = {key: value for key, value in given_fields(ref).items() if key != "table" and name in _READING}
    given.pop("catalog_name", None)
    where = {"conn_id": ref.conn_id, "catalog": getattr(ref, "catalog_name", None)}
    words: list[str] = []
    for key, value in {**options, **where, **given}.items():
        flag = "--" + key.replace("_", "-")
        if value:
            words += [flag] if value is True else [f"{flag}={value}"] if value[0] == "-" else [flag, value]
    table = _operand(ref.table)
    return shlex.join(["airflow-watermark", *name.split(), *(words + table if table[1:] else table + words)])


def _operand(name: str) -> list[str]:
    return ["--", name] if name.startswith("-") else [name]
