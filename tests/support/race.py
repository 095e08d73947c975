"""Forces every order in which two operations' calls to a catalog can fall, in any kind of catalog."""

import threading
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial
from itertools import pairwise
from queue import Queue
from unittest.mock import patch

from botocore.client import BaseClient
from hive_metastore.ThriftHiveMetastore import Client
from requests import Session
from sqlalchemy import Connection

from airflow_watermark.policies.estimates import Policy
from airflow_watermark.publish import changes
from airflow_watermark.publish.by_hand import begin_backfill
from airflow_watermark.store.ledger.homes import SqlHome
from tests.support import engine
from tests.support.lake import SCHEMA, at, rows

READ, WRITE = "read", "write"


class Killed(BaseException):
    pass


class Racer(threading.Thread):
    """Runs an action, which makes one call to the catalog for each `step()`."""

    def __init__(self, action):
        super().__init__(daemon=True)
        self._action, self._go, self._paused, self._killed = action, Queue(), Queue(), False
        #: The kind of its next call. None once it has ended.
        self.next = self.result = self.error = None
        self.holds_lock, self.writes = False, 0
        self.start()
        self._paused.get(timeout=60)

    def run(self):
        try:
            self.result = self._action()
        except BaseException as error:
            self.error = error
        self.next = None
        self._paused.put(None)

    def before_call(self, kind):
        if not self._killed:
            self.next = kind
            self._paused.put(None)
            self._go.get()
        if self._killed:
            raise Killed

    def step(self):
        self.writes += self.next == WRITE
        self._go.put(None)
        self._paused.get(timeout=60)

    def finish(self):
        while self.next:
            self.step()
        if self.error:
            raise self.error
        return self.result

    def kill(self):
        """No further call reaches the catalog, not even one that cleans up."""
        self._killed = True
        if self.next:
            self.step()


def _sql(racer, connection, statement, *_, **__):
    text = str(statement)
    return "iceberg_tables" in text and (WRITE if text.startswith("UPDATE") else READ)


def _hive(name, racer, *_, **__):
    """All that is done under the table's lock is one call."""
    if name == "unlock":
        racer.holds_lock = False
    elif not racer.holds_lock:
        racer.holds_lock = name == "lock"
        return WRITE if name == "lock" else READ
    return None


def _rest(racer, session, method, url, **_):
    return "/tables/" in url and (READ if method == "GET" else WRITE)


def _glue(racer, client, name, _):
    return {"GetTable": READ, "UpdateTable": WRITE}.get(name)


_CALLS = [
    (Connection, "execute", _sql),
    (Connection, "scalar", _sql),
    (Session, "request", _rest),
    (BaseClient, "_make_api_call", _glue),
    *((Client, name, partial(_hive, name)) for name in ("get_table", "lock", "unlock")),
    (SqlHome, "commit", lambda *_: WRITE),
]


@contextmanager
def stepping():
    """Within it, a `Racer` pauses before each call."""

    def gated(call, kind_of):
        def pausing(*args, **kwargs):
            racer = threading.current_thread()
            if isinstance(racer, Racer) and (kind := kind_of(racer, *args, **kwargs)):
                racer.before_call(kind)
            return call(*args, **kwargs)

        return pausing

    with ExitStack() as stack:
        stack.enter_context(patch.object(changes.random, "uniform", lambda low, high: 0))
        for owner, name, kind_of in _CALLS:
            stack.enter_context(patch.object(owner, name, gated(getattr(owner, name), kind_of)))
        yield


def every_order(start, observe, writes, switches):
    """Yields the two results, and what `observe` saw after each write, for each order of calls.

    `start` gives the two actions. Two reads commute, so only one of their orders is tried. An action that has
    made the `writes` of one attempt is not overtaken again, nor is either after so many `switches`.
    """
    pending = [[]]
    while pending:
        forced, taken, seen, last = pending.pop(), [], [], (None, None)
        with stepping():
            a, b = racers = [Racer(action) for action in start()]
            while a.next or b.next:
                if not (a.next and b.next):
                    mover = a if a.next else b
                elif b.writes >= writes or (last == (b, READ) and a.next == READ):
                    mover = b
                elif a.writes >= writes:
                    mover = a
                else:
                    same = int(last[0] is b)
                    if len(taken) >= len(forced) and sum(x != y for x, y in pairwise(taken)) < switches:
                        pending.append([*taken, 1 - same])
                    taken.append(forced[len(taken)] if len(taken) < len(forced) else same)
                    mover = racers[taken[-1]]
                last = mover, mover.next
                mover.step()
                seen += [observe()] if last[1] == WRITE else []
        yield a.finish(), b.finish(), seen


