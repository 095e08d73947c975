"""Sums up the event times of one commit, from whole files or from batches of rows."""

from collections.abc import Iterator
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from airflow_watermark.core.digest import Digest
from airflow_watermark.core.evidence import NULL_SOURCE, Evidence, Findings, combine
from airflow_watermark.core.settings import Settings
from airflow_watermark.core.windows import check_source_count

Values: TypeAlias = pa.Array | pa.ChunkedArray


def source_name(value: object) -> str:
    return NULL_SOURCE if value is None else str(value)


def digest_of(millis: Values) -> Digest:
    """The digest of event times that have no nulls, and at least one value."""
    return Digest.of(millis.cast(pa.float64(), safe=False).to_pylist())


class Tally:
    """Collects one commit's evidence. Event times past ``limit`` are set aside as future."""

    def __init__(
        self, snapshot_id: int, committed_at: int, settings: Settings, *, limit: int, digests: bool
    ) -> None:
        self._commit = (snapshot_id, committed_at)
        self._settings = settings
        self._digests = digests
        self._limit = limit
        self._found: dict[str | None, Evidence | None] = {}
        self._retired = 0
        self._future: int | None = None

    def add_range(
        self, source: str | None, low: int, high: int, count: int, digest: Digest | None = None
    ) -> None:
        """Rows known only by their extremes. If those straddle the limit, just ``low`` is exact."""
        self.see(source)
        if high > self._limit:
            self._future = max(high, self._future or high)
            high = low
        if low <= self._limit:
            evidence, earlier = Evidence(*self._commit, low, high, count, digest), self._found[source]
            self._found[source] = combine([earlier, evidence]) if earlier else evidence

    def add_rows(self, millis: Values, sources: Values | None) -> None:
        highest = pc.max(millis).as_py()
        if highest is not None and highest > self._limit:
            self._future = max(highest, self._future or highest)
            millis = pc.if_else(pc.greater(millis, self._limit), pa.scalar(None, pa.int64()), millis)
        for source, low, high, count, values in self._groups(millis, sources):
            self.see(source)
            if count:
                digest = digest_of(values.drop_null()) if self._digests else None
                self.add_range(source, low, high, count, digest)

    def findings(self) -> Findings:
        sources = {name: evidence for name, evidence in self._found.items() if name is not None}
        return Findings(self._found.get(None), sources, self._future)

    def see(self, source: str | None) -> None:
        if source not in self._found:
            self._found[source] = None
            self._retired += source in self._settings.retired_sources
            check_source_count(len(self._found) - self._retired, self._settings)

    def _groups(
        self, millis: Values, sources: Values | None
    ) -> Iterator[tuple[str | None, int, int, int, Values]]:
        if sources is None:
            low, high = (value.as_py() for value in pc.min_max(millis).values())
            yield None, low, high, len(millis) - millis.null_count, millis
            return
        if pa.types.is_dictionary(sources.type):
            sources = sources.cast(sources.type.value_type)
        wanted = ["min", "max", "count", *(["list"] if self._digests else [])]
        rows = pa.table({"t": millis, "source": sources})
        groups = rows.group_by("source", use_threads=False).aggregate([("t", kind) for kind in wanted])
        check_source_count(len(groups) - len(self._settings.retired_sources), self._settings)
        figures = zip(
            *(groups[key].to_pylist() for key in ("source", "t_min", "t_max", "t_count")), strict=True
        )
        for index, (source, low, high, count) in enumerate(figures):
            yield (
                source_name(source),
                low,
                high,
                count,
                groups["t_list"][index].values if self._digests else None,
            )
