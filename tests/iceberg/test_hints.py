"""Metadata and clocks are hints. These tables are as other writers leave them."""

import json

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record

from airflow_watermark.cli.main import main
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from tests.support.hints import append, local, write
from tests.support.iceberg import ORDERS, replace_table, roll_back
from tests.support.lake import at, clock, rows

EPOCH = "1970-01-01T00:00"


def published(hook):
    watermark = hook.publish_watermark(ORDERS).watermark
    return watermark and watermark.time


def late(hook):
    return [(p.start, p.late_rows, p.changed_rows_at_most) for p in hook.get_late_data(ORDERS).partitions]


def add_file(lake, path, file_format, count):
    file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=path.as_uri(),
        file_format=file_format,
        partition=Record(),
        record_count=count,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with lake.load().transaction() as transaction, transaction.update_snapshot().fast_append() as update:
        update.append_data_file(file)


@pytest.mark.parametrize(
    "hints",
    [
        {"summary": "zero"},
        {"summary": "only totals"},
        {"summary": "too high"},
        {"bounds": "ns"},
        {"bounds": "ms"},
    ],
    ids=str,
)
def test_an_old_row_holds_and_is_late_whatever_its_commit_claims(lake, hook, hints):
    lake.create(window_commits=2)
    lake.append("12:10")
    lake.append("12:20")
    append(lake, "08:10", **hints)
    assert published(hook) == at("08:00")
    append(lake, "07:10", **hints)
    assert late(hook) == [(at("07:00"), 1, 0)]


@pytest.mark.parametrize("summary", ["zero", "missing", "only totals"])
def test_an_overwrite_with_no_counts_is_still_no_evidence(lake, hook, summary):
    lake.create()
    lake.append("09:10")
    write(lake, lambda transaction: transaction.overwrite(rows("12:10")), summary=summary)
    assert published(hook) == at("09:00")


@pytest.mark.parametrize("summary", ["zero", "missing"])
def test_a_replaced_table_with_no_counts_is_a_rollback_and_its_expiry_is_not(lake, hook, summary):
    lake.create()
    append(lake, "09:10", summary=summary)
    assert published(hook) == at("09:00")
    for time in "09:20", "09:30":
        append(lake, time, summary=summary)
    lake.expire()
    assert hook.get_watermark(ORDERS).time == at("09:00")
    replace_table(lake)
    append(lake, "11:10", summary=summary)
    lake.expire()
    assert hook.get_status(ORDERS).state == "rolled back"


@pytest.mark.parametrize("summary", ["true", "zero"])
def test_missing_parent_ids_are_found_in_the_manifests(lake, hook, summary):
    lake.create(window_commits=2)
    first = append(lake, "09:10", parent=False, summary=summary)
    append(lake, "10:10", parent=False, summary=summary)
    assert published(hook) == at("09:00")
    append(lake, "11:10", parent=False, summary=summary)
    assert published(hook) == at("10:00")
    roll_back(lake, first)
    append(lake, "12:10", parent=False, summary=summary)
    assert hook.get_status(ORDERS).state == "rolled back"


def test_a_history_that_never_grows_is_not_called_a_warm_up(lake, hook):
    lake.create(window_commits=2)
    lake.append("09:10")
    lake.append("10:10")
    lake.expire()
    result = hook.publish_watermark(ORDERS)
    assert result.state == "held"
    assert "only its newest snapshot" in result.reason
    assert "watermark.store=ledger" in result.reason


def test_an_imported_column_in_another_letter_case_is_read(lake, hook, tmp_path):
    mapping = [{"field-id": n, "names": [name]} for n, name in enumerate(("id", "ts", "shard"), 1)]
    lake.create(window_commits=2, properties={"schema.name-mapping.default": json.dumps(mapping)})
    lake.append("12:10")
    lake.append("12:20")
    pq.write_table(rows("08:10").rename_columns(["ID", "TS", "SHARD"]), tmp_path / "old.parquet")
    add_file(lake, tmp_path / "old.parquet", FileFormat.PARQUET, 1)
    assert published(hook) == at("08:00")


def test_a_source_whose_text_is_no_time_holds_whoever_commits_next(lake, hook):
    schema = pa.schema([("ts", pa.string()), ("shard", pa.string())])
    lake.create(schema=schema, source_column="shard")

    def send(shard, *times):
        lake.load().append(pa.table({"ts": times, "shard": [shard] * len(times)}, schema=schema))

    send("a", "2026-03-01T12:10Z")
    send("b", "2026-03-01T12:10Z", "the small hours")
    send("a", "2026-03-01T12:20Z")
    with pytest.raises(ConfigurationError, match="the small hours"):
        published(hook)
    send("b", "2026-03-01T12:20Z")
    assert published(hook) == at("12:00")


def test_a_first_load_dated_1970_is_never_published_and_can_be_ignored(lake, hook):
    lake.create(window_commits=2)
    lake.append(EPOCH)
    lake.append(EPOCH, "10:10")
    lake.append("10:20")
    result = hook.publish_watermark(ORDERS)
    assert (result.watermark, result.state) == (None, "held")
    assert "watermark.ignore-before" in result.reason
    lake.set(ignore_before="2020-01-01")
    assert published(hook) == at("10:00")


