import pytest
from pyiceberg.table.snapshots import Operation

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.store import state
from tests.support.iceberg import ORDERS, commit_as, compact, publish, relabel, roll_back
from tests.support.lake import at, rows
from tests.support.race import Racer, stepping


def counts(report):
    return {p.start.strftime("%H:%M"): (p.late_rows, p.changed_rows_at_most) for p in report.partitions}


@pytest.mark.parametrize("version", ["1", "2"])
def test_late_rows_are_reported_once_and_a_rewrite_only_as_changed(lake, hook, version):
    lake.create(properties={"format-version": version})
    lake.append("07:10", "07:20", "07:30")
    publish(lake, "11:20")
    lake.append("08:00", "08:59:59.999", "11:00", "11:30")

    first = hook.get_late_data(ORDERS)
    assert (counts(first), first.gap) == ({"08:00": (2, 0)}, None)
    assert first.partitions[0].end == at("09:00")

    lake.load().delete("ts == '2026-03-01T07:10:00+00:00'")
    compact(lake)
    second = hook.get_late_data(ORDERS, since=first.cursor)
    assert counts(second) == {"07:00": (0, 2)}
    assert counts(hook.get_late_data(ORDERS, since=second.cursor)) == {}
    assert hook.get_late_data(ORDERS, until=first.cursor) == first


@pytest.mark.parametrize("first_ever", [False, True])
def test_a_check_that_overlaps_a_publish_loses_and_repeats_nothing(lake, hook, first_ever):
    lake.create()
    publish(lake, "10:20")
    if first_ever:
        lake.load().transaction().remove_properties(
            *filter(state.is_state_key, lake.load().properties)
        ).commit_transaction()
    lake.append("11:20")
    with stepping():
        publisher = Racer(lambda: publish(lake))
        publisher.step()
        lake.append("09:30", "10:30")
        reports = [hook.get_late_data(ORDERS)]
        assert publisher.finish().watermark.time == at("11:00")
    for _ in range(2):
        reports.append(hook.get_late_data(ORDERS, since=reports[-1].cursor))

    nine, ten = {"09:00": (1, 0)}, {"10:00": (1, 0)}
    assert [counts(report) for report in reports] == ([{}, nine | ten, {}] if first_ever else [nine, ten, {}])
    assert hook.get_late_data(ORDERS, until=reports[0].cursor) == reports[0]


def test_removing_the_watermark_loses_no_late_rows(lake, hook):
    lake.create()
    publish(lake, "11:20")
    lake.append("08:10")
    hook.reset_watermark(ORDERS, None)
    assert counts(hook.get_late_data(ORDERS)) == {"08:00": (1, 0)}


def test_each_commit_is_measured_against_the_watermark_of_its_time(lake, hook):
    lake.create()
    publish(lake, "09:20")
    lake.append("08:30", "09:30", "10:30")
    publish(lake, "11:20")
    lake.append("10:40")
    assert counts(hook.get_late_data(ORDERS)) == {"08:00": (1, 0), "10:00": (1, 0)}


def test_pyicebergs_upsert_is_an_upper_bound_and_the_next_append_is_exact(lake, hook):
    lake.create()
    lake.append("07:10", "07:20")
    lake.load().append(rows("11:20").set_column(0, "id", [[9]]))
    publish(lake)
    lake.load().upsert(rows("07:15"), join_cols=["id"])
    lake.append("08:10")
    assert counts(hook.get_late_data(ORDERS)) == {"07:00": (0, 2), "08:00": (1, 0)}


def test_a_publish_during_an_overwrite_does_not_split_it(lake, hook):
    lake.create()
    lake.append("07:10")
    publish(lake, "11:20")
    with lake.load().transaction() as transaction:
        transaction.delete("ts < '2026-03-01T08:00:00+00:00'")
        hook.reset_watermark(ORDERS, "2026-03-01T10:00Z")
        transaction.append(rows("07:10"))
    assert counts(hook.get_late_data(ORDERS)) == {"07:00": (0, 1)}


def test_a_merge_on_read_upsert_counts_toward_the_window_but_is_only_changed(lake, hook):
    lake.create()
    publish(lake, "09:20")
    upsert = relabel(Operation.OVERWRITE, **{"added-delete-files": "1"})
    commit_as(lake.load(), lambda transaction: transaction.append(rows("11:20")), upsert)
    assert publish(lake).watermark.time == at("11:00")
    commit_as(lake.load(), lambda transaction: transaction.append(rows("08:20")), upsert)
    assert counts(hook.get_late_data(ORDERS)) == {"08:00": (0, 1)}


