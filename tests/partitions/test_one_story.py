"""What happened to a partition reads the same in a sensor, the hooks, the command and the views."""

from datetime import timedelta

import pendulum
import pytest
from airflow.sdk import DAG

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError
from tests.support.lake import at
from tests.support.tasks import context
from tests.support.users import HOUR, run
from tests.support.writers import DeltaWriter


def state(table, start):
    """That of the hour, once every surface has been seen to agree on it."""
    found = str(table.partition(start).state)
    assert table.goes(start) == (found == "ready")
    code, [printed] = table.command("partitions", "--start", at(start), "--end", at(start) + HOUR)
    assert (code, printed["state"]) == (int(found != "ready"), found)
    if row := table.viewed().get(at(start)):
        assert (row["state"], bool(row["is_final"])) == (found, found == "ready")
    return found


def report(table, *words):
    code, printed = run("report", table.name, *words)
    return code, printed[0]


@pytest.fixture
def stream(table):
    """Released through 10:00."""
    table.set(event_time_column="ts", window_commits=1)
    table.publish("08:10", "08:20")
    table.publish("09:10")
    table.publish("10:10")
    return table


def test_late_rows_beside_current_ones_are_counted_in_their_own_hour(stream):
    stream.publish(*["09:30"] * 200, *["10:20"] * 10)
    assert stream.late() == {at("09:00"): 200}
    for start, counts in (("09:00", (201, 200)), ("10:00", (11, 0))):
        found, row = stream.partition(start), stream.viewed()[at(start)]
        assert (found.rows, found.late_rows) == (row["appended_rows"], row["late_rows"]) == counts
    assert [stream.partition(start).revision for start in ("08:00", "09:00")] == [0, 1]


def test_a_backfill_holds_everywhere_at_once_and_has_no_forecast(stream):
    stream.hook.begin_backfill(stream.name, at("09:00"), at("10:00"))
    assert [state(stream, start) for start in ("08:00", "09:00", "10:00")] == ["ready", "held", "open"]
    assert "backfill" in stream.partition("09:00").reason
    assert stream.hook.get_forecast(stream.name, at("10:00")).ready_at is None
    stream.hook.end_backfill(stream.name, at("09:00"), at("10:00"))
    assert (state(stream, "09:00"), stream.partition("09:00").basis) == ("ready", "estimate")
    assert stream.partition("09:00").revision == 1


def test_an_undeclared_interval_is_held_everywhere(table):
    table.set(mode="declared", event_time_column="ts").append("08:10", "09:10", "10:10", now="12:00")
    for start in ("08:00", "10:00"):
        table.hook.declare_watermark(table.name, at(start) + HOUR, at(start))
    assert [state(table, start) for start in ("07:00", "08:00", "09:00")] == ["held", "ready", "held"]
    table.hook.declare_watermark(table.name, at("10:00"), at("09:00"))
    assert [state(table, start) for start in ("07:00", "09:00", "10:00")] == ["held", "ready", "ready"]
    assert table.partition("10:00").basis == "declared"


def test_one_rebuilt_hour_is_the_only_one_that_changed(table):
    day = [("a", at("00:30") + hour * HOUR) for hour in range(24)]
    table.set(mode="declared", event_time_column="ts").append(*day, now="2026-03-02T01:00")
    table.hook.declare_watermark(table.name, "2026-03-02T00:00Z", at("00:00"))
    table.wait()
    table.writer.rewrite([*day, ("a", at("05:40"))])
    table.hook.declare_watermark(table.name, at("06:00"), at("05:00"))
    assert list(table.late()) == [at("05:00")]
    assert [start for start, row in table.viewed().items() if row["revision"]] == [at("05:00")]


@pytest.mark.parametrize(("seen", "end"), [(True, "rows"), (False, "backfill"), (False, "hand")])
def test_rows_lost_to_a_rollback_hold_their_hour(stream, seen, end):
    """`seen` is whether a publish came between those rows and the rollback."""
    kept = stream.append("10:15")
    stream.append(*["10:30"] * 30)
    if seen or stream.writer.forgets_undone_commits:
        stream.publish()
    stream.roll_back(kept)
    stream.publish()
    assert stream.partition("10:00").rows == 2
    stream.publish("11:10")
    assert stream.publish("12:10").watermark.time == at("12:00")
    assert [state(stream, start) for start in ("09:00", "10:00", "11:00")] == ["ready", "held", "ready"]
    assert "a rollback removed 30 rows" in stream.partition("10:00").reason

    if end == "rows":
        stream.publish(*["10:30"] * 29)
        assert state(stream, "10:00") == "held"
        stream.publish("10:30")
    elif end == "backfill":
        stream.hook.begin_backfill(stream.name, at("10:00"), at("11:00"))
        stream.append("10:30")
        stream.hook.end_backfill(stream.name, at("10:00"), at("11:00"))
        stream.publish()
    else:
        stream.hook.release(stream.name, at("10:00"), at("11:00"), reason="They were duplicates")
    assert state(stream, "10:00") == "ready"
    stream.publish("13:10")
    assert (state(stream, "10:00"), stream.late()) == ("ready", {})


