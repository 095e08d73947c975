"""The ledger's partition records, against the rows that were written to real tables."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from airflow_watermark.model.times import HOUR, to_millis
from tests.support.lake import at, clock


def ms(text):
    return to_millis(at(text))


def counts(table):
    return {r.start: (r.rows, r.late_rows) for r in table.records() if r.rows or r.late_rows}


@pytest.mark.parametrize(
    ("kind", "store", "mixed"),
    [("iceberg", "table", False), ("iceberg", "ledger", True), ("paimon", "", False), ("delta", "", True)],
)
def test_the_counts_agree_with_the_rows(published, kind, store, mixed):
    """With late rows, missed runs and resets. ``mixed`` files cross hours, and give only bounds."""
    table, rng = published(kind, store=store or "ledger"), random.Random(f"{kind} {store}")
    rows, late, released, watermark = Counter(), Counter(), {}, None
    now = at("08:10")
    for step in range(16):
        now += timedelta(minutes=30)
        ages = [{1: 2, 2: rng.choice([0, 3])}.get(step % 3, 0) if step > 1 else 0] * rng.randint(1, 4)
        ages += [rng.randint(0, 4), rng.randint(0, 4)] if mixed and step % 3 == 2 else []
        times = [now - timedelta(hours=age, minutes=rng.randint(1, 9)) for age in ages]
        table.written.append(*times, committed=now.isoformat())
        for hour in (to_millis(time) // HOUR * HOUR for time in times):
            rows[hour] += 1
            late[hour] += watermark is not None and hour < watermark
        if step in (5, 10):
            watermark -= 2 * HOUR
            table.reset(now.isoformat(), at("00:00") + timedelta(milliseconds=watermark - ms("00:00")))
            late = Counter({hour: n for hour, n in late.items() if hour < watermark})
            released = {hour: when for hour, when in released.items() if hour < watermark}
        elif step in (0, 15) or rng.random() < 0.7:
            reached = to_millis(table.publish(now.isoformat()).watermark.time)
            released |= dict.fromkeys(range(watermark or reached - HOUR, reached, HOUR), to_millis(now))
            watermark = reached

    records = {record.start: record for record in table.records()}
    assert {hour: r.released_at for hour, r in records.items() if r.released_at} == released
    assert late.total() > 0
    for hour in rows:
        record = records[hour]
        assert record.late_rows <= late[hour] <= record.late_rows + record.maybe_late_rows
        assert record.exact or mixed
        assert record.rows == rows[hour] or not record.exact
    if not mixed:
        assert counts(table) == {hour: (rows[hour], late[hour]) for hour in rows}


@pytest.mark.parametrize("kind", ["iceberg", "paimon"])
def test_rows_that_a_rollback_undid_are_not_counted_twice_when_they_are_written_again(published, kind):
    table = published(kind)
    table.publish("09:30", "09:10", "09:20")
    kept = table.written.append("10:10", committed="10:15")
    table.publish("10:16")
    table.publish("10:20", "09:40")
    table.publish("10:25", "10:20", "10:21")
    table.written.roll_back(kept)
    table.publish("10:30", "09:40")
    assert counts(table) == {ms("09:00"): (3, 1), ms("10:00"): (1, 0)}


@pytest.mark.parametrize("kind", ["iceberg", "paimon"])
def test_a_release_that_a_rollback_undid_hides_no_late_row(published, kind):
    table = published(kind)
    kept = table.written.append("08:10", committed="08:15")
    table.publish("08:16")
    for minute in range(20, 25):
        table.written.append("08:10", committed=f"08:{minute}")
    table.publish("09:15", "09:10")
    table.written.roll_back(kept)
    table.reset("09:25", "2026-03-01T08:00Z")
    table.publish("11:15", "11:10")
    table.publish("11:20", "10:40")
    assert counts(table)[ms("10:00")] == (1, 1)


def test_a_rollback_and_a_reset_to_none_keep_the_earlier_releases(published):
    table = published()
    table.publish("09:30", "09:10")
    kept = table.written.append("10:10", committed="10:15")
    table.publish("10:16")
    table.publish("11:15", "11:10")
    table.written.roll_back(kept)
    table.publish("11:20")
    table.reset("11:25", None)
    table.publish("12:15", "12:10")
    assert counts(table) == {ms("09:00"): (1, 0), ms("10:00"): (1, 0), ms("12:00"): (1, 0)}
    assert {r.start: r.released_at for r in table.records()}[ms("09:00")] == ms("10:16")


@pytest.mark.parametrize("kind", ["iceberg", "paimon", "delta"])
def test_commits_that_expired_unseen_are_a_gap_and_those_that_were_seen_are_not(published, kind):
    table = published(kind)
    table.publish("09:30", "09:10")
    table.publish("10:15", "10:10")
    table.written.append("10:20", committed="10:25")
    table.written.expire(keep=1)
    table.publish("10:26")
    assert [(r.rows, r.gap) for r in table.records() if r.rows] == [(1, False), (2, False)]
    for time in ("09:50", "10:40", "11:10"):
        table.written.append(time, committed="11:15")
    table.written.expire(keep=1)
    table.publish("11:16")
    table.publish("12:15", "12:10")
    assert [r.gap for r in table.records() if r.rows] == [True, True, True, False]


def test_rows_from_before_valid_from_are_not_late(published):
    table = published(valid_from="2026-03-01T09:00Z")
    table.publish("10:15", "10:10")
    table.publish("10:20", "08:10")
    table.publish("10:25", "09:10")
    assert counts(table) == {ms("08:00"): (1, 0), ms("09:00"): (1, 1), ms("10:00"): (1, 0)}


def test_a_coarser_granularity_counts_the_open_partition_once(published, lake):
    table = published()
    for hour in ("08", "09", "10"):
        table.publish(f"{hour}:15", f"{hour}:10")
    with clock("10:20"):
        lake.set(granularity="6h")
    table.publish("11:15", "11:10")
    table.publish("12:15", "12:10")
    found = [(r.start, r.end, r.rows, r.released_at) for r in table.records() if r.rows]
    assert found == [(ms("06:00"), ms("12:00"), 4, ms("12:15")), (ms("12:00"), ms("18:00"), 1, None)]
