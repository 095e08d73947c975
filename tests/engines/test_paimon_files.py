"""Our reading of manifests and data files, against what Flink writes from a JVM that is not in UTC."""

import json
import shutil

import pyarrow as pa
import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.paimon.adapter import PaimonCatalog
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.tables import PaimonTable
from tests.engines.flink import flink_cluster
from tests.engines.jvm import sql_options
from tests.support.lake import at
from tests.support.paimon import ms

TABLE = "paimon.lake.orders"
TEN, ELEVEN = ms("10:00") * 1000, ms("11:00") * 1000
DAY = ms("00:00") // 86_400_000


def times(kind, fraction, micros):
    literals = [f"CAST(TIMESTAMP '2026-03-01 {hour}:00:00{fraction}' AS {kind})" for hour in (10, 11)]
    return kind, literals, [TEN + micros, ELEVEN + micros]


#: Each column's type, two values in SQL, and the same as bounds give them.
COLUMNS = {
    "tiny": ("TINYINT", ["CAST(-3 AS TINYINT)", "CAST(4 AS TINYINT)"], [-3, 4]),
    "whole": ("INT", ["-70000", "70000"], [-70000, 70000]),
    "big": ("BIGINT", ["-5000000000", "5000000000"], [-5_000_000_000, 5_000_000_000]),
    "short": ("STRING", ["'é-1'"] * 2, ["é-1"] * 2),
    "long": ("VARCHAR(40)", ["'shard-twelve'"] * 2, ["shard-twelve"] * 2),
    "dated": ("DATE", ["DATE '2026-03-01'", "DATE '2026-03-02'"], [DAY, DAY + 1]),
    "ts0": times("TIMESTAMP(0)", "", 0),
    "ts3": times("TIMESTAMP(3)", ".123", 123_000),
    "ts6": times("TIMESTAMP(6)", ".123456", 123_456),
    "ltz3": times("TIMESTAMP_LTZ(3)", ".123", 123_000),
    "ltz6": times("TIMESTAMP_LTZ(6)", ".123456", 123_456),
}
PARTITIONS = {
    "p_text": ("STRING", "'a/b=c: 100% 湖'"),
    "p_null": ("STRING", "CAST(NULL AS STRING)"),
    "p_date": ("DATE", "DATE '2026-03-01'"),
    "p_hour": ("TIMESTAMP(3)", "TIMESTAMP '2026-03-01 10:00:00'"),
    "p_fine": ("TIMESTAMP(6)", "TIMESTAMP '2026-03-01 10:00:00.12'"),
    "p_flag": ("BOOLEAN", "TRUE"),
    "p_cost": ("DECIMAL(20, 2)", "-1.50"),
}


@pytest.fixture(scope="module")
def _flink_cluster(tmp_path_factory):
    with flink_cluster(tmp_path_factory.mktemp("flink"), "America/New_York") as cluster:
        yield cluster


@pytest.fixture
def load(flink, tmp_path):
    warehouse = {"warehouse": tmp_path.as_uri()}
    flink.add_catalog("paimon", {"type": "paimon", **warehouse})
    flink.sql("CREATE DATABASE paimon.lake")

    return lambda: PaimonCatalog(warehouse).load(PaimonTable("lake.orders"))


def read(log, name, entry=None):
    """A column's bounds in a commit's one file, and its values in the same units."""
    [field] = [field for field in log.fields() if field.name == name]
    [file] = log.files(entry or log.head, [field])
    values = pa.chunked_array([batch[0] for batch in log.scan(file, [field])])
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us", values.type.tz)).cast(pa.int64())
    values = values.cast(pa.int32()) if pa.types.is_date(values.type) else values
    return file.bounds.get(field.id), values.sort().to_pylist()  # Flink writes rows in any order.


