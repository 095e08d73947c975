import pyarrow as pa
import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.writers.pyiceberg import append
from tests.support.iceberg import ORDERS, publish, roll_back
from tests.support.lake import at, clock, rows

SHARDS = [f"shard-{n}" for n in range(8)]


def tick(lake, time, shards=SHARDS, stamped=False):
    """Each shard sends a row of this time, and the publisher runs."""
    data = rows(*((shard, time) for shard in shards))
    with clock(time):
        append(lake.load(), data) if stamped else lake.load().append(data)
        return publish(lake)


@pytest.mark.parametrize("stamped", [False, True])
def test_a_stalled_shard_holds_and_is_named_after_its_last_snapshot_expires(lake, hook, stamped):
    lake.create(source_column="shard")
    assert tick(lake, "10:42", stamped=stamped).watermark.time == at("10:00")
    healthy = [shard for shard in SHARDS if shard != "shard-3"]
    tick(lake, "11:30", healthy, stamped)
    lake.expire()

    result = tick(lake, "12:42", healthy, stamped)

    assert (result.watermark.time, result.state) == (at("10:00"), "held")
    assert str(result).startswith(
        "lake.orders holds at 2026-03-01 10:00 UTC: "
        'source "shard-3" has sent nothing since 2026-03-01 10:42 UTC ('
    )
    assert tick(lake, "12:47", stamped=stamped).watermark.time == at("12:00")


def test_a_new_source_is_remembered_even_without_an_advance(lake):
    lake.create(source_column="shard")
    tick(lake, "10:05", ["a"])
    assert not tick(lake, "10:10", ["a", "b"]).advanced
    before = lake.load().metadata_location
    publish(lake)
    assert lake.load().metadata_location == before

    lake.append("11:00", committed="11:00")
    lake.expire()

    assert '"b"' in tick(lake, "12:10", ["a"]).reason


def test_a_source_that_appears_during_a_pause_is_remembered(lake):
    lake.create(source_column="shard")
    tick(lake, "09:10", ["a"])
    lake.set(paused="true")
    assert tick(lake, "10:10", ["a", "b"]).state == "paused"
    lake.append("11:00", committed="11:00")
    lake.expire()
    lake.set(paused="false")
    assert tick(lake, "12:10", ["a"]).watermark.time == at("10:00")


def test_text_that_is_no_time_is_an_error_only_while_its_commit_is_recent(lake, hook):
    def append_text(text):
        lake.load().append(pa.table({"ts": [text], "shard": ["a"]}))

    lake.create(schema=pa.schema([("ts", pa.string()), ("shard", pa.string())]), source_column="shard")
    append_text("2026-03-01T09:20Z")
    publish(lake)
    append_text("0000-00-00 00:00:00")
    with pytest.raises(ConfigurationError, match="0000-00-00"):
        publish(lake)
    append_text("2026-03-01T11:20Z")
    assert publish(lake).watermark.time == at("11:00")
    assert "0000-00-00" in hook.get_late_data(ORDERS).gap


def test_the_first_publish_finds_a_source_that_stalled_long_ago(lake):
    lake.create(source_column="shard")
    lake.append("07:20", shard="b")
    for _ in range(6):
        lake.append("11:20")
    assert publish(lake).watermark.time == at("07:00")


def test_each_source_has_its_own_last_n_commits(lake):
    lake.create(source_column="shard", window_commits=2)
    publish(lake, ("a", "08:10"), ("b", "08:10"))
    publish(lake, ("a", "09:10"), ("b", "09:10"))
    for time in ("10:10", "11:10", "12:10"):
        assert publish(lake, time).watermark.time == at("08:00")
    assert publish(lake, "12:10", shard="b").watermark.time == at("09:00")
    assert publish(lake, "12:20", shard="b").watermark.time == at("11:00")


