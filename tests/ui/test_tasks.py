"""What the page learns from real serialized Dags and triggers, and where tasks link to."""

import json
import subprocess
import sys

import pytest
from airflow.sdk import DAG, BaseOperator
from airflow.serialization import serialized_objects

from airflow_watermark.assets import run_per_partition, watermark_asset
from airflow_watermark.model.tables import IcebergTable, PaimonTable, ref_id
from airflow_watermark.operators.iceberg import (
    CaptureWatermarksOperator,
    LateDataOperator,
    PropagateWatermarkOperator,
    PublishWatermarkOperator,
)
from airflow_watermark.operators.lag import WatermarkLagCheckOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from airflow_watermark.triggers.multi import MultiTableWatermarkTrigger
from airflow_watermark.triggers.paimon import PaimonWatermarkTrigger
from airflow_watermark.ui._declared import declared_tasks, stored_refs, trigger_refs

A, B = IcebergTable("lake.a"), IcebergTable("lake.b")
P = PaimonTable("lake.p", conn_id="pm", timezone="Asia/Shanghai", branch="dev")
ENDED = PaimonTable("lake.p", release_on_end_of_input=True)
PAIMON = {"paimon_conn_id": "pm", "timezone": "Asia/Shanghai", "branch": "dev"}
DEFAULT = {"iceberg_default"}


class OwnSensor(IcebergWatermarkSensor):
    pass


def declared(build):
    with DAG("d") as dag:
        BaseOperator(task_id="unrelated")
        build()
    serializer = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    tasks = declared_tasks(json.loads(json.dumps(serializer.to_dict(dag))))
    assert "unrelated" not in tasks
    return tasks["t"]


@pytest.mark.parametrize(
    ("kind", "arguments", "role", "refs"),
    [
        (IcebergWatermarkSensor, {"table": " lake.a "}, "waits", [A]),
        (OwnSensor, {"table": "lake.a", "target_time": "{{ ts }}"}, "waits", [A]),
        (PaimonWatermarkSensor, {"table": "lake.p", "wait_for_tag": True, **PAIMON}, "waits", [P]),
        (PaimonWatermarkSensor, {"table": "lake.p", "release_on_end_of_input": True}, "waits", [ENDED]),
        (MultiTableWatermarkSensor, {"tables": [A, P, "lake.b"]}, "waits", [A, P, B]),
        (PublishWatermarkOperator, {"table": "lake.a"}, "publishes", [A]),
        (PublishWatermarkOperator, {"tables": ("lake.a", "lake.b")}, "publishes", [A, B]),
        (PropagateWatermarkOperator, {"table": "lake.a", "inputs": "{{ x }}"}, "publishes", [A]),
        (CaptureWatermarksOperator, {"tables": ["lake.b"]}, "reads", [B]),
        (LateDataOperator, {"table": "lake.a"}, "reads", [A]),
        (WatermarkLagCheckOperator, {"table": P, "max_lag": "2h"}, "reads", [P]),
        (WatermarkLagCheckOperator, {"tables": ["lake.a", P], "max_lag": "2h"}, "reads", [A, P]),
    ],
)
def test_a_task_links_to_the_tables_that_its_dag_declares(kind, arguments, role, refs):
    task = declared(lambda: kind(task_id="t", **arguments))
    assert (task.role, list(task.refs), task.open_ended) == (role, refs, False)
    assert task.connections == {ref.conn_id for ref in refs}

    operator = kind(task_id="t", dag=DAG("d"), **arguments)
    query = f"table={ref_id(refs[0])}" if len(refs) == 1 else "dag_id=d&task_id=t"
    assert operator.operator_extra_links[0].get_link(operator) == f"plugin/watermarks?{query}"


@pytest.mark.parametrize(
    ("build", "connections"),
    [
        (lambda: IcebergWatermarkSensor(task_id="t", table="lake.{{ params.t }}"), DEFAULT),
        (lambda: IcebergWatermarkSensor(task_id="t", table="lake.a", iceberg_conn_id="{{ x }}"), None),
        (lambda: IcebergWatermarkSensor(task_id="t", table=BaseOperator(task_id="x").output), DEFAULT),
        (lambda: IcebergWatermarkSensor(task_id="t", table="no_namespace"), DEFAULT),
        (lambda: PublishWatermarkOperator(task_id="t", namespace="lake"), DEFAULT),
        (lambda: PublishWatermarkOperator(task_id="t", tables=[f"lake.t{n}" for n in range(999)]), DEFAULT),
        (lambda: OwnSensor.partial(task_id="t").expand(table=BaseOperator(task_id="x").output), DEFAULT),
        (lambda: OwnSensor.partial(task_id="t").expand_kwargs([{"table": "lake.a"}]), None),
        (lambda: MultiTableWatermarkSensor(task_id="t", tables="{{ params.tables }}"), None),
        (lambda: run_per_partition("lake.a", task_id="t"), None),
    ],
)
def test_what_only_a_run_can_tell_is_not_guessed(build, connections):
    task = declared(build)
    assert (task.refs, task.open_ended, task.connections) == ((), True, connections)


def test_a_task_mapped_over_a_list_of_tables():
    task = declared(lambda: PaimonWatermarkSensor.partial(task_id="t", **PAIMON).expand(table=["lake.p"]))
    assert (task.refs, task.open_ended) == ((P,), False)


def test_a_bad_argument_does_not_break_the_link():
    operator = IcebergWatermarkSensor(task_id="t", table="no_namespace", dag=DAG("d"))
    assert operator.operator_extra_links[0].get_link(operator).endswith("?dag_id=d&task_id=t")


def test_triggers_and_watchers_name_their_tables():
    target = "2026-03-01T11:00:00Z"
    for trigger, refs in [
        (PaimonWatermarkTrigger(table="lake.p", target_time=target, first_snapshot=True, **PAIMON), [P]),
        (MultiTableWatermarkTrigger(tables=[A, P], target_time=target), [A, P]),
        (watermark_asset(P, granularity="1d", timezone="UTC").watchers[0].trigger, [P]),
    ]:
        assert [ref.polled for ref in trigger_refs(trigger.serialize()[1])] == refs


def test_malformed_stored_refs_are_left_out():
    good = {"format": "iceberg", "table": "lake.a"}
    bad = [None, "x", {}, {**good, "table": 3}, {**good, "conn_id": ["x"]}, {**good, "conn_id": None}]
    assert stored_refs([*bad, {**good, "format": "delta"}, good]) == [A]
    assert stored_refs("lake.a") == []


def test_every_airflow_process_can_load_the_plugin_cheaply():
    script = (
        "import sys, airflow.plugins_manager; before = set(sys.modules)\n"
        "from airflow_watermark.ui import _plugin; from airflow_watermark.runtime import link\n"
        "new = set(sys.modules) - before\n"
        "print(sorted(new & {'pyiceberg', 'pyarrow', 'fastapi', 'airflow_watermark.ui._app'}))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1] == "[]"
