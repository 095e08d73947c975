"""The Watermarks page in a real Airflow and a real browser."""

import re
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect

from airflow_watermark.model.tables import IcebergTable, ref_id, ref_to_dict
from airflow_watermark.store.ledger.location import open_ledger
from demo.airflow_api import AirflowApi
from demo.processes import Daemon, free_port
from tests.support.browser import log_in
from tests.support.engine import publish

ORDERS, SECRET = (IcebergTable(f"lake.{name}", conn_id="page_lake") for name in ("orders", "secret"))
STALLED = '<b id="injected">shard-3</b>'
DAGS = """
from airflow.sdk import DAG
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.tables import IcebergTable

with DAG("page_publisher"):
    PublishWatermarkOperator(task_id="publish", namespace="lake", iceberg_conn_id="page_lake")

with DAG("page_consumer"):
    IcebergWatermarkSensor(
        task_id="ready", table="lake.{{ 'orders' }}", target_time="{{ logical_date }}",
        iceberg_conn_id="page_lake", deferrable=True, poke_interval=600,
    )

with DAG("page_secret"):
    IcebergWatermarkSensor(
        task_id="poke", table="lake.{{ 'secret' }}", target_time="{{ logical_date }}",
        iceberg_conn_id="page_lake", poke_interval=600,
    )

with DAG("page_secret_unrun"):
    tables = [IcebergTable(name, conn_id="page_lake") for name in ("lake.orders", "lake.unrun")]
    MultiTableWatermarkSensor(task_id="ready", tables=tables)
"""
WATCHER = """
from airflow.sdk import DAG, BaseOperator
from airflow_watermark.assets import watermark_asset
from airflow_watermark.tables import IcebergTable

with DAG("page_watcher", schedule=watermark_asset(IcebergTable("lake.watched", conn_id="page_lake"))):
    BaseOperator(task_id="refresh")
"""


@pytest.fixture(scope="module")
def restricted_url(airflow, pytestconfig):
    """A second API server on the same database, under a path prefix and with Dag-level permissions."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/team/airflow"
    env = {
        **airflow.env,
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.support.restricted_auth.RestrictedAuthManager",
        "PYTHONPATH": f"{pytestconfig.rootpath}:{airflow.env.get('PYTHONPATH', '')}",
    }
    command = [sys.executable, "-m", "airflow", "api-server", "--apps", "core", "--port", str(port)]
    server = Daemon(command, env, airflow.home / "daemons" / "restricted-api.log")
    yield url
    server.kill()


@pytest.fixture(scope="module")
def scene(airflow, restricted_url):
    """One source of `lake.orders` stalled three hours ago, and a deferred task waits for the last hour."""
    lake, now = airflow.add_lake("page_lake"), datetime.now(UTC)
    hour, stall = now.replace(minute=0, second=0, microsecond=0), now - timedelta(hours=3)
    lake.create(source_column="shard")
    lake.append((STALLED, stall), ("shard-1", stall), committed=stall.isoformat())
    publish(lake.catalog, ORDERS.table, ledger=open_ledger(airflow.home / "watermarks.db"))
    lake.append(now, shard="shard-1")
    airflow.add_dags(DAGS, "page_publisher", "page_consumer", "page_secret")
    runs = {name: airflow.api.trigger(f"page_{name}", hour) for name in ("publisher", "consumer", "secret")}
    assert airflow.wait_for_run("page_publisher", runs["publisher"]) == "success"
    airflow.wait_for_task("page_consumer", runs["consumer"], "ready", "deferred")
    airflow.wait_for_log("page_secret", runs["secret"], "poke", "Waiting for")
    airflow.wait(lambda: get(restricted_url, "api/tables") is not None, "the second API server")
    airflow.wait(lambda: tables(airflow, airflow.api).keys() >= {"lake.secret"}, "the poking sensor's table")
    yield SimpleNamespace(lake=lake, hour=hour, runs=runs)
    for name in ("consumer", "secret"):
        airflow.api.request("PATCH", f"dags/page_{name}/dagRuns/{runs[name]}", json={"state": "failed"})


def get(url, path, token=None):
    with requests.Session() as session:
        session.trust_env = False
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            return session.get(f"{url}/watermarks/{path}", headers=headers, timeout=120)
        except requests.ConnectionError:
            return None


def tables(airflow, api):
    """This module's tables by name, once each has been read."""

    def read():
        found = get(api.url, "api/tables?q=page_", api.token).json()["tables"]
        # A server's first read imports pyiceberg, and shows as unreachable while that takes too long.
        unread = any(table["state"] in (None, "unreachable") for table in found)
        return not unread and {table["table"]: table for table in found}

    return airflow.wait(read, "the tables to be read")


def waiting(table):
    return [(task["dag_id"], task["state"]) for task in table["waiting_tasks"]]


def test_anonymous_requests_are_refused(airflow, scene):
    orders = ref_id(ORDERS)
    # With a search, as other modules' tables can fill the first page.
    for path in ("api/tables?q=page_", f"api/tables/{orders}", "view?q=page_", f"view?table={orders}"):
        refused = get(airflow.url, path)
        assert (refused.status_code, refused.json()) == (401, {"detail": "Not authenticated"})
        assert get(airflow.url, path, "not-a-token").status_code == 403
        assert "lake.orders" in get(airflow.url, path, airflow.api.token).text
    assert "lake." not in get(airflow.url, f"?table={orders}").text


