"""Publishes under ``auto``: the learner is loaded from the ledger, told of new commits, and asked."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile

from msgspec.structs import replace

from airflow_watermark.commits.arrivals import before_retained, find_arrival_column
from airflow_watermark.commits.beginning import earliest_row_by_bounds, first_whole_partition, start_of_stream
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.abilities import CompactingLog
from airflow_watermark.model.commits import CommitKey, Entry, Kind, Span, Summary
from airflow_watermark.model.holds import Cause, Hold, Range, open_holds
from airflow_watermark.model.outlook import LEARNED, OUTLOOK, Hole, Outlook
from airflow_watermark.model.releases import PATIENCE
from airflow_watermark.model.results import NextChange, SourceFigures
from airflow_watermark.model.status import State
from airflow_watermark.model.times import DAY, LATEST, MINUTE, PLACEHOLDER_BEFORE, iso
from airflow_watermark.policies.auto import codec, reasons
from airflow_watermark.policies.auto.decision import AutoDecision, decide
from airflow_watermark.policies.auto.learner import Arrival, Learner
from airflow_watermark.policies.contract import Proposal, Proposer
from airflow_watermark.policies.window.reasons import future
from airflow_watermark.store.settings import VALID_FROM
from airflow_watermark.store.state import (
    LearnerFallback,
    read_columns,
    read_fallback,
    read_sources,
    write_fallback,
)
from airflow_watermark.store.table_state import TableState

logger = logging.getLogger(__name__)

#: How much history a new learner reads, at most.
_HISTORY, _MOST_COMMITS = 28 * DAY, 10_000
_QUIET = 15 * MINUTE
_SAME_USUAL = 1.1
#: Of the rows that a hole lacks, which are only an estimate, backfills must load this share.
_LOADED = 0.8


class AutoPolicy(Proposer):
    def propose_drained(self, commits: CommitReader, state: TableState, now: int, drained: int) -> Proposal:
        return self.propose(commits, state, now, drained)

    def propose(
        self, commits: CommitReader, state: TableState, now: int, drained: int | None = None
    ) -> Proposal:
        """No partition that ends after ``drained`` is released, and none ages beyond it."""
        settings = state.settings
        find_arrival_column(state)  # A wrong name is an error at once, rather than when it is next needed.
        stored = codec.StoredLearner(*map(state.cache.document, LEARNED))
        if fault := state.cache.fault:
            reason = f"the auto policy needs what it has learned, but {fault}"
            lasting = type(fault)(reason) if isinstance(fault, ConfigurationError) else None
            return Proposal(state=State.HELD, reason=reason, error=lasting)
        learner = codec.load(stored, commits.reading, settings)
        if learner and learner.partitions.edges[-2] > now + DAY:
            learner = None  # A publisher's clock was far ahead, and a learner's time never goes back.
        if learner and learner.through and _is_unread(learner.through, state):
            return Proposal(state=State.HELD, reason="another publisher has just seen later commits")
        learner = update_learner(commits, learner, now)
        learner.set_drained(drained)
        holds = [hold for hold in open_holds(state.stored_holds, Cause.HOLE) if not hold.inherited]
        held = [Hole(*hold.range, *hold.figures[:2]) for hold in holds]
        waived = [each.range for each in state.by_hand if each.dag_id is None]
        waived += _backfilled(commits, [*held, *learner.holes.listed()])
        decision = decide(learner, settings, current=state.current, held=held, waived=waived, now=now)
        remark, error = _about_newest(commits)
        written = zip(LEARNED, stored, codec.dump(learner, commits.reading, stored), strict=True)
        documents = {name: new or b"" for name, old, new in written if new != old}
        properties, outlook = write_fallback(learner.make_fallback()), decision.outlook
        if decision.advance_to and state.published is None and VALID_FROM not in state.properties:
            properties |= _valid_from(commits)
        if settings.paused or (isinstance(state.log, CompactingLog) and state.log.hides_files()):
            outlook = _no_further_than(outlook, state.current)
        return Proposal(
            state=decision.state,
            reason=decision.reason + remark,
            bound=decision.advance_to,
            holds=list(_holds(decision, held)),
            properties=properties,
            documents={**documents, OUTLOOK: outlook.encode()},
            next_change=NextChange(decision.changes_at or LATEST, decision.state),
            error=error,
            sources=_source_figures(outlook),
            outlook=outlook,
        )


def _is_unread(commit: CommitKey, state: TableState) -> bool:
    """Whether the learner was saved after the table was loaded, rather than before a rollback."""
    head = state.log.head
    return head is not None and commit.position > head.position and commit != state.cache.memory.through


def _backfilled(commits: CommitReader, holes: Sequence[Hole]) -> Iterator[Range]:
    """The holes that ended backfills have filled. The learner is not told of their rows."""
    for hole in holes:
        span, rows = Range(hole.start, hole.end), 0
        loads = [b for b in commits.state.backfills if b.ended and b.range.overlaps(*span)]
        for entry in islice(commits, _MOST_COMMITS):
            if not any(b.began.precedes(entry.position) for b in loads) or entry.committed_at < span.start:
                break
            if any(b.was_open_at(entry.position) for b in loads):
                with suppress(MalformedStateError):
                    whole, live = commits.whole_summary(entry).spans, commits.summary(entry).spans
                    inside = (each for each in whole if span.start <= each.low and each.high < span.end)
                    rows += sum(each.rows for each in inside if each not in live)
        if rows and rows >= _LOADED * (hole.usual - hole.rows):
            yield span


def _valid_from(commits: CommitReader) -> dict[str, str]:
    """Or else every hour before the table's first row would be released, empty."""
    state, retention = commits.state, commits.state.log.retention()
    assert commits.columns is not None
    if VALID_FROM in state.supplied:
        return {}
    entries = list(islice(commits, _MOST_COMMITS))
    first = None
    if retention and retention.began_empty and entries[-1].key == retention.oldest.key:
        with suppress(MalformedStateError):
            first = next(filter(None, (_usable(commits.summary(each)) for each in reversed(entries))), None)
    begins = (
        start_of_stream(first, state.settings)
        if first
        else earliest_row_by_bounds(state.log, commits.columns.time)
    )
    return {} if begins is None else {VALID_FROM: iso(first_whole_partition(begins, state.settings))}


