"""Waits for the slowest of several tables."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from airflow_watermark.model.tables import TableRef, parse_refs, renderable
from airflow_watermark.model.times import parse_duration
from airflow_watermark.sensors._base import WatermarkSensor
from airflow_watermark.triggers.multi import MultiTableWatermarkTrigger

__all__ = ["MultiTableWatermarkSensor"]


class MultiTableWatermarkSensor(WatermarkSensor):
    """Waits until every table has reached the target, and names the one that has not.

    .. code-block:: python

        MultiTableWatermarkSensor(
            task_id="ready",
            tables=[IcebergTable("lake.orders"), PaimonTable("lake.payments")],
            deferrable=True,
        )

    It returns what the slowest table's own sensor would, and the same for each table under ``tables``.
    Its other arguments, such as ``target_time`` and ``repair``, are those of ``IcebergWatermarkSensor``.

    :param tables: ``IcebergTable`` and ``PaimonTable`` objects (their text is templated).
    :param max_drift: Also hold while the watermarks are further apart than this.
    """

    template_fields: Sequence[str] = ("tables", "target_time")
    _several = True

    def __init__(
        self, *, tables: Sequence[TableRef], max_drift: str | timedelta | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tables = renderable(tables)
        self.max_drift = max_drift

    def _refs(self) -> list[TableRef]:
        return parse_refs(self.tables)

    def _max_drift(self) -> int | None:
        return None if self.max_drift is None else parse_duration(self.max_drift, what="max_drift")

    def _trigger(self, **common: Any) -> MultiTableWatermarkTrigger:
        return MultiTableWatermarkTrigger(tables=self._refs(), max_drift=self.max_drift, **common)
