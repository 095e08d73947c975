"""The ``auto`` rule: how far the watermark may rise, which partitions are held all the same, and why."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from airflow_watermark.model.holds import Range
from airflow_watermark.model.outlook import Hole, Outlook
from airflow_watermark.model.status import State
from airflow_watermark.policies.auto import forecast, reasons
from airflow_watermark.policies.auto.arrays import NEVER
from airflow_watermark.policies.auto.learner import Learner, StreamState
from airflow_watermark.store.settings import Settings


@dataclass(frozen=True)
class AutoDecision:
    """Read it before the learner sees more, as its properties are worked out on demand."""

    #: The boundary to publish; None unless it is above the stored watermark.
    advance_to: int | None
    #: What to hold whatever the watermark, and what was held until patience ended with this decision.
    holes: list[Hole]
    given_up: list[Hole]
    state: State
    #: The watermark once this is published.
    watermark: float
    learner: Learner
    stream: StreamState | None
    settings: Settings
    now: int

    @cached_property
    def outlook(self) -> Outlook:
        if self.stream is None:
            return Outlook(as_of=self.now, goal=1 - self.settings.late_budget)
        return forecast.outlook(
            self.learner, self.stream, self.watermark, self.holes, self.settings, self.now
        )

    @property
    def reason(self) -> str:
        if self.stream is None:
            return reasons.NO_ROWS
        return reasons.explain(self.learner, self.stream, self.outlook, self.given_up, self.settings)

    @property
    def changes_at(self) -> int | None:
        """Until then, only a commit or other settings can change a bound, a hole or the state."""
        return self.learner.next_change(self.stream.clock, self.settings) if self.stream else None


def decide(
    learner: Learner,
    settings: Settings,
    *,
    current: int | None,
    held: Sequence[Hole] = (),
    waived: Sequence[Range] = (),
    now: int,
) -> AutoDecision:
    """Call it once ``learner`` has observed every commit up to ``now``.

    :param current: The stored watermark.
    :param held: The stored holes.
    :param waived: What has been released by hand.
    """
    if not learner.started:
        state = State.HELD if held else State.WARMING_UP
        return AutoDecision(None, list(held), [], state, NEVER, learner, None, settings, now)
    stream, watermark = learner.catch_up(now, settings, current), NEVER if current is None else current
    learner.adopt(held)

    def is_unreleased(hole: Hole) -> bool:
        span = Range(hole.start, hole.end)
        stored = any(span.overlaps(each.start, each.end) for each in held)
        return (stored or hole.end > watermark) and not span.is_within(waived)

    holes = list(filter(is_unreleased, forecast.holes(learner, settings)))
    advance_to = None
    if (bound := min(learner.bounds[-1], stream.clock.time, now)) > watermark:
        bound = settings.boundaries.floor(int(bound))
        # The watermark passes a hole only on its way to a partition that is ready.
        for hole in reversed(holes):
            bound = hole.start if hole.start < bound <= hole.end else bound
        advance_to = bound if bound > watermark else None
    reached = watermark if advance_to is None else advance_to
    given_up = [hole for hole, unfilled in learner.holes.closed if unfilled and is_unreleased(hole)]

    if holes or learner.stalled(stream.clock, stream.at):
        state = State.HELD
    elif learner.warming_up or reached == NEVER:
        state = State.WARMING_UP
    else:
        state = (
            State.IDLE if learner.sources.frontier[0] < reached - settings.granularity else State.ADVANCING
        )
    return AutoDecision(advance_to, holes, given_up, state, reached, learner, stream, settings, now)
