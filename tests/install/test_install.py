"""The package as users get it: in a new environment, away from the checkout, with no compiler."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.airflow import PRELOAD, Airflow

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

    def install_from(url):
        run(UV, "venv", "--python", sys.executable, folder)
        # Every dependency must come as a wheel. Only this package may be built, and no compiler would answer.
        binaries = ["--only-binary", ":all:", *["--no-binary", NAME] * url.startswith("git+")]
        run(
            *(UV, "pip", "install", "--system-certs", "--python", folder / "bin" / "python", *binaries),
            *("-c", repository / "constraints.txt", f"{NAME}[sqlite] @ {url}"),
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
