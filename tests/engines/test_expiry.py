"""Java's own snapshot expiry loses no live file from a table that we wrote to. Before 1.10 it easily can."""

import json
from pathlib import Path

import pytest

from airflow_watermark.cli.main import main
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.times import DAY, to_millis
from airflow_watermark.runtime.offboarding import clear_table
from tests.engines.jvm import JavaError, Jvm, jdbc_catalog
from tests.support import engine
from tests.support.iceberg import ORDERS, roll_back
from tests.support.lake import at, clock
from tests.support.race import Racer, stepping
from tests.support.rest_stand_ins import Refusal, StandIn

#: As the last release named one. Java lists this one before main.
OLD_FENCE = "watermark-fence-" + "0" * 31 + "1"
OLD_BOUNDARY = "watermark-20260301T0900Z"


@pytest.fixture(scope="module", params=["old", "new"])
def java(request, tmp_path_factory):
    with Jvm(f"expiry-{request.param}", tmp_path_factory.mktemp("expiry")) as jvm:
        jvm.is_old = request.param == "old"
        yield jvm


class Orders:
    """Its manifests merge, as any table's do after a hundred commits. It starts with four."""

    def __init__(self, java, lake, conn_id):
        self.java, self.lake, self.conn_id, self.hook = java, lake, conn_id, IcebergWatermarkHook(conn_id)
        lake.catalog.properties["warehouse"] = lake.options["warehouse"].removeprefix("file://")
        lake.create(properties={"commit.manifest.min-count-to-merge": "10"})
        java.call("open", lake.conn_id, jdbc_catalog(lake)["uri"], lake.options["warehouse"])
        self.written = 0
        self.append(4)

    def append(self, count, time="10:20"):
        self.java.call("append", *[to_millis(at(time)) * 1000] * count)
        self.written += count

    def publish(self):
        return self.hook.publish_watermark(ORDERS)

    def command(self, *words):
        return main([*words, "--conn-id", self.conn_id])

    def refs(self):
        return set(self.lake.load().refs()) - {"main"}

    def lost_by_expiry(self, *kept):
        for count in kept:
            self.java.call("expire", count)
        files = self.java.call("files")
        assert len(files) == self.written
        return sum(not Path(path).exists() for [path] in files)

    def leave_behind(self, tag=OLD_FENCE):
        """As the last release left a table, after an expiry that has passed the tag's snapshot."""
        self.publish()
        self.java.call("tag", tag, 2 * DAY)
        self.append(21)
        assert self.lost_by_expiry(18) == 0

    def publish_until_fenced(self):
        """Returns the publisher, to be used within `stepping`."""
        publisher = Racer(lambda: engine.publish(self.hook.get_conn(), ORDERS))
        while not self.refs():
            publisher.step()
        return publisher


@pytest.fixture(params=["sql", "rest"])
def orders(request, java, lake, stand_in):
    class JavaHandlers(StandIn):
        def answer(self, path, body):
            if not path.endswith("/tables/orders"):
                return super().answer(path, body)
            try:
                return json.loads(java.call("rest", body.decode())[0][0])
            except JavaError as error:
                raise Refusal(409 if "CommitFailed" in str(error) else 400, str(error)) from None

    stand_in(JavaHandlers)
    return Orders(java, lake, "stand_in" if request.param == "rest" else lake.conn_id)


on_sql, on_rest = (pytest.mark.parametrize("orders", [kind], indirect=True) for kind in ("sql", "rest"))


@on_sql
@pytest.mark.parametrize("end", [("tag", OLD_FENCE, 1), ("untag", OLD_FENCE)], ids=["aged", "dropped"])
def test_the_old_java_does_lose_files_to_a_tag_that_ages_or_is_dropped_by_hand(orders, java, end):
    orders.leave_behind()
    java.call(*end)
    assert (orders.lost_by_expiry(3) > 0) == java.is_old


def test_a_publish_leaves_no_ref(orders):
    assert orders.publish().advanced
    assert not orders.refs()
    orders.append(21)
    assert orders.lost_by_expiry(18, 3) == 0
    assert orders.hook.get_watermark(ORDERS).time == at("10:00")


def advance(orders):
    orders.append(1, "11:20")
    assert orders.publish().advanced


def paused(orders):
    orders.lake.set(paused="true")
    assert orders.publish().state == "paused"


