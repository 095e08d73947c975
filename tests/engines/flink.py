"""A real Flink cluster, driven one step at a time: feed rows, take a checkpoint."""

from contextlib import contextmanager

from airflow_watermark.model.times import to_millis
from tests.engines.jvm import Jvm, sql_options
from tests.support.lake import at

_OPEN = ("java.lang", "java.net", "java.nio", "java.time", "java.util", "java.util.concurrent.atomic")
_CLUSTER = {
    **{f"{part}.bind-host": "127.0.0.1" for part in ("jobmanager", "taskmanager")},
    "jobmanager.rpc.address": "127.0.0.1",
    "taskmanager.host": "127.0.0.1",
    "rest.address": "127.0.0.1",
    "rest.bind-address": "127.0.0.1",
    "rest.bind-port": "0",
    "taskmanager.memory.managed.size": "512m",
    "taskmanager.memory.network.min": "64m",
    "taskmanager.memory.network.max": "64m",
    "classloader.check-leaked-classloader": "false",
    "heartbeat.timeout": "10min",
    "pekko.ask.timeout": "5min",
}
_BATCH = {"execution.runtime-mode": "batch", "parallelism.default": 1, "table.dml-sync": True}


def pairs(options):
    return [f"{key}={value}" for key, value in options.items()]


class Flink:
    def __init__(self, jvm, folder):
        self.jvm = jvm
        self._checkpoints = folder / "checkpoints"
        self._jobs = []
        jvm.call("start", *pairs(_CLUSTER))
        self.reset()

    def reset(self):
        """Cancel every job, and forget the catalogs and the feed."""
        while self._jobs:
            self.jvm.call("cancel", self._jobs.pop())
        self.jvm.call("clear")
        self._definitions, self.zone = [], "UTC"

    def define(self, statement):
        """Run a `CREATE` statement ahead of every later statement."""
        self._definitions.append(statement)

    def add_catalog(self, name, options):
        self.define(f"CREATE CATALOG {name} WITH {sql_options(options)}")

    def add_feed(self, time_type="TIMESTAMP_LTZ(3)", watermark=None):
        """The source table `feed`, which `Job.feed` fills."""
        clause = f", WATERMARK FOR ts AS {watermark}" if watermark else ""
        columns = f"id BIGINT NOT NULL, ts {time_type}, shard STRING{clause}"
        self.define(f"CREATE TEMPORARY TABLE feed ({columns}) WITH ('connector' = 'feed')")

    def sql(self, statement):
        """Run a statement as a batch, and return its rows."""
        self._open_session(_BATCH)
        return self.jvm.call("query", statement)

    def compact_iceberg(self, catalog, table):
        self._open_session(_BATCH)
        self.jvm.call("compact-iceberg", catalog, table)

    def stream(self, statement, restore=None):
        """Start a streaming job with parallelism 2."""
        settings = {
            "execution.runtime-mode": "streaming",
            "parallelism.default": 2,
            "execution.checkpointing.interval": "3650d",
            "execution.checkpointing.dir": self._checkpoints.as_uri(),
            "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
        }
        self._open_session(settings | ({"execution.state-recovery.path": restore} if restore else {}))
        [[job_id]] = self.jvm.call("submit", statement)
        self._jobs.append(job_id)
        return Job(self.jvm, job_id)

    def _open_session(self, settings):
        # One for each statement, as a session cannot change its runtime mode.
        common = {"table.local-time-zone": self.zone, "restart-strategy.type": "none"}
        self.jvm.call("session", *pairs(common | settings))
        for definition in self._definitions:
            self.jvm.call("query", definition)


class Job:
    def __init__(self, jvm, job_id):
        self._jvm, self.id = jvm, job_id

    def feed(self, *rows):
        """Emit `(subtask, id, time)` rows, and wait until the source has. The shard is the subtask's."""
        lines = [f"{task},{key},{to_millis(at(time))},shard-{task}" for task, key, time in rows]
        self._jvm.call("feed", self.id, *lines)

    def checkpoint(self):
        """Complete a checkpoint, and return its path. The sink commits a moment later."""
        [[path]] = self._jvm.call("checkpoint", self.id)
        return path

    def cancel(self):
        self._jvm.call("cancel", self.id)
        self._jvm.call("rewind")

    def end_input(self):
        self._jvm.call("end", self.id)


@contextmanager
def flink_cluster(folder, zone="UTC"):
    opens = (f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in _OPEN)
    with Jvm("flink", folder, f"-Duser.timezone={zone}", *opens) as jvm:
        yield Flink(jvm, folder)
