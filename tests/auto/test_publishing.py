"""``auto`` on real tables, with a real ledger."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.paimon.adapter import PaimonCatalog
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import PaimonTable
from airflow_watermark.model.times import DAY, HOUR, MINUTE, to_millis
from airflow_watermark.publish.by_hand import begin_backfill
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.publish.reset import reset
from airflow_watermark.results import Forecast
from airflow_watermark.status import partitions
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.table import Table
from tests.support import engine
from tests.support.lake import SCHEMA, at, clock
from tests.support.paimon_data import PaimonRows
from tests.support.streams import generate

ORDERS = "lake.orders"
WITH_ARRIVALS = SCHEMA.append(pa.field("ingested", pa.timestamp("us", "UTC")))


def get_forecast(table, target):
    return partitions.get_forecast(StatusReader(table.ref, lambda: table).read(), target)


@pytest.fixture
def ledger(tmp_path):
    return open_ledger(tmp_path / "ledger.db")


def create(lake, schema=SCHEMA, **settings):
    return lake.create(schema=schema, **{"window_commits": None, "completeness": "99%", **settings})


def commit(append, time, shards="ab"):
    """A row a minute from each shard, for the half hour before ``time``."""
    end = at(time)
    minutes = [end.fromtimestamp(end.timestamp() - 60 * n - 1, end.tzinfo) for n in range(30)]
    append(*((shard, minute) for shard in shards for minute in minutes), committed=time)


def published(table, time, **options):
    with clock(time):
        return publish(table, **options)


@pytest.mark.parametrize("home", ["table", "ledger", "paimon"])
def test_it_learns_from_retained_commits_and_holds_for_a_silent_source(request, ledger, home):
    settings = {"event_time_column": "ts", "source_column": "shard", "completeness": "99%"}
    if home == "paimon":
        paimon = request.getfixturevalue("paimon")
        append = PaimonRows(paimon).append
        table = Table(PaimonTable(ORDERS), PaimonCatalog(paimon.options), lambda: ledger)
    else:
        lake = request.getfixturevalue("lake")
        lake.create(event_time_column=None, window_commits=None)
        append, table, settings["store"] = lake.append, engine.table_of(lake.catalog, ORDERS, ledger), home
    for time in "09:30", "10:00", "10:30":
        commit(append, time)
    first = published(table, "10:30:05", settings=settings)
    assert (first.watermark.time, first.state) == (at("10:00"), State.WARMING_UP)
    with clock("10:31"):
        assert at("11:15") <= get_forecast(table, at("11:00")).ready_at <= at("11:31")
        assert get_forecast(table, "2026-03-01T10:00").ready_at == at("10:30:05")
    for time in "11:00", "11:30", "12:00":
        commit(append, time, shards="a")
    held = published(table, "12:00:05")
    assert (held.watermark.time, held.state) == (at("10:00"), State.HELD)
    assert 'source "b" usually sends' in held.reason
    with clock("12:01"):
        assert get_forecast(table, at("11:00")) == Forecast(None, None)
    assert ledger.partitions_at(first.publisher_key, [to_millis(at("09:00"))])[0].goal == 0.99


@pytest.fixture
def stalled(lake, ledger):
    """Source b has stopped at 10:30, and its commits have expired."""
    create(lake, source_column="shard")
    for time in "09:30", "10:00", "10:30":
        commit(lake.append, time)
    published(engine.table_of(lake.catalog, ORDERS, ledger), "10:30:05")
    for time in "11:00", "11:30", "12:00":
        commit(lake.append, time, shards="a")
    lake.expire(keep=2)
    return partial(engine.table_of, lake.catalog, ORDERS)


def test_a_lost_ledger_releases_nothing_early(lake, stalled, tmp_path):
    table = stalled(open_ledger(tmp_path / "another.db"))
    result = published(table, "12:00:05")
    assert (
        not result.advanced and 'source "b" has not been seen since it began to learn afresh' in result.reason
    )
    lake.set(retired_sources="b")
    assert published(table, "12:01").watermark.time == at("11:00")


def test_nor_does_one_that_is_lost_after_a_reset(stalled, ledger, tmp_path):
    with clock("12:00:01"):
        reset(stalled(ledger), at("09:00"))
    assert not published(stalled(open_ledger(tmp_path / "another.db")), "12:00:05").advanced


def test_a_partition_in_an_open_backfill_has_no_forecast(stalled, ledger):
    with clock("10:31"):
        begin_backfill(stalled(ledger), at("09:00"), at("10:00"))
        assert get_forecast(stalled(ledger), at("10:00")) == Forecast(None, None)
        assert get_forecast(stalled(ledger), at("11:00")).ready_at


def test_nor_has_one_from_before_the_table_is_valid(lake, stalled, ledger):
    lake.set(valid_from="2026-03-01T09:00Z")
    with clock("10:31"):
        assert get_forecast(stalled(ledger), at("09:00")) == Forecast(None, None)
        assert get_forecast(stalled(ledger), at("10:00")).ready_at


def test_one_publish_with_a_clock_far_ahead_is_forgotten(lake, ledger):
    create(lake, store="ledger")
    table = engine.table_of(lake.catalog, ORDERS, ledger)
    commit(lake.append, "10:30")
    published(table, "2027-03-01T10:30")
    commit(lake.append, "11:00")
    assert published(table, "11:00:05").outlook.partitions[0].start == to_millis(at("10:00"))


def test_a_ledger_that_cannot_be_read_holds(stalled, tmp_path):
    (tmp_path / "broken.db").write_text("This is no database. " * 100)
    table = stalled(open_ledger(tmp_path / "broken.db"))
    result = published(table, "12:00:05")
    assert (result.advanced, result.state) == (False, State.HELD) and "broken.db" in result.reason
    assert get_forecast(table, at("11:00")) == Forecast(None, None)


def test_what_a_rollback_undid_is_unlearned(lake, ledger):
    create(lake)
    table = engine.table_of(lake.catalog, ORDERS, ledger)
    commit(lake.append, "10:30")
    kept = lake.load().current_snapshot().snapshot_id
    published(table, "10:30:05")
    commit(lake.append, "11:00")
    assert not published(table, "11:00:05").advanced
    with clock("11:01"):
        lake.load().manage_snapshots().rollback_to_snapshot(kept).commit()
    assert not published(table, "11:02").advanced
    lake.append("10:31", committed="11:30")
    result = published(table, "11:30:05")
    assert (result.watermark.time, result.outlook.partitions[0].rows) == (at("10:00"), 61)


def test_another_policy_drops_the_forecast(lake, ledger):
    create(lake)
    table = engine.table_of(lake.catalog, ORDERS, ledger)
    commit(lake.append, "10:30")
    identity = published(table, "10:30:05").publisher_key
    assert ledger.documents("outlook", [identity])
    lake.set(completeness="off", window_commits=1)
    commit(lake.append, "11:30")
    assert published(table, "11:30:05").advanced
    assert not ledger.documents("outlook", [identity]) and not ledger.documents("learned", [identity])
    assert "watermark.state.handover" not in lake.load().properties


def test_one_load_with_an_arrival_column_teaches_it_enough_to_forecast(lake, monkeypatch):
    monkeypatch.setattr(
        "airflow_watermark.commits.arrivals._SHORTEST_INTERVAL", 20 * MINUTE
    )  # Fewer commits.
    now = to_millis(at("10:00"))
    stream = generate(np.random.default_rng(1), 5, 20, lateness=10 * MINUTE, start=now - 5 * DAY)
    rows = stream[stream.arrival < now].table(sources=True)
    with clock("10:00"):
        table = create(lake, WITH_ARRIVALS, arrival_column="ingested")
        table.append(pa.table([np.arange(len(rows)), rows[0], rows[2], rows[1]], schema=WITH_ARRIVALS))
    hook = IcebergWatermarkHook()
    with clock("10:01"):
        result = hook.publish_watermark(ORDERS)
        forecast = hook.get_forecast(ORDERS, at("10:00"))
    assert result.state is State.ADVANCING and at("08:00") <= result.watermark.time <= at("09:00")
    truth = np.mean(stream.arrival[stream.event // HOUR == now // HOUR - 1] < now)
    assert forecast.completeness == pytest.approx(truth, abs=0.08) and truth < 0.9
    assert at("10:40") <= forecast.ready_at <= at("12:05")


def test_a_wrong_arrival_column(lake, ledger):
    create(lake, arrival_column="shards")
    with pytest.raises(ConfigurationError, match=r"watermark\.arrival-column 'shards' is not a column"):
        publish(engine.table_of(lake.catalog, ORDERS, ledger))


def test_live_files_are_those_of_the_head(any_table):
    any_table.append("09:00")
    any_table.overwrite("10:00", "10:01")
    any_table.append("11:00")
    any_table.expire(keep=1)
    any_table.append("12:00")
    log = any_table.load()
    fields = [field for field in log.fields() if field.name == "ts"]
    batches = [batch for file in log.live_files(fields) for (batch,) in log.scan(file, fields)]
    times = sorted(f"{time:%H:%M}" for batch in batches for time in batch.to_pylist())
    assert times == ["10:00", "10:01", "11:00", "12:00"]
