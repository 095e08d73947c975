"""Opens catalogs, and loads tables from them."""

import pkgutil
import threading
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

from pyiceberg.catalog import Catalog, infer_catalog_type, load_catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchNamespaceError
from pyiceberg.io import FileIO
from pyiceberg.table import Table
from pyiceberg.utils.config import Config, merge_config

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.formats.iceberg.clients.rest import fetch_table
from airflow_watermark.formats.iceberg.faults import translated
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata, LoadedTable, decompressed, read_file
from airflow_watermark.remote.limits import Limits

_CLIENTS = {
    "rest": "rest:RestCatalog",
    "hive": "hive:HiveCatalog",
    "sql": "sql:SqlCatalog",
    "glue": "aws:GlueCatalog",
    "dynamodb": "aws:DynamoDbCatalog",
}


def open_connection(connection: Any, catalog_name: str | None = None) -> Catalog:
    """The catalog of an Airflow connection, whose fields mean what they do to the official provider."""
    options = {"type": "rest", **connection.extra_dejson}
    named = options.pop("catalog_name", None)
    if named is not None and not (isinstance(named, str) and named.strip()):
        raise ConfigurationError(
            f"Connection {connection.conn_id!r} has the catalog_name {named!r:.60} in its extra. "
            "Give the catalog's name as text, or leave it out."
        )
    if connection.host:
        options["uri"] = connection.host.rstrip("/")
    if options["type"] == "rest":
        if not options.get("uri"):
            raise ConfigurationError(
                f"Connection {connection.conn_id!r} has no catalog URI. Set its host, or name another "
                'kind of catalog in its extra, as in {"type": "glue"}.'
            )
        if connection.login and connection.password:
            options["credential"] = f"{connection.login}:{connection.password}"
    secrets = {**options, "password": connection.password}
    with translated(f"connection {connection.conn_id!r}", secrets, opening=True):
        return _open(catalog_name or (named or connection.conn_id).strip(), options)


def open_catalog(name: str, options: Mapping[str, Any]) -> Catalog:
    """As pyiceberg's ``load_catalog``, but any thread may use the result, and its calls time out."""
    with translated(f"catalog {name!r}", options, opening=True):
        return _open(name, options)


def _open(name: str, given: Mapping[str, Any]) -> Catalog:
    options: dict[str, Any] = merge_config(Config().get_catalog_config(name) or {}, dict(given))
    kind, limits = None, Limits().from_options(options)
    if not options.get("py-catalog-impl"):
        inferred = options.get("type") or infer_catalog_type(name, options)
        kind = str(getattr(inferred, "value", inferred)).lower()
    if kind in ("rest", "hive", "sql") and not options.get("uri"):
        raise ConfigurationError(f"a catalog of type {kind} needs a uri. Add it to the options.")
    if kind in _CLIENTS:
        catalog: Catalog = pkgutil.resolve_name(f"{__package__}.clients.{_CLIENTS[kind]}")(name, **options)
    else:
        catalog = _one_call_at_a_time(load_catalog(name, **options))
    catalog.properties.setdefault("s3.connect-timeout", str(limits.connect))
    catalog.properties.setdefault("s3.request-timeout", str(limits.read))
    return catalog


def _one_call_at_a_time(catalog: Catalog) -> Catalog:
    """For a kind of catalog that is not known to be thread-safe."""
    lock = threading.RLock()

    def locked(method: Callable[..., object], *args: object, **kwargs: object) -> object:
        with lock:
            return method(*args, **kwargs)

    for name in Catalog.__abstractmethods__:
        setattr(catalog, name, partial(locked, getattr(catalog, name)))
    return catalog


def load_table(catalog: Catalog, name: str) -> LoadedTable:
    table = load_if_changed(catalog, name, None, credentials=True)
    assert table is not None
    table.io()  # Now, before several threads ask for it.
    return table


def load_if_changed(
    catalog: Catalog, name: str, last: LoadedTable | None, *, credentials: bool = False
) -> LoadedTable | None:
    """Asks the catalog once. Asking a REST catalog for storage ``credentials`` takes rights to the data."""
    if isinstance(catalog, RestCatalog):
        answer = fetch_table(catalog, name, etag=last.etag if last else None, credentials=credentials)
        if answer is None or (last and answer.metadata_location == last.metadata.path):
            return None
        metadata, config = answer.parsed(), answer.config or {}
        io = answer.file_io(catalog, metadata) if credentials else lambda: load_table(catalog, name).io()
        return LoadedTable(
            catalog, name, metadata, cache(io), config.get("token"), answer.etag, not credentials
        )
    if (path := metadata_location(catalog, name)) is None:
        return from_pyiceberg(catalog.load_table(name))  # This also raises the catalog's own errors.
    if last and path == last.metadata.path:
        return None
    metadata = IcebergMetadata(read_current_file(catalog._load_file_io(location=path), path), path)
    return LoadedTable(
        catalog, name, metadata, cache(partial(catalog._load_file_io, metadata.properties, path))
    )


def from_pyiceberg(table: Table, without: set[str] | None = None) -> LoadedTable:
    data = table.metadata.model_dump_json(exclude=without).encode()
    metadata = IcebergMetadata(data, table.metadata_location)
    return LoadedTable(table.catalog, ".".join(table.name()), metadata, lambda: table.io)


def read_current_file(io: FileIO, path: str) -> bytes:
    try:
        return decompressed(read_file(io, path), path)
    except FileNotFoundError:
        # A writer may have committed and cleaned up since the catalog answered.
        raise UnavailableError(
            f"the catalog points to the metadata file {path}, which does not exist. If this lasts, restore "
            "the file from a backup."
        ) from None


def is_kind(catalog: Catalog, class_name: str) -> bool:
    """By name, because importing most catalog classes needs their extra."""
    return any(kind.__name__ == class_name for kind in type(catalog).__mro__)


def metadata_location(catalog: Any, name: str) -> str | None:
    """None if there is no such Iceberg table, or this kind of catalog cannot be asked."""
    namespace, _, table = name.rpartition(".")
    if is_kind(catalog, "SqlCatalog"):
        from pyiceberg.catalog.sql import IcebergTables
        from sqlalchemy import select

        row = {"catalog_name": catalog.name, "table_namespace": namespace, "table_name": table}
        query = select(IcebergTables.metadata_location).filter_by(**row)
        if (no_view := catalog._iceberg_type_filter()) is not None:
            query = query.where(no_view)
        with catalog.engine.connect() as connection:
            found = connection.scalar(query)
        return str(found) if found else None
    if "." in namespace:
        return None
    if is_kind(catalog, "GlueCatalog"):
        parameters = catalog._get_glue_table(namespace, table).get("Parameters") or {}
    elif is_kind(catalog, "HiveCatalog"):
        with catalog._client as client:
            parameters = catalog._get_hive_table(client, namespace, table).parameters or {}
    else:
        return None
    is_iceberg = parameters.get("table_type", "").lower() == "iceberg"
    return parameters.get("metadata_location") or None if is_iceberg else None


def list_tables(catalog: Catalog, namespace: str) -> list[str]:
    name = namespace.strip()
    with translated(name, catalog.properties):
        try:
            return sorted(".".join(identifier) for identifier in catalog.list_tables(name))
        except NoSuchNamespaceError:
            raise ConfigurationError(
                f"Catalog {catalog.name!r} has no such namespace. Check its name, and catalog_name."
            ) from None
