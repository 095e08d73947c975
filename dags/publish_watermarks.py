"""
Keep the watermarks of the Iceberg tables in `lake` up to date.

A table takes part once it names its event-time column:

    ALTER TABLE lake.flights SET TBLPROPERTIES ('watermark.event-time-column' = 'scheduled_at')
"""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_watermark.operators import PublishWatermarkOperator, RepairOperator

# A run with nothing to advance writes nothing to the tables, so it can be frequent.
with DAG("publish_watermarks", schedule="* * * * *", catchup=False, max_active_runs=1, doc_md=__doc__):
    publish = PublishWatermarkOperator(
        task_id="publish",
        namespace="lake",
        # Release each hour as soon as this share of rows is in. Leave it out if tables have their own goals.
        settings={"completeness": "99%"},
        # Only one run is active, so one that is stuck would stop every watermark.
        execution_timeout=timedelta(minutes=15),
    )
    # Once, for the whole Airflow. It repeats only the runs whose sensors asked for `repair`.
    publish >> RepairOperator(task_id="repair")
