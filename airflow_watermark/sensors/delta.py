"""Waits for a Delta Lake table's watermark."""

import os
from collections.abc import Sequence
from typing import Any

from airflow_watermark.model.tables import DeltaLakeTable, check_location, ref_arguments
from airflow_watermark.sensors._base import WatermarkSensor
from airflow_watermark.triggers.delta import DeltaWatermarkTrigger

__all__ = ["DeltaWatermarkSensor"]


class DeltaWatermarkSensor(WatermarkSensor):
    """Waits until every row before the target is taken to be in the table.

    .. code-block:: python

        ready = DeltaWatermarkSensor(task_id="ready", table="s3://bucket/orders", deferrable=True)

    Its other arguments, such as ``target_time`` and ``repair``, and its result are those of
    ``IcebergWatermarkSensor``.
    The result's ``latest_snapshot_id`` is the version to read.

    :param table: The table's absolute path or its URL (templated).
    :param delta_conn_id: A connection of type ``delta``, whose extra holds storage options. Without one,
        credentials come from the environment.
    """

    template_fields: Sequence[str] = ("table", "target_time", "delta_conn_id")

    def __init__(
        self, *, table: str | os.PathLike[str], delta_conn_id: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.table = os.fspath(table) if isinstance(table, os.PathLike) else table
        self.delta_conn_id = delta_conn_id

    def _refs(self) -> list[DeltaLakeTable]:
        return [DeltaLakeTable(check_location(self.table), conn_id=self.delta_conn_id)]

    def _trigger(self, **common: Any) -> DeltaWatermarkTrigger:
        return DeltaWatermarkTrigger(**ref_arguments(self._refs()[0]), **common)
