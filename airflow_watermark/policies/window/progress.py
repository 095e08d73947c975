"""Walks a table's history to fill one window of evidence for the table, or one for each source."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real

from airflow_watermark.commits.tally import check_source_count
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.commits import Commit, Evidence, History, Start
from airflow_watermark.model.times import EARLIEST, is_ahead
from airflow_watermark.policies.estimates import Policy
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.state import SourceMemory, SourceProgress


@dataclass(slots=True)
class Window:
    """The newest commits of one source, or of the whole table when ``source`` is None."""

    source: str | None
    counted: list[Evidence] = field(default_factory=list)
    rewrites: list[Commit] = field(default_factory=list)
    first_seen: int | None = None
    last_seen: int | None = None
    #: How many commits lie from ``first_seen`` to ``last_seen``.
    seen: int = 0
    #: What is wrong with a value in it that is no time, and in which commit.
    unreadable: tuple[str, int] | None = None

    @property
    def pace(self) -> int:
        """The usual time between its commits; 0 if that is not known."""
        if self.seen < 2 or self.first_seen is None or self.last_seen is None:
            return 0
        return (self.last_seen - self.first_seen) // (self.seen - 1)

    def reaches_back_to(self, committed_at: int, settings: Settings) -> bool:
        """Whether the window reaches back to a commit made then."""
        if len(self.counted) < settings.window_commits:
            return True
        span = settings.window_duration
        return span > 0 and committed_at >= self.counted[0].committed_at - span

    def note_commit(self, commit: Commit) -> None:
        self.first_seen, self.seen = commit.committed_at, self.seen + 1

    def add(self, commit: Commit) -> None:
        self.note_commit(commit)
        if self.last_seen is None or commit.committed_at > self.last_seen:  # Writers' clocks differ.
            self.last_seen = commit.committed_at
        if commit.rewrite:
            self.rewrites.append(commit)
            return
        if evidence := self.evidence_in(commit):
            self.counted.append(evidence)
        if not self.unreadable and (problem := commit.findings.unreadable.get(self.source)):
            self.unreadable = problem, commit.snapshot_id

    def evidence_in(self, commit: Commit) -> Evidence | None:
        return commit.findings.evidence if self.source is None else commit.findings.sources[self.source]


@dataclass(slots=True)
class WindowScan:
    """What a walk found."""

    windows: dict[str | None, Window] = field(default_factory=dict)
    #: The commits that count, newest first, as far as the walk read them.
    read: list[Commit] = field(default_factory=list)
    #: How many commits came after the stored per-source state.
    fresh: int = 0

    def only_future(self, settings: Settings) -> bool:
        """Whether a whole window's worth of the newest commits is dated in the future."""
        newest = self.read[: settings.window_commits]
        return bool(newest) and all(commit.findings.only_future for commit in newest)


def scan_table(history: History, settings: Settings) -> WindowScan:
    window = Window(None)
    scan = WindowScan({None: window})
    for commit in history.commits:
        if not window.reaches_back_to(commit.committed_at, settings):
            window.note_commit(commit)
            break
        window.add(commit)
        if not commit.rewrite:
            scan.read.append(commit)
            if len(scan.read) == settings.window_commits and scan.only_future(settings):
                break
    return scan


def scan_sources(history: History, settings: Settings, memory: SourceMemory) -> WindowScan:
    """Search every commit since ``memory`` for sources, then go back only to fill their windows."""
    scan = WindowScan()
    windows = scan.windows
    for commit in history.commits:
        at = commit.committed_at
        fresh = memory.through is None or commit.position > memory.through
        if not fresh:
            unfilled = [
                known
                for name, known in memory.sources.items()
                if name in windows and known.first_seen <= at and windows[name].reaches_back_to(at, settings)
            ]
            if not unfilled:
                break
            if all(known.last_seen < at for known in unfilled):
                continue
        scan.fresh += fresh
        if not commit.rewrite:
            scan.read.append(commit)
        for name in commit.findings.sources:
            window = windows.get(name)
            if window is None:
                if not fresh or name in settings.retired_sources:
                    continue
                window = windows[name] = Window(name)
                check_source_count(len(windows), settings)
            if window.reaches_back_to(at, settings):
                window.add(commit)
            else:
                window.note_commit(commit)
    return scan


