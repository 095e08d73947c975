"""
Roll `lake.flights` up by hour, and total each day. Late rows repeat their hour, and then its day.

`RepairOperator`, in `publish_watermarks.py`, does the repeating. It runs the whole Dag run again, so each
task must be safe to repeat: the rollup overwrites its hour.

    CREATE TABLE lake.flights_hourly (hour timestamp, flights bigint)
"""

from datetime import timedelta

from airflow.sdk import DAG, task
from airflow.timetables.interval import CronDataIntervalTimetable

from airflow_watermark.operators import DeclareWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor

HOURLY = CronDataIntervalTimetable("0 * * * *", timezone="UTC")
DAILY = CronDataIntervalTimetable("0 0 * * *", timezone="America/New_York")
RETRIES = {"retries": 2, "retry_delay": timedelta(seconds=15)}

with DAG("hourly_flights", schedule=HOURLY, catchup=False, default_args=RETRIES, doc_md=__doc__) as hourly:
    ready = IcebergWatermarkSensor(
        task_id="ready",
        table="lake.flights",
        deferrable=True,
        poke_interval=5,
        repair="3d",
        repair_tolerance=0,  # For one late row. By default, only for more than the table's goal allows.
        deadline="2h",  # Then it goes ahead with what there is, marked partial.
    )

    # One at a time, as two overwrites of one table would conflict.
    @task(max_active_tis_per_dag=1)
    def rollup(ready, data_interval_start=None, data_interval_end=None):
        import pyarrow as pa
        from airflow.providers.apache.iceberg.hooks.iceberg import IcebergHook

        hook, start, end = IcebergHook(), data_interval_start.isoformat(), data_interval_end.isoformat()
        hour = f"scheduled_at >= '{start}' AND scheduled_at < '{end}'"
        flights = hook.load_table(ready["table"]).scan(hour, snapshot_id=ready["latest_snapshot_id"])
        row = {"hour": data_interval_start, "flights": flights.to_arrow().num_rows}
        hours = hook.load_table("lake.flights_hourly")
        hours.overwrite(pa.Table.from_pylist([row], hours.schema().as_arrow()), f"hour = '{start}'")
        return row["flights"]

    rollup(ready.output) >> DeclareWatermarkOperator(task_id="declare", table="lake.flights_hourly")

with DAG("daily_flights", schedule=DAILY, catchup=False, default_args=RETRIES, doc_md=__doc__) as daily:
    # It has no deadline, so it waits for every hour that is partial.
    ready = IcebergWatermarkSensor(
        task_id="ready", table="lake.flights_hourly", deferrable=True, poke_interval=5, repair="3d"
    )

    @task
    def total(ready, data_interval_start=None, data_interval_end=None):
        from airflow.providers.apache.iceberg.hooks.iceberg import IcebergHook

        day = f"hour >= '{data_interval_start.isoformat()}' AND hour < '{data_interval_end.isoformat()}'"
        hours = IcebergHook().load_table(ready["table"]).scan(day, snapshot_id=ready["latest_snapshot_id"])
        return sum(hours.to_arrow()["flights"].to_pylist())

    total(ready.output)
