"""Finds the columns in which a writer kept each row's Kafka partition and offset."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from airflow_watermark.model.log import Field, FieldType
from airflow_watermark.tools.onboarding.candidates import words
from airflow_watermark.tools.onboarding.sample import TableSample

#: A higher number is more likely a date, such as 20260301.
_MOST_PARTITIONS = 10_000


class KafkaColumns(NamedTuple):
    partition: Field
    #: None unless its values behave as offsets do.
    offset: Field | None = None
    topic: Field | None = None


def find_kafka_columns(sample: TableSample) -> KafkaColumns | None:
    """Spark's are ``partition`` and ``offset``. Other writers add a prefix, or nest them."""
    by_stem = {_stem(column): column for column in sample.columns}
    found = []
    for stem, partition in by_stem.items():
        numbers = {str(value) for value in sample.distinct(partition)} if "partition" in stem else ()
        if not numbers or not all(n.isdecimal() and int(n) < _MOST_PARTITIONS for n in numbers):
            continue
        offset, topic = (by_stem.get(stem - {"partition"} | {word}) for word in ("offset", "topic"))
        if offset or topic or stem & {"kafka", "redpanda"}:
            topic = topic if topic and topic.type is FieldType.TEXT else None
            is_usable = offset and _are_offsets(sample, partition, offset, topic)
            found.append(KafkaColumns(partition, offset, topic) if is_usable else KafkaColumns(partition))
    # A row that has been through two topics has two pairs, and nothing tells which is the last.
    if sum(each.offset is not None for each in found) > 1:
        return KafkaColumns(found[0].partition)
    return max(found, key=lambda each: each.offset is not None, default=None)


def _stem(column: Field) -> frozenset[str]:
    return frozenset(words(column.name).split("_")) - {"", "id", "name", "no", "num", "number"}


def _are_offsets(sample: TableSample, partition: Field, offset: Field, topic: Field | None) -> bool:
    """Whether they rise from commit to commit in each partition, but for a few replays."""
    if {partition.type, offset.type} != {FieldType.INTEGER}:
        return False
    highest = defaultdict[object, dict[int, int]](dict)
    columns = (sample.columns[each] for each in (offset, partition, topic) if each)
    for commit, arrays in enumerate(zip(*columns, strict=True)):
        for position, *place in zip(*(values.to_pylist() for values in arrays), strict=True):
            if position is not None:
                by_commit = highest[tuple(place)]
                by_commit[commit] = max(by_commit.get(commit, position), position)
    rises = [after > before for each in highest.values() for before, after in pairwise(each.values())]
    return sum(rises) >= 0.9 * len(rises) > 0