def test_a_release_by_hand_frees_a_range_and_leaves_the_watermark(stream):
    words = ("--start", at("10:00"), "--end", at("11:00"), "--reason", "The shop was shut", "--yes")
    stream.wait("11:30")
    assert stream.command("release", *words, "--dag", "billing")[0] == 0
    assert [stream.goes("10:00", dag) for dag in ("billing", "audit")] == [True, False]
    assert state(stream, "10:00") == "open"

    assert stream.command("release", *words)[0] == 0
    assert (state(stream, "10:00"), state(stream, "11:00")) == ("ready", "open")
    assert (stream.partition("10:00").basis, stream.viewed()[at("10:00")]["basis"]) == ("hand", "hand")
    assert "The shop was shut" in stream.partition("10:00").reason
    assert stream.hook.get_watermark(stream.name).time == at("10:00")
    stream.publish("10:50", now="11:40")
    assert (stream.late(), stream.partition("10:00").late_rows) == ({at("10:00"): 1}, 1)


def test_rows_that_follow_a_raising_reset_miss_the_goal(stream):
    stream.wait("12:30")
    stream.hook.reset_watermark(stream.name, at("12:00"))
    stream.publish(*["11:30"] * 773, now="12:40")
    stream.publish("13:10")
    code, line = report(stream, "--completeness", "99%")
    assert (code, line["verdict"], line["late_rows"]) == (1, "missed", 773)


def test_a_table_that_is_dropped_leaves_the_views_and_its_successor_starts_afresh(stream):
    stream.publish("09:30")
    stream.writer.drop()
    with pytest.raises(TableNotFoundError):
        stream.publish()
    assert (stream.view(), stream.view("watermark_current")) == ([], [])
    stream.wait("11:00")
    stream.writer.create()
    stream.set(event_time_column="ts", window_commits=1).publish("10:40")
    stream.publish("11:10")
    assert {row["late_rows"] for row in stream.viewed().values()} == {0}
    assert report(stream)[1]["late_rows"] == 0


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [("10:00", "10:00", "is not before"), ("1990-01-01T00:00", "10:00", "Ask for fewer")],
)
def test_a_range_that_cannot_be_listed_is_refused(use, start, end, message):
    table = use("iceberg").set(event_time_column="ts")
    with pytest.raises(ConfigurationError, match=message):
        table.hook.get_partitions(table.name, at(start), at(end))


def test_a_daily_run_waits_for_a_backfill_of_any_of_its_hours(use):
    table = use("iceberg").set(event_time_column="ts", window_commits=1)
    table.publish("2026-03-02T00:10")
    table.hook.begin_backfill(table.name, at("03:00"), at("04:00"))
    sensor = table.writer.sensor(task_id="ready", table=table.name, dag=DAG("daily", schedule="@daily"))
    run = context("2026-03-02T00:00", timedelta(0), dag=sensor.dag)
    assert not sensor.poke(run)
    table.hook.end_backfill(table.name, at("03:00"), at("04:00"))
    assert sensor.poke(run)


def test_a_template_that_drops_its_zone_releases_nothing(use):
    table = use("iceberg").set(event_time_column="ts", window_commits=1)
    table.publish("10:10")
    dag = DAG("berlin", start_date=pendulum.datetime(2026, 1, 1, tz="Europe/Berlin"))
    sensor = table.writer.sensor(task_id="ready", table=table.name, target_time="{{ ts_nodash }}", dag=dag)
    sensor.render_template_fields({"ts_nodash": "20260301T110000"})
    with pytest.raises(Exception, match="could be in UTC or in Europe/Berlin"):
        sensor.poke(context(dag=dag))


def test_a_merge_hands_on_the_time_from_which_its_input_is_whole(table, tmp_path):
    table.set(event_time_column="ts", window_commits=1, valid_from=at("09:00")).publish("08:50", "10:10")
    table.publish("10:20")
    inputs, output = table.hook.capture_watermarks([table.name]), DeltaWriter(tmp_path / "output")
    output.append([("a", at("10:10"))], None)
    output.hook().propagate_watermark(output.name, inputs)
    found = output.hook().get_partitions(output.name, at("08:00"), at("11:00"))
    assert [str(each.state) for each in found] == ["held", "ready", "open"]


def test_a_release_by_hand_does_not_pass_the_rows_that_a_later_rollback_takes(table):
    table.set(event_time_column="ts", window_commits=1).publish("10:05")
    kept = table.append("10:10")
    table.publish("10:20", "10:30", now="11:05")
    table.hook.release(table.name, at("10:00"), at("11:00"), reason="all rows are there")
    table.roll_back(kept)
    table.publish("11:30")
    assert not table.goes("10:00") and "a rollback removed 2 rows" in table.partition("10:00").reason
    table.hook.release(table.name, at("10:00"), at("11:00"), reason="those were test rows")
    assert not table.publish("12:30").held and table.goes("10:00")


def test_a_backfills_rows_are_counted_but_do_not_water_down_the_late_share(use):
    table = use("delta").set(event_time_column="ts", window_commits=1)
    for time in ("08:30", "09:10", "11:05"):
        table.publish(time)
    table.publish("09:20", now="11:10")
    before = run("report", table.name)[1][0]["late_share"]
    table.hook.begin_backfill(table.name, at("09:00"), at("11:00"))
    table.publish("09:30", "09:31", "10:30", now="11:15")
    table.hook.end_backfill(table.name, at("09:00"), at("11:00"))
    assert [(each.rows, each.late_rows) for each in map(table.partition, ("09:00", "10:00"))] == [
        (4, 1),
        (1, 0),
    ]
    assert run("report", table.name)[1][0]["late_share"] == before > 0
