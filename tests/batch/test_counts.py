import json
from decimal import Decimal

import psycopg2
import pytest
import sqlalchemy
from airflow.providers.common.sql.hooks.sql import DbApiHook
from airflow.sdk import Connection
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import DataFileContent, ManifestContent, ManifestWriterV2
from pyiceberg.table.snapshots import Operation

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.operators.iceberg import PublishWatermarkOperator
from airflow_watermark.policies.counts import MOST_PER_RUN
from tests.support.iceberg import ORDERS, commit_as, relabel, stored
from tests.support.lake import at, clock, rows
from tests.support.paimon_data import PaimonRows
from tests.support.tasks import context

QUERY = "SELECT COUNT(*) FROM orders WHERE ts >= :start AND ts < :end AND note LIKE 'a%' AND :end > :start"


def prove(table, counts, now="12:10", **settings):
    """`counts` is by the hour in which a partition starts."""
    with clock(now):
        settings = {"event-time-column": "ts", **settings}
        return table.publish(settings=settings, expected_counts=lambda start, end: counts.get(start.hour))


def hour(result):
    return result.watermark and result.watermark.time.hour


def test_each_hour_waits_for_its_rows_and_none_is_passed_over(each_table):
    table, counts = each_table, {8: 2, 9: 0, 10: 2, 11: 1, 12: 0}
    table.append("08:10", "10:10", "11:10", committed="12:00")
    first = prove(table, counts)
    assert (hour(first), first.state) == (None, "held")
    assert "has 1 of 2 expected rows" in first.reason
    assert table.publish(settings={"window-commits": 1}).skipped
    table.append("08:20", committed="12:01")
    assert hour(prove(table, counts)) == 10
    table.append("10:20", committed="12:02")
    table.compact(committed="12:03")
    assert hour(prove(table, counts)) == 12


def test_rows_that_were_written_again_count_once(each_table):
    table = each_table
    table.append("11:10", "11:20", committed="12:00")
    table.overwrite("11:10", "11:20", committed="12:01")
    assert "has 2 of 3" in prove(table, {11: 3}).reason
    table.append("11:30", committed="12:02")
    assert hour(prove(table, {11: 3})) == 12


@pytest.mark.parametrize("table", ["iceberg", "ledger"], indirect=True)
def test_deleted_and_rolled_back_rows_do_not_count_and_expired_ones_do(table, lake):
    first = table.append("11:10", committed="12:00")
    table.append("11:20", committed="12:01")
    prove(table, {11: 3})
    table.roll_back(first)
    table.append("11:20", committed="12:02")
    assert "has 2 of 3" in prove(table, {11: 3}).reason
    with clock("12:03"):
        lake.load().delete()
    table.append("11:10", "11:20", committed="12:04")
    assert "has 2 of 3" in prove(table, {11: 3}).reason
    table.append("11:30", committed="12:05")
    table.expire(keep=1)
    assert hour(prove(table, {11: 3})) == 12


@pytest.mark.parametrize("table", ["delta"], indirect=True)
def test_rows_whose_first_files_were_vacuumed_still_count(table, delta):
    table.append("10:10", "11:10", committed="12:00")
    table.append("10:20", "11:20", committed="12:01")
    delta.compact_and_vacuum(committed="12:02")
    table.append("11:30", committed="12:03")
    assert hour(prove(table, {10: 2, 11: 4})) == 11
    assert hour(prove(table, {10: 2, 11: 3})) == 12


def test_upserts_prove_nothing(paimon, supervisor):
    PaimonRows(paimon, primary_keys=["id"]).append("11:10", "11:10", committed="12:00")
    hook = PaimonWatermarkHook()
    result = hook.publish_watermark(
        ORDERS, settings={"event-time-column": "ts"}, expected_counts=lambda *_: 2
    )
    assert (result.watermark, "at most 2 of 2" in result.reason) == (None, True)


def test_nor_do_paimons_rows_after_a_delete_by_vector(paimon, supervisor):
    table = PaimonRows(paimon, options={"deletion-vectors.enabled": "true"})
    table.append("11:10", "11:20", committed="12:00")
    table.mask(committed="12:01")
    result = PaimonWatermarkHook().publish_watermark(
        ORDERS, settings={"event-time-column": "ts"}, expected_counts=lambda *_: 2
    )
    assert (result.watermark, "at most 2 of 2" in result.reason) == (None, True)


@pytest.mark.parametrize("table", ["delta"], indirect=True)
def test_nor_does_a_file_with_a_deletion_vector(table, delta):
    table.append("11:10", "11:20", committed="12:00")
    old = delta.action(delta.version, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "ab", "sizeInBytes": 34, "cardinality": 1}
    removal = {"remove": {"path": old["path"], "dataChange": True}}
    delta.commit(removal, {"add": old | {"deletionVector": vector}}, operation="DELETE")
    assert "at most 2 of 2" in prove(table, {11: 2}, now=None).reason


def test_nor_does_one_beside_a_delete_file_until_appends_are_enough(table, lake, monkeypatch):
    table.append("11:10", "11:20", committed="12:00")
    orders = lake.load()
    (deletes,) = _dataframe_to_data_files(orders.metadata, rows("11:10"), orders.io)
    deletes[0] = DataFileContent.EQUALITY_DELETES

    def write(transaction):
        with transaction.update_snapshot().fast_append() as append:
            append.append_data_file(deletes)

    # pyiceberg has no call that writes a manifest of deletes.
    with monkeypatch.context() as patch, clock("12:01"):
        patch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
        commit_as(orders, write, relabel(Operation.DELETE))
    assert "at most 2 of 2" in prove(table, {11: 2}).reason
    table.append("11:30", "11:40", committed="12:02")
    assert hour(prove(table, {11: 2})) == 12


