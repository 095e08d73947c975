"""One Airflow has one ledger: no process goes on with an empty one, or with another."""

import shutil

import pytest
import sqlalchemy

from airflow_watermark.exceptions import ConfigurationError, WatermarkError, WrongLedgerError
from airflow_watermark.operators import PublishWatermarkOperator
from airflow_watermark.runtime.binding import VARIABLE
from tests.support.lake import at
from tests.support.ledgers import VARIABLE as CONNECTION
from tests.support.users import run
from tests.support.writers import DeltaWriter

SETTINGS = {"event_time_column": "ts", "window_commits": 1}
in_ledger = pytest.mark.parametrize("table", ["iceberg-ledger", "paimon", "delta"], indirect=True)


@pytest.fixture(params=["gone", "another"])
def lose(request, ledger_file, supervisor, tmp_path):
    """As when a worker is replaced. Another Airflow may have published to the file that takes its place."""

    def lose():
        shutil.move(ledger_file.parent, tmp_path / "backup")
        if request.param == "another":
            ours, supervisor.variables = supervisor.variables, {}
            other = DeltaWriter(tmp_path / "other")
            other.hook().publish_watermark(other.name, settings=SETTINGS)
            supervisor.variables = ours

    return lose


def holds(table, start):
    try:
        return not table.goes(start)
    except WatermarkError:
        return True


@in_ledger
def test_a_paused_table_stays_held_until_its_ledger_is_back(table, lose, ledger_file, tmp_path):
    table.set(**SETTINGS).publish("09:10")
    table.set(paused=True).append("15:10")
    lose()
    before = table.writer.contents()
    for attempt in (
        lambda: table.hook.publish_watermark(table.name, settings=SETTINGS),
        lambda: table.hook.publish_watermark(table.name),
        lambda: table.hook.reset_watermark(table.name, at("14:00")),
    ):
        with pytest.raises(WrongLedgerError, match="ledger adopt"):
            attempt()
    assert holds(table, "13:00")
    assert table.writer.contents() == before
    assert run("ledger", "status")[0] == 1

    shutil.rmtree(ledger_file.parent, ignore_errors=True)
    shutil.move(tmp_path / "backup", ledger_file.parent)
    assert (table.publish().state, table.goes("08:00"), table.goes("13:00")) == ("paused", True, False)
    assert run("ledger", "status")[0] == 0


def test_a_namespaces_publisher_fails_rather_than_finding_no_tables(use, lose):
    use("iceberg-ledger").set(**SETTINGS).publish("09:10")
    lose()
    with pytest.raises(Exception, match="ledger adopt"):
        PublishWatermarkOperator(task_id="publish", namespace="lake").execute({})


def test_a_table_with_a_goal_does_not_warm_up_for_ever(use, lose):
    table = use("iceberg").set(event_time_column="ts", completeness="99%")
    table.publish("09:10")
    lose()
    with pytest.raises(WrongLedgerError, match="ledger adopt"):
        table.publish("10:10")


def test_a_hand_tuned_table_that_is_its_own_home_goes_on(use, lose):
    table = use("iceberg").set(**SETTINGS)
    table.publish("09:10")
    lose()
    assert table.publish("10:10").watermark.time == at("10:00")
    assert table.goes("09:00")


def test_a_paimon_sensor_does_not_fall_back_on_the_writer(use, lose, supervisor):
    table = use("paimon").set(**SETTINGS)
    table.publish("09:10")
    table.append("15:10")
    lose()
    supervisor.variables = {VARIABLE: supervisor.variables[VARIABLE]}
    assert holds(table, "13:00")


@in_ledger
def test_after_adopting_a_table_waits_until_it_is_set_up_again(table, lose):
    table.set(**SETTINGS).publish("09:10")
    table.append("15:10")
    lose()
    assert run("ledger", "adopt", "--yes")[1]["applied"]
    code, status = run("ledger", "status")
    assert (code, status["lost_homes"]) == (0, 1)
    assert holds(table, "08:00")
    assert table.set(**SETTINGS).publish().watermark.time == at("15:00")
    assert (table.goes("14:00"), run("ledger", "status")[1]["lost_homes"]) == (True, 0)


def test_a_deleted_binding_is_made_again(use, supervisor):
    table = use("delta").set(**SETTINGS)
    table.publish("09:10")
    bound = supervisor.variables.pop(VARIABLE)
    table.publish("10:10")
    assert supervisor.variables == {VARIABLE: bound}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE watermark_tables SET memory = '{'",
        "UPDATE watermark_commits SET content = 'x'",
        "UPDATE watermark_documents SET content = 'x'",
        "UPDATE watermark_records SET content = '['",
    ],
)
def test_a_damaged_row_of_what_is_only_remembered_is_rebuilt(ledger_url, use, damage):
    table = use("delta").set(event_time_column="ts", completeness="99%")
    for time in ("09:10", "10:10"):
        table.publish(time)
    with sqlalchemy.create_engine(ledger_url, poolclass=sqlalchemy.NullPool).begin() as connection:
        connection.exec_driver_sql(damage)
    for time in ("10:20", "11:10"):
        result = table.publish(time)
    assert result.state in ("advancing", "warming up")
    assert [table.partition(start).rows for start in ("09:00", "10:00", "11:00")] == [1, 2, 1]


def test_a_missing_grant_is_a_lasting_error_that_says_so(use, postgres, monkeypatch):
    url = postgres.create_database()
    monkeypatch.setenv(CONNECTION, url.replace("postgresql+psycopg2", "postgres"))
    table = use("delta").set(**SETTINGS)
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        connection.exec_driver_sql("CREATE ROLE ungranted LOGIN PASSWORD 'secret'")
    other = sqlalchemy.make_url(url).set(drivername="postgres", username="ungranted", password="secret")
    monkeypatch.setenv(CONNECTION, other.render_as_string(hide_password=False))
    with pytest.raises(ConfigurationError, match=r"(?i)permission denied.*grant") as raised:
        table.publish("09:10")
    assert "secret" not in str(raised.value)
