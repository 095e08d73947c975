import json
import os
import shutil
import uuid
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import CommitProperties

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, TableNotFoundError
from airflow_watermark.formats.delta.adapter import DeltaCatalog
from airflow_watermark.model.commits import Anchor, Kind
from airflow_watermark.model.tables import DeltaLakeTable
from tests.support.lake import at, rows

VECTOR = {"storageType": "u", "pathOrInlineDv": "ab", "sizeInBytes": 34, "cardinality": 1}


def kinds(log):
    return [log.kind(entry, None) for entry in log.entries()][::-1]


def ids(log):
    return [entry.id for entry in log.entries()]


def anchor(log):
    return Anchor(log.head.id, log.head.position, None, log.identity)


def test_what_each_operation_counts_as(delta, load):
    delta.create()
    delta.append("10:00", "10:01")
    delta.merge(rows("10:02", "10:03", "10:04").slice(2))
    delta.open().optimize.compact()
    delta.merge(rows("10:05"))
    delta.open().update({"shard": "'b'"}, predicate="id = 1")
    delta.open().delete("id = 1")
    delta.append("11:00", mode="overwrite")
    delta.open().alter.set_table_description("orders")
    delta.open().delete()
    assert kinds(load()) == [
        *(Kind.NONE, Kind.APPEND, Kind.APPEND, Kind.NONE),
        *(Kind.REWRITE, Kind.REWRITE, Kind.REWRITE, Kind.REWRITE, Kind.NONE, Kind.DELETE),
    ]


def test_a_deletion_vector_adds_no_rows(delta, load):
    delta.append("10:00", "10:01")
    old = delta.action(0, "add")
    again = [{"remove": {"path": old["path"], "dataChange": True}}, {"add": old | {"deletionVector": VECTOR}}]
    delta.commit(*again, operation="DELETE")
    delta.commit(*again, {"add": old | {"path": "new.parquet"}}, operation="MERGE")
    delta.commit({"add": old | {"path": "other.parquet", "deletionVector": VECTOR}})
    log = load()
    assert kinds(log) == [Kind.APPEND, Kind.DELETE, Kind.REWRITE, Kind.REWRITE]
    _, merge, delete, _ = log.entries()
    assert [file.path for file in log.files(merge, [])] == [f"{delta.path}/new.parquet"]
    assert not list(log.files(delete, []))


def test_a_restore_undoes_the_commits_after_its_version(delta, load):
    anchors = []
    for time in ("10:00", "11:00", "12:00"):
        delta.append(time)
        anchors.append(anchor(load()))
    delta.open().restore(1)
    delta.append("13:00")
    log = load()
    assert ids(log) == [4, 3, 1, 0]
    assert kinds(log) == [Kind.APPEND, Kind.APPEND, Kind.NONE, Kind.APPEND]
    assert [log.descends_from(a.snapshot_id, a) for a in anchors] == [True, True, False]
    delta.clean_up(before=3)
    assert [load().descends_from(a.snapshot_id, a) for a in anchors] == [None, True, False]


@pytest.mark.parametrize(
    "info",
    [
        {"operation": "CREATE OR REPLACE TABLE AS SELECT"},
        {"operation": "REPLACE TABLE"},
        {"operation": "REPLACE TABLE", "operationParameters": {"isDynamicPartitionOverwrite": True}},
        {"operation": "CLONE"},
    ],
)
def test_a_commit_that_starts_the_table_over(delta, load, info):
    delta.append("10:00")
    before = anchor(load())
    delta.commit(**info)
    assert load().retention() == (load().head, False, True)
    delta.append("11:00")
    delta.clean_up(before=0)
    assert (ids(load()), load().descends_from(0, before)) == ([2, 1], False)


def test_the_live_files_of_a_table_that_was_loaded_before_come_from_its_checkpoint(delta):
    load = partial(DeltaCatalog().load, DeltaLakeTable(delta.path))
    delta.append("10:00")
    delta.append("11:00")
    delta.clean_up(before=1)
    delta.append("12:00")
    load()
    delta.append("13:00")
    log, unread = load(), load()
    assert len(list(log.live_files([]))) == 4
    delta.append("14:00")
    delta.open().create_checkpoint()
    assert len(list(unread.live_files([]))) == 4


def test_a_table_that_is_made_again_is_another(delta, load):
    delta.append("10:00")
    first = load()
    shutil.rmtree(delta.path)
    with pytest.raises(TableNotFoundError, match="holds _delta_log"):
        load()
    delta.append("10:00")
    second = load()
    assert second.identity == delta.open().metadata().id != first.identity
    assert second.descends_from(0, anchor(first)) is False
    delta.create(mode="overwrite")
    assert (ids(load()), load().descends_from(0, anchor(second))) == ([1], False)


def test_a_version_that_is_given_out_again_is_another_commit(delta, load):
    delta.append("10:00")
    delta.append("11:00", committed="11:05")
    lost = anchor(load())
    delta.file(1).unlink()
    assert load().descends_from(1, lost) is False
    delta.append("10:30", committed="11:10")
    assert load().descends_from(1, lost) is False


