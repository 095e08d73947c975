"""A commit's event times in a few hundred characters.

``fastdigest`` sums up the rows. Its result is then cut into 21 centroids whose weights grow
geometrically, since watermarks lie in the low tail. Each stands at the median of its rows rather than
at their mean, so that one row from 1970 moves nothing but the minimum.
"""

import base64
import math
import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fastdigest import TDigest

from airflow_watermark.exceptions import MalformedStateError

#: As many as fit in 512 characters of base64.
_STORED = 21
_MERGED = 200
#: The share of the rows in a stored digest's first centroid.
_FIRST_SHARE = 0.0003
#: Averaging equal epoch ms in floating point can land just below them.
_ROUNDING = 0.01

# Java's MergingDigest: the header and the (weight, mean) pairs of asBytes, and of asSmallBytes.
_VERBOSE, _SMALL = 1, 2
_LAYOUTS = {
    _VERBOSE: (struct.Struct(">idddi"), struct.Struct(">dd")),
    _SMALL: (struct.Struct(">iddfhhh"), struct.Struct(">ff")),
}
#: Java sizes its buffers from this.
_COMPRESSION = 100.0
_FLOAT32_ERROR = 2.0**-24

#: An event time, and how many rows lie before it. Rows are spread evenly between two points.
_Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Digest:
    """A t-digest of epoch ms: its extremes and its ``(mean, weight)`` centroids, lowest first."""

    low: float
    high: float
    centroids: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, values: Sequence[float]) -> "Digest":
        """The digest of at least one value. It is exact for up to 21."""
        if len(values) <= _STORED:
            ordered = sorted(map(float, values))
            return cls(ordered[0], ordered[-1], tuple((value, 1.0) for value in ordered))
        sketch = Sketch()
        sketch.add(values)
        return sketch.digest(min(values), max(values))

    @classmethod
    def merge(cls, digests: Iterable["Digest"]) -> "Digest":
        """The digest of all their rows. It is finer than a stored one, but of bounded size."""
        parts = list(digests)
        return parts[0] if len(parts) == 1 else _cut(list(_mixture(parts)), _MERGED, 0)

    @property
    def count(self) -> float:
        return sum([weight for _, weight in self.centroids])

    def quantile(self, fraction: float) -> int:
        """The latest time that has at most ``fraction`` of the rows before it."""
        return quantile_of([self], fraction)

    def compact(self) -> "Digest":
        """As it would be stored."""
        return self if len(self.centroids) <= _STORED else _cut(_curve(self), _STORED, _FIRST_SHARE)

    def encode(self) -> str:
        """Base64 of the layout of Java's ``MergingDigest.asBytes``, in at most 512 characters."""
        return base64.b64encode(self.compact().pack()).decode()

    def pack(self) -> bytes:
        header, pair = _LAYOUTS[_VERBOSE]
        data = header.pack(_VERBOSE, self.low, self.high, _COMPRESSION, len(self.centroids))
        return data + b"".join(pair.pack(weight, mean) for mean, weight in self.centroids)

    @classmethod
    def unpack(cls, data: bytes) -> "Digest":
        return _unpack(data)

    @classmethod
    def decode(cls, text: str) -> "Digest":
        """Read either of Java's layouts, of any length."""
        try:
            return _unpack(base64.b64decode("".join(text.split()), validate=True))
        except (ValueError, struct.error) as error:
            raise MalformedStateError(
                f"{text[:40]!r} is not a t-digest ({error}). Write base64 of MergingDigest.asBytes."
            ) from None


class Sketch:
    """Takes any number of batches, in constant memory."""

    def __init__(self) -> None:
        self._digest = TDigest()

    def add(self, values: Sequence[float], weight: float | None = None) -> None:
        """``weight`` is how many rows each value stands for."""
        if values:
            self._digest.batch_update(values, weight)

    def digest(self, low: float, high: float) -> Digest:
        """``low`` and ``high`` are the true extremes, which a sample may have missed."""
        return from_centroids(self._digest.centroids, low, high)


def from_centroids(centroids: Iterable[tuple[float, float]], low: float, high: float) -> Digest:
    """The stored form of another library's ``(mean, weight)`` centroids."""
    inside = sorted([(low if m < low else high if m > high else m, weight) for m, weight in centroids])
    return Digest(low, high, tuple(inside)).compact()


