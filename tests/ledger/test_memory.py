"""What the ledger remembers never makes a table worse off than reading it again would."""

import pytest

from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.model.times import to_millis
from airflow_watermark.store.ledger.location import open_ledger
from tests.support import engine
from tests.support.iceberg import ORDERS, roll_back
from tests.support.lake import at, clock, rows


@pytest.fixture
def remembering(tmp_path):
    return open_ledger(tmp_path / "ledger.db")


@pytest.fixture
def publish(lake, remembering):
    def publish(now):
        with clock(now):
            return engine.publish(lake.catalog, ORDERS, ledger=remembering)

    return publish


def test_a_skewed_clock_and_expiry_do_not_fake_a_rollback_in_format_1(lake, publish):
    with clock("09:00"):
        lake.create(properties={"format-version": "1"}, store="ledger")
    lake.append("10:10", committed="10:40")
    assert publish("10:41").advanced
    for committed in "10:20", "10:25":
        lake.append("10:15", committed=committed)
        publish("10:42")
    lake.expire()
    assert publish("10:43").watermark.time == at("10:00")


def test_rows_that_a_slow_clock_took_for_future_ones_count_later(lake, publish):
    lake.create()
    lake.append("10:10", committed="10:11")
    assert not publish("09:50").advanced
    assert publish("10:20").watermark.time == at("10:00")


def test_corrected_summary_keys_are_used_at_once(lake, publish):
    lake.create(window_commits=2, summary_min_key="last", summary_max_key="last")
    stamp = {"first": at("08:10").isoformat(), "last": at("10:10").isoformat()}
    lake.append("08:10", "10:10", committed="10:11", summary=stamp)
    lake.set(paused="true")
    publish("10:12")
    lake.set(summary_min_key="first", paused="false")
    lake.append("10:20", committed="10:21")
    assert publish("10:22").watermark.time == at("08:00")


def test_a_commit_dated_ahead_in_format_1_does_not_stop_the_counts(lake, publish, remembering):
    lake.create(properties={"format-version": "1"})
    for committed in "2027-03-01T10:11", "10:12":
        lake.append("10:10", committed=committed)
        publish("10:13")
    records = remembering.partitions(str(lake.load().metadata.table_uuid), 0, 2**62)
    assert sum(record.rows for record in records) == 2


def test_a_reset_shows_although_the_last_publishers_clock_was_ahead(lake, publish, remembering):
    lake.create()
    lake.append("10:10", committed="10:11")
    publish("10:40")
    with clock("10:20"):
        engine.reset(lake.catalog, ORDERS, "2026-03-01T08:00Z", ledger=remembering)
    assert [listing.watermark for listing in remembering.listings()] == [to_millis(at("08:00"))]


@pytest.mark.parametrize("hidden", ["rollback", "overwrite"])
def test_a_home_that_fails_midway_releases_nothing(lake, publish, remembering, monkeypatch, hidden):
    def fail(*args):
        raise UnavailableError("the ledger went away")

    lake.create(store="ledger")
    first = lake.append("09:10")
    lake.append("10:10")
    publish(None)
    lake.append("10:20") if hidden == "rollback" else lake.load().overwrite(rows("12:10"))
    publish(None)
    if hidden == "rollback":
        roll_back(lake, first)
        lake.append("12:10")
    lake.expire()
    monkeypatch.setattr(remembering, "commits", fail)
    with pytest.raises(UnavailableError):
        publish(None)
    if hidden == "rollback":
        with pytest.raises(UnavailableError):
            engine.reader(lake.catalog, ORDERS, ledger=remembering).read()
