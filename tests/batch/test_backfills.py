"""What a backfill does to a table's state, watermark and counts."""

import pyarrow as pa
import pytest

from airflow_watermark.commits.arrivals import commits_by_arrival, find_arrival_column
from airflow_watermark.commits.columns import find_columns
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.commits import Position
from airflow_watermark.model.holds import Hold, Mark, Range
from airflow_watermark.model.times import HOUR, to_millis
from airflow_watermark.policies.auto.learner import Learner
from airflow_watermark.publish import holds
from airflow_watermark.store.table_state import load_table_state
from airflow_watermark.tools.backtest.comparison import backtest
from airflow_watermark.tools.backtest.scores import BacktestGoal
from tests.support.lake import at, clock

FEBRUARY, OLD = ("2026-02-01", "2026-03-01"), "2026-02-10T08:20"
LIVE = {"event-time-column": "ts", "window-commits": 1}


def live(table, **settings):
    table.configure({**LIVE, **settings})
    table.append("10:20")
    assert table.publish().watermark.time == at("10:00")


def late(table):
    return [(partition.start, partition.late_rows) for partition in table.find_late().partitions]


def test_its_range_is_held_while_the_live_watermark_advances(each_table):
    table = each_table
    live(table)
    table.begin(*FEBRUARY)
    table.append(OLD, "11:20")
    table.append(OLD)
    assert table.publish().watermark.time == at("11:00")
    assert "a backfill of 2026-02-01" in table.why_waiting("2026-02-10T09:00")
    assert "backfill" in table.why_waiting("01:00", hours=2)
    assert [table.why_waiting(end) for end in ("2026-02-01T00:00", "01:00", "11:00")] == [None] * 3

    last = table.append(OLD)
    table.end(*FEBRUARY)
    assert table.why_waiting("2026-02-10T09:00") is None
    assert table.status().watermark.snapshot_id == last
    assert late(table) == []
    table.append(OLD)
    assert late(table) == [(at("2026-02-10T08:00"), 1)]


@pytest.mark.parametrize(
    "settings", [{}, {"policy": "percentile"}, {"policy": "bounded"}, {"source-column": "shard"}]
)
def test_its_rows_are_no_evidence_even_after_it_has_ended(table, settings):
    live(table, **settings)
    table.begin(*FEBRUARY)
    table.append(OLD, OLD, "12:20", ("archive", OLD))
    table.overwrite(OLD)
    table.end(*FEBRUARY)
    assert table.publish().watermark.time == at("12:00")


def test_rows_outside_it_still_hold_and_are_late(table):
    live(table)
    table.begin("2026-02-10T08:10", "2026-02-10T08:30")
    table.append("2026-02-10T08:09:59", OLD, "2026-02-10T08:30", "12:20")
    assert table.publish().watermark.time == at("10:00")
    assert late(table) == [(at("2026-02-10T08:00"), 2)]


@pytest.mark.parametrize("table", ["ledger"], indirect=True)
def test_its_rows_reach_neither_the_books_nor_a_backtest(table):
    with clock("10:30"):
        live(table)
        table.begin(*FEBRUARY)
    with clock("11:30"):
        table.append(OLD, OLD, "11:20")
        table.end(*FEBRUARY)
        table.publish()
    assert [(record.rows, record.late_rows) for record in table.partitions() if record.rows] == [(1, 0)] * 2
    landings = backtest(table.table, BacktestGoal(0.001), every=60_000).recording.landings
    assert [sum(span.rows for span in landing.summary.spans) for landing in landings] == [1, 1]


@pytest.mark.parametrize("table", ["ledger"], indirect=True)
def test_auto_learns_nothing_from_it(table, monkeypatch):
    seen, observe = [], Learner.observe
    monkeypatch.setattr(
        Learner, "observe", lambda self, one, *rest: seen.extend(one.spans) or observe(self, one, *rest)
    )
    table.configure({"event-time-column": "ts", "completeness": "99%"})
    table.append("10:20", committed="10:21")
    with clock("10:30"):
        table.begin(*FEBRUARY)
    with clock("10:40"):
        table.append(OLD, "10:35")
        table.publish()
    assert [span.low for span in seen] == [to_millis(at("10:20")), to_millis(at("10:35"))]


def test_nor_does_history_from_an_arrival_column_have_its_rows(table, lake):
    lake.catalog.drop_table("lake.orders")
    schema = pa.schema([(name, pa.timestamp("us", "UTC")) for name in ("ts", "arrived")])
    orders = lake.create(schema=schema, arrival_column="arrived")
    times = [at(OLD), at(OLD), at("10:35")], [at("09:00"), at("10:40"), at("10:40")]
    orders.append(pa.table(list(times), schema=schema))
    with clock("10:30"):
        table.begin(*FEBRUARY)
    view = load_table_state(table.table)
    columns, arrival = find_columns(view.log, view.settings, {}), find_arrival_column(view)
    commits = commits_by_arrival(view, columns, arrival, 0, to_millis(at("12:00")), HOUR)
    assert [sum(span.rows for span in summary.spans) for _, summary in commits] == [1, 1]


