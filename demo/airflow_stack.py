"""A real Airflow on 127.0.0.1, for the demo, the tests and the benchmarks."""

import json
import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import requests

from demo.airflow_api import AirflowApi
from demo.processes import Daemon, free_port, wait_until

T = TypeVar("T")

_ROLES = ("admin", "op", "user", "viewer")

_CONFIG = {
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__PARALLELISM": "4",
    "CORE__FERNET_KEY": "",  # Airflow 3.1 cannot encrypt with recent releases of cryptography.
    "CORE__HOSTNAME_CALLABLE": "socket.gethostname",  # The default asks DNS.
    "CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",
    "CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(f"{role}:{role}" for role in _ROLES),
    "API__HOST": "127.0.0.1",
    "API__WORKERS": "1",
    # Notice new and edited files quickly, and leave the others alone: parsing is what an idle Airflow costs.
    "DAG_PROCESSOR__REFRESH_INTERVAL": "2",
    "DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "2",
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "DAG_PROCESSOR__PRINT_STATS_INTERVAL": "0",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.5",
    "SCHEDULER__TRIGGER_TIMEOUT_CHECK_INTERVAL": "2",
    "WORKERS__MIN_HEARTBEAT_INTERVAL": "1",  # Also how late the end of a task can be noticed.
    # A killed triggerer's triggers move to another after this long, in place of 30 s.
    "TRIGGERER__JOB_HEARTBEAT_SEC": "2",
    "TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "15",
    # A busy machine is not a fault.
    "CORE__DAGBAG_IMPORT_TIMEOUT": "180",
    "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "200",
    "WORKERS__EXECUTION_API_TIMEOUT": "60",
}


