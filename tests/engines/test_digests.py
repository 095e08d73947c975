"""Digests pass both ways between us and Java's `com.tdunning:t-digest`."""

import bisect
import random

import pytest

from airflow_watermark.commits import stamps
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.digest import Digest
from airflow_watermark.model.times import to_millis
from tests.support.lake import at

#: Each quantile, with the rank error allowed at it.
QUANTILES = {0.001: 0.0005, 0.01: 0.0025, 0.5: 0.05}
LATENESS = {
    "log-normal": lambda chance: 18_000 * chance.lognormvariate(0, 1),
    "heavy-tailed": lambda chance: 10_000 * chance.paretovariate(1.2),
    "two-humped": lambda chance: abs(chance.gauss(3_600_000 if chance.random() < 0.05 else 0, 60_000)),
}


def event_times(shape, count=20_000):
    chance = random.Random(shape)
    return [to_millis(at("12:00")) - int(LATENESS[shape](chance)) for _ in range(count)]


def java_quantiles(java, text, fractions):
    rows = java.call("quantiles", text, *fractions)
    return int(rows[0][0]), [float(value) for _, value in rows]


def assert_ranks(estimates, times):
    ordered = sorted(times)
    for estimate, (fraction, allowed) in zip(estimates, QUANTILES.items(), strict=True):
        assert bisect.bisect(ordered, estimate) / len(times) == pytest.approx(fraction, abs=allowed)


@pytest.mark.parametrize("shape", LATENESS)
def test_java_reads_ours(java_library, shape):
    times = event_times(shape)
    size, (low, high, *estimates) = java_quantiles(
        java_library, Digest.of(times).encode(), [0, 1, *QUANTILES]
    )
    assert (size, low, high) == (len(times), min(times), max(times))
    assert_ranks(estimates, times)


@pytest.mark.parametrize("count", [1, 2, 21, 22, 500])
def test_java_can_merge_ours(java_library, count):
    times = event_times("log-normal", count)
    [[text]] = java_library.call("merge", *[Digest.of(times).encode()] * 2)
    merged = Digest.decode(text)
    assert (merged.count, merged.low) == (2 * count, min(times))
    assert merged.high <= max(times)


@pytest.mark.parametrize("shape", LATENESS)
def test_we_read_javas(java_library, shape):
    times = event_times(shape)
    [[text]] = java_library.call("digest", 100, *times)
    digest = Digest.decode(text)
    assert (digest.count, digest.low, digest.high) == (len(times), min(times), max(times))
    assert_ranks([digest.quantile(fraction) for fraction in QUANTILES], times)

    # And back again, cut down to the stored size.
    assert_ranks(java_quantiles(java_library, digest.encode(), QUANTILES)[1], times)


def test_a_publisher_uses_the_digest_that_a_java_sink_stamped(java_library, lake):
    """With the compression that docs/stored-format.md gives."""
    times = [to_millis(at("03:00")), *(to_millis(at("10:05")) + 1000 * n for n in range(999))]
    [[text]] = java_library.call("digest", 20, *times)
    assert len(text) <= 512
    stamp = {stamps.COLUMN: "ts", stamps.MIN: min(times), stamps.MAX: max(times), stamps.COUNT: 1000}

    lake.create(policy="percentile")
    # The rows themselves say 01:00, so only the stamp can give 10:00.
    lake.append(*["01:00"] * 1000, summary={k: str(v) for k, v in stamp.items()} | {stamps.DIGEST: text})
    assert IcebergWatermarkHook().publish_watermark("lake.orders").watermark.time == at("10:00")
