"""One publish, under any policy: load, summarise, propose, guard, commit."""

import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec

from airflow_watermark import __version__
from airflow_watermark.commits.columns import find_columns
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import SummaryRequest
from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.model.holds import Range
from airflow_watermark.model.log import Log
from airflow_watermark.model.outlook import LEARNED, OUTLOOK
from airflow_watermark.model.receipts import Receipt
from airflow_watermark.model.releases import WRITER, Release
from airflow_watermark.model.results import NextChange, PublishResult
from airflow_watermark.model.status import PAUSED, State
from airflow_watermark.model.times import HOUR
from airflow_watermark.policies.contract import Proposal, Proposer, built_in
from airflow_watermark.policies.counts import CountsPolicy
from airflow_watermark.policies.declared import DeclaredPolicy
from airflow_watermark.policies.estimates import Policy
from airflow_watermark.policies.kafka.evidence import follow_kafka
from airflow_watermark.policies.propagated import PropagatedPolicy
from airflow_watermark.policies.window.policy import WindowPolicy
from airflow_watermark.publish.changes import Draft, Plan, change_state
from airflow_watermark.publish.guards import guard
from airflow_watermark.publish.holds import next_holds
from airflow_watermark.store import tags
from airflow_watermark.store.homes import LEDGER, STORE
from airflow_watermark.store.misspellings import setting_warnings
from airflow_watermark.store.settings import (
    NOT_SET_UP,
    SETTINGS,
    as_properties,
    gaps_filled,
    missing_settings,
    names_event_time_column,
    parse_reader_settings,
)
from airflow_watermark.store.state import (
    COLUMNS,
    FALLBACK,
    ROLLED_BACK,
    SOURCES,
    SUPPLIED,
    read_columns,
    read_supplied,
    write_columns,
    write_published,
    write_releases,
    write_value,
)
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState

logger = logging.getLogger(__name__)

_POLICY, _MODE = "watermark.policy", "watermark.mode"
_NOT_OURS = {
    "declared": "its watermark is declared (watermark.mode)",
    "propagated": "its watermark is propagated (watermark.mode)",
    "custom": "it has a custom policy (watermark.policy), and none was passed",
    "counts": "it is proved by counts (watermark.policy), and no expected_counts was passed",
}
#: Every table gets a full look this often, for what no fingerprint shows, such as a dropped column.
_LOOK_EVERY = HOUR


def publish(
    table: Table,
    *,
    settings: Mapping[str, object] | None = None,
    policy: Policy | None = None,
    expected_counts: Callable[[datetime, datetime], object] | None = None,
    dry_run: bool = False,
    discovered: bool = False,
) -> PublishResult:
    """``settings`` supplies those that the table lacks.

    A table that was ``discovered`` in a namespace is left alone unless it has an event-time column, and
    keeps any setting of its own that disagrees.
    """
    if policy is not None and not isinstance(policy, Policy):
        raise ConfigurationError(
            f"policy={policy!r} is not a Policy object. For a built-in policy, set watermark.policy."
        )
    with table.faults():
        supplied = as_properties(settings) | ({_POLICY: "custom"} if policy else {})
        proposer: Proposer | None = WindowPolicy(policy) if policy else None
        if expected_counts is not None:
            if supplied.setdefault(_POLICY, "counts") != "counts":
                raise ConfigurationError("expected_counts and a policy were both passed. Keep one.")
            proposer = CountsPolicy(expected_counts)
    try:
        return _Publish(supplied, proposer, dry_run, discovered).run(table)
    except WatermarkError as error:
        # Without the ledger, any table of a namespace could be one whose home is there.
        if discovered and error.unplaced:
            return _left_alone(table.name, State.NOT_SET_UP, NOT_SET_UP)
        raise


def declare(
    table: Table,
    through: object,
    start: object = None,
    *,
    settings: Mapping[str, object] | None = None,
    run: Range | None = None,
    receipts: Sequence[Receipt] = (),
) -> PublishResult:
    with table.faults():
        supplied = as_properties(settings) | {_MODE: "declared"}
    return _Publish(supplied, DeclaredPolicy(through, start, run, receipts)).run(table)


def propagate(
    table: Table,
    inputs: object,
    *,
    settings: Mapping[str, object] | None = None,
    receipts: Sequence[Receipt] = (),
) -> PublishResult:
    with table.faults():
        supplied, proposer = (
            as_properties(settings) | {_MODE: "propagated"},
            PropagatedPolicy(inputs, receipts),
        )
    return _Publish(supplied, proposer).run(table)


