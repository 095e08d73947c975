"""What a table format must be able to do. ``abilities`` has what is optional.

``tests/contracts`` runs one suite against every adapter.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import tzinfo
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import Anchor, Entry, Kind, Retention
from airflow_watermark.model.status import Status
from airflow_watermark.model.tables import TableRef

if TYPE_CHECKING:
    import pyarrow as pa


class FieldType(Enum):
    #: A wall-clock time with no zone.
    TIMESTAMP = auto()
    INSTANT = auto()
    DATE = auto()
    INTEGER = auto()
    #: A float or a decimal.
    NUMBER = auto()
    TEXT = auto()
    OTHER = auto()

    @property
    def has_bounds(self) -> bool:
        """Whether we read what metadata says of its values."""
        return self not in (FieldType.NUMBER, FieldType.OTHER)


@dataclass(frozen=True, slots=True)
class Field:
    """A column that lies in no list or map."""

    #: Stays the same when the column is renamed.
    id: int
    path: tuple[str, ...]
    type: FieldType
    #: In the format's own words, for messages.
    type_name: str
    #: That of a timestamp's bounds: ``ms``, ``us`` or ``ns``.
    unit: str = "us"
    #: For instants that a writer may have stored as its local time: the zone that they are read in.
    writers_zone: tzinfo | None = None

    @property
    def name(self) -> str:
        return ".".join(self.path)


class Bounds(NamedTuple):
    """What metadata says of one column in one file. The engine scans where it is not plausible.

    A timestamp is a count of its field's unit, and a date one of days. Text is given only when it is
    the file's one value, as formats cut longer bounds short. None is unknown.
    """

    low: int | str | None = None
    high: int | str | None = None
    nulls: int | None = None


@dataclass(frozen=True, slots=True)
class DataFile:
    """A file that a commit added."""

    path: str
    #: None when metadata does not say.
    rows: int | None
    #: By field id. A partition column's one value is both of its bounds.
    bounds: Mapping[int, Bounds]
    #: Whatever the adapter needs to scan it.
    handle: Any = None


class Log(ABC):
    """One loaded version of a table. Any thread may call it, and it reads only what it is asked for.

    A damaged or missing file is a ``MalformedStateError`` that names it.
    """

    #: Changes when the table is dropped and made again. It has no colon.
    identity: str
    location: str
    #: The table's own properties.
    properties: Mapping[str, str]
    #: None before the first commit.
    head: Entry | None
    #: Whether a walk through its commits costs a read for each, and may serve no later poll.
    reads_each_commit = False

    def anchor(self) -> Anchor:
        """That of the head, which there must be."""
        head = self.head
        assert head is not None
        return Anchor(head.id, head.position, self.total_rows(), self.identity, head.key.mark)

    @abstractmethod
    def entries(self) -> Iterator[Entry]:
        """The head and its retained ancestors, newest first, without any that a rollback undid."""

    @abstractmethod
    def retention(self) -> Retention | None:
        """None before the first commit."""

    @abstractmethod
    def descends_from(self, snapshot_id: int, anchor: Anchor | None) -> bool | None:
        """Whether the head builds on that commit; None when expiry has left no proof either way."""

    @abstractmethod
    def can_read(self, snapshot_id: int) -> bool:
        """Whether that snapshot is retained."""

    @abstractmethod
    def kind(self, entry: Entry, time: Field | None) -> Kind:
        """``time`` is the event-time column, where that helps to tell."""

    @abstractmethod
    def fields(self) -> Sequence[Field]: ...

    @abstractmethod
    def files(self, entry: Entry, fields: Sequence[Field]) -> Iterator[DataFile]:
        """The data files that the commit added, with the bounds of these fields."""

    @abstractmethod
    def scan(self, file: DataFile, fields: Sequence[Field]) -> Iterator[list[pa.Array]]:
        """Batches of these columns, in bounded memory. ``formats.files`` reads the usual file formats."""

    @abstractmethod
    def live_files(self, fields: Sequence[Field]) -> Iterator[DataFile]:
        """Every data file of the head, with the bounds of these fields."""

    @abstractmethod
    def may_mask_rows(self) -> bool:
        """Whether the head's files may hold rows that a key, delete file or deletion vector removes."""

    @abstractmethod
    def total_rows(self) -> int | None:
        """How many rows the head has, if metadata says. It helps to tell a rollback from expiry."""

    def ids_once_named(self, name: str, pinned: int | None) -> Sequence[int]:
        """The fields that a setting's name may mean, best first. ``pinned`` is the one it meant before."""
        fields = self.fields()
        named = [f.id for f in fields if f.name == name] + [
            f.id for f in fields if f.name.lower() == name.lower()
        ]
        return named if pinned is None else [pinned, *named]


