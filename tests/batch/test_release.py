"""A release by hand, as real sensors, triggers and relays see it."""

import asyncio
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from airflow_watermark.assets import run_per_partition
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.sensors.delta import DeltaWatermarkSensor
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from airflow_watermark.triggers.iceberg import IcebergWatermarkTrigger
from tests.assets.conftest import parsed  # noqa: F401
from tests.cli.conftest import command  # noqa: F401
from tests.support.iceberg import ORDERS, publish
from tests.support.lake import at
from tests.support.tasks import context, logged, until

pytestmark = pytest.mark.usefixtures("quick_retries", "supervisor", "ledger_file")
TEN, SEVEN = (at("10:00"), at("11:00")), (at("07:00"), at("08:00"))


def poke(dag_id, end="11:00", kind=IcebergWatermarkSensor, **options):
    """The sensor's result, or None while it waits."""
    options = options if "tables" in options else {"table": ORDERS, **options}
    return kind(task_id="wait", dag=DAG(dag_id), **options).poke(context(end)).xcom_value


@pytest.fixture
def stuck(lake, hook):
    """The watermark is 10:00. Gives the snapshot that has the last of the next hour's rows."""
    lake.create()
    lake.append("10:20")
    hook.publish_watermark(ORDERS)
    return lake.append("10:50")


def states(hook, span):
    return [(str(each.state), each.basis) for each in hook.get_partitions(ORDERS, *span)]


def test_for_all_it_gives_a_snapshot_with_the_rows_and_later_rows_are_late(stuck, lake, hook):
    assert poke("report") is None
    hook.release(ORDERS, *TEN, reason="the shop shut early")
    assert [poke(dag)["snapshot_id"] for dag in ("report", "finance")] == [stuck, stuck]
    assert poke("report", "12:00") is None
    assert hook.get_watermark(ORDERS).time == at("10:00")
    lake.append("10:55")
    hook.publish_watermark(ORDERS)
    (hour,) = hook.get_partitions(ORDERS, *TEN)
    assert (hour.basis, hour.rows, hour.late_rows) == ("hand", 3, 1)
    assert "the shop shut early" in hour.reason


def test_for_one_dag_the_others_wait(stuck, hook):
    hook.release(ORDERS, *TEN, reason="a demo", dag_id=" report ")
    assert (poke("report")["snapshot_id"], poke("finance")) == (stuck, None)
    assert states(hook, TEN) == [("open", None)]


@pytest.mark.parametrize("dag_id", [None, "report"])
def test_it_passes_an_open_backfill_but_not_the_next(stuck, lake, hook, dag_id):
    hook.begin_backfill(ORDERS, *SEVEN)
    loaded = lake.append("07:30")
    hook.release(ORDERS, *SEVEN, reason="enough is loaded", dag_id=dag_id)
    assert poke("report", "08:00")["snapshot_id"] == loaded
    assert (poke("finance", "08:00") is None) == bool(dag_id)
    hook.end_backfill(ORDERS, *SEVEN)
    hook.begin_backfill(ORDERS, *SEVEN)
    assert poke("report", "08:00") is None
    hook.release(ORDERS, *SEVEN, reason="again", dag_id=dag_id)
    assert poke("report", "08:00")


def test_a_rollback_holds_it_and_a_reset_takes_it_back(lake, hook):
    lake.create()
    first = lake.append("09:20")
    publish(lake, "10:20")
    hook.release(ORDERS, *TEN, reason="why")
    lake.load().manage_snapshots().rollback_to_snapshot(first).commit()
    assert poke("report") is None
    with pytest.raises(ConfigurationError, match="Nothing can be released"):
        hook.release(ORDERS, *TEN, reason="why")
    hook.reset_watermark(ORDERS, at("09:00"))
    assert poke("report") is None


def test_a_paused_table_that_has_no_watermark(lake, hook):
    lake.create(paused=True)
    head = lake.append("10:20")
    hook.release(ORDERS, *TEN, reason="why")
    assert (poke("report")["snapshot_id"], poke("report")["watermark"]) == (head, None)


def test_it_is_refused_where_no_sensor_would_go(paimon):
    paimon.commit("2099-01-01", committed="2099-01-01")
    with pytest.raises(ConfigurationError, match=r"No sensor would go, as .*ahead"):
        PaimonWatermarkHook().release(ORDERS, *TEN, reason="why")


