import asyncio
from datetime import timedelta

import pytest
from airflow.providers.common.compat.sdk import (
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferred,
)
from airflow.sdk import DAG

from airflow_watermark.exceptions import (
    ConfigurationError,
    MalformedStateError,
    UnavailableError,
    WatermarkError,
)
from airflow_watermark.sensors.iceberg import IcebergWatermarkSensor
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from airflow_watermark.tables import IcebergTable, PaimonTable
from airflow_watermark.triggers import _poller
from tests.support.iceberg import ORDERS, publish
from tests.support.lake import clock
from tests.support.tasks import context, fire, logged, revived, until

pytestmark = pytest.mark.usefixtures("quick_retries", "supervisor")
TIMED_OUT = ("__fail__", {"error": "Trigger timeout"})


def iceberg(**arguments):
    return IcebergWatermarkSensor(**{"task_id": "ready", "table": ORDERS, "poke_interval": 0, **arguments})


def paimon_sensor(**arguments):
    return PaimonWatermarkSensor(**{"task_id": "ready", "table": ORDERS, "poke_interval": 0, **arguments})


def deferral(sensor):
    with pytest.raises(TaskDeferred) as raised:
        sensor.execute(context())
    return raised.value


def resume(sensor, deferred, meanwhile):
    """Run the trigger, call `meanwhile` once it has said that it waits, and hand its event back."""

    async def scenario():
        trigger = revived(deferred.trigger)
        lines, event = logged(trigger), asyncio.create_task(fire(trigger))
        await until(lambda: lines)
        meanwhile()
        return await event

    return sensor.resume_execution(deferred.method_name, {"event": asyncio.run(scenario())}, context())


def test_an_iceberg_watermark_closes_its_hour_and_not_a_millisecond_more(lake):
    lake.create(tag_retention="30d")
    snapshot_id = publish(lake, "11:20").watermark.snapshot_id
    latest = lake.append("11:30")

    assert iceberg(deferrable=True).execute(context()) == {
        "table": ORDERS,
        "watermark": "2026-03-01T11:00:00Z",
        "snapshot_id": snapshot_id,
        "latest_snapshot_id": latest,
        "tag": "watermark-20260301T1100Z",
        "target_time": "2026-03-01T11:00:00Z",
    }
    lake.set(finalized_through="2026-03-01T10:59:59.999Z")
    assert not iceberg().poke(context())


def test_a_rerun_reads_the_late_rows_of_every_table(lake, paimon):
    lake.create()
    publish(lake, "11:20")
    lake.append(*["04:05"] * 7)
    carrier, head = paimon.commit("10:59:59.999"), paimon.commit(None)
    tables = [IcebergTable(ORDERS), PaimonTable(ORDERS)]
    sensor = MultiTableWatermarkSensor(task_id="wait", tables=tables, target_time="2026-03-01T05:00Z")

    first, second = sensor.execute(context())["tables"]

    def late_rows(key):
        return lake.load().scan("ts < '2026-03-01T05:00:00+00:00'", snapshot_id=first[key]).count()

    assert (late_rows("snapshot_id"), late_rows("latest_snapshot_id")) == (0, 7)
    assert (second["snapshot_id"], second["latest_snapshot_id"]) == (carrier, head)


def test_a_paimon_watermark_is_inclusive(paimon):
    paimon.commit("10:59:59.998")
    assert not paimon_sensor().poke(context())
    snapshot_id = paimon.commit("10:59:59.999")
    assert paimon_sensor().execute(context())["snapshot_id"] == snapshot_id


def test_the_log_changes_only_when_something_does(lake):
    sensor = iceberg(target_time="2026-03-01T10:30Z")
    lines = logged(sensor)
    for step in (lambda: None, lake.create, lambda: publish(lake, "10:20")):
        step()
        assert not any(sensor.poke(context()) for _ in range(3))

    missing, unpublished, waiting = lines
    assert "does not exist" in missing
    assert "publisher is not running" in unpublished
    for part in (
        "Waiting for 2026-03-01 10:30",
        "is at 2026-03-01 10:00",
        "waits for 2026-03-01 11:00",
        "Lag: ",
    ):
        assert part in waiting


