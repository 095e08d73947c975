"""Policies: from a window of evidence to an event time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from airflow_watermark.model.commits import Evidence
from airflow_watermark.model.digest import quantile_of
from airflow_watermark.model.times import show_time
from airflow_watermark.store.settings import Settings


class Policy(ABC):
    """Estimates the event time before which all rows have landed.

    A custom policy is a subclass, passed to the publisher as ``policy=``::

        class SecondLowest(Policy):
            def estimate(self, window):
                return sorted(evidence.low for evidence in window)[:2][-1]

    Whatever it returns is still capped at the newest commit's time, delayed, floored to a boundary,
    and published only if it is an advance.
    """

    #: Whether each ``Evidence`` must have a digest. That costs a scan of every unstamped commit.
    needs_digest: ClassVar[bool] = False

    @abstractmethod
    def estimate(self, window: Sequence[Evidence]) -> int:
        """Epoch ms, from a window that is never empty, newest commit first."""

    def explain(self, window: Sequence[Evidence]) -> str:
        """A clause that says what decided the estimate."""
        return f"{type(self).__name__} puts {_commits(window)} at {show_time(self.estimate(window))}"


class Minimum(Policy):
    """The lowest event time."""

    def estimate(self, window: Sequence[Evidence]) -> int:
        return min([min(evidence.low, evidence.committed_at) for evidence in window])

    def explain(self, window: Sequence[Evidence]) -> str:
        lowest = min(window, key=lambda evidence: evidence.low)
        return (
            f"commit {lowest.snapshot_id} has a row from {show_time(lowest.low)}, "
            f"the lowest in {_commits(window)}"
        )


class Bounded(Policy):
    """The highest event time; ``watermark.delay`` is the allowance for disorder."""

    def estimate(self, window: Sequence[Evidence]) -> int:
        return max([min(evidence.high, evidence.committed_at) for evidence in window])

    def explain(self, window: Sequence[Evidence]) -> str:
        return f"the highest event time in {_commits(window)} is {show_time(self.estimate(window))}"


@dataclass(frozen=True)
class Percentile(Policy):
    """The event time that ``percent`` of the rows lie before."""

    needs_digest: ClassVar[bool] = True
    percent: float

    def estimate(self, window: Sequence[Evidence]) -> int:
        digests = [evidence.digest for evidence in window if evidence.digest is not None]
        if len(digests) < len(window):
            return Minimum().estimate(window)
        return quantile_of(digests, self.percent / 100)

    def explain(self, window: Sequence[Evidence]) -> str:
        time = show_time(self.estimate(window))
        return f"{self.percent:g}% of the rows in {_commits(window)} are from before {time}"


def built_in_policy(settings: Settings) -> Policy:
    if settings.policy == "percentile":
        return Percentile(settings.percentile)
    return Bounded() if settings.policy == "bounded" else Minimum()


def _commits(window: Sequence[Evidence]) -> str:
    return "the last commit" if len(window) == 1 else f"the last {len(window)} commits"
