"""
Fail, and so alert, when a table's watermark falls behind.

A stalled table makes other Dags wait quietly, or never start, so nothing else fails. Replace `alert`
with any notifier, such as the Slack provider's `send_slack_notification(text="{{ exception }}")`.
"""

import logging
from datetime import timedelta

from airflow.sdk import DAG

from airflow_watermark.operators.lag import WatermarkLagCheckOperator
from airflow_watermark.tables import IcebergTable, PaimonTable


def alert(context):
    logging.getLogger(__name__).error("ALERT: %s", context["exception"])


with DAG("watermark_lag_alert", schedule="*/10 * * * *", catchup=False, max_active_runs=1, doc_md=__doc__):
    WatermarkLagCheckOperator(
        task_id="check_lag",
        tables=[IcebergTable("lake.flights"), PaimonTable("lake.orders")],
        # An hourly watermark is up to an hour behind even when all is well.
        max_lag=timedelta(hours=2),
        # A catalog that hangs must alert too.
        execution_timeout=timedelta(minutes=5),
        on_failure_callback=alert,
    )
