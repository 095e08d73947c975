"""Compares ``auto``, a table's own settings and the best fixed delay on its history."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from enum import StrEnum

from airflow_watermark.model.commits import Kind
from airflow_watermark.model.outlook import show_goal
from airflow_watermark.model.times import EARLIEST, show_duration
from airflow_watermark.policies.contract import built_in
from airflow_watermark.store.homes import PAUSED, STORE
from airflow_watermark.store.settings import (
    EVENT_TIME_COLUMN,
    KAFKA_KEYS,
    PREFIX,
    SETTINGS,
    VALID_FROM,
    as_properties,
    parse_settings,
)
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState, load_table_state
from airflow_watermark.tools.backtest.recording import RecordedLog, Recording
from airflow_watermark.tools.backtest.scores import BacktestGoal, LandedPartitions, ReleaseScore
from airflow_watermark.tools.replay import Replay

ShowProgress = Callable[[str], AbstractContextManager[Callable[[int, int], None]]]

FEWEST_PARTITIONS = 24
#: ``auto`` aims at the goal, so it lands on either side of it: by up to this factor.
AUTO_TOLERANCE = 1.15

_SOURCE_COLUMN, _FORMAT = PREFIX + "source-column", PREFIX + "event-time-format"
#: They name values of the source column, and mean nothing under another.
_SOURCE_LISTS = (PREFIX + "expected-sources", PREFIX + "retired-sources")
#: A table has a goal or these, never both.
_HAND_TUNED = ("policy", "percentile", "window-commits", "window-duration", "delay", "idle-timeout")
#: They say where a watermark is kept or that it is not computed, and not when a partition is complete.
_NOT_REPLAYED = (STORE, PAUSED, PREFIX + "tag-retention", PREFIX + "mode", PREFIX + "read-from", *KAFKA_KEYS)


class BacktestVerdict(StrEnum):
    CONFIRMED = "confirmed"
    NOT_CONFIRMED = "not-confirmed"
    TOO_SHORT = "too-short"


@dataclass(frozen=True, kw_only=True)
class Trial:
    name: str
    #: The settings that were replayed, or else the fixed delay.
    properties: Mapping[str, str] | None = None
    delay: int | None = None
    whole: ReleaseScore
    #: The first two thirds of the partitions, and the rest. None when the history is too short to split.
    earlier: ReleaseScore | None = None
    later: ReleaseScore | None = None
    #: Whether it keeps to the goal, and does not do so by holding partitions for ever.
    passes: bool


@dataclass(frozen=True, kw_only=True)
class Comparison:
    goal: BacktestGoal
    every: int
    recording: Recording
    partitions: LandedPartitions
    #: The index of the later part's first partition. None when the history is too short to judge.
    split: int | None
    #: None for a goal of 100%, which no estimate can promise.
    auto: Trial | None = None
    #: None unless the table has a policy that can be replayed.
    current: Trial | None = None
    fixed: Trial | None = None

    @property
    def chosen(self) -> Trial | None:
        """``auto`` comes first, as a history shows little of how a hand-tuned policy takes a bad day."""
        return next((t for t in (self.auto, self.current) if self.split and t and t.passes), None)

    @property
    def verdict(self) -> BacktestVerdict:
        if self.split is None:
            return BacktestVerdict.TOO_SHORT
        return BacktestVerdict.CONFIRMED if self.chosen else BacktestVerdict.NOT_CONFIRMED

    def changes(self) -> tuple[dict[str, str], list[str]]:
        """The properties to set and to remove, for the table to behave as the chosen trial did."""
        if self.chosen is None or (wanted := self.chosen.properties) is None:
            return {}, []
        stored = _replayable(self.recording.state.properties)
        return {k: v for k, v in wanted.items() if stored.get(k) != v}, [k for k in stored if k not in wanted]


def backtest(
    table: Table,
    goal: BacktestGoal,
    *,
    every: int,
    settings: Mapping[str, object] | None = None,
    last: int | None = None,
    progress: ShowProgress = lambda what: nullcontext(lambda done, total: None),
) -> Comparison | None:
    """None if no retained commit added rows. ``settings`` override the table's, for this run only."""

    def record(state: TableState, digests: bool) -> Recording:
        with progress("Reading commits") as reading:
            return Recording(state, every=every, last=last, digests=digests, on_progress=reading)

    with table.faults():
        stored, given = load_table_state(table), as_properties(settings)
        state = _overridden(stored, given)
        # Its own sources stay, so that the comparison shows what another column would change.
        own = _overridden(stored, {key: value for key, value in given.items() if key != _SOURCE_COLUMN})
        # Kafka's past offsets are not known.
        can_replay = EVENT_TIME_COLUMN in stored.properties and own.settings.policy != "kafka"
        policy = built_in(own.settings.policy) if can_replay else None
        digests = bool(policy and (request := policy.request(own)) and request.digests)
        reads_alike = own.settings.source_column == state.settings.source_column
        recording = record(state, digests and reads_alike)
        if not recording.landings:
            return None
        found = _unplayed(recording, goal, every)
        if not len(found.partitions):
            return found
        delay = found.partitions.best_fixed_delay(goal)
        name, released = f"fixed delay {show_duration(delay)}", found.partitions.after_delay(delay)
        fixed, auto, current = replace(_scored(found, name, released), delay=delay), None, None
        if goal.late:
            auto = _replayed(found, recording, _with_goal(_settings_of(state), goal), progress)
        if policy and auto and parse_settings(auto.properties or {}) == parse_settings(_settings_of(own)):
            current = auto = replace(auto, properties=_settings_of(own))
        elif policy:
            theirs = recording if reads_alike else record(own, digests)
            current = _replayed(found, theirs, _settings_of(own), progress)
    return replace(found, auto=auto, current=current, fixed=fixed)


