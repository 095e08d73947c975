"""
Replays flights through the example Dags, on the data's clock.

That clock stands still while Airflow works. So the figures are the same on any machine, and they leave
out scheduling latency, which at this speed would turn each second into many minutes.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.times import to_millis
from demo.airflow_stack import AirflowStack
from demo.clock import set_time
from demo.long_run import GOAL
from demo.report import HOUR, Hour, Reading, clock, span
from demo.writer import COMMIT_INTERVAL, TABLE, Writer

PUBLISHER = "publish_watermarks"
CONSUMER = "hourly_iceberg_consumer"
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
        self._waking: list[datetime] = []
        self._released: dict[datetime, datetime] = {}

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
        self._say("The last of the day's rows is in. Reading the results.")

    def results(self, fixed_delay: timedelta) -> list[Hour]:
        final = self._writer.event_times()
        return [self._result(start, final, fixed_delay) for start in self._hours]

    def leave_a_run_waiting(self) -> None:
        """Start the run of the hour in which the replay ended, so that there is a deferred one to see."""
        run_id = self._start_consumer(self._now.replace(minute=0))
        self._airflow.wait_for_task(CONSUMER, run_id, "wait", "deferred")

    def publish(self) -> None:
        self._expect_success(PUBLISHER, self._airflow.api.trigger(PUBLISHER))

    def _start_consumer(self, start: datetime) -> str:
        interval = {"data_interval_start": start.isoformat(), "data_interval_end": (start + HOUR).isoformat()}
        return self._airflow.api.trigger(
            CONSUMER, start, dag_run_id=f"hour__{start:%Y-%m-%dT%HZ}", **interval
        )

    def _tick(self) -> None:
        if self._writer.is_due(self._now):
            self._wait_until_woken()  # Or a sensor might be handed a later snapshot than its release's.
        rows = self._writer.commit(self._now)
        set_time(to_millis(self._now))
        if (ended := self._now - HOUR) in self._hours:
            self._runs[ended] = self._start_consumer(ended)
            self._waiting.append(ended)
        if self._now == self._writer.outage[0]:
            self._say("INJECTED OUTAGE: the writer stops for four hours.")
        elif self._now == self._writer.outage[1]:
            self._say(f"INJECTED OUTAGE over: the writer commits its backlog of {rows} rows.")
        if self._waiting:
            # Most runs would release nothing, and starting each of them as a Dag run would take an hour.
            preview = self._hook.publish_watermark(TABLE, settings=_SETTINGS, dry_run=True)
            if preview.advanced:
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
        ready = [start for start in self._waiting if start + HOUR <= watermark.time]
        self._waking += ready
        self._released |= dict.fromkeys(ready, self._now)
        self._waiting = self._waiting[len(ready) :]
        woken = f"wakes {span(ready[0], ready[-1] + HOUR)}" if ready else "wakes nothing yet"
        self._say(
            f"Watermark {clock(watermark.time)} {woken}  ({len(self._released)} of {len(self._hours)} hours)"
        )

    def _wait_until_woken(self) -> None:
        while self._waking:
            self._airflow.wait_for_task(CONSUMER, self._runs[self._waking.pop()], "wait", "success")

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
            watermark=Reading(released - end, self._airflow.api.xcom(CONSUMER, run_id, "count_flights")),
            fixed=Reading(delay, self._writer.count(start, end, as_of=end + delay)),
            rows=sum(start <= time < end for time in final),
            in_outage=start < self._writer.outage[1] and end > self._writer.outage[0],
        )

    def _say(self, news: str) -> None:
        print(f"  {clock(self._now, '%a %H:%M')}  {news}", flush=True)
