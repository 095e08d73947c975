import asyncio
import gc
import threading
import weakref
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest

from airflow_watermark.exceptions import ConfigurationError, UnavailableError
from airflow_watermark.model.times import parse_instant, to_millis
from airflow_watermark.runtime import clients
from airflow_watermark.runtime.session import Session, SessionReader
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.tables import IcebergTable, PaimonTable
from airflow_watermark.triggers import _base, _lanes, _poller
from airflow_watermark.triggers.iceberg import IcebergWatermarkTrigger
from airflow_watermark.triggers.multi import MultiTableWatermarkTrigger
from airflow_watermark.triggers.paimon import PaimonWatermarkTrigger
from tests.support.iceberg import ORDERS, publish
from tests.support.lake import Lake, at
from tests.support.tasks import fire, logged, revived, until

pytestmark = pytest.mark.usefixtures("supervisor")


def trigger(time="11:00", table=ORDERS, poll_interval=0, **arguments):
    return IcebergWatermarkTrigger(
        table=table, target_time=at(time), poll_interval=poll_interval, **arguments
    )


def start(*triggers):
    return [asyncio.create_task(fire(one)) for one in triggers]


async def rounds(count):
    goals = {poll: poll.finished + count for poll in _poller._polls.values()}
    await until(lambda: all(poll.finished >= goal for poll, goal in goals.items()))


@pytest.fixture
def reads(monkeypatch):
    """The thread of each read."""
    threads, read = [], StatusReader.read
    monkeypatch.setattr(
        StatusReader, "read", lambda self: threads.append(threading.get_ident()) or read(self)
    )
    return threads


@pytest.mark.parametrize("kind", [IcebergWatermarkTrigger, PaimonWatermarkTrigger])
def test_only_strings_and_numbers_are_serialized(kind):
    target = datetime(2026, 3, 1, 13, tzinfo=timezone(timedelta(hours=2)))
    original = kind(table=ORDERS, target_time=target, poll_interval=timedelta(minutes=1))
    assert revived(original).serialize() == original.serialize()
    assert original.serialize()[1]["target_time"] == "2026-03-01T11:00:00Z"
    with pytest.raises(ConfigurationError, match="poll_interval"):
        kind(table=ORDERS, target_time=datetime.now(UTC), poll_interval="often")


def test_waiters_share_one_read_off_the_loop_and_only_the_passed_wake(lake, reads):
    lake.create()
    publish(lake, "10:20")

    async def scenario():
        triggers = [trigger(time) for time in ("11:00", "12:00") for _ in range(150)]
        logs = [logged(one) for one in triggers]
        waiting = start(*triggers)
        await until(lambda: all(logs))
        await rounds(3)
        (poll,) = _poller._polls.values()
        assert len(reads) <= poll.started
        assert {len(lines) for lines in logs} == {1}

        publish(lake, "11:20")
        assert {event["watermark"] for event in await asyncio.gather(*waiting[:150])} == {
            "2026-03-01T11:00:00Z"
        }
        await until(lambda: all(len(lines) == 2 for lines in logs[150:]))
        assert not any(task.done() for task in waiting[150:])

        for task in waiting:
            task.cancel()
        await asyncio.wait([*waiting, poll.task])
        assert (_poller._polls, _poller._lanes) == ({}, {})
        await until(lambda: len(asyncio.all_tasks()) == 1)

    asyncio.run(scenario())
    assert threading.get_ident() not in reads


def test_older_objects_leave_the_collector_once_and_a_client_is_still_freed(lake):
    lake.create()
    _poller.shorten_collections.cache_clear()
    older = []

    def collectable(thing):
        return any(one is thing for one in gc.get_objects())

    async def wait_and_leave():
        one = trigger()
        lines, (waiting,) = logged(one), start(one)
        await until(lambda: lines)
        (lane,) = _poller._lanes.values()
        waiting.cancel()
        return weakref.ref(lane.session.client.current)

    client = asyncio.run(wait_and_leave())
    newer = []
    asyncio.run(wait_and_leave())
    gc.collect()

    assert (collectable(older), collectable(newer), client()) == (False, True, None)