def _no_further_than(outlook: Outlook, watermark: int | None) -> Outlook:
    """Where the shared guards may hold the watermark back, no goal gets ahead of it."""
    goals = [
        replace(each, bound=each.bound and watermark and min(each.bound, watermark)) for each in outlook.goals
    ]
    return replace(outlook, goals=goals, watermark=watermark)


def _holds(decision: AutoDecision, held: Sequence[Hole]) -> Iterator[Hold]:
    """Each change costs a commit to the table's home. So a hole is stored once it has ended, and stays."""
    learner, stored = decision.learner, {(hole.start, hole.end): hole for hole in held}
    passed = max(learner.clock, learner.sources.frontier[0], decision.watermark)
    for hole in *decision.holes, *decision.given_up:
        span, given_up = Range(hole.start, hole.end), hole in decision.given_up
        if span in stored or hole.end <= passed:
            same = span in stored and hole.usual <= _SAME_USUAL * stored[span].usual
            figures = stored[span] if same else hole
            note = reasons.note(hole, decision.now, given_up=given_up)
            yield Hold(
                span, Cause.HOLE, note, figures=(figures.rows, figures.usual), basis=PATIENCE * given_up
            )


def update_learner(commits: CommitReader, learner: Learner | None, now: int) -> Learner:
    """``learner`` with the commits that it has not seen, or a new one if it cannot go on."""
    settings, head = commits.state.settings, commits.state.log.head
    news = commits.since(learner.through) if learner and learner.through else None
    has_more_to_gain = learner and learner.watched < _HISTORY / 2 and not learner.read_arrivals
    if learner and news and not news.undone and not (settings.arrival_column and has_more_to_gain):
        arrivals = list(_arrivals(commits, news.entries, after_gap=news.gap))
    else:
        arrivals = _history(commits)
        start = min(arrivals[0].committed_at, now) if arrivals else now
        learner = Learner.starting(start, settings, _fallback(commits))
        learner.read_arrivals = bool(settings.arrival_column)
    for arrival in arrivals:
        learner.observe(arrival, settings, now)
    learner.through = head.key if head else None
    return learner


def _history(commits: CommitReader) -> list[Arrival]:
    if (head := next(iter(commits), None)) is None:
        return []
    start = commits.time_of(head) - _HISTORY
    entries = list(takewhile(lambda entry: commits.time_of(entry) >= start, islice(commits, _MOST_COMMITS)))
    retained = list(_arrivals(commits, entries, after_gap=False))
    assert commits.columns is not None
    until, earlier = before_retained(commits.state, commits.columns, [each[:2] for each in retained], start)
    arrivals = [Arrival(time, _usable(summary)) for time, summary in earlier]
    return arrivals + [each for each in retained if each.committed_at > until] if arrivals else retained


def _arrivals(commits: CommitReader, entries: Sequence[Entry], *, after_gap: bool) -> Iterator[Arrival]:
    """Oldest first, from entries that are newest first."""
    commits.read_ahead(entries)
    for entry in reversed(entries):
        try:
            kind, spans = commits.kind(entry), _usable(commits.summary(entry))
        except MalformedStateError as error:
            if entry is entries[0]:
                raise
            logger.warning("%s: nothing is learned from commit %s. %s", commits.state.name, entry.id, error)
            after_gap = True
            continue
        if spans or after_gap:
            yield Arrival(commits.time_of(entry), spans, kind if spans else Kind.APPEND, after_gap)
            after_gap = False


def _usable(summary: Summary) -> list[Span]:
    return [span for span in summary.spans if span.low >= PLACEHOLDER_BEFORE]


def _fallback(commits: CommitReader) -> LearnerFallback | None:
    """What the table's own state says of sources and waits that its retained commits may no longer show."""
    state = commits.state
    fallback, stored = read_fallback(state.properties), read_sources(state.properties)
    source = commits.columns.source if commits.columns else None
    if fallback:
        same_column = source and source.field.id in read_columns(state.properties).values()
        return fallback if same_column else fallback._replace(sources=[])
    if not (source and stored and stored.column == source.field.id):
        return None
    recent = stored.anchor.position.committed_at - DAY
    return LearnerFallback(0, [name for name, s in stored.memory.sources.items() if s.last_seen > recent])


def _about_newest(commits: CommitReader) -> tuple[str, ConfigurationError | None]:
    """What is wrong with the event times of the newest commit. One that is no time at all is an error."""
    if (commit := next(iter(commits.history().commits), None)) is None:
        return "", None
    for source, problem in commit.findings.unreadable.items():
        if source not in commits.state.settings.retired_sources:
            return "", ConfigurationError(
                f"{problem} This lasts until a commit follows {commit.snapshot_id}."
            )
    return "" if commit.findings.future is None else f"; {future([commit])}", None


def _source_figures(outlook: Outlook) -> list[SourceFigures]:
    return [
        SourceFigures(
            s.name, s.highest, s.last_seen, not s.stalled and outlook.as_of - (s.last_seen or 0) > _QUIET
        )
        for s in outlook.sources
    ]
