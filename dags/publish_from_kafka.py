"""
Release each hour of a table once it has all that its Kafka topic had two minutes after that hour.

It needs the extra `kafka`, the connection `kafka_default`, and a writer that keeps each row's Kafka partition
and offset. Where producers can be later than that, replace `policy` and `delay` with a `completeness` goal.
"""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_watermark.operators import PublishWatermarkOperator

with DAG("publish_from_kafka", schedule="*/2 * * * *", catchup=False, max_active_runs=1, doc_md=__doc__):
    publish = PublishWatermarkOperator(
        task_id="publish",
        table="lake.clicks",
        settings={
            "event-time-column": "ts",
            "policy": "kafka",
            "delay": "2min",
            "kafka-topic": "clicks",
            "kafka-partition-column": "kafka_partition",
            "kafka-offset-column": "kafka_offset",
        },
        execution_timeout=timedelta(minutes=5),
    )
