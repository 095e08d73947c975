import shlex
import shutil
from datetime import timedelta

import pytest

from airflow_watermark.cli import onboard
from airflow_watermark.formats.iceberg.store import PropertyStore
from airflow_watermark.model.log import not_writable
from airflow_watermark.store.settings import KAFKA_KEYS
from tests.support import kafka, mixed_tables
from tests.support.lake import at, clock

ALL = ("onboard", "--namespace", "lake")


def create(lake, *kinds, commits=5):
    for kind in kinds:
        mixed_tables.create(lake.catalog, f"lake.{kind}", kind, seed=1, commits=commits)


def proposal_for(lake, cli, monkeypatch, make, **stream):
    monkeypatch.setitem(mixed_tables.SHAPES, "t", mixed_tables.Shape(make, (), {}, stream))
    create(lake, "t")
    return cli(*ALL, "--dry-run", "--json").json[0]


def outcomes(run):
    return {entry["table"].removeprefix("lake."): entry["outcome"] for entry in run.json}


def test_each_shape_gets_its_settings_or_is_left_alone(lake, cli):
    kinds = [*mixed_tables.TUNED, "java_date", "text_epoch", "decimal_epoch"]
    create(lake, *kinds)
    found = cli(*ALL, "--dry-run", "--json", "--event-time-timezone", "Asia/Tokyo").json
    assert [e for e in found if mixed_tables.verdict(e["table"].removeprefix("lake."), e) != "right"] == []
    assert len(found) == len(kinds)
    assert all(all(entry["reasons"].values()) for entry in found)


def test_a_local_time_is_not_passed_over_for_the_time_of_ingestion(lake, cli):
    create(lake, "tokyo")
    [entry] = cli(*ALL, "--yes", "--json").json
    assert (entry["outcome"], sorted(entry["candidates"])) == ("unsure", ["i", "t"])
    assert "--event-time-timezone" in entry["candidates"]["t"]
    assert not lake.load("lake.tokyo").properties


@pytest.mark.parametrize(
    "value",
    [
        lambda r: f"{r.event:%Y%m%dT%H%M%SZ}",
        lambda r: f"{r.event:%b %d %T}",
        lambda r: int(f"{r.event:%Y%m%d%H%M%S}123"),
        lambda r: r.event.time(),
        lambda r: r.event + timedelta(hours=8),
    ],
)
def test_a_column_named_as_the_event_time_is_not_passed_over(lake, cli, monkeypatch, value):
    entry = proposal_for(
        lake, cli, monkeypatch, lambda r: {"event_time": value(r), "ingested_at": r.ingested}
    )
    assert (entry["outcome"], sorted(entry["candidates"])) == ("unsure", ["event_time", "ingested_at"])


def test_other_columns_of_an_event_raise_no_doubt(lake, cli, monkeypatch):
    others = {"event_id": 1, "eventType": "a", "event_data": "b", "event_format": "c"}
    entry = proposal_for(lake, cli, monkeypatch, lambda r: {**others, "ts": r.ingested})
    assert entry["settings"]["watermark.event-time-column"] == "ts"


@pytest.mark.parametrize(("kind", "column"), [("loaded_at", "_loaded_at"), ("load_stamp", "dw_ts")])
def test_a_time_of_loading_alone_is_not_set_up(lake, cli, kind, column):
    create(lake, kind)
    [entry] = cli(*ALL, "--yes", "--json").json
    assert (entry["outcome"], list(entry["candidates"])) == ("unsure", [column])
    assert "time of loading" in entry["reason"]
    assert not lake.load(f"lake.{kind}").properties


def test_sources_are_found_by_structure_before_any_stall(lake, cli):
    kinds = (
        "kafka_calm",
        "redpanda",
        "not_offsets",
        "not_kafka",
        "by_region",
        "file_each",
        "commit_each",
        "shuffled",
    )
    create(lake, *kinds)
    create(lake, "by_hour", commits=8)
    found = cli(*ALL, "--dry-run", "--json").json
    assert {e["table"]: mixed_tables.verdict(e["table"].removeprefix("lake."), e) for e in found} == {
        f"lake.{kind}": "right" for kind in (*kinds, "by_hour")
    }


