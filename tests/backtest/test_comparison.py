"""Verdicts and scores, on tables in memory."""

from itertools import product

import pyarrow as pa
import pytest

from airflow_watermark.formats.memory import MemoryCatalog, MemoryLog
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.commits import Kind, Span
from airflow_watermark.model.log import DataFile, Field, FieldType
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import EARLIEST, HOUR, MINUTE, iso, parse_instant
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.settings import as_properties
from airflow_watermark.store.table import Table
from airflow_watermark.tools.backtest.comparison import backtest
from airflow_watermark.tools.backtest.notes import conclusion, notes
from airflow_watermark.tools.backtest.scores import BacktestGoal, LandedPartitions

START = parse_instant("2026-03-02T00:00Z")
FIELDS = [Field(1, ("ts",), FieldType.INSTANT, "timestamp", "ms"), Field(2, ("s",), FieldType.TEXT, "string")]


def table_of(commits, kind=Kind.APPEND, **settings):
    """`commits` has each one's minute, and its rows as `(source, minute)`."""
    log = MemoryLog(FIELDS, as_properties({"event_time_column": "ts", **settings}))
    for minute, rows in commits:
        times = pa.array([START + each * MINUTE for _, each in rows], pa.timestamp("ms", "UTC"))
        columns = {"ts": times, "s": pa.array([source for source, _ in rows])}
        log.append(START + minute * MINUTE, [DataFile("rows", len(rows), {}, (columns, 0, len(rows)))], kind)
    return Table(IcebergTable("lake.orders"), MemoryCatalog(log), MemoryLedger)


def stream(hours, arrival=lambda source, minute: minute):
    """A row from each of two sources every ten minutes, committed when `arrival` says."""
    commits = {}
    for minute, source in product(range(0, hours * 60, 10), "ab"):
        if (at := arrival(source, minute)) < hours * 60:
            commits.setdefault(at, []).append((source, minute))
    return sorted(commits.items())


def stalls(source, minute):
    """Source b stalls for two hours, twice a day."""
    into = minute % 720 - 200
    return minute + 120 - into if source == "b" and 0 <= into < 120 else minute


def compare(table, late=0.001, **settings):
    return backtest(table, BacktestGoal(late), every=10 * MINUTE, settings=settings)


def test_a_source_column_lets_auto_beat_the_tables_own_settings_and_any_fixed_delay():
    busy = [(minute, rows * 10) for minute, rows in stream(4 * 24, stalls)]
    found = compare(table_of(busy, policy="min", window_commits=1), source_column="s")
    assert (found.verdict, found.chosen) == ("confirmed", found.auto)
    assert conclusion(found).startswith("Recommended: auto 99.9%, per s.")
    assert (found.current.name, found.current.passes) == ("min, window-commits 1", False)
    assert found.current.whole.worst == 0.5
    assert (found.fixed.delay, found.fixed.whole.late_rows) == (80 * MINUTE, 0)
    assert found.auto.later.mean_wait < found.fixed.delay / 2
    assert found.changes() == (
        {"watermark.source-column": "s", "watermark.completeness": "99.9%"},
        ["watermark.policy", "watermark.window-commits"],
    )


def test_nothing_is_recommended_where_every_policy_misses_the_goal():
    def arrival(source, minute):
        return minute + 5 * 60 * (source == "b" and minute > 36 * 60 and minute % 60 == 50)

    found = compare(table_of(stream(48, arrival), policy="min"))
    assert (found.verdict, found.chosen, found.changes()) == ("not-confirmed", None, ({}, []))
    assert found.auto.earlier.late_rows == 0 < found.auto.later.late_rows
    assert "No recommendation" in conclusion(found)
    assert any("auto is not recommended" in note for note in notes(found))


def test_holding_for_ever_does_not_meet_a_goal():
    found = compare(table_of(stream(30), policy="min", source_column="s", expected_sources="never"), late=0)
    assert (found.current.whole.late_rows, found.verdict, found.auto) == (0, "not-confirmed", None)


def test_the_tables_own_settings_stand_where_auto_cannot_serve():
    found = compare(table_of(stream(30), policy="min", idle_timeout="1h", paused=True), late=0)
    assert (found.chosen, found.changes()) == (found.current, ({}, []))
    assert any("outage" in note for note in notes(found))


def test_a_table_that_follows_kafka_keeps_its_kafka_settings():
    table = table_of(stream(30), policy="kafka", kafka_topic="orders", kafka_group="sink")
    found = compare(table)
    assert (found.current, found.chosen) == (None, found.auto)
    assert found.changes() == ({"watermark.completeness": "99.9%"}, ["watermark.policy"])
    assert any("policy=kafka is not replayed" in note for note in notes(found))


@pytest.mark.parametrize(
    ("commits", "kind", "words"),
    [
        (stream(10), Kind.APPEND, "shows 9 whole partitions"),
        ([(7, [("a", 5)])], Kind.APPEND, "shows 0 whole partitions"),
        ([(m, [("a", m + 300)]) for m in range(0, 1800, 60)], Kind.APPEND, "event-time-timezone"),
        ([(m, [("a", m)]) for m in range(0, 1800, 60)], Kind.REWRITE, "30 of 30 commits rewrote"),
    ],
)
def test_too_little_to_go_on_is_said(commits, kind, words):
    found = compare(table_of(commits, kind))
    assert (found.verdict, found.chosen) == ("too-short", None)
    assert words in " ".join([conclusion(found), *notes(found)])


def test_a_writer_with_a_slow_clock_is_not_seen_before_its_parent():
    found = compare(table_of([(minute, [("a", minute)]) for minute in (0, 70, 50)]))
    assert [each.time - START for each in found.recording.landings] == [0, 70 * MINUTE, 70 * MINUTE]


def test_partitions_before_valid_from_are_not_scored():
    found = compare(table_of(stream(10), valid_from=iso(START + 150 * MINUTE)))
    assert found.partitions.starts[0] == START + 3 * HOUR


def partitions_of(commits):
    def spans(rows):
        return [Span(None, *[START + minute * MINUTE] * 2, 1) for _, minute in rows]

    return LandedPartitions(
        [(START + at * MINUTE, spans(rows)) for at, rows in commits], Boundaries(), EARLIEST
    )


def test_scores_count_rows_after_the_release_and_waits_from_the_end():
    minutes = {0: (-30, 0), 65: (50, 61), 70: (55, 56), 260: (259,)}
    partitions = partitions_of([(at, [("a", each) for each in rows]) for at, rows in minutes.items()])
    assert (len(partitions), partitions.older_rows) == (4, 1)
    score = partitions.score({START: START + 65 * MINUTE, START + 2 * HOUR: START + 195 * MINUTE})
    assert (score.rows, score.late_rows, score.worst, score.worst_start) == (5, 2, 0.5, START)
    # The second and the last were never released, and wait until the history ends.
    assert (score.unreleased, score.mean_wait, score.p95_wait) == (2, 45 * MINUTE, 140 * MINUTE)
    assert [
        partitions.best_fixed_delay(goal) // MINUTE for goal in (BacktestGoal(0.4), BacktestGoal(0.4, 0.4))
    ] == [5, 10]


def test_partitions_whose_late_rows_may_still_come_are_not_scored():
    assert len(partitions_of(stream(48))) == 47
    assert len(partitions_of(stream(48, lambda s, m: m + 120 * (s == "b")))) == 46
