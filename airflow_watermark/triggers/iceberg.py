"""Waits for an Iceberg table's watermark in the triggerer."""

from datetime import datetime, timedelta
from typing import Any

from airflow_watermark.model.tables import IcebergTable, check_table_name, ref_arguments
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._base import WatermarkTrigger

__all__ = ["IcebergWatermarkTrigger"]


class IcebergWatermarkTrigger(WatermarkTrigger):
    """Fires when the table's watermark reaches ``target_time``. Triggers on one table share one poll.

    .. code-block:: python

        IcebergWatermarkTrigger(table="lake.orders", target_time="2026-03-01T11:00:00Z")

    :param target_time: ISO-8601. With no zone, it is in UTC.
    :param poll_interval: Seconds between reads of the table.
    :param partition_start: Where the partition begins, to check it against ``watermark.valid-from``.

    The other arguments are those of ``IcebergWatermarkSensor``.
    """

    def __init__(
        self,
        *,
        table: str,
        target_time: str | datetime,
        iceberg_conn_id: str = "iceberg_default",
        poll_interval: float | timedelta = 60,
        catalog_name: str | None = None,
        read_from: str | None = None,
        partition_start: str | datetime | None = None,
        repair: str | timedelta | None = None,
        repair_tolerance: str | float | None = None,
        deadline: str | timedelta | None = None,
        completeness: str | float | None = None,
    ) -> None:
        self._ref = IcebergTable(
            check_table_name(table), conn_id=iceberg_conn_id, catalog_name=catalog_name, read_from=read_from
        )
        terms = Terms.parse(repair, repair_tolerance, deadline, completeness)
        super().__init__([self._ref], target_time, partition_start, poll_interval, terms)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return self._serialized(**ref_arguments(self._ref))