def fingerprint(log: Log, properties: Mapping[str, str]) -> str:
    """Of all that a publish depends on, but for the clock, the ledger's memory and its own arguments."""
    parts = [__version__, log.head and log.head.key, dict(properties)]
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="sorted")).hexdigest()[:20]


@dataclass
class _Publish:
    supplied: Mapping[str, str]
    #: The task's own. Without one, the table's settings choose.
    proposer: Proposer | None
    dry_run: bool = False
    discovered: bool = False
    #: What has been read is kept across the attempts that conflicts cause.
    _commits: CommitReader | None = None

    def run(self, table: Table) -> PublishResult:
        applied = change_state(table, self._plan, self.supplied, dry_run=self.dry_run)
        result, after = applied.result, applied.after
        result = replace(result, publisher_key=after.log.identity, location=after.log.location)
        if result.state is not State.NOT_SET_UP:
            result = replace(result, watermark=after.watermark, conflicts=applied.conflicts)
        if not result.skipped and after.rollback:
            result = replace(result, state=State.ROLLED_BACK, reason=after.rollback)
        if not result.skipped:
            held = [hold.range for hold in after.holds_in_force if hold.is_passing]
            result = replace(
                result, held=held, next_change=result.next_change if applied.is_counted else None
            )
        return replace(result, fingerprint=fingerprint(after.log, after.properties))

    def _plan(self, state: TableState, now: int) -> Plan[PublishResult]:
        for warning in setting_warnings(state.properties) if self._commits is None else ():
            logger.warning("%s: %s", state.name, warning)
        if self.discovered and not names_event_time_column(state.properties):
            if _has_other_watermark(state):
                return Plan(_left_alone(state.name, State.HELD, "left alone, as it is not computed", now))
            return Plan(_left_alone(state.name, State.NOT_SET_UP, NOT_SET_UP, now))
        if not (other := self._other_publisher(state)):
            state = state.supplying(self._missing_settings(state))
            other = self._other_publisher(state)
        if other:
            return Plan(_left_alone(state.name, State.HELD, f"left alone, as {other}", now))
        tags.check_possible(state)
        state.check_not_future(now)
        proposer = self.proposer or built_in(state.settings.policy)
        assert proposer is not None
        if state.rollback:
            if (afresh := proposer.after_replacement(state) if state.was_replaced else None) is None:
                return self._rolled_back(state, proposer, now)
            state = afresh

        commits = self._summarise(state, proposer.request(state), now)
        if state.published is None and not self.dry_run:
            state.home.store.check_writable()  # Now, rather than when the warm-up is over.
        kafka = follow_kafka(commits, now) if state.settings.follows_kafka else None
        if state.settings.paused and not proposer.runs_while_paused:
            proposal = Proposal(state=State.PAUSED, reason=PAUSED, must_store=bool(state.supplied))
        elif kafka:
            proposal = proposer.propose_drained(commits, state, now, kafka.drained)
        else:
            proposal = proposer.propose(commits, state, now)
        proposal = guard(proposal, commits, now, kafka, infers=proposer.infers)
        state.check_cache_read()
        return _as_plan(proposal, commits, now)

    def _missing_settings(self, state: TableState) -> dict[str, str]:
        if not self.discovered:
            return missing_settings(state.properties, self.supplied)
        # The task's own policy is no default: it must not run on a table that has chosen another.
        missing = missing_settings(
            state.properties, {_POLICY: self.supplied[_POLICY]} if self.proposer else {}
        )
        for key in self.supplied.keys() & set(read_supplied(state.properties)):
            if (stored := state.properties.get(key, self.supplied[key])) != self.supplied[key]:
                logger.warning(
                    "%s keeps %s=%s, which a publisher stored earlier. Change it with init or apply.",
                    *(state.name, key, stored),
                )
        return missing | gaps_filled({**state.properties, **missing}, self.supplied)

    def _other_publisher(self, state: TableState) -> str | None:
        """Why the table is another kind of publisher's, if it is. A batch job's or a merge's task fails."""
        settings = state.settings
        if isinstance(self.proposer, DeclaredPolicy | PropagatedPolicy):
            chosen = settings.event_time_column or _MODE in state.properties
            if settings.policy == WRITER or (settings.is_computed and chosen):
                mode = self.supplied[_MODE]
                raise ConfigurationError(
                    f"Its watermark is computed or read from another system, so it cannot also be {mode}. "
                    f"Set watermark.mode to {mode!r}, and unset watermark.read-from."
                )
            return None
        if settings.policy == WRITER:
            return f"its watermark is read from the {settings.read_from}"
        return None if self.proposer and settings.is_computed else _NOT_OURS.get(settings.policy)

    def _summarise(self, state: TableState, request: SummaryRequest | None, now: int) -> CommitReader:
        columns = find_columns(state.log, state.settings, read_columns(state.properties)) if request else None
        same = self._commits and self._commits.state.log.identity == state.log.identity
        self._commits = CommitReader(
            state, columns, request or SummaryRequest(), now, self._commits if same else None
        )
        return self._commits

    def _rolled_back(self, state: TableState, proposer: Proposer, now: int) -> Plan[PublishResult]:
        """Hold, and note the rollback: once its snapshots expire nothing else would prove it."""
        published, draft, commits = state.published, None, None
        assert published is not None and state.rollback is not None
        if not published.seen_rolled_back and (state.log.head or state.home.kind == LEDGER):
            draft = Draft(state).put({ROLLED_BACK: str(published.snapshot_id)})
            # Other columns may have the ids of a replaced table's.
            draft.drop([COLUMNS] if state.was_replaced else [])
        with suppress(ConfigurationError):  # A replacement may have other columns.
            commits = self._summarise(state, proposer.request(state), now) if state.log.head else None
        result = PublishResult(
            table=state.name, advanced=False, watermark=None, state=State.ROLLED_BACK, reason=state.rollback
        )
        return Plan(result, draft, State.ROLLED_BACK, commits)


