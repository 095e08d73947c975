"""Operators for tables of any format. A table that is given by name is an Iceberg one."""

from airflow_watermark.operators._backfill import BeginBackfillOperator, EndBackfillOperator
from airflow_watermark.operators._declare import DeclareWatermarkOperator
from airflow_watermark.operators._late import LateDataOperator
from airflow_watermark.operators._propagate import CaptureWatermarksOperator, PropagateWatermarkOperator
from airflow_watermark.operators._publish import PublishWatermarkOperator
from airflow_watermark.operators._repair import RepairOperator
from airflow_watermark.operators.lag import WatermarkLagCheckOperator

__all__ = [
    "BeginBackfillOperator",
    "CaptureWatermarksOperator",
    "DeclareWatermarkOperator",
    "EndBackfillOperator",
    "LateDataOperator",
    "PropagateWatermarkOperator",
    "PublishWatermarkOperator",
    "RepairOperator",
    "WatermarkLagCheckOperator",
]
