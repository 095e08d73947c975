import pytest
from pyiceberg.table import Table

from airflow_watermark.commits.columns import find_columns
from airflow_watermark.formats.iceberg.log import IcebergLog
from airflow_watermark.store.settings import Settings
from tests.support.iceberg import ORDERS, publish, replace_table, roll_back
from tests.support.lake import SCHEMA, at, rows


@pytest.fixture(params=["1", "2"], ids=["v1", "v2"])
def early(request, lake):
    """A table published at 11:00, and a snapshot from before that."""
    lake.create(properties={"format-version": request.param})
    lake.append("08:20")
    snapshot_id = lake.append("09:20")
    lake.append("10:20")
    publish(lake, "11:20")
    return snapshot_id


def assert_not_ready(hook):
    status = hook.get_status(ORDERS)
    assert (status.watermark, status.state) == (None, "rolled back")
    assert "rolled back or replaced" in status.reason


@pytest.mark.parametrize(
    "lose_rows", [roll_back, lambda lake, _: replace_table(lake)], ids=["rollback", "replace"]
)
def test_lost_rows_hold_however_far_the_writer_gets_until_a_reset(lake, hook, early, lose_rows):
    lose_rows(lake, early)
    assert_not_ready(hook)

    for time in ("12:20", "13:20"):
        result = publish(lake, time)
        assert (result.advanced, result.watermark, result.state) == (False, None, "rolled back")
        assert_not_ready(hook)

    # Not even once expiry has taken away every trace of it.
    lake.append("14:20")
    lake.expire()
    assert not publish(lake, "15:20").advanced
    assert_not_ready(hook)

    hook.reset_watermark(ORDERS, "2026-03-01T09:00Z")
    assert hook.get_watermark(ORDERS).time == at("09:00")
    assert publish(lake).watermark.time == at("15:00")


def test_a_rollback_that_no_publisher_saw_is_still_proved_after_expiry(lake, hook):
    lake.create()
    early = lake.append("09:20")
    publish(lake, "11:20")
    roll_back(lake, early)
    lake.append("12:20")
    lake.expire()
    assert_not_ready(hook)


def test_a_noted_rollback_does_not_heal_because_the_row_totals_agree(lake, hook):
    lake.create()
    early = lake.append("09:20")
    lake.append()
    publish(lake)
    roll_back(lake, early)
    assert publish(lake, "12:20").state == "rolled back"
    lake.expire()
    assert_not_ready(hook)


def test_rolling_forward_again_restores_the_watermark(lake, hook, early):
    head = lake.load().metadata.current_snapshot_id
    roll_back(lake, early)
    publish(lake)
    roll_back(lake, head)
    assert hook.get_watermark(ORDERS).time == at("11:00")


def test_a_rollback_that_keeps_the_watermarks_snapshot_keeps_the_watermark(lake, hook, early):
    published = hook.get_watermark(ORDERS)
    lake.append("11:30")
    roll_back(lake, published.snapshot_id)
    assert hook.get_watermark(ORDERS) == published


@pytest.mark.parametrize("later", [0, 1, 2, 4])
def test_ordinary_expiry_changes_nothing(lake, hook, early, later):
    for _ in range(later):
        lake.append("11:30", "11:31")
    if later == 4:
        lake.load().delete("id == 0")
        lake.append("11:40")
    lake.expire()

    watermark = hook.get_watermark(ORDERS)

    assert watermark.time == at("11:00")
    assert len(lake.load().scan(snapshot_id=watermark.snapshot_id).to_arrow()) > 0
    assert publish(lake, "12:20").watermark.time == at("12:00")


def test_properties_copied_to_another_table_are_not_trusted(lake, hook, early):
    properties = lake.load().properties
    lake.catalog.drop_table(ORDERS)
    lake.catalog.create_table(ORDERS, SCHEMA, properties=properties)
    assert_not_ready(hook)
    lake.append("12:20")
    assert_not_ready(hook)


def test_an_empty_replaced_table_can_be_reset_to_none(lake, hook, early):
    replace_table(lake)
    hook.reset_watermark(ORDERS, None)
    assert publish(lake, "07:20").watermark.time == at("07:00")


def test_commits_on_other_branches_are_no_evidence(lake, hook):
    lake.create()
    lake.append("10:20")
    table = lake.load()
    table.manage_snapshots().create_branch(table.metadata.current_snapshot_id, "audit").commit()
    lake.load().append(rows("15:20"), branch="audit")
    assert publish(lake).watermark.time == at("10:00")


def test_field_ids_copied_from_another_table_name_no_column(lake, hook, early):
    properties = lake.load().properties
    lake.catalog.drop_table(ORDERS)
    data = rows("10:20").add_column(1, "ingested_at", rows("15:20")["ts"])
    lake.catalog.create_table(ORDERS, data.schema, properties=properties).append(data)
    hook.reset_watermark(ORDERS, "2026-03-01T09:00Z")
    assert publish(lake).watermark.time == at("10:00")


def test_a_stored_field_id_follows_a_rename_whose_old_schema_has_expired(lake):
    table = lake.create()
    table.update_schema().rename_column("ts", "changed_at").commit()
    metadata = table.metadata.model_copy(update={"schemas": [table.schema()]})
    log = IcebergLog.of(Table(("t",), metadata, "", None, lake.catalog))
    assert find_columns(log, Settings(event_time_column="ts"), {"ts": 2}).time.field.path == ("changed_at",)


def test_a_reset_drops_the_tag_of_a_rolled_back_snapshot_after_expiry(lake, hook):
    lake.create(tag_retention="3650d")
    kept = publish(lake, "10:20").watermark.snapshot_id
    publish(lake, "11:20")
    roll_back(lake, kept)
    publish(lake, "10:30")
    lake.append("11:10")
    lake.append("11:20")
    lake.expire()

    hook.reset_watermark(ORDERS, "2026-03-01T11:00Z")

    assert [name for name in lake.load().refs() if name.endswith("Z")] == ["watermark-20260301T1000Z"]