@pytest.mark.parametrize(
    ("hours", "outcome"),
    [
        ([2, 26, 50], "batch"),
        ([2, 2.1, 2.2, 26, 26.1, 26.2, 50, 50.1], "batch"),
        ([day * 24 + hour for day in (0, 1, 4) for hour in (9, 13, 17)], "proposed"),
        ([2, 26, 50, 56, 62, 68, 74], "proposed"),
    ],
    ids=["nightly", "bursts", "office", "now a stream"],
)
def test_a_table_that_is_loaded_once_a_day_is_a_batch_table(lake, cli, hours, outcome):
    lake.create(event_time_column=None, window_commits=None)
    for hour in hours:
        time = at("00:00") + timedelta(hours=hour)
        lake.append(("a", (time - timedelta(minutes=1)).isoformat()), committed=time.isoformat())
    assert outcomes(cli(*ALL, "--dry-run", "--json")) == {"orders": outcome}


@pytest.mark.parametrize("delay", [0, 3600])
@pytest.mark.parametrize(("name", "chosen"), [("dt", None), ("created_dt", "updated_at")])
def test_only_its_name_makes_a_period_a_creation_date(lake, cli, monkeypatch, name, chosen, delay):
    def make(r):
        event = r.before(delay, delay + 5400)
        return {name: f"{event:%F}", "hr": event.hour, "updated_at": r.before(0, delay)}

    entry = proposal_for(lake, cli, monkeypatch, make, every=1800)
    assert entry["settings"].get("watermark.event-time-column") == chosen


@pytest.mark.parametrize("kind", ["session", "batch"])
def test_the_command_that_it_prints_keeps_the_options(lake, cli, tmp_path, kind):
    create(lake, kind)
    wishes = ("--store", "ledger", "--completeness", "99.99%", "--event-time-timezone", "Asia/Tokyo")
    printed = cli(*ALL, *wishes, "--ledger", tmp_path / "ledger.db").out.partition("airflow-watermark ")[2]
    words = shlex.split(printed.partition("--catalog")[0].replace("COLUMN", "i"))
    settings = cli(*words, "--ledger", tmp_path / "ledger.db", "--json").json["settings"]
    goal = None if kind == "batch" else "99.99%"
    assert [settings.get(f"watermark.{flag[2:]}") for flag in wishes[::2]] == ["ledger", goal, "Asia/Tokyo"]
    assert not lake.load(f"lake.{kind}").properties


def test_kafkas_columns_are_set_so_that_only_the_topic_is_missing(lake, cli, monkeypatch):
    cluster = kafka.MockCluster(brokers=1)
    topic, names = kafka.Topic(cluster), ["ts", "topic", "partition", "offset"]
    table = lake.catalog.create_table("lake.orders", kafka.as_table([]).rename_columns(names).schema)
    for hour in (10, 11, 12):
        rows = [row for n in (0, 1) for row in topic.send(f"{hour}:05", f"{hour}:20", partition=n)]
        with clock(f"{hour}:21"):
            table.append(kafka.as_table(rows).rename_columns(names))
    printed = cli(*ALL, "--yes").out.partition("only the topic is missing. airflow-watermark ")[2]
    assert cli("publish", "lake.orders").code == 0

    monkeypatch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", kafka.connection(cluster.servers))
    assert cli(*shlex.split(printed.partition("--catalog")[0])).code == 0
    stored = lake.load().properties
    assert {k.removeprefix("watermark.kafka-"): v for k, v in stored.items() if k in KAFKA_KEYS} == {
        "topic": topic.name,
        **{f"{name}-column": name for name in names[1:]},
    }


def test_the_file_that_it_writes_sets_the_tables_up_as_it_would_have(lake, cli, tmp_path):
    create(lake, "plain", "float_epoch", "loaded_at")
    file = tmp_path / "watermarks.yaml"
    proposed = cli(*ALL, "--output", file, "--json").json
    assert not lake.load("lake.plain").properties
    assert cli("apply", file, "--yes").code == 0
    for entry in proposed:
        stored = {"watermark.store": "table", **lake.load(entry["table"]).properties}
        assert entry["settings"].items() <= stored.items()
    assert not lake.load("lake.loaded_at").properties
    assert cli("publish", "--namespace", "lake").code == 0
    assert cli("apply", file, "--check").code == 0

    before = file.read_text()
    assert "exists" in cli(*ALL, "--output", file).err
    assert file.read_text() == before


