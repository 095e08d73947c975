"""A watermark computed from a Paimon table's commits, through the hook."""

import json

import pytest

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.model.tables import PaimonTable
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from airflow_watermark.status.partitioning import Partitioning
from tests.support.lake import at, clock
from tests.support.paimon_data import PaimonRows

ORDERS = "lake.orders"
VECTORS = {"options": {"deletion-vectors.enabled": "true"}, "primary_keys": ["id"]}

pytestmark = pytest.mark.usefixtures("quick_retries", "supervisor")


@pytest.fixture(autouse=True)
def ledger_file(tmp_path, monkeypatch):
    path = tmp_path / "ledger.db"
    monkeypatch.setenv(
        "AIRFLOW_CONN_WATERMARK_LEDGER", json.dumps({"conn_type": "sqlite", "host": str(path)})
    )
    return path


def publish(**settings):
    settings = {"event_time_column": "ts", "window_commits": 1, **settings}
    return PaimonWatermarkHook().publish_watermark(ORDERS, settings=settings)


def status(**options):
    return PaimonWatermarkHook().get_status(ORDERS, **options)


def contents(paimon):
    return {path: path.read_bytes() for path in paimon.warehouse.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("file_format", "manifests", "keys", "rest"),
    [("parquet", "zstandard", [], False), ("orc", "orc", ["id"], False), ("avro", "snappy", ["id"], True)],
)
def test_it_takes_the_place_of_the_writers_and_writes_nothing(
    paimon, request, file_format, manifests, keys, rest
):
    if rest:
        request.getfixturevalue("paimon_rest")
    paimon.manifest_format = manifests
    table = PaimonRows(paimon, options={"file.format": file_format}, primary_keys=keys)
    head = table.append("09:10", "10:10", watermark="15:00", statistics=False)
    before = contents(paimon)
    assert status().watermark.time > at("15:00")

    assert publish().advanced

    assert (status().watermark.time, status().latest_snapshot_id) == (at("09:00"), head)
    assert contents(paimon) == before


def test_settings_in_the_tables_options_end_the_use_of_the_writers_watermark(paimon):
    table = PaimonRows(paimon)
    table.append("09:10", watermark="15:00")
    sensor = PaimonWatermarkSensor(task_id="wait", table=ORDERS, target_time=at("09:00"))
    assert sensor.poke({})
    table.options["watermark.event-time-column"] = "ts"
    table.alter()
    assert not sensor.poke({})
    publish()
    assert sensor.poke({}).xcom_value["watermark"] == "2026-03-01T09:00:00Z"


def test_a_table_without_settings_needs_no_ledger_and_costs_five_reads(paimon, calls, ledger_file):
    paimon.commit("10:59:59.999")
    sensor = PaimonWatermarkSensor(task_id="wait", table=ORDERS, target_time=at("11:00"))
    assert sensor.poke({})
    calls.clear()
    assert sensor.poke({})
    assert (len(calls), ledger_file.exists()) == (5, False)
    ledger_file.write_text("damaged" * 100)
    assert status().watermark.time == at("11:00")


def test_a_lost_ledger_does_not_bring_back_the_writers_watermark(paimon, monkeypatch, tmp_path):
    PaimonRows(paimon).append("09:10", watermark="15:00")
    publish()
    monkeypatch.setenv("AIRFLOW_CONN_WATERMARK_LEDGER", f"sqlite:///{tmp_path}/another.db")
    assert (status().watermark, "ledger" in status().reason) == (None, True)


@pytest.mark.parametrize("option", [{"consumer_id": "etl"}, {"first_snapshot": True}, {"wait_for_tag": True}])
def test_an_option_of_the_writers_watermark_is_refused(paimon, option):
    PaimonRows(paimon).append("09:10")
    publish()
    with pytest.raises(ConfigurationError, match=f"lake.orders: {next(iter(option))} follows"):
        PaimonWatermarkSensor(task_id="wait", table=ORDERS, target_time=at("09:00"), **option).poke({})


def test_compaction_overwrites_and_truncation_never_raise_it(paimon):
    table = PaimonRows(paimon)
    table.append("09:10")
    publish()
    for change in (table.compact, lambda: table.overwrite("12:10"), table.overwrite):
        change()
        assert publish().watermark.time == status().watermark.time == at("09:00")
    table.append("13:10")
    assert publish().watermark.time == at("13:00")


def test_nor_does_an_update_by_deletion_vector(paimon):
    table = PaimonRows(paimon, options=VECTORS["options"])
    table.append("09:10")
    publish()
    table.mask("12:10")
    assert publish().watermark.time == at("09:00")


def test_a_rollback_is_noticed_after_its_ids_are_used_again_and_expire(paimon):
    table = PaimonRows(paimon)
    table.append("09:10")
    table.append("11:10", committed="12:15")
    publish()
    paimon.rollback(to=1)
    for _ in range(3):
        table.append("12:10", committed="12:15")
    assert (status().state, publish().state) == ("rolled back", "rolled back")
    paimon.expire()
    assert status().watermark is None
    PaimonWatermarkHook().reset_watermark(ORDERS, "2026-03-01T09:00Z")
    assert publish().watermark.time == at("12:00")


def test_it_stops_before_rows_that_wait_for_compaction(paimon):
    table = PaimonRows(paimon, **VECTORS)
    table.append("08:10")
    table.compact()
    table.append("09:10")
    table.append("11:10")
    assert publish().watermark.time == at("09:00")
    assert (publish().state, "compaction" in status().reason) == ("held", True)
    table.compact()
    table.append("04:00", "12:10")  # A row that is late anyway holds nothing.
    table.append("13:10")
    assert publish().watermark.time == at("12:00")


def test_neither_idleness_nor_propagation_passes_such_rows(paimon):
    PaimonRows(paimon, **VECTORS).append("09:10", committed="09:11")
    with clock("15:00"):
        assert publish(idle_timeout="30min").watermark.time == at("09:00")

    merged, hook = PaimonRows(paimon, "lake.merged", **VECTORS), PaimonWatermarkHook()
    merged.append("09:10")
    inputs = hook.capture_watermarks([ORDERS])
    assert not hook.propagate_watermark("lake.merged", inputs).advanced
    merged.compact()
    assert hook.propagate_watermark("lake.merged", inputs).watermark.time == at("09:00")


def test_a_damaged_manifest_holds_and_is_named(paimon):
    table = PaimonRows(paimon)
    table.append("09:10")
    publish()
    name = paimon.snapshot(table.append("11:10"))["deltaManifestList"]
    paimon.write(f"manifest/{name}", b"Obj\x01")
    with pytest.raises(MalformedStateError, match=f"lake.orders: manifest {name}"):
        publish()
    assert status().watermark.time == at("09:00")


def test_a_backlog_of_commits_is_searched_to_its_end_and_late_rows_are_counted(paimon):
    table = PaimonRows(paimon)
    table.append("09:10", shard="stalled")
    table.append("09:10")
    assert publish(source_column="shard").watermark.time == at("09:00")
    table.append("08:30", "08:40")
    for _ in range(210):
        table.commit_nothing()
    table.append("12:10")
    assert "stalled" in publish().reason
    assert PaimonWatermarkHook().get_late_data(ORDERS).late_rows == 2


def test_partitions_follow_the_zone_of_a_published_watermark(paimon):
    PaimonRows(paimon).append("09:10")
    publish(granularity="1d", timezone="Asia/Tokyo")
    assert str(Partitioning(PaimonTable(ORDERS)).boundaries(status()).zone) == "Asia/Tokyo"
