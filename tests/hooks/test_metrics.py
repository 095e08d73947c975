"""Names and faults. tests/daemons/test_monitoring.py checks what reaches a StatsD listener."""

import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.status import State
from airflow_watermark.operators.lag import WatermarkLagCheckOperator
from airflow_watermark.runtime import compat, metrics
from airflow_watermark.tables import PaimonTable
from tests.support.iceberg import ORDERS


@pytest.fixture
def stats(monkeypatch):
    stats = mock.Mock()
    monkeypatch.setattr(compat, "stats", lambda: stats)
    return stats


NAMES = st.text(max_size=300) | st.text("a._ :|", max_size=6)


@settings(derandomize=True, database=None, deadline=None)
@given(NAMES, NAMES)
def test_a_label_is_safe_short_and_distinct(one, other):
    assert re.fullmatch(r"[A-Za-z0-9_-]{0,100}", metrics.label(one))
    assert (metrics.label(one) == metrics.label(other)) == (one == other)


def test_an_ordinary_name_stays_readable():
    assert metrics.label("lake.orders_cdc") == "lake__orders_cdc"


def test_a_backend_with_tags_gets_the_table_as_a_tag(stats, monkeypatch):
    ref = PaimonTable(ORDERS, branch="dev")
    metrics.poll_failed(ref, OSError())
    monkeypatch.setenv("AIRFLOW__METRICS__STATSD_INFLUXDB_ENABLED", "True")
    monkeypatch.setattr(metrics, "_has_tags", metrics._has_tags.__wrapped__)
    metrics.poll_failed(ref, OSError())
    assert stats.incr.call_args_list == [
        mock.call("watermark.poll_errors.paimon_default.lake__orders-dev", 1),
        mock.call(
            "watermark.poll_errors", 1, tags={"connection": "paimon_default", "table": "lake__orders-dev"}
        ),
    ]


def test_a_metrics_fault_fails_nothing(stats, lake, hook):
    stats.gauge.side_effect = stats.incr.side_effect = OSError("no route")
    lake.create()
    lake.append("10:20")
    assert hook.publish_watermark(ORDERS).advanced
    assert WatermarkLagCheckOperator(task_id="lag", table=ORDERS, max_lag="9999w").execute({})
    assert stats.gauge.call_count == 2


def test_a_dry_run_is_no_advance(stats, lake, hook):
    lake.create()
    lake.append("10:20")
    assert hook.publish_watermark(ORDERS, dry_run=True).advanced
    assert stats.method_calls == []


def gauges(stats):
    """The last value of each."""
    return {call.args[0].split(".")[1]: call.args[1] for call in stats.gauge.call_args_list}


def test_each_state_has_its_own_number():
    assert sorted(metrics._STATE_CODES[state] for state in State) == list(range(len(State)))


def test_the_state_follows_the_table(stats, use):
    table = use("iceberg").set(event_time_column="ts", window_commits=1)
    first = table.append("09:20")
    table.publish("10:20")
    seen = [gauges(stats)["state"]]
    table.set(paused="true").goes("09:00")
    seen.append(gauges(stats)["state"])
    table.roll_back(first)
    table.goes("09:00")
    seen.append(gauges(stats)["state"])
    with pytest.raises(WatermarkError):
        table.hook.publish_watermark(table.name, settings={"window_commits": 2})
    assert [*seen, gauges(stats)["state"]] == [0, 3, 8, 10]


def test_a_missed_goal_is_sent_at_the_next_advance(stats, use, monkeypatch):
    monkeypatch.setenv("AIRFLOW__METRICS__STATSD_ON", "True")
    table = use("iceberg").set(event_time_column="ts", completeness="90%")
    for hour in range(1, 8):
        table.publish(f"0{hour}:10", f"0{hour}:20")
    assert (gauges(stats)["goal_missed"], gauges(stats)["late_rows_per_million"]) == (0, 0)
    table.append(*["05:30"] * 5)
    for hour in range(8, 18):
        table.publish(f"{hour:02}:10", f"{hour:02}:20")
    assert table.command("report")[0] == 1
    assert gauges(stats)["goal_missed"] == 1