@pytest.mark.parametrize(("floor", "lines"), [(None, [3, 1, 1]), ("2020-01-01", [4, 1])])
def test_placeholder_and_ignored_rows_are_one_line_of_the_late_report(lake, hook, floor, lines):
    lake.create(ignore_before=floor)
    lake.append("10:10")
    published(hook)
    lake.append(EPOCH, "1970-01-20T05:00", "1900-01-01T00:00", "2013-05-05T05:05", "08:10")
    partitions = hook.get_late_data(ORDERS).partitions
    assert [partition.late_rows for partition in partitions] == lines
    assert [partition.ignored for partition in partitions] == [True] + [False] * (len(lines) - 1)


def test_wild_rows_do_not_hide_a_commits_highest_time(lake, hook):
    lake.create()
    lake.append(EPOCH, "10:10", "2099-01-01T00:00")
    (commit,) = hook.publish_watermark(ORDERS).commits
    assert commit.high == at("10:10").timestamp() * 1000


@pytest.mark.parametrize("delete_old", ["false", "true"])
def test_a_short_metadata_log_does_not_turn_appends_into_rewrites(lake, hook, delete_old):
    short = {"write.metadata.previous-versions-max": "1"}
    lake.create(
        window_commits=2, properties=short | {"write.metadata.delete-after-commit.enabled": delete_old}
    )
    for hour in range(5):
        lake.append(f"0{hour}:20")
        if hour > 1:
            lake.load().delete(f"ts < '{at(f'0{hour - 1}:00').isoformat()}'")
    assert published(hook) == at("03:00")
    lake.load().overwrite(rows("04:20", "08:20"))
    lake.set(properties={"comment": "pushes the overwrite out of the log"})
    lake.set(properties={"comment": "and further"})
    assert published(hook) == at("03:00")


@pytest.mark.parametrize("is_newest", [False, True])
def test_a_commit_dated_a_year_ahead_does_not_stop_the_idle_timeout(lake, hook, is_newest):
    lake.create(source_column="shard", idle_timeout="30min")
    lake.append(("a", "10:10"), ("b", "10:10"), committed="2027-03-01T10:11")
    if not is_newest:
        lake.append(("a", "10:15"), committed="10:16")
    with clock("10:20"):
        assert published(hook) == at("10:00")
    with clock("12:40"):
        assert published(hook) == at("12:00")


def recompress(path):
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        records, schema = list(reader), reader.writer_schema
        metadata = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
    with path.open("wb") as file:
        fastavro.writer(file, schema, records, codec="snappy", metadata=metadata)


def test_snappy_manifests_and_data_are_read(lake, hook, tmp_path):
    lake.create(window_commits=2)
    lake.append("12:10")
    time = {"type": "long", "logicalType": "timestamp-micros"}
    schema = {"type": "record", "name": "r", "fields": [{"name": "ts", "type": time, "field-id": 2}]}
    with (tmp_path / "rows.avro").open("wb") as file:
        fastavro.writer(file, schema, [{"ts": at("09:10")}], codec="snappy")
    add_file(lake, tmp_path / "rows.avro", FileFormat.AVRO, 1)
    for path in tmp_path.glob("lake/**/metadata/*.avro"):
        recompress(path)
    assert published(hook) == at("09:00")


@pytest.mark.parametrize("keep", [0, 0.5, 0.98, None])
@pytest.mark.parametrize("what", ["manifest", "manifest list"])
def test_a_damaged_or_lost_manifest_is_named(lake, hook, what, keep):
    lake.create(window_commits=2)
    lake.append("08:10")
    snapshot = lake.load().current_snapshot()
    is_list = what == "manifest list"
    path = local(snapshot.manifest_list if is_list else snapshot.manifests(lake.load().io)[0].manifest_path)
    lake.append("12:10")
    content = path.read_bytes()
    path.unlink() if keep is None else path.write_bytes(content[: int(len(content) * keep)])
    with pytest.raises(MalformedStateError, match=f"The {what} .*{path.name}") as raised:
        published(hook)
    assert "connection" not in str(raised.value)
    lake.append("12:20")
    assert published(hook) == at("12:00")


def test_a_hold_on_old_rows_at_the_usual_pace_leads_with_those_rows(lake, hook):
    lake.create(window_commits=2)
    for hour in range(8, 12):
        lake.append("05:10", committed=f"{hour:02d}:00")
    with clock("11:40"):
        assert hook.publish_watermark(ORDERS).reason.startswith("commit ")
    with clock("14:00"):
        assert hook.publish_watermark(ORDERS).reason.startswith("the table has had no rows since")


@pytest.mark.parametrize(("value", "unit"), [("06", []), (6, ["--event-time-unit", "s"])])
def test_init_refuses_a_column_whose_values_are_no_times(lake, capsys, value, unit):
    values = pa.table({"hr": [value]})
    lake.catalog.create_table(ORDERS, values.schema).append(values)
    assert main(["init", ORDERS, "--event-time-column", "hr", *unit]) == 2
    assert "Nothing was changed" in " ".join(capsys.readouterr().err.split())
    assert "watermark.event-time-column" not in lake.load().properties


def test_init_does_not_suggest_a_creation_date(lake, capsys):
    times = pa.schema([(name, pa.timestamp("us", "UTC")) for name in ("created_at", "changed_at")])
    lake.catalog.create_table(ORDERS, times)
    assert main(["init", ORDERS]) == 2
    said = capsys.readouterr().err
    assert "changed_at" in said
    assert "created_at" not in said
