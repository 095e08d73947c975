"""What holds for every policy's proposal."""

from dataclasses import replace

from airflow_watermark.commits.columns import find_columns
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import Summariser, SummaryRequest
from airflow_watermark.model.abilities import CompactingLog, WritableLog
from airflow_watermark.model.holds import Cause, Hold, open_holds
from airflow_watermark.model.releases import PATIENCE
from airflow_watermark.model.results import NextChange
from airflow_watermark.model.status import PAUSED, State
from airflow_watermark.model.times import FUTURE_TOLERANCE, LATEST, PLACEHOLDER_BEFORE, show_time
from airflow_watermark.policies.contract import Proposal
from airflow_watermark.policies.kafka.evidence import KafkaEvidence
from airflow_watermark.publish.holds import is_policys
from airflow_watermark.publish.kafka_guard import skipped_holds, within_drained
from airflow_watermark.publish.lost_rows import lost_row_holds
from airflow_watermark.store.homes import LEDGER
from airflow_watermark.store.state import read_columns
from airflow_watermark.store.table_state import TableState


def guard(
    proposal: Proposal, commits: CommitReader, now: int, kafka: KafkaEvidence | None, *, infers: bool
) -> Proposal:
    """Afterwards its bound is None, or a boundary above the watermark. Its holds are never None."""
    state = commits.state
    proposal = within_drained(proposal, kafka, state, now) if kafka else proposal
    standing = [hold for hold in open_holds(state.stored_holds) if is_policys(hold)]
    holds = list(proposal.holds or ())
    if proposal.holds is None:
        holds = [_left_behind(hold, state, kafka.drained if kafka else now) for hold in standing]
    if state.settings.paused:
        # A pause may gain holds, and lose none.
        # But a run that has been made whole would not come again to say so.
        standing = [hold for hold in standing if not (proposal.built and hold.cause == Cause.PARTIAL)]
        holds = [*standing, *(hold for hold in holds if not hold.basis)]
        later = proposal.next_change and NextChange(LATEST, State.PAUSED)
        proposal = replace(proposal, bound=None, state=State.PAUSED, reason=PAUSED, next_change=later)
    elif proposal.error:
        raise proposal.error
    holds += [*lost_row_holds(commits, find_new=infers), *skipped_holds(state, kafka, now)]
    proposal = replace(proposal, holds=holds)

    bound = None if proposal.bound is None else state.settings.boundaries.floor(proposal.bound)
    if bound is None or bound <= (state.current or PLACEHOLDER_BEFORE - 1):
        return replace(proposal, bound=None)
    if state.log.head is None:
        return replace(proposal, bound=None, state=State.WARMING_UP, reason="the table has no snapshot yet")
    own_home = state.log if state.home.kind != LEDGER and isinstance(state.log, WritableLog) else None
    if own_home and (dispute := own_home.clock_dispute(state.table.clock())):
        return replace(proposal, bound=None, state=State.HELD, reason=dispute, next_change=None)
    limit, reason = _readable_through(state, now)
    if limit >= bound:
        return replace(proposal, bound=bound)
    if limit <= (state.current or PLACEHOLDER_BEFORE):
        return replace(proposal, bound=None, state=State.HELD, reason=reason, next_change=None)
    return replace(proposal, bound=limit, reason=reason, next_change=None)


def _left_behind(hold: Hold, state: TableState, through: int) -> Hold:
    """Only ``auto`` sees a hole fill, so under another policy one ends by the clock."""
    is_own_hole = hold.cause == Cause.HOLE and not hold.inherited and state.settings.policy != "auto"
    is_over = is_own_hole and through >= hold.range.end + state.settings.patience
    return replace(hold, basis=PATIENCE) if is_over else hold


def _readable_through(state: TableState, now: int) -> tuple[int, str]:
    """No release may pass rows that queries skip until they are compacted, but for late ones."""
    log, settings, released = state.log, state.settings, state.current or PLACEHOLDER_BEFORE
    if not (isinstance(log, CompactingLog) and log.hides_files()):
        return LATEST, ""
    if why := log.why_unreadable():
        return released, why
    if not settings.event_time_column:
        waiting = any(log.unreadable_files([]))
        return released if waiting else LATEST, "some of its rows are readable only after compaction"
    columns = find_columns(log, settings, read_columns(state.properties))
    request = SummaryRequest(count_before=released, cuts=(released,), sources=False)
    summary = Summariser(log, settings, columns).of_files(
        log.unreadable_files, now + FUTURE_TOLERANCE, request
    )
    earliest = min((span.low for span in summary.spans if span.high >= released), default=LATEST)
    boundary = settings.boundaries.floor(earliest)
    return boundary, f"some rows from {show_time(boundary)} on are readable only after compaction"
