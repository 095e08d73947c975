"""Appends with pyiceberg, stamping each commit so that publishers need not open its files."""

import logging
import os
import sys
from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa
from pyiceberg.table import Table

from airflow_watermark.commits.stamps import restamp
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.formats.iceberg.adapter import IcebergCatalog
from airflow_watermark.formats.iceberg.log import IcebergLog
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.publish import pipeline
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.runtime.session import DirectClient, Session
from airflow_watermark.store.homes import find_home
from airflow_watermark.store.ledger.location import VARIABLE, default_file
from airflow_watermark.store.settings import EVENT_TIME_COLUMN
from airflow_watermark.writers._stamp import ForeignDigest, stamp_rows

__all__ = ["append"]

_log = logging.getLogger(__name__)


def append(
    table: Table,
    arrow_table: pa.Table,
    *,
    publish: bool = False,
    digest: ForeignDigest | None = None,
    snapshot_properties: Mapping[str, str] | None = None,
    ledger: str | None = None,
) -> PublishResult | None:
    """Append rows, with their event-time statistics in the snapshot's summary.

    ::

        append(catalog.load_table("lake.orders"), rows, publish=True)

    :param table: A table with ``watermark.event-time-column`` set.
    :param arrow_table: The rows.
    :param publish: Publish the watermark after the commit, and return the result. A failure to publish is
        logged and returned with the state ``error``, not raised: a retry would write the rows twice.
    :param digest: A ``tdigest`` or ``fastdigest`` ``TDigest`` of these rows' event times, in epoch ms, to
        store in place of a new one.
    :param snapshot_properties: More entries for the summary.
    :param ledger: The ledger's URL. By default the one that Dags use, or without Airflow the file in
        Airflow's home if there is one.
    """
    name = ".".join(table.name())
    ref, session = IcebergTable(name, conn_id="", catalog_name=table.catalog.name), _session(table, ledger)
    target = session.table(ref)
    with target.faults():
        log = IcebergLog.of(table)
        # The ledger is asked only for settings that the table lacks, so that it seldom stops a write.
        has_settings = EVENT_TIME_COLUMN in log.properties
        properties = log.properties if has_settings else find_home(target, log, {}).properties(log)
        stamp = stamp_rows(log, properties, arrow_table, digest)
    table.append(arrow_table, snapshot_properties=restamp(snapshot_properties, stamp))
    if not publish:
        return None
    try:
        return session.call(ref, pipeline.publish)
    except WatermarkError as error:
        _log.error("The rows were committed, but the watermark was not published. %s", error)
        return PublishResult(table=name, advanced=False, watermark=None, state=State.ERROR, reason=str(error))


def _session(table: Table, ledger: str | None) -> Session:
    """With another ledger than its Dags', a publish could give the table a second home."""
    client = DirectClient(lambda: IcebergCatalog(table.catalog))
    if not ledger and ("airflow.sdk" in sys.modules or VARIABLE in os.environ):
        with suppress(ImportError):
            from airflow_watermark.runtime.connections import LedgerFinder

            return Session(client, LedgerFinder(), BindingStore())
    return Session(client, lambda: ledger or (default_file() if default_file().exists() else None), None)
