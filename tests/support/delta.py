"""Real Delta tables, written by deltalake. What its writer cannot do is added to the log by hand."""

import json
import time
from contextlib import contextmanager

import pyarrow as pa
import pytest

from tests.support.lake import SCHEMA, at, rows


class Delta:
    def __init__(self, path):
        self.directory = path
        self.path = str(path)

    def open(self):
        from deltalake import DeltaTable

        return DeltaTable(self.path)

    def create(self, schema=SCHEMA, committed=None, **options):
        from deltalake import DeltaTable

        with self.dated(committed):
            DeltaTable.create(self.path, schema, **options)
        return self

    def append(self, *times, shard="a", committed=None, **options):
        """Takes times as `rows` does, or one Arrow table. Returns the new version."""
        from deltalake import write_deltalake

        data = times[0] if isinstance(times[0], pa.Table) else rows(*times, shard=shard)
        with self.dated(committed):
            write_deltalake(self.path, data, **{"mode": "append", **options})
        return self.version

    def merge(self, data, committed=None):
        """An upsert by id."""
        with self.dated(committed):
            merge = self.open().merge(data, "s.id = t.id", source_alias="s", target_alias="t")
            merge.when_matched_update_all().when_not_matched_insert_all().execute()
        return self.version

    def add_column(self, name, *times, committed=None):
        """By a merge, for which deltalake gives the table a new id."""
        source = rows(*times).append_column(name, pa.array(["x"] * len(times)))
        with self.dated(committed):
            merge = self.open().merge(source, "false", source_alias="s", target_alias="t", merge_schema=True)
            merge.when_not_matched_insert_all().execute()
        return self.version

    def save_as_table(self, *times, committed=None, **options):
        """An overwrite, as Spark logs that of `saveAsTable`."""
        self.append(*times, committed=committed, mode="overwrite", **options)
        with self.edit(self.version) as actions:
            actions[0]["commitInfo"] |= {"operation": "CREATE OR REPLACE TABLE AS SELECT"}
        return self.version

    @contextmanager
    def dated(self, committed):
        """Gives the block's commit, if any, that time or Python's. The writer's clock cannot be set."""
        before = set(self.log.glob("*.json"))
        yield
        if self.file(self.version) in before:
            return
        with self.edit(self.version) as actions:
            actions[0]["commitInfo"]["timestamp"] = int(
                (at(committed).timestamp() if committed else time.time()) * 1000
            )

    @property
    def version(self):
        return max(int(file.name[:20]) for file in self.log.glob("?" * 20 + ".json"))

    @property
    def log(self):
        return self.directory / "_delta_log"

    def file(self, version, suffix="json"):
        return self.log / f"{version:020}.{suffix}"

    def actions(self, version):
        return [json.loads(line) for line in self.file(version).read_text().splitlines()]

    def action(self, version, kind):
        return next(action[kind] for action in self.actions(version) if kind in action)

    @contextmanager
    def edit(self, version):
        actions = self.actions(version)
        yield actions
        self.file(version).write_text("\n".join(map(json.dumps, actions)))

    def commit(self, *actions, **info):
        version = self.version + 1
        lines = [{"commitInfo": {"timestamp": 1_800_000_000_000, **info}}, *actions]
        self.file(version).write_text("\n".join(map(json.dumps, lines)))
        return version

    def compact_and_vacuum(self, committed=None):
        with self.dated(committed):
            self.open().optimize.compact()
        self.open().vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)

    def clean_up(self, before):
        """A checkpoint of the head, and no log file older than that version."""
        self.open().create_checkpoint()
        for file in self.log.glob("0*"):
            if int(file.name[:20]) < before:
                file.unlink()


@pytest.fixture
def delta(tmp_path):
    return Delta(tmp_path / "delta" / "orders")
