"""One adapter for each table format, and the registry that names them."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol, cast

from airflow_watermark.model.log import Catalog
from airflow_watermark.model.tables import TableRef

#: By the ``format`` of a table's description, which is also its connection's type.
FORMATS = {
    "iceberg": "airflow_watermark.formats.iceberg.adapter",
    "paimon": "airflow_watermark.formats.paimon.adapter",
    "delta": "airflow_watermark.formats.delta.adapter",
}


class Adapter(Protocol):
    """What each of those modules has."""

    def from_connection(self, connection: Any, ref: TableRef) -> Catalog:
        """``connection`` has the attributes of an Airflow connection."""

    def from_options(self, place: str, options: Mapping[str, str]) -> Catalog:
        """For the command without Airflow. ``place`` is a catalog's name or a warehouse."""


def adapter(format_name: str) -> Adapter:
    """Imported late, so that parsing a Dag loads no table library."""
    return cast(Adapter, import_module(FORMATS[format_name]))
