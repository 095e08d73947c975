"""The package as users get it: in a new environment, away from the checkout, with no compiler."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.airflow import Airflow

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


@pytest.fixture(params=["wheel", "git"])
def environment(request, repository, tmp_path, monkeypatch):
    # `python -m airflow` would otherwise import the checkout.
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    url = (
        request.getfixturevalue("wheel").as_uri()
        if request.param == "wheel"
        else f"git+{repository.as_uri()}"
    )
    folder = tmp_path / "environment"
    run(UV, "venv", "--python", sys.executable, folder)
    # Every dependency must come as a wheel. Only this package may be built, and no compiler would answer.
    binaries = ["--only-binary", ":all:", *["--no-binary", NAME] * (request.param == "git")]
    run(
        *(
            UV,
            "pip",
            "install",
            "--system-certs",
            "--compile-bytecode",
            "--python",
            folder / "bin" / "python",
        ),
        *(*binaries, "-c", repository / "constraints.txt", f"{NAME}[sqlite] @ {url}"),
        env=os.environ | dict.fromkeys(("CC", "CXX", "RUSTC", "CARGO"), "false"),
    )
    yield folder
    shutil.rmtree(folder)


def test_it_publishes_a_watermark_and_releases_a_sensor(environment, tmp_path):
    with Airflow(tmp_path / "airflow", python=environment / "bin" / "python") as airflow:
        lake = airflow.add_lake("iceberg_default")
        lake.create(event_time_column=None)
        snapshot_id = lake.append("11:20")
        command = environment / "bin" / "airflow-watermark"
        run(command, "init", "lake.orders", "--event-time-column", "ts", env=airflow.env)

        airflow.add_dags(DAGS, "consumer", "publisher")
        run_id = airflow.api.trigger("consumer")
        airflow.wait_for_task("consumer", run_id, "wait", "deferred")
        assert airflow.wait_for_run("publisher", airflow.api.trigger("publisher")) == "success"
        assert airflow.wait_for_run("consumer", run_id) == "success"

        assert airflow.api.xcom("consumer", run_id, "wait")["snapshot_id"] == snapshot_id
        where = airflow.api.xcom("consumer", run_id, "where")
        assert Path(where["package"]).is_relative_to(environment)
        assert not where["openlineage"]  # So none of the above needed it.
        assert "watermark" in json.dumps(airflow.api.items("plugins", "plugins")).lower()
        (status,) = json.loads(run(command, "status", "--json", env=airflow.env))
        assert status["watermark"] == "2026-03-01T11:00:00Z"
