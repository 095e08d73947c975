"""The engine on a pyiceberg catalog, with no Airflow, and no ledger unless one is given."""

from airflow_watermark.formats.iceberg.adapter import IcebergCatalog
from airflow_watermark.model.tables import IcebergTable, check_table_name
from airflow_watermark.publish import configure as _configure
from airflow_watermark.publish import late
from airflow_watermark.publish import pipeline as _publish
from airflow_watermark.publish import reset as _reset
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.store.table import Table
from airflow_watermark.tools.backtest import comparison


def table_of(catalog, name, ledger=None, read_from=None):
    ref = IcebergTable(check_table_name(name), read_from=read_from)
    return Table(ref, IcebergCatalog(catalog), lambda: ledger)


def _on_catalog(action):
    return lambda catalog, name, *args, ledger=None, **kwargs: action(
        table_of(catalog, name, ledger), *args, **kwargs
    )


publish = _on_catalog(_publish.publish)
reset = _on_catalog(_reset.reset)
configure = _on_catalog(_configure.configure)
find_late = _on_catalog(late.find_late)
backtest = _on_catalog(comparison.backtest)


def reader(catalog, name, read_from=None, ledger=None):
    table = table_of(catalog, name, ledger, read_from)
    return StatusReader(table.ref, lambda: table)
