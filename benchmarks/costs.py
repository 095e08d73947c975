"""What digests lose, and what stamping, publishing and scanning cost: each a ratio within one run.

Times are CPU time of all threads, from interleaved runs, so a busy machine moves them little.
"""

import argparse
import gc
import math
import multiprocessing
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from airflow_watermark.cli.output import say
from airflow_watermark.core.digest import Digest, quantile_of
from airflow_watermark.core.state import FINALIZED_THROUGH
from airflow_watermark.core.times import DAY, HOUR, MINUTE, SECOND, iso
from airflow_watermark.iceberg.publisher import publish
from airflow_watermark.iceberg.statistics import digest_of
from airflow_watermark.writers._stamp import stamp_rows
from benchmarks.targets import Target, judge

_START = (time.time_ns() // 10**6 - 30 * DAY) // HOUR * HOUR
_ROUNDS = 7

_LATENESS: dict[str, Callable[[np.random.Generator, int], NDArray[np.float64]]] = {
    "heavy-tailed": lambda rng, n: 10 * SECOND * rng.pareto(1.2, n),
    "log-normal": lambda rng, n: rng.lognormal(math.log(18 * SECOND), 1, n),
    "two-humped": lambda rng, n: np.where(
        rng.random(n) < rng.choice([0.005, 0.01, 0.03, 0.1]),
        rng.normal(40 * MINUTE, 5 * MINUTE, n),
        rng.exponential(20 * SECOND, n),
    ),
}


def _event_times(
    rng: np.random.Generator, count: int, at: int, shape: str = "log-normal"
) -> NDArray[np.int64]:
    """Of the rows that arrived in the five minutes up to ``at``."""
    return (at - rng.random(count) * 5 * MINUTE - _LATENESS[shape](rng, count)).astype(np.int64)


def digests(_: Path) -> Iterator[Target]:
    """The worst of 20 seeds, each with five consecutive commits of 10,000 to 200,000 rows."""
    for shape in _LATENESS:
        worst = {0.01: 0.0, 0.001: 0.0}
        for seed in range(20):
            rng = np.random.default_rng(seed)
            sizes = rng.integers(10_000, 200_000, 5)
            commits = [
                _event_times(rng, size, _START + n * 5 * MINUTE, shape) for n, size in enumerate(sizes)
            ]
            stored = [Digest.decode(digest_of(pa.array(commit)).encode()) for commit in commits]
            for fraction in worst:
                rank = np.mean(np.concatenate(commits) < quantile_of(stored, fraction))
                worst[fraction] = max(worst[fraction], abs(float(rank) - fraction) * 100)
        yield Target(f"Rank error at p1, {shape}, points", worst[0.01], 0.25)
        yield Target(f"Rank error at p0.1, {shape}, points", worst[0.001], 0.05)


def stamping(folder: Path) -> Iterator[Target]:
    rows = _rows(10**6, _START, columns=10)
    for name, settings in (("", {}), (", 8 sources", {"source-column": "shard"})):
        table = _create(folder, f"stamp{len(settings)}", rows.schema, settings)
        stamp, append = _medians(partial(stamp_rows, table, rows), partial(table.append, rows))
        say(f"Stamp{name}: {stamp * 1000:.0f} ms, append {append * 1000:.0f} ms")
        yield Target(f"Stamp / append of 1M rows{name}", stamp / append, 0.1)


def publishing(folder: Path) -> Iterator[Target]:
    for snapshots, rounds in ((1_000, _ROUNDS), (10_000, 3)):
        yield _publishing(folder, snapshots, rounds)


def _publishing(folder: Path, snapshots: int, rounds: int) -> Target:
    """Unstamped commits and default settings, so each publish reads five commits' manifests."""
    table = _create(folder, f"publish{snapshots}", _rows(1, _START).schema, {})
    catalog, name = table.catalog, ".".join(table.name())
    for hour in range(5):
        table.append(_rows(100, _START + hour * HOUR))

    def advance() -> None:
        assert publish(catalog, name).advanced

    def set_property() -> None:
        """It lowers the watermark, which gives the next publish something to do."""
        lower = {FINALIZED_THROUGH: iso(_START - DAY)}
        catalog.load_table(name).transaction().set_properties(lower).commit_transaction()

    advance()  # The first publish also makes the fence.
    _lengthen(catalog.load_table(name), snapshots)
    runs = [(_cpu(set_property), _cpu(advance)) for _ in range(rounds)]
    plain, ours = map(median, zip(*runs, strict=True))
    say(f"{snapshots:,} snapshots: publish {ours * 1000:.0f} ms, plain {plain * 1000:.0f} ms")
    return Target(f"Publish / load and set_properties, {snapshots:,}", ours / plain, 2)


def _lengthen(table: Table, snapshots: int) -> None:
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
    longer = table.metadata.model_copy(
        update={"snapshots": chain, "snapshot_log": log, "last_sequence_number": snapshots}
    )
    with table.io.new_output(table.metadata_location).create(overwrite=True) as file:
        file.write(longer.model_dump_json().encode())


def scanning(folder: Path) -> Iterator[Target]:
    """A percentile for each source of an unstamped commit: the costliest scan there is."""
    settings = {"policy": "percentile", "source-column": "shard", "window-commits": "1"}
    for name, count in (("small", 10**6), ("large", 10**7)):
        rows = _rows(count, _START)
        _create(folder, name, rows.schema, settings).append(rows)
    catalog = _catalog(folder)
    small, large = _medians(lambda: _scan(catalog, "small"), lambda: _scan(catalog, "large"))
    # A peak cannot be reset, so each is taken in a new process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        little, much = pool.map(_peak_memory, [folder] * 2, ["small", "large"])
    say(f"Scan of 1M rows: {small * 1000:.0f} ms, {little / 1e6:.1f} MB")
    say(f"Scan of 10M rows: {large * 1000:.0f} ms, {much / 1e6:.1f} MB")
    yield Target("Scan time, 10M / 1M rows", large / small, 10)
    yield Target("Scan memory, 10M / 1M rows", much / little, 1.25)


def _scan(catalog: SqlCatalog, name: str) -> None:
    assert publish(catalog, f"lake.{name}", dry_run=True).advanced


def _peak_memory(folder: Path, name: str) -> int:
    """Arrow's peak and Python's, together."""
    catalog = _catalog(folder)
    catalog.load_table(f"lake.{name}")
    tracemalloc.start()
    _scan(catalog, name)
    return int(pa.default_memory_pool().max_memory() + tracemalloc.get_traced_memory()[1])


def _rows(count: int, at: int, columns: int = 2) -> pa.Table:
    rng = np.random.default_rng(0)
    makers: dict[str, Callable[[], object]] = {
        "ts": lambda: pa.array(_event_times(rng, count, at) * 1000, pa.timestamp("us", "UTC")),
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


def _catalog(folder: Path) -> SqlCatalog:
    return SqlCatalog("costs", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())


def _create(folder: Path, name: str, schema: pa.Schema, settings: dict[str, str]) -> Table:
    catalog = _catalog(folder)
    catalog.create_namespace_if_not_exists("lake")
    properties = {f"watermark.{key}": value for key, value in {"event-time-column": "ts", **settings}.items()}
    return catalog.create_table(f"lake.{name}", schema, properties=properties)


def _cpu(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def _medians(*works: Callable[[], object]) -> list[float]:
    rounds = [[_cpu(work) for work in works] for _ in range(_ROUNDS + 1)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def main() -> int:
    parts = {part.__name__: part for part in (digests, stamping, publishing, scanning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    targets: list[Target] = []
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            targets += parts[name](Path(folder))
    return judge(targets)


if __name__ == "__main__":
    raise SystemExit(main())
