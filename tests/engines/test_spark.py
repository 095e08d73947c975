"""Spark's writes, stamped by `writers.spark`, and its maintenance procedures."""

import bisect
import json
import re

import pytest

from airflow_watermark.commits import stamps
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.digest import Digest
from airflow_watermark.model.status import State
from airflow_watermark.model.times import to_millis
from airflow_watermark.policies.estimates import Percentile
from tests.engines.jvm import sql_options
from tests.engines.sensing import figures, findings_by_snapshot, iceberg_released
from tests.engines.spark import spark_session
from tests.support.lake import Lake, at

COLUMNS = "id BIGINT, ts TIMESTAMP, shard STRING"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in lake.environment.items():
            patch.setenv(name, value)
        yield lake
    lake.catalog.close()


@pytest.fixture(scope="module")
def spark(tmp_path_factory, lake):
    with spark_session(tmp_path_factory.mktemp("spark"), lake) as session:
        yield session


@pytest.fixture
def append(spark):
    from airflow_watermark.writers.spark import append

    yield append
    spark.conf.set("spark.sql.session.timeZone", "UTC")


class Table:
    def __init__(self, spark, lake, name):
        self._spark, self._lake = spark, lake
        self.name, self.in_spark = f"lake.{name}", f"iceberg_default.lake.{name}"

    def create(self, columns=COLUMNS, properties=None, **settings):
        settings = {"event_time_column": "ts", "window_commits": 1, **settings}
        named = {f"watermark.{k.replace('_', '-')}": v for k, v in settings.items() if v is not None}
        self.sql(f"CREATE TABLE $t ({columns}) TBLPROPERTIES {sql_options(named | (properties or {}))}")

    def sql(self, statement):
        return self._spark.sql(statement.replace("$t", self.in_spark)).collect()

    def call(self, procedure, arguments=""):
        self.sql(f"CALL iceberg_default.system.{procedure}(table => '$t'{arguments and ', '}{arguments})")

    def insert(self, *times):
        """One commit for each time. Returns the last one's snapshot id."""
        for time in times:
            self.sql(f"INSERT INTO $t VALUES ({at(time).hour}, TIMESTAMP '{at(time)}', 'a')")
        return self.load().metadata.current_snapshot_id

    def expire(self):
        self.call("expire_snapshots", "older_than => TIMESTAMP '2100-01-01 00:00:00', retain_last => 1")

    def publish(self):
        IcebergWatermarkHook().publish_watermark(self.name)
        return iceberg_released(self.name)

    def load(self):
        return self._lake.load(self.name)

    def summary(self):
        return self.load().current_snapshot().summary.additional_properties

    def findings_from_files(self):
        """What a publisher finds in the newest commit when it scans the files and ignores the stamp."""
        table = self.load()
        table.current_snapshot().summary.additional_properties.pop(stamps.COLUMN)
        return findings_by_snapshot(table, Percentile(1))[table.metadata.current_snapshot_id]


@pytest.fixture
def table(spark, lake, request):
    return Table(spark, lake, re.sub(r"\W", "_", request.node.name).lower())


def stamped(summary):
    return tuple(int(summary[key]) for key in (stamps.MIN, stamps.MAX, stamps.COUNT))


def test_a_stamp_says_what_the_files_say_and_spares_reading_them(spark, append, table):
    table.create(policy="percentile")
    lateness = "CAST(exp(10 + 2 * randn(7)) AS BIGINT)"
    rows = spark.range(200_000, numPartitions=4).selectExpr(
        "id",
        f"IF(id % 50 = 0, NULL, timestamp_millis({to_millis(at('12:30'))} - {lateness})) AS ts",
        "'a' AS shard",
    )
    append(rows, table.in_spark, snapshot_properties={"job": "Nightly"})

    summary = table.summary()
    assert summary["job"] == "Nightly"
    assert stamped(summary) == figures(table.findings_from_files().evidence)
    assert len(summary[stamps.DIGEST]) <= 512
    times = sorted(
        t // 1000 for t in table.load().scan().to_arrow()["ts"].drop_null().cast("int64").to_pylist()
    )
    for fraction, allowed in ((0.01, 0.0025), (0.001, 0.0005)):
        rank = bisect.bisect(times, Digest.decode(summary[stamps.DIGEST]).quantile(fraction)) / len(times)
        assert rank == pytest.approx(fraction, abs=allowed)

    for file in table.load().scan().plan_files():
        table.load().io.delete(file.file.file_path)
    assert table.publish() == "11:00"


