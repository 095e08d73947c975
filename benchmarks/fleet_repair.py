"""A repair with nothing to do, over 1,000 tables and 100,000 receipts, and over a tenth as many."""

import json
import os
import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any
from unittest.mock import patch

from sqlalchemy import Engine, event

from airflow_watermark._clock import now_millis
from airflow_watermark.model.receipts import Receipt
from airflow_watermark.model.times import DAY, HOUR
from airflow_watermark.operators import RepairOperator
from airflow_watermark.store.contract import Listing, Memory, Update
from airflow_watermark.store.ledger import schema
from airflow_watermark.store.ledger.location import VARIABLE, open_ledger
from benchmarks.targets import Target

_TABLES = 1000


def _fill(file: Path, hours: int) -> None:
    """Each table has an hourly consumer with repair, whose output is the next. A tenth have late rows."""
    ledger, now = open_ledger(file), now_millis()
    for n in range(_TABLES):
        listing = Listing(
            f"id{n}", "iceberg", f"lake.t{n}", "{}", f"/t{n}", "table", now, 1, now, "advancing"
        )
        ledger.save(Update(memory=Memory(listing=listing), now=now))
    with ledger.database.writing() as connection:
        for n in range(_TABLES):
            receipts, links = [], []
            for end in range(now, now - hours * HOUR, -HOUR):
                receipt = Receipt(
                    id=uuid.uuid4().hex,
                    dag_id=f"dag{n}",
                    run_id=f"scheduled__{end}",
                    task_id="ready",
                    table=f"lake.t{n}",
                    ref="{}",
                    identity=None,
                    start_ms=end - HOUR,
                    end_ms=end,
                    rows=10_000,
                    changed_rows=int(n % 10 == 0),
                    tolerance=0.001,
                    released_at=end,
                    repair_until=end + 45 * DAY,
                )
                receipts.append({**asdict(receipt), "table_id": n + 1, "expires_at": end + 75 * DAY})
                edges = {"start_ms": end - HOUR, "end_ms": end, "is_stale": False}
                links.append({"table_id": (n + 1) % _TABLES + 1, "receipt_id": receipt.id, **edges})
            connection.execute(schema.receipts.insert(), receipts)
            connection.execute(schema.lineage.insert(), links)


def _idle(file: Path) -> tuple[float, int]:
    """Its CPU seconds, which on SQLite include the database's, and its queries."""
    queries = []

    def count(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
        queries.append(statement)

    with patch.dict(os.environ, {VARIABLE: json.dumps({"conn_type": "sqlite", "host": str(file)})}):
        event.listen(Engine, "before_cursor_execute", count)
        began = time.process_time()
        assert RepairOperator(task_id="repair").execute({}) == []
        cpu = time.process_time() - began
        event.remove(Engine, "before_cursor_execute", count)
    return cpu, sum("watermark_" in statement for statement in queries)


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    found, notes = {}, []
    for hours in (10, 100):
        _fill(file := folder / f"receipts{hours}.db", hours)
        cpu, queries = found[hours] = _idle(file)
        size = file.stat().st_size / (hours * _TABLES)
        notes.append(
            f"{hours * _TABLES:,} receipts: {cpu:.2f} s CPU, {queries} queries, {size:.0f} bytes each"
        )
        file.unlink()
    return notes, [
        Target("An idle repair over 100,000 receipts, CPU s", found[100][0], 2),
        Target("Its queries, 100,000 / 10,000 receipts", found[100][1] / found[10][1], 1),
        Target("Its CPU, the same", found[100][0] / found[10][0], 12),
    ]