def test_an_expected_source_holds_until_it_is_seen_or_retired(lake):
    lake.create(source_column="shard", expected_sources="shard-0..7")
    result = tick(lake, "10:10", SHARDS[:6])
    assert (result.watermark, result.state) == (None, "warming up")
    assert 'source "shard-6" has not been seen' in result.reason

    assert tick(lake, "10:15", SHARDS[:7]).watermark is None
    lake.set(retired_sources="shard-7")
    assert tick(lake, "10:20", SHARDS[:7]).watermark.time == at("10:00")
    lake.set(retired_sources="shard-7, shard-6")
    assert tick(lake, "11:20", SHARDS[:6]).watermark.time == at("11:00")


@pytest.mark.parametrize("settings", [{}, {"expected_sources": "a, b", "idle_timeout": "1h"}])
def test_a_source_taken_off_the_retired_list_holds_at_once(lake, settings):
    lake.create(source_column="shard", retired_sources="b", **settings)
    tick(lake, "09:10", ["a"])
    lake.append("09:20", shard="b", committed="11:50")
    with clock("11:55"):
        assert publish(lake, "10:55", shard="a", committed="11:55").watermark.time == at("10:00")
    lake.set(retired_sources="c")

    result = tick(lake, "12:05", ["a"])

    assert not result.advanced
    assert 'source "b"' in result.reason
    before = lake.load().metadata_location
    with clock("12:06"):
        assert not publish(lake).advanced
    assert lake.load().metadata_location == before


def test_an_idle_source_stops_holding_and_the_status_says_so(lake, hook):
    lake.create(source_column="shard", idle_timeout="1h")
    tick(lake, "10:10", ["a", "b"])
    assert not tick(lake, "11:05", ["a"]).advanced

    result = tick(lake, "12:15", ["a"])

    assert (result.watermark.time, result.state) == (at("11:00"), "idle")
    assert 'idle timeout of 1 h, as source "b"' in result.reason
    with clock("12:16"):
        assert hook.get_status(ORDERS).state == "idle"


def expire_an_unread_commit(lake):
    lake.create(source_column="shard", idle_timeout="1h")
    tick(lake, "10:10", ["a", "b"])
    lake.append("10:20", shard="b", committed="13:00")
    lake.append("13:05", committed="13:05")
    lake.expire()


def test_expired_commits_that_nobody_read_do_not_count_as_silence(lake):
    expire_an_unread_commit(lake)
    assert not tick(lake, "13:10", ["a"]).advanced


def test_expired_commits_that_nobody_read_are_no_silence_after_the_sources_are_stored(lake):
    expire_an_unread_commit(lake)
    tick(lake, "13:10", ["a", "new"])

    assert not tick(lake, "13:15", ["a", "new"]).advanced
    assert tick(lake, "14:10", ["a", "new"]).watermark.time == at("13:00")


def test_a_source_with_a_wrong_clock_holds_the_others(lake):
    lake.create(source_column="shard")
    result = publish(lake, ("a", "11:20"), ("b", "2027-03-01T11:20"), committed="11:21")
    assert result.watermark is None
    assert 'source "b"' in result.reason
    assert "future" in result.reason


def test_progress_on_rolled_back_commits_is_forgotten(lake):
    lake.create(source_column="shard")
    kept = publish(lake, ("a", "10:20"), ("b", "10:20")).watermark.snapshot_id
    publish(lake, ("b", "12:20"), ("c", "12:20"))
    roll_back(lake, kept)
    assert publish(lake, ("a", "12:30"), ("c", "12:30")).watermark.time == at("10:00")


def test_rolled_back_progress_stays_forgotten_once_expiry_erases_the_proof(lake):
    lake.create(source_column="shard")
    kept = tick(lake, "10:20", ["a", "b"]).watermark.snapshot_id
    tick(lake, "12:20", ["b", "c"])
    roll_back(lake, kept)
    tick(lake, "12:30", ["a", "c"])
    before = lake.load().metadata_location
    publish(lake)
    assert lake.load().metadata_location == before

    tick(lake, "12:35", ["a", "c"])
    lake.expire()

    assert tick(lake, "12:40", ["a", "c"]).watermark.time == at("10:00")


