"""Tells a backfill from a tail of late rows. A tail is much the same each day; a backfill is far more."""

import msgspec
import numpy as np

from airflow_watermark.model.times import HOUR
from airflow_watermark.policies.auto.arrays import Array
from airflow_watermark.policies.auto.partitions import RecentPartitions

_OLD = 6 * HOUR
_DAYS = 7


class Backfills(msgspec.Struct):
    #: Old rows for partitions that were already released, today and on each earlier day.
    today: float = 0
    days: list[float] = []

    def find(
        self,
        partitions: RecentPartitions,
        high: Array,
        rows: Array,
        behind: Array,
        released: float,
        spare: float,
    ) -> Array:
        """Which spans of those ``behind`` are a backfill. ``spare`` old rows a day are too few to be one."""
        if not behind.any():
            return behind
        partition = partitions.find(high)
        after = partitions.rows + partitions.tally(high, rows)
        overfull = (after > 1.5 * partitions.usual + 20) & (after > 1.4 * partitions.rows)
        old = behind & ((high < released - _OLD) | ((partition >= 0) & overfull[partition]))
        self.today += float(rows[old].sum())
        usual = sorted(self.days)[len(self.days) // 2] if self.days else 0
        if self.today <= 3 * usual + spare:
            return np.zeros_like(old)
        # A commit that is mostly backfill has also added to the partitions that were released last.
        return behind if rows[old].sum() > rows[behind].sum() / 2 else old

    def end_day(self) -> None:
        self.days, self.today = [*self.days, self.today][-_DAYS:], 0
