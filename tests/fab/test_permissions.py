"""The page under the FAB auth manager, whose roles can name single Dags."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import requests

from airflow_watermark.model.tables import IcebergTable, ref_id
from demo.airflow_api import AirflowApi
from demo.processes import Daemon, free_port

OPEN, SECRET = (IcebergTable(f"lake.{name}", conn_id="fab_lake") for name in ("open", "secret"))
DAGS = """
from airflow.sdk import DAG
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor

with DAG("secret_publisher"):
    PublishWatermarkOperator(task_id="publish", namespace="lake", iceberg_conn_id="fab_lake")

for dag_id in ("open_consumer", "secret_consumer"):
    with DAG(dag_id):
        IcebergWatermarkSensor(
            task_id="ready", table="lake.open", target_time="2100-01-01T00:00Z",
            iceberg_conn_id="fab_lake", deferrable=True, poke_interval=600,
        )
"""
#: What each user may read.
USERS = {
    "everything": ["DAGs", "DAG Runs", "Task Instances"],
    "one_dag": ["DAG:open_consumer", "DAG Runs", "Task Instances"],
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
def get(airflow):
    """Asks a second API server, with FAB, as one of the users. The ledger knows both tables."""
    lake, now = airflow.add_lake("fab_lake"), datetime.now(UTC)
    airflow.add_dags(DAGS, "secret_publisher", "open_consumer", "secret_consumer")
    for ref in (OPEN, SECRET):
        lake.create(ref.table)
        lake.append(now - timedelta(hours=1), name=ref.table)
    for _ in range(2):
        assert airflow.wait_for_run("secret_publisher", airflow.api.trigger("secret_publisher")) == "success"
        for ref in (OPEN, SECRET):
            lake.append(now - timedelta(hours=2), name=ref.table)
    for dag_id in ("open_consumer", "secret_consumer"):
        airflow.wait_for_task(dag_id, airflow.api.trigger(dag_id), "ready", "deferred")

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    manager = "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager"
    env = {**airflow.env, "AIRFLOW__API__BASE_URL": url, "AIRFLOW__CORE__AUTH_MANAGER": manager}
    for arguments in (["-m", "airflow", "fab-db", "migrate"], ["-c", ADD_USERS, json.dumps(USERS)]):
        subprocess.run([sys.executable, *arguments], env=env, check=True)
    command = [sys.executable, "-m", "airflow", "api-server", "--apps", "core", "--port", str(port)]
    server = Daemon(command, env, airflow.home / "daemons" / "fab-api.log")

    def log_in():
        try:
            return {name: AirflowApi(url, name, name).session for name in USERS}
        except requests.ConnectionError:
            return None

    def is_read():
        tables = ask("everything", "api/tables").json()["tables"]
        return sum(table["late_share"] is not None for table in tables) == 2

    def ask(user, path):
        return sessions[user].get(f"{url}/watermarks/{path}", timeout=120)

    try:
        sessions = airflow.wait(log_in, "the API server with FAB")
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
    }
    assert waiting(get, "one_dag") == {"lake.open": ["open_consumer"]}
    assert waiting(get, "no_tasks") == {"lake.open": []}


def test_what_the_ledger_knows_follows_the_dags(airflow, get):
    def history(user, ref):
        body = get(user, f"api/tables/{ref_id(ref)}").json()
        return not body["history_pending"] and body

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
