"""What the fault test does to a running Airflow and its table, and what it can see of them."""

import json
import os
import signal
from datetime import timedelta
from pathlib import Path

import sqlalchemy

from tests.support.lake import at

WAYS = ("cron", "events")
ASSETS = ("first", "second")
RELAY = "events__relay"
CURSOR = "airflow_watermark.cursor.events"
PATIENCE = 600


def hour(number, minute=0):
    return at("00:00") + timedelta(hours=number, minutes=minute)


class Scene:
    def __init__(self, airflow, database_url, lake, shared):
        self.airflow, self.api, self.lake, self.shared = airflow, airflow.api, lake, shared
        self.database = sqlalchemy.create_engine(database_url)
        self.written = 0

    def deploy(self):
        self.lake.create()
        self.lake.append(hour(0, 5))
        self.airflow.add_connection("iceberg_default", "iceberg", {"type": "sql", **self.lake.options})
        self.airflow.add_dag_file("faults.py", Path(__file__).with_name("dags.py").read_text())
        self.airflow.wait_for_dags(*WAYS, "publish", "on_first", "on_second")
        self.airflow.wait_for_watchers("events", 3)

    def query(self, sql):
        with self.database.begin() as connection:
            return connection.scalars(sqlalchemy.text(sql)).all()

    def wait(self, check, what):
        return self.airflow.wait(check, what, PATIENCE)

    def write(self, through):
        """Complete the hours before `through` with their second rows, and give that hour its first."""
        times = [hour(number, minute) for number in range(self.written, through) for minute in (5, 40)]
        self.lake.append(*times[1:])
        self.lake.append(hour(through, 5))
        self.written = through

    def publish(self):
        return self.airflow.wait_for_run("publish", self.api.trigger("publish"), PATIENCE)

    def advance(self, through):
        self.write(through)
        assert self.publish() == "success"
        assert self.watermark() == hour(through)

    def watermark(self):
        return at(self.lake.load().properties["watermark.finalized-through"])

    def cursor(self):
        return at(json.loads(self.api.request("GET", f"variables/{CURSOR}")["value"])["next"])

    def records(self, way):
        path = self.shared / f"{way}.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def states(self, dag_id):
        return self.query(f"SELECT state FROM dag_run WHERE dag_id = '{dag_id}' ORDER BY id")

    def is_deferred(self, way):
        return self.query(f"SELECT run_id FROM task_instance WHERE dag_id = '{way}' AND state = 'deferred'")

    def settle(self, through):
        """Wait for both ways to finish the hours before `through`, and for the next sensor to defer."""

        def settled():
            states = [self.states(way) for way in WAYS]
            assert not any("failed" in of_way for of_way in states), states
            return all(of_way.count("success") >= through for of_way in states) and self.is_deferred("cron")

        self.wait(settled, f"both ways to finish {through} hours")
        assert [len(self.records(way)) for way in WAYS] == [through, through]
        self.announced(through)

    def announced(self, through):
        """Both ways can finish while the watchers start or move, and these see only the newest watermark."""

        def heard():
            return all(any(time >= hour(through) for time in self.asset_events(name)) for name in ASSETS)

        self.wait(heard, f"both assets to hear of hour {through}")

    def ask_to_stop(self, point):
        (self.shared / f"stop-{point}").touch()

    def stopped(self, point):
        """The id of the task's process, once it is there."""
        self.wait(lambda: not (self.shared / f"stop-{point}").exists(), f"a task to reach {point}")
        return int((self.shared / f"stopped-{point}").read_text())

    def kill_publisher(self, point):
        self.ask_to_stop(point)
        run_id = self.api.trigger("publish")
        os.kill(self.stopped(point), signal.SIGKILL)
        assert self.airflow.wait_for_run("publish", run_id, PATIENCE) == "failed"

    def watcher_hosts(self):
        """The triggerer jobs that hold asset watchers."""
        return set(self.query("SELECT triggerer_id FROM trigger WHERE classpath LIKE '%Watcher'"))

    def asset_events(self, name):
        extras = self.query(
            "SELECT asset_event.extra FROM asset_event JOIN asset ON asset.id = asset_id "
            f"WHERE name = '{name}' ORDER BY asset_event.id"
        )
        return [at(extra["payload"]["watermark"]) for extra in extras]
