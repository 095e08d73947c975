import re
from datetime import datetime
from pathlib import Path

import pytest
import sqlalchemy

from airflow_watermark.publish.counter import PartitionCounter
from tests.support.lake import at, clock

QUERIES = re.findall(
    r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs/monitoring.md").read_text(), re.S
)
CURRENT = "SELECT watermark, snapshot_id, published_at FROM watermark_current"
FINAL = "SELECT partition_end FROM watermark_partitions WHERE is_final ORDER BY 1"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, monkeypatch):
    monkeypatch.setenv("PGTZ", "UTC")
    return request.getfixturevalue("postgres").create_database() if request.param == "postgres" else None


def ask(table, query):
    engine = sqlalchemy.create_engine(table.url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        rows = connection.exec_driver_sql(query).all()
    if engine.name == "sqlite":
        return [tuple(at(v) if re.match(r"\d{4}-\d\d-\d\d ", str(v)) else v for v in row) for row in rows]
    return [tuple(row) for row in rows]


@pytest.mark.parametrize("store", ["table", "ledger"])
def test_the_documented_queries_and_a_rollback(published, url, store):
    table = published(url=url, store=store)
    first = table.publish("09:30", "09:10", "09:20").watermark.snapshot_id
    assert ask(table, QUERIES[0]) == []
    second = table.publish("10:15", "10:10").watermark.snapshot_id
    table.publish("10:20", "09:40")
    assert ask(table, QUERIES[0]) == [("lake.orders", at("10:00"))]
    assert ask(table, QUERIES[1]) == [(at("09:00"), 3, 1)]
    assert ask(table, CURRENT) == [(at("10:00"), second, at("10:15"))]
    assert isinstance(ask(table, "SELECT max(released_at) FROM watermark_partitions")[0][0], datetime)

    table.written.roll_back(first)
    table.publish("10:25")
    assert (ask(table, CURRENT), ask(table, FINAL)) == ([(None, None, None)], [])
    table.reset("10:30", at("09:00"))
    assert ask(table, CURRENT) == [(at("09:00"), first, at("10:30"))]


@pytest.mark.parametrize("kind", ["iceberg", "paimon", "delta"])
def test_a_table_that_was_made_again_shows_only_as_the_new_one(published, url, kind):
    table = published(kind, url=url)
    table.publish("10:15", "10:10")
    table.written.drop()
    with clock("10:20"):
        table.written.create()
    table.publish("10:25", "07:10")
    assert ([row[0] for row in ask(table, CURRENT)], ask(table, FINAL)) == ([at("07:00")], [(at("07:00"),)])


def test_a_reset_in_the_ledger_shows_although_its_process_died_before_the_counts(published, url, monkeypatch):
    table = published(url=url, store="ledger")
    table.publish("09:15", "09:10")
    table.publish("10:15", "10:10")

    def die(*arguments):
        raise SystemExit

    monkeypatch.setattr(PartitionCounter, "save", die)
    for to, final in ((at("09:00"), [(at("09:00"),)]), (None, [])):
        with pytest.raises(SystemExit):
            table.reset("10:20", to)
        assert (ask(table, CURRENT)[0][0], ask(table, FINAL)) == (to, final)


def test_odd_text_in_a_setting_does_not_break_the_views(published, url):
    table = published(url=url, store="ledger", source_column="shard", retired_sources="a\0b,\\u0000'%")
    table.publish("10:15", "10:10")
    assert ask(table, CURRENT)[0][0] == at("10:00")
