"""Learns how far a table has got from its partition and offset columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from airflow_watermark.commits.offsets import OffsetTally
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.commits import Entry, Kind, OffsetRun, Position
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import KafkaPartition, Sample
from airflow_watermark.model.log import Bounds, DataFile
from airflow_watermark.model.times import LATEST
from airflow_watermark.policies.kafka.progress import Progress

Runs = list[tuple[KafkaPartition, Range]]

#: How far a quiet partition's last row is looked for: in commits, and then in the newest files.
_MOST_COMMITS, _MOST_FILES = 200, 500
_READ_TOGETHER = 20


def runs_of(commits: CommitReader, entry: Entry) -> Runs:
    return _of_topics(commits, commits.whole_summary(entry, replace(commits.request, offsets=True)).offsets)


def _of_topics(commits: CommitReader, runs: Iterable[OffsetRun]) -> Runs:
    settings = commits.state.settings
    only = "" if settings.kafka_topic_column else settings.kafka_topic[0]
    return [
        (KafkaPartition(only or run.topic, run.partition), Range(run.start, run.end))
        for run in runs
        if only or run.topic in settings.kafka_topic
    ]


def misfit(tops: Iterable[tuple[KafkaPartition, int]], sample: Sample, *, holder: str = "the table") -> str:
    """A clause, if any of these offsets lies past the sample's end."""
    for key, top in tops:
        if key not in sample.extents:
            return f"{holder} has offsets of {key}, which does not exist"
        if top > (end := sample.extents[key].end):
            return f"{holder} has reached offset {top - 1:,} of {key}, which has had only {end:,}"
    return ""


def misfit_of_runs(runs: Runs, sample: Sample) -> str:
    return misfit(((key, run.end) for key, run in reversed(runs)), sample)


