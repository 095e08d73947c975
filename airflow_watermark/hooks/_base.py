"""What every format's hook does. The methods import the engine late, so that parsing a Dag loads no Arrow."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from airflow.sdk import BaseHook

from airflow_watermark.model.outlook import Forecast
from airflow_watermark.model.results import LateReport, Partition, PublishResult
from airflow_watermark.model.tables import TableRef
from airflow_watermark.policies.estimates import Policy
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.lineage import Builder, publish_output
from airflow_watermark.runtime.publishing import NEVER_STALE, Publisher, publish_one
from airflow_watermark.status.partitions import get_forecast
from airflow_watermark.status.readiness import snapshot_entry


class WatermarkHook(BaseHook):
    def __init__(self, connection: TableRef) -> None:
        """``connection`` describes any table of the hook's connection."""
        super().__init__()
        self._session = open_session(connection)

    @abstractmethod
    def _ref(self, table: str) -> TableRef: ...

    def publish_watermark(
        self,
        table: str,
        *,
        settings: Mapping[str, object] | None = None,
        policy: Policy | None = None,
        expected_counts: Callable[[datetime, datetime], int | None] | None = None,
        dry_run: bool = False,
    ) -> PublishResult:
        """Compute the watermark, and publish it if it is an advance.

        :param settings: Settings that the table lacks; they are stored with the watermark. One that
            conflicts with the table's is an error.
        :param policy: A custom policy.
        :param expected_counts: Takes a partition's start and end, and gives the rows that it should have,
            or None if that is not known yet. A partition is then released only when they have landed.
        :param dry_run: Report what would happen, and write nothing.
        """
        from airflow_watermark.publish.pipeline import publish

        ref = self._ref(table)
        action = partial(
            publish, settings=settings, policy=policy, expected_counts=expected_counts, dry_run=dry_run
        )
        return (
            self._session.call(ref, action)
            if dry_run
            else publish_one(self._session, ref, action, Publisher())
        )

    def get_forecast(self, table: str, target_time: datetime | str) -> Forecast:
        """How complete the partition that ends at ``target_time`` is, and when it should be released.

        It is what the ``auto`` policy expected at its last publish. Either figure is None when it is unknown,
        as the time is during a stall. For a partition that was released, ``ready_at`` is when.

        :param target_time: With no zone, it is in ``watermark.timezone``.
        """
        return get_forecast(self._session.status(self._ref(table)), target_time)

    def get_partitions(self, table: str, start: datetime | str, end: datetime | str) -> list[Partition]:
        """Each partition that overlaps ``[start, end)``: its state as a sensor sees it, and its rows.

        A time with no zone is in ``watermark.timezone``.
        """
        return self._session.partitions(self._ref(table), start, end)

    def release(
        self,
        table: str,
        start: datetime | str,
        end: datetime | str,
        *,
        reason: str,
        dag_id: str | None = None,
    ) -> None:
        """Release the whole partitions of ``[start, end)`` by hand. The watermark does not move.

        It passes the holds that are open now, but no rollback. A repeat changes nothing.

        :param reason: Why, for the table's history.
        :param dag_id: The one Dag to release them for. By default, every consumer.
        """
        from airflow_watermark.publish.by_hand import release

        self._session.call(self._ref(table), release, start, end, reason=reason, dag_id=dag_id)

    def reset_watermark(
        self, table: str, to: datetime | str | None, *, reason: str | None = None
    ) -> PublishResult:
        """Set the watermark by hand, up or down, and forget per-source progress.

        A running publisher advances it again at once, unless ``watermark.paused`` is set.

        :param to: Floored to a boundary. With no zone, it is in ``watermark.timezone``. None removes it.
        :param reason: Why, for the table's history.
        """
        from airflow_watermark.publish.reset import reset

        return self._session.call(self._ref(table), reset, to, reason=reason)

    def declare_watermark(
        self,
        table: str,
        through: datetime | str,
        start: datetime | str | None = None,
        *,
        settings: Mapping[str, object] | None = None,
    ) -> PublishResult:
        """After a batch job: declare that ``[start, through)`` is in the table.

        :param start: With none, all before ``through`` is declared, including any gap.
        """
        from airflow_watermark.publish.pipeline import declare

        action = partial(declare, through=through, start=start, settings=settings)
        publisher = Publisher(stale_after=NEVER_STALE)
        return publish_output(self._session, self._ref(table), action, publisher, Builder.current())

    def begin_backfill(
        self, table: str, start: datetime | str, end: datetime | str, *, reason: str | None = None
    ) -> None:
        """Before loading ``[start, end)``: hold its partitions, and keep its rows from the watermark.

        A time with no zone is in ``watermark.timezone``. A repeat changes nothing.
        """
        from airflow_watermark.publish.by_hand import begin_backfill

        self._session.call(self._ref(table), begin_backfill, start, end, reason=reason)

    def end_backfill(
        self, table: str, start: datetime | str, end: datetime | str, *, reason: str | None = None
    ) -> None:
        """After the load has succeeded: release the range, which must be given as it was begun."""
        from airflow_watermark.publish.by_hand import end_backfill

        self._session.call(self._ref(table), end_backfill, start, end, reason=reason)

    def capture_watermarks(self, tables: Sequence[str]) -> list[dict[str, Any]]:
        """Before a merge: each input's ``table``, current ``snapshot_id``, and its ``watermark`` there."""
        names = [tables] if isinstance(tables, str) else tables
        return [snapshot_entry(self._session.status(self._ref(name))) for name in names]

    def propagate_watermark(
        self, table: str, inputs: object, *, settings: Mapping[str, object] | None = None
    ) -> PublishResult:
        """After a merge into ``table``: publish the lowest of the watermarks captured before it."""
        from airflow_watermark.publish.pipeline import propagate

        action = partial(propagate, inputs=inputs, settings=settings)
        return publish_output(self._session, self._ref(table), action, Publisher(), Builder.current())

    def get_late_data(self, table: str, *, since: str | None = None, until: str | None = None) -> LateReport:
        """The released partitions that have since received rows.

        :param since: The ``cursor`` of the last report. By default, all retained history is checked.
        :param until: The ``cursor`` of a report to repeat.
        """
        from airflow_watermark.publish.late import find_late

        return self._session.call(self._ref(table), find_late, since=since, until=until)
