"""Keeps the ledger's memory of a table up to date: its commits, and each partition's rows and release."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from airflow_watermark.core.model.commits import CommitKey, Entry, Kind, Summary
from airflow_watermark.core.model.evidence import Position
from airflow_watermark.core.model.memory import KEEP_PARTITIONS, Listing, PartitionRecord
from airflow_watermark.core.model.results import PublishResult
from airflow_watermark.core.model.tables import ref_to_dict
from airflow_watermark.core.model.times import DAY, EARLIEST, FUTURE_TOLERANCE, LATEST, to_millis
from airflow_watermark.core.rules import counting
from airflow_watermark.core.rules.proof import MOST_PER_RUN
from airflow_watermark.core.stored import state
from airflow_watermark.engine.commits import Commits, News
from airflow_watermark.engine.ports import Update
from airflow_watermark.engine.view import View
from airflow_watermark.exceptions import MalformedStateError

logger = logging.getLogger(__name__)

#: Partitions that one release is recorded on. A reset can pass any number.
_MOST_RELEASED = 10_000
_NONE: Sequence[PartitionRecord] = ()


class Books:
    """Without ``commits``, as after a rollback or in a reset, only releases are recorded."""

    def __init__(self, view: View, commits: Commits | None, now: int) -> None:
        self._view = view
        self._commits = commits
        self._now = now
        self._boundaries = view.settings.boundaries
        self._memory = view.recall.memory
        self._records: dict[int, PartitionRecord | None] = {}
        self._changed: set[int] = set()
        self._drop_from: int | None = None
        self._counted = False

    def count(self) -> bool:
        """Count the commits since the last publish. True if the partitions then reflect the head."""
        commits, head, through = self._commits, self._view.log.head, self._memory.through
        if commits is None or head is None:
            return False
        # Another publisher has seen later commits, or a rollback has yet to be followed by one.
        ahead = (
            through
            and through.position > head.position
            and through.position.committed_at >= head.committed_at
            # Format 1 orders commits by their writers' clocks.
            and (through.position.sequence or not self._view.log.descends_from(through.id, None))
        )
        if not self._counted and not ahead:
            self._count(commits, head)
            self._counted = True
        return self._memory.through == head.key

    def partitions(self, starts: Iterable[int]) -> list[PartitionRecord]:
        """As counted so far. One that has had no rows is empty."""
        wanted, identity = list(starts), self._view.log.identity
        unknown = {start for start in wanted if start not in self._records}
        self._records |= dict.fromkeys(unknown)
        if stored := [start for start in unknown if self._drop_from is None or start < self._drop_from]:
            found = self._view.recall.ask(lambda store: store.partitions_at(identity, stored), _NONE)
            self._records |= {record.start: record for record in found}
        unseen = self._memory.unseen_until or EARLIEST
        return [
            self._records[start]
            or PartitionRecord(start=start, end=self._boundaries.after(start), gap=start <= unseen)
            for start in wanted
        ]

    def save(
        self, result: PublishResult, properties: Mapping[str, str], documents: Mapping[str, bytes | None]
    ) -> bool:
        """``properties`` is the state afterwards. False if another publisher saved first."""
        view, loaded = self._view, self._view.recall.memory
        releases = state.read_releases(properties)
        # One that is among these came before them, whatever its publisher's clock said.
        is_earlier = any((release.published_at, release.watermark) == loaded.release for release in releases)
        if loaded.release and releases and loaded.release[0] > releases[-1].published_at and not is_earlier:
            return True  # Another publisher has recorded a later state.
        self.count()
        self._record(releases)
        listing = Listing(
            view.log.identity,
            view.table.ref.format,
            view.name,
            json.dumps(ref_to_dict(view.table.ref)),
            view.log.location,
            view.home.kind,
            to_millis(result.watermark.time) if result.watermark else None,
            result.watermark.snapshot_id if result.watermark else None,
            releases[-1].published_at if releases else None,
            result.state.value,
        )
        update = Update(
            memory=replace(self._memory, listing=listing),
            now=self._now,
            commits=self._commits.to_save() if self._commits else (),
            partitions=self.partitions(sorted(self._changed)),
            drop_partitions_from=self._drop_from,
            documents=documents,
        )
        if update.memory == loaded and not (update.commits or update.partitions or documents):
            return True
        return view.recall.ask(lambda store: store.save(update), True)

    def _count(self, commits: Commits, head: Entry) -> None:
        memory, is_exact = self._memory, commits.need.count_before == LATEST
        reading = commits.reading + (" exact" if is_exact else "")
        if memory.through == head.key and memory.reading == reading:
            return
        # By the ledger's own record: a reset to none leaves the table with no watermark, but keeps its past.
        open_from = self._boundaries.floor(memory.release[1]) if memory.release else EARLIEST
        if memory.through is None:
            news = commits.since(None) if is_exact else self._first_sight(commits)
        else:
            news = commits.since(memory.through)
        unseen = commits.time_of(news.entries[-1]) if news.gap and news.entries else None
        if memory.through is not None and (news.undone or memory.reading != reading):
            # The open partitions hold rows that are gone, or were read another way. Count them afresh.
            self._drop_from = open_from
            again = list(takewhile(lambda e: commits.time_of(e) >= open_from - FUTURE_TOLERANCE, commits))
            if (
                (start := commits.start())
                and start.truncated
                and again
                and again[-1].position == start.oldest
            ):
                unseen = max(unseen or EARLIEST, commits.time_of(again[-1]))
            if news.undone and memory.reading == reading:
                self._take_back(commits, news, open_from)
            batches = [(again, open_from, LATEST), (news.entries, EARLIEST, open_from)]
        else:
            batches = [(news.entries, EARLIEST, LATEST)]
        if unseen is not None:
            self._mark_gap(unseen)
        for entries, low, high in batches:
            self._add(commits, entries, low, high)
        total = self._view.log.total_rows()
        self._memory = replace(self._memory, reading=reading, through=head.key, total_rows=total)

    def _first_sight(self, commits: Commits) -> News:
        """No further back than the policy read, and at least the head."""
        entries = list(takewhile(commits.is_read, commits) if commits.columns else ()) or list(
            islice(commits, 1)
        )
        more = next(islice(commits, len(entries), None), None) is not None
        return News(entries, gap=more or bool((start := commits.start()) and start.truncated))

    def _add(self, commits: Commits, entries: Sequence[Entry], low: int, high: int) -> None:
        need, found = replace(commits.need, digests=False), list[PartitionRecord]()
        commits.read_ahead(entries, need)
        for entry in entries:
            try:
                summary = self._countable(commits, commits.whole_summary(entry, need), entry.key)
            except MalformedStateError as error:
                logger.warning(
                    "%s: commit %s is left out of the counts. %s", self._view.name, entry.id, error
                )
                self._mark_gap(commits.time_of(entry))
                continue
            found += self._shares(summary, commits.kind(entry), entry.position, low, high)
        self._apply(found, 1)

    def _take_back(self, commits: Commits, news: News, high: int) -> None:
        """Uncount the commits that a rollback undid, where it is known how far back it went."""
        if (kept := next(islice(commits, len(news.entries), None), None)) is None:
            return
        recall, found = self._view.recall, list[PartitionRecord]()
        assert self._memory.through is not None
        for commit in takewhile(lambda c: c.key != kept.key, recall.chain(recall.get(self._memory.through))):
            counted = self._countable(commits, commit.summary or Summary(), commit.key)
            found += self._shares(counted, commit.kind, commit.key.position, EARLIEST, high)
        self._apply(found, -1)

    def _countable(self, commits: Commits, whole: Summary, key: CommitKey) -> Summary:
        """Without a backfill's rows, except those that help to prove a partition by counts."""
        live = commits.without_backfill(whole, key)
        if self._view.settings.policy != "counts":
            return live
        released = counting.still_released(self._view.releases, key.position) or EARLIEST
        return replace(live, spans=tuple(s for s in whole.spans if s.low >= released or s in live.spans))

    def _shares(
        self, summary: Summary, kind: Kind, position: Position, low: int, high: int
    ) -> Iterator[PartitionRecord]:
        """What a commit adds to the partitions between ``low`` and ``high``."""
        watermark = counting.still_released(self._view.releases, position)
        low, valid_from = max(low, self._now - KEEP_PARTITIONS), self._view.settings.valid_from or EARLIEST
        for span in summary.spans:
            for share in counting.shares(span, kind, watermark, self._boundaries) if span.high >= low else ():
                if low < share.end and share.start < high:
                    yield share if share.start >= valid_from else counting.unreleased(share)

    def _apply(self, shares: Sequence[PartitionRecord], sign: int) -> None:
        self.partitions(share.start for share in shares)
        for share in shares:
            self._put(counting.added(self.partitions([share.start])[0], share, sign))

    def _mark_gap(self, until: int) -> None:
        """Commits up to then went unseen. They may have had rows for any partition of the day before them."""
        last = self._memory.through
        self._memory = replace(self._memory, unseen_until=max(until, self._memory.unseen_until or EARLIEST))
        if last is not None:
            start = min(last.position.committed_at, until) - DAY
            for record in self._stored(start, until + 1):
                self._put(record._replace(gap=True))

    def _record(self, releases: Sequence[state.Release]) -> None:
        last = self._memory.release
        marks = [(release.published_at, release.watermark) for release in releases]
        if last in marks:
            first = len(marks) - marks[::-1].index(last)
        else:
            first = sum(last is not None and mark[0] < last[0] for mark in marks)
        previous = marks[first - 1][1] if first else None
        # Without an event-time column, no rows are counted, which is not the same as none.
        is_uncounted = self._commits is not None and self._commits.columns is None
        for (at, watermark), release in zip(marks[first:], releases[first:], strict=True):
            if previous is not None and watermark < previous:
                for record in self._stored(watermark, previous):
                    self._put(counting.unreleased(record))
            # A first watermark also covers all of the past, for which nobody was waiting.
            start = self._boundaries.floor(watermark - 1 if previous is None else previous)
            start = max(
                start, at - KEEP_PARTITIONS, watermark - _MOST_RELEASED * self._boundaries.granularity
            )
            goal = None if release.basis == state.Basis.RESET else self._view.settings.goal
            for record in self.partitions(self._boundaries.between(start - 1, watermark - 1)):
                self._put(record._replace(released_at=at, goal=goal, gap=record.gap or is_uncounted))
            if previous is None and release.basis == state.Basis.COUNTS:
                for record in self._stored(watermark - MOST_PER_RUN * self._boundaries.granularity, start):
                    self._put(record._replace(goal=goal))  # Each of those was proved.
            previous = watermark
        if marks:
            self._memory = replace(self._memory, release=marks[-1])

    def _stored(self, start: int, end: int) -> list[PartitionRecord]:
        identity, end = self._view.log.identity, min(end, self._drop_from or end)
        for record in self._view.recall.ask(lambda store: store.partitions(identity, start, end), _NONE):
            self._records.setdefault(record.start, record)
        return [record for at, record in self._records.items() if record and start <= at < end]

    def _put(self, record: PartitionRecord) -> None:
        self._records[record.start] = record
        self._changed.add(record.start)
