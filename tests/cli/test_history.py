"""Who did what: the command, the hooks and the operators all leave the same record."""

import getpass

import pytest
import sqlalchemy

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.times import DAY, to_millis
from airflow_watermark.operators import BeginBackfillOperator
from airflow_watermark.store.events import Action, Event
from airflow_watermark.store.ledger.events import load_events
from tests.support.lake import at, clock
from tests.support.tasks import context

NINE = ("--start", "2026-03-01T09:00", "--end", "2026-03-01T10:00")


@pytest.fixture
def run(command, lake, ledger_file):
    """The command, on a table whose watermark is 10:00."""
    lake.create()
    lake.append("09:10", committed="09:30")
    lake.append("10:10", committed="10:15")
    with clock("10:16"):
        IcebergWatermarkHook().publish_watermark("lake.orders")
    return lambda *words, **more: command(*words, "lake.orders", **more)


def test_every_change_is_on_record_in_order(run, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    assert "has no events of lake.orders" in run("history").out
    for words in (
        ("init", "--paused", "true", "--window-commits", "3", "--reason", "INC-1"),
        ("reset", "--to", "2026-03-01T09:30", "--yes", "--reason", " a bad\nclock "),
        ("release", *NINE, "--dag", "report", "--yes", "--reason", "[b]checked[/b]"),
        ("backfill", "begin", *NINE),
        ("backfill", "end", *NINE),
        ("init", "--unset", "paused"),
        ("move", "--to", "ledger", "--reason", "read-only"),
    ):
        assert run(*words).code == 0
    events = run("history", "--json").json
    assert [(each["action"], each["detail"], each["reason"]) for each in events] == [
        ("settings", "window-commits: 1 -> 3", "INC-1"),
        ("pause", "", "INC-1"),
        ("reset", "2026-03-01 10:00 UTC -> 2026-03-01 09:00 UTC", "a bad clock"),
        ("release", "", "[b]checked[/b]"),
        ("begin-backfill", "", ""),
        ("end-backfill", "", ""),
        ("resume", "", ""),
        ("move", "to the ledger", "read-only"),
    ]
    assert {each["actor"].partition("@")[0] for each in events} == {getpass.getuser()}
    assert (events[3]["dag_id"], at(events[3]["start"])) == ("report", at("09:00"))
    (_, line) = run("history", "--action", "release").out.splitlines()
    assert line.endswith("2026-03-01 09:00 UTC to 2026-03-01 10:00 UTC, Dag report  [b]checked[/b]")
    newest = run("history", "--limit", "2", "--last", "1d", "--json")
    assert newest.json == events[-2:] and "Raise --limit" in newest.err


def test_what_changes_nothing_is_not_on_record(run):
    run("reset", "--to", "none", "--dry-run")
    run("release", *NINE, "--reason", "why", answer="n\n")
    run("init", "--window-commits", "1")
    run("move", "--to", "table")
    run("publish")
    assert run("backfill", "end", *NINE).code == 2
    assert run("history", "--json").json == []


def test_a_change_made_with_sql_is_found_once(run, lake):
    lake.set(paused="true")
    for _ in range(2):
        run("publish")
    lake.set(paused="false", window_commits=2)
    run("init", "--window-commits", "3")
    run("publish")
    events = run("history", "--json").json
    assert [(each["action"], each["detail"], each["actor"] == "unknown") for each in events] == [
        ("pause", "", True),
        ("settings", "window-commits: 1 -> 2", True),
        ("resume", "", True),
        ("settings", "window-commits: 2 -> 3", False),
    ]


def test_a_task_is_named_whether_it_uses_an_operator_or_a_hook(run, monkeypatch):
    for name, value in (("DAG", "load"), ("TASK", "begin"), ("DAG_RUN", "manual_1")):
        monkeypatch.setenv(f"AIRFLOW_CTX_{name}_ID", value)
    for _ in range(2):
        BeginBackfillOperator(task_id="begin", table="lake.orders", reason="reload").execute(context())
    hook = IcebergWatermarkHook()
    hook.publish_watermark("lake.orders", settings={"timezone": "UTC"})
    hook.reset_watermark("lake.orders", None, reason="start again")
    events = run("history", "--json").json
    assert [(each["action"], each["reason"]) for each in events] == [
        ("begin-backfill", "reload"),
        ("settings", ""),
        ("reset", "start again"),
    ]
    assert {each["actor"] for each in events} == {"task load.begin in run manual_1"}


def test_no_password_is_kept(run, lake, ledger_file):
    lake.set(properties={"watermark.password": "hunter22"})
    assert run("init", "--unset", "password").code == 0
    run("release", *NINE, "--yes", "--reason", "see postgresql://me:hunter22@db/x?token=hunter22")
    assert run("history", "--json").json[0]["reason"] == "see postgresql://me:***@db/x?token=***"
    assert b"hunter22" not in ledger_file.read_bytes()
    assert "hunter22" not in str(lake.load().properties)


@pytest.mark.parametrize("reason", ["", " ", "x" * 501, "a\0b", "caf\udce9"])
def test_a_bad_reason_changes_nothing(run, lake, reason):
    before = lake.metadata_location()
    ran = run("reset", "--to", "none", "--yes", "--reason", reason)
    assert (ran.code, lake.metadata_location()) == (2, before)
    assert "The reason" in ran.err


def test_a_pause_works_while_the_ledger_is_down_and_says_what_is_missing(run, lake, ledger_file):
    ledger_file.write_bytes(b"not a database" * 100)
    ran = run("init", "--paused", "true")
    assert (ran.code, lake.load().properties["watermark.paused"]) == (0, "true")
    assert "the change (pause) was made, but is not in its history" in ran.err
    assert run("history").code == 2


def test_the_view_and_expiry(ledger, ledger_url):
    def event(days_ago, action, **more):
        then = to_millis(at("12:00")) - days_ago * DAY
        return Event(identity="id", table="lake.orders", at=then, action=action, actor="me", **more)

    kept = [event(399, Action.RESET), event(89, Action.REPAIR, dag_id="daily", run_id="r", start=0, end=DAY)]
    ledger.add_events([event(401, Action.RESET), event(91, Action.REPAIR), *kept])
    ledger.add_events([event(0, Action.SETTINGS, detail="a\0b\udce9")])
    newest, *others = load_events(ledger.database, "id")
    assert (newest.detail, others) == (r"a\x00b\udce9", kept[::-1])
    assert load_events(ledger.database, "other") == []

    with sqlalchemy.create_engine(ledger_url, poolclass=sqlalchemy.NullPool).connect() as connection:
        query = "SELECT * FROM watermark_events WHERE range_end > range_start AND happened_at > '2025-06-01'"
        (row,) = connection.exec_driver_sql(query).all()
    assert (row.table_name, row.action, row.actor, row.dag_id) == ("lake.orders", "repair", "me", "daily")
