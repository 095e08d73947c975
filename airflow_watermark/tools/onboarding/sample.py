"""Reads a bounded sample of a table's recent commits."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from statistics import median_low

import pyarrow as pa

from airflow_watermark.exceptions import VacuumedError
from airflow_watermark.model.commits import Entry, Kind
from airflow_watermark.model.log import Field, FieldType, Log
from airflow_watermark.tools.onboarding.candidates import SampledCommit

#: The newest commits with rows, and some more spread over those before them.
_NEWEST, _OLDER, _WALKED = 24, 12, 1000
#: For each commit. Only a file's first batch is read.
_FILES, _ROWS = 8, 400
_MOST_COLUMNS = 200
_KAFKA = re.compile("partition|offset|topic", re.IGNORECASE)
TYPED_TIMES = (FieldType.INSTANT, FieldType.TIMESTAMP, FieldType.DATE)


@dataclass(frozen=True)
class TableSample:
    """Everything is oldest first."""

    #: Of many more commits than were sampled. Only the newest are known to have added rows.
    commit_times: Sequence[int]
    entries: list[Entry] = field(default_factory=list)
    kinds: list[Kind] = field(default_factory=list)
    commits: list[SampledCommit] = field(default_factory=list)
    #: The sampled rows of each commit, file after file.
    columns: dict[Field, list[pa.Array]] = field(default_factory=dict)
    #: How many of those came from each file.
    rows_per_file: list[int] = field(default_factory=list)

    def distinct(self, column: Field) -> set[object]:
        return {value for values in self.columns[column] for value in values.drop_null().unique().to_pylist()}


def take_sample(log: Log) -> TableSample:
    fields = [f for f in log.fields() if f.type is not FieldType.OTHER]
    # In a very wide table, typed times come first, and then what a writer added from Kafka.
    fields.sort(key=lambda f: (f.type not in TYPED_TIMES, not _KAFKA.search(f.name)))
    fields = fields[:_MOST_COLUMNS]
    chosen, times = _choose(log)
    sample = TableSample(times[::-1])
    for entry, kind, gap in reversed(chosen) if fields else ():
        try:
            files = _rows(log, entry, fields)
        except VacuumedError:
            continue
        if not files:
            continue
        sample.entries.append(entry)
        sample.kinds.append(kind)
        sample.commits.append(SampledCommit(entry.committed_at, gap))
        sample.rows_per_file.extend(len(arrays[0]) for arrays in files)
        for column, arrays in zip(fields, zip(*files, strict=True), strict=True):
            # Files from before a column's type was widened differ.
            values = pa.concat_arrays([each.cast(arrays[0].type, safe=False) for each in arrays])
            sample.columns.setdefault(column, []).append(values)
    return sample


def _choose(log: Log) -> tuple[list[tuple[Entry, Kind, int]], list[int]]:
    """Each with the time since the commit before it, and then ``commit_times``. Both are newest first."""
    walked, newest, passed = list(islice(log.entries(), _WALKED)), list[tuple[Entry, Kind]](), 0
    for entry in walked[: 10 * _NEWEST]:
        passed += 1
        if (kind := log.kind(entry, None)).adds_rows:
            newest.append((entry, kind))
        if len(newest) == _NEWEST:
            break
    gaps = [max(a.committed_at - b.committed_at, 0) for (a, _), (b, _) in pairwise(newest)]
    usual = median_low(gaps or [0])
    chosen = [(entry, kind, max(gap, usual)) for (entry, kind), gap in zip(newest, [*gaps, 0], strict=False)]
    for index in range(passed, len(walked), max(1, -(passed - len(walked)) // _OLDER + 1)):
        entry, before = walked[index], walked[min(index + 1, len(walked) - 1)]
        if (kind := log.kind(entry, None)).adds_rows:
            chosen.append((entry, kind, max(entry.committed_at - before.committed_at, usual)))
    return chosen, [entry.committed_at for entry in (*(entry for entry, _ in newest), *walked[passed:])]


def _rows(log: Log, entry: Entry, fields: Sequence[Field]) -> list[list[pa.Array]]:
    """For each of a few files, some of its rows."""
    chance = random.Random(0)  # A second run must see the same rows.
    files = [file for file in islice(log.files(entry, []), 1000) if file.rows != 0]
    files = chance.sample(files, min(len(files), _FILES))
    total, parts = sum(file.rows or 1 for file in files), []
    for file in files:
        for batch in islice(log.scan(file, fields), 1):
            share = -(-_ROWS * (file.rows or 1) // total)
            picked = pa.array(chance.sample(range(len(batch[0])), min(share, len(batch[0]))), pa.int64())
            parts.append([_plain(values.take(picked)) for values in batch])
    return parts


def _plain(values: pa.Array) -> pa.Array:
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return values.cast(pa.int64()) if pa.types.is_integer(values.type) else values
