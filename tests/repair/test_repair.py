import time
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk import DAG, BaseOperator
from airflow.sdk.execution_time import comms
from sqlalchemy import func, select

from airflow_watermark.model.receipts import StateCounts
from airflow_watermark.operators import PublishWatermarkOperator, RepairOperator
from airflow_watermark.runtime import lineage, repair
from airflow_watermark.runtime.compat import AirflowFailException, AirflowSkipException
from airflow_watermark.store.ledger import repairs, schema
from airflow_watermark.store.ledger.events import load_events
from airflow_watermark.store.ledger.fleet import load_state_counts
from airflow_watermark.store.ledger.location import VARIABLE, open_ledger
from tests.support.lake import at, rows
from tests.support.tasks import context
from tests.support.users import run
from tests.support.writers import HOMES

TEN, ELEVEN = ("hourly", "10:00"), ("hourly", "11:00")


def database(scene):
    return open_ledger(scene.table.ledger_url).database


def viewed(scene, job):
    rows = [row for row in scene.table.view() if row["table_name"] == job.ref.table]
    return [(row["state"], bool(row["is_final"])) for row in sorted(rows, key=lambda r: r["partition_start"])]


@pytest.fixture
def hourly(scene):
    scene.fill()
    job = scene.job("hourly", repair="3d")
    assert job.run("10:00") and job.run("11:00")
    return job


def test_late_rows_make_every_level_stale_and_a_day_is_rebuilt_once_after_its_hours(
    ledger_url, scene, hourly
):
    daily = scene.job("daily", hourly, hours=2, repair="3d")
    report, bystander = scene.job("report", daily, hours=2, repair="3d"), scene.job("plain", hourly)
    assert daily.run("11:00") and report.run("11:00") and bystander.run("10:00")
    assert scene.repair() == []

    scene.late("09:30", "09:31", "09:32", "10:30")
    found = report.partition("11:00")
    assert str(found.state) == "stale"
    assert "has 3 late or changed rows beyond the 2 that were read" in found.reason
    assert f"through {hourly.ref.table}, through {daily.ref.table}; a repair of run 11:00" in found.reason
    assert viewed(scene, hourly) == [("stale", False)] * 2
    assert sorted(load_state_counts(database(scene)).values())[-1] == StateCounts(stale=2)
    assert not bystander.wait("11:00")

    assert scene.repair() == [TEN, ELEVEN]
    assert hourly.run("10:00")
    result = hourly.wait("11:00")
    assert scene.repair() == [] and hourly.partition("11:00").state == "stale"
    hourly.finish("11:00", result)
    assert scene.repair(after=1) == []
    assert scene.mend() == [("daily", "11:00")]
    assert scene.mend() == [("report", "11:00")]
    assert scene.mend(after=600) == []
    assert report.partition("11:00").state == "ready" and viewed(scene, hourly) == [("ready", True)] * 2
    assert "did not ask for repair" in bystander.partition("10:00").reason
    assert scene.job("reader", bystander).wait("10:00")
    assert [each.state for each in repairs.load_repairs(database(scene))] == ["done"] * 4
    assert len(load_events(database(scene), None, actions=["repair"])) == 4


@pytest.mark.parametrize("scene", HOMES, indirect=True)
def test_only_runs_that_lack_the_rows_are_repeated(scene):
    scene.fill()
    hourly = scene.job("hourly", repair="3d")
    assert hourly.run("11:00")
    scene.table.append("09:40", now=scene.table.now)  # Late, but in the snapshot that the run reads.
    assert hourly.run("10:00")
    scene.late("10:40")
    scene.table.writer.compact()
    scene.table.publish()
    assert scene.mend() == [ELEVEN]
    assert scene.mend(after=600) == []


def test_rows_that_are_counted_between_a_reading_and_its_receipt_are_not_lost(scene, monkeypatch):
    scene.fill()
    hourly = scene.job("hourly", repair="3d")
    read, rows = hourly.sensor._read, ["09:40"]

    def overtaken(*arguments):
        found = read(*arguments)
        if rows:
            scene.late(rows.pop())
        return found

    monkeypatch.setattr(hourly.sensor, "_read", overtaken)
    assert hourly.run("10:00")["latest_snapshot_id"] == scene.table.writer._delta.version
    assert scene.repair() == []


def test_changes_add_up_to_the_tolerance(scene):
    scene.fill()
    assert scene.job("hourly", repair="3d", repair_tolerance="50%").run("10:00")
    scene.late("09:30", "09:31")
    assert scene.repair() == [] and scene.jobs["hourly"].partition("10:00").state == "ready"
    scene.late("09:32")
    assert scene.repair() == [TEN]


