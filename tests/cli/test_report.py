import csv
import io

import pytest
import sqlalchemy

from airflow_watermark.model.times import HOUR, to_millis
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.store.contract import Listing, Memory, PartitionRecord, Update
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.table import Table
from tests.support.lake import at, clock

MARCH = ("--since", "2026-03-01", "--until", "2026-04-01")
NINE = to_millis(at("09:00"))


@pytest.fixture
def ledger(tmp_path):
    return open_ledger(tmp_path / "ledger.db")


@pytest.fixture
def report(command, tmp_path):
    return lambda *arguments: command("report", "--ledger", tmp_path / "ledger.db", *arguments)


def remember(ledger, name, **counts):
    """A table with one partition, of 1,000 rows under a goal of 99%."""
    listing = Listing(name, "iceberg", name, name, f"/{name}", "table", NINE + HOUR, 1, 0, "advancing")
    counts = {"rows": 1000, "goal": 0.99, "released_at": NINE + 2 * HOUR, **counts}
    record = PartitionRecord(start=NINE, end=NINE + HOUR, **counts)
    ledger.save(Update(memory=Memory(listing=listing), now=NINE, partitions=[record]))


def test_a_real_table_is_reported_without_its_catalog(any_table, ledger, report):
    table = Table(any_table.ref, any_table.catalog, lambda: ledger)
    for now, *times in (
        ("09:30", "09:10", "09:20", "09:25"),
        ("10:10", "10:05"),
        ("10:20", "09:50"),
        ("11:30", "11:20"),
    ):
        any_table.append(*times, committed=now)
        with clock(now):
            publish(table, settings={"event-time-column": "ts", "window-commits": 1})
    any_table.drop()

    ran = report("--namespace", any_table.namespace, "--since", "2026-03-01 09:00", "--json")
    (entry,) = ran.json
    assert (ran.code, entry["table"], entry["verdict"]) == (0, any_table.ref.table, "no goal")
    assert (entry["rows"], entry["late_rows"], entry["late_share"], entry["open_partitions"]) == (
        5,
        1,
        0.2,
        1,
    )
    assert (entry["worst_partition"], entry["worst_late_share"]) == ("2026-03-01T09:00:00Z", 0.25)
    assert (entry["mean_wait_seconds"], entry["p95_wait_seconds"]) == (1200, 1800)
    codes = [report(any_table.ref.table, *MARCH, "--completeness", goal).code for goal in ("80%", "81%")]
    assert codes == [0, 1]


def test_counts_that_are_not_exact_never_look_it(ledger, report):
    remember(ledger, "a.bounded", late_rows=2, maybe_late_rows=98, exact=False)
    remember(ledger, "a.gap", gap=True)
    remember(ledger, "a.good", late_rows=10)
    remember(ledger, "b.bad", late_rows=11)
    ran = report(*MARCH)
    lines = [" ".join(line.split()) for line in ran.out.splitlines()]
    assert lines[2:6] == [
        "a.bounded unknown about 1,000 2 to 100 0.2% to 100% 99% 1 h 1 h 2026-03-01 09:00 UTC, 0.2% late",
        "a.gap unknown 1,000 or more 0 or more 0% or more 99% 1 h 1 h -",
        "a.good met 1,000 10 1% 99% 1 h 1 h 2026-03-01 09:00 UTC, 1% late",
        "b.bad missed 1,000 11 1.1% 99% 1 h 1 h 2026-03-01 09:00 UTC, 1.1% late",
    ]
    assert "a.gap: commits went uncounted for 1 partition, so more rows may be late." in lines
    assert (ran.code, report("--namespace", "a", *MARCH).code) == (1, 4)
    assert report("a.good", "--until", "2026-03-01 09:00", "--json").json[0]["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("released_at", "note"), [(None, "from before the first watermark"), (NINE, "released with no goal")]
)
def test_partitions_with_no_goal_are_left_out_of_the_share(ledger, report, released_at, note):
    remember(ledger, "lake.orders", late_rows=20)
    earlier = PartitionRecord(start=NINE - HOUR, end=NINE, rows=9000, released_at=released_at)
    ledger.save(Update(memory=ledger.memory("lake.orders"), now=NINE, partitions=[earlier]))
    (entry,) = report(*MARCH, "--json").json
    assert (entry["late_share"], entry["verdict"]) == (0.02, "missed")
    assert entry["notes"] == [
        "the late share is 20 of 1,000 rows",
        f"the late share and verdict leave out 1 partition {note}",
    ]


