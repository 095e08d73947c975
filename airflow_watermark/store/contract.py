"""What a ledger keeps of each table, and what it must be able to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from airflow_watermark.model.commits import CommitKey, Kind, Summary
from airflow_watermark.model.holds import Range
from airflow_watermark.model.log import StateStore
from airflow_watermark.model.receipts import Link, Revision
from airflow_watermark.model.times import DAY
from airflow_watermark.store.events import Event

KEEP_PARTITIONS = 400 * DAY
#: A commit is forgotten once it is neither among the newest, nor was first seen in the last day.
KEEP_COMMITS = 1000
KEEP_COMMITS_FOR = DAY


@dataclass(frozen=True, slots=True)
class CachedCommit:
    """A commit that a publisher has seen."""

    key: CommitKey
    parent: int | None
    kind: Kind
    #: By the publisher's clock.
    seen_at: int
    #: The columns, unit, zones and granularity under which the summary was made.
    reading: str = ""
    summary: Summary | None = None


class Listing(NamedTuple):
    """How a table is reached, and where it stood at its last publish."""

    identity: str
    format: str
    name: str
    #: Its table description, as JSON.
    ref: str
    location: str
    home: str
    #: None when there is none to trust.
    watermark: int | None
    snapshot_id: int | None
    published_at: int | None
    state: str
    #: That of the partitions from before its first recorded release.
    basis: str | None = None


class Override(NamedTuple):
    """A stretch whose state is not simply what the watermark says. The SQL views look these up."""

    start: int
    end: int
    state: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """How far a table's commits and releases have been counted into its partitions."""

    #: Changes with every write. 0 until the first.
    version: int = 0
    listing: Listing | None = None
    reading: str = ""
    #: The newest commit counted, and how many rows the table had then, if that is known.
    through: CommitKey | None = None
    total_rows: int | None = None
    #: The time and value of the newest release recorded.
    release: tuple[int, int] | None = None
    #: Commits up to this time may have gone uncounted, as they expired or came before the first publish.
    unseen_until: int | None = None
    #: Holds that ended, declarations and releases by hand are recorded up to this time.
    marks_through: int = 0
    #: A hash of the overrides that are stored.
    overrides: str = ""
    #: The settings that it had, so that a change made with other tools gets into its history.
    settings: dict[str, str] | None = None


class PartitionRecord(NamedTuple):
    """What landed in ``[start, end)``, and when that was released."""

    start: int
    end: int
    #: Appended rows.
    rows: int = 0
    #: Those of them that came after the release.
    late_rows: int = 0
    #: Rows in upserts and rewrites, which may be old ones.
    changed_rows: int = 0
    #: At most this many more came after the release, in those or in files that were not opened.
    maybe_late_rows: int = 0
    #: Whether ``rows`` is a true count, rather than an estimate or an upper bound.
    exact: bool = True
    #: Whether commits that could have had rows for it went unseen.
    gap: bool = False
    released_at: int | None = None
    #: The share of its rows that had to land before the release, if the table had such a goal.
    goal: float | None = None
    basis: str | None = None
    #: How often it has changed since its release.
    revision: int = 0
    #: What backfills appended and changed. It is kept apart, or it would water down the share of late rows.
    backfilled_rows: int = 0
    backfilled_changes: int = 0


@dataclass(frozen=True, kw_only=True)
class Update:
    #: With its listing, and the version that was loaded.
    memory: Memory
    now: int
    commits: Sequence[CachedCommit] = ()
    #: Each replaces the record with its start.
    partitions: Sequence[PartitionRecord] = ()
    #: Every record that begins at or after this is dropped first.
    drop_partitions_from: int | None = None
    #: All of the table's. None leaves them as they are.
    overrides: Sequence[Override] | None = None
    #: For the receipts of those who have read the table.
    revisions: Sequence[Revision] = ()
    #: None removes one.
    documents: Mapping[str, bytes | None] = field(default_factory=dict)


class Ledger(Protocol):
    """The memory of every table, and a home for any. Each is known by its identity.

    Its faults name the ledger."""

    def id(self) -> str | None:
        """None until a publisher has made it."""

    def upgrade(self) -> None:
        """Migrates it, if the last read found an older schema."""

    def home(self, identity: str) -> StateStore:
        """It has no properties unless the table's home is here."""

    def homes(self, identities: Iterable[str]) -> Mapping[str, StateStore]:
        """The same for many, in one query."""

    def listings(self, location: str | None = None) -> list[Listing]:
        """Every table that has been published, but for one whose name another has taken since."""

    def commits(self, identity: str, skip: int, count: int) -> Sequence[CachedCommit | None]:
        """Newest first. None stands for one that is damaged."""

    def memory(self, identity: str) -> Memory: ...

    def partitions(self, identity: str, start: int, end: int) -> list[PartitionRecord]:
        """Those that begin in ``[start, end)``, oldest first."""

    def partitions_at(self, identity: str, starts: Sequence[int]) -> list[PartitionRecord]: ...

    def documents(self, name: str, identities: Iterable[str]) -> dict[str, bytes]:
        """Each table's document of that name, such as what a policy has learned."""

    def stale_links(self, identity: str, span: Range, now: int, *, due: bool = False) -> list[Link]:
        """Where this range was built from something that has changed. With ``due``, only if a repair is."""

    def save(self, update: Update) -> bool:
        """All or nothing: False if the memory is no longer the version that the update began from."""

    def add_events(self, events: Sequence[Event]) -> None: ...


class Bound(NamedTuple):
    """The one ledger that an Airflow uses, and where it was when that was settled."""

    id: str
    name: str


class FindsOwnHome(ABC):
    """A log that the ledger may know by another identity than its own id."""

    @abstractmethod
    def home_in(self, ledger: Ledger) -> StateStore:
        """This settles its ``identity``."""
