"""A Paimon catalog as the engine's ``Catalog``."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.paimon.filesystem import FileMetastore
from airflow_watermark.formats.paimon.log import PaimonLog
from airflow_watermark.formats.paimon.metadata import END_OF_INPUT, address_of, check_name, join_table
from airflow_watermark.formats.paimon.reader import PaimonReader
from airflow_watermark.formats.paimon.table import Metastore
from airflow_watermark.formats.paimon.timeline import RowClock
from airflow_watermark.formats.storage.arrow import ArrowStorage
from airflow_watermark.formats.storage.base import open_storage, table_faults
from airflow_watermark.model.log import Catalog
from airflow_watermark.model.tables import PaimonTable
from airflow_watermark.model.times import is_believable, parse_zone


class PaimonCatalog(Catalog):
    """Making one checks the options, and reads nothing."""

    def __init__(self, options: Mapping[str, object]) -> None:
        self.client = open_metastore(options)
        self._options = {key: str(value) for key, value in options.items()}

    def load(self, ref: PaimonTable) -> PaimonLog:
        return self.watch(ref)()

    def watch(self, ref: PaimonTable) -> Callable[[], PaimonLog]:
        with self.faults(ref.table):
            table = self.client.table(*address_of(ref))
        log: PaimonLog | None = None

        def poll() -> PaimonLog:
            nonlocal log
            with self.faults(ref.table):
                latest = table.latest()
                schema = table.schema(latest.schema_id if latest else 0)
            # With no snapshot, nothing would show that the table was made again.
            if log is None or latest is None or (latest, schema) != (log.latest, log.schema):
                log = PaimonLog(table, latest, schema, is_polled=log is not None)
            return log

        return poll

    def list_tables(self, namespace: str | None) -> list[str]:
        with self.faults(namespace or "Paimon"):
            names = [check_name(namespace.strip("` "), "database")] if namespace else self.client.databases()
            tables = sorted(join_table(name, table) for name in names for table in self.client.tables(name))
            if namespace and not tables and names[0] not in self.client.databases():
                raise ConfigurationError(
                    "The catalog has no such database. Check its name, and the warehouse."
                )
            return tables

    def own_reader(self, ref: PaimonTable) -> PaimonReader:
        return PaimonReader(self.client, ref)

    def own_past(self, ref: PaimonTable) -> Iterator[tuple[int, int]]:
        with self.faults(ref.table):
            table = self.client.table(*address_of(ref))
            clock = RowClock(parse_zone(ref.timezone, what="timezone"))
            for snapshot in table.recent(table.latest()):
                if snapshot.watermark not in (None, END_OF_INPUT):
                    watermark = clock.watermark(snapshot)
                    if is_believable(watermark, now_millis()):
                        yield snapshot.committed_at, watermark

    def why_missing(self, ref: Any) -> str:
        return self.client.table(*address_of(ref)).why_missing()

    def faults(self, name: str) -> AbstractContextManager[None]:
        return table_faults(name, self._options)


def open_metastore(given: Mapping[str, object]) -> Metastore:
    """Checks the options, and reads nothing yet."""
    options = {key.strip(): str(value).strip() for key, value in given.items() if value not in (None, "")}
    metastore = options.get("metastore", "filesystem").lower()
    if metastore == "rest":
        from airflow_watermark.formats.paimon.rest import RestMetastore

        return RestMetastore(options)
    if metastore != "filesystem":
        raise ConfigurationError(
            f"metastore {options['metastore']!r} is not supported. Use 'rest' or 'filesystem'. A Hive or "
            "JDBC catalog that keeps its tables at <warehouse>/<database>.db/<table> can be read as "
            "'filesystem'."
        )
    if "uri" in options and "metastore" not in options:
        # The files under a REST catalog can be ahead of what it has committed.
        raise ConfigurationError(
            "uri is set but metastore is not. Set metastore to 'rest', or to 'filesystem' to ignore the uri."
        )
    if not options.get("warehouse"):
        raise ConfigurationError(
            'no warehouse is set. Give it as in Paimon\'s catalog options: {"warehouse": "s3://bucket/path"}.'
        )
    return FileMetastore(open_storage(options["warehouse"], options, ArrowStorage))


def from_options(place: str, options: Mapping[str, str]) -> Catalog:
    named = options.get("metastore", "").strip().lower() == "rest"  # There it is not a path.
    path = place if named or re.match(r"\w+:/", place) else os.path.abspath(os.path.expanduser(place))
    return PaimonCatalog({**options, "warehouse": path})


def from_connection(connection: Any, ref: PaimonTable) -> Catalog:
    """The extra holds Paimon's options. The standard fields fill in those that it leaves out."""
    extra = json.loads(connection.extra or "{}")
    if str(extra.get("metastore")).strip().lower() == "rest":
        fields = {"uri": _uri(connection), "token": connection.password}
    elif str(extra.get("warehouse")).strip().lower().startswith("oss:"):
        fields = {"fs.oss.accessKeyId": connection.login, "fs.oss.accessKeySecret": connection.password}
    else:
        # Under Hadoop's names, which give way to any other spelling.
        fields = {"fs.s3a.access.key": connection.login, "fs.s3a.secret.key": connection.password}
        fields["uri"] = _uri(connection)
    try:
        return PaimonCatalog(fields | extra)
    except ConfigurationError as error:
        raise ConfigurationError(f"In connection {connection.conn_id!r}, {error}") from None


def _uri(connection: Any) -> str | None:
    if not connection.host:
        return None
    # A connection given as a URI arrives with its port apart, and often without its scheme.
    scheme, _, rest = connection.host.strip().rpartition("://")
    host, slash, path = rest.partition("/")
    port = f":{connection.port}" if connection.port and ":" not in host.rpartition("]")[2] else ""
    return f"{scheme or 'https'}://{host}{port}{slash}{path}"