def quantile_of(digests: Sequence[Digest], fraction: float) -> int:
    """The quantile of all their rows, without the cost or the loss of merging them first."""
    centroids = [centroid for digest in digests for centroid in digest.centroids]
    weights = [weight for _, weight in centroids]
    wanted = fraction * sum(weights)
    if 1 <= wanted < len(weights) == weights.count(1):
        return math.floor(sorted(centroids)[int(wanted)][0] + _ROUNDING)
    below = (min([digest.low for digest in digests]), 0.0)
    if wanted < 1:
        return math.floor(below[0])
    for point in _curve(digests[0]) if len(digests) == 1 else _mixture(digests):
        if point[1] > wanted:
            return math.floor(_between(below, point, wanted) + _ROUNDING)
        below = point
    return math.floor(below[0])


def _curve(digest: Digest) -> list[_Point]:
    """Reads centroids as Java does: a single row is exact, and more are centred on their mean."""
    total = digest.count
    edge = min(1.0, digest.centroids[0][1] / 2)
    points = [(digest.low, 0.0), (digest.low, edge if digest.centroids[0][1] > 1 else 0.0)]
    before = 0.0
    for mean, weight in digest.centroids:
        if weight <= 1:
            points += ((mean, before), (mean, before + weight))
        else:
            points.append((mean, before + weight / 2))
        before += weight
    points.append((digest.high, total))
    return points


def _mixture(digests: Sequence[Digest]) -> Iterator[_Point]:
    """The sum of their curves. Interleaving coarse centroids instead would turn slopes into steps."""
    changes: list[tuple[float, int, float, float]] = []
    for index, digest in enumerate(digests):
        for (start, before), (end, after) in pairwise(_curve(digest)):
            if end > start:
                changes.append((start, index, 0.0, (after - before) / (end - start)))
            elif after > before:
                changes.append((start, index, after - before, -1.0))
        changes.append((digest.high, index, 0.0, 0.0))
    changes.sort()
    # Summed afresh each time: a running total's rounding error would be multiplied by gaps of years.
    slopes = [0.0] * len(digests)
    time, rows = changes[0][0], 0.0
    yield time, rows
    for at, index, jump, slope in changes:
        if at > time:
            time, rows = at, rows + sum(slopes) * (at - time)
            yield time, rows
        if jump:
            rows += jump
            yield time, rows
        else:
            slopes[index] = slope


def _between(below: _Point, above: _Point, rows: float) -> float:
    return below[0] + (above[0] - below[0]) * (rows - below[1]) / (above[1] - below[1])


def _cut(curve: Sequence[_Point], most: int, first_share: float) -> Digest:
    ranks = [rows for _, rows in curve]
    total = max(1, round(ranks[-1]))
    centroids = []
    start, end = 0, max(1, round(total * first_share))
    while start < total:
        middle = (start + end) / 2 * ranks[-1] / total
        index = bisect_right(ranks, middle)
        centroids.append((_between(curve[index - 1], curve[index], middle), float(end - start)))
        growth = (total / end) ** (1 / max(1, most - len(centroids)))
        start, end = end, min(total, max(end + 1, round(end * growth)))
    return Digest(curve[0][0], curve[-1][0], tuple(centroids))


def _unpack(data: bytes) -> Digest:
    encoding = int.from_bytes(data[:4], "big")
    if encoding not in _LAYOUTS:
        raise ValueError(f"its encoding is {encoding}, not 1 or 2")
    header, pair = _LAYOUTS[encoding]
    _, low, high, *_, length = header.unpack_from(data)
    if length < 1 or len(data) != header.size + length * pair.size:
        raise ValueError(f"it declares {length} centroids in {len(data)} bytes")
    if not -(2**63) < low <= high < 2**63:
        raise ValueError(f"its extremes are {low} and {high}")
    # float32 resolves epoch ms to 131 s, so take the earliest time that each mean may stand for.
    error = max(abs(low), abs(high)) * _FLOAT32_ERROR if encoding == _SMALL else 0.0
    centroids, previous = [], low
    for weight, mean in pair.iter_unpack(data[header.size :]):
        if not 0 < weight < 2**63:
            raise ValueError(f"a centroid's weight is {weight}")
        if not previous - error - 1 <= mean <= high + error + 1:
            raise ValueError(f"the centroid at {mean} is out of order, or outside the extremes")
        previous = min(max(mean - error, previous), high)
        centroids.append((previous, weight))
    return Digest(low, high, tuple(centroids))
