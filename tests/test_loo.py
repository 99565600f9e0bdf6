"""Leave-one-out cross-validation against ArviZ and a closed form."""

import tracemalloc

import arviz as az
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mixzoo as mz
from mixzoo.inference.loo import leave_one_out


@pytest.mark.filterwarnings("ignore:Estimated shape", "ignore:The point-wise")
@given(st.integers(0, 2**32), st.integers(30, 1500), st.floats(0.05, 2), st.integers(1, 20))
def test_any_batches_give_arviz_estimates(seed, draws, efficiency, batches):
    rng = np.random.default_rng(seed)
    values = -(rng.normal(rng.normal(size=5), rng.lognormal(-1, 1, 5), (draws, 5)) ** 2) - 900
    theirs = az.loo(az.from_dict({"log_likelihood": {"y": values[None]}}), reff=efficiency)
    elpd, shape, left_in = leave_one_out(np.array_split(values, batches), draws, efficiency)
    np.testing.assert_allclose(elpd, theirs.elpd_i, atol=1e-8)
    np.testing.assert_allclose(shape, theirs.pareto_k, atol=1e-7)
    assert (left_in - elpd).sum() == pytest.approx(theirs.p, abs=1e-7)


def test_a_normal_mean_has_its_exact_values_and_no_array_of_all_draws():
    rng, draws = np.random.default_rng(0), 8000
    y = rng.normal(size=2000)
    means = np.split(rng.normal(y.mean(), len(y) ** -0.5, (draws, 1)), 400)
    tracemalloc.start()
    elpd = leave_one_out((stats.norm.logpdf(y, mean) for mean in means), draws, 1.0)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    others = len(y) - 1
    exact = stats.norm.logpdf(y, (y.sum() - y) / others, (1 + 1 / others) ** 0.5)
    np.testing.assert_allclose(elpd, exact, atol=0.005)
    assert peak < 8 * draws * len(y) / 2


def test_a_row_that_no_draw_changes_keeps_its_value():
    elpd, shape, _ = leave_one_out([np.full((100, 1), -2.0)], 100, 1.0)
    assert elpd == pytest.approx(-2)
    assert np.isnan(shape)


def test_too_few_draws_are_refused():
    with pytest.raises(ValueError, match="at least 25 draws"):
        leave_one_out([np.zeros((20, 3))], 20, 1.0)


def test_an_outlier_is_warned_of_and_arviz_compares_the_records():
    y = np.r_[np.random.default_rng(0).normal(size=30), 40]
    fit = mz.NormalMixture(y, 1).fit_nuts(seed=1)
    with pytest.warns(UserWarning, match="for 1 of 31"):
        result = fit.loo()
    assert result.pareto_k.to_numpy().argmax() == 30
    assert az.compare({"a": result, "b": result})["weight"].tolist() == pytest.approx([0.5, 0.5])
