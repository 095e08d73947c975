"""What Paimon's writers and procedures do in the field, through the hook."""

import pyarrow as pa
import pytest
from sqlalchemy import Engine, event

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.sensors.paimon import PaimonWatermarkSensor
from airflow_watermark.tables import PaimonTable
from tests.support.lake import at, clock, rows
from tests.support.paimon import LONG_MAX, ms
from tests.support.paimon_data import PaimonRows

ORDERS = "lake.orders"
INSTANT = "TIMESTAMP(6) WITH LOCAL TIME ZONE"
VECTORS = {"deletion-vectors.enabled": "true"}
HOURLY = {"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"}

pytestmark = pytest.mark.usefixtures("quick_retries", "supervisor", "ledger_file")


def publish(**settings):
    settings = {"event-time-column": "ts", "window-commits": 1, **settings}
    return PaimonWatermarkHook().publish_watermark(ORDERS, settings=settings)


def prove(expected):
    with clock("11:05"):
        hook, settings = PaimonWatermarkHook(), {"event-time-column": "ts"}
        return hook.publish_watermark(ORDERS, settings=settings, expected_counts=lambda *_: expected)


def status(**options):
    return PaimonWatermarkHook().get_status(ORDERS, **options)


def releases(time):
    return bool(PaimonWatermarkSensor(task_id="ready", table=ORDERS, target_time=at(time)).poke({}))


class TestUpdatesThatAreAppends:
    EVOLVING = {"data-evolution.enabled": "true", "row-tracking.enabled": "true"}  # noqa: RUF012

    def append(self, table, count, first, next_row_id, **file):
        snapshot = {"nextRowId": next_row_id}
        table.append(*["10:10"] * count, committed="10:30", snapshot=snapshot, _FIRST_ROW_ID=first, **file)

    @pytest.mark.parametrize("expired", [False, True])
    @pytest.mark.parametrize("columns", [None, ["id", "ts", "shard"]])
    def test_rewritten_columns_are_no_new_rows(self, paimon, columns, expired):
        table = PaimonRows(paimon, options=self.EVOLVING)
        self.append(table, 50, 0, 50)
        self.append(table, 50, 0, 50, _WRITE_COLS=columns)
        if expired:
            paimon.expire()
        assert prove(50 if expired else 100).watermark is None

    def test_new_rows_and_other_columns_are_counted_as_before(self, paimon):
        table = PaimonRows(paimon, options=self.EVOLVING)
        self.append(table, 50, 0, 50)
        self.append(table, 50, 0, 50, _WRITE_COLS=["shard"])
        self.append(table, 50, 50, 100)
        assert prove(101).watermark is None
        assert prove(100).watermark.time == at("11:00")

    @pytest.mark.parametrize("is_update", [False, True])
    def test_a_new_deletion_vector_makes_a_rewrite(self, paimon, is_update):
        table, index = PaimonRows(paimon, options=VECTORS), {"indexManifest": "index-manifest-1"}
        table.append("10:10", "10:20", committed="10:30")
        if is_update:
            table.append("10:20", committed="10:40", snapshot=index)
        else:
            table.commit_nothing(**index)
        assert prove(2 + is_update).watermark is None
        table.append("10:30", "10:40", "10:50", committed="10:55", snapshot=index)
        assert prove(3).watermark.time == at("11:00")


class TestReplaceTable:
    @pytest.mark.parametrize("expired", [False, True])
    @pytest.mark.parametrize("signed", [{}, {"commitUser": "replace-table-1"}])
    def test_is_a_rollback_and_the_column_is_found_by_name(self, paimon, signed, expired):
        table = PaimonRows(paimon)
        table.append("10:10")
        publish()
        table.replace({"id": "BIGINT", "loaded_at": INSTANT, "ts": INSTANT}, **signed)
        assert status().state == "rolled back"
        table.append(pa.table({"id": [1], "loaded_at": [at("15:10")], "ts": [at("08:10")]}))
        if expired:
            paimon.expire()
        assert (status().state, publish().state) == ("rolled back", "rolled back")
        PaimonWatermarkHook().reset_watermark(ORDERS, at("07:00"))
        assert publish().watermark.time == at("08:00")

    def test_a_column_that_it_dropped_is_not_taken_for_renamed(self, paimon):
        table = PaimonRows(paimon)
        table.append("10:10")
        publish()
        table.replace({"id": "BIGINT", "loaded_at": INSTANT})
        table.append(pa.table({"id": [1], "loaded_at": [at("15:10")]}))
        publish()
        paimon.expire()
        PaimonWatermarkHook().reset_watermark(ORDERS, at("07:00"))
        with pytest.raises(ConfigurationError, match="'ts' is not a column"):
            publish()

    def test_a_rename_or_a_truncation_is_none(self, paimon):
        table = PaimonRows(paimon)
        table.append("10:10")
        publish()
        table.overwrite()
        table.append("10:20")
        table.alter(ts="changed_at")
        table.append("11:10")
        assert publish().watermark.time == at("11:00")

    def test_a_declaration_after_it_is_released(self, paimon):
        table, hook = PaimonRows(paimon), PaimonWatermarkHook()
        table.append("09:10")
        hook.declare_watermark(ORDERS, at("10:00"))
        table.replace(table.types, commitUser="replace-table-1")
        table.append("10:10")
        hook.declare_watermark(ORDERS, at("11:00"), at("10:00"))
        assert releases("11:00") and not releases("10:00")


