"""Holds a range of a table while it is loaded again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.tables import TableRef, renderable
from airflow_watermark.model.times import from_template, iso
from airflow_watermark.operators._base import TableOperator, run_interval
from airflow_watermark.runtime.connections import open_session

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_watermark.publish.by_hand import BackfillResult


class _BackfillOperator(TableOperator):
    template_fields: Sequence[str] = ("table", "start", "end", "reason", *TableOperator.template_fields)

    def __init__(
        self,
        *,
        table: str | TableRef,
        start: str | datetime | None = None,
        end: str | datetime | None = None,
        reason: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (start is None) != (end is None):
            raise ConfigurationError(
                f"Task {self.task_id!r} has start={start!r} and end={end!r}. Pass both, or neither to use "
                "the run's data interval."
            )
        self.table = renderable(table)
        self.start = start
        self.end = end
        self.reason = reason
        # A template that renders to None must not fall back to the interval.
        self._given = () if start is None else (start, end)

    def _run(self, context: Context, action: Callable[..., BackfillResult], done: str) -> dict[str, str]:
        ref = self._only_ref()
        given = list(map(from_template, self._given, (self.start, self.end)))
        edges = given or run_interval(context, ref.table, "start and end")
        result = open_session(ref).call(ref, action, *edges, reason=str(self.reason or "").strip() or None)
        already = "" if result.changed else " already"
        self.log.info("%s: the backfill of %s has%s %s.", result.table, result.range, already, done)
        return {"table": result.table, "start": iso(result.range.start), "end": iso(result.range.end)}


class BeginBackfillOperator(_BackfillOperator):
    """Before a load of old rows: holds the partitions in its range, and keeps its rows from the watermark.

    .. code-block:: python

        february = {"table": "lake.orders", "start": "2026-02-01", "end": "2026-03-01"}
        begin = BeginBackfillOperator(task_id="begin", **february)
        begin >> load() >> EndBackfillOperator(task_id="end", **february)

    It returns the ``table``, ``start`` and ``end``.

    :param table: An Iceberg table's name, or any table's description (templated).
    :param start: Where the range begins (templated). With no zone, it is in ``watermark.timezone``.
    :param end: The first instant after it (templated). Without the two, it is the run's data interval.
    :param reason: Why, for the table's history (templated).
    """

    def execute(self, context: Context) -> dict[str, str]:
        from airflow_watermark.publish.by_hand import begin_backfill

        return self._run(context, begin_backfill, "begun")


class EndBackfillOperator(_BackfillOperator):
    """After the load has succeeded: releases the range. It takes ``BeginBackfillOperator``'s arguments.

    Keep the default trigger rule, and do not make it a teardown: a failed load must leave its range held.
    """

    def execute(self, context: Context) -> dict[str, str]:
        from airflow_watermark.publish.by_hand import end_backfill

        return self._run(context, end_backfill, "ended")
