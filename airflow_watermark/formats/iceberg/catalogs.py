"""Opens catalogs, and loads tables from them."""

import pkgutil
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pyiceberg.catalog import Catalog, infer_catalog_type, load_catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import NoSuchNamespaceError
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.utils.config import Config, merge_config

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.iceberg.clients.rest import fetch_table, load_tolerantly
from airflow_watermark.formats.iceberg.faults import translated
from airflow_watermark.formats.iceberg.metadata import UNPARSABLE, load_from_file, parse_metadata, read_file
from airflow_watermark.formats.iceberg.outline import read_outline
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
    # With only the snapshots that refs name, lineage and evidence would be wrong.
    catalog.properties["snapshot-loading-mode"] = "all"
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


def load_table(catalog: Catalog, name: str) -> Table:
    """Also loads a table with column types that pyiceberg lacks, and names a file that is damaged."""
    try:
        return catalog.load_table(name)
    except (*UNPARSABLE, FileNotFoundError):
        if isinstance(catalog, RestCatalog):
            return load_tolerantly(catalog, name)
        if (location := metadata_location(catalog, name)) is None:
            raise
    return load_from_file(catalog, name, location)


def load_metadata(catalog: Catalog, name: str) -> TableMetadata:
    """For callers that open no manifest or data file, and so need no right to storage credentials."""
    if isinstance(catalog, RestCatalog) and (answer := fetch_table(catalog, name)):
        return parse_metadata(bytes(answer.metadata), answer.source)[0]
    return load_table(catalog, name).metadata


class MetadataWatcher:
    """Asks the catalog once per call, and parses metadata only when it is not what was seen last."""

    def __init__(self, catalog: Catalog, name: str) -> None:
        self.catalog = catalog
        self._name = name
        self._location: str | None = None
        self._etag: str | None = None

    def load_if_changed(self) -> TableMetadata | None:
        """Possibly only an outline of the metadata."""
        if isinstance(self.catalog, RestCatalog):
            return self._from_rest(self.catalog)
        location = metadata_location(self.catalog, self._name)
        if location is not None and location == self._location:
            return None
        self._location = None
        if location is None or (outline := read_outline(read_file(self.catalog, location))) is None:
            # The ordinary way, which also raises the catalog's own errors.
            return load_table(self.catalog, self._name).metadata
        self._location = location
        return outline

    def _from_rest(self, catalog: RestCatalog) -> TableMetadata | None:
        answer = fetch_table(catalog, self._name, etag=self._etag)
        if answer is None or (self._location and answer.metadata_location == self._location):
            return None
        metadata = answer.outline()
        self._location, self._etag = answer.metadata_location, answer.etag
        return metadata


def metadata_location(catalog: Any, name: str) -> str | None:
    """None if there is no such Iceberg table, or this kind of catalog cannot be asked."""
    # By name, because importing these classes needs their extras.
    kinds = {kind.__name__ for kind in type(catalog).__mro__}
    namespace, _, table = name.rpartition(".")
    if "SqlCatalog" in kinds:
        from sqlalchemy import text

        query = text(
            "SELECT metadata_location FROM iceberg_tables "
            "WHERE catalog_name = :catalog AND table_namespace = :namespace AND table_name = :name"
        )
        with catalog.engine.connect() as connection:
            found = connection.scalar(query, {"catalog": catalog.name, "namespace": namespace, "name": table})
        return str(found) if found else None
    if "." in namespace:
        return None
    if "GlueCatalog" in kinds:
        parameters = catalog._get_glue_table(namespace, table).get("Parameters") or {}
    elif "HiveCatalog" in kinds:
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
