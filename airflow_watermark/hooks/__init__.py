"""Hooks: a table's watermark through an Airflow connection."""
