from datetime import timedelta

import pytest

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, TableNotFoundError
from airflow_watermark.policies import Policy
from tests.support.iceberg import ORDERS, commit_as, compact, publish, stored
from tests.support.lake import at, clock, rows


def test_publishes_the_floor_of_the_lowest_time_in_the_last_n_commits(lake, hook):
    lake.create(window_commits=3)
    lake.append("07:10")
    lake.append("11:05", "09:59:59.999999")
    lake.append("11:10")
    snapshot_id = lake.append("12:40")

    result = hook.publish_watermark(ORDERS)

    assert result.advanced
    assert (result.watermark.time, result.watermark.snapshot_id) == (at("09:00"), snapshot_id)
    assert hook.get_watermark(ORDERS) == result.watermark
    assert result.watermark.time.timezone_name == "UTC"
    table = lake.load()
    assert table.properties["watermark.finalized-through"] == "2026-03-01T09:00:00Z"
    assert table.properties["watermark.snapshot-id"] == str(snapshot_id)
    assert table.properties["watermark.format-version"] == "1"
    assert len(table.snapshots()) == 4


def test_holds_while_warming_up(lake, hook):
    lake.create(window_commits=None, policy="min")
    assert "warming up" in hook.publish_watermark(ORDERS).reason
    for _ in range(4):
        lake.append("10:20")
    before = lake.load().metadata_location

    result = hook.publish_watermark(ORDERS)

    assert (result.advanced, result.watermark, result.state) == (False, None, "warming up")
    assert "4 of the 5 commits" in result.reason
    assert lake.load().metadata_location == before


def test_a_replay_of_old_rows_writes_nothing(lake, hook):
    lake.create()
    publish(lake, "11:20")
    lake.append("08:00")
    before = lake.load().metadata_location

    result = hook.publish_watermark(ORDERS)

    assert (result.advanced, result.watermark.time) == (False, at("11:00"))
    assert lake.load().metadata_location == before


@pytest.mark.parametrize("version", ["1", "2"])
def test_compaction_and_empty_commits_change_nothing(lake, hook, version):
    lake.create(window_commits=2, properties={"format-version": version})
    for time in ("06:10", "10:20", "11:20"):
        lake.append(time)
    compact(lake)
    for _ in range(10):
        lake.append()
    lake.append(None)

    assert hook.publish_watermark(ORDERS).watermark.time == at("10:00")


def test_rows_dated_next_year_are_no_evidence(lake, hook):
    lake.create(window_commits=2)
    for time in ("10:20", "10:25", "2027-03-01T10:00", "2027-03-01T10:05"):
        lake.append(time, committed="10:30")

    result = hook.publish_watermark(ORDERS)

    assert not result.advanced
    assert "2027-03-01 10:05" in result.reason
    assert "watermark.event-time-unit" in result.reason


@pytest.mark.parametrize("policy", ["min", "bounded", "percentile"])
def test_one_future_row_among_good_ones_is_set_aside(lake, hook, policy):
    lake.create(policy=policy, percentile=50)
    lake.append("10:20", "15:00", "15:01", "15:02", committed="12:30")

    result = hook.publish_watermark(ORDERS)

    assert result.watermark.time == at("10:00")
    assert "watermark.event-time-timezone" in result.reason


def test_a_watermark_never_passes_its_commit(lake, hook):
    lake.create()
    lake.append("11:02", committed="10:58")
    assert hook.publish_watermark(ORDERS).watermark.time == at("10:00")


def test_a_row_from_1970_holds_and_is_named(lake, hook):
    lake.create()
    publish(lake, "09:20")
    snapshot_id = lake.append("1970-01-01T00:00", "11:20")

    result = hook.publish_watermark(ORDERS)

    assert (result.advanced, result.state) == (False, "held")
    assert f"commit {snapshot_id} has a row from 1970-01-01 00:00 UTC" in result.reason


def test_boundaries_fall_in_the_configured_zone(lake):
    lake.create(timezone="Asia/Kolkata")
    assert publish(lake, "10:20").watermark.time == at("09:30")


