"""Chooses a catalog from Paimon's own options."""

from collections.abc import Mapping

from airflow_watermark.paimon.filesystem import FileCatalog
from airflow_watermark.paimon.metadata import Catalog
from airflow_watermark.paimon.storage import Storage


def open_catalog(options: Mapping[str, object]) -> Catalog:
    return FileCatalog(Storage(str(options["warehouse"]), {}))