def _overridden(state: TableState, given: Mapping[str, str]) -> TableState:
    changed = {k: v for k, v in given.items() if v.strip() != state.properties.get(k, "").strip()}
    stale = [_FORMAT] if EVENT_TIME_COLUMN in changed and _FORMAT not in given else []
    stale += _SOURCE_LISTS if _SOURCE_COLUMN in changed else ()
    return state.supplying({**dict.fromkeys(stale, ""), **changed})


def _replayable(properties: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in properties.items() if k in SETTINGS and k not in _NOT_REPLAYED and v}


def _settings_of(state: TableState) -> dict[str, str]:
    return _replayable({**state.properties, **state.supplied})


def _with_goal(properties: Mapping[str, str], goal: BacktestGoal) -> dict[str, str]:
    kept = {key: value for key, value in properties.items() if key.removeprefix(PREFIX) not in _HAND_TUNED}
    return kept | {PREFIX + "completeness": show_goal(round(1 - goal.late, 10))}


def _unplayed(recording: Recording, goal: BacktestGoal, every: int) -> Comparison:
    settings = recording.state.settings
    # Which of a rewrite's rows are new is not known.
    commits = [
        (each.time, each.summary.spans if each.summary and each.kind is not Kind.REWRITE else ())
        for each in recording.landings
    ]
    partitions = LandedPartitions(commits, settings.boundaries, settings.valid_from or EARLIEST)
    split, rows = len(partitions) * 2 // 3, partitions.rows
    is_enough = len(rows) >= FEWEST_PARTITIONS and any(rows[:split]) and any(rows[split:])
    return Comparison(
        goal=goal, every=every, recording=recording, partitions=partitions, split=split if is_enough else None
    )


def _replayed(
    found: Comparison, recording: Recording, properties: Mapping[str, str], progress: ShowProgress
) -> Trial:
    settings, landings, partitions = parse_settings(properties), recording.landings, found.partitions
    if settings.goal:
        words = [f"auto {show_goal(settings.goal)}"]
    else:
        tuned = ((key, properties.get(PREFIX + key)) for key in _HAND_TUNED[1:])
        words = [settings.policy, *(f"{key} {value.strip()}" for key, value in tuned if value)]
    name = ", ".join(words + [f"per {settings.source_column}"] * bool(settings.source_column))

    edges, first, last = [partitions.starts[0], *partitions.ends], landings[0].time, landings[-1].time
    # Or auto would store its own, from the files of the head, and hold the first partitions.
    log = RecordedLog(recording, {VALID_FROM: "off", **properties})
    replay = Replay(log, landings, edges, found.every)
    with progress(f"Replaying {settings.policy}") as replaying:
        for now, _ in replay.publishes(last):
            replaying((now - first) // found.every, (last - first) // found.every + 1)
    trial = _scored(found, name, replay.released, AUTO_TOLERANCE if settings.goal else 1)
    return replace(trial, properties=properties)


def _scored(found: Comparison, name: str, released: Mapping[int, int], tolerance: float = 1) -> Trial:
    partitions, split, goal = found.partitions, found.split, found.goal
    whole, earlier, later = partitions.score(released), None, None
    if split:
        earlier, later = (partitions.score(released, part) for part in (slice(split), slice(split, None)))
    # A careful start must not hide a miss in the later part, beyond what chance explains.
    loose, last = replace(goal, late=goal.late * tolerance), later or whole
    passes = loose.met_by(whole) and loose.met_by(last, errors=-2) and not last.is_mostly_held
    return Trial(name=name, whole=whole, earlier=earlier, later=later, passes=passes)
