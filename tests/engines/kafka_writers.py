"""Kafka Connect, Flink and Spark, each writing a topic to an Iceberg table, behind the same calls.

`step` lets a writer that runs commit what it has read. `stop` keeps its state, and `start` goes on from that.
"""

from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, TopicPartition

from demo.processes import wait_until
from tests.engines.jvm import jdbc_catalog, sql_options


class Connect:
    def __init__(self, feed, engine):
        self._feed, self.group = feed, f"connect-{feed.topic}"

    def start(self, *, from_latest=False):
        feed = self._feed
        if from_latest:
            ends = [TopicPartition(feed.topic, number, end) for number, end in enumerate(feed.ends())]
            request = ConsumerGroupTopicPartitions(self.group, ends)
            feed.admin.alter_consumer_group_offsets([request])[self.group].result()
        more = {
            "consumer.override.isolation.level": "read_committed",
            "consumer.override.metadata.max.age.ms": 1000,
            "iceberg.control.commit.interval-ms": 500,
            "iceberg.control.commit.timeout-ms": 2000,
            "transforms": "kafka",
            "transforms.kafka.type": "org.apache.iceberg.connect.transforms.KafkaMetadataTransform",
            "transforms.kafka.field_name": "kafka",
        }
        feed.broker.start_sink(feed.topic, feed.lake, feed.table, more)

    def step(self):
        """It commits on its own timer."""

    def stop(self):
        self._feed.broker.stop_sink(self._feed.topic)
        groups = self._feed.admin.describe_consumer_groups
        wait_until(
            lambda: groups([self.group])[self.group].result().state != ConsumerGroupState.STABLE, "its end"
        )


class Flink:
    def __init__(self, feed, engine):
        self._feed, self._flink, self.group = feed, engine, f"flink-{feed.topic}"
        self._job = self._checkpoint = None

    def start(self, *, from_latest=False):
        feed, flink = self._feed, self._flink
        source = {
            "connector": "kafka",
            "topic": feed.topic,
            "properties.bootstrap.servers": feed.broker.address,
            "properties.group.id": self.group,
            "properties.isolation.level": "read_committed",
            "properties.auto.offset.reset": "earliest",
            "scan.startup.mode": "latest-offset" if from_latest else "earliest-offset",
            "scan.topic-partition-discovery.interval": "1s",
            "format": "json",
            "json.timestamp-format.standard": "ISO-8601",
        }
        flink.reset()
        target = self._target()
        flink.define(
            "CREATE TEMPORARY TABLE records (id BIGINT, ts TIMESTAMP_LTZ(6), "
            f"`partition` INT METADATA VIRTUAL, `offset` BIGINT METADATA VIRTUAL) WITH {sql_options(source)}"
        )
        insert = f"INSERT INTO {target} SELECT * FROM records"
        self._job = flink.stream(insert, None if from_latest else self._checkpoint)

    def _target(self):
        lake = self._feed.lake
        self._flink.add_catalog(lake.conn_id, {"type": "iceberg", **jdbc_catalog(lake)})
        return f"{lake.conn_id}.{self._feed.table}"

    def step(self):
        if self._job:
            self._checkpoint = self._job.checkpoint()

    def stop(self):
        self._flink.reset()
        self._job = None


class FlinkToPaimon(Flink):
    """Its table has a key, and a commit for every checkpoint."""

    def _target(self):
        flink, name = self._flink, f"paimon.{self._feed.table}"
        flink.add_catalog("paimon", {"type": "paimon", "warehouse": self._feed.folder.as_uri()})
        flink.sql("CREATE DATABASE IF NOT EXISTS paimon.lake")
        flink.sql(
            f"CREATE TABLE IF NOT EXISTS {name} (id BIGINT, ts TIMESTAMP_LTZ(6), kafka_partition INT, "
            "kafka_offset BIGINT, PRIMARY KEY (id) NOT ENFORCED) "
            f"WITH {sql_options({'bucket': 2, 'commit.force-create-snapshot': True})}"
        )
        return name

    def landed(self, snapshot_id):
        hint = f"/*+ OPTIONS('scan.snapshot-id' = '{snapshot_id}') */"
        return {int(key) for [key] in self._flink.sql(f"SELECT id FROM paimon.{self._feed.table} {hint}")}


class Spark:
    #: It keeps its offsets in its checkpoint alone.
    group = None

    def __init__(self, feed, engine):
        self._feed, self._spark, self._is_running, self._starting = feed, engine, False, "earliest"

    def start(self, *, from_latest=False):
        self._is_running, self._starting = True, "latest" if from_latest else self._starting

    def step(self):
        if not self._is_running:
            return
        feed = self._feed
        options = {
            "kafka.bootstrap.servers": feed.broker.address,
            "kafka.isolation.level": "read_committed",
            "subscribe": feed.topic,
            "startingOffsets": self._starting,
            "failOnDataLoss": "false",
        }
        records = self._spark.readStream.format("kafka").options(**options).load()
        rows = records.selectExpr(
            "inline(array(from_json(string(value), 'id BIGINT, ts TIMESTAMP')))",
            "partition AS kafka_partition",
            "offset AS kafka_offset",
        )
        writer = rows.writeStream.format("iceberg").trigger(availableNow=True)
        writer = writer.option("checkpointLocation", str(feed.folder / self._starting))
        writer.toTable(f"{feed.lake.conn_id}.{feed.table}").awaitTermination()

    def stop(self):
        self._is_running = False
