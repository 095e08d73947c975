"""The triggers behind asset watchers. Airflow stores their class paths and arguments."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.status import Status, time_of, watermark_at
from airflow_watermark.model.tables import ref_from_dict
from airflow_watermark.model.text import describe_error
from airflow_watermark.model.times import EARLIEST, iso, parse_instant
from airflow_watermark.runtime.compat.supervisor import without_comms_lock
from airflow_watermark.runtime.variables import load_state, save_state
from airflow_watermark.status.goals import for_goal
from airflow_watermark.status.partitioning import Partitioning
from airflow_watermark.status.readiness import WaitTarget, span_of, watermark_entry
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._base import seconds
from airflow_watermark.triggers._poller import subscribe

WATCHER_PREFIX = "airflow_watermark.watcher."


class _Watcher(BaseEventTrigger):
    """Never ends and never raises: Airflow would start it again every second."""

    def __init__(
        self, *, table: str, granularity: str | None, timezone: str | None, poll_interval: float
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arguments: dict[str, Any] = {"table": table, "granularity": granularity, "timezone": timezone}
        self._partitioning = Partitioning.parse(ref_from_dict(json.loads(table)), granularity, timezone)
        self.poll_interval = seconds(poll_interval)
        self._wake = asyncio.Event()

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path = f"{type(self).__module__}.{type(self).__name__}"
        return path, {**self._arguments, "poll_interval": self.poll_interval}

    async def _statuses(self) -> AsyncGenerator[Status, None]:
        logged = None
        with subscribe(self._partitioning.ref.polled, EARLIEST, self.poll_interval, self._wake) as member:
            while True:
                await self._wake.wait()
                self._wake.clear()
                if reading := member.reading:
                    news = (str(reading.status), reading.error is None)
                    if reading.status.watermark is None and news != logged:
                        (self.log.error if reading.error else self.log.info)("%s", reading.status)
                    logged = news
                    yield reading.status


class AdvanceWatcher(_Watcher):
    """Fires once for each advance. It remembers the last in a Variable, so a restart repeats none."""

    def __init__(self, *, key: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._arguments["key"] = key
        self._key = WATCHER_PREFIX + key

    async def run(self) -> AsyncIterator[TriggerEvent]:
        last, loaded = None, False
        retry: asyncio.TimerHandle | None = None
        async with aclosing(self._statuses()) as statuses:
            async for status in statuses:
                if retry:
                    retry.cancel()  # Or each change of the table would start one more round of retries.
                if (time := time_of(status)) is None:
                    continue
                if self._partitioning.granularity:
                    time = self._partitioning.boundaries(status).floor(time)
                try:
                    if not loaded:
                        last, loaded = await sync_to_async(without_comms_lock(self._load))(), True
                    span = span_of(status, WaitTarget(time, last))
                    if span.start < time and any(
                        h.is_passing and h.range.overlaps(*span) for h in status.holds
                    ):
                        continue  # The event would announce a partition that must wait.
                    if time != last:
                        # Before the event: a crash between the two loses it rather than repeats it.
                        await sync_to_async(without_comms_lock(self._save))(time)
                except Exception as error:
                    self.log.error("Holding back events for %s: %s", status.table, describe_error(error))
                    retry = asyncio.get_running_loop().call_later(self.poll_interval, self._wake.set)
                    continue
                # A lower value is a reset. It is remembered, so that the climb back counts as advances.
                advanced, last = last is None or time > last, time
                if advanced:
                    yield _event(status, time)

    def _load(self) -> int | None:
        state = load_state(self._key)
        what = f"Variable {self._key!r}: watermark"
        return None if state is None else parse_instant(state.get("watermark"), what=what)

    def _save(self, time: int) -> None:
        table = self._partitioning.ref.table
        description = (
            f"The last watermark of {table} that an asset watcher saw. Deleting it repeats one event."
        )
        save_state(self._key, {"watermark": iso(time)}, description, self._partitioning.ref)


class RelayWatcher(_Watcher):
    """Wakes a relay when a partition closes. It keeps nothing, as waking one for nothing is harmless."""

    def __init__(self, *, deadline: object = None, completeness: object = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._terms = Terms.parse(deadline=deadline, completeness=completeness)
        self._arguments |= self._terms.arguments()

    async def run(self) -> AsyncIterator[TriggerEvent]:
        last, deadline = None, self._terms.deadline
        timer: asyncio.TimerHandle | None = None
        async with aclosing(self._statuses()) as statuses:
            async for status in statuses:
                boundaries, overdue = self._partitioning.boundaries(status), None
                if deadline is not None:
                    overdue = boundaries.floor(time := now_millis() - deadline)
                    if timer:
                        timer.cancel()
                    pause = (boundaries.after(time) - time) / 1000
                    timer = asyncio.get_running_loop().call_later(pause, self._wake.set)
                with suppress(ConfigurationError):  # The relay says what is wrong.
                    status = for_goal(status, self._terms.completeness)
                if (through := time_of(status)) is None:
                    last = None  # The relay may have met the same outage, so its end is news.
                    continue
                closed = boundaries.floor(through)
                # The relay may also have stopped at a partition that was held or stale.
                waiting = [each.range for each in status.holds], [each.range for each in status.stale]
                if (news := (closed, overdue, waiting, status.by_hand)) != last:
                    last = news
                    yield _event(status, closed)


def _event(status: Status, time: int) -> TriggerEvent:
    assert status.watermark is not None
    return TriggerEvent(watermark_entry(status.table, watermark_at(time, status.watermark.snapshot_id)))
