"""Topics on librdkafka's in-process broker, and tables in each format that are written from them."""

import json
import uuid

import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.lake import at
from tests.support.paimon_data import PaimonRows
from tests.support.writers import DeltaWriter, IcebergWriter

SCHEMA = pa.schema(
    [("ts", pa.timestamp("us", "UTC")), ("topic", pa.string()), ("part", pa.int32()), ("off", pa.int64())]
)
COLUMNS = {"kafka_partition_column": "part", "kafka_offset_column": "off"}


def connection(servers, **config):
    return json.dumps({"conn_type": "kafka", "extra": {"bootstrap.servers": servers, **config}})


class MockCluster:
    """It listens on 127.0.0.1 for as long as this object lives. Each topic has four partitions."""

    def __init__(self, brokers=2):
        self.producer = Producer({"test.mock.num.brokers": brokers, "log_level": 0, "linger.ms": 0})
        found = self.producer.list_topics(timeout=30).brokers.values()
        self.servers = ",".join(f"{broker.host}:{broker.port}" for broker in found)
        self.config = {"bootstrap.servers": self.servers, "log_level": 0}

    def commit(self, group, offsets):
        """`offsets` are by `(topic, partition)`."""
        consumer = Consumer({**self.config, "group.id": group})
        consumer.commit(offsets=[TopicPartition(*key, at) for key, at in offsets.items()], asynchronous=False)
        consumer.close()


class Topic:
    def __init__(self, cluster, name=None):
        self.name, self._cluster = name or f"orders-{uuid.uuid4().hex[:8]}", cluster
        cluster.producer.list_topics(self.name, timeout=30)

    def send(self, *times, partition=0, in_transaction=False, value=b"row"):
        """The rows that a writer would make of these records."""
        producer, offsets = self._cluster.producer, []
        if in_transaction:
            producer = Producer({**self._cluster.config, "transactional.id": self.name})
            producer.init_transactions(30)
            producer.begin_transaction()
        for _ in times:
            producer.produce(
                self.name,
                value,
                partition=partition,
                on_delivery=lambda _, sent: offsets.append(sent.offset()),
            )
        assert not producer.flush(30)
        if in_transaction:
            producer.commit_transaction(30)
        return [
            {"ts": at(time), "topic": self.name, "part": partition, "off": offset}
            for time, offset in zip(times, offsets, strict=True)
        ]


def as_table(rows):
    return pa.Table.from_pylist(rows, SCHEMA)


def sink_of(writer):
    """A function that commits rows, for the table that `writer` has just made anew with Kafka's columns."""
    writer.drop()
    if isinstance(writer, IcebergWriter):
        writer._lake.create(schema=SCHEMA, event_time_column=None, window_commits=None)

        def append(rows, notes=None):
            table = writer._lake.load()
            table.append(as_table(rows), snapshot_properties=notes or {})
            return table.metadata.current_snapshot_id

        return append
    if isinstance(writer, DeltaWriter):
        writer._delta.create(SCHEMA)
        return lambda rows: writer._delta.append(as_table(rows))
    table = PaimonRows(writer._paimon)
    table.types = {"ts": table.types["ts"], "topic": "STRING", "part": "INT", "off": "BIGINT"}
    table.names = {name: name for name in table.types}
    table.alter()
    return lambda rows, **more: table.append(as_table(rows), **more) if rows else table.commit_nothing(**more)
