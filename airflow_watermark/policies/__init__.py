"""What a custom policy is built from."""

from airflow_watermark.model.commits import Evidence
from airflow_watermark.policies.estimates import Policy

__all__ = ["Evidence", "Policy"]
