"""Ends a batch job by saying how far it has written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.results import PublishResult, result_entry
from airflow_watermark.model.tables import TableRef, renderable
from airflow_watermark.model.times import from_template, parse_instant
from airflow_watermark.operators._base import TableOperator, find_interval, run_interval
from airflow_watermark.operators._events import announce
from airflow_watermark.runtime import openlineage
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.lineage import Builder, publish_output
from airflow_watermark.runtime.link import Role, WatermarkLink
from airflow_watermark.runtime.publishing import NEVER_STALE, Publisher
from airflow_watermark.store.settings import as_properties

if TYPE_CHECKING:
    from airflow.sdk import Context


class DeclareWatermarkOperator(TableOperator):
    """After a batch job: declares that the run's data interval is in the table.

    .. code-block:: python

        overwrite_day() >> DeclareWatermarkOperator(task_id="declare", table="lake.daily_sales")

    A rerun of an old interval never lowers the watermark, and a run that finishes ahead of an earlier one
    does not release the gap. It returns one of ``PublishWatermarkOperator``'s entries.

    :param table: An Iceberg table's name, or any table's description (templated).
    :param through: The end of what was written (templated). By default, that of the run's interval.
    :param start: Its start (templated). By default, that of the run's interval if ``through`` is its end.
        With any other ``through``, all of the past is declared.
    :param settings: Settings that the table lacks, such as ``{"granularity": "1d"}``.
    """

    template_fields: Sequence[str] = ("table", "through", "start", *TableOperator.template_fields)
    operator_extra_links = (WatermarkLink(Role.PUBLISHES),)

    def __init__(
        self,
        *,
        table: str | TableRef,
        through: str | datetime | None = None,
        start: str | datetime | None = None,
        settings: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(settings, Mapping):
            as_properties(settings)  # A misspelt key shows when the Dag is parsed.
        self.table = renderable(table)
        self.through = through
        self.start = start
        self.settings = settings
        self._given = {
            name: value for name, value in (("through", through), ("start", start)) if value is not None
        }
        self._results: Sequence[tuple[TableRef, PublishResult]] = ()

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow_watermark.publish.pipeline import declare

        ref = self._only_ref()
        start, through = self._interval(context, ref.table)
        run = Range(*map(parse_instant, interval)) if (interval := find_interval(context)) else None
        action = partial(declare, through=through, start=start, settings=self.settings, run=run)
        result = publish_output(
            open_session(ref),
            ref,
            action,
            Publisher(self.dag_id, self.task_id, NEVER_STALE),
            Builder(self, context),
        )
        self.log.info("%s%s", "Advanced. " if result.advanced else "", result)
        self._results = [(ref, result)]
        announce(self, context, self._results)
        return result_entry(result)

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        return openlineage.lineage([], openlineage.of_results(self._results))

    def _interval(self, context: Context, table: str) -> tuple[object, object]:
        for name in self._given:
            if getattr(self, name) is None:
                raise ConfigurationError(f"{table}: {name} rendered to None. Check the template.")
        start, through = (from_template(self._given.get(n), getattr(self, n)) for n in ("start", "through"))
        if through is None:
            begins, through = run_interval(context, table, "through and start")
            return begins if start is None else start, through
        return start, through
