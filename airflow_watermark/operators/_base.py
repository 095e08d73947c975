"""What the operators share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.tables import IcebergTable, TableRef, parse_refs, ref_from_dict
from airflow_watermark.model.times import DAY, MINUTE, parse_duration, to_datetime
from airflow_watermark.runtime.gate import gate_of
from airflow_watermark.runtime.link import Role, WatermarkLink
from airflow_watermark.runtime.publishing import Publisher

if TYPE_CHECKING:
    from airflow.sdk import Context


class TableOperator(BaseOperator):
    """Takes any format's table descriptions. A plain name is an Iceberg table of ``iceberg_conn_id``."""

    template_fields: Sequence[str] = ("iceberg_conn_id", "catalog_name")
    operator_extra_links = (WatermarkLink(Role.READS),)

    def __init__(
        self, *, iceberg_conn_id: str = "iceberg_default", catalog_name: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.iceberg_conn_id = iceberg_conn_id
        self.catalog_name = catalog_name

    def _refs(self) -> list[TableRef]:
        """Its ``tables``, or else its ``table``."""
        tables = getattr(self, "tables", None)
        return self._parse(getattr(self, "table", None) if tables is None else tables)

    def _only_ref(self) -> TableRef:
        if len(refs := self._refs()) != 1:
            raise ConfigurationError(f"Task {self.task_id!r} was given {len(refs)} tables. Give it one.")
        return refs[0]

    def _namespace(self) -> TableRef | None:
        given = getattr(self, "namespace", None)
        if isinstance(given, str):
            return replace(self._default, table=given)
        return None if given is None else ref_from_dict(given)

    def _parse(self, given: object) -> list[TableRef]:
        tables = [given] if isinstance(given, str | Mapping | TableRef) else given
        if isinstance(tables, Sequence):  # An XCom's list is of a lazy kind.
            tables = list(tables)
        return list(dict.fromkeys(parse_refs(tables, self._default)))

    @property
    def _default(self) -> IcebergTable:
        return IcebergTable("", conn_id=self.iceberg_conn_id, catalog_name=self.catalog_name)

    def _publisher(self, context: Context, stale_after: str | timedelta | None) -> Publisher:
        """Unless told otherwise, a publisher counts as stopped once it has missed about two runs."""
        if stale_after is not None:
            return Publisher(self.dag_id, self.task_id, parse_duration(stale_after, what="stale_after"))
        if previous := context.get("prev_start_date_success"):
            gap = now_millis() - int(previous.timestamp() * 1000)
            return Publisher(self.dag_id, self.task_id, min(max(3 * gap, 15 * MINUTE), 3 * DAY))
        return Publisher(self.dag_id, self.task_id)


def find_interval(context: Mapping[str, Any]) -> tuple[datetime, datetime] | None:
    """The run's partition under ``run_per_partition``, or else its data interval, if that has a length."""
    if gate := gate_of(context.get("dag")):
        first, last = gate.partition_of(context["dag_run"])
        return to_datetime(first), to_datetime(last)
    start, end = context.get("data_interval_start"), context.get("data_interval_end")
    return (start, end) if start and end and start < end else None


def run_interval(context: Mapping[str, Any], table: str, arguments: str) -> tuple[datetime, datetime]:
    """``arguments`` names those that the task could be given instead."""
    if (interval := find_interval(context)) is None:
        raise ConfigurationError(
            f"{table}: this run's data interval is missing or has no length, so it does not say what the run "
            f"writes. Schedule the Dag with a CronDataIntervalTimetable, or pass {arguments}."
        )
    return interval
