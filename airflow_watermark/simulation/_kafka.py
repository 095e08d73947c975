"""A topic that has each of a simulation's rows from its ``kafka_time`` on."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import GapContents, KafkaPartition, KafkaSource, Sample

TOPIC = "simulated"


class SimulatedTopic:
    """A ``Brokers``. It keeps every record, and has no markers."""

    def __init__(
        self, reached: NDArray[np.int64], arrived: NDArray[np.int64], partitions: NDArray[np.int32]
    ) -> None:
        """Records that reach it together are in the order in which they arrive in the table."""
        order = np.lexsort((arrived, reached, partitions))
        firsts = np.flatnonzero(np.diff(partitions[order], prepend=-1))
        #: Each row's.
        self.partitions, self.offsets = partitions, np.empty(len(order), np.int64)
        self.clock: Callable[[], int] = lambda: 0
        self._times: dict[KafkaPartition, NDArray[np.int64]] = {}
        for rows in np.split(order, firsts)[1:]:
            self.offsets[rows] = np.arange(len(rows))
            self._times[KafkaPartition(TOPIC, int(partitions[rows[0]]))] = reached[rows]

    def take_samples(self, sources: Iterable[KafkaSource]) -> None:
        """No time passes within a publish, so a sample can be taken when it is needed."""

    def sample(self, source: KafkaSource) -> Sample:
        now = self.clock()
        return Sample(
            at=now, extents={k: Range(0, int(times.searchsorted(now))) for k, times in self._times.items()}
        )

    def read_gaps(
        self, source: KafkaSource, gaps: Sequence[tuple[KafkaPartition, Range]]
    ) -> list[GapContents]:
        return [GapContents(gap.start, has_record=True) for _, gap in gaps]
