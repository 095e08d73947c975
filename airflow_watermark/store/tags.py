"""The optional tags that keep each finalized boundary's snapshot readable, and the removal of our tags."""

import logging
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.model.abilities import has_leftover_tags, our_tags, own_store
from airflow_watermark.model.log import Change, Conflict, Log
from airflow_watermark.model.times import to_millis, to_plain_datetime
from airflow_watermark.store.homes import LEDGER
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState

logger = logging.getLogger(__name__)

_ATTEMPTS = 10
_NAME = "watermark-%Y%m%dT%H%MZ"
# One jump may pass any number of boundaries, and every tag lengthens the table's metadata.
_MOST_PER_PUBLISH = 200


def existing_tags(state: TableState) -> dict[int, str]:
    """Our tags, by the boundary that each closes."""
    found = {}
    # Those left on a table whose watermark has moved to the ledger are no longer kept true.
    for name in () if state.home.kind == LEDGER else our_tags(state.log):
        with suppress(ValueError):
            found[to_millis(datetime.strptime(name, _NAME).replace(tzinfo=UTC))] = name
    return found


def new_tags(state: TableState, previous: int | None, watermark: int) -> list[str]:
    """One for each boundary that an advance passes."""
    if state.settings.tag_retention is None:
        return []
    boundaries = state.settings.boundaries
    start = watermark - 1 if previous is None else previous
    start = max(start, watermark - _MOST_PER_PUBLISH * boundaries.granularity)
    return [to_plain_datetime(boundary).strftime(_NAME) for boundary in boundaries.between(start, watermark)]


def after(state: TableState, time: int) -> list[str]:
    """The tags that vouch for rows of that time. Each covers all before it, for a sensor of any length."""
    return [name for boundary, name in existing_tags(state).items() if boundary > time]


def remove_leftovers(table: Table, log: Log | None = None) -> None:
    """For a publish that commits nothing to the table, or fails. It never raises."""
    with suppress(WatermarkError), table.faults():
        log = log or table.load()
    if log is None or not has_leftover_tags(log):
        return
    try:
        with table.faults():
            _commit(table, log)
    except WatermarkError as error:
        logger.warning(
            "%s has a watermark-* tag that could not be removed, and can make Iceberg Java before 1.10 "
            "delete live files. Publish it once with the right to write to it. %s",
            table.name,
            error,
        )


def _commit(table: Table, log: Log) -> None:
    for attempt in range(_ATTEMPTS):
        store = own_store(table.load() if attempt else log)
        assert store is not None
        store.check_writable()
        with suppress(Conflict):
            store.commit(Change(), uuid.uuid4().hex)
            return
    raise UnavailableError(f"{_ATTEMPTS} commits in a row lost to other writers.")


def check_possible(state: TableState) -> None:
    if state.home.kind == LEDGER and state.settings.tag_retention is not None:
        raise ConfigurationError(
            "watermark.tag-retention writes tags to the table, and with the ledger as its home nothing is "
            "written there. Set it to 'off'."
        )
