"""The array type of everything that is learned. Times in arrays are epoch ms, as floats."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

NEVER = -np.inf


def encode_array(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else (value.dtype.str, value.shape, value.tobytes())


def decode_array(parts: Any) -> Array:
    dtype, shape, contents = parts
    return np.frombuffer(contents, dtype).reshape(shape).copy()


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


def empty_columns(
    names: Iterable[str], widths: Mapping[str, int], types: Mapping[str, str]
) -> dict[str, Any]:
    """Arrays with no rows. Unless listed, a row is one float."""
    return {
        name: np.empty((0, widths[name]) if name in widths else 0, types.get(name, "f8")) for name in names
    }


def add_rows(table: object, columns: Mapping[str, float], count: int) -> None:
    """Lengthen arrays that are the columns of one table, each with its own fill."""
    for name, fill in columns.items():
        setattr(table, name, with_rows(getattr(table, name), count, fill))


def keep_rows(table: object, columns: Iterable[str], kept: Array | slice) -> None:
    for name in columns:
        setattr(table, name, getattr(table, name)[kept])


def shifted(history: Array, fill: float) -> Array:
    """A history that is newest first, with a new entry and without its oldest."""
    return np.concatenate([np.full_like(history[:1], fill), history[:-1]])