def test_a_change_settles_and_each_repair_waits_longer_until_the_time_is_up(scene, hourly):
    scene.late("09:30")
    assert scene.repair(after=10) == []
    scene.late("09:31")
    assert scene.repair(after=10) == []
    assert scene.mend(after=6) == [TEN]
    scene.late("09:32")
    assert scene.repair(after=20) == []
    assert scene.mend(after=11) == [TEN]
    scene.after(3 * 24 * 60 - 60)  # Since the first release, which no repair renews.
    scene.late("09:33")
    assert scene.repair() == [] and hourly.partition("10:00").state == "stale"

    def kept():
        with database(scene).reading() as connection:
            tables = (schema.receipts, schema.lineage, schema.repairs)
            return [connection.scalar(select(func.count()).select_from(table)) for table in tables]

    assert scene.repair(after=31 * 24 * 60) == [] and kept() == [1, 1, 2]
    assert hourly.partition("10:00").state == "stale"
    assert scene.repair(after=370 * 24 * 60) == [] and kept() == [0, 0, 0]


def test_rows_that_never_stop_do_not_put_a_repair_off_for_good(scene, hourly):
    cleared = []
    while not cleared and scene.table.now < at("14:00"):
        scene.late("09:30")
        cleared = scene.repair(after=14)
    assert cleared == [TEN] and scene.table.now > at("13:00")


def test_a_pass_is_bounded_and_a_dry_run_changes_nothing(scene, hourly):
    scene.late("10:30", "09:30")
    assert scene.repair(dry_run=True) == [TEN, ELEVEN] and scene.airflow.cleared == []
    assert scene.repair(max_runs=1) == [TEN]
    assert scene.repair(max_runs=1) == [ELEVEN]


@pytest.mark.parametrize("state", ["running", "failed", None])
def test_a_run_that_is_running_failed_or_deleted_is_left_alone(scene, hourly, state):
    scene.late("09:30", "10:30")
    scene.airflow.states[TEN] = state
    assert scene.repair() == [ELEVEN] and scene.airflow.runs == []
    assert bool(scene.job("reader", hourly).wait("10:00")) == (state != "running")
    scene.airflow.states[TEN] = "success"
    assert scene.repair() == [TEN]


def test_a_failed_repair_is_reported_once_and_not_looped(scene, hourly):
    scene.late("09:30")
    assert scene.repair() == [TEN] and hourly.wait("10:00")
    scene.airflow.states[TEN] = "failed"
    scene.late("09:31")
    assert scene.repair() == scene.repair(after=600) == []
    assert "its repair failed" in hourly.partition("10:00").reason
    details = [each.detail for each in load_events(database(scene), None, actions=["repair"])]
    assert details == ["the run failed after it was cleared", ""]


def test_a_repair_that_succeeds_without_reading_again_is_not_looped(scene, hourly):
    scene.late("09:30")
    assert scene.repair() == [TEN]
    scene.airflow.states[TEN] = "success"
    assert scene.repair() == scene.repair(after=600) == []
    assert hourly.partition("10:00").state == "stale" and scene.job("reader", hourly).wait("10:00")


@pytest.mark.parametrize("cleared", [False, True])
def test_a_repair_that_dies_around_its_clear_repeats_the_run_once(scene, hourly, monkeypatch, cleared):
    clear = repair.clear_run

    def die(*run):
        if cleared:
            clear(*run)
        raise SystemExit

    scene.late("09:30")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(repair, "clear_run", die)
        scene.repair()
    assert not cleared or hourly.run("10:00")
    assert scene.repair(after=1) == []
    scene.mend()
    assert scene.repair(after=600) == [] and scene.airflow.cleared == [TEN]


def test_of_two_repairs_at_once_one_clears(scene, hourly, monkeypatch):
    claim = repairs.claim

    def overtaken(*arguments):
        monkeypatch.setattr(repairs, "claim", claim)
        assert scene.mend(after=0) == [TEN]
        return claim(*arguments)

    scene.late("09:30")
    monkeypatch.setattr(repairs, "claim", overtaken)
    assert scene.repair() == [] and scene.airflow.cleared == [TEN]


def test_a_run_that_airflow_refuses_to_clear_stops_no_other(scene, hourly):
    scene.late("09:30", "10:30")
    scene.airflow.fails = lambda message: (
        isinstance(message, comms.TriggerDagRun) and message.run_id == "10:00"
    )
    assert scene.repair() == [ELEVEN]
    assert "Airflow did not clear it" in hourly.partition("10:00").reason
    scene.airflow.fails = lambda message: False
    assert scene.repair() == [TEN]


def test_a_backfill_repeats_its_readers_when_it_ends(scene, hourly):
    table = scene.table
    table.hook.begin_backfill(table.name, at("09:00"), at("10:00"))
    scene.late("09:30")
    assert scene.repair() == []
    table.hook.end_backfill(table.name, at("09:00"), at("10:00"))
    assert "was backfilled" in hourly.partition("10:00").reason
    assert scene.mend() == [TEN] and scene.repair(after=600) == []


