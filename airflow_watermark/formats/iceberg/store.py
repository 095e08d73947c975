"""An Iceberg table's own properties as a ``StateStore``."""

from collections.abc import Mapping

from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import CommitFailedException, CommitStateUnknownException

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.formats.iceberg.catalogs import load_table
from airflow_watermark.formats.iceberg.faults import is_refused_write
from airflow_watermark.formats.iceberg.file_commit import commit_file
from airflow_watermark.formats.iceberg.metadata import IcebergMetadata, LoadedTable
from airflow_watermark.formats.iceberg.rest_commit import commit_to_rest
from airflow_watermark.formats.iceberg.writable import check_writable
from airflow_watermark.model.log import Change, Conflict, is_our_key, not_writable
from airflow_watermark.model.text import describe_error


class PropertyStore:
    def __init__(self, table: LoadedTable) -> None:
        self.properties = table.metadata.properties
        self._table = table

    def check_writable(self) -> None:
        check_writable(self._table)

    def commit(self, change: Change, token: str) -> None:
        table = self._table
        commit = commit_to_rest if isinstance(table.catalog, RestCatalog) else commit_file
        try:
            commit(table, change, lambda current: self._check_unchanged(current, change))
        except (ConfigurationError, Conflict):
            raise
        except CommitFailedException as error:
            raise Conflict(describe_error(error, table.catalog.properties)) from None
        except Exception as error:
            after = load_table(table.catalog, table.name).metadata
            if self.properties != change.applied_to(self.properties) and (
                after.properties == change.applied_to(after.properties)
            ):
                return  # A broken connection hid a commit that landed.
            self._check_unchanged(after, change)
            detail = describe_error(error, {**table.catalog.properties, **table.io().properties})
            if isinstance(error, CommitStateUnknownException):
                raise Conflict(detail) from None
            if is_refused_write(error):
                raise not_writable(f"the write was refused ({detail})") from None
            raise

    def _check_unchanged(self, current: IcebergMetadata, change: Change) -> None:
        """Writers' commits do not count, or a fast writer would keep a publisher out for good."""
        named = {*change.properties, *change.drop_properties}

        def ours(properties: Mapping[str, str]) -> dict[str, str]:
            return {k: v for k, v in properties.items() if k in named or is_our_key(k)}

        if current.uuid != self._table.metadata.uuid:
            raise Conflict("the table was made again")
        if ours(current.properties) != ours(self.properties):
            raise Conflict("its settings or watermark changed")
        if change.snapshot_id is not None and change.snapshot_id not in current.snapshots:
            raise Conflict(f"snapshot {change.snapshot_id} expired")