def test_it_passes_max_drift(stuck, lake, hook):
    lake.create("lake.faster")
    publish(lake, "14:20", name="lake.faster")
    hook.release(ORDERS, *TEN, reason="why")
    assert poke("report", kind=MultiTableWatermarkSensor, tables=[ORDERS, "lake.faster"], max_drift="1h")


@pytest.mark.parametrize("options", [{}, {"first_snapshot": True}, {"wait_for_tag": True}])
def test_a_paimon_writers_watermark(paimon, options):
    paimon.commit("10:10")
    paimon.commit("10:15")
    PaimonWatermarkHook().release(ORDERS, *TEN, reason="why", dag_id="report")
    assert poke("report", kind=PaimonWatermarkSensor, **options)["snapshot_id"] == 2
    assert poke("finance", kind=PaimonWatermarkSensor, **options) is None


def test_delta(delta):
    delta.create(committed="00:00")
    delta.append("10:20")
    hook = DeltaWatermarkHook()
    hook.publish_watermark(delta.path, settings={"event_time_column": "ts", "window_commits": 1})
    head = delta.append("10:50")
    hook.release(delta.path, *TEN, reason="why", dag_id="report")
    assert poke("report", kind=DeltaWatermarkSensor, table=delta.path)["snapshot_id"] == head
    assert poke("finance", kind=DeltaWatermarkSensor, table=delta.path) is None


def test_deferred_sensors_wake_each_in_its_turn(stuck, hook):
    async def defer(dag_id):
        trigger = IcebergWatermarkTrigger(table=ORDERS, target_time=TEN[1], poll_interval=0)
        trigger.task_instance = SimpleNamespace(dag_id=dag_id, task_id="wait", task=None)
        lines, event = logged(trigger), asyncio.create_task(trigger._wait())
        await until(lambda: lines)
        return event

    async def scenario():
        report, finance = await defer("report"), await defer("finance")
        hook.release(ORDERS, *TEN, reason="why", dag_id="report")
        await until(report.done)
        assert (report.result()["snapshot_id"], finance.done()) == (stuck, False)
        hook.release(ORDERS, *TEN, reason="why")
        await until(finance.done)
        assert finance.result()["snapshot_id"] == stuck

    asyncio.run(scenario())


def test_the_relay_makes_its_run(stuck, hook, parsed):  # noqa: F811
    with DAG("consumer", catchup=True, start_date=at("09:00")):
        run_per_partition(ORDERS)
    relay = parsed()["consumer__relay"].get_task("relay")
    made = []
    for dag_id in ("other", "consumer"):
        hook.release(ORDERS, *TEN, reason="why", dag_id=dag_id)
        made.append(len(relay.execute({"ti": RuntimeTaskInstance})))
    assert made == [1, 1]


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        (("10:00", "10:30"), {}, "splits a partition"),
        (("11:00", "10:00"), {}, "is not before its end"),
        (("10:00", "2099-01-01"), {}, "is not over yet"),
        (("10:00", "11:00"), {"reason": None}, "The reason is None"),
        (("10:00", "11:00"), {"dag_id": ""}, "is not a Dag's id"),
        (("10:00", "11:00"), {"dag_id": "a,b"}, "is not a Dag's id"),
        (("10:00", "11:00"), {"dag_id": ["a"]}, "is not a Dag's id"),
    ],
)
def test_bad_arguments_release_nothing(stuck, hook, edges, options, message):
    with pytest.raises(ConfigurationError, match=message):
        hook.release(ORDERS, *map(at, edges), **{"reason": "why", **options})
    assert poke("a") is None


def test_the_command_asks_first_and_a_repeat_changes_nothing(stuck, lake, command):  # noqa: F811
    words = ("release", ORDERS, "--start", "2026-03-01 10:00", "--end", "2026-03-01 11:00", "--reason", "why")
    assert (command(*words, "--dag", "report", answer="n\n").code, poke("report")) == (1, None)
    assert command(*words, "--dag", "report", "--json", answer="y\n").json["applied"]
    assert (bool(poke("report")), poke("finance")) == (True, None)
    before = lake.metadata_location()
    assert "is already released for Dag 'report'" in command(*words, "--dag", "report").out
    assert lake.metadata_location() == before
