"""The page as an on-call engineer uses it, inside Airflow's own frame."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import combinations
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from airflow_watermark.store.ledger.location import open_ledger
from tests.support.browser import log_in
from tests.support.engine import publish
from tests.support.iceberg import roll_back
from tests.support.paimon import Paimon

CHANGED = ("rolled", "dropped", "paused", "recreated")
LONG_NAME = "a-long-name-" * 25
TOKYO = ZoneInfo("Asia/Tokyo")
DAGS = """
from airflow.sdk import DAG
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor

with DAG("browse_publisher"):
    PublishWatermarkOperator(task_id="publish", namespace="lake", iceberg_conn_id="browse_lake")

with DAG("browse_tag"):
    PaimonWatermarkSensor(
        task_id="ready", table="lake.tagged", target_time="{{ logical_date }}", wait_for_tag=True,
        paimon_conn_id="browse_paimon", deferrable=True, poke_interval=600,
    )

with DAG("browse_unrun"):
    PaimonWatermarkSensor(
        task_id="ended", table="lake.ended", paimon_conn_id="browse_paimon", release_on_end_of_input=True
    )
    for n in range(55):
        IcebergWatermarkSensor(task_id=f"t{n}", table=f"many.t{n:02}", iceberg_conn_id="browse_lake")
