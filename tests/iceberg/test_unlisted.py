"""A catalog that lists only the newest snapshot, with the ledger as the table's home."""

import random
from datetime import timedelta

import pytest

from airflow_watermark.store.ledger.memory import MemoryLedger
from tests.support import engine
from tests.support.iceberg import ORDERS, compact
from tests.support.lake import at, rows
from tests.support.rest_stand_ins import NewestSnapshotOnly

MERGING = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "3"}


class Publisher:
    def __init__(self, catalog):
        self.catalog, self.ledger = catalog, MemoryLedger()

    def publish(self):
        result = engine.publish(self.catalog, ORDERS, settings={"store": "ledger"}, ledger=self.ledger)
        return result.watermark and result.watermark.time

    def late(self, since=None):
        return engine.find_late(self.catalog, ORDERS, since=since, ledger=self.ledger)


@pytest.fixture
def hidden(stand_in):
    return Publisher(stand_in(NewestSnapshotOnly).open())


def append(lake, *times):
    for time in times:
        lake.append(time)


@pytest.mark.parametrize("properties", [{}, MERGING])
def test_a_window_and_late_rows_take_in_the_commits_between_publishes(lake, hidden, properties):
    lake.create(window_commits=2, properties=properties)
    append(lake, "09:10", "10:10")
    assert hidden.publish() == at("09:00")
    append(lake, "07:10", "12:10", "11:10", "13:10")
    assert hidden.publish() == at("11:00")

    report = hidden.late()
    assert ([(p.start, p.late_rows) for p in report.partitions], report.gap) == ([(at("07:00"), 1)], None)


def test_a_late_row_is_reported_once_when_its_commit_is_no_longer_listed(lake, hidden):
    lake.create()
    append(lake, "10:10")
    hidden.publish()
    append(lake, "07:10")
    first = hidden.late()
    append(lake, "11:10")
    hidden.publish()
    second = hidden.late(first.cursor)
    assert (first.late_rows, second.late_rows, second.gap) == (1, 0, None)


def test_a_rewrite_that_was_never_listed_is_a_gap_and_no_evidence(lake, hidden):
    lake.create(window_commits=2)
    append(lake, "09:10", "10:10")
    hidden.publish()
    append(lake, "07:10")
    compact(lake)
    append(lake, "13:10")
    assert hidden.publish() == at("09:00")
    report = hidden.late()
    assert (report.late_rows, bool(report.gap)) == (0, True)


def test_a_reset_on_a_commit_that_no_publisher_saw_is_not_taken_for_a_rollback(lake, hidden):
    lake.create(properties=MERGING)
    append(lake, "10:10")
    hidden.publish()
    append(lake, "10:20")
    engine.reset(hidden.catalog, ORDERS, at("10:00"), ledger=hidden.ledger)
    for _ in range(2):
        append(lake, "10:30", "10:40")
        assert hidden.publish() == at("10:00")


@pytest.mark.parametrize("seed", range(4))
def test_it_is_never_ahead_of_a_publisher_that_sees_every_commit(lake, hidden, seed):
    chance, only_appends = random.Random(seed), seed < 2
    lake.create(window_commits=3, granularity="1min", properties=MERGING if seed % 2 else {})
    full, written = Publisher(lake.catalog), []
    append(lake, "08:00")
    assert hidden.publish() is full.publish() is None
    for step in range(4):
        for _ in range(chance.randint(1, 4)):
            kind = "append" if only_appends or not written else chance.choice(["append", "empty", "update"])
            if kind == "empty":
                lake.load().append(rows())
            elif kind == "update":
                old = chance.choice(written)
                lake.load().overwrite(rows(old), f"ts = '{old.isoformat()}'")
            else:
                written.append(at("10:00") + timedelta(minutes=30 * step + chance.randint(-60, 0)))
                lake.append(written[-1])
        lake.append(at("10:00") + timedelta(minutes=30 * step))
        ours, theirs = hidden.publish(), full.publish()
        assert ours == theirs if only_appends else ours is None or (theirs and ours <= theirs)


@pytest.mark.parametrize("seen", [True, False], ids=["old rows", "new rows"])
def test_the_append_of_an_overwrite_is_no_evidence(lake, hidden, seen):
    lake.create()
    lake.append("09:05")
    hidden.publish()
    lake.append("09:10", "12:10")
    if seen:
        hidden.publish()
    lake.load().overwrite(rows("12:10"), "ts > '2026-03-01T12:00:00+00:00'")
    assert hidden.publish() == at("09:00")
    append(lake, "13:10")
    assert hidden.publish() == at("13:00")


def test_an_overwrite_of_every_row_cannot_be_told_from_a_replacement_and_holds(lake, hidden):
    lake.create()
    lake.append("09:10")
    hidden.publish()
    lake.load().overwrite(rows("12:10"))
    assert hidden.publish() is None


def test_an_overwrite_is_no_evidence_at_the_first_publish(lake, hidden):
    lake.create()
    lake.append("09:10", "12:10")
    lake.load().overwrite(rows("12:10"), "ts > '2026-03-01T12:00:00+00:00'")
    assert hidden.publish() is None
