"""Runs a stream through the real engine, and compares its forecasts with what came true."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from airflow_watermark.cli.output import print_table, say
from airflow_watermark.model.outlook import GOALS
from airflow_watermark.model.times import MINUTE
from airflow_watermark.simulation._releases import Simulation
from tests.support.streams import Score, Scorer, Stream

_BANDS = (0, 0.5, 0.9, 0.97, 0.99, 0.999, 1.01)
#: A band with fewer forecasts is shown, and not judged.
_FEWEST = 10


class Replayed(NamedTuple):
    #: By each partition's start, when a sensor would have gone.
    releases: Mapping[int, int]
    #: The time of each publish, and [publish, goal]: how far each of ``GOALS`` was released then.
    times: np.ndarray
    bounds: np.ndarray
    #: By the start of each hole, the last publish that held it.
    holes: Mapping[int, int]
    #: At each publish, for each partition that had ended and was not released: the time, its end, its rows,
    #: the forecast's completeness and time, and whether it was a hole.
    forecasts: np.ndarray
    seconds: float

    def released(self, scorer: Scorer) -> np.ndarray:
        """One that never was counts as released at the last publish."""
        return np.array([self.releases.get(start, self.times[-1]) for start in scorer.starts.tolist()])

    def score(self, scorer: Scorer) -> Score:
        return scorer.score(self.released(scorer))

    def score_for(self, goal: float, scorer: Scorer) -> Score:
        """For a consumer whose goal is no stricter than the table's."""
        publish = np.maximum.accumulate(self.bounds[:, GOALS.index(goal)]).searchsorted(scorer.ends)
        released = self.times[np.minimum(publish, len(self.times) - 1)]
        return scorer.score(
            np.where(np.isin(scorer.starts, list(self.holes)), self.released(scorer), released)
        )


def replay(stream: Stream, settings: Mapping[str, object], sources: bool) -> Replayed:
    rows, began = stream.table(sources), time.process_time()
    simulation, holes = Simulation(rows, settings, "5min"), dict[int, int]()
    times, bounds, forecasts = [], [], []
    for now, result in simulation.publishes():
        times.append(now)
        if outlook := result.outlook:
            by_goal = {each.goal: each.bound or 0 for each in outlook.goals}
            bounds.append([by_goal.get(goal, 0) for goal in GOALS])
            holes |= (held := {hole.start: now for hole in outlook.holes})
            forecasts += [
                (now, each.end, each.rows, each.completeness, each.ready_at, each.start in held)
                for each in outlook.partitions
                if each.end <= now
            ]
    figures = np.array(times), np.array(bounds), holes, np.array(forecasts, float).reshape(-1, 6)
    return Replayed(simulation.released, *figures, time.process_time() - began)


def against_truth(run: Replayed, scorer: Scorer) -> np.ndarray:
    """[forecast]: the completeness said and the true one, minutes off its time, and whether of a hole."""
    scored = run.forecasts[np.isin(run.forecasts[:, 1], scorer.ends[scorer.sizes > 0])]
    _, end, rows, said, ready_at, is_hole = scored.T
    index = scorer.ends.searchsorted(end)
    off = abs(ready_at - run.released(scorer)[index]) / MINUTE
    return np.column_stack([said, rows / scorer.sizes[index], off, is_hole])


def calibration(forecasts: np.ndarray) -> float:
    """Prints each band. Returns how many points the worst is from the truth."""
    said, true, off, _ = forecasts[np.isfinite(forecasts[:, 0])].T
    band = np.digitize(said, _BANDS)
    bands = [band == each for each in np.unique(band)]
    print_table(
        headers := ["Forecasts", "Said", "Was", "Mean error"],
        (
            [f"{inside.sum():,}", *(f"{x[inside].mean():.2%}" for x in (said, true, abs(said - true)))]
            for inside in bands
        ),
        right=headers,
    )
    if (timed := np.isfinite(off)).any():
        median, p90 = np.quantile(off[timed], [0.5, 0.9])
        say(
            f"Ready time: unknown in {1 - timed.mean():.0%} of {len(off):,}; otherwise off by a median of "
            f"{median:.0f} min, and by at most {p90:.0f} min in 9 of 10."
        )
    errors = [abs((said - true)[inside].mean()) for inside in bands if inside.sum() >= _FEWEST]
    return 100 * float(max(errors, default=0))
