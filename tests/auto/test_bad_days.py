"""The ``auto`` rule when a pipeline goes wrong. ``benchmarks/incidents.py`` has the full targets."""

import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import zstandard

from airflow_watermark.model.outlook import GOALS
from airflow_watermark.model.status import State
from airflow_watermark.model.times import DAY, EARLIEST, HOUR, MINUTE, parse_instant
from airflow_watermark.policies.auto import codec
from airflow_watermark.store.state import LearnerFallback
from tests.support import streams
from tests.support.rule import RuleReplay, at
from tests.support.streams import generate, office_hours

EVERY = 15 * MINUTE
START = at(8, 10.3)
SOURCES = pytest.mark.parametrize("source_column", ["shard", None])


@cache
def calm():
    return streams.calm(1, 11, 40)


@cache
def _learned(source_column):
    return RuleReplay(every=EVERY, completeness="99.9%", source_column=source_column).run(calm(), at(8, 9))


def learned(source_column="shard", **changes):
    return _learned(source_column).copy(**changes)


@SOURCES
@pytest.mark.parametrize("incident", streams.INCIDENTS)
def test_no_hour_goes_far_short_and_waits_come_back(incident, source_column):
    stream = incident(calm()[calm().event > at(8)], START)
    table = learned(source_column).run(stream, at(9, 14))
    assert table.shortest(stream, at(8, 10), at(9, 12)) <= (0.05 if source_column else 0.1)
    assert table.score(stream, at(9, 8), at(9, 13)).wait <= 15


