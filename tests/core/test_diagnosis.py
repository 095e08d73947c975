from dataclasses import replace

import pytest

from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.holds import Cause, Hold, Range
from airflow_watermark.model.results import CommitRange, SourceFigures
from airflow_watermark.model.status import State, Status, watermark_at, with_holds
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import DAY, EARLIEST, HOUR, MINUTE, to_datetime
from airflow_watermark.status.diagnosis import PublisherState, diagnose
from airflow_watermark.status.remedies import ALL_WELL
from airflow_watermark.store.records import Record

NOW = 20_000 * DAY + 12 * HOUR
READING = Status(
    table="lake.orders",
    watermark=watermark_at(NOW - 3 * HOUR, 1),
    state=State.ADVANCING,
    reason="published",
    checked_at=to_datetime(NOW),
    boundaries=Boundaries(),
    publisher_key="uuid",
    published_at=NOW - 2 * MINUTE,
)
RECORD = Record(
    ref=IcebergTable("lake.orders"),
    at=NOW - MINUTE,
    stale_after=HOUR,
    state=State.ADVANCING,
    reason="recorded",
    watermark=NOW - 3 * HOUR,
    advanced=True,
    dag_id="publisher",
)


def quiet(since, sources):
    if sources:
        return replace(RECORD, sources=[SourceFigures("eu", since, since, False)])
    return replace(RECORD, commits=[CommitRange(1, since, since, since, 1)])


@pytest.mark.parametrize("state", State)
def test_a_remedy_names_only_what_applies_to_the_table(state):
    ours = diagnose(replace(READING, state=state)).remedy
    writers = diagnose(replace(READING, state=state, publisher_key=None)).remedy
    assert "retired-sources" not in ours + writers
    assert not any(word in writers for word in ("window-commits", "airflow-watermark reset", "catalog_name"))


@pytest.mark.parametrize("sources", [True, False])
def test_an_advance_on_the_last_rows_before_a_silence_is_a_hold(sources):
    status, remedy = diagnose(READING, PublisherState(quiet(NOW - 3 * HOUR, sources)))
    assert (status.state, "retired-sources" in remedy) == (State.HELD, sources)
    assert diagnose(READING, PublisherState(quiet(NOW - 5 * MINUTE, sources))).status.state is State.ADVANCING


def test_a_silence_that_holds_nothing_yet_is_still_not_called_well():
    daily = replace(READING, boundaries=Boundaries(DAY))
    status, remedy = diagnose(daily, PublisherState(quiet(NOW - 3 * HOUR, True)))
    assert (status.state, remedy.startswith("Check that the silence")) == (State.ADVANCING, True)


def test_a_fresh_record_does_not_vouch_for_a_paused_dag():
    status, _ = diagnose(READING, PublisherState(RECORD, "paused"))
    assert status.state is State.PUBLISHER_NOT_RUNNING
    assert status.reason.endswith("Dag 'publisher' is paused")


@pytest.mark.parametrize("state", [State.PAUSED, State.ROLLED_BACK, State.MISSING])
def test_a_record_that_the_table_contradicts_is_not_believed(state):
    old = replace(READING, published_at=NOW - 3 * HOUR)
    status, _ = diagnose(old, PublisherState(replace(RECORD, state=state)))
    assert (status.state, status.reason) == (State.HELD, "published, and not since")


@pytest.mark.parametrize(
    "recorded", [PublisherState(), PublisherState(RECORD, "paused"), PublisherState(quiet(0, True))]
)
def test_diagnosing_twice_changes_nothing(recorded):
    first = diagnose(replace(READING, published_at=NOW - 3 * HOUR), recorded)
    assert diagnose(first.status, recorded) == first


@pytest.mark.parametrize("state", [State.ADVANCING, State.IDLE])
def test_a_stall_under_a_goal_is_a_silence_even_without_sources(state):
    record = Record.from_json(replace(RECORD, state=state, advanced=False, stalled=True).to_json())
    remedy = diagnose(replace(READING, policy="auto"), PublisherState(record)).remedy
    assert remedy.startswith("Check that the silence")


def test_a_record_may_lack_a_field_or_have_an_unknown_one():
    assert Record.from_json(RECORD.to_json().replace('"stalled"', '"newer"')).stalled is False


@pytest.mark.parametrize("state", [State.IDLE, State.WARMING_UP])
def test_a_quiet_time_does_not_hide_a_backfill(state):
    reading = replace(READING, state=state, policy="auto", holds=(Hold(Range(0, HOUR)),))
    assert "backfill end" in diagnose(reading).remedy


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_missing_run_is_named_but_not_the_time_before_the_first(is_declared):
    before, gap = Range(EARLIEST, DAY), Range(2 * DAY, 3 * DAY)
    holds = [Hold(each, Cause.UNDECLARED, inherited=not is_declared) for each in (before, gap)]
    reading = replace(READING, policy="declared" if is_declared else "propagated", holds=tuple(holds[:1]))
    assert diagnose(reading) == (reading, ALL_WELL)
    found = diagnose(with_holds(reading, holds))
    assert found.status.reason.endswith(f"has declared {gap}") and found.remedy.startswith("Run those")
    assert diagnose(found.status) == found


@pytest.mark.parametrize(
    ("recorded", "state"),
    [
        (PublisherState(), State.ADVANCING),
        (PublisherState(replace(RECORD, state=State.ERROR)), State.ERROR),
        (PublisherState(replace(RECORD, state=State.ERROR, at=NOW - HOUR)), State.ADVANCING),
        (PublisherState(RECORD, "paused"), State.PUBLISHER_NOT_RUNNING),
    ],
)
def test_a_declared_table_shows_a_newer_failure_and_a_paused_dag(recorded, state):
    status, remedy = diagnose(replace(READING, policy="declared"), recorded)
    assert status.state is state and "PublishWatermarkOperator" not in remedy