def test_a_new_waiter_is_never_released_by_an_older_read(lake, hook, monkeypatch):
    monkeypatch.setattr(_poller, "_SOON", 0.01)
    lake.create()
    publish(lake, "11:20")

    async def scenario():
        first, second = trigger("13:00", poll_interval=3600), trigger("11:00", poll_interval=3600)
        first_lines, second_lines = logged(first), logged(second)
        waiting = start(first)
        await until(lambda: first_lines)
        # Without waiting out the hour.
        assert (await fire(trigger("11:00", poll_interval=3600)))["status"] == "ready"

        hook.reset_watermark(ORDERS, "2026-03-01T09:00Z")
        waiting += start(second)
        await until(lambda: second_lines)
        assert "09:00" in second_lines[0]
        assert not any(task.done() for task in waiting)

    asyncio.run(scenario())


@pytest.mark.parametrize("earlier", [1, 2, _poller._TOLD_PER_ROUND + 1])
def test_a_waiter_that_joins_during_a_read_is_told_why_it_waits(lake, rest, earlier):
    lake.create()
    publish(lake, "10:20")
    rest.answering.clear()

    async def scenario():
        triggers = [trigger(iceberg_conn_id="rest") for _ in range(earlier + 1)]
        logs = [logged(one) for one in triggers]
        waiting = start(*triggers[:-1])
        await until(lambda: rest.requests)
        waiting += start(triggers[-1])
        (poll,) = _poller._polls.values()
        await until(lambda: len(poll.members) == len(triggers))
        rest.answering.set()
        await rounds(4)
        assert {len(lines) for lines in logs} == {1}

    asyncio.run(scenario())


def test_a_task_is_not_woken_until_its_first_process_can_have_ended(lake, reads, monkeypatch):
    monkeypatch.setenv("AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL", "3600")
    lake.create()
    publish(lake, "11:20")
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: pauses.append((seconds, len(reads))) or sleep(0))
    deferred = trigger()
    deferred.task_instance = SimpleNamespace(task_id="wait")

    assert asyncio.run(fire(deferred))["status"] == "ready"
    assert pauses == [(3602, 0)]
    assert asyncio.run(fire(trigger()))["status"] == "ready"
    assert len(pauses) == 1


def test_the_shortest_interval_applies(lake):
    lake.create()

    async def scenario():
        slow = trigger(poll_interval=3600)
        lines, waiting = logged(slow), start(slow)
        await until(lambda: lines)
        quick = start(trigger("15:00"))
        publish(lake, "11:20")
        assert (await waiting[0])["status"] == "ready"
        assert not quick[0].done()

    asyncio.run(scenario())


def test_connections_never_share_results(lake, tmp_path, monkeypatch):
    other = Lake(tmp_path / "other", "other")
    monkeypatch.setenv(*next(iter(other.environment.items())))
    for one, time in ((lake, "11:20"), (other, "10:20")):
        one.create()
        publish(one, time)

    async def scenario():
        behind, ahead = start(trigger(iceberg_conn_id="other"), trigger())
        assert (await ahead)["status"] == "ready"
        await rounds(2)
        assert not behind.done()

    asyncio.run(scenario())


def test_a_hung_catalog_holds_up_only_its_own_waiters_and_recovers(lake, rest, monkeypatch):
    lake.create()
    publish(lake, "11:20")
    rest.answering.clear()

    async def scenario():
        hung = start(*(trigger(table=f"lake.t{n}", iceberg_conn_id="rest") for n in range(40)))
        await until(lambda: rest.requests)
        assert (await fire(trigger()))["status"] == "ready"
        assert not any(task.done() for task in hung)
        assert sum(thread.name == "watermark-read" for thread in threading.enumerate()) <= 2 * _lanes._THREADS
        for task in hung:
            task.cancel()
        await asyncio.wait(hung)

        monkeypatch.setattr(_lanes, "READ_TIMEOUT", 0.05)
        stuck = trigger(iceberg_conn_id="rest")
        lines, (waiting,) = logged(stuck), start(stuck)
        await until(lambda: lines)
        assert "no answer within" in lines[0]
        monkeypatch.setattr(_lanes, "READ_TIMEOUT", 60)
        rest.answering.set()
        assert (await waiting)["status"] == "ready"

    asyncio.run(scenario())


