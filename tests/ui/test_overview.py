import json
import re
import threading
from collections import Counter
from dataclasses import replace

import pytest
from airflow.sdk import DAG

from airflow_watermark.model.status import State
from airflow_watermark.model.tables import IcebergTable, PaimonTable, ref_id
from airflow_watermark.model.times import to_millis
from airflow_watermark.operators import PublishWatermarkOperator
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.ui import _reads
from demo.processes import free_port, wait_until
from tests.support.iceberg import roll_back
from tests.support.lake import Lake, at
from tests.support.tasks import context

ORDERS = IcebergTable("lake.orders")


@pytest.fixture
def reads(monkeypatch):
    """Counts reads by table. Those of the namespace `hung` block until `answer` is set."""
    counts, read = Counter(), StatusReader.read
    counts.answer, lock = threading.Event(), threading.Lock()

    def counted(self):
        with lock:
            counts[self._name] += 1
        if self._name.startswith("hung."):
            counts.answer.wait()
        return read(self)

    monkeypatch.setattr(StatusReader, "read", counted)
    yield counts
    counts.answer.set()
    wait_until(lambda: all(t.name != "watermark-read" for t in threading.enumerate()), "reads to end")


def add_connection(monkeypatch, lake, conn_id):
    monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", *lake.environment.values())


def test_real_tables_are_listed_worst_first(site, lake, paimon):
    for name, time in [("fine", "12:01"), ("held", "08:30"), ("paused", "12:01"), ("lost", "11:30")]:
        lake.create(f"lake.{name}")
        first = lake.append("08:00", name=f"lake.{name}", committed="08:05")
        lake.append(time, name=f"lake.{name}", committed=time)
        site.publish(lake, "12:02", f"lake.{name}")
    site.publish(lake, "12:03", "lake.held")
    roll_back(lake, first, "lake.lost")
    lake.set("lake.paused", paused="true")
    for name in ("lost", "paused"):
        site.publish(lake, "12:04", f"lake.{name}")
    lake.create("lake.unpublished")
    paimon.create("lake.young")
    for name in ("fine", "held", "paused", "lost", "unpublished", "absent"):
        site.wait(IcebergTable(f"lake.{name}"))
    site.wait(PaimonTable("lake.young"))
    site.wait(IcebergTable("lake.astray", conn_id="undefined"))

    tables = site.tables()

    assert [(name, table["state"]) for name, table in tables.items()] == [
        ("lake.astray", "error"),
        ("lake.lost", "rolled back"),
        ("lake.unpublished", "publisher not running"),
        ("lake.absent", "missing"),
        ("lake.held", "held"),
        ("lake.paused", "paused"),
        ("lake.young", "warming up"),
        ("lake.fine", "advancing"),
    ]
    held = tables["lake.held"]
    assert (held["watermark"], held["lag_seconds"] // 3600) == ("2026-03-01T08:00:00Z", 4)
    assert "no rows since 2026-03-01 08:30 UTC" in held["reason"]
    assert [tables[name]["waiting_tasks"][0]["held"] for name in ("lake.held", "lake.fine")] == [True, False]
    assert tables["lake.lost"]["watermark"] is None
    for ref in site.inventory.uses:
        assert tables[ref.table]["state"].capitalize() in site.html(ref)


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda lake, first: roll_back(lake, first), "rolled back"),
        (lambda lake, first: lake.catalog.drop_table("lake.orders"), "missing"),
        (lambda lake, first: lake.set(paused="true"), "paused"),
        (
            lambda lake, first: lake.catalog.drop_table("lake.orders") or lake.create(),
            "publisher not running",
        ),
        (lambda lake, first: lake.set(finalized_through="soon"), "error"),
        (lambda lake, first: lake.set(granularity="fortnightly"), "error"),
    ],
)
def test_the_overview_is_as_of_the_last_publish_and_an_opened_table_is_read(site, lake, reads, change, state):
    lake.create()
    first = lake.append("11:10", committed="11:15")
    lake.append("12:01", committed="12:01")
    site.publish(lake, "12:02")
    assert site.tables()["lake.orders"]["remedy"].startswith("Nothing is wrong")
    assert "chip good" in site.html()

    change(lake, first)

    assert not site.tables()["lake.orders"]["live"] and not reads
    assert re.search("As of the last publish, [23] min", site.html())
    detail = site.detail(ORDERS)
    assert (detail["state"], detail["live"]) == (state, True)
    assert "yet" not in detail["reason"] or state == "publisher not running"


