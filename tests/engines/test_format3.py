"""Format 3 tables that Java wrote, through its REST catalog and through the SQL catalog behind that."""

import json
from itertools import count

import pytest
from pyiceberg.catalog import load_catalog

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.times import to_millis
from tests.engines.sensing import iceberg_released
from tests.support.lake import SCHEMA, at
from tests.support.rest_stand_ins import files_of

SETTINGS = {"event-time-column": "ts", "window-commits": 2}
_names = (f"lake.orders{number}" for number in count())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("format3")


@pytest.fixture(scope="module")
def uri(java_library, folder):
    [[uri]] = java_library.call("rest-catalog", f"jdbc:sqlite:{folder}/catalog.db", folder.as_uri())
    load_catalog("rest", type="rest", uri=uri).create_namespace("lake")
    return uri


@pytest.fixture(params=["string", "variant", "geometry"])
def table(request, java_library, uri, folder, monkeypatch):
    """With a column of this type that the watermark does not use."""
    sql = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "catalog_name": "backend"}
    monkeypatch.setenv("AIRFLOW_CONN_REST", json.dumps({"conn_type": "iceberg", "host": uri}))
    monkeypatch.setenv("AIRFLOW_CONN_SQL", json.dumps({"conn_type": "iceberg", "extra": sql}))
    name = next(_names)
    load_catalog("rest", type="rest", uri=uri).create_table(name, SCHEMA, properties={"format-version": "3"})
    java_library.call("add-column", name, "other", request.param)
    for time in ("10:10", "11:10"):
        java_library.call("append", name, to_millis(at(time)) * 1000)
    return name


@pytest.mark.parametrize("connection", ["rest", "sql"])
def test_with_the_ledger_as_its_home_not_one_byte_is_written(table, folder, connection):
    before = files_of(folder)
    hook = IcebergWatermarkHook(connection)
    assert hook.publish_watermark(table, settings=SETTINGS | {"store": "ledger"}).advanced
    assert iceberg_released(table, iceberg_conn_id=connection) == "10:00"
    assert files_of(folder) == before


@pytest.mark.parametrize("connection", ["rest", "sql"])
def test_it_is_its_own_home_and_java_goes_on_writing(table, java_library, connection):
    hook = IcebergWatermarkHook(connection)
    assert hook.publish_watermark(table, settings=SETTINGS).advanced
    java_library.call("append", table, to_millis(at("12:10")) * 1000)
    assert hook.publish_watermark(table).advanced
    assert iceberg_released(table, iceberg_conn_id="sql") == "11:00"
