"""`run_per_partition` with repair and a deadline, and a declaration that names only its table."""

from copy import copy
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from airflow_watermark.assets import run_per_partition
from airflow_watermark.operators import DeclareWatermarkOperator
from tests.assets.conftest import parsed  # noqa: F401
from tests.support.lake import at, rows
from tests.support.tasks import context, logged


class PartitionedJob:
    def __init__(self, scene, dags, **terms):
        self.scene, self.target = scene, scene.job("output")
        with DAG("hourly", start_date=at("09:00"), catchup=True) as self.dag:
            self.declare = DeclareWatermarkOperator(task_id="declare", table=self.target.ref)
            run_per_partition(scene.raw, **terms) >> self.declare
        self.relay = dags()["hourly__relay"].get_task("relay")

    def new_runs(self):
        self.scene.table.wait()
        return self.relay.execute({"ti": RuntimeTaskInstance})

    def run(self, run_id):
        self.scene.table.wait()
        made = next(each for each in self.scene.airflow.runs if each.run_id == run_id)
        given = context(made.logical_date.isoformat(), timedelta(0), run_id=run_id, dag=self.dag)
        given["dag_run"] = SimpleNamespace(conf=made.conf)
        result = copy(self.dag.get_task("partition")).poke(given).xcom_value
        self.target.output.append(rows(made.logical_date))
        self.scene.table.wait()
        self.declare.execute(given)
        self.scene.airflow.states["hourly", run_id] = "success"
        return result

    def states(self, *ends):
        return [str(self.target.partition(end).state) for end in ends]


@pytest.fixture
def job(scene, parsed):  # noqa: F811
    scene.fill()
    return PartitionedJob(scene, parsed, repair="3d", deadline="1h")


def test_each_run_declares_its_own_partition_and_is_repaired(scene, job):
    nine, ten = job.new_runs()
    job.run(nine), job.run(ten)
    scene.late("10:30")
    scene.table.wait("13:01")
    [eleven] = job.new_runs()
    assert job.run(eleven)["partial"]
    assert job.states("10:00", "11:00", "12:00") == ["ready", "stale", "partial"]
    said = logged(job.relay)
    assert job.new_runs() == [] and not any("If it was reset" in line for line in said)

    scene.table.publish("12:10", now="13:05")
    assert scene.repair() == [("hourly", ten), ("hourly", eleven)]
    job.run(ten), job.run(eleven)
    assert job.states("10:00", "11:00", "12:00") == ["ready"] * 3 and scene.repair(after=600) == []


def test_a_partitions_end_declares_no_run_that_failed_before_it(scene, job):
    scene.table.publish("12:05")
    nine, _, eleven = job.new_runs()
    job.run(nine)
    job.declare.through = at("12:00")
    job.run(eleven)
    assert job.states("10:00") == ["ready"] and job.states("11:00") != ["ready"]
