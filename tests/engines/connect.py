"""A real Kafka broker, and a Connect worker that runs Iceberg's sink."""

import json
from contextlib import contextmanager, suppress

import requests

from airflow_watermark.model.times import to_millis
from demo.processes import free_port, wait_until
from tests.engines.jvm import Jvm, jdbc_catalog
from tests.support.lake import at

PASSWORD = "only-for-tests"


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


class Broker:
    """Writers reach it at `address`. At `guarded_address`, the user `airflow` has what it is granted."""

    def __init__(self, jvm, folder):
        self.jvm = jvm
        self.address, self.guarded_address, controller, rest = (f"127.0.0.1:{free_port()}" for _ in range(4))
        self._connectors = f"http://{rest}/connectors"
        server = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.guarded_address},"
            f"CONTROLLER://{controller}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,"
            "CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
                f'org.apache.kafka.common.security.plain.PlainLoginModule required user_airflow="{PASSWORD}";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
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
            "bootstrap.servers": self.address,
            "listeners": f"http://{rest}",
            "key.converter": "org.apache.kafka.connect.storage.StringConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": "false",
            "offset.storage.file.filename": folder / "offsets",
            "offset.flush.interval.ms": 250,  # An idle task looks at the control topic this often.
            "plugin.discovery": "service_load",
        }
        jvm.call("broker", _write(folder / "server.properties", server), self.address)
        jvm.call("topic", "control-iceberg", 1)
        jvm.call("worker", _write(folder / "worker.properties", worker))

    def start_sink(self, topic, lake, table, more=None):
        """Its name is its topic's."""
        config = {
            "connector.class": "org.apache.iceberg.connect.IcebergSinkConnector",
            "tasks.max": 1,
            "topics": topic,
            "iceberg.tables": table,
            "iceberg.catalog": lake.conn_id,
            **{f"iceberg.catalog.{key}": value for key, value in jdbc_catalog(lake).items()},
            "iceberg.kafka.bootstrap.servers": self.address,
            "iceberg.control.commit.interval-ms": 1000,
            **(more or {}),
        }
        wait_until(self._is_up, "the worker to start")
        answer = requests.put(f"{self._connectors}/{topic}/config", json=config, timeout=240)
        assert answer.ok, answer.text

    def stop_sink(self, topic):
        assert requests.delete(f"{self._connectors}/{topic}", timeout=240).status_code in (204, 404)

    def _is_up(self):
        with suppress(requests.ConnectionError):
            return requests.get(self._connectors, timeout=240).ok


@contextmanager
def kafka_broker(folder):
    with Jvm("connect", folder) as jvm:
        yield Broker(jvm, folder)


def sunk_topic(broker, lake, table, partitions):
    """A topic that is being written to `table`."""
    broker.jvm.call("topic", "events", partitions)
    broker.start_sink("events", lake, table)
    return Topic(broker.jvm, "events")


def _write(path, properties):
    path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    return path
