"""Chooses a source column: one whose values can fall behind each other, as shards and writers do."""

import random
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from math import log1p
from typing import NamedTuple, TypeAlias

from airflow_watermark.commits.tally import source_name
from airflow_watermark.model.commits import MAX_SOURCES
from airflow_watermark.model.log import Field, FieldType
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import MINUTE, show_duration
from airflow_watermark.tools.onboarding.candidates import TimeCandidate
from airflow_watermark.tools.onboarding.sample import TableSample

#: Each sampled row's value, commit by commit.
ByCommit: TypeAlias = Sequence[Sequence[str]]

_MOST_VALUES = 64
#: What is seen must be less likely than e to the minus this, or it is put down to chance.
_SURPRISE = 12
_SHORTEST_STALL = 5 * MINUTE


class SampledStall(NamedTuple):
    commit: int
    source: str
    behind: int


def choose_source(
    sample: TableSample, event: TimeCandidate, time_fields: Collection[Field], kafka_partition: Field | None
) -> tuple[str, str] | None:
    """The column and the reason. A stall that was seen counts for more than one that structure allows."""
    columns = dict(_lasting_columns(sample, time_fields))
    if stalled := _stalled_column(event, columns):
        return stalled
    # A sample misses some, and a publisher stops at too many.
    if kafka_partition and 2 <= len(sample.distinct(kafka_partition)) <= MAX_SOURCES // 2:
        return kafka_partition.name, "it is the Kafka partition, and each can fall behind by itself"
    return _splitting_column(event, columns, sample.rows_per_file)


def _lasting_columns(sample: TableSample, time_fields: Collection[Field]) -> Iterator[tuple[str, ByCommit]]:
    for column, arrays in sample.columns.items():
        usable = column.type in (FieldType.TEXT, FieldType.INTEGER) and column not in time_fields
        if usable and all(len(values.unique()) <= _MOST_VALUES for values in arrays):
            names = [list(map(source_name, values.to_pylist())) for values in arrays]
            if _are_lasting(names):
                yield column.name, names


def _are_lasting(names: ByCommit) -> bool:
    """Whether a few values come both early and late, unlike those of a batch id or a version."""
    half = len(names) // 2
    parts = names[:half], names[half:], names[::2], names[1::2]
    early, late, even, odd = (set(chain(*part)) for part in parts)
    # A sample of each commit's files misses some values. Alternate commits show how many.
    needed = max(2, len(early | late) / 2, 0.8 * len(even & odd))
    return len(early & late) >= needed and len(early | late) <= _MOST_VALUES


def _stalled_column(event: TimeCandidate, columns: Mapping[str, ByCommit]) -> tuple[str, str] | None:
    options = []
    for name, values in columns.items():
        counts = Counter(chain(*values))
        if stalls := _stalls(event, values, counts):
            worst = max(stalls, key=lambda stall: stall.behind)
            reason = (
                f"it has {len(counts)} lasting values, and {quote(worst.source)} fell "
                f"{show_duration(worst.behind)} behind the rest"
            )
            # Where a whole region stalls, its hosts add nothing.
            options.append((-len({stall.commit for stall in stalls}), len(counts), name, reason))
    return min(options)[2:] if options else None


def _splitting_column(
    event: TimeCandidate, columns: Mapping[str, ByCommit], rows_per_file: Sequence[int]
) -> tuple[str, str] | None:
    """One whose values have files of their own: a partition field, or what each writer reads."""
    options = []
    for name, values in columns.items():
        rows = list(chain(*values))
        files = [rows[start:end] for start, end in pairwise(accumulate(rows_per_file, initial=0))]
        overall, in_file = _chance_of_match([rows]), _chance_of_match(files)
        is_split = in_file >= min(1.8 * overall, 1 - (1 - overall) / 10)
        is_sure = (len(rows) - len(files)) * (1 - overall) >= _SURPRISE
        # An hour's number also has files of its own, but its values take turns, and sources run side by side.
        if is_split and is_sure and _share_of_changes(event, values) >= (1 - overall) / 2:
            count = len(set(rows))
            reason = f"it has {count} lasting values, and writers split their files by it"
            options.append((-round(in_file, 1), -count, name, reason))
    return min(options)[2:] if options else None


def _chance_of_match(groups: Sequence[Sequence[str]]) -> float:
    """That two rows of one group have the same value."""
    matches = sum(count * (count - 1) for group in groups for count in Counter(group).values())
    return matches / max(sum(len(group) * (len(group) - 1) for group in groups), 1)


def _share_of_changes(event: TimeCandidate, values: ByCommit) -> float:
    """How often a row's value differs from that of the row before it in event time."""
    chance = random.Random(0)  # Rows of one time must not stay in their files' order.
    rows = sorted(
        (time, commit, chance.random(), name)
        for commit, (times, names) in enumerate(zip(event.times, values, strict=True))
        for time, name in zip(times, names, strict=True)
        if time is not None
    )
    return sum(one[-1] != other[-1] for one, other in pairwise(rows)) / len(rows)


def _stalls(event: TimeCandidate, values: ByCommit, counts: Counter[str]) -> list[SampledStall]:
    """A source that was quiet has not stalled: it must later bring rows from the time that it was behind."""
    rows = [
        [(time, name) for time, name in zip(times, names, strict=True) if time is not None and time <= c.at]
        for c, times, names in zip(event.commits, event.times, values, strict=True)
    ]
    stalls, total = [], counts.total()
    for source, count in counts.items():
        own = [[time for time, name in commit if name == source] for commit in rows]
        highest, passed = None, list[int]()
        for index, commit in enumerate(rows):
            if own[index]:
                highest = max(highest or 0, *own[index])
            if highest is None:
                continue
            passed = sorted(time for time in (*passed, *(time for time, _ in commit)) if time > highest)
            if -len(passed) * log1p(-count / total) < _SURPRISE:
                continue
            middle, front = passed[len(passed) // 2], passed[len(passed) * 19 // 20]
            owed = sum(highest < time <= middle for later in own[index + 1 :] for time in later)
            # Stragglers alone, as from phones, are far fewer than a backlog.
            due = len(passed) / 2 * count / total
            if front - highest >= _SHORTEST_STALL and owed >= max(2, due / 4):
                stalls.append(SampledStall(index, source, front - highest))
    return stalls
