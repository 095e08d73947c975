import gzip
import json
import traceback
from functools import partial
from pathlib import Path

import pytest

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.runtime import clients, retry
from airflow_watermark.status import reader
from airflow_watermark.store.table_state import load_table_state
from airflow_watermark.tables import IcebergTable
from demo.processes import free_port
from tests.support.engine import table_of
from tests.support.iceberg import ORDERS, publish, replace_table
from tests.support.lake import at, clock

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.mark.parametrize(
    ("connection", "advice"),
    [
        (None, "Create it with type 'iceberg'"),
        ({"conn_type": "postgres"}, "has type 'postgres'"),
        ({"conn_type": "iceberg"}, "no catalog URI"),
        ({"conn_type": "iceberg", "extra": {"type": "sequel"}}, "sequel"),
        ({"conn_type": "iceberg", "extra": {"type": "sql", "uri": "nonsense"}}, "Check the connection"),
        ({"conn_type": "iceberg", "extra": {"type": "bigquery"}}, "pip install"),
    ],
)
def test_a_wrong_connection_names_the_table_the_connection_and_the_fix(monkeypatch, connection, advice):
    if connection:
        monkeypatch.setenv("AIRFLOW_CONN_WRONG", json.dumps(connection))
    hook = IcebergWatermarkHook("wrong")
    for call in (hook.get_watermark, hook.publish_watermark):
        with pytest.raises(ConfigurationError) as raised:
            call(ORDERS)
        assert all(part in str(raised.value) for part in (ORDERS, "'wrong'", advice))


@pytest.mark.parametrize("table", ["orders", "lake.", "", None])
def test_a_table_needs_its_namespace(hook, table):
    with pytest.raises(ConfigurationError, match=r"database\.table"):
        hook.get_watermark(table)


@pytest.mark.parametrize("settings", ["completeness=99%", ["completeness"], {1: "99%"}])
def test_settings_that_are_no_dict_of_names_are_refused(lake, hook, settings):
    before = lake.create().metadata_location
    for action in (
        partial(hook.publish_watermark, ORDERS),
        partial(hook.declare_watermark, ORDERS, at("10:00")),
        partial(hook.propagate_watermark, ORDERS, []),
    ):
        with pytest.raises(ConfigurationError, match=rf"^{ORDERS}: settings is .* Pass a dict"):
            action(settings=settings)
    assert lake.load().metadata_location == before


def test_catalog_name_reaches_a_sql_catalog_through_another_connection(lake, monkeypatch):
    lake.create()
    publish(lake, "10:20")
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", *lake.environment.values())
    assert "catalog 'other'" in IcebergWatermarkHook("other").get_status(ORDERS).reason
    assert IcebergWatermarkHook("other", "iceberg_default").get_watermark(ORDERS).time == at("10:00")


def test_passing_faults_are_retried(lake, rest, monkeypatch):
    lake.create()
    publish(lake, "10:20")
    hook = IcebergWatermarkHook("rest")
    hook.get_conn()
    rest.status = 503
    monkeypatch.setattr(retry.log, "warning", lambda *_: setattr(rest, "status", None))
    assert hook.get_watermark(ORDERS).time == at("10:00")


@pytest.mark.parametrize("connected", [False, True])
@pytest.mark.parametrize(("status", "kind"), [(503, UnavailableError), (403, ConfigurationError)])
def test_errors_hold_no_credentials(lake, rest, connected, status, kind):
    hook = IcebergWatermarkHook("rest")
    if connected:
        hook.get_conn()
    rest.status = status
    with pytest.raises(kind, match="staged") as raised:
        hook.get_watermark(ORDERS)
    assert rest.token not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "extra",
    [
        {"token": "hunter22\n"},
        {"header.Authorization": "Basic hunter22\nsw0rdfish"},
        {"header.X-Api-Key": " hunter22"},
    ],
)
def test_a_secret_pasted_with_white_space_is_not_shown(rest, monkeypatch, extra):
    monkeypatch.setenv("AIRFLOW_CONN_REST", json.dumps(json.loads(rest.connection) | {"extra": extra}))
    with pytest.raises(ConfigurationError, match="header") as raised:
        IcebergWatermarkHook("rest").get_watermark(ORDERS)
    assert not any(secret in str(raised.value) for secret in ("hunter22", "sw0rdfish"))


def test_a_proxys_page_in_place_of_the_table_is_a_passing_fault(rest):
    hook = IcebergWatermarkHook("rest")
    hook.get_conn()
    rest.status = 200
    with pytest.raises(UnavailableError, match=r"lake\.orders: the catalog's answer is not a table"):
        hook.get_watermark(ORDERS)


def test_a_database_that_is_down_is_a_passing_fault(monkeypatch):
    uri = f"postgresql+psycopg2://me:hunter22@127.0.0.1:{free_port()}/lake"
    monkeypatch.setenv(
        "AIRFLOW_CONN_DOWN", json.dumps({"conn_type": "iceberg", "extra": {"type": "sql", "uri": uri}})
    )
    with pytest.raises(UnavailableError, match=ORDERS) as raised:
        IcebergWatermarkHook("down").get_watermark(ORDERS)
    assert "hunter22" not in str(raised.value)


