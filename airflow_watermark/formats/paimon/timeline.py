"""Which watermark holds for someone who reads a given snapshot.

Usually the snapshot's own. But some primary-key tables commit rows, and the watermark that covers
them, before the compaction that makes them readable. There it is the watermark of the newest
snapshot whose rows have all become readable.
"""

from dataclasses import dataclass
from datetime import UTC, tzinfo
from itertools import groupby, pairwise, takewhile

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.paimon.manifests import BacklogUnknownError, HiddenFiles, HidingRule
from airflow_watermark.formats.paimon.metadata import END_OF_INPUT, Snapshot
from airflow_watermark.formats.paimon.table import TableMetadata
from airflow_watermark.model import times
from airflow_watermark.model.status import State
from airflow_watermark.model.times import DAY, MINUTE, is_ahead, show_duration, show_time

#: How many of the newest snapshots every reader looks at for signs that the watermark is not to be trusted.
NEAR = 10


@dataclass(frozen=True, slots=True)
class RowClock:
    """The clock of a table's row time. One without a zone is local time, stored as if it were UTC."""

    zone: tzinfo

    def stored(self, instant: int) -> int:
        return instant + times.offset_at(instant, self.zone)

    def passes(self, carrier: Snapshot | None, target: int) -> bool:
        return (
            carrier is not None
            and carrier.watermark is not None
            and self._instant(carrier.watermark) >= target
        )

    def watermark(self, carrier: Snapshot) -> int:
        """The instant before which all rows have landed. One that cannot be true is an error."""
        assert carrier.watermark is not None
        instant = self._instant(carrier.watermark)
        ahead = instant - 1 - carrier.committed_at
        if carrier.watermark == END_OF_INPUT or not is_ahead(instant - 1, carrier.committed_at):
            return instant
        if ahead > DAY:
            fix = (
                "No timezone explains that. Look for row times in the future or not in milliseconds, "
                "then roll the table back, as Paimon never lowers a watermark."
            )
        elif self.zone is UTC:
            fix = "If the row time is a TIMESTAMP without a zone, pass its zone as timezone."
        else:
            fix = f"Check timezone, which is '{self.zone}'. It should be 'UTC' for a TIMESTAMP_LTZ row time."
        raise ConfigurationError(
            f"the watermark of snapshot {carrier.id} is {carrier.watermark} ({show_time(instant - 1)}), "
            f"{show_duration(ahead)} ahead of the snapshot's own time. {fix}"
        )

    def _instant(self, stored: int) -> int:
        if stored == END_OF_INPUT:
            # Not the end of time: a writer may start again, and the future is never complete.
            return now_millis() // MINUTE * MINUTE
        # Flink's watermarks are inclusive.
        return times.wall_to_instant(stored, self.zone) + 1


@dataclass(frozen=True, slots=True)
class Finding:
    #: The snapshot whose watermark applies.
    carrier: Snapshot | None
    #: The snapshot to read.
    snapshot_id: int
    #: Why uncompacted rows hold the watermark back, if they do.
    uncompacted: str = ""
    #: The overwrite that voided an older watermark, if one did.
    voided_by: Snapshot | None = None


class Timeline:
    def __init__(self, table: TableMetadata, hidden: HidingRule, accept_end_of_input: bool) -> None:
        self.table = table
        self._unusable = (None,) if accept_end_of_input else (None, END_OF_INPUT)
        self._hidden = HiddenFiles(table, hidden)

    def carrier(self, snapshot: Snapshot) -> Snapshot | None:
        """The newest snapshot with a usable watermark, up to this one, whether or not it is readable."""
        return next((s for s in self.table.recent(snapshot) if s.watermark not in self._unusable), None)

    def find(self, snapshot: Snapshot) -> Finding:
        carrier = self.carrier(snapshot)
        if carrier is None:
            return Finding(None, snapshot.id)
        if overwrite := self._voided_by(carrier, snapshot):
            return Finding(None, snapshot.id, voided_by=overwrite)
        if not self._hidden.rule:
            if carrier != snapshot and self.table.snapshot(carrier.id) != carrier:
                return Finding(None, snapshot.id)
            return Finding(carrier, carrier.id)
        try:
            oldest = self._hidden.oldest_commit(snapshot)
        except BacklogUnknownError as error:
            return Finding(None, snapshot.id, str(error))
        if oldest is None:
            return Finding(carrier, snapshot.id)
        readable = self.table.previous(oldest)
        carrier = readable and self.carrier(readable)
        if readable and carrier and self._voided_by(carrier, readable):
            carrier = None
        return Finding(carrier, snapshot.id, f"rows from snapshot {oldest.id} on are still waiting for it")

    def repeating(self, carrier: Snapshot) -> list[Snapshot]:
        """It and those before it with the same watermark, newest first."""
        return list(takewhile(lambda s: s.watermark == carrier.watermark, self.table.recent(carrier)))

    def why_untrusted(self, head: Snapshot) -> tuple[State, str] | None:
        """What the newest snapshots show of a watermark that runs ahead of the table's rows."""
        near = list(self.table.recent(head, NEAR))
        if len({s.writer for s in near if s.is_streamed}) > 1:
            # A job that is started afresh has another name too, but then the old one does not come back.
            turns = [name for name, _ in groupby(s.writer for s in self.table.recent(head) if s.is_streamed)]
            if len(turns) > len(set(turns)):
                return State.HELD, (
                    "several jobs write to it, and Paimon keeps the watermark of the fastest; "
                    "publish a computed watermark instead"
                )
        for index, (rollback, undone) in enumerate(pairwise(near)):
            if undone.watermark not in (None, rollback.watermark) and self.table.is_rollback(rollback):
                later = (s.watermark for s in reversed(near[:index]) if s.watermark != rollback.watermark)
                if (next(later, None) or 0) >= (undone.watermark or 1):
                    return State.ROLLED_BACK, (
                        f"snapshot {rollback.id} rolled it back, and its writer carried on without the rows "
                        "that were undone; rewind the writer"
                    )
        return None

    def has_compacted(self, earlier: Snapshot, later: Snapshot) -> bool:
        """Whether all of ``earlier`` is readable in ``later``, when the snapshots between have expired."""
        if self._hidden.rule.below_level + self._hidden.rule.postponed > 1:
            return False  # Rows can then move from one hidden file to another.
        try:
            return self._hidden.in_snapshot(earlier).isdisjoint(self._hidden.in_snapshot(later))
        except BacklogUnknownError:
            return False

    def _voided_by(self, carrier: Snapshot, snapshot: Snapshot) -> Snapshot | None:
        """An overwrite that took back rows which the watermark of ``carrier`` covers.

        ``rollback_to_as_latest`` commits one with its target's watermark, which may be none. ``TRUNCATE``
        keeps the watermark, and so does every later commit until the writer gives a higher one.
        """
        since = takewhile(lambda s: s.id > carrier.id, self.table.back_from(snapshot))
        if overwrite := next(
            (s for s in since if s.empties or (s.is_overwrite and s.watermark is None)), None
        ):
            return overwrite
        return next((s for s in self.repeating(carrier) if s.empties), None)
