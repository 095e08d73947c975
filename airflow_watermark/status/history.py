"""A table's recent past, whatever its format."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice, takewhile
from typing import NamedTuple

from airflow_watermark._clock import now_millis
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.results import SourceFigures
from airflow_watermark.model.status import Status
from airflow_watermark.model.tables import given_fields
from airflow_watermark.model.times import MINUTE, parse_zone
from airflow_watermark.status.foreign import past_values
from airflow_watermark.status.reader import supplied_by
from airflow_watermark.store.homes import identified
from airflow_watermark.store.settings import SETTING_KEYS, shown_defaults
from airflow_watermark.store.state import read_sources
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState, load_table_state


@dataclass(frozen=True, slots=True)
class PastCommit:
    snapshot_id: int
    committed_at: int
    #: The lowest and highest event time of each file, or of each source and partition.
    spans: Sequence[tuple[int, int]]
    rows: int
    #: The watermark in force when it landed.
    watermark: int | None
    #: Whether its rows may be old ones, written again.
    rewrite: bool

    @property
    def low(self) -> int:
        return min(low for low, _ in self.spans)

    @property
    def high(self) -> int:
        return max(high for _, high in self.spans)

    @property
    def is_late(self) -> bool:
        return self.watermark is not None and self.low < self.watermark and not self.rewrite


class WatermarkStep(NamedTuple):
    at: int
    watermark: int


class SettingInForce(NamedTuple):
    name: str
    value: str
    is_default: bool


@dataclass(frozen=True, kw_only=True)
class TableHistory:
    boundaries: Boundaries = field(default_factory=Boundaries)
    #: Both oldest first.
    steps: Sequence[WatermarkStep] = ()
    commits: Sequence[PastCommit] = ()
    #: As of the last publish that stored anything, slowest first.
    sources: Sequence[SourceFigures] = ()
    settings: Sequence[SettingInForce] = ()
    identity: str | None = None
    follows_kafka: bool = False
    retired_sources: frozenset[str] = frozenset()
    #: A partition that was released by then may have had late rows in commits that were not counted.
    unseen_until: int | None = None
    #: What is left out, and why.
    note: str | None = None


_MOST_COMMITS = 200
#: Seconds that one reading spends on a writer's past watermarks.
_BUDGET = 3.0
#: A commit that no publish has counted for this long leaves late rows unknown.
_COUNTED_WITHIN = 15 * MINUTE
#: The fields of a table's description that say where it is, rather than how it is read.
_ADDRESS = ("table", "conn_id", "catalog_name")


def read_history(table: Table, status: Status) -> TableHistory:
    with table.faults():
        # Only the watermark that a format's writers keep has no boundaries.
        if status.boundaries is None and table.catalog.own_reader(table.ref):
            return _of_writer(table)
        state = load_table_state(table).supplying(supplied_by(table.ref))
        known = TableHistory(
            boundaries=state.settings.boundaries,
            settings=list(_settings(state)),
            identity=state.log.identity,
            follows_kafka=state.settings.follows_kafka,
        )
        if foreign := state.settings.read_from:
            steps = [WatermarkStep(*step) for step in past_values(state, foreign)][-_MOST_COMMITS:]
            note = f"The {foreign} keeps no past values." if foreign.place == "property" else None
            return replace(known, steps=steps, note=note)
        now = now_millis()
        return replace(
            known,
            steps=[WatermarkStep(release.published_at, release.watermark) for release in state.releases],
            commits=_commits(state),
            sources=_sources(state),
            retired_sources=state.settings.retired_sources,
            unseen_until=state.cache.memory.unseen_until if _is_counted(state, now) else now,
        )


def _of_writer(table: Table) -> TableHistory:
    deadline, given = time.monotonic() + _BUDGET, given_fields(table.ref)
    past = takewhile(lambda _: time.monotonic() < deadline, table.catalog.own_past(table.ref))
    options = {name: value for name, value in asdict(table.ref).items() if name not in _ADDRESS}
    return TableHistory(
        boundaries=Boundaries(zone=parse_zone(options.get("timezone", "UTC"), what="timezone")),
        steps=[WatermarkStep(*step) for step in past][::-1],
        identity=identified(table, table.load()).identity,
        settings=[SettingInForce(name, str(value), name not in given) for name, value in options.items()],
        note="The line is the writer's watermark in each snapshot.",
    )


def _commits(state: TableState) -> list[PastCommit]:
    history = state.history()
    return [
        PastCommit(
            commit.key.id,
            commit.key.position.committed_at,
            sorted({(span.low, span.high) for span in spans}),
            sum(span.rows for span in spans),
            history.watermark_at(commit.key.position),
            commit.kind is not Kind.APPEND,
        )
        for commit in islice(state.cache.chain(state.cache.last_seen()), _MOST_COMMITS)
        if commit.summary and (spans := [*commit.summary.spans, *filter(None, [commit.summary.future])])
    ][::-1]


def _is_counted(state: TableState, now: int) -> bool:
    """Whether every commit has been counted, but for recent ones that the next publish will still find."""
    through, oldest = state.cache.memory.through, None
    for oldest in islice(state.log.entries(), _MOST_COMMITS):
        if oldest.key == through:
            return True
        if now - oldest.committed_at > _COUNTED_WITHIN:
            return False
    parent = oldest and state.cache.parent_of(oldest)
    return parent is not None and parent.key == through


def _sources(state: TableState) -> list[SourceFigures]:
    stored = read_sources(state.properties) if state.settings.source_column else None
    found = {name: SourceFigures(name, None, None, False) for name in state.settings.expected_sources}
    for name, source in stored.memory.sources.items() if stored else ():
        found[name] = SourceFigures(name, source.progress, source.last_seen, False)
    live = (source for name, source in found.items() if name not in state.settings.retired_sources)
    return sorted(live, key=lambda source: (source.progress is not None, source.progress or 0, source.name))


def _settings(state: TableState) -> Iterator[SettingInForce]:
    """Those that the description and the table set, and the defaults that matter to it."""
    for name, value in given_fields(state.table.ref).items():
        if name not in _ADDRESS:
            yield SettingInForce(name, str(value), False)
    defaults = shown_defaults(state.settings)
    for key in SETTING_KEYS:
        if key in state.properties:
            yield SettingInForce(key, state.properties[key], False)
        elif default := defaults.get(key):
            yield SettingInForce(key, default, True)
