import random
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from airflow_watermark.model.commits import Evidence, Findings, Position
from airflow_watermark.model.digest import Digest
from airflow_watermark.model.times import HOUR, MINUTE, parse_instant, parse_zone
from airflow_watermark.store.settings import Settings, parse_settings
from airflow_watermark.tools.backtest.candidates import Rule
from airflow_watermark.tools.backtest.caveats import caveats, conclusion
from airflow_watermark.tools.backtest.releases import Sweep, release_times, replay
from airflow_watermark.tools.backtest.scores import Goal, Partitions
from airflow_watermark.tools.backtest.search import Verdict, backtest
from airflow_watermark.tools.backtest.trace import Landing, Trace
from tests.support.hindsight import hindsight

START = parse_instant("2026-03-01T00:00Z")


def landing(minute, rows, **flags):
    """A commit that many minutes in. `rows` are `(source, minute)` pairs."""
    at, times = START + minute * MINUTE, [(source, START + m * MINUTE) for source, m in rows]
    future = [time for _, time in times if time > at + 5 * MINUTE]

    def evidence(source):
        values = [time for name, time in times if source in (None, name) and time not in future]
        return (
            Evidence(minute, at, min(values), max(values), len(values), Digest.of(values)) if values else None
        )

    ahead = max(future, default=None)
    return Landing(
        minute,
        Position(minute, at),
        Findings(evidence(None), future=ahead),
        Findings(sources={name: evidence(name) for name, _ in times}, future=ahead),
        Counter(time - time % HOUR for _, time in times if time not in future),
        len(future),
        **flags,
    )


def trace(landings, **settings):
    return Trace(landings, Settings(**settings), 5 * MINUTE)


def stream(hours, arrival=lambda source, minute: minute, sources="ab", **settings):
    """A row from each source every five minutes, committed when `arrival` says; None drops it."""
    commits = {}
    for minute, source in product(range(0, hours * 60, 5), sources):
        if (at := arrival(source, minute)) is not None and at < hours * 60:
            commits.setdefault(at, []).append((source, minute))
    return trace([landing(at, rows) for at, rows in sorted(commits.items())], **settings)


def stalls(source, minute):
    """Source b stalls for two hours, twice a day."""
    into = minute % 720 - 200
    return minute + 120 - into if source == "b" and 0 <= into < 120 else minute


def messy(seed):
    rng, minute, landings = random.Random(seed), 0, []
    for _ in range(150):
        minute += rng.choice([1, 2, 5, 5, 5, 11, 70])
        ahead = rng.random() < 0.1
        rows = [
            (rng.choice("aaabbc"), minute + 90 if ahead else minute - int(rng.expovariate(0.1)))
            for _ in range(rng.randint(1, 6))
        ]
        landings.append(landing(minute, rows, rewrite=rng.random() < 0.05))
    return landings


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "rule",
    [
        Rule("min", 1),
        Rule("min", 3),
        Rule("min", 1, 30 * MINUTE),
        Rule("percentile", 5, percentile=10),
        Rule("bounded", 1),
        Rule("min", 1, source_column="s"),
        Rule("min", 3, source_column="s"),
        Rule("bounded", 1, source_column="s"),
    ],
    ids=str,
)
def test_derived_releases_are_those_of_the_decision_function(seed, rule):
    extra = [
        {},
        {"expected_sources": frozenset("ad")},
        {"retired_sources": frozenset("c")},
        {"granularity": 15 * MINUTE, "timezone": parse_zone("Asia/Kolkata")},
    ][seed]
    history = trace(messy(seed), **extra)
    ends, timeouts = Partitions(history).ends, [None, 10 * MINUTE, HOUR]
    sweep, released = Sweep(history, rule.applied_to(history.settings), timeouts), 0
    for delay, timeout in product([0, 7 * MINUTE, 2 * HOUR], timeouts):
        settings = replace(rule, delay=delay, idle_timeout=timeout).applied_to(history.settings)
        expected = release_times(replay(history, settings), ends)
        assert sweep.release_times(ends, delay, timeout) == expected
        released += len(expected)
    assert released > len(ends)


def test_scores_count_rows_after_the_release_and_waits_from_the_end():
    history = trace(
        [
            landing(0, [("a", -30), ("a", 0)]),
            landing(65, [("a", 50), ("a", 61)]),
            landing(70, [("a", 55), ("a", 56)]),
            landing(80, [("a", 1)] * 9, rewrite=True),
            landing(260, [("a", 259), ("a", 999)]),
        ]
    )
    partitions = Partitions(history)
    assert (len(partitions), partitions.older_rows) == (4, 1)
    score = partitions.score([START + 65 * MINUTE, START + 135 * MINUTE])
    assert (score.rows, score.late_rows, score.worst, score.worst_start) == (5, 2, 0.5, START)
    # The last two were never released, and wait until the history ends.
    assert (score.unreleased, score.mean_wait, score.p95_wait) == (2, 30 * MINUTE, 80 * MINUTE)


