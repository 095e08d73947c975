"""`ledger copy`, and the rights that each user of a ledger needs."""

import itertools
import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from airflow.sdk import DAG

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, WrongLedgerError
from airflow_watermark.model.log import Change
from airflow_watermark.runtime.binding import VARIABLE as BINDING
from airflow_watermark.store.ledger import copy
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.schema import VERSION_TABLE, ledger, metadata, tables
from airflow_watermark.store.ledger.sql import SqlLedger
from tests.support.ledgers import VARIABLE
from tests.support.tasks import context
from tests.support.users import run

SAMPLES = {str: "é'{}", int: 7, float: 0.999, bool: True, bytes: b"\0\xff"}


def engine(url):
    return sa.create_engine(url, poolclass=sa.NullPool)


def fill(database):
    """A row in every table."""
    with database.writing() as connection:
        for table in set(metadata.sorted_tables) - {ledger}:
            connection.execute(table.insert(), {c.name: SAMPLES[c.type.python_type] for c in table.c})


def dump(url):
    """Of the tables that the database has, whether or not the schema's metadata knows them."""
    with engine(url).connect() as connection:
        (found := sa.MetaData()).reflect(connection)
        return {
            name: sorted(repr(sorted(row.items())) for row in connection.execute(table.select()).mappings())
            for name, table in found.tables.items()
        }


def copied(old, new):
    return copy.copy_ledger(Database(old), Database(new), lambda done, total: None)


@pytest.fixture
def files(tmp_path):
    old, new = (f"sqlite:///{tmp_path}/{name}.db" for name in ("old", "new"))
    fill(Database(old))
    return old, new


def test_every_row_of_every_table_goes_there_and_back(files, postgres):
    urls = [files[0], postgres.create_database(), postgres.create_database(), files[0]]
    before = dump(urls[0])
    assert before.keys() == {*metadata.tables, VERSION_TABLE}
    assert all(before.values())
    for old, new in itertools.pairwise(urls):
        copied(old, new)
        if new != urls[0]:
            with engine(new).connect() as connection:  # Not committed.
                row = {c.name: SAMPLES[c.type.python_type] for c in tables.c if c.name != "id"}
                assert connection.execute(
                    tables.insert(), {**row, "identity": "new"}
                ).inserted_primary_key == (8,)
    assert dump(urls[0]) == before


def test_no_write_is_lost_and_later_ones_are_refused(ledger_url, postgres):
    new, old, started = postgres.create_database(), SqlLedger(Database(ledger_url)), threading.Barrier(4)

    def write(name):
        stored = 0
        with pytest.raises(WrongLedgerError, match=f"has moved to .*{new.rpartition('/')[2]}"):
            while True:
                old.home(name).commit(Change(properties={"n": str(stored + 1)}), uuid.uuid4().hex)
                if (stored := stored + 1) == 2:
                    started.wait()
                threading.Event().wait(0.02)  # SQLite's lock is not fair.
        return str(stored)

    with ThreadPoolExecutor(3) as pool:
        writers = {name: pool.submit(write, name) for name in "abc"}
        started.wait()
        copied(ledger_url, new)
    homes = open_ledger(new).homes("abc")
    assert {name: homes[name].properties["n"] for name in "abc"} == {
        n: w.result() for n, w in writers.items()
    }


def test_it_waits_for_a_write_that_has_passed_the_check(ledger_url, tmp_path):
    new = f"sqlite:///{tmp_path}/new.db"
    with ThreadPoolExecutor(1) as pool, Database(ledger_url).writing() as connection:
        copying = pool.submit(copied, ledger_url, new)
        threading.Event().wait(1)
        connection.exec_driver_sql("INSERT INTO watermark_homes VALUES ('late', 1, '', '{}')")
    assert copying.result()["watermark_homes"] == 1


@pytest.mark.parametrize("commits", [1, 2, 3])
def test_a_copy_that_stops_leaves_at_most_one_open_and_the_next_finishes(files, monkeypatch, commits):
    (old, new), counter, writing = files, itertools.count(), Database.writing
    before = dump(old)

    @contextmanager
    def stopping(database):
        with writing(database) as connection:
            yield connection
            if next(counter) == commits:
                raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Database, "writing", stopping)
        copied(old, new)
    if commits > 1:
        with pytest.raises(WrongLedgerError, match="unfinished copy"):
            open_ledger(new).home("any")
    if commits < 3:
        assert dump(old) == before
    copied(old, new)
    assert dump(new) == before


