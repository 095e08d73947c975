"""A table's status from the ledger alone, as of its last publish. Only for showing: it releases nothing."""

from dataclasses import replace

import msgspec

from airflow_watermark._decoders import json_decoder
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.holds import HandRelease, Hold
from airflow_watermark.model.status import State, Status, watermark_at, with_holds
from airflow_watermark.model.times import HOUR, SECOND, parse_zone, show_time, to_datetime
from airflow_watermark.store.contract import Listing
from airflow_watermark.store.records import Record
from airflow_watermark.store.table_state import TableState

#: The name of the ledger's document.
FACTS = "status"


class StatusFacts(msgspec.Struct, frozen=True):
    """What a partition's state rests on, besides the watermark."""

    policy: str = ""
    granularity: int = HOUR
    zone: str = "UTC"
    holds: tuple[Hold, ...] = ()
    by_hand: tuple[HandRelease, ...] = ()


def encode_facts(state: TableState) -> bytes:
    settings = state.settings
    # A hold's figures change with each commit, and are not shown.
    holds = tuple(replace(hold, figures=()) for hold in state.holds_in_force)
    zone = str(settings.boundaries.zone)
    return msgspec.json.encode(
        StatusFacts(settings.policy, settings.granularity, zone, holds, tuple(state.by_hand))
    )


def listed_status(key: str, record: Record, listing: Listing | None, document: bytes | None) -> Status:
    """A reading for ``diagnose``. The listing also knows of what was done by hand since the record."""
    status = Status(
        table=record.ref.table,
        watermark=None,
        state=record.state,
        reason=record.reason,
        checked_at=to_datetime(record.at),
    )
    if record.state in (State.MISSING, State.NOT_SET_UP):
        return status
    time, snapshot_id, at = record.watermark, record.snapshot_id, None
    if listing:
        time, snapshot_id, at = listing.watermark, listing.snapshot_id, listing.published_at
        if at and at > record.at:
            reason = f"published at {show_time(at - at % SECOND)}"
            status = replace(status, state=State(listing.state), reason=reason, checked_at=to_datetime(at))
    facts = _decode(document)
    status = replace(
        status,
        watermark=None if time is None else watermark_at(time, snapshot_id or 0),
        latest_snapshot_id=snapshot_id,
        publisher_key=key,
        published_at=at,
        policy=facts.policy,
        boundaries=Boundaries(facts.granularity, parse_zone(facts.zone)),
        by_hand=facts.by_hand,
    )
    return with_holds(status, facts.holds)


def _decode(document: bytes | None) -> StatusFacts:
    try:
        return json_decoder(StatusFacts).decode(document) if document else StatusFacts()
    except msgspec.DecodeError:
        return StatusFacts()
