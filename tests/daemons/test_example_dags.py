"""The example Dags, on their own schedules."""

from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from tests.support.paimon import Paimon

ICEBERG, PAIMON, PUBLISHER = "hourly_iceberg_consumer", "hourly_paimon_consumer", "publish_watermarks"
SCHEMA = pa.schema([("scheduled_at", pa.timestamp("us", "UTC"))])
MS = timedelta(milliseconds=1)


@pytest.fixture(scope="module")
def examples(airflow, pytestconfig):
    lake = airflow.add_lake("iceberg_default")
    paimon = Paimon(airflow.home / "lakes" / "paimon_default")
    airflow.add_connection("paimon_default", "paimon", paimon.options)
    dag_ids = (ICEBERG, PAIMON, PUBLISHER)
    for dag_id in dag_ids:
        source = (pytestconfig.rootpath / "dags" / f"{dag_id}.py").read_text()
        # A goal's first release depends on the real time of day. The demo runs it, on the data's clock.
        airflow.add_dag_file(f"{dag_id}.py", source.replace('"completeness": "99%"', ""))
    airflow.wait_for_dags(*dag_ids, unpause=False)
    yield lake, paimon
    for dag_id in dag_ids:
        airflow.api.pause(dag_id)


def deferred_run(airflow, dag_id):
    run = airflow.wait(lambda: airflow.api.runs(dag_id), f"a scheduled run of {dag_id}")[0]
    airflow.wait_for_task(dag_id, run["dag_run_id"], "wait", "deferred")
    start, end = (datetime.fromisoformat(run[f"data_interval_{edge}"]) for edge in ("start", "end"))
    assert end - start == timedelta(hours=1)
    return run["dag_run_id"], start, end


def test_the_examples_publish_defer_and_wake(airflow, examples):
    lake, paimon = examples
    flights = lake.create("lake.flights", SCHEMA, event_time_column="scheduled_at", window_commits=5)
    paimon.create("lake.orders")
    airflow.api.unpause(ICEBERG)
    airflow.api.unpause(PAIMON)

    paimon_run, paimon_start, paimon_end = deferred_run(airflow, PAIMON)
    paimon_snapshot = paimon.commit((paimon_end - MS).isoformat())

    iceberg_run, start, end = deferred_run(airflow, ICEBERG)
    # Two rows within the hour, and the five commits past it that its window asks for.
    for times in [[start - MS, start, end - MS], *[[end]] * 5]:
        flights.append(pa.table({"scheduled_at": times}, SCHEMA))
    airflow.api.unpause(PUBLISHER)

    assert airflow.wait_for_run(ICEBERG, iceberg_run) == "success"
    assert airflow.api.xcom(ICEBERG, iceberg_run, "count_flights") == 2
    assert airflow.wait_for_run(PUBLISHER, airflow.api.runs(PUBLISHER)[0]["dag_run_id"]) == "success"
    assert airflow.wait_for_run(PAIMON, paimon_run) == "success"
    assert airflow.api.xcom(PAIMON, paimon_run, "build_query") == (
        f"SELECT COUNT(*) FROM lake.orders /*+ OPTIONS('scan.snapshot-id' = '{paimon_snapshot}') */ "
        f"WHERE ts >= TIMESTAMP '{paimon_start:%F %T}' AND ts < TIMESTAMP '{paimon_end:%F %T}'"
    )
