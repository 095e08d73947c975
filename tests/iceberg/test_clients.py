"""Catalogs that many threads share, and servers that do not answer."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg2
import pytest
from botocore.awsrequest import AWSRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.fsspec import SIGNERS
from requests import Timeout

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.formats.iceberg.catalogs import load_table, open_catalog
from airflow_watermark.formats.iceberg.faults import translated
from airflow_watermark.formats.iceberg.metadata import read_file
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from tests.support.iceberg import publish
from tests.support.lake import Lake, at
from tests.support.servers import Metastore, Silence, serving

QUICK = {"watermark.timeout": "0.2"}
AWS = {"client.region": "us-east-1", "client.access-key-id": "dummy", "client.secret-access-key": "dummy"}


def test_eight_hive_tables_read_at_once_through_one_connection_each_get_their_own_answer(lake, monkeypatch):
    names = [f"lake.t{number}" for number in range(8)]
    uuids = [str(lake.create(name).metadata.table_uuid) for name in names]
    metastore = Metastore(lake)
    # No answer comes until all eight questions are open.
    together = threading.Barrier(8)
    metastore.pause = lambda: together.wait(20)
    with serving(metastore) as port, ThreadPoolExecutor(8) as pool:
        extra = {"type": "hive", "uri": f"thrift://127.0.0.1:{port}"}
        monkeypatch.setenv("AIRFLOW_CONN_HIVE", json.dumps({"conn_type": "iceberg", "extra": extra}))
        hook = IcebergWatermarkHook("hive")
        assert [status.publisher_key for status in pool.map(hook.get_status, names)] == uuids
        assert [str(t.metadata.table_uuid) for t in pool.map(hook.get_conn().load_table, names)] == uuids


def test_the_second_metastore_is_used_while_the_first_is_down(lake):
    created = lake.create()
    with serving(Silence()) as closed:
        pass
    with serving(Metastore(lake)) as port:
        catalog = open_catalog("hive", {"uri": f"thrift://127.0.0.1:{closed}, thrift://127.0.0.1:{port}"})
        assert load_table(catalog, "lake.orders").metadata.path == created.metadata_location


def _oauth2(url):
    return {"type": "oauth2", "oauth2": {"client_id": "id", "client_secret": "s3cret", "token_url": url}}


SILENT = {
    "config": lambda at: {"uri": f"http://{at}"},
    "oauth": lambda at: {"uri": f"http://{at}", "credential": "a:b", "oauth2-server-uri": f"http://{at}/t"},
    "oauth2": lambda at: {"uri": f"http://{at}", "auth": _oauth2(f"http://{at}/t")},
    "hive": lambda at: {"uri": f"thrift://{at}"},
    "glue": lambda at: {"type": "glue", "glue.endpoint": f"http://{at}", **AWS},
}


@pytest.mark.parametrize("kind", SILENT)
def test_a_silent_server_is_given_up_and_its_socket_closed(kind, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with serving(server := Silence()) as port:
        options = SILENT[kind](f"127.0.0.1:{port}") | QUICK
        with pytest.raises(UnavailableError, match=r"(?i)timed? ?out"), translated("lake.orders", {}):
            load_table(open_catalog("silent", options), "lake.orders")
        assert server.hung_up.acquire(timeout=20)
        assert server.clients == 1


@pytest.mark.parametrize("value", ["soon", "0", -1, "nan", "inf", True])
def test_a_timeout_that_is_no_number_of_seconds_is_refused(lake, value):
    with pytest.raises(ConfigurationError, match=r"watermark\.timeout is .* Give seconds"):
        open_catalog("lake", {**lake.options, "watermark.timeout": value})


def test_a_rest_catalog_that_falls_silent_later_is_given_up(lake, rest):
    lake.create()
    with serving(server := Silence(rest.server.server_port)) as port:
        options = {"uri": f"http://127.0.0.1:{port}", "token": rest.token, "s3.signer": "S3V4RestSigner"}
        catalog = open_catalog("rest", options | {"watermark.timeout": 1})
        storage = catalog.load_table("lake.orders").io.properties | QUICK
        server.relaying = False
        with pytest.raises(Timeout):
            catalog.load_table("lake.orders")
        request = AWSRequest("GET", "s3://bucket/file")
        request.context["client_region"] = "us-east-1"
        with pytest.raises(Timeout):
            SIGNERS[storage["s3.signer"]](storage)(request)


def test_silent_object_storage_is_given_up(lake):
    with serving(server := Silence()) as port:
        options = {**lake.options, **AWS, "watermark.timeout": 1, "s3.endpoint": f"http://127.0.0.1:{port}"}
        catalog = open_catalog(lake.conn_id, options)
        with pytest.raises(OSError, match=r"(?i)timeout"):
            read_file(catalog._load_file_io(), "s3://bucket/metadata.json")
        assert server.hung_up.acquire(timeout=20)


def test_postgresql_that_never_greets_is_given_up():
    with serving(server := Silence()) as port:
        options = {"uri": f"postgresql+psycopg2://tests@127.0.0.1:{port}/db", "init_catalog_tables": "false"}
        with pytest.raises(UnavailableError, match="timeout expired"):
            open_catalog("silent", options | QUICK)
        assert server.hung_up.acquire(timeout=20)


@pytest.mark.parametrize("pre_ping", ["false", "true"])
def test_postgresql_is_given_up_when_locked_or_silent_and_used_again_after(postgres, tmp_path, pre_ping):
    lake = Lake(tmp_path, uri=(uri := postgres.create_database()))
    created = lake.create()
    with serving(server := Silence(postgres.port)) as port:
        options = {"uri": uri.replace(f":{postgres.port}/", f":{port}/"), "pool_pre_ping": pre_ping}
        catalog = open_catalog(lake.conn_id, {**lake.options, **options, "watermark.timeout": 0.6})

        def load():
            with translated("lake.orders", {}):
                return load_table(catalog, "lake.orders").metadata.path

        with closing(psycopg2.connect(uri.replace("+psycopg2", ""))) as other:
            other.cursor().execute("LOCK TABLE iceberg_tables")
            with pytest.raises(UnavailableError, match="statement timeout"):
                load()
            with pytest.raises(UnavailableError, match="statement timeout"):
                open_catalog(lake.conn_id, {"uri": uri, **QUICK})
        server.relaying = False
        with pytest.raises(UnavailableError):
            load()
        assert server.hung_up.acquire(timeout=20)
        server.relaying = True
        assert load() == created.metadata_location
    catalog.close()
    lake.catalog.close()


class Unshareable(SqlCatalog):
    """A user's own kind of catalog, which fails when two threads are in it."""

    busy = threading.Lock()

    def load_table(self, identifier):
        assert self.busy.acquire(blocking=False)
        try:
            return super().load_table(identifier)
        finally:
            self.busy.release()


