"""What is particular to Paimon in the log that the engine reads."""

import shutil

import pytest

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.formats.paimon.adapter import PaimonCatalog
from airflow_watermark.model.tables import PaimonTable
from tests.support.lake import at, clock
from tests.support.paimon import ms
from tests.support.paimon_data import PaimonRows

VECTORS = {"deletion-vectors.enabled": "true"}


@pytest.fixture(params=["filesystem", "rest"])
def any_catalog(request):
    if request.param == "rest":
        request.getfixturevalue("paimon_rest")


def load(paimon, **options):
    return PaimonCatalog(paimon.options).load(PaimonTable("lake.orders", **options))


def column(log, name):
    return next(field for field in log.fields() if field.name == name)


def scanned(log, name="ts"):
    fields = [column(log, name)]
    files = log.files(log.head, fields)
    return [value for file in files for (batch,) in log.scan(file, fields) for value in batch.to_pylist()]


@pytest.mark.parametrize("file_format", ["parquet", "orc", "avro"])
def test_a_renamed_column_is_found_and_retractions_are_left_out(paimon, any_catalog, file_format):
    table = PaimonRows(paimon, options={"file.format": file_format}, primary_keys=["id"])
    table.append("03:00", "04:00", "10:10", "10:20", kinds=[3, 1, 2, 0])
    table.alter(ts="shard", shard="ts")
    log = load(paimon)
    assert [file.bounds for file in log.files(log.head, log.fields())] == [{}]
    assert scanned(log, "shard") == [at("10:10"), at("10:20")]


def test_bounds_come_from_statistics_and_partitions(paimon):
    table = PaimonRows(paimon, partition_keys=["shard"])
    table.append("10:10", "10:20:00.000007", None, shard="shard/seven")
    log = load(paimon)
    [file] = log.files(log.head, log.fields())
    assert file.bounds[column(log, "ts").id] == (ms("10:10") * 1000, ms("10:20") * 1000 + 7, 1)

    table.append("10:30", shard="b", statistics=False)
    log = load(paimon)
    [file] = log.files(log.head, log.fields())
    assert [file.bounds[column(log, name).id] for name in ("ts", "shard")] == [(None,) * 3, ("b", "b", 0)]
    assert scanned(log) == [at("10:30")]


def test_a_file_outside_the_table_is_read(paimon, tmp_path):
    PaimonRows(paimon).append("10:10", external=tmp_path / "elsewhere")
    assert scanned(load(paimon)) == [at("10:10")]


def test_a_file_of_another_format_is_named(paimon):
    PaimonRows(paimon, options={"file.format": "lance"}).append("10:10")
    with pytest.raises(ConfigurationError, match=r"data-.*\.lance is not Parquet"):
        scanned(load(paimon))


def test_files_that_wait_for_compaction(paimon):
    table = PaimonRows(paimon, options=VECTORS, primary_keys=["id"])

    def waiting():
        log = load(paimon)
        time = column(log, "ts")
        return [file.bounds[time.id].low // 1000 for file in log.unreadable_files([time])]

    table.append("09:10")
    table.compact()
    assert waiting() == []
    table.append("10:10")
    table.append("11:10")
    paimon.expire()
    assert waiting() == [ms("10:10"), ms("11:10")]


@pytest.mark.parametrize("hint", ["1", "3", "4", "x"])
def test_history_begins_at_the_oldest_snapshot_whatever_the_hint(paimon, any_catalog, hint):
    table, catalog, ref = PaimonRows(paimon), PaimonCatalog(paimon.options), PaimonTable("lake.orders")
    for _ in range(5):
        table.append("10:00")
    assert len(list(catalog.load(ref).entries())) == 5
    paimon.expire(keep=3)
    paimon.write("snapshot/EARLIEST", hint)
    log = catalog.load(ref)
    assert [entry.id for entry in log.entries()] == [5, 4, 3]
    assert (log.retention().oldest.id, *log.retention()[1:]) == (3, True, False)


def test_the_identity_survives_a_change_of_schema_and_not_a_drop(paimon, any_catalog):
    with clock("09:00"):
        table = PaimonRows(paimon)
        paimon.create(branch="audit")
    identity = load(paimon).identity
    table.alter(ts="changed_at")
    assert load(paimon).identity == identity != load(paimon, branch="audit").identity
    shutil.rmtree(paimon.path())
    PaimonRows(paimon)
    assert load(paimon).identity != identity


@pytest.mark.parametrize("pattern", ["manifest/manifest-list-*", "manifest/manifest-????????-*", "*/data-*"])
@pytest.mark.parametrize("content", [None, b"Obj\x01"])
def test_a_damaged_or_missing_file_is_named(paimon, pattern, content):
    PaimonRows(paimon).append("10:10")
    paths = list(paimon.path().glob(pattern))
    for path in paths:
        path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(MalformedStateError, match="|".join(path.name for path in paths)):
        scanned(load(paimon))


def test_a_snapshot_that_expires_while_it_is_read_is_no_damage(paimon):
    table = PaimonRows(paimon)
    table.append("10:10")
    log, manifests = load(paimon), list(paimon.path().glob("manifest/manifest-list-*"))
    table.append("10:20")
    paimon.expire()
    for path in manifests:
        path.unlink()
    with pytest.raises(UnavailableError, match="expired"):
        scanned(log)


def test_an_expiry_that_is_under_way_is_no_damage(paimon):
    table = PaimonRows(paimon)
    table.commit_nothing()
    table.append("10:10")
    table.append("10:20")
    paimon.expire(keep=2)
    assert load(paimon).retention().began_empty
    (paimon.path() / "manifest" / paimon.snapshot(2)["baseManifestList"]).unlink()
    assert not load(paimon).retention().began_empty


def test_tables_are_listed(paimon, any_catalog):
    for name in ("lake.orders", "lake.a.b"):
        paimon.create(name)
    catalog = PaimonCatalog(paimon.options)
    assert catalog.list_tables("lake") == catalog.list_tables(None) == ["lake.`a.b`", "lake.orders"]
    with pytest.raises(ConfigurationError, match=r"^laek: .*no such database"):
        catalog.list_tables("laek")


def test_the_writers_past_watermarks_leave_out_placeholders(paimon):
    for watermark, committed in [(0, "09:00"), ("09:59:59.999", "10:05"), (None, "10:10")]:
        paimon.commit(watermark, committed=committed)
    past = PaimonCatalog(paimon.options).own_past(PaimonTable("lake.orders"))
    assert list(past) == [(ms("10:05"), ms("10:00"))]
