"""The signs that a partition has more rows to come. Each is a number of rows, and more never means fewer."""

import numpy as np

from airflow_watermark.model.times import HOUR
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.partitions import Partitions, stage_of

SIGNS = 15
#: Where some of them are in the list below.
RECENT, SHORT, DIPS = 2, 4, [8, 9]


def signs(
    partitions: Partitions, age: Array, ahead: Array, due: float, dips: Array, size: float, length: int
) -> Array:
    """[partition, sign] for those that have ended, which have these ages.

    :param ahead: How far ahead each one's growth is compared with that of earlier partitions.
    :param due: The rows that sources usually send between their highest event times and the newest end.
    :param dips: What a source that has stalled unseen should be keeping back.
    :param size: The rows of a usual partition, and ``length`` its duration.
    """
    count = len(age)
    own, stage = np.arange(count), stage_of(age).astype(int)
    rows, before = partitions.rows[:count], partitions.before
    usual, smooth = partitions.usual[:count], partitions.smooth[:count]
    recent = np.maximum(rows[:, None] - before[own[:, None], np.maximum(stage[:, None] - (0, 2, 5), 0)], 0)

    # The partitions about one, two and three hours earlier.
    earlier = own[:, None] - max(1, HOUR // length) * np.arange(1, 4)
    known, earlier = earlier >= 0, np.maximum(earlier, 0)
    their_rows = (rows[earlier] * known).sum(1)
    later = stage_of(age + ahead).astype(int)[:, None] + 1
    growth = ((before[earlier, later] - before[earlier, stage[:, None] + 1]) * known).sum(1)
    growth /= their_rows + 0.2 * size
    pace = (their_rows + 0.1 * size) / ((smooth[earlier] * known).sum(1) + 0.1 * size)

    short = np.maximum(usual - rows, 0)
    return np.array(
        [
            rows,
            *recent.T,
            short,
            np.maximum(0.8 * usual - rows, 0),
            np.maximum(0.96 * pace * smooth - rows, 0),
            np.maximum(0.88 * pace * smooth - rows, 0),
            *dips,
            growth * rows,
            np.sqrt(np.maximum(growth, 0) * rows * short),
            np.sqrt(recent[:, 2] * short),
            (recent[earlier, 0] * known).sum(1),
            (own == count - 1) * due,
        ]
    ).T
