from airflow_watermark.tables import IcebergTable
from tests.support.page import Site


def test_the_page_shows_each_partitions_lag_while_the_table_follows_kafka(fed, topic):
    table = fed()
    table.write(topic.send("09:10", "09:20") + topic.send("09:15", partition=1), "09:25")
    table.publish(now="09:30")
    topic.send("09:40", "09:50", "09:59", partition=1)
    table.publish(now="10:05")

    with Site() as site:
        site.reads(ref := IcebergTable(table.name))
        lag = site.detail(ref)["kafka"]
        assert [(each["partition"], each["backlog"]) for each in lag["partitions"][:2]] == [(1, 3), (0, 0)]
        assert lag["drained_through"][:16] == "2026-03-01T09:30"
        assert f">{topic.name}-1<" in site.html(ref)

        unset = [f"--unset=kafka-{name}" for name in ("topic", "partition-column", "offset-column")]
        assert table.command("init", "--policy=min", *unset)[0] == 0
        assert site.detail(ref)["kafka"] is None
