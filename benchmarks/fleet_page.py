"""The Watermarks page over 1,000 tables whose home is the ledger, each with 30 days of hourly partitions."""

import time
from pathlib import Path
from typing import Any

from fastapi.testclient import TestClient
from sqlalchemy import event, select
from sqlalchemy.engine import Engine

from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.runtime.link import Role
from airflow_watermark.store.ledger import schema
from airflow_watermark.store.ledger.location import default_file, open_ledger
from airflow_watermark.ui import _app
from airflow_watermark.ui._access import Viewer, current_viewer
from airflow_watermark.ui._board import Board
from airflow_watermark.ui._inventory import Inventory, Use
from benchmarks import tables
from benchmarks.targets import Target
from demo.processes import wait_until

_FEW, _MANY = 10, 1000
_HOURS = 30 * 24


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    refs = _make_tables(folder)
    (few, _, _), (many, reading, viewing) = _show(refs[:_FEW]), _show(refs)
    return [
        f"Ledger queries for one reading: {few} at {_FEW} tables, {many} at {_MANY:,}",
        f"CPU at {_MANY:,} tables: {reading:.1f} s to read them, then {1000 * viewing:.0f} ms for each view",
    ], [Target(f"Page: ledger queries at {_MANY:,} tables against {_FEW}", many / few, 1)]


def _make_tables(folder: Path) -> list[IcebergTable]:
    catalog, rows = tables.catalog_in(folder), tables.make_rows(10, tables.START + _HOURS * HOUR - MINUTE)
    catalog.create_namespace("page")
    refs = [IcebergTable(f"page.t{n}", conn_id=tables.CATALOG) for n in range(_MANY)]
    settings = {"event-time-column": "ts", "window-commits": "1", "store": "ledger"}
    for ref in refs:
        properties = {f"watermark.{key}": value for key, value in settings.items()}
        catalog.create_table(ref.table, rows.schema, properties=properties).append(rows)
    context: Any = {}
    PublishWatermarkOperator(task_id="publish", namespace="page", iceberg_conn_id=tables.CATALOG).execute(
        context
    )
    # Written straight to the ledger, as 720,000 real releases would take hours.
    starts = range(tables.START, tables.START + (_HOURS - 2) * HOUR, HOUR)
    counts = {"appended_rows": 1000, "late_rows": 1, "changed_rows": 0, "maybe_late_rows": 0}
    usual = {**counts, "exact": True, "gap": False, "goal": 0.99}
    month = [{"start_ms": at, "end_ms": at + HOUR, "released_at": at + 70 * MINUTE, **usual} for at in starts]
    ours = select(schema.tables.c.id).where(schema.tables.c.name.startswith("page."))
    with open_ledger(default_file()).database.writing() as connection:
        for table_id in connection.scalars(ours).all():
            connection.execute(schema.partitions.insert().values(table_id=table_id), month)
    return refs


def _show(refs: list[IcebergTable]) -> tuple[int, float, float]:
    """The ledger queries and CPU seconds until every table is shown, and the CPU seconds of another view."""
    inventory, queries = Inventory(), []
    for ref in refs:
        inventory.uses[ref].add(Use(Role.READS, "dag", "task"))
    # The clock stands still, so that each thing is read once, however slow the machine.
    app = _app.create_app(Board(lambda: inventory, lambda: 0.0))
    viewer = Viewer({"dag"}, lambda dag_id: True, lambda key: True)
    app.dependency_overrides = {_app.reads_dags: lambda: None, current_viewer: lambda: viewer}
    client = TestClient(app)

    def note(connection: object, cursor: object, statement: str, *_: object) -> None:
        if "FROM watermark_" in statement:
            queries.append(statement)

    def is_shown() -> bool:
        found = client.get("/api/tables", params={"limit": _MANY}).json()["tables"]
        return sum(bool(table["watermark"] and table["verdict"]) for table in found) == len(refs)

    event.listen(Engine, "before_cursor_execute", note)
    began = time.process_time()
    wait_until(is_shown, "every table to be read", timeout=600, interval=1)
    read = time.process_time()
    client.get("/view", params={"sort": "-goal"}).raise_for_status()  # Compiles the templates.
    warm = time.process_time()
    client.get("/view", params={"sort": "-goal"}).raise_for_status()
    event.remove(Engine, "before_cursor_execute", note)
    return len(queries), read - began, time.process_time() - warm
