"""The CPU of one publish in each format, for the same commits, with the watermark in the ledger."""

import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from statistics import median

from airflow_watermark.formats import adapter
from airflow_watermark.formats.iceberg.adapter import IcebergCatalog
from airflow_watermark.model.log import Catalog
from airflow_watermark.model.tables import DeltaLakeTable, IcebergTable, PaimonTable, TableRef
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.table import Table
from benchmarks.targets import Target
from tests.support.delta import Delta
from tests.support.lake import Lake, at
from tests.support.paimon import Paimon
from tests.support.paimon_data import PaimonRows

#: Past deltalake's first checkpoint, which it makes after 100 commits.
_COMMITS = 150
_EVERY = 5
_SETTINGS = {
    "bounds": {"policy": "min"},
    "scans": {"policy": "percentile", "source-column": "shard"},
}


def _cpu(
    folder: Path, ref: TableRef, append: Callable[..., object], catalog: Callable[[], Catalog]
) -> dict[str, float]:
    """The median, in ms. Each publish has a new catalog, as each run of a task does."""
    ledgers = {name: open_ledger(folder / f"{ref.format}-{name}.db") for name in _SETTINGS}
    spent: dict[str, list[float]] = {name: [] for name in _SETTINGS}
    for number in range(1, _COMMITS + 1):
        now = at("00:00") + timedelta(minutes=12 * number)
        append(
            *[(f"shard-{n % 4}", now - timedelta(seconds=n)) for n in range(1000)], committed=now.isoformat()
        )
        for name, settings in _SETTINGS.items() if number % _EVERY == 0 else ():
            began = time.process_time()
            table = Table(ref, catalog(), partial(ledgers.get, name))
            result = publish(table, settings={"store": "ledger", "event-time-column": "ts", **settings})
            spent[name].append(1000 * (time.process_time() - began))
            assert result.advanced or number < 4 * _EVERY
    return {name: median(times) for name, times in spent.items()}


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    folder = folder / "formats"
    lake, paimon, delta = Lake(folder / "iceberg"), Paimon(folder / "paimon"), Delta(folder / "delta")
    lake.create(event_time_column=None, window_commits=None)
    iceberg = _cpu(folder, IcebergTable("lake.orders"), lake.append, lambda: IcebergCatalog(lake.catalog))
    others = {
        "Paimon": _cpu(
            folder,
            PaimonTable("lake.orders"),
            PaimonRows(paimon).append,
            lambda: adapter("paimon").from_options(str(paimon.warehouse), {}),
        ),
        "Delta": _cpu(
            folder, DeltaLakeTable(delta.path), delta.append, lambda: adapter("delta").from_options("", {})
        ),
    }
    notes = [
        f"{name}: " + ", ".join(f"{cpu:.1f} ms from {kind}" for kind, cpu in found.items())
        for name, found in {"Iceberg": iceberg, **others}.items()
    ]
    return notes, [
        Target(f"{name} / Iceberg, CPU of a publish from {kind}", cpu / iceberg[kind], 2)
        for name, found in others.items()
        for kind, cpu in found.items()
    ]
