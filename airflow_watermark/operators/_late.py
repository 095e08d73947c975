"""Reports rows that arrived after their partition was released."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_watermark.exceptions import ConfigurationError, LateDataError, MalformedStateError
from airflow_watermark.model.results import LateReport
from airflow_watermark.model.tables import TableRef, ref_id, renderable
from airflow_watermark.operators._base import TableOperator
from airflow_watermark.runtime import metrics, openlineage
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.variables import load_state, save_state

if TYPE_CHECKING:
    from airflow.sdk import Context

_CURSOR_PREFIX = "airflow_watermark.late."
_ACTIONS = ("report", "fail", "reprocess")
#: Runs that give the same report when they are cleared.
_RUNS_REMEMBERED = 24


class LateDataOperator(TableOperator):
    """Reports the released partitions that have received rows since this task last ran.

    .. code-block:: python

        late = LateDataOperator(task_id="late", table="lake.orders", action="reprocess")
        rebuild.expand(partition=late.output)

    Each arrival is reported by one run; a retry or a clear of that run repeats its report. Give the Dag
    ``max_active_runs=1``. The whole report is always in the XCom ``report``.

    :param table: An Iceberg table's name, or any table's description (templated).
    :param action: ``report`` returns the report. ``fail`` does too, but fails above ``tolerance``, and when
        history has a gap. ``reprocess`` returns the partitions above ``tolerance``, for a task to map over.
    :param tolerance: Late or changed rows that are acceptable: in all for ``fail``, and in each partition
        for ``reprocess``.
    """

    template_fields: Sequence[str] = ("table", *TableOperator.template_fields)

    def __init__(
        self, *, table: str | TableRef, action: str = "report", tolerance: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if action not in _ACTIONS:
            raise ConfigurationError(
                f"{table}: action {action!r} is not known. Use one of {', '.join(_ACTIONS)}."
            )
        if not isinstance(tolerance, int) or tolerance < 0:
            raise ConfigurationError(
                f"{table}: tolerance {tolerance!r} is not a number of rows. Use 0 or more."
            )
        self.table = renderable(table)
        self.action = action
        self.tolerance = tolerance

    def execute(self, context: Context) -> dict[str, Any] | list[dict[str, Any]]:
        from airflow_watermark.publish.late import find_late

        ref, run_id = self._refs()[0], context["run_id"]
        owner = json.dumps([self.dag_id, self.task_id, ref_id(ref)])
        key = _CURSOR_PREFIX + hashlib.sha256(owner.encode()).hexdigest()[:20]
        runs = self._load_runs(key)
        since, until = runs.get(run_id) or (list(runs.values())[-1][1] if runs else None, None)
        if run_id in runs and until is None:
            # The table was empty then, and with no cursor to stop at, later runs' rows would be repeated.
            report = LateReport(ref.table, [], None)
        else:
            report = open_session(ref).call(ref, find_late, since=since, until=until)
        self._log_report(report)
        # Handed on before the cursor moves, so that a crash in between repeats it rather than loses it.
        context["ti"].xcom_push("report", report.to_dict())
        if run_id not in runs:
            kept = [[run, *span] for run, span in runs.items()][1 - _RUNS_REMEMBERED :]
            description = f"How far {self.dag_id}.{self.task_id} has checked {report.table} for late rows."
            save_state(key, {"runs": [*kept, [run_id, since, report.cursor]]}, description, ref)
            metrics.found_late(ref, report)  # Not again for a run that is repeated.

        if self.action == "reprocess":
            return [
                p.to_dict()
                for p in report.partitions
                if p.late_rows + p.changed_rows_at_most > self.tolerance and not p.ignored
            ]
        if self.action == "fail" and report.late_rows + report.changed_rows_at_most > self.tolerance:
            raise LateDataError(
                f"{report.table}: {report.late_rows:,} late rows and at most {report.changed_rows_at_most:,} "
                f"changed ones, above the tolerance of {self.tolerance:,}. Reprocess the logged partitions."
            )
        if self.action == "fail" and report.gap:
            raise LateDataError(
                f"{report.table}: late rows cannot be ruled out, as {report.gap}. Check more often."
            )
        return report.to_dict()

    def get_openlineage_facets_on_start(self) -> Any:
        return openlineage.lineage(openlineage.locate([self._refs()[0]]))

    def _load_runs(self, key: str) -> dict[str, tuple[str | None, str | None]]:
        """The cursors that each recent run went from and to, oldest run first."""
        stored = load_state(key) or {"runs": []}
        try:
            return {run: (since, until) for run, since, until in stored["runs"]}
        except (ValueError, TypeError, KeyError):
            raise MalformedStateError(
                f"{self.table}: Variable {key!r} holds {str(stored)[:80]}, which is not a list of runs. "
                "Delete it to check all retained history again."
            ) from None

    def _log_report(self, report: LateReport) -> None:
        for partition in report.partitions:
            self.log.warning("%s, %s.", report.table, partition)
        if report.gap:
            self.log.warning("%s: this report may be incomplete, as %s.", report.table, report.gap)
        elif not report.partitions:
            self.log.info("%s has had no late rows since the last check.", report.table)
