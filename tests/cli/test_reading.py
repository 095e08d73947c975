"""status, explain and late."""

import shlex

import pytest

from tests.support.iceberg import ORDERS, publish, roll_back
from tests.support.lake import SCHEMA, clock

HOSTILE = "[red]a[/nope]:smile:\x1b]0;title\x07\x9b2J\u202e\nb"


def stall(lake, source="us"):
    lake.create(source_column="shard")
    with clock("10:42"):
        publish(lake, ("eu", "10:41"), (source, "10:40"))
    lake.append(("eu", "12:29"), committed="12:30")


def test_status_finds_the_tables_that_take_part_and_puts_the_worst_first(cli, lake):
    lake.catalog.create_table("lake.unrelated", SCHEMA)
    lake.catalog.create_namespace("lake.eu")
    lake.create("lake.eu.clicks")
    lake.create("lake.typo", properties={"watermark.granularty": "1h"})
    stall(lake)
    with clock("12:31"):
        publish(lake, "12:20", name="lake.eu.clicks")
        ran = cli("status", "--json")
        narrowed = cli("status", "--namespace", "lake.eu")

    assert [(row["table"], row["state"], row["watermark"]) for row in ran.json] == [
        ("lake.typo", "error", None),
        ("lake.unrelated", "not set up", None),
        (ORDERS, "held", "2026-03-01T10:00:00Z"),
        ("lake.eu.clicks", "advancing", "2026-03-01T12:00:00Z"),
    ]
    assert "'watermark.granularity'" in ran.json[0]["reason"]
    assert 'source "us" has sent nothing since 2026-03-01 10:42 UTC' in ran.json[2]["reason"]
    assert ran.json[2]["lag_seconds"] // 60 == 151
    assert ran.code == 2
    header, row = narrowed.out.splitlines()
    assert header.split() == ["Table", "Watermark", "Lag", "State", "Reason"]
    assert row.startswith("lake.eu.clicks  2026-03-01 12:00 UTC  31 min  advancing")
    assert narrowed.code == 0


def test_status_without_airflow_tells_a_stopped_publisher_from_a_healthy_one(cli, lake):
    lake.create()
    with clock("10:21"):
        publish(lake, "10:20")
    lake.append("11:01", committed="11:02")
    with clock("11:03"):
        assert cli("status", ORDERS, "--json").json[0]["state"] == "advancing"
    with clock("11:50"):
        (row,) = cli("status", ORDERS, "--json").json
    assert (row["state"], row["watermark"]) == ("publisher not running", "2026-03-01T10:00:00Z")
    assert "would advance it to 2026-03-01 11:00 UTC" in row["reason"]


def test_max_lag_fails_a_late_table_one_with_no_watermark_and_an_empty_catalog(cli, lake):
    assert cli("status", "--max-lag", "1h").code == 1
    lake.create()
    assert cli("status", "--max-lag", "1h").code == 1
    with clock("10:59"):
        publish(lake, "10:20")
        assert cli("status", "--max-lag", "1h").code == 0
    with clock("11:02"):
        ran = cli("status", "--max-lag", "1h")
    assert ran.code == 1
    assert "1 h 2 min behind, and the limit is 1 h" in ran.err


def test_status_reads_a_paimon_warehouse_by_a_relative_path(command, paimon, monkeypatch):
    paimon.commit("10:59:59.999")
    monkeypatch.chdir(paimon.warehouse.parent)
    arguments = ("status", ORDERS, "lake.nope", "--warehouse", paimon.warehouse.name, "--json")
    ran = command(*arguments)
    assert [(row["table"], row["watermark"]) for row in ran.json] == [
        ("lake.nope", None),
        (ORDERS, "2026-03-01T11:00:00Z"),
    ]
    assert (ran.code, ran.json[0]["state"]) == (2, "missing")
    assert command(*arguments, "--timezone", "Asia/Shanghai").json[1]["watermark"] == "2026-03-01T03:00:00Z"


def test_a_paimon_rest_warehouse_is_a_name_and_not_a_path(command, paimon, paimon_rest):
    paimon.commit("10:59:59.999")
    options = [f"--option={key}={value}" for key, value in paimon.options.items() if key != "warehouse"]
    ran = command("status", ORDERS, "--warehouse", "my lake", *options, "--json")
    assert ran.json[0]["watermark"] == "2026-03-01T11:00:00Z"