def test_daily_boundaries_are_local_midnights_across_both_clock_changes(lake):
    lake.create(granularity="1d", timezone="America/New_York")
    days = ("2025-03-09", "2025-03-10", "2025-11-02", "2025-11-03")
    times = [publish(lake, f"{day}T18:00").watermark.time.timestamp() for day in days]
    assert times[0] == at("2025-03-09T05:00").timestamp()
    assert (times[1] - times[0], times[3] - times[2]) == (23 * 3600, 25 * 3600)


def test_window_duration_widens_the_window(lake, hook):
    lake.create(window_duration="10min")
    lake.append("07:50", committed="10:54")
    lake.append("09:50", committed="10:56")
    lake.append("11:04", committed="11:05")
    assert hook.publish_watermark(ORDERS).watermark.time == at("09:00")


def test_expiry_cannot_narrow_the_window(lake, hook):
    lake.create(window_duration="10min")
    lake.append("09:50", committed="10:56")
    lake.append("11:04", committed="11:05")
    lake.expire()

    result = hook.publish_watermark(ORDERS)

    assert not result.advanced
    assert "watermark.window-duration" in result.reason


def test_bounded_takes_the_highest_time_less_the_delay(lake):
    lake.create(policy="bounded", delay="30min")
    assert publish(lake, "07:00", "11:29").watermark.time == at("10:00")
    assert publish(lake, "07:00", "11:30").watermark.time == at("11:00")


def test_percentile_looks_past_a_few_stragglers(lake):
    lake.create(policy="percentile", percentile="1", window_commits=2)
    bulk = [at("10:10") + timedelta(seconds=n) for n in range(1000)]
    lake.append("1970-01-01T00:00", *bulk)
    assert publish(lake, "03:00", *bulk).watermark.time == at("10:00")


class SecondLowest(Policy):
    def estimate(self, window):
        return sorted(evidence.low for evidence in window)[1]


def test_a_custom_policy_keeps_other_publishers_off_the_table(lake, hook):
    lake.create(window_commits=2)
    lake.append("07:10")
    lake.append("10:20")

    assert hook.publish_watermark(ORDERS, policy=SecondLowest()).watermark.time == at("10:00")

    lake.append("12:20")
    result = publish(lake, "12:30")
    assert not result.advanced
    assert "custom policy" in result.reason


def test_a_custom_policy_is_capped_and_checked(lake, hook):
    class Returns(Policy):
        def __init__(self, value):
            self.value = value

        def estimate(self, window):
            return self.value

    lake.create()
    lake.append("10:20", committed="10:30")
    for bad in (None, "11:00", float("nan")):
        with pytest.raises(ConfigurationError, match=r"lake\.orders.*epoch milliseconds"):
            hook.publish_watermark(ORDERS, policy=Returns(bad))
    assert hook.publish_watermark(ORDERS, policy=Returns(2**62)).watermark.time == at("10:00")


def test_a_custom_policy_conflicts_with_the_tables_own(lake, hook):
    lake.create(policy="min")
    with pytest.raises(ConfigurationError, match=r"watermark\.policy is 'min' on the table"):
        hook.publish_watermark(ORDERS, policy=SecondLowest())


def test_supplied_settings_are_stored_so_that_publishers_agree(lake, hook):
    lake.create(event_time_column=None, granularity="60min")
    lake.append("10:20")

    hook.publish_watermark(ORDERS, settings={"event_time_column": "ts", "granularity": timedelta(hours=1)})

    assert lake.load().properties["watermark.event-time-column"] == "ts"
    with pytest.raises(ConfigurationError, match=r"granularity is '60min' on the table, but '5min' was"):
        hook.publish_watermark(ORDERS, settings={"watermark.granularity": "5min"})


def test_pausing_and_resetting_holds_dags_during_a_repair(lake, hook):
    lake.create()
    publish(lake, "11:20")
    lake.set(paused="true")

    hook.reset_watermark(ORDERS, "2026-03-01 08:30")

    assert publish(lake, "12:20").state == "paused"
    status = hook.get_status(ORDERS)
    assert (status.state, status.watermark.time) == ("paused", at("08:00"))
    lake.set(paused="false")
    assert hook.publish_watermark(ORDERS).watermark.time == at("12:00")


