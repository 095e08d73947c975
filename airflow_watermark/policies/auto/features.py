"""What shows that a partition has rows to come. Each feature is in rows, and more never means fewer."""

import numpy as np

from airflow_watermark.model.times import HOUR
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.partitions import RecentPartitions, stage_of

FEATURES = 15
#: Where some of them are in the list below.
RECENT, SHORT, HIDDEN = 2, 4, [8, 9]


def features(
    partitions: RecentPartitions,
    age: Array,
    ahead: Array,
    due: float,
    hidden: Array,
    level: float,
    size: float,
    length: int,
) -> Array:
    """[partition, feature] for those that have ended, which have these ages.

    :param ahead: How far ahead each one's growth is compared with that of earlier partitions.
    :param due: The rows that sources usually send between their highest event times and the newest end.
    :param hidden: What a source that has stalled unseen should be keeping back.
    :param level: The lasting volume, as a multiple of what the profiles expect.
    :param size: The rows of a usual partition, and ``length`` its duration.
    """
    count = len(age)
    own, stage = np.arange(count), stage_of(age).astype(int)
    rows, before = partitions.rows[:count], partitions.before
    usual, smooth = level * partitions.usual[:count], level * partitions.smooth[:count]
    recent = np.maximum(rows[:, None] - before[own[:, None], np.maximum(stage[:, None] - (0, 2, 5), 0)], 0)

    # The partitions about one, two and three hours earlier.
    earlier = own[:, None] - max(1, HOUR // length) * np.arange(1, 4)
    known, earlier = earlier >= 0, np.maximum(earlier, 0)
    known &= ~partitions.holed[earlier]
    their_rows = (rows[earlier] * known).sum(1)
    later = stage_of(age + ahead).astype(int)[:, None] + 1
    growth = ((before[earlier, later] - before[earlier, stage[:, None] + 1]) * known).sum(1)
    growth /= their_rows + 0.2 * size
    pace = (their_rows + 0.1 * size) / ((smooth[earlier] * known).sum(1) + 0.1 * size)

    short = np.maximum(usual - rows, 0)
    found: Array = np.array(
        [
            rows,
            *recent.T,
            short,
            np.maximum(0.8 * usual - rows, 0),
            np.maximum(0.96 * pace * smooth - rows, 0),
            np.maximum(0.88 * pace * smooth - rows, 0),
            *hidden,
            growth * rows,
            np.sqrt(np.maximum(growth, 0) * rows * short),
            np.sqrt(recent[:, 2] * short),
            (recent[earlier, 0] * known).sum(1),
            (own == count - 1) * due,
        ]
    ).T
    # What a hole lacks holds the hole, and must not hold the partitions after it.
    found[partitions.holed[:count], 1:] = 0
    return found
