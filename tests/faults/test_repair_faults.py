"""Under random late rows, every level ends up as a recomputation would have it, whatever dies meanwhile."""

import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy

from tests.faults.scene import PATIENCE, Scene, hour
from tests.support.airflow import PRELOAD, Airflow
from tests.support.lake import SCHEMA, Lake

RAW, SPANS = ("orders", "payments"), {"hourly": 1, "joined": 2, "total": 4}


class Pipeline(Scene):
    def deploy(self, ledger_server, ledger_url):
        self.ledger_server, self.ledger = (
            ledger_server,
            sqlalchemy.create_engine(ledger_url, poolclass=sqlalchemy.NullPool),
        )
        self.random, self.sums, self.repeats = random.Random(7), Counter(), Counter()
        for name in RAW:
            self.lake.create(f"lake.{name}")
            self.add(name, range(4))
        for name in SPANS:
            self.lake.create(f"lake.{name}", event_time_column=None, window_commits=None)
        self.airflow.add_connection("iceberg_default", "iceberg", {"type": "sql", **self.lake.options})
        self.airflow.add_dag_file("repair.py", Path(__file__).with_name("repair_dags.py").read_text())
        self.airflow.wait_for_dags(*SPANS, "publish", "repair")
        self.wait(lambda: self.is_deferred("joined"), "the join to wait")
        for name in RAW:
            self.add(name, [4])
        assert self.publish() == "success"
        self.api.trigger("hourly__relay")
        self.wait(lambda: self.states("total") == ["success"], "the first total")

    def add(self, name, hours):
        rows = [
            {"id": self.random.randint(1, 999), "ts": hour(number, self.random.randrange(60)), "shard": "a"}
            for number in hours
            for _ in range(self.random.randint(1, 5))
        ]
        self.lake.load(f"lake.{name}").append(pa.Table.from_pylist(rows, SCHEMA))
        for row in rows:
            self.sums[name, row["ts"].hour] += row["id"]

    def add_late(self, orders, payments):
        """To that many hours of each. Every run that read one of them is to be repeated once."""
        late = {
            name: self.random.sample(range(4), n) for name, n in zip(RAW, (orders, payments), strict=True)
        }
        for name in filter(late.get, RAW):
            self.add(name, late[name])
        for dag, span in SPANS.items():
            hours = late["orders"] + late["payments"] * (dag != "hourly")
            self.repeats.update({(dag, number - number % span) for number in hours})
        assert self.publish() == "success"
        assert "stale" in self.ask("SELECT state FROM watermark_partitions WHERE table_name = 'lake.total'")

    def ask(self, sql):
        with self.ledger.begin() as connection:
            return connection.scalars(sqlalchemy.text(sql)).all()

    def repair(self):
        """Two at once."""
        return self.airflow.wait_for_run("repair", self.api.trigger("repair"), PATIENCE)

    def stopped(self, point):
        file = self.shared / f"stopped-{point}"
        return int(self.wait(lambda: file.exists() and file.read_text(), f"a task to reach {point}"))

    def kill_repair(self, point):
        self.ask_to_stop(point)
        run_id = self.api.trigger("repair")
        os.kill(self.stopped(point), signal.SIGKILL)
        assert self.airflow.wait_for_run("repair", run_id, PATIENCE) == "failed"
        # As if its claim had run out.
        self.ask("UPDATE watermark_repairs SET at = at - 600000 WHERE state = 'claimed' RETURNING at")

    def mend(self):
        def is_idle():
            states = [state for dag in SPANS for state in self.states(dag)]
            assert "failed" not in states
            return set(states) == {"success"}

        for _ in range(len(SPANS) + 1):
            self.wait(is_idle, "the repeated runs")
            if "stale" in self.ask("SELECT state FROM watermark_partitions"):
                assert self.repair() == "success"
        self.check()

    def check(self):
        def total(name, start, span):
            return sum(self.sums[name, number] for number in range(start, start + span))

        joined = {start: total("orders", start, 2) * total("payments", start, 2) for start in (0, 2)}
        truth = {
            "hourly": {start: total("orders", start, 1) for start in range(4)},
            "joined": joined,
            "total": {0: sum(joined.values())},
        }
        for dag, expected in truth.items():
            rows = self.lake.load(f"lake.{dag}").scan().to_arrow().to_pylist()
            assert sorted((row["ts"].hour, row["id"]) for row in rows) == list(expected.items())
            cleared = self.query(
                f"SELECT clear_number FROM dag_run WHERE dag_id = '{dag}' ORDER BY logical_date"
            )
            assert cleared == [self.repeats[dag, start] for start in expected]
        assert not {"stale", "partial"} & set(self.ask("SELECT state FROM watermark_partitions"))


@pytest.fixture
def pipeline(tmp_path, postgres, catalog_server):
    """The server that can go down alone has the ledger."""
    url, ledger_url = postgres.create_database(), catalog_server.create_database()
    lake = Lake(tmp_path / "lake", uri=postgres.create_database())
    env = {
        "FAULTS_FOLDER": str(tmp_path),
        "AIRFLOW_CONN_WATERMARK_LEDGER": ledger_url.replace("postgresql+psycopg2", "postgres"),
        "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "3",
        "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "30",
    }
    with Airflow(tmp_path / "airflow", database_url=url, env=env, preload=PRELOAD) as airflow:
        pipeline = Pipeline(airflow, url, lake, tmp_path)
        pipeline.deploy(catalog_server, ledger_url)
        yield pipeline
    pipeline.database.dispose()
    lake.catalog.close()


def nothing_fails(pipeline):
    pipeline.check()
    pipeline.add_late(orders=2, payments=1)


def repairs_the_ledger_and_the_scheduler_are_killed(pipeline):
    pipeline.add_late(orders=1, payments=0)
    pipeline.kill_repair("before-clear")
    pipeline.ask_to_stop("hourly")
    pipeline.kill_repair("after-clear")

    pipeline.stopped("hourly")
    (run_id,) = pipeline.query("SELECT run_id FROM dag_run WHERE dag_id = 'hourly' AND state = 'running'")
    pipeline.ledger_server.stop(signal.SIGQUIT)
    (pipeline.shared / "stopped-hourly").unlink()
    pipeline.airflow.wait_for_log("hourly", run_id, "declare", "is published again")
    pipeline.ledger_server.start()
    assert pipeline.airflow.wait_for_run("hourly", run_id, PATIENCE) == "success"

    pipeline.ask_to_stop("joined")
    assert pipeline.repair() == "success"
    pipeline.stopped("joined")
    pipeline.airflow.restart("scheduler", kill=True)


@pytest.mark.timeout(2400)
def test_every_output_equals_a_recomputation_and_no_change_repeats_a_run_twice(pipeline):
    for phase in (nothing_fails, repairs_the_ledger_and_the_scheduler_are_killed):
        began = time.monotonic()
        phase(pipeline)
        pipeline.mend()
        print(f"{phase.__name__}: {time.monotonic() - began:.0f} s")
    assert pipeline.repair() == "success"
    pipeline.check()
    assert pipeline.ask("SELECT state FROM watermark_repairs") == ["done"] * pipeline.repeats.total()
