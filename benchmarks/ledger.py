"""What the ledger saves, with 30 ms added to each storage request, and how large it grows."""

import argparse
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import time_machine
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFile, _dataframe_to_data_files
from pyiceberg.table import Table, Transaction

from airflow_watermark.cli.output import say
from airflow_watermark.commits import reader as commits
from airflow_watermark.model.commits import CommitKey, Position
from airflow_watermark.model.times import DAY, HOUR, MINUTE
from airflow_watermark.status.history import read_history
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.store.contract import PartitionRecord, Update
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.sql import SqlLedger
from airflow_watermark.tools.backtest.scores import BacktestGoal
from benchmarks import tables
from benchmarks.targets import Target, judge
from tests.support import engine

COMMITS, FILES, ROWS = 288, 4, 500
_STALLED_FOR = 199
_EVERY = 5 * MINUTE
_LATENCY = 0.03


class Cost(NamedTuple):
    seconds: float
    cpu: float
    #: Manifest lists, manifests and data files.
    opened: int


def measure(work: Callable[[], object], latency: float = _LATENCY) -> Cost:
    """Opening a file is one request, as it is for Arrow's S3 client, and so is each read."""
    opened, lock, original = [0], threading.Lock(), PyArrowFile.open

    class Slow:
        def __init__(self, stream: Any) -> None:
            self._stream = stream

        def read(self, *size: int) -> Any:
            time.sleep(latency)
            return self._stream.read(*size)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._stream, name)

        def __enter__(self) -> "Slow":
            return self

        def __exit__(self, *error: object) -> None:
            self._stream.close()

    def slowly(file: PyArrowFile, seekable: bool = True) -> Slow:
        with lock:
            opened[0] += not file.location.endswith(".json")
        time.sleep(latency)
        return Slow(original(file, seekable))

    with patch.object(PyArrowFile, "open", slowly):
        began, cpu = time.perf_counter(), time.process_time()
        work()
        return Cost(time.perf_counter() - began, time.process_time() - cpu, opened[0])


def append(catalog: SqlCatalog, name: str, numbers: range, *, stalled: bool = False) -> None:
    """One commit for each number. Only the last goes through the catalog, as each would cost more."""
    table = catalog.load_table(name)
    snapshots, log = table.metadata.snapshots, table.metadata.snapshot_log
    for number in numbers[:-1]:
        staged = _stage(table, number, stalled).table_metadata
        snapshots, log = snapshots + staged.snapshots[-1:], log + staged.snapshot_log[-1:]
        table.metadata = staged.model_copy(update={"snapshots": snapshots[-1:], "snapshot_log": log[-1:]})
    tables.rewrite_metadata(table, snapshots=snapshots, snapshot_log=log)
    _stage(table.refresh(), numbers[-1], stalled).commit_transaction()


def _stage(table: Table, number: int, stalled: bool) -> Transaction:
    """Manifests are merged as Java's would be."""
    at, transaction = tables.START + number * _EVERY, table.transaction()
    rows = tables.make_rows(FILES * ROWS, at)
    if stalled:
        rows = rows.filter(pc.not_equal(rows["shard"], pa.scalar("shard-3")))
    with time_machine.travel(at / 1000), transaction.update_snapshot().merge_append() as update:
        for part in np.array_split(np.arange(len(rows)), FILES):
            for file in _dataframe_to_data_files(table.metadata, rows.take(part), table.io):
                update.append_data_file(file)
    return transaction


def create(folder: Path, name: str) -> str:
    table = tables.create(
        folder,
        name,
        tables.make_rows(1, 0).schema,
        {"policy": "min", "source-column": "shard", "store": "ledger"},
    )
    merging = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "100"}
    table.transaction().set_properties(merging).commit_transaction()
    return f"lake.{name}"


