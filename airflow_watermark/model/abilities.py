"""What only some formats can do. A ``Log`` has an ability by inheriting from its class."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from airflow_watermark.model.commits import Anchor, Entry
from airflow_watermark.model.log import DataFile, Field, Log, StateStore


class WritableLog(Log):
    """The table can be its own home, and can have tags."""

    @abstractmethod
    def own_store(self) -> StateStore: ...

    @abstractmethod
    def tags(self) -> Mapping[str, int]:
        """Our own, each with its snapshot's id."""

    @abstractmethod
    def has_leftover_tags(self) -> bool:
        """Whether any is due to be removed or made safe. Every commit to ``own_store`` does that."""

    @abstractmethod
    def clock_dispute(self, now: int) -> str | None:
        """Why nothing should be published to the table itself while the publisher's clock says ``now``."""


class UndoLog(Log):
    """A rollback keeps the commits that it undoes."""

    @abstractmethod
    def undone(self, after: Anchor) -> Sequence[Entry]:
        """The commits that once followed ``after``, and that a rollback has undone."""


class HistoryLog(UndoLog):
    """It can look past what expiry, its catalog or a change of schema has hidden."""

    @abstractmethod
    def trace(self, anchor: Anchor, *, by_rows: bool = False) -> bool | None:
        """As ``descends_from``, from whatever expiry has left behind. It may open many files.

        ``by_rows`` also takes rows that are gone for a rollback, unless something shows another cause.
        """

    @abstractmethod
    def last_undone(self) -> int | None:
        """The newest retained commit that a rollback took away."""

    @abstractmethod
    def unlisted(self, after: Anchor | None) -> Sequence[Entry] | None:
        """The commits between ``after`` and the oldest entry, newest first, if the files still tell."""

    @abstractmethod
    def may_end_overwrite(self, entry: Entry, after: Anchor | None) -> bool:
        """Whether this append may be half of an overwrite whose removal, since ``after``, is not listed."""

    @abstractmethod
    def was_named(self, entry: Entry, name: str, field: Field) -> bool:
        """Whether ``name``, in that commit's stamp, meant this field."""


class LandmarkLog(Log):
    """The head's files can show that a commit which has expired was undone."""

    def anchor(self) -> Anchor:
        return replace(super().anchor(), landmarks=self.landmarks())

    @abstractmethod
    def landmarks(self) -> Mapping[str, int | str]:
        """What ``has_lost_rows`` will need to know of the head, once that has expired."""

    @abstractmethod
    def has_lost_rows(self, anchor: Anchor) -> bool:
        """It may read every manifest."""


class CompactingLog(Log):
    """Queries may skip some of its files until they are compacted."""

    @abstractmethod
    def hides_files(self) -> bool:
        """Whether that is so for this table."""

    @abstractmethod
    def why_unreadable(self) -> str | None:
        """A clause, if rows that queries saw have been overwritten with such files."""

    @abstractmethod
    def unreadable_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        """Those of the head's files, with the bounds of these fields."""


def own_store(log: Log) -> StateStore | None:
    """None for a format whose only home is the ledger."""
    return log.own_store() if isinstance(log, WritableLog) else None


def our_tags(log: Log) -> Mapping[str, int]:
    return log.tags() if isinstance(log, WritableLog) else {}


def has_leftover_tags(log: Log) -> bool:
    return isinstance(log, WritableLog) and log.has_leftover_tags()
