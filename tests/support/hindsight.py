"""The best release times that a goal allows, to compare settings with."""

from collections.abc import Sequence
from itertools import pairwise

from airflow_watermark.tools.backtest.scores import Goal, Partitions


def hindsight(partitions: Partitions, goal: Goal) -> list[int]:
    """Release times chosen hour by hour, knowing every arrival.

    Late rows are spent where each saves the most waiting. That is optimal to within one step.
    """
    times, steps = [], []
    for index, (end, landed_at, to_come) in enumerate(
        zip(partitions.ends, partitions.landed_at, partitions.to_come, strict=True)
    ):
        late_at = {end: to_come[0]} | {max(end, at): n for at, n in zip(landed_at, to_come[1:], strict=True)}
        options = sorted((late, at) for at, late in late_at.items() if late <= goal.worst * to_come[0])
        times.append(options[0][1])
        steps += [(-_saving(a, b), b[0] - a[0], index, b[1]) for a, b in pairwise(_hull(options))]
    spare = goal.late * sum(to_come[0] for to_come in partitions.to_come)
    for _, rows, index, time in sorted(steps):
        if (spare := spare - rows) < 0:
            break
        times[index] = min(times[index], time)
    return times


def _saving(before: tuple[int, int], after: tuple[int, int]) -> float:
    return (before[1] - after[1]) / (after[0] - before[0])


def _hull(options: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    hull: list[tuple[int, int]] = []
    for option in options:
        while len(hull) > 1 and _saving(hull[-2], hull[-1]) <= _saving(hull[-1], option):
            hull.pop()
        hull.append(option)
    return hull
