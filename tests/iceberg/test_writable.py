"""Where our commit would fail or do harm, nothing is written, and the message says why."""

import errno

import boto3
import pytest
from moto import mock_aws
from pyiceberg.catalog import load_catalog
from pyiceberg.io.pyarrow import PyArrowFile
from pyiceberg.table import StaticTable
from pyiceberg.table.update import SetPropertiesUpdate

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.iceberg.catalogs import from_pyiceberg, load_table
from airflow_watermark.formats.iceberg.writable import check_writable
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.store.ledger.memory import MemoryLedger
from tests.support import engine
from tests.support import rest_stand_ins as rest
from tests.support.engine import configure
from tests.support.iceberg import ORDERS, stored
from tests.support.lake import SCHEMA, at, rows

WRITES = {
    "publish": lambda hook: hook.publish_watermark(ORDERS),
    "reset": lambda hook: hook.reset_watermark(ORDERS, at("08:00")),
    "init": lambda hook: configure(hook.get_conn(), ORDERS, {"window-commits": 3}),
}


class NoUpdateEndpoint(rest.StandIn):
    endpoints = ("GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",)


class DropsTags(rest.StandIn):
    def accept(self, updates):
        return [update for update in updates if not rest.sets_tag(update)]


class DropsProperties(rest.StandIn):
    def accept(self, updates):
        return [update for update in updates if not isinstance(update, SetPropertiesUpdate)]


class EchoesWhatItDrops(rest.StandIn):
    def answer(self, path, body):
        if not body:
            return super().answer(path, body)
        before = self.lake.load()
        answer = super().answer(path, body)
        self.lake.catalog.drop_table(ORDERS)
        self.lake.catalog.register_table(ORDERS, before.metadata_location)
        return answer


class UnityBehindAProxy(rest.Unity):
    root = ""


@pytest.fixture
def orders(lake):
    lake.create()
    lake.append("10:20")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (rest.S3Tables, "S3 Tables"),
        (rest.S3TablesThroughGlue, "S3 Tables"),
        (rest.Unity, "Unity Catalog"),
        (NoUpdateEndpoint, "read-only"),
    ],
)
def test_a_catalog_known_to_be_unfit_is_sent_no_commit(orders, stand_in, kind, cause):
    catalog, hook = stand_in(kind), IcebergWatermarkHook("stand_in")
    for write in WRITES.values():
        with pytest.raises(ConfigurationError, match=rf"lake\.orders: .*{cause}.*watermark\.store=ledger"):
            write(hook)
    assert catalog.commits == []


@pytest.mark.parametrize("write", ["publish", "init"])
@pytest.mark.parametrize(
    ("kind", "cause", "commits"),
    [
        (DropsTags, "did not keep our tag", 1),
        (EchoesWhatItDrops, "did not keep our tag", 1),
        (DropsProperties, "did not keep the property watermark", 2),  # The first only adds the fence.
        (rest.ReadOnlyUser, "refused.*not authorized", 1),
        (UnityBehindAProxy, "refused.*Tags and branches", 1),
    ],
)
def test_any_other_unfit_catalog_gets_one_attempt(orders, stand_in, kind, cause, commits, write):
    catalog = stand_in(kind)
    with pytest.raises(ConfigurationError, match=rf"{cause}.*watermark\.store=ledger"):
        WRITES[write](IcebergWatermarkHook("stand_in"))
    assert len(catalog.commits) == commits


def test_an_ordinary_rest_catalog_is_written_to_but_not_by_the_check(orders, lake, stand_in):
    catalog = stand_in(rest.StandIn)
    check_writable(load_table(catalog.open(), ORDERS))
    assert catalog.commits == []
    assert IcebergWatermarkHook("stand_in").publish_watermark(ORDERS).advanced
    assert stored(lake) == at("10:00")


def test_a_read_only_catalog_database_says_to_use_the_ledger(orders, lake):
    uri = lake.options["uri"].replace("sqlite:///", "sqlite:///file:") + "?mode=ro&uri=true"
    with pytest.raises(ConfigurationError, match=r"refused.*readonly.*watermark\.store=ledger"):
        configure(load_catalog(lake.conn_id, type="sql", uri=uri), ORDERS, {"window-commits": 3})


def test_a_read_only_warehouse_says_to_use_the_ledger(orders, hook, monkeypatch):
    def refuse(*args, **kwargs):  # File modes would not stop a test that runs as root.
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(PyArrowFile, "create", refuse)
    with pytest.raises(ConfigurationError, match=r"refused.*Read-only.*watermark\.store=ledger"):
        hook.publish_watermark(ORDERS)


