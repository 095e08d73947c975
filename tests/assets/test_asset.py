"""`watermark_asset`, and the watchers as a triggerer runs them."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest
from airflow.sdk import DAG, Asset
from airflow.sdk.execution_time import comms

from airflow_watermark.assets import run_per_partition, watermark_asset
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.tables import IcebergTable, PaimonTable
from airflow_watermark.triggers import _poller
from tests.support.iceberg import ORDERS, publish
from tests.support.lake import at


@asynccontextmanager
async def watching(asset):
    """Starts the asset's trigger from its stored form. Yields a call that returns the news since the last."""
    stored = asset.watchers[0].trigger
    _, arguments = stored.serialize()
    assert all(isinstance(value, str | int | float | None) for value in arguments.values())
    trigger, events = type(stored)(**arguments), []

    async def collect():
        async for event in trigger.run():
            events.append(event.payload["watermark"][11:16])

    async def news(expected=0):
        async with asyncio.timeout(60):
            while not _poller._polls:
                await asyncio.sleep(0.01)
            (poll,) = _poller._polls.values()
            quiet = poll.started + 4
            while len(events) < expected or poll.finished < quiet:
                assert not task.done()
                await asyncio.sleep(0.01)
        found, events[:] = events[:], []
        return found

    task = asyncio.create_task(collect())
    try:
        yield news
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def asset(table=ORDERS, **options):
    return watermark_asset(table, poll_interval=0, **options)


def test_each_advance_is_one_event_whenever_the_triggerer_restarts(lake, supervisor):
    async def story():
        async with watching(asset()) as news:
            assert await news() == []
            lake.create()
            publish(lake, "01:05")
            assert await news(1) == ["01:00"]
            publish(lake, "01:30")
            assert await news() == []
        async with watching(asset()) as news:
            assert await news() == []
        publish(lake, "08:05")
        async with watching(asset()) as news:
            assert await news(1) == ["08:00"]
        assert _poller._polls == {}

    asyncio.run(story())
    assert [supervisor.state(key) for key in supervisor.variables] == [
        {
            "version": 1,
            "table": ["iceberg", "iceberg_default", None, "lake.orders"],
            "watermark": "2026-03-01T08:00:00Z",
        }
    ]


def test_two_assets_of_one_table_do_not_take_each_others_events(paimon, supervisor):
    async def story():
        for expected in (["01:00"], []):
            for name in ("ours", "theirs"):
                async with watching(asset(PaimonTable(ORDERS), name=name)) as news:
                    assert await news(len(expected)) == expected

    paimon.commit("00:59:59.999")
    asyncio.run(story())


def test_a_reset_is_no_event_and_the_climb_back_is(lake, hook, supervisor):
    async def story():
        async with watching(asset()) as news:
            assert await news(1) == ["08:00"]
            hook.reset_watermark(ORDERS, at("03:00"))
            assert await news() == []
            publish(lake, "04:05")
            assert await news(1) == ["04:00"]

    lake.create()
    publish(lake, "08:05")
    asyncio.run(story())


def test_granularity_keeps_paimons_small_steps_quiet(paimon, supervisor):
    async def story():
        async with watching(asset(PaimonTable(ORDERS), granularity="1h")) as news:
            assert await news(1) == ["10:00"]
            paimon.commit("10:59:59.998")
            assert await news() == []
            paimon.commit("10:59:59.999")
            assert await news(1) == ["11:00"]

    paimon.commit("10:10")
    asyncio.run(story())


@pytest.mark.parametrize("request_kind", [comms.GetVariable, comms.PutVariable])
def test_an_event_waits_while_airflow_cannot_remember_it(paimon, supervisor, request_kind):
    async def story():
        async with watching(asset(PaimonTable(ORDERS))) as news:
            assert await news() == []
            supervisor.fails = lambda _: False
            assert await news(1) == ["10:10"]

    paimon.commit("10:10")
    supervisor.fails = lambda message: isinstance(message, request_kind)
    asyncio.run(story())


def test_a_relay_is_woken_by_a_closed_partition_and_by_the_end_of_a_fault(paimon, supervisor, parsed):
    async def story():
        async with watching(parsed()["consumer__relay"].timetable.asset_condition) as news:
            assert await news(1) == ["10:00"]
            last = paimon.commit("10:40")
            assert await news() == []
            good = paimon.snapshot(last)
            paimon.write(f"snapshot/snapshot-{last}", "{")
            assert await news() == []
            paimon.write(f"snapshot/snapshot-{last}", good)
            assert await news(1) == ["10:00"]
            paimon.commit("13:10")
            assert await news(1) == ["13:00"]

    paimon.commit("10:10")
    run_per_partition(PaimonTable(ORDERS), poll_interval=0, dag=DAG("consumer"))
    asyncio.run(story())
    assert supervisor.variables == {}


def test_uris_are_stable_and_tell_different_assets_apart():
    odd = IcebergTable("lake.a/b?c#d é", conn_id="x@y")
    assets = [
        watermark_asset(ORDERS),
        watermark_asset(ORDERS, watch=False),
        watermark_asset(IcebergTable(ORDERS, catalog_name="prod"), name="orders", granularity="daily"),
        watermark_asset(PaimonTable(ORDERS, branch="b")),
        watermark_asset(odd),
    ]
    assert [asset.uri for asset in assets] == [
        "watermark://iceberg/iceberg_default/lake.orders",
        "watermark://iceberg/iceberg_default/lake.orders?watch=false",
        "watermark://iceberg/iceberg_default/lake.orders?catalog_name=prod&granularity=1440min&name=orders",
        "watermark://paimon/paimon_default/lake.orders?branch=b",
        "watermark://iceberg/x%40y/lake.a%2Fb%3Fc%23d%20%C3%A9",
    ]
    assert all(isinstance(asset, Asset) and asset.name in (asset.uri, "orders") for asset in assets)
    assert [len(asset.watchers) for asset in assets] == [1, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (PaimonTable(ORDERS, consumer_id="etl"), {"watch": False}, "Leave watch=True"),
        (ORDERS, {"watch": False, "granularity": "1d"}, "Leave watch=True"),
        (ORDERS, {"timezone": "Asia/Tokyo"}, "Pass granularity"),
        (ORDERS, {"granularity": "soon"}, "'soon' is not a duration"),
    ],
)
def test_options_that_could_never_act_are_refused(table, options, message):
    with pytest.raises(ConfigurationError, match=f"lake.orders.*{message}"):
        watermark_asset(table, **options)
