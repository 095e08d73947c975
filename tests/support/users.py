"""A table in each format and home, as its users reach it: by hooks, sensors, the command and the views."""

import json
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from io import StringIO

import pytest
import sqlalchemy
import time_machine
from airflow.sdk import DAG

from airflow_watermark.cli.main import main
from tests.support.lake import at
from tests.support.tasks import context
from tests.support.writers import HOMES

HOUR = timedelta(hours=1)


def moment(time):
    return at(time) if isinstance(time, str) else time


def run(*words):
    """The command's exit code, and what it printed as JSON."""
    with redirect_stdout(StringIO()) as printed:
        code = main([*map(str, words), "--json"])
    return code, json.loads(printed.getvalue())


class UsedTable:
    """Times are as for `at`. The clock stands still between the steps, each of which takes a second."""

    def __init__(self, writer, home, clock, ledger_url):
        self.writer, self.home, self.clock, self.ledger_url = writer, home, clock, ledger_url
        self.name, self.now = writer.name, at("00:00")

    @property
    def hook(self):
        self.wait()
        return self.writer.hook()

    def wait(self, until=None):
        self.now = max(self.now + timedelta(seconds=1), moment(until) or self.now)
        self.clock.move_to(self.now)

    def set(self, **settings):
        settings = {"store": self.home, **settings}
        words = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
        code, printed = self.command("init", *words)
        assert code == 0, printed
        return self

    def append(self, *times, now=None):
        """A time may be a `(shard, time)` pair. The clock is then at least a minute past each."""
        pairs = [time if isinstance(time, tuple) else ("a", time) for time in times]
        pairs = [(shard, moment(time)) for shard, time in pairs]
        self.wait(now or max(time for _, time in pairs) + timedelta(minutes=1))
        return self.writer.append(pairs, int(self.now.timestamp() * 1000))

    def publish(self, *times, now=None):
        if times:
            self.append(*times, now=now)
        self.wait(now)
        return self.hook.publish_watermark(self.name)

    def roll_back(self, to):
        self.wait()
        self.writer.roll_back(to)

    def command(self, name, *words):
        self.wait()
        return run(name, self.name, *words, *self.writer.flags)

    def goes(self, start, dag_id="hourly"):
        """Whether a sensor releases the hour that starts then."""
        sensor = self.writer.sensor(task_id="ready", table=self.name, dag=DAG(dag_id))
        return bool(sensor.poke(context((moment(start) + HOUR).isoformat())))

    def partition(self, start):
        [found] = self.writer.hook().get_partitions(self.name, moment(start), moment(start) + HOUR)
        return found

    def view(self, name="watermark_partitions"):
        engine = sqlalchemy.create_engine(self.ledger_url, poolclass=sqlalchemy.NullPool)
        with engine.connect() as connection:
            return list(connection.exec_driver_sql(f"SELECT * FROM {name}").mappings())

    def viewed(self):
        """The rows of `watermark_partitions`, by their start."""
        rows = {row["partition_start"]: row for row in self.view()}
        return {start if isinstance(start, datetime) else at(start): row for start, row in rows.items()}

    def late(self):
        """The late rows of each partition that has any, or changed ones, by its start."""
        return {each.start: each.late_rows for each in self.hook.get_late_data(self.name).partitions}


@pytest.fixture
def use(tmp_path, monkeypatch, supervisor, request):
    """Makes the table. Its ledger is the fixture `ledger_url`'s if the test has that, and else a file."""

    def make(home):
        kind, store = HOMES[home]
        writer = kind(tmp_path / "lake")
        for name, value in writer.environment.items():
            monkeypatch.setenv(name, value)
        return UsedTable(writer, store, clock, url)

    if "ledger_url" in request.fixturenames:
        url = request.getfixturevalue("ledger_url")
    else:
        url = f"sqlite:///{request.getfixturevalue('ledger_file')}"
    with time_machine.travel(at("00:00"), tick=False) as clock:
        yield make


@pytest.fixture(params=HOMES)
def table(request, use):
    return use(request.param)
