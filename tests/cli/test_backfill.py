from tests.support.iceberg import ORDERS, publish

RANGE = ("--start", "2026-02-01", "--end", "2026-03-01")


def test_an_open_backfill_shows_and_holds_until_it_is_ended(cli, lake):
    lake.create()
    publish(lake, "10:20")
    wait = ("wait", ORDERS, "--timeout", "0", "--target")

    assert (
        "backfill end lake.orders --start 2026-02-01T00:00:00Z"
        in cli("backfill", "begin", ORDERS, *RANGE).out
    )
    (status,) = cli("status", "--json").json
    assert status["backfills"] == [{"start": "2026-02-01T00:00:00Z", "end": "2026-03-01T00:00:00Z"}]
    assert "a backfill of 2026-02-01" in status["reason"]
    assert "Held " in cli("explain", ORDERS).out
    assert "stays open" in cli("reset", ORDERS, "--to", "none", "--dry-run").out
    held = cli(*wait, "2026-02-10T09:00Z")
    assert (held.code, "backfill" in held.err) == (1, True)
    assert cli(*wait, "2026-03-01T09:00Z").code == 0
    assert cli(*wait, "2026-03-01T09:00Z", "--start", "2026-02-28T09:00Z").code == 1

    assert cli("backfill", "end", ORDERS, *RANGE, "--json").json["backfills"] == []
    assert cli(*wait, "2026-02-10T09:00Z").code == 0


def test_an_end_without_a_begin_is_a_mistake_and_writes_nothing(cli, lake):
    lake.create()
    before = lake.metadata_location()
    ran = cli("backfill", "end", ORDERS, *RANGE)
    assert (ran.code, "no open backfill" in ran.err) == (2, True)
    assert lake.metadata_location() == before
