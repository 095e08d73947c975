"""Iceberg's own Java REST handlers, over its JDBC catalog, with a Java writer."""

import json

import pytest
from pyiceberg.catalog import load_catalog

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.times import to_millis
from tests.engines.sensing import iceberg_released
from tests.support.lake import SCHEMA, at
from tests.support.race import RACES, Race


@pytest.fixture(scope="module")
def options(java_library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rest")
    [[uri]] = java_library.call("rest-catalog", f"jdbc:sqlite:{folder}/catalog.db", folder.as_uri())
    load_catalog("rest", type="rest", uri=uri).create_namespace("lake")
    return {"type": "rest", "uri": uri}


@pytest.fixture
def catalog(options, monkeypatch):
    connection = {"conn_type": "iceberg", "host": options["uri"]}
    monkeypatch.setenv("AIRFLOW_CONN_ICEBERG_DEFAULT", json.dumps(connection))
    return load_catalog("rest", **options)


@pytest.fixture
def append(java_library):
    return lambda _, name, moment: java_library.call("append", name, to_millis(moment) * 1000)


@pytest.mark.parametrize("name", RACES)
def test_no_order_of_calls_loses_a_change(catalog, name):
    getattr(Race(catalog, f"lake.{name}"), name)()


@pytest.mark.parametrize("version", [2, 3])
def test_a_sensor_follows_publishes_and_resets(catalog, append, version):
    name, hook = f"lake.sensed_v{version}", IcebergWatermarkHook()
    settings = {"watermark.event-time-column": "ts", "watermark.window-commits": "1"}
    catalog.create_table(name, SCHEMA, properties={**settings, "format-version": str(version)})
    assert iceberg_released(name) is None
    for time, released in (("09:10", "09:00"), ("11:00", "11:00")):
        append(catalog, name, at(time))
        assert hook.publish_watermark(name).advanced
        assert iceberg_released(name) == released
    hook.reset_watermark(name, at("08:00"))
    assert iceberg_released(name) == "08:00"
