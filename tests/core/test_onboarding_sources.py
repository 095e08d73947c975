"""Source columns of tables whose commits have more files than are sampled."""

import random

import pyarrow as pa
import pytest

from airflow_watermark.formats.memory import MemoryCatalog, MemoryLog
from airflow_watermark.model.log import DataFile, Field, FieldType
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import MINUTE, parse_instant
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.table import Table
from airflow_watermark.tools.onboarding.proposals import OnboardOptions, propose

START = parse_instant("2026-03-02T00:00Z")
FIELDS = [Field(1, ("ts",), FieldType.INSTANT, "timestamp", "ms"), Field(2, ("s",), FieldType.TEXT, "string")]


@pytest.mark.parametrize(
    ("value", "source"),
    [
        (lambda commit, file, row: file, "s"),
        (lambda commit, file, row: 2 * (file % 4) + row % 2, "s"),
        (lambda commit, file, row: row, None),
        (lambda commit, file, row: commit, None),
        (lambda commit, file, row: commit % 6, None),
        (lambda commit, file, row: commit // 4 * 4 + file % 4, None),
        (lambda commit, file, row: commit // 4 + file % 8, None),
    ],
    ids=["sixty shards", "two to a writer", "mixed", "batch id", "minute", "short-lived", "drifting"],
)
def test_a_column_is_a_source_if_its_values_last_and_have_files_of_their_own(value, source):
    chance, log = random.Random(0), MemoryLog(FIELDS, {})
    for commit in range(20):
        end, files = START + commit * 10 * MINUTE, []
        for file in chance.sample(range(60), 60):
            times = pa.array(
                [end - chance.randrange(10 * MINUTE) for _ in range(20)], pa.timestamp("ms", "UTC")
            )
            columns = {"ts": times, "s": pa.array([f"v{value(commit, file, row)}" for row in range(20)])}
            files.append(DataFile("rows", 20, {}, (columns, 0, 20)))
        log.append(end, files)
    ledger = MemoryLedger()
    table = Table(IcebergTable("lake.orders"), MemoryCatalog(log), lambda: ledger)
    found = propose(table, OnboardOptions(completeness="99.9%")).values
    assert (found["event-time-column"], found.get("source-column")) == ("ts", source)