@pytest.mark.parametrize("scene", ["iceberg", "paimon", "delta"], indirect=True)
def test_a_rollback_repeats_those_who_read_its_rows_once_it_is_mended(scene):
    table, hourly = scene.table, scene.job("hourly", repair="3d")
    kept = table.append("09:10", "09:20")
    table.publish("10:10")
    table.publish("11:05")
    assert hourly.run("10:00") and hourly.run("11:00")
    table.roll_back(kept)
    table.publish()
    assert scene.repair() == []
    table.hook.reset_watermark(table.name, at("11:00"))
    table.publish()
    assert "was rolled back" in hourly.partition("11:00").reason
    assert scene.mend() == [ELEVEN] and scene.repair(after=600) == []


def test_an_offboarded_input_leaves_stale_only_what_has_another_cause(ledger_url, scene, hourly):
    other = scene.job("other")
    other.finish("10:00")
    daily, joined = scene.job("daily", hourly, repair="3d"), scene.job("joined", hourly, other, repair="3d")
    report, summary = scene.job("report", daily, repair="3d"), scene.job("summary", daily, joined)
    jobs = [daily, report, joined, summary]
    assert all(job.run("10:00") for job in jobs)
    scene.late("09:30")
    other.finish("10:00")
    assert scene.table.command("offboard", "--yes")[0] == 0
    assert [job.partition("10:00").state for job in jobs] == ["ready", "ready", "stale", "stale"]
    assert viewed(scene, report) == [("ready", True)]
    assert scene.mend() == [("joined", "10:00")]


def test_a_repair_goes_on_through_a_move_of_the_ledger(scene, hourly, tmp_path, monkeypatch):
    daily = scene.job("daily", hourly, hours=2, repair="3d")
    assert daily.run("11:00")
    scene.late("09:30")
    assert scene.repair() == [TEN] and hourly.wait("10:00")
    new = f"sqlite:///{tmp_path}/new.db"
    assert run("ledger", "copy", "--to", new)[0] == 0
    assert not daily.sensor.poke(daily.context("11:00"))

    def point_at_the_copy(seconds):
        assert not pauses
        pauses.append(seconds)
        monkeypatch.setenv(VARIABLE, new)
        scene.after(10)
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 3600)

    pauses = []
    monkeypatch.setattr(lineage, "time", SimpleNamespace(sleep=point_at_the_copy))
    hourly.finish("10:00")
    assert pauses and [scene.mend(), scene.mend(after=600)] == [[("daily", "11:00")], []]
    assert daily.partition("11:00").state == "ready"


def test_a_merge_hands_a_change_on(scene):
    scene.fill()
    merged = scene.job("merged", merges=True, repair="3d")
    assert merged.run("10:00") and merged.run("11:00")
    reader = scene.job("reader", merged, repair="3d")
    assert reader.run("10:00") and reader.run("11:00")
    scene.late("09:30")
    assert [reader.partition(end).state for end in ("10:00", "11:00")] == ["stale", "ready"]
    assert [scene.mend(), scene.mend(), scene.mend()] == [[("merged", "10:00")], [("reader", "10:00")], []]
    assert merged.partition("10:00").revision == 1


def test_a_declaration_of_all_the_past_answers_only_for_what_its_run_read(scene):
    scene.fill()
    hourly = scene.job("hourly", repair="3d", deadline="0")
    reader = scene.job("reader", hourly, repair="3d")

    def run(end):
        """As on a plain cron schedule, whose runs have no interval."""
        assert hourly.wait(end)
        hourly.output.append(rows(at(end) - timedelta(minutes=1)))
        hourly.last.through = at(end)
        hourly.last.execute({**hourly.context(end), "data_interval_start": at(end)})
        scene.airflow.states["hourly", end] = "success"

    run("10:00")
    assert reader.run("10:00")
    run("11:00")
    assert scene.repair() == [] and reader.partition("10:00").state == "ready"

    scene.late("10:30")
    scene.table.wait("12:00")
    run("12:00")
    scene.table.publish("13:05")
    run("13:00")
    states = [str(hourly.partition(end).state) for end in ("09:00", "10:00", "11:00", "12:00", "13:00")]
    assert states == ["ready", "ready", "stale", "partial", "ready"]


@pytest.mark.parametrize(
    ("publish", "check", "error", "cleared"),
    [
        ("success", "success", None, [TEN]),
        ("failed", "success", AirflowFailException, [TEN]),
        ("upstream_failed", "success", AirflowFailException, []),
        ("success", "failed", AirflowFailException, []),
        ("success", "skipped", AirflowSkipException, []),
    ],
)
def test_a_publisher_that_failed_stops_no_repair_but_any_other_task_does(
    scene, hourly, publish, check, error, cleared
):
    with DAG("publish_watermarks"):
        task = RepairOperator(task_id="repair", settle="0")
        [PublishWatermarkOperator(task_id="publish", namespace="lake"), BaseOperator(task_id="check")] >> task
    assert task.trigger_rule == "all_done"
    scene.late("09:30")
    scene.airflow.tasks = {"publish": publish, "check": check}
    with pytest.raises(error) if error else nullcontext():
        task.execute(context())
    assert scene.airflow.cleared == cleared
