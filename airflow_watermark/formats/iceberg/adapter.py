"""A pyiceberg catalog as the engine's ``Catalog``."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from pyiceberg import catalog as iceberg
from pyiceberg.exceptions import BadRequestError, NoSuchNamespaceError
from pyiceberg.utils.config import Config

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.iceberg import catalogs
from airflow_watermark.formats.iceberg.faults import translated
from airflow_watermark.formats.iceberg.log import IcebergLog
from airflow_watermark.model.log import Catalog, Log
from airflow_watermark.model.tables import IcebergTable, TableRef


def from_connection(connection: Any, ref: IcebergTable) -> Catalog:
    return IcebergCatalog(catalogs.open_connection(connection, ref.catalog_name))


def from_options(place: str, options: Mapping[str, str]) -> Catalog:
    config = Config()
    if not (merged := {**(config.get_catalog_config(place) or {}), **options}):
        known = ", ".join(config.get_known_catalogs())
        raise ConfigurationError(
            f"pyiceberg knows no catalog {place!r}{f', only {known}' if known else ''}. Describe it in "
            "~/.pyiceberg.yaml, or pass --option uri=URI. For an Airflow connection, use --conn-id."
        )
    return IcebergCatalog(catalogs.open_catalog(place, merged))


class IcebergCatalog(Catalog):
    def __init__(self, client: iceberg.Catalog) -> None:
        self.client = client

    def load(self, ref: IcebergTable) -> Log:
        return IcebergLog(catalogs.load_table(self.client, ref.table))

    def watch(self, ref: IcebergTable) -> Callable[[], Log]:
        last, log = None, None

        def poll() -> Log:
            nonlocal last, log
            if changed := catalogs.load_if_changed(self.client, ref.table, last):
                last, log = changed, IcebergLog(changed)
            assert log is not None
            return log

        return poll

    def list_tables(self, namespace: str | None) -> list[str]:
        names = self._namespaces() if namespace is None else [namespace]
        return [table for name in names for table in catalogs.list_tables(self.client, name)]

    def faults(self, name: str) -> AbstractContextManager[None]:
        return translated(name, self.client.properties)

    def why_missing(self, ref: TableRef) -> str:
        reason = f"the table does not exist in catalog {self.client.name!r}"
        if set(ref.table) & set(",`\"'"):
            reason += " (its name is taken as typed: give one table, without quotes)"
        return reason

    def _namespaces(self) -> list[str]:
        with self.faults(f"catalog {self.client.name!r}"):
            found = list(self.client.list_namespaces())
            for parent in found:  # It grows as nested ones turn up.
                with suppress(BadRequestError, NoSuchNamespaceError):  # Some catalogs have one level.
                    found += [child for child in self.client.list_namespaces(parent) if child not in found]
        return [".".join(parts) for parts in found]