def test_commit_times_and_notes(delta, load):
    delta.append("10:00", committed="10:05", commit_properties=CommitProperties({"job": "etl"}))
    assert (load().head.committed_at, load().head.notes) == (at("10:05").timestamp() * 1000, {"job": "etl"})
    delta.commit(inCommitTimestamp=1_900_000_000_000)
    assert load().head.committed_at == 1_900_000_000_000
    delta.file(2).write_text('{"txn": {"appId": "a", "version": 1}}')
    os.utime(delta.file(2), (2e9, 2e9))
    assert load().head.committed_at == 2e12


def in_parts(delta, classic):
    table = pq.read_table(classic)
    for part, piece in enumerate([table.slice(0, 1), table.slice(1)], 1):
        pq.write_table(piece, delta.file(2, f"checkpoint.{part:010}.{2:010}.parquet"))


def by_uuid(delta, classic):
    shutil.copy(classic, delta.file(2, f"checkpoint.{uuid.uuid4()}.parquet"))


def as_json(delta, classic):
    found = pq.read_table(classic, columns=["metaData", "protocol"]).to_pylist(maps_as_pydicts="strict")
    lines = [{"checkpointMetadata": {"version": 2}}, {"sidecar": {"path": "unread.parquet"}}, *found]
    delta.file(2, f"checkpoint.{uuid.uuid4()}.json").write_text("\n".join(map(json.dumps, lines)))


@pytest.mark.parametrize("rewrite", [None, in_parts, by_uuid, as_json])
def test_checkpoints_and_clean_up(delta, load, rewrite):
    delta.append("10:00", configuration={"delta.appendOnly": "true"})
    first = load()
    delta.append("11:00")
    second = load()
    delta.append("12:00")
    delta.clean_up(before=2)
    delta.append("13:00")
    if rewrite:
        rewrite(delta, classic := delta.file(2, "checkpoint.parquet"))
        classic.unlink()
    delta.file(3, f"checkpoint.{1:010}.{2:010}.parquet").write_text("the other part is still to come")
    delta.file(2, f"{9:020}.compacted.json").write_text("not needed")
    for hint in ('{"version": 2}', '{"version": 3}', '{"version": 70}', "{"):
        (delta.log / "_last_checkpoint").write_text(hint)
        log = load()
        assert (log.identity, log.properties, ids(log)) == (first.identity, first.properties, [3, 2])
    assert (log.retention().oldest.id, *log.retention()[1:]) == (2, True, False)
    assert [log.can_read(version) for version in range(5)] == [False, False, True, True, False]
    assert (log.descends_from(0, anchor(first)), log.descends_from(1, anchor(second))) == (None, True)


def test_a_checkpoint_alone_is_a_table(delta, load):
    delta.append("10:00")
    before = load()
    delta.clean_up(before=0)
    delta.file(0).unlink()
    log = load()
    assert (log.identity, kinds(log), log.retention().truncated) == (before.identity, [Kind.NONE], True)
    assert log.descends_from(0, anchor(before)) is True


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-20],
        lambda data: b'{"commitInfo": {"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}",
        lambda data: b"\xff" + data,
        lambda data: data.replace(b'"path"', b'"name"'),
        lambda data: b"[]",
        None,
    ],
)
@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_damaged_commit_is_named(delta, load, damage, checkpoint):
    for time in ("10:00", "11:00", "12:00"):
        delta.append(time)
    if checkpoint:
        delta.clean_up(before=0)
    file = delta.file(1)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    with pytest.raises(MalformedStateError, match=f"{file} is (damaged|missing)"):
        ids(load())


def test_a_damaged_checkpoint_is_named(delta, load):
    delta.append("10:00")
    delta.append("11:00")
    delta.clean_up(before=1)
    file = delta.file(1, "checkpoint.parquet")
    data = file.read_bytes()
    footer = int.from_bytes(data[-8:-4], "little") + 8
    for content in (b"", data[:-9], bytes(len(data) - footer) + data[-footer:]):
        file.write_bytes(content)
        with pytest.raises(MalformedStateError, match=f"{file} is damaged"):
            load()
    pq.write_table(pa.table({"other": [1]}), file)
    with pytest.raises(MalformedStateError, match=f"{file} is damaged"):
        load()


def test_a_reader_feature_that_we_lack_is_named(delta, load):
    delta.append("10:00")
    known = ["deletionVectors", "typeWidening-preview", "variantType"]
    delta.commit({"protocol": {"minReaderVersion": 3, "readerFeatures": known}})
    assert load().head.id == 1
    delta.commit({"protocol": {"minReaderVersion": 3, "readerFeatures": [*known, "catalogManaged"]}})
    with pytest.raises(ConfigurationError, match="supports catalogManaged, and"):
        load()
    delta.commit({"protocol": {"minReaderVersion": 4}})
    with pytest.raises(ConfigurationError, match="minReaderVersion=4"):
        load()


def test_a_table_that_has_no_schema_yet(delta, load):
    delta.create()
    delta.commit({"metaData": {"id": "made-by-a-pipeline"}})
    assert not load().fields()
