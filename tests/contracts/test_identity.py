"""A Paimon or Delta table that is copied, moved, spelt another way or given a new id."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from airflow_watermark.cli.main import main
from airflow_watermark.formats.storage.base import Address
from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.delta import DeltaWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from airflow_watermark.tables import DeltaLakeTable
from tests.support.delta import Delta
from tests.support.lake import at
from tests.support.paimon import Paimon
from tests.support.paimon_data import PaimonRows

pytestmark = pytest.mark.usefixtures("quick_retries", "supervisor", "ledger_file")
SETTINGS = {"event-time-column": "ts", "window-commits": 1}
BACKFILL = at("08:00"), at("09:00")


class Published:
    """A table as one connection and name reach it."""

    def publish(self, *times):
        if times:
            self.append(*times)
        return self.hook.publish_watermark(self.name, settings=SETTINGS)

    def pause(self, paused=True):
        assert main(["init", self.name, "--paused", str(paused), *self.flags]) == 0

    def hold(self):
        """At 10:00, with a backfill open and then a pause."""
        self.publish("10:10")
        self.hook.begin_backfill(self.name, *BACKFILL)
        self.pause()

    def state(self):
        status = self.hook.get_status(self.name)
        return status.watermark and status.watermark.time, status.state == "paused", len(status.backfills)


class PublishedDelta(Published):
    flags = ()

    def __init__(self, directory):
        self.table, self.directory = Delta(directory), directory
        self.name, self.hook, self.append = str(directory), DeltaWatermarkHook(), self.table.append

    def at(self, directory):
        return PublishedDelta(directory)

    def releases(self, time):
        return bool(DeltaWatermarkSensor(task_id="ready", table=self.name, target_time=at(time)).poke({}))


class PublishedPaimon(Published):
    def __init__(self, directory, monkeypatch, rows=None):
        self._monkeypatch, self.directory = monkeypatch, directory
        self.paimon, self.name = Paimon(directory, conn_id=f"at_{directory.name}"), "lake.orders"
        for name, value in self.paimon.environment.items():
            monkeypatch.setenv(name, value)
        self.hook, self.flags = PaimonWatermarkHook(self.paimon.conn_id), ("--conn-id", self.paimon.conn_id)
        self.table = rows.at(self.paimon) if rows else PaimonRows(self.paimon)

    def append(self, *times):
        self.table.append(*times, watermark="15:00")

    def at(self, directory):
        return PublishedPaimon(directory, self._monkeypatch, self.table)

    def releases(self, time):
        options = {"table": self.name, "paimon_conn_id": self.paimon.conn_id, "target_time": at(time)}
        return bool(PaimonWatermarkSensor(task_id="ready", **options).poke({}))


@pytest.fixture(params=["delta", "paimon"])
def table(request, tmp_path, monkeypatch):
    return (
        PublishedDelta(tmp_path / "old")
        if request.param == "delta"
        else PublishedPaimon(tmp_path / "old", monkeypatch)
    )


only_delta = pytest.mark.parametrize("table", ["delta"], indirect=True)
only_paimon = pytest.mark.parametrize("table", ["paimon"], indirect=True)


@pytest.fixture(params=["this release", "revision 0001"])
def stored_by(request, ledger_file):
    """Call it to leave the ledger as that would have stored it: with no places, pointers or landmarks."""

    def rewrite():
        with closing(sqlite3.connect(ledger_file)) as ledger, ledger:
            ledger.execute("DELETE FROM watermark_homes WHERE identity LIKE '%/%'")
            for identity, text in ledger.execute(
                "SELECT identity, properties FROM watermark_homes"
            ).fetchall():
                properties = json.loads(text)
                del properties["watermark.state.place"]
                if anchor := json.loads(properties.get("watermark.state.anchor", "{}")):
                    del anchor["landmarks"]
                    properties["watermark.state.anchor"] = json.dumps(anchor)
                change = "UPDATE watermark_homes SET properties = ? WHERE identity = ?"
                ledger.execute(change, [json.dumps(properties), identity])

    return rewrite if request.param == "revision 0001" else lambda: None


def copied(table, name="copy"):
    return table.at(shutil.copytree(table.directory, table.directory.with_name(name)))


def test_a_copy_is_another_table(table, stored_by):
    table.publish("09:10")
    copy = copied(table)
    table.publish("10:10")
    stored_by()
    assert not copy.releases("09:00")
    assert copy.publish("12:10").watermark.time == at("12:00")
    copy.pause()
    assert table.state() == (at("10:00"), False, 0)
    assert table.publish("11:10").watermark.time == at("11:00")
    shutil.rmtree(table.directory)
    assert copy.state() == (at("12:00"), True, 0)


def test_a_copy_starts_with_the_holds_that_its_rows_were_under(table, stored_by, caplog):
    table.hold()
    stored_by()
    copy = copied(table)
    assert copy.publish("12:10").state == "paused"
    assert f"apart from the one that was at {table.directory}" in caplog.text
    copy.pause(False)
    assert copy.publish().advanced and copy.releases("12:00") and not copy.releases("09:00")
    copy.hook.end_backfill(copy.name, *BACKFILL)
    assert copy.releases("09:00")
    assert table.state() == (at("10:00"), True, 1)


def test_a_moved_table_keeps_everything(table, stored_by):
    table.hold()
    stored_by()
    moved = table.at(table.directory.rename(table.directory.with_name("moved")))
    assert moved.state() == (at("10:00"), True, 1)
    moved.pause(False)
    assert moved.publish("11:10").previous.time == at("10:00")
    assert copied(moved, "old").publish("13:10").previous is None
    assert moved.state() == (at("11:00"), False, 1)


def test_a_copy_that_is_moved_keeps_its_own_state(table):
    table.publish("09:10")
    copy = copied(table)
    copy.hold()
    moved = copy.at(copy.directory.rename(table.directory.with_name("moved")))
    assert (moved.state(), table.state()) == ((at("10:00"), True, 1), (at("09:00"), False, 0))


def test_another_spelling_is_the_same_table(table, stored_by):
    table.publish("10:10")
    stored_by()
    table.directory.with_name("link").symlink_to(table.directory)
    linked = table.at(table.directory.with_name("link"))
    linked.hook.begin_backfill(linked.name, *BACKFILL)
    table.pause()
    assert table.state() == linked.state() == (at("10:00"), True, 1)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("s3://lake/my orders", "S3A://lake//my%20orders/", True),
        ("s3://lake/orders", "s3://other/orders", False),
        ("s3://lake/orders", "gs://lake/orders", False),
        ("abfss://lake@prod.dfs.core.windows.net/orders", "az://lake/orders", True),
        ("abfss://lake@prod.dfs.core.windows.net/a", "abfs://lake@prod.blob.core.windows.net/a", True),
        ("abfss://lake@prod.dfs.core.windows.net/a", "abfss://lake@test.dfs.core.windows.net/a", False),
        ("file:///no/such%20table", "/no/other/../such table", True),
    ],
)
def test_spellings_of_a_url(one, other, same):
    assert Address.of(one).is_same(Address.of(other)) is same


def test_a_table_that_is_made_again_starts_afresh(table, monkeypatch):
    table.hold()
    shutil.rmtree(table.directory)
    table = type(table)(table.directory, *[monkeypatch] * isinstance(table, PublishedPaimon))
    for time in ("06:10", "07:10", "08:10"):
        table.append(time)
    result = table.publish()
    assert (result.previous, table.state()) == (None, (at("08:00"), False, 0))


@only_delta
@pytest.mark.parametrize("later", ["nothing", "a checkpoint", "a restore", "a move"])
def test_an_unbroken_delta_log_is_the_same_table_under_a_new_id(table, stored_by, later):
    table.hold()
    stored_by()
    before = table.table.open().metadata().id
    table.table.add_column("note", "08:30")
    assert table.table.open().metadata().id != before
    if later == "a checkpoint":
        table.table.clean_up(before=0)
    elif later == "a restore":
        table.pause()
        table.hook.begin_backfill(table.name, at("05:00"), at("06:00"))
        table.hook.end_backfill(table.name, at("05:00"), at("06:00"))
        table.table.add_column("other", "08:40")
        table.table.open().restore(1)
    elif later == "a move":
        table = table.at(table.directory.rename(table.directory.with_name("moved")))
    assert table.state() == (at("10:00"), True, 1)
    assert table.publish().state == "paused" and not table.releases("09:00")
    table.pause(False)
    table.hook.end_backfill(table.name, *BACKFILL)
    table.table.add_column("more", "11:10")
    assert table.hook.publish_watermark(table.name).watermark.time == at("11:00")
    assert table.releases("09:00")


@only_delta
def test_its_files_show_that_once_the_log_is_cleaned_up(table):
    table.hold()
    table.table.add_column("note", "10:20")
    table.table.compact_and_vacuum()
    table.table.clean_up(before=table.table.version)
    assert table.state() == (at("10:00"), True, 1)


@only_delta
def test_where_nothing_shows_it_the_holds_and_settings_carry_over(table):
    table.hold()
    shutil.rmtree(table.directory)
    for time in ("06:10", "07:10"):
        table.append(time)
    table.table.clean_up(before=1)
    assert table.state() == (None, True, 1)
    table.pause(False)
    assert table.hook.publish_watermark(table.name).watermark.time == at("07:00")


@only_delta
def test_a_table_that_was_only_set_up_keeps_its_backfill_under_a_new_id(table, stored_by):
    table.append("10:10")
    assert main(["init", table.name, "--event-time-column", "ts", "--window-commits", "1"]) == 0
    table.hook.begin_backfill(table.name, *BACKFILL)
    stored_by()
    table.table.add_column("note", "10:20")
    assert table.hook.publish_watermark(table.name).advanced
    assert table.releases("10:00") and not table.releases("09:00")


@only_delta
def test_a_replacement_with_a_new_id_is_a_rollback_and_keeps_the_holds(table):
    table.hold()
    table.table.create(mode="overwrite")
    status = table.hook.get_status(table.name)
    assert (status.state, len(status.backfills)) == ("rolled back", 1)


@only_delta
def test_a_namespace_with_a_copy_in_it(table):
    table.append("10:10")
    own = {f"watermark.{key}": str(value) for key, value in SETTINGS.items()}
    table.table.open().alter.set_table_properties(own, raise_if_not_exists=False)
    copy = copied(table)
    task = PublishWatermarkOperator(task_id="publish", namespace=DeltaLakeTable(table.directory.parent))
    for _ in range(2):
        task.execute({})
    copy.append("12:10")
    task.execute({})
    assert (table.state()[0], copy.state()[0]) == (at("10:00"), at("12:00"))


@only_paimon
def test_a_renamed_paimon_table_keeps_everything(table):
    table.hold()
    table.paimon.path().rename(table.paimon.path("lake.renamed"))
    table.name = "lake.renamed"
    assert table.state() == (at("10:00"), True, 1)


def test_a_paimon_table_is_the_same_through_either_kind_of_catalog(paimon, paimon_rest, monkeypatch):
    rows, rest = PaimonRows(paimon), PaimonWatermarkHook()
    rows.append("10:10", watermark="15:00")
    rest.publish_watermark("lake.orders", settings=SETTINGS)
    files = PublishedPaimon(paimon.warehouse, monkeypatch, rows)
    files.hook.begin_backfill("lake.orders", *BACKFILL)
    assert files.state() == (at("10:00"), False, 1)
    assert len(rest.get_status("lake.orders").backfills) == 1
