"""Deferred waiters on tables whose home is the ledger."""

import asyncio
from contextlib import ExitStack

import pytest
from sqlalchemy import Engine, event

from airflow_watermark.model.tables import IcebergTable
from airflow_watermark.model.times import to_millis
from airflow_watermark.triggers import _poller
from tests.support.lake import at

NAMES = [f"lake.t{n}" for n in range(4)]


@pytest.fixture
def queries(ledger_file, lake, hook, monkeypatch):
    monkeypatch.setattr(_poller, "_SOON", 0.001)
    for name in NAMES:
        lake.create(name, store="ledger")
        lake.append("10:10", name=name)
        hook.publish_watermark(name)
    seen = []

    def note(connection, cursor, statement, *_):
        seen.extend([statement] * ("watermark_" in statement))

    event.listen(Engine, "before_cursor_execute", note)
    yield seen
    event.remove(Engine, "before_cursor_execute", note)


def waiting(stack, name, target="11:00"):
    return stack.enter_context(
        _poller.subscribe(IcebergTable(name), to_millis(at(target)), 3600, asyncio.Event())
    )


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


async def poll_again(member):
    done = member.poll.finished
    member.poll._on_ledger_change()
    await until(lambda: member.poll.finished > done)


async def settled(stack):
    members = [waiting(stack, name) for name in NAMES]
    await until(lambda: all(member.reading for member in members))
    for member in members:
        await poll_again(member)
    return members


def test_a_round_over_unchanged_tables_is_one_query(queries):
    async def scenario():
        with ExitStack() as stack:
            members = await settled(stack)
            queries.clear()
            for member in members * 3:
                await poll_again(member)
        assert len(queries) == 3

    asyncio.run(scenario())


def test_one_tables_query_brings_anothers_advance_at_once(queries, lake, hook):
    async def scenario():
        with ExitStack() as stack:
            first, second, *_ = await settled(stack)
            lake.append("11:10", name=NAMES[1])
            hook.publish_watermark(NAMES[1])
            for _ in range(2):
                await poll_again(first)
            await until(lambda: second.reading.status.watermark.time == at("11:00"))

    asyncio.run(scenario())


def test_a_new_waiter_is_not_released_by_a_row_from_before_a_reset(queries, hook):
    async def scenario():
        with ExitStack() as stack:
            first, *_ = await settled(stack)
            for _ in range(2):
                await poll_again(first)
            hook.reset_watermark(NAMES[1], "2026-03-01T09:00Z")
            late = waiting(stack, NAMES[1], "10:00")
            await until(lambda: late.reading)
            assert late.reading.status.watermark.time == at("09:00")

    asyncio.run(scenario())


def test_commits_that_move_no_watermark_cost_no_more_queries(queries, lake):
    async def scenario():
        with ExitStack() as stack:
            members = await settled(stack)
            heads = [lake.append("10:20", name=name) for name in NAMES]
            queries.clear()
            for member in members:
                await poll_again(member)
            assert [member.reading.status.latest_snapshot_id for member in members] == heads
        assert len(queries) == 1

    asyncio.run(scenario())
