"""Real tables, sensors, operators and a ledger, with a stand-in for Airflow's scheduler."""

from datetime import timedelta

import pytest
from airflow.sdk import DAG

from airflow_watermark.hooks.delta import DeltaWatermarkHook
from airflow_watermark.operators import DeclareWatermarkOperator, PropagateWatermarkOperator, RepairOperator
from airflow_watermark.sensors.multi import MultiTableWatermarkSensor
from airflow_watermark.tables import DeltaLakeTable, IcebergTable, PaimonTable
from tests.support.delta import Delta
from tests.support.lake import at, rows
from tests.support.tasks import context


class Job:
    """A Dag that waits for its inputs, writes a row to its output, and declares that."""

    def __init__(self, scene, name, inputs, hours, *, merges=False, **terms):
        self.scene, self.name, self.hours, self.merges = scene, name, hours, merges
        self.inputs = inputs
        self.output = Delta(scene.folder / name)
        self.output.create()
        self.ref = DeltaLakeTable(self.output.path)
        with DAG(name):
            self.sensor = MultiTableWatermarkSensor(task_id="ready", tables=inputs, **terms)
            self.last = (
                PropagateWatermarkOperator(task_id="last", table=self.ref, inputs=[])
                if merges
                else DeclareWatermarkOperator(task_id="last", table=self.ref)
            )
            self.sensor >> self.last

    def context(self, end):
        return context(end, timedelta(hours=self.hours), run_id=end)

    def wait(self, end):
        """The sensor's result, if it goes."""
        self.scene.table.wait()
        self.scene.airflow.states[self.name, end] = "running"
        return self.sensor.poke(self.context(end)).xcom_value

    def run(self, end):
        if result := self.wait(end):
            self.finish(end, result)
        return result

    def finish(self, end, result=None):
        self.scene.table.wait()
        self.output.append(rows(at(end) - timedelta(minutes=1)))
        self.last.inputs = result
        self.last.execute(self.context(end))
        self.scene.airflow.states[self.name, end] = "success"

    def partition(self, end):
        [found] = DeltaWatermarkHook().get_partitions(
            self.ref.table, at(end) - timedelta(hours=1), end=at(end)
        )
        return found


class Scene:
    def __init__(self, table, folder, airflow):
        self.table, self.folder, self.airflow, self.jobs = table, folder, airflow, {}
        kinds = {"Iceberg": IcebergTable, "Paimon": PaimonTable, "Delta": DeltaLakeTable}
        self.raw = kinds[type(table.writer).__name__.removesuffix("Writer")](table.name)
        table.set(event_time_column="ts", window_commits=1)
        table.publish("08:30")

    def job(self, name, *inputs, hours=1, **terms):
        refs = [each.ref for each in inputs] or [self.raw]
        self.jobs[name] = Job(self, name, refs, hours, **terms)
        return self.jobs[name]

    def fill(self):
        """Two rows in each of the hours that end at 10:00 and 11:00, and both are released."""
        self.table.publish("09:10", "09:20")
        self.table.publish("10:10", "10:20")
        self.table.publish("11:05")

    def late(self, *times):
        self.table.publish(*times, now=self.table.now)

    def after(self, minutes):
        self.table.wait(self.table.now + timedelta(minutes=minutes))

    def repair(self, after=16, **arguments):
        self.after(after)
        cleared = RepairOperator(task_id="repair", **arguments).execute(context())
        return [(each["dag_id"], each["run_id"]) for each in cleared]

    def mend(self, after=16):
        """One pass, and the runs that it cleared."""
        for name, end in (cleared := self.repair(after)):
            assert self.jobs[name].run(end)
        return cleared


@pytest.fixture
def scene(request, use, tmp_path, supervisor, quick_retries):
    return Scene(use(getattr(request, "param", "delta")), tmp_path, supervisor)
