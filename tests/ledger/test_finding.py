"""A ledger that is out of reach, lost or badly addressed is never taken for an empty one."""

import json
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from airflow.sdk.execution_time import comms
from sqlalchemy import event

from airflow_watermark.cli.main import main
from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.runtime.connections import LedgerFinder
from airflow_watermark.runtime.session import bound_ledger
from airflow_watermark.store.ledger import database
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.writers.pyiceberg import append
from demo.processes import free_port
from tests.support import rest_stand_ins
from tests.support.iceberg import ORDERS
from tests.support.lake import SCHEMA, at, rows
from tests.support.ledgers import VARIABLE


def test_an_outage_of_airflow_does_not_lead_to_the_default_file(supervisor):
    find = partial(bound_ledger, LedgerFinder(), None)
    supervisor.fails = lambda message: isinstance(message, comms.GetConnection)
    with pytest.raises(UnavailableError, match="Airflow did not answer for 'watermark_ledger'"):
        find()
    supervisor.fails = lambda message: False
    assert find().database.name.endswith("watermarks.db")


@pytest.mark.parametrize(
    "connection",
    [
        '{"conn_type": "postgres", "password": "hunter22"',
        "postgres://user:x/hunter22@127.0.0.1:PORT/ledger",
        "postgres://user:x%40hunter22%3F%25@127.0.0.1:PORT/ledger",
        '{"conn_type": "postgres", "host": "127.0.0.1", "port": PORT, "password": "hunter22"}',
    ],
)
def test_a_connection_that_does_not_work_is_an_error_without_its_password(monkeypatch, connection):
    monkeypatch.setenv(VARIABLE, connection.replace("PORT", str(free_port())))
    with pytest.raises(WatermarkError, match="the ledger") as raised:
        bound_ledger(LedgerFinder(), None).id()
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://user:x@hunter22@127.0.0.1/ledger",
        "postgresql://user:x@y/hunter22@127.0.0.1/ledger",
        "host=127.0.0.1 password=hunter22",
        "user:hunter22@127.0.0.1/ledger",
    ],
)
def test_a_password_is_not_taken_for_a_host_or_a_file(address):
    with pytest.raises(ConfigurationError, match="the ledger") as raised:
        open_ledger(address)
    assert "hunter22" not in str(raised.value)


def test_a_path_is_taken_as_it_is(tmp_path, monkeypatch):
    path = tmp_path / "a?b #c%20d@e" / "ledger.db"
    monkeypatch.setenv(VARIABLE, json.dumps({"conn_type": "sqlite", "host": str(path)}))
    with bound_ledger(LedgerFinder(), None).database.writing():
        assert path.exists()
    assert open_ledger(str(path)).id()


def test_a_locked_file_is_waited_for_once(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_BUSY", 0.01)
    ledger, waits = open_ledger(tmp_path / "ledger.db"), []
    with ledger.database.writing() as connection:
        event.listen(connection.engine, "handle_error", waits.append)
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(UnavailableError, match="locked"):
            ledger.home("uuid")
    assert len(waits) == 1


def test_nothing_is_written_to_a_table_whose_ledger_is_lost(ledger_file, lake, supervisor):
    lake.catalog.create_table(ORDERS, SCHEMA)
    lake.append("10:10")
    hook = IcebergWatermarkHook()
    hook.publish_watermark(ORDERS, settings={"store": "ledger", "event-time-column": "ts"})
    ledger_file.unlink()
    before = lake.metadata_location()
    for call in (
        lambda: hook.reset_watermark(ORDERS, "2026-03-01T09:00Z"),
        lambda: hook.publish_watermark(ORDERS),
        lambda: hook.get_late_data(ORDERS),
        lambda: PublishWatermarkOperator(task_id="p", namespace="lake").execute({}),
    ):
        with pytest.raises(Exception, match="restore it from a backup"):
            call()
    assert main(["init", ORDERS, "--mode", "propagated"]) == 2
    assert lake.metadata_location() == before
    again = ["init", ORDERS, "--store", "ledger", "--event-time-column", "ts"]
    assert (main(again), main(["ledger", "adopt", "--yes"]), main(again)) == (2, 0, 0)


def test_a_watermark_that_a_move_left_behind_does_not_come_back(ledger_file, lake, stand_in, supervisor):
    lake.create()
    lake.append("10:10")
    IcebergWatermarkHook().publish_watermark(ORDERS)
    stand_in(rest_stand_ins.ReadOnlyUser)
    assert main(["move", ORDERS, "--to", "ledger", "--conn-id", "stand_in"]) == 0
    IcebergWatermarkHook().reset_watermark(ORDERS, "2026-03-01T08:00Z")
    ledger_file.unlink()
    status = IcebergWatermarkHook().get_status(ORDERS)
    assert status.watermark is None
    assert "restore it from a backup" in status.reason


def test_a_writer_publishes_in_the_ledger_that_dags_use(ledger_file, lake):
    lake.create()
    before = lake.load().properties
    assert main(["init", ORDERS, "--store", "ledger"]) == 0
    assert append(lake.load(), rows("10:10"), publish=True).advanced
    assert IcebergWatermarkHook().get_watermark(ORDERS).time == at("10:00")
    assert (lake.load().properties, list(lake.load().refs())) == (before, ["main"])
