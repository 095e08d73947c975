import asyncio
import json
from types import SimpleNamespace

import time_machine

from airflow_watermark.assets import watermark_asset
from airflow_watermark.exceptions import UnavailableError
from airflow_watermark.tables import PaimonTable
from airflow_watermark.triggers import _poller, _watcher
from tests.support.iceberg import ORDERS, publish
from tests.support.lake import at
from tests.support.tasks import logged, revived, until


def test_a_watcher_that_cannot_save_keeps_one_retry_however_often_the_table_changes(
    lake, supervisor, monkeypatch
):
    def unavailable(*arguments):
        raise UnavailableError("Airflow did not answer.")

    monkeypatch.setattr(_watcher, "save_state", unavailable)
    lake.create()
    trigger = watermark_asset(ORDERS, poll_interval=3600).watchers[0].trigger
    lines = logged(trigger)

    async def scenario():
        loop = asyncio.get_running_loop()
        watching = asyncio.ensure_future(anext(trigger.run()))
        await until(lambda: _poller._polls)
        # A second waiter makes the poll quick, and leaves the retries an hour apart.
        with _poller.subscribe(trigger._partitioning.ref, 2**60, 0.05, asyncio.Event()):
            for time in ("09:20", "10:20", "11:20"):
                publish(lake, time)
                lines.clear()
                await until(lambda: any("Holding back" in line for line in lines))
            timers = [timer for timer in loop._scheduled if timer.when() > loop.time() + 3000]
            assert sum(not timer.cancelled() for timer in timers) == 1
        watching.cancel()

    asyncio.run(scenario())


def test_a_watcher_logs_each_fault_and_a_lasting_one_as_an_error(paimon, supervisor, monkeypatch):
    snapshot = paimon.commit("10:10")
    good, levels = paimon.snapshot(snapshot), []
    trigger = watermark_asset(PaimonTable(ORDERS), poll_interval=0).watchers[0].trigger
    log = SimpleNamespace(info=lambda *_: levels.append("info"), error=lambda *_: levels.append("error"))
    monkeypatch.setattr(type(trigger), "log", log)

    async def scenario():
        statuses = trigger._statuses()
        for _ in range(2):
            paimon.write(f"snapshot/snapshot-{snapshot}", "{")
            for _ in range(_poller._ERRORS_TO_FAIL + 1):
                await anext(statuses)
            paimon.write(f"snapshot/snapshot-{snapshot}", good)
            while (await anext(statuses)).watermark is None:
                pass
        await statuses.aclose()

    asyncio.run(scenario())
    assert levels == ["info", "error"] * 2


def test_a_relay_is_woken_at_a_deadline_although_the_table_stands_still(lake, supervisor):
    lake.create()
    table = json.dumps({"format": "iceberg", "table": ORDERS})
    arguments = {"table": table, "granularity": None, "timezone": None, "poll_interval": 3600}
    trigger = revived(_watcher.RelayWatcher(deadline="30min", **arguments))

    async def scenario(clock):
        events = trigger.run()
        await anext(events)
        clock.move_to(at("11:30"))
        async with asyncio.timeout(120):
            await anext(events)
        await events.aclose()

    with time_machine.travel(at("11:29:59.9"), tick=False) as clock:
        publish(lake, "10:20")
        asyncio.run(scenario(clock))
