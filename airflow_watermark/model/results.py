"""What the hooks report back: of a publish, of each partition, and of late rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, tzinfo
from enum import StrEnum
from typing import Any, NamedTuple

import pendulum

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, WatermarkError
from airflow_watermark.model.commits import Position
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import KafkaLag
from airflow_watermark.model.outlook import Outlook
from airflow_watermark.model.status import State, Watermark, fault_status, sentence, without_table
from airflow_watermark.model.text import parse_long, quote
from airflow_watermark.model.times import iso, show_time, to_millis


class SourceFigures(NamedTuple):
    name: str
    #: Epoch ms, or None while the source is warming up or has never been seen.
    progress: int | None
    last_seen: int | None
    idle: bool


class CommitRange(NamedTuple):
    snapshot_id: int
    committed_at: int
    low: int
    high: int
    rows: int


class NextChange(NamedTuple):
    """Until then, a publish of the unchanged table would find ``state``, and do nothing."""

    at: int
    state: State


@dataclass(frozen=True, kw_only=True)
class PublishResult:
    """``watermark`` is the one in force afterwards, whether or not this call ``advanced`` it."""

    table: str
    advanced: bool
    watermark: Watermark | None
    state: State
    reason: str

    # The rest is for records and metrics, and is not public.
    previous: Watermark | None = field(default=None, repr=False)
    #: The table belongs to another kind of publisher, and was left alone.
    skipped: bool = field(default=False, repr=False)
    publisher_key: str = field(default="", repr=False)
    location: str = field(default="", repr=False)
    #: None if every publish must look.
    next_change: NextChange | None = field(default=None, repr=False)
    #: A hash of the table and its state afterwards.
    fingerprint: str = field(default="", repr=False)
    conflicts: int = field(default=0, repr=False)
    #: The ranges that wait although the watermark has passed them.
    held: Sequence[Range] = field(default=(), repr=False)
    #: What a batch job declared, or what a merge's run had waited for.
    built: Range | None = field(default=None, repr=False)
    #: Slowest first.
    sources: Sequence[SourceFigures] = field(default=(), repr=False)
    #: Those that the decision read, newest first.
    commits: Sequence[CommitRange] = field(default=(), repr=False)
    outlook: Outlook | None = field(default=None, repr=False, compare=False)
    kafka: KafkaLag | None = field(default=None, repr=False, compare=False)

    @property
    def stalled(self) -> bool:
        """Under ``auto``: rows that are usual by now have not come."""
        return self.outlook is not None and self.outlook.stalled

    def __str__(self) -> str:
        return sentence(self.table, self.watermark, self.state, self.reason)


def failed_result(table: str, error: WatermarkError, lead: str) -> PublishResult:
    state = State.MISSING if isinstance(error, TableNotFoundError) else fault_status(table, error).state
    reason = f"{lead}: {without_table(table, error)}"
    return PublishResult(table=table, advanced=False, watermark=None, state=state, reason=reason)


def result_entry(result: PublishResult) -> dict[str, Any]:
    """A result as JSON."""
    return {
        "table": result.table,
        "advanced": result.advanced,
        "watermark": iso(to_millis(result.watermark.time)) if result.watermark else None,
        "snapshot_id": result.watermark.snapshot_id if result.watermark else None,
        "state": result.state.value,
        "reason": result.reason,
    }


class PartitionState(StrEnum):
    #: Not released yet.
    OPEN = "open"
    #: A hold covers it, whatever the watermark.
    HELD = "held"
    READY = "ready"
    #: Built by a run that went ahead without all of its input.
    PARTIAL = "partial"
    #: Built from an input that has changed since.
    STALE = "stale"


@dataclass(frozen=True, slots=True, kw_only=True)
class Partition:
    """``[start, end)`` of one table. Its counts are as of the last publish, and None where none are kept."""

    start: pendulum.DateTime
    end: pendulum.DateTime
    state: PartitionState
    #: How it was released; None until it is.
    basis: str | None
    reason: str
    #: Appended rows, and those of them that came after its release.
    rows: int | None
    late_rows: int | None
    #: Rows in upserts and rewrites, which may be old ones.
    changed_rows: int | None
    #: How often it has changed since its release.
    revision: int

    def to_dict(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        edges = {"start": iso(to_millis(self.start)), "end": iso(to_millis(self.end))}
        return {**values, **edges, "state": self.state.value}


@dataclass(frozen=True, slots=True)
class LatePartition:
    """A released partition, ``[start, end)``, that has received rows since."""

    start: pendulum.DateTime
    end: pendulum.DateTime
    #: Appended rows: an exact count.
    late_rows: int
    #: Rows in rewrites and upserts, some of which may be old ones: an upper bound.
    changed_rows_at_most: int
    #: It is the one line for all rows dated before 1971 or ``watermark.ignore-before``, and no partition.
    ignored: bool = False

    def __str__(self) -> str:
        counts = [f"{self.late_rows:,} late rows"] * bool(self.late_rows)
        counts += [f"at most {self.changed_rows_at_most:,} changed rows"] * bool(self.changed_rows_at_most)
        start = show_time(to_millis(self.start))
        if not self.ignored:
            return f"from {start}: {' and '.join(counts)}"
        return (
            f"with placeholder times (before 1971 or watermark.ignore-before), from {start} to "
            f"{show_time(to_millis(self.end))}: {' and '.join(counts)}, in no partition to reprocess"
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            # Ending in +00:00, as pyiceberg's filters refuse Z.
            "start": self.start.isoformat(),
            "end": self.end.isoformat(),
            "late_rows": self.late_rows,
            "changed_rows_at_most": self.changed_rows_at_most,
            **({"ignored": True} if self.ignored else {}),
        }


@dataclass(frozen=True, slots=True)
class LateReport:
    table: str
    #: Oldest first.
    partitions: Sequence[LatePartition]
    #: Pass it as ``since`` next time, and each arrival is reported once. None while the table is empty.
    cursor: str | None
    #: Why the report may be incomplete; None when it is complete.
    gap: str | None = None
    #: The table's, for showing.
    zone: tzinfo = field(default=UTC, repr=False, compare=False)

    @property
    def late_rows(self) -> int:
        return sum(partition.late_rows for partition in self.partitions)

    @property
    def changed_rows_at_most(self) -> int:
        return sum(partition.changed_rows_at_most for partition in self.partitions)

    def to_dict(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "late_rows": self.late_rows,
            "changed_rows_at_most": self.changed_rows_at_most,
            "partitions": [partition.to_dict() for partition in self.partitions],
            "gap": self.gap,
            "cursor": self.cursor,
        }


@dataclass(frozen=True, slots=True)
class LateCursor:
    """The last snapshot that a report covered. Stored format, version 1."""

    table_uuid: str
    snapshot_id: int
    position: Position
    #: The newest release that it knew. One that was being published meanwhile can make more rows late.
    watermark: int | None

    def __str__(self) -> str:
        watermark = "" if self.watermark is None else self.watermark
        return ":".join(map(str, (1, self.table_uuid, self.snapshot_id, *self.position, watermark)))

    @classmethod
    def parse(cls, text: str) -> "LateCursor":
        try:
            version, table_uuid, snapshot_id, sequence, committed_at, watermark = str(text).strip().split(":")
            if version == "1" and len(table_uuid) <= 2000:
                position = Position(parse_long(sequence), parse_long(committed_at))
                return cls(
                    table_uuid,
                    parse_long(snapshot_id),
                    position,
                    parse_long(watermark) if watermark else None,
                )
        except ValueError:
            pass
        raise ConfigurationError(
            f"{quote(text)} is not a late-data cursor. Pass the cursor of an earlier report, or a date."
        )


def is_date(since: str) -> bool:
    """Whether it was meant as a date, even a wrong one. A cursor begins with its version and a colon."""
    return re.match(r"\s*(\d+[-/.]|\d{8})", str(since)) is not None
