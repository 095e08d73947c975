"""What a publisher notes about its last look at a table, so that others can tell why without scanning."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any

import msgspec

from airflow_watermark.model.holds import Range
from airflow_watermark.model.results import CommitRange, SourceFigures
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import TableRef, ref_from_dict, ref_to_dict
from airflow_watermark.store.codec import decode, encode

_MOST_SOURCES = 50
_MOST_COMMITS = 24


@dataclass(frozen=True, kw_only=True)
class Record:
    ref: TableRef
    at: int
    #: After this long with no newer look, the publisher is taken not to be running.
    stale_after: int
    state: State
    reason: str
    watermark: int | None = None
    snapshot_id: int | None = None
    advanced: bool = False
    dag_id: str | None = None
    task_id: str | None = None
    source_count: int = 0
    #: The slowest, and the newest; only so many of each are stored.
    sources: Sequence[SourceFigures] = ()
    commits: Sequence[CommitRange] = ()
    stalled: bool = False
    held: Sequence[Range] = ()
    #: Until then, a publisher that finds the same fingerprint has nothing to do.
    due_at: int | None = None
    fingerprint: str = ""

    def to_json(self) -> str:
        bounded = {"sources": self.sources[:_MOST_SOURCES], "commits": self.commits[:_MOST_COMMITS]}
        return encode({**vars(self), "ref": ref_to_dict(self.ref), **bounded})

    @classmethod
    def from_json(cls, text: str) -> "Record | None":
        """None for what cannot be read: a record only explains, and the next run replaces it."""
        try:
            data = msgspec.structs.asdict(decode(text, _RecordJson))
            return cls(**{**data, "ref": ref_from_dict(data["ref"])})
        except (ValueError, TypeError):
            return None

    def is_stale(self, now: int) -> bool:
        return now - self.at > self.stale_after


#: A record's own fields, with the table as ``ref_to_dict`` gives it.
_RecordJson: Any = msgspec.defstruct(
    "_RecordJson",
    [("ref", dict[str, str | bool | None])]
    + [
        (each.name, each.type, each.default) if each.default is not MISSING else (each.name, each.type)
        for each in fields(Record)
        if each.name != "ref"
    ],
    kw_only=True,
)