def test_the_reason_says_when_expiry_keeps_a_sources_window_short(lake):
    lake.create(source_column="shard", window_commits=3)
    for time in ("10:10", "10:15", "10:20"):
        tick(lake, time, ["a"])
    lake.expire()
    result = tick(lake, "11:20", ["a"])
    assert result.watermark.time == at("10:00")
    assert "expiry has left it less than a full window" in result.reason


def test_a_reset_clears_per_source_state(lake, hook):
    lake.create(source_column="shard")
    tick(lake, "10:10")
    assert "8 sources" in hook.reset_watermark(ORDERS, "2026-03-01T09:00Z").reason
    assert not [key for key in lake.load().properties if key.startswith("watermark.state.sources")]


def test_null_integer_and_awkward_source_names(lake):
    data = pa.table({"ts": rows("10:20", "11:20")["ts"], "partition": pa.array([None, 3], pa.int32())})
    lake.create(schema=data.schema, source_column="partition", expected_sources="3").append(data)
    assert 'source "(null)"' in publish(lake).reason
    lake.set(retired_sources="(null)")
    lake.load().append(data.slice(1))
    assert publish(lake).watermark.time == at("11:00")

    lake.create("lake.odd", source_column="shard")
    assert 'source "é \\"x\\"\\n"' in publish(lake, "10:20", shard='é "x"\n', name="lake.odd").reason


def test_single_source_files_need_no_scan(lake, tmp_path):
    lake.create(source_column="shard")
    lake.append("10:20", shard="a")
    lake.append("11:20", shard="b")
    for path in tmp_path.rglob("*.parquet"):
        path.unlink()
    assert publish(lake).watermark.time == at("10:00")


def test_long_names_that_share_a_prefix_stay_apart(lake):
    lake.create(source_column="shard")
    prefix = "a-very-long-shard-name-"
    publish(lake, (prefix + "1", "10:20"), (prefix + "2", "10:20"))
    assert not publish(lake, "12:20", shard=prefix + "1").advanced


def test_percentile_applies_to_each_source(lake):
    lake.create(source_column="shard", policy="percentile", percentile=5)
    busy = [("a", "03:00")] + [("a", "12:20")] * 500
    assert publish(lake, *busy, ("b", "10:20")).watermark.time == at("10:00")


def test_1024_sources_fit_and_one_more_is_refused(lake):
    lake.create(source_column="shard")
    many = [f"kafka-orders-partition-{n}" for n in range(1024)]
    assert tick(lake, "10:10", many).advanced
    assert max(len(value) for value in lake.load().properties.values()) < 4000
    assert f'"{many[-1]}"' in tick(lake, "11:10", many[:-1]).reason

    with pytest.raises(ConfigurationError, match=r"lake\.orders.*'shard' has more than 1,024"):
        tick(lake, "12:10", ["one-more"])
    lake.set(retired_sources="kafka-orders-partition-1..1023")
    assert "watermark.state.sources.12" in lake.load().properties
    assert tick(lake, "12:15", [many[0], "one-more"]).watermark.time == at("12:00")
    assert "watermark.state.sources.12" not in lake.load().properties


def test_a_writer_with_a_slow_clock_hides_no_commit_from_a_sources_window(lake):
    lake.create(source_column="shard", window_commits=3)
    for time in ("11:01", "11:02"):
        lake.append(time, committed=time)
    lake.append("10:20", committed="11:03:10")
    publish(lake, "11:03", committed="11:03:05")
    assert publish(lake, "11:04", committed="11:04").watermark.time == at("10:00")


def test_a_source_that_is_warming_up_is_not_said_to_have_no_commits(lake):
    lake.create(source_column="shard", window_commits=3)
    lake.append("10:05")
    assert "has 2 of the 3 commits" in publish(lake, "10:10").reason
    assert "has fewer than the 3 commits" in publish(lake).reason
