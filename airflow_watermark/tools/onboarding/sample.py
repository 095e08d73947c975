"""Reads a bounded sample of a table's recent commits."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from statistics import median_low

import pyarrow as pa

from airflow_watermark.exceptions import VacuumedError
from airflow_watermark.model.commits import Entry, Kind
from airflow_watermark.model.log import Field, FieldType, Log
from airflow_watermark.tools.onboarding.candidates import Moment

#: The newest commits with rows, and some more spread over those before them.
_NEWEST, _OLDER, _WALKED = 24, 12, 1000
#: For each commit. Only a file's first batch is read.
_FILES, _ROWS = 8, 400
_MOST_COLUMNS = 200
_NUMBERS = ("double", "float", "decimal")


@dataclass(frozen=True)
class Sample:
    """Everything is oldest first."""

    entries: Sequence[Entry]
    kinds: Sequence[Kind]
    commits: Sequence[Moment]
    #: The sampled rows of each commit.
    columns: dict[Field, list[pa.Array]]


def take_sample(log: Log) -> Sample:
    fields = [
        f for f in log.fields() if f.type is not FieldType.OTHER or f.type_name.lower().startswith(_NUMBERS)
    ]
    # In a very wide table, typed times come first.
    fields.sort(key=lambda f: f.type not in (FieldType.INSTANT, FieldType.TIMESTAMP, FieldType.DATE))
    fields = fields[:_MOST_COLUMNS]
    sample = Sample(entries := list[Entry](), kinds := list[Kind](), commits := list[Moment](), {})
    for entry, kind, gap in reversed(_choose(log)) if fields else ():
        try:
            arrays = _rows(log, entry, fields)
        except VacuumedError:
            continue
        if arrays:
            entries.append(entry)
            kinds.append(kind)
            commits.append(Moment(entry.committed_at, gap))
            for field, values in zip(fields, arrays, strict=True):
                sample.columns.setdefault(field, []).append(values)
    return sample


def _choose(log: Log) -> list[tuple[Entry, Kind, int]]:
    """Newest first, each with the time since the commit before it."""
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
    return chosen


def _rows(log: Log, entry: Entry, fields: Sequence[Field]) -> list[pa.Array]:
    chance = random.Random(0)  # A second run must see the same rows.
    files = [file for file in islice(log.files(entry, []), 1000) if file.rows != 0]
    files = chance.sample(files, min(len(files), _FILES))
    total, parts = sum(file.rows or 1 for file in files), []
    for file in files:
        for batch in islice(log.scan(file, fields), 1):
            share = -(-_ROWS * (file.rows or 1) // total)
            picked = pa.array(chance.sample(range(len(batch[0])), min(share, len(batch[0]))), pa.int64())
            parts.append([_plain(values.take(picked)) for values in batch])
    # Files from before a column's type was widened differ.
    return [
        pa.concat_arrays([a.cast(column[0].type, safe=False) for a in column])
        for column in zip(*parts, strict=True)
    ]


def _plain(values: pa.Array) -> pa.Array:
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return values.cast(pa.int64()) if pa.types.is_integer(values.type) else values
