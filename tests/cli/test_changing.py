"""init, publish and reset."""

import pytest

from airflow_watermark.cli import reset
from airflow_watermark.policies.estimates import Minimum
from airflow_watermark.store.settings import PREFIX, SETTING_KEYS
from tests.support import engine
from tests.support.engine import configure
from tests.support.iceberg import ORDERS, publish, roll_back, stored
from tests.support.lake import SCHEMA, at


def test_init_then_publish_takes_a_plain_table_to_its_first_watermark(cli, lake):
    lake.catalog.create_table(ORDERS, SCHEMA)
    lake.append("10:20")
    assert "such as 'ts'" in cli("init", ORDERS).err
    settings = ("--event-time-column", " ts ", "--window-commits", "1", "--granularity", "15 min")

    assert "Would change" in cli("init", ORDERS, *settings, "--dry-run").out
    assert lake.load().properties == {}
    assert "The next publish would advance to 2026-03-01 10:15 UTC" in cli("init", ORDERS, *settings).out
    unchanged = lake.load().metadata_location
    assert "nothing to change" in cli("init", ORDERS, *settings).out
    assert "would advance to 2026-03-01 10:15 UTC" in cli("publish", ORDERS, "--dry-run").out
    assert lake.load().metadata_location == unchanged

    assert cli("publish", ORDERS, "--json").json[0]["advanced"] is True
    assert stored(lake) == at("10:15")
    assert "lake.orders stays at 2026-03-01 10:15 UTC" in cli("publish", ORDERS).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--event-time-column", "tss"), "Did you mean 'ts'?"),
        (("--event-time-column", "id"), "needs a unit"),
        (("--event-time-column", ""), "--event-time-column is empty"),
        (("--source-column", "ts"), "Name a string or integer column"),
        (("--granularity", "7min"), "does not divide a day"),
        (("--granularty", "1h"), "Did you mean --granularity?"),
        (("--valid-from", "03/01/2026"), "ambiguous"),
        (("--expected-sources", "eu,us"), "no watermark.source-column"),
        (("--unset", "window-comits"), "Did you mean 'watermark.window-commits'?"),
        (("--unset", "finalized-through"), "is state, not a setting"),
        (("--unset", "owner"), "no setting 'owner'"),
        (("--unset", "window-commits", "--window-commits", "2"), "both set and removed"),
    ],
)
def test_init_refuses_a_mistake_and_changes_nothing(cli, lake, arguments, message):
    before = lake.create(properties={"owner": "me"}).metadata_location
    ran = cli("init", ORDERS, "--delay", "5min", *arguments)
    assert ran.code == 2
    assert message in ran.err
    assert lake.load().metadata_location == before


@pytest.mark.parametrize("key", ["watermark.granularty", "Watermark.Granularity", " watermarks.granularity "])
def test_init_repairs_a_bad_value_and_a_misspelt_key(cli, lake, key):
    lake.create(delay="soon", properties={key: "5min"})
    assert "pass --unset KEY" in cli("init", ORDERS, "--delay", "1min").err
    ran = cli("init", ORDERS, "--delay", "1min", "--granularity", "5min", "--unset", key, "--json")
    assert ran.json["changes"] == {
        "watermark.delay": {"old": "soon", "new": "1min"},
        "watermark.granularity": {"old": None, "new": "5min"},
        key: {"old": "5min", "new": None},
    }
    assert publish(lake, "10:20").watermark.time == at("10:15")


def test_init_needs_no_column_where_nothing_is_computed(cli, lake):
    lake.create()
    assert cli("init", ORDERS, "--unset", "event_time_column", "--unset", "delay").code == 0
    assert cli("init", ORDERS, "--read-from", "kafka-connect").code == 0
    assert cli("init", ORDERS, "--unset", "read-from", "--mode", "propagated").code == 0
    assert lake.load().properties == {"watermark.window-commits": "1", "watermark.mode": "propagated"}


def test_init_shows_what_a_wrong_unit_does_and_that_the_watermark_stays(cli, lake):
    lake.create()
    publish(lake, "10:20")
    ran = cli("init", ORDERS, "--event-time-column", "id", "--event-time-unit", "s")
    assert "1970-01-01" in ran.out
    assert "The stored watermark stays" in ran.err


def test_every_setting_has_its_own_help(command):
    shown = command("init", "--help").out
    assert [key for key in SETTING_KEYS if f"--{key.removeprefix(PREFIX)} " not in shown] == []
    assert "how many of the newest commits decide (5)" in " ".join(shown.split())