@pytest.mark.parametrize(
    ("stored", "given", "settings", "lowest"),
    [
        pytest.param(
            "TIMESTAMP", "TIMESTAMP '1969-12-31 23:59:59.9995Z'", {}, "1969-12-31T23:59:59.999", id="old"
        ),
        pytest.param(
            "TIMESTAMP_NTZ",
            "TIMESTAMP_NTZ '2026-03-08 02:30:01.2349'",  # A time that the session's zone skips.
            {"event_time_timezone": "Asia/Kolkata"},
            "2026-03-07T21:00:01.234",
            id="no-zone",
        ),
        pytest.param("TIMESTAMP_NTZ", "TIMESTAMP '2026-03-01 10:20:00Z'", {}, "05:20", id="cast-on-write"),
        pytest.param("INT", "1772360400", {"event_time_unit": "s"}, "10:20", id="seconds"),
        pytest.param("BIGINT", "1772360400000999999", {"event_time_unit": "ns"}, "10:20", id="nanoseconds"),
        pytest.param(
            "STRING",
            "'2026-03-01T12:20:00.5+02:00'",
            {"event_time_timezone": "Asia/Tokyo"},
            "10:20:00.500",
            id="text",
        ),
    ],
)
def test_each_type_of_column_is_stamped_as_it_is_stored(
    spark, append, table, stored, given, settings, lowest
):
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    table.create(f"meta STRUCT<`At Time`: {stored}>", event_time_column="meta.At Time", **settings)
    append(spark.sql(f"SELECT named_struct('at time', {given}) AS meta"), table.in_spark)

    assert stamped(table.summary()) == (to_millis(at(lowest)), to_millis(at(lowest)), 1)
    assert stamped(table.summary()) == figures(table.findings_from_files().evidence)
    if at(lowest).year > 1970:  # A stamp with placeholder times does not spare the files.
        for file in table.load().scan().plan_files():
            table.load().io.delete(file.file.file_path)
    [findings] = findings_by_snapshot(table.load(), Percentile(1)).values()
    assert findings.evidence.digest.quantile(0.01) == to_millis(at(lowest))


def test_text_that_spark_might_misread_is_left_to_the_publisher(spark, append, table, caplog):
    table.create("ts STRING")
    append(spark.sql("VALUES ('2026-03-01T11:20:00Z'), ('2026-03-01 10:20') AS rows(ts)"), table.in_spark)
    assert stamps.COLUMN not in table.summary()
    assert "has no statistics" in caplog.text
    assert table.publish() == "10:00"


def test_each_source_is_stamped(spark, append, table):
    table.create(source_column="shard")
    values = "(1, '11:10', 'eu'), (2, '11:40', 'eu'), (3, '09:20', NULL), (4, NULL, 'us')"
    rows = spark.sql(f"VALUES {values} AS rows(id, ts, shard)")
    append(rows.selectExpr("id", "timestamp('2026-03-01 ' || ts) AS ts", "shard"), table.in_spark)

    sources = {name: f and tuple(f) for name, f in json.loads(table.summary()[stamps.SOURCES]).items()}
    assert sources.keys() == {"eu", "us", "(null)"}
    assert sources == {name: figures(e) for name, e in table.findings_from_files().sources.items()}

    append(
        spark.range(5000).selectExpr("id", "timestamp('2026-03-01') AS ts", "string(id) AS shard"),
        table.in_spark,
    )
    assert stamps.SOURCES not in table.summary()
    assert table.summary()[stamps.COUNT] == "5000"


def test_the_stamp_describes_the_rows_written_when_each_evaluation_differs(spark, append, table):
    table.create()
    unseeded = "double(java_method('java.lang.Math', 'random'))"
    moving = f"timestamp_seconds(1772300000 + 10000 * {unseeded})"
    append(spark.range(100).selectExpr("id", f"{moving} AS ts", "'a' AS shard"), table.in_spark)
    assert stamped(table.summary()) == figures(table.findings_from_files().evidence)


def test_no_rows_are_no_evidence(spark, append, table):
    table.create()
    append(spark.sql("SELECT 1L AS id, CAST(NULL AS TIMESTAMP) AS ts, 'a' AS shard"), table.in_spark)
    assert table.summary()[stamps.COUNT] == "0"
    append(spark.table(table.in_spark).limit(0), table.in_spark)
    assert table.publish() is None


def test_a_stream_is_stamped_batch_by_batch(spark, append, table, tmp_path):
    table.create()
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "1.json").write_text('{"id": 1, "ts": "2026-03-01T10:20:00Z", "shard": "a"}')
    stream = spark.readStream.schema(COLUMNS).json(str(tmp_path / "in"))
    with pytest.raises(ConfigurationError, match="foreachBatch"):
        append(stream, table.in_spark)

    writer = stream.writeStream.foreachBatch(lambda batch, _: append(batch, table.in_spark))
    writer.trigger(availableNow=True).start(checkpointLocation=str(tmp_path / "state")).awaitTermination()
    assert table.summary()[stamps.MIN] == str(to_millis(at("10:20")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"event_time_column": None}, "is not set"),
        ({"event_time_column": "tss"}, "'tss'.*of the table.*Did you mean 'ts'"),
        ({"source_column": "shard"}, "'shard'.*of the DataFrame"),
        ({"event_time_column": "id"}, "needs a unit"),
        ({"event_time_column": "day"}, "has type double"),
    ],
    ids=["unset", "misspelt", "absent", "unit", "type"],
)
def test_bad_settings_are_named_and_nothing_is_written(spark, append, table, settings, message):
    table.create(f"{COLUMNS}, day DOUBLE", **settings)
    with pytest.raises(ConfigurationError, match=f"{table.in_spark}: .*{message}"):
        append(spark.sql("SELECT 1L AS id, now() AS ts, 1.5D AS day"), table.in_spark)
    assert not table.load().snapshots()