def test_the_client_is_reused_until_the_connection_changes(lake, rest, monkeypatch):
    monkeypatch.setattr(clients, "RECHECK_AFTER", 0)
    lake.create()
    hook = IcebergWatermarkHook("rest")
    for _ in range(3):
        hook.get_watermark(ORDERS)
    assert rest.clients == 1

    rest.token = "second-s3cret"
    monkeypatch.setenv("AIRFLOW_CONN_REST", rest.connection)
    hook.get_watermark(ORDERS)
    assert rest.clients == 2


def test_an_open_client_outlasts_a_brief_failure_to_look_its_connection_up(lake, hook, monkeypatch):
    monkeypatch.setattr(clients, "RECHECK_AFTER", 0)
    lake.create()
    publish(lake, "10:20")
    watermark = hook.get_watermark(ORDERS)
    monkeypatch.delenv("AIRFLOW_CONN_ICEBERG_DEFAULT")
    assert hook.get_watermark(ORDERS) == watermark
    monkeypatch.setattr(clients, "KEEP_WITHOUT_CONNECTION", 0)
    with pytest.raises(ConfigurationError, match="could not be read"):
        hook.get_watermark(ORDERS)


@pytest.mark.parametrize(("conn_id", "etags"), [("iceberg_default", False), ("rest", True), ("rest", False)])
def test_unchanged_metadata_is_not_parsed_again(lake, rest, monkeypatch, conn_id, etags):
    rest.etags, parsed, status_of = etags, [], reader.status_of
    monkeypatch.setattr(reader, "status_of", lambda *args: parsed.append(args) or status_of(*args))
    lake.create()
    publish(lake, "10:20")
    table = IcebergWatermarkHook(conn_id)._session.reader(IcebergTable(ORDERS))

    assert [table.read().watermark.time for _ in range(3)] == [at("10:00")] * 3
    publish(lake, "11:20")
    assert table.read().watermark.time == at("11:00")

    assert len(parsed) == 2
    assert rest.loads == ([] if conn_id != "rest" else [200, 304, 304, 200] if etags else [200] * 4)
    lake.catalog.drop_table(ORDERS)
    assert table.read().state == "missing"


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("conn_id", ["iceberg_default", "rest"])
def test_the_quick_parse_gives_the_status_that_pyicebergs_does(lake, rest, conn_id, version):
    lake.create(tag_retention="9999d", properties={"format-version": version})
    table = IcebergWatermarkHook(conn_id)._session.reader(IcebergTable(ORDERS))
    for step in (lambda: None, lambda: publish(lake, "10:20"), lambda: replace_table(lake)):
        step()
        assert table.read() == reader.status_of(
            load_table_state(table_of(lake.catalog, ORDERS)), now_millis()
        )


def test_compressed_metadata_is_read(lake, hook):
    lake.create()
    publish(lake, "10:20")
    plain = Path(lake.load().metadata_location.removeprefix("file://"))
    packed = plain.with_name("00009-0.gz.metadata.json")
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    lake.catalog.register_table("lake.packed", packed.as_uri())
    assert hook.get_watermark("lake.packed").time == at("10:00")


def test_an_error_is_not_forgotten_while_the_table_is_unchanged(lake, hook):
    lake.create()
    publish(lake, "10:20")
    table = hook._session.reader(IcebergTable(ORDERS))
    table.read()
    lake.set(granularity="soon")
    for _ in range(2):
        with pytest.raises(ConfigurationError, match="soon"):
            table.read()


def test_the_status_has_the_lag_and_the_publishers_last_reason(lake, hook, supervisor):
    lake.create(source_column="shard")
    with clock("10:21"):
        assert hook.get_status(ORDERS).state == "publisher not running"
        lake.append(("a", "10:20"), ("b", "10:20"))
        hook.publish_watermark(ORDERS)
    with clock("11:30"):
        lake.append("11:29")
        hook.publish_watermark(ORDERS)
        status = hook.get_status(ORDERS)
    assert (status.state, status.lag.total_seconds() // 60) == ("held", 90)
    assert 'source "b" has sent nothing' in status.reason

    with clock("15:00"):
        status = hook.get_status(ORDERS)
    assert (status.state, status.watermark.time) == ("publisher not running", at("10:00"))
    assert "last ran at 2026-03-01 11:30" in status.reason


def test_a_failing_publisher_shows_in_the_status_through_any_connection(lake, rest, hook, supervisor):
    lake.create(event_time_column="tss")
    with pytest.raises(ConfigurationError):
        hook.publish_watermark(ORDERS)
    status = IcebergWatermarkHook("rest").get_status(ORDERS)
    assert status.state == "error"
    assert "Did you mean 'ts'" in status.reason


def test_publishing_from_outside_airflow_is_not_a_stopped_publisher(lake, hook, supervisor):
    lake.create()
    with clock("10:21"):
        publish(lake, "10:20")
        assert hook.get_status(ORDERS).state == "advancing"
    with clock("12:00"):
        assert hook.get_status(ORDERS).state == "publisher not running"
