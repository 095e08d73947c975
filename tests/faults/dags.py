"""The fault test's Dags. Tasks record what they saw, and stop where the test has asked to kill them."""

import json
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, get_current_context, task
from airflow.timetables.interval import CronDataIntervalTimetable

from airflow_watermark.assets import run_per_partition, watermark_asset
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor

TABLE = "lake.orders"
SHARED = Path(os.environ["FAULTS_FOLDER"])
EVERY_HOUR = {"start_date": datetime(2026, 3, 1, tzinfo=UTC), "catchup": True}


def stop_if_asked(point):
    if (SHARED / f"stop-{point}").exists():
        (SHARED / f"stopped-{point}").write_text(str(os.getpid()))
        (SHARED / f"stop-{point}").unlink()
        time.sleep(3600)


@task
def work(ready, start, end):
    from airflow.providers.apache.iceberg.hooks.iceberg import IcebergHook

    began, run = time.time(), get_current_context()["dag_run"]
    stop_if_asked(run.dag_id)
    table = IcebergHook().load_table(TABLE)
    record = {
        "run_id": run.run_id,
        "conf": run.conf,
        "start": start,
        "end": end,
        # The bare property, so that the reader under test is not its own judge.
        "watermark": table.properties["watermark.finalized-through"],
        "rows": table.scan(f"ts >= '{start}' AND ts < '{end}'", snapshot_id=ready["snapshot_id"]).count(),
        "began": began,
        "ended": time.time(),
    }
    with (SHARED / f"{run.dag_id}.jsonl").open("a") as records:
        records.write(json.dumps(record) + "\n")


# Neither consumer has retries: a fault that fails one task fails the test.
with DAG("cron", schedule=CronDataIntervalTimetable("0 * * * *", "UTC"), max_active_runs=1, **EVERY_HOUR):
    wait = IcebergWatermarkSensor(task_id="wait", table=TABLE, deferrable=True, poke_interval=1)
    work(wait.output, "{{ data_interval_start.isoformat() }}", "{{ data_interval_end.isoformat() }}")

with DAG("events", **EVERY_HOUR):
    partition = run_per_partition(TABLE, max_queued_runs=8, poll_interval=1, recheck_interval="30s")
    work(partition, "{{ dag_run.conf.partition_start }}", "{{ dag_run.conf.partition_end }}")

first = watermark_asset(TABLE, name="first", poll_interval=1)
for asset in (first, Asset("second", watchers=first.watchers)):
    with DAG(f"on_{asset.name}", schedule=asset):
        EmptyOperator(task_id="nothing")


class StoppablePublisher(PublishWatermarkOperator):
    def execute(self, context):
        from airflow_watermark.formats.iceberg.store import PropertyStore

        commit = PropertyStore.commit

        def stoppable(*arguments):
            stop_if_asked("before-commit")
            commit(*arguments)
            stop_if_asked("after-commit")

        with patch.object(PropertyStore, "commit", stoppable):
            return super().execute(context)


with DAG("publish", max_active_runs=1):
    StoppablePublisher(task_id="publish", table=TABLE)
