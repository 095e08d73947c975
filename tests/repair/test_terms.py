import asyncio
import json
import random
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.providers.common.compat.sdk import TaskDeferred
from airflow.sdk import DAG

from airflow_watermark.assets import run_per_partition
from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.operators import RepairOperator
from airflow_watermark.runtime import lineage
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.status.terms import Terms
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.tables import PaimonTable
from airflow_watermark.triggers import _base
from airflow_watermark.triggers.delta import DeltaWatermarkTrigger
from tests.support.lake import at
from tests.support.tasks import context, fire, logged, revived, until
from tests.support.users import run


@pytest.fixture
def ledger_down(monkeypatch):
    """A list: while it has an item, the ledger does not answer."""
    down, faults = [], Database.faults

    def failing(self):
        if down:
            raise UnavailableError("the ledger is unavailable (it was stopped).")
        return faults(self)

    monkeypatch.setattr(Database, "faults", failing)
    return down


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("repair", value) for value in (True, 3, "0", "3 dys", "-1d", "{{ params.x }}")],
        *[("deadline", value) for value in (False, 120, "soon", timedelta(hours=-1))],
        *[("repair_tolerance", value) for value in (5, 1, "100%", -0.1, "some", False, float("nan"))],
        *[("completeness", value) for value in (1, "100%", "10%", "99.9999%", True)],
    ],
)
def test_a_bad_value_fails_when_the_dag_is_parsed(name, value):
    with pytest.raises(ConfigurationError, match=f"Task 'ready': {name} "):
        IcebergWatermarkSensor(task_id="ready", table="lake.orders", **{name: value})
    with DAG("hourly"), pytest.raises(ConfigurationError, match=name):
        run_per_partition("lake.orders", **{name: value})


@pytest.mark.parametrize("arguments", [{"max_runs": 0}, {"max_runs": "5"}, {"settle": 5}, {"dry_run": "no"}])
def test_so_does_one_of_the_operator(arguments):
    with pytest.raises(ConfigurationError, match=next(iter(arguments))):
        RepairOperator(task_id="repair", **arguments)


def test_values_may_be_written_in_the_usual_ways_and_survive_a_triggerer():
    terms = Terms.parse("3 days", " 0.001 % ", timedelta(0), 99.9)
    assert (
        terms == Terms.parse(timedelta(days=3), 0.00001, "0", "99.9%") == Terms(259_200_000, 1e-5, 0, 0.999)
    )
    trigger = DeltaWatermarkTrigger(table="/lake/orders", target_time=at("10:00"), **terms.arguments())
    assert revived(trigger)._goal.terms == terms


def test_a_dashboard_goes_at_its_deadline_and_finance_waits_until_it_is_redone(ledger_url, scene):
    scene.table.publish("09:10", "09:20")
    dashboard = scene.job("dashboard", deadline="30min", repair="3d")
    tiles, finance = (
        scene.job("tiles", dashboard, deadline="40min", repair="3d"),
        scene.job("finance", dashboard),
    )
    scene.table.wait("10:29")
    assert not dashboard.run("10:00")
    scene.table.wait("10:30")
    assert dashboard.run("10:00")["partial"] is True
    assert not tiles.run("10:00") and not scene.job("direct").run("10:00")
    scene.table.wait("10:40")
    assert tiles.run("10:00")["partial"] is True and not finance.run("10:00")
    found = tiles.partition("10:00")
    assert (
        found.state == "partial" and f"{scene.table.name}, " in found.reason and "with 2 rows" in found.reason
    )
    assert [row["state"] for row in scene.table.view()].count("partial") == 2
    assert scene.repair() == []

    scene.late("09:50")
    scene.table.publish("10:55")
    assert scene.mend() == [("dashboard", "10:00")]
    assert "partial" not in finance.run("10:00")
    assert scene.mend() == [("tiles", "10:00")] and scene.mend(after=600) == []
    assert tiles.partition("10:00").state == "ready"


