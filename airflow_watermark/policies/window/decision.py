"""The rule that decides a watermark from each source's window."""

from collections.abc import Sequence
from dataclasses import dataclass

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import History
from airflow_watermark.model.results import NextChange
from airflow_watermark.model.status import State
from airflow_watermark.model.times import HOUR, MINUTE, PLACEHOLDER_BEFORE, is_ahead
from airflow_watermark.policies.estimates import Policy, built_in_policy
from airflow_watermark.policies.window import reasons
from airflow_watermark.policies.window.progress import (
    WindowProgress,
    measure_progress,
    scan_sources,
    scan_table,
)
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.state import SourceMemory, SourceProgress

#: While a source stalls nothing advances, and each run would reread every commit since the stall.
_REMEMBER_AFTER_COMMITS = 200
#: Lateness that still counts as keeping up. It only chooses between two words for the state.
_KEEPING_UP = 15 * MINUTE

_NO_MEMORY = SourceMemory()


@dataclass(frozen=True, slots=True)
class Decision:
    #: The boundary to publish; None unless it is above the stored watermark.
    advance_to: int | None
    state: State
    reason: str
    #: Of the table, or of each source; the slowest first.
    progress: Sequence[WindowProgress] = ()
    #: Whether the per-source state must be stored even if the watermark does not advance.
    must_remember: bool = False
    error: ConfigurationError | None = None

    def sources(self) -> dict[str, SourceProgress]:
        """The per-source state to store, as of the newest commit."""
        return {
            p.window.source: SourceProgress(p.estimate, p.first_seen, p.last_seen)
            for p in self.progress
            if p.window.source is not None and p.first_seen is not None and p.last_seen is not None
        }


def decide(
    history: History,
    settings: Settings,
    *,
    current: int | None,
    now: int,
    memory: SourceMemory = _NO_MEMORY,
    policy: Policy | None = None,
) -> Decision:
    """Whether the watermark may rise above ``current``, and why.

    Take ``now`` before loading the table, or commits made in between would look like idleness.
    """
    rule = policy or built_in_policy(settings)
    if settings.source_column:
        scan = scan_sources(history, settings, memory)
    else:
        scan = scan_table(history, settings)
    progress = measure_progress(scan, history, settings, rule, memory, current, now)
    progress.sort(key=lambda p: (p.allowed is not None, p.allowed or 0))
    new_source = any(name is not None and name not in memory.sources for name in scan.windows)
    # Expiry can erase the proof that voided the stored progress, which would then be believed again.
    voided = bool(memory.sources) and memory.through is None
    ahead = any(is_ahead(known.last_seen, now) for known in memory.sources.values())
    ahead |= any(commit.committed_at != commit.position.committed_at for commit in scan.read[: scan.fresh])
    remember = new_source or voided or ahead or scan.fresh >= _REMEMBER_AFTER_COMMITS

    if error := _unreadable(progress):
        return Decision(None, State.ERROR, str(error), progress, remember, error)
    if scan.only_future(settings):
        return Decision(None, State.HELD, reasons.future(scan.read), progress, remember)

    slowest = progress[0] if progress else None
    advance_to, state, idle = None, State.WARMING_UP, []
    if slowest is not None and slowest.allowed is not None:
        candidate = settings.boundaries.floor(slowest.allowed)
        idle = [p for p in progress if p.by_evidence is None or p.by_evidence < candidate]
        state = State.IDLE if idle else State.ADVANCING
        if candidate < PLACEHOLDER_BEFORE:
            state = State.HELD
        elif current is None or candidate > current:
            advance_to = candidate
        elif _stuck(slowest, now - settings.period) and now >= settings.boundaries.after(current):
            state = State.HELD
    elif settings.window_commits > 1 and (start := history.start()) and start.truncated and start.is_head:
        return Decision(None, State.HELD, reasons.one_snapshot(settings), progress, remember)
    reason = reasons.explain(slowest, idle, scan.read, settings, rule, now)
    return Decision(advance_to, state, reason, progress, remember)


def next_change(
    decision: Decision, settings: Settings, current: int | None, last: int, now: int
) -> NextChange | None:
    """How long the decision stands if the table, whose ``last`` commit was then, does not change.

    Only the words for its state and silence age meanwhile. None where time alone can release a partition.
    """
    if settings.idle_timeout is not None or last > now:
        return None
    if any(one.estimate is not None and one.estimate > now for one in decision.progress):
        return None
    state, watermark = decision.state, decision.advance_to or current
    until = max(last + reasons.NOTABLE_SILENCE, now + min((now - last) // 4, HOUR))
    if watermark is not None and state is State.ADVANCING:
        due = settings.boundaries.after(watermark)
        if now < due:
            until = min(until, due)
        elif _stuck(decision.progress[0], now):
            state = State.HELD
    return NextChange(until, state)


def _unreadable(progress: Sequence[WindowProgress]) -> ConfigurationError | None:
    """A commit cannot be mended, so a value that is no time is an error only while it is in a window."""
    for one in progress:
        if one.window.unreadable and (one.allowed is None or one.window.source is None):
            problem, commit = one.window.unreadable
            return ConfigurationError(f"{problem} This lasts until commit {commit} has left the window.")
    return None


def _stuck(slowest: WindowProgress, now: int) -> bool:
    """Whether it is further behind than the length of its window explains."""
    if slowest.estimate is None or slowest.allowed != slowest.by_evidence:
        return False
    times = [evidence.committed_at for evidence in slowest.evidence] or [0]
    return now - slowest.estimate > times[0] - times[-1] + _KEEPING_UP