def test_rotated_credentials_are_picked_up_without_failing_anyone(lake, rest, monkeypatch):
    lake.create()

    async def scenario():
        one = trigger(iceberg_conn_id="rest")
        lines, (waiting,) = logged(one), start(one)
        await until(lambda: lines)
        rest.token = "second-s3cret"
        monkeypatch.setenv("AIRFLOW_CONN_REST", rest.connection)
        publish(lake, "11:20")
        assert (await waiting)["status"] == "ready"
        assert "s3cret" not in str([lines, one.serialize()])

    asyncio.run(scenario())


def test_faults_back_off_and_a_good_read_ends_that(lake, rest):
    async def scenario():
        rest.status = 503
        waiting = start(trigger(iceberg_conn_id="rest", poll_interval=0.05))
        await until(lambda: _poller._polls)
        (poll,) = _poller._polls.values()
        await until(lambda: poll.finished >= 4)
        assert poll._pause() == 0.4
        rest.status = None
        await until(lambda: poll.reading.status.state == "missing")
        assert poll._pause() == 0.05
        assert not waiting[0].done()

    asyncio.run(scenario())


def test_lasting_faults_are_events_not_exceptions(lake):
    lake.create(valid_from="2026-03-02")
    event = asyncio.run(fire(trigger()))
    assert (event["status"], event["error"]) == ("error", "ConfigurationError")
    event = asyncio.run(fire(trigger(iceberg_conn_id="nowhere")))
    assert "'nowhere'" in event["message"]


@pytest.fixture
def deferred(monkeypatch):
    """Makes a task's trigger, which begins at once."""
    monkeypatch.setenv("AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL", "0")
    monkeypatch.setattr(_base, "_SCHEDULER_LOOP", 0)

    def make(**arguments):
        one = trigger(**arguments)
        one.task_instance = SimpleNamespace(task_id="wait")
        return one

    return make


def test_a_deferred_task_rides_out_an_outage_of_airflows_connections(lake, deferred, monkeypatch):
    lake.create()
    publish(lake, "11:20")
    look_up = clients.look_up
    monkeypatch.setattr(clients, "look_up", lambda conn_id: look_up("nowhere"))

    async def scenario():
        one = deferred()
        lines, (waiting,) = logged(one), start(one)
        await until(lambda: lines)
        (poll,) = _poller._polls.values()
        await until(lambda: waiting.done() or poll.finished > _poller._ERRORS_TO_FAIL + 1)
        assert not waiting.done()
        assert sum("API server or secrets backend" in line for line in lines) == 1
        monkeypatch.setattr(clients, "look_up", look_up)
        assert (await waiting)["status"] == "ready"

    asyncio.run(scenario())


