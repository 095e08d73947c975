"""Tables whose rows are committed before they can be read."""

import random
import shutil

import pytest

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.formats.paimon.adapter import open_metastore
from airflow_watermark.formats.paimon.reader import PaimonReader
from airflow_watermark.formats.paimon.table import MAX_WALK
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import PaimonTable
from airflow_watermark.model.times import to_millis
from tests.support.lake import at, clock
from tests.support.paimon import ms

VECTORS = {"deletion-vectors.enabled": "true"}
TAGGED = VECTORS | {"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"}


def append(paimon, time, name, bucket=0, **fields):
    return paimon.commit_files(ms(time) - 1, add=[(name, 0, bucket)], **fields)


def compact(paimon, time, *names, bucket=0, to=5):
    add, remove = [(name, to, 0) for name in names], [(name, 0, bucket) for name in names]
    return paimon.commit_files(ms(time) - 1, add=add, remove=remove, kind="COMPACT")


def watermark(reader):
    found = reader.read().watermark
    return found and (found.time, found.snapshot_id)


@pytest.fixture
def vectors(paimon):
    """Readable up to 10:00, in snapshot 2."""
    paimon.create(options=TAGGED, primary_keys=["id"])
    append(paimon, "10:00", "a")
    compact(paimon, "10:00", "a")
    return paimon


@pytest.mark.parametrize(
    ("options", "bucket"),
    [
        (VECTORS, 0),
        ({"merge-engine": "First-Row"}, 0),
        ({"bucket": "-2", "postpone.merge-on-read": "true"}, -2),
    ],
)
def test_holds_until_compaction(paimon, options, bucket):
    paimon.create(options=options, primary_keys=["id"])
    reader = paimon.reader()
    append(paimon, "10:00", "a", bucket)
    assert watermark(reader) is None
    assert "compaction" in reader.read().reason
    compact(paimon, "10:00", "a", bucket=bucket)
    assert watermark(reader) == (at("10:00"), 2)
    append(paimon, "11:00", "b", bucket)
    assert watermark(reader) == (at("10:00"), 3)
    compact(paimon, "11:00", "b", bucket=bucket)
    assert watermark(reader) == (at("11:00"), 4)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({}, ["id"]),
        ({"changelog-producer": "lookup"}, ["id"]),
        ({"force-lookup": "true"}, ["id"]),
        (VECTORS | {"deletion-vectors.merge-on-read": "true"}, ["id"]),
        (VECTORS, []),
    ],
)
def test_tables_that_read_level_zero_need_no_manifests(paimon, calls, options, keys):
    paimon.create(options=options, primary_keys=keys)
    append(paimon, "10:00", "a")
    assert watermark(paimon.reader()) == (at("10:00"), 1)
    assert len(calls) == 5


def test_a_lookup_changelog_reaches_a_consumer_on_compaction(paimon):
    paimon.create(options={"changelog-producer": "lookup"}, primary_keys=["id"])
    append(paimon, "10:00", "a")
    compact(paimon, "10:00", "a")
    paimon.consume("etl", 2)
    assert watermark(paimon.reader(consumer_id="etl")) is None
    paimon.consume("etl", 3)
    assert watermark(paimon.reader(consumer_id="etl")) == (at("10:00"), 2)


def test_one_file_left_behind_holds_and_is_named(vectors):
    with clock("11:00"):
        append(vectors, "11:00", "b")
    with clock("12:00"):
        append(vectors, "12:00", "c")
        compact(vectors, "12:00", "c")
    with clock("2030-01-01T00:00"):
        status = vectors.reader().read()
    assert (status.watermark.time, status.state) == (at("10:00"), State.HELD)
    assert "from snapshot 3 on" in status.reason
    vectors.expire(keep=2)
    status = vectors.reader().read()
    assert status.watermark is None
    assert "expired" in status.reason


def test_postponed_rows_rewritten_into_level_zero_still_hold(paimon):
    paimon.create(options=VECTORS | {"bucket": "-2"}, primary_keys=["id"])
    paimon.commit_files(ms("09:00") - 1)
    append(paimon, "10:00", "a", bucket=-2)
    paimon.commit_files(ms("10:00") - 1, add=[("b", 0)], remove=[("a", 0, -2)], kind="COMPACT")
    assert watermark(paimon.reader()) == (at("09:00"), 3)


def test_an_overwrite_hides_even_old_rows(vectors):
    vectors.commit_files(ms("10:00") - 1, add=[("b", 0)], remove=[("a", 5)], kind="OVERWRITE")
    assert watermark(vectors.reader()) is None
    compact(vectors, "10:00", "b")
    assert watermark(vectors.reader()) == (at("10:00"), 4)


def test_uncompacted_rows_do_not_bring_back_a_watermark_that_was_rolled_back(vectors):
    vectors.commit_files(None, remove=[("a", 5)], kind="OVERWRITE")
    assert watermark(vectors.reader()) is None
    append(vectors, "08:00", "b")
    assert watermark(vectors.reader()) is None
    compact(vectors, "08:00", "b")
    assert watermark(vectors.reader()) == (at("08:00"), 5)


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_a_model_of_which_commits_are_readable(paimon, seed):
    rng, waiting, time = random.Random(seed), {}, ms("00:00")
    paimon.create(options=VECTORS, primary_keys=["id"])
    paimon.commit_files(time - 1)
    reader = paimon.reader()
    for step in range(40):
        if waiting and rng.random() < 0.45:
            names = rng.sample(sorted(waiting), rng.randint(1, len(waiting)))
            compact(paimon, time, *names)
            waiting = {name: before for name, before in waiting.items() if name not in names}
        else:
            waiting[f"f{step}"], time = time, time + 60_000
            append(paimon, time, f"f{step}")
        assert to_millis(reader.read().watermark.time) == min(waiting.values(), default=time)