def test_a_copy_that_differs_changes_nothing(files):
    old, new = files
    with Database(new).writing() as connection:
        connection.exec_driver_sql(
            "CREATE TRIGGER t AFTER INSERT ON watermark_homes "
            "BEGIN UPDATE watermark_homes SET version = 0; END"
        )
    before = dump(old), dump(new)
    with pytest.raises(MalformedStateError, match=r"copy of watermark_homes .* differs"):
        copied(old, new)
    assert (dump(old), dump(new)) == before


def test_it_overwrites_no_ledger(files, tmp_path):
    old, new = files
    fill(Database(new))
    before = dump(old), dump(new)
    for source, target, said in (
        (old, new, "already holds another ledger"),
        (old, old, "is this same ledger"),
        (f"sqlite:///{tmp_path}/missing.db", new, "nothing to copy"),
    ):
        with pytest.raises(ConfigurationError, match=said):
            copied(source, target)
    assert (dump(old), dump(new)) == before


def point_at(url, monkeypatch, user="tests"):
    monkeypatch.setenv(VARIABLE, url.replace("postgresql+psycopg2://tests", f"postgres://{user}"))


def test_sensors_wait_until_the_connection_points_at_the_copy(use, postgres, monkeypatch, supervisor):
    table, new = use("delta").set(event_time_column="ts", window_commits=1), postgres.create_database()
    table.publish("11:20")
    code, result = run("ledger", "copy", "--to", new.replace("tests@", "tests:hunter22@"))
    assert (code, "hunter22" in json.dumps([result, supervisor.variables])) == (0, False)
    assert supervisor.state(BINDING)["name"] == result["to"]

    assert not (table.goes("10:00") or table.view() or table.view("watermark_current"))
    assert f"has moved to {result['to']}" in table.hook.get_status(table.name).reason
    with pytest.raises(WrongLedgerError, match="has moved to"):
        table.publish("12:20")

    with monkeypatch.context() as patch:
        point_at(new, patch)
        assert (table.goes("10:00"), table.goes("11:00"), run("ledger", "status")[0]) == (True, False, 0)
        assert table.publish().advanced

    assert run("ledger", "adopt", "--yes")[0] == 0  # As if the copy had been lost.
    assert (table.goes("10:00"), table.goes("11:00")) == (True, False)


def test_each_role_works_with_exactly_the_printed_grants(use, postgres, monkeypatch):
    table, url = use("delta").set(event_time_column="ts", window_commits=1), postgres.create_database()
    table.publish("11:20")
    before, after = run("ledger", "grants")[1]["sql"].split("\n\n")

    def execute(sql, role="tests"):
        with engine(url.replace("tests@", f"{role}@")).begin() as connection:
            result = connection.exec_driver_sql(sql)
            return result.all() if result.returns_rows else None

    execute("REVOKE ALL ON SCHEMA public FROM PUBLIC")
    for role in ("publisher", "sensor", "reader"):
        execute(f"CREATE ROLE watermark_{role} LOGIN")
    execute(before)
    assert run("ledger", "copy", "--to", url.replace("tests@", "watermark_publisher@"))[0] == 0
    execute(after)

    point_at(url, monkeypatch, "watermark_publisher")
    assert table.set(delay="1min").publish("12:20").advanced

    point_at(url, monkeypatch, "watermark_sensor")
    for _ in ("a first receipt", "one in its place"):
        sensor = table.writer.sensor(task_id="ready", table=table.name, dag=DAG("hourly"), repair="1d")
        assert sensor.execute(context("2026-03-01T12:00:00+00:00"))
    assert table.partition("11:00").rows == 1
    with pytest.raises(ConfigurationError, match="refuses this user"):
        table.hook.reset_watermark(table.name, None)
    assert execute("SELECT dag_id FROM watermark_receipts") == [("hourly",)]

    views = sa.inspect(engine(url)).get_view_names()
    assert all(execute(f"SELECT * FROM {view}", "watermark_reader") for view in views)
    with pytest.raises(sa.exc.ProgrammingError, match="permission denied"):
        execute("SELECT * FROM watermark_homes", "watermark_reader")
