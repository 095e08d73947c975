"""Stored values and settings past their limits are refused in a line, and a reset mends the state."""

import json

import pytest

from airflow_watermark.commits import stamps
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.commits import Position
from airflow_watermark.model.results import CommitRange, LateCursor, SourceFigures
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.runtime import variables
from airflow_watermark.store import codec, state
from airflow_watermark.store.records import Record
from airflow_watermark.store.settings import SETTING_KEYS, Settings, parse_settings
from tests.support.iceberg import ORDERS, stored
from tests.support.lake import at

DEEP = "[" * 100_000 + "]" * 100_000
HUGE = "9" * 5000
ANCHOR = state.Anchor(1, Position(1, 1), 1, "uuid")
LINE = 400


def short(value):
    return str(value)[:30]


@pytest.mark.parametrize(
    "damage",
    [
        *({key: DEEP} for key in (state.ANCHOR, state.COLUMNS, state.RELEASES, state.SOURCES, state.BASIS)),
        *({state.VERSION: text} for text in (HUGE, "9" * 20, "\u0663", "0", "v2")),
        {state.VERSION + ".1": "x"},
        {state.SNAPSHOT_ID: "9" * 20},
        {state.FINALIZED_THROUGH: "2026-03-01T10:00:00." + HUGE},
        {state.RELEASES: f'[[{"9" * 400},1,1,1,"idle"]]'},
        {state.COLUMNS: '{"ts":1e999}'},
        {f"{state.ANCHOR}.{n}": " " for n in range(1, 4097)},
    ],
    ids=short,
)
def test_a_reset_mends_state_that_is_past_a_limit(lake, hook, damage):
    lake.create(source_column="shard")
    lake.append("10:20")
    hook.publish_watermark(ORDERS)
    lake.set(properties=damage)
    lake.append("11:20")
    with pytest.raises(MalformedStateError, match="reset") as raised:
        hook.publish_watermark(ORDERS)
    assert len(str(raised.value)) < LINE
    hook.reset_watermark(ORDERS, at("09:00"))
    assert hook.publish_watermark(ORDERS).watermark.time == at("11:00")


def test_the_limits_are_the_stated_ones():
    assert codec.decode("[" * 32 + "]" * 32, list)
    assert codec.decode(f"[{2**63 - 1},{-(2**63)}]", list[int])
    for text, why in (
        ("[" * 33 + "]" * 33, "32 deep"),
        (f"[{2**63}]", "64 bits"),
        (" " * 8_000_001, "8,000,000"),
    ):
        with pytest.raises(ValueError, match=why):
            codec.decode(text, list)


def sources_named(length):
    names = {f"{n:04d}".ljust(length, "\u6e90"): state.SourceProgress(2**62, 1, 2) for n in range(1024)}
    return state.StoredSources(state.SourceMemory(names, ANCHOR.position), ANCHOR, 3, "rule")


def test_all_sources_fit_with_long_names_and_what_would_not_be_read_is_not_written():
    properties = state.write_sources(sources_named(1000))
    assert all(len(piece.encode()) <= 3900 for piece in properties.values())
    assert state.read_sources(properties) == sources_named(1000)
    assert (
        len(
            parse_settings(
                {"watermark.retired-sources": ",".join(sources_named(1000).memory.sources)}
            ).retired_sources
        )
        == 1024
    )
    with pytest.raises(ConfigurationError, match="shorter"):
        state.write_sources(sources_named(2000))


def test_an_unknown_basis_is_kept(lake, hook):
    lake.create()
    lake.append("10:20")
    hook.publish_watermark(ORDERS)
    releases = lake.load().properties[state.RELEASES].replace("evidence", "foretold")
    lake.set(properties={state.BASIS: "foretold", state.RELEASES: releases})
    assert state.read_published(lake.load().properties).basis == "foretold"
    assert hook.get_watermark(ORDERS).time == at("10:00")
    lake.append("11:20")
    hook.publish_watermark(ORDERS)
    assert [row[-1] for row in json.loads(lake.load().properties[state.RELEASES])] == ["foretold", "evidence"]


STAMP = {stamps.COLUMN: "ts", stamps.MIN: "1772366400000", stamps.MAX: "1772366400000", stamps.COUNT: "1"}


@pytest.mark.parametrize(
    "damage",
    [
        {stamps.SOURCES: DEEP},
        {stamps.SOURCES: '{"a":[1e999,1e999,1]}'},
        {stamps.MAX: "9" * 400},
        {stamps.COUNT: "x" * 5000},
        {stamps.DIGEST: "A" * 1_000_001},
    ],
    ids=short,
)
def test_a_stamp_past_a_limit_is_ignored(lake, hook, damage):
    with pytest.raises(ValueError, match=r"^.{1,250}$"):
        stamps.read_stamp(STAMP | damage, Settings(), 1)
    lake.create()
    lake.append("10:20", summary=STAMP | damage)
    hook.publish_watermark(ORDERS)
    assert stored(lake) == at("10:00")


@pytest.mark.parametrize("key", SETTING_KEYS)
def test_every_setting_is_refused_in_a_line(key):
    for value in (DEEP, "1" * 100_000 + "..", "x" * 2_000_001):
        with pytest.raises(ConfigurationError, match=key) as raised:
            parse_settings({key: value})
        assert len(str(raised.value)) < LINE


@pytest.mark.parametrize("name", ["tag-retention", "delay", "idle-timeout", "window-duration"])
def test_durations_have_a_limit(name):
    assert parse_settings({f"watermark.{name}": "365000d"}) != Settings()
    for value in ("365001d", "999999999999d", "9" * 150 + "w"):
        with pytest.raises(ConfigurationError, match="at most 365000d"):
            parse_settings({f"watermark.{name}": value})


def test_ranges_cannot_add_up_to_any_number_of_names():
    with pytest.raises(ConfigurationError, match="10,000 names"):
        parse_settings({"watermark.retired-sources": ",".join(f"s{n}-0..1023" for n in range(50_000))})


def test_a_record_past_a_limit_is_ignored():
    record = Record(
        ref=IcebergTable(ORDERS),
        at=77,
        stale_after=1,
        state=State.HELD,
        reason="\u00e9",
        sources=[SourceFigures("a", None, 88, False)],
        commits=[CommitRange(1, 2, 3, 4, 5)],
        held=[],
    )
    text = record.to_json()
    assert Record.from_json(text) == record
    for old, new in (("77", DEEP), ("88", "9" * 400), ("88", '"x"')):
        assert Record.from_json(text.replace(old, new)) is None


@pytest.mark.parametrize("value", [DEEP, "[" * 40 + "]" * 40, HUGE], ids=short)
def test_a_variable_past_a_limit_is_named(supervisor, value):
    supervisor.variables["the-key"] = f'{{"version":1,"skipped":{value}}}'
    with pytest.raises(MalformedStateError, match="'the-key'") as raised:
        variables.load_state("the-key")
    assert len(str(raised.value)) < LINE


@pytest.mark.parametrize("text", [DEEP, f"1:u:1:1:1:{'9' * 400}", f"1:{'u' * 5000}:1:1:1:"], ids=short)
def test_a_cursor_past_a_limit_is_refused_in_a_line(text):
    with pytest.raises(ConfigurationError, match=r"^.{1,100} is not a late-data cursor"):
        LateCursor.parse(text)
