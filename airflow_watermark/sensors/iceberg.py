"""Waits for an Iceberg table's watermark."""

from collections.abc import Sequence
from typing import Any

from airflow_watermark.model.tables import IcebergTable, check_table_name, ref_arguments
from airflow_watermark.sensors._base import WatermarkSensor
from airflow_watermark.triggers.iceberg import IcebergWatermarkTrigger

__all__ = ["IcebergWatermarkSensor"]


class IcebergWatermarkSensor(WatermarkSensor):
    """Waits until every row before the target is taken to be in the table.

    .. code-block:: python

        ready = IcebergWatermarkSensor(task_id="ready", table="lake.orders", deferrable=True)

    It returns ``table``, ``target_time``, ``watermark``, ``snapshot_id``, ``latest_snapshot_id`` (the one
    to read) and any ``tag``.

    :param table: ``namespace.table`` (templated).
    :param target_time: A datetime or ISO-8601 text, in the Dag's zone unless it names one (templated).
        By default, the end of the run's data interval or partition.
    :param floor_target: Round the target down to this granularity, such as ``1h``, in the Dag's zone.
    :param iceberg_conn_id: A connection of type ``iceberg``.
    :param catalog_name: The catalog's name, if it is not the connection's id.
    :param read_from: Another system's watermark to wait on, as in ``watermark.read-from``.
    :param skip_before_valid_from: Skip, rather than fail, a partition from before ``watermark.valid-from``.
    :param repair: For how long after its release a ``RepairOperator`` may repeat the run, such as ``3d``.
    :param repair_tolerance: The share of rows that may change without that, such as ``0.1%``. By default
        what the goal allows, or 0 with no goal.
    :param deadline: Go ahead this long after the target, complete or not. The result then has ``partial``
        and the estimated ``completeness``. It never passes an error, a pause or a rollback.
    :param completeness: This consumer's own goal, such as ``99%``, looser or stricter than the table's.
    :param deferrable: Wait in the triggerer. By default, ``[operators] default_deferrable``.
    """

    template_fields: Sequence[str] = ("table", "target_time", "iceberg_conn_id", "catalog_name", "read_from")

    def __init__(
        self,
        *,
        table: str,
        iceberg_conn_id: str = "iceberg_default",
        catalog_name: str | None = None,
        read_from: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = table
        self.iceberg_conn_id = iceberg_conn_id
        self.catalog_name = catalog_name
        self.read_from = read_from

    def _refs(self) -> list[IcebergTable]:
        name = check_table_name(self.table)
        return [
            IcebergTable(
                name, conn_id=self.iceberg_conn_id, catalog_name=self.catalog_name, read_from=self.read_from
            )
        ]

    def _trigger(self, **common: Any) -> IcebergWatermarkTrigger:
        return IcebergWatermarkTrigger(**ref_arguments(self._refs()[0]), **common)
