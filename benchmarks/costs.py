"""What digests lose, and what stamping, publishing and scanning cost: each a ratio within one run.

Times are CPU time of all threads, from interleaved runs, so a busy machine moves them little.
"""

import argparse
import gc
import multiprocessing
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pyarrow as pa
import time_machine
from pyiceberg.catalog.sql import SqlCatalog

from airflow_watermark.cli.output import say
from airflow_watermark.formats.iceberg.log import IcebergLog
from airflow_watermark.model.digest import Digest, quantile_of
from airflow_watermark.model.times import DAY, HOUR, MINUTE, iso
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.state import FINALIZED_THROUGH
from airflow_watermark.writers._stamp import stamp_rows
from benchmarks.tables import LATENESS, START, catalog_in, create, event_times, lengthen, make_rows
from benchmarks.targets import Target, judge
from tests.support.digests import digest_of
from tests.support.engine import publish
from tests.support.streams import MONDAY, cdc, commit_times

_ROUNDS = 7


def digests(_: Path) -> Iterator[Target]:
    """The worst of 20 seeds, each with five consecutive commits of 10,000 to 200,000 rows."""
    for shape in LATENESS:
        worst = {0.01: 0.0, 0.001: 0.0}
        for seed in range(20):
            rng = np.random.default_rng(seed)
            sizes = rng.integers(10_000, 200_000, 5)
            commits = [event_times(rng, size, START + n * 5 * MINUTE, shape) for n, size in enumerate(sizes)]
            stored = [Digest.decode(digest_of(pa.array(commit)).encode()) for commit in commits]
            for fraction in worst:
                rank = np.mean(np.concatenate(commits) < quantile_of(stored, fraction))
                worst[fraction] = max(worst[fraction], abs(float(rank) - fraction) * 100)
        yield Target(f"Rank error at p1, {shape}, points", worst[0.01], 0.25)
        yield Target(f"Rank error at p0.1, {shape}, points", worst[0.001], 0.05)


def stamping(folder: Path) -> Iterator[Target]:
    rows = make_rows(10**6, START, columns=10)
    for name, settings in (("", {}), (", 8 sources", {"source-column": "shard"})):
        table = create(folder, f"stamp{len(settings)}", rows.schema, settings)
        stamper = partial(stamp_rows, IcebergLog.of(table), table.properties, rows)
        stamp, append = _medians(stamper, partial(table.append, rows))
        say(f"Stamp{name}: {stamp * 1000:.0f} ms, append {append * 1000:.0f} ms")
        yield Target(f"Stamp / append of 1M rows{name}", stamp / append, 0.1)


def publishing(folder: Path) -> Iterator[Target]:
    for snapshots, rounds in ((1_000, _ROUNDS), (10_000, 3)):
        yield _publishing(folder, snapshots, rounds)


def _publishing(folder: Path, snapshots: int, rounds: int) -> Target:
    """Unstamped commits and the min policy, so each publish reads five commits' manifests."""
    table = create(folder, f"publish{snapshots}", make_rows(1, START).schema, {"policy": "min"})
    catalog, name = table.catalog, ".".join(table.name())
    for hour in range(5):
        table.append(make_rows(100, START + hour * HOUR))

    def advance() -> None:
        assert publish(catalog, name).advanced

    def set_property() -> None:
        """It lowers the watermark, which gives the next publish something to do."""
        lower = {FINALIZED_THROUGH: iso(START - DAY)}
        catalog.load_table(name).transaction().set_properties(lower).commit_transaction()

    advance()  # The first publish also makes the ledger.
    lengthen(catalog.load_table(name), snapshots)
    runs = [(_cpu(set_property), _cpu(advance)) for _ in range(rounds)]
    plain, ours = map(median, zip(*runs, strict=True))
    say(f"{snapshots:,} snapshots: publish {ours * 1000:.0f} ms, plain {plain * 1000:.0f} ms")
    return Target(f"Publish / load and set_properties, {snapshots:,}", ours / plain, 2)


def learning(folder: Path) -> Iterator[Target]:
    """Two tables with a ledger and the same commits of eight shards. One learns from five days of rows."""
    stream, ledger, start = cdc(1, days=6), open_ledger(folder / "ledger.db"), MONDAY + 5 * DAY
    rows, landed = stream.table(sources=True), commit_times(stream.arrival, 5 * MINUTE)
    policies = {"auto": {"completeness": "99.9%", "arrival_column": "arrival_time"}, "min": {"policy": "min"}}
    rows = rows.cast(
        pa.schema([f.with_type(pa.timestamp("us", "UTC")) if "time" in f.name else f for f in rows.schema])
    )
    with time_machine.travel(MONDAY / 1000):
        tables = {
            name: create(folder, name, rows.schema, {"event-time-column": "event_time"}) for name in policies
        }
    costs: dict[str, list[float]] = {name: [] for name in policies}
    for now in range(start, start + 3 * HOUR, 5 * MINUTE):
        with time_machine.travel(now / 1000):
            for name, table in tables.items():
                table.refresh().append(rows.filter(landed <= now if now == start else landed == now))
                settings = {"source_column": "source", **policies[name]}
                run = partial(
                    publish, table.catalog, ".".join(table.name()), settings=settings, ledger=ledger
                )
                costs[name].append(_cpu(run))
    auto, plain = (fmean(each[1:]) for each in costs.values())
    say(f"A publish: auto {auto * 1000:.1f} ms, min {plain * 1000:.1f} ms")
    yield Target("Publish under auto / under min", auto / plain, 2)


def scanning(folder: Path) -> Iterator[Target]:
    """A percentile for each source of an unstamped commit: the costliest scan there is."""
    settings = {"policy": "percentile", "source-column": "shard", "window-commits": "1"}
    for name, count in (("small", 10**6), ("large", 10**7)):
        rows = make_rows(count, START)
        create(folder, name, rows.schema, settings).append(rows)
    catalog = catalog_in(folder)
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
    catalog = catalog_in(folder)
    catalog.load_table(f"lake.{name}")
    tracemalloc.start()
    _scan(catalog, name)
    return int(pa.default_memory_pool().max_memory() + tracemalloc.get_traced_memory()[1])


def _cpu(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def _medians(*works: Callable[[], object]) -> list[float]:
    rounds = [[_cpu(work) for work in works] for _ in range(_ROUNDS + 1)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def main() -> int:
    parts = {part.__name__: part for part in (digests, stamping, publishing, learning, scanning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    targets: list[Target] = []
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            targets += parts[name](Path(folder))
    return judge(targets)


if __name__ == "__main__":
    raise SystemExit(main())