def test_a_pause_stops_a_publish_that_is_already_under_way(lake):
    class PausedMeanwhile(Minimum):
        def estimate(self, window):
            configure(lake.catalog, ORDERS, {"paused": True})
            return super().estimate(window)

    lake.create(policy="custom")
    lake.append("10:20")
    engine.publish(lake.catalog, ORDERS, policy=Minimum())
    lake.append("11:20")
    assert engine.publish(lake.catalog, ORDERS, policy=PausedMeanwhile()).state == "paused"
    assert stored(lake) == at("10:00")


def test_changing_a_setting_keeps_the_proof_of_a_rollback(cli, lake):
    lake.create()
    first = lake.append("09:10")
    publish(lake, "10:20")
    roll_back(lake, first)
    lake.append("12:10")
    assert cli("init", ORDERS, "--delay", "1min").code == 0
    lake.expire()
    assert cli("status", ORDERS, "--json").json[0]["state"] == "rolled back"


@pytest.mark.parametrize("through", ["cli", "command"])
def test_publishing_a_namespace_carries_on_past_a_broken_table(request, lake, through):
    lake.create("lake.broken", delay="soon")
    lake.catalog.create_table("lake.unrelated", SCHEMA)
    lake.create()
    lake.append("10:20")
    ran = request.getfixturevalue(through)("publish", "--namespace", "lake", "--json")
    assert [(row["table"], row["state"]) for row in ran.json] == [
        ("lake.broken", "error"),
        (ORDERS, "advancing"),
        ("lake.unrelated", "not set up"),
    ]
    assert (ran.code, stored(lake)) == (2, at("10:00"))


@pytest.mark.parametrize("answer", ["", "\n", "n\n", "yep\n"])
def test_reset_changes_nothing_without_a_yes(cli, lake, answer):
    lake.create()
    publish(lake, "10:20")
    ran = cli("reset", ORDERS, "--to", "2026-03-01 08:30", answer=answer)
    assert (ran.code, stored(lake)) == (1, at("10:00"))
    assert "from  2026-03-01 10:00 UTC\n  to    2026-03-01 08:00 UTC" in ran.err
    assert ("pass --yes" in ran.err) == (answer == "")


def test_reset_goes_down_up_and_away(cli, lake):
    lake.create()
    publish(lake, "10:20")
    assert cli("reset", ORDERS, "--to", "2026-03-01 08:30", "--dry-run").code == 0
    assert stored(lake) == at("10:00")

    down = cli("reset", ORDERS, "--to", "2026-03-01 08:30", answer=" Y \r\n")
    assert (down.code, stored(lake)) == (0, at("08:00"))
    assert "--paused true" in down.err
    assert "releases every task" not in down.err

    up = cli("reset", ORDERS, "--to", "2026-03-01T14:00+02:00", "--yes", "--json")
    assert "releases every task that waits for 2026-03-01 12:00 UTC or earlier" in up.err
    assert up.json == {
        "table": ORDERS,
        "applied": True,
        "previous": "2026-03-01T08:00:00Z",
        "watermark": "2026-03-01T12:00:00Z",
    }
    assert [cli("reset", ORDERS, "--to", bad, "-y").code for bad in ("", "2999-01-01")] == [2, 2]
    assert stored(lake) == at("12:00")
    assert (cli("reset", ORDERS, "--to", "None", "-y").code, stored(lake)) == (0, None)


def test_reset_repairs_malformed_state(cli, lake):
    lake.create()
    publish(lake, "10:20")
    lake.set(finalized_through="yesterday")
    assert cli("status", ORDERS).code == 2
    assert cli("reset", ORDERS, "--to", "2026-03-01T09:00Z", "-y").code == 0
    assert cli("status", ORDERS, "--json").json[0]["watermark"] == "2026-03-01T09:00:00Z"


@pytest.mark.parametrize(
    ("meanwhile", "code", "after"),
    [
        ({"finalized_through": "2026-03-01T06:00:00Z"}, 2, "06:00"),
        ({"timezone": "America/New_York"}, 2, "10:00"),
        ({"finalized_through": "2026-03-01T11:00:00Z"}, 0, "08:00"),
    ],
)
def test_reset_does_only_what_it_showed(cli, lake, monkeypatch, meanwhile, code, after):
    lake.create()
    publish(lake, "10:20")
    monkeypatch.setattr(reset, "agreed", lambda: lake.set(**meanwhile) or True)
    assert (cli("reset", ORDERS, "--to", "2026-03-01 08:30").code, stored(lake)) == (code, at(after))


def test_a_zone_west_of_utc_is_not_taken_for_an_option(cli, lake):
    lake.create()
    assert cli("init", ORDERS, "--timezone", "-05:00").code == 0
    assert lake.load().properties["watermark.timezone"] == "-05:00"


def test_unset_suggests_no_state(cli, lake):
    lake.create()
    publish(lake, "10:20")
    assert "watermark.state" not in cli("init", ORDERS, "--unset", "basis").err
