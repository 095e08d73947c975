"""What the page shows from the ledger."""

import re
import threading

import msgspec
import pytest
from sqlalchemy import event
from sqlalchemy.engine import Engine

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.outlook import (
    OUTLOOK,
    GoalOutlook,
    Hole,
    Outlook,
    PartitionOutlook,
    SourceOutlook,
    decode_outlook,
)
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import DAY, HOUR, MINUTE, to_millis
from airflow_watermark.store.contract import PartitionRecord, Update
from airflow_watermark.store.ledger.location import default_file, open_ledger
from airflow_watermark.ui import _ledger, _reads
from demo.processes import wait_until
from tests.support.lake import at

ORDERS = IcebergTable("lake.orders")
SETTINGS = {"event-time-column": "ts", "window-commits": 1}
NOON = to_millis(at("12:00"))


def remember(lake, name="lake.orders", **update):
    """Adds to the ledger what takes a publisher weeks to gather."""
    ledger = open_ledger(default_file())
    memory = ledger.memory(str(lake.load(name).metadata.table_uuid))
    assert ledger.save(Update(memory=memory, now=NOON, **update))


def published(site, lake, name="lake.orders", **settings):
    lake.create(name, **settings)
    lake.append("11:10", "11:20", name=name, committed="11:55")
    site.publish(lake, "11:56", name)


def hour(days_ago, late_rows, goal):
    start = NOON - days_ago * DAY
    figures = {"rows": 1000, "late_rows": late_rows, "released_at": start + HOUR + MINUTE, "goal": goal}
    return PartitionRecord(start=start, end=start + HOUR, **figures)


def phases(detail):
    return {p["start"][11:16]: (p["state"], p["late_rows"], p["fully_counted"]) for p in detail["partitions"]}


def test_every_format_shows_its_rows_late_share_and_waits(site, any_table):
    for times, committed in [(["09:10"], "09:15"), (["09:20", "09:30", "10:05"], "10:06")]:
        any_table.append(*times, committed=committed)
        site.publish_table(any_table.ref, committed, **SETTINGS)
    for times, committed in [(["10:10"], "10:20"), (["09:50"], "10:30"), (["10:40", "10:45"], "10:50")]:
        any_table.append(*times, committed=committed)
        site.publish_table(any_table.ref, committed, **SETTINGS)

    detail, (row,) = site.detail(any_table.ref), site.tables().values()

    assert [(p["state"], p["rows"], p["late_rows"]) for p in detail["partitions"][-4:]] == [
        ("ready", 4, 1),
        ("open", 4, 0),
        ("open", 0, 0),
        ("open", 0, 0),
    ]
    assert len(detail["commits"]) == 5 and len(detail["days"]) == 30
    assert [figures["late_share"] for figures in (detail, detail["days"][-1], row)] == [0.25] * 3
    assert detail["days"][-1]["mean_wait_seconds"] // 60 == 17
    assert re.search("1 of (about )?4 rows are known to have been late", site.html(any_table.ref))


@pytest.mark.parametrize(
    ("before_expiry", "after_expiry", "phase"),
    [
        (True, False, ("ready", 1, True)),
        (False, True, ("ready", 0, False)),
        (False, False, ("ready", 0, False)),
    ],
)
def test_a_late_row_outlives_its_snapshot(site, lake, before_expiry, after_expiry, phase):
    """The flags say when the publisher runs."""
    lake.create()
    lake.append("11:10", committed="11:15")
    site.publish(lake, "11:16")
    lake.append("08:20", committed="12:00")
    if before_expiry:
        site.publish(lake, "12:01")
    lake.append("12:01", committed="12:02")
    lake.expire()
    if after_expiry:
        site.publish(lake, "12:03")
    assert phases(site.detail(ORDERS))["08:00"] == phase


