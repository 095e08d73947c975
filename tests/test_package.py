import ast
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from airflow.providers_manager import ProvidersManager

import airflow_watermark

PARSE_A_DAG = """
import importlib, pkgutil, sys
for package in ("hooks", "sensors", "triggers", "operators", "assets"):
    package = importlib.import_module(f"airflow_watermark.{package}")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
import airflow_watermark.policies, airflow_watermark.tables
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
IcebergWatermarkSensor(task_id="a", table="lake.orders")
PublishWatermarkOperator(task_id="b", namespace="lake")
from airflow_watermark.sensors.delta import DeltaWatermarkSensor
DeltaWatermarkSensor(task_id="c", table="s3://lake/orders")
print("loaded:", sorted({"pyiceberg", "pyarrow", "deltalake", "obstore"} & set(sys.modules)))
"""


def test_parsing_a_dag_loads_no_table_library():
    result = subprocess.run([sys.executable, "-c", PARSE_A_DAG], capture_output=True, text=True, check=False)
    assert result.stdout.splitlines()[-1:] == ["loaded: []"], result.stderr


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in Path(airflow_watermark.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(str(path))
    assert "WaitTarget" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


@pytest.mark.filterwarnings("ignore:ProvidersManager.hooks is deprecated")
def test_airflow_finds_the_provider_and_the_official_one_keeps_its_connection_type():
    manager = ProvidersManager()
    assert "airflow-provider-watermark" in manager.providers
    assert manager.hooks["paimon"].package_name == "airflow-provider-watermark"
    assert manager.hooks["delta"].package_name == "airflow-provider-watermark"
    assert manager.hooks["iceberg"].package_name == "apache-airflow-providers-apache-iceberg"
