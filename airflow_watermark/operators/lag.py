"""Fails when a watermark is too far behind, so that Airflow's own notifiers fire."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_watermark.exceptions import ConfigurationError, LagError, WatermarkError
from airflow_watermark.model.status import State, Status, fault_status, lag_of, time_of
from airflow_watermark.model.tables import TableRef, renderable
from airflow_watermark.model.times import SECOND, iso, parse_duration, show_duration
from airflow_watermark.operators._base import TableOperator
from airflow_watermark.runtime import metrics, openlineage
from airflow_watermark.runtime.connections import Sessions
from airflow_watermark.runtime.publishing import list_namespace
from airflow_watermark.runtime.retry import with_retries
from airflow_watermark.runtime.session import Session
from airflow_watermark.status.diagnosis import Diagnosis, diagnose, found_in_namespace
from airflow_watermark.status.readiness import why_too_far_behind

if TYPE_CHECKING:
    from airflow.sdk import Context

__all__ = ["WatermarkLagCheckOperator"]

_TOO_SLOW = "Check that its writer is keeping up, and that max_lag allows for a whole boundary."
_FAILURES_SHOWN = 20


class WatermarkLagCheckOperator(TableOperator):
    """Fails if a table's watermark is further behind the clock than ``max_lag``.

    .. code-block:: python

        WatermarkLagCheckOperator(
            task_id="lag", tables=["lake.orders", PaimonTable("lake.payments")], max_lag="2h"
        )

    A table that has no watermark, or cannot be read, fails too. Every table is checked first, and the
    ``LagError`` gives each one's reason. It returns a list with each table's ``table``, ``watermark``,
    ``lag_seconds``, ``state`` and ``reason``; when it fails, that list is in the XCom ``report``.

    :param table: An Iceberg table's name, or a table of any format (templated).
    :param tables: A list of those (templated). Give this, ``table`` or ``namespace``.
    :param namespace: Every table in it, as for ``PublishWatermarkOperator`` (templated). Those that are not
        set up are listed, and fail the check only if there is no other.
    :param max_lag: A timedelta, or text such as ``90min`` (templated). A computed watermark moves a whole
        boundary at a time, so allow for ``watermark.granularity`` on top of the usual delay.
    :param iceberg_conn_id: The connection of the tables that are given by name.
    :param catalog_name: Their catalog's name, if it is not the connection's id.
    """

    template_fields: Sequence[str] = (
        "table",
        "tables",
        "namespace",
        "max_lag",
        *TableOperator.template_fields,
    )

    def __init__(
        self,
        *,
        max_lag: str | timedelta,
        table: str | TableRef | None = None,
        tables: Sequence[str | TableRef] | None = None,
        namespace: str | TableRef | None = None,
        iceberg_conn_id: str = "iceberg_default",
        catalog_name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(iceberg_conn_id=iceberg_conn_id, catalog_name=catalog_name, **kwargs)
        if sum(given is not None for given in (table, tables, namespace)) != 1:
            raise ConfigurationError(
                f"Task {self.task_id!r} has table={table!r}, tables={tables!r} and namespace={namespace!r}. "
                "Pass exactly one of them."
            )
        if isinstance(max_lag, int | float | timedelta) or (isinstance(max_lag, str) and "{" not in max_lag):
            # Shows when the Dag is parsed, and not when the alert is needed.
            parse_duration(max_lag, what=f"Task {self.task_id!r}: max_lag")
        self.table = renderable(table)
        self.tables = renderable(tables)
        self.namespace = renderable(namespace)
        self.max_lag = max_lag

    def execute(self, context: Context) -> list[dict[str, Any]]:
        limit = parse_duration(self.max_lag, what="max_lag")
        sessions, place = Sessions(), self._namespace()
        report, failures = [], []
        found = (
            _read_namespace(sessions[place], place)
            if place
            else [_read(sessions[r], r) for r in self._refs()]
        )
        for status, remedy in found:
            report.append(_entry(status))
            if place and status.state is State.NOT_SET_UP:
                self.log.warning("%s", status)
            elif why := why_too_far_behind(status, limit):
                failures.append(f"{why} {_TOO_SLOW if status.state is State.ADVANCING else remedy}")
                self.log.error("%s", failures[-1])
            else:
                self.log.info("%s Lag: %s.", status, show_duration(lag_of(status) or 0))
        is_empty = place is not None and all(entry["state"] == State.NOT_SET_UP for entry in report)
        if not (failures or is_empty):
            return report
        if task_instance := context.get("ti"):
            task_instance.xcom_push("report", report)
        if place and is_empty:
            raise LagError(f"No table in {place.table!r} is set up. Run airflow-watermark onboard on it.")
        count = [f"{len(failures)} of {len(report)} tables failed the lag check:"] * (len(report) > 1)
        raise LagError("\n".join(count + failures[:_FAILURES_SHOWN]))

    def get_openlineage_facets_on_start(self) -> Any:
        return openlineage.lineage(openlineage.locate([] if self.namespace else self._refs()))


def _read(session: Session, ref: TableRef) -> Diagnosis:
    try:
        reader = session.reader(ref, explained=True)
        return reader.diagnose(with_retries(partial(metrics.measured, ref, reader.read)))
    except WatermarkError as error:
        return diagnose(fault_status(ref.table, error))


def _read_namespace(session: Session, namespace: TableRef) -> list[Diagnosis]:
    """Airflow is asked once for them all. A table that was dropped since the listing is left out."""
    refs = list_namespace(session, namespace, None)
    with session.frozen() as frozen:
        found = [_read(frozen, ref) for ref in refs]
    return [Diagnosis(found_in_namespace(s), remedy) for s, remedy in found if s.state is not State.MISSING]


def _entry(status: Status) -> dict[str, Any]:
    time, lag = time_of(status), lag_of(status)
    return {
        "table": status.table,
        "watermark": None if time is None else iso(time),
        "lag_seconds": None if lag is None else lag // SECOND,
        "state": status.state.value,
        "reason": status.reason,
    }