class OwnReader(Protocol):
    """Reads the watermark that a format's writers keep. It serves tables that have no settings."""

    def read(self, log: Any) -> Status:
        """``log`` has just been polled."""

    def pin(self, status: Status, target: int) -> Status: ...

    def check_unneeded(self) -> None:
        """Raises ``ConfigurationError`` if the table's description asks for what only this reader gives."""


class Catalog(ABC):
    """Where tables of one format are. Safe to share between threads; every call has a time limit."""

    @abstractmethod
    def load(self, ref: Any) -> Log:
        """Raises ``TableNotFoundError`` without a table."""

    @abstractmethod
    def list_tables(self, namespace: str | None) -> list[str]:
        """The full names in a namespace, or in every one."""

    @abstractmethod
    def faults(self, name: str) -> AbstractContextManager[None]:
        """Turns any error into one of ours that names the table and holds no secret."""

    def watch(self, ref: Any) -> Callable[[], Log]:
        """A cheaper ``load`` for polling, which gives the same object for as long as nothing changes."""
        return lambda: self.load(ref)

    def own_reader(self, ref: Any) -> OwnReader | None:
        return None

    def own_past(self, ref: Any) -> Iterable[tuple[int, int]]:
        """``(commit time, watermark)`` for the recent values of that watermark, newest first."""
        return ()

    def locate(self, ref: Any, snapshot_id: int | None) -> str:
        """The table's directory. Empty if that is not known, or the table lacks that snapshot."""
        log = self.watch(ref)()
        return log.location if snapshot_id is None or log.can_read(snapshot_id) else ""

    def why_missing(self, ref: TableRef) -> str:
        return "the table does not exist"


@dataclass(frozen=True, kw_only=True)
class Change:
    """What to store."""

    #: The snapshot that it rests on, to which its tags point.
    snapshot_id: int | None = None
    properties: Mapping[str, str] = field(default_factory=dict)
    drop_properties: Sequence[str] = ()
    #: Names, each with its retention. None keeps the one that it has.
    tags: Mapping[str, int | None] = field(default_factory=dict)
    drop_tags: Sequence[str] = ()
    #: The state is moving to another home, so leave nothing of ours behind.
    leave: bool = False

    def applied_to(self, properties: Mapping[str, str]) -> dict[str, str]:
        dropped = set(self.drop_properties)
        return {**{key: value for key, value in properties.items() if key not in dropped}, **self.properties}


#: Amoro's own watermarks, which share our prefix.
AMORO_KEYS = ("watermark.table", "watermark.base")


def is_our_key(key: str) -> bool:
    return key.startswith("watermark.") and key not in AMORO_KEYS


class Conflict(Exception):
    """Nothing was stored, as someone else got in between or the commit was lost."""


class StateStore(Protocol):
    """A table's settings and state as they were loaded, and the way to change them if they still are."""

    @property
    def properties(self) -> Mapping[str, str]: ...

    def check_writable(self) -> None:
        """Raises ``ConfigurationError`` where a commit would not be safe. It writes nothing."""

    def commit(self, change: Change, token: str) -> object:
        """All or nothing, or ``Conflict``. ``token`` is new for each attempt."""


def not_writable(cause: str) -> ConfigurationError:
    return ConfigurationError(
        f"The watermark cannot be kept in this table, because {cause}. Keep it in the ledger instead "
        "(watermark.store=ledger), which writes nothing to the table."
    )
