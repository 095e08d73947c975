import json
import shutil

import pytest

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.formats.paimon.table import MAX_WALK
from airflow_watermark.formats.paimon.timeline import NEAR
from airflow_watermark.model.status import State
from tests.support.lake import at, clock
from tests.support.paimon import LONG_MAX, LONG_MIN, ms, snapshot_json


def watermark(paimon, **options):
    found = paimon.reader(**options).read().watermark
    return found and (found.time, found.snapshot_id)


def test_an_inclusive_watermark_closes_the_hour_and_one_millisecond_less_does_not(paimon):
    paimon.commit("10:59:59.998")
    assert watermark(paimon)[0] < at("11:00")
    paimon.commit("10:59:59.999")
    assert watermark(paimon) == (at("11:00"), 2)


@pytest.mark.parametrize("fields", [{}, {"watermark": None}, {"watermark": LONG_MIN}])
def test_absent_null_and_long_min_mean_none(paimon, fields):
    paimon.write("snapshot/snapshot-1", snapshot_json(1) | fields)
    status = paimon.reader().read()
    assert (status.watermark, status.state) == (None, State.WARMING_UP)
    assert "WATERMARK" in status.reason


@pytest.mark.parametrize("time", ["1970-01-01T00:00", "1969-07-20T20:00"])
def test_a_time_before_1971_is_a_placeholder(paimon, time):
    paimon.commit(ms(time) - 1)
    status = paimon.reader().read()
    assert status.watermark is None
    assert "placeholder" in status.reason


def test_a_writer_whose_clock_is_ahead_releases_nothing_until_the_reader_catches_up(paimon):
    paimon.commit("2026-03-03T09:59:59.999", committed="2026-03-03T10:01")
    reader = paimon.reader()
    with clock("10:00"):
        status = reader.read()
    assert (status.watermark, status.state) == (None, State.HELD)
    assert "ahead of this machine's clock" in status.reason
    with clock("2026-03-03T09:55:01"):
        assert reader.read().watermark.time == at("2026-03-03T10:00")


def test_end_of_input_releases_nothing_without_the_opt_in(paimon):
    paimon.commit(LONG_MAX)
    status = paimon.reader(timezone="Asia/Shanghai").read()
    assert (status.watermark, status.state) == (None, State.HELD)
    assert "release_on_end_of_input" in status.reason


def test_end_of_input_keeps_what_was_complete_before_it(paimon):
    for value in ("10:29:59.999", LONG_MAX, LONG_MAX):
        paimon.commit(value)
    reader = paimon.reader()
    status = reader.read()
    assert (status.watermark.time, status.state) == (at("10:30"), State.HELD)
    assert "release_on_end_of_input" in status.reason
    paimon.expire(keep=2)
    assert reader.read().watermark is None


def test_end_of_input_with_the_opt_in_releases_up_to_now(paimon):
    paimon.commit(LONG_MAX, committed="10:00")
    with clock("15:20:30"):
        assert watermark(paimon, release_on_end_of_input=True, timezone="Asia/Tokyo") == (at("15:20"), 1)


def test_snapshots_without_a_watermark_are_walked_past(paimon):
    for value in ("10:29:59.999", None, LONG_MIN):
        paimon.commit(value)
    assert watermark(paimon) == (at("10:30"), 1)
    assert "no commit since snapshot 1" in paimon.reader().read().reason


def test_the_walk_is_bounded_and_not_repeated(paimon, calls):
    paimon.commit("10:30")
    for snapshot_id in range(2, 2 * MAX_WALK):
        paimon.write(f"snapshot/snapshot-{snapshot_id}", snapshot_json(snapshot_id))
    paimon.commit(None)
    reader = paimon.reader()
    assert f"last {MAX_WALK} snapshots" in reader.read().reason
    assert len(calls) <= MAX_WALK + 4
    paimon.commit(None)
    calls.clear()
    assert reader.read().watermark is None
    assert len(calls) == 6


@pytest.mark.parametrize("hint", [None, "", "1", "2", "9", "0", "-1", "x", "3\r\n", "9" * 5000, b"\xff\x00"])
def test_the_true_newest_snapshot_whatever_the_hint(paimon, hint):
    for time in ("08:59:59.999", "09:59:59.999", "10:59:59.999"):
        paimon.commit(time)
    paimon.write("snapshot/.snapshot-4.tmp", "{")
    paimon.write("snapshot/snapshot-4.bak", "{")
    if hint is None:
        (paimon.path() / "snapshot/LATEST").unlink()
    else:
        paimon.write("snapshot/LATEST", hint)
    assert watermark(paimon) == (at("11:00"), 3)


def test_a_poll_with_a_good_hint_is_five_reads_and_no_listing_at_any_size(paimon, calls):
    counts = []
    for size in (10, 10_000):
        for snapshot_id in range(1, size):
            path = paimon.path() / f"snapshot/snapshot-{snapshot_id}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(snapshot_json(snapshot_id, snapshot_id)))
        paimon.commit("10:59:59.999")
        reader = paimon.reader()
        for _ in range(2):
            calls.clear()
            assert reader.read().watermark.snapshot_id == size
            counts.append([method for method, _ in calls])
    assert counts == [["read"] * (4 + NEAR), ["read"] * 5] * 2