def test_a_task_that_waits_for_a_tag_is_held(site, paimon):
    paimon.create(options={"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"})
    paimon.commit("12:01", committed="12:02")
    site.wait(PaimonTable("lake.orders", wait_for_tag=True))

    table = site.tables()["lake.orders"]
    assert (table["state"], table["waiting_tasks"][0]["held"]) == ("held", True)
    assert "tag" in table["reason"] and "retired-sources" not in table["remedy"]

    paimon.tag("2026-03-01 11", 1)
    table = site.tables()["lake.orders"]
    assert table["state"] == "advancing"
    assert not table["waiting_tasks"][0]["held"] and "still waits" in table["remedy"]


def test_columns_sort_and_links_keep_the_view(site):
    for name, time in [("b", "09:00"), ("C", None), ("a", "11:00")]:
        site.record(IcebergTable(f"lake.{name}"), watermark=time and to_millis(at(time)))

    orders = {sort: "".join(name[-1] for name in site.tables(sort=sort)) for sort in ("table", "lag", "-lag")}

    assert orders == {"table": "abC", "lag": "abC", "-lag": "baC"}
    assert 'href="?q=lake&amp;sort=lag"' in site.html(q="lake", sort="-lag")
    opened = site.html(IcebergTable("lake.a"), q="lake", sort="-lag", page=2)
    assert 'href="?q=lake&amp;sort=-lag&amp;page=2">\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}' in opened
    assert re.search(r"aria-current=true>.*Held <b>0<", site.html(state="held"))


def test_viewers_share_one_read_of_each_of_a_thousand_tables_that_no_publisher_records(site, lake, reads):
    site.ticker.step = 0
    for n in range(1000):
        site.wait(IcebergTable(f"lake.t{n}"))
    site.tables(limit=1000)

    for viewer in range(20):
        site.viewer = replace(site.viewer, dag_ids={"consumer", f"own_{viewer}"})
        site.ticker.now += 4
        assert site.list()["states"] == {"missing": 1000}

    pages = [site.list(offset=offset, limit=400) for offset in (0, 400, 800)]
    assert len({table["table"] for page in pages for table in page["tables"]}) == pages[0]["total_entries"]
    assert site.html(page=20).count('<td class="name">') == 50
    assert "951\N{EN DASH}1,000 of 1,000" in site.html(page=99)
    assert (len(reads), reads.total()) == (1000, 1000)

    site.detail(IcebergTable("lake.t7"))
    assert (reads["lake.t7"], reads.total()) == (2, 1001)


@pytest.mark.parametrize("patience", [0.05])
def test_a_hung_catalog_holds_up_neither_the_page_nor_other_catalogs(site, lake, reads, monkeypatch):
    add_connection(monkeypatch, lake, "hung")
    for n in range(40):
        site.wait(IcebergTable(f"hung.t{n}", conn_id="hung"))
    lake.create(paused="true")
    site.wait(ORDERS)

    def states(expected):
        wait_until(
            lambda: site.client.get("/api/tables").json()["states"] == expected, str(expected), interval=0.02
        )

    states({"paused": 1})
    wait_until(lambda: reads.total() == 5, "four hung reads", interval=0.02)
    assert "data-pending" in site.client.get("/view").text
    site.ticker.now, site.ticker.step = _reads.UNANSWERED_AFTER + 1, 0
    states({"unreachable": 40, "paused": 1})
    assert "40 Iceberg tables of connection hung cannot be read" in site.html()
    assert "connection 'hung' has not answered" in site.list()["tables"][0]["reason"]
    assert sum(count for name, count in reads.items() if name.startswith("hung.")) == 4

    reads.answer.set()
    states({"missing": 40, "paused": 1})


def test_a_catalog_that_its_publisher_cannot_reach_gets_one_notice_with_a_count(site, reads):
    down = {"state": State.UNREACHABLE, "reason": "the publisher failed: connection refused"}
    site.record(*(IcebergTable(f"lake.t{n}", conn_id="down") for n in range(40)), **down)
    site.record(ORDERS)

    assert site.list()["states"] == {"unreachable": 40, "advancing": 1}
    assert re.findall('outage"><b>(.*?) cannot', site.html(state="advancing")) == [
        "40 Iceberg tables of connection down"
    ]
    assert not reads


