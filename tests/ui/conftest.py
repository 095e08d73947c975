"""The real routes over real tables. Airflow's database and login are tested with its daemons."""

from dataclasses import dataclass

import pytest
from fastapi.testclient import TestClient

from airflow_watermark.model.status import State
from airflow_watermark.model.tables import IcebergTable, ref_id
from airflow_watermark.model.times import HOUR, to_millis
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.link import Role
from airflow_watermark.store.records import Record
from airflow_watermark.ui import _app, _readings
from airflow_watermark.ui._access import Viewer, current_viewer
from airflow_watermark.ui._board import Board
from airflow_watermark.ui._inventory import Inventory, Use, Waiter
from demo.processes import wait_until
from tests.support.lake import Lake, at, clock


@dataclass
class Ticker:
    """The clock by which readings age. Only a test moves it."""

    now: float = 0.0

    def __call__(self):
        return self.now


class Site:
    def __init__(self):
        self.inventory, self.ticker = Inventory(), Ticker()
        self.viewer = Viewer({"publisher", "consumer"}, lambda dag_id: True, lambda key: True)
        app = _app.create_app(Board(lambda: self.inventory, self.ticker))
        app.dependency_overrides = {_app.reads_dags: lambda: None, current_viewer: lambda: self.viewer}
        self.client = TestClient(app)

    def record(self, ref, key=None, **fields):
        usual = {
            "at": to_millis(at("12:00")),
            "stale_after": HOUR,
            "state": State.ADVANCING,
            "reason": "fine",
        }
        record = Record(ref=ref, **{**usual, "dag_id": "publisher", "task_id": "publish", **fields})
        self.inventory.records[key or ref_id(ref)] = record
        if record.dag_id:
            self.inventory.uses[ref].add(Use(Role.PUBLISHES, record.dag_id, record.task_id))

    def publish(self, lake, time, name="lake.orders"):
        self.publish_table(IcebergTable(name, conn_id=lake.conn_id), time)

    def publish_table(self, ref, time, **settings):
        with clock(time):
            result = publish(open_session(ref).table(ref), settings=settings)
        self.record(
            ref,
            result.publisher_key,
            at=to_millis(at(time)) + 59_000,
            watermark=result.watermark and to_millis(result.watermark.time),
            source_count=len(result.sources),
            **{
                field: getattr(result, field)
                for field in ("state", "reason", "advanced", "sources", "commits")
            },
        )

    def wait(self, ref, target="12:00", dag_id="consumer", run_id="run"):
        self.inventory.uses[ref.polled].add(Use(Role.WAITS, dag_id, "ready"))
        pin = ref if ref.needs_pin else None
        waiter = Waiter(dag_id, "ready", run_id, -1, "deferred", None, to_millis(at(target)), pin)
        self.inventory.waiters[ref.polled].append(waiter)

    def list(self, **query):
        return self.client.get("/api/tables", params=query).raise_for_status().json()

    def tables(self, **query):
        """By name, once each has been read."""

        def read():
            tables = self.list(**query)["tables"]
            return all(table["state"] for table in tables) and [{table["table"]: table for table in tables}]

        return wait_until(read, "every table to be read", interval=0.02)[0]

    def detail(self, ref):
        def read():
            body = self.client.get(f"/api/tables/{ref_id(ref)}").raise_for_status().json()
            return body["state"] and not body["history_pending"] and body

        return wait_until(read, "the table's history", interval=0.02)

    def html(self, ref=None, **query):
        if ref:
            query["table"] = self.detail(ref)["id"]
        return self.client.get("/view", params=query).raise_for_status().text


@pytest.fixture
def site(monkeypatch, tmp_path):
    """It is 12:05, and the ledger is new."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    monkeypatch.setattr(_readings, "PATIENCE", 0.05)
    create = Lake.create

    def create_early(*args, **settings):
        # Commits and publishes are dated back, and a publisher holds if its clock is behind the table's.
        with clock("00:00"):
            return create(*args, **settings)

    monkeypatch.setattr(Lake, "create", create_early)
    with clock("12:05"):
        yield Site()