def _has_other_watermark(state: TableState) -> bool:
    """Whether a batch job, a merge or its writer gives it one. Another's broken table is no fault of ours."""
    with suppress(WatermarkError):
        reader = state.table.catalog.own_reader(state.table.ref)
        is_set_up = parse_reader_settings(state.properties).is_set_up
        return is_set_up or (reader is not None and reader.read(state.log).state is not State.WARMING_UP)
    return False


def _left_alone(name: str, state: State, reason: str, now: int | None = None) -> PublishResult:
    return PublishResult(
        table=name,
        advanced=False,
        watermark=None,
        state=state,
        reason=reason,
        skipped=True,
        next_change=None if now is None else NextChange(now + _LOOK_EVERY, state),
    )


def _as_plan(proposal: Proposal, commits: CommitReader, now: int) -> Plan[PublishResult]:
    """From a proposal that has been through the guards."""
    state, bound, later = commits.state, proposal.bound, proposal.next_change
    holds, ended = next_holds(state, proposal.holds, now)
    # A publisher with looser settings would always advance first, so these would never be stored.
    has_settings = bool(state.supplied) and (state.published is not None or state.home.kind == LEDGER)
    is_unlisted = state.home.kind == LEDGER and STORE not in state.home.store.properties
    draft, documents = None, dict[str, bytes | None](proposal.documents)
    if bound is not None or holds is not None or proposal.must_store or has_settings or is_unlisted:
        # What another policy left is dropped.
        draft = Draft(state).drop([FALLBACK, SOURCES]).put({**state.supplied, **proposal.properties})
        if FALLBACK in state.properties and state.settings.policy != "auto":
            documents |= dict.fromkeys((*LEARNED, OUTLOOK))
        if given := [key for key in (*state.supplied, *proposal.properties) if key in SETTINGS]:
            draft.put(write_value(SUPPLIED, sorted({*read_supplied(state.properties), *given})))
        if commits.columns:
            draft.put(write_columns(commits.columns.ids))
        if holds is not None:
            draft.put_holds(holds)
        draft.rest_on_head([*proposal.rewritten, *ended])
        if bound is not None:
            _advance(draft, state, Release(bound, state.anchor.position, now, proposal.basis))
    result = PublishResult(
        table=state.name,
        advanced=bound is not None,
        watermark=None,
        previous=state.watermark,
        state=proposal.state,
        reason=proposal.reason,
        next_change=later and later._replace(at=min(later.at, now + _LOOK_EVERY)),
        built=proposal.built,
        sources=proposal.sources,
        commits=proposal.commits,
        outlook=proposal.outlook,
        kafka=proposal.kafka,
    )
    return Plan(result, draft, proposal.state, commits, documents)


def _advance(draft: Draft, state: TableState, release: Release) -> None:
    draft.snapshot_id = state.anchor.snapshot_id
    draft.tags |= dict.fromkeys(
        tags.new_tags(state, state.current, release.watermark), state.settings.tag_retention
    )
    draft.drop([ROLLED_BACK]).put(write_releases([*state.releases, release]))
    draft.put(write_published(release.watermark, state.anchor, release.basis, release.published_at))
