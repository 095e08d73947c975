import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.storage.base import LocalStorage
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import PaimonTable
from tests.support.lake import at
from tests.support.paimon import LONG_MAX


@pytest.fixture
def connect(monkeypatch):
    def connect(**fields):
        monkeypatch.setenv("AIRFLOW_CONN_PAIMON_DEFAULT", json.dumps({"conn_type": "paimon", **fields}))

    return connect


def test_watermark_and_status(paimon):
    hook = PaimonWatermarkHook()
    assert hook.get_watermark("lake.orders") is None
    assert hook.get_status("lake.orders").state == State.MISSING
    paimon.commit("10:59:59.999")
    watermark = hook.get_watermark("lake.orders")
    assert (watermark.time, watermark.time.timezone_name, watermark.snapshot_id) == (at("11:00"), "UTC", 1)


def test_every_argument_reaches_the_reader(paimon):
    for time in ("09:59:59.999", LONG_MAX):
        paimon.commit(time, branch="b")
    paimon.consume("etl", 2, branch="b")
    hook = PaimonWatermarkHook()
    assert hook.get_watermark("lake.orders", "Asia/Shanghai", "b", "etl").time == at("02:00")
    assert hook.get_watermark("lake.orders", branch="b", release_on_end_of_input=True).snapshot_id == 2


def test_first_snapshot_and_tag(paimon):
    paimon.create(options={"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"})
    for time in ("09:30", "10:10", "11:10"):
        paimon.commit(time)
    paimon.tag("2026-03-01 09", 2)
    hook = PaimonWatermarkHook()
    assert hook.get_first_snapshot("lake.orders", "2026-03-01T12:00+02:00").snapshot_id == 2
    assert hook.get_first_snapshot("lake.orders", at("12:00")) is None
    tags = [hook.get_tag("lake.orders", at(time)) for time in ("10:00", "11:00", "12:00")]
    assert tags == ["2026-03-01 09", None, None]
    with pytest.raises(ConfigurationError, match=r"lake.orders.*ambiguous"):
        hook.get_tag("lake.orders", "03/01/2026")


def test_a_passing_fault_is_retried(paimon, monkeypatch):
    paimon.commit("10:00")
    faults, read = [TimeoutError()], LocalStorage._read

    def flaky(self, path):
        if faults:
            raise faults.pop()
        return read(self, path)

    monkeypatch.setattr(LocalStorage, "_read", flaky)
    assert PaimonWatermarkHook().get_watermark("lake.orders")
    assert not faults


def test_a_rotated_token_is_picked_up_without_an_error(paimon, paimon_rest, connect):
    paimon.commit("10:00")
    reader = PaimonWatermarkHook()._session.reader(PaimonTable("lake.orders"))
    before = reader.read()
    paimon_rest.token = "the-next-token"
    with pytest.raises(ConfigurationError, match="401"):
        reader.read()
    assert PaimonWatermarkHook().test_connection()[0] is False
    connect(extra=paimon.options | {"token": paimon_rest.token})
    assert reader.read() == before


def test_readers_share_one_client_across_threads(paimon, paimon_rest):
    ids = {
        f"lake.t{i}": [paimon.commit("10:00", name=f"lake.t{i}") for _ in range(i)][-1] for i in range(1, 7)
    }
    hook = PaimonWatermarkHook()
    readers = [hook._session.reader(PaimonTable(name)) for name in ids]
    assert paimon_rest.paths == []
    readers[0].read()
    with ThreadPoolExecutor(6) as pool:
        assert {s.table: s.watermark.snapshot_id for s in pool.map(lambda r: r.read(), readers)} == ids
    assert paimon_rest.paths.count("/v1/config") == 1


def test_rest_through_the_standard_fields(paimon_rest, connect):
    extra = {"metastore": "rest", "warehouse": "my lake"}
    connect(host="http://127.0.0.1", port=paimon_rest.server_port, password=paimon_rest.token, extra=extra)
    assert PaimonWatermarkHook().test_connection() == (
        True,
        f"The REST catalog at http://127.0.0.1:{paimon_rest.server_port} answered.",
    )


def test_s3_keys_through_the_standard_fields(connect, monkeypatch):
    from pyarrow import fs

    given = {}
    monkeypatch.setattr(fs, "S3FileSystem", lambda **arguments: given.update(arguments))
    connect(login="me", password="secret", extra={"warehouse": "s3://b/p", "s3.access-key": "extra"})
    PaimonWatermarkHook()._session.client.get()
    assert (given["access_key"], given["secret_key"]) == ("extra", "secret")


def test_a_connection_given_as_a_uri(paimon, monkeypatch):
    paimon.commit("10:00")
    monkeypatch.setenv("AIRFLOW_CONN_OTHER", f"paimon://?warehouse={paimon.warehouse}")
    assert PaimonWatermarkHook("other").test_connection() == (
        True,
        f"Warehouse {paimon.warehouse} has 1 database.",
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "'paimon_default', no warehouse"),
        ({"conn_type": "iceberg"}, "has type 'iceberg'"),
        ({"extra": {"warehouse": "/no/such/warehouse"}}, "does not exist"),
        ({"extra": {"warehouse": "/w", "metastore": "jdbc"}}, "'jdbc' is not supported"),
    ],
)
def test_a_wrong_connection(connect, fields, message):
    connect(**fields)
    with pytest.raises(ConfigurationError, match=f"lake.orders.*{message}"):
        PaimonWatermarkHook().get_watermark("lake.orders")
    ok, said = PaimonWatermarkHook().test_connection()
    assert not ok
    assert message in said


@pytest.mark.needs_airflow("3.2")  # Before, Airflow reads no provider's form unless Flask's are installed.
def test_airflow_shows_the_connection_form():
    from airflow.api_fastapi.core_api.services.ui.connections import HookMetaService

    form = next(hook for hook in HookMetaService.hook_meta_data() if hook.connection_type == "paimon")
    assert (form.hook_name, form.standard_fields.host.title) == ("Apache Paimon", "REST catalog URI")


def test_the_hook_has_the_form_too_for_airflow_3_1():
    assert PaimonWatermarkHook.get_ui_field_behaviour()["hidden_fields"] == ["schema", "port"]


def test_a_local_table_is_read_without_pyarrow_or_pyiceberg(paimon):
    paimon.commit("10:00")
    code = """
import sys
from airflow_watermark.formats.paimon import adapter, reader
assert "airflow" not in sys.modules
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
assert PaimonWatermarkHook().get_watermark("lake.orders")
assert not {"pyarrow", "pyiceberg", "fastavro"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
