"""The writer itself is tested on real Spark, in tests/engines."""

import importlib
import runpy
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest


def test_without_pyspark_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    monkeypatch.delitem(sys.modules, "airflow_watermark.writers.spark", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'airflow-provider-watermark\[spark\]'"):
        importlib.import_module("airflow_watermark.writers.spark")


def test_a_commit_with_no_stamp_takes_none_from_a_copied_summary(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", SimpleNamespace(DataFrame=Mock))
    no_stamper = SimpleNamespace(find_stamper=lambda rows, table: None)
    monkeypatch.setitem(sys.modules, "airflow_watermark.writers._spark_stamp", no_stamper)
    monkeypatch.delitem(sys.modules, "airflow_watermark.writers.spark", raising=False)
    append, rows = runpy.run_module("airflow_watermark.writers.spark")["append"], Mock()

    append(rows, "lake.orders", snapshot_properties={"watermark.event-time.min": "1", "batch": "7"})

    rows.writeTo().options.assert_called_once_with(**{"snapshot-property.batch": "7"})
