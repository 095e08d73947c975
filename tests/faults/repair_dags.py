"""Three levels and a join. Tasks stop where the test has asked them to, until it frees or kills them."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from airflow.sdk import DAG, task
from airflow.timetables.interval import CronDataIntervalTimetable

from airflow_watermark.assets import run_per_partition
from airflow_watermark.operators import DeclareWatermarkOperator, PublishWatermarkOperator, RepairOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.tables import IcebergTable

SHARED = Path(os.environ["FAULTS_FOLDER"])
START = datetime(2026, 3, 1, tzinfo=UTC)
TERMS = {"repair": "3d", "repair_tolerance": 0}
INTERVAL = ("{{ data_interval_start.isoformat() }}", "{{ data_interval_end.isoformat() }}")


def stop_if_asked(point):
    try:
        (SHARED / f"stop-{point}").rename(stopped := SHARED / f"stopped-{point}")
    except FileNotFoundError:
        return
    stopped.write_text(str(os.getpid()))
    while stopped.exists():
        time.sleep(0.1)


@task
def build(output, ready, start, end):
    """One row for the range: its inputs' sums of `id`, multiplied."""
    import pyarrow as pa
    from airflow.providers.apache.iceberg.hooks.iceberg import IcebergHook

    hook, within, product = IcebergHook(), f"ts >= '{start}' AND ts < '{end}'", 1
    for each in ready.get("tables", [ready]):
        scan = hook.load_table(each["table"]).scan(within, snapshot_id=each["latest_snapshot_id"])
        product *= sum(scan.to_arrow()["id"].to_pylist())
    stop_if_asked(output)
    table = hook.load_table(f"lake.{output}")
    row = {"id": product, "ts": datetime.fromisoformat(start), "shard": "a"}
    table.overwrite(pa.Table.from_pylist([row], table.schema().as_arrow()), within)


def every(hours):
    last = START.replace(hour=4 - hours)
    schedule = CronDataIntervalTimetable(f"0 */{hours} * * *", "UTC")
    return {
        "schedule": schedule,
        "start_date": START,
        "end_date": last,
        "catchup": True,
        "max_active_runs": 1,
    }


with DAG("hourly", start_date=START, catchup=True):
    ready = run_per_partition("lake.orders", poll_interval=1, **TERMS)
    start, end = "{{ dag_run.conf.partition_start }}", "{{ dag_run.conf.partition_end }}"
    build("hourly", ready, start, end) >> DeclareWatermarkOperator(
        task_id="declare", table="lake.hourly", start=start, through=end
    )

with DAG("joined", **every(2)):
    inputs = [IcebergTable("lake.hourly"), IcebergTable("lake.payments")]
    ready = MultiTableWatermarkSensor(
        task_id="ready", tables=inputs, deferrable=True, poke_interval=1, **TERMS
    )
    build("joined", ready.output, *INTERVAL) >> DeclareWatermarkOperator(
        task_id="declare", table="lake.joined"
    )

with DAG("total", **every(4)):
    ready = IcebergWatermarkSensor(
        task_id="ready", table="lake.joined", mode="reschedule", poke_interval=10, **TERMS
    )
    build("total", ready.output, *INTERVAL) >> DeclareWatermarkOperator(task_id="declare", table="lake.total")

with DAG("publish"):
    PublishWatermarkOperator(task_id="publish", tables=["lake.orders", "lake.payments"])


class StoppableRepair(RepairOperator):
    def execute(self, context):
        from airflow_watermark.runtime import repair

        clear = repair.clear_run

        def stoppable(*run):
            stop_if_asked("before-clear")
            clear(*run)
            stop_if_asked("after-clear")

        with patch.object(repair, "clear_run", stoppable):
            return super().execute(context)


with DAG("repair"):
    for name in ("one", "other"):
        StoppableRepair(task_id=name, settle="0")
