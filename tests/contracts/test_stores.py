"""What every state store and summary store must do."""

from dataclasses import replace

import pytest

from airflow_watermark.model.commits import CommitKey, Kind, Position, Span, Summary
from airflow_watermark.model.log import Change, Conflict
from airflow_watermark.store.contract import CachedCommit, Listing, Memory, PartitionRecord, Update
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.ledger.memory import MemoryLedger
from tests.support.engine import table_of
from tests.support.iceberg import ORDERS

LEDGERS = ["memory", "sqlite", "postgresql"]
LISTING = Listing("uuid", "iceberg", "lake.'orders' é", "{}", "/lake", "table", 10, -(2**62), 30, "held")


def make_ledger(request):
    if request.param == "memory":
        return MemoryLedger()
    if request.param == "sqlite":
        return open_ledger(request.getfixturevalue("tmp_path") / "a b?#%.db")
    return open_ledger(request.getfixturevalue("postgres").create_database())


@pytest.fixture(params=LEDGERS)
def store(request):
    return make_ledger(request)


@pytest.fixture(params=["iceberg", *LEDGERS])
def load(request):
    """Loads a state store, and gives it with the snapshot that a change must name."""
    if request.param != "iceberg":
        ledger = make_ledger(request)
        return lambda: (ledger.home("uuid"), None)
    lake = request.getfixturevalue("lake")
    lake.catalog.create_table(ORDERS, lake.create("lake.like").schema())
    snapshot = lake.append("10:10")
    table = table_of(lake.catalog, ORDERS)
    return lambda: (table.load().own_store(), snapshot)


def test_of_two_changes_from_one_state_the_second_fails(load):
    for round_ in "12":
        (first, at), (second, _) = load(), load()
        first.commit(Change(snapshot_id=at, properties={"k": round_}), "a" + round_)
        with pytest.raises(Conflict):
            second.commit(Change(snapshot_id=at, properties={"k": "lost", "more": "lost"}), "b" + round_)
        stored, _ = load()
        assert stored.properties == {"k": round_}


def test_a_change_sets_and_drops_properties_and_keeps_the_rest(load):
    store, at = load()
    store.commit(Change(snapshot_id=at, properties={"a": "1", "b": "'; é\n", "c": "3"}), "one")
    load()[0].commit(Change(snapshot_id=at, properties={"c": "4"}, drop_properties=["a", "c"]), "two")
    assert load()[0].properties == {"b": "'; é\n", "c": "4"}


def test_a_change_from_before_the_state_left_fails(load):
    store, at = load()
    store.commit(Change(snapshot_id=at, properties={"a": "1"}), "one")
    stale, _ = load()
    load()[0].commit(Change(snapshot_id=at, drop_properties=["a"], leave=True), "two")
    assert load()[0].properties == {}
    load()[0].commit(Change(snapshot_id=at, properties={"a": "2"}), "three")
    with pytest.raises(Conflict):
        stale.commit(Change(snapshot_id=at, properties={"a": "3"}), "four")


def commit(number):
    summary = Summary((Span("é", 1, 2, 3, False),), ("b",), Span(None, 0, 0, 1), None, ((None, "bad"),), ())
    return CachedCommit(
        CommitKey(Position(number, 5), -number, "m"), 1 - number, Kind.UPSERT, 0, "r", summary
    )


def save(store, identity="uuid", **update):
    memory = replace(store.memory(identity), listing=LISTING._replace(identity=identity))
    return store.save(Update(memory=memory, now=0, **update))


def test_an_unknown_table_has_no_memory(store):
    for _ in "before", "after it is made":
        assert store.memory("other") == Memory()
        assert store.commits("other", 0, 9) == store.partitions("other", 0, 9) == []
        assert store.documents("auto", ["other"]) == store.home("other").properties == {}
        save(store)


def test_what_is_saved_comes_back(store):
    records = [PartitionRecord(start=n, end=n + 1, rows=2**40, exact=False, goal=0.999) for n in range(4)]
    save(store, commits=[commit(2), commit(1)], partitions=records, documents={"a": b"\0", "b": b"1"})
    changed = records[1]._replace(late_rows=1, released_at=7)
    save(
        store,
        commits=[commit(3), commit(2)],
        partitions=[changed],
        drop_partitions_from=3,
        documents={"b": None},
    )
    assert store.commits("uuid", 0, 2) + store.commits("uuid", 2, 2) == [commit(3), commit(2), commit(1)]
    assert store.partitions("uuid", 1, 9) == store.partitions_at("uuid", [1, 2, 3]) == [changed, records[2]]
    assert (store.documents("a", ["uuid", "x"]), store.documents("b", ["uuid"])) == ({"uuid": b"\0"}, {})
    assert store.listings() == [store.memory("uuid").listing] == [LISTING]


def test_a_save_from_an_old_version_changes_nothing(store):
    for version in 0, 1:
        stale = replace(store.memory("uuid"), listing=LISTING)
        assert stale.version == version
        assert save(store)
        assert not store.save(Update(memory=stale, now=0, commits=[commit(1)], documents={"a": b""}))
    assert (store.commits("uuid", 0, 9), store.documents("a", ["uuid"])) == ([], {})


def test_a_table_that_took_anothers_name_is_the_one_listed(store):
    save(store, "old")
    save(store, "new")
    assert [listing.identity for listing in store.listings()] == ["new"]
