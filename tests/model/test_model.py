"""Random histories in every format, home and policy, through the public hooks, sensors and command alone.

`make test-model` runs many more. MODEL_SEED and MODEL_EXAMPLES choose which, and how many.
"""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
import time_machine
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from airflow_watermark.cli.main import main
from airflow_watermark.exceptions import WatermarkError
from tests.model import rules
from tests.model.rules import HOUR, MINUTE, SHARDS, Commit
from tests.support.ledgers import VARIABLE
from tests.support.tasks import context
from tests.support.writers import HOMES, DeltaWriter, PaimonWriter

START = 1_772_323_200_000  # 2026-03-01
BINDING = "airflow_watermark.ledger"
POLICIES = (*rules.ESTIMATES, "auto", "counts", "declared", "propagated")
EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "0"))

hours_back = st.integers(0, 3)


def moment(time):
    return datetime.fromtimestamp(time / 1000, UTC)


def floor(time):
    return time - time % HOUR


class History(RuleBasedStateMachine):
    def __init__(self, home, policy, variables):
        super().__init__()
        self.policy, self.variables, self.now = policy, variables, START
        variables.clear()
        self.stack = ExitStack()
        self.directory = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.clock = self.stack.enter_context(time_machine.travel(moment(START), tick=False))
        writer, self.home = HOMES[home]
        self.writer = writer(self.directory / "lake")
        self.ledger = self.directory / "ledger" / "watermarks.db"
        connection = json.dumps({"conn_type": "sqlite", "host": str(self.ledger)})
        patch = self.stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in {**self.writer.environment, VARIABLE: connection}.items():
            patch.setenv(name, value)
        #: Whether the ledger is the one that was published to, and whether Airflow knows that one.
        self.has_ledger, self.is_bound = True, False
        self.columns = 0

    def teardown(self):
        self.stack.close()

    @initialize(by_shard=st.booleans())
    def begin(self, by_shard):
        self.by_shard = by_shard
        self.lineage, self.lost, self.backfills, self.declared = [], [], set(), set()
        #: The watermark, the commit that it rests on, and whether a rollback has undone that.
        self.value, self.anchor, self.is_void = None, None, False
        self.is_paused, self.began = False, floor(self.now)
        options = [part for key, value in self.settings().items() for part in (f"--{key}", value)]
        assert self.command("init", *options) == 0
        for _ in range(3):
            self.stream(35, SHARDS, publish=False)
        self.publish()

    def settings(self):
        settings = {"store": self.home, "valid-from": moment(self.began).isoformat()}
        if self.policy in ("declared", "propagated"):
            return {**settings, "mode": self.policy}
        settings |= {"event-time-column": "ts", "policy": self.policy}
        if self.by_shard:
            settings |= {"source-column": "shard", "expected-sources": ",".join(SHARDS)}
        return settings | ({"window-commits": str(rules.WINDOW)} if self.policy in rules.ESTIMATES else {})

    # What writers do.

    @rule(
        minutes=st.sampled_from([35, 70]),
        shards=st.sampled_from([SHARDS, SHARDS, ("a",), ("b",)]),
        publish=st.sampled_from([True, True, False]),
    )
    def stream(self, minutes, shards, publish):
        self.tick(minutes)
        self.append([(shard, self.now - back * MINUTE) for shard in shards for back in (1, 20)])
        if publish:
            self.publish()

    @rule(back=hours_back, shard=st.sampled_from(SHARDS))
    def late_row(self, back, shard):
        self.tick()
        self.append([(shard, self.hour(back)), (shard, self.now - MINUTE)])

    @rule(merge=st.booleans())
    def overwrite_or_merge(self, merge):
        self.tick(35)
        kept = self.lineage[-1].table if merge and self.lineage else []
        table = [*kept, ("a", self.now - MINUTE)]
        pairs = [(shard, moment(time)) for shard, time in table]
        self.lineage.append(Commit(self.writer.rewrite(pairs), table, rewritten=table))

    @precondition(lambda self: self.lineage)
    @rule(step=st.sampled_from(["compact", "add_column", "expire"]))
    def maintain(self, step):
        self.tick()
        self.columns += 1
        made = (
            self.writer.add_column(f"c{self.columns}")
            if step == "add_column"
            else getattr(self.writer, step)()
        )
        if made is not None:
            self.lineage.append(Commit(made, self.lineage[-1].table))
        if step == "expire":
            for commit in self.lineage[:-1]:
                commit.retained = False
            # Nothing is left of an undone commit that no publisher saw.
            self.lost = [commit for commit in self.lost if commit.seen]

    @precondition(lambda self: len(self.lineage) > 1 and self.lineage[-2].retained)
    @rule(steps=st.integers(1, 3))
    def roll_back(self, steps):
        self.tick()
        steps = min(steps, sum(commit.retained for commit in self.lineage) - 1)
        self.lineage, undone = self.lineage[:-steps], self.lineage[-steps:]
        self.writer.roll_back(self.lineage[-1].id)
        self.is_void |= any(commit is self.anchor for commit in undone)
        for commit in undone:
            commit.live = [row for row in commit.live if row[1] >= (self.value or START + 999 * HOUR)]
        # Paimon deletes them.
        self.lost += [commit for commit in undone if commit.seen or not isinstance(self.writer, PaimonWriter)]
        if any(commit.seen for commit in undone):
            self.publish()  # Or expiry could hide that they were undone.

    @precondition(lambda self: self.has_ledger)
    @rule(in_place=st.booleans())
    def replace(self, in_place):
        self.tick(35)
        if in_place and hasattr(self.writer, "replace_in_place"):
            self.writer.replace_in_place()
            self.lineage, self.is_void = [], self.value is not None
            self.stream(35, SHARDS, publish=True)
        else:
            self.writer.drop()
            self.writer.create()
            self.begin(self.by_shard)

    # What people do.

    @rule()
    def publish(self):
        self.tick()
        name, hook, before = self.writer.name, self.writer.hook(), self.value
        with self.ours() as outcome:
            if self.policy == "declared":
                start = self.hour(1 + (self.now // MINUTE % 3 == 0))  # Now and then, out of order.
                result = hook.declare_watermark(name, moment(start + HOUR), moment(start))
                self.declared |= set() if self.is_void else {start}
            elif self.policy == "propagated":
                captured = {"table": "lake.input", "watermark": moment(self.allowed()).isoformat()}
                result = hook.propagate_watermark(name, captured)
            else:
                result = hook.publish_watermark(
                    name,
                    settings=self.settings(),
                    policy=rules.SecondLowest() if self.policy == "custom" else None,
                    expected_counts=(lambda *_: rules.EXPECTED_ROWS) if self.policy == "counts" else None,
                )
        needs_ledger = self.home == "ledger" or self.policy == "auto"
        if self.has_ledger or not needs_ledger:
            assert not outcome
        elif not (self.is_void or self.is_paused):
            assert outcome, "A publisher went on without its ledger."
        if outcome:
            return
        self.is_bound |= self.has_ledger
        for commit in self.lineage if self.has_ledger else ():
            commit.seen |= commit.retained
        if result.advanced:
            value = int(result.watermark.time.timestamp() * 1000)
            assert not (self.is_paused or self.is_void)
            assert (before or 0) < value <= min(self.allowed(), self.now)
            self.value = value
        if result.watermark:
            self.rest_on(result.watermark.snapshot_id, moved=result.advanced)

    @rule(back=hours_back)
    def begin_or_end_backfill(self, back):
        self.tick()
        start, hook = min(self.backfills, default=self.hour(back)), self.writer.hook()
        step = hook.end_backfill if self.backfills else hook.begin_backfill
        with self.ours() as outcome:
            step(self.writer.name, moment(start), moment(start + HOUR))
        if self.changed(outcome):
            if self.backfills:
                self.forget_lost(start, start + HOUR)
                self.anchor = self.anchor if self.is_void or not self.value else self.lineage[-1]
            self.backfills ^= {start}

    @rule()
    def pause_or_resume(self):
        self.tick()
        if self.changed(self.command("init", "--paused", str(not self.is_paused))):
            self.is_paused = not self.is_paused

    @precondition(lambda self: self.lineage)
    @rule(back=hours_back)
    def reset(self, back):
        self.tick()
        with self.ours() as outcome:
            self.writer.hook().reset_watermark(self.writer.name, moment(self.hour(back)))
        if self.changed(outcome):
            self.value, self.anchor, self.is_void, self.lost = self.hour(back), self.lineage[-1], False, []
            self.declared = set(range(START - 9 * HOUR, self.value, HOUR))

    @precondition(lambda self: self.is_bound)
    @rule(swap=st.booleans())
    def lose_or_restore_the_ledger(self, swap):
        folder, aside = self.ledger.parent, self.directory / "aside"
        if self.has_ledger:
            folder.rename(aside)
            if swap:
                self.make_another_ledger()
        else:
            shutil.rmtree(folder, ignore_errors=True)
            aside.rename(folder)
        self.has_ledger = not self.has_ledger
        self.publish()

    def make_another_ledger(self):
        """By a publish under another Airflow."""
        other, ours = DeltaWriter(Path(tempfile.mkdtemp(dir=self.directory))), dict(self.variables)
        self.variables.clear()
        other.hook().publish_watermark(other.name, settings={"event-time-column": "ts"})
        self.variables.clear()
        self.variables.update(ours)

    @rule()
    def delete_variables(self):
        """With both the ledger and its binding gone, nothing could tell."""
        kept = {key: value for key, value in self.variables.items() if key == BINDING and not self.has_ledger}
        self.is_bound = not self.has_ledger
        self.variables.clear()
        self.variables.update(kept)

    # What must always hold.

    @invariant()
    def the_value_is_the_last_one_stored(self):
        found = None
        with suppress(WatermarkError):
            found = self.writer.hook().get_watermark(self.writer.name)
        value = found and int(found.time.timestamp() * 1000)
        assert value == (self.value if self.is_readable() else None)

    @invariant()
    def no_sensor_goes_early(self):
        lost = {floor(time) for commit in self.lost for _, time in commit.live}
        value = self.value or floor(self.now)
        for start in {value - HOUR, value, *self.backfills, *lost, self.hour(self.now // MINUTE % 4)}:
            sensor, goes = self.writer.sensor(task_id="ready", table=self.writer.name), False
            with suppress(WatermarkError):
                goes = sensor.poke(context(moment(start + HOUR).isoformat()))
            assert not (goes and (why := self.why_held(start))), f"{moment(start)} was released: {why}"

    def why_held(self, start):
        if not self.is_readable() or start >= (self.value or 0):
            return "the watermark has not passed it"
        if start in self.backfills:
            return "a backfill is open"
        if start < self.began or (self.policy == "declared" and start not in self.declared):
            return "nobody vouched for it"
        if self.policy in (*rules.ESTIMATES, "auto") and self.lacks_lost_rows(start):
            return "a rollback took rows from it"
        return None

    def lacks_lost_rows(self, start):
        """In a partition that the watermark had not passed at the rollback."""
        lost = [time for commit in self.lost for _, time in commit.live if floor(time) == start]
        again = [time for commit in self.lineage for _, time in commit.appended if floor(time) == start]
        return lost and min(again, default=start + HOUR) > min(lost)

    # The model's own steps.

    def allowed(self):
        if self.policy == "auto":
            return rules.by_goal(self.lineage)
        if self.policy == "counts":
            return rules.by_counts(self.lineage[-1].table, max(self.value or 0, self.began))
        if self.policy == "declared":
            return max(self.declared) + HOUR
        if self.policy == "propagated":
            return self.now - 45 * MINUTE
        return rules.by_window(self.policy, self.lineage, self.by_shard)

    def is_readable(self):
        return not self.is_void and (self.has_ledger or self.home == "table")

    def changed(self, failed):
        assert bool(failed) == (self.home == "ledger" and not self.has_ledger)
        return not failed

    def rest_on(self, snapshot_id, *, moved):
        """A rerun's declaration moves the watermark's snapshot to the head too."""
        if moved or (
            self.policy == "declared" and snapshot_id == self.lineage[-1].id and self.anchor.retained
        ):
            self.anchor = self.lineage[-1]

    def forget_lost(self, start, end):
        for commit in self.lost:
            commit.live = [row for row in commit.live if not start <= row[1] < end]

    def append(self, rows):
        made = self.writer.append([(shard, moment(time)) for shard, time in rows], self.now)
        live = [row for row in rows if floor(row[1]) not in self.backfills]
        table = self.lineage[-1].table if self.lineage else []
        self.lineage.append(Commit(made, [*table, *rows], rows, live))

    def hour(self, back):
        return floor(self.now) - back * HOUR

    def tick(self, minutes=1):
        self.now += minutes * MINUTE
        self.clock.move_to(moment(self.now))

    def command(self, name, *arguments):
        with self.ours():
            return main([name, self.writer.name, *arguments, *self.writer.flags])

    @contextmanager
    def ours(self):
        """Gives a list that holds the block's error, if it has one."""
        before, errors = self.writer.contents(), []
        try:
            yield errors
        except WatermarkError as error:
            errors.append(error)
        assert self.writer.contents() == before, "The table is not as its writer left it."


@pytest.mark.timeout(0 if EXAMPLES else 300)
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("home", HOMES)
def test_random_histories(home, policy, supervisor):
    own_seed = f"{os.environ.get('MODEL_SEED', 1)} {home} {policy}"
    run_state_machine_as_test(
        seed(own_seed)(lambda: History(home, policy, supervisor.variables)),
        settings=settings(
            max_examples=EXAMPLES or 2,
            stateful_step_count=30 if EXAMPLES else 16,
            phases=[Phase.generate, Phase.shrink] if os.environ.get("MODEL_SHRINK") else [Phase.generate],
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        ),
    )