def test_a_name_stays_text_in_a_spreadsheet(ledger, report):
    names = ['=SUM(1,2)."x"', "@a.b", "a.b\n=1"]
    for name in names:
        remember(ledger, name)
    rows = list(csv.DictReader(io.StringIO(report("--csv", *MARCH).out)))
    assert [row["table"] for row in rows] == ['\'=SUM(1,2)."x"', "'@a.b", "a.b\\n=1"]
    assert {(row["rows"], row["verdict"], row["rows_exact"]) for row in rows} == {("1000", "met", "true")}


def test_more_tables_take_no_more_queries(ledger, report):
    queries, counts = [], []
    sqlalchemy.event.listen(
        ledger.database._engine, "before_cursor_execute", lambda *call: queries.append(call)
    )
    for names in ("a", "bcdefg"):
        for name in names:
            remember(ledger, f"lake.{name}")
        queries.clear()
        report(*MARCH)
        counts.append(len(queries))
    assert 0 < counts[0] == counts[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--since", "2026-04-01", "--until", "2026-03-01"], "is not before --until"),
        (["--since", "1/3/2026"], "ambiguous"),
        (["lake.order"], "has no table 'lake.order'. Did you mean 'lake.orders'?"),
        (["--namespace", "sea"], "has no namespace 'sea'"),
        (["lake.orders", "--namespace", "lake"], "not both"),
        (["--completeness", "100%"], "--completeness '100%'"),
        (["--csv", "--json"], "Keep one"),
        (["--ledger", " "], "--ledger is empty"),
    ],
)
def test_bad_input_is_a_clear_error(ledger, report, arguments, message):
    remember(ledger, "lake.orders")
    ran = report(*arguments)
    assert (ran.code, message in ran.err) == (2, True), ran.err


def test_a_ledger_that_does_not_exist_is_not_made(report, tmp_path):
    ran = report()
    assert (ran.code, "has no tables" in ran.err, (tmp_path / "ledger.db").exists()) == (2, True, False)


@pytest.mark.parametrize("name", ["status", "explain"])
def test_a_table_that_is_not_set_up_names_a_ledger_that_does_not_exist(delta, command, tmp_path, name):
    delta.create()
    ran = command(name, delta.path, "--ledger", tmp_path / "typo.db", "--json")
    assert ran.out.count(f"the ledger {tmp_path / 'typo.db'} does not exist") == 1


def test_late_since_a_date_leaves_out_earlier_commits_and_names_placeholders(lake, cli):
    lake.create()
    lake.append("10:05", committed="10:10")
    cli("publish", "lake.orders")
    lake.append("08:10", committed="10:20")
    lake.append("09:10", "1970-01-01T00:00", committed="2026-03-02T00:10")
    assert cli("late", "lake.orders", "--json").json["late_rows"] == 3
    ran = cli("late", "lake.orders", "--since", "2026-03-02")
    assert "Placeholder times" in ran.out and "1 late rows, in no partition to reprocess" in ran.out
    assert "2026-03-01 09:00" in ran.out and "08:00" not in ran.out
    assert "no late rows since 2026-03-03" in cli("late", "lake.orders", "--since", "2026-03-03").out
    assert "not a date" in cli("late", "lake.orders", "--since", "2026-13-01").err
    assert "in the future" in cli("late", "lake.orders", "--since", "2999-01-01").err
