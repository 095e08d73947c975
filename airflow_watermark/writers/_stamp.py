"""Computes the stamp of an Arrow table."""

from contextlib import suppress

import pyarrow as pa
from pyiceberg.table import Table

from airflow_watermark.core import state
from airflow_watermark.core.evidence import Evidence, Findings
from airflow_watermark.core.settings import Settings, parse_settings
from airflow_watermark.core.stamps import Figures, Stamp, write_stamp
from airflow_watermark.core.times import LATEST
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.iceberg.columns import Column, find_columns
from airflow_watermark.iceberg.scan import pluck
from airflow_watermark.iceberg.statistics import Tally, Values


def stamp_rows(table: Table, rows: pa.Table) -> dict[str, str]:
    """The summary properties for a commit that appends ``rows``."""
    state.check_version(table.properties)
    settings = parse_settings(table.properties)
    columns = find_columns(table.metadata, settings, state.read_columns(table.properties))
    millis = columns.time.to_millis(_values(rows, columns.time))
    whole = _tally(settings, millis, None, digests=True).evidence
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
            digest=whole.digest.encode() if whole and whole.digest else None,
            reading=columns.time.reading,
            source_column=columns.source.name if columns.source else None,
            sources=sources,
        )
    )


def _values(rows: pa.Table, column: Column) -> Values:
    try:
        return pluck(rows, column.path)
    except (KeyError, pa.ArrowInvalid):
        raise ConfigurationError(
            f"The rows have no column {'.'.join(column.path)!r}, which the table's watermark settings name. "
            "Add it; nothing was written."
        ) from None


def _tally(settings: Settings, millis: Values, sources: Values | None, *, digests: bool) -> Findings:
    # Future times stay in: only the publisher knows the commit's time.
    tally = Tally(0, 0, settings, limit=2 * LATEST, digests=digests)
    tally.add_rows(millis, sources)
    return tally.findings()


def _figures(evidence: Evidence | None) -> Figures | None:
    return (evidence.low, evidence.high, evidence.count) if evidence else None
