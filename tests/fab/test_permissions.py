"""The page under the FAB auth manager, whose roles can name single Dags. The ledger is PostgreSQL."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import requests
from playwright.sync_api import expect
from sqlalchemy import make_url

from airflow_watermark.model.tables import IcebergTable, ref_id
from demo.airflow_api import AirflowApi
from demo.processes import Daemon, free_port
from tests.support.browser import chromium, log_in

OPEN, SECRET, HOURLY, REPORT = (
    IcebergTable(f"lake.{name}", conn_id="fab_lake") for name in ("open", "secret", "hourly", "report")
)
START = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=3)
END = START + timedelta(hours=1)
PARTITION = f"partition={START:%FT%RZ}"
DAGS = """
from airflow.sdk import DAG
from airflow_watermark.operators import DeclareWatermarkOperator, PublishWatermarkOperator, RepairOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor

with DAG("secret_publisher"):
    PublishWatermarkOperator(task_id="publish", namespace="lake", iceberg_conn_id="fab_lake")

for dag_id in ("open_consumer", "secret_consumer"):
    with DAG(dag_id):
        IcebergWatermarkSensor(
            task_id="ready", table="lake.open", target_time="2100-01-01T00:00Z",
            iceberg_conn_id="fab_lake", deferrable=True, poke_interval=600,
        )

for dag_id, source, output in [("secret_rollup", "secret", "hourly"), ("open_report", "hourly", "report")]:
    with DAG(dag_id):
        IcebergWatermarkSensor(
            task_id="ready", table=f"lake.{source}", target_time="END", iceberg_conn_id="fab_lake",
            deferrable=True, poke_interval=1, repair="1d",
        ) >> DeclareWatermarkOperator(
            task_id="declare", table=f"lake.{output}", start="START", through="END",
            iceberg_conn_id="fab_lake"
        )

with DAG("secret_repair"):
    RepairOperator(task_id="repair", settle="0")
"""
#: What each user may read.
USERS = {
    "everything": ["DAGs", "DAG Runs", "Task Instances"],
    "one_dag": ["DAG:open_consumer", "DAG Runs", "Task Instances"],
    "report": ["DAG:open_report", "DAG Runs", "Task Instances"],
    "no_tasks": ["DAG:open_consumer"],
    "no_dag": ["Plugins", "Variables"],
}
ADD_USERS = """
import json, sys
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

with get_application_builder() as builder:
    for name, resources in json.loads(sys.argv[1]).items():
        role = builder.sm.add_role(name)
        for resource in resources:
            builder.sm.add_permission_to_role(role, builder.sm.create_permission("can_read", resource))
        builder.sm.add_user(name, name, name, f"{name}@example.org", role, password=name)
"""


@pytest.fixture(scope="module")
def runs(airflow, postgres):
    """Two deferred sensors have built an hour and a report from it. Then a row came late for that hour."""
    url = make_url(postgres.create_database())
    address = {"host": url.host, "port": url.port, "login": url.username, "schema": url.database}
    airflow.add_connection("watermark_ledger", "postgres", {}, **address)
    lake, source = (
        airflow.add_lake("fab_lake"),
        DAGS.replace("START", START.isoformat()).replace("END", END.isoformat()),
    )
    waiting = ("open_consumer", "secret_consumer", "secret_rollup", "open_report")
    airflow.add_dags(source, "secret_publisher", "secret_repair", *waiting)

    def publish(*times):
        for ref in (OPEN, SECRET):
            for time in times:
                lake.append(time, name=ref.table)
        assert airflow.wait_for_run("secret_publisher", airflow.api.trigger("secret_publisher")) == "success"

    for ref in (OPEN, SECRET):
        lake.create(ref.table)
    for ref in (HOURLY, REPORT):
        lake.create(ref.table, event_time_column=None, window_commits=None, mode="declared")
        lake.append(START, name=ref.table)
    runs = {dag_id: airflow.api.trigger(dag_id) for dag_id in waiting}
    for dag_id, run_id in runs.items():
        airflow.wait_for_task(dag_id, run_id, "ready", "deferred")
    publish(START, END)
    assert airflow.wait_for_run("open_report", runs["open_report"]) == "success"
    publish(START)
    return runs


@pytest.fixture(scope="module")
def get(airflow, runs):
    """Asks a second API server, with FAB, as one of the users."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    manager = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
    env = {**airflow.env, "AIRFLOW__API__BASE_URL": url, "AIRFLOW__CORE__AUTH_MANAGER": manager}
    for arguments in (["-m", "airflow", "fab-db", "migrate"], ["-c", ADD_USERS, json.dumps(USERS)]):
        subprocess.run([sys.executable, *arguments], env=env, check=True)
    command = [sys.executable, "-m", "airflow", "api-server", "--apps", "core", "--port", str(port)]
    server = Daemon(command, env, airflow.home / "daemons" / "fab-api.log")

    def open_sessions():
        try:
            return {name: AirflowApi(url, name, name).session for name in USERS}
        except requests.ConnectionError:
            return None

    def is_read():
        tables = ask("everything", "api/tables").json()["tables"]
        return sum(table["late_share"] is not None for table in tables) == 2

    def ask(user, path):
        def answered():
            answer = sessions[user].get(f"{url}/watermarks/{path}", timeout=120)
            is_pending = answer.status_code == 503 or re.search('data-pending|_pending":true', answer.text)
            return not is_pending and [answer]

        return airflow.wait(answered, path)[0]

    try:
        sessions = airflow.wait(open_sessions, "the API server with FAB")
        airflow.wait(is_read, "the tables and the ledger to be read")
        yield ask
    finally:
        server.kill()


