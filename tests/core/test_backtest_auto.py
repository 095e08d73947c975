"""`auto` in a backtest."""

from dataclasses import replace

import numpy as np
import pytest

from airflow_watermark.model.times import DAY, HOUR, MINUTE
from airflow_watermark.simulation import simulate
from airflow_watermark.tools.backtest import candidates
from airflow_watermark.tools.backtest.candidates import Auto, Rule
from airflow_watermark.tools.backtest.caveats import caveats, conclusion
from airflow_watermark.tools.backtest.releases import release_times, replay
from airflow_watermark.tools.backtest.scores import Goal
from airflow_watermark.tools.backtest.search import Verdict, backtest
from tests.support.streams import MONDAY, Stream
from tests.support.traces import trace_of


def stream(days, lateness):
    """A row a minute from each of two shards. `lateness` takes their event times."""
    event = np.repeat(np.arange(MONDAY + 7_000, MONDAY + days * DAY, MINUTE), 2)
    return Stream(event, event + lateness(event), np.arange(len(event)) % 2)


def traced(rows):
    return trace_of(rows.event, rows.arrival, rows.shard, ["shard-0", "shard-1"], "source")


@pytest.fixture(autouse=True)
def few_rules(monkeypatch):
    monkeypatch.setattr(candidates, "rules", lambda trace: [Rule("bounded", 1, source_column="source")])


def test_its_releases_are_those_of_the_engine():
    rows = stream(1, lambda event: event % 7 * MINUTE).stalled(MONDAY + 9 * HOUR, 2 * HOUR, shard=1)
    trace = traced(rows)
    real = simulate(rows.table(sources=True), settings={"completeness": "99%"})[:22]
    ends = [start + HOUR for start in real["start"].cast("int64").to_pylist()]
    advances = replay(trace, Auto(0.99, "source").applied_to(trace.settings))
    assert release_times(advances, ends) == real["released_at"].cast("int64").to_pylist()


def test_it_is_recommended_once_it_has_learned_and_not_while_a_rule_is_far_sooner():
    trace = traced(stream(5, lambda event: 20_000))
    report = backtest(trace, Goal(0.001))
    assert (report.verdict, report.chosen.rule) == (Verdict.CONFIRMED, Auto(0.999, "source"))
    assert conclusion(trace, report).startswith("Recommended: auto 99.9%, per source.")

    trace = replace(trace, landings=trace.landings[: 12 * 36])
    report = backtest(trace, Goal(0.001))
    assert (report.verdict, report.chosen) == (Verdict.CONFIRMED, report.tuned)
    assert report.tuned.later.mean_wait < report.auto.later.mean_wait / 2
    assert any("errs towards waiting" in note for note in caveats(trace, report))


def test_it_is_not_recommended_where_it_misses_the_goal():
    def lateness(event):
        return 2 * HOUR * ((event > MONDAY + 36 * HOUR) & (event // MINUTE % 60 == 50))

    trace = traced(stream(2, lateness))
    report = backtest(trace, Goal(0.0001))
    assert report.verdict is Verdict.NOT_CONFIRMED and report.auto.whole.late > 0.000115
    assert any("auto is not recommended" in note for note in caveats(trace, report))
