"""What a publisher asks of Kafka, what it is told, and what it shows of that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import msgspec

from airflow_watermark._decoders import json_decoder
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.times import iso

#: The names of the ledger's documents: a ``KafkaLag``, and the samples and offsets that it comes from.
LAG, PROGRESS = "kafka-lag", "kafka-progress"


class KafkaPartition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"Kafka partition {self.topic}-{self.number}"


class KafkaSource(NamedTuple):
    """What one table needs to have sampled."""

    conn_id: str
    topics: tuple[str, ...]
    group: str | None = None
    #: That of Kafka Connect's Iceberg sink, if the group is such a sink's.
    control_topic: str | None = None


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Every record that Kafka had at ``at``, by the publisher's clock, lies below these ends."""

    at: int
    #: The offsets that each partition still has, up to its high watermark.
    extents: Mapping[KafkaPartition, Range]
    #: A topic that is made again gets another. Brokers before 2.8 have none.
    topic_ids: Mapping[str, str] = field(default_factory=dict)
    #: The group's offsets, where it has any.
    committed: Mapping[KafkaPartition, int] = field(default_factory=dict)
    #: The control topic's extents, which were read after those, and the offsets of the sink's coordinator.
    control: Mapping[KafkaPartition, Range] = field(default_factory=dict)
    coordinated: Mapping[KafkaPartition, int] = field(default_factory=dict)


class GapContents(NamedTuple):
    """What reading some offsets showed. Markers, aborted records and tombstones are no records."""

    #: There is no record from their start up to here.
    empty_until: int
    #: Whether there is one here. Otherwise the offsets have ended, or could be read no further for now.
    has_record: bool = False


class BrokerError(WatermarkError):
    """Kafka did not answer, refused us, or lacks a topic. The table holds, and its text is the reason."""


class NotSampledError(WatermarkError):
    """Whoever runs the publish must sample ``source``, and then run it again."""

    source: KafkaSource

    @classmethod
    def of(cls, source: KafkaSource) -> "NotSampledError":
        error = cls("Kafka has not been sampled")
        error.source = source
        return error


class Brokers(Protocol):
    """Kafka, for one run of a publisher."""

    def take_samples(self, sources: Iterable[KafkaSource]) -> None:
        """Of them all at once, on the thread that may ask Airflow for connections. It raises nothing."""

    def sample(self, source: KafkaSource) -> Sample:
        """The last one taken, or its fault. It makes no request, and so is older than a table's load."""

    def read_gaps(
        self, source: KafkaSource, gaps: Sequence[tuple[KafkaPartition, Range]]
    ) -> Sequence[GapContents]:
        """One answer for each, in their order."""


class PartitionLag(NamedTuple):
    topic: str
    partition: int
    #: The offsets that Kafka had at the sample, and that the table is not known to have.
    backlog: int
    #: The table has all that the partition had at this time. None until it has reached a sample.
    drained_through: int | None
    #: When the backlog should be gone, at the rate at which it drains. None if there is none, or it does not.
    clears_at: int | None = None


@dataclass(frozen=True, kw_only=True)
class KafkaLag:
    """How far a table is behind its topics. Times are epoch ms."""

    source: KafkaSource
    #: Of the last sample. None before the first.
    sampled_at: int | None = None
    #: The lowest of the partitions'.
    drained_through: int | None = None
    #: Furthest behind first.
    partitions: Sequence[PartitionLag] = ()
    #: A clause, if nothing can be proved at present. The figures are then from before that.
    fault: str | None = None


def decode_lag(document: bytes | None) -> KafkaLag | None:
    """None for one that is missing, or that this version cannot read."""
    try:
        return json_decoder(KafkaLag).decode(document) if document else None
    except msgspec.DecodeError:
        return None


def lag_json(lag: KafkaLag) -> dict[str, Any]:
    """As the command and the page give it."""

    def times(value: object, *names: str) -> dict[str, str | None]:
        return {name: None if (time := getattr(value, name)) is None else iso(time) for name in names}

    partitions = [each._asdict() | times(each, "drained_through", "clears_at") for each in lag.partitions]
    return {**times(lag, "sampled_at", "drained_through"), "fault": lag.fault, "partitions": partitions}
