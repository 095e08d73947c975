"""When a publisher with given settings would have released each partition."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from airflow_watermark.model.commits import Kind
from airflow_watermark.model.status import State
from airflow_watermark.policies.auto import decision as auto
from airflow_watermark.policies.auto.learner import Arrival, Learner
from airflow_watermark.policies.window.decision import decide
from airflow_watermark.store.settings import Settings
from airflow_watermark.store.state import SourceMemory
from airflow_watermark.tools.backtest.trace import Trace


def replay(trace: Trace, settings: Settings) -> list[tuple[int, int]]:
    """The time and the watermark of every advance, calling ``decide`` just as a publisher does."""
    if settings.policy == "auto":
        return _replay_auto(trace, settings)
    advances: list[tuple[int, int]] = []
    current, memory, head = None, SourceMemory(), None
    for now, history, newest in trace.histories(by_source=bool(settings.source_column)):
        if newest is None and settings.idle_timeout is None:
            continue
        head = newest or head
        decision = decide(history, settings, current=current, now=now, memory=memory)
        if decision.advance_to is not None:
            current = decision.advance_to
            advances.append((now, current))
        if decision.advance_to is not None or decision.must_remember:
            memory = SourceMemory(decision.sources(), head)
    return advances


def _replay_auto(trace: Trace, settings: Settings) -> list[tuple[int, int]]:
    """Runs at which no partition is waiting are left out, as they could release nothing."""
    advances: list[tuple[int, int]] = []
    arrivals = deque(_arrivals(trace, by_source=bool(settings.source_column)))
    learner, current = Learner.starting(arrivals[0].committed_at, settings), None
    for now in trace.runs:
        if current is not None and current >= settings.boundaries.floor(now):
            continue
        while arrivals and arrivals[0].committed_at <= now:
            learner.observe(arrivals.popleft(), settings, now)
        if (to := auto.decide(learner, settings, current=current, now=now).advance_to) is not None:
            advances.append((now, current := to))
    return advances


def _arrivals(trace: Trace, *, by_source: bool) -> Iterator[Arrival]:
    commits = [(time, spans, Kind.APPEND) for time, spans in trace.arrivals]
    for time, landing in zip(trace.times, trace.landings, strict=True):
        if not trace.arrivals or time > trace.arrivals[-1][0]:
            kind = Kind.REWRITE if landing.rewrite else Kind.UPSERT if landing.upsert else Kind.APPEND
            commits.append((time, landing.spans, kind))
    for time, spans, kind in commits:
        yield Arrival(time, spans if by_source else [span._replace(source=None) for span in spans], kind)


def release_times(advances: Sequence[tuple[int, int]], ends: Sequence[int]) -> list[int]:
    """When each of ``ends`` was reached. The list stops short at the first that never was."""
    watermarks = [watermark for _, watermark in advances]
    found = (bisect_left(watermarks, end) for end in ends)
    return [advances[index][0] for index in found if index < len(advances)]


class Sweep:
    """One replay, from which follow the releases under any delay and each of some idle timeouts.

    Neither changes a policy's estimates, which are what is costly. So it is enough to keep, for each run
    and timeout, the lowest estimate among the busy sources and among the idle ones.
    """

    def __init__(self, trace: Trace, settings: Settings, timeouts: Sequence[int | None]) -> None:
        settings = replace(settings, delay=0, idle_timeout=None)
        self._runs = trace.runs
        self._lowest: dict[int | None, list[tuple[float, float]]] = {timeout: [] for timeout in timeouts}
        memory, start = SourceMemory(), trace.landings[0].position.committed_at
        #: Each source's estimate and the time of its last rows, slowest first.
        sources: list[tuple[float, float]] = []
        for now, history, newest in trace.histories(by_source=bool(settings.source_column)):
            if newest is not None:
                decision = decide(history, settings, current=None, now=now, memory=memory)
                if settings.source_column:
                    memory = SourceMemory(decision.sources(), newest)
                sources = [
                    (-inf if p.by_evidence is None else p.by_evidence, p.last_seen or start)
                    for p in decision.progress
                ]
                if decision.state is State.HELD or not sources:
                    sources = [(-inf, inf)]
                all_busy, quietest = (sources[0][0], inf), min([seen for _, seen in sources])
            for timeout, lowest in self._lowest.items():
                if timeout is None or quietest > now - timeout:
                    lowest.append(all_busy)
                else:
                    lowest.append(_split(sources, now - timeout))

    def fires(self, timeout: int | None) -> bool:
        """Whether a timeout is worth trying: something was once idle for that long. None always is."""
        return timeout is None or any(idle != inf for _, idle in self._lowest[timeout])

    def release_times(self, ends: Sequence[int], delay: int, timeout: int | None) -> list[int]:
        runs, lowest = self._runs, self._lowest[timeout]
        times, at, count = [], 0, len(runs)
        for end in ends:
            needed, timed_out = end + delay, end + (timeout or 0)
            while at < count:
                busy, idle = lowest[at]
                if busy >= needed and (idle >= needed or runs[at] >= timed_out):
                    break
                at += 1
            else:
                break
            times.append(runs[at])
        return times


def _split(sources: Sequence[tuple[float, float]], cutoff: int) -> tuple[float, float]:
    busy = idle = inf
    for estimate, last_seen in reversed(sources):
        if last_seen > cutoff:
            busy = estimate
        else:
            idle = estimate
    return busy, idle
