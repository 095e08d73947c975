"""The Watermarks page over 1,000 tables whose home is the ledger, each with 30 days of hourly partitions."""

import time
from pathlib import Path
from typing import Any

from sqlalchemy import event, select
from sqlalchemy.engine import Engine

from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.store.ledger import schema
from airflow_watermark.store.ledger.location import default_file, open_ledger
from benchmarks import tables
from benchmarks.targets import Target
from tests.support.page import Site

_FEW, _MANY = 10, 1000
_HOURS = 30 * 24


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    some = _make_tables(folder, "few", _FEW)
    few, _, _ = _show(some)
    many, reading, viewing = _show(some + _make_tables(folder, "many", _MANY - _FEW))
    return [
        f"Ledger queries for one reading: {few} at {_FEW} tables, {many} at {_MANY:,}",
        f"CPU at {_MANY:,} tables: {reading:.1f} s to read them, then {1000 * viewing:.0f} ms for each view",
    ], [Target(f"Page: ledger queries at {_MANY:,} tables against {_FEW}", many / few, 1)]


def _make_tables(folder: Path, namespace: str, count: int) -> list[IcebergTable]:
    now = tables.START + _HOURS * HOUR
    catalog, rows = tables.catalog_in(folder), tables.make_rows(10, now - MINUTE)
    catalog.create_namespace(namespace)
    refs = [IcebergTable(f"{namespace}.t{n}", conn_id=tables.CATALOG) for n in range(count)]
    settings = {"event-time-column": "ts", "window-commits": "1", "store": "ledger"}
    for ref in refs:
        properties = {f"watermark.{key}": value for key, value in settings.items()}
        catalog.create_table(ref.table, rows.schema, properties=properties).append(rows)
    context: Any = {}
    PublishWatermarkOperator(task_id="publish", namespace=namespace, iceberg_conn_id=tables.CATALOG).execute(
        context
    )
    # Written straight to the ledger, as 720,000 real releases would take hours.
    starts = range(now - _HOURS * HOUR, now - 2 * HOUR, HOUR)
    counts = {"appended_rows": 1000, "late_rows": 1, "changed_rows": 0, "maybe_late_rows": 0}
    usual = {**counts, "exact": True, "gap": False, "goal": 0.99}
    month = [{"start_ms": at, "end_ms": at + HOUR, "released_at": at + 70 * MINUTE, **usual} for at in starts]
    ours = select(schema.tables.c.id).where(schema.tables.c.name.startswith(f"{namespace}."))
    with open_ledger(default_file()).database.writing() as connection:
        for table_id in connection.scalars(ours).all():
            connection.execute(schema.partitions.insert().values(table_id=table_id), month)
    return refs


def _show(refs: list[IcebergTable]) -> tuple[int, float, float]:
    """The ledger queries and CPU seconds until every table is shown, and the CPU seconds of another view."""
    site, queries = Site(), []
    for ref in refs:
        site.reads(ref)
    # The clock stands still, so that each thing is read once, however slow the machine.
    site.ticker.step = 0

    def note(connection: object, cursor: object, statement: str, *_: object) -> None:
        if "FROM watermark_" in statement:
            queries.append(statement)

    with site:
        event.listen(Engine, "before_cursor_execute", note)
        began = time.process_time()
        found = site.tables(limit=_MANY).values()
        read = time.process_time()
        assert sum(bool(table["watermark"] and table["verdict"]) for table in found) == len(refs)
        site.html(sort="-goal")  # Compiles the templates.
        warm = time.process_time()
        site.html(sort="-goal")
        event.remove(Engine, "before_cursor_execute", note)
    return len(queries), read - began, time.process_time() - warm
