"""Tables that keep each row's Kafka partition and offset, against librdkafka's broker."""

import pytest

from airflow_watermark.cli.main import main
from airflow_watermark.model.status import State
from airflow_watermark.model.times import to_millis
from airflow_watermark.status.partitions import forecast_of
from tests.support.kafka import Topic
from tests.support.lake import at
from tests.support.writers import HOMES


def watermark(result):
    return result.watermark and result.watermark.time.strftime("%H:%M")


def started(table, topic):
    """Two partitions have rows, and 09:00 is published."""
    table.write(topic.send("09:10", "09:20") + topic.send("09:15", partition=1), "09:25")
    assert watermark(table.publish(now="09:30")) == "09:00"
    return table


@pytest.mark.parametrize("home", HOMES)
def test_an_hour_waits_for_what_kafka_had_at_its_end(fed, topic, home):
    table = started(fed(home), topic)
    stuck = topic.send("09:40", "09:50", "09:59", partition=1)
    table.write(topic.send("09:45", "10:01"), "10:02")
    assert watermark(table.publish(now="10:05")) == "09:00"
    table.write(topic.send("10:30", "11:10"), "11:11")
    held = table.publish(now="11:15")
    assert (watermark(held), held.state) == ("09:00", State.HELD)
    assert f"Kafka partition {topic.name}-1 has a backlog of 3 offsets since 2026-03-01 09:30" in held.reason
    assert not table.goes("09:00")

    # Later records do not hold the hours that were drained before them.
    topic.send("11:20", partition=1)
    table.write(stuck, "11:25")
    assert watermark(table.publish(now="12:05")) == "11:00"
    assert table.goes("10:00") and not table.goes("11:00")
    assert table.partition("10:00").basis == "kafka"


def test_a_quiet_night_is_released_by_the_first_publish_after_the_delay(fed, topic):
    table = fed(delay="10min")
    table.write(topic.send("09:10", in_transaction=True), "09:15")
    for now, expected in [("09:20", "09:00"), ("10:09", "09:00"), ("10:10", "10:00"), ("15:10", "15:00")]:
        result = table.publish(now=now)
        assert (watermark(result), result.state) == (expected, State.ADVANCING)


def test_markers_and_tombstones_are_no_lost_rows(fed, topic):
    table = started(fed(), topic)
    rows = topic.send("09:40", in_transaction=True) + topic.send("09:41", in_transaction=True)
    topic.send("09:42", value=None)
    table.write(rows + topic.send("09:43"), "09:45")
    topic.send("09:50", "09:51", "09:52", value=None)
    table.publish(now="09:55")
    result = table.publish(now="10:00")
    assert (watermark(result), result.held) == ("10:00", [])


@pytest.mark.parametrize("home", HOMES)
def test_skipped_offsets_hold_their_hours_until_they_are_loaded(fed, topic, home):
    table = started(fed(home), topic)
    skipped = topic.send("09:40", "10:20")
    table.publish(now="10:30")
    table.write(topic.send("11:10"), "11:15")
    assert watermark(table.publish(now="12:00")) == "12:00"
    assert [table.goes(hour) for hour in ("09:00", "10:00", "11:00")] == [False, False, True]
    assert (
        f"lacks 2 offsets of Kafka partition {topic.name}-0, from offset 2" in table.partition("09:00").reason
    )

    table.write(skipped[:1])
    assert table.publish().held
    table.write(skipped[1:])
    assert not table.publish().held
    assert table.goes("09:00") and table.goes("10:00")


def test_a_record_dropped_within_one_commit_is_found_and_can_be_released_by_hand(fed, topic):
    table = started(fed(), topic)
    table.write(topic.send("09:40", "09:41", "09:42")[::2], "09:45")
    table.publish(now="09:50")
    table.publish(now="10:00")
    assert not table.goes("09:00")
    table.command("release", "--start", at("09:00"), "--end", at("10:00"), "--reason", "bad record", "--yes")
    assert not table.publish(now="11:00").held
    assert table.goes("09:00") and table.goes("10:00")


def test_a_skip_stays_held_when_the_kafka_settings_are_removed(fed, topic):
    table = started(fed(), topic)
    table.write(topic.send("09:40", "09:41")[1:], "09:45")
    table.publish(now="09:50")
    table.command("init", "--unset", "kafka-topic", "--policy", "min", "--window-commits", "1")
    table.write(topic.send("11:10"), "11:15")
    assert watermark(table.publish()) == "11:00"
    assert not table.goes("09:00")


