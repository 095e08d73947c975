"""The page's routes over real tables and a real ledger, without Airflow's database and login."""

from dataclasses import dataclass

from fastapi.testclient import TestClient

from airflow_watermark.model.tables import ref_id
from airflow_watermark.runtime.link import Role
from airflow_watermark.ui import _app
from airflow_watermark.ui._access import Viewer, current_viewer
from airflow_watermark.ui._board import Board
from airflow_watermark.ui._inventory import Inventory, Use
from demo.processes import wait_until


@dataclass
class Ticker:
    """The clock by which answers age. Each question moves it by `step`, so that all is read afresh."""

    now: float = 0.0
    step: float = 10_000.0

    def __call__(self):
        return self.now


class Site:
    """Use it in a `with` block."""

    def __init__(self):
        self.inventory, self.ticker = Inventory(), Ticker()
        self.viewer = Viewer({"publisher", "consumer"}, lambda dag_id: True, lambda key: True)
        self.app = _app.create_app(Board(lambda: self.inventory, self.ticker))
        self.app.dependency_overrides = {_app.reads_dags: lambda: None, current_viewer: lambda: self.viewer}
        self.client = TestClient(self.app)

    def __enter__(self):
        self.client.__enter__()
        return self

    def __exit__(self, *error):
        self.client.__exit__(*error)

    def reads(self, ref, dag_id="consumer"):
        """Makes the table one of that Dag's."""
        self.inventory.uses[ref].add(Use(Role.READS, dag_id, "read"))
        self.inventory.dag_ids.add(dag_id)

    def get(self, path, is_done, query):
        def ask():
            answer = self.client.get(path, params=query)
            return answer.status_code != 503 and is_done(answer.raise_for_status()) and [answer]

        self.ticker.now += self.ticker.step
        return wait_until(ask, f"{path} to be read", interval=0.02)[0]

    def list(self, **query):
        """Once every table has been read."""

        def is_done(answer):
            return not answer.json()["ledger_pending"] and all(t["state"] for t in answer.json()["tables"])

        return self.get("/api/tables", is_done, query).json()

    def tables(self, **query):
        return {table["table"]: table for table in self.list(**query)["tables"]}

    def detail(self, ref, **query):
        return self.get(f"/api/tables/{ref_id(ref)}", lambda answer: answer.json()["state"], query).json()

    def html(self, ref=None, **query):
        query |= {"table": ref_id(ref)} if ref else {}
        return self.get("/view", lambda answer: "data-pending" not in answer.text, query).text
