import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
from moto.server import ThreadedMotoServer
from pyarrow import fs

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.formats.paimon.adapter import PaimonCatalog, open_metastore
from airflow_watermark.formats.storage.base import LocalStorage
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import PaimonTable
from tests.support.lake import at
from tests.support.paimon import Paimon, ms
from tests.support.paimon_data import PaimonRows

SECRET = "very-secret-key"


def s3_options(port, warehouse="s3://lake/my warehouse/"):
    return {
        "warehouse": warehouse,
        "s3.endpoint": f"http://127.0.0.1:{port}",
        "s3.access-key": "testing",
        "s3.secret-key": SECRET,
        "s3.region": "us-east-1",
        "s3.path.style.access": True,
    }


@pytest.fixture(scope="module")
def s3_port(tmp_path_factory):
    source = Paimon(tmp_path_factory.mktemp("s3"))
    tagged = {"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"}
    source.create(options=tagged)
    source.tag("2026-03-01 09", source.commit("10:00"))
    source.commit("10:59:59.999")
    source.write("snapshot/LATEST", "1")
    source.consume("etl", 2)
    PaimonRows(source, "lake.rows", partition_keys=["shard"]).append("10:10", shard="a/b")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
    client.create_bucket(Bucket="lake")
    for file in source.warehouse.rglob("*"):
        if file.is_file():
            key = f"my warehouse/{file.relative_to(source.warehouse)}"
            client.put_object(Bucket="lake", Key=key, Body=file.read_bytes())
    yield port
    server.stop()


def test_s3(paimon, s3_port):
    paimon.options = s3_options(s3_port)
    status = paimon.reader().read()
    assert (status.watermark.time, status.watermark.snapshot_id) == (at("11:00"), 2)
    assert paimon.reader(consumer_id="etl").read().watermark.snapshot_id == 1
    tagged = paimon.reader(wait_for_tag=True)
    assert tagged.pin(status, ms("10:00")).tags == {ms("10:00"): "2026-03-01 09"}
    assert tagged.pin(status, ms("11:00")).watermark is None
    assert paimon.reader("lake.other").read().state == State.MISSING
    assert "has 1 database." in open_metastore(paimon.options).check()


def test_data_files_on_s3(s3_port):
    catalog = PaimonCatalog(s3_options(s3_port))
    assert catalog.list_tables(None) == ["lake.orders", "lake.rows"]
    log = catalog.load(PaimonTable("lake.rows"))
    [file] = log.files(log.head, log.fields())
    [batch] = log.scan(file, log.fields())
    assert [column.to_pylist() for column in batch] == [[0], [at("10:10")], ["a/b"]]


@pytest.mark.parametrize("warehouse", ["s3://lake/elsewhere", "s3a://no-bucket/path", "s3://no-bucket"])
def test_a_missing_s3_warehouse_is_an_error(paimon, s3_port, warehouse):
    paimon.options = s3_options(s3_port, warehouse)
    with pytest.raises(ConfigurationError, match="does not exist"):
        paimon.reader().read()


@pytest.mark.parametrize(
    ("code", "error"),
    [(400, ConfigurationError), (403, ConfigurationError), (500, UnavailableError), (503, UnavailableError)],
)
def test_an_s3_refusal_lasts_and_an_outage_passes(paimon, code, error):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(code)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        paimon.options = s3_options(server.server_port)
        try:
            with pytest.raises(error, match=r"lake\.orders") as raised:
                paimon.reader().read()
        finally:
            server.shutdown()
    assert SECRET not in str(raised.value)


def test_an_s3_endpoint_that_hangs_times_out(paimon):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        paimon.options = s3_options(silent.getsockname()[1]) | {"s3.connection.timeout": "1000"}
        with pytest.raises(UnavailableError, match=r"(?i)timeout"):
            paimon.reader().read()


@pytest.mark.parametrize(
    ("system", "options", "expected"),
    [
        (
            "S3FileSystem",
            {
                "warehouse": "s3a://b/p",
                "fs.s3a.access.key": "a",
                "s3a.secret.key": "s",
                "s3.session-token": "t",
            },
            {"access_key": "a", "secret_key": "s", "session_token": "t", "request_timeout": 15},
        ),
        (
            "S3FileSystem",
            {
                "warehouse": "oss://b/p",
                "fs.oss.endpoint": "oss.invalid",
                "fs.oss.accessKeyId": "a",
                "fs.oss.accessKeySecret": "s",
            },
            {"access_key": "a", "endpoint_override": "oss.invalid", "force_virtual_addressing": True},
        ),
        (
            "GcsFileSystem",
            {"warehouse": "gs://b/p", "gs.storage.root.url": "http://gcs.invalid/"},
            {"scheme": "http", "endpoint_override": "gcs.invalid"},
        ),
        (
            "AzureFileSystem",
            {
                "warehouse": "abfs://c@mine.dfs.core.windows.net/p",
                "fs.azure.account.key.other.blob.core.windows.net": "wrong",
                "fs.azure.account.key.mine.blob.core.windows.net": "right",
            },
            {"account_key": "right"},
        ),
    ],
)
def test_paimons_option_names_reach_pyarrow(monkeypatch, system, options, expected):
    given = {}
    monkeypatch.setattr(fs, system, lambda *_, **arguments: given.update(arguments))
    open_metastore(options)
    assert expected.items() <= given.items()


@pytest.mark.parametrize("form", ["{}", "{}/", " {} ", "file:{}", "file://{}", "FILE://localhost{}/"])
def test_a_local_warehouse_as_typed(tmp_path, form):
    paimon = Paimon(tmp_path / "my 100%25 warehouse")
    paimon.commit("10:00")
    assert paimon.reader().read().watermark
    paimon.options = {
        "warehouse": form.format(paimon.warehouse),
        "metastore": " FileSystem",
        "type": "paimon",
    }
    assert paimon.reader().read().watermark


@pytest.mark.parametrize(
    ("fault", "error"), [(PermissionError, ConfigurationError), (TimeoutError, UnavailableError)]
)
def test_a_disk_fault_is_never_a_missing_table(paimon, monkeypatch, fault, error):
    def read(self, path):
        raise fault

    monkeypatch.setattr(LocalStorage, "_read", read)
    with pytest.raises(error):
        paimon.reader().read()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no warehouse"),
        ({"warehouse": "relative/path"}, "absolute path"),
        ({"warehouse": "file://relative/path"}, "absolute path"),
        ({"warehouse": "ftp://host/path"}, "s3://"),
        ({"warehouse": f"s3://key:{SECRET}@bucket"}, "holds a password"),
        ({"warehouse": f"s3://key:/{SECRET}@bucket"}, "holds a password"),
        ({"warehouse": f"ftp://host/path?sv=1&sig={SECRET}"}, "or a query"),
        ({"warehouse": "s3://b", "s3.secret-key": SECRET}, "both"),
        ({"warehouse": "oss://b"}, "fs.oss.endpoint"),
        ({"warehouse": "abfs://b"}, "storage account"),
        ({"warehouse": "/w", "metastore": "hive"}, "'hive' is not supported"),
        ({"warehouse": "/w", "uri": "http://catalog.invalid"}, "metastore is not"),
        ({"metastore": "rest"}, "uri"),
        ({"metastore": "rest", "uri": f"http://me:{SECRET}@catalog.invalid"}, "token"),
        ({"metastore": "rest", "uri": "http://catalog.invalid", "token.provider": "dlf"}, "'dlf'"),
        ({"metastore": "rest", "uri": "http://catalog.invalid", "token": f"{SECRET}\nx"}, "line break"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        open_metastore(options)
    assert SECRET not in str(raised.value)
