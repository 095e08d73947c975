"""A partition's state. Sensors, commands, the SQL views and the page all show what this says."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice, pairwise
from typing import NamedTuple

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.boundaries import Boundaries
from airflow_watermark.model.holds import Cause, Hold, Range, merged, not_released
from airflow_watermark.model.outlook import Forecast, forecast_for
from airflow_watermark.model.receipts import Link
from airflow_watermark.model.releases import ESTIMATE, HAND, WRITER, ReleaseHistory, partition_basis
from airflow_watermark.model.results import Partition, PartitionState
from airflow_watermark.model.status import State, Status, time_of
from airflow_watermark.model.times import EARLIEST, LATEST, parse_instant, show_time, to_datetime, to_millis
from airflow_watermark.status.remedies import remedy_for_hold
from airflow_watermark.store.contract import Ledger, Memory, Override, PartitionRecord
from airflow_watermark.store.table_state import TableState

MOST_PARTITIONS = 100_000
_NAMED, _MOST_CAUSES = 3, 1000


class Readiness(NamedTuple):
    state: PartitionState
    #: What holds it, if a hold does.
    hold: Hold | None = None
    #: Whether it is ready only because someone released it.
    by_hand: bool = False
    #: What makes it stale, and whether a repair of that is due.
    stale: Sequence[Link] = ()
    is_due: bool = False

    @property
    def is_released(self) -> bool:
        return self.state in (PartitionState.READY, PartitionState.STALE)

    @property
    def goes(self) -> bool:
        """Whether a sensor does, before its deadline."""
        return self.is_released and not self.is_due


def partition_state(status: Status, span: Range, dag_id: str | None = None) -> Readiness:
    """For ``dag_id``, or for a consumer that nobody has released anything for."""
    if status.state is State.ROLLED_BACK:
        return Readiness(PartitionState.HELD)
    own = [each for each in status.by_hand if dag_id is not None and each.dag_id == dag_id]
    holds = [hold for hold in status.holds if hold.range.overlaps(*span)]
    if in_force := [hold for hold in not_released(holds, own) if hold.range.overlaps(*span)]:
        hold = min(in_force, key=lambda hold: hold.cause == Cause.PARTIAL)
        return Readiness(_state_under(hold), hold)
    watermark = time_of(status) or EARLIEST
    released = [each for each in status.by_hand if each.dag_id in (None, dag_id)]
    if watermark < span.end and not (
        released and Range(max(span.start, watermark), span.end).is_within(each.range for each in released)
    ):
        return Readiness(PartitionState.OPEN)
    by_hand = bool(holds) or watermark < span.end
    if not (stale := [link for link in status.stale if link.range.overlaps(*span)]):
        return Readiness(PartitionState.READY, by_hand=by_hand)
    # A run that waited for another of its own Dag could hold the one slot which that repair needs.
    is_due = any(
        link.is_due
        and link.receipt.dag_id != dag_id
        and not span.is_within(each.range for each in released if each.made.at >= link.receipt.released_at)
        for link in stale
    )
    return Readiness(PartitionState.STALE, None, by_hand, stale, is_due)


def _state_under(hold: Hold) -> PartitionState:
    return PartitionState.PARTIAL if hold.cause == Cause.PARTIAL else PartitionState.HELD


def why_stale(links: Sequence[Link]) -> str:
    """A clause that names the inputs which changed, and the tables between."""
    causes = list(
        dict.fromkeys(
            way[-1].change + "".join(f", through {each.table}" for each in way[-2::-1])
            for link in links
            for way in islice(link.causes(), _MOST_CAUSES)
        )
    ) or [f"{links[0].receipt.table}, {links[0].receipt.range}, was stale when it was read"]
    more = f"; and {len(causes) - _NAMED} more" if len(causes) > _NAMED else ""
    receipt = next((link for link in links if link.is_due), links[0]).receipt
    if any(link.is_due for link in links):
        outlook = f"a repair of {receipt.run} is due"
    else:
        why = receipt.failure or ("" if receipt.repair_until else "its sensor did not ask for repair")
        outlook = f"no repair of {receipt.run} is due{f', as {why}' if why else ''}"
    return f"its input {'; '.join(causes[:_NAMED])}{more}; {outlook}"


def overrides_of(state: TableState) -> list[Override]:
    """The same rule, as stretches that SQL can look up. Any other partition goes by the watermark."""
    if state.rollback:
        return [Override(EARLIEST, LATEST, PartitionState.HELD)]
    holds = state.holds_in_force
    ready = merged(each.range for each in state.by_hand if each.dag_id is None)
    return [
        Override(*each, word)
        for word in (PartitionState.HELD, PartitionState.PARTIAL)
        for each in merged(hold.range for hold in holds if _state_under(hold) is word)
    ] + [Override(*each, PartitionState.READY) for each in ready]


def why_held(status: Status, hold: Hold) -> str:
    return f"{status.table} holds this partition: {hold}. {remedy_for_hold(hold)}"


def boundaries_of(status: Status) -> Boundaries:
    return status.boundaries or Boundaries()


def get_partitions(status: Status, ledger: Ledger | None, start: object, end: object) -> list[Partition]:
    """Those that overlap ``[start, end)``. Without a ledger, they have no counts."""
    boundaries = boundaries_of(status)
    low, high = (
        parse_instant(start, boundaries.zone, what="start"),
        parse_instant(end, boundaries.zone, what="end"),
    )
    if low >= high:
        raise ConfigurationError(
            f"start, {show_time(low)}, is not before end, {show_time(high)}. Give the earlier time first."
        )
    if (high - low) // boundaries.granularity > MOST_PARTITIONS:
        raise ConfigurationError(
            f"{Range(low, high)} has over {MOST_PARTITIONS:,} partitions. Ask for fewer."
        )
    edges = [boundaries.floor(low), *boundaries.between(low, boundaries.ceil(high))]
    memory, records = Memory(), dict[int, PartitionRecord]()
    if ledger and status.publisher_key:
        memory = ledger.memory(status.publisher_key)
        records = {each.start: each for each in ledger.partitions(status.publisher_key, edges[0], high)}
        stale = ledger.stale_links(
            status.publisher_key, Range(edges[0], edges[-1]), to_millis(status.checked_at)
        )
        status = replace(status, stale=tuple(stale))
    spans = [Range(*pair) for pair in pairwise(edges)]
    return describe_partition(
        status, spans, [records.get(span.start) for span in spans], is_counted=bool(memory.reading)
    )


def describe_partition(
    status: Status, spans: Sequence[Range], records: Sequence[PartitionRecord | None], *, is_counted: bool
) -> list[Partition]:
    history, found = _history(status), []
    for span, stored in zip(spans, records, strict=True):
        readiness, record = partition_state(status, span), stored or PartitionRecord(*span)
        basis = None
        if readiness.is_released:
            basis = record.basis or (HAND if readiness.by_hand else basis_of(status, span, history))
        found.append(
            Partition(
                start=to_datetime(span.start),
                end=to_datetime(span.end),
                state=readiness.state,
                basis=basis,
                reason=_reason(status, span, readiness, record, history),
                rows=record.rows + record.backfilled_rows if is_counted else None,
                late_rows=record.late_rows if is_counted else None,
                changed_rows=record.changed_rows + record.backfilled_changes if is_counted else None,
                revision=record.revision,
            )
        )
    return found


def basis_of(status: Status, span: Range, history: ReleaseHistory) -> str:
    """Of a partition that the watermark has passed, as far back as the table's own state tells."""
    if status.policy == WRITER:
        return WRITER
    ended = [hold.basis for hold in history.holds if hold.basis and hold.range.overlaps(*span)]
    release = history.release_of(span.end)
    return ended[-1] if ended else partition_basis(release.basis) if release else ESTIMATE