def waiting(get, user):
    tables = get(user, "api/tables").json()["tables"]
    return {table["table"]: [task["dag_id"] for task in table["waiting_tasks"]] for table in tables}


def test_each_user_sees_the_tables_and_tasks_of_their_dags(get):
    assert waiting(get, "everything") == {
        "lake.open": ["open_consumer", "secret_consumer"],
        "lake.secret": [],
        "lake.hourly": [],
        "lake.report": [],
    }
    assert waiting(get, "one_dag") == {"lake.open": ["open_consumer"]}
    assert waiting(get, "no_tasks") == {"lake.open": []}
    assert "Hidden from you" in get("no_tasks", "view").text


def test_what_the_ledger_knows_follows_the_dags(airflow, get):
    def history(user, ref):
        body = get(user, f"api/tables/{ref_id(ref)}").json()
        return body["days"] and body

    for user, ref in [("everything", SECRET), ("one_dag", OPEN)]:
        found = airflow.wait(lambda user=user, ref=ref: history(user, ref), "the table's history")
        assert sum(day["late_rows"] for day in found["days"]) == 1

    for path in (
        "api/tables",
        "view",
        "view?sort=-goal",
        f"api/tables/{ref_id(OPEN)}",
        f"view?table={ref_id(OPEN)}",
    ):
        assert "secret" in get("everything", path).text
        answer = get("one_dag", path)
        assert "lake.open" in answer.text and "secret" not in answer.text
    for path in (f"api/tables/{ref_id(SECRET)}", f"view?table={ref_id(SECRET)}"):
        assert get("one_dag", path).status_code == 404


def test_a_user_with_no_dag_is_shown_nothing(get):
    for path in ("api/tables", "view", f"api/tables/{ref_id(OPEN)}"):
        assert get("no_dag", path).status_code == 403


def test_lineage_names_no_table_dag_or_run_that_the_user_may_not_see(get, runs):
    def inputs(user):
        found = get(user, f"api/tables/{ref_id(REPORT)}?{PARTITION}").json()["inputs"]
        return [(line["table"], line["state"], line["dag_id"]) for line in found]

    assert inputs("everything") == [
        ("lake.hourly", "stale", "open_report"),
        ("lake.secret", "changed", "secret_rollup"),
    ]
    assert inputs("report") == [("lake.hourly", "stale", "open_report"), (None, "changed", None)]
    for ref in (HOURLY, REPORT):
        for path in (f"api/tables/{ref_id(ref)}?{PARTITION}", f"view?table={ref_id(ref)}&{PARTITION}"):
            assert "lake.secret" in get("everything", path).text
            text = get("report", path).text
            assert ref.table in text and "secret" not in text and runs["secret_rollup"] not in text


def test_from_a_stale_report_to_its_late_row_and_through_its_repair(airflow, runs, get):
    """It is last, as it repairs the report."""
    with chromium() as browser:
        page = log_in(browser, airflow.url, "admin", airflow.passwords["admin"], then=airflow.url)
        page.get_by_role("link", name="Watermarks").click()
        find = page.frame_locator("iframe").locator
        find("#flag-stale").click()
        expect(find("td.name a")).to_have_text(["lake.hourly", "lake.report"])
        find("tr", has_text="lake.report").get_by_role("link", name="1 stale").click()
        find("#partitions tbody a").click()
        expect(find("#inputs li")).to_have_text(
            [
                re.compile("stale.*lake.hourly.*open_report.*repair of this run is due", re.DOTALL),
                re.compile("changed.*lake.secret.*secret_rollup.*has 1 late or changed", re.DOTALL),
            ]
        )
        find("#inputs").get_by_role("link", name="lake.secret").click()
        expect(find("#readers .tag")).to_have_text("changed")

        for dag_id in ("secret_rollup", "open_report"):
            assert airflow.wait_for_run("secret_repair", airflow.api.trigger("secret_repair")) == "success"
            assert airflow.wait_for_run(dag_id, runs[dag_id]) == "success"

        expect(find("#readers li")).to_have_text(re.compile("unchanged.*at snapshot.*Repair 1", re.DOTALL))
        expect(find("#history")).to_contain_text("secret_repair")
        find("#readers a").click()
        expect(page).to_have_url(f"{airflow.url}/dags/secret_rollup/runs/{runs['secret_rollup']}/tasks/ready")

    path = f"api/tables/{ref_id(HOURLY)}?{PARTITION}"
    airflow.wait(lambda: "secret_repair" in get("everything", path).text, "the repair in the history")
    answer = get("report", path)
    assert [event["dag_id"] for event in answer.json()["events"] if event["run_id"]] == ["open_report"]
    assert answer.json()["partition"]["state"] == "ready" and "secret" not in answer.text
