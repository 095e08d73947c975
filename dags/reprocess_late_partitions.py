"""Process again each released hour of `lake.flights` that has received rows since."""

from airflow.sdk import DAG, task

from airflow_watermark.operators.iceberg import LateDataOperator

with DAG("reprocess_late_partitions", schedule="@hourly", catchup=False, max_active_runs=1, doc_md=__doc__):
    late = LateDataOperator(task_id="find_late", table="lake.flights", action="reprocess")

    @task
    def recount_flights(partition):
        from airflow.providers.apache.iceberg.hooks.iceberg import IcebergHook

        hour = f"scheduled_at >= '{partition['start']}' AND scheduled_at < '{partition['end']}'"
        return IcebergHook().load_table("lake.flights").scan(hour).to_arrow().num_rows

    recount_flights.expand(partition=late.output)