def test_a_deferred_task_still_fails_on_a_connection_that_is_missing_or_wrong(deferred, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_WRONG", '{"conn_type": "ftp"}')
    assert "has type 'ftp'" in asyncio.run(fire(deferred(iceberg_conn_id="wrong")))["message"]
    monkeypatch.setattr(_base, "_LOOK_UP_GRACE", 0.1)
    event = asyncio.run(fire(deferred(iceberg_conn_id="nowhere")))
    assert event["error"] == "ConfigurationError"
    assert "Connection 'nowhere' could not be read" in event["message"]


def test_the_quick_reads_that_confirm_an_error_do_not_lengthen_the_backoff(monkeypatch):
    monkeypatch.setattr(_poller, "_SOON", 0.01)

    async def scenario():
        with _poller.subscribe(IcebergTable(ORDERS, conn_id="nowhere"), 0, 60, asyncio.Event()) as member:
            await until(lambda: member.reading and member.reading.error)
            assert member.poll._pause() == 60

    asyncio.run(scenario())


def test_an_event_is_as_old_as_the_oldest_read_behind_it(lake, paimon):
    """Or the sensor would trust it, though the table that passed first may have been reset since."""
    lake.create()
    publish(lake, "11:20")
    paimon.commit("10:20")
    tables = [IcebergTable(ORDERS), PaimonTable(ORDERS)]

    async def scenario():
        both = MultiTableWatermarkTrigger(tables=tables, target_time=at("11:00"), poll_interval=3600)
        lines, (waiting,) = logged(both), start(both)
        await until(lambda: lines)
        first = _poller._polls[asyncio.get_running_loop(), tables[0]].reading.status
        paimon.commit("11:20")
        await fire(PaimonWatermarkTrigger(table=ORDERS, target_time=at("11:00"), poll_interval=0))
        assert parse_instant((await waiting)["fired_at"]) == to_millis(first.checked_at)

    asyncio.run(scenario())


def test_a_read_that_was_given_up_shares_its_reader_with_no_later_one(lake, monkeypatch):
    lake.create()
    monkeypatch.setattr(_lanes, "READ_TIMEOUT", 0.01)
    made, used, imported = [], [], threading.Event()
    make, read = Session.reader, SessionReader.read

    def slowly(session, ref, **options):
        imported.wait()
        made.append(make(session, ref, **options))
        return made[-1]

    monkeypatch.setattr(Session, "reader", slowly)
    monkeypatch.setattr(SessionReader, "read", lambda self: used.append(self) or read(self))

    async def scenario():
        with _poller.subscribe(IcebergTable(ORDERS), 0, 3600, asyncio.Event()) as member:
            await until(lambda: member.reading)
            monkeypatch.setattr(_lanes, "READ_TIMEOUT", 60)
            imported.set()
            await until(lambda: used)
            await member.poll._read()
        assert len(set(used)) == 2

    asyncio.run(scenario())


async def hung_lane(monkeypatch, over, most_left_behind, refusals):
    """A lane whose reads hang until ``over``, and whose next probe is due."""
    monkeypatch.setattr(_lanes, "READ_TIMEOUT", 0.01)
    monkeypatch.setattr(_lanes, "_MOST_LEFT_BEHIND", most_left_behind)
    lane = _lanes.Lane(IcebergTable(ORDERS))
    for refusal in refusals:
        with pytest.raises(UnavailableError, match=refusal):
            await lane.run(ORDERS, over.wait)
    monkeypatch.setattr(_lanes, "READ_TIMEOUT", 60)
    lane._probe_at = 0
    return lane


def test_reads_that_never_end_are_bounded_and_do_not_kill_the_connection(monkeypatch):
    over = threading.Event()

    async def scenario():
        lane = await hung_lane(monkeypatch, over, 2, ["no answer", "no answer", "2 earlier reads"])
        assert [await lane.run(ORDERS, lambda: "answered") for _ in range(2)] == ["answered"] * 2
        over.set()

    asyncio.run(scenario())


def test_a_refusal_also_shows_that_a_hung_connection_answers_again(monkeypatch):
    """Or a broken table could use up every probe, and its error would never be seen three times in a row."""
    over = threading.Event()

    async def scenario():
        lane = await hung_lane(monkeypatch, over, 1, ["no answer"])
        with pytest.raises(ConfigurationError):
            await lane.run(ORDERS, lambda: parse_instant("never"))
        assert await lane.run(ORDERS, lambda: "answered") == "answered"
        over.set()

    asyncio.run(scenario())


def test_freezing_the_collector_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("AIRFLOW__WATERMARK__FREEZE_GC", "False")
    newest = []
    _poller.shorten_collections.__wrapped__()
    assert any(one is newest for one in gc.get_objects())
