"""Many tables on one mock cluster, and what one publish of them all costs."""

import logging
import os
import re
from collections import Counter
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from confluent_kafka import Consumer
from confluent_kafka.admin import AdminClient

from airflow_watermark.formats.iceberg.log import IcebergLog
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.publishing import Publisher, publish_all
from tests.support.kafka import COLUMNS, SCHEMA, Topic, as_table, connection


class Costs(NamedTuple):
    advanced: int
    clients: int
    #: The most that any one broker was sent, but for those that open a connection.
    requests: int
    #: How often the most opened data file was.
    opens: int


class _Requests(logging.Handler):
    def __init__(self):
        super().__init__()
        self.by_broker = Counter()

    def emit(self, record):
        if sent := re.search(r"(127\.0\.0\.1:\d+)\S*: Sent (?!ApiVersion)\w+Request", record.getMessage()):
            self.by_broker[sent[1]] += 1


def fleet_costs(cluster, lake, tables):
    """Each table has two or three topics, and so ten Kafka partitions on average."""
    refs = [IcebergTable(f"lake.of{tables}_{n}") for n in range(tables)]
    for n, ref in enumerate(refs):
        topics = [Topic(cluster) for _ in range(2 + n % 2)]
        settings = {"kafka_topic": ",".join(t.name for t in topics), "kafka_topic_column": "topic", **COLUMNS}
        table = lake.create(ref.table, SCHEMA, window_commits=None, policy="kafka", **settings)
        table.append(
            as_table([row for t in topics for k in range(4) for row in t.send("09:50", "10:10", partition=k)])
        )

    log, requests, clients, opened = logging.Logger("kafka"), _Requests(), [], Counter()
    log.addHandler(requests)

    def logged(kind, config):
        clients.append(kind({**config, "debug": "protocol", "log_level": 7, "logger": log}))
        return clients[-1]

    def scan(self, file, fields, real=IcebergLog.scan):
        opened[file.path] += 1
        return real(self, file, fields)

    with (
        patch.dict(os.environ, lake.environment, AIRFLOW_CONN_KAFKA_DEFAULT=connection(cluster.servers)),
        patch("airflow_watermark.remote.kafka.AdminClient", partial(logged, AdminClient)),
        patch("airflow_watermark.remote.kafka.Consumer", partial(logged, Consumer)),
        patch.object(IcebergLog, "scan", scan),
    ):
        results = [result for _, result in publish_all(open_session(refs[0]), refs, publish, Publisher())]
    clients[0].poll(0)  # It hands over its log.
    advanced = sum(result.advanced for result in results)
    return Costs(advanced, len(clients), max(requests.by_broker.values()), max(opened.values()))
