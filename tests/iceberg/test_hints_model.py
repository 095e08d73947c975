"""The row-by-row model again, on real tables whose hints are degraded at random.

Overwrites, expiry and rollbacks may hold the watermark below the model's, but never put it above, and
never for good.
"""

import os
import random
from datetime import UTC, datetime

import pytest
import time_machine

from airflow_watermark.store.ledger.memory import MemoryLedger
from tests.core.test_decision_model import MINUTE, START, model
from tests.support import engine, hints
from tests.support.iceberg import ORDERS, roll_back
from tests.support.lake import rows

SEEDS = range(int(os.environ.get("MODEL_SEEDS", "14")))


class Scene:
    def __init__(self, lake, seed):
        self.lake, self.chance, self.now = lake, random.Random(seed), START
        pick = self.chance.choice
        self.ledger, store = pick([(None, "table"), (MemoryLedger(), "table"), (MemoryLedger(), "ledger")])
        self.rule = {
            "policy": pick(["min", "min", "bounded"]),
            "window_commits": pick([1, 2, 3]),
            "source_column": pick([None, "shard"]),
        }
        properties = {
            "format-version": pick("122"),
            "write.metadata.previous-versions-max": pick(["1", "100"]),
            "write.metadata.delete-after-commit.enabled": pick(["true", "false"]),
        }
        lake.create(**self.rule, granularity="1min", store=store, properties=properties)
        self.rule |= {"window_duration": 0, "delay": 0, "granularity": MINUTE, "idle_timeout": None}
        #: The last snapshot of each commit on main, its time, and the rows that it appended.
        self.commits = []
        self.allowed = self.watermark = self.anchor = None

    def commit(self, action, appended=()):
        pick = self.chance.choice
        degraded = {
            "summary": pick(["true", *hints.SUMMARIES]),
            "bounds": pick(["true", *hints.BOUNDS]),
            "parent": self.chance.random() > 0.3,
        }
        head = hints.write(self.lake, action, **degraded)
        if head is not None and head not in [snapshot for snapshot, *_ in self.commits]:
            self.commits.append((head, self.now, list(appended)))

    def append(self, sent=None):
        lateness = [0, 2 * MINUTE, 9 * MINUTE, 200 * MINUTE, -9 * MINUTE]
        count = self.chance.randint(1, 3)
        sent = sent or [
            (self.chance.choice("aab"), self.now - self.chance.choice(lateness)) for _ in range(count)
        ]
        table = rows(*((source, datetime.fromtimestamp(time / 1000, UTC)) for source, time in sent))
        self.commit(lambda transaction: transaction.append(table), sent)

    def overwrite(self):
        if len(old := self.lake.load().scan("shard == 'a'").to_arrow()):
            self.commit(lambda transaction: transaction.overwrite(old, "shard == 'a'"))

    def delete(self):
        cutoff = datetime.fromtimestamp((self.now - 150 * MINUTE) / 1000, UTC).isoformat()
        if len(self.lake.load().scan(f"ts >= '{cutoff}'").to_arrow()):
            self.commit(lambda transaction: transaction.delete(f"ts < '{cutoff}'"))

    def expire(self):
        self.publish()  # Rows that expire unseen are beyond any publisher.
        snapshots = [snapshot.snapshot_id for snapshot in self.lake.load().snapshots()]
        ends = [snapshots.index(end) for end, *_ in self.commits[:-1] if end in snapshots]
        # Only a ledger can know that the first half of an overwrite has expired.
        cuts = range(len(snapshots) - 1) if self.ledger else ends
        if cuts:
            self.lake.expire(keep=len(snapshots) - 1 - self.chance.choice(cuts))

    def roll_back(self):
        retained = [
            n for n, (end, *_) in enumerate(self.commits[:-1]) if self.lake.load().snapshot_by_id(end)
        ]
        if retained:
            del self.commits[self.chance.choice(retained) + 1 :]
            roll_back(self.lake, self.commits[-1][0])
            if self.chance.random() < 0.5:
                self.tick(self.append)
            self.publish()

    def publish(self):
        result = engine.publish(self.lake.catalog, ORDERS, ledger=self.ledger)
        is_lost = self.anchor is not None and self.anchor not in [end for end, *_ in self.commits]
        assert (result.state == "rolled back") == is_lost
        if is_lost:
            assert engine.reader(self.lake.catalog, ORDERS, ledger=self.ledger).read().watermark is None
            engine.reset(self.lake.catalog, ORDERS, None, ledger=self.ledger)
            self.allowed = self.watermark = self.anchor = None
            return
        self.watermark = result.watermark and int(result.watermark.time.timestamp() * 1000)
        self.anchor = self.commits[-1][0] if result.advanced else self.anchor
        self.allowed = max(filter(None, (self.allowed, self.model())), default=None)
        assert (self.watermark or 0) <= (self.allowed or 0)

    def model(self):
        # Commits dated wholly in the future may hold a table, but what came before them stays true.
        believed = [(at, sent) for _, at, sent in self.commits if any(time <= at for _, time in sent)]
        return model(believed, self.rule, self.now)

    def tick(self, step):
        self.now += self.chance.randint(1, 30) * MINUTE
        with time_machine.travel(self.now / 1000):
            step()


@pytest.mark.parametrize("seed", SEEDS)
def test_degraded_hints_never_release_early_nor_hold_for_good(lake, seed):
    scene = Scene(lake, seed)
    steps = [scene.append, scene.publish, scene.overwrite, scene.delete, scene.expire, scene.roll_back]
    # Both sources are known from the start, as one that nobody has seen cannot hold the other.
    scene.tick(lambda: scene.append([("a", scene.now), ("b", scene.now)]))
    for step in scene.chance.choices(steps, [8, 4, 2, 2, 2, 1], k=14):
        scene.tick(step)
    for _ in range(scene.rule["window_commits"] + 2):
        scene.tick(lambda: scene.append([("a", scene.now), ("b", scene.now)]))
    scene.tick(scene.publish)
    assert scene.watermark == scene.allowed >= scene.model()