class TestRollbacks:
    @pytest.fixture
    def table(self, paimon):
        table = PaimonRows(paimon)
        for time in ("08:10", "10:10", "10:20"):
            table.append(time)
        publish()
        return table

    @pytest.mark.parametrize(("to", "kept"), [(1, False), (2, False), (3, True), (4, True)])
    def test_as_latest(self, paimon, table, to, kept):
        table.append("10:30")
        table.compact()
        table.append("14:10")
        table.roll_back_as_latest(to)
        assert releases("10:00") is kept
        assert (publish().state == "rolled back") is not kept
        assert releases("11:00") is False
        for _ in range(20):
            table.append("11:10")
        paimon.expire()
        assert publish().advanced is kept

    @pytest.mark.parametrize(("again", "kept"), [(2, True), (1, False)])
    def test_a_second_one_to_the_snapshot_that_the_watermark_was_reset_on(self, table, again, kept):
        table.roll_back_as_latest(2)
        PaimonWatermarkHook().reset_watermark(ORDERS, at("09:00"))
        table.append("10:30")
        table.roll_back_as_latest(again)
        assert releases("09:00") is kept

    @pytest.mark.parametrize("merged", [False, True])
    @pytest.mark.parametrize("change", ["rollback", "as latest", "compaction", "overwrite", "nothing"])
    def test_one_that_expired_before_any_publisher_saw_it(self, paimon, table, change, merged):
        {
            "rollback": lambda: paimon.rollback(to=1),
            "as latest": lambda: table.roll_back_as_latest(1),
            "compaction": table.compact,
            "overwrite": lambda: table.overwrite("11:00"),
            "nothing": table.commit_nothing,
        }[change]()
        if merged:
            table.merge_manifests()
        for time in ("11:10", "11:20", "11:30"):
            table.append(time)
        paimon.expire()
        undone = change in ("rollback", "as latest")
        assert (status().state == "rolled back", publish().state == "rolled back") == (undone, undone)

    def test_a_poller_walks_each_snapshot_once_and_asks_the_ledger_only_for_its_row(self, table, calls):
        reader, queries = PaimonWatermarkHook()._session.reader(PaimonTable(ORDERS)), []

        def note(connection, cursor, statement, *_):
            queries.append(statement)

        for _ in range(2):
            for _ in range(20):
                table.append("10:30")
            reader.read()
        table.append("10:40")
        calls.clear()
        event.listen(Engine, "before_cursor_execute", note)
        assert reader.read().watermark.snapshot_id == 3
        event.remove(Engine, "before_cursor_execute", note)
        assert len(calls) <= 8 and sum("watermark_" in query for query in queries) == 1

    def test_a_publish_does_not_read_every_snapshot_since_the_watermarks(self, paimon, table, calls):
        for _ in range(60):
            table.append("10:30")
        publish()
        table.append("10:40")
        calls.clear()
        PaimonWatermarkHook()._session.client.invalidate()
        assert publish().watermark.snapshot_id == 3
        assert len({path for _, path in calls if "/snapshot-" in path}) <= 8


@pytest.mark.parametrize("expired", [False, True])
def test_an_overwrite_that_waits_for_compaction_holds_what_was_released(paimon, expired):
    table = PaimonRows(paimon, options=VECTORS, primary_keys=["id"])
    table.append("09:10")
    table.append("10:10")
    table.compact()
    publish()
    table.append("10:20")
    assert releases("10:00")
    table.overwrite("09:10", "10:10", level=0)
    table.append("10:30")
    if expired:
        paimon.expire()
    assert not releases("10:00") and "only after compaction" in status().reason
    table.compact()
    assert releases("10:00")