def test_a_hole_holds_only_itself_and_says_what_it_lacks():
    stream = streams.restart_from_latest(calm(), START)
    decision = (table := learned().run(stream, at(8, 16.5))).decision
    assert (table.watermark, decision.state) == (at(8, 16), State.HELD)
    assert [hole.start for hole in decision.holes] == [at(8, hour) for hour in range(10, 14)]
    assert re.match(r"10:00-11:00 is a hole .*: it has \d+ rows where [\d,]+ are usual", decision.reason)
    for forecast in decision.outlook.partitions[:4]:
        hour = stream[stream.event // HOUR == forecast.start // HOUR]
        assert forecast.completeness == pytest.approx(np.mean(hour.arrival < table.now), abs=0.07)


@SOURCES
def test_a_lasting_drop_costs_patience_once_and_becomes_usual(source_column):
    stream = streams.volume_drops(calm(), START)
    table = learned(source_column).run(stream, at(9, 14))
    ends = np.arange(at(8, 11), at(9, 13), HOUR)
    waits = table.released(ends) - ends
    assert 5 * HOUR < waits.max() <= 8 * HOUR and waits[-12:].mean() <= 20 * MINUTE


def test_patience_is_a_setting_and_does_not_run_in_a_trickle():
    stream = streams.trickle(calm(), START, 9 * HOUR, 0.08)
    table = learned(patience=HOUR).run(stream, at(8, 19))
    assert (table.watermark, table.decision.state) == (at(8, 10), State.HELD)
    lost = calm()[(calm().event < START) | (calm().event > START + HOUR)]
    decision = learned(patience=HOUR).run(lost, at(8, 14)).decision
    assert not decision.holes and [hole.start for hole in decision.given_up] in ([], [at(8, 11)])


def test_a_table_whose_volume_often_halves_learns_that():
    halved = np.random.default_rng(3).random(12 * 8) < 0.4
    stream = generate(np.random.default_rng(3), 12, 30, lambda time: 1 - halved[time // (3 * HOUR)] / 2)
    table = RuleReplay(every=EVERY, completeness="99.9%").run(stream, at(12))
    assert table.held and max(table.held)[0] < at(9)
    assert table.score(stream, at(9), at(11, 12)).wait <= 20


def test_an_expected_source_holds_until_it_has_reached_each_partition():
    stream = calm().stalled(at(0), 10 * HOUR, shard=0)
    table = RuleReplay(
        every=EVERY, completeness="99.9%", source_column="shard", expected_sources="shard-0..7"
    )
    decision = table.run(stream, at(0, 2)).decision
    source = decision.outlook.sources[0]
    assert (decision.state, source.name, source.stalled) == (State.HELD, "shard-0", True)
    assert table.run(stream, at(0, 20)).shortest(stream, at(0), at(0, 18)) <= 0.01


def test_so_does_one_that_was_far_behind_when_the_ledger_was_lost():
    stream = calm().stalled(at(2), 35 * HOUR, shard=0)
    table = RuleReplay(at(3, 5), EVERY, completeness="99.9%", source_column="shard")
    table.learner.fallback = LearnerFallback(5 * MINUTE, [f"shard-{n}" for n in range(8)])
    table.watermark = at(2)
    assert table.run(stream, at(4, 10)).shortest(stream, at(2), at(4, 8)) <= 0.01


def test_thin_sources_that_stall_together_hold():
    stream = generate(np.random.default_rng(2), 5, 30, shards=np.ones(200))
    stream = stream.stalled(at(4, 10.3), 3 * HOUR, rows=stream.shard < 40)
    table = RuleReplay(completeness="99.9%", source_column="shard").run(stream, at(4, 23))
    assert table.shortest(stream, at(4, 10), at(4, 18)) <= 0.05


@pytest.mark.parametrize(("monday", "shift"), [("2025-02-24T05:00Z", -HOUR), ("2025-10-20T04:00Z", HOUR)])
def test_an_outage_at_opening_time_after_another_zones_clocks_change(monday, shift):
    start = parse_instant(monday)
    stream = generate(np.random.default_rng(4), 15, 10, office_hours, start=start)
    moved = shift * (stream.event > start + 13 * DAY)
    stream = replace(stream, event=stream.event + moved, arrival=stream.arrival + moved)
    stream = stream.stalled(start + 14 * DAY + 6 * HOUR, 5 * HOUR)
    table = RuleReplay(start, HOUR, completeness="99.9%").run(stream, start + 14 * DAY + 23 * HOUR)
    assert table.shortest(stream, start + 14 * DAY, start + 14 * DAY + 18 * HOUR) <= 0.05


@pytest.mark.parametrize(
    "incident", [streams.restart_from_latest, partial(streams.Stream.stalled, length=DAY)]
)
def test_nothing_changes_before_the_time_that_a_decision_names(incident):
    stream, table, due, before = incident(calm(), START), learned(), 0, None
    table.every, commits = 5 * MINUTE, set(learned().commits(stream, at(8, 22)))
    stream = replace(stream, arrival=streams.commit_times(stream.arrival, EVERY) - 1)
    skipped = 0
    while table.now < at(8, 22):
        decision = table.run(stream, table.now + table.every).decision
        shown = table.watermark, decision.state, [(hole.start, hole.end) for hole in decision.holes]
        if table.now < due and table.now not in commits:
            assert shown == before
            skipped += 1
        else:
            before, due = shown, decision.changes_at or np.inf
    assert skipped > 60


def test_a_commit_changes_little_of_what_is_stored():
    table, stored, written = learned(), codec.StoredLearner(), []
    while table.now < at(8, 21):
        before, stored = stored, codec.dump(table.run(calm(), table.now + EVERY).learner, "", stored)
        written.append(sum(len(new) for old, new in zip(before, stored, strict=True) if new != old))
    assert np.mean(written) < 25_000
    assert codec.dump(codec.load(stored, "", table.settings), "", stored)[0] == stored[0]


def test_no_goal_passes_the_time_through_which_the_table_is_drained():
    table = learned().run(calm(), at(8, 12.5), publish=False)
    for drained, watermark in (EARLIEST, at(8, 8)), (at(8, 10.5), at(8, 10)), (at(8, 12.5), at(8, 12)):
        table.learner.set_drained(drained)
        bounds = [each.bound or 0 for each in table.publish().outlook.goals]
        assert table.watermark == watermark >= max(bounds)


def test_goals_are_released_in_order():
    stream = streams.mobile(1, 7)
    table = RuleReplay(completeness="99.5%").run(stream[::4], at(6, 12.5))
    goals = table.decision.outlook.goals
    assert [each.goal for each in goals] == list(GOALS)
    bounds = [each.bound for each in goals]
    assert bounds == sorted(bounds, reverse=True) and bounds[0] > table.watermark > bounds[-1]
    assert all(each.late_rows <= 1.25 * (1 - each.goal) * each.rows for each in goals[:5])


def first_release(name, now, watermark):
    """Its code learned these from this stream. The stuck one met an incident, and then waited six hours."""
    table = RuleReplay(now, 10 * MINUTE, completeness="99.9%", source_column="shard")
    document = zstandard.decompress((Path(__file__).parent / f"data/{name}.learned.zst").read_bytes())
    table.learner, table.watermark = codec.load(codec.StoredLearner(document), "", table.settings), watermark
    return table, generate(np.random.default_rng(1), 50, 20, shards=(5, 3, 2))


def test_what_the_first_release_learned_carries_over():
    table, stream = first_release("calm", at(8), at(7, 23))
    assert table.run(stream, at(8, 10)).decision.state is State.ADVANCING
    assert table.score(stream, at(8), at(8, 9)).wait <= 10
    stream = streams.restart_from_latest(stream, START)
    assert table.run(stream, at(8, 23)).shortest(stream, at(8, 10), at(8, 21)) <= 0.05


def test_a_table_that_it_left_on_long_waits_recovers():
    table, stream = first_release("stuck", at(10), at(9, 18))
    assert table.run(stream, at(11)).score(stream, at(10, 12), at(10, 23)).wait <= 15


def test_a_commit_that_is_missed_leaves_a_hole_only_where_rows_are_missing():
    stream = calm()[(calm().event < at(8, 11)) | (calm().event >= at(8, 12))]
    table = learned()
    table.every = HOUR
    assert [hole.start for hole in table.run(stream, at(8, 14)).decision.holes] == [at(8, 11)]


def test_rows_that_become_lastingly_later_are_learned_within_a_day():
    slowdown = np.where(calm().event < at(8, 9), 1, 30)
    stream = replace(calm(), arrival=calm().event + (calm().arrival - calm().event) * slowdown)
    score = learned(None, completeness=0.99).run(stream, at(10, 20)).score(stream, at(9, 9), at(10, 17))
    assert score.late <= 0.015 and score.wait <= 100


@pytest.mark.parametrize(("hour", "every"), [(2, 5 * MINUTE), (6, 30 * MINUTE)])
def test_a_gap_is_a_hole_on_the_first_day_too(hour, every):
    stream = calm()[(calm().event < at(0, hour)) | (calm().event >= at(0, hour + 1))]
    table = RuleReplay(every=every, source_column="shard").run(stream, at(0, hour + 3))
    assert [hole.start for hole in table.holes] == [at(0, hour)]


def test_rows_that_come_in_one_burst_an_hour_leave_no_hole():
    stream = calm()[calm().event % HOUR // MINUTE == 20]
    assert not RuleReplay(every=HOUR).run(stream, at(1, 12)).held


def test_a_source_that_catches_up_in_order_leaves_no_hole():
    assert not learned().run(calm().stalled(START, 3 * HOUR, shard=0), at(8, 18)).held
