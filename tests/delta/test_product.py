"""A Delta table through hooks, sensors, triggers, operators and assets."""

import asyncio
import json
import shutil
import sys
from types import SimpleNamespace

import pytest
from airflow.providers.common.compat.sdk import TaskDeferred
from airflow.sdk import DAG

from airflow_watermark.assets import run_per_partition, watermark_asset
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.formats.delta.adapter import from_connection
from airflow_watermark.formats.storage.base import LocalStorage
from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.status import State
from airflow_watermark.operators.iceberg import (
    CaptureWatermarksOperator,
    PropagateWatermarkOperator,
    PublishWatermarkOperator,
)
from airflow_watermark.operators.lag import WatermarkLagCheckOperator
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.sensors.delta import DeltaWatermarkSensor
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.tables import DeltaLakeTable
from airflow_watermark.tools.backtest.comparison import backtest
from airflow_watermark.tools.backtest.scores import BacktestGoal
from tests.support.delta import Delta
from tests.support.lake import at, clock
from tests.support.tasks import context, fire, logged, revived, until

pytestmark = pytest.mark.usefixtures("quick_retries", "supervisor")
SETTINGS = {"event-time-column": "ts", "window-commits": 1}


def publish(delta, *times, **settings):
    if times:
        delta.append(*times, committed=times[-1])
    return DeltaWatermarkHook().publish_watermark(delta.path, settings=SETTINGS | settings)


def files_of(delta):
    return {file: file.stat().st_mtime_ns for file in delta.directory.rglob("*")}


def test_publishing_writes_nothing_to_the_table(delta):
    delta.append("10:59:59.999999")
    before = files_of(delta)
    assert publish(delta).watermark.time == at("10:00")
    assert DeltaWatermarkHook().get_watermark(delta.directory.as_uri() + "/").snapshot_id == 0
    assert files_of(delta) == before


def test_the_tables_own_properties_can_hold_its_settings(delta):
    delta.append("11:20")
    own = {f"watermark.{key}": str(value) for key, value in SETTINGS.items()}
    delta.open().alter.set_table_properties(own, raise_if_not_exists=False)
    Delta(delta.directory.with_name("other")).append("11:20")
    task = PublishWatermarkOperator(task_id="publish", namespace=DeltaLakeTable(delta.directory.parent))
    assert [(e["table"], e["state"], e["watermark"]) for e in task.execute({})] == [
        (delta.path, "advancing", "2026-03-01T11:00:00Z"),
        (str(delta.directory.with_name("other")), "not set up", None),
    ]


def test_a_deferred_sensor_is_released_by_a_publish(delta):
    sensor = DeltaWatermarkSensor(task_id="ready", table=delta.directory, deferrable=True, poke_interval=0)
    with pytest.raises(TaskDeferred) as raised:
        sensor.execute(context())

    async def scenario():
        trigger = revived(raised.value.trigger)
        lines, event = logged(trigger), asyncio.create_task(fire(trigger))
        await until(lambda: lines)
        assert "does not exist" in lines[0]
        publish(delta, "11:20")
        return await event

    ready = sensor.resume_execution(raised.value.method_name, {"event": asyncio.run(scenario())}, context())
    assert (ready["table"], ready["watermark"], ready["latest_snapshot_id"]) == (
        delta.path,
        "2026-03-01T11:00:00Z",
        0,
    )
    [dataset] = sensor.get_openlineage_facets_on_start().inputs
    assert (dataset.namespace, dataset.name, list(dataset.facets)) == ("file", delta.path, ["storage"])


@pytest.mark.parametrize(
    ("change", "state"),
    [
        (lambda delta: delta.open().restore(0), State.ROLLED_BACK),
        (lambda delta: delta.commit(operation="CREATE OR REPLACE TABLE AS SELECT"), State.ROLLED_BACK),
        (lambda delta: shutil.rmtree(delta.path), State.MISSING),
        (lambda delta: (shutil.rmtree(delta.path), delta.append("09:00"), delta.append("09:10")), None),
    ],
)
def test_a_table_that_loses_rows_loses_its_watermark(delta, change, state):
    delta.append("09:00")
    publish(delta, "11:20")
    reader = open_session(ref := DeltaLakeTable(delta.path)).reader(ref)
    assert reader.read().watermark
    change(delta)
    assert (reader.read().watermark, reader.read().state) == (None, state or State.NOT_SET_UP)


def test_a_restore_is_remembered_after_clean_up_until_a_reset(delta):
    delta.append("09:00")
    publish(delta, "11:20")
    delta.open().restore(0)
    assert publish(delta, "12:20").state is State.ROLLED_BACK
    delta.clean_up(before=3)
    assert publish(delta).state is State.ROLLED_BACK
    DeltaWatermarkHook().reset_watermark(delta.path, "2026-03-01T09:00Z")
    assert publish(delta, "13:20").watermark.time == at("13:00")


def test_a_damaged_commit_holds_the_watermark(delta):
    publish(delta, "11:20")
    delta.append("12:20")
    whole = delta.file(1).read_bytes()
    delta.file(1).write_bytes(whole[:-9])
    with pytest.raises(MalformedStateError, match=f"{delta.file(1)} is damaged"):
        publish(delta)
    delta.file(1).write_bytes(whole)
    assert publish(delta).previous.time == at("11:00")


