"""Real writers that go wrong. No hour is released without the rows that Kafka had at its end.

Each table is followed by its offset columns, and also by its writer's group if there is one.
"""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.model.status import State
from demo.processes import wait_until
from tests.engines import kafka_writers
from tests.engines.connect import PASSWORD, kafka_broker
from tests.engines.flink import flink_cluster
from tests.engines.kafka_feed import COLUMNS, Feed, grant, guarded_connection
from tests.engines.spark import spark_session
from tests.support.lake import Lake, at


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """The publisher has only the rights that the manual lists."""
    with kafka_broker(tmp_path_factory.mktemp("kafka")) as broker:
        admin = AdminClient({"bootstrap.servers": broker.address})
        for topic in ("orders", "control-iceberg"):
            grant(admin, "TOPIC", topic, "READ")
        for group in ("connect-", "flink-"):
            grant(admin, "GROUP", group, "DESCRIBE")
        yield broker


@pytest.fixture(scope="module")
def shared_lake(tmp_path_factory, broker):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (
            lake.environment | {"AIRFLOW_CONN_KAFKA_DEFAULT": guarded_connection(broker)}
        ).items():
            patch.setenv(name, value)
        yield lake


@pytest.fixture(scope="module", params=["Connect", "Flink", "Spark"])
def engine(request, tmp_path_factory, shared_lake):
    folder, writer = tmp_path_factory.mktemp("engine"), getattr(kafka_writers, request.param)
    if request.param == "Connect":
        yield writer, None
    else:
        with (
            flink_cluster(folder)
            if request.param == "Flink"
            else spark_session(folder, shared_lake) as running
        ):
            yield writer, running


@pytest.fixture
def feed(broker, shared_lake, engine, tmp_path):
    """Its writer runs, every partition has a row of 09:10, and the watermark is 09:00."""
    feed = Feed(broker, shared_lake, tmp_path)
    feed.writer = engine[0](feed, engine[1])
    feed.view(**COLUMNS)
    if feed.writer.group:
        feed.view(kafka_group=feed.writer.group)
    feed.send()
    feed.writer.start()
    feed.drain("09:15", "09:00")
    yield feed
    feed.writer.stop()


def assert_held(feed, now, cause, watermark="09:00"):
    for result, view in zip(feed.publish(now), feed.views, strict=True):
        assert (view.watermark, result.state) == (watermark, State.HELD), result
        assert cause in result.reason


def assert_all_released(feed):
    for view in feed.views:
        assert view.released == {"09:00": set(), "10:00": set()}, view.result


def test_a_writer_that_stops(feed):
    feed.writer.stop()
    assert [result.watermark.time for result in feed.publish("10:00")] == [at("10:00")] * len(feed.views)
    feed.send(1, 1, now="10:20")
    feed.publish("10:25")
    assert_held(feed, "11:30", f"{feed.topic}-1 has a backlog of 2 offsets", "10:00")
    feed.writer.start()
    feed.drain("11:35", "11:00")
    assert_all_released(feed)


def test_one_partition_that_is_paused(feed):
    """No writer reads past a transaction that is still open."""
    producer = feed.transactional()
    producer.begin_transaction()
    feed.send(2, now="09:20", producer=producer, is_aborted=True)
    stuck, others = feed.send(2, 2), feed.send(0, 1, now="10:20")
    feed.run_until(
        lambda: all(not v.result.kafka.partitions[1].backlog for v in feed.views), "the other partitions"
    )
    assert others <= feed.landed() and not stuck & feed.landed()
    assert_held(feed, "11:05", f"{feed.topic}-2 has a backlog of 3 offsets")
    producer.abort_transaction(240)
    feed.drain("11:10", "11:00")
    assert_all_released(feed)


def test_a_restart_from_the_latest_offsets(feed):
    feed.writer.stop()
    skipped = feed.send(now="09:30")
    feed.publish("09:35")
    for view in feed.views[1:]:
        view.is_blind = True
    feed.writer.start(from_latest=True)
    feed.publish("10:05")
    # It takes a moment to find the end, and passes over any row before that.
    feed.run_until(lambda: feed.send() and len(feed.landed()) >= 6, "new rows")
    feed.drain("11:05", "11:00")
    assert not skipped & feed.landed()
    by_columns, *by_group = feed.views
    [held] = by_columns.call("get_partitions", at("09:00"), at("10:00"))
    assert str(held.state) == "held" and "the writer passed over" in held.reason
    # A group's offsets do not show how they were reached.
    assert all(view.released["09:00"] == skipped for view in by_group)


def test_transactions_of_which_some_are_aborted(feed):
    producer = feed.transactional()
    for minute, is_aborted in enumerate([False, True, False, True, True, False, True]):
        producer.begin_transaction()
        feed.send(now=f"09:2{minute}", producer=producer, is_aborted=is_aborted)
        (producer.abort_transaction if is_aborted else producer.commit_transaction)(240)
        feed.publish()
    feed.drain("11:05", "11:00")
    assert feed.landed() == feed.sent.keys()
    assert_all_released(feed)


def test_a_new_partition(feed):
    feed.writer.stop()
    feed.admin.create_partitions([NewPartitions(feed.topic, 4)])[feed.topic].result()
    feed.await_partitions(4)
    feed.send(3, now="09:30")
    feed.publish("09:35")
    assert_held(feed, "10:30", f"{feed.topic}-3 has a backlog of 1 offset")
    feed.writer.start()
    feed.drain("11:05", "11:00")
    assert_all_released(feed)


