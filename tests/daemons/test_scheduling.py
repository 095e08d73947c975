"""The event-driven example Dags on a connection of their own, and a publisher with outlets."""

import pyarrow as pa
import pytest

from tests.support.lake import at

CONN = "scheduling_lake"
PARTITIONS, ADVANCE = "hourly_iceberg_partitions", "on_watermark_advance"
SCHEMA = pa.schema([("scheduled_at", pa.timestamp("us", "UTC"))])
PUBLISHER = f"""
from airflow.sdk import Asset, AssetAlias
from airflow_watermark.operators.iceberg import PublishWatermarkOperator

with DAG("scheduling_publisher"):
    outlets = [Asset("scheduling_any"), AssetAlias("scheduling_tables")]
    PublishWatermarkOperator(task_id="publish", namespace="lake", iceberg_conn_id="{CONN}", outlets=outlets)
"""


@pytest.fixture(scope="module")
def flights(airflow, pytestconfig):
    table = airflow.add_lake(CONN).create("lake.flights", SCHEMA, event_time_column="scheduled_at")
    source = "".join(
        (pytestconfig.rootpath / "dags" / f"{name}.py").read_text() for name in (PARTITIONS, ADVANCE)
    )
    source = source.replace('IcebergTable("lake.flights"', f'IcebergTable("lake.flights", conn_id="{CONN}"')
    source = source.replace("Hook()", f'Hook("{CONN}")').replace("poll_interval=5", "poll_interval=1")
    dag_ids = (PARTITIONS, f"{PARTITIONS}__relay", ADVANCE, "scheduling_publisher")
    airflow.add_dags(source + PUBLISHER, *dag_ids)
    airflow.wait_for_watchers(PARTITIONS, 2)
    yield table
    for dag_id in dag_ids:
        airflow.api.pause(dag_id)


def test_one_advance_gives_one_event_and_one_run_of_each_example(airflow, flights):
    for times in (["08:30", "09:10", "09:50"], ["10:05"]):
        flights.append(pa.table({"scheduled_at": [at(time) for time in times]}, SCHEMA))
    for _ in range(2):
        run_id = airflow.api.trigger("scheduling_publisher")
        assert airflow.wait_for_run("scheduling_publisher", run_id) == "success"

    for dag_id, task_id, count in ((PARTITIONS, "count_flights", 2), (ADVANCE, "count_final_flights", 3)):
        (run,) = airflow.wait(lambda dag_id=dag_id: airflow.api.runs(dag_id), f"a run of {dag_id}")
        assert airflow.wait_for_run(dag_id, run["dag_run_id"]) == "success"
        assert airflow.api.xcom(dag_id, run["dag_run_id"], task_id) == count

    events = airflow.api.items("assets/events", "asset_events", source_dag_id="scheduling_publisher")
    extras = {event["name"]: event["extra"] for event in events}
    entry = extras[f"watermark://iceberg/{CONN}/lake.flights?watch=false"]
    assert (len(events), entry["watermark"]) == (2, "2026-03-01T10:00:00Z")
    assert extras["scheduling_any"] == {"tables": [entry]}
