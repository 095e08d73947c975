"""The Delta example: no connection, and the ledger in Airflow's home."""

from datetime import datetime, timedelta

PUBLISHER, CONSUMER = "publish_delta_watermark", "hourly_delta_consumer"
MS = timedelta(milliseconds=1)


def test_the_example_publishes_and_wakes_its_consumer(airflow, delta, pytestconfig):
    airflow.api.request("POST", "variables", json={"key": "delta_orders", "value": delta.path})
    source = (pytestconfig.rootpath / "dags" / f"{CONSUMER}.py").read_text()
    # A goal's first release depends on the real time of day.
    source = source.replace('"completeness": "99.9%"', '"policy": "min"')
    airflow.add_dags(source, CONSUMER, PUBLISHER, unpause=False)
    try:
        airflow.api.unpause(CONSUMER)
        run = airflow.wait(lambda: airflow.api.runs(CONSUMER), "a scheduled run")[0]
        airflow.wait_for_task(CONSUMER, run["dag_run_id"], "wait", "deferred")
        start, end = (datetime.fromisoformat(run[f"data_interval_{edge}"]) for edge in ("start", "end"))
        # Two rows within the hour, and the five commits past it that its window asks for.
        for times in [[start - MS, start, end - MS], *[[end]] * 5]:
            delta.append(*times)
        airflow.api.unpause(PUBLISHER)
        assert airflow.wait_for_run(CONSUMER, run["dag_run_id"]) == "success"
        assert airflow.api.xcom(CONSUMER, run["dag_run_id"], "count_orders") == 2
    finally:
        airflow.api.pause(PUBLISHER)
        airflow.api.pause(CONSUMER)
