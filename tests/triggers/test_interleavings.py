"""The real poller, lanes and triggers, with the clock and the end of each read in the test's hands."""

import asyncio
import itertools
from dataclasses import dataclass, field

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from airflow_watermark.assets._asset import watcher_arguments
from airflow_watermark.exceptions import MalformedStateError, UnavailableError, WatermarkError
from airflow_watermark.model.status import State, Status, fault_status, watermark_at
from airflow_watermark.model.times import HOUR, iso, parse_instant
from airflow_watermark.status.partitioning import Partitioning
from airflow_watermark.tables import PaimonTable
from airflow_watermark.triggers import _lanes, _poller, _watcher
from airflow_watermark.triggers.multi import MultiTableWatermarkTrigger
from airflow_watermark.triggers.paimon import PaimonWatermarkTrigger
from tests.support.tasks import logged

A, B = TABLES = ("lake.a", "lake.b")
START = parse_instant("2026-03-01T00:00:00Z")
FAULTS = {"down": UnavailableError("It is down."), "broken": MalformedStateError("It is broken.")}
#: Turns of the event loop after a step. With fewer than it takes, the next step lands among the wake-ups.
ALL = 100


@dataclass
class Read:
    #: The order of reads and joins.
    began: int
    table: str
    pin: bool
    answer: Status | WatermarkError
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    #: It has ended, and everyone has had time to hear of it.
    known: bool = False


@dataclass
class Waiter:
    kind: str
    tables: tuple[str, ...]
    target: int
    joined: int = 0
    lines: list[str] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)
    task: asyncio.Task | None = None


class World:
    def __init__(self, patch):
        self.loop, self.now, self.order = asyncio.get_running_loop(), 0.0, itertools.count()
        self.tables, self.reads, self.waiters, self.variables = {}, [], [], {}
        for table in TABLES:
            self.change(table, 0)
        patch.setattr(self.loop, "time", lambda: self.now)
        patch.setattr(_lanes, "open_session", lambda ref: self)
        patch.setattr(_lanes, "sync_to_async", self._in_thread)
        patch.setattr(_lanes, "_THREADS", 2)
        patch.setattr(_poller, "_WAKE_BATCH", 2)
        patch.setattr(_poller, "shorten_collections", lambda: None)
        patch.setattr(_poller.metrics, "_send", lambda *_, **__: None)
        # Or the order within a set would follow addresses.
        patch.setattr(_poller.Subscription, "__hash__", lambda member: member.first_round)
        patch.setattr(_watcher, "sync_to_async", lambda call: lambda *given: asyncio.sleep(0, call(*given)))
        patch.setattr(_watcher, "load_state", self.variables.get)
        patch.setattr(_watcher, "save_state", lambda key, state, *_: self.variables.update({key: state}))

    ledger = None

    def reader(self, ref, explained=False, ledger=None):
        def answer(pin, status):
            self.reads.append(Read(next(self.order), ref.table, pin, status))
            if isinstance(status, WatermarkError):
                raise type(status)(str(status))
            return status

        class Reader:
            read = staticmethod(lambda: answer(False, self.tables[ref.table]))
            pin = staticmethod(lambda status, target: answer(True, status))

        return Reader()

    def _in_thread(self, call, **_):
        async def run():
            try:
                return call()
            finally:
                await self.reads[-1].ended.wait()

        return run

    def change(self, table, to):
        """An advance, a reset, a rollback (None) or a fault."""
        watermark = watermark_at(START + to * HOUR, next(self.order)) if isinstance(to, int) else None
        status = Status(table=table, watermark=watermark, state=State.HELD, reason="so it goes")
        self.tables[table] = FAULTS.get(to, status)

    def join(self, kind, table, hours, interval):
        waiter = Waiter(kind, TABLES if kind.startswith("both") else (table,), START + hours * HOUR)
        goal = {"target_time": iso(waiter.target), "poll_interval": interval}
        watching = watcher_arguments(Partitioning(PaimonTable(table)), interval)
        if kind == "advance":
            trigger = _watcher.AdvanceWatcher(key=str(len(self.waiters)), **watching)
        elif kind == "relay":
            trigger = _watcher.RelayWatcher(**watching)
        elif kind.startswith("both"):
            refs = [PaimonTable(one, first_snapshot="pinned" in kind and one == table) for one in TABLES]
            trigger = MultiTableWatermarkTrigger(tables=refs, **goal)
        else:
            trigger = PaimonWatermarkTrigger(table=table, first_snapshot=kind == "pinned", **goal)

        async def run():
            waiter.joined = next(self.order)
            async for event in trigger.run():
                self.check_event(waiter, event.payload)
                waiter.events.append(event.payload)

        waiter.lines, waiter.task = logged(trigger), asyncio.create_task(run())
        self.waiters.append(waiter)

    def cancel(self, index):
        if waiting := [waiter for waiter in self.waiters if not waiter.task.done()]:
            waiting[index % len(waiting)].task.cancel()

    def end(self, index):
        if running := [read for read in self.reads if not read.ended.is_set()]:
            running[index % len(running)].ended.set()

    def end_all(self):
        for read in self.reads:
            read.ended.set()

    def wait(self, seconds):
        self.now += seconds

    async def turn(self, times=ALL):
        for _ in range(times):
            await asyncio.sleep(0)
            if not self.loop._ready:
                for read in self.reads:
                    read.known = read.ended.is_set()
                return
        assert times < ALL, "The loop never comes to rest."

    async def answer(self):
        await self.turn()
        while not all(read.known for read in self.reads):
            self.end_all()
            await self.turn()

    def check_event(self, waiter, event):
        reads = [
            read for read in self.reads if read.began > waiter.joined and read.ended.is_set() and not read.pin
        ]
        if event.get("status") == "error":
            assert any(read.answer is FAULTS["broken"] and read.table in waiter.tables for read in reads)
            return
        entries = event.get("tables", [event])
        assert tuple(entry["table"] for entry in entries) == waiter.tables
        for entry in entries:
            watermark = watermark_at(parse_instant(entry["watermark"]), entry["snapshot_id"])
            own = [read for read in reads if read.table == entry["table"]]
            assert watermark in [getattr(read.answer, "watermark", None) for read in own]
            if "status" in event:
                assert parse_instant(entry["watermark"]) >= waiter.target
                # Nor is it released once the poll has seen the watermark fall back.
                since = max((read.began for read in own if read.known), default=0)
                assert any(passed(read.answer, waiter.target) for read in own if read.began >= since)

    def check_at_rest(self, index, waiter):
        answers = {table: self.tables[table] for table in waiter.tables}
        statuses = [
            fault_status(table, one) if isinstance(one, WatermarkError) else one
            for table, one in answers.items()
        ]
        slowest = min(statuses, key=lambda one: one.watermark.time.timestamp() if one.watermark else 0)
        watcher = waiter.kind in ("advance", "relay")
        if not watcher:
            assert FAULTS["broken"] not in answers.values()
            assert not passed(slowest, waiter.target)
        if not (watcher and slowest.watermark):
            assert str(slowest) in "".join(waiter.lines[-1:])
            return
        stored = self.variables.get(f"{_watcher.WATCHER_PREFIX}{index}")
        assert waiter.events
        latest = stored if waiter.kind == "advance" else waiter.events[-1]
        assert parse_instant(latest["watermark"]) == parse_instant(slowest.watermark.time)


