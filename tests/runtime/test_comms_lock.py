"""Airflow 3.2.1's triggerer, where a thread that asks the supervisor holds a lock meanwhile."""

import asyncio
import threading

from airflow.sdk.execution_time import task_runner
from asgiref.sync import async_to_sync

from airflow_watermark.runtime.variables import load_state
from airflow_watermark.tables import IcebergTable
from airflow_watermark.triggers._lanes import Lane


class LockingChannel:
    """Behaves as that release's `TriggerCommsDecoder`."""

    _async_writer = None

    def __init__(self, supervisor):
        self.supervisor, self._thread_lock, self.locked = supervisor, threading.Lock(), []

    def send(self, msg):
        with self._thread_lock:
            return async_to_sync(self.asend)(msg)

    async def asend(self, msg):
        # Another trigger's `send`, here on the loop, would wait for a held lock for ever.
        self.locked.append(self._thread_lock.locked())
        return self.supervisor.send(msg)


def test_our_threads_ask_without_the_lock_and_other_callers_are_left_alone(supervisor, monkeypatch):
    supervisor.variables["key"] = '{"version": 1}'
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", channel := LockingChannel(supervisor))

    async def scenario():
        assert await Lane(IcebergTable("lake.orders")).run("lake.orders", lambda: load_state("key"))
        assert await asyncio.to_thread(load_state, "key")

    asyncio.run(scenario())
    assert channel.locked == [False, True]
