"""The task that gives each finalized partition its run."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_watermark.assets._cursor import Cursor, load_cursor, save_cursor
from airflow_watermark.assets._runs import Runs, edge, run_id
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.status import Status, time_of
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import EARLIEST, iso, show_time, to_millis
from airflow_watermark.runtime.compat import AirflowFailException
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.link import Role, WatermarkLink
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.partitioning import Partitioning
from airflow_watermark.status.readiness import WaitTarget, latest_released_end, why_not_ready
from airflow_watermark.status.terms import Terms

if TYPE_CHECKING:
    from airflow.sdk import DAG, Context


class PartitionRelayOperator(BaseOperator):
    """Safe to kill and to repeat: a run's id follows from its partition, and the cursor moves after it."""

    operator_extra_links = (WatermarkLink(Role.READS),)

    def __init__(
        self,
        *,
        consumer: DAG,
        partitioning: Partitioning,
        max_queued_runs: int,
        terms: Terms | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._consumer = consumer.dag_id
        self._catchup = consumer.catchup
        self._earliest = to_millis(consumer.start_date) if consumer.start_date else None
        # Airflow takes a Dag's start_date from default_args, but not its end_date.
        end_date = consumer.end_date or consumer.default_args.get("end_date")
        self._latest = to_millis(end_date) if end_date else None
        self._partitioning = partitioning
        self._max_queued_runs = max_queued_runs
        self._terms = terms or Terms()

    def _refs(self) -> list[TableRef]:
        return [self._partitioning.ref]

    def execute(self, context: Context) -> list[str]:
        stored = load_cursor(self._consumer)
        # The event that woke this run may be old, or one of many.
        ref = self._partitioning.ref.polled
        status = for_goal(open_session(ref).status(ref, explained=True), self._terms.completeness)
        self.log.info("%s", status)
        if (watermark := time_of(status)) is None:
            return []
        boundaries = self._partitioning.boundaries(status)
        cursor = stored or Cursor(self._first(status, watermark, boundaries))

        gaps = []
        for limit, why in (
            (self._earliest, "the Dag's start_date"),
            (status.valid_from, "watermark.valid-from"),
        ):
            if limit is not None and cursor.next < limit and not self._has_ended(cursor.next):
                gaps.append(
                    f"{status.table}: Dag {self._consumer!r} gets no runs from {show_time(cursor.next)} to "
                    f"{show_time(boundaries.ceil(limit))}, which is before {why}."
                )
                self.log.warning("%s", gaps[-1])
                cursor = cursor.skip_to(boundaries.ceil(limit), f"before {why}")
        if cursor != stored:
            # Before any run, or a crash would let the next attempt choose a later beginning.
            save_cursor(self._consumer, cursor, self._partitioning.ref)
        elif max(watermark, self._overdue(status)) < cursor.next:
            self.log.warning(
                "Runs continue from %s, which is past the watermark. If it was reset and the table repaired, "
                "clear the runs since %s: they will wait for it again.",
                show_time(cursor.next),
                show_time(boundaries.floor(watermark)),
            )

        try:
            return self._catch_up(Runs(self._consumer, context["ti"]), cursor, status, watermark, boundaries)
        finally:
            if gaps and stored:
                # Never retried, even after a fault: the next attempt would succeed, and hide the gap.
                raise AirflowFailException(" ".join([*gaps, "Later partitions run as usual."]))

    def _overdue(self, status: Status) -> int:
        """The partitions that end by then are past their deadline."""
        deadline = self._terms.deadline
        return EARLIEST if deadline is None else to_millis(status.checked_at) - deadline

    def _has_ended(self, start: int) -> bool:
        return self._latest is not None and start > self._latest

    def _first(self, status: Status, watermark: int, boundaries: Boundaries) -> int:
        known = [limit for limit in (self._earliest, status.valid_from) if limit is not None]
        if not self._catchup:
            newest = boundaries.floor(boundaries.floor(watermark) - 1)
            return boundaries.ceil(max([newest, *known]))
        if not known:
            raise ConfigurationError(
                f"{status.table}: Dag {self._consumer!r} has catchup=True and nowhere to begin. "
                "Give it a start_date, or set watermark.valid-from on the table."
            )
        return boundaries.ceil(known[0])

    def _catch_up(
        self, runs: Runs, cursor: Cursor, status: Status, watermark: int, boundaries: Boundaries
    ) -> list[str]:
        created: list[str] = []
        room = self._max_queued_runs - runs.queued()
        for end in boundaries.between(cursor.next, max(latest_released_end(status), self._overdue(status))):
            start = cursor.next
            if self._has_ended(start):
                self.log.info("Partitions from %s are past the Dag's end_date.", show_time(start))
                break
            if why := why_not_ready(
                [status], WaitTarget(end, start, dag_id=self._consumer, terms=self._terms)
            ):
                self.log.info("Runs from %s wait. %s", show_time(start), why)
                break
            if len(created) >= room:
                self.log.warning(
                    "Dag %r has reached max_queued_runs (%d); is it paused? The partitions from %s to %s "
                    "get their runs when there is room.",
                    *(self._consumer, self._max_queued_runs, show_time(start)),
                    show_time(boundaries.floor(watermark)),
                )
                break
            if not runs.date_is_taken(start):
                # Conf overrides params, so no key has a common name such as "table".
                conf = {"partition_start": edge(start), "partition_end": edge(end)}
                runs.create(start, end, {**conf, "partition_watermark": iso(watermark)})
                created.append(run_id(start, end))
                self.log.info("Created run %s.", created[-1])
            elif not runs.exists(start, end):
                self.log.warning(
                    "Another run has the logical date %s. It counts as the run for the partition up to %s.",
                    show_time(start),
                    show_time(end),
                )
            cursor = replace(cursor, next=end)
            save_cursor(self._consumer, cursor, self._partitioning.ref)
        return created
