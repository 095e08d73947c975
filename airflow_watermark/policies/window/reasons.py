"""Puts a decision into words."""

import json
from collections.abc import Sequence

from airflow_watermark.model.commits import Commit
from airflow_watermark.model.times import DAY, MINUTE, PLACEHOLDER_BEFORE, show_duration, show_time
from airflow_watermark.policies.estimates import Policy
from airflow_watermark.policies.window.progress import Window, WindowProgress
from airflow_watermark.store.settings import Settings

#: A shorter silence is not mentioned.
NOTABLE_SILENCE = 10 * MINUTE


def explain(
    slowest: WindowProgress | None,
    idle: Sequence[WindowProgress],
    read: Sequence[Commit],
    settings: Settings,
    policy: Policy,
    now: int,
) -> str:
    clauses = []
    if slowest is None:
        retired = " that is not retired" if settings.retired_sources else ""
        clauses.append(f"warming up, as no source{retired} has sent rows")
    elif not any(progress is slowest for progress in idle):
        clauses.append(_slowest(slowest, settings, policy, now))
    if idle and settings.idle_timeout:
        others = f", and so have {len(idle) - 1} more" if len(idle) > 1 else ""
        timeout = show_duration(settings.idle_timeout)
        clauses.append(f"it rests on the idle timeout of {timeout}, as {_silence(idle[0], now)}{others}")
    if any(commit.findings.future is not None for commit in read):
        clauses.append(future(read))
    return "; ".join(clauses)


def one_snapshot(settings: Settings) -> str:
    return (
        f"only its newest snapshot can be seen, and the window needs {settings.window_commits} commits; the "
        "catalog shows no history, or the rest has expired (keep snapshots for longer, or set "
        "watermark.store=ledger, which remembers them)"
    )


def future(read: Sequence[Commit]) -> str:
    time, commit = next((c.findings.future, c) for c in read if c.findings.future is not None)
    ahead = time - commit.committed_at
    cause = "watermark.event-time-timezone" if ahead < DAY else "watermark.event-time-unit"
    return (
        f"commit {commit.snapshot_id} has event times in the future, up to {show_time(time)}, "
        f"which are no evidence (check {cause} and the writer's clock)"
    )


def _slowest(progress: WindowProgress, settings: Settings, policy: Policy, now: int) -> str:
    source = progress.window.source
    notable = max(NOTABLE_SILENCE, 2 * progress.window.pace)
    silent = progress.last_seen is None or now - progress.last_seen >= notable
    if progress.estimate is None:
        if progress.last_seen is None:
            return f"warming up, as {_silence(progress, now)}"
        why = _warming_up(progress, settings) + _uncounted(progress.window)
        return f"{why}; {_silence(progress, now)}" if silent else why
    if progress.evidence:
        why = policy.explain(progress.evidence)
    else:
        why = f"it had reached {show_time(progress.estimate)}"
    if settings.delay:
        why += f", less a delay of {show_duration(settings.delay)}"
    if progress.window.counted and not progress.evidence:
        why += (
            ", and expiry has left it less than a full window "
            "(keep snapshots for longer, or lower watermark.window-commits or watermark.window-duration)"
        )
    if progress.estimate < PLACEHOLDER_BEFORE:
        why += (
            "; a time before 1971 is a placeholder, and is never published (to leave such rows out, set "
            "watermark.ignore-before; if all rows are like that, check watermark.event-time-unit)"
        )
    why += _uncounted(progress.window)
    if silent:
        return f"{_silence(progress, now)}; {why}"
    return why if source is None else f"{show_source(source)} is the slowest; {why}"


def _warming_up(progress: WindowProgress, settings: Settings) -> str:
    window = progress.window
    whose = "the table" if window.source is None else show_source(window.source)
    if len(window.counted) >= settings.window_commits:
        span = show_duration(settings.window_duration)
        return f"warming up, as expiry has left {whose} less history than watermark.window-duration ({span})"
    # The commits of a source that has sent nothing new are not read again.
    count = "fewer than" if window.last_seen is None else f"{len(window.counted)} of"
    text = f"warming up, as {whose} has {count} the {settings.window_commits} commits needed"
    if window.rewrites:
        text += f" ({len(window.rewrites)} more rewrote data files, and do not count)"
    return text


def _uncounted(window: Window) -> str:
    """Why rows that keep arriving move nothing, if they do not."""
    last = window.last_seen
    if last is None or (window.counted and last - window.counted[0].committed_at < NOTABLE_SILENCE):
        return ""
    if not window.rewrites or window.rewrites[0].committed_at != last:
        return (
            "; the newest rows have no usable event time "
            "(check watermark.event-time-column, which stays with a column that is renamed, and any "
            "watermark.ignore-before)"
        )
    return "; newer commits rewrote data files, and do not count" if window.counted else ""


def _silence(progress: WindowProgress, now: int) -> str:
    source, last = progress.window.source, progress.last_seen
    if last is None:
        return "no retained commit has rows" if source is None else f"{show_source(source)} has not been seen"
    who = "the table has had no rows" if source is None else f"{show_source(source)} has sent nothing"
    return f"{who} since {show_time(last - last % MINUTE)} ({show_duration(now - last)})"


def show_source(source: str) -> str:
    return f"source {json.dumps(source, ensure_ascii=False)}"
