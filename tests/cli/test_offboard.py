import json
import shutil

import pytest
import sqlalchemy as sa
from airflow.sdk import DAG

from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.model.tables import IcebergTable, ref_to_dict
from airflow_watermark.operators import LateDataOperator, PublishWatermarkOperator
from airflow_watermark.runtime import offboarding, variables
from airflow_watermark.runtime.binding import OLD_RECORD, VARIABLE
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.schema import ledger, metadata, receipts
from tests.support.tasks import context
from tests.support.users import run

TABLES = [table for table in metadata.sorted_tables if table is not ledger]


@pytest.fixture(autouse=True)
def listable_variables(supervisor, monkeypatch):
    """As the command has them, through Airflow's database."""
    stored = supervisor.variables
    monkeypatch.setattr(variables, "list_keys", lambda start: {k for k in stored if k.startswith(start)})
    monkeypatch.setattr(variables, "delete", lambda key: stored.pop(key, None))


def rows(url):
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        found = {table.name: set(connection.execute(table.select())) for table in TABLES}
    return {name: some for name, some in found.items() if some}


def publish(table):
    PublishWatermarkOperator(task_id="p", dag=DAG("publisher"), table=table).execute(context())


def test_nothing_is_left_in_any_format_or_home(table, supervisor):
    table.append("11:20")
    before = table.writer.contents()
    table.set(event_time_column="ts", window_commits=1).publish()
    stored = rows(table.ledger_url)

    code, [shown] = table.command("offboard", "--dry-run")
    assert (code, shown["applied"], rows(table.ledger_url)) == (0, False, stored)
    assert shown["ledger_rows"]["watermark_tables"] == 1

    assert table.command("offboard", "--yes")[0] == 0
    assert (rows(table.ledger_url), table.writer.contents()) == ({}, before)
    assert (list(supervisor.variables), supervisor.state(VARIABLE)["homes"]) == ([VARIABLE], [])
    assert table.command("export")[1]["message"] == "1 table failed. Nothing was written."
    assert table.command("offboard")[0] == 0
    assert table.set(event_time_column="ts", window_commits=1).publish().advanced


def test_it_asks_and_spares_what_is_not_ours(command, lake, hook, ledger_file):
    theirs = {"owner": "sales", "watermark.table": "5", "watermark.flink": "7"}
    lake.create(tag_retention="7d")
    snapshot = lake.append("11:20")
    lake.load().manage_snapshots().create_tag(snapshot, "audit").commit()
    publish("lake.orders")
    lake.set(properties={**theirs, "watermark.granularty": "1h"})
    written = lake.metadata_location()

    declined = command("offboard", "lake.orders", answer="n\n")
    assert (declined.code, lake.metadata_location()) == (1, written)
    for shown in ("watermark.finalized-through", "Tags: watermark-20260301T1100Z", "Dag 'publisher'"):
        assert shown in declined.out
    assert (command("offboard", "lake.orders", "lake.ordres", "-y").code, lake.metadata_location()) == (
        2,
        written,
    )

    assert command("offboard", "lake.orders", answer="y\n").code == 0
    assert (lake.load().properties, set(lake.load().refs())) == (theirs, {"main", "audit"})


def test_every_table_of_the_ledger_loses_its_rows_and_keeps_a_neighbours(lake, ledger_url):
    """A new table of the ledger fails here until `rows_of` can tell whose its rows are."""
    database = open_ledger(ledger_url).database

    def fill(number, name):
        identity = str(lake.create(name).metadata.table_uuid)
        own = dict.fromkeys(("identity", "key", "id", "receipt_id", "run_id"), identity)
        own |= {"name": name, "table": name, "ref": json.dumps(ref_to_dict(IcebergTable(name)))}
        samples = {str: "{}", int: number, float: 0.5, bool: False, bytes: b""}
        with database.writing() as connection:
            for table in TABLES:
                row = {c.name: samples[c.type.python_type] for c in table.c}
                row |= {key: value for key, value in own.items() if isinstance(row.get(key), str)}
                connection.execute(table.insert(), row)
                if table is receipts:  # From before it was listed.
                    connection.execute(table.insert(), {**row, "id": name, "table_id": None})

    fill(1, "lake.payments")
    neighbours = rows(ledger_url)
    assert len(neighbours) == len(TABLES)
    fill(2, "lake.orders")
    assert run("offboard", "lake.orders", "--yes")[0] == 0
    assert rows(ledger_url) == neighbours


@pytest.mark.parametrize("home", ["iceberg-ledger", "paimon", "delta"])
@pytest.mark.parametrize("made_again", [False, True])
def test_a_dropped_table_goes_too(use, home, made_again, supervisor):
    table = use(home).set(event_time_column="ts", window_commits=1)
    table.publish("11:20")
    table.writer.drop()
    if made_again:
        table.writer.create()
    assert table.command("offboard", "--yes")[0] == 0
    assert (rows(table.ledger_url), supervisor.state(VARIABLE)["homes"]) == ({}, [])


def test_a_copy_of_its_directory_keeps_its_own(use, tmp_path):
    table = use("delta").set(event_time_column="ts", window_commits=1)
    table.publish("11:20")
    copy = shutil.copytree(table.name, tmp_path / "copy")
    run("init", copy, "--event-time-column", "ts", "--window-commits", "1")
    run("publish", copy)
    assert run("offboard", copy, "--yes")[0] == 0
    assert table.goes("10:00")
    assert table.command("offboard", "--yes")[0] == 0
    assert rows(table.ledger_url) == {}


def test_tasks_variables_go_but_not_those_of_other_tables(lake, ledger_file, supervisor):
    def use(name):
        identity = lake.create(name).metadata.table_uuid
        lake.append("11:20", name=name)
        publish(name)
        LateDataOperator(task_id="late", dag=DAG("checks"), table=name).execute(context())
        uri = f"watermark://iceberg/iceberg_default/{name}?watch=false"
        for key, state in {
            f"{OLD_RECORD}{identity}": {},
            f"airflow_watermark.outlets.{name}": {"tables": [name]},
            f"airflow_watermark.keys.{name}": {"through": {uri: 5}},
        }.items():
            variables.save_state(key, state, "")

    use("lake.payments")
    before = dict(supervisor.variables)
    use("lake.orders")
    assert len(run("offboard", "lake.orders", "--yes")[1][0]["variables"]) == 4
    assert supervisor.variables == before


def test_properties_that_cannot_be_removed_are_named(command, delta, ledger_file):
    delta.create(configuration={"watermark.event-time-column": "ts"}, raise_if_key_not_exists=False)
    ran = command("offboard", delta.path, "--yes")
    assert ran.code == 1
    assert "cannot be written to: watermark.event-time-column" in ran.out


def test_the_next_run_finishes_an_interrupted_one(use, monkeypatch):
    table = use("delta").set(event_time_column="ts", window_commits=1)
    table.publish("11:20")

    def fail(*_):
        raise UnavailableError("the ledger is down")

    with monkeypatch.context() as patch:
        patch.setattr("airflow_watermark.runtime.retry.ATTEMPTS", 1)
        patch.setattr(offboarding, "remove_rows", fail)
        assert table.command("offboard", "--yes")[0] == 3
    assert (table.command("offboard", "--yes")[0], rows(table.ledger_url)) == (0, {})