def test_table_and_target_are_templated(lake):
    lake.create()
    publish(lake, "10:20")
    with DAG("consumer", render_template_as_native_obj=True):
        sensor = iceberg(table=" lake.{{ name }}\n", target_time="{{ data_interval_start }}")
        blank = iceberg(task_id="blank", target_time="{{ None }}")
    for task in (sensor, blank):
        task.render_template_fields(context(name="orders"))

    assert sensor.poke(context())
    with pytest.raises(ConfigurationError, match=r"lake\.orders: target_time 'None'"):
        blank.poke(context("09:00"))


def test_an_ambiguous_target_is_refused(lake):
    with pytest.raises(ConfigurationError, match=r"lake\.orders: target_time '03/01/2026' is ambiguous"):
        iceberg(target_time="03/01/2026", soft_fail=True).execute(context())


@pytest.mark.parametrize(
    ("run", "ready"),
    [
        (context("11:00"), True),
        (context("11:00", timedelta(0)), True),
        (context("10:00"), False),
        (context("10:00", timedelta(0)), False),
        (context("11:00", timedelta(days=1)), False),
    ],
)
def test_a_partition_from_before_valid_from_fails(lake, run, ready):
    lake.create(valid_from="2026-03-01 09:30")
    publish(lake, "11:20")
    if ready:
        assert iceberg().poke(run)
    else:
        with pytest.raises(ConfigurationError, match=r"begins before watermark\.valid-from"):
            iceberg(soft_fail=True).execute(run)


def test_naming_the_intervals_end_keeps_its_start_for_valid_from(lake):
    lake.create(valid_from="2026-03-01 09:30")
    publish(lake, "11:20")
    sensor = iceberg(target_time="2026-03-01T11:00Z")
    with pytest.raises(ConfigurationError, match=r"begins before watermark\.valid-from"):
        sensor.poke(context("11:00", timedelta(days=1)))
    assert sensor.poke(context("12:00", timedelta(days=1)))


def test_deferring_checks_once_and_passes_on_the_timeout(lake):
    lake.create()
    sensor = iceberg(deferrable=True, timeout=600, read_from="kafka-connect")
    deferred = deferral(sensor)
    assert deferred.timeout == timedelta(seconds=600)

    stamp = {"kafka.connect.valid-through-ts": "2026-03-01T11:05Z"}
    result = resume(sensor, deferred, lambda: lake.append("11:20", summary=stamp))

    assert result == iceberg(read_from="kafka-connect").execute(context())


def test_a_deferred_paimon_sensor_can_return_the_first_snapshot_past_the_target(paimon):
    paimon.commit("10:30")
    sensor = paimon_sensor(deferrable=True, first_snapshot=True)
    result = resume(sensor, deferral(sensor), lambda: [paimon.commit(time) for time in ("11:10", "11:20")])
    assert result["snapshot_id"] == 2
    assert paimon_sensor(first_snapshot=True).execute(context()) == result


def test_an_event_that_waited_through_a_reset_releases_nothing(lake, hook):
    lake.create()
    sensor = iceberg(deferrable=True)
    trigger = deferral(sensor).trigger
    with clock("11:21"):
        publish(lake, "11:20")
        resumed = ("execute_complete", {"event": asyncio.run(fire(trigger))}, context())
    assert sensor.resume_execution(*resumed)["watermark"] == "2026-03-01T11:00:00Z"

    hook.reset_watermark(ORDERS, "2026-03-01T09:00Z")
    with pytest.raises(TaskDeferred):
        sensor.resume_execution(*resumed)


def test_deferrable_follows_airflows_default(monkeypatch):
    assert not iceberg().deferrable
    monkeypatch.setenv("AIRFLOW__OPERATORS__DEFAULT_DEFERRABLE", "true")
    assert iceberg().deferrable


@pytest.mark.parametrize(
    ("soft_fail", "outcome"), [(False, AirflowSensorTimeout), (True, AirflowSkipException)]
)
def test_timeouts_behave_as_for_any_sensor(lake, soft_fail, outcome):
    with pytest.raises(outcome):
        iceberg(soft_fail=soft_fail, timeout=0).execute(context())
    with pytest.raises(outcome):
        iceberg(soft_fail=soft_fail, deferrable=True).resume_execution(*TIMED_OUT, context())


