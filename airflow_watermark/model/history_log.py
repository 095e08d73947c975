"""An optional ability of a ``Log``: to look past what a rollback, expiry or its catalog has hidden."""

from abc import abstractmethod

from airflow_watermark.model.commits import Anchor, Entry
from airflow_watermark.model.log import Log


class HistoryLog(Log):
    @abstractmethod
    def trace(self, anchor: Anchor, *, by_rows: bool = False) -> bool | None:
        """As ``descends_from``, from whatever expiry has left behind. It may open many files.

        ``by_rows`` also takes rows that are gone for a rollback, unless something shows another cause.
        """

    @abstractmethod
    def last_undone(self) -> int | None:
        """The newest retained commit that a rollback took away."""

    @abstractmethod
    def may_end_overwrite(self, entry: Entry, after: Anchor | None) -> bool:
        """Whether this append may be half of an overwrite whose removal, since ``after``, is not listed."""