def test_tasks_that_a_user_may_not_see_are_said_to_be_hidden(site, lake):
    lake.create()
    site.wait(ORDERS)
    assert not site.detail(ORDERS)["waiting_tasks_hidden"]
    site.viewer = replace(site.viewer, sees_tasks_of=lambda dag_id: False)

    detail = site.detail(ORDERS)

    assert (detail["waiting_tasks"], detail["waiting_tasks_hidden"]) == ([], True)
    assert "Tasks held</dt><dd>Hidden" in site.html(ORDERS) and "Hidden from you" in site.html()


def test_a_reason_names_no_table_or_dag_that_the_user_may_not_see(site):
    site.wait(IcebergTable("lake.order"), dag_id="pay_roll")
    site.wait(ORDERS, dag_id="input")
    site.record(
        ORDERS,
        state=State.HELD,
        reason="lake.orders has the input lake.order, with 7 rows; from pay_roll or 'input'.",
    )

    assert (
        site.list()["tables"][0]["reason"]
        == "lake.orders has the input (a table that you may not see); from (hidden) or '(hidden)'."
    )
    assert site.list(q="pay_roll")["total_entries"] == 0


def test_an_old_reading_is_not_shown_as_current(site, paimon):
    paimon.commit("10:59:59.999", committed="12:00")
    site.wait(PaimonTable("lake.orders"))
    assert site.tables()["lake.orders"]["watermark"] == "2026-03-01T11:00:00Z"
    paimon.commit("11:59:59.999", committed="12:01")
    assert site.tables()["lake.orders"]["watermark"] == "2026-03-01T12:00:00Z"


def test_a_first_publish_with_the_page_open_is_no_lost_ledger(site, lake, supervisor):
    lake.create("lake.other")
    site.publish(lake, "12:00", "lake.other")
    site.wait(IcebergTable("lake.absent"))
    lake.create(event_time_column=None, window_commits=None)
    lake.append("11:10", committed="11:15")
    site.wait(ORDERS)
    site.ticker.step = 0
    site.list(), site.detail(ORDERS)
    site.ticker.now += 9
    site.list(), site.detail(ORDERS)

    site.publish_table(ORDERS, "12:01", **{"event-time-column": "ts", "window-commits": 1, "store": "ledger"})

    for _ in range(6):
        site.ticker.now += 1
        assert "backup" not in site.tables()["lake.orders"]["remedy"] + site.detail(ORDERS)["remedy"]
    wait_until(
        lambda: site.detail(ORDERS)["watermark"] == "2026-03-01T11:00:00Z", "the publish", interval=0.02
    )


def test_two_connections_to_one_table_make_one_row(site, lake, monkeypatch):
    add_connection(monkeypatch, lake, "read_only")
    other = IcebergTable("lake.orders", conn_id="read_only", catalog_name=lake.conn_id)
    lake.create()
    lake.append("08:30", committed="08:35")
    site.publish(lake, "08:40")
    site.publish(lake, "12:00")
    site.wait(other)
    site.tables()

    (table,) = site.list()["tables"]

    assert (table["state"], [dag["role"] for dag in table["dags"]]) == ("held", ["publishes", "waits"])
    assert [len(site.detail(ref)["waiting_tasks"]) for ref in (ORDERS, other)] == [1, 1]

    site.record(ORDERS, at=to_millis(at("12:04")), state=State.ERROR, reason="the publisher failed")
    assert [(t["reason"], t["watermark"]) for t in site.list()["tables"]] == [
        ("the publisher failed", "2026-03-01T08:00:00Z")
    ]


def test_tables_of_one_name_in_two_catalogs_stay_apart(site, lake, tmp_path, monkeypatch):
    second = Lake(tmp_path / "second", "second")
    add_connection(monkeypatch, second, "second")
    for each in (lake, second):
        each.create()
        site.publish(each, "12:00")
    assert sorted(table["conn_id"] for table in site.list()["tables"]) == ["iceberg_default", "second"]


