"""The writer itself is tested on real Spark, in tests/engines."""

import importlib
import sys

import pytest


def test_without_pyspark_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    monkeypatch.delitem(sys.modules, "airflow_watermark.writers.spark", raising=False)
    with pytest.raises(ImportError, match=r"pip install 'airflow-provider-watermark\[spark\]'"):
        importlib.import_module("airflow_watermark.writers.spark")