def test_a_catalog_of_an_unknown_kind_is_called_by_one_thread_at_a_time(lake):
    location = lake.create().metadata_location
    catalog = open_catalog(lake.conn_id, {**lake.options, "py-catalog-impl": f"{__name__}.Unshareable"})
    with ThreadPoolExecutor(8) as pool:
        assert {t.metadata_location for t in pool.map(catalog.load_table, ["lake.orders"] * 24)} == {location}


def test_catalog_name_comes_from_the_argument_then_the_extra(lake, monkeypatch):
    lake.create()

    def connect(name):
        extra = {"type": "sql", **lake.options, "catalog_name": name}
        monkeypatch.setenv("AIRFLOW_CONN_OTHER", json.dumps({"conn_type": "iceberg", "extra": extra}))

    connect(lake.conn_id)
    assert IcebergWatermarkHook("other").get_status("lake.orders").publisher_key
    assert "in catalog 'given'" in IcebergWatermarkHook("other", "given").get_status("lake.orders").reason
    connect(["prod"])
    with pytest.raises(ConfigurationError, match=r"catalog_name \['prod'\]"):
        IcebergWatermarkHook("other").get_status("lake.orders")


def test_a_poll_needs_no_right_to_storage_credentials(lake, rest):
    lake.create()
    publish(lake, "10:20")
    rest.vends_credentials = False
    hook = IcebergWatermarkHook("rest")
    assert hook.get_watermark("lake.orders").time == at("10:00")
    assert hook.get_status("lake.later").state == "missing"
