"""A Paimon table, and the Flink job that writes it."""

import json

from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.model.times import to_millis
from demo.processes import wait_until
from tests.engines.jvm import sql_options
from tests.support.lake import at

TABLE = "paimon.lake.orders"
INSERT = f"INSERT INTO {TABLE} SELECT * FROM feed"
TEN_MINUTES = "ts - INTERVAL '10' MINUTE"


class Orders:
    def __init__(self, flink, warehouse):
        self.flink = flink
        self.folder = warehouse / "lake.db" / "orders"
        self.job = None
        self._fed = []

    def start(self, options=None, *, keyed=True, time_type="TIMESTAMP_LTZ(3)", watermark=TEN_MINUTES):
        key = ", PRIMARY KEY (id) NOT ENFORCED" if keyed else ""
        clause = "WITH " + sql_options({"bucket": 2 if keyed else -1, **(options or {})})
        self.flink.add_feed(time_type, watermark)
        self.flink.sql("CREATE DATABASE paimon.lake")
        self.flink.sql(f"CREATE TABLE {TABLE} (id BIGINT, ts {time_type}, shard STRING{key}) {clause}")
        self.job = self.flink.stream(INSERT)

    def commit(self, *times):
        """Checkpoint a row at each time, from subtasks 0 and 1 in turn, and wait for all that follows."""
        rows = [(n % 2, len(self._fed) + n, time) for n, time in enumerate(times)]
        self._fed += rows
        before = {s["commitUser"]: s["commitIdentifier"] for s in self._snapshots()}
        self.job.feed(*rows)
        self.job.checkpoint()
        # One checkpoint can make two snapshots and a tag. The next one's snapshot shows that it is done.
        checkpoint = int(self.job.checkpoint().rpartition("-")[2])

        def committed():
            mine = [s for s in self._snapshots() if s["commitIdentifier"] == checkpoint]
            return any(before.get(s["commitUser"], 0) < checkpoint for s in mine)

        wait_until(committed, f"the commit of checkpoint {checkpoint}", interval=0.05)

    def system_table(self):
        """`{snapshot id: (commit kind, watermark)}`, as Flink reports them."""
        rows = self.flink.sql(
            "SELECT snapshot_id, commit_kind, `watermark` FROM paimon.lake.`orders$snapshots`"
        )
        return {int(id_): (kind, None if value == "null" else int(value)) for id_, kind, value in rows}

    def assert_same_as_system_table(self, time):
        watermark, snapshots = PaimonWatermarkHook().get_watermark("lake.orders"), self.system_table()
        assert watermark.snapshot_id == max(snapshots)
        assert to_millis(watermark.time) == snapshots[max(snapshots)][1] + 1 == to_millis(at(time)) + 1

    def missing(self, before, hint=None):
        """Ids of rows with an event time before `before` that a batch read does not return."""
        options = f"/*+ OPTIONS{sql_options(hint)} */" if hint else ""
        found = {int(key) for [key] in self.flink.sql(f"SELECT id FROM {TABLE} {options}")}
        return {key for _, key, time in self._fed if at(time) < before} - found

    def _snapshots(self):
        paths = sorted(self.folder.glob("snapshot/snapshot-*"), key=lambda p: int(p.name.partition("-")[2]))
        return [json.loads(path.read_text()) for path in paths]