def test_a_long_backlog_is_read_once_for_all_the_readers_of_a_catalog(vectors, calls):
    tagged = append(vectors, "11:01", "b")
    vectors.tag("2026-03-01 10", tagged)
    for n in range(MAX_WALK + 20):
        append(vectors, ms("11:02") + n, f"f{n}")
    catalog = open_metastore(vectors.options)

    def reader(**options):
        return PaimonReader(catalog, PaimonTable("lake.orders", **options))

    assert watermark(reader()) == (at("10:00"), tagged + MAX_WALK + 20)
    first = compact(vectors, "11:03", "b")
    vectors.tag("2026-03-01 11", first)
    calls.clear()
    status = reader().read()
    assert status.watermark.time == at("11:01")
    assert reader(first_snapshot=True).pin(status, ms("11:00")).watermark.snapshot_id == first
    assert reader(wait_for_tag=True).pin(status, ms("11:00")).tags == {ms("11:00"): "2026-03-01 11"}
    assert len(calls) < 100


@pytest.mark.parametrize("manifest_format", ["snappy", "orc", "parquet"])
def test_manifests_of_any_format(vectors, manifest_format):
    vectors.manifest_format = manifest_format
    append(vectors, "11:00", "b")
    assert watermark(vectors.reader()) == (at("10:00"), 3)
    compact(vectors, "11:00", "b")
    assert watermark(vectors.reader()) == (at("11:00"), 4)


def test_uncompacted_rows_do_not_bring_back_the_watermark_of_a_truncated_table(vectors):
    vectors.commit_files(ms("10:00") - 1, remove=[("a", 5)], kind="OVERWRITE", totalRecordCount=0)
    append(vectors, "11:00", "b")
    assert watermark(vectors.reader()) is None


def test_the_first_snapshot_is_the_one_that_can_be_read(vectors):
    append(vectors, "11:00", "b")
    append(vectors, "11:10", "c")
    first = compact(vectors, "11:10", "b")
    compact(vectors, "11:10", "c")
    reader = vectors.reader(first_snapshot=True)
    watermark = reader.pin(reader.read(), ms("11:00")).watermark
    assert (watermark.time, watermark.snapshot_id) == (at("11:00"), first)


def test_the_first_snapshot_stays_the_same_after_a_later_overwrite(vectors):
    append(vectors, "11:00", "b")
    first = compact(vectors, "11:00", "b")
    vectors.commit_files(ms("11:00") - 1, add=[("c", 0)], remove=[("a", 5)], kind="OVERWRITE")
    compact(vectors, "11:00", "c")
    reader = vectors.reader(first_snapshot=True)
    assert reader.pin(reader.read(), ms("11:00")).watermark.snapshot_id == first


def test_the_first_snapshot_needs_no_manifests_from_long_after_it(vectors, calls):
    for minute in range(1, 21):
        append(vectors, ms("10:00") + minute * 60_000, f"f{minute}")
        compact(vectors, ms("10:00") + minute * 60_000, f"f{minute}")
    status = vectors.reader().read()
    calls.clear()
    assert vectors.reader(first_snapshot=True).pin(status, ms("10:01")).watermark.snapshot_id == 4
    assert sum("/manifest/" in path for _, path in calls) <= 10


@pytest.mark.parametrize("expired", [False, True])
def test_a_tag_made_before_its_compaction_gives_way_to_the_next(vectors, expired):
    reader = vectors.reader(wait_for_tag=True)
    vectors.tag("2026-03-01 10", append(vectors, "11:01", "b"))
    compact(vectors, "11:01", "b")
    assert reader.pin(reader.read(), ms("11:00")).watermark is None
    vectors.tag("2026-03-01 11", append(vectors, "12:01", "c"))
    compact(vectors, "12:01", "c")
    if expired:
        vectors.expire()
    status = vectors.reader(wait_for_tag=True).pin(reader.read(), ms("11:00"))
    assert (status.tags, status.watermark.time) == ({ms("11:00"): "2026-03-01 11"}, at("11:01"))


def test_missing_manifests_hold(vectors):
    shutil.rmtree(vectors.path() / "manifest")
    assert watermark(vectors.reader()) is None


@pytest.mark.parametrize("content", [b"", b"Obj\x01x", b"ORC", b"PAR1"])
def test_unreadable_manifests_are_errors(vectors, content):
    name = vectors.snapshot(2)["deltaManifestList"]
    vectors.write(f"manifest/{name}", content)
    with pytest.raises(MalformedStateError, match=name):
        vectors.reader().read()


def test_a_manifest_name_stays_in_its_directory(vectors):
    vectors.commit("11:00", baseManifestList="../../other/manifest/list")
    with pytest.raises(MalformedStateError, match="not a file name"):
        vectors.reader().read()