def _history(status: Status) -> ReleaseHistory:
    """It only explains, so a fault in it hides no state."""
    with suppress(MalformedStateError):
        return status.history()
    return ReleaseHistory()


def _reason(
    status: Status, span: Range, readiness: Readiness, record: PartitionRecord, history: ReleaseHistory
) -> str:
    if readiness.stale:
        return why_stale(readiness.stale)
    if not readiness.is_released:
        return str(readiness.hold) if readiness.hold else status.reason
    reason = (
        f"released at {show_time(record.released_at // 1000 * 1000)}" if record.released_at else "released"
    )
    notes = [f"by hand: {each.reason}" for each in history.by_hand if each.range.overlaps(*span)]
    if record.basis != HAND and not readiness.by_hand:
        notes = [f"though {h.note}" for h in history.holds if h.basis and h.note and h.range.overlaps(*span)]
    return f"{reason}, {notes[-1]}" if notes else reason


def get_forecast(status: Status, target_time: datetime | str) -> Forecast:
    """How complete the partition that ends then is, and when it should be released or was."""
    boundaries = boundaries_of(status)
    return forecast_of(status, parse_instant(target_time, boundaries.zone, what="target_time"))


def forecast_of(status: Status, target: int, start: int | None = None) -> Forecast:
    """A partition that is held has none, as no publish can tell when that ends."""
    boundaries = boundaries_of(status)
    end = boundaries.ceil(target)
    readiness = partition_state(status, Range(boundaries.floor(end - 1) if start is None else start, end))
    is_held = readiness.state in (PartitionState.HELD, PartitionState.PARTIAL)
    if is_held and not (readiness.hold and readiness.hold.cause == Cause.HOLE):
        return Forecast()
    forecast = forecast_for(status.outlook, target, boundaries, to_millis(status.checked_at))
    if not readiness.is_released:
        return forecast
    # Older releases are forgotten, and then the oldest one left is a time by which it was ready.
    release = _history(status).release_of(end)
    released_at = release.published_at if release else status.published_at
    return Forecast(forecast.completeness, None if released_at is None else to_datetime(released_at))
