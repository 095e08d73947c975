"""Wrong settings are caught by `init`, and whatever goes wrong later holds with its cause."""

import json
import logging
import re

import pytest
from confluent_kafka import Consumer, TopicPartition

from airflow_watermark.cli.main import main
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.status import State
from airflow_watermark.publish.configure import configure
from airflow_watermark.store.settings import as_properties, parse_settings
from demo.processes import free_port
from tests.kafka.test_offset_columns import started, watermark
from tests.support.kafka import COLUMNS, MockCluster, Topic, connection
from tests.support.lake import at

SECRET = "s3cr3t-of-the-broker"


def init(table, **settings):
    hook = table.hook
    hook._session.call(hook._ref(table.name), configure, settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": "kafka"}, "policy 'kafka' needs watermark.kafka-topic"),
        ({"kafka_group": "sink"}, "kafka-group needs watermark.kafka-topic"),
        ({"kafka_topic": "orders"}, "nothing says how far the table has got"),
        ({"kafka_topic": "a,b", **COLUMNS}, "Set watermark.kafka-topic-column"),
        ({"kafka_topic": "orders.*", **COLUMNS}, "List each topic in full"),
        ({"kafka_topic": "a", "policy": "kafka", "completeness": "99%", **COLUMNS}, "conflicts with"),
    ],
)
def test_settings_that_do_not_work_together(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        parse_settings(as_properties(settings))


def test_offset_columns_do_nothing_without_a_topic(fed, topic, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", '{"conn_type": "kafka"}')
    table = fed(policy="min", window_commits=1, kafka_topic=None)
    table.write(topic.send("09:10"), "09:15")
    result = table.publish()
    assert (watermark(result), result.kafka) == ("09:00", None)


def test_init_refuses_a_topic_or_column_that_does_not_fit(fed, topic, cluster):
    table, other = started(fed(), topic), Topic(cluster)
    other.send("09:00")
    for settings, message in [
        ({"kafka_topic": topic.name[:-1]}, f"has no topic .* the nearest is '{topic.name}'"),
        ({"kafka_topic": other.name}, f"reached offset 0 of Kafka partition {other.name}-1"),
        ({"kafka_group": "nobody"}, "group 'nobody' has no offsets in topic"),
        ({"kafka_offset_column": "topic"}, "has type string"),
        ({"kafka_offset_column": "part"}, "are both 'part'"),
        ({"kafka_conn_id": "nowhere"}, "connection 'nowhere' cannot be used"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            init(table, **settings)
    assert topic.name[:-1] not in cluster.producer.list_topics(timeout=30).topics


def test_apply_refuses_a_topic_that_does_not_exist(fed, tmp_path, capsys):
    table, file = fed(policy=None, kafka_topic=None), tmp_path / "tables.yaml"
    settings = {"event-time-column": "ts", "kafka-topic": "nowhere", "kafka-group": "sink"}
    file.write_text(json.dumps({"tables": {table.name: settings}}))
    assert main(["apply", str(file), "--yes"]) != 0
    assert "has no topic 'nowhere'" in " ".join("".join(capsys.readouterr()).split())


def test_a_wrong_topic_that_a_dag_supplies_never_releases(fed, topic, cluster):
    table, empty = fed(policy=None, kafka_topic=None), Topic(cluster)
    table.write(topic.send("09:58"), "09:59")
    for now in ("10:00", "10:01", "12:00"):
        table.wait(now)
        result = table.hook.publish_watermark(
            table.name, settings={"policy": "kafka", "kafka_topic": empty.name}
        )
        assert result.watermark is None
    assert result.state is State.HELD and "check watermark.kafka-topic" in result.reason


def test_another_cluster_holds_until_a_reset(fed, topic, monkeypatch):
    table, other = started(fed(), topic), MockCluster(1)
    monkeypatch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", connection(other.servers))
    assert f"has no topic '{topic.name}'" in table.publish(now="10:00").reason
    topic._cluster = other
    table.write(topic.send("10:10"), "10:15")
    result = table.publish(now="11:00")
    assert (watermark(result), result.state) == ("09:00", State.HELD)
    assert "reached offset 1 of" in result.reason and "which has had only 1" in result.reason

    table.hook.reset_watermark(table.name, at("10:00"))
    assert watermark(table.publish(now="12:00")) == "12:00"


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"down": True}, "did not give the list of topics .*Connection refused"),
        ({"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}, "refused us|did not give"),
        ({"security.protocol": SECRET}, "is not valid .*security.protocol"),
    ],
)
def test_a_broker_out_of_reach_holds_and_shows_no_secret(
    fed, topic, cluster, monkeypatch, caplog, capfd, extra, message
):
    caplog.set_level(logging.DEBUG)
    table = started(fed(), topic)
    servers = f"127.0.0.1:{free_port()}" if extra.pop("down", False) else cluster.servers
    config = {"socket.timeout.ms": 500, "sasl.username": "airflow", "sasl.password": SECRET, **extra}
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", connection(servers, **config))
        result = table.publish(now="10:30")
    assert (watermark(result), result.state) == ("09:00", State.HELD)
    assert re.search(message, result.reason), result.reason
    explained = table.command("explain")[1]
    assert explained["kafka"]["fault"] == result.reason
    assert SECRET not in "".join([result.reason, caplog.text, *capfd.readouterr()])
    assert watermark(table.publish()) == "10:00"


def test_the_group_of_the_connection_is_never_touched(fed, topic, cluster, monkeypatch):
    config = {"group.id": "writer", "enable.auto.commit": True, "auto.commit.interval.ms": 1}
    monkeypatch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", connection(cluster.servers, **config))
    table = started(fed(), topic)
    table.write(topic.send("09:40", "09:41")[1:], "09:45")
    assert table.publish().held  # So it has read a record.
    for group in ("writer", "airflow-watermark"):
        consumer = Consumer({**cluster.config, "group.id": group})
        assert consumer.committed([TopicPartition(topic.name, 0)], 30)[0].offset < 0
        consumer.close()
