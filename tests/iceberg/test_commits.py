"""Our commits to a table. tests/races has the races, and tests/engines Java's snapshot expiry."""

import re
from contextlib import nullcontext

import pytest

from airflow_watermark.cli.main import main
from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.formats.iceberg import file_commit
from airflow_watermark.model.times import DAY
from airflow_watermark.publish import changes
from airflow_watermark.runtime.offboarding import clear_table
from tests.support import engine
from tests.support.engine import configure
from tests.support.iceberg import ORDERS, publish, roll_back, stored
from tests.support.lake import at, clock
from tests.support.race import Racer, stepping
from tests.support.rest_stand_ins import ReadOnlyUser, Refusal, StandIn


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(changes.random, "uniform", lambda low, high: 0)


@pytest.fixture(params=["sql", "rest"])
def catalog(request, lake, stand_in):
    """Its table is published at 10:00, and has rows for 11:00."""
    lake.create()
    publish(lake, "10:20")
    lake.append("11:20")
    return stand_in(StandIn).open() if request.param == "rest" else lake.catalog


def our_refs(lake):
    return set(lake.load().refs()) - {"main"}


def snapshots(lake):
    return [snapshot.snapshot_id for snapshot in lake.load().snapshots()]


def old_tag(lake, name="watermark-fence-0", at=None):
    """As the last release wrote one."""
    table = lake.load()
    at = at or table.metadata.current_snapshot_id
    table.manage_snapshots().create_tag(at, name, max_ref_age_ms=2 * DAY).commit()
    return at


def test_a_publish_in_flight_does_not_land_on_a_recreated_table(lake, catalog):
    with stepping():
        slow = Racer(lambda: engine.publish(catalog, ORDERS))
        slow.step()
        lake.catalog.drop_table(ORDERS)
        lake.create()
        lake.append("07:20")
        slow.finish()
    assert stored(lake) == at("07:00")


def test_a_snapshot_that_expires_after_the_load_is_a_conflict(lake, catalog):
    with stepping():
        slow = Racer(lambda: engine.publish(catalog, ORDERS))
        slow.step()
        lake.append("12:20")
        lake.expire()
        assert (slow.finish().conflicts, stored(lake)) == (1, at("12:00"))


@pytest.mark.parametrize("calls", range(6))
def test_a_publisher_that_is_killed_leaves_no_tag_that_ages_and_the_next_leaves_none(lake, catalog, calls):
    with stepping():
        killed = Racer(lambda: engine.publish(catalog, ORDERS))
        for _ in range(calls):
            killed.next and killed.step()
        killed.kill()
    assert all(lake.load().refs()[name].max_ref_age_ms > 1000 * 365 * DAY for name in our_refs(lake))
    lake.set(paused="true")
    engine.publish(catalog, ORDERS)
    assert not our_refs(lake)


@pytest.mark.parametrize("landed", [True, False])
@pytest.mark.parametrize("commit", [1, 2])
def test_a_rest_commit_whose_answer_is_lost_advances_once_and_leaves_no_tag(lake, stand_in, commit, landed):
    class Gateway(StandIn):
        seen = 0

        def answer(self, path, body):
            self.seen += bool(body)
            if not body or self.seen != commit:
                return super().answer(path, body)
            landed and super().answer(path, body)
            raise Refusal(504, "timed out")

    lake.create()
    lake.append("10:20")
    assert engine.publish(stand_in(Gateway).open(), ORDERS).advanced
    assert (stored(lake), our_refs(lake)) == (at("10:00"), set())


@pytest.mark.parametrize("landed", [True, False])
def test_a_broken_connection_is_an_advance_only_if_the_commit_landed(lake, monkeypatch, landed):
    lake.create()
    lake.append("10:20")
    commit = file_commit._commit_to_sql

    def broken(*args):
        landed and commit(*args)
        raise ConnectionResetError

    monkeypatch.setattr(file_commit, "_commit_to_sql", broken)
    with nullcontext() if landed else pytest.raises(UnavailableError, match="ConnectionResetError"):
        assert publish(lake).advanced
    assert bool(stored(lake)) == landed


