"""What the release with ledger revision 0001 stored carries on. Its code wrote all of ``data/ledger-0001``.

``lake.orders`` (Iceberg, its own home) has learned for three days under a goal of 99%, with two sources.
``events`` (Delta) has an open backfill of 10:00, and ``lake.clicks`` (Paimon) is paused.
Each of those had 2 late rows.
"""

import base64
import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
import sqlalchemy
import time_machine

from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from airflow_watermark.runtime.binding import OLD_RECORD, VARIABLE
from tests.support.delta import Delta
from tests.support.lake import at
from tests.support.paimon import Paimon
from tests.support.users import run

DATA = Path(__file__).parent / "data/ledger-0001"
KEPT = ("partition_start", "released_at", "appended_rows", "late_rows", "changed_rows", "is_exact", "goal")


class Upgraded:
    def __init__(self, root, url):
        self.stored = json.loads((DATA / "stored.json").read_text().replace("<root>", str(root)))
        self.engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
        self.tables = {
            "iceberg": (IcebergWatermarkHook(), "lake.orders"),
            "delta": (DeltaWatermarkHook(), str(root / "events")),
            "paimon": (PaimonWatermarkHook(), "lake.clicks"),
        }

    def restore(self):
        with self.engine.begin() as connection:
            for statement in self.stored["schema"][self.engine.name]:
                connection.exec_driver_sql(statement)
            for name, rows in self.stored["rows"].items():
                table = sqlalchemy.Table(name, sqlalchemy.MetaData(), autoload_with=connection)
                connection.execute(table.insert(), [{k: decoded(v) for k, v in r.items()} for r in rows])

    def partitions(self):
        with self.engine.connect() as connection:
            rows = connection.exec_driver_sql("SELECT * FROM watermark_partitions").mappings()
            return {(row["format"], *(row[key] for key in KEPT)) for row in rows}

    def publish(self):
        return {kind: hook.publish_watermark(name) for kind, (hook, name) in self.tables.items()}

    def states(self, kind):
        hook, name = self.tables[kind]
        return [str(each.state) for each in hook.get_partitions(name, at("09:00"), at("13:00"))]


def decoded(value):
    return base64.b64decode(value["base64"]) if isinstance(value, dict) else value


@pytest.fixture
def old(lake, supervisor, ledger_url, tmp_path, monkeypatch):
    root = shutil.copytree(DATA, tmp_path / "old")
    monkeypatch.chdir(root)
    (tmp_path / "ledger").mkdir(exist_ok=True)
    for name, value in Paimon(root / "paimon").environment.items():
        monkeypatch.setenv(name, value)
    upgraded = Upgraded(root, ledger_url)
    upgraded.restore()
    lake.catalog.register_table("lake.orders", upgraded.stored["metadata"])
    supervisor.variables.update(upgraded.stored["variables"])
    with time_machine.travel(at("12:10")) as upgraded.clock:
        yield upgraded


def test_readers_see_what_they_saw_before_any_publisher_is_upgraded(old):
    for kind, (hook, name) in old.tables.items():
        seen, status = old.stored["seen"][kind], hook.get_status(name)
        assert (status.watermark.time, status.state) == (at(seen["watermark"]), seen["state"])
        assert seen["reason"].partition(";")[0] in status.reason
    assert old.states("delta") == ["ready", "held", "ready", "open"]


def test_the_first_publish_loses_nothing_that_was_counted_or_held(old, supervisor, lake):
    before = old.partitions()
    results = old.publish()
    assert before <= old.partitions()
    for kind, (hook, name) in old.tables.items():
        seen = old.stored["seen"][kind]
        assert results[kind].watermark.time >= at(seen["watermark"])
        assert hook.get_late_data(name).late_rows == seen["late_rows"]
    assert (old.states("delta"), results["paimon"].state) == (["ready", "held", "ready", "open"], "paused")
    assert list(lake.load().refs()) == ["main"]
    # That release's sensors go by the Paimon writer's watermark unless this record stops them.
    assert set(supervisor.variables) == {VARIABLE, OLD_RECORD + results["paimon"].publisher_key}
    [then], [now] = old.stored["seen"]["iceberg"]["report"], run("report", "lake.orders")[1]
    assert (now["verdict"], now["mean_wait_seconds"]) == (then["verdict"], then["mean_wait_seconds"])
    assert now["rows"] in (then["rows"], then["rows"] - 1)  # One row is from before the first watermark.


def test_what_was_learned_carries_over(old, lake):
    """A table that had to learn afresh would be warming up for days."""
    hook, name = old.tables["iceberg"]
    for step in range(1, 7):
        now = at("12:05") + step * timedelta(minutes=30)
        old.clock.move_to(now)
        times = [now - timedelta(seconds=45 * back + 1) for back in range(40)]
        lake.append(*[(shard, time) for shard in "ab" for time in times])
        result = hook.publish_watermark(name)
    assert (result.state, len(result.sources)) == ("advancing", 2)
    assert result.watermark.time >= at("13:00")


def test_a_table_in_the_ledger_goes_on_from_where_it_was(old):
    hook, name = old.tables["delta"]
    old.clock.move_to(at("13:20"))
    Delta(Path(name)).append("13:10")
    assert hook.publish_watermark(name).watermark.time == at("13:00")
    hook.end_backfill(name, at("10:00"), at("11:00"))
    assert old.states("delta") == ["ready"] * 4
    assert [each.late_rows for each in hook.get_partitions(name, at("08:00"), at("10:00"))] == [2, 0]
