"""An Iceberg table's watermark, through an Airflow connection."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_watermark.hooks._base import WatermarkHook
from airflow_watermark.model.status import Status, Watermark
from airflow_watermark.model.tables import IcebergTable, check_table_name

if TYPE_CHECKING:
    from pyiceberg.catalog import Catalog

__all__ = ["IcebergWatermarkHook"]


class IcebergWatermarkHook(WatermarkHook):
    """Reads, publishes and resets the watermarks of Iceberg tables.

    .. code-block:: python

        hook = IcebergWatermarkHook()
        hook.publish_watermark("lake.orders")
        print(hook.get_status("lake.orders"))

    :param iceberg_conn_id: A connection of the official provider's type ``iceberg``.
    :param catalog_name: The catalog's name, by which a SQL catalog scopes its tables. By default,
        ``catalog_name`` in the connection's extra, or else the connection's id.
    """

    def __init__(self, iceberg_conn_id: str = "iceberg_default", catalog_name: str | None = None) -> None:
        super().__init__(IcebergTable("", conn_id=iceberg_conn_id, catalog_name=catalog_name))
        self.iceberg_conn_id = iceberg_conn_id
        self.catalog_name = catalog_name

    def get_conn(self) -> Catalog:
        """The pyiceberg catalog."""
        adapter: Any = self._session.catalog()
        catalog: Catalog = adapter.client
        return catalog

    def get_watermark(self, table: str, *, read_from: str | None = None) -> Watermark | None:
        """The table's watermark, or None when there is none to trust. ``get_status`` says why.

        :param table: ``namespace.table``.
        :param read_from: Another system's watermark to read instead, as in ``watermark.read-from``.
        """
        return self._session.status(self._ref(table, read_from), explained=False).watermark

    def get_status(self, table: str, *, read_from: str | None = None) -> Status:
        """The same as ``get_watermark``, with the lag and the reason."""
        return self._session.status(self._ref(table, read_from), explained=True)

    def _ref(self, table: str, read_from: str | None = None) -> IcebergTable:
        name = check_table_name(table)
        return IcebergTable(
            name, conn_id=self.iceberg_conn_id, catalog_name=self.catalog_name, read_from=read_from
        )
