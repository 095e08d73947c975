"""
Real Airflow daemons.

Tests under tests/daemons share the one `airflow` stack, so each module gives its Dags, connections and
tables names of its own, and leaves every daemon running:

    @pytest.fixture(scope="module")
    def lake(airflow):
        lake = airflow.add_lake("relay_lake")  # A catalog, and an Iceberg connection with that id.
        airflow.add_dags(SOURCE, "relay", "consumer")  # Parsed and unpaused on return.
        return lake

A test that needs other settings starts an `Airflow` of its own, in a `with` block.
"""

import socket
import textwrap
import threading

import psutil
import pytest
import sqlalchemy

from demo.airflow_stack import AirflowStack
from tests.support.lake import Lake

# Importing these is most of what a short task costs.
PRELOAD = ("pyiceberg.catalog.sql", "pyiceberg.io.pyarrow")


class Airflow(AirflowStack):
    def add_dags(self, source, *dag_ids, unpause=True):
        """Add a Dag file, and wait for the Dags that it defines."""
        self.add_dag_file(f"{dag_ids[0]}.py", textwrap.dedent(source))
        self.wait_for_dags(*dag_ids, unpause=unpause)

    def add_lake(self, conn_id):
        lake = Lake(self.home / "lakes" / conn_id, conn_id)
        self.add_connection(conn_id, "iceberg", {"type": "sql", **lake.options})
        return lake

    def wait_for_watchers(self, dag_id, count):
        """Airflow starts a watcher when it parses a Dag that is already unpaused, so parse this one again."""
        token = self.api.request("GET", f"dags/{dag_id}")["file_token"]
        self.api.request("PUT", f"parseDagFile/{token}")
        database = sqlalchemy.create_engine(self.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"])
        # Airflow 3.1 has the other name.
        links = (
            "asset_watcher" if sqlalchemy.inspect(database).has_table("asset_watcher") else "asset_trigger"
        )
        running = f"SELECT count(*) FROM {links} JOIN trigger ON id = trigger_id WHERE triggerer_id > 0"

        def started():
            with database.connect() as connection:
                return connection.scalar(sqlalchemy.text(running)) >= count

        self.wait(started, f"{count} asset watchers to start")
        database.dispose()

    def wait_for_log(self, dag_id, run_id, task_id, text, count=1):
        """Wait until `count` messages in a task's log contain `text`, and return those."""

        def found():
            lines = [line for line in self.task_log(dag_id, run_id, task_id) if text in line]
            return len(lines) >= count and lines

        try:
            return self.wait(found, f"{text!r} in the log of {dag_id}.{task_id}")
        except TimeoutError as error:
            error.add_note("\n".join(self.task_log(dag_id, run_id, task_id)))
            raise


class StatsdSink:
    """Collects StatsD lines, such as `airflow.watermark.lag:3|g`, in `lines`."""

    def __init__(self):
        self.lines = []
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.environment = {
            "AIRFLOW__METRICS__STATSD_ON": "True",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(self._socket.getsockname()[1]),
        }
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self):
        while True:
            self.lines += self._socket.recv(65536).decode().splitlines()


@pytest.fixture(scope="session")
def statsd_sink():
    """What the shared stack has sent to StatsD."""
    return StatsdSink()


@pytest.fixture(scope="session")
def airflow(tmp_path_factory, statsd_sink):
    env = {**statsd_sink.environment, "AIRFLOW__CORE__PARALLELISM": "6"}
    with Airflow(tmp_path_factory.mktemp("airflow"), env=env, preload=PRELOAD) as stack:
        yield stack


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(items):
    for item in items:
        if "airflow" in item.fixturenames:
            item.add_marker(pytest.mark.daemons)
            item.add_marker(pytest.mark.xdist_group("airflow"))
            item.add_marker(pytest.mark.timeout(900))  # The first test also pays for the start.


def is_running(process):
    """Whether a psutil process is alive. An orphan that nobody has reaped is not."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