def passed(answer, target):
    return bool(getattr(answer, "watermark", None)) and parse_instant(answer.watermark.time) >= target


async def play(steps, patch):
    world = World(patch)
    try:
        for (action, *arguments), turns in steps:
            getattr(world, action)(*arguments)
            await world.turn(turns)
        for _ in range(len(world.waiters) + 8):
            await world.answer()  # First, as a read that timed out would be news, and wake everyone.
            world.wait(_poller._LONGEST_BACKOFF)
        await world.answer()
        for index, waiter in enumerate(world.waiters):
            if not waiter.task.done():
                world.check_at_rest(index, waiter)
            elif not waiter.task.cancelled():
                waiter.task.result()
                assert len(waiter.events) == 1
    finally:
        for waiter in world.waiters:
            waiter.task.cancel()
        await world.turn()
        world.end_all()
        await world.turn()
    assert (_poller._polls, _poller._lanes) == ({}, {})
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert all(timer.cancelled() for timer in world.loop._scheduled)


tables, places = st.sampled_from(TABLES), st.integers(0, 3)
kinds = st.sampled_from(["one", "pinned", "both", "both, pinned", "advance", "relay"])
actions = st.one_of(
    st.tuples(st.just("join"), kinds, tables, st.integers(0, 2), st.sampled_from([5, 60])),
    st.tuples(st.just("change"), tables, st.sampled_from([0, 1, 2, 3, None, *FAULTS])),
    st.tuples(st.just("cancel"), places),
    st.tuples(st.just("end"), places),
    st.tuples(st.just("end_all")),
    st.tuples(st.just("wait"), st.sampled_from([1, 5, _lanes.READ_TIMEOUT])),
)
scripts = st.lists(st.tuples(actions, st.sampled_from([ALL, ALL, ALL, 0, 1, 2, 4])), min_size=8, max_size=40)

JOIN_DURING_A_READ = [("join", "one", A, 1, 5), ("join", "one", A, 1, 5)]
RESET_DURING_A_PIN = [
    ("join", "both, pinned", A, 0, 5),
    ("end_all",),
    ("change", B, None),
    ("wait", 5),
    ("end", 1),
    ("end", 1),
    ("end", 0),
]


@given(scripts, st.sampled_from([1, 2, _poller._TOLD_PER_ROUND]))
@example([(action, ALL) for action in JOIN_DURING_A_READ], 2)
@example([(action, ALL) for action in RESET_DURING_A_PIN], 1)
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
def test_no_order_of_events_releases_early_or_loses_a_waiter(steps, told_per_round):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_poller, "_TOLD_PER_ROUND", told_per_round)
        asyncio.run(play(steps, patch))