@pytest.mark.parametrize(
    "settings", [{}, {"idle-timeout": "1d", "window-duration": "1min"}, {"source-column": "shard"}]
)
def test_a_publish_does_not_read_the_whole_log(delta, monkeypatch, settings):
    delta.append("09:00", committed="09:00")
    for _ in range(60):
        delta.commit({"add": delta.action(0, "add")}, timestamp=int(at("09:00").timestamp() * 1000))
    delta.append("10:20", committed="10:20")
    delta.clean_up(before=5)
    with clock("11:30"):
        publish(delta, **settings)
        delta.append("11:20", committed="11:20")
        read, opened = set(), LocalStorage._open
        monkeypatch.setattr(LocalStorage, "_open", lambda s, path, *a: read.add(path) or opened(s, path, *a))
        assert publish(delta, **settings).watermark.time == at("11:00")
    assert len([path for path in read if path.endswith(".json")]) <= 5


def test_vacuumed_files_are_a_gap_and_not_a_fault(delta, caplog):
    publish(delta, "11:20")
    delta.append("09:30", "10:30", committed="11:30")
    delta.compact_and_vacuum()
    delta.append("08:30", "09:30", committed="11:40")
    report = DeltaWatermarkHook().get_late_data(delta.path)
    assert [(line.start, line.late_rows) for line in report.partitions] == [
        (at("08:00"), 1),
        (at("09:00"), 1),
    ]
    assert "vacuumed" in report.gap
    found = open_session(ref := DeltaLakeTable(delta.path)).call(
        ref, backtest, BacktestGoal(0.001), every=60_000
    )
    assert [entry.id for entry in found.recording.entries] == [delta.version]
    assert "vacuumed" in caplog.text


def test_watermarks_cross_formats(delta, lake):
    merged = Delta(delta.directory.with_name("merged"))
    publish(delta, "11:20")
    merged.append("11:20")
    lake.create(event_time_column=None, window_commits=None, mode="propagated")
    lake.append("11:20")
    for source, target in (
        (DeltaLakeTable(delta.path), "lake.orders"),
        ("lake.orders", DeltaLakeTable(merged.path)),
    ):
        inputs = CaptureWatermarksOperator(task_id="capture", tables=[source]).execute({})
        task = PropagateWatermarkOperator(
            task_id="on", table=target, inputs=inputs, settings={"mode": "propagated"}
        )
        assert task.execute({})["watermark"] == "2026-03-01T11:00:00Z"
        lineage = task.get_openlineage_facets_on_start()
        assert {d.facets["storage"].storageLayer for d in lineage.inputs + lineage.outputs} == {
            "delta",
            "iceberg",
        }
    tables = ["lake.orders", DeltaLakeTable(merged.path)]
    sensor = MultiTableWatermarkSensor(task_id="all", tables=tables)
    assert sensor.poke(context("11:00")) and not sensor.poke(context("12:00"))
    with clock("11:30"):
        WatermarkLagCheckOperator(task_id="lag", tables=tables, max_lag="1h").execute(context())


def test_a_run_for_each_partition(delta):
    table = DeltaLakeTable(delta.path)
    assert watermark_asset(table).uri == f"watermark://delta/{delta.path.replace('/', '%2F')}"
    assert not watermark_asset(table, watch=False).watchers
    gate = run_per_partition(table, dag=DAG("consumer")).operator
    gate.deferrable = True
    publish(delta, "10:20")
    run = {"dag_run": SimpleNamespace(conf=None, logical_date=at("10:20"))}
    with pytest.raises(TaskDeferred) as raised:
        gate.execute(run)
    assert type(revived(raised.value.trigger)).__name__ == "DeltaWatermarkTrigger"
    publish(delta, "11:20")
    assert gate.execute(run)["end"] == "2026-03-01T11:00:00+00:00"


def test_a_connection_gives_storage_options():
    extra = {"AWS_REGION": "eu-west-1", "allow_http": True, "aws_secret_access_key": "own", "token": None}
    connection = SimpleNamespace(conn_id="lake", login="key", password="secret", extra=json.dumps(extra))
    assert from_connection(connection, DeltaLakeTable(""))._options == {
        "aws_region": "eu-west-1",
        "allow_http": "true",
        "aws_access_key_id": "key",
        "aws_secret_access_key": "own",
    }


@pytest.mark.parametrize(
    ("hook", "table", "said"),
    [
        (DeltaWatermarkHook, "lake.orders", "not an absolute path"),
        (DeltaWatermarkHook, None, "not an absolute path"),
        (DeltaWatermarkHook, "s3://key:hunter22@lake/orders", "holds a password"),
        (DeltaWatermarkHook, "az://lake/orders?sig=hunter22", "holds a password"),
        (lambda: DeltaWatermarkHook("nope"), "/lake/orders", "another delta_conn_id"),
        (IcebergWatermarkHook, "/lake/my.orders", "use DeltaLakeTable"),
    ],
)
def test_a_wrong_name_or_connection(hook, table, said):
    with pytest.raises(ConfigurationError, match=said) as raised:
        hook().get_status(table)
    assert "hunter22" not in str(raised.value)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "airflow_watermark.formats.storage.objects", raising=False)
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(ConfigurationError, match=r"pip install 'airflow-provider-watermark\[delta\]'"):
        DeltaWatermarkHook().get_status("/lake/orders")
