"""What commits say about event time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from airflow_watermark.model.digest import Digest

MAX_SOURCES = 1024
NULL_SOURCE = "(null)"


class Position(NamedTuple):
    """Orders commits, even expired ones. Format v1 has no sequence numbers, so there the time decides."""

    sequence: int
    committed_at: int


@dataclass(frozen=True, slots=True)
class Evidence:
    """The event times of the rows that one commit added, for the table or for one source, in epoch ms."""

    snapshot_id: int
    committed_at: int
    low: int
    high: int
    count: int
    digest: Digest | None = None


def combine(parts: Sequence[Evidence]) -> Evidence:
    """The evidence of one commit, from that of its files or sources."""
    if len(parts) == 1:
        return parts[0]
    digests = [part.digest for part in parts if part.digest is not None]
    return Evidence(
        parts[0].snapshot_id,
        parts[0].committed_at,
        min(part.low for part in parts),
        max(part.high for part in parts),
        sum(part.count for part in parts),
        Digest.merge(digests) if len(digests) == len(parts) else None,
    )


@dataclass(frozen=True, slots=True)
class Findings:
    """All that was learnt from one commit's rows."""

    #: None when no row has a believable event time. Unused when there is a source column.
    evidence: Evidence | None = None
    #: Every source with rows in the commit; None for one whose rows have no believable event time.
    sources: Mapping[str, Evidence | None] = field(default_factory=dict)
    #: The highest event time that was set aside for being in the future.
    future: int | None = None
    #: By source: what is wrong with the first value that is no time at all.
    unreadable: Mapping[str | None, str] = field(default_factory=dict)

    @property
    def only_future(self) -> bool:
        return self.future is not None and self.evidence is None and not any(self.sources.values())


@dataclass(slots=True)
class Commit:
    """A commit that added rows. Reading them can be costly, so it happens on first use."""

    snapshot_id: int
    position: Position
    read: Callable[[], Findings]
    #: It also removed data files, so its rows may be old ones: it can hold a watermark, never raise it.
    rewrite: bool = False
    #: Its time, where the writer's clock is not believed.
    believed_at: int | None = None
    _findings: Findings | None = field(default=None, init=False, repr=False)

    @property
    def committed_at(self) -> int:
        return self.position.committed_at if self.believed_at is None else self.believed_at

    @property
    def findings(self) -> Findings:
        # Not a cached_property: in Python 3.11 that would hold one lock, for all tables, while it reads.
        if self._findings is None:
            self._findings = self.read()
        return self._findings


class Start(NamedTuple):
    """Where a table's known history begins."""

    #: The oldest snapshot of any kind.
    oldest: Position
    #: Whether older snapshots have expired.
    truncated: bool = False
    #: Whether the table is known to have had no rows just before the oldest snapshot.
    began_empty: bool = False
    #: Whether the oldest is also the newest.
    is_head: bool = False


@dataclass(frozen=True, slots=True)
class History:
    """The known commits of a table that added rows."""

    #: Newest first. Iterated once, and only as far as needed.
    commits: Iterable[Commit]
    #: Called only when it matters, as it can take a walk through the whole log. None without a snapshot.
    start: Callable[[], Start | None]


class Kind(StrEnum):
    """What a commit did to the table's rows."""

    APPEND = "append"
    #: Its rows are new, but may replace older ones, so their count is only an upper bound.
    UPSERT = "upsert"
    #: It also removed data files, so its rows may be old ones: it can hold a watermark, never raise it.
    REWRITE = "rewrite"
    #: It removed rows, and added none.
    DELETE = "delete"
    #: Compaction, or no change to the rows.
    NONE = "none"

    @property
    def adds_rows(self) -> bool:
        return self in (Kind.APPEND, Kind.UPSERT, Kind.REWRITE)


#: The mark of a commit that is known only from its files. Its time is that of a later commit, and it may
#: stand for several.
UNLISTED = "unlisted"


#: A note that names the streaming job whose checkpoint a commit is, even one with no rows.
STREAMING_JOB = "streaming-job"


class CommitKey(NamedTuple):
    """Names a commit for good. An id alone does not: Paimon gives ids out again after a rollback."""

    position: Position
    id: int
    #: Anything else that tells two commits of one id and time apart.
    mark: str = ""


@dataclass(frozen=True, slots=True)
class Entry:
    """One commit in a table's log."""

    key: CommitKey
    #: The id of the commit whose rows it builds on. None for the first, or when that is not known.
    parent: int | None = None
    #: What the writer noted on it, such as a stamp or another system's watermark.
    notes: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def id(self) -> int:
        return self.key.id

    @property
    def position(self) -> Position:
        return self.key.position

    @property
    def committed_at(self) -> int:
        return self.key.position.committed_at


class Retention(NamedTuple):
    """Where a table's visible history begins."""

    oldest: Entry
    #: Whether it had a parent, which has expired or is not shown.
    truncated: bool
    #: Whether the table is known to have had no rows just before it.
    began_empty: bool


class Span(NamedTuple):
    """Some rows of one source. Times are epoch ms."""

    #: None without a source column.
    source: str | None
    low: int
    high: int
    rows: int
    #: Otherwise ``rows`` is an upper bound, as some of them may have no event time.
    exact: bool = True


class OffsetRun(NamedTuple):
    """The Kafka offsets ``[start, end)``, which some rows have."""

    #: Empty without a topic column.
    topic: str
    partition: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Summary:
    """The event times of the rows that one commit added. It does not depend on the policy."""

    #: One for each source and partition, unless a file's bounds were enough and cross a boundary.
    spans: tuple[Span, ...] = ()
    #: Sources whose rows all lack a usable event time.
    timeless: tuple[str, ...] = ()
    #: The rows from before ``ignore-before``, and those dated after the commit itself.
    ignored: Span | None = None
    future: Span | None = None
    #: For each source that sent one, what is wrong with its first value that is no time.
    unreadable: tuple[tuple[str | None, str], ...] = ()
    #: Each source's digest, in Java's layout. None unless there is one for every source.
    digests: tuple[tuple[str | None, bytes], ...] | None = None
    #: Its rows' Kafka offsets, and the ids of the columns that they were read from.
    offsets: tuple[OffsetRun, ...] = ()
    offset_fields: tuple[int, ...] = ()


def findings_of(summary: Summary, snapshot_id: int, committed_at: int, *, digests: bool) -> Findings:
    """A summary as the policies take it: one piece of evidence for each source."""
    parts: dict[str | None, list[Evidence]] = {}
    for span in summary.spans:
        parts.setdefault(span.source, []).append(Evidence(snapshot_id, committed_at, *span[1:4]))
    found = {source: combine(evidence) for source, evidence in parts.items()}
    for source, packed in (summary.digests or ()) if digests else ():
        found[source] = replace(found[source], digest=Digest.unpack(packed))
    return Findings(
        found.get(None),
        {**dict.fromkeys(summary.timeless), **{name: e for name, e in found.items() if name is not None}},
        summary.future.high if summary.future else None,
        dict(summary.unreadable),
    )


@dataclass(frozen=True, slots=True)
class Anchor:
    """Enough of a snapshot to place it in the table's lineage after it has expired."""

    snapshot_id: int
    position: Position
    total_records: int | None
    table_uuid: str
    #: As in ``CommitKey``.
    mark: str = ""
    #: What its format noted of the table's files then.
    landmarks: Mapping[str, int | str] = field(default_factory=dict, compare=False)
