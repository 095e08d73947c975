"""The ``auto`` rule alone, on small streams. ``benchmarks/accuracy.py`` has the full targets."""

import re
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.status import State
from airflow_watermark.model.times import DAY, HOUR, MINUTE, SECOND, parse_instant
from airflow_watermark.policies.auto import codec
from airflow_watermark.policies.auto.learner import Arrival
from tests.support.rule import EVERY, RuleReplay, at, stored
from tests.support.streams import MONDAY, Stream, generate, office_hours


@cache
def sharded():
    return generate(np.random.default_rng(1), 50, 20, shards=(5, 3, 2))


@cache
def office():
    return generate(
        np.random.default_rng(2), 50, 10, partial(office_hours, opens=8.5 * HOUR, closes=17.5 * HOUR)
    )


@cache
def _learned(stream, days, **settings):
    return RuleReplay(**settings).run(stream(), at(days))


@pytest.fixture
def shards():
    return _learned(sharded, 8, source_column="shard").copy()


@pytest.fixture
def desks():
    return _learned(office, 9).copy()


def rows_at(event, arrival, count=1, shard=0):
    return Stream(
        *(np.array(column, np.int64).repeat(count) for column in np.broadcast_arrays(event, arrival, shard))
    )


def test_it_is_safe_from_the_first_hour_and_says_that_it_is_learning():
    stream = sharded().stalled(at(0, 0.6), 3 * HOUR, shard=2).stalled(at(1, 10.2), 2 * HOUR)
    table = RuleReplay(source_column="shard").run(stream, at(2))
    score = table.score(stream, at(0), at(1, 22))
    assert score.worst < 0.03 and score.wait < 60
    assert table.decision.state is State.WARMING_UP
    assert "still learning" in table.decision.reason


