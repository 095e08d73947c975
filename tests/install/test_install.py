"""The package as users get it: in a new environment, away from the checkout, with no compiler."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import sqlalchemy

from airflow_watermark.store.ledger.grants import GRANTS
from airflow_watermark.store.ledger.schema import metadata
from tests.support import one_task_workers
from tests.support.airflow import PRELOAD, Airflow
from tests.support.delta import Delta
from tests.support.lake import Lake

NAME = "airflow-provider-watermark"
UV = Path(sys.executable).with_name("uv")
DAGS = """
from importlib.util import find_spec

from airflow.sdk import DAG, task

import airflow_watermark
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor

with DAG("consumer"):
    @task
    def where():
        return {"package": airflow_watermark.__file__, "openlineage": find_spec("openlineage") is not None}

    IcebergWatermarkSensor(
        task_id="wait", table="lake.orders", target_time="2026-03-01T11:00Z", deferrable=True, poke_interval=1
    )
    where()

with DAG("publisher"):
    PublishWatermarkOperator(task_id="publish", table="lake.orders")
"""
PUBLISH_AND_SENSE = """
import json

import airflow_watermark
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor

sensor = IcebergWatermarkSensor(
    task_id="wait", table="lake.orders", target_time="2026-03-01T11:00Z", timeout=0
)
before = bool(sensor.poke({}))
PublishWatermarkOperator(task_id="publish", table="lake.orders").execute({})
print(json.dumps({"package": airflow_watermark.__file__, "before": before, "after": sensor.execute({})}))
"""
FLEET_DAGS = """
from airflow.sdk import DAG

from airflow_watermark.operators import LateDataOperator, PublishWatermarkOperator
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.tables import DeltaLakeTable, IcebergTable

clicks = DeltaLakeTable({clicks!r})

with DAG("consumer"):
    MultiTableWatermarkSensor(
        task_id="wait",
        tables=[IcebergTable("lake.orders"), clicks],
        target_time="2026-03-01T11:00Z",
        deferrable=True,
        poke_interval=1,
        repair="1d",
    )

with DAG("publisher"):
    PublishWatermarkOperator(task_id="lake", namespace="lake", settings={{"window-commits": 1}})
    PublishWatermarkOperator(task_id="clicks", table=clicks) >> LateDataOperator(task_id="late", table=clicks)
"""
FLEET_SETTINGS = """
tables:
  lake.orders:
    event-time-column: ts
  ./clicks:
    event-time-column: ts
    window-commits: 1
"""

pytestmark = pytest.mark.timeout(1200)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory, pytestconfig):
    """A repository of the tracked files as they are now, so that the checkout's state does not matter."""
    root, copy = pytestconfig.rootpath, tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", cwd=root).split("\0"):
        if (root / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, copy / name)
    # Without the user's own configuration, which may ask for signatures or run hooks.
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (("init",), ("add", "."), ("commit", "-m", "Test")):
        run(*git, *arguments, cwd=copy, env=env)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, as a release is."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--system-certs", "--python", sys.executable, "--out-dir", folder, repository)
    (built,) = folder.glob("*-py3-none-any.whl")
    return built


