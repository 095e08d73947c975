import json
from datetime import timedelta

import fastdigest
import pyarrow as pa
import pytest
import tdigest

from airflow_watermark.commits import stamps
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.digest import Digest
from airflow_watermark.model.status import State
from airflow_watermark.model.times import to_millis
from airflow_watermark.writers.pyiceberg import append
from tests.support.iceberg import publish, stored
from tests.support.lake import SCHEMA, at, rows


def ms(text):
    return to_millis(at(text))


def summary(lake):
    return lake.load().current_snapshot().summary.additional_properties


def delete_data_files(lake):
    table = lake.load()
    for task in table.scan().plan_files():
        table.io.delete(task.file.file_path)


#: One straggler in 500 rows.
TIMES = [at("08:10"), *(at("10:20") + timedelta(seconds=n) for n in range(499))]


def test_the_stamp_describes_the_rows(lake):
    assert append(lake.create(), rows("10:40", None, "10:20"), snapshot_properties={"job": "x"}) is None
    found = summary(lake)
    assert [found[key] for key in (stamps.COLUMN, stamps.MIN, stamps.MAX, stamps.COUNT, "job")] == [
        "ts",
        str(ms("10:20")),
        str(ms("10:40")),
        "2",
        "x",
    ]
    assert Digest.decode(found[stamps.DIGEST]) == Digest.of([ms("10:20"), ms("10:40")])
    assert len(lake.load().scan().to_arrow()) == 3
    assert stored(lake) is None


def test_a_percentile_is_published_from_the_stamp_alone(lake):
    append(lake.create(policy="percentile"), rows(*TIMES))
    delete_data_files(lake)
    assert publish(lake).watermark.time == at("10:00")


def test_an_unstamped_commit_gives_the_same_percentile(lake):
    lake.create(policy="percentile")
    assert publish(lake, *TIMES).watermark.time == at("10:00")


def test_a_stamped_digest_in_another_unit_is_ignored(lake, caplog):
    append(lake.create(policy="percentile"), rows(*TIMES))
    stamp = {key: value for key, value in summary(lake).items() if key.startswith("watermark.")}
    stamp[stamps.DIGEST] = Digest.of([to_millis(time) * 1000 for time in TIMES]).encode()
    assert publish(lake, *TIMES, summary=stamp).watermark.time == at("10:00")
    assert "its digest starts at" in caplog.text


@pytest.mark.parametrize("times", [(), (None, None)])
def test_rows_without_a_time_are_no_evidence(lake, times):
    result = append(lake.create(), rows(*times), publish=True)
    assert (summary(lake)[stamps.COUNT], stamps.DIGEST in summary(lake)) == ("0", False)
    assert result.state is State.WARMING_UP


def test_sources_are_published_from_the_stamp_alone(lake):
    table = lake.create(source_column="shard")
    append(table, rows(("a", "11:10"), ("a", "11:20"), ('b"', "10:30"), (None, "12:00")))
    assert json.loads(summary(lake)[stamps.SOURCES]) == {
        "a": [ms("11:10"), ms("11:20"), 2],
        'b"': [ms("10:30"), ms("10:30"), 1],
        "(null)": [ms("12:00"), ms("12:00"), 1],
    }
    delete_data_files(lake)
    assert publish(lake).watermark.time == at("10:00")


@pytest.mark.parametrize(("count", "fits"), [(50, True), (60, False)])
def test_sources_are_stamped_only_within_2_kb(lake, count, fits):
    sources = [(f"s{n}", "11:10" if n else "10:10") for n in range(count)]
    result = append(lake.create(source_column="shard"), rows(*sources), publish=True)
    assert (stamps.SOURCES in summary(lake)) is fits
    assert len(summary(lake).get(stamps.SOURCES, "")) <= 2048
    assert (result.watermark.time, len(result.sources)) == (at("10:00"), count)


def test_a_failure_to_publish_keeps_the_rows_and_does_not_raise(lake):
    sources = [(f"s{n}", "10:10") for n in range(1025)]
    result = append(lake.create(source_column="shard"), rows(*sources), publish=True)
    assert result.state is State.ERROR
    assert "more than 1,024" in result.reason
    assert summary(lake)["total-records"] == "1025"


def test_publishing_follows_the_commit_and_the_table_can_be_used_again(lake):
    table = lake.create()
    for time, watermark in (("10:20", "10:00"), ("11:05", "11:00")):
        result = append(table, rows(time), publish=True)
        assert result.watermark.snapshot_id == lake.load().metadata.current_snapshot_id
        assert result.watermark.time == stored(lake) == at(watermark)


def test_an_old_stamp_in_snapshot_properties_is_dropped(lake):
    append(lake.create(), rows(None), snapshot_properties={stamps.DIGEST: "old", stamps.SOURCES: "{}"})
    assert not {stamps.DIGEST, stamps.SOURCES} & summary(lake).keys()


def foreign(library, values):
    digest = library.TDigest()
    digest.batch_update(values)
    return digest


@pytest.mark.parametrize("library", [tdigest, fastdigest])
def test_another_librarys_digest_is_accepted(lake, library):
    given = foreign(library, [to_millis(time) for time in TIMES])
    result = append(lake.create(policy="percentile"), rows(*TIMES), digest=given, publish=True)
    assert len(summary(lake)[stamps.DIGEST]) <= 512
    median = Digest.decode(summary(lake)[stamps.DIGEST]).quantile(0.5)
    assert median == pytest.approx(given.percentile(50), abs=3000)
    assert result.watermark.time == at("10:00")


@pytest.mark.parametrize(
    ("settings", "given", "digest", "message"),
    [
        ({"event_time_column": None}, rows("10:00"), None, "event-time-column is not set"),
        ({"event_time_column": "tss"}, rows("10:00"), None, "Did you mean 'ts'"),
        ({"polcy": "min"}, rows("10:00"), None, "nearest is 'watermark.policy'"),
        ({}, rows("10:00").drop_columns("ts"), None, "no column 'ts'"),
        ({"source_column": "shard"}, rows("10:00").drop_columns("shard"), None, "no column 'shard'"),
        ({}, pa.table({"ts": ["soon"]}), None, "column 'ts' has type string"),
        ({}, [{"ts": at("10:00")}], None, "are a list"),
        ({}, rows("10:00"), "AAAA", "digest= is a str"),
        ({}, rows("10:00"), foreign(tdigest, [ms("10:00"), ms("10:01")]), "has 2 values, but 1 rows"),
        ({}, rows("10:00"), foreign(tdigest, [ms("10:00") / 1000]), "in epoch ms"),
    ],
)
def test_bad_input_writes_nothing(lake, tmp_path, settings, given, digest, message):
    table = lake.create(schema=SCHEMA, **settings)
    with pytest.raises(ConfigurationError, match=f"lake.orders.*{message}"):
        append(table, given, digest=digest)
    assert lake.load().current_snapshot() is None
    assert not list(tmp_path.rglob("*.parquet"))


def test_a_newer_format_writes_nothing(lake):
    with pytest.raises(MalformedStateError, match="Upgrade"):
        append(lake.create(format_version=3), rows("10:00"))
    assert lake.load().current_snapshot() is None
