import pytest

from airflow_watermark.exceptions import ConfigurationError, LateDataError, MalformedStateError
from airflow_watermark.operators.iceberg import LateDataOperator
from tests.support.iceberg import ORDERS, publish
from tests.support.tasks import context


@pytest.fixture(autouse=True)
def late_rows(lake, supervisor):
    lake.create()
    publish(lake, "11:20")
    lake.append("08:10", "08:20", "09:10")


def run(run_id, task_id="late", **arguments):
    return LateDataOperator(task_id=task_id, table=ORDERS, **arguments).execute(context(run_id=run_id))


def test_each_arrival_belongs_to_one_run_which_can_be_repeated(lake):
    first = run("first")
    lake.append("10:10")
    second = run("second")

    assert (first["late_rows"], second["late_rows"]) == (3, 1)
    assert run("first") == first
    assert run("third")["partitions"] == []
    assert run("third", task_id="another")["late_rows"] == 4


def test_a_run_that_found_the_table_empty_reports_nothing_when_cleared(lake):
    lake.catalog.drop_table(ORDERS)
    lake.create()
    first = run("first")
    publish(lake, "11:20")
    lake.append("08:10")

    assert run("first") == first
    assert run("second")["late_rows"] == 1


def test_failing_above_a_tolerance_survives_retries_and_then_moves_on():
    assert run("first", task_id="lenient", action="fail", tolerance=3)["late_rows"] == 3
    for _ in range(2):
        with pytest.raises(LateDataError, match=r"lake\.orders: 3 late rows.*tolerance of 2"):
            run("first", action="fail", tolerance=2)
    assert run("second", action="fail", tolerance=2)["late_rows"] == 0


def test_a_gap_fails_too(lake):
    lake.append("11:30")
    lake.expire()
    with pytest.raises(LateDataError, match="expired"):
        run("first", action="fail", tolerance=100)


def test_partitions_are_handed_on_for_reprocessing():
    assert run("first", action="reprocess", tolerance=1) == [
        {
            "start": "2026-03-01T08:00:00+00:00",
            "end": "2026-03-01T09:00:00+00:00",
            "late_rows": 2,
            "changed_rows_at_most": 0,
        }
    ]


def test_a_cursor_that_cannot_be_read_is_left_as_it_is(supervisor):
    run("first")
    (key,) = supervisor.variables
    supervisor.variables[key] = '{"version": 2}'
    with pytest.raises(MalformedStateError, match=key):
        run("second")
    assert supervisor.variables[key] == '{"version": 2}'


@pytest.mark.parametrize("arguments", [{"action": "ignore"}, {"tolerance": -1}, {"tolerance": "1%"}])
def test_wrong_arguments(arguments):
    with pytest.raises(ConfigurationError, match=repr(*arguments.values())):
        run("first", **arguments)
