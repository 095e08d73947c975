"""Waits for a Paimon table's watermark in the triggerer."""

from datetime import datetime, timedelta
from typing import Any

from airflow_watermark.model.tables import PaimonTable, check_table_name, ref_arguments
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._base import WatermarkTrigger

__all__ = ["PaimonWatermarkTrigger"]


class PaimonWatermarkTrigger(WatermarkTrigger):
    """Fires when the table's watermark reaches ``target_time``. Triggers on one table share one poll.

    .. code-block:: python

        PaimonWatermarkTrigger(table="lake.orders", target_time="2026-03-01T11:00:00Z")

    :param target_time: ISO-8601. With no zone, it is in UTC.
    :param poll_interval: Seconds between reads of the table.
    :param partition_start: Where the partition begins, if that is known.

    The other arguments are those of ``PaimonWatermarkSensor``.
    """

    def __init__(
        self,
        *,
        table: str,
        target_time: str | datetime,
        paimon_conn_id: str = "paimon_default",
        poll_interval: float | timedelta = 60,
        timezone: str = "UTC",
        branch: str | None = None,
        consumer_id: str | None = None,
        release_on_end_of_input: bool = False,
        first_snapshot: bool = False,
        wait_for_tag: bool = False,
        partition_start: str | datetime | None = None,
        repair: str | timedelta | None = None,
        repair_tolerance: str | float | None = None,
        deadline: str | timedelta | None = None,
        completeness: str | float | None = None,
    ) -> None:
        self._ref = PaimonTable(
            check_table_name(table),
            conn_id=paimon_conn_id,
            timezone=timezone,
            branch=branch,
            consumer_id=consumer_id,
            release_on_end_of_input=release_on_end_of_input,
            first_snapshot=first_snapshot,
            wait_for_tag=wait_for_tag,
        )
        terms = Terms.parse(repair, repair_tolerance, deadline, completeness)
        super().__init__([self._ref], target_time, partition_start, poll_interval, terms)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return self._serialized(**ref_arguments(self._ref))