def test_reset_goes_up_removes_and_refuses_the_future(lake, hook):
    lake.create()
    publish(lake, "08:20")
    assert hook.reset_watermark(ORDERS, at("11:00")).advanced
    assert hook.get_watermark(ORDERS).time == at("11:00")
    with pytest.raises(ConfigurationError, match="future"):
        hook.reset_watermark(ORDERS, "2999-01-01T00:00Z")
    hook.reset_watermark(ORDERS, None)
    assert hook.get_watermark(ORDERS) is None


def test_a_dry_run_writes_nothing(lake, hook):
    lake.create()
    lake.append("10:20")
    before = lake.load().metadata_location
    assert hook.publish_watermark(ORDERS, dry_run=True).watermark.time == at("10:00")
    assert lake.load().metadata_location == before


def test_a_rewrite_can_hold_but_never_counts(lake, hook):
    lake.create(window_commits=2)
    lake.append("10:10")
    lake.load().overwrite(rows("12:20"), overwrite_filter="id == 0")

    result = hook.publish_watermark(ORDERS)
    assert not result.advanced
    assert "1 of the 2 commits" in result.reason

    lake.append("13:10", "07:10")
    lake.append("13:20")
    lake.append("13:30")
    lake.load().delete("ts == '2026-03-01T13:10:00+00:00'")
    assert hook.publish_watermark(ORDERS).watermark.time == at("07:00")
    lake.append("13:40")
    assert publish(lake, "13:50").watermark.time == at("13:00")


@pytest.mark.parametrize("source_column", [None, "shard"])
def test_the_reason_says_why_newer_rows_do_not_count(lake, source_column):
    lake.create(source_column=source_column)
    assert "no usable event time" in publish(lake, None, committed="09:20").reason
    assert "no usable event time" not in publish(lake, "10:20", committed="10:20").reason
    with clock("11:20"):
        assert "no usable event time" in publish(lake, None).reason
    with clock("12:20"):
        lake.load().overwrite(rows("12:20"))
        result = publish(lake)
    assert result.watermark.time == at("10:00")
    assert "newer commits rewrote data files" in result.reason


def test_the_idle_timeout_is_opt_in_and_says_so(lake, hook):
    lake.create()
    lake.append("10:20", committed="10:21")
    with clock("13:40"):
        assert hook.publish_watermark(ORDERS).watermark.time == at("10:00")
        assert "no rows since 2026-03-01 10:21 UTC (3 h" in hook.publish_watermark(ORDERS).reason
        lake.set(idle_timeout="1h")
        result = hook.publish_watermark(ORDERS)
        status = hook.get_status(ORDERS)

    assert (result.watermark.time, result.state, status.state) == (at("12:00"), "idle", "idle")
    assert "idle timeout" in result.reason
    assert "idle timeout" in status.reason


@pytest.mark.parametrize("sources", [{}, {"source_column": "shard", "expected_sources": "a, b"}])
def test_a_table_that_never_had_rows_is_not_idle(lake, hook, sources):
    lake.create(idle_timeout="1min", **sources)
    lake.append(committed="10:00")
    assert hook.publish_watermark(ORDERS).watermark is None


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("watermark.event-time-column", "tss", "Did you mean 'ts'"),
        ("watermark.event-time-column", "id", "watermark.event-time-unit"),
        ("watermark.timezone", "Asia/Kolkatta", "Asia/Kolkata"),
        ("watermark.event-time-unit", "fortnights", "s, ms, us or ns"),
        ("watermark.valid-from", "03/01/2026", "ambiguous"),
        ("watermark.source-column", "ts", "string or integer"),
    ],
)
def test_bad_settings_name_the_table_the_value_and_the_fix(lake, hook, key, value, advice):
    lake.create(properties={key: value})
    lake.append("10:20")
    before = lake.load().metadata_location

    with pytest.raises(ConfigurationError) as raised:
        hook.publish_watermark(ORDERS)

    assert all(part in str(raised.value) for part in (ORDERS, value, advice))
    assert lake.load().metadata_location == before


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("watermark.finalized-through", "soon"),
        ("watermark.finalized-through", "1772362800000"),
        ("watermark.snapshot-id", "x"),
        ("watermark.state.anchor", "[]"),
        ("watermark.format-version", "one"),
    ],
)
def test_malformed_state_is_an_error_until_a_reset(lake, hook, key, value):
    lake.create()
    publish(lake, "10:20")
    lake.set(properties={key: value})
    lake.append("11:20")

    for call in (hook.get_watermark, hook.publish_watermark):
        with pytest.raises(MalformedStateError) as raised:
            call(ORDERS)
        assert all(part in str(raised.value) for part in (ORDERS, key, value, "reset"))

    hook.reset_watermark(ORDERS, "2026-03-01T09:00Z")
    assert hook.publish_watermark(ORDERS).watermark.time == at("11:00")


