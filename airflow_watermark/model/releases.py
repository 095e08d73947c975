"""When each partition was released, and so which rows were late."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile
from typing import NamedTuple

from airflow_watermark.model.commits import Kind, Position
from airflow_watermark.model.holds import Cause, HandRelease, Hold, Mark, Range, not_released


class Basis(StrEnum):
    """What a watermark rests on. One that a later release wrote is read, and written back, as plain text."""

    EVIDENCE = "evidence"
    IDLE = "idle"
    PROPAGATED = "propagated"
    RESET = "reset"
    DECLARED = "declared"
    COUNTS = "counts"
    KAFKA = "kafka"


#: The bases of a partition that no stored watermark has.
ESTIMATE, HAND, PATIENCE, WRITER = "estimate", "hand", "patience", "writer"


def partition_basis(stored: str) -> str:
    words: dict[str, str] = {Basis.EVIDENCE: ESTIMATE, Basis.IDLE: ESTIMATE, Basis.RESET: HAND}
    return words.get(stored, str(stored))


class Release(NamedTuple):
    """One past watermark, computed at the commit at ``position``."""

    watermark: int
    position: Position
    published_at: int
    basis: Basis | str


class Declaration(NamedTuple):
    range: Range
    made: Mark
    #: Whether its partitions had been released.
    is_rerun: bool


@dataclass(frozen=True)
class ReleaseHistory:
    """Each list is oldest first."""

    releases: Sequence[Release] = ()
    #: Open and ended.
    holds: Sequence[Hold] = ()
    #: Those for every consumer.
    by_hand: Sequence[HandRelease] = ()
    declarations: Sequence[Declaration] = ()

    def watermark_at(self, commit: Position) -> int | None:
        """The last one that was computed without this commit, less what a reset has taken back since."""
        # By their order: after a rollback, an earlier release may have the higher position.
        since = list(takewhile(lambda release: release.position >= commit, reversed(self.releases)))
        if len(since) == len(self.releases):
            return None
        return min(release.watermark for release in self.releases[-len(since) - 1 :])

    def late_before(self, commit: Position) -> int | None:
        """No row of this commit from that time on is late. None if no row is."""
        ends = [each.range.end for each in self.by_hand if each.made.precedes(commit)]
        return max(filter(None, [self.watermark_at(commit), *ends]), default=None)

    def is_late(self, partition: Range, commit: Position, kind: Kind) -> bool:
        """Whether the commit's rows came after this partition's release. A backfill's are left out before."""
        by_hand = [each for each in self.by_hand if each.made.precedes(commit)]
        watermark = self.watermark_at(commit)
        if not (watermark and partition.start < watermark) and not partition.is_within(
            each.range for each in by_hand
        ):
            return False
        held = (h for h in self.holds if h.cause != Cause.BACKFILL and h.was_open_at(commit))
        if any(hold.range.overlaps(*partition) for hold in not_released(held, by_hand)):
            return False
        # A batch job that rewrites a file copies the other partitions in it, and then says which it wrote.
        later = [each for each in self.declarations if not each.made.precedes(commit)]
        declared = [each.is_rerun for each in later if each.range.overlaps(*partition)]
        return declared[0] if declared else not (later and kind is Kind.REWRITE)

    def release_of(self, end: int) -> Release | None:
        """The one that took the watermark to ``end`` for good, or else the oldest that is on record."""
        passed = list(takewhile(lambda release: release.watermark >= end, reversed(self.releases)))
        return passed[-1] if passed else None
