import pytest

from airflow_watermark.model.times import HOUR, MINUTE
from airflow_watermark.status.scoring import score
from airflow_watermark.store.contract import PartitionRecord


def hour(n, rows=1000, wait=5, goal=0.9, **more):
    released_at = None if wait is None else (n + 1) * HOUR + wait * MINUTE
    return PartitionRecord(
        start=n * HOUR, end=(n + 1) * HOUR, rows=rows, released_at=released_at, goal=goal, **more
    )


def test_the_figures_are_those_of_the_released_partitions():
    hours = [hour(n, wait=n + 1) for n in range(18)]
    hours += [hour(18, late_rows=30, wait=19), hour(19, rows=100, late_rows=10, wait=220)]
    found = score([hour(20, wait=None, goal=None), *hours], 20 * HOUR)
    assert (found.partitions, found.open_partitions, found.covers) == (20, 1, (0, 20 * HOUR))
    assert (found.rows, found.late_rows, found.late_rows_at_most) == (19_100, 40, 40)
    assert found.late_share == found.late_share_at_most == 40 / 19_100
    assert (found.worst, found.mean_wait, found.p95_wait) == (hours[-1], 20.5 * MINUTE, 19 * MINUTE)


@pytest.mark.parametrize(
    ("records", "verdict"),
    [
        ([hour(0, late_rows=100)], "met"),
        ([hour(0, late_rows=101)], "missed"),
        ([hour(0, late_rows=50, maybe_late_rows=50)], "met"),
        ([hour(0, late_rows=50, maybe_late_rows=51)], "unknown"),
        ([hour(0, late_rows=1, exact=False)], "unknown"),
        ([hour(0, exact=False)], "met"),
        ([hour(0, rows=0, changed_rows=1000, maybe_late_rows=1)], "unknown"),
        ([hour(0, rows=0, changed_rows=1000)], "met"),
        ([hour(0, late_rows=101, changed_rows=1000)], "unknown"),
        ([hour(0), hour(1, gap=True)], "unknown"),
        ([hour(0, late_rows=500, gap=True)], "missed"),
        ([hour(0, late_rows=100), hour(1, late_rows=2, goal=0.999)], "missed"),
        ([hour(0, rows=0)], "unknown"),
        ([], "unknown"),
        ([hour(0, goal=None)], "no goal"),
    ],
)
def test_a_goal_is_met_only_if_the_counts_prove_it(records, verdict):
    assert score(records, 9 * HOUR).verdict == verdict


def test_a_gap_leaves_no_upper_bound():
    found = score([hour(0, late_rows=3, gap=True)], 9 * HOUR)
    assert (found.late_rows, found.late_rows_at_most, found.late_share_at_most) == (3, None, None)


def test_partitions_below_the_first_watermark_count_but_had_no_wait():
    found = score([hour(0, wait=None, goal=None, late_rows=200)], 5 * HOUR, goal=0.9)
    assert (found.rows, found.open_partitions, found.mean_wait, found.verdict) == (1000, 0, None, "missed")


@pytest.mark.parametrize(("before", "after", "verdict"), [(0, 200, "missed"), (900, 0, "met")])
def test_the_share_is_that_of_the_partitions_that_are_judged(before, after, verdict):
    found = score([hour(0, wait=None, goal=None, late_rows=before), hour(1, late_rows=after)], 9 * HOUR)
    assert (found.late_share, found.late_share_at_most, found.verdict) == (
        after / 1000,
        after / 1000,
        verdict,
    )
    assert (found.rows, found.late_rows, found.unjudged) == (2000, before + after, 1)