def test_a_stalled_source_holds_and_is_named(shards):
    stream = sharded().stalled(at(8, 10.7), 3 * HOUR, shard=1)
    decision = shards.run(stream, at(8, 12)).decision
    assert (shards.watermark, decision.state) == (at(8, 10), State.HELD)
    assert re.fullmatch(
        r'10:00-11:00 is about 9\d\.\d% complete; source "shard-1" usually sends \d+ rows by now '
        r"and has sent none since 10:4[12], so the time of release is unknown",
        decision.reason,
    )
    hour = stream[stream.event // HOUR == at(8, 10) // HOUR]
    first, source = decision.outlook.partitions[0], decision.outlook.sources[0]
    assert first.completeness == pytest.approx(np.mean(hour.arrival <= shards.now), abs=0.02)
    assert first.ready_at is None
    assert (source.name, source.stalled) == ("shard-1", True) and 0 < source.rows < source.usual / 2
    assert shards.run(stream, at(8, 18)).score(stream, at(8, 1), at(8, 17)).worst < 0.03


def test_an_outage_holds_however_long_it_is(shards):
    stream = sharded().stalled(at(8, 3.5), 36 * DAY, shard=0)
    shards.every = 12 * HOUR
    assert shards.run(stream, at(44)).watermark == at(8, 3)
    assert "watermark.retired-sources" in shards.decision.reason
    retired = shards.copy(retired_sources=frozenset({"shard-0"}))
    retired.every = EVERY
    assert retired.run(stream[stream.shard > 0], at(44, 12)).watermark > at(43)


def test_nights_and_weekends_are_released_but_not_an_outage_at_opening_time(desks):
    stream = office().stalled(at(14, 7), 5 * HOUR)
    assert desks.run(stream, at(13)).watermark == at(13)
    assert (desks.decision.state, "no rows, as is usual" in desks.decision.reason) == (State.IDLE, True)
    assert desks.score(stream, at(9), at(13)).wait < 15
    assert desks.run(stream, at(14, 11.5)).watermark == at(14, 7)
    assert desks.decision.state is State.HELD


def test_a_holiday_holds_until_rows_come_again_and_leaves_no_blind_spot(desks):
    stream = office()[office().event // DAY != at(9) // DAY].stalled(at(10, 12.5), 3 * HOUR)
    assert desks.run(stream, at(10, 8)).watermark == at(9, 7)
    assert desks.run(stream, at(10, 15)).watermark == at(10, 12)


@pytest.mark.parametrize(
    ("first", "closed", "outage"),
    [(at(3, 9), [], 8), (at(4, 15), [], 7), (at(0), [2], 9), (at(3, 12), [9], 11), (at(0), range(7, 28), 30)],
    ids=["a Thursday", "a Friday afternoon", "a holiday", "a weekend and a holiday", "a shutdown"],
)
def test_what_it_happened_to_see_first_hides_no_outage(first, closed, outage):
    stream = office()[(office().event >= first) & ~np.isin((office().event - MONDAY) // DAY, closed)]
    table = RuleReplay(first, HOUR).run(stream.stalled(at(outage, 10.5), 5 * HOUR), at(outage, 15))
    assert table.watermark == at(outage, 10)


def test_a_row_from_a_fast_clock_does_not_end_a_backlog(shards):
    stream = (sharded() + rows_at(at(8, 15.3), at(8, 10.3))).stalled(at(8, 10.25), 5 * HOUR, shard=0)
    assert shards.run(stream, at(8, 15.5)).watermark <= at(8, 11)


def test_thin_sources_hold_together_at_once_and_for_as_long_as_it_takes():
    stream = generate(np.random.default_rng(1), 9, 40, np.ones_like, shards=np.ones(256))
    stream = stream[(stream.shard >= 128) | (stream.arrival < at(4, 10.1))]
    table = RuleReplay(source_column="shard").run(stream, at(4, 12))
    assert table.watermark <= at(4, 10)
    table.every = 6 * HOUR
    assert table.run(stream, at(9)).watermark <= at(4, 10)


def test_a_long_catch_up_does_not_make_the_next_stall_look_usual(shards):
    stream = sharded().stalled(at(8, 1.5), 48 * HOUR, shard=1).stalled(at(11, 3.5), DAY, shard=1)
    decision = shards.run(stream, at(11, 6)).decision
    assert (decision.state, decision.outlook.partitions[0].ready_at) == (State.HELD, None)


def test_a_rhythm_that_moves_with_another_zones_clock_is_followed(desks):
    moved = HOUR * (office().event > at(9))
    stream = Stream(office().event - moved, office().arrival - moved, office().shard)
    assert desks.run(stream, at(11, 3)).score(stream, at(9), at(11, 2)).wait < 20


def test_a_closing_time_that_varies_does_not_hold_the_night():
    closes = np.array([19, 16, 19, 16.5, 19, 19, 19, 19, 19, 16.2, 19]) * HOUR
    stream = generate(
        np.random.default_rng(7), 11, 5, lambda t: (t % DAY > 8 * HOUR) & (t % DAY < closes[t // DAY])
    )
    assert RuleReplay(every=HOUR).run(stream, at(10, 3)).watermark >= at(10, 2)


def test_times_that_are_cut_down_to_the_hour_still_show_an_outage():
    stream = sharded().stalled(at(4, 10.4), 3 * HOUR)
    stream = replace(stream, event=stream.event // HOUR * HOUR)
    table = RuleReplay().run(stream, at(4, 13))
    assert (table.watermark, table.decision.state) == (at(4, 10), State.HELD)
    assert table.score(stream, at(3, 12), at(4, 9)).wait <= 30


def test_a_healthy_table_of_hours_is_not_called_behind():
    table = RuleReplay()
    table.settings = replace(table.settings, period=HOUR)
    table.run(replace(sharded(), event=sharded().event // HOUR * HOUR), at(0, 9))
    table.every = 20 * MINUTE
    table.run(replace(sharded(), event=sharded().event // HOUR * HOUR), at(0, 9.4)).now += MINUTE
    assert re.match(r"08:00-09:00 .* should be ready at", table.publish().reason)


def test_a_date_is_not_released_on_a_last_commit_that_an_outage_cut_short():
    stream = sharded().stalled(at(4, 23.7), 3 * HOUR)
    table = RuleReplay(granularity="1d")
    table.settings = replace(table.settings, period=DAY)
    table.run(replace(stream, event=stream.event // DAY * DAY), at(5, 2))
    assert table.watermark == at(4)


def test_a_rise_in_volume_and_small_or_new_sources_do_not_hold(shards):
    more = generate(np.random.default_rng(3), 2, 40, shards=(0, 0, 0, 1), start=at(8))
    tiny = rows_at(at(8) + np.arange(5) * 2 * HOUR, at(8) + np.arange(5) * 2 * HOUR + SECOND, shard=4)
    once = rows_at(at(8, 5), at(8, 5.1), count=200, shard=5)
    stream = (sharded() + more + tiny + once).stalled(at(9, 12.5), 2 * HOUR, shard=3)
    score = shards.run(stream, at(9, 20)).score(stream, at(8), at(9, 19))
    assert score.wait < 45 and score.worst < 0.03


@pytest.mark.parametrize("days_old", [0.5, 2, 400])
def test_a_backfill_neither_holds_nor_teaches(shards, days_old):
    old = at(8, 2) - round(days_old * DAY) - np.arange(0, 8 * HOUR, 10 * SECOND)
    plain = shards.copy().run(sharded(), at(8, 12))
    shards.run(sharded() + rows_at(old, at(8, 2.2)), at(8, 12))
    assert shards.releases == plain.releases
    assert shards.learner.candidates.late[:, 0].sum() == 0


def test_a_goal_that_cannot_be_met_is_named_with_one_that_can():
    stream = generate(np.random.default_rng(4), 16, 5)
    stream.arrival[::20] += 4 * DAY
    table = RuleReplay(every=2 * HOUR, granularity="2h").run(stream, at(16))
    assert re.search(r"the goal of 99% cannot be met, .* but 9[2-5]% can", table.decision.reason)
    assert table.watermark >= at(15, 20)


def test_a_publisher_that_missed_runs_learns_the_same(shards):
    stream = sharded().stalled(at(8, 20.5), 9 * HOUR, shard=0)
    absent = shards.copy().run(stream, at(9), publish=False)
    assert absent.publish().advance_to == shards.run(stream, at(9)).watermark == at(8, 20)


def test_lost_commits_are_not_read_as_empty_hours(desks):
    desks.now = at(9, 15)
    [(time, spans)] = desks.commits(office(), at(9, 15.5)).items()
    desks.learner.observe(Arrival(time, spans, after_gap=True), desks.settings, time)
    desks.now = time
    assert desks.run(office().stalled(at(10, 10.5), 5 * HOUR), at(10, 15)).watermark == at(10, 10)
    assert desks.learner.sources.volume.usual[0, at(9, 11) // HOUR % 168] > 400


def test_a_commit_dated_a_year_ahead_or_behind_does_not_move_its_clock(shards):
    for error in 365 * DAY, -365 * DAY:
        [(time, spans)] = shards.commits(sharded(), shards.now + EVERY).items()
        shards.learner.observe(Arrival(time + error, spans), shards.settings, time)
        shards.now = time
    assert shards.run(sharded(), at(8, 3.5)).watermark == at(8, 3)


def test_a_stream_of_merges_advances_and_still_stalls(shards):
    stream = sharded().stalled(at(8, 5.5), 4 * HOUR, shard=1)
    assert shards.run(stream, at(8, 4.5), Kind.REWRITE).watermark == at(8, 4)
    assert shards.run(stream, at(8, 9), Kind.REWRITE).watermark == at(8, 5)


def test_upserts_count_and_the_reason_says_that_they_are_bounds(shards):
    assert shards.run(sharded(), at(8, 2.5), Kind.UPSERT).watermark == at(8, 2)
    assert "at most" in shards.decision.reason


def test_an_expected_source_is_waited_for():
    table = RuleReplay(source_column="shard", expected_sources="shard-0..3").run(sharded(), at(0, 5))
    assert (table.watermark, table.decision.reason) == (None, 'source "shard-3" has not been seen')


@pytest.mark.parametrize(
    ("granularity", "zone", "every", "days"),
    [
        ("1d", "America/New_York", HOUR, 8),
        ("15min", "Asia/Kathmandu", HOUR, 5),
        ("1min", "UTC", 10 * SECOND, 0.05),
    ],
)
def test_other_granularities_and_zones(granularity, zone, every, days):
    start = parse_instant("2025-10-28T00:00Z")  # New York's clocks go back five days later.
    end = start + round(days * DAY)
    stream = generate(np.random.default_rng(5), 9, 20, start=start).stalled(end - 20 * every, 6 * every)
    table = RuleReplay(start, every, granularity=granularity, timezone=zone).run(stream, end)
    assert all(table.settings.boundaries.floor(mark) == mark <= time for time, mark in table.releases)
    score = table.score(stream, start, table.watermark)
    assert score.late <= 0.01 and score.wait * MINUTE <= 2 * every + 20 * MINUTE
    assert table.watermark >= table.settings.boundaries.floor(end - every - 20 * MINUTE)


def test_a_thousand_sources_fit_in_a_small_state_and_more_are_refused():
    stream = generate(np.random.default_rng(6), 2, 200, shards=np.ones(1024))
    table = RuleReplay(every=HOUR, source_column="shard").run(stream, at(1, 8))
    assert table.watermark >= at(1, 6)
    assert len(stored(table.learner).base) < 200_000
    with pytest.raises(ConfigurationError, match="more than 1,024"):
        table.run(rows_at(at(1, 8.1), at(1, 8.2), shard=1024), at(1, 9))


def test_storing_and_loading_changes_nothing(shards):
    steady = shards.copy().run(sharded(), at(8, 6))
    while shards.now < at(8, 6):
        shards = shards.copy().run(sharded(), shards.now + EVERY)
    assert stored(shards.learner) == stored(steady.learner)


def test_a_new_goal_keeps_what_was_learned_but_damage_or_other_partitions_do_not(shards):
    assert shards.copy(completeness=0.9999).publish().state is State.ADVANCING
    base = stored(shards.learner).base
    assert codec.load(codec.StoredLearner(base), "by day", shards.settings) is None
    for bad in b"", base[:-1], b"auto 9" + base[6:]:
        assert codec.load(codec.StoredLearner(bad), "", shards.settings) is None