@pytest.mark.parametrize("home", ["iceberg", "paimon", "delta"])
def test_commits_that_expired_unseen_are_made_up_for_by_the_files(fed, topic, home):
    table = fed(home)
    table.write(topic.send("07:10", partition=2), "07:15")
    table.write(topic.send("09:10"), "09:15")
    table.writer.expire()
    assert watermark(table.publish(now="09:30")) == "09:00"
    for minute in (40, 45, 50):
        table.write(topic.send(f"09:{minute}"), f"09:{minute + 1}")
    table.writer.expire()
    result = table.publish(now="10:00")
    assert (watermark(result), result.held) == ("10:00", [])


def test_files_from_an_earlier_topic_drain_nothing(fed, topic, cluster):
    table, new = fed("paimon"), Topic(cluster)
    table.write(topic.send(*["09:15"] * 5, partition=1), "09:25")
    table.publish(now="09:30")
    stuck = new.send("09:40", "09:41", partition=1)
    table.write(new.send("09:45"), "09:46")
    table.write(new.send("09:47"), "09:48")
    table.writer.expire()
    result = table.set(kafka_topic=new.name).publish(now="10:05")
    assert watermark(result) == "09:00" and f"{new.name}-1 has a backlog of 2" in result.reason
    table.write(stuck)
    result = table.publish()
    assert (watermark(result), result.held) == ("10:00", [])


def test_rows_that_a_rollback_removed_are_in_the_backlog_again(fed, topic):
    table = fed()
    first = table.write(topic.send("09:10"), "09:15")
    table.publish(now="09:30")
    table.write(topic.send("09:40", "09:45"), "09:50")
    table.publish(now="09:55")
    table.roll_back(first)
    result = table.publish(now="10:30")
    assert (watermark(result), result.kafka.partitions[0].backlog) == ("09:00", 2)


def test_several_topics_are_told_apart_by_their_column(fed, topic, cluster):
    other = Topic(cluster)
    table = started(fed(kafka_topic=f"{topic.name}, {other.name}", kafka_topic_column="topic"), topic)
    late = other.send("09:50")
    assert f"{other.name}-0 has a backlog of 1 offset" in table.publish(now="10:00").reason
    table.write(late)
    assert watermark(table.publish()) == "10:00"


def test_kafka_also_guards_a_hand_tuned_policy(fed, topic):
    table = fed(policy="min", window_commits=1)
    table.write(topic.send("09:10"), "09:15")
    table.publish(now="09:30")
    stuck = topic.send("09:50", partition=3)
    table.write(topic.send("10:10"), "10:15")
    assert watermark(table.publish(now="10:20")) == "09:00"
    table.write(stuck)
    table.write(topic.send("10:25"), "10:30")
    assert watermark(table.publish()) == "10:00"
    assert table.partition("09:00").basis == "estimate"


def test_auto_holds_for_a_backlog_and_for_a_broker_that_is_down(fed, topic, monkeypatch):
    table = fed(policy=None, valid_from="off")
    for hour in range(6, 10):
        table.write(topic.send(*(f"0{hour}:{minute}" for minute in range(10, 60, 5))), f"0{hour}:56")
        table.publish()
    stuck = topic.send("09:57", partition=3)
    for hour in (10, 11, 12):
        table.write(topic.send(*(f"{hour}:{minute}" for minute in range(10, 60, 5))), f"{hour}:56")
        result = table.publish()
    assert result.state is State.HELD and f"{topic.name}-3 has a backlog of 1 offset" in result.reason
    assert not table.goes("09:00") and result.outlook.partitions[-1].ready_at is None
    assert all(goal.bound is None or goal.bound <= to_millis(at("09:00")) for goal in result.outlook.goals)

    table.write(stuck)
    with monkeypatch.context() as patch:
        patch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", '{"conn_type": "kafka"}')
        assert "bootstrap.servers" in table.publish().reason and not table.goes("09:00")
    table.publish()
    assert table.goes("09:00")


def test_explain_shows_each_partition_as_the_last_publish_found_it(fed, topic, monkeypatch, capsys):
    table = started(fed(), topic)
    rows = topic.send(*["09:40"] * 30)
    for now, some in (("10:00", rows[:1]), ("10:15", rows[1:11])):
        table.write(some)
        result = table.publish(now=now)
    assert "backlog of 19 offsets" in result.reason
    assert "next partition is drained at about 2026-03-01 10:44" in result.reason
    status = table.hook._session.status(table.hook._ref(table.name))
    assert str(forecast_of(status, to_millis(at("10:00")))) == "ready at about 2026-03-01 10:44 UTC"

    monkeypatch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", '{"conn_type": "kafka"}')
    lag = table.command("explain")[1]["kafka"]
    assert lag["fault"] is None and [each["backlog"] for each in lag["partitions"]] == [19, 0, 0, 0]
    assert lag["partitions"][0]["clears_at"].startswith("2026-03-01T10:43")
    main(["explain", table.name])
    assert f"{topic.name}-0" in capsys.readouterr().out.partition("Backlog")[2]