def misconfigured(orders):
    orders.lake.set(granularity="fortnightly")
    assert orders.command("publish", ORDERS) == 2


def no_longer_set_up(orders):
    orders.lake.load().transaction().remove_properties("watermark.event-time-column").commit_transaction()
    assert orders.command("publish", "--namespace", "lake") == 0


def moved(orders):
    assert orders.command("move", ORDERS, "--to", "ledger") == 0


def removed(orders):
    assert clear_table(engine.table_of(orders.hook.get_conn(), ORDERS)) == [OLD_FENCE]


@pytest.mark.parametrize(
    "step", [advance, Orders.publish, paused, misconfigured, no_longer_set_up, moved, removed]
)
def test_the_last_releases_fence_goes_safely(orders, step):
    orders.leave_behind()
    step(orders)
    assert not orders.refs()
    assert orders.lost_by_expiry(3, 1) == 0


def test_so_does_a_snapshot_that_it_moved_on_from_since_the_last_expiry(orders, java):
    orders.leave_behind()
    java.call("tag", OLD_FENCE.replace("0", "2"), 2 * DAY)
    java.call("untag", OLD_FENCE)
    orders.publish()
    assert (orders.refs(), orders.lost_by_expiry(3)) == (set(), 0)


@on_rest
def test_a_killed_publishers_fence_never_ages_out_and_goes_safely(orders, lake):
    lake.set(properties={"history.expire.max-ref-age-ms": "1"})
    with stepping():
        orders.publish_until_fenced().kill()
    orders.append(21)
    assert (orders.lost_by_expiry(18, 10), len(orders.refs())) == (0, 1)
    assert orders.publish().advanced
    assert (orders.refs(), orders.lost_by_expiry(3)) == (set(), 0)


@on_rest
def test_java_never_takes_a_fence_that_goes_during_an_expiry_for_the_lineage(orders, java):
    with stepping():
        orders.publish_until_fenced().kill()
    orders.append(21)
    java.call("tag", *orders.refs(), 1)  # To Java's clean-up, the same as a removal between its two loads.
    assert (orders.lost_by_expiry(3), orders.refs()) == (0, set())


@on_rest
@pytest.mark.parametrize("steps", [0, 1], ids=["before its read", "before its commit"])
def test_an_expiry_that_passes_the_fence_during_a_publish(orders, steps):
    with stepping():
        publisher = orders.publish_until_fenced()
        for _ in range(steps):
            publisher.step()
        orders.append(21)
        assert orders.lost_by_expiry(18) == 0
        assert publisher.finish().advanced
    assert (orders.refs(), orders.lost_by_expiry(3)) == (set(), 0)


@pytest.mark.parametrize("written_by", ["this release", "the last release"])
def test_a_boundarys_tag_outlasts_any_expiry_and_a_publisher_removes_it(orders, lake, written_by):
    lake.set(properties={"history.expire.max-ref-age-ms": "1"})
    if written_by == "this release":
        lake.set(tag_retention="2d")
    else:
        orders.java.call("tag", OLD_BOUNDARY, 2 * DAY)
    orders.publish()
    [(tag, ref)] = [(name, ref) for name, ref in lake.load().refs().items() if name != "main"]
    assert ref.max_ref_age_ms > 1000 * 365 * DAY
    orders.append(21)
    assert (orders.lost_by_expiry(18), orders.refs()) == (0, {tag})

    with clock("2100-01-01"):
        orders.publish()
    assert (orders.refs(), orders.lost_by_expiry(3)) == (set(), 0)


def test_a_reset_removes_a_boundarys_tag_safely(orders):
    orders.leave_behind(OLD_BOUNDARY)
    orders.hook.reset_watermark(ORDERS, at("08:00"))
    assert (orders.refs(), orders.lost_by_expiry(3)) == (set(), 0)


@on_sql
@pytest.mark.parametrize("is_rolled_back", [True, False])
def test_javas_expiry_neither_hides_a_rollback_nor_looks_like_one(orders, lake, is_rolled_back):
    first = lake.load().snapshots()[0].snapshot_id
    orders.publish()
    if is_rolled_back:
        roll_back(lake, first)
    for _ in range(2):
        orders.append(11)
        orders.java.call("expire", 1)
    assert (orders.publish().state == "rolled back") == is_rolled_back