def reading(folder: Path) -> tuple[list[Target], SqlLedger, str]:
    catalog, name = tables.catalog_in(folder), create(folder, "orders")
    ledger, live = open_ledger(folder / "ledger.db"), COMMITS - _STALLED_FOR
    publish = partial(engine.publish, catalog, name, ledger=ledger)
    append(catalog, name, range(live))
    publish()
    append(catalog, name, range(live, COMMITS), stalled=True)
    publish()
    unchanged = measure(publish)
    late = measure(lambda: engine.find_late(catalog, name, ledger=ledger))
    backtest = measure(
        lambda: engine.backtest(catalog, name, BacktestGoal(0.001), every=_EVERY, ledger=ledger)
    )
    table = engine.table_of(catalog, name, ledger)
    page = measure(lambda: read_history(table, StatusReader(table.ref, lambda: table).read()))

    first = measure(lambda: engine.publish(catalog, name, ledger=open_ledger(folder / "first.db")))
    with patch.object(commits, "_READERS", 1):
        serial = measure(lambda: engine.publish(catalog, name, ledger=open_ledger(folder / "serial.db")))
    say(f"First publish: {first.seconds:.1f} s, {first.opened:,} files; serially {serial.seconds:.0f} s")
    targets = [
        Target("Files opened by a publish with no new commit", unchanged.opened, 0),
        Target("Files opened by a late check", late.opened, 0),
        Target("Files opened by a backtest", backtest.opened, 0),
        Target("Files opened by the page", page.opened, 0),
        Target(
            "First per-source publish / the same, one read at a time", first.seconds / serial.seconds, 1 / 12
        ),
    ]
    return targets, ledger, str(catalog.load_table(name).metadata.table_uuid)


def growth(folder: Path, count: int) -> list[Target]:
    """A first publish of ``count`` commits and of ten times as many, then one more commit on each."""
    found = []
    for commit_count in (count, 10 * count):
        catalog, name = tables.catalog_in(folder), create(folder, f"long_{commit_count}")
        append(catalog, name, range(commit_count))
        load = measure(partial(catalog.load_table, name), 0).cpu
        tracemalloc.start()
        engine.publish(catalog, name, ledger=open_ledger(folder / "traced.db"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        publish = partial(engine.publish, catalog, name, ledger=open_ledger(folder / "growth.db"))
        first = measure(publish, 0)
        append(catalog, name, range(commit_count, commit_count + 1))
        one = measure(publish, 0)
        say(
            f"{commit_count:,} commits: {first.cpu:.1f} s of CPU and {peak / 1e6:.0f} MB at first; "
            f"for one more, {one.opened} files and {one.cpu * 1000:.0f} ms (a load: {load * 1000:.0f} ms)"
        )
        found.append((first.cpu, peak, one.opened))
    (cpu, peak, opened), (long_cpu, long_peak, long_opened) = found
    return [
        Target("CPU of a first publish, at 10 times the commits", long_cpu / cpu, 11),
        Target("Its peak Python memory", long_peak / peak, 11),
        Target("Files opened for one more commit", long_opened / opened, 1),
    ]


def size(ledger: SqlLedger, identity: str, folder: Path) -> Target:
    """400 days of partitions, and then the table's own summaries saved again, one by one, for six days."""
    models, aged = (
        list(filter(None, ledger.commits(identity, 0, COMMITS)))[-48:],
        open_ledger(folder / "aged.db"),
    )

    def save(now: int, **update: Any) -> None:
        memory = replace(aged.memory(identity), listing=ledger.memory(identity).listing)
        aged.save(Update(memory=memory, now=now, **update))

    counts: dict[str, Any] = {"rows": 24_000, "late_rows": 9, "goal": 0.999}
    hours = range(tables.START - 400 * DAY, tables.START, HOUR)
    save(0, partitions=[PartitionRecord(start=at, end=at + HOUR, released_at=at, **counts) for at in hours])
    for number in range(6 * DAY // _EVERY):
        now = tables.START + number * _EVERY
        key = CommitKey(Position(number, now), 2**62 + number)
        save(now, commits=[replace(models[number % len(models)], key=key, seen_at=now)])
    return Target("The ledger's size after 400 days, MB", (folder / "aged.db").stat().st_size / 1e6, 10)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--commits", type=int, default=COMMITS, help="of the smaller table that growth is measured on"
    )
    count = parser.parse_args().commits
    with tempfile.TemporaryDirectory() as name:
        targets, ledger, identity = reading(Path(name))
        return judge([*targets, size(ledger, identity, Path(name)), *growth(Path(name), count)])


if __name__ == "__main__":
    raise SystemExit(main())
