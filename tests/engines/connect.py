"""A real Kafka broker, and a Connect worker that runs Iceberg's sink."""

import json
from contextlib import contextmanager

from airflow_watermark.model.times import to_millis
from demo.processes import free_port
from tests.engines.jvm import Jvm, jdbc_catalog
from tests.support.lake import at


class Topic:
    def __init__(self, jvm, name):
        self._jvm, self._name = jvm, name

    def send(self, times):
        """Produce one record for each `{partition: time}`. The time is the record's and its row's."""
        records = [
            f"{partition},{to_millis(at(time))},"
            + json.dumps({"id": 1, "ts": at(time).isoformat(), "shard": str(partition)})
            for partition, time in times.items()
        ]
        self._jvm.call("send", self._name, *records)


@contextmanager
def sunk_topic(folder, lake, table, partitions):
    """A topic that is being written to `table`."""
    broker, controller = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    server = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://{broker},CONTROLLER://{controller}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": folder / "kafka",
        "log.retention.ms": -1,  # The records are dated in the past.
        "broker.session.timeout.ms": 300_000,
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
    }
    worker = {
        "bootstrap.servers": broker,
        "listeners": "http://127.0.0.1:0",
        "key.converter": "org.apache.kafka.connect.storage.StringConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "offset.storage.file.filename": folder / "offsets",
        "offset.flush.interval.ms": 250,  # An idle task looks at the control topic this often.
        "plugin.discovery": "service_load",
    }
    sink = {
        "name": "sink",
        "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
        "tasks.max": 1,
        "topics": "events",
        "iceberg.tables": table,
        "iceberg.catalog": lake.conn_id,
        **{f"iceberg.catalog.{key}": value for key, value in jdbc_catalog(lake).items()},
        "iceberg.kafka.bootstrap.servers": broker,
        "iceberg.control.commit.interval-ms": 1000,
    }
    with Jvm("connect", folder) as jvm:
        jvm.call("broker", _write(folder / "server.properties", server), broker)
        jvm.call("topic", "control-iceberg", 1)
        jvm.call("topic", "events", partitions)
        jvm.call(
            "worker", _write(folder / "worker.properties", worker), _write(folder / "sink.properties", sink)
        )
        yield Topic(jvm, "events")


def _write(path, properties):
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    return path