@pytest.mark.parametrize(
    ("committed", "phase"), [("12:01", ("ready", 0, True)), ("11:30", ("ready", 0, False))]
)
def test_commits_that_go_uncounted_for_long_leave_late_rows_unknown(site, lake, committed, phase):
    lake.create()
    lake.append("11:10", committed="11:15")
    site.publish(lake, "11:16")
    lake.append("11:20", committed=committed)
    assert phases(site.detail(ORDERS))["10:00"] == phase


def test_tables_sort_by_how_far_they_miss_their_goal(site, lake):
    months = {
        "lake.no_goal": [hour(1, 500, None)],
        "lake.unsure": [hour(2, 0, 0.9), hour(1, 0, 0.9)._replace(gap=True)],
        "lake.meets": [hour(1, 100, 0.9), hour(31, 1000, 0.9)],
        "lake.misses": [hour(2, 0, 0.98), hour(1, 40, 0.99)],
        "lake.misses_by_far": [hour(1, 10, 0.999)],
    }
    for name, records in months.items():
        published(site, lake, name)
        remember(lake, name, partitions=records, drop_partitions_from=0)

    tables = site.tables(sort="-goal")

    assert [(name, table["late_share"], table["verdict"]) for name, table in tables.items()] == [
        ("lake.misses_by_far", 0.01, "missed"),
        ("lake.misses", 0.02, "missed"),
        ("lake.unsure", 0.0, "unknown"),
        ("lake.no_goal", 0.5, "no goal"),
        ("lake.meets", 0.1, "met"),
    ]
    for name, table in tables.items():
        detail = site.detail(IcebergTable(name))
        assert all(
            detail[key] == table[key] for key in ("late_share", "late_share_at_most", "goal", "verdict")
        )
    assert site.html().count("missed its goal") == 2 and "Missed their goal <b>2<" in site.html()
    assert site.list()["flags"]["missed"] == 2
    assert (
        set(site.tables(flag="missed"))
        == set(site.tables(q="missed"))
        == {"lake.misses", "lake.misses_by_far"}
    )
    assert "Missed the goal on:</b> Feb 28</p>" in site.html(IcebergTable("lake.misses"))


def test_the_forecast_is_shown_for_partitions_sources_and_tasks_until_it_no_longer_stands(site, lake):
    published(site, lake, source_column="shard", completeness="99%", window_commits=None, valid_from="off")
    outlook = Outlook(
        as_of=NOON,
        goal=0.99,
        partitions=[PartitionOutlook(NOON - HOUR, NOON, 2, 5, 0.4, NOON + 20 * MINUTE)],
        sources=[SourceOutlook("a", 2, 7, NOON, NOON, 0, False)],
        since=NOON - HOUR,
    )
    remember(lake, documents={OUTLOOK: outlook.encode()})
    site.wait(ORDERS, "12:00")

    row, detail = site.tables()["lake.orders"], site.detail(ORDERS)

    awaited, (source,) = detail["partitions"][-2], detail["sources"]
    assert (awaited["rows"], awaited["expected_rows"], source["rows"], source["usual_rows"]) == (2, 5, 2, 7)
    assert awaited["ready_at"] == row["waiting_tasks"][0]["ready_at"] == "2026-03-01T12:20:00Z"
    assert [html.count("Ready about 12:20") for html in (site.html(), site.html(ORDERS))] == [1, 3]

    site.inventory.stopped_dags["publisher"] = "paused"
    assert "Ready about" not in site.html() + site.html(ORDERS)


def test_a_task_with_a_stricter_goal_than_its_tables_is_still_held(site, lake):
    lake.create(completeness="99%", window_commits=None, valid_from="off")
    for time in ("09:00", "09:30", "10:00", "10:30"):
        lake.append(time, committed=time)
    site.publish(lake, "10:31")
    goals = [GoalOutlook(0.9999, NOON - 3 * HOUR, 0, 0, None)]
    ledger, key = open_ledger(default_file()), str(lake.load().metadata.table_uuid)
    outlook = decode_outlook(ledger.documents(OUTLOOK, [key])[key])
    remember(lake, documents={OUTLOOK: msgspec.structs.replace(outlook, goals=goals).encode()})
    site.wait(ORDERS, "10:00", run_id="plain")
    site.wait(ORDERS, "10:00", run_id="strict", completeness="99.99%", deadline="3h")

    for table in (site.detail(ORDERS), site.tables()["lake.orders"]):
        assert [task["held"] for task in table["waiting_tasks"]] == [False, True]
    assert "Deadline: 13:00" in site.html(ORDERS)