def test_expired_history_is_a_gap_only_if_it_was_not_checked(lake, hook):
    lake.create()
    publish(lake, "11:20")
    cursor = hook.get_late_data(ORDERS).cursor
    lake.append("08:10")
    lake.expire()
    assert hook.get_late_data(ORDERS, since=cursor).gap is None

    lake.append("09:10")
    lake.expire()
    report = hook.get_late_data(ORDERS, since=cursor)
    assert counts(report) == {"09:00": (1, 0)}
    assert "expired" in report.gap
    assert hook.get_late_data(ORDERS, since=report.cursor).gap is None


def test_history_that_expired_before_a_format_upgrade_is_a_gap(lake, hook):
    lake.create(properties={"format-version": "1"})
    publish(lake, "11:20")
    cursor = hook.get_late_data(ORDERS).cursor
    lake.append("08:10")
    lake.load().transaction().upgrade_table_version(2).commit_transaction()
    lake.append("11:30")
    lake.expire()
    assert "expired" in hook.get_late_data(ORDERS, since=cursor).gap


def test_forgotten_releases_are_a_gap(lake, hook, monkeypatch):
    monkeypatch.setattr(state, "MAX_RELEASES", 2)
    monkeypatch.setattr("airflow_watermark.publish.late.MAX_RELEASES", 2)
    lake.create()
    for time in ("09:20", "10:20", "11:20"):
        publish(lake, time)
    assert "last 2 releases" in hook.get_late_data(ORDERS).gap


def test_a_rollback_repeats_no_arrival(lake, hook):
    lake.create()
    publish(lake, "11:20")
    kept = lake.append("08:10")
    lake.append("11:30")
    cursor = hook.get_late_data(ORDERS).cursor
    roll_back(lake, kept)
    cursor = hook.get_late_data(ORDERS, since=cursor).cursor
    lake.append("09:10")
    assert counts(hook.get_late_data(ORDERS, since=cursor)) == {"09:00": (1, 0)}


def test_partitions_follow_the_zone_and_begin_at_valid_from(lake, hook):
    lake.create(timezone="Asia/Kolkata", valid_from="2026-03-01")
    publish(lake, "11:40")
    lake.append("1969-12-31T23:59:59.999", "09:29:59.999", "09:30")
    assert counts(hook.get_late_data(ORDERS)) == {"08:30": (1, 0), "09:30": (1, 0)}


def test_cursors_that_do_not_fit(lake, hook):
    lake.create()
    publish(lake, "11:20")
    cursor = hook.get_late_data(ORDERS).cursor
    with pytest.raises(ConfigurationError, match="'yesterday' is not a late-data cursor"):
        hook.get_late_data(ORDERS, since="yesterday")
    lake.catalog.drop_table(ORDERS)
    lake.create()
    lake.append("11:20")
    assert "another table" in hook.get_late_data(ORDERS, since=cursor).gap


def test_releases_copied_from_another_table_neither_count_nor_hide_a_gap(lake, hook):
    lake.create()
    for _ in range(5):
        lake.append("11:10")
    publish(lake)
    old = lake.load()
    lake.catalog.drop_table(ORDERS)
    lake.catalog.create_table(ORDERS, old.schema(), properties=old.properties)
    lake.append("11:20")
    hook.reset_watermark(ORDERS, "2026-03-01T11:00Z")
    cursor = hook.get_late_data(ORDERS).cursor
    lake.append("08:10")
    lake.append("11:30")
    lake.expire()
    assert "expired" in (hook.get_late_data(ORDERS, since=cursor).gap or "")


@pytest.mark.parametrize("expiry", [False, True])
def test_format_1_reports_the_late_rows_of_a_commit_dated_before_its_parent(lake, hook, expiry):
    lake.create(properties={"format-version": "1"})
    lake.append("11:20", committed="12:00")
    publish(lake)
    cursor = hook.get_late_data(ORDERS).cursor
    for hour, committed in (("08", "11:59:30"), ("09", "12:00:10"), ("10", "11:59:10")):
        lake.append(f"{hour}:10", committed=committed)
        if expiry:
            lake.expire()
        report = hook.get_late_data(ORDERS, since=cursor)
        assert (expiry and report.gap) or counts(report) == {f"{hour}:00": (1, 0)}
        cursor = report.cursor
    assert not hook.get_late_data(ORDERS, since=cursor).partitions
    assert hook.get_late_data(ORDERS).late_rows == (1 if expiry else 3)
