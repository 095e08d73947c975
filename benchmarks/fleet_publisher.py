"""One publish task over 1,000 tables, beside a plain loop of loads."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import time_machine

from airflow_watermark.model.times import HOUR
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from benchmarks import tables
from benchmarks.targets import Target

_TABLES = 1000
_CHANGED = 10


def _rate(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return _TABLES / (time.perf_counter() - began)


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    catalog = tables.catalog_in(folder)
    catalog.create_namespace("fleet")
    names = [f"fleet.t{n}" for n in range(_TABLES)]
    first, second = (tables.make_rows(100, tables.START + hours * HOUR + HOUR // 2) for hours in (0, 1))
    properties = {"watermark.event-time-column": "ts", "watermark.window-commits": "1"}
    for name in names:
        catalog.create_table(name, first.schema, properties=properties).append(first)

    def run(advances: int) -> None:
        context: Any = {}
        task = PublishWatermarkOperator(task_id="publish", namespace="fleet", iceberg_conn_id=tables.CATALOG)
        assert sum(entry["advanced"] for entry in task.execute(context)) == advances

    run(_TABLES)  # The first publish also makes the ledger.
    for name in names:
        catalog.load_table(name).append(second)
    advancing = _rate(lambda: run(_TABLES))
    third = tables.make_rows(100, tables.START + 2 * HOUR + HOUR // 2)
    for name in names[:_CHANGED]:
        catalog.load_table(name).append(third)
    few = _rate(lambda: run(_CHANGED))
    with time_machine.travel(time.time() + 2 * HOUR / 1000):  # Each table is due for a full look again.
        holding = _rate(lambda: run(0))
    loading = _rate(lambda: [catalog.load_table(name) for name in names])
    rates = {f"{_CHANGED} changed": few, "none changed, all looked at": holding, "all advancing": advancing}
    return [
        f"A plain loop of loads: {loading:.0f} tables/s",
        *(
            f"Publish task, {what}: {rate:.0f} tables/s ({loading / rate:.1f}x)"
            for what, rate in rates.items()
        ),
    ], [Target(f"A run over {_TABLES:,} tables, {_CHANGED} changed / plain loads", loading / few, 2)]