"""


@pytest.fixture(scope="module")
def scene(airflow):
    """Each table has a fresh record from one run of the publisher, and some have changed since."""
    lake, now = airflow.add_lake("browse_lake"), datetime.now(UTC)
    hour, stall = now.replace(minute=0, second=0, microsecond=0), now - timedelta(hours=3)
    first = {}
    for name in (*CHANGED, "fine", "expired"):
        lake.create(f"lake.{name}")
        first[name] = lake.append(stall, name=f"lake.{name}")
        lake.append(now, name=f"lake.{name}")
    lake.create("lake.silent", source_column="shard")
    lake.append((LONG_NAME, stall), ("eu", stall), name="lake.silent", committed=stall.isoformat())
    lake.append(now, name="lake.silent", shard="eu")
    lake.create("lake.tokyo", granularity="1d", timezone="Asia/Tokyo")
    lake.append(now, name="lake.tokyo")
    paimon = Paimon(airflow.home / "lakes" / "browse_paimon", "browse_paimon")
    airflow.add_connection(paimon.conn_id, "paimon", paimon.options)
    paimon.create("lake.tagged", {"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"})
    paimon.commit(now.isoformat(), "lake.tagged", committed=now.isoformat())
    paimon.commit(2**63 - 1, "lake.ended", committed=now.isoformat())

    airflow.add_dags(DAGS, "browse_publisher", "browse_tag")
    runs = {name: airflow.api.trigger(f"browse_{name}", hour) for name in ("publisher", "tag")}
    assert airflow.wait_for_run("browse_publisher", runs["publisher"]) == "success"
    airflow.wait_for_task("browse_tag", runs["tag"], "ready", "deferred")

    roll_back(lake, first["rolled"], "lake.rolled")
    lake.set("lake.paused", paused="true")
    for name in ("dropped", "recreated"):
        lake.catalog.drop_table(f"lake.{name}")
    lake.create("lake.recreated")
    late_day = now.astimezone(TOKYO).replace(hour=3) - timedelta(days=2)
    lake.append(late_day, name="lake.tokyo")
    lake.append(datetime(1970, 1, 1, tzinfo=UTC), name="lake.silent", shard="eu")
    for name in ("lake.tokyo", "lake.silent"):
        publish(lake.catalog, name, ledger=open_ledger(airflow.home / "watermarks.db"))
    for time in (hour - timedelta(hours=2), now):
        lake.append(time, name="lake.expired")
    lake.expire("lake.expired")
    yield SimpleNamespace(lake=lake, hour=hour, late_day=late_day)
    airflow.api.request("PATCH", f"dags/browse_tag/dagRuns/{runs['tag']}", json={"state": "failed"})


class Tab:
    def __init__(self, airflow, browser):
        self.url = f"{airflow.url}/plugin/watermarks"
        self.page = log_in(browser, airflow.url, "admin", airflow.passwords["admin"], then=airflow.url)
        self.frame = self.page.frame_locator("iframe")
        self.find = self.frame.locator
        self.names = self.find("td.name a")

    def overview(self, words="", width=1300):
        self.page.set_viewport_size({"width": 1300, "height": 900})
        self.page.get_by_role("link", name="Watermarks").click()
        expect(self.frame.get_by_role("searchbox")).to_have_value("")
        self.page.set_viewport_size({"width": width, "height": 900})
        if words:
            self.frame.get_by_role("searchbox").fill(words)
            expect(self.page).to_have_url(re.compile(r"\?q="))

    def open(self, name, width=1300):
        self.overview(f"browse_ lake.{name}", width)
        expect(self.names).to_have_text([f"lake.{name}"])
        self.click(f"lake.{name}")
        expect(self.frame.get_by_role("heading", name=f"lake.{name}")).to_be_visible()

    def click(self, name):
        self.frame.get_by_role("link", name=re.compile(f"^\\W*{name}")).click()

    def row(self, name):
        return self.find("tbody tr", has_text=f"lake.{name}")

    def boxes(self, selector):
        return [each.bounding_box() for each in self.find(selector).all() if each.is_visible()]


@pytest.fixture(scope="module")
def tab(airflow, scene, browser):
    return Tab(airflow, browser)


def overlap(a, b):
    return all(
        a[at] < b[at] + b[size] and b[at] < a[at] + a[size] for at, size in [("x", "width"), ("y", "height")]
    )


def test_a_record_says_how_old_it_is_and_an_opened_table_is_read(tab):
    tab.overview("browse_ lake.")
    for name in CHANGED:
        expect(tab.row(name).locator(".age")).to_contain_text("As of the last publish")
    expect(tab.row("tagged").locator(".age")).to_have_text(re.compile("Read .* ago"))
    for name, state in {
        "rolled": "Rolled back",
        "dropped": "Missing",
        "paused": "Paused",
        "recreated": "Publisher not running",
        "silent": "Held",
        "tagged": "Held",
        "ended": "Idle",
        "fine": "Advancing",
    }.items():
        tab.open(name)
        expect(tab.find(".summary .badge")).to_have_text(state)


def test_a_task_that_waits_for_a_tag_is_held(tab):
    tab.open("tagged")
    expect(tab.find("#reason")).to_contain_text("tag")
    expect(tab.find(".figures div", has_text="Tasks held").locator("dd")).to_have_text("1")
    expect(tab.find("#remedy")).not_to_contain_text("Nothing is wrong")


def test_a_late_row_is_not_forgotten_when_its_snapshot_expires(tab, scene):
    tab.open("expired")
    line = tab.find(
        "#partitions tr", has=tab.page.get_by_role("link", name=f"{scene.hour - timedelta(hours=2):%F %R}")
    )
    expect(line.locator("[data-label=Late]")).to_have_text(re.compile("1|Unknown"))


def test_back_and_forward_retrace_each_step(tab):
    tab.overview("browse_ many.")
    steps = [
        ("Missing", tab.find(".chip[aria-current]"), "Missing"),
        ("Table", tab.names.first, "many.t00"),
        ("Next", tab.names.first, "many.t50"),
        ("many.t54", tab.find("main h1"), "many.t54"),
    ]
    for link, element, text in steps:
        tab.click(link)
        expect(element).to_contain_text(text)
    for _, element, text in [*steps[-2::-1], (None, tab.find(".chip[aria-current]"), "All")]:
        tab.page.go_back()
        expect(element).to_contain_text(text)
    tab.page.go_forward()
    expect(tab.find(".chip[aria-current]")).to_contain_text("Missing")


def test_the_view_survives_a_reload_and_the_breadcrumb_but_not_the_navigations_entry(tab):
    query = "?q=many.t&state=missing&sort=-table&page=2"
    last_page = [f"many.t{n:02}" for n in range(4, -1, -1)]
    tab.page.goto(tab.url + query)
    expect(tab.names).to_have_text(last_page)

    tab.click("many.t00")
    tab.page.reload()
    expect(tab.find("main h1")).to_have_text("many.t00")
    tab.click("Watermarks")
    expect(tab.names).to_have_text(last_page)
    expect(tab.frame.get_by_role("searchbox")).to_have_value("many.t")
    assert tab.page.url.endswith(query)

    tab.page.go_back()
    expect(tab.find("main h1")).to_have_text("many.t00")
    tab.page.go_back()
    expect(tab.names).to_have_text(last_page)

    tab.frame.get_by_role("searchbox").fill("nothing-has-this-name")
    expect(tab.find(".chip[aria-current]")).to_have_text("Missing 0")
    tab.overview()
    expect(tab.find(".chip[aria-current]")).to_contain_text("All")


def test_a_late_day_is_named_in_the_tables_zone(tab, scene):
    tab.open("tokyo")
    expect(tab.find("#late")).to_have_text(f"Late rows in 30 days: {scene.late_day:%F} (1)")


@pytest.mark.parametrize("width", [420, 700])
def test_a_narrow_window_hides_and_overprints_nothing(tab, width):
    tab.overview("browse_ lake.silent", width)
    expect(tab.names).to_have_text(["lake.silent"])
    assert all(box["x"] + box["width"] <= width for box in tab.boxes("th, td"))

    tab.click("lake.silent")
    expect(tab.find("#sources bdi")).to_have_count(2)
    expect(tab.find(".chart .cut")).to_have_count(1)
    labels = tab.boxes(".chart text")
    assert min(box["height"] for box in labels) >= 11
    assert not any(overlap(*pair) for pair in combinations(labels, 2))
    assert tab.find("#sources .scroll").evaluate("list => list.scrollHeight <= list.clientHeight")


def test_updates_go_on_under_a_selection_and_agree_with_status(tab, airflow):
    """It is last, as it pauses the publisher."""
    tab.open("silent")
    tab.find("#sources bdi", has_text="eu").dblclick()

    airflow.api.pause("browse_publisher")
    names = [f"lake.{name}" for name in (*CHANGED, "fine", "silent")]
    command = [sys.executable, "-m", "airflow_watermark.cli", "status", "--conn-id", "browse_lake", "--json"]
    printed = subprocess.run([*command, *names], env=airflow.env, capture_output=True, check=False).stdout

    expect(tab.find("#reason")).to_contain_text("Dag 'browse_publisher' is paused")
    assert tab.find("body").evaluate("() => getSelection().toString().trim()") == "eu"
    for entry in json.loads(printed):
        tab.open(entry["table"].removeprefix("lake."))
        expect(tab.find(".summary .badge")).to_have_text(entry["state"], ignore_case=True)
        expect(tab.find("#reason")).to_contain_text(entry["reason"], ignore_case=True)
