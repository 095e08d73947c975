"""Holds the decision to a model that looks at every row, keeps no state and shares no code with it."""

import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import time_machine
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_watermark.model.commits import Commit, Evidence, Findings, History, Position, Start
from airflow_watermark.policies.window.decision import decide
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.state import SourceMemory
from tests.support.iceberg import compact, publish
from tests.support.lake import Lake

MINUTE = 60_000
START = 1_772_352_000_000

rules = st.fixed_dictionaries(
    {
        "policy": st.sampled_from(["min", "bounded"]),
        "window_commits": st.integers(1, 3),
        "window_duration": st.sampled_from([0, 0, 20 * MINUTE]),
        "delay": st.sampled_from([0, 7 * MINUTE]),
        "granularity": st.sampled_from([MINUTE, 15 * MINUTE, 60 * MINUTE]),
        "source_column": st.sampled_from([None, "shard"]),
        "idle_timeout": st.sampled_from([None, None, 45 * MINUTE]),
    }
)
lateness = st.integers(0, 10 * MINUTE) | st.sampled_from([-9 * MINUTE, -4 * MINUTE, 0, 200 * MINUTE])
steps = st.lists(
    st.tuples(
        st.integers(1, 30),  # Minutes since the last commit.
        st.lists(st.tuples(st.sampled_from("aab"), lateness), max_size=3),
        st.booleans(),  # Whether the publisher runs after it.
    ),
    min_size=4,
    max_size=16,
)


def commits_of(steps):
    """`(commit time, [(source, event time)], publish)`"""
    now = START
    for minutes, rows, run in steps:
        now += minutes * MINUTE
        yield now, [(source, now - late) for source, late in rows], run


def model(commits, rule, now):
    """The candidate after `commits`, or None."""
    commits = [(at, rows) for at, rows in commits if rows]
    believed = [(at, [row for row in rows if row[1] <= at + 5 * MINUTE]) for at, rows in commits]
    if not any(rows for _, rows in believed[-rule["window_commits"] :]):
        return None
    estimates = []
    for source in {name for _, rows in commits for name, _ in rows} if rule["source_column"] else [None]:
        own = [
            (at, [min(time, at) for name, time in rows if source in (None, name)]) for at, rows in believed
        ]
        own = [(at, times) for at, times in own if times]
        options = []
        if len(own) >= rule["window_commits"]:
            recent = [
                c for c in own if rule["window_duration"] and c[0] >= own[-1][0] - rule["window_duration"]
            ]
            window = max(recent, own[-rule["window_commits"] :], key=len)
            pick = min if rule["policy"] == "min" else max
            options.append(pick(time for _, times in window for time in times) - rule["delay"])
        last = max(at for at, rows in commits if any(source in (None, name) for name, _ in rows))
        if rule["idle_timeout"] and now - last >= rule["idle_timeout"]:
            options.append(now - rule["idle_timeout"])
        if not options:
            return None
        estimates.append(max(options))
    return min(estimates) // rule["granularity"] * rule["granularity"]


def check(watermark, previous, commits, rule, now):
    candidates = [value for value in (previous, model(commits, rule, now)) if value is not None]
    assert watermark == max(candidates, default=None)
    if watermark is not None:
        assert watermark % rule["granularity"] == 0
        assert previous is None or watermark >= previous
        assert watermark <= (now if rule["idle_timeout"] else max(at for at, rows in commits if rows))


def as_commit(number, at, rows):
    def evidence(source):
        times = [time for name, time in rows if source in (None, name) and time <= at + 5 * MINUTE]
        return Evidence(number, at, min(times), max(times), len(times)) if times else None

    future = max((time for _, time in rows if time > at + 5 * MINUTE), default=None)
    findings = Findings(evidence(None), {name: evidence(name) for name, _ in rows}, future)
    return Commit(number, Position(number, at), lambda: findings)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(rules, steps)
def test_the_decision_equals_the_model(rule, steps):
    seen, commits, watermark, memory = [], [], None, SourceMemory()
    for number, (now, rows, run) in enumerate(commits_of(steps), 1):
        seen.append((now, rows))
        commits += [as_commit(number, now, rows)] if rows else []
        if run:
            history = History(reversed(commits), partial(Start, Position(1, seen[0][0])))
            decision = decide(history, Settings(**rule), current=watermark, now=now, memory=memory)
            previous, watermark = watermark, decision.advance_to or watermark
            check(watermark, previous, seen, rule, now)
            assert decision.reason
            if decision.advance_to or decision.must_remember:
                memory = SourceMemory(decision.sources(), Position(number, now))


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(rules, steps, st.sets(st.integers(1, 15), max_size=3), st.sampled_from(["full", "none"]))
def test_publishing_on_a_real_table_equals_the_model_whatever_is_compacted(rule, steps, compactions, metrics):
    spans = {
        key: f"{rule[key]}ms"
        for key in ("window_duration", "delay", "granularity", "idle_timeout")
        if rule[key]
    }
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake(Path(folder))
        lake.create(**rule | spans, properties={"write.metadata.metrics.default": metrics})
        seen, watermark = [], None
        for number, (now, rows, run) in enumerate(commits_of(steps)):
            with time_machine.travel(now / 1000, tick=False):
                lake.append(*((source, datetime.fromtimestamp(time / 1000, UTC)) for source, time in rows))
                seen.append((now, rows))
                if number in compactions and any(rows for _, rows in seen):
                    compact(lake)
                if run:
                    published = publish(lake).watermark
                    previous, watermark = watermark, published and int(published.time.timestamp() * 1000)
                    check(watermark, previous, seen, rule, now)
