"""A table whose watermark is kept in the ledger."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from airflow_watermark.cli.main import main
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.runtime import retry
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.triggers.iceberg import IcebergWatermarkTrigger
from demo.processes import free_port
from tests.support import rest_stand_ins
from tests.support.iceberg import ORDERS, replace_table, roll_back
from tests.support.lake import SCHEMA, at, rows
from tests.support.ledgers import VARIABLE

SETTINGS = {"store": "ledger", "event-time-column": "ts", "window-commits": 1}


@pytest.fixture
def orders(lake, hook):
    """At 10:00, with no property of ours. Gives the snapshot before that."""
    lake.catalog.create_table(ORDERS, SCHEMA)
    first = lake.append("09:10")
    lake.append("10:10")
    assert hook.publish_watermark(ORDERS, settings=SETTINGS).watermark.time == at("10:00")
    return first


def released(target, **options):
    return bool(IcebergWatermarkSensor(task_id="t", table=ORDERS, target_time=at(target), **options).poke({}))


def test_everything_works_for_a_user_who_may_only_read(ledger, lake, stand_in, tmp_path, supervisor):
    lake.catalog.create_table(ORDERS, SCHEMA)
    lake.catalog.create_table("lake.merged", SCHEMA)
    lake.append("10:10")
    lake.append("10:10", name="lake.merged")
    stand_in(rest_stand_ins.ReadOnlyUser)
    hook, through = IcebergWatermarkHook("stand_in"), ["--conn-id", "stand_in"]
    before = rest_stand_ins.files_of(tmp_path / "lake")

    assert main(["init", ORDERS, *(f"--{key}={value}" for key, value in SETTINGS.items()), *through]) == 0
    publisher = PublishWatermarkOperator(task_id="p", namespace="lake", iceberg_conn_id="stand_in")
    assert [entry["watermark"] for entry in publisher.execute({})] == ["2026-03-01T10:00:00Z", None]
    assert [released(target, iceberg_conn_id="stand_in") for target in ("10:00", "11:00")] == [True, False]
    trigger = IcebergWatermarkTrigger(table=ORDERS, target_time=at("10:00"), iceberg_conn_id="stand_in")
    assert asyncio.run(anext(trigger.run())).payload["status"] == "ready"
    hook.propagate_watermark("lake.merged", hook.capture_watermarks([ORDERS]), settings={"store": "ledger"})
    assert hook.get_watermark("lake.merged").time == at("10:00")
    assert main(["init", ORDERS, "--paused", "true", *through]) == 0
    hook.reset_watermark(ORDERS, "2026-03-01T09:00Z")
    assert hook.publish_watermark(ORDERS).state == hook.get_status(ORDERS).state == "paused"
    assert hook.get_watermark(ORDERS).time == at("09:00")
    assert rest_stand_ins.files_of(tmp_path / "lake") == before

    lake.append("08:10")
    assert hook.get_late_data(ORDERS).late_rows == 1


@pytest.mark.parametrize("lose", ["roll back", "replace"])
def test_lost_rows_void_the_watermark_until_a_reset(ledger_file, lake, hook, orders, lose):
    roll_back(lake, orders) if lose == "roll back" else replace_table(lake)
    lake.append("12:10")
    assert hook.get_status(ORDERS).state == hook.publish_watermark(ORDERS).state == "rolled back"
    lake.append("12:20")
    lake.expire()
    assert hook.get_watermark(ORDERS) is None
    hook.reset_watermark(ORDERS, None)
    assert hook.publish_watermark(ORDERS).watermark.time == at("12:00")


def test_a_table_that_is_made_again_has_no_watermark(ledger_file, lake, hook, orders):
    lake.catalog.drop_table(ORDERS)
    lake.catalog.create_table(ORDERS, SCHEMA)
    lake.append("08:10")
    assert hook.get_watermark(ORDERS) is None
    assert hook.publish_watermark(ORDERS, settings=SETTINGS).watermark.time == at("08:00")


def test_expiry_does_not_hide_a_rollback(ledger_file, lake, hook, orders):
    lake.append("10:20")
    hook.publish_watermark(ORDERS)
    roll_back(lake, orders)
    lake.append("12:10")
    lake.expire()
    assert hook.get_status(ORDERS).state == "rolled back"


def test_expiry_does_not_turn_an_emptied_table_into_a_rollback(ledger_file, lake, hook, orders):
    lake.load().delete()
    hook.publish_watermark(ORDERS)
    lake.append("10:30")
    lake.expire()
    assert hook.get_watermark(ORDERS).time == at("10:00")


def test_expiry_does_not_turn_an_overwrite_into_evidence(ledger_file, lake, hook, orders):
    lake.load().overwrite(rows("12:10"))
    assert not hook.publish_watermark(ORDERS).advanced
    lake.expire()
    assert not hook.publish_watermark(ORDERS).advanced


def test_a_window_reaches_back_past_expiry(ledger_file, lake, hook):
    lake.create(store="ledger", window_commits=3)
    for hour in 9, 10, 11, 12:
        lake.append(f"{hour:02d}:10")
        lake.expire()
        result = hook.publish_watermark(ORDERS)
    assert result.watermark.time == at("10:00")


def test_a_commit_is_read_once(ledger_file, lake, hook, tmp_path):
    lake.create(source_column="shard")
    lake.append(("a", "10:10"), ("b", "10:10"))
    hook.publish_watermark(ORDERS)
    for time in "11:10", "08:10", "12:10":
        lake.append(("a", time), ("c", time))
    reason = hook.publish_watermark(ORDERS).reason
    for path in [*tmp_path.rglob("*.avro"), *tmp_path.rglob("*.parquet")]:
        path.unlink()
    assert hook.publish_watermark(ORDERS).reason == reason
    assert hook.get_late_data(ORDERS).late_rows == 2
    assert main(["backtest", ORDERS]) == 1  # Too short for a verdict, but read.


def test_a_ledger_that_is_down_holds_its_own_tables_and_no_others(
    ledger_file, lake, hook, orders, monkeypatch, supervisor
):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    hook.publish_watermark(ORDERS)
    lake.create("lake.own")
    lake.append("10:10", name="lake.own")
    lake.catalog.create_table("lake.unset", SCHEMA)
    monkeypatch.setenv(VARIABLE, f"postgres://user:hunter22@127.0.0.1:{free_port()}/ledger")
    hook = IcebergWatermarkHook()
    with pytest.raises(UnavailableError, match=r"the ledger postgresql.* is unavailable") as raised:
        hook.get_status(ORDERS)
    assert "hunter22" not in str(raised.value)
    assert not released("10:00")
    with pytest.raises(Exception, match=r"1 of 2 tables failed:\nlake\.orders: the ledger"):
        PublishWatermarkOperator(task_id="p", namespace="lake").execute({})
    assert hook.get_watermark("lake.own").time == at("10:00")


@pytest.mark.parametrize("damage", ["garbage", "cut", "newer"])
def test_a_corrupt_or_newer_ledger_is_an_error_and_is_left_as_it_is(ledger_file, lake, hook, orders, damage):
    if damage == "newer":
        with closing(sqlite3.connect(ledger_file)) as connection, connection:
            connection.execute("UPDATE watermark_schema SET version_num = '9999'")
    else:
        ledger_file.write_bytes(
            b"no database" * 99 if damage == "garbage" else ledger_file.read_bytes()[:5000]
        )
    before = ledger_file.read_bytes()
    lake.append("11:10")
    for call in hook.get_status, hook.publish_watermark:
        with pytest.raises(MalformedStateError, match="Upgrade" if damage == "newer" else "is corrupt"):
            call(ORDERS)
    lake.create("lake.own")
    lake.append("10:10", name="lake.own")
    assert hook.publish_watermark("lake.own").advanced
    assert ledger_file.read_bytes() == before


def test_only_a_publisher_makes_the_ledger(ledger_file, lake, hook):
    lake.create(store="ledger")
    lake.append("10:10")
    assert not released("10:00")
    assert hook.publish_watermark(ORDERS, dry_run=True).advanced
    assert hook.get_late_data(ORDERS).partitions == []
    assert not ledger_file.parent.exists()


def test_a_machine_with_a_ledger_of_its_own_says_to_share_one(
    ledger_file, lake, hook, orders, monkeypatch, supervisor, tmp_path
):
    hook.publish_watermark(ORDERS)
    monkeypatch.setenv(VARIABLE, json.dumps({"conn_type": "sqlite", "host": str(tmp_path / "other.db")}))
    status = IcebergWatermarkHook().get_status(ORDERS)
    assert status.watermark is None
    assert "through the connection watermark_ledger" in status.reason


@pytest.mark.parametrize("command", [["init", "--event-time-column", "ts"], ["onboard", "--yes"]])
def test_the_home_is_known_before_the_first_publish(
    ledger_file, lake, hook, monkeypatch, supervisor, tmp_path, command
):
    lake.catalog.create_table(ORDERS, SCHEMA)
    for hour in 10, 11, 12:
        lake.append(f"{hour}:10", committed=f"{hour}:11")
    assert main([*command, ORDERS, "--store", "ledger"]) == 0
    assert "no Dag has recorded a run" in hook.get_status(ORDERS).reason
    monkeypatch.setenv(VARIABLE, json.dumps({"conn_type": "sqlite", "host": str(tmp_path / "other.db")}))
    with pytest.raises(ConfigurationError, match=r"this machine's, .*other.db, is empty or missing"):
        IcebergWatermarkHook().publish_watermark(ORDERS, settings={"event-time-column": "ts"})
    assert lake.load().properties == {}


def test_a_reset_with_the_wrong_ledger_writes_nothing(ledger_file, lake, orders, tmp_path, capsys):
    reset = ["reset", ORDERS, "--to", "2026-03-01T09:00Z", "--yes"]
    assert main([*reset, "--ledger", str(tmp_path / "other.db")]) == 2
    assert "if its home is another ledger" in capsys.readouterr().err
    assert lake.load().properties == {}
    assert main([*reset, "--ledger", str(ledger_file)]) == 0


def test_a_reset_can_give_a_table_with_no_settings_its_first_watermark(lake, hook):
    lake.catalog.create_table(ORDERS, SCHEMA)
    lake.append("10:10")
    hook.reset_watermark(ORDERS, at("09:00"))
    assert hook.get_watermark(ORDERS).time == at("09:00")


def test_a_move_carries_the_watermark_there_and_back(ledger, lake, hook):
    lake.create(source_column="shard")
    lake.append(("a", "10:10"), ("b", "10:10"))
    hook.publish_watermark(ORDERS)
    assert main(["move", ORDERS, "--to", "ledger"]) == main(["move", ORDERS, "--to", "ledger"]) == 0
    assert (lake.load().properties, list(lake.load().refs())) == ({}, ["main"])
    lake.append(("a", "12:10"), ("a", "08:10"))
    assert hook.publish_watermark(ORDERS).watermark.time == hook.get_watermark(ORDERS).time == at("10:00")
    assert main(["move", ORDERS, "--to", "table"]) == 0
    assert lake.load().properties["watermark.finalized-through"] == "2026-03-01T10:00:00Z"
    assert ledger.home(str(lake.load().metadata.table_uuid)).properties == {}
    assert hook.get_late_data(ORDERS).late_rows == 1


def test_a_table_that_can_no_longer_be_written_can_still_be_moved(
    ledger_file, lake, hook, stand_in, supervisor
):
    lake.create()
    lake.append("10:10")
    hook.publish_watermark(ORDERS)
    stand_in(rest_stand_ins.ReadOnlyUser)
    assert main(["move", ORDERS, "--to", "ledger", "--conn-id", "stand_in"]) == 0
    lake.append("11:10")
    assert IcebergWatermarkHook("stand_in").publish_watermark(ORDERS).advanced
    assert hook.get_watermark(ORDERS).time == at("11:00")
    assert lake.load().properties["watermark.finalized-through"] == "2026-03-01T10:00:00Z"


def test_two_homes_are_an_error_that_a_move_mends(ledger_file, lake, hook, orders):
    lake.set(properties={"watermark.finalized-through": "2026-03-01T09:00:00Z"})
    with pytest.raises(ConfigurationError, match=r"one home.*airflow-watermark move"):
        hook.publish_watermark(ORDERS)
    assert main(["move", ORDERS, "--to", "ledger"]) == 0
    assert hook.get_watermark(ORDERS).time == at("10:00")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [(["--store", "table"], "move"), (["--unset", "store"], "move"), (["--tag-retention", "1d"], "'off'")],
)
def test_settings_that_would_write_to_the_table_are_refused(
    ledger_file, lake, orders, capsys, arguments, advice
):
    assert main(["init", ORDERS, *arguments]) == 2
    assert advice in capsys.readouterr().err
    assert lake.load().properties == {}


@pytest.mark.parametrize("arguments", [["--paused", "false"], ["--unset", "paused"]])
def test_a_pause_in_the_table_cannot_be_lifted_from_the_ledger(ledger_file, lake, orders, capsys, arguments):
    assert main(["init", ORDERS, "--paused", "true"]) == main(["init", ORDERS, *arguments]) == 0
    assert main(["init", ORDERS, "--paused", "true"]) == 0
    lake.set(paused="true")
    assert main(["init", ORDERS, *arguments]) == 2
    assert "remove that property" in capsys.readouterr().err
