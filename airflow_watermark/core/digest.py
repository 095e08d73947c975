"""A commit's event times in a few hundred characters."""

import base64
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fastdigest import TDigest

from airflow_watermark.exceptions import MalformedStateError

_HEADER = struct.Struct(">idddi")
_CENTROID = struct.Struct(">dd")


@dataclass(frozen=True, slots=True)
class Digest:
    """A t-digest of epoch ms: its extremes and its ``(mean, weight)`` centroids, lowest first."""

    low: float
    high: float
    centroids: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, values: Sequence[float]) -> "Digest":
        digest = TDigest.from_values(values, max_centroids=19)
        return cls(digest.min(), digest.max(), tuple(digest.centroids))

    @classmethod
    def merge(cls, digests: Iterable["Digest"]) -> "Digest":
        parts = list(digests)
        centroids = sorted(centroid for part in parts for centroid in part.centroids)
        return cls(min(part.low for part in parts), max(part.high for part in parts), tuple(centroids))

    def quantile(self, fraction: float) -> int:
        centroids = [{"m": mean, "c": weight} for mean, weight in self.centroids]
        digest = TDigest.from_dict({"centroids": centroids, "min": self.low, "max": self.high})
        return int(digest.quantile(fraction))

    def encode(self) -> str:
        body = b"".join(_CENTROID.pack(weight, mean) for mean, weight in self.centroids)
        return base64.b64encode(
            _HEADER.pack(1, self.low, self.high, 100, len(self.centroids)) + body
        ).decode()

    @classmethod
    def decode(cls, text: str) -> "Digest":
        try:
            data = base64.b64decode(text, validate=True)
            _, low, high, _, _ = _HEADER.unpack_from(data)
            return cls(low, high, tuple((m, w) for w, m in _CENTROID.iter_unpack(data[_HEADER.size :])))
        except (ValueError, struct.error):
            raise MalformedStateError(f"{text[:40]!r} is not a t-digest.") from None
