"""What a custom policy is built from."""

from airflow_watermark.core.evidence import Evidence
from airflow_watermark.core.policies import Policy

__all__ = ["Evidence", "Policy"]
