"""A Delta Lake table's watermark."""

from typing import Any

from airflow_watermark._provider import ui_field_behaviour
from airflow_watermark.hooks._base import WatermarkHook
from airflow_watermark.model.status import Status, Watermark
from airflow_watermark.model.tables import DeltaLakeTable, check_location

__all__ = ["DeltaWatermarkHook"]


class DeltaWatermarkHook(WatermarkHook):
    """Reads, publishes and resets the watermarks of Delta tables, which are kept in the ledger.

    .. code-block:: python

        hook = DeltaWatermarkHook()
        hook.publish_watermark("s3://bucket/orders", settings={"event-time-column": "ts"})
        print(hook.get_status("s3://bucket/orders"))

    A table is named by its absolute path or its URL. A ``snapshot_id`` is a version of the table.

    :param delta_conn_id: A connection of type ``delta``, whose extra holds storage options. Without one,
        credentials come from the environment.
    """

    conn_name_attr = "delta_conn_id"
    conn_type = "delta"
    hook_name = "Delta Lake"

    def __init__(self, delta_conn_id: str | None = None) -> None:
        super().__init__(DeltaLakeTable("", conn_id=delta_conn_id))
        self.delta_conn_id = delta_conn_id

    def get_watermark(self, table: str) -> Watermark | None:
        """The table's watermark, or None when there is none to trust. ``get_status`` says why."""
        return self._session.status(self._ref(table), explained=False).watermark

    def get_status(self, table: str) -> Status:
        """The same as ``get_watermark``, with the lag and the reason."""
        return self._session.status(self._ref(table), explained=True)

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return ui_field_behaviour(cls.conn_type)

    def _ref(self, table: str) -> DeltaLakeTable:
        return DeltaLakeTable(check_location(table), conn_id=self.delta_conn_id)