def test_a_partial_merge_is_redone_though_no_row_came(scene):
    scene.table.publish("09:10")
    merged = scene.job("merged", merges=True, deadline="0", repair="3d")
    scene.table.wait("10:00")
    assert merged.run("10:00")["partial"]
    scene.table.publish("11:05")
    assert merged.run("11:00")["partial"] is False
    assert [merged.partition(end).state for end in ("10:00", "11:00")] == ["partial", "ready"]
    assert scene.mend() == [("merged", "10:00")] and merged.partition("10:00").state == "ready"


def test_a_release_for_one_dag_makes_its_output_partial(scene):
    table, hourly = scene.table, scene.job("hourly", repair="3d")
    table.publish("09:10", now="10:05")
    table.hook.release(table.name, at("09:00"), at("10:00"), reason="the board meets", dag_id="hourly")
    assert hourly.run("10:00")["partial"] and hourly.partition("10:00").state == "partial"
    assert scene.repair() == []
    table.publish("10:25")
    assert scene.mend() == [("hourly", "10:00")] and hourly.partition("10:00").state == "ready"


@pytest.mark.parametrize("fault", ["pause", "rollback", "lost rows", "missing"])
def test_a_deadline_passes_no_fault(scene, fault):
    table, dashboard = scene.table, scene.job("dashboard", deadline="1min")
    first = table.append("08:40")
    table.publish("09:10")
    if fault == "pause":
        table.set(paused="true")
    elif fault == "missing":
        table.writer.drop()
    else:
        kept = table.append("09:15")
        table.publish("09:20")
        table.roll_back(first if fault == "rollback" else kept)
        table.publish()
    table.wait("12:00")
    lines = logged(dashboard.sensor)
    assert not dashboard.wait("10:00") and lines[-1].endswith("A deadline does not pass this.")


def test_nor_does_that_of_a_stricter_goal_once_the_table_is_paused_and_reset(use):
    table = use("delta").set(event_time_column="ts")
    table.publish("08:00", "09:40")
    table.set(paused="true").command("reset", "--to", at("08:00"), "--yes")
    sensor = table.writer.sensor(task_id="ready", table=table.name, deadline="0", completeness="99.99%")
    lines = logged(sensor)
    assert not sensor.poke(context("09:00")) and "is paused" in lines[-1]


@pytest.mark.parametrize("scene", ["iceberg"], indirect=True)
def test_only_a_run_that_needs_the_ledger_waits_for_it(scene, ledger_down, monkeypatch):
    scene.fill()
    hourly, plain = scene.job("hourly", repair="3d"), scene.job("plain")
    lines = logged(hourly.sensor)
    ledger_down.append(True)
    assert plain.wait("10:00") and not hourly.wait("10:00")
    assert "needs a receipt in the ledger, and the ledger is unavailable" in lines[-1]

    ledger_down.clear()
    assert hourly.wait("10:00")
    ledger_down.append(True)
    monkeypatch.setattr(lineage, "time", SimpleNamespace(sleep=lambda seconds: ledger_down.clear()))
    hourly.finish("10:00")
    scene.late("09:30")
    assert hourly.partition("10:00").state == "stale"


def test_a_hook_in_a_task_links_its_output_too(scene, monkeypatch):
    scene.fill()
    hourly = scene.job("hourly", repair="3d")
    assert hourly.wait("10:00")
    hourly.output.append("09:10")
    monkeypatch.setattr(lineage, "get_current_context", lambda: {"task": hourly.last, "run_id": "10:00"})
    DeltaWatermarkHook().declare_watermark(hourly.ref.table, at("10:00"), at("09:00"))
    scene.late("09:30")
    assert hourly.partition("10:00").state == "stale"