@pytest.mark.parametrize("policy", ["min", "bounded"])
def test_rows_in_the_live_part_of_a_range_never_raise_the_watermark(table, policy):
    live(table, policy=policy)
    table.begin(at("09:00"), at("13:00"))
    table.append("12:50")
    assert not table.publish().advanced
    table.end(at("09:00"), at("13:00"))
    assert not table.publish().advanced
    table.append("13:20")
    assert table.publish().watermark.time == at("13:00")


def test_a_live_source_that_lags_within_the_range_still_holds(table):
    live(table)
    table.begin(at("09:00"), at("11:00"))
    table.append("10:40", "12:30")
    assert not table.publish().advanced


def test_overlaps_and_repeats(table):
    live(table)
    week = ("2026-02-08", "2026-02-15")
    assert table.begin(*FEBRUARY).changed
    table.append(OLD)
    assert not table.begin(*FEBRUARY).changed
    table.begin(*week)
    assert [table.end(*FEBRUARY).changed for _ in range(2)] == [True, False]
    assert table.why_waiting("2026-02-10T09:00")
    assert table.why_waiting("2026-02-20T09:00") is None
    table.end(*week)
    assert late(table) == []
    assert table.begin(*FEBRUARY).changed


@pytest.mark.parametrize(
    ("step", "edges", "message"),
    [
        ("begin", FEBRUARY[::-1], "is not before its end"),
        ("begin", ("2026-02-01", "2026-02-01"), "is not before its end"),
        ("begin", ("last month", "2026-03-01"), "last month"),
        ("begin", (None, "2026-03-01"), "None"),
        ("begin", ("1970-01-01", "2026-03-01"), "before 1971"),
        ("end", ("2026-02-01", "2026-02-15"), "exactly as it was begun: 2026-02-01"),
    ],
)
def test_bad_input_writes_nothing(table, step, edges, message):
    table.configure(LIVE)
    table.begin(*FEBRUARY)
    before = table.stored()
    with pytest.raises(ConfigurationError, match=message):
        getattr(table, step)(*edges)
    assert table.stored() == before


def test_a_table_whose_home_is_not_known_yet_is_not_written_to(table, lake):
    table.append("10:20")
    before = lake.load().metadata_location
    with pytest.raises(ConfigurationError, match="airflow-watermark init"):
        table.begin(*FEBRUARY)
    assert lake.load().metadata_location == before


def test_a_reset_leaves_it_open(table):
    live(table)
    table.begin(*FEBRUARY)
    table.reset(None)
    assert "an open backfill still holds 2026-02-01" in table.reset(at("09:00")).reason
    assert "backfill" in table.why_waiting("2026-02-10T09:00")


def test_a_malformed_record_holds_until_a_reset_that_says_so(table, lake):
    live(table)
    lake.set(properties={"watermark.state.backfills": "[1]"})
    with pytest.raises(MalformedStateError, match=r"state\.backfills"):
        table.status()
    assert "begin any unfinished backfill again" in table.reset(at("10:00")).reason


def test_its_end_moves_the_tags_in_its_range_and_mends_no_rollback(table, lake):
    live(table, tag_retention="30d")
    first, edges = table.status().watermark.snapshot_id, (at("09:00"), at("10:00"))
    table.begin(*edges)
    loaded = table.append("09:30")
    table.end(*edges)
    assert lake.load().refs()["watermark-20260301T1000Z"].snapshot_id == loaded
    table.roll_back(first)
    table.begin(*edges)
    table.end(*edges)
    assert table.status().state == "rolled back"


def test_the_tag_of_a_longer_interval_has_its_rows_and_an_earlier_tag_stays(table, lake):
    live(table, tag_retention="30d")
    first, edges = table.status().watermark.snapshot_id, (at("10:00"), at("11:00"))
    table.append("12:20")
    table.publish()
    table.begin(*edges)
    loaded = table.append("10:30")
    table.end(*edges)
    tagged = [lake.load().refs()[f"watermark-20260301T{hour}00Z"].snapshot_id for hour in (10, 11, 12)]
    assert tagged == [first, loaded, loaded]


def test_a_rollback_of_rows_loaded_ahead_of_the_watermark_voids_it(each_table):
    table, edges = each_table, (at("10:00"), at("11:00"))
    live(table)
    first = table.status().watermark.snapshot_id
    table.begin(*edges)
    table.append("10:30")
    table.end(*edges)
    table.roll_back(first)
    table.append("11:20")
    assert table.publish().state == "rolled back"


def test_the_record_is_bounded_and_still_knows_an_hour_by_hour_backfill():
    record = []
    for n in range(500):
        hour = Range(n * 60, n * 60 + 60)
        record = holds.begun(record, Hold(hour, began=Mark(n, Position(n, n))))
        record = holds.with_ended(record, record[-1:], Mark(n + 1, Position(n + 1, n + 1)))
    assert len(record) == holds.MOST_ENDED
    for n in range(500):
        assert any(
            b.range.overlaps(n * 60, n * 60 + 1) and b.was_open_at(Position(n + 1, n + 1)) for b in record
        )
    for n in range(holds.MOST_OPEN_BACKFILLS):
        record = holds.begun(record, Hold(Range(n, n + 1)))
    with pytest.raises(ConfigurationError, match="the limit"):
        holds.begun(record, Hold(Range(0, 9)))
