import pytest

from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from tests.support.lake import at
from tests.support.paimon import LONG_MAX, ms

HOURLY = {"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"}


def pinned(paimon, target, **options):
    """Pinned by a reader that has not read."""
    return paimon.reader(**options).pin(paimon.reader(**options).read(), ms(target))


def test_without_an_option_a_pin_changes_nothing(paimon, calls):
    paimon.commit("11:00")
    status = paimon.reader().read()
    calls.clear()
    assert paimon.reader().pin(status, ms("10:00")) is status
    assert calls == []


class TestFirstSnapshot:
    @pytest.mark.parametrize(("target", "first"), [("08:00", 2), ("10:00", 4), ("10:01", 7), ("12:00", 7)])
    def test_is_found_among_nulls_and_repeats(self, paimon, target, first):
        for time in (None, "09:00", "09:59:59.998", "09:59:59.999", None, "09:59:59.999", "12:00", LONG_MAX):
            paimon.commit(time)
        watermark = pinned(paimon, target, first_snapshot=True).watermark
        assert watermark.snapshot_id == first
        assert watermark.time >= at(target)

    def test_takes_logarithmic_reads(self, paimon, calls):
        for minute in range(256):
            paimon.commit(ms("00:00") + minute * 60_000)
        reader = paimon.reader(first_snapshot=True)
        status = reader.read()
        calls.clear()
        assert reader.pin(status, ms("01:00")).watermark.snapshot_id == 61
        assert len(calls) < 19

    def test_expiry_that_hides_it_is_an_error_and_other_expiry_is_not(self, paimon):
        for time in ("08:30", "09:30", "10:30", "11:30"):
            paimon.commit(time)
        paimon.expire(keep=2)
        assert pinned(paimon, "11:00", first_snapshot=True).watermark.snapshot_id == 4
        with pytest.raises(WatermarkError, match=r"lake.orders.*10:00 UTC.*expired.*snapshot.time-retained"):
            pinned(paimon, "10:00", first_snapshot=True)

    @pytest.mark.parametrize("recommit", [False, True])
    def test_a_rollback_since_the_read_keeps_waiting(self, paimon, recommit):
        paimon.commit("09:00")
        paimon.commit("11:00")
        reader = paimon.reader(first_snapshot=True)
        status = reader.read()
        paimon.rollback(to=1)
        if recommit:
            paimon.commit("09:10")
        assert reader.pin(status, ms("10:00")).watermark is None


class TestTag:
    @pytest.mark.parametrize(
        ("options", "timezone", "target", "name"),
        [
            ({}, "UTC", "11:00", "2026-03-01 10"),
            ({}, "UTC", "10:15", "2026-03-01 10"),
            ({}, "Asia/Shanghai", "03:00", "2026-03-01 10"),
            ({"sink.watermark-time-zone": "Asia/Kolkata"}, "UTC", "10:30", "2026-03-01 15"),
            ({"tag.period-formatter": "without_dashes"}, "UTC", "11:00", "20260301 10"),
            ({"tag.period-formatter": "WITHOUT_DASHES_AND_SPACES"}, "UTC", "11:00", "2026030110"),
            ({"tag.creation-period": "two-hours"}, "UTC", "10:00", "2026-03-01 08"),
            ({"tag.creation-period": "daily"}, "UTC", "00:00", "2026-02-28"),
            (
                {"tag.creation-period": "daily", "sink.watermark-time-zone": "GMT-08:00"},
                "UTC",
                "08:00",
                "2026-02-28",
            ),
            ({"tag.creation-period-duration": "30 min"}, "UTC", "11:00", "202603011030"),
            ({"tag.creation-period-duration": "600000"}, "UTC", "11:00", "202603011050"),
        ],
    )
    def test_is_named_as_paimon_names_it(self, paimon, options, timezone, target, name):
        paimon.create(options=HOURLY | options)
        paimon.tag(name, paimon.commit("11:00"))
        paimon.commit("12:00")
        status = pinned(paimon, target, wait_for_tag=True, timezone=timezone)
        assert (status.tags, status.watermark.snapshot_id) == ({ms(target): name}, 1)

    def test_is_waited_for_and_outlives_its_snapshot(self, paimon):
        paimon.create(options=HOURLY | {"tag.creation-delay": "10 m"})
        paimon.commit("11:02")
        paimon.tag("release", 1)
        status = pinned(paimon, "11:00", wait_for_tag=True)
        assert status.watermark is None
        assert "'2026-03-01 10', 10 min after" in status.reason
        paimon.tag("2026-03-01 10", paimon.commit("11:10"))
        paimon.commit("11:20")
        paimon.expire()
        assert pinned(paimon, "11:00", wait_for_tag=True).watermark.snapshot_id == 2

    def test_one_that_a_jump_skipped_gives_way_to_the_next(self, paimon):
        paimon.create(options=HOURLY)
        for name, time in [("00", "01:00"), ("07", "08:00"), ("08", "09:00")]:
            paimon.tag(f"2026-03-01 {name}", paimon.commit(time))
        paimon.expire()
        status = pinned(paimon, "03:00", wait_for_tag=True)
        assert status.tags == {ms("03:00"): "2026-03-01 07"}
        assert "skipped" in status.reason

    def test_one_that_retention_deleted_is_an_error(self, paimon):
        paimon.create(options=HOURLY)
        paimon.commit("07:00")
        paimon.tag("2026-03-01 07", paimon.commit("08:00"))
        with pytest.raises(WatermarkError, match=r"'2026-03-01 02' has expired.*tag.num-retained-max"):
            pinned(paimon, "03:00", wait_for_tag=True)

    def test_one_made_early_by_hand_releases_nothing(self, paimon):
        paimon.create(options=HOURLY)
        paimon.tag("2026-03-01 10", paimon.commit("10:40"))
        paimon.commit("11:05")
        status = pinned(paimon, "11:00", wait_for_tag=True)
        assert status.watermark is None
        assert "made before" in status.reason

    def test_the_repeated_hour_waits_for_a_tag_that_holds_it(self, paimon):
        paimon.create(options=HOURLY | {"sink.watermark-time-zone": "America/New_York"})
        for name, time in [("00", "05:00"), ("01", "07:00")]:
            paimon.tag(f"2025-11-02 {name}", paimon.commit(f"2025-11-02T{time}"))
        status = pinned(paimon, "2025-11-02T06:00", wait_for_tag=True)
        assert list(status.tags.values()) == ["2025-11-02 01"]

    def test_options_set_since_the_last_commit_apply(self, paimon):
        paimon.tag("2026-03-01 10", paimon.commit("11:00"))
        paimon.create(options=HOURLY)
        assert pinned(paimon, "11:00", wait_for_tag=True).tags

    @pytest.mark.parametrize(
        ("key", "value"),
        [
            ("tag.automatic-creation", "process-time"),
            ("tag.creation-period", "weekly"),
            ("tag.period-formatter", "../x"),
            ("tag.creation-period-duration", "10 s"),
            ("sink.watermark-time-zone", "nowhere"),
        ],
    )
    def test_options_that_cannot_work_are_named(self, paimon, key, value):
        paimon.create(options=HOURLY | {key: value})
        paimon.commit("11:00")
        with pytest.raises(ConfigurationError, match=f"lake.orders.*{key}.*{value}"):
            pinned(paimon, "11:00", wait_for_tag=True)
