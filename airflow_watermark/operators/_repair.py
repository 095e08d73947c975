"""Repeats the runs whose input has changed since they read it."""

from __future__ import annotations

from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import iso, parse_duration
from airflow_watermark.operators._publish import PublishWatermarkOperator
from airflow_watermark.runtime import metrics
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.runtime.compat import AirflowFailException, AirflowSkipException
from airflow_watermark.runtime.compat.supervisor import count_tasks
from airflow_watermark.runtime.connections import LedgerFinder
from airflow_watermark.runtime.session import bound_ledger

if TYPE_CHECKING:
    from airflow.sdk import Context


class RepairOperator(BaseOperator):
    """Clears each run whose sensor has ``repair``, and whose input has changed. One serves a whole Airflow.

    .. code-block:: python

        publish >> RepairOperator(task_id="repair")

    A repair repeats the whole run, side effects included. It never touches a run that is running, has failed
    or was deleted. It returns the runs that it cleared: ``dag_id``, ``run_id``, ``start``, ``end`` and
    ``reason``.

    One broken table fails a publisher's task, and must not stop every repair. So unless it is given a
    ``trigger_rule``, it also works after a publisher that failed, and then fails too, so that the run does.

    :param max_runs: How many runs it clears at most, oldest first. The rest wait for its next run.
    :param settle: For how long a range must have had no further change. A run is also left for this long
        after its release, and twice as long after each repair.
    :param dry_run: Return the runs, and change nothing.
    """

    def __init__(
        self,
        *,
        max_runs: int = 50,
        settle: str | timedelta = "15min",
        dry_run: bool = False,
        trigger_rule: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(trigger_rule=trigger_rule or "all_done", **kwargs)
        self._has_own_rule = trigger_rule is None
        if isinstance(max_runs, bool) or not isinstance(max_runs, int) or max_runs < 1:
            raise ConfigurationError(f"max_runs is {quote(max_runs)}. Pass a whole number, 1 or more.")
        if not isinstance(dry_run, bool):
            raise ConfigurationError(f"dry_run is {quote(dry_run)}. Pass True or False.")
        self.max_runs = max_runs
        self._settle = parse_duration(settle, what="settle")
        self._is_dry_run = dry_run  # Airflow's operators have a method named dry_run.

    def execute(self, context: Context) -> list[dict[str, str]]:
        from airflow_watermark.runtime.repair import Repairer

        follows_failure = self._follows_failed_publisher(context)
        ledger = bound_ledger(LedgerFinder(), BindingStore())
        assert ledger is not None
        repairer = Repairer(ledger, self._settle, self._is_dry_run)
        if not (cleared := repairer.run(self.max_runs)):
            self.log.info("No run is due for repair.")
        if not self._is_dry_run:
            for each in cleared:
                metrics.repaired(each.causes)
            for each in repairer.failed:
                metrics.repaired(each.causes, failed=True)
            metrics.count_states(ledger)
        if follows_failure:
            raise AirflowFailException("Its repairs are made, but the publisher before it failed.")
        return [
            {
                **each.run._asdict(),
                "start": iso(min(cause.start_ms for cause in each.causes)),
                "end": iso(max(cause.end_ms for cause in each.causes)),
                "reason": each.reason,
            }
            for each in cleared
        ]

    def _follows_failed_publisher(self, context: Context) -> bool:
        """Any other task before it stops it, as under Airflow's default rule."""
        if not (self._has_own_rule and (upstream := sorted(self.upstream_task_ids))):
            return False
        count = partial(count_tasks, self.dag_id, context["run_id"])
        publishers = [
            task.task_id
            for task in self.upstream_list
            if issubclass(task.operator_class, PublishWatermarkOperator)
        ]
        failed = count(publishers, ["failed"]) if publishers else 0
        if count(upstream, ["failed", "upstream_failed"]) > failed:
            raise AirflowFailException("Nothing is repaired, as a task before it failed.")
        if count(upstream, ["skipped"]):
            raise (AirflowFailException if failed else AirflowSkipException)("A task before it was skipped.")
        return bool(failed)
