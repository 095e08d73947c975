import pytest

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.status.readiness import WaitTarget, why_not_ready
from tests.support import engine
from tests.support.iceberg import ORDERS, compact, publish, replace_table, roll_back
from tests.support.lake import at, clock

VALID_THROUGH = "kafka.connect.valid-through-ts"


def millis(time):
    return str(int(at(time).timestamp() * 1000))


def test_kafka_connect_gives_the_highest_value_in_retained_history(lake, hook):
    lake.create(read_from="Kafka Connect")
    first = lake.append("09:00")
    assert hook.get_watermark(ORDERS) is None
    best = lake.append("10:00", summary={VALID_THROUGH: "2026-03-01T10:05Z"})
    lake.append("10:00", summary={VALID_THROUGH: "2026-03-01T09:40Z"})
    lake.append("10:00")

    watermark = hook.get_watermark(ORDERS)

    assert (watermark.time, watermark.snapshot_id) == (at("10:05"), best)
    roll_back(lake, first)
    assert hook.get_watermark(ORDERS) is None


@pytest.mark.parametrize(
    ("read_from", "properties", "summary"),
    [
        ("kafka-connect", {}, {"kafka.connect.vtts": millis("10:05")}),
        ("netflix", {"flink.watermark.eu": millis("10:05"), "flink.watermark.us": millis("11:00")}, {}),
        ("gobblin", {"completionWatermark": millis("10:05")}, {}),
        ("amoro", {"watermark.table": millis("10:05"), "watermark.base": "-1"}, {}),
        ("property:my:key:us", {"my:key": millis("10:05") + "000"}, {}),
        ("property:watermark.flink.*:ms", {"watermark.flink.eu": millis("10:05")}, {}),
        ("summary:done:iso", {}, {"done": "2026-03-01T12:05:00+02:00"}),
    ],
)
def test_each_system_by_keyword(lake, hook, read_from, properties, summary):
    lake.create(properties=properties)
    lake.append("10:00", summary=summary)
    assert hook.get_watermark(ORDERS, read_from=read_from).time == at("10:05")


@pytest.mark.parametrize(
    ("read_from", "properties"),
    [
        ("gobblin", {"completionWatermark": "-1"}),
        ("property:done:iso", {"done": "-1"}),
        ("gobblin", {}),
        ("netflix", {"flink.watermark.eu": millis("10:05"), "flink.watermark.us": str(-(2**63))}),
    ],
)
def test_an_unset_value_is_no_watermark(lake, hook, read_from, properties):
    lake.create(read_from=read_from, properties=properties)
    lake.append("10:00")
    assert hook.get_watermark(ORDERS) is None


def test_a_pattern_of_summary_keys_is_refused_as_the_fastest_would_decide(lake, hook):
    lake.create()
    lake.append("10:00", summary={"done.eu": millis("09:00"), "done.us": millis("11:00")})
    with pytest.raises(ConfigurationError, match=r"done\.\*.*one key"):
        hook.get_watermark(ORDERS, read_from="summary:done.*:ms")


def test_microseconds_declared_as_milliseconds_name_the_unit(lake, hook):
    lake.create(read_from="gobblin", properties={"completionWatermark": millis("10:05") + "000"})
    lake.append("10:00")
    with pytest.raises(ConfigurationError, match=r"lake\.orders: completionWatermark .* unit ms"):
        hook.get_watermark(ORDERS)


def test_a_malformed_value_and_an_unknown_system_are_errors(lake, hook):
    lake.create(properties={"completionWatermark": "soon"})
    lake.append("10:00")
    with pytest.raises(MalformedStateError, match="'soon'"):
        hook.get_watermark(ORDERS, read_from="gobblin")
    with pytest.raises(ConfigurationError, match=r"lake\.orders.*'goblin'.*gobblin"):
        hook.get_watermark(ORDERS, read_from="goblin")


def test_a_stalled_value_is_held_and_says_whether_commits_still_come(lake):
    lake.create(read_from="kafka-connect")
    lake.append("10:00", committed="10:06", summary={VALID_THROUGH: "2026-03-01T10:05Z"})
    reader = engine.reader(lake.catalog, ORDERS)

    def read(time):
        with clock(time):
            status = reader.read()
        assert status.watermark.time == at("10:05")
        return status

    assert read("11:30").state == "advancing"
    silent = read("11:40")
    assert silent.state == "held"
    assert "nothing has been committed since" in silent.reason
    lake.append("11:40", committed="11:45")
    partial = read("11:50")
    assert partial.state == "held"
    assert "over 1 h 30 min behind the table's commits" in partial.reason
    lake.set(granularity="1d")
    assert read("11:50").state == "advancing"


def test_a_partition_that_straddles_valid_from_fails_and_no_boundary_is_waited_for(lake, hook):
    properties = {"completionWatermark": millis("11:10")}
    lake.create(read_from="gobblin", valid_from="2026-03-01T10:30Z", properties=properties)
    lake.append("11:00")
    statuses = [hook.get_status(ORDERS)]

    with pytest.raises(ConfigurationError, match="valid-from"):
        why_not_ready(statuses, WaitTarget(int(millis("11:00"))))
    assert why_not_ready(statuses, WaitTarget(int(millis("11:05")))) is None
    assert "boundaries" not in why_not_ready(statuses, WaitTarget(int(millis("11:15"))))


