"""The SQL catalog. An engine gives each thread a connection of its own."""

from pyiceberg.catalog import sql
from sqlalchemy import inspect, select

from airflow_watermark.remote.limits import Limits
from airflow_watermark.remote.sql import limit_engine


class SqlCatalog(sql.SqlCatalog):
    def _init_catalog(self) -> None:
        """Called between the making of the engine and its first connection."""
        limit_engine(self.engine, Limits().from_options(self.properties))
        # pyiceberg takes any failure of its first query to mean that the catalog is new.
        with self.engine.connect() as connection:
            if inspect(connection).has_table(sql.IcebergTables.__tablename__):
                connection.execute(select(1).select_from(sql.IcebergTables).limit(1))
        super()._init_catalog()