@pytest.mark.parametrize(
    ("kind", "value", "folder"),
    [
        ("DATE", 20513, "p=20513"),
        ("DATE", 20513, "p=2026-03-01"),
        ("STRING", "a/b: c", "p=a%2Fb%3A c"),
        ("STRING", "a/b: c", "p=a/b: c"),
        ("BOOLEAN", 1, "p=True"),
        ("TIMESTAMP(6)", at("10:00"), "p=2026-03-01T10%3A00"),
        ("TIMESTAMP(6)", at("10:00"), "p=2026-03-01 10:00:00"),
        (INSTANT, at("10:00"), "p=2026-03-01 19%3A00%3A00.000000"),
        ("DOUBLE", 0, "p=0.0"),
        ("TIME(0)", 0, "p=00:00:00"),
    ],
)
def test_a_partitions_folder_as_any_writer_names_it(paimon, kind, value, folder):
    table = PaimonRows(paimon)
    table.types["p"], table.names["p"], table.keys["partition_keys"] = kind, "p", ["p"]
    table.alter()
    table.append(rows("10:10").append_column("p", pa.array([value])), statistics=False)
    [written] = paimon.path().glob("p=*")
    aside = written.rename(paimon.path() / "aside")
    (paimon.path() / "p=other" / "bucket-0").mkdir(parents=True)
    with pytest.raises(MalformedStateError, match=r"data-.* is missing"):
        publish()
    (paimon.path() / folder).parent.mkdir(exist_ok=True)
    aside.rename(paimon.path() / folder)
    assert publish().watermark.time == at("10:00")


@pytest.mark.parametrize(
    ("kind", "scale"), [("TIMESTAMP(0)", 1), ("TIMESTAMP(3)", 1), ("TIMESTAMP(6)", 1000)]
)
def test_a_timestamp_that_is_stored_as_a_bare_count(paimon, kind, scale):
    table = PaimonRows(paimon)
    table.types["ts"] = kind
    table.alter()
    table.append(rows("10:10").set_column(1, "ts", pa.array([ms("10:10") * scale])), statistics=False)
    assert publish().watermark.time == at("10:00")


class TestTheWritersWatermark:
    def test_jobs_that_write_side_by_side_hold_it(self, paimon):
        for time, job in (("09:00", "old"), ("10:00", "new")):
            paimon.commit(time, commitUser=job)
        paimon.commit("10:00", commitUser="batch", commitIdentifier=LONG_MAX)
        paimon.commit("10:00", commitUser="compactor", commitKind="COMPACT")
        paimon.commit("11:00", commitUser="new")
        assert releases("11:00")
        paimon.commit("11:00", commitUser="old")
        assert not releases("09:00") and "several jobs write to it" in status().reason

    def test_one_that_was_in_the_future_stays_refused_until_it_rises(self, paimon):
        paimon.commit("12:00", committed="10:00")
        paimon.commit("12:00", committed="12:30")
        with pytest.raises(ConfigurationError, match=r"snapshot 1 .* 2 h ahead"):
            status()
        paimon.commit("12:35", committed="12:40")
        assert releases("12:00")

    @pytest.mark.parametrize(("resumed", "released"), [("09:30", True), ("11:10", False)])
    def test_a_writer_must_be_rewound_after_a_rollback(self, paimon, resumed, released):
        table = PaimonRows(paimon)
        for time in ("09:00", "11:00"):
            table.append(time, watermark=time)
        table.roll_back_as_latest(1)
        assert releases("09:00") and not releases("10:00")
        for time in (resumed, "11:20"):
            table.append(time, watermark=time)
        assert (releases("10:00"), "rewind" in status().reason) == (released, not released)

    @pytest.mark.parametrize("later", [0, 30])
    def test_no_snapshot_or_tag_that_was_undone_is_returned(self, paimon, later):
        table, hook = PaimonRows(paimon, options=HOURLY), PaimonWatermarkHook()
        paimon.tag("2026-03-01 08", table.append("09:00", watermark="09:00"))
        for minute in range(40):
            table.append("10:00", watermark=ms("10:00") + minute)
        paimon.tag("2026-03-01 09", 2)
        table.roll_back_as_latest(1)
        table.append("09:30", watermark="09:30")
        again = table.append("10:05", watermark="10:05")
        assert hook.get_tag(ORDERS, at("10:00")) is None
        paimon.tag("2026-03-01 10", table.append("11:00", watermark="11:00"))
        for _ in range(later):
            table.append("11:00", watermark="11:00")
        assert [hook.get_first_snapshot(ORDERS, at(time)).snapshot_id for time in ("09:00", "10:00")] == [
            1,
            again,
        ]
        assert [hook.get_tag(ORDERS, at(time)) for time in ("09:00", "10:00")] == [
            "2026-03-01 08",
            "2026-03-01 10",
        ]

    @pytest.mark.parametrize(("options", "top"), [({}, 5), ({"num-levels": "3"}, 2)])
    def test_a_full_compaction_changelog_reaches_a_consumer_only_then(self, paimon, options, top):
        paimon.create(options={"changelog-producer": "full-compaction", **options}, primary_keys=["id"])
        paimon.commit_files("09:00")
        paimon.commit_files("10:00", add=[("a", 0)])
        paimon.consume("etl", paimon.commit_files("10:00", [("b", top - 1)], [("a", 0)], "COMPACT") + 1)
        assert status(consumer_id="etl").watermark.time < at("10:00") < status().watermark.time
        paimon.consume("etl", paimon.commit_files("10:00", [("b", top)], [("b", top - 1)], "COMPACT") + 1)
        assert status(consumer_id="etl").watermark.time > at("10:00")
