"""Simulated streams whose stalls are all between Kafka and the table."""

import numpy as np
import pyarrow as pa

from airflow_watermark.simulation import simulate


def released_behind_kafka(stream, reached, scorer, settings):
    """When each of the scorer's partitions was released. Each shard is a Kafka partition, and no source."""
    reached = pa.array(np.minimum(reached, stream.arrival), pa.timestamp("ms", "UTC"))
    rows = stream.table().append_column("kafka_time", reached)
    found = simulate(rows.append_column("kafka_partition", pa.array(stream.shard)), settings=settings)
    by_start = dict(zip(*(column.cast(pa.int64()).to_pylist() for column in found.columns), strict=True))
    return np.array([by_start[start] or np.inf for start in scorer.starts.tolist()])
