"""What Kafka proves of a table: the time that it is drained through, and the offsets that it has lost."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

import msgspec

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import Entry
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import (
    LAG,
    PROGRESS,
    BrokerError,
    Brokers,
    KafkaLag,
    KafkaPartition,
    KafkaSource,
    Sample,
    decode_lag,
)
from airflow_watermark.model.releases import Basis
from airflow_watermark.model.times import EARLIEST, FUTURE_TOLERANCE
from airflow_watermark.policies.kafka.by_columns import ColumnFollower, Runs, misfit, misfit_of_runs, runs_of
from airflow_watermark.policies.kafka.by_group import follow_group, note_writer
from airflow_watermark.policies.kafka.progress import Progress, decode_progress
from airflow_watermark.store.settings import KAFKA_CONNECTION, Settings

#: A backlog of so few offsets may well be the markers that end transactions, and is read at once.
_MARKERS = 2
#: The newest commits, among which ``check_topics`` looks for one with offsets.
_TRIED = 20
_WRONG_TOPIC = "check watermark.kafka-topic, and if the topic was made again, reset the watermark"


@dataclass(frozen=True)
class KafkaEvidence:
    lag: KafkaLag
    #: None if nothing can be proved.
    progress: Progress | None = None
    #: The first partition that has not been released.
    open_from: int = EARLIEST
    #: Offsets that were just found to be lost, and a time by which they had all reached Kafka.
    lost: Runs = field(default_factory=list)
    lost_by: int = EARLIEST
    #: The offsets that new commits have.
    added: Runs = field(default_factory=list)
    documents: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def drained(self) -> int:
        """The table has all that Kafka had at this time, but for what is lost."""
        return (self.lag.drained_through if self.progress else None) or EARLIEST


class _Unfit(BrokerError):
    """The topics are not those that the table's offsets are of."""


def follow_kafka(commits: CommitReader, now: int) -> KafkaEvidence:
    """Without brokers, it is what the last publish found."""
    state, brokers = commits.state, commits.state.table.brokers
    stored = state.cache.document(PROGRESS)
    progress = decode_progress(stored, subject := _subject(state.settings))
    source = _source(commits, progress)
    if not state.cache.is_available:
        why = state.cache.fault or "there is no ledger"
        return KafkaEvidence(
            KafkaLag(source=source, fault=f"its samples of Kafka are kept in the ledger, but {why}")
        )

    def last_lag() -> KafkaLag:
        lag = decode_lag(state.cache.document(LAG))
        return lag if lag and lag.source[:3] == source[:3] else KafkaLag(source=source)

    if brokers is None:
        lag = last_lag()
        return KafkaEvidence(lag, progress if progress.times and not lag.fault else None)
    try:
        evidence = _follow(commits, progress, source, brokers, now)
    except BrokerError as error:
        evidence = KafkaEvidence(replace(last_lag(), fault=str(error)))
        before = decode_progress(stored, subject)
        if isinstance(error, _Unfit):
            before.unfit_since, before.ahead = before.unfit_since or now, progress.ahead
        progress = before
    documents = {LAG: evidence.lag, PROGRESS: evidence.progress or progress}
    return replace(evidence, documents={name: msgspec.json.encode(each) for name, each in documents.items()})


def _follow(
    commits: CommitReader, progress: Progress, source: KafkaSource, brokers: Brokers, now: int
) -> KafkaEvidence:
    state, sample = commits.state, brokers.sample(source)
    resets = [each for each in state.releases if each.basis is Basis.RESET]
    reset = resets[-1] if resets and progress.unfit_since else None
    # A release's time is stored in whole seconds.
    if reset and reset.published_at + 999 >= (progress.unfit_since or 0):
        progress = Progress(subject=progress.subject)
        _source(commits, progress)
    else:
        reset = None
    _check_fit(progress, source, sample)

    before = {each.key: each.top for each in progress.partitions}
    progress.add_sample(sample)
    floor, added = state.settings.boundaries.floor, Runs()
    open_from = floor(floor(now - state.settings.delay) - 1) if state.current is None else state.current
    if source.group:
        follow_group(commits, progress, source, sample, brokers)
    else:
        follower = ColumnFollower(commits, progress, sample, open_from, reset.position if reset else None)
        stopped, added = follower.follow(), follower.added
        _note_ahead(commits, progress, stopped, sample)
    lost = _settle_gaps(progress, source, sample, brokers, before)
    progress.unfit_since = None
    progress.note_speeds(before)
    lags = sorted(progress.lags(), key=lambda each: (each.drained_through or EARLIEST, -each.backlog))
    lost_by = progress.first_with({key: gap.end for key, gap in sorted(lost)})
    progress.thin()
    lag = KafkaLag(
        source=source, sampled_at=sample.at, drained_through=lags[0].drained_through, partitions=lags
    )
    return KafkaEvidence(lag, progress, open_from, lost, lost_by, added)


