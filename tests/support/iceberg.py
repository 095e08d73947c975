"""Things that tests do to the `lake` fixture's tables."""

import pytest
from pyiceberg.table.snapshots import Operation, Summary
from pyiceberg.table.update import AddSnapshotUpdate, RemoveSnapshotRefUpdate

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from tests.support import engine
from tests.support.lake import at

ORDERS = "lake.orders"


@pytest.fixture
def hook(lake):
    return IcebergWatermarkHook()


def publish(lake, *times, name=ORDERS, **append):
    """Append rows, if any are given, and publish."""
    if times:
        lake.append(*times, name=name, **append)
    return engine.publish(lake.catalog, name)


def stored(lake, name=ORDERS):
    text = lake.load(name).properties.get("watermark.finalized-through")
    return at(text) if text else None


def commit_as(table, write, edit):
    """Commit what `write(transaction)` stages, with each new snapshot passed through `edit`."""
    with table.transaction() as transaction:
        write(transaction)
        updates = tuple(
            AddSnapshotUpdate(snapshot=edit(u.snapshot)) if isinstance(u, AddSnapshotUpdate) else u
            for u in transaction._updates
        )
        transaction._updates = ()
    table.catalog.commit_table(table, (), updates)


def relabel(operation, **extra):
    def edit(snapshot):
        summary = Summary(operation, **snapshot.summary.additional_properties | extra)
        return snapshot.model_copy(update={"summary": summary})

    return edit


def compact(lake, name=ORDERS):
    """Rewrite every row in `replace` snapshots, which pyiceberg cannot make by itself."""
    table = lake.load(name)
    everything = table.scan().to_arrow()
    commit_as(table, lambda transaction: transaction.overwrite(everything), relabel(Operation.REPLACE))


def roll_back(lake, snapshot_id, name=ORDERS):
    lake.load(name).manage_snapshots().set_current_snapshot(snapshot_id=snapshot_id).commit()


def replace_table(lake, name=ORDERS):
    """What CREATE OR REPLACE does: main is dropped, and the properties and old snapshots stay."""
    lake.catalog.commit_table(lake.load(name), (), (RemoveSnapshotRefUpdate(ref_name="main"),))