def test_ids_given_out_again_after_a_rollback_are_read_again(paimon):
    reader = paimon.reader()
    for value in ("08:59:59.999", "10:59:59.999", None):
        paimon.commit(value)
    assert reader.read().watermark.time == at("11:00")
    paimon.rollback(to=1)
    for value in ("09:29:59.999", None):
        paimon.commit(value)
    assert reader.read().watermark.time == at("09:30")


def test_a_rollback_as_latest_to_before_the_first_watermark_takes_it_back(paimon):
    paimon.commit(None)
    paimon.commit("10:59:59.999")
    paimon.commit(None, commitKind="OVERWRITE")
    paimon.commit(None)
    status = paimon.reader().read()
    assert (status.watermark, status.state) == (None, State.HELD)
    assert "snapshot 3 overwrote" in status.reason
    paimon.commit("08:59:59.999")
    assert watermark(paimon) == (at("09:00"), 5)


@pytest.mark.parametrize(
    "shown", [{"totalRecordCount": 0}, {"totalRecordCount": None, "operation": "TRUNCATE"}]
)
def test_an_emptied_table_has_no_watermark_until_the_writer_gives_a_higher_one(paimon, shown):
    paimon.commit("10:59:59.999")
    paimon.commit("10:59:59.999", commitKind="OVERWRITE")
    assert watermark(paimon) == (at("11:00"), 2)
    paimon.commit("10:59:59.999", commitKind="OVERWRITE", **shown)
    for _ in range(2):
        status = paimon.reader().read()
        assert (status.watermark, status.state) == (None, State.ROLLED_BACK)
        assert "snapshot 3 emptied" in status.reason
        paimon.commit("10:59:59.999")  # A batch write inherits the watermark.
    paimon.commit("11:09:59.999")
    assert watermark(paimon) == (at("11:10"), 6)


@pytest.mark.parametrize("snapshots", [0, 1])
def test_a_fallback_branch_is_offered(paimon, snapshots):
    paimon.create(options={"scan.fallback-branch": "stream"})
    for _ in range(snapshots):
        paimon.commit(None)
    reason = paimon.reader().read().reason
    assert "branch='stream'" in reason
    assert "WATERMARK" not in reason


def test_a_row_time_without_a_zone_needs_timezone(paimon):
    paimon.commit("09:59:59.999", committed="02:01")
    assert watermark(paimon, timezone="Asia/Shanghai") == (at("02:00"), 1)
    with pytest.raises(ConfigurationError, match=r"lake.orders.*09:59:59.999.*7 h 58 min ahead.* timezone"):
        watermark(paimon)


@pytest.mark.parametrize(
    ("stored", "instant"),
    [
        ("2026-03-08T01:59:59.999", "2026-03-08T07:00"),
        ("2026-11-01T01:29:59.999", "2026-11-01T05:30"),
        ("2026-11-01T02:29:59.999", "2026-11-01T07:30"),
    ],
)
def test_clock_changes_never_release_early(paimon, stored, instant):
    paimon.commit(stored, committed="2026-12-01T00:00")
    with clock("2026-12-01T00:00"):
        assert watermark(paimon, timezone="America/New_York")[0] == at(instant)


def test_five_minutes_ahead_is_believed_and_no_more(paimon):
    paimon.commit("10:05", committed="10:00")
    assert watermark(paimon)
    paimon.commit("10:05:00.001", committed="10:00")
    with pytest.raises(ConfigurationError, match="ahead"):
        watermark(paimon)


@pytest.mark.parametrize("value", [ms("10:00") * 1000, LONG_MAX - 1])
def test_a_watermark_far_ahead_is_blamed_on_its_unit(paimon, value):
    paimon.commit(value)
    with pytest.raises(ConfigurationError, match=f"{value}.*milliseconds"):
        watermark(paimon, timezone="Asia/Tokyo")


@pytest.mark.parametrize(
    ("time", "committed", "state", "reason"),
    [
        ("11:58", "11:59", State.ADVANCING, "follows the writer"),
        ("09:58", "09:59", State.HELD, "nothing has been committed since 2026-03-01 09:59 UTC"),
        ("06:58", "11:59", State.HELD, "needs timezone"),
    ],
)
def test_an_old_watermark_says_why_without_a_running_clock(paimon, time, committed, state, reason):
    paimon.commit(time, committed=committed)
    with clock("12:00"):
        status = paimon.reader().read()
    assert status.state == state
    assert reason in status.reason
    with clock("12:05"):
        assert paimon.reader().read() == status


def test_a_table_is_missing_then_empty_then_read(paimon):
    reader = paimon.reader()
    assert reader.read().state == State.MISSING
    assert "lake.db/orders" in reader.read().reason
    paimon.create()
    assert (reader.read().state, reader.read().reason) == (State.WARMING_UP, "it has no snapshot yet")
    paimon.commit("10:00")
    assert reader.read().watermark