@pytest.mark.parametrize(("count", "expected"), [(Decimal(10), 12), (11, None), (None, None)])
def test_completeness_is_the_goal(table, count, expected):
    table.append(*["11:10"] * 9, committed="12:00")
    assert hour(prove(table, {11: count}, completeness="90%")) == expected


def test_a_backfill_repairs_a_short_hour_once_it_has_ended(table):
    table.append("11:10", committed="12:00")
    prove(table, {11: 2})
    table.begin(at("11:00"), at("12:00"))
    table.append("11:20", committed="12:01")
    assert "when its backfill has ended" in prove(table, {11: 2}).reason
    table.end(at("11:00"), at("12:00"))
    assert hour(prove(table, {11: 2})) == 12


@pytest.mark.parametrize("table", ["ledger"], indirect=True)
def test_every_proved_hour_is_booked_with_its_goal_and_the_rows_that_proved_it(table):
    counts, edges = {9: 1, 10: 3, 11: 1}, (at("09:00"), at("11:00"))
    table.append("09:10", "10:10", "11:10", committed="12:00")
    with clock("12:01"):
        table.begin(*edges)
    table.append("10:20", "10:30", committed="12:02")
    with clock("12:03"):
        table.end(*edges)
    assert hour(prove(table, counts, completeness="99%")) == 12
    table.append("10:40", committed="12:15")
    prove(table, counts, now="12:20")
    booked = [(record.rows, record.late_rows, record.goal) for record in table.partitions()]
    assert booked == [(1, 0, 0.99), (4, 1, 0.99), (1, 0, 0.99)]


def test_it_begins_at_valid_from_and_bounds_its_queries(table):
    asked = []
    table.append("2020-01-01T00:00", "11:10")
    table.configure({"event-time-column": "ts", "valid-from": "2026-03-01T11:00Z"})
    result = table.publish(expected_counts=lambda start, end: asked.append((start, end)) or 0)
    assert (asked[0], len(asked)) == ((at("11:00"), at("12:00")), MOST_PER_RUN)
    assert (result.watermark.time, "catching up" in result.reason) == (asked[-1][1], True)


@pytest.mark.parametrize("count", [-1, 1.5, "3", True, float("nan"), float("inf")])
def test_what_is_no_count_is_an_error_and_writes_nothing(table, count):
    table.append("10:10", "11:10")
    with pytest.raises(ConfigurationError, match="which is not a count"):
        prove(table, {10: 1, 11: count})
    assert not any(key.startswith("watermark.") for key in table.stored())


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        url = sqlalchemy.make_url(f"sqlite:///{tmp_path}/source.db")
    else:
        url = sqlalchemy.make_url(request.getfixturevalue("postgres").create_database())
        # Its provider is not installed. This is its hook as far as a query needs it, on the real driver.
        hook = type("Hook", (DbApiHook,), {"conn_name_attr": "conn_id"})()
        hook.get_conn = lambda: psycopg2.connect(**url.translate_connect_args(username="user"))
        monkeypatch.setattr(Connection, "get_hook", lambda self: hook)
    monkeypatch.setenv("AIRFLOW_CONN_SOURCE", json.dumps({"conn_type": request.param, "host": url.database}))
    engine = sqlalchemy.create_engine(url)
    yield engine
    engine.dispose()


@pytest.mark.filterwarnings("ignore:The default datetime adapter")
def test_a_query_with_bound_parameters_holds_while_it_fails(lake, database, supervisor):
    task = PublishWatermarkOperator(
        task_id="publish", table=ORDERS, expected_counts=QUERY, counts_conn_id="source"
    )
    lake.create()
    lake.append("10:00", "11:00")
    (entry,) = task.execute(context())
    assert (entry["state"], "failed" in entry["reason"], stored(lake)) == ("held", True, None)
    with database.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (ts timestamptz, note text)")
        for time in ("10:00", "11:00", "11:59"):
            connection.exec_driver_sql(f"INSERT INTO orders VALUES ('2026-03-01 {time}:00+00:00', 'a')")
    (entry,) = task.execute(context())
    assert (stored(lake), "has 1 of 2" in entry["reason"]) == (at("11:00"), True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"table": ORDERS, "expected_counts": QUERY}, "go together"),
        ({"namespace": "lake", "expected_counts": max}, "one table"),
        ({"table": ORDERS, "expected_counts": 5}, "not a function"),
        ({"table": ORDERS, "expected_counts": max, "settings": {"policy": "min"}}, "Keep one"),
        ({"table": ORDERS, "expected_counts": "SELECT 1", "counts_conn_id": "source"}, ":start and :end"),
    ],
)
def test_mistakes_in_the_operator(lake, supervisor, arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        PublishWatermarkOperator(task_id="publish", **arguments).execute(context())


@pytest.mark.parametrize(("second", "state"), [(None, "held"), (2, "held"), (1, "advancing")])
def test_a_run_that_advances_and_then_stops_is_held(table, second, state):
    table.append("10:10", "11:10", committed="12:00")
    result = prove(table, {10: 1, 11: second})
    assert (result.advanced, result.state) == (True, state)
