"""Asks a database how many rows a partition should have."""

import sys
from contextlib import closing
from datetime import datetime
from typing import Any

from airflow.sdk import BaseHook
from sqlalchemy import text
from sqlalchemy.engine.default import DefaultDialect

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.model.text import describe_error, quote
from airflow_watermark.model.times import to_millis, to_plain_datetime


class CountQuery:
    """An ``expected_counts``. Call it on the task's own thread, as hooks look their connections up."""

    def __init__(self, sql: str, conn_id: str) -> None:
        self._query = text(sql)
        if set(self._query.compile().params) != {"start", "end"}:
            raise ConfigurationError(
                f"expected_counts {quote(sql)} must have the parameters :start and :end, and no others, as "
                "in WHERE ts >= :start AND ts < :end. Write a cast as CAST(:start AS ...), and any other "
                "colon before a word as \\:."
            )
        self._conn_id = conn_id

    def __call__(self, start: datetime, end: datetime) -> object:
        # Drivers look a value's adapter up by its exact type.
        bound = {"start": to_plain_datetime(to_millis(start)), "end": to_plain_datetime(to_millis(end))}
        airflow_connection = BaseHook.get_connection(self._conn_id)
        hook = self._hook(airflow_connection)
        try:
            with closing(hook.get_conn()) as connection, closing(connection.cursor()) as cursor:
                compiled = self._query.compile(dialect=DefaultDialect(paramstyle=_style(connection, hook)))
                order = compiled.positiontup
                cursor.execute(
                    str(compiled), bound if order is None else tuple(bound[name] for name in order)
                )
                rows = cursor.fetchmany(2)
        except Exception as error:
            secrets = {**airflow_connection.extra_dejson, "password": airflow_connection.password}
            raise UnavailableError(
                f"connection {self._conn_id!r}: {describe_error(error, secrets)}"
            ) from None
        if len(rows) > 1 or (rows and len(rows[0]) != 1):
            raise ConfigurationError(
                "The expected_counts query gave more than one value. Select one row with one count."
            )
        return next(iter(rows[0].values() if isinstance(rows[0], dict) else rows[0])) if rows else None

    def _hook(self, connection: Any) -> Any:
        from airflow.providers.common.sql.hooks.sql import DbApiHook

        if not isinstance(hook := connection.get_hook(), DbApiHook):
            raise ConfigurationError(
                f"counts_conn_id {self._conn_id!r} is a connection of type {connection.conn_type!r}, which "
                "runs no SQL. Name a database's connection."
            )
        return hook


def _style(connection: object, hook: Any) -> Any:
    """A DB-API driver names its parameter style in its module. A wrapper's hook knows its placeholder."""
    module = type(connection).__module__
    while module:
        if style := getattr(sys.modules.get(module), "paramstyle", None):
            return style
        module = module.rpartition(".")[0]
    return "qmark" if hook.placeholder == "?" else "format"
