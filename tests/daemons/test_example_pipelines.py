"""The example Dags for propagation, with another connection and started by hand."""

import re
from datetime import timedelta

import pyarrow as pa
import pytest

from tests.support.engine import publish
from tests.support.lake import at

TIME = pa.timestamp("us", "UTC")
CHANGES = pa.schema([("id", pa.int64()), ("name", pa.string()), ("changed_at", TIME)])
MERGE, CONSUMER = "merge_customers", "hourly_customers"


@pytest.fixture(scope="module")
def lake(airflow, pytestconfig):
    lake = airflow.add_lake("pipelines")
    source = (pytestconfig.rootpath / "dags" / "cdc_to_base_table.py").read_text()
    source = source.replace("IcebergHook()", 'IcebergHook("pipelines")')
    source = source.replace("catchup=False", 'catchup=False, default_args={"iceberg_conn_id": "pipelines"}')
    airflow.add_dag_file("cdc_to_base_table.py", re.sub(r'schedule="[^"]*"', "schedule=None", source))
    airflow.wait_for_dags(MERGE, CONSUMER)
    yield lake
    for dag_id in (MERGE, CONSUMER):
        airflow.api.pause(dag_id)


def test_a_consumer_of_a_base_table_wakes_when_the_merge_propagates(airflow, lake):
    changes = lake.create("lake.customer_changes", CHANGES, event_time_column="changed_at")
    base = lake.create("lake.customers", CHANGES, event_time_column=None, mode="propagated")
    consumer = airflow.wait(lambda: airflow.api.runs(CONSUMER), "a scheduled run of the consumer")[0]
    airflow.wait_for_task(CONSUMER, consumer["dag_run_id"], "wait", "deferred")
    end = at(consumer["data_interval_end"])
    old = pa.table([[1, 2], ["Ada", "Bo"], [end - timedelta(minutes=30)] * 2], schema=CHANGES)
    base.append(old)
    changes.append(old)
    changes.append(pa.table([[2, 3], ["Bob", "Cy"], [end] * 2], schema=CHANGES))
    publish(lake.catalog, "lake.customer_changes")

    assert airflow.wait_for_run(MERGE, airflow.api.trigger(MERGE)) == "success"

    assert airflow.wait_for_run(CONSUMER, consumer["dag_run_id"]) == "success"
    assert airflow.api.xcom(CONSUMER, consumer["dag_run_id"], "count_customers") == 3
    assert sorted(base.refresh().scan().to_arrow()["name"].to_pylist()) == ["Ada", "Bob", "Cy"]
