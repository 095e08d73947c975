"""Delta tables that Spark wrote, with the features that deltalake's writer lacks."""

import pytest

from airflow_watermark.formats.delta.adapter import DeltaCatalog
from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.tables import DeltaLakeTable
from tests.engines.spark import spark_session
from tests.support.lake import at

FEATURES = {
    "delta.columnMapping.mode": "id",
    "delta.enableDeletionVectors": "true",
    "delta.enableInCommitTimestamps": "true",
    "delta.checkpointPolicy": "v2",
    "delta.checkpointInterval": "4",
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with spark_session(tmp_path_factory.mktemp("spark"), None) as session:
        yield session


def values(*rows):
    listed = ", ".join(f"({id}, TIMESTAMP '2026-03-01 {time}Z', 'a b')" for id, time in rows)
    return f"SELECT /*+ COALESCE(1) */ * FROM VALUES {listed} AS v(id, ts, shard)"


@pytest.mark.timeout(900)
def test_a_table_with_every_feature(spark, delta):
    table = f"delta.`{delta.path}`"

    def run(sql):
        spark.sql(sql)
        return DeltaCatalog().load(DeltaLakeTable(delta.path))

    def kind_of(sql):
        log = run(sql)
        return log.kind(log.head, None)

    def merge(*rows):
        return (
            f"MERGE INTO {table} t USING ({values(*rows)}) s ON s.id = t.id "
            "WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )

    spark.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")
    properties = ", ".join(f"'{key}' = '{value}'" for key, value in FEATURES.items())
    columns = "(id INT, ts TIMESTAMP, shard STRING) USING delta PARTITIONED BY (shard)"
    assert kind_of(f"CREATE TABLE {table} {columns} TBLPROPERTIES ({properties})") is Kind.NONE
    log = run(f"INSERT INTO {table} {values((1, '10:10:00'), (2, '10:59:59.999999'))}")
    [file] = log.files(log.head, fields := log.fields()[1:])
    low, high = (at(time).timestamp() * 1000 for time in ("10:10", "10:59:59.999"))
    assert [file.bounds[field.id] for field in fields] == [(low, high, 0), ("a b", "a b", 0)]
    assert log.head.committed_at == delta.action(1, "commitInfo")["inCommitTimestamp"]
    assert [len(column) for column in next(log.scan(file, fields))] == [2, 2]

    assert kind_of(merge((3, "11:05:00"), (4, "11:06:00"))) is Kind.APPEND
    assert kind_of(f"OPTIMIZE {table}") is Kind.NONE
    assert kind_of(f"DELETE FROM {table} WHERE id = 1") is Kind.DELETE
    assert delta.action(4, "add")["deletionVector"]
    assert kind_of(merge((2, "13:00:00"))) is Kind.REWRITE
    renamed = run(f"ALTER TABLE {table} RENAME COLUMN ts TO event_time")
    assert (renamed.fields()[1].name, renamed.fields()[1].id) == ("event_time", fields[0].id)

    restored = run(f"RESTORE TABLE {table} TO VERSION AS OF 2")
    assert [entry.id for entry in restored.entries()] == [7, 2, 1, 0]
    replaced = run(f"CREATE OR REPLACE TABLE {table} USING delta AS {values((9, '14:00:00'))}")
    assert (replaced.descends_from(7, None), replaced.kind(replaced.head, None)) == (False, Kind.APPEND)


@pytest.mark.timeout(900)
@pytest.mark.usefixtures("ledger_file")
def test_saving_over_part_of_a_table_is_no_replacement(spark, delta):
    def save(id, **options):
        rows = (
            spark.sql(values((id, "10:10:00")))
            .select("ts", "shard", "id")
            .write.format("delta")
            .partitionBy("id")
        )
        rows.options(path=delta.path, **options).mode("overwrite").saveAsTable("saved")
        log = DeltaCatalog().load(DeltaLakeTable(delta.path))
        return log.descends_from(0, None), log.kind(log.head, None)

    save(1)
    assert save(2, partitionOverwriteMode="dynamic") == (True, Kind.APPEND)
    assert save(2, partitionOverwriteMode="dynamic") == (True, Kind.REWRITE)
    with delta.edit(delta.version) as actions:  # As older releases log it.
        actions[0]["commitInfo"]["operationParameters"] = {}
    (delta.log / f".{delta.file(delta.version).name}.crc").unlink()
    assert save(2, replaceWhere="id = 2") == (True, Kind.REWRITE)
    hook = DeltaWatermarkHook()
    hook.declare_watermark(delta.path, at("10:00"))
    assert save(3) == (False, Kind.APPEND)
    assert hook.declare_watermark(delta.path, at("11:00"), at("10:00")).watermark.time == at("11:00")


@pytest.mark.timeout(900)
@pytest.mark.usefixtures("ledger_file")
def test_what_spark_writes_in_another_zone(spark, delta):
    """A vector column, local partition values, statistics only as a struct, and a restore to a time."""
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql.functions import array, lit

    hook, table = DeltaWatermarkHook(), f"delta.`{delta.path}`"
    settings = {"event-time-column": "ts", "event-time-timezone": "Europe/Paris", "window-commits": 1}
    spark.conf.set("spark.sql.session.timeZone", "Europe/Paris")
    spark.conf.set("spark.databricks.delta.write.utcTimestampPartitionValues", "false")
    for option, value in (("writeStatsAsJson", "false"), ("writeStatsAsStruct", "true")):
        spark.conf.set(f"spark.databricks.delta.properties.defaults.checkpoint.{option}", value)
    spark.conf.set("spark.databricks.delta.properties.defaults.checkpointInterval", "1")

    def append(time):
        rows = spark.sql(values((1, time))).withColumn("features", array_to_vector(array(lit(1.0))))
        rows = rows.selectExpr("*", "TIMESTAMP '9999-12-31 00:00:00Z' AS valid_to")
        rows.write.format("delta").partitionBy("ts").mode("append").save(delta.path)

    append("09:00:00")
    append("10:00:00")
    assert delta.action(1, "add")["partitionValues"] == {"ts": "2026-03-01 11:00:00"}
    assert hook.publish_watermark(delta.path, settings=settings).watermark.time == at("10:00")
    log = DeltaCatalog().load(DeltaLakeTable(delta.path))
    assert [file.bounds[log.fields()[0].id] for file in log.live_files(log.fields()[:1])] == [(1, 1, 0)] * 2

    append("11:00:00")
    spark.conf.set(
        "spark.sql.session.timeZone", "UTC"
    )  # In any other, Spark misreads the time to restore to.
    for version, expected in ((1, (at("10:00"), False)), (0, (None, True))):
        history = spark.sql(f"DESCRIBE HISTORY {table}").where(f"version = {version}")
        [[time]] = history.selectExpr("CAST(timestamp AS STRING)").collect()
        spark.sql(f"RESTORE TABLE {table} TO TIMESTAMP AS OF '{time}'")
        status = hook.get_status(delta.path)
        assert (status.watermark and status.watermark.time, status.state == "rolled back") == expected