class _Fixed(Policy):
    def __init__(self, time):
        self._millis = int(at(time).timestamp() * 1000)

    def estimate(self, window):
        return self._millis


class Race:
    """One table in a pyiceberg catalog, and the races that `RACES` names."""

    def __init__(self, catalog, name, ledger=None, **properties):
        self.catalog, self.name, self.ledger = catalog, name, ledger
        self._writes = 2 if type(catalog).__name__ == "RestCatalog" else 1
        # Small metadata keeps the many commits cheap.
        properties["write.metadata.previous-versions-max"] = "1"
        table = catalog.create_table(name, SCHEMA, properties=properties)
        self.append(table)
        settings = {"event-time-column": "ts", "window-commits": 1, "policy": "custom"}
        self.call(engine.configure, settings | ({"store": "ledger"} if ledger else {}))

    def append(self, table):
        table.append(rows("12:20"))

    def call(self, action, *args, **kwargs):
        return action(self.catalog, self.name, *args, ledger=self.ledger, **kwargs)

    def publish(self, time):
        return self.call(engine.publish, policy=_Fixed(time))

    def properties(self):
        table = self.catalog.load_table(self.name)
        return (
            self.ledger.home(str(table.metadata.table_uuid)).properties if self.ledger else table.properties
        )

    def orders(self, first, second, prepare=lambda: None, switches=2):
        """Each from a watermark of 09:00. What was seen begins with that state."""

        def start():
            prepare()
            self.call(engine.reset, at("09:00"))
            before[:] = [self.properties()]
            return first, second

        before, count = [], 0
        for *results, seen in every_order(start, self.properties, self._writes, switches):
            yield *results, before + seen
            assert set(self.catalog.load_table(self.name).refs()) == {"main"}
            count += 1
        assert count >= 2

    def two_publishers(self, switches=99):
        publishers = partial(self.publish, "10:20"), partial(self.publish, "11:20")
        for _, higher, seen in self.orders(*publishers, switches=switches):
            values = [_watermark(properties) for properties in seen]
            assert (values, values[-1], higher.advanced) == (sorted(values), "11:00", True), values

    def publisher_and_reset(self):
        reset = partial(self.call, engine.reset, at("08:00"))
        for published, was_reset, seen in self.orders(partial(self.publish, "11:20"), reset):
            # Whichever came second knew of the first.
            outcome = published.previous.time, was_reset.previous.time, _watermark(seen[-1])
            assert outcome in ((at("09:00"), at("11:00"), "08:00"), (at("08:00"), at("09:00"), "11:00"))

    def publisher_and_pause(self):
        pause, resume = (partial(self.call, engine.configure, {"paused": value}) for value in (True, False))
        for *_, seen in self.orders(partial(self.publish, "11:20"), pause, resume):
            assert _is_paused(seen[-1])
            assert all(_watermark(x) == _watermark(y) for x, y in pairwise(seen) if _is_paused(x))

    def two_backfills(self):
        table = engine.table_of(self.catalog, self.name, self.ledger)

        def begin(hour):
            return begin_backfill(table, at(hour), at(hour) + timedelta(hours=1))

        def forget():
            store = self.ledger.home(table.load().identity) if self.ledger else table.load().own_store()
            store.commit(changes.Change(drop_properties=["watermark.state.backfills"]), "forget")

        for first, second, _ in self.orders(partial(begin, "03:00"), partial(begin, "06:00"), forget):
            assert sorted([len(first.open), len(second.open)]) == [1, 2]
            assert len(self.call(engine.reader).read().backfills) == 2

    def publisher_and_writer(self):
        """The writer's commit falls before each of the publisher's calls in turn, and neither is lost."""
        for steps in range(3 * self._writes + 1):
            self.call(engine.reset, at("09:00"))
            with stepping():
                publisher = Racer(partial(self.publish, "11:20"))
                for _ in range(steps):
                    publisher.next and publisher.step()
                self.append(self.catalog.load_table(self.name))
                assert publisher.finish().advanced
            table = self.catalog.load_table(self.name)
            assert (len(table.snapshots()), set(table.refs())) == (steps + 2, {"main"})
            assert _watermark(self.properties()) == "11:00"


RACES = [
    "two_publishers",
    "publisher_and_reset",
    "publisher_and_pause",
    "two_backfills",
    "publisher_and_writer",
]


def _watermark(properties):
    return properties["watermark.finalized-through"][11:16]


def _is_paused(properties):
    return properties.get("watermark.paused", "").lower() == "true"