def test_tables_are_found_with_no_registration(airflow, scene):
    found = tables(airflow, airflow.api)

    assert {name: (table["state"], waiting(table)) for name, table in found.items()} == {
        "lake.secret": ("missing", [("page_secret", "running")]),
        "lake.unrun": ("missing", []),
        "lake.orders": ("held", [("page_consumer", "deferred")]),
    }
    assert [(dag["role"], dag["dag_id"]) for dag in found["lake.orders"]["dags"]] == [
        ("publishes", "page_publisher"),
        ("waits", "page_consumer"),
        ("waits", "page_secret_unrun"),
    ]
    for name, task, query in [
        ("secret", "poke", f"table={ref_id(SECRET)}"),
        ("publisher", "publish", "dag_id=page_publisher&task_id=publish"),
    ]:
        links = airflow.api.request(
            "GET", f"dags/page_{name}/dagRuns/{scene.runs[name]}/taskInstances/{task}/links"
        )
        assert links["extra_links"] == {"Watermark": f"plugin/watermarks?{query}"}


def test_a_watched_table_comes_and_goes_with_its_dag(airflow, scene):
    airflow.add_dags(WATCHER, "page_watcher")
    token = airflow.api.request("GET", "dags/page_watcher")["file_token"]

    def watched_after_parsing(expected):
        # Airflow adds and removes a watcher's trigger only when it parses the Dag.
        airflow.api.request("PUT", f"parseDagFile/{token}")
        airflow.wait(lambda: ("lake.watched" in tables(airflow, airflow.api)) == expected, "the watcher")

    watched_after_parsing(True)
    dags = tables(airflow, airflow.api)["lake.watched"]["dags"]
    airflow.api.pause("page_watcher")
    watched_after_parsing(False)
    assert dags == [{"role": "watches", "dag_id": "page_watcher", "task_id": None}]


def test_dag_level_permissions(airflow, scene, restricted_url):
    viewer, user, op = (AirflowApi(restricted_url, n, airflow.passwords[n]) for n in ("viewer", "user", "op"))

    found = tables(airflow, viewer)
    assert {name: waiting(table) for name, table in found.items()} == {
        "lake.orders": [("page_consumer", "deferred")]
    }
    for path in ("api/tables?q=page_", "view?q=page_", f"view?table={ref_id(ORDERS)}"):
        assert "secret" not in get(restricted_url, path, viewer.token).text
    assert get(restricted_url, f"api/tables/{ref_id(SECRET)}", viewer.token).status_code == 404

    assert [waiting(table) for table in tables(airflow, user).values()] == [[], [], []]
    assert get(restricted_url, "api/tables", op.token).status_code == 403


def test_an_edited_xcom_cannot_name_another_connection(airflow, scene):
    named = [
        SECRET,
        IcebergTable("lake.also", conn_id="page_lake"),
        IcebergTable("lake.x", conn_id="page_other"),
    ]
    path = f"dags/page_secret/dagRuns/{scene.runs['secret']}/taskInstances/poke/xcomEntries/watermark_waiting"

    def edit(refs):
        airflow.api.request("PATCH", path, json={"value": {"tables": [ref_to_dict(ref) for ref in refs]}})

    edit(named)
    try:
        found = airflow.wait(lambda: "lake.also" in (t := tables(airflow, airflow.api)) and t, "the edit")
        assert "lake.x" not in found
    finally:
        edit([SECRET])


def test_from_a_deferred_task_to_the_reason_and_on_to_an_advance(airflow, scene, restricted_url, browser):
    """Under the path prefix. It is last, as it moves the watermark."""
    task = f"{restricted_url}/dags/page_consumer/runs/{scene.runs['consumer']}/tasks/ready"
    page = log_in(browser, restricted_url, "admin", airflow.passwords["admin"], then=f"{task}/details")
    frame, requested = page.frame_locator("iframe"), []
    page.on("request", lambda request: request.frame.parent_frame and requested.append(request.url))

    link = page.get_by_role("link", name="Watermark", exact=True)
    link.evaluate("link => link.target = '_self'")  # Airflow 3.1 would open another tab.
    link.click()

    expect(frame.get_by_role("heading", name="lake.orders")).to_be_visible()
    expect(frame.locator("#reason")).to_contain_text(re.compile("shard-3</b>. has sent nothing since"))
    expect(frame.locator("#remedy")).to_contain_text("Check the writer, source or setting")
    expect(frame.locator(".laggard bdi")).to_have_text(STALLED)
    expect(frame.locator("#injected")).to_have_count(0)
    expect(frame.locator(".mark.commit")).to_have_count(2)

    page.emulate_media(color_scheme="dark")
    expect(frame.locator("html")).to_have_attribute("data-theme", "dark")

    scene.lake.append(scene.hour, shard=STALLED)
    publish(scene.lake.catalog, ORDERS.table)
    expect(frame.locator("#watermark")).to_have_text(f"{scene.hour:%F %R} UTC")
    expect(frame.locator("#waiting")).to_contain_text("Reached on this table")

    frame.locator("#waiting a").click()
    expect(page).to_have_url(task)
    expect(page.locator("iframe")).to_have_count(0)

    page.get_by_role("link", name="Watermarks").click()
    frame.get_by_role("searchbox").fill("page_lake unrun missing")
    expect(frame.locator("td.name a")).to_have_text(["lake.unrun"])
    assert requested and all(url.startswith(f"{restricted_url}/watermarks/") for url in requested)

    page.route("**/watermarks/view*", lambda route: route.abort())
    expect(frame.get_by_role("alert")).to_contain_text("The API server does not answer")
    expect(frame.locator("td.name a")).to_have_text(["lake.unrun"])
