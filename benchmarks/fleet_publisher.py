"""One publish task over 1,000 tables with a goal and a source column, beside a plain loop of loads."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import time_machine
from airflow.sdk.execution_time import task_runner

from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.operators import PublishWatermarkOperator
from benchmarks import tables
from benchmarks.targets import Target
from tests.support.supervisor import Supervisor

_TABLES = int(os.environ.get("TABLES", "1000"))
_PROPERTIES = {
    "watermark.event-time-column": "ts",
    "watermark.source-column": "shard",
    "watermark.completeness": "99.9%",
}


class Cost(NamedTuple):
    cpu: float
    #: For each table, by this process.
    kilobytes: float


def _written() -> int:
    counters = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counters["wchar"])


def _cost(work: Callable[[], object]) -> Cost:
    began, before = time.process_time(), _written()
    work()
    return Cost(time.process_time() - began, (_written() - before) / 1000 / _TABLES)


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    catalog, supervisor = tables.catalog_in(folder), Supervisor()
    catalog.create_namespace("fleet")
    names = [f"fleet.t{n}" for n in range(_TABLES)]
    calls: list[object] = []
    supervisor.fails = calls.append

    def commit(at: int) -> None:
        clock.move_to(at / 1000)
        rows = tables.make_rows(100, at)
        for name in names:
            catalog.create_table_if_not_exists(name, rows.schema, properties=_PROPERTIES).append(rows)

    def publish() -> None:
        context: Any = {}
        clock.shift(30)
        calls.clear()
        task = PublishWatermarkOperator(task_id="publish", namespace="fleet", iceberg_conn_id=tables.CATALOG)
        assert len(task.execute(context)) == _TABLES

    with (
        time_machine.travel(tables.START / 1000, tick=False) as clock,
        mock.patch.object(task_runner, "SUPERVISOR_COMMS", supervisor, create=True),
    ):
        # Long enough ago for a first watermark, whose publish also makes the ledger.
        commit(tables.START + 10 * MINUTE)
        commit(tables.START + 8 * HOUR + 10 * MINUTE)
        publish()
        commit(tables.START + 8 * HOUR + 15 * MINUTE)
        busy, asked = _cost(publish), len(calls)
        idle = _cost(publish)
        plain = _cost(lambda: [catalog.load_table(name) for name in names])
    return [f"A plain loop of loads: {plain.cpu / _TABLES * 1000:.2f} ms of CPU a table"], [
        Target("No new commit and nothing due: CPU / plain loads", idle.cpu / plain.cpu, 3),
        Target("The same: KB written for each table", idle.kilobytes, 5),
        Target("One new commit each: CPU / plain loads", busy.cpu / plain.cpu, 15),
        Target("The same: KB written for each table", busy.kilobytes, 80),
        Target("Calls to Airflow's API server in a run", max(asked, len(calls)), 10),
    ]