def test_a_hole_shows_its_rows_against_the_usual_and_when_patience_ends(site, lake):
    published(site, lake, completeness="99%", window_commits=None, valid_from="off")
    holes = [
        Hole(NOON - 4 * HOUR, NOON - 3 * HOUR, 12, 1200, NOON + DAY),
        Hole(NOON - 2 * HOUR, NOON - HOUR, 0, 900),
    ]
    remember(lake, documents={OUTLOOK: Outlook(as_of=NOON, goal=0.99, holes=holes).encode()})

    assert [(hole["rows"], hole["usual"], hole["until"]) for hole in site.detail(ORDERS)["holes"]] == [
        (12, 1200, "2026-03-02T12:00:00Z"),
        (0, 900, None),
    ]
    assert re.search("12 / 1,200.*Mar 02 12:00.*0 / 900.*the stream is stopped", site.html(ORDERS), re.DOTALL)


def test_an_open_backfill_holds_its_partitions_and_their_tasks(site, lake):
    published(site, lake)
    IcebergWatermarkHook().begin_backfill("lake.orders", at("08:00"), at("10:00"))
    for target in ("09:00", "11:00"):
        site.wait(ORDERS, target, run_id=target)

    detail = site.detail(ORDERS)

    assert detail["backfills"] == [{"start": "2026-03-01T08:00:00Z", "end": "2026-03-01T10:00:00Z"}]
    assert [task["held"] for task in detail["waiting_tasks"]] == [True, False]
    assert [phases(detail)[hour][0] for hour in ("08:00", "09:00", "10:00")] == ["held", "held", "ready"]
    assert "backfill end" in detail["remedy"] and 'id="backfills"' in site.html(ORDERS)
    assert "badge good" not in site.html()
    row = site.tables()["lake.orders"]
    assert all(row[key] == detail[key] for key in ("reason", "remedy", "backfills", "waiting_tasks"))


def test_a_ledger_that_is_down_is_said_so_and_the_rest_works(site, lake):
    published(site, lake)
    site.wait(ORDERS)
    default_file().write_bytes(b"not a database" * 100)

    assert "is corrupt" in site.list()["ledger_error"]
    detail = site.detail(ORDERS)
    assert (detail["state"], detail["watermark"]) == ("advancing", "2026-03-01T11:00:00Z")
    assert (len(detail["commits"]), phases(detail)["10:00"], detail["days"]) == (
        0,
        ("ready", None, False),
        [],
    )
    assert all(
        re.search('id="ledger">The ledger .* is corrupt', html) for html in (site.html(), site.html(ORDERS))
    )


@pytest.mark.parametrize("patience", [0.05])
def test_a_hung_ledger_holds_up_no_request(site, lake, monkeypatch):
    published(site, lake)
    answer = threading.Event()
    monkeypatch.setattr(_ledger, "load_records", lambda database: answer.wait() and {})
    site.wait(ORDERS)
    try:
        assert "data-pending" in site.client.get("/view").text
        site.ticker.now, site.ticker.step = _reads.UNANSWERED_AFTER + 1, 0
        assert "has not answered" in site.list()["ledger_error"]
        assert site.tables()["lake.orders"]["watermark"] == "2026-03-01T11:00:00Z"
    finally:
        answer.set()
    wait_until(lambda: not site.list()["ledger_error"], "the answer", interval=0.02)