def test_an_outage_that_lasts_to_the_timeout_fails_rather_than_skips(rest):
    rest.status = 503
    with pytest.raises(UnavailableError, match="fails rather than skips"):
        iceberg(iceberg_conn_id="rest", soft_fail=True, timeout=0).execute(context())
    with pytest.raises(UnavailableError, match="fails rather than skips"):
        iceberg(iceberg_conn_id="rest", soft_fail=True).resume_execution(*TIMED_OUT, context())


def test_a_fault_that_silent_fail_hid_is_no_reason_to_skip(lake):
    lake.create(finalized_through="soon")
    with pytest.raises(WatermarkError, match=r"'soon'.*fails rather than skips"):
        iceberg(soft_fail=True, silent_fail=True, timeout=0).execute(context())


def test_a_read_that_hangs_until_the_execution_timeout_fails_rather_than_skips(lake, monkeypatch):
    def interrupted(*_):
        raise AirflowTaskTimeout("Timeout")

    monkeypatch.setattr("airflow_watermark.formats.iceberg.catalogs.load_if_changed", interrupted)
    with pytest.raises(UnavailableError, match="fails rather than skips"):
        iceberg(soft_fail=True).execute(context())


def test_a_passing_outage_is_ridden_out(lake, rest):
    lake.create()
    publish(lake, "11:20")
    rest.status = 503
    sensor = iceberg(iceberg_conn_id="rest", soft_fail=True, deferrable=True)
    result = resume(sensor, deferral(sensor), lambda: setattr(rest, "status", None))
    assert result["watermark"] == "2026-03-01T11:00:00Z"


def test_a_malformed_watermark_fails_despite_soft_fail(lake, monkeypatch):
    monkeypatch.setattr(_poller, "_SOON", 0.01)
    lake.create()
    sensor = iceberg(soft_fail=True, deferrable=True)
    with pytest.raises(MalformedStateError, match="'soon'"):
        resume(sensor, deferral(sensor), lambda: lake.set(finalized_through="soon"))
    with pytest.raises(MalformedStateError, match="'soon'"):
        iceberg(soft_fail=True).execute(context())
    with pytest.raises(AirflowSkipException, match="never_fail"):
        iceberg(never_fail=True, deferrable=True).execute(context())


def test_a_crashed_trigger_is_no_reason_to_skip_and_a_last_look_may_succeed(lake):
    lake.create()
    with pytest.raises(WatermarkError, match="trigger failed"):
        iceberg(soft_fail=True).resume_execution("__fail__", {"error": "Trigger failure"}, context())
    publish(lake, "11:20")
    assert iceberg().resume_execution(*TIMED_OUT, context())["watermark"] == "2026-03-01T11:00:00Z"


def several(**arguments):
    tables = [IcebergTable("lake.{{ name }}"), PaimonTable("lake.payments")]
    sensor = MultiTableWatermarkSensor(task_id="ready", tables=tables, poke_interval=0, **arguments)
    sensor.render_template_fields(context(name="orders"))
    return sensor


def test_several_tables_wait_for_the_slowest_and_name_it(lake, paimon):
    lake.create()
    publish(lake, "12:20")
    paimon.commit("10:30", name="lake.payments")
    sensor = several(deferrable=True)
    lines = logged(sensor)

    result = resume(sensor, deferral(sensor), lambda: paimon.commit("10:59:59.999", name="lake.payments"))

    assert "The slowest of 2 tables: lake.payments" in "".join(lines)
    assert (result["table"], result["watermark"]) == ("lake.payments", "2026-03-01T11:00:00Z")
    assert [entry["table"] for entry in result["tables"]] == [ORDERS, "lake.payments"]


def test_drift_holds_until_the_laggard_catches_up(lake, paimon):
    lake.create()
    publish(lake, "14:20")
    paimon.commit("10:59:59.999", name="lake.payments")
    sensor = several(deferrable=True, max_drift="2h")
    lines = logged(sensor)

    result = resume(sensor, deferral(sensor), lambda: paimon.commit("11:59:59.999", name="lake.payments"))

    assert "3 h behind lake.orders, and max_drift is 2 h" in "".join(lines)
    assert result["watermark"] == "2026-03-01T12:00:00Z"


@pytest.mark.parametrize("tables", [[], ORDERS, [{"format": "hudi", "table": ORDERS}], [7]])
def test_tables_must_be_a_list_of_tables(tables):
    with pytest.raises(ConfigurationError, match="IcebergTable"):
        MultiTableWatermarkSensor(task_id="ready", tables=tables).execute(context())