def test_a_catalog_of_unknown_kind_is_not_trusted_to_commit_atomically(orders, lake):
    with pytest.raises(ConfigurationError, match=r"NoopCatalog is not known.*atomic"):
        check_writable(from_pyiceberg(StaticTable.from_metadata(lake.load().metadata_location)))


def test_s3_tables_is_known_by_its_location_through_any_catalog(orders, lake):
    table = lake.load()
    table.metadata = table.metadata.model_copy(update={"location": "s3://63a8e430-6e0b-46f5-k833--table-s3"})
    with pytest.raises(ConfigurationError, match="S3 Tables"):
        check_writable(from_pyiceberg(table))


@pytest.fixture
def glue(tmp_path):
    with mock_aws():
        catalog = load_catalog("glue", type="glue", warehouse=tmp_path.as_uri())
        catalog.create_namespace("lake")
        catalog.create_table(ORDERS, SCHEMA).append(rows("10:20"))
        yield catalog


def test_s3_tables_is_known_by_its_catalog_id_in_glue(glue):
    glue.properties["glue.id"] = "111122223333:s3tablescatalog/lake"
    with pytest.raises(ConfigurationError, match="S3 Tables"):
        configure(glue, ORDERS, {"event-time-column": "ts"})
    assert set(glue.load_table(ORDERS).refs()) == {"main"}


def test_a_commit_to_glue_keeps_what_others_put_in_the_entry(glue):
    def entry():
        return client.get_table(DatabaseName="lake", Name="orders")["Table"]

    client = boto3.client("glue")
    theirs = {"Name": "orders", "Owner": "sales", "Description": "Every order"}
    theirs["StorageDescriptor"] = entry()["StorageDescriptor"] | {"InputFormat": "HiveIcebergInputFormat"}
    parameters = entry()["Parameters"] | {"classification": "gold"}
    client.update_table(DatabaseName="lake", TableInput={**theirs, "Parameters": parameters})

    configure(glue, ORDERS, {"event-time-column": "ts"})

    assert glue.load_table(ORDERS).properties["watermark.event-time-column"] == "ts"
    assert theirs.items() <= entry().items()
    assert entry()["Parameters"]["classification"] == "gold"


@pytest.mark.parametrize("kind", [rest.S3Tables, rest.S3TablesThroughGlue, rest.Unity, rest.ReadOnlyUser])
def test_with_the_ledger_as_its_home_not_one_byte_is_written(orders, lake, stand_in, tmp_path, kind):
    catalog, hook = stand_in(kind), IcebergWatermarkHook("stand_in")
    before = rest.files_of(tmp_path / "lake")

    assert hook.publish_watermark(ORDERS, settings={"store": "ledger"}).advanced
    assert hook.get_watermark(ORDERS).time == at("10:00")
    hook.reset_watermark(ORDERS, at("08:00"))

    assert hook.get_watermark(ORDERS).time == at("08:00")
    assert (catalog.commits, rest.files_of(tmp_path / "lake")) == ([], before)


def test_s3_tables_goes_on_expiring_snapshots_and_the_watermark_on_advancing(orders, lake, stand_in):
    catalog, hook = stand_in(rest.S3Tables), IcebergWatermarkHook("stand_in")
    for hour in (11, 13):
        hook.publish_watermark(ORDERS, settings={"store": "ledger"})
        lake.append(f"{hour}:20")
        lake.append(f"{hour + 1}:20")
        catalog.maintain()
    assert len(lake.load().snapshots()) == 1
    assert hook.publish_watermark(ORDERS).watermark.time == at("14:00")


@pytest.mark.parametrize("catalog_id", [None, "111122223333:s3tablescatalog/lake"])
def test_glue_with_the_ledger_as_the_home(glue, tmp_path, catalog_id):
    glue.properties |= {"glue.id": catalog_id} if catalog_id else {}
    before = rest.files_of(tmp_path), glue.glue.get_table(DatabaseName="lake", Name="orders")["Table"]
    settings = {"store": "ledger", "event-time-column": "ts", "window-commits": 1}
    assert engine.publish(glue, ORDERS, settings=settings, ledger=MemoryLedger()).advanced
    assert (
        rest.files_of(tmp_path),
        glue.glue.get_table(DatabaseName="lake", Name="orders")["Table"],
    ) == before


def test_a_dry_run_serves_a_table_that_cannot_be_written_to(lake, monkeypatch):
    lake.create()
    lake.append("10:20")
    monkeypatch.setattr("airflow_watermark.formats.iceberg.writable._ATOMIC_CATALOGS", ())
    assert engine.publish(lake.catalog, ORDERS, dry_run=True).watermark.time == at("10:00")
    with pytest.raises(ConfigurationError, match="cannot be kept in this table"):
        engine.publish(lake.catalog, ORDERS)
