"""Tables that pypaimon wrote."""

import subprocess
import sys

import pytest

from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from tests.engines.jvm import built
from tests.support.lake import at

pytestmark = pytest.mark.usefixtures("ledger_file")

PRELUDE = """
import datetime as dt, decimal, sys
sys.path.insert(0, sys.argv[2])
import pyarrow as pa
from pypaimon import CatalogFactory, Schema
catalog = CatalogFactory.create({"warehouse": sys.argv[1]})
catalog.create_database("lake", True)

def rows(count, **more):
    time = dt.datetime(2026, 3, 1, 10, 10, tzinfo=dt.UTC)
    return pa.table({"id": range(count), "ts": [time] * count, **more})

def create(name, data, **options):
    catalog.create_table(name, Schema.from_pyarrow_schema(data.schema, **options), False)
    builder = catalog.get_table(name).new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(data)
    builder.new_commit().commit(writer.prepare_commit())
"""
PARTITIONS = {
    "date": "[dt.date(2026, 3, 1)]",
    "text": "['a/b: 100%']",
    "flag": "[True]",
    "wall": "[dt.datetime(2026, 3, 1, 10, 0, 0, 120000)]",
    "real": "pa.array([1.1], pa.float32())",
    "cost": "[decimal.Decimal('-1.50')]",
    "absent": "pa.array([None], pa.date32())",
}


def run(paimon, *lines):
    command = [sys.executable, "-S", "-c", "\n".join([PRELUDE, *lines]), paimon.warehouse, built("pypaimon")]
    subprocess.run(command, check=True)


def test_a_partition_of_every_type_is_found(paimon):
    options = "partition_keys=['p'], options={'metadata.stats-mode': 'none'}"
    run(paimon, *(f"create('lake.{n}', rows(1, p={value}), {options})" for n, value in PARTITIONS.items()))
    assert (paimon.path("lake.date") / "p=2026-03-01").exists()
    hook, settings = PaimonWatermarkHook(), {"event-time-column": "ts", "window-commits": 1}
    found = {
        name: hook.publish_watermark(f"lake.{name}", settings=settings).watermark.time for name in PARTITIONS
    }
    assert found == dict.fromkeys(PARTITIONS, at("10:00"))


def test_an_upsert_with_data_evolution_adds_no_rows_to_the_count(paimon):
    run(
        paimon,
        "evolving = {'row-tracking.enabled': 'true', 'data-evolution.enabled': 'true'}",
        "create('lake.orders', rows(50), options=evolving)",
        "builder = catalog.get_table('lake.orders').new_batch_write_builder()",
        "builder.new_commit().commit(builder.new_update().upsert_by_arrow_with_key(rows(1), ['id']))",
    )
    assert [paimon.snapshot(2)[key] for key in ("commitKind", "totalRecordCount")] == ["APPEND", 100]
    hook, settings = PaimonWatermarkHook(), {"event-time-column": "ts"}
    result = hook.publish_watermark("lake.orders", settings=settings, expected_counts=lambda *_: 100)
    assert result.watermark is None and "upper bound" in result.reason