def _note_ahead(
    commits: CommitReader, progress: Progress, stopped: tuple[Entry, str] | None, sample: Sample
) -> None:
    """A commit that followed the sample may well have later offsets. The next sample must have them."""
    head = commits.state.log.head
    if stopped is None or head is None:
        progress.ahead = None
        return
    entry, why = stopped
    if not (progress.ahead and entry.position <= progress.ahead[0].position):
        progress.ahead = head.key, commits.state.table.clock()
    if min(progress.ahead[1], commits.time_of(entry) + FUTURE_TOLERANCE) < sample.at:
        raise _Unfit(f"{why}: {_WRONG_TOPIC}")


def _check_fit(progress: Progress, source: KafkaSource, sample: Sample) -> None:
    for topic, known in progress.topic_ids.items():
        if known and sample.topic_ids.get(topic, known) != known:
            raise _Unfit(
                f"Kafka topic {topic!r} was deleted and made again, so its offsets are not the table's: load "
                "any rows that the old one still had, and then reset the watermark"
            )
    why = misfit(((each.key, each.top or 0) for each in progress.partitions), sample)
    if why := why or misfit(sample.committed.items(), sample, holder=f"group {source.group!r}"):
        raise _Unfit(f"{why}: {_WRONG_TOPIC}")


def _settle_gaps(
    progress: Progress,
    source: KafkaSource,
    sample: Sample,
    brokers: Brokers,
    before: Mapping[KafkaPartition, int | None],
) -> Runs:
    """Closes the gaps that are empty or lost, and gives the lost ones. The backlog may be empty too."""
    lost, to_read, partitions = Runs(), Runs(), progress.by_key()
    for key, each in partitions.items():
        if each.top is None:
            continue
        start, end = sample.extents[key]
        # What a group has committed, or a commit past the sample may have, is not lost.
        taken = max(each.top, sample.committed.get(key, 0))
        removed = [Range(gap.start, min(gap.end, start)) for gap in each.gaps if gap.start < start]
        if taken < start and not progress.ahead:
            removed.append(Range(taken, start))
            each.top = start if taken == each.top else each.top
        lost += [(key, gap) for gap in removed]
        each.gaps = [rest for gap in each.gaps for rest in gap.without(removed)]
        to_read += [(key, gap) for gap in each.gaps]
        is_stuck = each.top == before.get(key) and len(each.ends) > 1 and each.top < each.ends[-2]
        if start <= each.top == taken < end and each.record_at != each.top:
            to_read += [(key, Range(each.top, end))] if is_stuck or end - each.top <= _MARKERS else []
    for (key, gap), found in zip(to_read, brokers.read_gaps(source, to_read) if to_read else (), strict=True):
        each, rest = partitions[key], Range(found.empty_until, gap.end)
        if gap.start == each.top:
            each.top, each.record_at = rest.start, rest.start if found.has_record else None
            continue
        each.gaps.remove(gap)
        if found.has_record:
            lost.append((key, rest))
        elif rest.start < rest.end:
            each.gaps = sorted([*each.gaps, rest])
    return lost


def check_topics(commits: CommitReader, brokers: Brokers) -> None:
    """For new settings. The sample follows the table's load, so none of its offsets may lie past that."""
    source = _source(commits, Progress(subject=""))
    brokers.take_samples([source])
    try:
        sample = brokers.sample(source)
    except BrokerError as error:
        raise ConfigurationError(f"Its Kafka settings cannot be used, as {error}.") from None
    entries = list(islice(commits, _TRIED))
    if source.group:
        why = misfit(sample.committed.items(), sample, holder=f"group {source.group!r}")
        if not why and any(commits.kind(entry).adds_rows for entry in entries):  # Its writer has started.
            why = _unread_topic(source, sample)
    else:
        runs = next(filter(None, (runs_of(commits, entry) for entry in entries)), Runs())
        why = misfit_of_runs(runs, sample)
    if why:
        also = " and watermark.kafka-group" if source.group else ", and the partition and offset columns"
        raise ConfigurationError(f"Its topic does not fit: {why}. Check watermark.kafka-topic{also}.")


def _unread_topic(source: KafkaSource, sample: Sample) -> str:
    read = {key.topic for key in sample.committed}
    unread = {key.topic for key, extent in sample.extents.items() if extent.end} - read
    if unread or not read:
        return f"group {source.group!r} has no offsets in topic {min(unread or source.topics)!r}"
    return ""


def _source(commits: CommitReader, progress: Progress) -> KafkaSource:
    settings = commits.state.settings
    if settings.kafka_group:
        note_writer(commits, progress, settings.kafka_group)
    conn_id = settings.kafka_conn_id or KAFKA_CONNECTION
    return KafkaSource(conn_id, settings.kafka_topic, settings.kafka_group, progress.control_topic)


def _subject(settings: Settings) -> str:
    columns = settings.kafka_partition_column, settings.kafka_offset_column, settings.kafka_topic_column
    return repr((settings.kafka_topic, settings.kafka_group or columns))
