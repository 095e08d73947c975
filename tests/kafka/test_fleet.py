"""Publishers' tasks on many tables, and the example Dag."""

import runpy

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from tests.support.kafka import Topic, as_table
from tests.support.kafka_fleet import fleet_costs
from tests.support.tasks import context


def test_all_tables_share_one_client_and_its_requests(cluster, lake, ledger_file, supervisor):
    costs = fleet_costs(cluster, lake, 10)
    assert (costs.advanced, costs.clients, costs.opens) == (10, 1, 1)
    assert costs.requests < 10


def test_the_example_dag_publishes(cluster, lake, ledger_file, supervisor, pytestconfig):
    names = ["ts", "topic", "kafka_partition", "kafka_offset"]
    rows = as_table(Topic(cluster, "clicks").send("09:10")).rename_columns(names)
    lake.create("lake.clicks", rows.schema, event_time_column=None, window_commits=None).append(rows)
    task = runpy.run_path(str(pytestconfig.rootpath / "dags" / "publish_from_kafka.py"))["publish"]
    task.execute(context())
    [hour] = IcebergWatermarkHook().get_partitions("lake.clicks", "2026-03-01T09:00Z", "2026-03-01T10:00Z")
    assert (str(hour.state), hour.basis) == ("ready", "kafka")
