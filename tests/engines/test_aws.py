"""S3 and Glue, as moto emulates them. The writer is real Flink."""

import json

import pytest
from pyiceberg.catalog import load_catalog

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from demo.processes import wait_until
from tests.engines.aws import emulated_aws
from tests.engines.jvm import sql_options
from tests.engines.sensing import iceberg_released, paimon_released

COLUMNS = "id BIGINT, ts TIMESTAMP_LTZ(3), shard STRING"


@pytest.fixture(scope="module")
def endpoint():
    with emulated_aws("lake") as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def glue(endpoint):
    """Options that Java and pyiceberg both understand."""
    options = {"warehouse": "s3://lake/iceberg", "glue.endpoint": endpoint, "s3.endpoint": endpoint}
    options["client.region"] = "us-east-1"
    load_catalog("glue", type="glue", **options).create_namespace("lake")
    return options


def connect(monkeypatch, kind, extra):
    monkeypatch.setenv(
        f"AIRFLOW_CONN_{kind.upper()}_DEFAULT", json.dumps({"conn_type": kind, "extra": extra})
    )


def test_iceberg_on_glue_and_s3(flink, glue, monkeypatch):
    connect(monkeypatch, "iceberg", {"type": "glue", **glue})
    java = {"catalog-impl": "org.apache.iceberg.aws.glue.GlueCatalog", "s3.path-style-access": "true"}
    flink.add_catalog("glue", {"type": "iceberg", **java, **glue})
    flink.add_feed()
    # Sources make the publisher read data files too, and not only manifests.
    settings = {"event-time-column": "ts", "window-commits": 1, "source-column": "shard"}
    properties = {f"watermark.{key}": value for key, value in settings.items()}
    properties["write.metadata.metrics.column.shard"] = "none"
    flink.sql(f"CREATE TABLE glue.lake.orders ({COLUMNS}) WITH {sql_options(properties)}")
    job = flink.stream("INSERT INTO glue.lake.orders SELECT * FROM feed")

    for hour in ("09", "10"):
        job.feed((0, 1, f"{hour}:30"), (1, 2, "11:30"))
        job.checkpoint()
        wait_until(lambda: IcebergWatermarkHook().publish_watermark("lake.orders").advanced, "an advance")
        assert iceberg_released() == f"{hour}:00"


def test_paimon_on_s3(flink, endpoint, monkeypatch):
    """The connection takes the very options of Flink's catalog."""
    options = {
        "warehouse": "s3://lake/paimon",
        "s3.endpoint": endpoint,
        "s3.endpoint.region": "us-east-1",
        "s3.access-key": "testing",
        "s3.secret-key": "testing",
        "s3.path.style.access": "true",
    }
    connect(monkeypatch, "paimon", options)
    flink.add_catalog("paimon", {"type": "paimon", **options})
    flink.add_feed(watermark="ts")
    flink.sql("CREATE DATABASE paimon.lake")
    # Deletion vectors make the reader open manifests too.
    table = sql_options({"bucket": 1, "deletion-vectors.enabled": "true"})
    flink.sql(f"CREATE TABLE paimon.lake.orders ({COLUMNS}, PRIMARY KEY (id) NOT ENFORCED) WITH {table}")
    assert paimon_released() is None

    job = flink.stream("INSERT INTO paimon.lake.orders SELECT * FROM feed")
    job.feed((0, 1, "09:30"), (1, 2, "11:30"))
    job.checkpoint()
    assert wait_until(paimon_released, "a release") == "09:00"
