"""Publishes under the policies that decide from a window of the newest commits."""

from dataclasses import dataclass, replace
from itertools import islice, takewhile

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import SummaryRequest
from airflow_watermark.model.commits import combine
from airflow_watermark.model.releases import Basis
from airflow_watermark.model.results import CommitRange, SourceFigures
from airflow_watermark.model.status import State
from airflow_watermark.policies.contract import Proposal, Proposer
from airflow_watermark.policies.estimates import Policy, built_in_policy
from airflow_watermark.policies.window.decision import Decision, decide, next_change
from airflow_watermark.store.state import SourceMemory, StoredSources, read_sources, write_sources
from airflow_watermark.store.table_state import TableState


@dataclass
class WindowPolicy(Proposer):
    #: A user's own estimate, in place of the one that the settings name.
    custom: Policy | None = None

    def request(self, state: TableState) -> SummaryRequest:
        digests = (self.custom or built_in_policy(state.settings)).needs_digest
        return SummaryRequest(digests=digests)

    def propose(self, commits: CommitReader, state: TableState, now: int) -> Proposal:
        assert commits.columns is not None
        settings, source, head = state.settings, commits.columns.source, state.log.head
        rule = _rule(commits, self.custom)
        memory = _memory(commits, rule)
        if source:
            commits.read_ahead(
                takewhile(lambda e: memory.through is None or e.position > memory.through, commits)
            )
        else:
            commits.read_ahead(islice(commits, settings.window_commits))
        current = state.current
        decision = decide(
            commits.history(), settings, current=current, now=now, memory=memory, policy=self.custom
        )
        properties = {}
        if source and head:
            sources = SourceMemory(decision.sources())
            properties = write_sources(
                StoredSources(sources, state.anchor, source.field.id, rule, settings.retired_sources)
            )
        return Proposal(
            state=decision.state,
            reason=decision.reason,
            bound=decision.advance_to,
            basis=Basis.IDLE if decision.state is State.IDLE else Basis.EVIDENCE,
            properties=properties,
            must_store=bool(properties) and decision.must_remember,
            # A custom policy may look at the clock.
            next_change=None
            if self.custom
            else next_change(decision, settings, current, head.committed_at if head else now, now),
            error=decision.error,
            sources=_source_figures(decision),
            commits=_ranges(commits),
        )


def _memory(commits: CommitReader, rule: str) -> SourceMemory:
    state, source = commits.state, commits.columns and commits.columns.source
    stored = read_sources(state.properties) if source else None
    if stored is None or not source or stored.column != source.field.id:
        return SourceMemory()
    anchor = stored.anchor
    if state.cache.descends_from(anchor) is False or stored.rule != rule:
        # The sources are still real, but their progress must be earned again.
        return SourceMemory({n: s._replace(progress=None) for n, s in stored.memory.sources.items()})
    # Format 1 orders commits by their writers' clocks, so a new one can seem to be old.
    later = takewhile(lambda entry: entry.id != anchor.snapshot_id, commits)
    disordered = not anchor.position.sequence and any(entry.position <= anchor.position for entry in later)
    if disordered or stored.retired - state.settings.retired_sources:
        return replace(stored.memory, through=None)  # Search again, also for those that are back.
    return stored.memory


def _rule(commits: CommitReader, policy: Policy | None) -> str:
    """Everything that a source's stored progress depends on."""
    assert commits.columns is not None
    settings, time = commits.state.settings, commits.columns.time
    name = type(policy).__name__ if policy else settings.policy
    window = f"{settings.window_commits} {settings.window_duration} {settings.percentile:g}"
    floor = "" if settings.ignore_before is None else f" {settings.ignore_before}"
    return f"{time.field.id} {time.reading} {name} {window}{floor}"


def _ranges(commits: CommitReader) -> list[CommitRange]:
    ranges = []
    for findings in commits.consulted.values():
        if parts := [replace(e, digest=None) for e in (findings.evidence, *findings.sources.values()) if e]:
            whole = combine(parts)
            ranges.append(
                CommitRange(whole.snapshot_id, whole.committed_at, whole.low, whole.high, whole.count)
            )
    return sorted(ranges, key=lambda commit: -commit.committed_at)


def _source_figures(decision: Decision) -> list[SourceFigures]:
    return [
        SourceFigures(p.window.source, p.estimate, p.last_seen, p.allowed != p.by_evidence)
        for p in decision.progress
        if p.window.source is not None
    ]
