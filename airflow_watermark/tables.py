"""Descriptions of tables, for whatever takes several of them or any format."""

from airflow_watermark.model.tables import DeltaLakeTable, IcebergTable, PaimonTable

__all__ = ["DeltaLakeTable", "IcebergTable", "PaimonTable"]
