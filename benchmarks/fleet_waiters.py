"""Our triggers and the official snapshot trigger, on the same ten tables of 1,000 snapshots."""

import asyncio
import gc
import multiprocessing
import time
import tracemalloc
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from airflow.providers.apache.iceberg.triggers.iceberg import IcebergTableSnapshotTrigger
from sqlalchemy import Engine, event

from airflow_watermark._clock import now_millis
from airflow_watermark.model.times import DAY, HOUR, iso
from airflow_watermark.publish.move import move
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.store.ledger.location import default_file, open_ledger
from airflow_watermark.triggers import _poller
from airflow_watermark.triggers.iceberg import IcebergWatermarkTrigger
from benchmarks import tables
from benchmarks.targets import Target
from tests.support.engine import table_of

TABLES = [f"lake.waited_{n}" for n in range(10)]
_ROUNDS = 5
_INTERVAL = 5.0


class Round(NamedTuple):
    cpu: float
    reads: int
    stall: float
    ledger_queries: int = 0


class Writer:
    """Advances every table by an hour, in another process so that its CPU time is not counted."""

    def __init__(self, folder: Path, pool: Executor) -> None:
        self.folder, self.pool, self.watermark = folder, pool, tables.START

    async def advance(self) -> dict[str, float]:
        """When each table's publish returned."""
        self.watermark += HOUR
        work = partial(tables.advance, self.folder, TABLES, self.watermark)
        return await asyncio.get_running_loop().run_in_executor(self.pool, work)


async def _measured(work: Callable[[], Awaitable[None]]) -> Round:
    reads, queries, stall = 0, 0, 0.0

    def count(connection: Any, cursor: Any, statement: str, *_: Any) -> None:
        nonlocal reads, queries
        queries += "watermark_homes" in statement
        reads += "table_name =" in statement

    async def watch() -> None:
        nonlocal stall
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.01)
            stall = max(stall, time.perf_counter() - before - 0.01)

    event.listen(Engine, "before_cursor_execute", count)
    watcher, began = asyncio.create_task(watch()), time.process_time()
    await work()
    cpu = time.process_time() - began
    await asyncio.sleep(0.02)
    watcher.cancel()
    event.remove(Engine, "before_cursor_execute", count)
    return Round(cpu, reads, stall, queries)


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(0.01)


async def _fire(trigger: Any) -> float:
    async for _ in trigger.run():
        break
    return time.time()


@asynccontextmanager
async def _running(triggers: list[Any]) -> AsyncIterator[list[asyncio.Task[float]]]:
    tasks = [asyncio.create_task(_fire(trigger)) for trigger in triggers]
    await asyncio.sleep(0)
    yield tasks
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


def _ours(count: int, target: int, interval: float = 3600) -> list[IcebergWatermarkTrigger]:
    common: dict[str, Any] = {"target_time": iso(target), "iceberg_conn_id": tables.CATALOG}
    return [
        IcebergWatermarkTrigger(table=TABLES[n % 10], poll_interval=interval, **common) for n in range(count)
    ]


async def _our_round() -> None:
    """Make every table's next poll due now, so that a round falls between two changes."""
    polls = list(_poller._polls.values())
    done = [poll.finished + 1 for poll in polls]
    for poll in polls:
        poll._hurry = True
        poll._replan.set()
    await _until(lambda: all(poll.finished >= goal for poll, goal in zip(polls, done, strict=True)))
    for _ in range(20):  # The woken waiters write their log lines.
        await asyncio.sleep(0)


async def _our_rounds(count: int, writer: Writer) -> tuple[Round, Round]:
    """With every table's watermark advanced, and with none changed: median CPU, worst of the rest."""
    changed, unchanged = [], []
    async with _running(_ours(count, tables.START + 20 * DAY)):
        await _until(lambda: all(poll.finished for poll in _poller._polls.values()))
        for _ in range(_ROUNDS):
            await writer.advance()
            await asyncio.sleep(1)
            changed.append(await _measured(_our_round))
        for poll in _poller._polls.values():
            poll._untold.clear()  # The steady state: every waiter has logged the last change.
        for _ in range(_ROUNDS):
            await asyncio.sleep(1)
            unchanged.append(await _measured(_our_round))

    def summary(rounds: list[Round]) -> Round:
        return Round(
            median(r.cpu for r in rounds), max(r.reads for r in rounds), max(r.stall for r in rounds)
        )

    return summary(changed), summary(unchanged)


async def _ledger_round(folder: Path) -> Round:
    """The same waiters on unchanged tables, after their watermarks have moved to the ledger."""
    for name in TABLES:
        move(table_of(tables.catalog_in(folder), name, open_ledger(default_file())), "ledger")
    return await _steady_round(_ours(1000, tables.START + 20 * DAY))


async def _steady_round(triggers: list[IcebergWatermarkTrigger]) -> Round:
    rounds = []
    async with _running(triggers):
        await _until(lambda: all(poll.finished for poll in _poller._polls.values()))
        for _ in range(2 + _ROUNDS):
            await asyncio.sleep(1)
            rounds.append(await _measured(_our_round))
    return Round(*map(median, zip(*rounds[2:], strict=True)))


