"""Where partitions begin and end."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, tzinfo

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import DAY, HOUR, MINUTE, offset_at, parse_duration, to_plain_datetime


def parse_granularity(value: object, *, what: str = "granularity") -> int:
    span = parse_duration(value, what=what)
    if span < MINUTE or span % MINUTE or DAY % span:
        raise ConfigurationError(
            f"{what} {quote(value)} does not divide a day into whole minutes. "
            "Use a value from 1min to 1d, such as 5min, 15min, 1h or 6h."
        )
    return span


@dataclass(frozen=True, slots=True)
class Boundaries:
    """The instants at which the clock in ``zone`` shows a multiple of ``granularity`` past midnight.

    A boundary that a clock change skips falls on the change itself.
    """

    granularity: int = HOUR
    zone: tzinfo = UTC

    def floor(self, time: int) -> int:
        """The last boundary at or before ``time``."""
        step, zone = self.granularity, self.zone
        if zone is UTC:
            return time - time % step
        offset = offset_at(time, zone)
        guess = time - (time + offset) % step
        if offset_at(guess, zone) == offset:
            # A repeated hour is a partition of its own, but a repeated midnight starts no new day.
            repeated = step > HOUR and to_plain_datetime(guess).astimezone(zone).fold
            return self.floor(guess - 1) if repeated else guess
        change = guess + bisect_left(range(guess, time), True, key=lambda t: offset_at(t, zone) == offset)
        skipped = (change + offset) // step > (change - 1 + offset_at(change - 1, zone)) // step
        return change if skipped else self.floor(change - 1)

    def after(self, time: int) -> int:
        """The first boundary past ``time``."""
        probe = self.floor(time) + self.granularity
        while (found := self.floor(probe)) <= time:
            probe += min(self.granularity, HOUR)
        while (earlier := self.floor(found - 1)) > time:
            found = earlier
        return found

    def ceil(self, time: int) -> int:
        """The first boundary at or past ``time``."""
        return self.after(time - 1)

    def between(self, start: int, end: int) -> Iterator[int]:
        """The boundaries in ``(start, end]``, oldest first."""
        while (start := self.after(start)) <= end:
            yield start