def test_a_missing_warehouse_is_an_error(paimon):
    shutil.rmtree(paimon.warehouse)
    with pytest.raises(ConfigurationError, match=r"lake.orders.*warehouse.*does not exist"):
        paimon.reader().read()


def test_branches(paimon):
    paimon.commit("10:59:59.999")
    paimon.commit("08:59:59.999", branch="repair")
    assert watermark(paimon, branch="repair")[0] == at("09:00")
    assert watermark(paimon, branch="main")[0] == at("11:00")
    status = paimon.reader(branch="other").read()
    assert status.state == State.MISSING
    assert "branch-other" in status.reason


@pytest.mark.parametrize(
    "content",
    [
        "",
        '{"id": 2, "timeMi',
        "[]",
        "[" * 100_000,
        b"\xff\xfe\x00",
        snapshot_json(7, "10:00"),
        snapshot_json(2) | {"watermark": "soon"},
        snapshot_json(2) | {"watermark": True},
        snapshot_json(2) | {"watermark": 1.7e12},
        snapshot_json(2) | {"watermark": 2**63},
        snapshot_json(2, "10:00") | {"timeMillis": None},
    ],
    ids=range(11),
)
def test_a_malformed_snapshot_is_an_error_and_is_not_walked_past(paimon, content):
    paimon.commit("09:00")
    paimon.write("snapshot/snapshot-2", content)
    with pytest.raises(MalformedStateError, match=r"lake.orders.*snapshot-2 .*Repair"):
        paimon.reader().read()


def test_unknown_fields_and_a_byte_order_mark_are_ignored(paimon):
    paimon.commit("09:00")
    paimon.write(
        "snapshot/snapshot-1", "\ufeff" + json.dumps(snapshot_json(1, "10:59:59.999", version=9, new={}))
    )
    assert watermark(paimon) == (at("11:00"), 1)


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"name": name}
            for name in ("orders", "a.b.c", "lake.a/b", "/etc.x", "lake.`..`", "lake.a\\b", "lake.a\0", None)
        ),
        {"name": "lake.orders$snapshots"},
        *(
            {key: v}
            for key in ("branch", "consumer_id")
            for v in ("x/../../..", "..", " ", "x" * 300, "\ud800")
        ),
        {"timezone": "Mars/Olympus"},
    ],
    ids=ascii,
)
def test_bad_arguments_are_refused_before_any_read(paimon, calls, options):
    with pytest.raises(ConfigurationError, match="Paimon table"):
        paimon.reader(**options).read()
    assert calls == []


@pytest.mark.parametrize(
    ("typed", "stored"),
    [(" lake.orders\n", "lake.orders"), ("`lake`.`a.b`", "lake.a.b"), ("湖.订单 1%2F", "湖.订单 1%2F")],
)
def test_names_as_typed(paimon, typed, stored):
    paimon.commit("10:00", name=stored)
    assert watermark(paimon, name=typed)


class TestConsumer:
    @pytest.fixture(autouse=True)
    def _three_snapshots(self, paimon):
        for time in ("08:59:59.999", "09:59:59.999", "10:59:59.999"):
            paimon.commit(time, committed=time)

    @pytest.mark.parametrize(("next_snapshot", "time"), [(2, "09:00"), (3, "10:00"), (4, "11:00")])
    def test_has_the_watermark_of_the_last_snapshot_it_finished(self, paimon, next_snapshot, time):
        paimon.consume("etl", next_snapshot)
        assert watermark(paimon, consumer_id="etl") == (at(time), next_snapshot - 1)

    def test_is_named_when_it_is_what_holds(self, paimon):
        paimon.consume("etl", 2)
        assert "consumer 'etl' has only finished snapshot 1" in paimon.reader(consumer_id="etl").read().reason

    @pytest.mark.parametrize(
        ("next_snapshot", "state", "reason"),
        [
            (None, State.MISSING, "no progress"),
            (1, State.WARMING_UP, "not finished"),
            (2, State.HELD, "expired"),
            (5, State.ROLLED_BACK, "reset the consumer"),
        ],
    )
    def test_unknown_progress_holds(self, paimon, next_snapshot, state, reason):
        paimon.expire(keep=2)
        if next_snapshot:
            paimon.consume("etl", next_snapshot)
        status = paimon.reader(consumer_id="etl").read()
        assert (status.watermark, status.state) == (None, state)
        assert reason in status.reason

    def test_belongs_to_its_branch(self, paimon):
        paimon.consume("etl", 4)
        paimon.commit("05:00", branch="b")
        assert watermark(paimon, consumer_id="etl", branch="b") is None

    @pytest.mark.parametrize(("content", "error"), [("", UnavailableError), ("{}", MalformedStateError)])
    def test_a_file_being_rewritten_passes_and_a_wrong_one_does_not(self, paimon, content, error):
        paimon.write("consumer/consumer-etl", content)
        with pytest.raises(error, match="consumer-etl"):
            watermark(paimon, consumer_id="etl")