@pytest.mark.parametrize("scene", ["iceberg"], indirect=True)
def test_a_deferred_sensor_wakes_at_its_deadline_once_it_has_the_ledger(scene, ledger_down, monkeypatch):
    scene.table.publish("09:10")
    dashboard = scene.job("dashboard", deadline="30min", repair="3d", deferrable=True, poke_interval=0)
    with pytest.raises(TaskDeferred) as deferred:
        dashboard.sensor.execute(dashboard.context("10:00"))
    trigger = revived(deferred.value.trigger)
    task = SimpleNamespace(dag_id="dashboard", run_id="10:00", task_id="ready", map_index=-1)
    monkeypatch.setattr(type(trigger), "task_instance", task, raising=False)
    vars(trigger).pop("task_instance", None)  # Older releases keep it there.
    monkeypatch.setattr(_base, "_SCHEDULER_LOOP", -_base.conf.getint("workers", "min_heartbeat_interval"))

    async def scenario():
        lines, event = logged(trigger), asyncio.create_task(fire(trigger))
        await until(lambda: lines)
        ledger_down.append(True)
        scene.table.wait("10:30")
        await until(lambda: "needs a receipt" in lines[-1])
        ledger_down.clear()
        return await event

    event = json.loads(json.dumps(asyncio.run(scenario())))
    assert (
        event["partial"] and dashboard.sensor.execute_complete(dashboard.context("10:00"), event)["partial"]
    )
    dashboard.finish("10:00")
    assert dashboard.partition("10:00").state == "partial"


def test_a_looser_goal_goes_sooner_in_the_triggerer_and_is_repaired_by_its_own_budget(use, supervisor):
    table, rng = use("delta").set(event_time_column="ts", completeness="99.9%"), random.Random(1)

    def commit():
        now = table.now + timedelta(minutes=20)
        delays = [rng.uniform(0, 20) + 50 * (n % 25 == 0) for n in range(200)]
        table.publish(*(now - timedelta(minutes=delay) for delay in delays), now=now)

    def sensor(dag_id, **terms):
        return table.writer.sensor(task_id="ready", table=table.name, dag=DAG(dag_id), **terms)

    while table.now < at("05:30"):
        commit()
    loose = sensor("loose", completeness="90%", repair="1d", deferrable=True, poke_interval=0)
    with pytest.raises(TaskDeferred) as deferred:
        loose.execute(context("06:00"))

    async def scenario():
        trigger = revived(deferred.value.trigger)
        lines, event = logged(trigger), asyncio.create_task(fire(trigger))
        await until(lambda: lines)
        commit()
        commit()
        return await event

    assert "partial" not in loose.execute_complete(context("06:00"), asyncio.run(scenario()))
    assert not sensor("plain").poke(context("06:00"))
    hasty = sensor("hasty", deadline="10min").poke(context("06:00")).xcom_value
    assert (hasty["partial"], hasty["completeness"]) == (True, None)  # It is still learning.
    goals = run("report", table.name)[1][0]["goals"]
    assert {each["goal"]: each["dags"] for each in goals if each["dags"]} == {
        0.9: ["loose"],
        0.999: ["hasty"],
    }

    supervisor.states["loose", "run"] = "success"
    for late, repeated in ((5, 0), (100, 1)):
        table.publish(*["05:30"] * late, now=table.now)
        assert len(RepairOperator(task_id="repair", settle="0").execute(context())) == repeated


def test_a_partial_output_becomes_whole_although_it_is_paused(scene):
    scene.table.publish("09:10", now="10:05")
    dashboard = scene.job("dashboard", deadline="0", repair="3d")
    assert dashboard.run("10:00")["partial"]
    assert run("init", dashboard.ref.table, "--paused=true")[0] == 0
    scene.table.publish("10:25")
    assert scene.mend() == [("dashboard", "10:00")] and dashboard.partition("10:00").state == "ready"


def test_an_output_rests_only_on_the_sensors_that_it_follows(scene):
    scene.fill()
    hourly = scene.job("hourly", repair="3d")
    beside = scene.table.writer.sensor(
        task_id="beside", table=scene.table.name, target_time=at("11:00"), dag=hourly.sensor.dag
    )
    assert beside.poke(hourly.context("10:00")) and hourly.run("10:00")
    scene.late("10:30")
    assert hourly.partition("10:00").state == "ready" and scene.repair() == []


def test_a_writers_own_watermark_has_deadlines_too(scene, paimon):
    scene.table.wait("10:05")
    paimon.commit("09:30")
    scene.raw = PaimonTable("lake.orders")
    dashboard = scene.job("dashboard", deadline="0", repair="3d")
    assert dashboard.run("10:00")["partial"] and scene.repair() == []
    paimon.commit("10:10")
    assert scene.mend() == [("dashboard", "10:00")] and dashboard.partition("10:00").state == "ready"
