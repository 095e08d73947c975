"""Learns how far a table has got from its writer's consumer group, whose offsets run ahead of the table."""

from collections.abc import Sequence
from itertools import islice

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.model.commits import STREAMING_JOB, Entry, Kind
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import Brokers, KafkaSource, Sample
from airflow_watermark.policies.kafka.progress import GroupOffsets, Progress

#: Kafka Connect's Iceberg sink follows it with its control topic and its group.
_CONNECT = "kafka.connect.offsets."
_CHECKPOINT = "flink.max-committed-checkpoint-id"
#: The newest commits, among which the writer's are looked for.
_SEARCHED = 50
#: The next commit may be of the checkpoint that committed the offsets, or one before. Not so the second.
_LATER_COMMITS = 2
_MOST_UNCONFIRMED = 20


def note_writer(commits: CommitReader, progress: Progress, group: str) -> None:
    """Which kind of writer the table has. That stays known when its commits have expired."""
    if commits.state.table.ref.format != "iceberg":
        named = (entry for entry in islice(commits, _SEARCHED) if STREAMING_JOB in entry.notes)
        jobs = (entry.notes[STREAMING_JOB] for entry in named if commits.kind(entry).adds_rows)
        progress.job = next(jobs, progress.job)
        return
    for entry in islice(commits, _SEARCHED):
        for key in entry.notes:
            if key.startswith(_CONNECT) and key.endswith(f".{group}"):
                progress.control_topic = key.removeprefix(_CONNECT).removesuffix(f".{group}")
                return
        if _CHECKPOINT in entry.notes:
            progress.control_topic, progress.has_checkpoints = None, True
            return


def follow_group(
    commits: CommitReader, progress: Progress, source: KafkaSource, sample: Sample, brokers: Brokers
) -> None:
    """The sample is older than the table's load, so what it confirms is in the table as it was loaded."""
    news = commits.since(progress.through) if progress.through else None
    if news and news.undone:
        progress.forget_offsets()
    partitions, waiting = progress.by_key(), progress.unconfirmed
    if waiting and source.control_topic:
        confirmed = _coordinated(waiting, source, sample, brokers)
    elif waiting:
        written = _count_writes(commits, news.entries if news else list(islice(commits, _SEARCHED)), progress)
        for each in waiting:
            each.commits += written
        confirmed = sum(each.commits >= _LATER_COMMITS for each in waiting)
    else:
        confirmed = 0
    for key, each_partition in partitions.items():
        if each_partition.top is None:
            start = sample.extents[key].start
            each_partition.top = min(start, sample.committed.get(key, start))
    for key, offset in waiting[confirmed - 1].offsets if confirmed else ():
        partitions[key].add(Range(0, offset), is_exact=False)
    del waiting[:confirmed]

    offsets = sorted(sample.committed.items())
    is_new = any(offset > partitions[key].reached for key, offset in offsets)
    if is_new and not (waiting and waiting[-1].offsets == offsets):
        del waiting[_MOST_UNCONFIRMED:]
        waiting.append(GroupOffsets(offsets, [(key, extent.end) for key, extent in sample.control.items()]))
    head = commits.state.log.head
    progress.through = head.key if head else None


def _count_writes(commits: CommitReader, entries: Sequence[Entry], progress: Progress) -> int:
    if progress.has_checkpoints:
        return len({entry.notes[_CHECKPOINT] for entry in entries if _CHECKPOINT in entry.notes})
    if progress.job:  # A job that compacts the table makes empty commits too.
        return sum(entry.notes.get(STREAMING_JOB) == progress.job for entry in entries)
    writes = (entry for entry in entries if commits.kind(entry) in (Kind.APPEND, Kind.UPSERT))
    return len(list(islice(writes, _LATER_COMMITS)))


def _coordinated(waiting: list[GroupOffsets], source: KafkaSource, sample: Sample, brokers: Brokers) -> int:
    """How many of them Connect has put in the table.

    A task commits its offsets in one transaction with the control records that list its files. The
    coordinator commits its own offsets in the control topic once those files are in the table.
    """
    done = dict(sample.coordinated)
    for each in waiting:  # They were noted before the sink's first commit showed its control topic.
        each.control = each.control or [(key, extent.end) for key, extent in sample.control.items()]

    def has_committed_since(offsets: GroupOffsets) -> bool:
        return any(sample.coordinated.get(key, 0) > end for key, end in offsets.control)

    if has_committed_since(waiting[0]):
        # In the topic's other partitions, only a transaction's marker may be left.
        starts = {key: max(at, sample.control[key].start) for key, at in done.items()}
        gaps = [(k, Range(starts[k], end)) for k, end in waiting[0].control if starts.get(k, end) < end]
        found = brokers.read_gaps(source, gaps) if gaps else ()
        done |= starts | {key: each.empty_until for (key, _), each in zip(gaps, found, strict=True)}

    def is_done(offsets: GroupOffsets) -> bool:
        # A commit leaves no offset for a partition that has had nothing since the coordinator first started.
        is_later = has_committed_since(offsets)
        return bool(done) and all(
            done.get(key, end if is_later else 0) >= end for key, end in offsets.control
        )

    return max((count for count, each in enumerate(waiting, 1) if is_done(each)), default=0)