@dataclass(slots=True)
class WindowProgress:
    window: Window
    #: The policy's estimate; None with too little evidence.
    estimate: int | None
    #: The evidence that gave it; empty when it comes from stored state.
    evidence: Sequence[Evidence]
    first_seen: int | None
    last_seen: int | None
    #: The estimate less the delay.
    by_evidence: int | None = None
    #: That, or what the idle timeout grants if it is more.
    allowed: int | None = None


def measure_progress(
    scan: WindowScan,
    history: History,
    settings: Settings,
    policy: Policy,
    memory: SourceMemory,
    current: int | None,
    now: int,
) -> list[WindowProgress]:
    windows = dict(scan.windows)
    if None not in windows:
        for name in sorted((memory.sources.keys() | settings.expected_sources) - settings.retired_sources):
            windows.setdefault(name, Window(name))
        check_source_count(len(windows), settings)
    start = history.start() if settings.idle_timeout is not None else None
    # A table whose writer has yet to start is not idle, however many empty commits have expired.
    rows_expired = start and start.truncated and (current is not None or not start.began_empty)
    started = rows_expired or memory.sources or any(w.last_seen is not None for w in windows.values())
    found = []
    for source, window in windows.items():
        known = None if source is None else memory.sources.get(source)
        progress = _estimate(window, known, history, settings, policy)
        if progress.last_seen is not None and is_ahead(progress.last_seen, now):
            # An earlier release stored a time from a writer's clock that was ahead.
            progress.last_seen = now
        if progress.estimate is not None:
            progress.by_evidence = max(EARLIEST, min(progress.estimate, now) - settings.delay)
            progress.allowed = progress.by_evidence
        if settings.idle_timeout is not None and start and started:
            quiet_since, cutoff = _quiet_since(progress, start, memory), now - settings.idle_timeout
            if progress.last_seen is not None:
                # This is what gets stored, and the next run will not know that unread commits expired.
                progress.last_seen = min(quiet_since, max(now, progress.last_seen))
            if quiet_since <= cutoff:
                progress.allowed = max(cutoff, progress.by_evidence or cutoff)
        found.append(progress)
    return found


def _estimate(
    window: Window, known: SourceProgress | None, history: History, settings: Settings, policy: Policy
) -> WindowProgress:
    first_seen, last_seen = window.first_seen, window.last_seen
    if known is not None:
        first_seen = min(known.first_seen, first_seen or known.first_seen)
        last_seen = max(known.last_seen, last_seen or known.last_seen)
    stored = known.progress if known else None
    if window.unreadable:
        return WindowProgress(window, None, (), first_seen, last_seen)
    full = len(window.counted) >= settings.window_commits
    if full and settings.window_duration and (start := history.start()) and start.truncated:
        # Expiry can cut a window short as surely as a young table does.
        full = not window.reaches_back_to(start.oldest.committed_at - 1, settings)
    if not full and stored is None:
        return WindowProgress(window, None, (), first_seen, last_seen)

    options: list[tuple[int, Sequence[Evidence]]] = [] if full or stored is None else [(stored, ())]
    if window.counted:
        options.append((_apply(policy, window.counted), window.counted))
    if rewritten := [found for commit in window.rewrites if (found := window.evidence_in(commit))]:
        everything = sorted(window.counted + rewritten, key=lambda evidence: -evidence.committed_at)
        options.append((_apply(policy, everything), everything))
    estimate, evidence = min(options, key=lambda option: option[0])
    return WindowProgress(window, estimate, evidence, first_seen, last_seen)


def _apply(policy: Policy, window: Sequence[Evidence]) -> int:
    estimate: object = policy.estimate(window)
    if type(estimate) is not int:
        if not isinstance(estimate, Real) or isinstance(estimate, bool) or not abs(float(estimate)) < 2**63:
            raise ConfigurationError(
                f"The policy {type(policy).__name__} returned {estimate!r}. Return epoch milliseconds."
            )
        estimate = int(float(estimate))
    return min(estimate, window[0].committed_at)


def _quiet_since(progress: WindowProgress, start: Start, memory: SourceMemory) -> int:
    """The latest time at which rows may have arrived. Expired commits may have had some."""
    oldest = start.oldest.committed_at
    if progress.last_seen is None:
        return oldest
    unseen = start.truncated and (memory.through is None or start.oldest > memory.through)
    return max(progress.last_seen, oldest) if unseen else progress.last_seen
