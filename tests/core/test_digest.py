import base64
import math
import struct

import numpy as np
import pyarrow as pa
import pytest
import tdigest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.digest import Digest, quantile_of
from airflow_watermark.model.times import HOUR, LATEST, MINUTE
from tests.support.digests import digest_of

NOW = 1_772_359_200_000

LATENESS = {
    "heavy-tailed": lambda rng, n: 10_000 * rng.pareto(1.2, n),
    "log-normal": lambda rng, n: rng.lognormal(math.log(18_000), 1, n),
    "two-humped": lambda rng, n: np.where(
        rng.random(n) < 0.03, rng.normal(40 * MINUTE, 5 * MINUTE, n), rng.exponential(20_000, n)
    ),
}


def commit(rng, shape="log-normal", n=20_000, at=NOW):
    return (at - rng.random(n) * 5 * MINUTE - LATENESS[shape](rng, n)).astype("int64")


def stored(values):
    return Digest.decode(digest_of(pa.array(values)).encode())


def rank(values, time):
    return float(np.mean(np.asarray(values) < time))


def java(centroids, low=1.0, high=9.0, *, encoding=1, length=None):
    header = struct.pack(">idddi", encoding, low, high, 100, len(centroids) if length is None else length)
    return base64.b64encode(header + b"".join(struct.pack(">dd", w, m) for m, w in centroids)).decode()


@pytest.mark.parametrize("shape", LATENESS)
@pytest.mark.parametrize("apart", [0, 5 * MINUTE])
@pytest.mark.parametrize("rows", [5_000, 100_000])
def test_five_stored_digests_merge_accurately_in_the_low_tail(shape, apart, rows):
    rng = np.random.default_rng(1)
    commits = [commit(rng, shape, rows, NOW + n * apart) for n in range(5)]
    digests, values = [stored(c) for c in commits], np.concatenate(commits)
    for fraction, allowed in ((0.001, 0.0005), (0.01, 0.0025), (0.1, 0.02), (0.5, 0.05)):
        for time in (quantile_of(digests, fraction), Digest.merge(digests).quantile(fraction)):
            assert rank(values, time) == pytest.approx(fraction, abs=allowed)


def test_it_agrees_with_the_tdigest_package():
    values = commit(np.random.default_rng(2), n=5_000)
    reference = tdigest.TDigest()
    reference.batch_update(values.tolist())
    for percent in (0.1, 1, 5):
        ours = rank(values, stored(values).quantile(percent / 100))
        assert ours == pytest.approx(rank(values, reference.percentile(percent)), abs=0.0005 + percent / 1000)


def test_the_layout_is_javas():
    assert Digest.of([9, 1, 5]).encode() == java([(1, 1), (5, 1), (9, 1)])
    values = commit(np.random.default_rng(3))
    data = base64.b64decode(Digest.of(values.tolist()).encode())
    assert struct.unpack_from(">idddi", data) == (1, values.min(), values.max(), 100, 21)
    assert sum(weight for weight, _ in struct.iter_unpack(">dd", data[32:])) == len(values)


def test_javas_small_layout_errs_low():
    times = [NOW + 7_001 * n for n in range(100)]
    header = struct.pack(">iddfhhh", 2, times[0], times[-1], 100, 210, 500, len(times))
    digest = Digest.decode(
        base64.b64encode(header + b"".join(struct.pack(">ff", 1, t) for t in times)).decode()
    )
    for n in range(100):
        assert times[n] - 3 * MINUTE < digest.quantile((n + 0.5) / 100) <= times[n]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.integers(-(10**13), 10**13), min_size=1, max_size=21), min_size=1, max_size=5))
def test_small_commits_are_exact(commits):
    values = sorted(value for values in commits for value in values)
    digests = [stored(values) for values in commits]
    for n, value in enumerate(values):
        fraction = (n + 0.5) / len(values)
        assert quantile_of(digests, fraction) == Digest.merge(digests).quantile(fraction) == value


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(0, LATEST), st.integers(1, 3000)), min_size=1, max_size=30))
def test_any_digest_fits_and_rises_from_its_minimum_to_its_maximum(runs):
    parts = [Digest.of([value] * times) for value, times in runs]
    values = [value for value, times in runs for _ in range(times)]
    for digest in (Digest.merge(parts), digest_of(pa.array(values))):
        assert len(digest.encode()) <= 512
        digest = Digest.decode(digest.encode())
        assert digest.count == pytest.approx(len(values))
        times = [digest.quantile(fraction) for fraction in (0, 0.001, 0.01, 0.1, 0.5, 1)]
        assert times == sorted(times)
        assert (times[0], times[-1]) == (min(values), max(values))


@pytest.mark.parametrize("rows", [1, 22, 5_000, 300_000])
def test_tied_rows_give_their_own_time(rows):
    digest = stored([NOW] * rows)
    assert {quantile_of([digest] * n, f) for n in (1, 3) for f in (0, 0.01, 0.5)} == {NOW}


def test_a_tied_backlog_larger_than_the_percentile_holds():
    assert stored([NOW - HOUR] * 2_000 + [NOW] * 98_000).quantile(0.01) == NOW - HOUR


@pytest.mark.parametrize("outlier", [0, LATEST])
@pytest.mark.parametrize("share", [0.00005, 0.005])
def test_far_outliers_do_not_drag_the_percentile(outlier, share):
    values = commit(np.random.default_rng(4))
    values[: round(len(values) * share)] = outlier
    for fraction in (0.01, 0.5):
        assert stored(values).quantile(fraction) == pytest.approx(np.quantile(values, fraction), abs=15_000)


def test_sampling_does_not_fall_in_step_with_interleaved_shards():
    values = commit(np.random.default_rng(5), n=2**19)
    values[1::8] -= HOUR
    for fraction in (0.01, 0.1, 0.3):
        assert rank(values, stored(values).quantile(fraction)) == pytest.approx(fraction, rel=0.12)


def test_many_batches_stay_small_and_accurate():
    rng = np.random.default_rng(6)
    batches = [commit(rng, "heavy-tailed", 2_000, NOW + n * 1000) for n in range(300)]
    merged = stored(batches[0])
    for batch in batches[1:]:
        merged = Digest.merge([merged, stored(batch)])
    for digest in (digest_of(*map(pa.array, batches)), merged):
        assert len(digest.centroids) <= 200
        assert digest.count == 600_000
        assert rank(np.concatenate(batches), digest.quantile(0.01)) == pytest.approx(0.01, abs=0.0025)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "not base64!",
        "é",
        "AAAAAQ==",
        java([(5, 1)], encoding=3),
        java([]),
        java([(5, 1)], length=2),
        java([(5, 1), (6, 1)], length=1),
        java([(5, 1)], low=10),
        java([(5, 1)], high=math.inf),
        java([(5, 1)], low=math.nan),
        java([(5, 0)]),
        java([(5, -1)]),
        java([(5, math.nan)]),
        java([(math.nan, 1)]),
        java([(50, 1)]),
        java([(8, 1), (2, 1)]),
    ],
)
def test_a_malformed_digest_is_refused(text):
    with pytest.raises(MalformedStateError, match="is not a t-digest"):
        Digest.decode(text)
