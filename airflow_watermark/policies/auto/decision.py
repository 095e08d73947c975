"""The ``auto`` rule: whether the watermark may rise, and why."""

from dataclasses import dataclass
from functools import cached_property

from airflow_watermark.model.outlook import Outlook
from airflow_watermark.model.status import PAUSED, State
from airflow_watermark.policies.auto import forecast, reasons
from airflow_watermark.policies.auto.arrays import NEVER
from airflow_watermark.policies.auto.learner import Learner, View
from airflow_watermark.store.settings import Settings


@dataclass(frozen=True)
class Verdict:
    """Read ``outlook`` and ``reason`` before the learner sees more. They are worked out on demand."""

    #: The boundary to publish; None unless it is above the stored watermark.
    advance_to: int | None
    state: State
    learner: Learner
    view: View | None
    settings: Settings
    now: int

    @cached_property
    def outlook(self) -> Outlook:
        if self.view is None:
            return Outlook(as_of=self.now, goal=1 - self.settings.late_budget)
        return forecast.outlook(self.learner, self.view, self.learner.published, self.settings, self.now)

    @property
    def reason(self) -> str:
        if self.state is State.PAUSED:
            return PAUSED
        if self.view is None:
            return reasons.NO_ROWS
        return reasons.explain(self.learner, self.view, self.outlook, self.settings)


def decide(learner: Learner, settings: Settings, *, current: int | None, now: int) -> Verdict:
    """Call it once ``learner`` has observed every commit up to ``now``. It takes the result as published."""
    learner.published = current
    view = learner.catch_up(now, settings) if learner.started else None
    if settings.paused or view is None:
        state = State.PAUSED if settings.paused else State.WARMING_UP
        return Verdict(None, state, learner, view, settings, now)
    advance_to = None
    watermark = NEVER if current is None else current
    if (allowed := min(learner.release(view, watermark), now)) > watermark:
        boundary = settings.boundaries.floor(int(allowed))
        if boundary > watermark:
            advance_to = learner.published = boundary
    if learner.stalled(view) and view.progress.behind and advance_to is None and current is not None:
        state = State.HELD if now >= settings.boundaries.after(current) else State.ADVANCING
    elif learner.warming_up or learner.published is None:
        state = State.WARMING_UP
    else:
        quiet = learner.sources.frontier[0] < learner.published - settings.granularity
        state = State.IDLE if quiet else State.ADVANCING
    return Verdict(advance_to, state, learner, view, settings, now)
