from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest

from airflow_watermark.model.times import to_millis
from airflow_watermark.publish.by_hand import begin_backfill, end_backfill
from airflow_watermark.publish.configure import configure
from airflow_watermark.publish.late import find_late
from airflow_watermark.publish.pipeline import declare, publish
from airflow_watermark.publish.reset import reset
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.status.readiness import WaitTarget, why_not_ready
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import load_table_state
from tests.support.formats import FORMATS
from tests.support.iceberg import ORDERS
from tests.support.lake import at

ACTIONS = {
    **{action.__name__: action for action in (configure, declare, find_late, publish, reset)},
    "begin": begin_backfill,
    "end": end_backfill,
}


def _table(request, kind):
    """`iceberg` is its own home, and has no ledger. The other kinds have the ledger as theirs."""
    written = FORMATS["iceberg" if kind == "ledger" else kind](request)
    ledger = None if kind == "iceberg" else MemoryLedger()
    table = Table(written.ref, written.catalog, lambda: ledger)
    reader = StatusReader(table.ref, lambda: table)
    if kind == "ledger":
        configure(table, {"store": "ledger", "event-time-column": "ts"})
        configure(table, {}, ["event-time-column"])

    def why_waiting(end, hours=1):
        goal = WaitTarget(to_millis(at(end)), to_millis(at(end) - timedelta(hours=hours)))
        return why_not_ready([reader.read()], goal)

    return SimpleNamespace(
        **{name: partial(action, table) for name, action in ACTIONS.items()},
        **{
            name: getattr(written, name) for name in ("append", "overwrite", "compact", "roll_back", "expire")
        },
        status=reader.read,
        why_waiting=why_waiting,
        stored=lambda: dict(load_table_state(table).properties),
        partitions=lambda: ledger.partitions(written.load().identity, 0, 2**62),
        table=table,
    )


@pytest.fixture
def table(request):
    """An Iceberg table with no settings, unless the test names another kind."""
    return _table(request, getattr(request, "param", "iceberg"))


@pytest.fixture(params=["iceberg", "ledger", "paimon", "delta"])
def each_table(request):
    return _table(request, request.param)


@pytest.fixture
def merge(lake, hook):
    """Runs a merge of the orders into `lake.base`, and returns its snapshot's id."""
    lake.create("lake.base", event_time_column=None, mode="propagated")

    def run():
        inputs = hook.capture_watermarks([ORDERS])
        merged = lake.append("10:20", name="lake.base")
        hook.propagate_watermark("lake.base", inputs)
        return merged

    return run