def test_a_renamed_column_is_still_the_one_that_counts(spark, append, table):
    table.create()
    table.insert("08:10")
    table.publish()
    table.sql("ALTER TABLE $t RENAME COLUMN ts TO changed_at")
    row = "SELECT 1L AS id, TIMESTAMP '2026-03-01 {}' AS changed_at, 'a' AS shard"
    append(spark.sql(row.format("09:10:00")), table.in_spark)
    assert table.publish() == "09:00"

    table.sql("ALTER TABLE $t ADD COLUMN ts TIMESTAMP")
    append(spark.sql(row.format("10:10:00") + ", TIMESTAMP '2026-03-01 20:00:00' AS ts"), table.in_spark)
    assert table.publish() == "10:00"


@pytest.mark.parametrize("version", [1, 2])
def test_expiry_and_compaction_change_nothing(table, version):
    table.create(properties={"format-version": version})
    table.insert("09:10", "10:10")
    assert table.publish() == "10:00"
    table.insert("10:20", "10:30")
    table.call("rewrite_data_files", "options => map('rewrite-all', 'true')")
    table.call("rewrite_manifests")
    table.expire()
    assert len(table.load().snapshots()) == 1
    assert table.publish() == "10:00"

    watermark = IcebergWatermarkHook().get_watermark(table.name)
    assert (watermark.time, watermark.snapshot_id) == (at("10:00"), table.load().snapshots()[0].snapshot_id)
    table.insert("11:10")
    assert table.publish() == "11:00"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("loss", ["rollback", "replace", "replace_with_rows"])
def test_lost_rows_hold_every_hour_until_a_reset(table, loss, version):
    table.create(properties={"format-version": version})
    early = table.insert("08:10")
    table.insert("09:10", "10:10")
    assert table.publish() == "10:00"

    if loss == "rollback":
        table.call("rollback_to_snapshot", f"snapshot_id => {early}")
    else:
        rows = "AS SELECT * FROM $t WHERE id = 8" if loss == "replace_with_rows" else f"({COLUMNS})"
        table.sql(f"CREATE OR REPLACE TABLE $t {rows}")
    assert iceberg_released(table.name) is None

    table.insert("11:10", "12:10")
    assert table.publish() is None
    table.insert("12:20")
    table.expire()
    assert table.publish() is None
    assert IcebergWatermarkHook().get_status(table.name).state is State.ROLLED_BACK

    IcebergWatermarkHook().reset_watermark(table.name, at("08:00"))
    assert iceberg_released(table.name) == "08:00"
    table.insert("13:10")
    assert table.publish() == "13:00"


def test_a_rollback_that_keeps_the_published_rows_changes_nothing(table):
    table.create()
    kept = table.insert("10:10")
    table.publish()
    table.insert("11:10")
    table.call("rollback_to_snapshot", f"snapshot_id => {kept}")
    assert table.publish() == "10:00"


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_updates_and_deletes_do_not_stall_the_next_append(table, mode):
    table.create(properties={f"write.{kind}.mode": mode for kind in ("update", "delete")})
    table.sql(f"INSERT INTO $t SELECT id, TIMESTAMP '{at('08:10')}', 'a' FROM range(0, 10, 1, 1)")
    assert table.publish() == "08:00"
    table.sql("UPDATE $t SET shard = 'b' WHERE id = 1")
    table.sql("DELETE FROM $t WHERE id = 2")
    assert table.publish() == "08:00"
    table.insert("10:10")
    assert table.publish() == "10:00"


def test_rows_on_a_branch_count_only_once_main_has_them(table):
    table.create()
    table.insert("08:10")
    table.sql("ALTER TABLE $t CREATE BRANCH audit")
    table.sql(f"INSERT INTO $t.branch_audit VALUES (1, TIMESTAMP '{at('11:10')}', 'a')")
    assert table.publish() == "08:00"
    table.call("fast_forward", "branch => 'main', to => 'audit'")
    assert table.publish() == "11:00"


def test_a_format_3_table_is_published_and_spark_carries_on(table):
    table.create(properties={"format-version": 3, "write.delete.mode": "merge-on-read"})
    table.sql(f"INSERT INTO $t SELECT id, TIMESTAMP '{at('10:10')}', 'a' FROM range(0, 10, 1, 1)")
    table.sql("DELETE FROM $t WHERE id = 2")
    assert table.summary()["added-dvs"] == "1"
    assert IcebergWatermarkHook().publish_watermark(table.name).watermark.time == at("10:00")
    table.sql("DELETE FROM $t WHERE id = 3")
    assert (table.summary()["added-dvs"], table.summary()["total-position-deletes"]) == ("1", "2")
