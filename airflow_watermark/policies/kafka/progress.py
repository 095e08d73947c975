"""The samples of a table's topics, and the offsets that it has. The ledger keeps them between publishes."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from airflow_watermark._decoders import json_decoder
from airflow_watermark.model.commits import CommitKey
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import KafkaPartition, PartitionLag, Sample
from airflow_watermark.model.times import DAY, MINUTE

#: A long outage thins them out, which only delays the releases that follow it.
_MOST_SAMPLES = 100
#: Speeds are taken over about this long, as a writer's commits come in steps.
_SPEED_OVER = 15 * MINUTE


class PartitionProgress(msgspec.Struct, array_like=True):
    key: KafkaPartition
    #: Its high watermark in each sample.
    ends: list[int]
    #: One past the table's highest offset. None until it is known where the table begins.
    top: int | None = None
    #: The gaps below that, until they are known to be empty or lost.
    gaps: list[Range] = []
    #: An offset at which there is a record that the table lacks, so that it is not read again.
    record_at: int | None = None
    #: Offsets a millisecond: those that the table takes, and those that Kafka gains.
    speed: float = 0
    growth: float = 0

    @property
    def reached(self) -> int:
        """Nothing below it is still to come."""
        return self.gaps[0].start if self.gaps else self.top or 0

    @property
    def backlog(self) -> int:
        return max(self.ends[-1] - (self.top or 0), 0) + sum(gap.end - gap.start for gap in self.gaps)

    @property
    def passed(self) -> int:
        """The index of the last sample that the table has reached, or -1."""
        return max((index for index, end in enumerate(self.ends) if end <= self.reached), default=-1)

    def add(self, run: Range, *, is_exact: bool) -> None:
        """Unless it ``is_exact``, it shows only how far the writer has got."""
        if is_exact:
            self.gaps = [rest for gap in self.gaps for rest in gap.without([run])]
            if self.top is not None and run.start > self.top:
                self.gaps.append(Range(self.top, run.start))
        self.top = max(self.top or 0, run.end)


class GroupOffsets(msgspec.Struct, array_like=True):
    """Offsets that the writer's group has committed, and whose rows may not be in the table yet."""

    offsets: list[tuple[KafkaPartition, int]]
    #: For Kafka Connect: the ends of its control topic just afterwards.
    control: list[tuple[KafkaPartition, int]]
    #: For any other writer: its commits since.
    commits: int = 0


class Progress(msgspec.Struct, kw_only=True):
    #: The settings that it holds for.
    subject: str
    #: Of each sample, oldest first.
    times: list[int] = []
    partitions: list[PartitionProgress] = []
    topic_ids: dict[str, str] = {}
    #: The last commit that it reflects.
    through: CommitKey | None = None
    #: While a commit has offsets past the last sample's: the head, and the time, when that was first seen.
    ahead: tuple[CommitKey, int] | None = None
    #: Since when the topics have not fitted the table. A reset after that starts afresh.
    unfit_since: int | None = None
    #: Whether the writer's commits carry Flink's checkpoint ids, and Kafka Connect's control topic.
    has_checkpoints: bool = False
    control_topic: str | None = None
    #: Where commits name their streaming job: the last one that wrote rows.
    job: str | None = None
    unconfirmed: list[GroupOffsets] = []

    def by_key(self) -> dict[KafkaPartition, PartitionProgress]:
        return {each.key: each for each in self.partitions}

    def add_sample(self, sample: Sample) -> None:
        """A partition that is new was empty in every earlier sample, so all its offsets are awaited."""
        self._keep(range(bisect_left(self.times, sample.at)))  # Another publisher's clock was ahead.
        for key in sorted(sample.extents.keys() - self.by_key().keys()):
            self.partitions.append(
                PartitionProgress(key, [0] * len(self.times), 0 if self.topic_ids else None)
            )
        self.times.append(sample.at)
        self.topic_ids = {key.topic: sample.topic_ids.get(key.topic, "") for key in sample.extents}
        for each in self.partitions:
            each.ends.append(sample.extents[each.key].end)

    def forget_offsets(self) -> None:
        self.through, self.ahead, self.unconfirmed = None, None, []
        for each in self.partitions:
            each.top, each.gaps = None, []

    def note_speeds(self, before: dict[KafkaPartition, int | None]) -> None:
        """``before`` has each partition's top as of the sample before the last."""
        if len(self.times) < 2:
            return
        elapsed = self.times[-1] - self.times[-2]
        for each in self.partitions:
            if (top := before.get(each.key)) is not None:
                weight = min(elapsed / _SPEED_OVER, 1) if each.speed else 1
                each.speed += weight * (max((each.top or 0) - top, 0) / elapsed - each.speed)
                each.growth += weight * ((each.ends[-1] - each.ends[-2]) / elapsed - each.growth)
                # One that has stopped promises nothing.
                if each.top == top and self.times[-1] - self.times[max(each.passed, 0)] > _SPEED_OVER:
                    each.speed = 0

    def thin(self) -> None:
        """Drops the samples that every partition has left behind, and then those that are closest."""
        passed = min(each.passed for each in self.partitions)
        kept = list(range(max(passed - 1, 0), len(self.times)))
        while len(kept) > _MOST_SAMPLES:
            spans = {n: self.times[kept[n + 1]] - self.times[kept[n - 1]] for n in range(2, len(kept) - 1)}
            del kept[min(spans, key=spans.__getitem__)]
        self._keep(kept)

    def lags(self) -> Iterator[PartitionLag]:
        # The table has offsets that no sample has shown yet, so these may be the wrong topic's.
        last = len(self.times) - 1 - (self.ahead is not None)
        for each in self.partitions:
            passed, gain = min(each.passed, last), each.speed - each.growth
            clears_at = self._after(each.backlog, gain) if each.backlog else None
            yield PartitionLag(
                *each.key, each.backlog, self.times[passed] if passed >= 0 else None, clears_at
            )

    def drained_by(self, time: int) -> int | None:
        """When the table should have all that Kafka had at ``time``, at its present speed. None is never."""
        index, latest = bisect_left(self.times, time), time
        for each in self.partitions:
            to_come = each.growth * max(time - self.times[-1], 0)
            if (left := each.ends[min(index, len(self.times) - 1)] + to_come - each.reached) >= 1:
                if (at := self._after(left, each.speed)) is None:
                    return None
                latest = max(latest, at)
        return latest

    def first_with(self, tops: Mapping[KafkaPartition, int]) -> int:
        """The time of the first sample that had all below these offsets."""
        indexes = (bisect_left(each.ends, tops.get(each.key, 0)) for each in self.partitions)
        return self.times[min(max(indexes), len(self.times) - 1)]

    def _after(self, offsets: float, speed: float) -> int | None:
        return self.times[-1] + round(offsets / speed) if offsets < speed * 30 * DAY else None

    def _keep(self, indexes: Sequence[int]) -> None:
        self.times = [self.times[index] for index in indexes]
        for each in self.partitions:
            each.ends = [each.ends[index] for index in indexes]


def decode_progress(document: bytes | None, subject: str) -> Progress:
    """A new one, in place of one that is missing, unreadable or for other settings."""
    try:
        stored = json_decoder(Progress).decode(document) if document else None
    except msgspec.DecodeError:
        stored = None
    return stored if stored and stored.subject == subject else Progress(subject=subject)
