"""The parts of a table's metadata file that we need. Nothing else in it is looked at.

pyiceberg's model refuses a table for any type, transform or statistic that it does not know. It is also
many times slower to build, and holds the GIL meanwhile, which stalls a triggerer's event loop. Nothing
here can form a cycle, so the garbage collector ignores it too.
"""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec
from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO

from airflow_watermark._decoders import json_decoder
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.commits import Position

_NEWEST_FORMAT = 3
_NULL = msgspec.Raw(b"null")


class IcebergSnapshot(msgspec.Struct, rename="kebab", gc=False):
    snapshot_id: int
    timestamp_ms: int
    parent_snapshot_id: int | None = None
    sequence_number: int | None = None
    manifest_list: str | None = None
    schema_id: int | None = None
    summary: dict[str, Any] | None = None

    @property
    def sequence(self) -> int:
        """0 in format 1."""
        return self.sequence_number or 0

    @property
    def position(self) -> Position:
        return Position(self.sequence, self.timestamp_ms)

    @property
    def notes(self) -> dict[str, str]:
        return _as_text(self.summary)

    def note(self, key: str) -> str:
        return str((self.summary or {}).get(key, ""))

    def count(self, key: str) -> int:
        """From the summary. Writers leave counts out or at 0, so 0 says nothing."""
        text = self.note(key)
        return int(text) if text.isdecimal() and len(text) < 20 else 0


class Ref(msgspec.Struct, rename="kebab", gc=False):
    snapshot_id: int
    type: str
    max_ref_age_ms: int | None = None


class LogEntry(msgspec.Struct, rename="kebab", gc=False):
    """Of the snapshot log or the metadata log."""

    timestamp_ms: int
    snapshot_id: int = 0
    metadata_file: str = ""


class _Version(msgspec.Struct, rename="kebab"):
    format_version: int


class _File(_Version, gc=False):
    location: str
    table_uuid: str | None = None
    last_updated_ms: int = 0
    properties: dict[str, Any] | None = None
    current_snapshot_id: int | None = None
    current_schema_id: int | None = None
    snapshots: list[IcebergSnapshot] | None = None
    refs: dict[str, Ref] | None = None
    # A poll does not need these. Format 1 may have only one schema and one spec.
    schemas: msgspec.Raw = _NULL
    schema: msgspec.Raw = _NULL
    partition_specs: msgspec.Raw = _NULL
    partition_spec: msgspec.Raw = _NULL
    snapshot_log: msgspec.Raw = _NULL
    metadata_log: msgspec.Raw = _NULL


