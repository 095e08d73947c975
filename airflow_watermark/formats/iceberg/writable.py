"""Says where a commit of ours would fail, or would harm the table's other users."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import Capability, RestCatalog

from airflow_watermark.formats.iceberg.catalogs import is_kind
from airflow_watermark.formats.iceberg.metadata import LoadedTable
from airflow_watermark.model.log import not_writable

#: The table property, and the name that Java's writers give it in their own configuration.
_HIVE_LOCK_KEYS = ("engine.hive.lock-enabled", "iceberg.engine.hive.lock-enabled")
_ATOMIC_CATALOGS = ("RestCatalog", "SqlCatalog", "GlueCatalog", "HiveCatalog")


def check_writable(table: LoadedTable) -> None:
    """Raise unless the watermark can be kept in this table's properties. Nothing is written.

    Rights are not checked, as only a write would show them.
    """
    for cause in _causes(table):
        raise not_writable(cause)


def _causes(table: LoadedTable) -> Iterator[str]:
    catalog = table.catalog
    if not any(is_kind(catalog, name) for name in _ATOMIC_CATALOGS):
        yield f"{type(catalog).__name__} is not known to check and apply a commit in one atomic step"
    if _is_s3_tables(table):
        yield "it is in S3 Tables, where any tag stops the service from expiring the table's snapshots"
    if isinstance(catalog, RestCatalog):
        yield from _rest_causes(table, catalog)
    elif "encryption.key-id" in table.metadata.properties:
        yield "it is encrypted, and its catalog may check its metadata against a hash that we cannot make"
    if is_kind(catalog, "HiveCatalog") and (
        setting := hive_locks_off(table.catalog, table.metadata.properties)
    ):
        yield f"its writers take no Hive lock ({setting}), so our commit could overwrite one of theirs"


def _rest_causes(table: LoadedTable, catalog: RestCatalog) -> Iterator[str]:
    # A REST catalog's properties include what the server answered at /v1/config.
    if (
        "nessie.is-nessie-catalog" in catalog.properties
        or "nessie.catalog.content-id" in table.metadata.properties
    ):
        yield "its catalog is Nessie, which does not keep the tags that stop two publishers from colliding"
    if (
        "unity-catalog" in urlsplit(catalog.uri).path.split("/")
        or "/__unitystorage/" in table.metadata.location
    ):
        yield "it is in Unity Catalog, which does not take the tags that stop two publishers from colliding"
    if Capability.V1_UPDATE_TABLE not in catalog._supported_endpoints:
        yield "its catalog is read-only: it lists no endpoint for updating a table"


def _is_s3_tables(table: LoadedTable) -> bool:
    catalog: Any = table.catalog
    # AWS reserves this suffix, so it shows whichever catalog the table is reached through.
    if urlsplit(table.metadata.location).netloc.endswith("--table-s3"):
        return True
    for key in ("warehouse", "prefix", "glue.id"):
        # A table bucket's ARN at the service's own endpoint, or its catalog's id in Glue.
        value = unquote(str(catalog.properties.get(key, "")))
        if (value.startswith("arn:") and ":s3tables:" in value) or "s3tablescatalog/" in value:
            return True
    if catalog.properties.get("rest.signing-name") == "s3tables":
        return True
    return is_kind(catalog, "GlueCatalog") and bool(
        catalog._is_s3tables_database(table.name.partition(".")[0])
    )


def hive_locks_off(catalog: Catalog, table_properties: Mapping[str, str]) -> str | None:
    """The setting that turns them off. As in Java, the table's wins, and all but "true" is false."""
    places = [(table_properties, _HIVE_LOCK_KEYS[0])]
    places += [(catalog.properties, key) for key in _HIVE_LOCK_KEYS]
    for properties, key in places:
        if key in properties:
            value = str(properties[key])
            return None if value.lower() == "true" else f"{key}={value[:20]}"
    return None
