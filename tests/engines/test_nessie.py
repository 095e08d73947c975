"""A real Nessie, through its Iceberg REST API, with its warehouse on moto. pyiceberg is the writer."""

import json
from contextlib import suppress
from itertools import count

import boto3
import pytest
import requests
from pyiceberg.catalog import load_catalog

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.iceberg import store
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from demo.processes import free_port, wait_until
from tests.engines.aws import emulated_aws
from tests.engines.jvm import Jvm, built
from tests.engines.sensing import iceberg_released
from tests.support.engine import configure
from tests.support.lake import SCHEMA, at, rows

_names = (f"lake.orders{number}" for number in count())


class Nessie:
    def __init__(self, address, storage):
        self.address = address
        self.options = {"uri": f"{address}/iceberg", **storage}
        wait_until(self.log, "Nessie", timeout=120)
        self.catalog = load_catalog("nessie", type="rest", **self.options)
        self.catalog.create_namespace("lake")

    def log(self):
        """Nessie's own commits."""
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.address}/api/v2/trees/main/history", timeout=60).json()

    def everything(self):
        """All that a write could change."""
        storage = boto3.client("s3", endpoint_url=self.options["s3.endpoint"])
        return self.log(), storage.list_objects_v2(Bucket="lake")["Contents"]

    def append(self, name, *times):
        """One commit for each time."""
        for time in times:
            self.catalog.load_table(name).append(rows(time))

    def head(self):
        return self.log()["logEntries"][0]["commitMeta"]["hash"]

    def roll_back(self, commit):
        target = {"type": "BRANCH", "name": "main", "hash": commit}
        url = f"{self.address}/api/v2/trees/main@{self.head()}"
        requests.put(url, json=target, timeout=60).raise_for_status()


@pytest.fixture(scope="module")
def nessie(tmp_path_factory):
    with emulated_aws("lake") as endpoint:
        port, s3 = free_port(), "nessie.catalog.service.s3.default-options"
        properties = {
            "quarkus.http.host": "127.0.0.1",
            "quarkus.http.port": port,
            "quarkus.management.host": "127.0.0.1",
            "quarkus.management.port": free_port(),
            "quarkus.otel.sdk.disabled": "true",
            "nessie.version.store.type": "IN_MEMORY",
            "nessie.catalog.default-warehouse": "lake",
            "nessie.catalog.warehouses.lake.location": "s3://lake/nessie",
            f"{s3}.endpoint": endpoint,
            f"{s3}.region": "us-east-1",
            f"{s3}.path-style-access": "true",
            f"{s3}.request-signing-enabled": "false",
            f"{s3}.access-key": "urn:nessie-secret:quarkus:moto",
            "moto.name": "testing",
            "moto.secret": "testing",
        }
        flags = [f"-D{key}={value}" for key, value in properties.items()]
        with Jvm("nessie", tmp_path_factory.mktemp("nessie"), *flags, java=built("java21/bin/java")) as jvm:
            jvm.call("start")
            yield Nessie(f"http://127.0.0.1:{port}", {"s3.endpoint": endpoint})


@pytest.fixture
def hook(nessie, monkeypatch):
    connection = {"conn_type": "iceberg", "host": nessie.options["uri"], "extra": nessie.options}
    monkeypatch.setenv("AIRFLOW_CONN_ICEBERG_DEFAULT", json.dumps(connection))
    return IcebergWatermarkHook()


@pytest.fixture
def table(nessie):
    name = next(_names)
    nessie.catalog.create_table(name, SCHEMA)
    return name


SETTINGS = {"event-time-column": "ts", "window-commits": 1}


def test_keeping_the_watermark_in_the_table_is_refused_without_a_commit(nessie, hook, table):
    nessie.append(table, "10:20")
    before = nessie.log()
    with pytest.raises(ConfigurationError, match=r"Nessie.*watermark\.store=ledger"):
        configure(hook.get_conn(), table, SETTINGS)
    with pytest.raises(ConfigurationError, match=r"Nessie.*watermark\.store=ledger"):
        hook.publish_watermark(table, settings=SETTINGS)
    assert nessie.log() == before


def test_a_nessie_that_is_not_recognised_gets_one_commit(nessie, hook, table, monkeypatch):
    monkeypatch.setattr(store, "check_writable", lambda table: None)
    nessie.append(table, "10:20")
    before = len(nessie.log()["logEntries"])
    with pytest.raises(ConfigurationError, match="did not keep our tag"):
        configure(hook.get_conn(), table, SETTINGS)
    assert len(nessie.log()["logEntries"]) <= before + 1


@pytest.fixture
def publish(nessie, hook, table):
    def publish():
        before = nessie.everything()
        result = hook.publish_watermark(table, settings=SETTINGS | {"store": "ledger", "window-commits": 2})
        assert nessie.everything() == before
        return result

    return publish


def test_with_the_ledger_a_window_and_late_rows_include_the_hidden_commits(nessie, hook, table, publish):
    nessie.append(table, "09:10", "10:10")
    assert len(nessie.catalog.load_table(table).snapshots()) == 1
    assert publish().watermark.time == at("09:00")
    nessie.append(table, "07:10", "12:10", "11:10", "13:10")
    assert publish().watermark.time == at("11:00")

    assert iceberg_released(table) == "11:00"
    report = hook.get_late_data(table)
    assert ([(p.start, p.late_rows) for p in report.partitions], report.gap) == ([(at("07:00"), 1)], None)


def test_a_hidden_commit_that_removed_rows_is_a_gap(nessie, hook, table, publish):
    nessie.append(table, "09:10", "10:10")
    publish()
    nessie.append(table, "07:10")
    nessie.catalog.load_table(table).delete("ts < '2026-03-01T10:00:00+00:00'")
    nessie.append(table, "13:10")

    assert publish().watermark.time == at("09:00")
    assert hook.get_late_data(table).gap
    nessie.append(table, "14:10", "15:10")
    assert publish().watermark.time == at("14:00")


def test_the_append_of_an_overwrite_is_no_evidence(nessie, hook, table):
    def publish():
        return hook.publish_watermark(table, settings=SETTINGS | {"store": "ledger"}).watermark.time

    nessie.catalog.load_table(table).append(rows("09:10", "12:10"))
    assert publish() == at("09:00")
    nessie.catalog.load_table(table).overwrite(rows("12:10"), "ts > '2026-03-01T12:00:00+00:00'")
    assert publish() == at("09:00")


@pytest.mark.parametrize("commits_since", [0, 3, 5])
def test_a_rollback_of_the_branch_withdraws_the_watermark(nessie, hook, table, publish, commits_since):
    nessie.append(table, "08:10")
    earlier = nessie.head()
    nessie.append(table, "11:10", "12:10")
    assert publish().watermark.time == at("11:00")

    nessie.roll_back(earlier)
    nessie.append(table, *["09:10"] * commits_since)

    assert iceberg_released(table) is None
    assert publish().state == "rolled back"
    hook.reset_watermark(table, at("08:00"))
    nessie.append(table, "10:10", "10:20")
    assert publish().watermark.time == at("10:00")
