"""Releases nothing that Kafka still has, and holds the partitions whose records the writer passed over."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, pairwise

import msgspec

from airflow_watermark.model.holds import Cause, Hold, Range, merged, open_holds
from airflow_watermark.model.kafka import KafkaPartition
from airflow_watermark.model.outlook import OUTLOOK, Outlook, PartitionOutlook
from airflow_watermark.model.status import State
from airflow_watermark.model.times import EARLIEST, MINUTE, SECOND, show_time
from airflow_watermark.policies.contract import Proposal
from airflow_watermark.policies.kafka.by_columns import Runs
from airflow_watermark.policies.kafka.evidence import KafkaEvidence
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.table_state import TableState

#: A writer that is no further behind than this is only between two commits. A group's takes more of them.
_USUAL_LAG, _USUAL_GROUP_LAG = 15 * MINUTE, 30 * MINUTE
_MOST_FORECASTS = 100
#: Gaps that the open holds list. Past that, a hold spans its gaps, and takes a backfill or a person to end.
_MOST_GAPS = 5000
#: Lost offsets, by the hash of their topic and their partition's number.
_Lost = dict[tuple[int, int], list[Range]]


def within_drained(proposal: Proposal, kafka: KafkaEvidence, state: TableState, now: int) -> Proposal:
    settings, lag = state.settings, kafka.lag
    delay, floor = settings.delay if settings.policy == "kafka" else 0, settings.boundaries.floor
    has_proof = kafka.drained > EARLIEST
    limit = floor(kafka.drained - delay) if has_proof else EARLIEST
    wanted = EARLIEST if proposal.bound is None else floor(proposal.bound)
    documents = {**proposal.documents, **kafka.documents}
    if outlook := proposal.outlook and _with_forecasts(proposal.outlook, kafka):
        documents[OUTLOOK] = outlook.encode()
    elif settings.policy == "kafka":
        documents[OUTLOOK] = _outlook_of(kafka, settings, max(limit, state.current or EARLIEST), now).encode()
    proposal = replace(proposal, documents=documents, outlook=outlook, kafka=lag, next_change=None)

    is_stalled = _is_stalled(kafka)
    if not is_stalled and wanted <= max(limit, state.current or EARLIEST):
        return proposal
    is_advancing = min(limit, wanted) > (state.current or EARLIEST)
    why = (
        State.HELD if is_stalled and not is_advancing else State.ADVANCING if has_proof else State.WARMING_UP
    )
    reason = lag.fault or _reason(kafka, settings.boundaries.after(max(limit, state.current or 0)) + delay)
    return replace(proposal, bound=min(limit, wanted) if is_advancing else None, state=why, reason=reason)


def _is_stalled(kafka: KafkaEvidence) -> bool:
    """Whether the table has not reached a sample that it has had time to."""
    if kafka.progress is None:
        return kafka.lag.fault is not None
    times = kafka.progress.times
    usual = _USUAL_GROUP_LAG if kafka.lag.source.group else _USUAL_LAG
    return any(kafka.drained < at < times[-1] - usual for at in times)


def _reason(kafka: KafkaEvidence, next_needed: int) -> str:
    lag, progress = kafka.lag, kafka.progress
    if progress is None or not lag.partitions:
        return "no publisher has sampled Kafka yet"
    worst = lag.partitions[0]
    if not worst.backlog:
        if progress.ahead:
            return "the table has offsets past the last sample of Kafka, which the next one must confirm"
        return f"the table has all that Kafka had at {_time(lag.sampled_at or 0)}, when it was last sampled"
    reason = f"{KafkaPartition(worst.topic, worst.partition)} has a backlog of {_offsets(worst.backlog)}"
    if worst.drained_through is not None:
        reason += f" since {_time(worst.drained_through)}"
    if others := sum(each.drained_through == worst.drained_through for each in lag.partitions[1:]):
        reason += f", and {others:,} more {'is' if others == 1 else 'are'} as far behind"
    if progress.unconfirmed:
        reason += (
            f"; group {lag.source.group!r} has committed offsets that are not yet known to be in the table"
        )
    if lag.drained_through is not None and (at := progress.drained_by(next_needed)) is not None:
        reason += f"; at the present rate the next partition is drained at about {_time(at + -at % MINUTE)}"
    return reason


def _with_forecasts(outlook: Outlook, kafka: KafkaEvidence) -> Outlook:
    """No partition is ready before it is drained, and a backlog that is draining tells when that is."""
    partitions = []
    for each in outlook.partitions:
        if each.end > kafka.drained:
            at = kafka.progress.drained_by(each.end) if kafka.progress else None
            own = each.ready_at
            if own is None and outlook.usual_wait is not None and _is_stalled(kafka):
                own = each.end + outlook.usual_wait
            each = msgspec.structs.replace(each, ready_at=at and own and max(at, own))
        partitions.append(each)
    return msgspec.structs.replace(outlook, partitions=partitions)


def _outlook_of(kafka: KafkaEvidence, settings: Settings, reached: int, now: int) -> Outlook:
    """That of ``policy=kafka``, which forecasts times alone."""
    if kafka.progress is None or reached == EARLIEST or settings.paused:
        return Outlook(as_of=now, goal=1)
    ends = islice(settings.boundaries.between(reached, settings.boundaries.after(now)), _MOST_FORECASTS)
    partitions = [
        PartitionOutlook(start, end, 0, None, None, kafka.progress.drained_by(end + settings.delay))
        for start, end in pairwise([reached, *ends])
    ]
    return Outlook(
        as_of=now, goal=1, stalled=_is_stalled(kafka), usual_wait=settings.delay, partitions=partitions
    )


def skipped_holds(state: TableState, kafka: KafkaEvidence | None, now: int) -> list[Hold]:
    """Those that must be open. Each one's figures are its offsets, so it outlives the ledger's samples."""
    stored = [hold for hold in state.stored_holds if hold.cause == Cause.SKIPPED and not hold.inherited]
    added, holds = _by_partition(kafka.added if kafka else ()), list[Hold]()
    for hold in open_holds(stored):
        loads = [b.range for b in state.backfills if b.ended and b.ended.at > hold.began.at]
        if (left := _without(_lost_of(hold), added)) and not hold.range.is_within(loads):
            holds.append(replace(hold, figures=_figures(left)))
    if kafka is None or not kafka.lost:
        return holds
    lost = _by_partition(kafka.lost)
    for hold in stored:  # A publish that failed to save its samples finds them again.
        lost = _without(lost, _lost_of(hold))
    if not (found := [(key, gap) for key, gap in kafka.lost if _code(key) in lost]):
        return holds
    # Their event times are unknown, but no later than their arrival in Kafka.
    held = Range(kafka.open_from, state.settings.boundaries.after(max(kafka.lost_by, kafka.open_from)))
    new = Hold(held, Cause.SKIPPED, began=state.mark(now))
    # While retention overtakes a writer that is down, each publish finds more.
    if holds and holds[-1].range == held and all(each.made.at < holds[-1].began.at for each in state.by_hand):
        new = holds.pop()
        for code, gaps in _lost_of(new).items():
            lost[code] = merged([*lost.get(code, ()), *gaps])
    note = _note(found, lost, held)
    if sum(len(figures) for figures in (_figures(lost), *(hold.figures for hold in holds))) > 4 * _MOST_GAPS:
        lost = {code: [Range(min(gaps).start, max(gaps).end)] for code, gaps in lost.items()}
    return [*holds, replace(new, note=note, figures=_figures(lost))]


def _note(found: Runs, lost: _Lost, held: Range) -> str:
    key, count = found[0][0], sum(gap.end - gap.start for gaps in lost.values() for gap in gaps)
    others = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
    return (
        f"the table lacks {_offsets(count)} of {key}{others}, from offset {lost[_code(key)][0].start:,}, "
        f"which the writer passed over or retention removed; they may have had rows of {held}"
    )


def _code(key: KafkaPartition) -> tuple[int, int]:
    return zlib.crc32(key.topic.encode()), key.number


def _by_partition(runs: Iterable[tuple[KafkaPartition, Range]]) -> _Lost:
    found = _Lost()
    for key, run in runs:
        found.setdefault(_code(key), []).append(run)
    return found


def _without(lost: _Lost, others: _Lost) -> _Lost:
    left = {
        code: [r for gap in gaps for r in gap.without(others.get(code, ()))] for code, gaps in lost.items()
    }
    return {code: gaps for code, gaps in left.items() if gaps}


def _figures(lost: _Lost) -> tuple[int, ...]:
    return tuple(figure for code, gaps in sorted(lost.items()) for gap in gaps for figure in (*code, *gap))


def _lost_of(hold: Hold) -> _Lost:
    found = _Lost()
    for topic, number, start, end in zip(*[iter(hold.figures)] * 4, strict=False):
        found.setdefault((topic, number), []).append(Range(start, end))
    return found


def _offsets(count: int) -> str:
    return f"{count:,} offset{'s' * (count != 1)}"


def _time(millis: int) -> str:
    return show_time(millis - millis % SECOND)
