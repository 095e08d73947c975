"""Publishes under ``auto``: the learner is loaded from the ledger, told of new commits, and asked."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from airflow_watermark.commits.arrivals import before_retained, find_arrival_column
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.commits import Entry, Kind, Span, Summary
from airflow_watermark.model.outlook import LEARNED, OUTLOOK, Outlook
from airflow_watermark.model.results import SourceFigures
from airflow_watermark.model.status import State
from airflow_watermark.model.times import DAY, MINUTE, PLACEHOLDER_BEFORE
from airflow_watermark.policies.auto import codec
from airflow_watermark.policies.auto.decision import decide
from airflow_watermark.policies.auto.learner import Arrival, Learner
from airflow_watermark.policies.contract import Proposal, Proposer
from airflow_watermark.policies.window import reasons
from airflow_watermark.store.state import Handover, read_columns, read_handover, read_sources, write_handover
from airflow_watermark.store.table_state import TableState

logger = logging.getLogger(__name__)

#: How much history a new learner reads, at most.
_HISTORY, _MOST_COMMITS = 28 * DAY, 10_000
_QUIET = 15 * MINUTE


class AutoPolicy(Proposer):
    def propose(self, commits: CommitReader, state: TableState, now: int) -> Proposal:
        settings, head = state.settings, state.log.head
        find_arrival_column(state)  # A wrong name is an error at once, rather than when it is next needed.
        stored = state.cache.document(LEARNED)
        if fault := state.cache.fault:
            reason = f"the auto policy needs what it has learned, but {fault}"
            lasting = type(fault)(reason) if isinstance(fault, ConfigurationError) else None
            return Proposal(state=State.HELD, reason=reason, error=lasting)
        learner = codec.load(stored, commits.reading) if stored else None
        if learner and learner.looked_at > now + DAY:
            learner = None  # A publisher's clock was far ahead, and a learner's time never goes back.
        if learner and learner.through and head and _is_later(learner.through.position, head.position):
            reason = "it has learned from later commits than the table shows, and waits for the next one"
            return Proposal(state=State.HELD, reason=reason)
        learner = update_learner(commits, learner, now)
        verdict = decide(learner, settings, current=state.current, now=now)
        remark, error = _about_newest(commits)
        return Proposal(
            state=verdict.state,
            reason=verdict.reason + remark,
            bound=verdict.advance_to,
            properties=write_handover(learner.hand_over(settings)),
            documents={LEARNED: codec.dump(learner, commits.reading), OUTLOOK: verdict.outlook.encode()},
            error=error,
            sources=_source_figures(verdict.outlook),
            outlook=verdict.outlook,
        )


def _is_later(position: tuple[int, int], head: tuple[int, int]) -> bool:
    """Another publisher has seen more, or a rollback has yet to be followed by a commit."""
    return position > head and position[1] >= head[1]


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
        learner = Learner.starting(start, settings, _handover(commits))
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


def _handover(commits: CommitReader) -> Handover | None:
    """What the table's own state says of sources and waits that its retained commits may no longer show."""
    state = commits.state
    handover, stored = read_handover(state.properties), read_sources(state.properties)
    source = commits.columns.source if commits.columns else None
    if handover:
        same_column = source and source.field.id in read_columns(state.properties).values()
        return handover if same_column else handover._replace(sources=[])
    if not (source and stored and stored.column == source.field.id):
        return None
    recent = stored.anchor.position.committed_at - DAY
    return Handover(0, [name for name, s in stored.memory.sources.items() if s.last_seen > recent])


def _about_newest(commits: CommitReader) -> tuple[str, ConfigurationError | None]:
    """What is wrong with the event times of the newest commit. One that is no time at all is an error."""
    if (commit := next(iter(commits.history().commits), None)) is None:
        return "", None
    for source, problem in commit.findings.unreadable.items():
        if source not in commits.state.settings.retired_sources:
            return "", ConfigurationError(
                f"{problem} This lasts until a commit follows {commit.snapshot_id}."
            )
    return "" if commit.findings.future is None else f"; {reasons.future([commit])}", None


def _source_figures(outlook: Outlook) -> list[SourceFigures]:
    return [
        SourceFigures(s.name, s.highest, s.last_seen, not s.stalled and outlook.as_of - s.last_seen > _QUIET)
        for s in outlook.sources
    ]