def test_a_connection_decides_the_format(command, lake, paimon):
    lake.create()
    publish(lake, "10:20")
    paimon.commit("07:59:59.999")
    assert command("status", ORDERS, "--json").json[0]["watermark"] == "2026-03-01T10:00:00Z"
    ran = command("explain", ORDERS, "--conn-id", "paimon_default", "--json")
    assert ran.json["watermark"] == "2026-03-01T08:00:00Z"


def test_explain_names_the_stalled_source_and_the_remedy_and_writes_nothing(cli, lake):
    stall(lake)
    before = lake.load().metadata_location
    with clock("12:31"):
        text, data = cli("explain", ORDERS), cli("explain", ORDERS, "--json").json

    assert text.out.startswith('lake.orders holds at 2026-03-01 10:00 UTC: source "us" has sent nothing')
    assert next(line for line in text.out.splitlines() if "slowest" in line).startswith("us ")
    assert "watermark.retired-sources" in data["remedy"] and data["remedy"] in text.out
    assert [(source["name"], source["progress"]) for source in data["sources"]] == [
        ("us", "2026-03-01T10:40:00Z"),
        ("eu", "2026-03-01T12:29:00Z"),
    ]
    assert data["commits"][0]["min_event_time"] == "2026-03-01T12:29:00Z"
    assert data["settings"]["watermark.source-column"] == "shard"
    assert (data["next_publish"]["advanced"], data["state"]) == (False, "held")
    assert lake.load().metadata_location == before


def test_explain_suggests_a_command_that_works(command, lake):
    lake.create(paused=True)
    words = shlex.split(command("explain", ORDERS).out.splitlines()[-1])
    assert command(*words[1:]).code == 0
    assert lake.load().properties["watermark.paused"] == "false"


def test_explain_after_a_rollback_suggests_a_reset_and_hides_options(cli, lake):
    lake.create()
    first = lake.append("09:10")
    publish(lake, "10:20")
    roll_back(lake, first)
    out = cli("explain", ORDERS).out
    assert "airflow-watermark reset lake.orders --to TIME --catalog iceberg_default --option uri=..." in out
    assert lake.options["uri"] not in out


def test_explain_shows_that_a_publish_would_fail(cli, lake):
    lake.create(event_time_column="tz")
    ran = cli("explain", ORDERS)
    assert ran.code == 2
    assert "a publish would fail: watermark.event-time-column 'tz' is not a column" in ran.out


@pytest.mark.parametrize("name", ["status", "explain", "publish"])
def test_a_source_name_is_never_markup_or_a_terminal_escape(cli, lake, name):
    stall(lake, HOSTILE)
    with clock("12:31"):
        ran = cli(name, ORDERS)
    assert "[red]a[/nope]:smile:" in ran.out
    assert ran.out.replace("\n", "").isprintable()


def test_an_error_and_json_keep_a_hostile_name_as_text(cli, lake):
    ran = cli("late", f"lake.{HOSTILE}", "--json")
    assert HOSTILE in ran.json["message"]
    assert ran.out.isascii()
    assert ran.err.rstrip("\n").isprintable()


def test_late_reports_each_arrival_once_and_exits_by_the_tolerance(cli, lake):
    lake.create()
    publish(lake, "11:20")
    assert "has no late rows" in cli("late", ORDERS, "--tolerance", 0).out
    lake.append("08:10", "08:50", "09:10", "11:30")

    ran = cli("late", ORDERS)
    assert [line.split()[-2] for line in ran.out.splitlines()[1:4]] == ["2", "1", "3"]
    assert [cli("late", ORDERS, "--tolerance", rows).code for rows in (2, 3, -1)] == [1, 0, 2]
    assert ran.code == 0
    lake.append("07:05")
    newer = cli("late", ORDERS, "--since", ran.out.split()[-1], "--json").json
    assert [(p["start"], p["late_rows"]) for p in newer["partitions"]] == [("2026-03-01T07:00:00+00:00", 1)]