def test_conflicts_are_retried_a_bounded_number_of_times(lake, stand_in):
    class Busy(StandIn):
        def accept(self, updates):
            raise Refusal(409, "busy")

    lake.create()
    lake.append("10:20")
    with pytest.raises(UnavailableError, match=r"lake\.orders: 10 commits"):
        engine.publish(stand_in(Busy).open(), ORDERS)


def test_an_old_fence_takes_with_it_only_a_snapshot_that_it_stranded(lake, catalog):
    kept_by_the_user = lake.append("11:21")
    lake.load().manage_snapshots().create_tag(kept_by_the_user, "audit").commit()
    old_tag(lake, "watermark-fence-1")
    lake.append("11:22")
    old_tag(lake, "watermark-fence-2", lake.append("11:23"))
    lake.append("11:24")
    head = lake.append("11:25")
    old_tag(lake, "watermark-fence-3")
    lake.expire()

    assert len(clear_table(engine.table_of(catalog, ORDERS))) == 3

    assert (our_refs(lake), snapshots(lake)) == ({"audit"}, [kept_by_the_user, head])


def test_a_snapshot_that_was_rolled_back_outlasts_its_fence(lake, catalog):
    lake.expire()
    [before] = snapshots(lake)
    old_tag(lake, at=lake.append("11:30"))
    roll_back(lake, before)
    engine.publish(catalog, ORDERS)
    assert (our_refs(lake), len(snapshots(lake))) == (set(), 2)


def test_a_dry_run_leaves_an_old_fence_and_a_publisher_that_may_not_write_warns(lake, stand_in, caplog):
    lake.create(paused="true")
    old_tag(lake, at=lake.append("10:20"))
    engine.publish(lake.catalog, ORDERS, dry_run=True)
    assert engine.publish(stand_in(ReadOnlyUser).open(), ORDERS).state == "paused"
    assert our_refs(lake) and "could not be removed" in caplog.text


def test_tags_from_before_a_move_are_not_returned_after_a_move_back(lake, hook):
    def move(to):
        assert main(["move", ORDERS, "--to", to, "--conn-id", lake.conn_id]) == 0

    lake.create()
    old_tag(lake, "watermark-20260301T1000Z", lake.append("10:20"))
    hook.publish_watermark(ORDERS)
    move("ledger")
    assert not our_refs(lake)
    old_tag(lake, "watermark-20260301T1000Z")  # The last release's move left them.
    move("table")
    assert (our_refs(lake), hook.get_status(ORDERS).tags) == (set(), {})


def test_old_metadata_files_are_deleted_when_the_table_asks(lake, tmp_path):
    cleanup = {
        "write.metadata.delete-after-commit.enabled": "true",
        "write.metadata.previous-versions-max": "2",
    }
    lake.create(properties=cleanup)
    for hour in range(8, 12):
        publish(lake, f"{hour:02}:20")
    assert len(list(tmp_path.rglob("*.metadata.json"))) == 3


def dates(lake):
    metadata = lake.load().metadata
    return [*(entry.timestamp_ms for entry in metadata.metadata_log), metadata.last_updated_ms]


@pytest.fixture
def written_at_noon(lake):
    with clock("11:00"):
        lake.create()
    lake.append("10:20", committed="12:00")


def test_a_publisher_whose_clock_is_behind_the_writers_holds(lake, written_at_noon):
    with clock("11:58"):
        result = engine.publish(lake.catalog, ORDERS)
    assert (result.advanced, result.state) == (False, "held")
    assert re.search(r"clock \(.*11:58.*behind.*writer \(.*12:00", result.reason)
    with clock("12:00"):
        assert engine.publish(lake.catalog, ORDERS).advanced


def test_a_clock_behind_the_writers_is_named(lake, written_at_noon, caplog):
    with clock("11:58"):
        configure(lake.catalog, ORDERS, {"window-commits": 2})
    assert re.search(r"clock \(.*11:58.*behind.*writer \(.*12:00", caplog.text)


@pytest.mark.parametrize("ours", ["11:58", "12:02", "2027-03-01", "2025-03-01"])
def test_our_clock_never_puts_the_tables_dates_out_of_order(lake, written_at_noon, ours):
    with clock(ours):
        configure(lake.catalog, ORDERS, {"window-commits": 2})
    lake.append("10:30", committed="12:00:10")
    assert dates(lake) == sorted(dates(lake))
    assert lake.load().properties["watermark.window-commits"] == "2"
