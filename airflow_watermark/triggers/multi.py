"""Waits for the slowest of several tables in the triggerer."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from airflow_watermark.model.tables import TableRef, parse_refs, ref_to_dict
from airflow_watermark.model.times import parse_duration
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._base import WatermarkTrigger

__all__ = ["MultiTableWatermarkTrigger"]


class MultiTableWatermarkTrigger(WatermarkTrigger):
    """Fires when every table's watermark has reached ``target_time``. See ``MultiTableWatermarkSensor``."""

    _several = True

    def __init__(
        self,
        *,
        tables: Sequence[TableRef] | str,
        target_time: str | datetime,
        poll_interval: float | timedelta = 60,
        max_drift: str | timedelta | None = None,
        partition_start: str | datetime | None = None,
        repair: str | timedelta | None = None,
        repair_tolerance: str | float | None = None,
        deadline: str | timedelta | None = None,
        completeness: str | float | None = None,
    ) -> None:
        refs = parse_refs(json.loads(tables) if isinstance(tables, str) else tables)
        drift = None if max_drift is None else parse_duration(max_drift, what="max_drift")
        terms = Terms.parse(repair, repair_tolerance, deadline, completeness)
        super().__init__(refs, target_time, partition_start, poll_interval, terms, drift)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        drift = self._goal.max_drift
        return self._serialized(
            tables=json.dumps([ref_to_dict(ref) for ref in self._refs]),
            max_drift=None if drift is None else f"{drift}ms",
        )
