import pytest

from airflow_watermark.exceptions import ConfigurationError
from tests.support.iceberg import ORDERS, publish, roll_back, stored
from tests.support.lake import at, clock

CDC = "lake.cdc"


@pytest.fixture(autouse=True)
def tables(lake):
    lake.create(CDC)
    lake.create(mode="propagated", event_time_column=None)


def test_the_base_table_gets_the_watermark_that_the_merge_read(lake, hook):
    publish(lake, "11:20", name=CDC)
    head = lake.append("11:30", name=CDC)
    captured = hook.capture_watermarks([CDC])
    publish(lake, "12:20", name=CDC)
    merged = lake.append("11:30")

    result = hook.propagate_watermark(ORDERS, captured)

    assert captured == [{"table": CDC, "watermark": "2026-03-01T11:00:00Z", "snapshot_id": head}]
    assert (result.watermark.time, result.watermark.snapshot_id) == (at("11:00"), merged)
    assert hook.get_watermark(ORDERS) == result.watermark


def test_the_lowest_input_decides_and_one_without_a_watermark_holds(lake, hook):
    lake.create("lake.other")
    publish(lake, "11:20", name=CDC)
    lake.append("11:30")
    result = hook.propagate_watermark(ORDERS, hook.capture_watermarks([CDC, "lake.other"]))
    assert (result.watermark, result.reason) == (None, "its input lake.other had no watermark")

    publish(lake, "09:20", name="lake.other")
    result = hook.propagate_watermark(ORDERS, hook.capture_watermarks([CDC, "lake.other"]))
    assert result.watermark.time == at("09:00")
    assert "lake.other" in result.reason


def inputs(time):
    return {"table": CDC, "watermark": at(time).isoformat()}


def test_it_is_floored_capped_and_never_lowered(lake, hook):
    lake.append("10:00")
    with clock("11:30"):
        assert hook.propagate_watermark(ORDERS, inputs("15:45")).watermark.time == at("11:00")
    assert not hook.propagate_watermark(ORDERS, inputs("10:00")).advanced
    assert stored(lake) == at("11:00")


def test_a_paused_or_rolled_back_base_table_holds(lake, hook):
    early = lake.append("09:00")
    lake.append("10:00")
    hook.propagate_watermark(ORDERS, inputs("10:00"))
    lake.set(paused="true")
    assert hook.propagate_watermark(ORDERS, inputs("11:00")).state == "paused"
    lake.set(paused="false")
    roll_back(lake, early)
    assert hook.propagate_watermark(ORDERS, inputs("11:00")).state == "rolled back"
    assert stored(lake) == at("10:00")


def test_a_computed_table_is_not_taken_over(lake, hook):
    lake.append("10:00", name=CDC)
    with pytest.raises(ConfigurationError, match=r"lake\.cdc.*watermark\.mode"):
        hook.propagate_watermark(CDC, inputs("10:00"))


@pytest.mark.parametrize("bad", [None, [], "lake.cdc", [{"table": CDC}], [inputs("10:00"), None]])
def test_inputs_must_be_captured_watermarks(lake, hook, bad):
    lake.append("10:00")
    with pytest.raises(ConfigurationError, match="CaptureWatermarksOperator"):
        hook.propagate_watermark(ORDERS, bad)