def test_retention_that_passes_the_writer(feed):
    feed.writer.stop()
    feed.send(0, 0, now="09:30")
    feed.publish("09:35")
    feed.send(0, now="10:30")
    [deleted] = feed.admin.delete_records([TopicPartition(feed.topic, 0, 3)]).values()
    deleted.result()
    feed.publish("10:35")
    feed.writer.start()
    feed.drain("11:05", "11:00")
    for view in feed.views:
        assert view.released == {"10:00": set()}
        [held] = view.call("get_partitions", at("09:00"), at("10:00"))
        assert f"lacks 2 offsets of Kafka partition {feed.topic}-0, from offset 1" in held.reason


def test_a_writer_that_dies_between_its_offsets_and_its_table_commit(feed):
    def restart(*, empty_commits):
        feed.writer.stop()
        with feed.lake.load(feed.table).transaction() as change:
            change.set_properties({"flink.max-continuous-empty-commits": "1" if empty_commits else "1000000"})
        feed.writer.start()

    def run_to_failure():
        with pytest.raises(Exception, match=r"STREAM_FAILED|flink\.log"):
            wait_until(feed.writer.step, "the writer to fail")

    is_connect = isinstance(feed.writer, kafka_writers.Connect)
    if not is_connect:
        restart(empty_commits=False)  # So the commit that fails is the one with the row.
    path = feed.lake.options["uri"].removeprefix("sqlite:///")
    with ThreadPoolExecutor(1) as pool, closing(sqlite3.connect(path, timeout=240)) as catalog:
        # The table's commit waits for this lock, and is then refused.
        catalog.execute("BEGIN IMMEDIATE")
        catalog.execute(
            "CREATE TRIGGER refuse BEFORE UPDATE ON iceberg_tables BEGIN SELECT RAISE(ABORT, 'no'); END"
        )
        try:
            lost, running = feed.send(0, now="09:30"), pool.submit(list if is_connect else run_to_failure)
            if feed.writer.group:
                wait_until(lambda: feed.committed() == feed.ends(), "the writer to commit its offsets")
            catalog.commit()
            running.result()
            feed.writer.stop()
            feed.publish("09:35")
            assert_held(feed, "10:30", "has a backlog of 1 offset")
            assert not lost & feed.landed()
        finally:
            catalog.execute("DROP TRIGGER refuse")
            catalog.commit()
    restart(empty_commits=True)
    feed.drain("11:05", "11:00")
    assert_all_released(feed)


@pytest.mark.parametrize("engine", ["Flink"], indirect=True)
def test_a_keyed_paimon_table_whose_writer_stops(broker, shared_lake, engine, tmp_path, monkeypatch):
    warehouse = {"conn_type": "paimon", "extra": {"warehouse": tmp_path.as_uri()}}
    monkeypatch.setenv("AIRFLOW_CONN_PAIMON_DEFAULT", json.dumps(warehouse))
    feed = Feed(broker, shared_lake, tmp_path)
    feed.writer = kafka_writers.FlinkToPaimon(feed, engine[1])
    feed.hook, feed.landed = PaimonWatermarkHook, feed.writer.landed
    feed.view(**COLUMNS)
    feed.view(kafka_group=feed.writer.group)
    feed.send()
    feed.writer.start()
    feed.drain("09:15", "09:00")
    feed.writer.stop()
    feed.send(1, now="09:30")
    feed.publish("09:35")
    assert_held(feed, "10:30", f"{feed.topic}-1 has a backlog of 1 offset")
    feed.writer.start()
    feed.drain("11:05", "11:00")
    feed.writer.stop()
    assert_all_released(feed)


@pytest.fixture
def by_hand(broker, shared_lake, tmp_path):
    """Makes a feed, and a function that sends a row to its first partition and writes that to the table."""

    def make(prefix="orders"):
        feed = Feed(broker, shared_lake, tmp_path, prefix)

        def write(now, *, skipping=0):
            for _ in range(skipping + 1):
                [key] = feed.send(0, now=now)
            row = {"id": key, "ts": feed.now, "kafka_partition": 0, "kafka_offset": feed.ends()[0] - 1}
            table = shared_lake.load(feed.table)
            table.append(pa.Table.from_pylist([row], table.schema().as_arrow()))

        return feed, feed.view(**COLUMNS), write

    return make


def test_a_topic_that_is_made_again_holds_until_a_reset(by_hand):
    feed, view, write = by_hand()
    write("09:10")
    feed.publish("09:15")
    feed.admin.delete_topics([feed.topic])[feed.topic].result()
    wait_until(lambda: feed.topic not in feed.admin.list_topics(timeout=60).topics, "the topic to go")
    assert_held(feed, "10:05", f"has no topic '{feed.topic}'")
    feed.create_topic()
    write("10:10")
    write("10:20")  # So the offsets alone would fit.
    assert_held(feed, "11:05", "was deleted and made again")
    view.call("reset_watermark", at("10:00"))
    feed.publish("11:10")
    assert_all_released(feed)


def test_each_right_that_is_missing_is_named(by_hand, broker, monkeypatch, capfd, caplog):
    feed, view, write = by_hand("private")
    write("09:10")
    assert_held(feed, "09:15", "or does not let us describe it", None)
    grant(feed.admin, "TOPIC", feed.topic, "DESCRIBE")
    wait_until(lambda: view.publish().watermark, "the grant")
    write("09:20", skipping=1)
    assert_held(feed, "10:05", f"refused us the records of '{feed.topic}'")
    assert "refused us the offsets of group 'private'" in feed.view(kafka_group="private").publish().reason

    monkeypatch.setenv(
        "AIRFLOW_CONN_KAFKA_DEFAULT",
        guarded_connection(broker, f"not-{PASSWORD}", **{"socket.timeout.ms": 3000}),
    )
    wait_until(lambda: "refused us the list of topics" in view.publish().reason, "the refusal")
    assert PASSWORD not in "".join([view.result.reason, caplog.text, *capfd.readouterr()])
