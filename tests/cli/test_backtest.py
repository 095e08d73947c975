import shlex
import shutil

import pyarrow as pa
import pytest

from airflow_watermark.model.times import MINUTE, iso, to_millis
from tests.support.lake import Lake, at, clock

ORDERS = "lake.orders"
START = to_millis(at("00:00"))
HAND_TUNED = ("watermark.policy", "watermark.window-commits")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Three hours of five-minute commits. Shard b stalls twice, for 20 minutes."""
    lake, backlog = Lake(tmp_path_factory.mktemp("backtest")), []
    lake.create(granularity="5min", policy="min", window_commits=2)
    for minute in range(0, 180, 5):
        time = iso(START + minute * MINUTE)
        backlog.append(("b", time))
        sent, backlog = ([], backlog) if 30 <= minute % 100 < 50 else (backlog, [])
        lake.append(("a", time), *sent, committed=iso(START + minute * MINUTE + 30_000))
    lake.catalog.close()
    return lake.options["uri"].removeprefix("sqlite:///")


@pytest.fixture
def history(lake, written):
    """A copy of that catalog. New metadata files have random names, so tests do not disturb each other."""
    lake.catalog.close()
    shutil.copy(written, lake.options["uri"].removeprefix("sqlite:///"))
    return lake


def test_it_recommends_settings_that_init_accepts(cli, history):
    before = history.load().metadata_location
    ran = cli("backtest", ORDERS, "--source-column", "shard")
    assert (ran.code, history.load().metadata_location) == (0, before)
    for words in ("auto 99.9%, per shard (recommended)", "min, window-commits 2 (current)", "fixed delay"):
        assert words in ran.out
    assert "under a week" in ran.out

    command = shlex.split(ran.out.partition("To set them: ")[2].partition("--catalog")[0])
    assert cli(*command[1:]).code == 0
    assert "watermark.window-commits" not in history.load().properties
    again = cli("backtest", ORDERS)
    assert "per shard (recommended, current)" in again.out and "To set them" not in again.out


def test_json_has_the_verdict_and_every_figure(cli, history):
    found = cli("backtest", ORDERS, "--source-column", "shard", "--completeness", "0.999", "--json").json
    assert (found["verdict"], found["goal"]["late_share"]) == ("confirmed", 0.001)
    assert found["set"] == {"watermark.source-column": "shard", "watermark.completeness": "99.9%"}
    chosen = found["chosen"]
    assert chosen == found["auto"] and found["set"].items() <= chosen["properties"].items()
    assert chosen["earlier"]["partitions"] + chosen["later"]["partitions"] == found["history"]["partitions"]
    assert chosen["whole"]["late_rows"] == 0 < found["current"]["whole"]["late_rows"]
    assert (found["fixed"]["delay_seconds"], found["fixed"]["whole"]["late_rows"]) == (16 * 60, 0)


def test_a_tables_own_goal_is_shown_beside_the_one_asked_for(cli, history):
    history.load().transaction().remove_properties(*HAND_TUNED).commit_transaction()
    history.set(source_column="shard", completeness="99%")
    found = cli("backtest", ORDERS, "--json").json
    assert [found[key]["name"] for key in ("current", "auto")] == [
        "auto 99%, per shard",
        "auto 99.9%, per shard",
    ]


def test_a_table_that_is_proved_by_counts_is_not_replayed_as_auto(cli, history):
    history.load().transaction().remove_properties(*HAND_TUNED).commit_transaction()
    history.set(policy="counts", completeness="99%")
    found = cli("backtest", ORDERS, "--json").json
    assert found["current"] is None
    assert any("proved by counts" in note for note in found["notes"])


def test_a_format_goes_with_its_column(cli, history):
    history.set(event_time_column="shard", event_time_format="%Y%m%d%H%M")
    assert "%d.%m.%Y %H:%M" in cli("backtest", ORDERS, "--event-time-format", "%d.%m.%Y %H:%M").err
    found = cli("backtest", ORDERS, "--event-time-column", "ts", "--source-column", "shard", "--json").json
    assert "watermark.event-time-format" in found["unset"]


def test_a_short_history_gets_figures_but_no_recommendation(cli, history):
    ran = cli("backtest", ORDERS, "--last", "1h")
    assert ran.code == 1
    assert "too short" in ran.out and "(current)" in ran.out and "To set them" not in ran.out


def test_an_empty_table_is_too_short(cli, lake):
    lake.create()
    ran = cli("backtest", ORDERS, "--json")
    assert (ran.code, ran.json["verdict"]) == (1, "too-short")
    assert (ran.json["set"], ran.json["unset"], ran.json["notes"]) == ({}, [], [])


def test_spaces_around_the_source_column_do_not_cost_its_lists(cli, history):
    history.set(source_column=" shard ", expected_sources="a,b")
    found = cli("backtest", ORDERS, "--json").json
    assert sorted(found["unset"]) == ["watermark.policy", "watermark.window-commits"]
    history.set(expected_sources="a,b,never")
    current = cli("backtest", ORDERS, "--source-column", "shard", "--last", "1h", "--json").json["current"]
    assert current["whole"]["unreleased_partitions"] == current["whole"]["partitions"]


def test_an_old_value_that_is_no_time_is_placed_and_can_be_passed_over(cli, lake):
    lake.create(event_time_column="shard")
    lake.append("08:00", shard="N/A", committed="08:05")
    lake.append("10:00", shard="2026-03-01T10:00Z", committed="10:05")
    ran = cli("backtest", ORDERS)
    assert ran.code == 2
    assert all(words in ran.err for words in ("'N/A'", "commit of 2026-03-01 08:05", "--last"))
    assert cli("backtest", ORDERS, "--last", "1h").code == 1


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("--completeness", "0.1%", "from 50 to 100"),
        ("--completeness", "101", "from 50 to 100"),
        ("--worst-partition", "nan", "from 50 to 100"),
        ("--publish-every", "0", "10s to 1d"),
        ("--last", "a week", "not a duration"),
        ("--source-column", "shrd", "Did you mean 'shard'"),
        ("--source-column", "", "is empty"),
    ],
)
def test_a_mistake_is_explained(cli, lake, option, value, words):
    lake.create()
    ran = cli("backtest", ORDERS, option, value)
    assert ran.code == 2
    assert words in " ".join(ran.err.split())


def test_a_source_that_has_fallen_silent_is_named(cli, lake):
    lake.create(policy="min", source_column="shard", expected_sources="a,b,never,old", retired_sources="old")
    lake.append(("a", "00:00"), ("b", "00:00"), ("old", "00:00"), committed="00:01")
    lake.append(("a", "01:00"), ("b", "01:00"), committed="01:01")
    for hour in range(2, 6):
        lake.append(f"0{hour}:00", committed=f"0{hour}:01")
    silent = (
        "At the last commit, the expected source 'never' had sent nothing; "
        "source 'b' had been silent for 4 h, since 2026-03-01 01:01 UTC. "
    )
    assert silent in cli("backtest", ORDERS).out
    # Only the publisher's state knows of it in a shorter history.
    with clock("05:02"):
        cli("publish", ORDERS)
    assert any(silent in note for note in cli("backtest", ORDERS, "--last", "2h", "--json").json["notes"])


def test_sources_that_keep_sending_are_not_called_silent(cli, history):
    assert "silent" not in cli("backtest", ORDERS, "--source-column", "shard", "--last", "1h").out


def test_auto_learns_from_an_arrival_column_before_the_history(cli, lake):
    time = pa.timestamp("ms", "UTC")
    table = lake.create(schema=pa.schema({"ts": time, "came": time}), window_commits=None)

    def commit(minute, minutes):
        times = [START + each * MINUTE for each in minutes]
        with clock(iso(START + minute * MINUTE)):
            table.append(pa.table({"ts": pa.array(times, time), "came": pa.array(times, time)}))

    commit(0, range(-4 * 1440, 0, 10))
    for minute in range(30, 210, 30):
        commit(minute, range(minute - 30, minute, 10))
    cold = cli("backtest", ORDERS, "--json").json["auto"]["whole"]
    lake.set(arrival_column="came")
    taught = cli("backtest", ORDERS, "--json").json["auto"]["whole"]
    assert taught["late_rows"] == 0 and taught["mean_wait_seconds"] < cold["mean_wait_seconds"]
