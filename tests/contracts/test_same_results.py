"""The same rows in the same commits give the same releases and the same late report in every format."""

import random
from datetime import timedelta

import pytest

from airflow_watermark.publish.late import find_late
from airflow_watermark.publish.pipeline import publish
from airflow_watermark.store.ledger.memory import MemoryLedger
from airflow_watermark.store.table import Table
from tests.support.formats import FORMATS, LOGS
from tests.support.lake import at, clock


def commits():
    """Shard b stalls, and later sends its backlog. Now and then a row is hours late."""
    rng = random.Random(7)
    for number in range(14):
        now = at("08:00") + number * timedelta(minutes=35)
        lateness = [rng.expovariate(1 / 5) for _ in range(6)] + [200] * (number in (5, 11))
        shards = "a" if 6 <= number < 9 else "ab"
        rows = [(shard, now - timedelta(minutes=minutes)) for shard in shards for minutes in lateness]
        yield now.isoformat(), rows + [("b", now - timedelta(minutes=100))] * (number == 9)


def story(written, settings, rewrites):
    ledger = MemoryLedger()
    table, releases = Table(written.ref, written.catalog, lambda: ledger), []
    for number, (now, rows) in enumerate(commits()):
        written.append(*rows, committed=now)
        if rewrites and number == 3:
            written.compact(committed=now)
        if rewrites and number == 12:
            written.overwrite(*rows[:3], committed=now)
        with clock(now):
            result = publish(table, settings={"store": "ledger", "event-time-column": "ts", **settings})
        releases.append((result.state, result.watermark and result.watermark.time))
    with clock(now):
        report = find_late(table)
    return releases, report.partitions, report.gap


@pytest.mark.parametrize(
    ("settings", "rewrites"),
    [
        ({"window-commits": 1, "source-column": "shard"}, True),
        ({"window-commits": 2, "policy": "percentile", "percentile": 20}, False),
        ({"completeness": "99%", "valid-from": "2026-03-01T07:00Z"}, False),
    ],
)
def test_every_format_tells_the_same_story(request, settings, rewrites):
    logs = FORMATS if rewrites else LOGS
    stories = {name: story(written(request), settings, rewrites) for name, written in logs.items()}
    releases, late, gap = stories["iceberg"]
    assert len({time for _, time in releases}) > 4 and late and gap is None
    assert stories == dict.fromkeys(logs, stories["iceberg"])