def test_partitions_whose_late_rows_may_still_come_are_not_scored():
    assert len(Partitions(stream(48))) == 47
    assert len(Partitions(stream(48, lambda s, m: m + 120 * (s == "b")))) == 46


def test_partitions_before_valid_from_are_not_scored():
    assert Partitions(stream(10, valid_from=START + 150 * MINUTE)).starts[0] == START + 3 * HOUR


def test_a_stalling_source_gets_a_per_source_rule_that_beats_a_fixed_delay():
    report = backtest(stream(48, stalls, source_column="s"), Goal(0.001), current=Rule("min", 1))
    assert report.verdict is Verdict.CONFIRMED
    assert (report.chosen.rule.source_column, report.chosen.rule.idle_timeout) == ("s", None)
    assert report.chosen.whole.late_rows == report.fixed.whole.late_rows == 0
    assert report.chosen.whole.mean_wait < report.fixed.whole.mean_wait / 4
    assert report.current.whole.worst == 0.5
    assert Rule.of(parse_settings(report.chosen.rule.properties())) == report.chosen.rule


def test_the_later_part_does_not_sway_the_choice_and_can_refuse_it():
    calm = backtest(stream(48), Goal(0.001))
    history = stream(48, lambda s, m: m + 45 * (s == "b" and m > 36 * 60 and m % 60 == 55))
    report = backtest(history, Goal(0.001))
    assert (calm.verdict, report.verdict) == (Verdict.CONFIRMED, Verdict.NOT_CONFIRMED)
    assert report.chosen.rule == calm.chosen.rule
    assert report.chosen.earlier.late_rows == 0 < report.chosen.later.late_rows
    assert report.fallback.whole.late_rows == 0
    assert "No recommendation" in conclusion(history, report)


def test_delay_that_costs_no_wait_is_taken():
    report = backtest(stream(48, lambda s, m: m + 3), Goal(0.001))
    tuned = {replace(r.rule, delay=0): r.rule.delay for r in report.tried}
    assert tuned[Rule("min", 1)] == 0  # The next row is on the boundary, so any delay costs a commit.
    late = trace([landing(m, [("a", m - 1)]) for m in range(0, 2880, 5)])
    assert backtest(late, Goal(0.001)).chosen.rule == Rule("min", 1, delay=4 * MINUTE)


def test_an_idle_timeout_is_chosen_for_quiet_nights_with_a_warning_and_an_alternative():
    history = stream(72, lambda s, m: m if m % 1440 < 900 else None)
    report = backtest(history, Goal(0.001))
    assert report.chosen.rule.idle_timeout and not report.without_idle.rule.idle_timeout
    assert any("outage" in note for note in caveats(history, report))
    assert backtest(history, Goal(0.001), idle=False).chosen == report.without_idle


def test_holding_for_ever_does_not_meet_a_goal():
    history = stream(48, lambda s, m: m + 20 * 60 * (s == "b"))
    history = replace(history, landings=[*history.landings, landing(48 * 60, [("b", 0)])])
    report = backtest(history, Goal(0))
    assert (report.verdict, report.chosen) == (Verdict.NO_SETTING, None)
    assert "No setting meets the goal" in conclusion(history, report)


@pytest.mark.parametrize(
    ("history", "words"),
    [
        (stream(10), "shows 9 whole partitions"),
        (trace([landing(7, [("a", 5)])]), "shows 0 whole partitions"),
        (trace([landing(m, [("a", m + 300)]) for m in range(0, 2880, 30)]), "event-time-timezone"),
        (
            trace([landing(m, [("a", m)], rewrite=True) for m in range(0, 2880, 30)]),
            "96 of 96 commits rewrote",
        ),
    ],
)
def test_too_little_to_go_on_is_said(history, words):
    report = backtest(history, Goal(0.001))
    assert (report.verdict, report.chosen) == (Verdict.TOO_SHORT, None)
    assert words in " ".join([conclusion(history, report), *caveats(history, report)])


def test_a_writer_with_a_slow_clock_is_not_seen_before_its_parent():
    history = trace([landing(0, [("a", 0)]), landing(70, [("a", 70)]), landing(50, [("a", 50)])])
    assert history.times == [START, START + 70 * MINUTE, START + 70 * MINUTE]


def test_the_benchmarks_hindsight_meets_the_goal_and_beats_every_setting():
    history, goal = stream(48, stalls, source_column="s"), Goal(0.02)
    report = backtest(history, goal)
    best = report.partitions.score(hindsight(report.partitions, goal))
    assert 0 < best.late <= goal.late
    assert best.mean_wait <= min(r.whole.mean_wait for r in report.tried if goal.met_by(r.whole))