def test_a_stored_watermark_in_the_future_is_not_believed(lake, hook):
    lake.create()
    publish(lake, "10:20")
    lake.set(finalized_through="2999-01-01T00:00:00Z")
    for call in (hook.get_watermark, hook.publish_watermark):
        with pytest.raises(MalformedStateError, match="future"):
            call(ORDERS)


def test_a_newer_format_is_refused_even_by_a_reset(lake, hook):
    lake.create()
    publish(lake, "10:20")
    lake.set(format_version=3)
    for call in (hook.get_watermark, hook.publish_watermark, lambda name: hook.reset_watermark(name, None)):
        with pytest.raises(MalformedStateError, match="Upgrade"):
            call(ORDERS)
    assert stored(lake) == at("10:00")


def test_a_missing_table_has_no_watermark_and_cannot_be_published(lake, hook):
    assert hook.get_watermark(ORDERS) is None
    assert hook.get_status(ORDERS).reason.endswith("does not exist in catalog 'iceberg_default'")
    for typed in ("lake.a,lake.b", "`lake`.`orders`"):
        assert "give one table, without quotes" in hook.get_status(typed).reason
    with pytest.raises(TableNotFoundError, match=ORDERS):
        hook.publish_watermark(ORDERS)


def test_each_finalized_boundary_gets_a_tag_that_expires(lake, hook):
    lake.create(tag_retention="1d")

    def tags():
        return {n: r.snapshot_id for n, r in lake.load().refs().items() if n.startswith("watermark-2")}

    with clock("12:30"):
        first = publish(lake, "10:20").watermark.snapshot_id
        second = publish(lake, "12:20").watermark.snapshot_id
    assert tags() == {
        "watermark-20260301T1000Z": first,
        "watermark-20260301T1100Z": second,
        "watermark-20260301T1200Z": second,
    }
    with clock("12:40"):
        hook.reset_watermark(ORDERS, "2026-03-01T11:00Z")
    assert set(tags()) == {"watermark-20260301T1000Z", "watermark-20260301T1100Z"}
    with clock("2026-03-02T13:00"):
        publish(lake, "12:30")
    assert set(tags()) == {"watermark-20260301T1200Z"}


@pytest.mark.parametrize("cautious", [{"settings": {"delay": "2h"}}, {"policy": SecondLowest()}])
def test_a_bolder_publisher_cannot_keep_supplied_settings_off_the_table(lake, hook, cautious):
    lake.create(window_commits=2)
    lake.append("10:10")
    publish(lake, "10:20")

    assert not hook.publish_watermark(ORDERS, **cautious).advanced
    before = lake.load().metadata_location
    hook.publish_watermark(ORDERS, **cautious)
    assert lake.load().metadata_location == before

    lake.append("11:10")
    assert not publish(lake, "11:20").advanced


@pytest.mark.parametrize("had_rows", [False, True])
def test_expired_empty_commits_do_not_make_a_table_idle(lake, had_rows):
    lake.create(idle_timeout="1h")
    if had_rows:
        with clock("08:20"):
            publish(lake, "08:20")
            lake.load().delete()
    # Java's expiry keeps the id of an expired parent.
    with clock("10:00"):
        commit_as(
            lake.load(),
            lambda transaction: transaction.append(rows()),
            lambda snapshot: snapshot.model_copy(update={"parent_snapshot_id": 1}),
        )
    lake.append(committed="11:00")
    if had_rows:
        lake.expire(keep=2)
    with clock("12:10"):
        publish(lake)
    assert stored(lake) == (at("11:00") if had_rows else None)
