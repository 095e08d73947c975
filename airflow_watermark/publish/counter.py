"""Keeps the ledger's memory of a table up to date: its commits, and each partition's rows and release."""

import json
import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile

from airflow_watermark.commits.reader import CommitReader, NewCommits
from airflow_watermark.commits.summaries import SummaryRequest
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.commits import CommitKey, Entry, Kind, Position, Span, Summary
from airflow_watermark.model.holds import Cause, Range
from airflow_watermark.model.receipts import Revision
from airflow_watermark.model.releases import HAND, Basis, Release, partition_basis
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import ref_to_dict
from airflow_watermark.model.times import DAY, EARLIEST, FUTURE_TOLERANCE, LATEST, to_millis
from airflow_watermark.policies.counts import MOST_PER_RUN
from airflow_watermark.publish.events import tracked
from airflow_watermark.status.listed import FACTS, encode_facts
from airflow_watermark.status.partitions import overrides_of
from airflow_watermark.store.contract import KEEP_PARTITIONS, Listing, Memory, PartitionRecord, Update
from airflow_watermark.store.holds import read_declarations
from airflow_watermark.store.table_state import TableState

logger = logging.getLogger(__name__)

#: Partitions that one release is recorded on. A reset can pass any number.
_MOST_RELEASED = 10_000
#: Partitions that one uncounted span may mark as unsure.
_MOST_MARKED = 200
_NONE: Sequence[PartitionRecord] = ()
_COUNTS = ("rows", "late_rows", "changed_rows", "maybe_late_rows", "backfilled_rows", "backfilled_changes")
_NO_ROWS = {**dict.fromkeys(_COUNTS, 0), "exact": True}


def is_ahead_of(memory: Memory, state: TableState) -> bool:
    """Whether it has a commit, a release or a hold that is later than any in the state, or other settings."""
    head = state.log.head
    if memory.settings not in (None, tracked(state.properties)):
        return True
    if memory.through and (head is None or memory.through.position > head.position):
        return True
    with suppress(MalformedStateError):
        released = [(each.published_at, each.watermark) for each in state.releases]
        return memory.marks_through > state.last_marked or memory.release not in (None, *released)
    return False


