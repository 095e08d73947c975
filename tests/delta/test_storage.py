import shutil
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, UnavailableError
from airflow_watermark.formats.delta.adapter import DeltaCatalog
from airflow_watermark.model.tables import DeltaLakeTable
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.table import Table
from tests.support.delta import Delta
from tests.support.lake import at

SECRET = "very-secret-key"


def options(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_S3_ALLOW_UNSAFE_RENAME": "true",
    }


@pytest.fixture(scope="module")
def server():
    moto, requests = create_backend_app("s3"), []

    def app(environ, respond):
        requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        return moto(environ, respond)

    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    urlopen(Request(f"http://127.0.0.1:{server.port}/delta-lake", method="PUT")).close()
    yield server.port, requests
    server.shutdown()


@pytest.fixture
def s3(server, delta, tmp_path):
    """`upload` makes the bucket's directory a copy of the one that holds the local table."""
    from obstore.store import S3Store

    port, requests = server
    store = S3Store("delta-lake", endpoint=f"http://127.0.0.1:{port}", client_options={"allow_http": True})
    root, sent = f"my {tmp_path.name}", {}

    def upload():
        local = delta.directory.parent
        files = {f"{root}/{f.relative_to(local)}": f.read_bytes() for f in local.rglob("*") if f.is_file()}
        for key in sent.keys() - files.keys():
            store.delete(key)
            del sent[key]
        for key, data in files.items() - sent.items():
            store.put(key, data)
            sent[key] = data
        requests.clear()

    url = f"s3://delta-lake/{root}"
    catalog = DeltaCatalog(options(port))
    return SimpleNamespace(
        upload=upload, requests=requests, url=url, ref=DeltaLakeTable(f"{url}/orders"), catalog=catalog
    )


def test_a_table_in_s3_is_only_read(delta, s3):
    delta.append(("a b/%é", "10:00"), partition_by=["shard"])
    delta.clean_up(before=0)
    s3.upload()
    log = s3.catalog.load(s3.ref)
    [file] = log.files(log.head, log.fields())
    assert [c.to_pylist() for c in next(log.scan(file, log.fields()))] == [[0], [at("10:00")], ["a b/%é"]]
    assert {method for method, _ in s3.requests} <= {"GET", "HEAD"} and s3.requests


def test_an_unchanged_table_costs_one_request(delta, s3):
    delta.append("10:00")
    delta.clean_up(before=0)
    s3.upload()
    poll = s3.catalog.watch(s3.ref)
    log = poll()
    s3.requests.clear()
    assert poll() is log
    assert len(s3.requests) == 1


def test_only_new_commits_are_read(delta, s3):
    def commits_read(load):
        s3.upload()
        log = load()
        assert log.descends_from(log.head.id - 1, None) and log.head.id == delta.version
        return sorted(int(path[-25:-5]) for _, path in s3.requests if path.endswith(".json"))

    delta.append("10:00")
    for _ in range(20):
        delta.commit()
    delta.clean_up(before=0)
    delta.commit()
    poll = s3.catalog.watch(s3.ref)
    assert commits_read(poll) == commits_read(lambda: s3.catalog.load(s3.ref)) == [21]
    delta.commit()
    delta.commit()
    assert commits_read(poll) == commits_read(lambda: s3.catalog.load(s3.ref)) == [22, 23]


@pytest.mark.parametrize("remote", [False, True])
def test_a_poll_sees_a_table_that_is_dropped_or_made_again(delta, s3, remote):
    watch = s3.catalog.watch(s3.ref if remote else DeltaLakeTable(delta.path))

    def poll():
        s3.upload()
        return watch()

    for commits in (2, 2, 1, 3):
        shutil.rmtree(delta.path, ignore_errors=True)
        for _ in range(commits):
            delta.append("10:00")
        assert (poll().identity, poll().head.id) == (delta.open().metadata().id, commits - 1)
    delta.open().restore(1)
    delta.append("11:00")
    assert poll().descends_from(2, None) is False
    delta.append("12:00")
    assert [poll().descends_from(version, None) for version in (1, 2, 3)] == [True, False, True]
    shutil.rmtree(delta.path)
    with pytest.raises(TableNotFoundError):
        poll()


def test_a_table_in_s3_that_is_spelt_another_way_copied_or_moved(delta, s3):
    ledger, settings = MemoryLedger(), {"event-time-column": "ts", "window-commits": 1}

    def identity(url):
        s3.upload()
        return publish(
            Table(DeltaLakeTable(url), s3.catalog, lambda: ledger), settings=settings
        ).publisher_key

    delta.append("10:10")
    original = identity(s3.ref.table)
    assert identity(s3.ref.table.replace("s3:", "s3a:").replace(" ", "%20")) == original
    shutil.copytree(delta.directory, delta.directory.with_name("copy"))
    assert identity(f"{s3.url}/copy") != original
    delta.directory.rename(delta.directory.with_name("moved"))
    assert identity(f"{s3.url}/moved") == original


def test_a_directory_is_a_namespace(delta, s3):
    lake = delta.directory.parent
    for name in ("orders", "50% off", "deeper/orders"):
        Delta(lake / name.replace("%", "")).create()
    (lake / "50 off").rename(lake / "50% off")
    (lake / "notes.txt").write_text("no table")
    s3.upload()
    assert s3.catalog.list_tables(f"{lake}/") == [f"{lake}/50% off", f"{lake}/orders"]
    for directory in (s3.url, lake.as_uri()):
        names = s3.catalog.list_tables(directory)
        assert names == [f"{directory}/50%25 off", f"{directory}/orders"]
        assert s3.catalog.load(DeltaLakeTable(names[0])).head.id == 0


@pytest.mark.parametrize(
    "table", ["orders", "lake.orders", "hdfs://node/orders", "s3://", "file://host/orders"]
)
def test_a_location_that_cannot_be_read(table):
    with pytest.raises(ConfigurationError, match="Use an absolute path"):
        DeltaCatalog().load(DeltaLakeTable(table))


def test_a_wrong_bucket_or_option(server):
    with pytest.raises(ConfigurationError, match="bucket does not exist"):
        DeltaCatalog(options(server[0])).load(DeltaLakeTable("s3://no-bucket/orders"))
    for wrong, said in (({"aws_regoin": "x"}, "aws_regoin"), ({"timeout": "soon"}, "soon")):
        with pytest.raises(ConfigurationError, match=said):
            DeltaCatalog(options(server[0]) | wrong).load(DeltaLakeTable("s3://delta-lake/orders"))


@pytest.mark.parametrize(
    ("status", "kind"), [(301, ConfigurationError), (403, ConfigurationError), (503, UnavailableError)]
)
def test_a_refusal_or_an_outage_shows_no_secret(status, kind):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"<Message>{SECRET}</Message><Token-0>{SECRET[::-1]}</Token-0>".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        catalog = DeltaCatalog(options(server.server_port))
        for call in (
            lambda: catalog.load(DeltaLakeTable("s3://lake/orders")),
            lambda: catalog.list_tables("s3://lake"),
        ):
            with pytest.raises(kind, match="region" if status < 500 else "503") as raised:
                call()
            shown = "".join(traceback.format_exception(raised.value))
            assert SECRET not in shown and SECRET[::-1] not in shown
        server.shutdown()


def test_a_store_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        catalog = DeltaCatalog(options(silent.getsockname()[1]) | {"watermark.timeout": "0.05"})
        with pytest.raises(UnavailableError, match="the storage failed"):
            catalog.load(DeltaLakeTable("s3://lake/orders"))
