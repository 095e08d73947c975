"""Declares or propagates a table, and links it to what the task's run has read."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from airflow.sdk import get_current_context

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import UnavailableError, WatermarkError, WrongLedgerError
from airflow_watermark.model.receipts import Receipt, RunKey
from airflow_watermark.model.results import PublishResult
from airflow_watermark.model.tables import TableRef
from airflow_watermark.runtime.publishing import Publisher, publish_one
from airflow_watermark.runtime.session import Session
from airflow_watermark.status.terms import Terms

log = logging.getLogger(__name__)

#: Seconds between attempts, and their number, for a run that needs the ledger.
_PAUSE, _ATTEMPTS = 5.0, 120


class Builder:
    """The task that declares. Without a run, it has read nothing."""

    def __init__(self, task: Any = None, context: Mapping[str, Any] | None = None) -> None:
        run_id = context and context.get("run_id")
        self._run = RunKey(task.dag_id, run_id) if task and run_id else None
        self._map_index = getattr(context and context.get("ti"), "map_index", None)
        dag = task and task.get_dag()
        upstream = task.get_flat_relatives(upstream=True) if dag else []
        self._unrelated = set(dag.task_ids if dag else ()) - {each.task_id for each in upstream}
        self.needs_ledger = any(map(_needs_ledger, upstream))

    @classmethod
    def current(cls) -> "Builder":
        try:
            context = get_current_context()
        except RuntimeError:
            return cls()
        return cls(context.get("task"), context)

    def inputs(self, session: Session) -> list[Receipt]:
        """Those of the sensors that it follows."""
        from airflow_watermark.store.ledger.receipts import load_run

        if self._run is None or (ledger := session.ledger()) is None:
            return []
        return [
            each
            for each in load_run(ledger.database, self._run)
            if each.task_id not in self._unrelated
            and (each.map_index in (-1, self._map_index) or self._map_index in (-1, None))
        ]


def _needs_ledger(task: Any) -> bool:
    if not isinstance(getattr(task.operator_class, "terms", None), Terms):
        return False
    if hasattr(task, "partial_kwargs"):  # It is mapped.
        return any(task.partial_kwargs.get(name) is not None for name in ("repair", "deadline"))
    return bool(task.terms.needs_ledger)


def publish_output(
    session: Session,
    ref: TableRef,
    action: Callable[..., PublishResult],
    publisher: Publisher,
    builder: Builder,
) -> PublishResult:
    """``action`` takes the table and the run's ``receipts``."""
    for _ in range(_ATTEMPTS - 1 if builder.needs_ledger else 0):
        try:
            return _publish(session, ref, action, publisher, builder)
        except (UnavailableError, WrongLedgerError) as error:
            log.warning("%s is published again in %g s: %s", ref.table, _PAUSE, error)
            time.sleep(_PAUSE)
    return _publish(session, ref, action, publisher, builder)


def _publish(
    session: Session,
    ref: TableRef,
    action: Callable[..., PublishResult],
    publisher: Publisher,
    builder: Builder,
) -> PublishResult:
    began, inputs, fault = now_millis(), list[Receipt](), None
    try:
        inputs = builder.inputs(session)
    except WatermarkError as error:
        if builder.needs_ledger:
            raise
        fault = error
    result = publish_one(session, ref, partial(action, receipts=inputs), publisher)
    try:
        if not fault:
            _link(session, result, inputs, began)
    except WatermarkError as error:
        if builder.needs_ledger:
            raise
        fault = error
    if fault:
        log.info("%s is not linked to what this run read, as %s", ref.table, fault)
    return result


def _link(session: Session, result: PublishResult, inputs: list[Receipt], began: int) -> None:
    from airflow_watermark.store.ledger.receipts import lock_tables, save_links

    if result.built is None or (ledger := session.ledger()) is None:
        return
    with ledger.database.writing() as connection:
        listed = lock_tables(connection, [result.publisher_key]).get(result.publisher_key)
        # Or the range would cease to be stale before those who read it had become so.
        if listed is None or listed.memory.marks_through < began:
            raise UnavailableError("the ledger has yet to record this declaration.")
        save_links(connection, listed.id, result.built, [each.id for each in inputs])
