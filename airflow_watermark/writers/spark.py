"""Appends with Spark, stamping each commit so that publishers need not open its files."""

import logging
from collections.abc import Mapping

from airflow_watermark.commits.stamps import restamp
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, prefixed

try:
    from pyspark.sql import DataFrame
except ImportError as error:
    raise ImportError(
        "airflow_watermark.writers.spark needs pyspark: pip install 'airflow-provider-watermark[spark]'"
    ) from error

from airflow_watermark.writers._spark_stamp import find_stamper

__all__ = ["append"]

_log = logging.getLogger(__name__)


def append(dataframe: DataFrame, table: str, *, snapshot_properties: Mapping[str, str] | None = None) -> None:
    """Append rows to an Iceberg table, with their event-time statistics in the snapshot's summary.

    ::

        append(changes, "prod.lake.orders")
        stream.writeStream.foreachBatch(lambda batch, _: append(batch, "prod.lake.orders")).start()

    The executors compute the statistics; no rows reach the driver.

    :param dataframe: The rows. They are computed once, and kept on the executors for the write.
    :param table: As Spark names it. It must have ``watermark.event-time-column`` set.
    :param snapshot_properties: More entries for the summary.
    """
    try:
        stamper = find_stamper(dataframe, table)
    except (ConfigurationError, MalformedStateError) as error:
        raise prefixed(table, error) from None
    stamp: dict[str, str] = {}
    if stamper is not None:
        # Not a cache, which silently recomputes lost blocks: a source that had moved on by then would
        # write other rows than those described.
        dataframe = dataframe.localCheckpoint()
        stamp = stamper.stamp(dataframe)
    if not stamp:
        _log.warning("%s: this commit has no statistics, so publishers will read its files.", table)
    summary = restamp(snapshot_properties, stamp)
    dataframe.writeTo(table).options(**{f"snapshot-property.{k}": v for k, v in summary.items()}).append()
