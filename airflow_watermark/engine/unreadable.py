"""Rows that are committed, but that queries skip until the table is compacted. No release may pass them."""

from typing import NamedTuple

from airflow_watermark.core.model.times import FUTURE_TOLERANCE, show_time
from airflow_watermark.core.rules.clocks import PLACEHOLDER_BEFORE
from airflow_watermark.core.stored import state
from airflow_watermark.engine.columns import find_columns
from airflow_watermark.engine.summaries import Need, Summariser
from airflow_watermark.engine.view import View


class Limit(NamedTuple):
    #: The highest watermark allowed. None allows no advance.
    boundary: int | None
    reason: str


def unreadable_limit(view: View, now: int) -> Limit | None:
    """Rows below the published watermark are late already, and set no limit."""
    log, settings = view.log, view.settings
    if not log.hides_files():
        return None
    if why := log.why_unreadable():
        return Limit(None, why)
    if not settings.event_time_column:
        waiting = any(log.unreadable_files([]))
        return Limit(None, "some of its rows are readable only after compaction") if waiting else None
    columns = find_columns(log, settings, state.read_columns(view.properties))
    released = view.published.watermark if view.published else PLACEHOLDER_BEFORE
    need = Need(count_before=released, cuts=(released,), sources=False)
    summary = Summariser(log, settings, columns).of_files(log.unreadable_files, now + FUTURE_TOLERANCE, need)
    earliest = min((span.low for span in summary.spans if span.high >= released), default=None)
    if earliest is None:
        return None
    boundary = settings.boundaries.floor(earliest)
    return Limit(boundary, f"some rows from {show_time(boundary)} on are readable only after compaction")