def test_the_wheel_holds_the_whole_package_and_nothing_else(repository, wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == set(run("git", "ls-files", "airflow_watermark", cwd=repository).splitlines())


@pytest.fixture
def install(repository, tmp_path, monkeypatch):
    """Installs from a URL into a new environment, and returns that environment's `bin`."""
    # `python -m` and `python -c` would otherwise import the checkout.
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    folder = tmp_path / "environment"

    def install_from(url, extras="sqlite", *others):
        run(UV, "venv", "--python", sys.executable, folder)
        # Every dependency must come as a wheel. Only this package may be built, and no compiler would answer.
        binaries = ["--only-binary", ":all:", *["--no-binary", NAME] * url.startswith("git+")]
        run(
            *(UV, "pip", "install", "--system-certs", "--python", folder / "bin" / "python", *binaries),
            *("-c", repository / "constraints.txt", f"{NAME}[{extras}] @ {url}", *others),
            env=os.environ | dict.fromkeys(("CC", "CXX", "RUSTC", "CARGO"), "false"),
        )
        return folder / "bin"

    yield install_from
    shutil.rmtree(folder, ignore_errors=True)


def test_an_install_from_git_publishes_a_watermark_and_releases_a_sensor(install, repository, lake):
    programs = install(f"git+{repository.as_uri()}")
    lake.create(event_time_column=None)
    snapshot_id = lake.append("11:20")
    run(programs / "airflow-watermark", "init", "lake.orders", "--event-time-column", "ts")

    seen = json.loads(run(programs / "python", "-c", PUBLISH_AND_SENSE).splitlines()[-1])

    assert Path(seen["package"]).is_relative_to(programs.parent)
    assert not seen["before"]
    assert (seen["after"]["watermark"], seen["after"]["snapshot_id"]) == ("2026-03-01T11:00:00Z", snapshot_id)


def test_the_wheel_publishes_a_watermark_and_wakes_a_deferred_sensor(install, wheel, tmp_path):
    programs = install(wheel.as_uri())
    with Airflow(tmp_path / "airflow", python=programs / "python", preload=PRELOAD) as airflow:
        lake = airflow.add_lake("iceberg_default")
        lake.create()
        snapshot_id = lake.append("11:20")

        airflow.add_dags(DAGS, "consumer", "publisher")
        run_id = airflow.api.trigger("consumer")
        airflow.wait_for_task("consumer", run_id, "wait", "deferred")
        assert airflow.wait_for_run("publisher", airflow.api.trigger("publisher")) == "success"
        assert airflow.wait_for_run("consumer", run_id) == "success"

        assert airflow.api.xcom("consumer", run_id, "wait")["snapshot_id"] == snapshot_id
        where = airflow.api.xcom("consumer", run_id, "where")
        assert Path(where["package"]).is_relative_to(programs.parent)
        assert not where["openlineage"]  # So none of the above needed it.
        assert "watermark" in json.dumps(airflow.api.items("plugins", "plugins")).lower()


class SeveralMachines(Airflow):
    """Each daemon, each task and each command has a home of its own. Only logs and Dags are shared."""

    def __init__(self, home, programs, database_url):
        home.mkdir()
        shutil.copy(one_task_workers.__file__, home)
        env = {
            "PYTHONPATH": str(home),
            "AIRFLOW__CORE__EXECUTOR": "one_task_workers.OneTaskWorkers",
            "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(home / "logs"),
        }
        super().__init__(home, python=programs / "python", database_url=database_url, env=env)
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self._programs, self.own_env = programs, {}

    def _spawn(self, name, *arguments):
        shared = self.env
        self.env = self._on_machine(name)
        try:
            return super()._spawn(name, *arguments)
        finally:
            self.env = shared

    def command(self, *words):
        return json.loads(
            run(self._programs / "airflow-watermark", *words, "--json", env=self._on_machine("admin"))
        )

    def _on_machine(self, name):
        (home := self.home / "machines" / name).mkdir(parents=True, exist_ok=True)
        return {**self.env, "AIRFLOW_HOME": str(home), **self.own_env.get(name, {})}


def test_the_deployment_page_on_several_machines(install, wheel, postgres, tmp_path):
    programs = install(wheel.as_uri(), "delta,postgres", "asyncpg")
    lake, clicks = Lake(tmp_path / "lake", uri=postgres.create_database()), Delta(tmp_path / "clicks")
    for name in ("lake.orders", "lake.new"):
        lake.create(name, event_time_column=None, window_commits=None)
    lake.append("11:20")
    clicks.append("11:20")
    (settings := tmp_path / "watermarks.yaml").write_text(FLEET_SETTINGS)
    ledger = sqlalchemy.create_engine(postgres.create_database(), poolclass=sqlalchemy.NullPool)

    def execute(sql, role=None):
        url = ledger.url.set(username=role) if role else ledger.url
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
            result = connection.exec_driver_sql(sql)
            return result.scalars().all() if result.returns_rows else None

    def uri(role):
        return str(ledger.url.set(drivername="postgres", username=f"watermark_{role}"))

    before, after = GRANTS.split("\n\n")
    execute(
        "".join(f"CREATE ROLE watermark_{role} LOGIN;" for role in ("publisher", "sensor", "reader")) + before
    )
    airflow = SeveralMachines(tmp_path / "airflow", programs, postgres.create_database())
    airflow.own_env["triggerer"] = {"AIRFLOW_CONN_WATERMARK_LEDGER": uri("sensor")}
    with airflow:
        airflow.add_dag_file("fleet.py", FLEET_DAGS.format(clicks=clicks.path))
        airflow.add_connection("iceberg_default", "iceberg", {"type": "sql", **lake.options})
        airflow.cli("connections", "add", "watermark_ledger", "--conn-uri", uri("publisher"))
        assert [each["applied"] for each in airflow.command("apply", settings, "--yes")] == [True, True]
        execute(after)

        airflow.wait_for_dags("consumer", "publisher")
        waiting = airflow.api.trigger("consumer")
        airflow.wait_for_task("consumer", waiting, "wait", "deferred")
        published = airflow.api.trigger("publisher")
        for task in ("lake", "clicks", "late"):
            airflow.wait_for_task("publisher", published, task, "success")
        airflow.wait_for_task("consumer", waiting, "wait", "success")

        states = {each["table"]: each["state"] for each in airflow.api.xcom("publisher", published, "lake")}
        assert states == {"lake.orders": "advancing", "lake.new": "not set up"}
        ready = "SELECT table_name FROM watermark_current WHERE watermark = '2026-03-01 11:00+00'"
        assert set(execute(ready, "watermark_reader")) == {"lake.orders", clicks.path}
        assert execute("SELECT dag_id FROM watermark_receipts") == ["consumer"] * 2
        homes = [line for line in airflow.daemon_log("scheduler").splitlines() if "worker's home had" in line]
        assert len(homes) >= 4
        assert "watermarks.db" not in str([homes, *airflow.home.rglob("*.db")])

        removed = airflow.command("offboard", "lake.orders", "lake.new", clicks.path, "--yes")
        assert any(".late." in key for key in removed[-1]["variables"])
        [variable] = airflow.api.items("variables", "variables")
        assert (variable["key"], json.loads(variable["value"])["homes"]) == ("airflow_watermark.ledger", [])
        assert [name for name in metadata.tables if execute(f"SELECT 1 FROM {name}")] == ["watermark_ledger"]
        assert lake.load().properties == {}
