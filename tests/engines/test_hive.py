"""A real Hive Metastore. pyiceberg is the writer."""

import asyncio
import json
from itertools import count

import pytest
from airflow.sdk import DAG
from hive_metastore import ttypes as hive
from hive_metastore.ThriftHiveMetastore import Client
from pyiceberg.catalog import load_catalog

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.formats.iceberg import hive_commit
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.triggers import _poller
from airflow_watermark.triggers.iceberg import IcebergWatermarkTrigger
from tests.engines.jvm import Jvm
from tests.engines.sensing import iceberg_released
from tests.support.engine import configure
from tests.support.lake import SCHEMA, at, rows
from tests.support.race import RACES, Race
from tests.support.rest_stand_ins import files_of
from tests.support.tasks import context, fire, until

SETTINGS = {"watermark.event-time-column": "ts", "watermark.window-commits": "1"}
_namespaces = (f"lake{number}" for number in count())


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hive")
    with Jvm("hive", folder) as jvm:
        [[uri]] = jvm.call("start", (folder / "warehouse").as_uri())
        # This metastore does not know the type that pyiceberg gives a timestamp with a zone otherwise.
        yield {"type": "hive", "uri": uri, "hive.hive2-compatible": "true"}


class Metastore:
    """One new namespace."""

    def __init__(self, options, folder):
        self.catalog, self.namespace = load_catalog("hive", **options), next(_namespaces)
        self.catalog.create_namespace(self.namespace, {"location": folder.as_uri()})

    def create(self, table="orders", time="10:20", properties=None):
        name = f"{self.namespace}.{table}"
        created = self.catalog.create_table(name, SCHEMA, properties=SETTINGS | (properties or {}))
        if time:
            created.append(rows(time))
        return name

    def call(self, method, *arguments):
        with self.catalog._client as client:
            return getattr(client, method)(*arguments)

    def locks(self):
        return self.call("show_locks", hive.ShowLocksRequest(dbname=self.namespace)).locks


@pytest.fixture
def connect(options, monkeypatch):
    def connect(extra=None):
        connection = {"conn_type": "iceberg", "extra": options | (extra or {})}
        monkeypatch.setenv("AIRFLOW_CONN_ICEBERG_DEFAULT", json.dumps(connection))
        return IcebergWatermarkHook()

    return connect


@pytest.fixture
def metastore(options, connect, tmp_path):
    connect()
    metastore = Metastore(options, tmp_path / "warehouse")
    yield metastore
    assert metastore.locks() == []


@pytest.mark.parametrize("name", RACES)
def test_no_order_of_calls_loses_a_change(metastore, name):
    race = Race(IcebergWatermarkHook().get_conn(), f"{metastore.namespace}.orders")
    getattr(race, name)()


@pytest.mark.usefixtures("supervisor")
def test_a_namespace_publisher_and_triggers_never_mix_tables_up(metastore):
    written = {metastore.create(f"t{hour}", f"{hour}:20"): f"{hour}:00" for hour in range(10, 18)}
    empty = [metastore.create(f"t{hour}_empty", None) for hour in range(10, 18)]
    publisher = PublishWatermarkOperator(task_id="publish", dag=DAG("d"), namespace=metastore.namespace)

    def wait(name):
        trigger = IcebergWatermarkTrigger(table=name, target_time=at("10:00"), poll_interval=0)
        return asyncio.create_task(fire(trigger))

    async def scenario():
        ready, waiting = [wait(name) for name in written], [wait(name) for name in empty]
        published = await asyncio.to_thread(publisher.execute, context())
        events = await asyncio.gather(*ready)
        goals = {poll: poll.finished + 3 for poll in _poller._polls.values()}
        await until(lambda: sum(poll.finished >= goal for poll, goal in goals.items()) >= len(empty))
        assert not any(task.done() for task in waiting)
        return published, events

    published, events = asyncio.run(scenario())

    expected = {name: f"2026-03-01T{time}:00Z" for name, time in written.items()}
    assert {entry["table"]: entry["watermark"] for entry in published} == expected | dict.fromkeys(empty)
    assert [event["watermark"] for event in events] == list(expected.values())