def test_the_record_stands_in_only_while_it_is_recent(site, monkeypatch):
    extra = {"type": "rest", "uri": f"http://127.0.0.1:{free_port()}", "token": "hunter2hunter2"}
    monkeypatch.setenv("AIRFLOW_CONN_ICEBERG_DEFAULT", json.dumps({"conn_type": "iceberg", "extra": extra}))
    site.record(ORDERS, watermark=to_millis(at("11:00")))
    site.wait(ORDERS)

    table = site.detail(ORDERS)
    assert (table["state"], table["watermark"]) == ("advancing", "2026-03-01T11:00:00Z")
    assert "the API server cannot read the table" in site.html(ORDERS)
    assert not re.search("badge good|Nothing is wrong", site.html(ORDERS))
    assert "hunter2" not in json.dumps(table)

    site.record(ORDERS, at=to_millis(at("09:00")), watermark=to_millis(at("08:00")))
    table = site.detail(ORDERS)
    assert (table["state"], table["watermark"]) == ("unreachable", None)
    assert "last ran at 2026-03-01 09:00 UTC" in table["reason"]


def test_a_record_that_stands_in_releases_no_task_and_turns_nothing_green(site):
    site.record(ORDERS, watermark=to_millis(at("11:00")))
    site.wait(ORDERS, "09:00")
    assert site.detail(ORDERS)["waiting_tasks"][0]["held"]
    assert "may be held" in site.html(ORDERS) and "badge good" not in site.html(ORDERS)


def test_a_table_that_is_not_set_up_is_counted_and_has_its_command(site, lake, supervisor):
    lake.create()
    lake.create("lake.new", event_time_column=None, window_commits=None)
    with DAG("publisher"):
        operator = PublishWatermarkOperator(task_id="publish", namespace="lake")
    operator.execute(context())

    assert list(site.tables(state="not set up")) == ["lake.new"] and "Not set up <b>1<" in site.html()
    detail = site.detail(IcebergTable("lake.new"))
    assert detail["state"] == "not set up"
    assert detail["commands"][0]["text"] == "airflow-watermark onboard lake.new --conn-id iceberg_default"


def test_search_and_filters(site):
    site.record(IcebergTable("lake.orders"), state=State.HELD, reason='source "Shard-3" is silent')
    site.record(IcebergTable("lake.100%_clicks"), dag_id="consumer", task_id="own")

    assert list(site.tables(q=" shard-3  ORDERS")) == ["lake.orders"]
    assert list(site.tables(q="%_")) == ["lake.100%_clicks"]
    assert list(site.tables(state="held")) == ["lake.orders"]
    assert list(site.tables(dag_id="consumer", task_id="own")) == ["lake.100%_clicks"]
    assert "No table matches" in site.html(dag_id="consumer", task_id="other")
    for bad in ({"state": "sad"}, {"sort": "size"}, {"limit": 0}, {"offset": -1}):
        assert site.client.get("/api/tables", params=bad).status_code == 422


def test_an_empty_page_says_how_tables_get_there(site):
    assert "PublishWatermarkOperator" in site.html()


def test_nothing_of_a_forbidden_dag_is_shown_or_read(site, lake, reads):
    lake.create()
    key = str(lake.load().metadata.table_uuid)
    site.record(ORDERS, key=key, at=to_millis(at("09:00")), dag_id="secret_publisher")
    site.wait(ORDERS)
    site.wait(ORDERS, dag_id="secret_consumer")
    site.wait(hidden := IcebergTable("lake.secret"), dag_id="secret_consumer")

    assert site.tables()["lake.orders"]["state"] == "publisher not running"
    assert "secret" not in json.dumps([site.list(), site.detail(ORDERS)]) + site.html() + site.html(ORDERS)
    assert site.list(q="secret")["total_entries"] == 0
    assert site.client.get(f"/api/tables/{ref_id(hidden)}").status_code == 404
    assert "not listed" in site.client.get("/view", params={"table": ref_id(hidden)}).text
    assert set(reads) == {"lake.orders"}


def test_a_record_without_a_dag_needs_permission_for_its_variable(site):
    site.record(ORDERS, dag_id=None)
    assert list(site.tables()) == ["lake.orders"]
    site.viewer = replace(site.viewer, sees_variable=lambda key: False)
    assert not site.tables()


def test_a_request_cannot_name_a_table_or_write(site, lake, reads):
    lake.create()
    for name in ("lake.orders", ref_id(ORDERS)):
        assert site.client.get(f"/api/tables/{name}", params={"conn_id": lake.conn_id}).status_code == 404
    assert site.client.get("/static/%2e%2e/_app.py").status_code == 404
    assert site.client.post("/api/tables").status_code == 405
    assert not reads
