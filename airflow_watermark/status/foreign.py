"""Reads a watermark that another system keeps on a table."""

from collections.abc import Iterator, Mapping
from functools import partial

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.abilities import HistoryLog
from airflow_watermark.model.commits import Entry
from airflow_watermark.model.status import State, Status, Watermark, watermark_at
from airflow_watermark.model.times import (
    MINUTE,
    PLACEHOLDER_BEFORE,
    is_ahead,
    parse_instant,
    scale_to_millis,
    show_duration,
    show_time,
    to_millis,
)
from airflow_watermark.store.setting_values import Foreign
from airflow_watermark.store.settings import SETTINGS
from airflow_watermark.store.table_state import TableState

ACCEPTED_ROLLBACK = "watermark.state.accepted-rollback"
_SOURCES = ("watermark.expected-sources", "watermark.retired-sources")
_RETIRE = " (if it is gone, name it in watermark.retired-sources)"
_UNSET = ("-1", str(-(2**63)))
#: Lag beyond one partition that is called a stall. It chooses the reason, never what is released.
_GRACE = 30 * MINUTE


def foreign_status(state: TableState, foreign: Foreign, now: int) -> Status:
    settings = state.settings
    status = partial(Status, table=state.name, boundaries=settings.boundaries, valid_from=settings.valid_from)
    if settings.paused:
        # It cannot be stopped or reset, so distrusting it is the only way to hold Dags for a repair.
        reason = f"watermark.paused is true, so the {foreign} is not trusted"
        return status(watermark=None, state=State.PAUSED, reason=reason)
    if (head := state.log.head) is None:
        return status(watermark=None, state=State.WARMING_UP, reason="the table has no snapshot yet")
    if (undone := unaccepted_rollback(state)) is not None:
        reason = (
            f"the table was rolled back or replaced, and the {foreign} does not allow for the rows of "
            f"snapshot {undone}; restore them, then reset the watermark to none"
        )
        return status(watermark=None, state=State.ROLLED_BACK, reason=reason)
    watermark, reason = _read(state, head.id, foreign, max(now, head.committed_at))
    if watermark is None:
        return status(watermark=None, state=State.WARMING_UP, reason=reason)
    allowed = settings.granularity + _GRACE
    stalls_at, committed = to_millis(watermark.time) + allowed, head.committed_at
    if now < stalls_at:
        return status(watermark=watermark, state=State.ADVANCING, reason=reason, expires_at=stalls_at)
    if committed < stalls_at:
        why = f"nothing has been committed since {show_time(committed // 1000 * 1000)}"
    else:
        why = (
            f"it is over {show_duration(allowed)} behind the table's commits, "
            "so the writer is catching up or one of its inputs is silent"
        )
    return status(watermark=watermark, state=State.HELD, reason=f"{why} ({reason})")


def _read(state: TableState, head_id: int, foreign: Foreign, latest: int) -> tuple[Watermark | None, str]:
    """The watermark, and where it was found. A property past ``latest`` is explained by no clock."""
    if foreign.place == "property":
        values = dict(_values(state.properties, foreign, latest))
        if not values:
            return None, f"the {foreign} is not set yet"
        key, time = min(values.items(), key=lambda item: (item[1] is not None, item[1] or 0))
        if time is None:
            return None, f"the property {key} has no value yet"
        snapshot_id, reason = head_id, f"read from the property {key}"
        reason += f", the lowest of {len(values)}" if len(values) > 1 else ""
    else:
        bests = _highest_by_writer(state, foreign)
        if silent := sorted(writer for writer, best in bests.items() if best is None):
            of = f" from the connector {silent[0]}{_RETIRE}" if len(bests) > 1 else ""
            return None, f"no retained snapshot has the {foreign}{of}"
        found = {writer: best for writer, best in bests.items() if best}
        slowest = min(found, key=lambda writer: found[writer][0])
        time, entry, key = found[slowest]
        reason = f"read from {key} in the summary of snapshot {entry.id}"
        reason += f", by {slowest}, the slowest of {len(found)} connectors{_RETIRE}" if len(found) > 1 else ""
        # The others' rows for that time may have come later.
        entry = max((best[1] for best in found.values()), key=lambda entry: entry.position)
        snapshot_id = head_id if state.predates_backfill(entry.position) else entry.id
    return watermark_at(time, snapshot_id), reason


def _highest_by_writer(state: TableState, foreign: Foreign) -> dict[str, tuple[int, Entry, str] | None]:
    """A later commit can carry a lower value, or none, and takes back nothing that had landed."""
    expected, retired = (SETTINGS[key].read(key, state.properties.get(key, "")) or () for key in _SOURCES)
    if not foreign.writer_prefix or "watermark.source-column" in state.properties:
        expected = ()  # They are no connectors.
    bests: dict[str, tuple[int, Entry, str] | None] = dict.fromkeys(expected)
    for entry in state.log.entries():
        if writer := foreign.writer_of(entry.notes):
            bests.setdefault(writer, None)
        for key, time in _values(entry.notes, foreign, entry.committed_at):
            if time is not None and ((best := bests.get(writer)) is None or time > best[0]):
                bests[writer] = time, entry, key
    return {writer: best for writer, best in bests.items() if writer not in retired} or {"": None}


def unaccepted_rollback(state: TableState) -> int | None:
    """The writer carries on past the rows that a rollback took, so only a person can say they are back."""
    undone = state.log.last_undone() if isinstance(state.log, HistoryLog) else None
    return None if state.properties.get(ACCEPTED_ROLLBACK) == str(undone) else undone


def past_values(state: TableState, foreign: Foreign) -> Iterator[tuple[int, int]]:
    """``(commit time, watermark)`` for each rise, oldest first. A property has no past."""
    highest = PLACEHOLDER_BEFORE - 1
    for snapshot in () if foreign.place == "property" else reversed(list(state.log.entries())):
        for _, time in _values(snapshot.notes, foreign, snapshot.committed_at):
            if time is not None and time > highest:
                yield snapshot.committed_at, (highest := time)


def _values(stored: Mapping[str, str], foreign: Foreign, latest: int) -> Iterator[tuple[str, int | None]]:
    for pattern, unit in foreign.keys:
        keys = [key for key in stored if key.startswith(pattern[:-1])] if pattern.endswith("*") else [pattern]
        for key in keys:
            if key in stored:
                yield key, _parse(key, stored[key], unit, latest)


def _parse(key: str, text: str, unit: str, latest: int) -> int | None:
    fix = "Check the unit in read-from (property:KEY:UNIT or summary:KEY:UNIT) and the writer's clock."
    try:
        if text.strip() in _UNSET:
            return None
        time = parse_instant(text) if unit == "iso" else scale_to_millis(int(text), unit)
    except ValueError:
        raise MalformedStateError(f"{key} is {text[:80]!r}, which is not a time in {unit}. {fix}") from None
    if is_ahead(time, latest):
        raise ConfigurationError(
            f"{key} is {text!r}, which in the unit {unit} lies in the future ({show_time(time)}). {fix}"
        )
    return time
