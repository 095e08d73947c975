"""The waiting that every watermark trigger does."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from datetime import datetime, timedelta
from typing import Any, ClassVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_watermark._clock import now_millis
from airflow_watermark._compat import conf
from airflow_watermark.core.readiness import Goal, holds, release, waiting_line
from airflow_watermark.core.status import Status, fault_status
from airflow_watermark.core.tables import TableRef
from airflow_watermark.core.times import iso, parse_instant
from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.triggers._poller import Subscription, subscribe

_SHORTEST_INTERVAL = 0.05
#: Seconds for the scheduler to hear that a task's process has ended.
_SCHEDULER_LOOP = 2.0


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
        max_drift: int | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._refs = refs
        start = None if partition_start is None else parse_instant(partition_start, what="partition_start")
        self._goal = Goal(parse_instant(target_time, what="target_time"), start, max_drift)
        self.poll_interval = seconds(poll_interval)

    def _serialized(self, **kwargs: Any) -> tuple[str, dict[str, Any]]:
        # Only strings and numbers: a datetime with a fixed offset stops the whole triggerer.
        start = self._goal.start
        return f"{type(self).__module__}.{type(self).__name__}", {
            **kwargs,
            "target_time": iso(self._goal.target),
            "partition_start": None if start is None else iso(start),
            "poll_interval": self.poll_interval,
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        if self.task_instance is not None:
            # Airflow fails a task that wakes before its first process is reported to have ended, which can
            # take a heartbeat interval. The sensor has only just read the table, so little is lost.
            await asyncio.sleep(conf.getint("workers", "min_heartbeat_interval") + _SCHEDULER_LOOP)
        try:
            payload = {"status": "ready", **await self._wait(), "fired_at": iso(now_millis())}
        except WatermarkError as error:
            # Not raised: with soft_fail, Airflow would skip the task.
            payload = {"status": "error", "error": type(error).__name__, "message": str(error)}
        yield TriggerEvent(payload)

    async def _wait(self) -> dict[str, Any]:
        wake, goal, logged = asyncio.Event(), self._goal, None
        with ExitStack() as stack:
            members = [
                stack.enter_context(subscribe(r, goal.target, self.poll_interval, wake)) for r in self._refs
            ]
            while True:
                await wake.wait()
                wake.clear()
                readings = [reading for member in members if (reading := member.reading)]
                for reading in readings:
                    if reading.error:
                        raise type(reading.error)(str(reading.error))
                if len(readings) < len(members):
                    continue
                statuses = [reading.status for reading in readings]
                why = holds(statuses, goal)
                if why is None and any(ref.needs_pin for ref in self._refs):
                    statuses = [await _pinned(*pair) for pair in zip(members, statuses, strict=True)]
                    why = holds(statuses, Goal(goal.target, goal.start))
                if why is None:
                    return release(statuses, goal, several=self._several)
                if why != logged:
                    self.log.info("%s", waiting_line(statuses, goal, why))
                    logged = why


async def _pinned(member: Subscription, status: Status) -> Status:
    try:
        return await member.pin(status) if member.ref.needs_pin else status
    except UnavailableError as error:
        return fault_status(status.table, error)
