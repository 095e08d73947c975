"""Partition readiness for Apache Airflow: release a Dag when its table's watermark passes."""

__version__ = "0.1.0"
