"""Computes the stamp of an Arrow table."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

import pyarrow as pa

from airflow_watermark.commits.columns import TimeColumn, find_columns
from airflow_watermark.commits.stamps import Figures, Stamp, write_stamp
from airflow_watermark.commits.tally import Cells, Tally, Values
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.files import pluck
from airflow_watermark.model.commits import Evidence, Findings, findings_of
from airflow_watermark.model.digest import Digest, from_centroids
from airflow_watermark.model.log import Log
from airflow_watermark.model.times import LATEST, show_time
from airflow_watermark.store import state
from airflow_watermark.store.fields import Column
from airflow_watermark.store.settings import Settings, parse_settings


class ForeignDigest(Protocol):
    """A ``TDigest`` of the ``tdigest`` or the ``fastdigest`` package."""

    def to_dict(self) -> Mapping[str, Any]: ...


def stamp_rows(
    log: Log, properties: Mapping[str, str], rows: pa.Table, given: ForeignDigest | None = None
) -> dict[str, str]:
    """The summary properties for a commit that appends ``rows``."""
    if not isinstance(rows, pa.Table):
        raise ConfigurationError(
            f"The rows are a {type(rows).__name__}. Pass a pyarrow.Table, as in pyarrow.table(rows); "
            "nothing was written."
        )
    state.check_version(properties)
    settings = parse_settings(properties)
    # A stamp has no offsets, so no Kafka setting may fail a write.
    columns = find_columns(log, replace(settings, kafka_topic=()), state.read_columns(properties))
    millis = _millis(rows, columns.time)
    whole = _tally(settings, millis, None, digests=given is None).evidence
    digest = whole and (whole.digest if given is None else _adopt(given, whole))
    sources = None
    if columns.source:
        values = _values(rows, columns.source)
        # Too many sources is the publisher's to refuse; the rows must still be written.
        with suppress(ConfigurationError):
            sources = {
                n: _figures(e) for n, e in _tally(settings, millis, values, digests=False).sources.items()
            }
    return write_stamp(
        Stamp(
            column=columns.time.name,
            figures=_figures(whole),
            digest=digest.encode() if digest else None,
            reading=columns.time.reading,
            source_column=columns.source.name if columns.source else None,
            sources=sources,
        )
    )


def _millis(rows: pa.Table, column: TimeColumn) -> Values:
    arrays = [_values(rows, part) for part in column.parts or (column,)]
    try:
        return column.to_millis(column.joined(arrays))
    except pa.ArrowException:
        raise ConfigurationError(
            f"In the rows, column {column.name!r} has type {arrays[0].type}, but the table's has type "
            f"{column.field.type_name}. Cast it; nothing was written."
        ) from None


def _adopt(given: ForeignDigest, whole: Evidence) -> Digest:
    """The caller's digest, once it is seen to be of these rows: a wrong one could release hours early."""
    fix = "Pass a TDigest of just these rows' event times, in epoch ms, or none; nothing was written."
    try:
        centroids = [(float(c["m"]), float(c["c"])) for c in given.to_dict()["centroids"]]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ConfigurationError(f"digest= is a {type(given).__name__}. {fix}") from None
    count = sum(weight for _, weight in centroids)
    if not abs(count - whole.count) < 0.5 or any(weight <= 0 for _, weight in centroids):
        raise ConfigurationError(
            f"digest= has {count:,.0f} values, but {whole.count:,} rows have an event time. {fix}"
        )
    for mean, _ in centroids:
        if not whole.low - 1 <= mean <= whole.high + 1:
            raise ConfigurationError(
                f"digest= has the value {mean:.0f}, but the rows run from {whole.low} "
                f"({show_time(whole.low)}) to {whole.high}. {fix}"
            )
    return from_centroids(centroids, whole.low, whole.high)


def _values(rows: pa.Table, column: Column) -> Values:
    try:
        return pluck(rows, column.field.path)
    except (KeyError, pa.ArrowInvalid):
        raise ConfigurationError(
            f"The rows have no column {column.field.name!r}, which the table's watermark settings name. "
            "Add it; nothing was written."
        ) from None


def _tally(settings: Settings, millis: Values, sources: Values | None, *, digests: bool) -> Findings:
    # Future and ignored times stay in: they are the publisher's to judge.
    tally = Tally(replace(settings, ignore_before=None), Cells(None), limit=2 * LATEST, digests=digests)
    tally.add_rows(millis, sources)
    return findings_of(tally.summary(), 0, 0, digests=digests)


def _figures(evidence: Evidence | None) -> Figures | None:
    return (evidence.low, evidence.high, evidence.count) if evidence else None
