"""What users copy from the example Dags."""

import ast
import runpy
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from airflow.providers.apache.iceberg.hooks.iceberg import IcebergHook

from airflow_watermark.operators import RepairOperator
from tests.support.lake import at
from tests.support.tasks import context

DAGS = Path(__file__).parent.parent / "dags"


def test_every_example_publisher_has_a_time_limit():
    limited = {
        f"{path.name}:{node.lineno}": any(keyword.arg == "execution_timeout" for keyword in node.keywords)
        for path in DAGS.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "PublishWatermarkOperator"
    }
    assert limited
    assert [place for place, has_limit in limited.items() if not has_limit] == []


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
def test_the_rollup_goes_at_its_deadline_and_the_total_waits_for_its_repair(use, supervisor):
    hourly, daily = (runpy.run_path(DAGS / "flights_rollup.py")[name] for name in ("hourly", "daily"))
    used = use("iceberg")
    catalog, time = IcebergHook().get_conn(), pa.timestamp("us", "UTC")
    settings = {"watermark.event-time-column": "scheduled_at", "watermark.window-commits": "1"}
    flights = catalog.create_table("lake.flights", pa.schema({"scheduled_at": time}), properties=settings)
    catalog.create_table("lake.flights_hourly", pa.schema({"hour": time, "flights": pa.int64()}))

    def land(now, *times):
        used.wait(now)
        flights.refresh().append(pa.table({"scheduled_at": pa.array(map(at, times), time)}))
        used.hook.publish_watermark("lake.flights")

    def run(dag, task_id):
        """For 09:00 to 10:00. None while it waits."""
        used.wait()
        ran = context("10:00", timedelta(hours=1))
        if not (ready := dag.get_task("ready").poke(ran).xcom_value):
            return None
        answer = dag.get_task(task_id).python_callable(ready, at("09:00"), at("10:00"))
        if dag is hourly:
            dag.get_task("declare").execute(ran)
        supervisor.states[dag.dag_id, "run"] = "success"
        return answer

    land("09:30", "09:10")
    assert run(hourly, "rollup") is None
    used.wait("12:05")
    assert (run(hourly, "rollup"), run(daily, "total")) == (1, None)
    land("12:10", "09:40")
    land("12:15", "12:10")
    used.wait("12:45")
    assert [each["dag_id"] for each in RepairOperator(task_id="repair").execute(context())] == [hourly.dag_id]
    assert (run(hourly, "rollup"), run(daily, "total")) == (2, 2)