class AirflowStack:
    """
    The API server, scheduler, Dag processor and triggerers, each a process of its own.

        with AirflowStack(home) as airflow:
            airflow.add_dag_file("orders.py", source)
            airflow.wait_for_dags("orders")
            run_id = airflow.api.trigger("orders")
            airflow.wait_for_run("orders", run_id)

    Daemons are named `api-server`, `scheduler`, `dag-processor`, `triggerer`, `triggerer-2`, and so on.
    On SQLite there is also `execution-api`, the half of the API server that tasks talk to.
    There is one user for each role, named after it. Dags start paused, as on any Airflow.

    :param home: AIRFLOW_HOME. The daemons' output goes to `daemons/` within it.
    :param database_url: SQLAlchemy URL of an empty PostgreSQL database; SQLite by default.
    :param env: More environment for every daemon. It overrides our settings.
    :param preload: Modules that the scheduler imports once, so that each task it forks need not.
    :param python: An interpreter that has Airflow installed.
    """

    def __init__(
        self,
        home: Path,
        *,
        dags_folder: Path | None = None,
        database_url: str | None = None,
        triggerers: int = 1,
        env: Mapping[str, str] | None = None,
        preload: Sequence[str] = (),
        python: str | Path = sys.executable,
    ) -> None:
        self.home = home.resolve()
        self.dags_folder = (dags_folder or home / "dags").resolve()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        # On SQLite one server deadlocks: a REST call writes its audit log on the event loop, and waits
        # there for a task's transaction, which needs that loop to commit.
        self._servers = {"api-server": ("all" if database_url else "core", self.port)}
        if not database_url:
            self._servers["execution-api"] = ("execution", free_port())
        execution_port = self._servers.get("execution-api", self._servers["api-server"])[1]
        self._execution_url = f"http://127.0.0.1:{execution_port}/execution/"
        self.passwords = {role: secrets.token_hex(6) for role in _ROLES}
        self.triggerers = [f"triggerer-{n}" if n > 1 else "triggerer" for n in range(1, triggerers + 1)]
        self.daemons: dict[str, Daemon] = {}
        self._preload = preload
        self._python = str(python)
        config = {
            **_CONFIG,
            "CORE__DAGS_FOLDER": str(self.dags_folder),
            "CORE__EXECUTION_API_SERVER_URL": self._execution_url,
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.home / "passwords.json"),
            "API__PORT": str(self.port),
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
            "DATABASE__SQL_ALCHEMY_CONN": database_url or f"sqlite:///{self.home}/airflow.db?timeout=60",
        }
        self.env = {
            # The user's own Airflow and catalogs stay out of it.
            **{k: v for k, v in os.environ.items() if not k.startswith(("AIRFLOW", "PYICEBERG_"))},
            **{f"AIRFLOW__{key}": value for key, value in config.items()},
            "AIRFLOW_HOME": str(self.home),
            "PYICEBERG_HOME": str(self.home),
            "PYTHONUNBUFFERED": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            **(env or {}),
        }

    def __enter__(self) -> Self:
        try:
            self._boot()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # Nothing here outlives the stack, and a graceful scheduler would wait for its tasks.
        for name in list(self.daemons):
            self.kill(name)

    @cached_property
    def api(self) -> AirflowApi:
        """A client logged in as `admin`."""
        return self.login("admin")

    def login(self, role: str) -> AirflowApi:
        return AirflowApi(self.url, role, self.passwords[role])

    def start(self, name: str) -> None:
        """Start a daemon that is not running. It takes some seconds to begin work."""
        if name in self.daemons:
            raise ValueError(f"{name} is already running.")
        if name in self._servers:
            apps, port = self._servers[name]
            arguments = ["api-server", "--apps", apps, "--port", str(port)]
        elif name == "scheduler" or name.startswith("triggerer"):
            arguments = [name.partition("-")[0], "--skip-serve-logs"]
        else:
            arguments = [name]
        self.daemons[name] = self._spawn(name, *arguments)

    def stop(self, name: str) -> None:
        """SIGTERM a daemon and wait for it to end."""
        self.daemons[name].stop()
        del self.daemons[name]

    def kill(self, name: str) -> None:
        """SIGKILL a daemon and its children."""
        self.daemons[name].kill()
        del self.daemons[name]

    def restart(self, name: str, *, kill: bool = False) -> None:
        (self.kill if kill else self.stop)(name)
        self.start(name)
        if name in self._servers:
            self.wait(self._health, "the API server")

    def cli(self, *arguments: str) -> str:
        """Run `airflow <arguments>` against this stack and return its output."""
        name = f"cli-{secrets.token_hex(4)}"
        process = self._spawn(name, *arguments)
        try:
            wait_until(lambda: process.exit_code is not None, f"`airflow {' '.join(arguments)}`", 600)
        finally:
            process.kill()
        if process.exit_code:
            raise RuntimeError(f"`airflow {' '.join(arguments)}` failed:\n{self.daemon_log(name)[-4000:]}")
        return self.daemon_log(name)

    def add_dag_file(self, name: str, source: str) -> None:
        # Renamed into place, so that the Dag processor never parses half of it.
        draft = self.dags_folder / f"{name}.draft"
        draft.write_text(source)
        draft.replace(self.dags_folder / name)

    def add_connection(self, conn_id: str, conn_type: str, extra: Mapping[str, Any], **fields: Any) -> None:
        body = {"connection_id": conn_id, "conn_type": conn_type, "extra": json.dumps(extra), **fields}
        self.api.request("POST", "connections", json=body)

    def wait(
        self, check: Callable[[], T | None], what: str, timeout: float = 240, interval: float = 0.5
    ) -> T:
        """Return the first true result of `check`; fail at once if a daemon dies."""

        def guarded() -> T | None:
            for name, daemon in self.daemons.items():
                if daemon.exit_code is not None:
                    log = self.daemon_log(name)[-4000:]
                    raise RuntimeError(f"Airflow's {name} exited with {daemon.exit_code}:\n{log}")
            return check()

        return wait_until(guarded, what, timeout, interval)

    def wait_for_dags(self, *dag_ids: str, unpause: bool = True) -> None:
        missing = set(dag_ids)

        def parsed() -> bool:
            missing.difference_update(dag["dag_id"] for dag in self.api.items("dags", "dags"))
            return not missing

        try:
            self.wait(parsed, "Dags to be parsed")
        except TimeoutError as error:
            errors = self.api.items("importErrors", "import_errors")
            error.add_note("\n".join([f"Missing: {sorted(missing)}", *(e["stack_trace"] for e in errors)]))
            raise
        for dag_id in dag_ids if unpause else ():
            self.api.unpause(dag_id)

    def wait_for_run(self, dag_id: str, run_id: str, timeout: float = 240) -> str:
        """Return the run's final state."""

        def ended() -> str | None:
            state = self.api.run_state(dag_id, run_id)
            return state if state in ("success", "failed") else None

        return self.wait(ended, f"{dag_id} {run_id} to end", timeout)

    def wait_for_task(self, dag_id: str, run_id: str, task_id: str, state: str, timeout: float = 240) -> None:
        """Wait for a state. If the task ends in another, fail at once with its log."""

        def reached() -> bool:
            found = self.api.task_states(dag_id, run_id).get(task_id)
            if found != state and found in ("success", "failed", "skipped", "upstream_failed"):
                log = "\n".join(self.task_log(dag_id, run_id, task_id))
                raise RuntimeError(f"{dag_id}.{task_id} ended as {found}, not {state}:\n{log}")
            return found == state

        self.wait(reached, f"{dag_id}.{task_id} to be {state}", timeout)

    def task_log(self, dag_id: str, run_id: str, task_id: str) -> list[str]:
        """The messages of a task and its triggers, oldest first, exceptions included."""
        # From disk: for a live task the API would ask the log servers, which are off.
        folder = self.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}" / f"task_id={task_id}"
        # What follows the last newline is still being written.
        lines = [line for path in folder.rglob("*.log") for line in path.read_text().split("\n")[:-1]]
        records = sorted(map(json.loads, lines), key=lambda record: str(record.get("timestamp")))
        return [_message(record) for record in records]

    def daemon_log(self, name: str) -> str:
        return (self.home / "daemons" / f"{name}.log").read_text(errors="replace")

    def _boot(self) -> None:
        for folder in (self.home / "daemons", self.dags_folder):
            folder.mkdir(parents=True, exist_ok=True)
        passwords = self.home / "passwords.json"
        passwords.touch(0o600)
        passwords.write_text(json.dumps(self.passwords))
        self.cli("db", "migrate")
        for name in (*self._servers, "scheduler", "dag-processor", *self.triggerers):
            self.start(name)
        parts = ["metadatabase", "scheduler", "dag_processor", *self.triggerers[:1]]

        def healthy() -> bool:
            health = self._health()
            return all(health.get(part, {}).get("status") == "healthy" for part in parts)

        self.wait(healthy, "Airflow to start", timeout=600)

    def _health(self) -> dict[str, Any]:
        with requests.Session() as session:
            session.trust_env = False
            try:
                session.get(f"{self._execution_url}health", timeout=60).raise_for_status()
                return dict(session.get(f"{self.url}/api/v2/monitor/health", timeout=30).json())
            except requests.RequestException:
                return {}

    def _spawn(self, name: str, *arguments: str) -> Daemon:
        entry = ["-m", "airflow"]
        if name == "scheduler" and self._preload:
            entry = ["-c", f"from airflow.__main__ import main; import {', '.join(self._preload)}; main()"]
        return Daemon([self._python, *entry, *arguments], self.env, self.home / "daemons" / f"{name}.log")


def _message(record: dict[str, Any]) -> str:
    errors = [f"{error['exc_type']}: {error['exc_value']}" for error in record.get("error_detail") or ()]
    return " ".join([str(record.get("event", "")), *errors])
