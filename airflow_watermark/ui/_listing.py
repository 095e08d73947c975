"""Which rows a request asks for, and in what order."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query

from airflow_watermark.model.status import State
from airflow_watermark.model.tables import connection_key
from airflow_watermark.status.scoring import GoalVerdict, TableScore
from airflow_watermark.ui._row import FAULTS, Flag, Row

_RANK = {state: rank for rank, state in enumerate(State)}
#: A row with no value comes last, whichever way the column is sorted.
_KEYS: Mapping[str, Callable[[Row], Any]] = {
    "table": lambda row: row.ref.table.casefold(),
    "state": lambda row: row.state and _RANK[row.state],
    "watermark": lambda row: row.watermark,
    "lag": lambda row: row.lag,
    "reason": lambda row: row.reason.casefold(),
    "goal": lambda row: _lateness(row.score),
    "tasks": lambda row: len(row.held),
}


@dataclass
class TableQuery:
    """Its fields are the query's parameters."""

    q: str = ""
    state: State | None = None
    flag: Flag | None = None
    dag_id: str = ""
    task_id: str = ""
    #: A column, with a minus in front for highest first. The default is "state", which is worst first.
    sort: Annotated[str, Query(pattern=f"^(-?({'|'.join(_KEYS)}))?$")] = ""

    def search(self, rows: Sequence[Row]) -> list[Row]:
        """Those that match, in any state."""
        return [row for row in rows if row.matches(self.q, self.dag_id, self.task_id)]

    def select(self, found: Sequence[Row]) -> tuple[list[Row], dict[State | None, int]]:
        """Of those that ``search`` found: the rows to show, and how many there are in each state."""
        counts = Counter(row.state for row in found)
        key = _KEYS[self.sort.lstrip("-") or "state"]
        # Sorting is stable, so this decides between equals.
        chosen = (row for row in found if self.state in (None, row.state) and self.flag in (None, *row.flags))
        shown = sorted(chosen, key=_urgency)
        known = sorted((row for row in shown if key(row) is not None), key=key, reverse=self.sort[:1] == "-")
        states = {state: counts[state] for state in (*State, None) if state in counts}
        return known + [row for row in shown if key(row) is None], states


def _lateness(score: TableScore | None) -> tuple[int, float] | None:
    """First those that miss their goal, by how many times over; then those that may; then by late share."""
    if score is None or (share := score.late_share) is None:
        return None
    if score.verdict is GoalVerdict.MISSED and score.goal is not None:
        return 2, share / max(1 - score.goal, 1e-12)
    return int(score.verdict is GoalVerdict.UNKNOWN), share


def _urgency(row: Row) -> tuple[bool, int, str, str]:
    return not row.held, -(row.lag or 0), row.ref.table, row.id


def flag_counts(rows: Sequence[Row]) -> dict[Flag, int]:
    return {flag: sum(flag in row.flags for row in rows) for flag in Flag}


def outages(rows: Sequence[Row]) -> list[list[Row]]:
    """The tables that could not be read, for each connection of which any is unreachable or several fail."""
    groups: dict[object, list[Row]] = {}
    for row in rows:
        if row.state in FAULTS or row.read_error:
            groups.setdefault(connection_key(row.ref), []).append(row)
    return [group for group in groups.values() if group[1:] or group[0].state is State.UNREACHABLE]
