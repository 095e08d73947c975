"""A topic on a real broker, the table that it feeds, and publishers whose every release is checked."""

import json
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import count

import pyarrow as pa
import pytest
import time_machine
from confluent_kafka import (
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    OffsetSpec,
    ResourcePatternType,
    ResourceType,
)

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from demo.processes import wait_until
from tests.engines.connect import PASSWORD
from tests.support.kafka import connection
from tests.support.lake import at
from tests.support.ledgers import VARIABLE

COLUMNS = {"kafka_partition_column": "kafka_partition", "kafka_offset_column": "kafka_offset"}
_SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("ts", pa.timestamp("us", "UTC")),
        ("kafka_partition", pa.int32()),
        ("kafka_offset", pa.int64()),
    ]
)
_numbers = count()


def guarded_connection(broker, password=PASSWORD, **more):
    login = {"sasl.mechanism": "PLAIN", "sasl.username": "airflow", "sasl.password": password}
    return connection(broker.guarded_address, **{"security.protocol": "SASL_PLAINTEXT"}, **login, **more)


def grant(admin, kind, name, operation):
    """To the publisher, for every topic or group whose name begins so."""
    rule = AclBinding(
        ResourceType[kind],
        name,
        ResourcePatternType.PREFIXED,
        "User:airflow",
        "*",
        AclOperation[operation],
        AclPermissionType.ALLOW,
    )
    admin.create_acls([rule])[rule].result()


class Feed:
    """The publishers' clock is `now`, which stands still between steps. A row's event time is its sending."""

    hook = IcebergWatermarkHook

    def __init__(self, broker, lake, folder, prefix="orders"):
        self.broker, self.lake, self.folder, self.now = broker, lake, folder, at("09:10")
        self.topic = f"{prefix}{next(_numbers)}"
        self.table, self.writer, self.views = f"lake.{self.topic}", None, []
        self._config = {"bootstrap.servers": broker.address, "log_level": 0}
        #: By id, when each row that ought to land was sent.
        self.sent, self._ids = {}, count()
        self.create_topic()
        lake.catalog.create_table(self.table, _SCHEMA, properties={"flink.max-continuous-empty-commits": "1"})

    def create_topic(self):
        # New clients, as old ones remember the leaders of a topic that was deleted.
        self.admin, self._producer = AdminClient(self._config), Producer(self._config)
        self.admin.create_topics([NewTopic(self.topic, 3)])[self.topic].result()
        self.await_partitions(3)

    def await_partitions(self, number):
        def have_leaders():
            found = self._producer.list_topics(self.topic, timeout=60).topics[self.topic].partitions
            return sum(each.leader >= 0 for each in found.values()) == number

        wait_until(have_leaders, "the topic's partitions", interval=0.05)
        self.partitions = range(number)

    def transactional(self):
        producer = Producer(
            {**self._config, "transactional.id": self.topic, "transaction.timeout.ms": 600_000}
        )
        producer.init_transactions(240)
        return producer

    def send(self, *partitions, now=None, producer=None, is_aborted=False):
        """A row to each of these partitions, or to every one. Returns their ids."""
        self.now = max(self.now, at(now)) if now else self.now
        producer = self._producer if producer is None else producer
        ids = {next(self._ids): partition for partition in partitions or self.partitions}
        for key, partition in ids.items():
            row = {"id": key, "ts": self.now.strftime("%Y-%m-%dT%H:%M:%SZ")}
            producer.produce(self.topic, json.dumps(row), partition=partition)
        assert not producer.flush(240)
        self.sent |= {} if is_aborted else dict.fromkeys(ids, self.now)
        return set(ids)

    def ends(self):
        wanted = {TopicPartition(self.topic, number): OffsetSpec.latest() for number in self.partitions}

        def ask():
            """A new partition is listed a moment before its leader serves it."""
            found = self.admin.list_offsets(wanted, isolation_level=IsolationLevel.READ_UNCOMMITTED)
            with suppress(KafkaException):
                return [found[key].result().offset for key in wanted]

        return wait_until(ask, "the topic's offsets", interval=0.2)

    def committed(self):
        request = ConsumerGroupTopicPartitions(self.writer.group)
        found = self.admin.list_consumer_group_offsets([request])[self.writer.group].result().topic_partitions
        return [each.offset for each in sorted(found, key=lambda each: each.partition)]

    def landed(self, snapshot_id=None):
        scan = self.lake.load(self.table).scan(selected_fields=("id",), snapshot_id=snapshot_id)
        return set(scan.to_arrow()["id"].to_pylist())

    def view(self, **settings):
        """Each has its own ledger as the table's home, so one writer serves several."""
        self.views.append(View(self, self.folder / f"ledger-{len(self.views)}.db", settings))
        return self.views[-1]

    def publish(self, now=None):
        self.now = max(self.now + timedelta(seconds=1), at(now) if now else self.now)
        return [view.publish() for view in self.views]

    def run_until(self, condition, what):
        def step():
            self.writer.step()
            self.publish()
            return condition()

        wait_until(step, what, timeout=120, interval=0.1)

    def drain(self, now, hour):
        """Until every watermark is at that hour."""
        self.publish(now)
        self.run_until(lambda: all(view.watermark == hour for view in self.views), f"the watermark {hour}")


@dataclass
class View:
    feed: Feed
    ledger: object
    settings: dict
    #: Whether it is expected to release hours that lack rows.
    is_blind: bool = False
    result: object = None
    #: The hours that it has released, each with the rows that it then lacked.
    released: dict = None

    @property
    def watermark(self):
        return self.result.watermark and self.result.watermark.time.strftime("%H:%M")

    def call(self, method, *arguments, **more):
        with pytest.MonkeyPatch.context() as patch, time_machine.travel(self.feed.now, tick=False):
            patch.setenv(VARIABLE, json.dumps({"conn_type": "sqlite", "host": str(self.ledger)}))
            return getattr(self.feed.hook(), method)(self.feed.table, *arguments, **more)

    def publish(self):
        feed, self.released = self.feed, self.released or {}
        settings = {
            "store": "ledger",
            "event_time_column": "ts",
            "policy": "kafka",
            "kafka_topic": feed.topic,
        }
        self.result = self.call("publish_watermark", settings=settings | self.settings)
        for each in self.call("get_partitions", at("09:00"), at("14:00")):
            if str(each.state) == "ready" and (hour := each.start.strftime("%H:%M")) not in self.released:
                due = {key for key, time in feed.sent.items() if each.start <= time < each.end}
                self.released[hour] = due - feed.landed(self.result.watermark.snapshot_id)
                assert self.is_blind or not self.released[hour], (self.settings, self.result)
        return self.result