class IcebergMetadata:
    """``path`` names the file in messages."""

    def __init__(self, data: bytes, path: str) -> None:
        self.path, data = path, data.removeprefix(codecs.BOM_UTF8)
        if data.startswith(b"\x1f\x8b"):
            raise ConfigurationError(
                f"the metadata file {path} is compressed with gzip, but is not named *.gz.metadata.json."
            )
        with _parsing(path):
            try:
                file = json_decoder(_File).decode(data)
            except msgspec.ValidationError:
                _check_version(json_decoder(_Version).decode(data), path)
                raise
        _check_version(file, path)
        if not file.table_uuid:
            raise ConfigurationError(
                f"the metadata file {path} has no table-uuid, as in the earliest format 1 tables. Commit to "
                "the table once with a newer writer."
            )
        self.uuid = file.table_uuid.lower()
        self.location = file.location
        self.last_updated_ms = file.last_updated_ms
        self.properties = _as_text(file.properties)
        self.snapshots = {snapshot.snapshot_id: snapshot for snapshot in file.snapshots or ()}
        self.head = None if file.current_snapshot_id is None else self.snapshots.get(file.current_snapshot_id)
        self.refs = file.refs or {}
        self.current_schema_id = file.current_schema_id
        # Copies, so that the whole file does not stay in memory.
        parts = ((name, getattr(file, name)) for name in file.__struct_fields__)
        self._unparsed = {name: part.copy() for name, part in parts if isinstance(part, msgspec.Raw)}
        self._parsed: dict[str, Any] = {}

    @property
    def schemas(self) -> dict[int, dict[str, Any]]:
        """By id, as JSON."""
        listed = self._part("schemas", list[dict[str, Any]]) or [self._part("schema", dict[str, Any])]
        return {schema.get("schema-id", 0): schema for schema in filter(None, listed)}

    @property
    def schema(self) -> dict[str, Any]:
        schemas = self.schemas
        with _parsing(self.path):
            return schemas[max(schemas) if self.current_schema_id is None else self.current_schema_id]

    def partition_fields(self, spec_id: int) -> list[dict[str, Any]]:
        only = {"spec-id": 0, "fields": self._part("partition_spec", list[dict[str, Any]])}
        specs = self._part("partition_specs", list[dict[str, Any]]) or [only]
        return next((spec.get("fields") for spec in specs if spec.get("spec-id") == spec_id), None) or []

    @property
    def snapshot_log(self) -> list[LogEntry]:
        """Each head that the table has had, oldest first."""
        return self._part("snapshot_log", list[LogEntry]) or []

    @property
    def metadata_log(self) -> list[LogEntry]:
        """The files before this one, oldest first."""
        return self._part("metadata_log", list[LogEntry]) or []

    @property
    def latest_date(self) -> int:
        """The latest of the times that Java compares with the date of the next metadata file."""
        last_entries = (*self.snapshot_log[-1:], *self.metadata_log[-1:])
        return max([self.last_updated_ms, *(entry.timestamp_ms for entry in last_entries)])

    def _part(self, name: str, shape: Any) -> Any:
        if name not in self._parsed:
            with _parsing(self.path):
                self._parsed[name] = json_decoder(shape | None).decode(self._unparsed[name])
        return self._parsed[name]


@dataclass(frozen=True)
class LoadedTable:
    catalog: Catalog
    name: str
    metadata: IcebergMetadata
    #: Called only when a file is needed. A poll of a REST catalog has yet to ask for credentials.
    io: Callable[[], FileIO]
    #: What a REST catalog gave for commits to this table, and for the next poll.
    token: str | None = field(default=None, repr=False)
    etag: str | None = None
    #: It was polled through a REST catalog, which takes no rights to the storage, or even a way to reach it.
    may_lack_rights: bool = False

    def read(self, path: str) -> bytes:
        try:
            return read_file(self.io(), path)
        except Exception as error:
            if self.may_lack_rights and not isinstance(error, FileNotFoundError):
                raise PermissionError(f"{path} cannot be read ({type(error).__name__})") from None
            raise


def read_file(io: FileIO, path: str) -> bytes:
    with io.new_input(path).open() as stream:
        return stream.read()


def decompressed(data: bytes, path: str) -> bytes:
    with _parsing(path):
        return gzip.decompress(data) if path.endswith((".gz", ".gz.metadata.json")) else data


def _check_version(file: _Version, path: str) -> None:
    if file.format_version > _NEWEST_FORMAT:
        raise ConfigurationError(
            f"the metadata file {path} has format version {file.format_version}, and this release reads "
            f"versions up to {_NEWEST_FORMAT}."
        )


def _as_text(values: dict[str, Any] | None) -> dict[str, str]:
    """Some writers give numbers and booleans."""
    return {
        key: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for key, value in (values or {}).items()
        if value is not None
    }


@contextmanager
def _parsing(path: str) -> Iterator[None]:
    try:
        yield
    except ConfigurationError:
        raise
    except RecursionError:
        raise MalformedStateError(
            f"the metadata file {path} has JSON that is nested too deeply to be read."
        ) from None
    except (msgspec.DecodeError, ValueError, KeyError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        # Other errors' text can quote the table's properties, which may hold credentials.
        detail = f"{error}"[:200] if isinstance(error, msgspec.DecodeError) else type(error).__name__
        raise MalformedStateError(
            f"the metadata file {path} is damaged, or is not Iceberg's ({detail}). Restore it from a backup."
        ) from None
