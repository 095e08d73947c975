"""Format version 1, as text. Users' tables hold it, so these literals never change."""

from airflow_watermark.commits.stamps import Stamp, read_stamp, write_stamp
from airflow_watermark.model.commits import Position
from airflow_watermark.model.results import LateCursor
from airflow_watermark.store import state
from airflow_watermark.store.holds import write_holds
from airflow_watermark.store.settings import Settings, parse_settings

UUID = "6f1c0e9e-0000-4000-8000-000000000001"
ANCHOR = (
    '{"snapshot-id":42,"sequence-number":7,"timestamp-ms":1772364000000,'
    f'"total-records":9,"table-uuid":"{UUID}"}}'
)
PROPERTIES = {
    "watermark.finalized-through": "2026-03-01T11:00:00Z",
    "watermark.snapshot-id": "42",
    "watermark.published-at": "2026-03-01T11:21:00Z",
    "watermark.format-version": "1",
    "watermark.state.basis": "idle",
    "watermark.state.anchor": ANCHOR,
    "watermark.state.columns": '{"ts":2,"shard":3}',
    "watermark.state.releases": '[[1772362800,7,1772364000000,1772364060,"idle"]]',
    "watermark.state.sources": f'{{"through":{ANCHOR},"column":3,"rule":"r",'
    '"retired":["c"],"sources":{"a":[null,1,2],"b":[3,1,4]}}',
}
SUMMARY = {
    "watermark.event-time.column": "ts",
    "watermark.event-time.min": "1000",
    "watermark.event-time.max": "3000",
    "watermark.event-time.count": "2",
    "watermark.event-time.reading": "us UTC",
    "watermark.source.column": "shard",
    "watermark.source.figures": '{"a":[1000,3000,2],"b":null}',
}


def test_table_properties():
    position = Position(7, 1772364000000)
    anchor = state.Anchor(42, position, 9, UUID)
    published = state.Published(1772362800000, 42, 1772364060000, anchor, state.Basis.IDLE, False)
    releases = [state.Release(1772362800000, position, 1772364060000, state.Basis.IDLE)]
    progress = {"a": state.SourceProgress(None, 1, 2), "b": state.SourceProgress(3, 1, 4)}
    sources = state.StoredSources(state.SourceMemory(progress, position), anchor, 3, "r", frozenset("c"))

    assert state.read_published(PROPERTIES) == published
    assert state.read_releases(PROPERTIES) == releases
    assert state.read_sources(PROPERTIES) == sources
    assert state.read_columns(PROPERTIES) == {"ts": 2, "shard": 3}
    assert parse_settings(PROPERTIES) == Settings()
    written = state.write_published(published.watermark, anchor, published.basis, published.published_at)
    written |= write_holds([]) | state.write_releases(releases) | state.write_sources(sources)
    assert written | state.write_columns({"ts": 2, "shard": 3}) == PROPERTIES


def test_snapshot_summaries():
    sources = {"a": (1000, 3000, 2), "b": None}
    stamp = Stamp(
        column="ts", figures=(1000, 3000, 2), reading="us UTC", source_column="shard", sources=sources
    )
    assert read_stamp(SUMMARY, Settings(), 3) == stamp
    assert write_stamp(stamp) == SUMMARY


def test_late_data_cursors():
    text = f"1:{UUID}:42:7:1772364000000:1772362800000"
    assert LateCursor.parse(text) == LateCursor(UUID, 42, Position(7, 1772364000000), 1772362800000)
    assert str(LateCursor.parse(text)) == text
