"""The rows and Iceberg tables that the benchmarks measure."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from airflow_watermark.model.times import DAY, HOUR, MINUTE, SECOND
from tests.support.engine import publish

CATALOG = "benchmark"
START = (time.time_ns() // 10**6 - 30 * DAY) // HOUR * HOUR

LATENESS: dict[str, Callable[[np.random.Generator, int], NDArray[np.float64]]] = {
    "heavy-tailed": lambda rng, n: 10 * SECOND * rng.pareto(1.2, n),
    "log-normal": lambda rng, n: rng.lognormal(math.log(18 * SECOND), 1, n),
    "two-humped": lambda rng, n: np.where(
        rng.random(n) < rng.choice([0.005, 0.01, 0.03, 0.1]),
        rng.normal(40 * MINUTE, 5 * MINUTE, n),
        rng.exponential(20 * SECOND, n),
    ),
}


def event_times(
    rng: np.random.Generator, count: int, at: int, shape: str = "log-normal"
) -> NDArray[np.int64]:
    """Of the rows that arrived in the five minutes up to ``at``."""
    return (at - rng.random(count) * 5 * MINUTE - LATENESS[shape](rng, count)).astype(np.int64)


def make_rows(count: int, at: int, columns: int = 2) -> pa.Table:
    rng = np.random.default_rng(0)
    makers: dict[str, Callable[[], object]] = {
        "ts": lambda: pa.array(event_times(rng, count, at) * 1000, pa.timestamp("us", "UTC")),
        "shard": lambda: pa.array([f"shard-{n}" for n in range(8)]).take(rng.integers(8, size=count)),
        "id": lambda: np.arange(count),
        "customer": lambda: rng.integers(10**6, size=count),
        "quantity": lambda: rng.integers(100, size=count),
        "price": lambda: rng.random(count).round(2),
        "weight": lambda: rng.random(count),
        "product": lambda: pa.array(rng.integers(10**5, size=count)).cast("string"),
        "status": lambda: pa.array(["new", "paid", "sent"]).take(rng.integers(3, size=count)),
        "gift": lambda: rng.random(count) < 0.1,
    }
    return pa.table({name: make() for name, make in list(makers.items())[:columns]})


def catalog_in(folder: Path) -> SqlCatalog:
    return SqlCatalog(CATALOG, uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())


def create(folder: Path, name: str, schema: pa.Schema, settings: dict[str, str]) -> Table:
    catalog = catalog_in(folder)
    catalog.create_namespace_if_not_exists("lake")
    properties = {f"watermark.{key}": value for key, value in {"event-time-column": "ts", **settings}.items()}
    return catalog.create_table(f"lake.{name}", schema, properties=properties)


def lengthen(table: Table, snapshots: int) -> None:
    """Give the table more ancestors in its metadata file. Really committing 10,000 would take hours."""
    real = table.metadata.snapshots
    ids = [*range(1, snapshots - len(real) + 1), *(snapshot.snapshot_id for snapshot in real)]
    models = [real[0]] * (snapshots - len(real)) + real
    chain = [
        model.model_copy(
            update={
                "snapshot_id": ids[n],
                "parent_snapshot_id": ids[n - 1] if n else None,
                "sequence_number": n + 1,
            }
        )
        for n, model in enumerate(models)
    ]
    log = [table.metadata.snapshot_log[0].model_copy(update={"snapshot_id": n}) for n in ids]
    rewrite_metadata(table, snapshots=chain, snapshot_log=log, last_sequence_number=snapshots)


def rewrite_metadata(table: Table, **fields: object) -> None:
    with table.io.new_output(table.metadata_location).create(overwrite=True) as file:
        file.write(table.metadata.model_copy(update=fields).model_dump_json().encode())


def advance(folder: Path, names: Sequence[str], watermark: int) -> dict[str, float]:
    """Take each table's watermark to a boundary. Returns when each publish ended."""
    catalog, published = catalog_in(folder), {}
    for name in names:
        catalog.load_table(name).append(make_rows(100, watermark + HOUR - MINUTE))
    for name in names:
        assert publish(catalog, name).advanced
        published[name] = time.time()
    return published
