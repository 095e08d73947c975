"""Airflow's database and login are tested with its daemons."""

from functools import partial

import pytest

from airflow_watermark.model.status import State
from airflow_watermark.model.tables import IcebergTable, ref_id
from airflow_watermark.model.times import HOUR, to_millis
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.link import Role
from airflow_watermark.runtime.publishing import Publisher, publish_one
from airflow_watermark.status.terms import Terms
from airflow_watermark.store.ledger.location import default_file, open_ledger
from airflow_watermark.store.ledger.records import save_records
from airflow_watermark.store.records import Record
from airflow_watermark.ui import _board
from airflow_watermark.ui._inventory import Use, Waiter
from tests.support.lake import Lake, at, clock
from tests.support.page import Site


class BusySite(Site):
    def record(self, *refs, key=None, **fields):
        """What a publisher would have recorded."""
        usual = {
            "at": to_millis(at("12:00")),
            "stale_after": HOUR,
            "state": State.ADVANCING,
            "reason": "fine",
        }
        fields = {**usual, "dag_id": "publisher", "task_id": "publish", **fields}
        records = {key or ref_id(ref): Record(ref=ref, **fields) for ref in refs}
        save_records(open_ledger(default_file()).database, records, {})
        self.inventory.open_ended.add(Use(Role.PUBLISHES, fields["dag_id"], fields["task_id"]))

    def publish(self, lake, time, name="lake.orders"):
        self.publish_table(IcebergTable(name, conn_id=lake.conn_id), time)

    def publish_table(self, ref, time, dag_id="publisher", **settings):
        self.inventory.open_ended.add(Use(Role.PUBLISHES, dag_id, "publish"))
        self.inventory.dag_ids.add(dag_id)
        with clock(time):
            action = partial(publish, settings=settings)
            publish_one(open_session(ref), ref, action, Publisher(dag_id, "publish"))

    def wait(self, ref, target="12:00", dag_id="consumer", run_id="run", **terms):
        self.inventory.uses[ref.polled].add(Use(Role.WAITS, dag_id, "ready"))
        self.inventory.dag_ids.add(dag_id)
        pin = ref if ref.needs_pin else None
        waiter = Waiter(
            dag_id,
            "ready",
            run_id,
            -1,
            "deferred",
            None,
            to_millis(at(target)),
            pin,
            terms=Terms.parse(**terms),
        )
        self.inventory.waiters[ref.polled].append(waiter)


@pytest.fixture
def patience():
    """Only a test of something that hangs gives less."""
    return 120


@pytest.fixture
def site(monkeypatch, tmp_path, patience):
    """It is 12:05, and the ledger is new."""
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))
    monkeypatch.setattr(_board, "PATIENCE", patience)
    monkeypatch.setattr(_board, "SHORT_PATIENCE", patience)
    create = Lake.create

    def create_early(*args, **settings):
        # Commits and publishes are dated back, and a publisher holds if its clock is behind the table's.
        with clock("00:00"):
            return create(*args, **settings)

    monkeypatch.setattr(Lake, "create", create_early)
    with clock("12:05"), BusySite() as site:
        yield site
