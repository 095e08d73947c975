"""One publisher and one lag check for a whole namespace."""

import pytest
from airflow.sdk import DAG

from airflow_watermark.exceptions import ConfigurationError, LagError, UnavailableError, WatermarkError
from airflow_watermark.formats.iceberg.adapter import IcebergCatalog
from airflow_watermark.model.tables import DeltaLakeTable, PaimonTable
from airflow_watermark.operators import PublishWatermarkOperator, WatermarkLagCheckOperator
from airflow_watermark.runtime import retry, variables
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.records import load_records
from tests.support.lake import clock
from tests.support.tasks import context
from tests.support.users import run

pytestmark = pytest.mark.usefixtures("supervisor", "ledger_file")


def publish(namespace="lake", task_id="publish", **arguments):
    task = PublishWatermarkOperator(task_id=task_id, dag=DAG("publisher"), namespace=namespace, **arguments)
    return states(task.execute(context()))


def check_lag(namespace="lake"):
    return states(WatermarkLagCheckOperator(task_id="lag", namespace=namespace, max_lag="2h").execute({}))


def states(entries):
    return {entry["table"]: entry["state"] for entry in entries}


def recorded(ledger_file):
    return {each.ref.table: each.state for each in load_records(open_ledger(ledger_file).database).values()}


def create(lake, name, **settings):
    lake.create(name, **{"window_commits": None, **settings})
    lake.append("10:20", name=name, committed="10:21")


@pytest.mark.parametrize(
    ("own", "offered", "filled"),
    [
        ({}, {"completeness": "99.9%"}, {"completeness": "99.9%"}),
        ({"completeness": "99.99%"}, {"completeness": "99.9%"}, {}),
        ({"policy": "percentile"}, {"completeness": "99.9%"}, {}),
        ({"delay": "2h"}, {"completeness": "99.9%"}, {}),
        ({"completeness": "99.99%"}, {"policy": "bounded", "delay": "1h"}, {}),
        ({"store": "table"}, {"store": "ledger"}, {}),
    ],
)
def test_its_settings_fill_gaps_and_leave_a_tables_choice_alone(lake, own, offered, filled):
    create(lake, "lake.orders", **own)
    with clock("10:30"):
        assert run("reset", "lake.orders", "--to", "2026-03-01T09:00Z", "--yes")[0] == 0
        publish(settings={**offered, "granularity": "30min"})
    stored = run("export")[1]["tables"]["lake.orders"]
    assert stored == {"event-time-column": "ts", "granularity": "30min", **own, **filled}


@pytest.mark.parametrize("offered", [{"completeness": "lots"}, {"completeness": "99%", "delay": "1h"}])
def test_a_mistake_in_its_own_settings_is_still_an_error(lake, offered):
    create(lake, "lake.orders")
    with pytest.raises(ConfigurationError, match="completeness"):
        publish(settings=offered)


def test_it_says_when_a_table_keeps_what_it_offered_before(lake, caplog):
    create(lake, "lake.orders", window_commits=1)
    publish(settings={"delay": "1min"})
    publish(settings={"delay": "2min"})
    assert "lake.orders keeps watermark.delay=1min, which a publisher stored" in caplog.text


def test_a_new_table_is_not_set_up_wherever_it_shows(table, ledger_file):
    flags, is_paimon = table.writer.flags, "paimon_default" in table.writer.flags
    name = "lake" if table.name == "lake.orders" else table.name.rpartition("/")[0]
    namespace = PaimonTable(name) if is_paimon else name if name == "lake" else DeltaLakeTable(name)
    expected = {table.name: "not set up"}
    for _ in ("a full look", "nothing to do"):
        assert publish(namespace) == recorded(ledger_file) == expected
    assert states(run("status", "--namespace", name, *flags)[1]) == expected
    with pytest.raises(LagError, match=r"is set up\. Run airflow-watermark onboard"):
        check_lag(namespace)
    if not is_paimon:  # There, a wait is for the writer's own watermark.
        reason = table.command("wait", "--target", "2026-03-01T00:00Z", "--timeout", "0")[1]["reason"]
        assert "it is not set up" in reason
        assert "publisher" not in reason

    table.set(event_time_column="ts", window_commits=1).append("10:20")
    assert publish(namespace) == recorded(ledger_file) == check_lag(namespace) == {table.name: "advancing"}


def test_a_table_that_is_not_set_up_fails_no_check_of_its_neighbours(lake):
    create(lake, "lake.orders", window_commits=1)
    create(lake, "lake.new", event_time_column=None)
    expected = {"lake.orders": "advancing", "lake.new": "not set up"}
    with clock("10:30"):
        assert list(states(run("status")[1])) == ["lake.orders"]
        assert publish() == check_lag() == expected
        code, entries = run("status", "--max-lag", "2h")
        assert (code, states(entries)) == (0, expected)
    with clock("12:30"), pytest.raises(LagError, match=r"1 of 2 tables failed.*\nlake\.orders"):
        check_lag()


def test_a_lag_check_asks_airflow_no_more_for_more_tables(lake, supervisor, monkeypatch):
    monkeypatch.setattr(variables, "list_keys", lambda prefix: set())  # As Airflow 3.3 answers.

    def calls():
        supervisor.fails = (sent := []).append
        with clock("10:30"):
            publish()
            sent.clear()
            check_lag()
        return len(sent)

    create(lake, "lake.a", window_commits=1)
    few = calls()
    for name in "bc":
        create(lake, f"lake.{name}", window_commits=1)
    assert calls() == few


def test_other_publishers_tables_are_set_up(lake, ledger_file):
    for name in ("lake.batch", "lake.named"):
        create(lake, name, event_time_column=None)
    assert set(publish().values()) == {"not set up"}
    lake.set("lake.batch", mode="declared")
    publish(None, "own", table="lake.named", settings={"event-time-column": "ts", "window-commits": 5})
    assert (publish(), recorded(ledger_file)) == ({}, {"lake.named": "warming up"})


def test_a_paimon_table_with_its_writers_watermark_is_set_up(use):
    use("paimon").append("10:20")
    assert publish(PaimonTable("lake")) == {}
    assert check_lag(PaimonTable("lake")) == {"lake.orders": "advancing"}


def test_a_listing_that_fails_is_on_record_for_its_tables(lake, ledger_file, monkeypatch):
    create(lake, "lake.orders", window_commits=1)
    create(lake, "lake.new", event_time_column=None)
    before = publish()

    def refuse(*_):
        raise UnavailableError("the catalog is down")

    with monkeypatch.context() as patch, pytest.raises(WatermarkError, match="is down"):
        patch.setattr(retry, "ATTEMPTS", 1)
        patch.setattr(IcebergCatalog, "list_tables", refuse)
        publish()
    assert recorded(ledger_file) == {**before, "lake.orders": "unreachable"}
    publish()
    assert recorded(ledger_file)["lake.orders"] != "unreachable"
