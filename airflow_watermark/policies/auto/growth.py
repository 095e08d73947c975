"""Predicts the rows that a partition will gain over three horizons, from its features.

Each stage of age has a least-squares fit with no negative weight. Only the sums that the fit needs are kept,
and the examples whose outcome is still to come.
"""

import msgspec
import numpy as np

from airflow_watermark.model.times import DAY, HOUR, MINUTE
from airflow_watermark.policies.auto.arrays import Array, keep_rows
from airflow_watermark.policies.auto.features import FEATURES, HIDDEN, RECENT, SHORT
from airflow_watermark.policies.auto.partitions import STAGE_AGES, STAGES, RecentPartitions, stage_of

_HORIZONS = np.array([1, 4, 16])
_HALF_LIFE = 14 * DAY
_SWEEPS = 6
_RIDGE, _PRIOR = 0.01, 2
_GOLDEN = 0.6180339887498949

# A stage shares its neighbours' examples. One with none takes after younger stages, which is safe.
_APART = np.arange(STAGES)[:, None] - np.arange(STAGES)
_POOLING = np.where(abs(_APART) <= 1, 0.5 ** abs(_APART), (_APART > 0) * 1e-4 * 0.2 ** abs(_APART))


def horizons(age: Array, step: int) -> Array:
    """[partition, horizon]: from the next commit to several times its age."""
    ahead: Array = np.maximum(age / 4, step)[:, None] * _HORIZONS
    return ahead


class Growth(msgspec.Struct):
    #: For each stage, the sums of feature times feature and of feature times outcome, and the fitted weights.
    squares: Array
    products: Array
    weights: Array
    #: The examples that wait: the partition's start, the stage, its features, and the size that scaled them.
    start: Array
    stage: Array
    features: Array
    size: Array
    #: [example, horizon]: when the outcome is known, infinite once it is, and the rows gained by then.
    known_at: Array
    gained: Array

    @classmethod
    def empty(cls) -> "Growth":
        fit, outcomes = (STAGES, FEATURES, len(_HORIZONS)), np.empty((0, len(_HORIZONS)))
        return cls(
            np.zeros((STAGES, FEATURES, FEATURES), np.float32),
            np.zeros(fit, np.float32),
            np.zeros(fit, np.float32),
            np.empty(0),
            np.empty(0, np.int8),
            np.empty((0, FEATURES), np.float32),
            np.empty(0, np.float32),
            outcomes,
            outcomes.astype(np.float32),
        )

    def predict(self, age: Array, features: Array) -> Array:
        """[partition, horizon], in the unit of the features."""
        gain: Array = (features[:, None] @ self.weights[stage_of(age).astype(int)])[:, 0]
        return gain

    def sample(
        self, partitions: RecentPartitions, age: Array, features: Array, size: float, step: int, length: int
    ) -> None:
        """Take an example from each partition once a stage, at a point that differs between partitions."""
        ends = partitions.ends[: len(age)]
        draw = ends // length * _GOLDEN % 1
        stage = stage_of(age)
        reached = np.floor(stage + draw)
        new = reached > partitions.sampled[: len(age)]
        partitions.sampled[: len(age)][new] = reached[new]
        # Close neighbours tell the same story, so a share of them is enough, and keeps the state small.
        taken = np.flatnonzero(new & (draw * 97 % 1 * np.maximum(10 * MINUTE, age / 5) < length))
        if len(taken):
            known_at = (ends + age)[taken, None] + horizons(age[taken], step)
            added = {
                "start": partitions.edges[taken],
                "stage": stage[taken],
                "features": features[taken] / size,
                "size": np.full(len(taken), size),
                "known_at": known_at,
                "gained": np.zeros_like(known_at),
            }
            for name, values in added.items():
                kept = getattr(self, name)
                setattr(self, name, np.concatenate([kept, values.astype(kept.dtype)]))

    def add(self, partitions: RecentPartitions, gained: Array) -> None:
        """Credit the examples that wait with the rows that each partition has just gained."""
        rows = np.concatenate([gained, [0]])[partitions.find(self.start)]
        self.gained += (rows / self.size)[:, None] * np.isfinite(self.known_at)

    def close(self, clock: float) -> None:
        self.known_at[self.known_at <= clock] = np.inf

    def drop_examples(self, dropped: Array) -> None:
        keep_rows(self, ("start", "stage", "features", "size", "known_at", "gained"), ~dropped)

    def refit(self, partitions: RecentPartitions, elapsed: int, step: int, kept: float) -> None:
        """``kept`` is how much of the past still counts, apart from its age."""
        done = np.isinf(self.known_at[:, -1]) | (self.start < partitions.edges[0])
        features, fade = self.features[done], kept * 0.5 ** (min(elapsed, 6 * HOUR) / _HALF_LIFE)
        # Where much is moving, chance is larger too, and one stormy day must not decide the fit.
        weighted = features / (1 + features[:, [RECENT, SHORT]].sum(1, keepdims=True))
        self.squares *= fade
        self.products *= fade
        np.add.at(self.squares, self.stage[done], weighted[:, :, None] * features[:, None])
        np.add.at(self.products, self.stage[done], weighted[:, :, None] * self.gained[done][:, None])
        self.drop_examples(done)

        squares, products = (np.tensordot(_POOLING, sums, 1) for sums in (self.squares, self.products))
        diagonal = np.einsum("sii->si", squares)
        diagonal *= 1 + _RIDGE
        # Stalls are rare, so it starts as if it had seen one whose rows came back within hours.
        diagonal[:, HIDDEN] += _PRIOR
        products[:, HIDDEN] += (
            _PRIOR * 0.5 * -np.expm1(-horizons(STAGE_AGES[:-1], step) / (2 * HOUR))[:, None]
        )
        diagonal += 1e-7 * diagonal[:, :1] + 1e-30
        weights = self.weights.astype(float)
        for feature in list(range(FEATURES)) * _SWEEPS:
            error = products[:, feature] - (squares[:, feature, None] @ weights)[:, 0]
            weights[:, feature] = np.maximum(weights[:, feature] + error / diagonal[:, feature, None], 0)
        self.weights = weights.astype(np.float32)
