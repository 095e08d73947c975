"""A move that is interrupted, or that a publisher gets into."""

import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.publish import move as moving
from airflow_watermark.publish.by_hand import begin_backfill
from airflow_watermark.publish.configure import configure
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.table_state import load_table_state
from tests.support import engine
from tests.support.iceberg import ORDERS
from tests.support.lake import at


class Orders:
    def __init__(self, lake, ledger):
        self.lake, self.ledger = lake, ledger

    def publish(self, time, **settings):
        self.lake.append(time)
        return engine.publish(self.lake.catalog, ORDERS, ledger=self.ledger, settings=settings)

    @property
    def table(self):
        return engine.table_of(self.lake.catalog, ORDERS, self.ledger)

    def move(self, to):
        return moving.move(self.table, to)

    def status(self):
        return engine.reader(self.lake.catalog, ORDERS, ledger=self.ledger).read()

    def watermark(self):
        return self.status().watermark.time


def home_of(orders):
    return load_table_state(orders.table).home.kind


@pytest.fixture
def orders(lake, tmp_path):
    lake.create()
    return Orders(lake, open_ledger(tmp_path / "ledger.db"))


def before_step(monkeypatch, number, action):
    commit, steps = moving._commit, iter(range(99))

    def stepped(*args):
        if next(steps) == number:
            action()
        return commit(*args)

    monkeypatch.setattr(moving, "_commit", stepped)


@pytest.mark.parametrize(("to", "step"), [("ledger", 1), ("ledger", 2), ("table", 0), ("table", 1)])
def test_sensors_keep_the_watermark_through_an_interrupted_move(orders, monkeypatch, to, step):
    def interrupt():
        raise KeyboardInterrupt

    orders.publish("10:10", store="table" if to == "ledger" else "ledger")
    before_step(monkeypatch, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        orders.move(to)
    assert orders.watermark() == at("10:00")
    orders.move(to)
    result = orders.publish("11:10")
    assert (home_of(orders), result.previous.time, orders.watermark()) == (to, at("10:00"), at("11:00"))


@pytest.mark.parametrize(("to", "step"), [("ledger", 0), ("ledger", 1), ("ledger", 2), ("table", 0)])
def test_an_advance_during_a_move_is_kept(orders, monkeypatch, to, step):
    orders.publish("10:10", store="table" if to == "ledger" else "ledger")
    before_step(monkeypatch, step, lambda: orders.publish("11:10"))
    orders.move(to)
    assert orders.watermark() == at("11:00")
    orders.publish("09:10")
    assert home_of(orders) == to


@pytest.mark.parametrize("step", [0, 1])
def test_a_backfill_that_begins_during_a_move_stays_open(orders, monkeypatch, step):
    def begin():
        # As one does that loaded the table before the ledger had its copy.
        begin_backfill(engine.table_of(orders.lake.catalog, ORDERS, None), at("08:00"), at("09:00"))

    orders.publish("10:10")
    before_step(monkeypatch, step, begin)
    orders.move("ledger")
    assert len(orders.status().backfills) == 1


@pytest.mark.parametrize("to", ["ledger", "table"])
def test_the_open_backfills_of_two_homes_are_all_kept(orders, to):
    orders.publish("10:10", store="ledger")
    begin_backfill(orders.table, at("06:00"), at("07:00"))
    begin_backfill(engine.table_of(orders.lake.catalog, ORDERS, None), at("08:00"), at("09:00"))
    orders.move(to)
    assert (orders.watermark(), len(orders.status().backfills)) == (at("10:00"), 2)


def test_a_pause_in_the_table_outlasts_a_move(orders):
    orders.publish("10:10", store="ledger")
    configure(orders.table, {"paused": False})
    orders.lake.set(paused="true")
    orders.move("table")
    assert orders.publish("11:10").state == "paused"


def test_a_publisher_that_still_asks_for_the_ledger_is_told_to_stop(orders):
    orders.publish("10:10", store="ledger")
    orders.move("table")
    with pytest.raises(ConfigurationError, match=r"stop passing this setting"):
        orders.publish("11:10", store="ledger")


def test_malformed_state_in_a_second_home_does_not_stop_the_move_that_mends_it(orders):
    orders.publish("10:10", store="ledger")
    orders.lake.set(finalized_through="soon")
    orders.move("ledger")
    assert orders.watermark() == at("10:00")


def test_a_table_that_only_names_the_ledger_can_be_moved(orders):
    orders.lake.set(store="ledger")
    assert orders.move("table").changed
    orders.publish("10:10")
    assert home_of(orders) == "table"