@pytest.mark.parametrize("wish", [(), ("--store", "table")])
def test_a_table_that_only_names_the_ledger_is_set_up_there(lake, cli, tmp_path, wish):
    create(lake, "plain")
    lake.set("lake.plain", store="ledger")
    for outcome in "set up", "already set up":
        run = cli(*ALL, *wish, "--yes", "--json", "--ledger", tmp_path / "ledger.db")
        assert outcomes(run) == {"plain": outcome}
    assert lake.load("lake.plain").properties == {"watermark.store": "ledger"}


def test_it_writes_only_when_agreed_and_only_once_and_passes_over_a_broken_table(
    lake, cli, tmp_path, monkeypatch
):
    create(lake, "plain", "cdc")
    lake.create()
    shutil.rmtree(tmp_path / "lake/lake/cdc/data")
    before = lake.metadata_location("plain")
    monkeypatch.setattr(onboard, "agreed", lambda: False)
    assert "event-time-column = ts" in cli(*ALL).out
    assert cli("onboard", "lake.plain").code == 1
    assert cli("onboard", "lake.plain", "--dry-run", "--yes").code == 0
    assert lake.metadata_location("plain") == before

    run = cli(*ALL, "--completeness", "99%", "--yes", "--json")
    assert (run.code, outcomes(run)) == (2, {"cdc": "failed", "orders": "already set up", "plain": "set up"})
    properties = lake.load("lake.plain").properties
    assert (properties["watermark.event-time-column"], properties["watermark.completeness"]) == ("ts", "99%")
    assert properties["watermark.valid-from"].endswith(":00:00Z")
    after = lake.metadata_location("plain")
    assert outcomes(cli(*ALL, "--yes", "--json"))["plain"] == "already set up"
    assert lake.metadata_location("plain") == after


@pytest.mark.parametrize(("key", "value"), [("event-time-column", "loaded"), ("store", "ledger")])
def test_settings_made_while_it_asks_are_kept(lake, cli, monkeypatch, key, value):
    create(lake, "ingested")
    monkeypatch.setattr(onboard, "agreed", lambda: lake.set("lake.ingested", **{key: value}) or True)
    assert "has changed since" in cli(*ALL).err
    assert lake.load("lake.ingested").properties == {f"watermark.{key}": value}


@pytest.mark.parametrize("step", ["check_writable", "commit"])
def test_a_table_that_cannot_be_written_to_is_kept_in_the_ledger(lake, cli, monkeypatch, tmp_path, step):
    def refuse(*_):
        raise not_writable("it is read-only")

    create(lake, "dt_hr")
    monkeypatch.setattr(PropertyStore, step, refuse)
    ledger = ("--ledger", f"sqlite:///{tmp_path}/ledger.db")
    assert cli(*ALL, "--yes", "--store", "table", *ledger).code == 2
    [entry] = cli(*ALL, "--yes", "--json", *ledger).json
    assert (entry["outcome"], entry["settings"]["watermark.store"]) == ("set up", "ledger")
    assert not lake.load("lake.dt_hr").properties
    assert "lake.dt_hr" in cli("publish", "--namespace", "lake", *ledger).out


@pytest.mark.parametrize(
    "wrong",
    [
        ("--completeness", "100%"),
        ("--completeness", "off"),
        ("--store", "s3"),
        ("--event-time-timezone", "CST6"),
    ],
)
def test_a_bad_option_is_named(cli, wrong):
    run = cli(*ALL, "--yes", *wrong)
    assert run.code == 2
    assert wrong[0] in run.err


@pytest.mark.parametrize("name", ["publish", "status"])
def test_a_command_that_finds_no_table_names_it(cli, name):
    assert "airflow-watermark onboard --namespace lake" in cli(name, "--namespace", "lake").err
