"""Whether a table is too far behind the clock."""

from airflow_watermark.core.readiness import time_of
from airflow_watermark.core.status import Status
from airflow_watermark.core.times import show_duration, to_millis


def lag_of(status: Status) -> int | None:
    """In ms; None with no watermark."""
    time = time_of(status)
    return None if time is None else max(0, to_millis(status.checked_at) - time)


def breach(status: Status, max_lag: int) -> str | None:
    """Why the table fails the limit, or None. An unknown lag is never taken for a small one."""
    lag = lag_of(status)
    if lag is None:
        return str(status)
    if lag > max_lag:
        return f"{status} That is {show_duration(lag)} behind, and the limit is {show_duration(max_lag)}."
    return None