async def _terms_round(folder: Path) -> Round:
    """The same on tables under ``auto``, where each waiter has a deadline, one of four goals, and repair."""
    ledger, names = open_ledger(default_file()), [f"{name}_auto" for name in TABLES]
    for name in names:
        rows = tables.make_rows(1000, now_millis())
        table = tables.create(folder, name.removeprefix("lake."), rows.schema, {"completeness": "99.9%"})
        table.append(rows)
        tables.lengthen(table, 1000)
        assert publish(table_of(tables.catalog_in(folder), name, ledger)).watermark
    triggers = [
        IcebergWatermarkTrigger(
            table=names[n % 10],
            target_time=iso(now_millis() + DAY),
            iceberg_conn_id=tables.CATALOG,
            poll_interval=3600,
            deadline=f"{n}min",
            completeness=("90%", "99%", "99.9%", "99.99%")[n // 10 % 4],
            repair="3d",
        )
        for n in range(1000)
    ]
    return await _steady_round(triggers)


async def _official_round(seen: dict[str, int | None]) -> Round:
    polled: list[object] = []

    class Counted(IcebergTableSnapshotTrigger):
        def _head_snapshot_id(self) -> int | None:
            head = super()._head_snapshot_id()
            polled.append(head)
            return head

    async def work() -> None:
        common: dict[str, Any] = {"iceberg_conn_id": tables.CATALOG, "poll_interval": 3600}
        async with _running(
            [Counted(table=t, last_seen_snapshot_id=seen[t], **common) for t in TABLES * 100]
        ):
            await _until(lambda: len(polled) == 1000)

    return await _measured(work)


async def _latency(writer: Writer) -> tuple[float, float]:
    """The longest time from a table's publish to its last waiter's event, and the worst stall meanwhile."""
    worst = 0.0

    async def release(tasks: list[asyncio.Task[float]]) -> None:
        nonlocal worst
        published = await writer.advance()
        fired = await asyncio.gather(*tasks)
        worst = max(worst, *(at - published[TABLES[n % 10]] for n, at in enumerate(fired)))

    stalls = []
    for _ in range(3):
        async with _running(_ours(1000, writer.watermark + HOUR, _INTERVAL)) as tasks:
            # Publishing just after a poll is the worst case.
            await _until(lambda: all(poll.finished for poll in _poller._polls.values()))
            stalls.append((await _measured(partial(release, tasks))).stall)
    return worst, max(stalls)


async def _bytes_per_waiter(count: int) -> float:
    target = tables.START + 20 * DAY
    async with _running(_ours(10, target)):
        await _our_round()
        gc.collect()
        tracemalloc.start()
        async with _running(_ours(count, target)):
            await _our_round()
            gc.collect()
            used = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    return used / count


async def _compare(folder: Path, writer: Writer) -> tuple[list[str], list[Target]]:
    await writer.advance()
    catalog = tables.catalog_in(folder)
    seen = {name: catalog.load_table(name).metadata.current_snapshot_id for name in TABLES}
    official_same = await _official_round(seen)
    await writer.advance()
    official_changed = await _official_round(seen)
    changed, same = await _our_rounds(1000, writer)
    many_changed, many_same = await _our_rounds(10_000, writer)
    latency, release_stall = await _latency(writer)
    memory = await _bytes_per_waiter(10_000)

    homed = await _ledger_round(folder)
    own_terms = await _terms_round(folder)

    rounds = {
        "Official, 1,000 waiters, changed": official_changed,
        "Official, 1,000 waiters, unchanged": official_same,
        "Ours, 1,000 waiters, changed": changed,
        "Ours, 1,000 waiters, unchanged": same,
        "Ours, 1,000 waiters, unchanged, in the ledger": homed,
        "Ours, 1,000 waiters, unchanged, with deadlines and goals": own_terms,
        "Ours, 10,000 waiters, changed": many_changed,
        "Ours, 10,000 waiters, unchanged": many_same,
    }
    notes = [
        f"{name}: {r.cpu * 1000:,.0f} ms CPU, {r.reads:,} reads, longest stall {r.stall * 1000:,.0f} ms"
        for name, r in rounds.items()
    ]
    return notes, [
        Target("Catalog reads per round", max(changed.reads, same.reads), 10),
        Target("CPU per round / official, every table changed", changed.cpu / official_changed.cpu, 1 / 50),
        Target("CPU per round / official, no table changed", same.cpu / official_same.cpu, 1 / 500),
        Target("The same, with the ledger as their home", homed.cpu / official_same.cpu, 1 / 1000),
        Target("The same, with deadlines and goals", own_terms.cpu / official_same.cpu, 1 / 1000),
        Target("Ledger queries per round", homed.ledger_queries, 1),
        Target("Longest event loop stall, ms", max(changed.stall, same.stall, release_stall) * 1000, 200),
        Target(f"Publish to last event at a {_INTERVAL:g} s interval, s", latency, _INTERVAL + 1),
        Target("CPU per round, 10,000 / 1,000 waiters, changed", many_changed.cpu / changed.cpu, 2),
        Target("CPU per round, 10,000 / 1,000 waiters, unchanged", many_same.cpu / same.cpu, 2),
        Target("KB per waiter", memory / 1000, 20),
    ]


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    for name in TABLES:
        rows = tables.make_rows(100, tables.START)
        table = tables.create(folder, name.removeprefix("lake."), rows.schema, {"window-commits": "1"})
        table.append(rows)
        tables.lengthen(table, 1000)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return asyncio.run(_compare(folder, Writer(folder, pool)))