@dataclass
class ColumnFollower:
    """Adds new commits to ``progress``, as far as their offsets lie within the sample."""

    commits: CommitReader
    progress: Progress
    sample: Sample
    #: Gaps in commits from before this are not looked into, when the table is first followed.
    open_from: int
    #: Offsets up to this commit may be those of an earlier topic of the same name.
    reset_at: Position | None = None
    #: What new commits added, in case it was thought lost.
    added: Runs = field(default_factory=list)

    def follow(self) -> tuple[Entry, str] | None:
        """The first commit that does not fit the sample, if any, and why."""
        progress, commits = self.progress, self.commits
        new_commits = commits.since(progress.through) if progress.through else None
        if new_commits and new_commits.undone:
            progress.forget_offsets()
        is_first = new_commits is None or new_commits.undone
        entries, has_more = (
            self._recent()
            if new_commits is None or new_commits.undone
            else (new_commits.entries, new_commits.gap)
        )
        commits.read_ahead(entries, replace(commits.request, offsets=True))
        partitions, stopped = progress.by_key(), None
        if has_more and not is_first:
            self._add_files({key: each.top or 0 for key, each in partitions.items()}, entries)
        for entry in reversed(entries):
            try:
                runs = runs_of(commits, entry)
            except MalformedStateError:
                if entry is entries[0]:
                    raise
                self._add_files(
                    {key: each.reached for key, each in partitions.items() if each.top is not None}, entries
                )
                has_more = True
                continue
            if why := misfit_of_runs(runs, self.sample):
                stopped = entry, why
                break
            # An upsert drops a key's earlier records, and a rewrite's rows may be any.
            is_exact = commits.kind(entry) is Kind.APPEND
            if is_first and commits.time_of(entry) < self.open_from:
                is_exact = False
            for key, run in runs:
                if is_exact and partitions[key].top is None and not (has_more or self.reset_at):
                    partitions[key].top = self.sample.extents[key].start  # These are its first rows.
                partitions[key].add(run, is_exact=is_exact)
            self.added += runs if is_exact else ()
            progress.through = entry.key
        if unseen := [each for each in progress.partitions if each.top is None and not stopped]:
            starts = {each.key: self.sample.extents[each.key].start for each in unseen}
            if has_more:
                self._add_files(starts, entries)
            for each in unseen:
                each.top = starts[each.key] if each.top is None else each.top
        return stopped

    def _recent(self) -> tuple[list[Entry], bool]:
        """Back to each partition's last row before ``open_from``; and whether the table has older rows."""
        commits, entries, older = self.commits, list[Entry](), 0
        wanted = {key for key, extent in self.sample.extents.items() if extent.end}
        walk, has_offsets = iter(commits), False
        while some := list(islice(walk, _READ_TOGETHER)):
            commits.read_ahead(some, replace(commits.request, offsets=True))
            for entry in some:
                with suppress(MalformedStateError):
                    runs = runs_of(commits, entry)
                    if (
                        self.reset_at
                        and entry.position <= self.reset_at
                        and misfit_of_runs(runs, self.sample)
                    ):
                        self.progress.through = entry.key
                        return entries, False
                    has_offsets |= bool(runs)
                    if commits.time_of(entry) < self.open_from and commits.kind(entry) is not Kind.REWRITE:
                        wanted -= {key for key, _ in runs}
                entries.append(entry)
                older += commits.time_of(entry) < self.open_from
                if (has_offsets and older and not wanted) or older >= _MOST_COMMITS:
                    return entries, True
        start = commits.start()
        return entries, bool(start and start.truncated)

    def _add_files(self, floors: Mapping[KafkaPartition, int], entries: Sequence[Entry]) -> None:
        """What the table's files have from these offsets on, in place of commits that have expired."""
        log, columns, partitions = self.commits.state.log, self.commits.columns, self.progress.by_key()
        assert columns is not None and columns.offsets is not None
        tally = OffsetTally(columns.offsets)
        for file in self._newest_files(
            {k: at for k, at in floors.items() if at < self.sample.extents[k].end}
        ):
            if not tally.add_bounds(file):
                for arrays in log.scan(file, columns.offsets.fields):
                    tally.add_rows(arrays)
        is_exact = not log.may_mask_rows()
        known = {key for key, each in partitions.items() if each.top is not None}
        runs, ends = _of_topics(self.commits, tally.runs()), self._known_ends(entries)
        # A partition with offsets past those has rows of an earlier topic, so its files prove nothing.
        fitting = floors.keys() - {key for key, run in runs if run.end > ends.get(key, 0)}
        for key, run in runs:
            if key in fitting and run.start < (end := self.sample.extents[key].end):
                partitions[key].add(Range(run.start, min(run.end, end)), is_exact=is_exact and key in known)

    def _known_ends(self, entries: Sequence[Entry]) -> dict[KafkaPartition, int]:
        """The sample's, or those of commits that followed it, which the next sample must confirm."""
        ends = {key: extent.end for key, extent in self.sample.extents.items()}
        for entry in entries:
            with suppress(MalformedStateError):
                for key, run in runs_of(self.commits, entry):
                    ends[key] = max(ends.get(key, 0), run.end)
        return ends

    def _newest_files(self, floors: Mapping[KafkaPartition, int]) -> Sequence[DataFile]:
        columns = self.commits.columns
        assert columns is not None and columns.offsets is not None
        fields = columns.offsets.fields

        def may_have_any() -> Iterator[DataFile]:
            for file in self.commits.state.log.live_files([*columns.time.fields, *fields]):
                numbers, offsets = (file.bounds.get(each.id, Bounds()) for each in fields[:2])
                low, high = _or(numbers.low, 0), _or(numbers.high, LATEST)
                if any(low <= k.number <= high and _or(offsets.high, at) >= at for k, at in floors.items()):
                    yield file

        found = may_have_any() if floors else iter(())
        return sorted(found, key=lambda file: -_or(columns.time.bounds_in(file).high, LATEST))[:_MOST_FILES]


def _or(bound: int | str | None, default: int) -> int:
    return bound if isinstance(bound, int) else default
