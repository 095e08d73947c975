"""Sensors under real daemons. The scenarios start together, and each test finishes one."""

import re
from types import SimpleNamespace

import pytest

from tests.support import engine
from tests.support.lake import Lake, at
from tests.support.paimon import Paimon
from tests.support.postgres import Postgres

DAGS = """
from datetime import datetime

from airflow.sdk import DAG, Asset, task

from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor

COMMON = {"target_time": "2026-03-01T13:00:00+02:00", "deferrable": True, "poke_interval": 0.5}


def iceberg(task_id, table, conn_id="sensors_lake", **options):
    IcebergWatermarkSensor(task_id=task_id, table=table, iceberg_conn_id=conn_id, **COMMON | options)


def paimon(task_id, table, **options):
    PaimonWatermarkSensor(task_id=task_id, table=table, paimon_conn_id="sensors_paimon", **COMMON | options)


with DAG("sensors_restart"):
    iceberg("iceberg", "lake.restart")
    paimon("paimon", "lake.restart")

with DAG("sensors_modes"):
    # Airflow fails a task that it queues again before the last process has ended.
    for mode, interval in (("poke", 0.5), ("reschedule", 15)):
        iceberg(f"iceberg_{mode}", "lake.modes", mode=mode, deferrable=False, poke_interval=interval)
        paimon(f"paimon_{mode}", "lake.modes", mode=mode, deferrable=False, poke_interval=interval)

with DAG("sensors_soft_fail", default_args={"soft_fail": True}):
    iceberg("timeout", "lake.stuck", timeout=25)
    iceberg("malformed", "lake.malformed")
    iceberg("passing_outage", "lake.remote", "sensors_remote")

with DAG("sensors_lasting_outage"):
    # Any shorter, and a busy scheduler may queue it again before it has heard that it deferred.
    iceberg("wait", "lake.remote", "sensors_remote", soft_fail=True, timeout=25)

with DAG("sensors_hourly", schedule="@hourly", start_date=datetime(2026, 1, 1)):
    iceberg("wait", "lake.hourly", target_time=None)

with DAG("sensors_asset", schedule=[Asset("sensors_asset")]):
    iceberg("wait", "lake.stuck", target_time=None, soft_fail=True)
"""

TARGET = "2026-03-01T11:00:00Z"


def publish(lake, table, time):
    """Commit a row and publish. Returns the snapshot id."""
    snapshot_id = lake.append(time, name=table)
    assert engine.publish(lake.catalog, table).advanced
    return snapshot_id


@pytest.fixture(scope="module")
def scene(airflow):
    # A server of its own, as the outages stop it.
    with Postgres.temporary() as server:
        lake = airflow.add_lake("sensors_lake")
        remote = Lake(airflow.home / "lakes" / "remote", "sensors_remote", server.create_database())
        airflow.add_connection(remote.conn_id, "iceberg", {"type": "sql", **remote.options})
        paimon = Paimon(airflow.home / "lakes" / "sensors_paimon")
        airflow.add_connection("sensors_paimon", "paimon", paimon.options)
        for catalog, name in [
            (remote, "remote"),
            *((lake, n) for n in ("restart", "modes", "stuck", "malformed")),
        ]:
            catalog.create(f"lake.{name}")
            publish(catalog, f"lake.{name}", "09:20")
        for name in ("restart", "modes"):
            paimon.commit("08:59:59.999", f"lake.{name}")
        remote.catalog.close()  # Its pooled connections would not outlive the outage.

        dag_ids = re.findall(r'DAG\("(\w+)"', DAGS)
        airflow.add_dags(DAGS, *dag_ids)
        runs = {
            name: airflow.api.trigger(name)
            for name in ("sensors_soft_fail", "sensors_modes", "sensors_restart")
        }
        asset = airflow.api.items("assets", "assets", name_pattern="sensors_asset")[0]
        airflow.api.request("POST", "assets/events", json={"asset_id": asset["id"]})
        yield SimpleNamespace(
            lake=lake, remote=remote, paimon=paimon, server=server, run=lambda dag_id: (dag_id, runs[dag_id])
        )
        for dag_id in dag_ids:
            airflow.api.pause(dag_id)


def waiting_lines(airflow, *task):
    return [line for line in airflow.task_log(*task) if line.startswith("Waiting for")]


def test_poke_and_reschedule_modes_wait_and_then_succeed(airflow, scene):
    run = scene.run("sensors_modes")
    for name in ("iceberg", "paimon"):
        airflow.wait_for_log(*run, f"{name}_poke", "Waiting for")
        airflow.wait_for_task(*run, f"{name}_poke", "running")
        airflow.wait_for_task(*run, f"{name}_reschedule", "up_for_reschedule")

    snapshots = {
        "iceberg": publish(scene.lake, "lake.modes", "11:00"),
        "paimon": scene.paimon.commit("10:59:59.999", "lake.modes"),
    }

    assert airflow.wait_for_run(*run) == "success"
    for name, snapshot_id in snapshots.items():
        expected = {
            "table": "lake.modes",
            "watermark": TARGET,
            "snapshot_id": snapshot_id,
            "latest_snapshot_id": snapshot_id,
            "target_time": TARGET,
        }
        assert airflow.api.xcom(*run, f"{name}_poke") == expected
        assert airflow.api.xcom(*run, f"{name}_reschedule") == expected
        assert len(waiting_lines(airflow, *run, f"{name}_poke")) == 1


