"""Random writers, retention and lost samples, against a record-by-record model."""

import random
from dataclasses import replace

import pyarrow as pa
import pytest

from airflow_watermark.formats.memory import MemoryCatalog, MemoryLog
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import PROGRESS, BrokerError, GapContents, KafkaPartition, Sample
from airflow_watermark.model.log import DataFile, Field, FieldType
from airflow_watermark.model.results import PartitionState
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.status.partitions import partition_state
from airflow_watermark.status.reader import status_of
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.settings import as_properties
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import load_table_state
from tests.support.kafka import COLUMNS
from tests.support.streams import MONDAY

FIELDS = [
    Field(1, ("ts",), FieldType.INSTANT, "timestamp", "ms"),
    Field(2, ("part",), FieldType.INTEGER, "int"),
    Field(3, ("off",), FieldType.INTEGER, "long"),
]


class ForgetfulLedger(MemoryLedger):
    forgets = False

    def documents(self, name, identities):
        return {} if self.forgets and name == PROGRESS else super().documents(name, identities)


class World:
    """Also the `Brokers`. Each partition is a list of its records' times, with None for a marker."""

    def __init__(self, seed):
        self.random, self.now, self.is_down = random.Random(seed), MONDAY, False
        self.records, self.starts, self.read, self.landed = [[], []], [0, 0], [0, 0], set()
        settings = {"event_time_column": "ts", "policy": "kafka", "kafka_topic": "t", **COLUMNS}
        self.log, self.ledger = MemoryLog(FIELDS, as_properties(settings)), ForgetfulLedger()
        table = Table(
            IcebergTable("a.b"), MemoryCatalog(self.log), lambda: self.ledger, clock=lambda: self.now
        )
        self.table = replace(table, brokers=self)

    def take_samples(self, sources):
        ends = {
            KafkaPartition("t", n): Range(self.starts[n], len(each)) for n, each in enumerate(self.records)
        }
        self.taken = Sample(at=self.now, extents=ends)

    def sample(self, source):
        if self.is_down:
            raise BrokerError("down")
        return self.taken

    def read_gaps(self, source, gaps):
        firsts = [next((o for o in range(*gap) if self.records[key.number][o]), None) for key, gap in gaps]
        return [
            GapContents(gap.end if at is None else at, at is not None)
            for (_, gap), at in zip(gaps, firsts, strict=True)
        ]

    def produce(self):
        for records in self.records:
            records += [
                self.random.choice([self.now, self.now, None]) for _ in range(self.random.randrange(3))
            ]

    def commit(self, rows):
        if rows:
            times = [self.records[n][offset] for n, offset in rows]
            columns = {"ts": pa.array(times, pa.timestamp("ms", "UTC"))}
            columns |= {
                name: pa.array(each)
                for name, each in zip(("part", "off"), zip(*rows, strict=True), strict=True)
            }
            self.log.append(self.now, [DataFile("file", len(rows), {}, (columns, 0, len(rows)))])
            self.landed |= set(rows)

    def write(self, share=0.7):
        rows = []
        for n, records in enumerate(self.records):
            if self.random.random() < share:
                start = max(self.read[n], self.starts[n])
                self.read[n] = min(len(records), start + 8)
                rows += [(n, offset) for offset in range(start, self.read[n]) if records[offset]]
        self.commit(rows)

    def go_wrong(self):
        n, fault = self.random.randrange(len(self.records)), self.random.randrange(25)
        self.is_down, self.ledger.forgets = fault == 0, fault == 1
        if fault == 2:
            self.read[n] = len(self.records[n])
        # Without samples, nothing tells where a partition began of which the table has no row.
        elif fault == 3 and any(number == n for number, _ in self.landed):
            self.starts[n] = len(self.records[n])
        elif fault == 4:
            self.records, self.starts, self.read = [*self.records, []], [*self.starts, 0], [*self.read, 0]
        elif fault == 5:
            self.commit([row for row in self.missing(self.now) if row[0] == n and row[1] < self.read[n]][:6])

    def missing(self, before, since=0):
        rows = ((n, offset, time) for n, each in enumerate(self.records) for offset, time in enumerate(each))
        return [
            (n, o) for n, o, time in rows if time and since <= time < before and (n, o) not in self.landed
        ]

    def publish(self):
        result = publish(self.table)
        status = status_of(load_table_state(self.table, reading=True), self.now)
        for start in range(MONDAY, self.now, HOUR):
            if partition_state(status, Range(start, start + HOUR)).state is PartitionState.READY:
                assert not self.missing(start + HOUR, start), result
        return result


@pytest.mark.parametrize("seed", range(12))
def test_no_hour_is_released_without_a_record_that_kafka_had(seed):
    world = World(seed)
    for _ in range(40):
        world.now += 20 * MINUTE - 1
        world.produce()
        world.write()
        world.go_wrong()
        world.take_samples([])
        world.now += 1
        if world.random.random() < 0.3:  # A commit between the sample and the load.
            world.produce()
            world.write()
        world.publish()

    world.is_down = world.ledger.forgets = False
    for _ in range(8):
        world.now += 30 * MINUTE
        world.write(share=1)
        world.take_samples([])
        result = world.publish()
    assert world.now - result.watermark.time.timestamp() * 1000 < HOUR
