"""Event-driven scheduling: a run when a watermark advances, or one run per finalized partition."""

from airflow_watermark.assets._asset import watermark_asset
from airflow_watermark.assets._schedule import run_per_partition

__all__ = ["run_per_partition", "watermark_asset"]
