"""The waiting that every watermark trigger does."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ClassVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.model.receipts import RunKey
from airflow_watermark.model.status import Status, fault_status
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import iso, parse_instant, show_duration, to_millis
from airflow_watermark.runtime.compat import conf
from airflow_watermark.runtime.receipts import ReceiptWriter
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.readiness import (
    WaitTarget,
    readiness_of,
    sensor_result,
    waiting_line,
    why_not_ready,
)
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._poller import Subscription, subscribe

_SHORTEST_INTERVAL = 0.05
#: Seconds for the scheduler to hear that a task's process has ended.
_SCHEDULER_LOOP = 2.0
#: Seconds for which a deferred task waits for a connection that cannot be looked up.
_LOOK_UP_GRACE = 600.0


def seconds(interval: float | timedelta) -> float:
    value = interval.total_seconds() if isinstance(interval, timedelta) else interval
    if not isinstance(value, int | float) or not 0 <= value < float("inf"):
        raise ConfigurationError(
            f"poll_interval {interval!r} is not a number of seconds. Use one such as 60."
        )
    return max(value, _SHORTEST_INTERVAL)


class WatermarkTrigger(BaseTrigger):
    """Fires once: ``status`` is ``ready``, or ``error`` for a fault that waiting will not mend."""

    _several: ClassVar[bool] = False

    def __init__(
        self,
        refs: Sequence[TableRef],
        target_time: str | datetime,
        partition_start: str | datetime | None,
        poll_interval: float | timedelta,
        terms: Terms,
        max_drift: int | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._refs = refs
        start = None if partition_start is None else parse_instant(partition_start, what="partition_start")
        self._goal = WaitTarget(parse_instant(target_time, what="target_time"), start, max_drift, terms=terms)
        self.poll_interval = seconds(poll_interval)
        self._grace_ends: float | None = None

    def _serialized(self, **kwargs: Any) -> tuple[str, dict[str, Any]]:
        # Only strings and numbers: a datetime with a fixed offset stops the whole triggerer.
        start = self._goal.start
        return f"{type(self).__module__}.{type(self).__name__}", {
            **kwargs,
            "target_time": iso(self._goal.target),
            "partition_start": None if start is None else iso(start),
            "poll_interval": self.poll_interval,
            **self._goal.terms.arguments(),
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        if self.task_instance is not None:
            # Airflow fails a task that wakes before its first process is reported to have ended, which can
            # take a heartbeat interval. The sensor has only just read the table, so little is lost.
            await asyncio.sleep(conf.getint("workers", "min_heartbeat_interval") + _SCHEDULER_LOOP)
        try:
            payload = {"status": "ready", **await self._wait()}
        except WatermarkError as error:
            # Not raised: with soft_fail, Airflow would skip the task.
            payload = {"status": "error", "error": type(error).__name__, "message": str(error)}
        yield TriggerEvent(payload)

    async def _wait(self) -> dict[str, Any]:
        wake, logged = asyncio.Event(), None
        goal = replace(self._goal, dag_id=getattr(self.task_instance, "dag_id", None))
        writer, retry = None, None
        if (task := self.task_instance) is not None and goal.terms.needs_ledger:
            writer = ReceiptWriter(RunKey(task.dag_id, task.run_id), task.task_id, task.map_index, self._refs)
        with ExitStack() as stack:
            members = [
                stack.enter_context(subscribe(r, goal.target, self.poll_interval, wake, goal.terms))
                for r in self._refs
            ]
            while True:
                await wake.wait()
                wake.clear()
                self._raise_lasting(members)
                if len(statuses := _latest(members)) < len(members):
                    continue
                why = why_not_ready(statuses, goal)
                if why is None and any(ref.needs_pin for ref in self._refs):
                    statuses = [await _pinned(*pair, goal) for pair in zip(members, statuses, strict=True)]
                    if why_not_ready(_latest(members), replace(goal, max_drift=None)):
                        continue  # It fell back meanwhile, which has set `wake`.
                    why = why_not_ready(statuses, replace(goal, max_drift=None))
                if why is None and writer and (why := await _write(writer, members[0], statuses, goal)):
                    if retry:
                        retry.cancel()
                    retry = asyncio.get_running_loop().call_later(self.poll_interval, wake.set)
                if why is None:
                    # The sensor checks an old event again, and one table's read can be a whole interval old.
                    oldest = min(to_millis(status.checked_at) for status in statuses)
                    return {**sensor_result(statuses, goal, several=self._several), "fired_at": iso(oldest)}
                if why != logged:
                    self.log.info("%s", waiting_line(statuses, goal, why))
                    logged = why

    def _raise_lasting(self, members: Sequence[Subscription]) -> None:
        errors = [(one.ref, one.reading.error) for one in members if one.reading and one.reading.error]
        if not errors:
            self._grace_ends = None
        now = asyncio.get_running_loop().time()
        for ref, error in errors:
            # A task's sensor has read the connection, and Airflow reports an outage as a missing one.
            unread = ref.conn_id is not None and error.unread_connection == ref.conn_id
            excused = unread and self.task_instance is not None
            if excused and self._grace_ends is None:
                self._grace_ends = now + _LOOK_UP_GRACE
                self.log.warning(
                    "The triggerer cannot read connection %r. Airflow's API server or secrets backend may be "
                    "down, or only workers may have the connection. The task fails if this lasts %s.",
                    ref.conn_id,
                    show_duration(int(_LOOK_UP_GRACE * 1000)),
                )
            if not excused or now >= (self._grace_ends or 0):
                raise type(error)(str(error))


def _latest(members: Sequence[Subscription]) -> list[Status]:
    return [
        for_goal(reading.status, member.completeness) for member in members if (reading := member.reading)
    ]


async def _write(
    writer: ReceiptWriter, member: Subscription, statuses: Sequence[Status], goal: WaitTarget
) -> str | None:
    lane = member.poll.lane
    try:
        return await lane.run(member.ref.table, partial(writer.write, lane.session.ledger, statuses, goal))
    except UnavailableError as error:
        return str(error)


async def _pinned(member: Subscription, status: Status, goal: WaitTarget) -> Status:
    needs_pin = member.ref.needs_pin and readiness_of(status, goal).is_released
    try:
        return await member.pin(status) if needs_pin else status
    except UnavailableError as error:
        return fault_status(status.table, error)
