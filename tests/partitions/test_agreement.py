"""On random histories, the sensor, the commands, the views and the page say the same of each partition."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from airflow_watermark.model.times import to_millis
from tests.support.lake import at
from tests.support.page import Site
from tests.support.users import HOUR, run

SETTINGS = {"auto": {"completeness": "99%"}, "min": {"policy": "min", "window_commits": 1}}
KEYS = ("state", "basis", "rows", "late_rows", "revision")


def hour_of(time):
    return time.replace(minute=0, second=0, microsecond=0)


class History:
    """Drives a table, and counts its rows for itself."""

    def __init__(self, table, seed):
        self.table, self.random = table, random.Random(seed)
        self.rows, self.watermark, self.backfill = Counter(), at("00:00"), None
        self.touched = set()

    def pick_hour(self):
        return max(hour_of(self.table.now) - self.random.randint(1, 9) * HOUR, at("00:00"))

    def append(self, times):
        self.head = self.table.append(*times, now=self.table.now)
        self.rows.update(map(hour_of, times))
        self.touched |= set(map(hour_of, times))

    def stream(self):
        self.table.wait(self.table.now + timedelta(minutes=self.random.choice([40, 70, 190])))
        self.append([self.table.now - timedelta(minutes=self.random.randint(1, 30)) for _ in range(5)])

    def late_rows(self):
        self.append([self.pick_hour() + timedelta(minutes=10)] * self.random.randint(1, 4))

    def begin_or_end_backfill(self):
        start, hook = self.backfill or self.pick_hour(), self.table.hook
        (hook.end_backfill if self.backfill else hook.begin_backfill)(self.table.name, start, start + HOUR)
        self.backfill = None if self.backfill else start
        self.touched.add(start)

    def roll_back(self):
        """Of rows that were never published, so that the watermark stands."""
        self.table.append(self.table.now - timedelta(seconds=1), now=self.table.now)
        self.table.roll_back(self.head)
        self.stream()

    def run(self, days):
        rarer = [self.late_rows, self.late_rows, self.begin_or_end_backfill, self.roll_back]
        for step in range(16):
            if step == 9:
                self.table.wait(self.table.now + timedelta(days=days))
            (self.stream if step % 2 == 0 or step == 9 else self.random.choice(rarer))()
            if published := self.table.publish().watermark:
                self.watermark = published.time


@pytest.mark.parametrize(
    ("home", "policy", "days"),
    [
        ("iceberg", "min", 31),
        ("iceberg", "auto", 0),
        ("iceberg-ledger", "auto", 30),
        ("paimon", "min", 0),
        ("paimon", "auto", 30),
        ("delta", "min", 31),
    ],
)
def test_every_surface_agrees(use, home, policy, days):
    table = use(home).set(event_time_column="ts", valid_from=at("00:00"), **SETTINGS[policy])
    history = History(table, f"{home} {policy} {days}")
    history.run(days)
    start, end = at("00:00"), hour_of(table.now) + 2 * HOUR
    found = {each.start: each for each in table.hook.get_partitions(table.name, start, end)}
    told = {
        time: [str(each.state), *(getattr(each, key) for key in KEYS[1:])] for time, each in found.items()
    }
    rows = Counter({time: each.rows for time, each in found.items()})
    # Under min, no file is opened only to share its timely rows between two hours.
    assert rows == history.rows if policy == "auto" else rows.total() == history.rows.total()
    late = {time: each.late_rows for time, each in found.items() if each.late_rows}
    assert late == table.late()

    printed = table.command("partitions", "--start", start, "--end", end)[1]
    assert {at(each["start"]): [each[key] for key in KEYS] for each in printed} == told
    for time, row in table.viewed().items():
        columns = ("state", "basis", "appended_rows", "late_rows", "revision")
        assert time < start or [row[column] for column in columns] == told[time]
        assert bool(row["is_final"]) == (row["state"] == "ready")

    edge = {history.watermark - HOUR, history.watermark, history.backfill or start}
    held = [time for time, each in found.items() if str(each.state) == "held"]
    for time in {*edge, *held[:3], *history.random.sample(sorted(history.touched), 3)} & found.keys():
        waited = table.command("wait", "--target", time + HOUR, "--timeout", "0")[0]
        assert table.goes(time) == (waited == 0) == (told[time][0] == "ready")

    [status], [report] = table.command("status")[1], run("report", table.name)[1]
    assert at(status["watermark"]) == history.watermark
    since = at(report["since"])
    assert report["late_rows"] == sum(count for time, count in late.items() if time >= since)
    with Site() as site:
        site.reads(ref := table.writer.hook()._ref(table.name))
        page = site.detail(ref, start=(end - 48 * HOUR).isoformat(), end=end.isoformat())
        [row] = site.tables().values()
    shown = {at(each["start"]): [each[key] for key in KEYS] for each in page["partitions"]}
    assert {time: each for time, each in shown.items() if time >= start} == {
        time: each for time, each in told.items() if time >= end - 48 * HOUR
    }
    assert (page["state"], page["watermark"]) == (status["state"], status["watermark"])
    for surface in (page, row):
        assert (surface["verdict"], surface["late_share"]) == (report["verdict"], report["late_share"])
    assert to_millis(at(page["window"]["start"])) == to_millis(since)
