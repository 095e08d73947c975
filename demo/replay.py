"""
Replays flights through the example Dags, on the data's clock.

That clock stands still while Airflow works. So the figures are the same on any machine, and they leave
out scheduling latency, which at this speed would turn each second into many minutes.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.holds import Range
from airflow_watermark.model.results import PartitionState
from airflow_watermark.model.times import to_millis
from demo.airflow_stack import AirflowStack
from demo.clock import set_time
from demo.long_run import GOAL
from demo.report import HOUR, Answer, Hour, Reading, clock, span
from demo.writer import COMMIT_INTERVAL, HOURLY_TABLE, TABLE, Writer

PUBLISHER, REPAIR = "publish_watermarks", "repair"
CONSUMER, DAILY = "hourly_flights", "daily_flights"
_DAGS = Path(__file__).resolve().parent.parent / "dags"
#: By file, what is changed in each example.
_EDITS = {
    # Only the publisher is on the data's clock. The repair gets a Dag of its own, which is run last, so
    # that every first answer can be shown.
    "publish_watermarks.py": (
        '    publish >> RepairOperator(task_id="repair"',
        f'import demo.clock\nwith DAG("{REPAIR}"):\n    RepairOperator(task_id="repair", settle="1s"',
    ),
    # Airflow's own clock is years past any deadline.
    "flights_rollup.py": ('deadline="2h",', ""),
}
_SETTINGS = {"completeness": GOAL}


class DemoError(Exception):
    """The demo could not finish."""


class Replay:
    """:param hours: The start of each hour to process, in order."""

    def __init__(self, airflow: AirflowStack, writer: Writer, hours: Sequence[datetime]) -> None:
        self._airflow = airflow
        self._writer = writer
        self._hours = hours
        self._hook = IcebergWatermarkHook()
        self._now = hours[0]
        self._runs: dict[datetime, str] = {}
        self._waiting: list[datetime] = []
        #: The ranges that wait although the watermark has passed them.
        self._held: list[Range] = []
        self._waking: list[datetime] = []
        self._released: dict[datetime, datetime] = {}

    def add_dags(self) -> None:
        for name, (old, new) in _EDITS.items():
            source = (_DAGS / name).read_text()
            if old not in source:
                raise DemoError(f"dags/{name} no longer has {old!r}, which the demo replaces.")
            self._airflow.add_dag_file(name, source.replace(old, new))

    def learn(self) -> None:
        """The first publish, which learns from the rows that the table was loaded with."""
        set_time(to_millis(self._now))
        self._say(f"The publisher learns from the {self._writer.loaded:,} flights of the two weeks before.")
        self._hook.publish_watermark(TABLE, settings=_SETTINGS)

    def run(self) -> None:
        end = self._hours[-1] + HOUR
        # Past the last release, for the stragglers: the final counts must be final.
        while self._now < end or self._waiting or any(f.event_time < end for f in self._writer.pending):
            if not self._writer.pending:
                raise DemoError(f"The data ends before the watermark reaches {clock(end)}. Try another day.")
            self._now += COMMIT_INTERVAL
            self._tick()
        self._wait_until_woken()
        self.publish()
        self._say("The last of the day's rows is in. Reading the results.")

    def results(self, fixed_delay: timedelta) -> list[Hour]:
        final = self._writer.event_times()
        return [self._result(start, final, fixed_delay) for start in self._hours]

    def repair(self) -> tuple[list[Answer], int]:
        """Starts the day's run, and repairs until nothing is left. Gives each hour, and the day's total."""
        api, start, end = self._airflow.api, self._hours[0], self._hours[-1] + HOUR
        first = {hour: api.xcom(CONSUMER, run_id, "rollup") for hour, run_id in self._runs.items()}
        day = self._start(DAILY, start, end)
        partitions = self._hook.get_partitions(HOURLY_TABLE, start, end)
        if stale := [each for each in partitions if each.state is PartitionState.STALE]:
            self._airflow.wait_for_task(DAILY, day, "ready", "deferred")
            self._say(f"{DAILY} waits, as {HOURLY_TABLE} is stale in {len(stale)} of its hours.")
            self._say(f"{span(stale[0].start, stale[0].end)} says why (in UTC): {stale[0].reason}.")
        repeats = Counter[tuple[str, str]]()
        while cleared := self._clear_outdated_runs():
            self._say(f"RepairOperator repeats {len(cleared)} of the runs.")
            for run in cleared:
                self._expect_success(*run)
            repeats.update(cleared)
        self._expect_success(DAILY, day)
        times = self._writer.event_times()
        answers = [
            Answer(
                hour,
                first=first[hour],
                repeats=repeats[CONSUMER, run_id],
                last=api.xcom(CONSUMER, run_id, "rollup"),
                truth=sum(hour <= time < hour + HOUR for time in times),
            )
            for hour, run_id in self._runs.items()
        ]
        return answers, api.xcom(DAILY, day, "total")

    def _clear_outdated_runs(self) -> list[tuple[str, str]]:
        self._expect_success(REPAIR, run_id := self._airflow.api.trigger(REPAIR))
        cleared = self._airflow.api.xcom(REPAIR, run_id, "repair") or ()
        return [(run["dag_id"], run["run_id"]) for run in cleared]

    def leave_a_run_waiting(self) -> None:
        """Start the run of the hour in which the replay ended, so that there is a deferred one to see."""
        start = self._now.replace(minute=0)
        run_id = self._start(CONSUMER, start, start + HOUR)
        self._airflow.wait_for_task(CONSUMER, run_id, "ready", "deferred")

    def publish(self) -> None:
        self._expect_success(PUBLISHER, self._airflow.api.trigger(PUBLISHER))

    def _start(self, dag_id: str, start: datetime, end: datetime) -> str:
        interval = {"data_interval_start": start.isoformat(), "data_interval_end": end.isoformat()}
        return self._airflow.api.trigger(dag_id, start, dag_run_id=f"from__{start:%Y-%m-%dT%HZ}", **interval)

    def _tick(self) -> None:
        if self._writer.is_due(self._now):
            self._wait_until_woken()  # Or a sensor might be handed a later snapshot than its release's.
        rows = self._writer.commit(self._now)
        set_time(to_millis(self._now))
        if (ended := self._now - HOUR) in self._hours:
            self._runs[ended] = self._start(CONSUMER, ended, self._now)
            self._waiting.append(ended)
        if self._now == self._writer.outage[0]:
            self._say("INJECTED OUTAGE: the writer stops for four hours.")
        elif self._now == self._writer.outage[1]:
            self._say(f"INJECTED OUTAGE over: the writer commits its backlog of {rows} rows.")
        if self._waiting:
            # Most runs would release nothing, and starting each of them as a Dag run would take an hour.
            preview = self._hook.publish_watermark(TABLE, settings=_SETTINGS, dry_run=True)
            if preview.advanced or list(preview.held) != self._held:
                self._held = list(preview.held)
                self._release()
            elif self._now.minute % 30 == 0:
                # A dry run remembers nothing, so each would have more commits to read than the last.
                self._hook.publish_watermark(TABLE, settings=_SETTINGS)
                if self._now == self._writer.outage[1] - HOUR:
                    self._say(f"It holds, and says why (in UTC): {preview.reason}.")

    def _release(self) -> None:
        self.publish()
        watermark = self._hook.get_watermark(TABLE)
        if watermark is None:
            raise DemoError(f"{PUBLISHER} published nothing: {self._hook.get_status(TABLE)}")
        partitions = self._hook.get_partitions(TABLE, self._waiting[0], self._waiting[-1] + HOUR)
        states = {to_millis(each.start): each.state for each in partitions}
        ready = [start for start in self._waiting if states[to_millis(start)] is PartitionState.READY]
        self._waking += ready
        self._released |= dict.fromkeys(ready, self._now)
        self._waiting = [start for start in self._waiting if start not in ready]
        woken = ", ".join(span(start, start + HOUR) for start in ready) or "nothing yet"
        progress = f"{len(self._released)} of {len(self._hours)} hours"
        self._say(f"Watermark {clock(watermark.time)} wakes {woken}  ({progress})")

    def _wait_until_woken(self) -> None:
        while self._waking:
            self._airflow.wait_for_task(CONSUMER, self._runs[self._waking.pop()], "ready", "success")

    def _expect_success(self, dag_id: str, run_id: str) -> None:
        if self._airflow.wait_for_run(dag_id, run_id) != "success":
            failed = [
                t for t, state in self._airflow.api.task_states(dag_id, run_id).items() if state == "failed"
            ]
            logs = [line for task in failed for line in self._airflow.task_log(dag_id, run_id, task)]
            raise DemoError("\n".join([f"{dag_id} failed in run {run_id}:", *logs]))

    def _result(self, start: datetime, final: Sequence[datetime], delay: timedelta) -> Hour:
        end, run_id = start + HOUR, self._runs[start]
        self._expect_success(CONSUMER, run_id)
        released = self._released[start]
        return Hour(
            start,
            watermark=Reading(released - end, self._airflow.api.xcom(CONSUMER, run_id, "rollup")),
            fixed=Reading(delay, self._writer.count(start, end, as_of=end + delay)),
            rows=sum(start <= time < end for time in final),
            in_outage=start < self._writer.outage[1] and end > self._writer.outage[0],
        )

    def _say(self, news: str) -> None:
        print(f"  {clock(self._now, '%a %H:%M')}  {news}", flush=True)
