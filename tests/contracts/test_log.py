"""What the engine may count on from every format's `Log` and `Catalog`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_watermark.exceptions import TableNotFoundError, UnavailableError
from airflow_watermark.model.commits import Anchor, Kind
from airflow_watermark.model.log import FieldType
from airflow_watermark.model.times import scale_to_millis
from tests.support.formats import LOGS
from tests.support.lake import at
from tests.support.paimon import ms

#: Also in memory, for a test that only appends.
every_log = pytest.mark.parametrize("any_table", LOGS, indirect=True)


def changes(log):
    """Newest first. A format may have commits of its own that change no rows."""
    return [(entry.id, kind) for entry in log.entries() if (kind := log.kind(entry, None)) is not Kind.NONE]


def anchored(table, time):
    table.append(time, committed=time)
    log = table.load()
    return Anchor(log.head.id, log.head.position, log.total_rows(), log.identity, log.head.key.mark)


def descends(table, anchor):
    return table.load().descends_from(anchor.snapshot_id, anchor)


@every_log
def test_a_new_table_has_columns_and_no_changes(any_table):
    log = any_table.load()
    assert changes(log) == []
    assert (log.head is None) == (log.retention() is None)
    types = [(field.name, field.type) for field in log.fields()]
    assert types == [("id", FieldType.INTEGER), ("ts", FieldType.INSTANT), ("shard", FieldType.TEXT)]
    assert log.ids_once_named("TS", None)[0] == log.fields()[1].id


def test_commits_come_newest_first_with_their_kinds(any_table):
    first, second = (any_table.append(time, committed=time) for time in ("10:00", "10:10"))
    any_table.compact(committed="10:20")
    rewrite = any_table.overwrite("10:30", committed="10:30")
    log = any_table.load()
    entries = list(log.entries())
    assert changes(log) == [(rewrite, Kind.REWRITE), (second, Kind.APPEND), (first, Kind.APPEND)]
    assert entries[0] == log.head and entries == sorted(entries, key=lambda e: e.position, reverse=True)
    assert [entry.parent for entry in entries] == [*(entry.id for entry in entries[1:]), None]
    assert [entry.committed_at // 60_000 for entry in entries[:2]] == [
        ms(time) // 60_000 for time in ("10:30", "10:20")
    ]
    assert log.retention() == (entries[-1], False, True)
    assert [file.rows for file in log.live_files([])] == [1]


@every_log
def test_a_commit_has_only_its_own_files(any_table):
    any_table.append("09:00")
    any_table.append("10:00", None, shard="b")
    any_table.append("12:00")
    log = any_table.load()
    _, time, shard = log.fields()
    [file] = log.files(list(log.entries())[1], [time, shard])
    [batch] = log.scan(file, [shard, time])
    assert [column.to_pylist() for column in batch] == [["b", "b"], [at("10:00"), None]]
    assert sorted(file.rows for file in log.live_files([time])) == [1, 1, 2]


def test_bounds_come_from_metadata(any_table):
    any_table.append("10:00", "10:59:59.999999", None, shard="b")
    log = any_table.load()
    _, time, shard = log.fields()
    [file] = log.files(log.head, [time, shard])
    low, high, nulls = file.bounds[time.id]
    assert (file.rows, nulls, file.bounds[shard.id]) == (3, 1, ("b", "b", 0))
    assert [scale_to_millis(bound, time.unit) for bound in (low, high)] == [ms("10:00"), ms("10:59:59.999")]


@every_log
def test_a_log_is_one_version_for_any_thread(any_table):
    made = [any_table.append("10:00") for _ in range(3)]
    log = any_table.load()
    any_table.append("11:00")
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(changes, [log] * 4))
    assert seen == [[(commit, Kind.APPEND) for commit in reversed(made)]] * 4


def test_a_rollback_undoes_commits_also_when_their_ids_come_again(any_table):
    kept, lost = anchored(any_table, "10:00"), anchored(any_table, "11:00")
    assert (descends(any_table, kept), descends(any_table, lost)) == (True, True)
    any_table.roll_back(kept.snapshot_id)
    assert (descends(any_table, kept), descends(any_table, lost)) == (True, False)
    later = anchored(any_table, "12:00")
    assert [descends(any_table, anchor) for anchor in (kept, lost, later)] == [True, False, True]
    assert [commit for commit, _ in changes(any_table.load())] == [later.snapshot_id, kept.snapshot_id]


def test_expiry_is_no_rollback(any_table):
    anchors = [anchored(any_table, time) for time in ("10:00", "11:00", "12:00", "13:00")]
    any_table.expire(keep=2)
    log, ids = any_table.load(), [anchor.snapshot_id for anchor in anchors]
    assert [entry.id for entry in log.entries()] == [ids[3], ids[2]]
    assert (log.retention().oldest.id, *log.retention()[1:]) == (ids[2], True, False)
    assert [log.can_read(commit) for commit in ids] == [False, False, True, True]
    assert False not in [descends(any_table, anchor) for anchor in anchors]


def test_a_poll_follows_commits_and_a_table_that_is_made_again(any_table):
    old = anchored(any_table, "10:00")
    poll = any_table.catalog.watch(any_table.ref)
    assert poll() is poll() and poll().identity == old.table_uuid
    any_table.drop()
    any_table.create()
    any_table.append("10:00", committed="10:01")
    assert poll().identity != old.table_uuid
    assert poll().descends_from(old.snapshot_id, old) is False
    assert any_table.append("11:00") == poll().head.id
    any_table.drop()
    with pytest.raises(TableNotFoundError), any_table.catalog.faults(any_table.ref.table):
        poll()


def test_a_catalog_lists_its_tables_and_names_them_in_faults(any_table):
    name = any_table.ref.table
    assert any_table.catalog.list_tables(any_table.namespace) == [name]
    with pytest.raises(UnavailableError, match=f"^{name}: "), any_table.catalog.faults(name):
        raise ConnectionResetError
