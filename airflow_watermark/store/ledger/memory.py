"""The ``Ledger`` port in memory, for replays. For one thread."""

from bisect import insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from airflow_watermark.model.commits import CommitKey
from airflow_watermark.model.holds import Range
from airflow_watermark.model.log import Change, Conflict
from airflow_watermark.model.receipts import Link
from airflow_watermark.store.contract import CachedCommit, Listing, Memory, PartitionRecord, Update
from airflow_watermark.store.events import Event


@dataclass(frozen=True)
class _MemoryHome:
    homes: dict[str, "_MemoryHome"] = field(repr=False)
    identity: str
    token: str = ""
    properties: Mapping[str, str] = field(default_factory=dict)

    def check_writable(self) -> None:
        pass

    def commit(self, change: Change, token: str) -> bool:
        if (stored.token if (stored := self.homes.get(self.identity)) else "") != self.token:
            raise Conflict("another publisher changed it")
        if change.leave:
            self.homes.pop(self.identity, None)
        else:
            self.homes[self.identity] = replace(
                self, token=token, properties=change.applied_to(self.properties)
            )
        return True


@dataclass
class _TableRecords:
    memory: Memory = field(default_factory=Memory)
    commits: dict[CommitKey, CachedCommit] = field(default_factory=dict)
    keys: list[CommitKey] = field(default_factory=list)
    partitions: dict[int, PartitionRecord] = field(default_factory=dict)
    documents: dict[str, bytes | None] = field(default_factory=dict)


class MemoryLedger:
    def __init__(self) -> None:
        self._homes: dict[str, _MemoryHome] = {}
        self._tables: dict[str, _TableRecords] = {}
        self.events: list[Event] = []

    def id(self) -> str:
        return "memory"

    def upgrade(self) -> None:
        pass

    def home(self, identity: str) -> _MemoryHome:
        return self._homes.get(identity) or _MemoryHome(self._homes, identity)

    def homes(self, identities: Iterable[str]) -> dict[str, _MemoryHome]:
        return {identity: self.home(identity) for identity in identities}

    def listings(self, location: str | None = None) -> list[Listing]:
        listings = (kept.memory.listing for kept in self._tables.values())
        newest = {listing.ref: listing for listing in listings if listing}
        return [listing for listing in newest.values() if location in (None, listing.location)]

    def memory(self, identity: str) -> Memory:
        return self._kept(identity).memory

    def commits(self, identity: str, skip: int, count: int) -> list[CachedCommit]:
        kept = self._kept(identity)
        return [kept.commits[key] for key in kept.keys[-skip - 1 : -skip - count - 1 : -1]]

    def partitions(self, identity: str, start: int, end: int) -> list[PartitionRecord]:
        return self.partitions_at(
            identity, [at for at in self._kept(identity).partitions if start <= at < end]
        )

    def partitions_at(self, identity: str, starts: Sequence[int]) -> list[PartitionRecord]:
        records = self._kept(identity).partitions
        return [records[start] for start in sorted(starts) if start in records]

    def documents(self, name: str, identities: Iterable[str]) -> dict[str, bytes]:
        found = {identity: self._kept(identity).documents.get(name) for identity in identities}
        return {identity: content for identity, content in found.items() if content is not None}

    def stale_links(self, identity: str, span: Range, now: int, *, due: bool = False) -> list[Link]:
        return []  # No run reads it.

    def save(self, update: Update) -> bool:
        assert update.memory.listing is not None
        kept = self._tables.setdefault(update.memory.listing.identity, _TableRecords())
        if kept.memory.version != update.memory.version:
            return False
        kept.memory = replace(update.memory, version=update.memory.version + 1)
        for commit in update.commits:
            self.remember(update.memory.listing.identity, commit)
        if (start := update.drop_partitions_from) is not None:
            kept.partitions = {at: record for at, record in kept.partitions.items() if at < start}
        kept.partitions |= {record.start: record for record in update.partitions}
        kept.documents |= update.documents
        return True

    def remember(self, identity: str, commit: CachedCommit) -> None:
        """So that no publisher has to read it."""
        kept = self._tables.setdefault(identity, _TableRecords())
        if commit.key not in kept.commits:
            insort(kept.keys, commit.key)
        kept.commits[commit.key] = commit

    def add_events(self, events: Sequence[Event]) -> None:
        self.events += events

    def _kept(self, identity: str) -> _TableRecords:
        return self._tables.get(identity) or _TableRecords()
