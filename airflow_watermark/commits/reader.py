"""A table's commits, newest first, each read at most once: what the ledger remembers is not read again."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, islice, pairwise, takewhile
from typing import NamedTuple

from airflow_watermark.commits.columns import Columns
from airflow_watermark.commits.summaries import Summariser, SummaryRequest
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.abilities import HistoryLog
from airflow_watermark.model.commits import (
    UNLISTED,
    Commit,
    CommitKey,
    Entry,
    Findings,
    History,
    Kind,
    Span,
    Start,
    Summary,
    findings_of,
)
from airflow_watermark.model.holds import Range
from airflow_watermark.model.times import is_ahead
from airflow_watermark.store.contract import CachedCommit
from airflow_watermark.store.homes import LEDGER
from airflow_watermark.store.table_state import TableState

#: Most of the time goes in waiting for storage. Each reader holds one batch of rows.
_READERS = 24


class NewCommits(NamedTuple):
    """The commits since an earlier one."""

    #: Newest first.
    entries: list[Entry]
    #: Whether a rollback undid that one.
    undone: bool = False
    #: Whether some in between have expired unseen.
    gap: bool = False


class CommitReader:
    """``columns`` is None for a table with no event-time column, whose commits have no summary."""

    def __init__(
        self,
        state: TableState,
        columns: Columns | None,
        request: SummaryRequest,
        now: int,
        earlier: "CommitReader | None" = None,
    ) -> None:
        self.state = state
        self.columns = columns
        self.request = request
        self._now = now
        self._summariser = Summariser(state.log, state.settings, columns) if columns else None
        self.reading = self._summariser.reading if self._summariser else ""
        #: What was read here, or in an earlier attempt at the same publish, and is not yet in the ledger.
        self.unsaved: dict[CommitKey, CachedCommit] = earlier.unsaved if earlier else {}
        #: The findings that a policy asked for.
        self.consulted: dict[CommitKey, Findings] = {}
        self._faults: dict[CommitKey, Exception] = {}
        self._walk = self._entries()
        self._walked: list[Entry] = []
        #: By the log's oldest commit: the earliest that is known at all.
        self._earliest: dict[CommitKey, Entry] = {}
        self._times: dict[CommitKey, int] = {}
        self._last_seen = state.cache.last_anchor if state.cache.memory.through else None

    def __iter__(self) -> Iterator[Entry]:
        for index in count():
            if index == len(self._walked):
                if (entry := next(self._walk, None)) is None:
                    return
                self._note_time(entry)
                self._walked.append(entry)
            yield self._walked[index]

    def time_of(self, entry: Entry) -> int:
        """When it was committed, as far as that is believed."""
        return self._times.get(entry.key, entry.committed_at)

    def kind(self, entry: Entry) -> Kind:
        return (self._known(entry) or self._read_now(entry, None)).kind

    def summary(self, entry: Entry, request: SummaryRequest | None = None) -> Summary:
        """Without the rows of a backfill. Empty for a commit that added no others."""
        return self.without_backfill(self.whole_summary(entry, request), entry.key)

    def without_backfill(self, whole: Summary, key: CommitKey) -> Summary:
        return _split(whole, ranges)[0] if (ranges := self._backfilling(key)) else whole

    def whole_summary(self, entry: Entry, request: SummaryRequest | None = None) -> Summary:
        request, known = request or self.request, self._known(entry)
        if not (known and self._suffices(known, request)):
            known = self._read_now(entry, request)
        return known.summary or Summary()

    def is_read(self, entry: Entry) -> bool:
        return (known := self._known(entry)) is not None and self._suffices(known, SummaryRequest())

    def read_ahead(self, entries: Iterable[Entry], request: SummaryRequest | None = None) -> None:
        self.read_each((entry, request or self.request) for entry in entries)

    def read_each(self, wanted: Iterable[tuple[Entry, SummaryRequest]]) -> None:
        """Read in parallel. A commit's fault is raised only when that commit is asked for."""
        jobs = [
            (entry, known, request)
            for entry, request in wanted
            if entry.key not in self._faults
            and not ((known := self._known(entry)) and self._suffices(known, request))
        ]
        if len(jobs) < 2:
            return
        with ThreadPoolExecutor(min(len(jobs), _READERS), thread_name_prefix="watermark-commit") as pool:
            try:
                for entry, future in [(job[0], pool.submit(self._read, *job)) for job in jobs]:
                    if isinstance(fault := future.exception(), Exception):
                        self._faults[entry.key] = fault
                        if not isinstance(fault, MalformedStateError):
                            break  # The rest would fail too, each after its own time limit.
            finally:
                pool.shutdown(cancel_futures=True)

    def history(self) -> History:
        """For the policies that decide from a window."""
        adding = (entry for entry in self if self.kind(entry).adds_rows)
        return History((commit for entry in adding for commit in self._as_evidence(entry)), self.start)

    def start(self) -> Start | None:
        if (retention := self.state.log.retention()) is None:
            return None
        oldest, truncated, began_empty = retention
        # Not by a walk from the head, which on Delta or Paimon would read every retained commit.
        if truncated and oldest.key not in self._earliest:
            self._earliest[oldest.key] = [oldest, *self._before(oldest)][-1]
        if truncated and (earliest := self._earliest[oldest.key]) != oldest:
            oldest, began_empty = earliest, False
            truncated = oldest.parent is not None or oldest.position.sequence > 1
        return Start(oldest.position, truncated, began_empty, oldest.key == self._head)

    def since(self, through: CommitKey | None) -> NewCommits:
        """With None, or after a rollback to before all that is remembered, every retained commit."""
        cache, entries = self.state.cache, list[Entry]()
        seen: set[CommitKey] | None = None
        for entry in self:
            if entry.key == through:
                return NewCommits(entries)
            if through is not None and entry.position <= through.position:
                seen = seen or {commit.key for commit in cache.chain(cache.get(through))}
                if entry.key in seen:
                    return NewCommits(entries, undone=True)
            entries.append(entry)
        start = self.start()
        if through is None or start is None:
            return NewCommits(entries, undone=through is not None, gap=bool(start and start.truncated))
        parent = cache.parent_of(entries[-1])
        if parent and parent.key == through:
            return NewCommits(entries)
        undone = parent is not None or not start.truncated or start.oldest <= through.position
        return NewCommits(
            entries, undone or cache.last_seen() is None, gap=start.truncated and parent is None
        )

    def undone_since(self, through: CommitKey | None) -> list[CachedCommit]:
        """That commit and its remembered ancestors, as far as a rollback is known to have undone them."""
        if through is None or through == self._head or not (new_commits := self.since(through)).undone:
            return []
        if (kept := next(islice(self, len(new_commits.entries), None), None)) is None:
            return []
        cache = self.state.cache
        return list(takewhile(lambda commit: commit.key != kept.key, cache.chain(cache.get(through))))

    def to_save(self) -> list[CachedCommit]:
        """With their parents, also where the log does not name them."""
        walked = self._walked
        parents = {later.key: earlier.id for later, earlier in pairwise(walked)}
        if walked and walked[-1].key in self.unsaved and walked[-1].parent is None:
            parent = self.state.cache.parent_of(walked[-1])
            parents |= {walked[-1].key: parent.key.id} if parent else {}
        return [replace(known, parent=parents.get(key, known.parent)) for key, known in self.unsaved.items()]

    @property
    def _head(self) -> CommitKey | None:
        return self.state.log.head.key if self.state.log.head else None

    def _entries(self) -> Iterator[Entry]:
        oldest = None
        for oldest in self.state.log.entries():
            yield oldest
        if oldest is not None:
            yield from self._before(oldest)

    def _before(self, oldest: Entry) -> Iterator[Entry]:
        """The commits that the log no longer lists, newest first."""
        log, cache = self.state.log, self.state.cache
        # A table's own home does not depend on what a ledger may remember.
        if self.state.home.kind != LEDGER:
            return
        parent = cache.parent_of(oldest)
        if (
            parent is None
            and isinstance(log, HistoryLog)
            and (retention := log.retention())
            and retention.truncated
        ):
            last = cache.last_seen() if cache.get(oldest.key) is None else None
            if (unlisted := log.unlisted(cache.last_anchor if last else None)) is not None:
                yield from unlisted
                parent = last
        for commit in cache.chain(parent):
            if not self._suffices(commit, self.request):
                return
            yield Entry(commit.key, commit.parent)

    def _note_time(self, entry: Entry) -> None:
        """A commit dated in the future came no later than the next one, or than it was first seen."""
        if is_ahead(entry.committed_at, self._now):
            known = self.state.cache.get(entry.key)
            following = self.time_of(self._walked[-1]) if self._walked else self._now
            self._times[entry.key] = min(following, known.seen_at if known else self._now)

    def _backfilling(self, key: CommitKey) -> list[Range]:
        # An unlisted commit has a later one's time, so only its sequence number places it.
        position = key.position._replace(committed_at=0) if key.mark == UNLISTED else key.position
        return [each.range for each in self.state.backfills if each.was_open_at(position)]

    def _with_cuts(self, request: SummaryRequest, key: CommitKey) -> SummaryRequest:
        """So that each span lies wholly inside or outside a backfill."""
        edges = {edge for each in self._backfilling(key) for edge in each}
        return replace(request, cuts=tuple(sorted({*request.cuts, *edges}))) if edges else request

    def _as_evidence(self, entry: Entry) -> Iterator[Commit]:
        at, published = self.time_of(entry), self.state.published
        if ranges := self._backfilling(entry.key):
            live, loaded = _split(self.whole_summary(entry), ranges)
            # Where a range has yet to be released, its rows may be those of a live source that lags.
            # Like a rewrite's, they can hold the watermark, but never raise it.
            if unsure := tuple(span for span in loaded if published and span.high >= published.watermark):
                found = findings_of(Summary(unsure), entry.id, at, digests=False)
                yield Commit(entry.id, entry.position, lambda: found, True, at)
            if loaded and not (live.spans or live.future or live.unreadable):
                return
        rewrite = self.kind(entry) is Kind.REWRITE
        yield Commit(entry.id, entry.position, lambda: self._findings(entry), rewrite, at)

    def _findings(self, entry: Entry) -> Findings:
        found = findings_of(self.summary(entry), entry.id, self.time_of(entry), digests=self.request.digests)
        self.consulted[entry.key] = found
        return found

    def _known(self, entry: Entry) -> CachedCommit | None:
        return self.unsaved.get(entry.key) or self.state.cache.get(entry.key)

    def _suffices(self, known: CachedCommit, request: SummaryRequest) -> bool:
        if self._summariser is None or not known.kind.adds_rows:
            return True
        if known.summary is None or known.reading not in (self.reading, self._reading_for(request)):
            return False
        if self._was_read_too_soon(known):
            return False
        return self._summariser.suffices(known.summary, self._with_cuts(request, known.key))

    def _was_read_too_soon(self, known: CachedCommit) -> bool:
        """Rows were set aside as future only because the writer's clock was ahead of the reader's."""
        future, committed_at = known.summary and known.summary.future, known.key.position.committed_at
        # One that was unlisted has a later commit's time.
        if not future or known.key.mark == UNLISTED or is_ahead(committed_at, self._now):
            return False
        return not is_ahead(future.low, committed_at)

    def _reading_for(self, request: SummaryRequest) -> str:
        without_sources = self.columns and self.columns.source and not request.sources
        return f"{self.reading} without sources" if without_sources else self.reading

    def _read_now(self, entry: Entry, request: SummaryRequest | None) -> CachedCommit:
        known = self._known(entry)
        if fault := self._faults.get(entry.key):
            raise fault
        return self._read(entry, known, request)

    def _read(self, entry: Entry, known: CachedCommit | None, request: SummaryRequest | None) -> CachedCommit:
        """Its kind, and with a ``request`` also its summary."""
        if known is None:
            log = self.state.log
            kind = log.kind(entry, self.columns.time.field if self.columns else None)
            if kind is Kind.APPEND and isinstance(log, HistoryLog):
                kind = Kind.REWRITE if log.may_end_overwrite(entry, self._last_seen) else kind
            known = self.unsaved[entry.key] = CachedCommit(entry.key, entry.parent, kind, self._now)
        if request and self._summariser and known.kind.adds_rows:
            summary = self._summariser.read(
                entry, known.kind, self.time_of(entry), self._with_cuts(request, entry.key)
            )
            known = self.unsaved[entry.key] = replace(
                known, reading=self._reading_for(request), summary=summary
            )
        return known


def _split(summary: Summary, ranges: Sequence[Range]) -> tuple[Summary, tuple[Span, ...]]:
    """A commit's live rows, and the spans that lie in these ranges. No span may cross a range's edge."""

    def is_loaded(span: Span | None) -> bool:
        return span is not None and any(each.start <= span.low and span.high < each.end for each in ranges)

    loaded = tuple(filter(is_loaded, summary.spans))
    # A digest cannot give rows back. Without one, a percentile is taken to be the lowest live row.
    mixed = {span.source for span in loaded}
    live = replace(
        summary,
        spans=tuple(span for span in summary.spans if not is_loaded(span)),
        ignored=None if is_loaded(summary.ignored) else summary.ignored,
        digests=summary.digests and tuple(pair for pair in summary.digests if pair[0] not in mixed),
    )
    return live, loaded
