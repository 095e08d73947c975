import json

import pytest
from airflow.sdk import DAG

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, WatermarkError
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from tests.support.iceberg import ORDERS, stored
from tests.support.lake import at, clock
from tests.support.tasks import context, logged

pytestmark = pytest.mark.usefixtures("supervisor")


def operator(**arguments):
    return PublishWatermarkOperator(task_id="publish", dag=DAG("publisher"), **arguments)


def create(lake, name, **settings):
    lake.create(name, **settings)
    return lake.append("10:20", name=name)


@pytest.mark.parametrize("which", [{"table": ORDERS}, {"table": [ORDERS]}, {"tables": [ORDERS, ORDERS]}])
def test_named_tables(lake, which):
    snapshot_id = create(lake, ORDERS, event_time_column=None)
    (entry,) = operator(**which, settings={"event-time-column": "ts"}).execute(context())
    assert json.loads(json.dumps(entry)) == entry
    assert (entry["advanced"], entry["watermark"]) == (True, "2026-03-01T10:00:00Z")
    assert entry["snapshot_id"] == snapshot_id


def test_a_namespace_leaves_other_tables_alone(lake, supervisor):
    create(lake, ORDERS)
    create(lake, "lake.plain", event_time_column=None, window_commits=None)
    create(lake, "lake.base", mode="propagated", granularity="1d")
    create(lake, "lake.foreign", read_from="gobblin")

    entries = operator(namespace="lake", settings={"granularity": "1h"}).execute(context())

    assert [(entry["table"], entry["state"]) for entry in entries][1:] == [("lake.plain", "not set up")]
    assert stored(lake, ORDERS) == at("10:00")
    assert [stored(lake, f"lake.{name}") for name in ("plain", "base", "foreign")] == [None] * 3
    assert len(supervisor.variables) == 1


def test_one_broken_table_does_not_stop_the_others(lake, hook):
    create(lake, "lake.a", event_time_column="tss")
    create(lake, "lake.b")
    create(lake, "lake.c", granularty="1h")
    create(lake, "lake.d", event_time_column=None, event_time_colum="ts")
    task = operator(namespace="lake")
    lines = logged(task)

    with pytest.raises(WatermarkError, match=r"(?s)3 of 4 tables failed.*lake\.a.*lake\.c.*lake\.d"):
        task.execute(context())

    assert stored(lake, "lake.b") == at("10:00")
    assert any(line.startswith("Advanced. lake.b is at") for line in lines)
    assert hook.get_status("lake.a").state == "error"


@pytest.mark.parametrize("argument", ["table", "tables", "namespace"])
def test_a_template_that_renders_to_none_fails(lake, argument):
    dag = DAG("publisher", render_template_as_native_obj=True)
    task = PublishWatermarkOperator(task_id="publish", dag=dag, **{argument: "{{ None }}"})
    task.render_template_fields(context())
    with pytest.raises(ConfigurationError, match="rendered to None"):
        task.execute(context())


def test_missing_tables_and_namespaces_fail(lake):
    with pytest.raises(TableNotFoundError, match=ORDERS):
        operator(table=ORDERS).execute(context())
    with pytest.raises(ConfigurationError, match=r"laek: .*no such namespace"):
        operator(namespace="laek").execute(context())


@pytest.mark.parametrize(
    "which", [{}, {"table": ORDERS, "namespace": "lake"}, {"table": ORDERS, "settings": {"x": 1}}]
)
def test_wrong_arguments_show_when_the_dag_is_parsed(which):
    with pytest.raises(ConfigurationError):
        operator(**which)


@pytest.mark.parametrize(
    ("arguments", "previous", "alive", "stopped"),
    [
        ({}, "10:25", "10:44", "10:46"),
        ({}, "09:30", "13:29", "13:31"),
        ({"stale_after": "5min"}, "09:30", "10:34", "10:36"),
    ],
)
def test_a_publisher_that_misses_its_runs_is_not_running(lake, hook, arguments, previous, alive, stopped):
    with clock("10:30"):
        create(lake, ORDERS)
        operator(table=ORDERS, **arguments).execute(context(prev_start_date_success=at(previous)))
    with clock(alive):
        assert hook.get_status(ORDERS).state == "advancing"
    with clock(stopped):
        assert "check Dag 'publisher'" in hook.get_status(ORDERS).reason
