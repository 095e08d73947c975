"""The waiting that every watermark sensor does."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseSensorOperator, PokeReturnValue

from airflow_watermark import exceptions
from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.model.receipts import RunKey
from airflow_watermark.model.status import Reader, Status, fault_status
from airflow_watermark.model.tables import TableRef, ref_to_dict
from airflow_watermark.model.text import describe_error
from airflow_watermark.model.times import MINUTE, from_template, iso, parse_instant
from airflow_watermark.runtime import metrics, openlineage
from airflow_watermark.runtime.compat import AirflowSkipException, conf
from airflow_watermark.runtime.connections import Sessions
from airflow_watermark.runtime.link import Role, WatermarkLink
from airflow_watermark.runtime.receipts import OVERTAKEN, ReceiptWriter
from airflow_watermark.runtime.retry import with_retries
from airflow_watermark.sensors._target import find_target
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.readiness import (
    WaitTarget,
    check_valid_from,
    readiness_of,
    sensor_result,
    waiting_line,
    why_not_ready,
)
from airflow_watermark.status.terms import Terms

if TYPE_CHECKING:
    from airflow.sdk import Context
    from airflow.triggers.base import BaseTrigger

#: The XCom in which a sensor says what it waits for: ``{"tables": [...], "target_time": ...}``.
WAITING_KEY = "watermark_waiting"
#: How long a trigger's word is taken without reading the table again.
_FRESH_FOR = MINUTE
#: Readings in one poke, while publishers keep getting between a reading and its receipt.
_MOST_READINGS = 3


class WatermarkSensor(BaseSensorOperator):
    operator_extra_links = (WatermarkLink(Role.WAITS),)
    _several: ClassVar[bool] = False
    terms = Terms()

    def __init__(
        self,
        *,
        target_time: str | datetime | None = None,
        floor_target: str | timedelta | None = None,
        deferrable: bool | None = None,
        skip_before_valid_from: bool = False,
        repair: str | timedelta | None = None,
        repair_tolerance: str | float | None = None,
        deadline: str | timedelta | None = None,
        completeness: str | float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        try:
            self.terms = Terms.parse(repair, repair_tolerance, deadline, completeness)
        except ConfigurationError as error:
            raise ConfigurationError(f"Task {self.task_id!r}: {error}") from None
        self.target_time = target_time
        self.floor_target = floor_target
        self.skip_before_valid_from = skip_before_valid_from
        if deferrable is None:
            deferrable = conf.getboolean("operators", "default_deferrable", fallback=False)
        self.deferrable = deferrable
        # A template that renders to None must not fall back to the default target.
        self._given_target = target_time
        self._sessions: Sessions | None = None
        self._readers: tuple[Sequence[TableRef], list[Reader]] | None = None
        self._logged: str | None = None
        #: What kept the last poke from judging the table.
        self._fault: str | None = None

    @abstractmethod
    def _refs(self) -> Sequence[TableRef]: ...

    @abstractmethod
    def _trigger(self, **common: Any) -> BaseTrigger: ...

    def _max_drift(self) -> int | None:
        return None

    def _goal(self, context: Context) -> WaitTarget:
        try:
            target_time = from_template(self._given_target, self.target_time)
            if target_time is None and self._given_target is not None:
                target_time = "None"
            target, start = find_target(context, target_time, self.floor_target)
            return WaitTarget(target, start, self._max_drift(), self.dag_id, self.terms)
        except ConfigurationError as error:
            raise ConfigurationError(f"{', '.join(ref.table for ref in self._refs())}: {error}") from None

    def poke(self, context: Context) -> PokeReturnValue:
        self._fault = None
        try:
            return self._check(context)
        except AirflowSkipException:
            raise
        except BaseException as error:
            # silent_fail swallows it, and soft_fail would skip a read that hung until execution_timeout.
            self._fault = str(error) if isinstance(error, WatermarkError) else f"{describe_error(error)}."
            raise

    def _check(self, context: Context) -> PokeReturnValue:
        goal, refs, run_id = self._goal(context), self._refs(), context.get("run_id")
        map_index = getattr(context.get("ti"), "map_index", None)
        writer = ReceiptWriter(RunKey(self.dag_id, str(run_id)), self.task_id, map_index, refs)
        sessions = self._sessions = self._sessions or Sessions()
        for _ in range(_MOST_READINGS):
            statuses, why = self._read(sessions, refs, goal)
            if why is None and run_id:
                why = writer.write(sessions[refs[0]].ledger, statuses, goal)
                # A sensor that timed out for want of its receipt has not seen that the rows are missing.
                self._fault = why
            if why != OVERTAKEN:
                break
        if why is None or (why == OVERTAKEN and not goal.terms.needs_ledger):
            return PokeReturnValue(True, self._ready(sensor_result(statuses, goal, several=self._several)))
        if why != self._logged:
            self.log.info("%s", waiting_line(statuses, goal, why))
            self._logged = why
        return PokeReturnValue(False)

    def _read(
        self, sessions: Sessions, refs: Sequence[TableRef], goal: WaitTarget
    ) -> tuple[list[Status], str | None]:
        """The tables as this consumer sees them, and why it must wait."""
        if self._readers is None or self._readers[0] != refs:
            self._readers = refs, [sessions[ref].reader(ref, explained=True) for ref in refs]
        pairs = list(zip(*self._readers, strict=True))
        statuses = [self._ride_out(ref, partial(metrics.measured, ref, reader.read)) for ref, reader in pairs]
        statuses = [for_goal(status, goal.terms.completeness) for status in statuses]
        self._skip_if_never_complete(statuses, goal)
        why = why_not_ready(statuses, goal)
        if why is None:
            statuses = [
                self._ride_out(ref, partial(reader.pin, status, goal.target))
                if ref.needs_pin and readiness_of(status, goal).is_released
                else status
                for (ref, reader), status in zip(pairs, statuses, strict=True)
            ]
            why = why_not_ready(statuses, replace(goal, max_drift=None))
        return statuses, why

    def _skip_if_never_complete(self, statuses: Sequence[Status], goal: WaitTarget) -> None:
        for status in statuses if self.skip_before_valid_from else ():
            try:
                check_valid_from(status, goal)
            except ConfigurationError as error:
                raise AirflowSkipException(f"Skipping, as skip_before_valid_from is set: {error}") from None

    def _ride_out(self, ref: TableRef, read: Callable[[], Status]) -> Status:
        try:
            return with_retries(read)
        except UnavailableError as error:
            self._fault = str(error)
            return fault_status(ref.table, error)

    def _ready(self, result: dict[str, Any]) -> dict[str, Any]:
        figures = (
            result.get(key)
            for key in ("target_time", "table", "watermark", "snapshot_id", "latest_snapshot_id")
        )
        self.log.info("Ready for %s: %s is at %s, snapshot %s (latest %s).", *figures)
        if result.get("partial"):
            self.log.warning("It goes ahead without all of its input, so what this run declares is partial.")
        return result

    def execute(self, context: Context) -> Any:
        try:
            goal = self._goal(context)
            if task_instance := context.get("ti"):
                tables = [ref_to_dict(ref) for ref in self._refs()]
                start = {} if goal.start is None else {"partition_start": iso(goal.start)}
                said = {"tables": tables, "target_time": iso(goal.target), **start, **goal.terms.arguments()}
                task_instance.xcom_push(WAITING_KEY, said)
                if not self.deferrable:
                    # Airflow stores a link only when the task leaves its worker.
                    task_instance.xcom_push(Role.WAITS.link_key, WatermarkLink(Role.WAITS).get_link(self))
            if not self.deferrable:
                return super().execute(context)
            if checked := self.poke(context):
                return checked.xcom_value
        except AirflowSkipException:
            self._refuse_to_skip_blind()
            raise
        except WatermarkError as error:
            raise self._failure(error) from None
        trigger = self._trigger(
            target_time=iso(goal.target),
            partition_start=None if goal.start is None else iso(goal.start),
            poll_interval=self.poke_interval,
            **self.terms.arguments(),
        )
        # Airflow takes a zero timeout to mean none.
        self.defer(
            trigger=trigger, method_name="execute_complete", timeout=timedelta(seconds=self.timeout or 1)
        )

    def execute_complete(self, context: Context, event: dict[str, Any]) -> dict[str, Any]:
        if event.get("status") != "ready":
            kind = getattr(exceptions, str(event.get("error")), WatermarkError)
            if kind is ConfigurationError and self.skip_before_valid_from:
                with suppress(WatermarkError):
                    self.poke(context)  # It skips, if valid-from is what the trigger met.
            raise self._failure(kind(event.get("message", f"The trigger sent {event!r}.")))
        if not self._trusts(event):
            result: dict[str, Any] = self.execute(context)
            return result
        # What follows may declare a table, whose lineage needs a receipt. Without one, the event stands.
        with suppress(WatermarkError):
            if self.downstream_task_ids and (checked := self.poke(context)):
                return dict(checked.xcom_value or {})
        result = {key: value for key, value in event.items() if key not in ("status", "fired_at")}
        return self._ready(result)

    def _trusts(self, event: dict[str, Any]) -> bool:
        if self.terms.needs_ledger:
            return False
        # An old one has waited in a paused Dag or a full pool, perhaps through a reset or a rollback.
        fired_at = event.get("fired_at")
        return not fired_at or (
            now_millis() - parse_instant(fired_at) <= _FRESH_FOR and "latest_snapshot_id" in event
        )

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        if next_method == "__fail__":
            # The trigger timed out or crashed, and cannot say whether the table was readable. Look once more.
            try:
                if checked := self.poke(context):
                    return checked.xcom_value
            except WatermarkError as error:
                raise self._failure(error) from None
            self._refuse_to_skip_blind()
            details = next_kwargs or {}
            if details.get("error") != "Trigger timeout" and self.soft_fail:
                trace = "".join(details.get("traceback") or ())
                raise WatermarkError(
                    f"The trigger failed before the timeout: {details.get('error')}\n{trace}"
                )
            if self.soft_fail or self.never_fail:
                # Airflow 3.1 would fail a sensor that timed out while deferred, whatever these say.
                option = "soft_fail" if self.soft_fail else "never_fail"
                raise AirflowSkipException(f"Skipping, as {option} is set: {details.get('error')}")
        return super().resume_execution(next_method, next_kwargs, context)

    def get_openlineage_facets_on_start(self) -> Any:
        return openlineage.lineage(openlineage.locate(self._refs()))

    def _refuse_to_skip_blind(self) -> None:
        if self._fault and self.soft_fail:
            raise UnavailableError(
                f"{self._fault} The last check gave no answer, so this fails rather than skips."
            ) from None

    def _failure(self, error: Exception) -> Exception:
        return AirflowSkipException(f"Skipping, as never_fail is set: {error}") if self.never_fail else error