def test_a_publish_keeps_the_storage_descriptor_and_parameters(metastore):
    name = metastore.create(properties={"comment": "from Iceberg"})
    entry = metastore.call("get_table", *name.split("."))
    entry.sd.inputFormat = "org.apache.iceberg.mr.hive.HiveIcebergInputFormat"
    entry.sd.outputFormat = "org.apache.iceberg.mr.hive.HiveIcebergOutputFormat"
    entry.sd.serdeInfo.serializationLib = "org.apache.iceberg.mr.hive.HiveIcebergSerDe"
    entry.sd.cols[0].comment = "The order's number"
    entry.parameters |= {"storage_handler": "HiveIcebergStorageHandler", "comment": "from Hive"}
    metastore.call("alter_table", *name.split("."), entry)
    before = metastore.call("get_table", *name.split("."))

    assert IcebergWatermarkHook().publish_watermark(name).advanced

    after = metastore.call("get_table", *name.split("."))
    changed = {key for key, _ in before.parameters.items() ^ after.parameters.items()}
    assert {key for key in changed if not key.startswith("watermark.")} == {
        "metadata_location",
        "previous_metadata_location",
    }
    after.parameters = before.parameters
    assert after == before


@pytest.mark.parametrize(
    ("properties", "extra"),
    [
        ({"engine.hive.lock-enabled": "false"}, {}),
        ({"engine.hive.lock-enabled": "FALSE"}, {"engine.hive.lock-enabled": "true"}),
        ({}, {"engine.hive.lock-enabled": False}),
        ({}, {"iceberg.engine.hive.lock-enabled": "false"}),
    ],
)
def test_a_table_whose_writers_take_no_lock_is_not_written_to(
    metastore, connect, tmp_path, properties, extra
):
    name, hook = metastore.create(properties=properties), connect(extra)
    before = files_of(tmp_path / "warehouse")
    with pytest.raises(ConfigurationError, match=r"no Hive lock.*watermark\.store=ledger"):
        hook.publish_watermark(name)
    with pytest.raises(ConfigurationError, match="no Hive lock"):
        configure(hook.get_conn(), name, {"window-commits": 2})
    assert files_of(tmp_path / "warehouse") == before != {}


@pytest.mark.parametrize("call", ["lock", "heartbeat", "alter_table_with_environment_context", "unlock"])
@pytest.mark.usefixtures("quick_retries")
def test_no_lock_outlives_a_connection_that_breaks(metastore, monkeypatch, call):
    name, receive, broken = metastore.create(), getattr(Client, f"recv_{call}"), []

    def lose_the_first_answer(client):
        answer = receive(client)
        if not broken:
            broken.append(client._iprot.trans.close())
            raise ConnectionResetError
        return answer

    monkeypatch.setattr(Client, f"recv_{call}", lose_the_first_answer)
    assert IcebergWatermarkHook().publish_watermark(name).watermark.time == at("10:00")
    assert (len(broken), metastore.locks()) == (1, [])


def test_a_publish_that_gives_up_on_a_writers_lock_leaves_only_that_one(metastore, monkeypatch):
    name = metastore.create()
    theirs = metastore.call("lock", metastore.catalog._create_lock_request(*name.split("."))).lockid
    monkeypatch.setattr(hive_commit, "LOCK_WAIT", 0)
    monkeypatch.setattr("random.uniform", lambda low, high: 0)

    with pytest.raises(UnavailableError, match="holds the table's Hive lock"):
        configure(IcebergWatermarkHook().get_conn(), name, {"window-commits": 2})

    assert [lock.lockid for lock in metastore.locks()] == [theirs]
    metastore.call("unlock", hive.UnlockRequest(theirs))


def test_without_locks_the_ledger_is_the_home(metastore, tmp_path):
    name, hook = metastore.create(properties={"engine.hive.lock-enabled": "false"}), IcebergWatermarkHook()
    before = files_of(tmp_path / "warehouse"), metastore.call("get_table", *name.split("."))

    assert hook.publish_watermark(name, settings={"store": "ledger"}).advanced

    assert iceberg_released(name) == "10:00"
    assert (files_of(tmp_path / "warehouse"), metastore.call("get_table", *name.split("."))) == before
