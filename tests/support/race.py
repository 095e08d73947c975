"""Four publisher processes and a writer racing on one table, in any catalog."""

import json
import multiprocessing
import random
import time
import warnings
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException

from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.iceberg import publisher
from tests.support.lake import at, rows

KEY = "watermark.finalized-through"
#: For the racing table: every metadata file stays in its log, and each commit can advance it.
PROPERTIES = {
    "watermark.event-time-column": "ts",
    "watermark.window-commits": "1",
    "watermark.granularity": "1min",
    "write.metadata.previous-versions-max": "100000",
    "commit.retry.min-wait-ms": "1",
    "commit.retry.max-wait-ms": "20",
}
_DEADLINE = 240


class Dawdling:
    """A catalog that pauses before each commit, so that publishers act on stale loads."""

    def __init__(self, catalog, seed):
        self.catalog, self.random, self.attempts = catalog, random.Random(seed), 0
        commit = catalog.commit_table

        def late_commit(*args):
            self.attempts += 1
            time.sleep(self.random.choice([0, 0, 0.02, 0.1, 0.3]))
            return commit(*args)

        catalog.commit_table = late_commit


def publish_fenced(catalog, name):
    with suppress(UnavailableError):
        publisher.publish(catalog, name)


def publish_unfenced(catalog, name):
    """The same decision, stored with plain set_properties."""
    table = catalog.load_table(name)
    result = publisher.publish(catalog, name, dry_run=True)
    if result.advanced:
        with suppress(CommitFailedException), table.transaction() as transaction:
            transaction.set_properties({KEY: result.watermark.time.isoformat()})


def _publisher(catalog_name, options, name, publish, seed, count, stop):
    catalog = load_catalog(catalog_name, **options)
    dawdling = Dawdling(catalog, seed)
    while not stop.is_set():
        before = dawdling.attempts
        publish(catalog, name)
        if dawdling.attempts == before:
            time.sleep(0.02)
        else:
            with count.get_lock():
                count.value += 1


def append_row(catalog, name, moment):
    catalog.load_table(name).append(rows(moment))


def race(catalog_name, options, name, *, publishes, publish=publish_fenced, append=append_row, until=None):
    """Race until `publishes` publishes have tried to commit. Returns the value in each metadata file."""
    context = multiprocessing.get_context("spawn")
    count, stop = context.Value("i", 0), context.Event()
    processes = [
        context.Process(target=_publisher, args=(catalog_name, options, name, publish, seed, count, stop))
        for seed in range(4)
    ]
    catalog, moment = load_catalog(catalog_name, **options), at("00:00")
    for process in processes:
        process.start()
    try:
        deadline = time.monotonic() + _DEADLINE
        while count.value < publishes and not (until and until(history(catalog, name))):
            assert time.monotonic() < deadline, f"only {count.value} publishes in {_DEADLINE} s"
            assert all(process.is_alive() for process in processes), "a publisher crashed"
            moment += timedelta(minutes=1)
            with suppress(CommitFailedException), warnings.catch_warnings(action="ignore"):
                append(catalog, name, moment)
            # Leaves the publishers room, or most commits would be the writer's.
            time.sleep(0.1 if count.value else 0.5)
    finally:
        stop.set()
        for process in processes:
            process.join(30)
            process.kill()
    return history(catalog, name)


_values = {}


def history(catalog, name):
    table = catalog.load_table(name)
    paths = [entry.metadata_file for entry in table.metadata.metadata_log] + [table.metadata_location]
    for path in paths:
        if path not in _values:
            with table.io.new_input(path).open() as stream:
                _values[path] = json.loads(stream.read())["properties"].get(KEY)
    return [at(_values[path]) for path in paths if _values[path]]


def decreases(values):
    return sum(later < earlier for earlier, later in pairwise(values))
