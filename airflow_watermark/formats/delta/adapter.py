"""Delta tables by path or URL, with the storage options of a connection. A directory is a namespace."""

import json
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from urllib.parse import quote

from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError
from airflow_watermark.formats.delta.commits import TableVersion, newest_version
from airflow_watermark.formats.delta.directory import LOG, LogDirectory
from airflow_watermark.formats.delta.log import DeltaLog
from airflow_watermark.formats.storage.base import LocalStorage, open_storage, table_faults
from airflow_watermark.model.log import Catalog
from airflow_watermark.model.tables import TableRef

_REMEMBERED_TABLES = 256


class DeltaCatalog(Catalog):
    def __init__(self, options: Mapping[str, str] | None = None) -> None:
        try:
            from airflow_watermark.formats.storage.objects import ObjectStorage
        except ImportError as error:
            raise ConfigurationError(
                f"Support for Delta Lake is not installed ({error}). "
                "Run pip install 'airflow-provider-watermark[delta]'."
            ) from None
        self._options = dict(options or {})
        self._open = partial(open_storage, options=self._options, remote=ObjectStorage)
        self._known = OrderedDict[str, TableVersion]()
        self._lock = threading.Lock()

    def load(self, ref: TableRef) -> DeltaLog:
        """A table that this catalog has loaded before costs only its new commits."""
        with self._lock:
            known = self._known.pop(ref.table, None)
        with self.faults(ref.table):
            log = self._load(ref.table, known, is_polled=False)
        with self._lock:
            self._known[ref.table] = log.version
            if len(self._known) > _REMEMBERED_TABLES:
                self._known.popitem(last=False)
        return log

    def watch(self, ref: TableRef) -> Callable[[], DeltaLog]:
        log: DeltaLog | None = None

        def poll() -> DeltaLog:
            nonlocal log
            with self.faults(ref.table):
                if log is None or not self._is_newest(ref.table, log.version):
                    log = self._load(ref.table, log.version if log else None, is_polled=log is not None)
                return log

        return poll

    def list_tables(self, namespace: str | None) -> list[str]:
        if not namespace:
            raise ConfigurationError(
                "Delta has no catalog to list. Name the directory that holds the tables."
            )
        with self.faults(namespace):
            storage = self._open(namespace)
            if isinstance(storage, LocalStorage) and not storage.exists():
                raise ConfigurationError("There is no such directory. Name the one that holds the tables.")
            spelt = str if os.path.isabs(namespace) else partial(quote, safe=" =")
            paths = [f"{namespace.rstrip('/')}/{spelt(name)}" for name in sorted(storage.names(""))]
            return [path for path in paths if LogDirectory(self._open(path)).exists()]

    def faults(self, name: str) -> AbstractContextManager[None]:
        return table_faults(name, self._options)

    def why_missing(self, ref: TableRef) -> str:
        return f"the table does not exist: its directory has no {LOG}"

    def _is_newest(self, table: str, known: TableVersion) -> bool:
        directory = LogDirectory(self._open(table))
        return known.fingerprint is not None and directory.probe(known.listing) == (known.fingerprint, False)

    def _load(self, table: str, known: TableVersion | None, *, is_polled: bool) -> DeltaLog:
        directory = LogDirectory(self._open(table))
        if (version := newest_version(directory, known)) is None:
            raise TableNotFoundError(
                f"{table} does not exist. Give the path or URL of the directory that holds {LOG}."
            )
        return DeltaLog(directory, version, is_polled=is_polled)


def from_options(place: str, options: Mapping[str, str]) -> Catalog:
    """Each table's name says where it is, so ``place`` is not used."""
    return DeltaCatalog(options)


def from_connection(connection: Any, ref: TableRef) -> Catalog:
    """The extra holds the options. The login and password are S3's keys, unless it has those too."""
    options = {}
    for key, value in json.loads(connection.extra or "{}").items():
        if isinstance(value, dict | list):
            raise ConfigurationError(
                f"In connection {connection.conn_id!r}, the storage option {key!r} is not a single value. "
                'Write the extra like {"aws_region": "eu-west-1"}.'
            )
        if value not in (None, ""):
            options[key.lower()] = value if isinstance(value, str) else json.dumps(value)
    for key, value in (("access_key_id", connection.login), ("secret_access_key", connection.password)):
        if value and key not in options:
            options.setdefault(f"aws_{key}", value)
    return DeltaCatalog(options)
