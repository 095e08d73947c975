"""A writer's consumer group runs ahead of its table. `tests/engines` has the real writers."""

from tests.kafka.test_offset_columns import watermark
from tests.support.kafka import Topic


def checkpoint(number):
    return {"flink.max-committed-checkpoint-id": str(number)}


def test_flinks_offsets_count_after_a_later_checkpoints_commit(fed, topic, cluster):
    table = fed(kafka_group="flink")
    table.write([], "09:00", notes=checkpoint(1))
    rows = topic.send("09:10", "09:50")
    cluster.commit("flink", {(topic.name, 0): 2})
    result = table.publish(now="10:00")
    assert result.watermark is None and "not yet known to be in the table" in result.reason

    table.write(rows, notes=checkpoint(2))
    table.write([{**rows[0], "off": None}])  # Another job's.
    assert table.publish().watermark is None
    table.write([], notes=checkpoint(3))
    assert watermark(table.publish()) == "10:00"
    assert watermark(table.publish(now="14:00")) == "14:00"


def test_connects_offsets_count_once_its_coordinator_has_passed_them(fed, topic, cluster):
    control, table = Topic(cluster), fed(kafka_group="connect-sink")
    notes = {f"kafka.connect.offsets.{control.name}.connect-sink": "{}"}

    def task_commits(offset):
        cluster.commit("connect-sink", {(topic.name, 0): offset})
        return control.send("00:00", in_transaction=True)[0]["off"] + 1

    def coordinator_commits(offset):
        cluster.commit("connect-sink-coord", {(control.name, 0): offset})

    table.write(topic.send("09:10"), "09:15", notes=notes)
    task_commits(1)
    table.publish(now="09:30")
    coordinator_commits(control.send("00:00")[0]["off"] + 1)
    assert watermark(table.publish()) == "09:00"

    rows = topic.send("09:50", in_transaction=True)
    task_commits(2)
    for now in ("10:00", "10:30", "11:00"):
        table.write([{**rows[0], "off": None}])
        assert watermark(table.publish(now=now)) == "09:00"
    table.write(rows, notes=notes)
    coordinator_commits(control.send("00:00")[0]["off"] + 1)
    assert watermark(table.publish()) == "11:00"


def test_any_other_writers_offsets_count_after_two_of_its_commits(fed, topic, cluster):
    table = fed("delta", kafka_group="other")
    table.write(topic.send("09:10"), "09:15")
    cluster.commit("other", {(topic.name, 0): 1})
    assert table.publish(now="10:00").watermark is None
    table.write(topic.send("10:05"), "10:06")
    assert table.publish().watermark is None
    table.write(topic.send("10:10"), "10:11")
    assert watermark(table.publish()) == "10:00"


def test_on_paimon_the_empty_commits_of_the_writer_count_and_no_other_jobs_do(fed, topic, cluster):
    table = fed("paimon", kafka_group="keyed")
    table.write(topic.send("09:10"), "09:15")
    cluster.commit("keyed", {(topic.name, 0): 1})
    table.publish(now="10:00")
    for job in ({"commitUser": "compaction"}, {"commitUser": "compaction"}, {}):
        table.write([], **job)
    assert table.publish().watermark is None
    table.write([])
    assert watermark(table.publish()) == "10:00"
