"""Waits for a Delta Lake table's watermark in the triggerer."""

from datetime import datetime, timedelta
from typing import Any

from airflow_watermark.model.tables import DeltaLakeTable, check_location, ref_arguments
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._base import WatermarkTrigger

__all__ = ["DeltaWatermarkTrigger"]


class DeltaWatermarkTrigger(WatermarkTrigger):
    """Fires when the table's watermark reaches ``target_time``. Triggers on one table share one poll.

    .. code-block:: python

        DeltaWatermarkTrigger(table="s3://bucket/orders", target_time="2026-03-01T11:00:00Z")

    The arguments are those of ``DeltaWatermarkSensor`` and ``IcebergWatermarkTrigger``.
    """

    def __init__(
        self,
        *,
        table: str,
        target_time: str | datetime,
        delta_conn_id: str | None = None,
        poll_interval: float | timedelta = 60,
        partition_start: str | datetime | None = None,
        repair: str | timedelta | None = None,
        repair_tolerance: str | float | None = None,
        deadline: str | timedelta | None = None,
        completeness: str | float | None = None,
    ) -> None:
        self._ref = DeltaLakeTable(check_location(table), conn_id=delta_conn_id)
        terms = Terms.parse(repair, repair_tolerance, deadline, completeness)
        super().__init__([self._ref], target_time, partition_start, poll_interval, terms)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return self._serialized(**ref_arguments(self._ref))
