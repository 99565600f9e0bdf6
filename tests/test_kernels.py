"""The kernels against the naive formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import special, stats

from mixzoo.families import normal, poisson_normal
from mixzoo.kernels import tiles
from mixzoo.kernels.elementary import exp_nonpositive, log_normal_cdf, log_positive
from mixzoo.kernels.normalise import NO_FREQUENCY
from mixzoo.models.normal.problem import Sample

seeds = st.integers(0, 2**32)


@given(st.floats(-699, 0), st.floats(1e-300, 1e300), st.floats(-1e4, 10))
def test_elementary_functions(nonpositive, positive, z):
    assert exp_nonpositive(nonpositive) == pytest.approx(np.exp(nonpositive), rel=1e-13, abs=0)
    assert log_positive(positive) == pytest.approx(np.log(positive), rel=1e-14, abs=1e-15)
    assert log_normal_cdf(z) == pytest.approx(special.log_ndtr(z), rel=1e-12, abs=1e-15)


@given(seeds, st.integers(1, 1500), st.integers(1, 300), st.booleans(), st.integers(-150, 150))
def test_the_normal_pass(seed, n, k, weighted, exponent):
    rng, unit = np.random.default_rng(seed), 10.0**exponent
    y, mean, sd = rng.normal(0, 3, n), rng.normal(0, 2, (k, 1)), rng.lognormal(0, 1, (k, 1))
    log_weight = np.log(rng.dirichlet(np.ones(k)))[:, None]
    times = rng.integers(0, 5, n) * 1.0 if weighted else np.ones(n)
    joint = log_weight + stats.norm.logpdf(y, mean, sd) - np.log(unit)
    share, z = special.softmax(joint, axis=0) * times, (y - mean) / sd
    frequency = times if weighted else NO_FREQUENCY
    value, sums = normal.expect(y * unit, frequency, log_weight.T, mean.T * unit, sd.T * unit)
    assert value[0] == pytest.approx(times @ special.logsumexp(joint, axis=0))
    expected = [(share * z**power).sum(1) for power in range(3)]
    np.testing.assert_allclose(sums[:, 0], expected, rtol=1e-8, atol=1e-9)


@njit
def tiled_products(factors, data):
    (_, count, columns), n = factors.shape, data.shape[1]
    block, combined = tiles.buffer(columns, n), tiles.buffer(count, n)
    block[:], combined[:] = np.nan, np.nan  # what an earlier block may have left
    sums = np.zeros(factors.shape)
    tiles.fetch(block, data, 0, n)
    tiles.combine_columns(combined, factors, 0, block, n)
    tiles.add_products(sums, 0, combined, block, n, False)
    return combined[:, :n], sums[0]


@given(seeds, st.integers(1, 8), st.integers(1, 8), st.integers(1, 100))
def test_tiles_equal_matrix_products(seed, count, columns, n):
    rng = np.random.default_rng(seed)
    factors, data = rng.normal(size=(count, columns)), rng.normal(size=(columns, n))
    combined, sums = tiled_products(factors[None], data)
    np.testing.assert_allclose(combined, factors @ data, atol=1e-12)
    np.testing.assert_allclose(sums, factors @ data @ data.T, atol=1e-10)


def test_the_normal_pass_at_extremes():
    def value(y, log_weight, mean, sd):
        params = (np.array([each], float) for each in (log_weight, mean, sd))
        return normal.expect(np.array(y, float), NO_FREQUENCY, *params)[0][0]

    # A weight too small for a float still explains a row that nothing else does.
    assert value([1000], [0, -2000], [0, 1000], [1, 1]) == pytest.approx(-2000.9189385)
    assert value([0], [0, -np.inf], [0, 1], [1, 1]) == pytest.approx(-0.9189385)
    assert value([1e200], [0], [0], [1]) == -np.inf
    assert np.isnan(value([0], [0], [np.nan], [1]))
    assert value(np.zeros(5000), np.log([0.25] * 4), [0] * 4, [1] * 4) == pytest.approx(-4594.69266)


@given(seeds, st.floats(-8, 6), st.floats(-6, 4), st.floats(0, 0.5))
def test_the_poisson_sum_is_truncated_by_its_error(seed, log_rate, log_step, censored_share):
    rng, n = np.random.default_rng(seed), 100
    rate, slope = np.exp(log_rate + rng.normal(0, 0.2, n)), np.full(n, np.exp(log_step))
    y = slope * rng.poisson(rate) + rng.standard_t(4, n)
    censored = rng.random(n) < censored_share
    k = np.arange(int(1.3 * rate.max()) + 400)[:, None]
    given_k = np.where(censored, stats.norm.logcdf(y - slope * k), stats.norm.logpdf(y - slope * k))
    joint = stats.poisson.logpmf(k, rate) + given_k
    arguments = y, censored * 1.0, rate, np.zeros(n), slope, np.ones(n)
    value, by_rate, *_ = poisson_normal.value_and_score(*arguments)
    assert value[0] == pytest.approx(special.logsumexp(joint, axis=0).sum(), abs=1e-8)
    cells = (k * special.softmax(joint, axis=0)).sum(0)
    np.testing.assert_allclose((by_rate + 1) * rate, cells, rtol=1e-8, atol=1e-10)


@given(seeds, st.integers(900, 20_000))
def test_binning_keeps_three_moments(seed, n):
    sample = Sample.of(np.random.default_rng(seed).standard_t(5, n), None)
    binned = sample.binned
    assert len(binned.values) <= 800
    for power in range(4):
        total = binned.frequency @ binned.values**power
        assert total == pytest.approx((sample.values**power).sum(), rel=1e-8, abs=1e-7)
