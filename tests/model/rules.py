"""The highest watermark that each policy's own rule allows, worked out row by row. Times are epoch ms."""

from dataclasses import dataclass, field

from airflow_watermark.policies import Policy

MINUTE, HOUR = 60_000, 3_600_000
SHARDS = ("a", "b")
WINDOW = 2
#: What upstream says that each hour has.
EXPECTED_ROWS = 2


@dataclass
class Commit:
    id: int
    #: The table's `(shard, time)` rows afterwards.
    table: list
    #: The rows that it appended, and those of them that no open backfill covered.
    appended: list = field(default_factory=list)
    live: list = field(default_factory=list)
    rewritten: list = field(default_factory=list)
    #: Whether a publisher with a ledger has run since.
    seen: bool = False
    retained: bool = True


class SecondLowest(Policy):
    def estimate(self, window):
        return sorted(evidence.low for evidence in window)[:2][-1]


ESTIMATES = {
    "min": lambda window: min(map(min, window)),
    "percentile": lambda window: min(map(min, window)),  # 1% of under 100 rows.
    "bounded": lambda window: max(map(max, window)),
    "custom": lambda window: max(map(min, window)),
}


def by_window(policy, lineage, by_shard):
    if not by_shard:
        times = [[time for _, time in commit.live] for commit in lineage if commit.live]
        return ESTIMATES[policy](times[-WINDOW:]) if len(times) >= WINDOW else 0
    # A source keeps the progress that any earlier window gave it.
    progress = []
    for shard in SHARDS:
        times = [own for commit in lineage if (own := [time for name, time in commit.live if name == shard])]
        ends = range(WINDOW, len(times) + 1)
        progress.append(max((ESTIMATES[policy](times[end - WINDOW : end]) for end in ends), default=0))
    return min(progress)


def by_goal(lineage):
    """On its first days, no silence is usual: some row must have passed a partition."""
    return max((time for commit in lineage for _, time in (*commit.live, *commit.rewritten)), default=0)


def by_counts(table, start):
    while sum(start <= time < start + HOUR for _, time in table) >= EXPECTED_ROWS:
        start += HOUR
    return start
