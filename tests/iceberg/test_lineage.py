import pytest
from pyiceberg.table import Table

from airflow_watermark.commits.columns import find_columns
from airflow_watermark.formats.iceberg.log import IcebergLog
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.store.settings import Settings
from tests.support.iceberg import ORDERS, compact, publish, replace_table, roll_back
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


MERGING = {"commit.manifest-merge.enabled": "true", "commit.manifest.min-count-to-merge": "2"}
NO_OLD_FILES = {
    "write.metadata.previous-versions-max": "1",
    "write.metadata.delete-after-commit.enabled": "true",
}
TABLES = {
    "plain": {},
    "format 1": {"format-version": "1"},
    "merged manifests": MERGING,
    "short log": {"write.metadata.previous-versions-max": "1"},
}


def published_at_ten(lake, hook, store, properties):
    """Returns its first snapshot."""
    lake.create(window_commits=2, store=store, properties=properties)
    first = lake.append("08:10")
    lake.append("10:10")
    lake.append("10:20")
    assert hook.publish_watermark(ORDERS).watermark.time == at("10:00")
    return first


def append_and_expire(lake, times=1):
    for _ in range(times):
        for time in ("11:10", "11:20", "11:30"):
            lake.append(time)
        lake.expire()


@pytest.mark.parametrize("store", ["table", "ledger"])
@pytest.mark.parametrize("properties", [*TABLES.values(), NO_OLD_FILES], ids=[*TABLES, "no old files"])
@pytest.mark.parametrize("loss", ["rollback", "rollback of more", "replace"])
def test_a_rollback_that_expiry_hid_from_every_publisher_is_found(lake, hook, store, properties, loss):
    first = published_at_ten(lake, hook, store, properties)
    if loss == "rollback of more":
        lake.append("10:30")
    replace_table(lake) if loss == "replace" else roll_back(lake, first)
    append_and_expire(lake, times=2)
    assert_not_ready(hook)
    assert hook.publish_watermark(ORDERS).state == "rolled back"


@pytest.mark.parametrize("properties", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("change", ["compaction", "delete", "overwrite"])
def test_rows_that_went_in_commits_that_expired_unseen_are_no_rollback(lake, hook, properties, change):
    published_at_ten(lake, hook, "ledger", properties)
    if change == "compaction":
        compact(lake)
    elif change == "delete":
        lake.load().delete("ts > '2026-03-01T10:00:00+00:00'")
    else:
        lake.load().overwrite(rows("10:40"))
    append_and_expire(lake, times=0 if change == "overwrite" else 2)
    lake.expire()
    assert hook.get_watermark(ORDERS).time == at("10:00")
    assert hook.publish_watermark(ORDERS).state != "rolled back"


def test_a_rollback_is_found_without_a_ledger_and_under_wrong_clocks(lake):
    lake.create(properties=MERGING)
    first = lake.append("08:10")
    publish(lake, "10:10")
    roll_back(lake, first)
    for committed in ("2030-01-01", "2020-01-01", "2025-01-01"):
        lake.append("11:10", committed=committed)
    lake.expire()
    assert publish(lake).state == "rolled back"


def test_a_poll_through_rest_goes_on_without_rights_to_the_old_files(lake, hook, rest):
    published_at_ten(lake, hook, "table", MERGING)
    append_and_expire(lake)
    rest.vends_credentials = False
    assert IcebergWatermarkHook("rest").get_watermark(ORDERS).time == at("10:00")


def test_a_reset_drops_every_tag_that_a_rollback_undid_however_much_has_expired(lake, hook):
    lake.create(tag_retention="3650d")
    publish(lake, "08:20")
    kept = lake.append("08:30")
    for time in ("09:20", "09:30", "10:20"):
        publish(lake, time)
    roll_back(lake, kept)
    append_and_expire(lake)
    hook.reset_watermark(ORDERS, at("10:00"))
    assert list(hook.get_status(ORDERS).tags.values()) == ["watermark-20260301T0800Z"]


def test_a_declared_table_that_is_overwritten_and_expired_keeps_its_watermark(lake, hook):
    lake.create(event_time_column=None, mode="declared")
    for day in (2, 3):
        lake.load().overwrite(rows("08:10")) if day > 2 else lake.append("08:10")
        lake.expire()
        assert hook.declare_watermark(ORDERS, through=at(f"2026-03-0{day}")).advanced


@pytest.mark.parametrize("filter_", ["true", "ts > '2026-03-01T12:00:00+00:00'"], ids=["whole", "part"])
def test_the_append_of_an_overwrite_is_no_evidence_once_its_removal_has_expired(lake, filter_):
    lake.create()
    publish(lake, "09:10", "12:10")
    lake.load().overwrite(rows("12:10"), filter_)
    lake.expire()
    assert publish(lake).watermark.time == at("09:00")
    lake.append("13:10")
    lake.expire()
    assert publish(lake).watermark.time == at("13:00")