@pytest.mark.parametrize(
    "options",
    [
        {"file.format": "parquet", "manifest.compression": "snappy", "data-file.path-directory": "data"},
        {"file.format": "orc", "manifest.format": "orc", "partition.legacy-name": False},
        {"file.format": "avro", "fields.tiny.stats-mode": "none"},
    ],
    ids=lambda options: options["file.format"],
)
def test_bounds_and_values_of_every_type(flink, load, options):
    columns = ", ".join(f"`{name}` {column[0]}" for name, column in (COLUMNS | PARTITIONS).items())
    flink.sql(
        f"CREATE TABLE {TABLE} (nested ROW<at_ms BIGINT>, {columns}) "
        f"PARTITIONED BY ({', '.join(PARTITIONS)}) WITH {sql_options(options)}"
    )
    rows = [
        [
            f"CAST(ROW({n}) AS ROW<at_ms BIGINT>)",
            *(c[1][n] for c in COLUMNS.values()),
            *(p[1] for p in PARTITIONS.values()),
        ]
        for n in (0, 1)
    ]
    flink.sql(f"INSERT INTO {TABLE} VALUES " + ", ".join(f"({', '.join(row)})" for row in rows))
    flink.sql(f"ALTER TABLE {TABLE} RENAME `big` TO `renamed`")
    log = load()

    found = {name: read(log, name.replace("big", "renamed")) for name in COLUMNS}

    expected = {name: ((*values, 0), values) for name, (_, _, values) in COLUMNS.items()}
    if "fields.tiny.stats-mode" in options:
        expected["tiny"] = ((None, None, None), [-3, 4])
    assert found == expected
    assert read(log, "nested.at_ms") == ((None, None, None), [0, 1])
    assert read(log, "p_hour") == ((TEN, TEN, 0), [TEN, TEN])
    assert read(log, "p_null") == ((None, None, 2), [None, None])


def test_a_table_of_dates_and_hours_needs_no_data_file(flink, load, ledger_file, tmp_path, monkeypatch):
    flink.sql(f"CREATE TABLE {TABLE} (id INT, dt DATE, hr STRING) PARTITIONED BY (dt, hr)")
    flink.sql(f"INSERT INTO {TABLE} VALUES (1, DATE '2026-03-01', '07'), (2, DATE '2026-03-01', '06')")
    for folder in tmp_path.glob("lake.db/orders/dt=*"):
        shutil.rmtree(folder)
    connection = {"conn_type": "paimon", "extra": {"warehouse": tmp_path.as_uri()}}
    monkeypatch.setenv("AIRFLOW_CONN_PAIMON_DEFAULT", json.dumps(connection))
    settings = {"event-time-column": "dt,hr", "event-time-format": "%Y-%m-%d %H", "window-commits": 1}
    assert PaimonWatermarkHook().publish_watermark("lake.orders", settings=settings).watermark.time == at(
        "06:00"
    )


def test_an_orc_instant_without_statistics_is_refused_unless_it_is_unshifted(flink, load):
    options = {"file.format": "orc", "metadata.stats-mode": "none"}
    flink.sql(f"CREATE TABLE {TABLE} (ts TIMESTAMP_LTZ(3)) WITH {sql_options(options)}")
    insert = f"INSERT INTO {TABLE} VALUES (TO_TIMESTAMP_LTZ({ms('10:00')}, 3))"
    flink.sql(insert)
    with pytest.raises(ConfigurationError, match="no statistics of 'ts'"):
        read(load(), "ts")
    flink.sql(f"ALTER TABLE {TABLE} SET ('orc.timestamp-ltz.legacy.type' = 'false')")
    flink.sql(insert)
    assert read(load(), "ts")[1] == [TEN]


def test_the_kinds_of_a_primary_key_tables_commits(flink, load):
    flink.sql(
        f"CREATE TABLE {TABLE} (id INT, n INT, op STRING, PRIMARY KEY (id) NOT ENFORCED) "
        "WITH ('bucket' = '1', 'rowkind.field' = 'op')"
    )
    flink.sql(f"INSERT INTO {TABLE} VALUES (1, 10, '+I'), (2, 20, '+I')")
    flink.sql(f"INSERT INTO {TABLE} VALUES (1, 10, '-D'), (3, 30, '+I')")
    assert read(load(), "n") == (None, [30])
    flink.sql("CALL paimon.sys.compact(`table` => 'lake.orders')")
    flink.sql(f"INSERT OVERWRITE {TABLE} VALUES (4, 40, '+I')")
    flink.sql(f"TRUNCATE TABLE {TABLE}")
    log = load()
    kinds = [log.kind(entry, None) for entry in log.entries()]
    assert kinds == [Kind.DELETE, Kind.REWRITE, Kind.NONE, Kind.UPSERT, Kind.UPSERT]
    assert log.total_rows() == 0
