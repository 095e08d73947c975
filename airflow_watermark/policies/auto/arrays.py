"""The array type of everything that is learned. Times in arrays are epoch ms, as floats."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

NEVER = -np.inf


def median_of_known(values: Array) -> Array:
    """The median along the last axis, of what is not NaN. It is NaN where nothing is known."""
    ordered = np.sort(values, axis=-1)
    count = np.isfinite(ordered).sum(axis=-1, keepdims=True)
    middle = np.concatenate([np.maximum(count - 1, 0) // 2, count // 2], axis=-1)
    median: Array = np.take_along_axis(ordered, middle, axis=-1).mean(axis=-1)
    return median


def mean_of_known(values: Array, axis: int) -> Array:
    known = np.isfinite(values)
    count = known.sum(axis)
    return np.where(count > 0, np.where(known, values, 0).sum(axis) / np.maximum(count, 1), np.nan)


def with_rows(array: Array, count: int, fill: float) -> Array:
    """``array`` with ``count`` more rows of ``fill``."""
    return np.concatenate([array, np.full((count, *array.shape[1:]), fill, array.dtype)])
