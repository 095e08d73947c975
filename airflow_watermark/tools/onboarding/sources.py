"""Chooses a source column: one with a few lasting values, of which some fall behind the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import log1p
from typing import NamedTuple

from airflow_watermark.model.text import quote
from airflow_watermark.model.times import MINUTE, show_duration
from airflow_watermark.tools.onboarding.candidates import Candidate

MOST_SOURCES = 64
#: A silence must be less likely than e to the minus this, or it is put down to chance.
_SURPRISE = 12
_SHORTEST_STALL = 5 * MINUTE


class Stall(NamedTuple):
    commit: int
    source: str
    behind: int


def choose_source(event: Candidate, columns: Mapping[str, Sequence[Sequence[str]]]) -> tuple[str, str] | None:
    """The column and the reason. ``columns`` has each sampled row's value, commit by commit."""
    options = []
    for name, values in columns.items():
        counts = Counter(value for commit in values for value in commit)
        if 2 <= len(counts) <= MOST_SOURCES and _last(values) and (stalls := _stalls(event, values, counts)):
            worst = max(stalls, key=lambda stall: stall.behind)
            reason = (
                f"it has {len(counts)} lasting values, and {quote(worst.source)} fell "
                f"{show_duration(worst.behind)} behind the rest"
            )
            # Where a whole region stalls, its hosts add nothing.
            options.append((-len({stall.commit for stall in stalls}), len(counts), name, reason))
    return min(options)[2:] if options else None


def _last(values: Sequence[Sequence[str]]) -> bool:
    """Whether the same values come early and late, unlike those of a batch id or a version."""
    half = len(values) // 2
    early, late = ({value for commit in part for value in commit} for part in (values[:half], values[half:]))
    return len(early & late) >= max(2, 0.75 * len(early | late))


def _stalls(event: Candidate, values: Sequence[Sequence[str]], counts: Counter[str]) -> list[Stall]:
    """A source that was quiet has not stalled: it must later bring rows from the time that it was behind."""
    rows = [
        [(time, name) for time, name in zip(times, names, strict=True) if time is not None and time <= c.at]
        for c, times, names in zip(event.commits, event.times, values, strict=True)
    ]
    stalls, total = [], counts.total()
    for source, count in counts.items():
        own = [[time for time, name in commit if name == source] for commit in rows]
        highest, passed = None, list[int]()
        for index, commit in enumerate(rows):
            if own[index]:
                highest = max(highest or 0, *own[index])
            if highest is None:
                continue
            passed = sorted(time for time in (*passed, *(time for time, _ in commit)) if time > highest)
            if -len(passed) * log1p(-count / total) < _SURPRISE:
                continue
            middle, front = passed[len(passed) // 2], passed[len(passed) * 19 // 20]
            owed = sum(highest < time <= middle for later in own[index + 1 :] for time in later)
            # Stragglers alone, as from phones, are far fewer than a backlog.
            due = len(passed) / 2 * count / total
            if front - highest >= _SHORTEST_STALL and owed >= max(2, due / 4):
                stalls.append(Stall(index, source, front - highest))
    return stalls
