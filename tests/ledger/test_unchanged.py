"""A run over many tables passes over the unchanged ones."""

import pytest

from airflow_watermark.exceptions import UnavailableError, WatermarkError
from airflow_watermark.formats.iceberg import catalogs
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.publish import pipeline as publish
from airflow_watermark.runtime import retry
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.records import load_records
from tests.support.iceberg import roll_back
from tests.support.lake import clock

A, B = "lake.a", "lake.b"


@pytest.fixture(params=["table", "ledger"])
def run(request, ledger_file, lake, supervisor, monkeypatch):
    """Publishes at a time, and gives the tables that were looked at. Both begin at 08:00, long quiet."""
    looked, plan = set(), publish._Publish._plan
    monkeypatch.setattr(
        publish._Publish, "_plan", lambda self, view, now: looked.add(view.name) or plan(self, view, now)
    )

    def run(time):
        looked.clear()
        with clock(time):
            task = PublishWatermarkOperator(task_id="p", namespace="lake", stale_after="15min")
            run.entries = {entry["table"]: entry for entry in task.execute({})}
        return looked

    for name in A, B:
        lake.create(name, store=request.param)
        run.first = lake.append("07:10", name=name, committed="07:11")
        lake.append("08:10", name=name, committed="08:11")
    assert run("16:00") == {A, B}
    return run


def test_only_a_changed_table_is_looked_at_and_the_other_keeps_its_result(run, lake):
    lake.append("15:10", name=A, committed="16:02")
    assert run("16:05") == {A}
    passed_over = run.entries[B]
    assert run("17:05") == {A, B}
    assert {**run.entries[B], "reason": ""} == {**passed_over, "reason": ""}
    assert (passed_over["advanced"], passed_over["state"]) == (False, "held")


@pytest.mark.parametrize("change", ["setting", "rollback", "reset"])
def test_any_other_change_is_noticed_too(run, lake, hook, change):
    with clock("16:02"):
        if change == "setting":
            lake.set(B, paused="true")
        elif change == "rollback":
            roll_back(lake, run.first, B)
        else:
            hook.reset_watermark(B, None)
    assert run("16:05") == {B}


def test_a_table_that_time_alone_can_release_is_never_passed_over(run, lake):
    with clock("16:01"):
        lake.set(B, idle_timeout="12h")
    assert run("16:05") == run("16:10") == {B}


def test_sensors_know_that_the_publisher_runs_and_when_it_stops(run, hook):
    assert run("16:30") == set()
    for time, state in ("16:40", "held"), ("16:50", "publisher not running"):
        with clock(time):
            assert hook.get_status(A).state == state


def test_a_failure_leaves_the_record_with_the_next_run(run, hook, monkeypatch, ledger_file):
    def down(*args):
        raise UnavailableError("the catalog is down.")

    with monkeypatch.context() as patch, pytest.raises(WatermarkError):
        patch.setattr(retry, "ATTEMPTS", 1)
        patch.setattr(catalogs, "load_if_changed", down)
        run("16:05")
    database = open_ledger(ledger_file).database
    assert "unreachable" in {record.state for record in load_records(database).values()}
    run("16:10")
    assert [record.state for record in load_records(database).values()] == ["held", "held"]


def test_an_unchanged_table_is_not_passed_over_while_it_has_a_fence(run, lake):
    lake.load(B).manage_snapshots().create_tag(run.first, "watermark-fence-0").commit()
    assert (run("16:05"), set(lake.load(B).refs())) == ({B}, {"main"})
    assert not run("16:10")