def test_a_server_with_another_ledger_than_the_publishers_says_so(site, lake, supervisor):
    published(site, lake)
    supervisor.variables["airflow_watermark.ledger"] = '{"version": 1, "id": "theirs", "name": "elsewhere"}'
    fault = site.list()["ledger_error"]
    assert "through the connection watermark_ledger" in fault


def test_more_tables_take_no_more_queries(site, lake):
    queries, counts = [], []

    def note(connection, cursor, statement, *_):
        if "watermark_" in statement:
            queries.append(statement)

    for names, recorded in ((["lake.a"], 8), (["lake.b", "lake.c", "lake.d"], 992)):
        site.record(*(IcebergTable(f"many.t{n}") for n in range(recorded)))
        for name in names:
            published(site, lake, name, store="ledger")
            # No publisher records this one, so it is read live.
            lake.create(
                f"{name}_foreign", event_time_column=None, window_commits=None, read_from="kafka-connect"
            )
            site.reads(IcebergTable(f"{name}_foreign"))
        event.listen(Engine, "before_cursor_execute", note)
        try:
            assert {table["state"] for table in site.tables(limit=1000).values()} == {
                "advancing",
                "warming up",
            }
        finally:
            event.remove(Engine, "before_cursor_execute", note)
        counts.append(len(queries))
        queries.clear()
    assert counts[0] == counts[1] > 0 and site.list()["total_entries"] == 1000


def test_a_lost_ledger_has_its_own_remedy(site, lake, hook, supervisor, tmp_path):
    lake.create(store="ledger")
    hook.publish_watermark(ORDERS.table)
    (tmp_path / "watermarks.db").unlink()
    site.wait(ORDERS)
    assert "restore it from a backup" in site.detail(ORDERS)["remedy"]


def test_the_days_are_those_of_the_tables_zone(site, lake):
    published(site, lake, granularity="1d", timezone="Asia/Tokyo")
    first = to_millis(at("2026-01-31T15:00"))
    days = [hour(0, 50, 0.99)._replace(start=start, end=start + DAY) for start in (first - DAY, first)]
    remember(lake, partitions=days, drop_partitions_from=0)
    detail = site.detail(ORDERS)
    assert (len(detail["days"]), detail["days"][0]["late_rows"], detail["verdict"]) == (29, 50, "missed")
    assert detail["window"]["start"] == "2026-01-31T00:00:00Z"
    assert "From 2026-01-31 09:00 +09:00" in site.html(ORDERS)


def test_rows_that_nothing_counts_are_unknown(site, lake):
    lake.create(event_time_column=None, window_commits=None)
    lake.append("10:30", "11:30", committed="12:00")
    IcebergWatermarkHook().declare_watermark("lake.orders", at("11:00"))
    site.wait(ORDERS)
    detail = site.detail(ORDERS)
    closed, following = detail["partitions"][-3:-1]
    assert (closed["state"], closed["late_rows"], following["rows"]) == ("ready", None, None)
    assert detail["days"][-1]["late_rows"] is None and "0 of 0" not in site.html(ORDERS)


def test_a_task_that_no_run_has_declared_for_is_told_so(site, lake):
    lake.create(event_time_column=None, window_commits=None)
    lake.append("10:30", committed="12:00")
    IcebergWatermarkHook().declare_watermark("lake.orders", at("11:00"), start=at("10:00"))
    site.wait(ORDERS, "09:00")
    assert "no run has declared the time before" in site.detail(ORDERS)["remedy"]


def test_a_quiet_time_does_not_hide_a_task_that_is_stuck(site, lake):
    published(site, lake)
    lake.set(completeness="99%", window_commits="")
    key = str(lake.load().metadata.table_uuid)
    site.record(ORDERS, key=key, at=NOON + MINUTE, watermark=NOON - HOUR, state=State.IDLE)
    assert site.detail(ORDERS)["remedy"].startswith("Nothing is wrong. No rows are usual")
    site.wait(ORDERS, "09:00")
    assert "still waits" in site.detail(ORDERS)["remedy"]