def test_pausing_holds_dags_while_a_rollback_is_repaired(lake, hook):
    lake.create(read_from="gobblin", properties={"completionWatermark": millis("10:00")}, paused="true")
    lake.append("10:00")

    status = hook.get_status(ORDERS)

    assert (status.state, status.watermark) == ("paused", None)
    lake.set(paused="false")
    assert hook.get_watermark(ORDERS).time == at("10:00")


def test_no_publisher_writes_under_read_from(lake, hook):
    lake.create(read_from="gobblin")
    assert not publish(lake, "10:20").advanced
    inputs = {"table": "lake.cdc", "watermark": "2026-03-01T10:00Z"}
    with pytest.raises(ConfigurationError, match=r"watermark\.read-from"):
        hook.propagate_watermark(ORDERS, inputs)
    with pytest.raises(ConfigurationError, match=r"watermark\.read-from"):
        hook.reset_watermark(ORDERS, None)
    assert "watermark.finalized-through" not in lake.load().properties


@pytest.mark.parametrize("read_from", ["summary:done:ms", "property:done:ms"])
def test_a_writer_whose_clock_is_ahead_releases_nothing_until_the_reader_catches_up(lake, read_from):
    done = {"done": millis("2026-03-03T10:00")}
    with clock("09:00"):
        lake.create(read_from=read_from, properties=done)
    lake.append("10:00", committed="2026-03-03T10:01", summary=done)
    reader = engine.reader(lake.catalog, ORDERS)

    def read(time):
        with clock(time):
            return reader.read()

    assert (read("10:00").watermark, read("2026-03-03T09:54").state) == (None, "held")
    assert "ahead of this machine's clock" in read("10:00").reason
    assert read("2026-03-03T09:55:01").watermark.time == at("2026-03-03T10:00")
    assert read("10:00").watermark is None


@pytest.mark.parametrize("value", ["0", "-5000", millis("10:00")[:-3]])
@pytest.mark.parametrize("read_from", ["summary:done:ms", "property:done:ms"])
def test_a_time_before_1971_is_a_placeholder(lake, hook, read_from, value):
    lake.create(read_from=read_from, properties={"done": value})
    lake.append("10:00", summary={"done": value})
    status = hook.get_status(ORDERS)
    assert status.watermark is None
    assert "placeholder" in status.reason


def test_the_latest_snapshot_is_the_head_and_not_the_one_with_the_value(lake, hook):
    lake.create(read_from="kafka-connect")
    carrier = lake.append("10:00", summary={VALID_THROUGH: "2026-03-01T10:05Z"})
    head = lake.append("09:00")
    status = hook.get_status(ORDERS)
    assert (status.watermark.snapshot_id, status.latest_snapshot_id) == (carrier, head)


def connector(lake, name, time=None):
    summary = {f"kafka.connect.offsets.control-iceberg.connect-{name}": "{}"}
    return lake.append("09:00", summary=summary | ({VALID_THROUGH: f"2026-03-01T{time}Z"} if time else {}))


def test_of_several_connectors_the_slowest_decides(lake, hook):
    lake.create(read_from="kafka-connect")
    connector(lake, "eu", "12:05")
    connector(lake, "us")
    status = hook.get_status(ORDERS)
    assert status.watermark is None and "control-iceberg.connect-us" in status.reason

    connector(lake, "us", "09:05")
    newest = connector(lake, "eu", "13:05")
    watermark = hook.get_watermark(ORDERS)
    assert (watermark.time, watermark.snapshot_id) == (at("09:05"), newest)

    lake.set(retired_sources="control-iceberg.connect-us")
    assert hook.get_watermark(ORDERS).time == at("13:05")
    lake.set(expected_sources="control-iceberg.connect-asia")
    assert hook.get_watermark(ORDERS) is None


@pytest.mark.parametrize(
    "loss", [roll_back, lambda lake, _: replace_table(lake)], ids=["rollback", "replace"]
)
@pytest.mark.parametrize("read_from", ["summary:done:ms", "property:done:ms"])
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_rollback_holds_until_it_is_accepted(lake, hook, loss, read_from, is_stored):
    def write(time):
        lake.set(properties={"done": millis(time)})
        return lake.append(time, summary={"done": millis(time)})

    def status():
        return hook.get_status(ORDERS, read_from=None if is_stored else read_from)

    lake.create(event_time_column=None, read_from=read_from if is_stored else None)
    for _ in range(2):
        first = write("09:00")
        write("10:00")
        loss(lake, first)
        write("11:00")
        assert (status().state, status().watermark) == ("rolled back", None)
        hook.reset_watermark(ORDERS, None)
        assert status().watermark.time == at("11:00")


def test_expiry_and_the_rollback_of_a_compaction_hold_nothing(lake, hook):
    lake.create(read_from="gobblin", properties={"completionWatermark": millis("10:00")})
    tagged = lake.append("09:00")
    lake.load().manage_snapshots().create_tag(tagged, "audit").commit()
    for _ in range(3):
        last = lake.append("10:00")
    lake.expire()
    compact(lake)
    roll_back(lake, last)
    assert hook.get_watermark(ORDERS).time == at("10:00")