def test_soft_fail_skips_on_a_timeout(airflow, scene):
    task = (*scene.run("sensors_soft_fail"), "timeout")

    airflow.wait_for_task(*task, "skipped")

    # After some thirty polls: the first check, the trigger's first poll, and the last look at the timeout.
    assert 2 <= len(waiting_lines(airflow, *task)) <= 3


def test_soft_fail_fails_on_a_malformed_watermark(airflow, scene):
    task = (*scene.run("sensors_soft_fail"), "malformed")
    airflow.wait_for_task(*task, "deferred")

    scene.lake.set("lake.malformed", finalized_through="soon")

    airflow.wait_for_task(*task, "failed")
    error = airflow.wait_for_log(*task, "MalformedStateError")[-1]
    assert "lake.malformed" in error
    assert "'soon'" in error


def test_soft_fail_rides_out_an_outage_and_fails_if_it_lasts_to_the_timeout(airflow, scene):
    patient = (*scene.run("sensors_soft_fail"), "passing_outage")
    airflow.wait_for_log(*patient, "Waiting for", count=2)

    scene.server.stop()
    impatient = ("sensors_lasting_outage", airflow.api.trigger("sensors_lasting_outage"), "wait")

    airflow.wait_for_task(*impatient, "failed")
    airflow.wait_for_log(*impatient, "fails rather than skips")
    airflow.wait_for_log(*patient, "lake.remote has no watermark")
    airflow.wait_for_task(*patient, "deferred")

    scene.server.start()
    snapshot_id = publish(scene.remote, "lake.remote", "11:00")
    scene.remote.catalog.close()

    airflow.wait_for_task(*patient, "success")
    assert airflow.api.xcom(*patient)["snapshot_id"] == snapshot_id


def test_an_hourly_run_waits_for_its_own_time_and_for_its_table_to_exist(airflow, scene):
    run = airflow.wait(lambda: airflow.api.runs("sensors_hourly"), "the scheduled run")[0]
    task, hour = ("sensors_hourly", run["dag_run_id"], "wait"), at(run["logical_date"])
    airflow.wait_for_log(*task, "does not exist", count=2)

    scene.lake.create("lake.hourly")
    publish(scene.lake, "lake.hourly", hour)

    airflow.wait_for_task(*task, "success")
    ready = airflow.api.xcom(*task)
    assert at(ready["target_time"]) == at(ready["watermark"]) == hour == at(run["run_after"])


def test_an_asset_triggered_run_fails_asking_for_a_target(airflow, scene):
    run = airflow.wait(lambda: airflow.api.runs("sensors_asset"), "the asset's run")[0]
    task = ("sensors_asset", run["dag_run_id"], "wait")

    airflow.wait_for_task(*task, "failed")

    assert run["run_type"] == "asset_triggered"
    airflow.wait_for_log(*task, "Pass target_time")


def test_deferred_sensors_log_each_change_survive_a_triggerer_restart_and_wake(airflow, scene):
    run, names = scene.run("sensors_restart"), ("iceberg", "paimon")
    for name in names:
        airflow.wait_for_log(*run, name, "Waiting for", count=2)

    publish(scene.lake, "lake.restart", "10:59")
    scene.paimon.commit("09:59:59.999", "lake.restart")

    for name in names:
        airflow.wait_for_log(*run, name, "Waiting for", count=3)
        line = r"Waiting for .*11:00 UTC\. lake\.restart (?:is|holds) at .*?(\d\d:00) UTC: .+\. Lag: \d.+\."
        logged = [re.fullmatch(line, text) for text in waiting_lines(airflow, *run, name)]
        # The task's own check, the trigger's first poll, and the one change.
        assert [match and match[1] for match in logged] == ["09:00", "09:00", "10:00"]

    airflow.restart("triggerer")
    for name in names:
        airflow.wait_for_log(*run, name, "Waiting for", count=4)

    assert airflow.api.task_states(*run) == dict.fromkeys(names, "deferred")
    snapshots = {
        "iceberg": publish(scene.lake, "lake.restart", "11:00"),
        "paimon": scene.paimon.commit("10:59:59.999", "lake.restart"),
    }

    assert airflow.wait_for_run(*run) == "success"
    assert {name: airflow.api.xcom(*run, name)["snapshot_id"] for name in names} == snapshots
    assert [task["try_number"] for task in airflow.api.tasks(*run)] == [1, 1]