class PartitionCounter:
    """``state`` is the table's after a change. Without ``commits``, no rows are counted."""

    def __init__(self, state: TableState, commits: CommitReader | None) -> None:
        self._state = state
        self._commits = commits
        self._now = state.table.clock()
        self._history = state.history()
        self._boundaries = state.settings.boundaries
        self._memory = state.cache.memory
        self._records: dict[int, PartitionRecord | None] = {}
        self._changed: set[int] = set()
        self._drop_from: int | None = None
        self._revisions: list[Revision] = []

    def save(self, listed_as: State | None, documents: Mapping[str, bytes | None]) -> bool:
        """False if another publisher saved first."""
        state, loaded = self._state, self._memory
        if self._commits and state.log.head:
            self._count(self._commits, state.log.head)
        self._record_releases()
        self._record_marks()
        overrides, facts = overrides_of(state), encode_facts(state)
        digest = f"{zlib.crc32(repr(overrides).encode() + facts):x}"
        documents = documents if digest == loaded.overrides else {**documents, FACTS: facts}
        update = Update(
            memory=replace(
                self._memory,
                listing=self._listing(listed_as),
                overrides=digest,
                settings=tracked(state.properties),
            ),
            now=self._now,
            commits=self._commits.to_save() if self._commits else (),
            partitions=self._at(sorted(self._changed)),
            drop_partitions_from=self._drop_from,
            overrides=None if digest == loaded.overrides else overrides,
            revisions=self._revisions,
            documents=documents,
        )
        if update.memory == loaded and not (update.commits or update.partitions or documents):
            return True
        return state.cache.read(lambda ledger: ledger.save(update), True)

    def _listing(self, listed_as: State | None) -> Listing:
        state, before, releases = self._state, self._memory.listing, self._history.releases
        # A person may reach the table in another way than its publisher does.
        ref = before.ref if before and not self._commits else json.dumps(ref_to_dict(state.table.ref))
        return Listing(
            state.log.identity,
            state.table.ref.format,
            state.name,
            ref,
            state.log.location,
            state.home.kind,
            to_millis(state.watermark.time) if state.watermark else None,
            state.watermark.snapshot_id if state.watermark else None,
            releases[-1].published_at if releases else None,
            listed_as.value if listed_as else before.state if before else State.WARMING_UP.value,
            partition_basis(releases[0].basis) if releases else None,
        )

    def _count(self, commits: CommitReader, head: Entry) -> None:
        """The commits since the last publish."""
        memory, is_exact = self._memory, commits.request.count_before == LATEST
        reading = commits.reading + (" exact" if is_exact else "")
        if memory.through == head.key and memory.reading == reading:
            return
        # By the ledger's own record: a reset to none leaves the table with no watermark, but keeps its past.
        open_from = self._boundaries.floor(memory.release[1]) if memory.release else EARLIEST
        if memory.through is None:
            news = commits.since(None) if is_exact else _first_sight(commits)
        else:
            news = commits.since(memory.through)
        unseen = commits.time_of(news.entries[-1]) if news.gap and news.entries else None
        if memory.through is not None and news.undone:
            self._revise_undone(commits, memory.through)
        batches = [(news.entries, EARLIEST, LATEST)]
        if memory.through is not None and (news.undone or memory.reading != reading):
            # The open partitions hold rows that are gone, or were read another way. Count them afresh.
            again = list(takewhile(lambda e: commits.time_of(e) >= open_from - FUTURE_TOLERANCE, commits))
            start = commits.start()
            if start and start.truncated and again and again[-1].position == start.oldest:
                unseen = max(unseen or EARLIEST, commits.time_of(again[-1]))
            if memory.reading == reading:
                self._take_back(commits, news, open_from)
            else:
                self._drop_from = open_from
            batches = [(again, open_from, LATEST), (news.entries, EARLIEST, open_from)]
        if unseen is not None:
            self._mark_gap(unseen)
        for entries, low, high in batches:
            self._add(commits, entries, low, high, new={entry.key for entry in news.entries})
        total = self._state.log.total_rows()
        self._memory = replace(self._memory, reading=reading, through=head.key, total_rows=total)

    def _add(
        self, commits: CommitReader, entries: Sequence[Entry], low: int, high: int, new: Set[CommitKey]
    ) -> None:
        requests = [(entry, self._request(commits, entry)) for entry in entries]
        commits.read_each(requests)
        found = list[PartitionRecord]()
        for entry, request in requests:
            try:
                summary = commits.whole_summary(entry, request)
            except MalformedStateError as error:
                logger.warning(
                    "%s: commit %s is left out of the counts. %s", self._state.name, entry.id, error
                )
                self._mark_gap(commits.time_of(entry))
                continue
            shares, backfilled = self._shares(commits, summary, commits.kind(entry), entry.key, low, high)
            found += shares + backfilled
            for share in shares if entry.key in new else ():
                rows = max(share.rows + share.changed_rows, share.late_rows + share.maybe_late_rows, 1)
                self._revisions.append(Revision(Range(share.start, share.end), entry.position, rows))
        self._apply(found, 1)

    def _revise_undone(self, commits: CommitReader, through: CommitKey) -> None:
        """Where it is not known which rows went, any may have."""
        everything, undone = [Range(EARLIEST, LATEST)], commits.undone_since(through)
        lost = [] if undone else [(Position(0, 0), everything)]
        for each in undone:
            if each.summary and each.kind is not Kind.DELETE:
                lost.append((each.key.position, [Range(s.low, s.high + 1) for s in each.summary.spans]))
            elif each.kind is not Kind.NONE:
                lost.append((each.key.position, everything))
        if undone or commits.columns:  # A batch job that writes its table anew declares what it wrote.
            self._revisions += [
                Revision(span, position, 0, "was rolled back", is_undone=True)
                for position, spans in lost
                for span in spans
            ]

    def _request(self, commits: CommitReader, entry: Entry) -> SummaryRequest:
        """Rows that may be late are counted exactly, whatever the policy needs."""
        late_before = self._history.late_before(entry.position) or EARLIEST
        return replace(
            commits.request, digests=False, count_before=max(commits.request.count_before, late_before)
        )

    def _take_back(self, commits: CommitReader, news: NewCommits, open_from: int) -> None:
        """Uncount the commits that a rollback undid, and empty the open partitions."""
        if next(islice(commits, len(news.entries), None), None) is None and not news.gap:
            open_from = EARLIEST  # It was replaced.
        undone = commits.undone_since(self._memory.through) if open_from > EARLIEST else ()
        self._apply(
            [
                share
                for each in undone
                for some in self._shares(
                    commits, each.summary or Summary(), each.kind, each.key, 0, open_from
                )
                for share in some
            ],
            -1,
        )
        for record in self._within(Range(open_from, LATEST)):
            self._put(record._replace(**_NO_ROWS, revision=record.revision + bool(record.released_at)))  # type: ignore[arg-type]

    def _shares(
        self, commits: CommitReader, whole: Summary, kind: Kind, key: CommitKey, low: int, high: int
    ) -> tuple[list[PartitionRecord], list[PartitionRecord]]:
        """What a commit adds to the partitions between ``low`` and ``high``: live, and for a backfill."""
        spans = commits.without_backfill(whole, key).spans
        if self._state.settings.policy == "counts":  # A backfill's rows help to prove an open partition.
            released = self._history.watermark_at(key.position) or EARLIEST
            spans = tuple(span for span in whole.spans if span.low >= released or span in spans)
        live = set(spans)
        loaded = [span for span in whole.spans if span not in live]
        return list(self._shares_of(spans, kind, key, low, high)), [
            PartitionRecord(
                each.start,
                each.end,
                exact=each.exact,
                backfilled_rows=each.rows,
                backfilled_changes=each.changed_rows,
            )
            for each in self._shares_of(loaded, kind, key, low, high)
        ]

    def _shares_of(
        self, spans: Sequence[Span], kind: Kind, key: CommitKey, low: int, high: int
    ) -> Iterator[PartitionRecord]:
        low, by_start = max(low, self._now - KEEP_PARTITIONS), dict[int, PartitionRecord]()
        for span in spans:
            for partition, rows, known in self._parts(span) if span.high >= low else ():
                if low < partition.end and partition.start < high:
                    is_late = self._history.is_late(partition, key.position, kind)
                    late = known if is_late and kind is Kind.APPEND else 0
                    at_most = (
                        span.rows
                        if span.high < partition.end and span.low >= partition.start
                        else span.rows - 1
                    )
                    share = PartitionRecord(
                        *partition,
                        rows=rows if kind is Kind.APPEND else 0,
                        late_rows=late,
                        changed_rows=0 if kind is Kind.APPEND else rows,
                        maybe_late_rows=max(at_most - late, 0) if is_late else 0,
                        exact=known == span.rows,
                    )
                    by_start[share.start] = _added(
                        by_start.get(share.start, PartitionRecord(*partition)), share, 1
                    )
        for share in by_start.values():
            yield share._replace(revision=int(bool(share.late_rows or share.maybe_late_rows)))

    def _parts(self, span: Span) -> Iterator[tuple[Range, int, int]]:
        """Each partition that a span may have rows of, with about how many, and how many for certain."""
        boundaries = self._boundaries
        first, last = (Range(boundaries.floor(t), boundaries.after(t)) for t in (span.low, span.high))
        if first == last:
            # Of rows that may have no event time, only one is known to have.
            yield first, span.rows, span.rows if span.exact else 1
            return
        # The file was not opened, so only its two ends are known to be rows.
        share = (last.start - span.low) / (span.high - span.low + 1) if first.end == last.start else 0
        low_rows = max(1, int(span.rows * share))
        yield first, low_rows, 1
        start = max(first.start, last.start - _MOST_MARKED * boundaries.granularity)
        for edge in boundaries.between(start, last.start - 1):
            yield Range(edge, boundaries.after(edge)), 0, 0
        yield last, max(span.rows - low_rows, 0), 1

    def _apply(self, shares: Sequence[PartitionRecord], sign: int) -> None:
        self._at(share.start for share in shares)
        for share in shares:
            record = self._at([share.start])[0]
            revised = share.revision if sign > 0 else 1
            self._put(_added(record, share, sign)._replace(revision=record.revision + revised))

    def _mark_gap(self, until: int) -> None:
        """Commits up to then went unseen. They may have had rows for any partition of the day before them."""
        last = self._memory.through
        self._memory = replace(self._memory, unseen_until=max(until, self._memory.unseen_until or EARLIEST))
        if last is not None:
            unsure = Range(min(last.position.committed_at, until) - DAY, until + 1)
            for record in self._within(unsure):
                self._put(record._replace(gap=True))
            if self._commits and self._commits.columns and (head := self._state.log.head):
                self._revisions.append(
                    Revision(unsure, head.position, 0, "may have rows that went uncounted")
                )

    def _record_releases(self) -> None:
        releases, last = self._history.releases, self._memory.release
        marks = [(release.published_at, release.watermark) for release in releases]
        if last in marks:
            first = len(marks) - marks[::-1].index(last)
        else:
            first = sum(last is not None and mark[0] < last[0] for mark in marks)
        if first and self._memory.listing and self._memory.listing.basis is None:
            # Revision 0001 of the ledger kept no basis.
            for record in self._within(Range(releases[0].watermark, releases[first - 1].watermark)):
                if known := self._history.release_of(record.end):
                    self._put(record._replace(basis=partition_basis(known.basis)))
        for index in range(first, len(releases)):
            self._record_release(releases[index], releases[index - 1].watermark if index else None)
        if marks:
            self._memory = replace(self._memory, release=marks[-1])

    def _record_release(self, release: Release, previous: int | None) -> None:
        watermark, goal = release.watermark, self._state.settings.goal
        for record in self._within(Range(watermark, previous)) if previous else ():
            # A reset took it back. Its rows are on time for its next release.
            self._put(
                record._replace(released_at=None, late_rows=0, maybe_late_rows=0, goal=None, basis=None)
            )
        # Without an event-time column, no rows are counted, which is not the same as none.
        is_uncounted = self._commits is not None and self._commits.columns is None
        # A first watermark also covers all of the past, for which nobody was waiting.
        start = self._boundaries.floor(watermark - 1 if previous is None else previous)
        if previous is None:  # But a run answers for all that it declared.
            starts = (each.range.start for each in read_declarations(self._state.properties))
            start = min([start, *(each for each in starts if each > EARLIEST)])
        for record in self._all_of(Range(start, watermark)):
            record = record._replace(gap=record.gap or is_uncounted)
            self._put(self._released(record, release.published_at, partition_basis(release.basis)))
        if previous is None and release.basis == Basis.COUNTS:
            for record in self._within(Range(watermark - MOST_PER_RUN * self._boundaries.granularity, start)):
                self._put(record._replace(goal=goal))  # Each of those was proved.

    def _record_marks(self) -> None:
        """The ends of holds, the declared reruns and the releases by hand since the last save."""
        history, since, watermark = self._history, self._memory.marks_through, self._state.current or EARLIEST
        declared = [each for each in read_declarations(self._state.properties) if each.made.at > since]
        revised = [each.range for each in declared if each.is_rerun]
        self._revisions += [Revision(each.range, each.made.at, 0, "was declared again") for each in declared]
        for each in history.by_hand:
            for record in self._all_of(each.range) if each.made.at > since else ():
                held = (h for h in self._state.holds + list(history.holds) if h.range.overlaps(*record[:2]))
                was_held = any(h.began.at < each.made.at < (h.ended.at if h.ended else LATEST) for h in held)
                if was_held or record.end > watermark:
                    self._put(self._released(record._replace(basis=None), each.made.at, HAND))
        for hold in history.holds:
            if hold.ended is None or hold.ended.at <= since or hold.basis == HAND:
                continue
            if hold.cause == Cause.BACKFILL or hold.inherited:
                revised.append(hold.range)
                event = "was backfilled" if hold.cause == Cause.BACKFILL else "was merged again"
                self._revisions.append(Revision(hold.range, hold.ended.at, 0, event))
                continue
            for record in self._all_of(Range(hold.range.start, min(hold.range.end, watermark))):
                self._put(record._replace(released_at=hold.ended.at, basis=hold.basis or record.basis))
        for start, end in revised:
            for record in self._all_of(Range(start, min(end, watermark))):
                self._put(record._replace(revision=record.revision + 1))
        self._memory = replace(self._memory, marks_through=self._state.last_marked)

    def _released(self, record: PartitionRecord, at: int, basis: str) -> PartitionRecord:
        if record.basis == HAND:  # Before the watermark got there.
            return record
        return record._replace(released_at=at, goal=self._state.settings.goal, basis=basis)

    def _all_of(self, span: Range) -> list[PartitionRecord]:
        """Every partition that overlaps it, also those that have had no rows, within limits."""
        granularity = self._boundaries.granularity
        start = max(span.start, self._now - KEEP_PARTITIONS, span.end - _MOST_RELEASED * granularity)
        return self._at(self._boundaries.between(self._boundaries.floor(start) - 1, span.end - 1))

    def _at(self, starts: Iterable[int]) -> list[PartitionRecord]:
        """As counted so far. One that has had no rows is empty."""
        wanted, identity = list(starts), self._state.log.identity
        unknown = {start for start in wanted if start not in self._records}
        self._records |= dict.fromkeys(unknown)
        if stored := [start for start in unknown if self._drop_from is None or start < self._drop_from]:
            found = self._state.cache.read(lambda ledger: ledger.partitions_at(identity, stored), _NONE)
            self._records |= {record.start: record for record in found}
        unseen = self._memory.unseen_until or EARLIEST
        return [
            self._records[start] or PartitionRecord(start, self._boundaries.after(start), gap=start <= unseen)
            for start in wanted
        ]

    def _within(self, span: Range) -> list[PartitionRecord]:
        """Those on record that begin in it."""
        identity, (start, end) = self._state.log.identity, span
        if start < (end := min(end, self._drop_from or end)):
            for record in self._state.cache.read(
                lambda ledger: ledger.partitions(identity, start, end), _NONE
            ):
                self._records.setdefault(record.start, record)
        return [record for at, record in self._records.items() if record and start <= at < end]

    def _put(self, record: PartitionRecord) -> None:
        self._records[record.start] = record
        self._changed.add(record.start)


def _first_sight(commits: CommitReader) -> NewCommits:
    """No further back than the policy read, and at least the head."""
    entries = list(takewhile(commits.is_read, commits) if commits.columns else ()) or list(islice(commits, 1))
    more = next(islice(commits, len(entries), None), None) is not None
    return NewCommits(entries, gap=more or bool((start := commits.start()) and start.truncated))


def _added(record: PartitionRecord, share: PartitionRecord, sign: int) -> PartitionRecord:
    """A ``sign`` of -1 takes the share away again."""
    return record._replace(
        rows=max(record.rows + sign * share.rows, 0),
        late_rows=max(record.late_rows + sign * share.late_rows, 0),
        changed_rows=max(record.changed_rows + sign * share.changed_rows, 0),
        maybe_late_rows=max(record.maybe_late_rows + sign * share.maybe_late_rows, 0),
        backfilled_rows=max(record.backfilled_rows + sign * share.backfilled_rows, 0),
        backfilled_changes=max(record.backfilled_changes + sign * share.backfilled_changes, 0),
        exact=record.exact and share.exact,
    )
