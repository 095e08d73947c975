"""The ledger under races and kills, and its schema."""

import multiprocessing
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import CommitKey, Kind, Position
from airflow_watermark.model.log import Change
from airflow_watermark.model.times import DAY, HOUR
from airflow_watermark.store.contract import KEEP_COMMITS, CachedCommit, Listing, PartitionRecord, Update
from airflow_watermark.store.ledger import migrations, schema
from airflow_watermark.store.ledger.location import open_ledger

LISTING = Listing("uuid", "iceberg", "lake.orders", "{}", "/lake", "ledger", None, None, None, "held")


def save(ledger, now=0, **update):
    return ledger.save(Update(memory=replace(ledger.memory("uuid"), listing=LISTING), now=now, **update))


def remembered(number, seen_at=0):
    return CachedCommit(CommitKey(Position(number, 0), number), None, Kind.APPEND, seen_at)


def test_the_revisions_make_the_schema_that_the_code_uses(ledger):
    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(lambda _: save(ledger), range(4))))
    assert migrations.revisions()[0] == schema.REVISION
    with ledger.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
    assert len(ledger.id()) == 32


def test_old_commits_and_partitions_are_dropped(ledger):
    now = 1000 * DAY
    commits = [remembered(n, now if n == 3 else 0) for n in range(KEEP_COMMITS + 10)]
    records = [PartitionRecord(start=now - days * DAY, end=now - days * DAY + HOUR) for days in (401, 399)]
    save(ledger, now, commits=commits, partitions=records)
    assert ledger.commits("uuid", 0, 2 * KEEP_COMMITS) == [*commits[:9:-1], commits[3]]
    assert ledger.partitions("uuid", 0, now) == records[1:]


@pytest.mark.parametrize("address", ["mysql://user:hunter22@db/x", "sqlite://", "://hunter22"])
def test_an_address_that_is_no_ledger_is_refused_without_its_password(address):
    with pytest.raises(ConfigurationError, match="postgresql://user:password@host") as raised:
        open_ledger(address)
    assert "hunter22" not in str(raised.value)


def write_for_ever(url, started):
    ledger = open_ledger(url)
    for number in count(ledger.memory("uuid").version + 1):
        records = [PartitionRecord(start=n, end=n + 1, rows=number) for n in range(300)]
        save(ledger, commits=[remembered(number)], partitions=records, documents={"d": str(number).encode()})
        values = {key: str(number) * 9999 for key in "ab"}
        ledger.home("uuid").commit(Change(snapshot_id=None, properties=values), str(number))
        started.set()


def test_a_killed_publisher_leaves_all_or_nothing(ledger_url, ledger):
    context, chance = multiprocessing.get_context("forkserver"), random.Random(1)
    context.set_forkserver_preload(["airflow_watermark.store.ledger.sql", __name__])
    for _ in range(6):
        writer = context.Process(target=write_for_ever, args=(ledger_url, started := context.Event()))
        writer.start()
        assert started.wait(60)
        time.sleep(chance.uniform(0, 0.1))
        writer.kill()
        writer.join()
        with ledger.database.writing() as connection:  # Waits out a commit that the server still has.
            connection.execute(schema.tables.update().values(replaced=False))
        version = ledger.memory("uuid").version
        assert {record.rows for record in ledger.partitions("uuid", 0, 999)} == {version}
        assert ledger.commits("uuid", 0, 1) == [remembered(version)]
        assert ledger.documents("d", ["uuid"]) == {"uuid": str(version).encode()}
        assert len(set(ledger.home("uuid").properties.values())) == 1
