"""What every registered model must do. A model is tested here by being in the catalogue."""

import subprocess
import sys
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytensor.compile import Mode

import mixzoo as mz
from mixzoo.arrays import flatten, take, unflatten
from mixzoo.catalogue import CATALOGUE
from mixzoo.models.states import CollapsedModel, PointModel, SelfFitted, StateModel
from mixzoo.results.sampling import target_of

pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CATALOGUE]
)

UNCOMPILED = Mode(linker="py", optimizer=None)


@cache
def example(name):
    return CATALOGUE[name].load().example()


@cache
def em_fit(name):
    return example(name).fit_em(seed=1)


def bayesian(name):
    if isinstance(example(name), PointModel):
        pytest.skip("the model has no posterior")
    return example(name)


@cache
def nuts_fit(name):
    return bayesian(name).fit_nuts(seed=1, progress=False)


def with_data(model, data, **changes):
    return type(model).from_table(data, **model.settings | changes)


def some_starts(model, count):
    if isinstance(model, SelfFitted):
        pytest.skip("the model has its own point estimate, in place of a row-wise problem")
    return model.problem.in_order(model.problem.starts(count, np.random.default_rng(0)))


def some_points(model, count):
    """Values of the free variables of the PyMC model."""
    if isinstance(model, CollapsedModel):
        return take(model.posterior_starts(), slice(-count, None))
    if not isinstance(model, StateModel):
        return model.problem.space.to_user(some_starts(model, count))
    rng, point = np.random.default_rng(0), model.typical_point()
    return {key: v * rng.uniform(0.9, 1, (count, *v.shape[1:])) for key, v in point.items()}


def assert_same_fit(fit, other):
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-5)
    xr.testing.assert_allclose(fit.params, other.params, rtol=1e-3)
    xr.testing.assert_allclose(fit.std_errors, other.std_errors, rtol=1e-2)


def test_new_data_compile_nothing(name, monkeypatch):
    from mixzoo.results import sampling

    model = nuts_fit(name).model.simulated(em_fit(name).points(1), np.random.default_rng(0))
    if len(model.data) > 100:
        model = model.remade(model.data[3:])
    monkeypatch.setattr(sampling, "Compiled", lambda _: pytest.fail("It compiled again."))
    assert model.fit_nuts(draws=20, chains=1, seed=1, progress=False).draws


def test_samplers_get_the_fast_pass(name):
    model = bayesian(name)
    if not model.fast_pass:
        pytest.skip("the model has no tuned pass")
    assert mz.likelihoods.uses_fast_pass(model.build())
    assert mz.likelihoods.uses_fast_pass(model.graph(model.graph_data(compact=True)))


def test_the_pass_equals_pymcs_logp_and_gradient(name):
    model = bayesian(name)
    built = model.graph(model.graph_data(compact=isinstance(model, CollapsedModel)))
    points = some_points(model, 3)
    target = target_of(model, points)
    pointwise = sum(term.sum() for term in built.logp(sum=False))
    stock = built.compile_fn(pointwise, inputs=built.value_vars, point_fn=False, mode=UNCOMPILED)

    def logp(x):
        return stock(*take(unflatten(x[None], target.shapes), 0).values())

    x = target.unconstrain(points) + 0.1 * isinstance(model, CollapsedModel)  # off the maxima
    direction = np.random.default_rng(0).normal(size=x.shape) * 1e-6
    for point, step, value, gradient in zip(x, direction, *target(x), strict=True):
        assert value == pytest.approx(logp(point), rel=1e-9)
        change = (logp(point + step) - logp(point - step)) / 2
        assert gradient @ step == pytest.approx(change, rel=1e-4)


def test_em_and_pymc_have_one_likelihood(name):
    model, built = example(name), bayesian(name).build()
    if model.fast_pass:
        pytest.skip("both use the family's pass")
    points = take(some_points(model, 1), 0)
    terms = pm.logp(built["y"], built.rvs_to_values[built["y"]]).sum()
    value = terms.eval({built[key]: v for key, v in points.items()}, mode=UNCOMPILED)
    by_em = model.problem.expect(some_starts(model, 1))[0] + model.problem.log_jacobian
    assert value == pytest.approx(by_em[0], rel=1e-7)


def test_ems_score_is_the_gradient_of_its_likelihood(name):
    starts, problem = some_starts(example(name), 5), example(name).problem
    x = problem.space.pack(starts)
    step = np.random.default_rng(0).normal(size=x.shape) * 1e-6
    change = (problem.objective(x + step)[0] - problem.objective(x - step)[0]) / 2
    np.testing.assert_allclose((problem.objective(x)[1] * step).sum(1), change, rtol=1e-4)


def test_em_never_descends(name):
    params, problem, values = some_starts(example(name), 20), example(name).problem, []
    for _ in range(30):
        value, stats = problem.expect(params)
        params = problem.space.unpack(problem.space.pack(problem.maximise(params, stats)))
        values.append(value)
    assert np.diff(values, axis=0).min() > -1e-7
    assert (values[-1] > values[0]).all()


def test_label_order_changes_nothing(name):
    params, problem = some_starts(example(name), 5), example(name).problem
    swapped = params | {key: params[key][:, ::-1].copy() for key in problem.labelled}
    np.testing.assert_allclose(problem.expect(swapped)[0], problem.expect(params)[0])
    np.testing.assert_allclose(flatten(problem.in_order(swapped)), flatten(params))


def test_row_order_and_seed_change_nothing(name):
    model = example(name)
    shuffled = with_data(model, model.data.sample(frac=1, random_state=0))
    assert_same_fit(em_fit(name), shuffled.fit_em(seed=2))


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_change_nothing(name, factor):
    model, fit = example(name), em_fit(name)
    if not model.measured:
        pytest.skip("the data have no units")
    data = model.data
    data[model.measured] *= factor
    scaled = with_data(model, data).fit_em(seed=1)
    np.testing.assert_allclose(scaled.memberships(), fit.memberships(), atol=1e-4)
    values = fit.memberships().shape[0] * len(model.measured)
    assert scaled.log_likelihood + values * np.log(factor) == pytest.approx(fit.log_likelihood)


def test_frequency_equals_repeated_rows(name):
    model, data = example(name), example(name).data
    if "frequency" not in model.settings:
        pytest.skip("the model takes no frequency")
    times = np.random.default_rng(0).integers(0, 4, len(data))
    weighted = with_data(model, data.assign(times=times), frequency="times")
    repeated = with_data(model, data.iloc[np.repeat(np.arange(len(data)), times)])
    assert_same_fit(repeated.fit_em(seed=1), weighted.fit_em(seed=1))


def test_simulate_then_fit_recovers_the_truth(name):
    model, truth = example(name), em_fit(name).summary()["estimate"]
    if isinstance(model, PointModel):
        pytest.skip("the parameters have no standard errors: the model's own tests cover this")
    errors = []
    for seed in range(max(20, 120 // len(truth))):  # or all intervals could cover by chance
        data = model.simulate(em_fit(name).params, seed=seed)
        data = pd.DataFrame(data, columns=getattr(data, "columns", model.data.columns))
        table = with_data(model, data).fit_em(seed=seed, starts=16).summary()
        errors.append((table["estimate"] - truth) / table["std_error"])
    if model.states:  # the simulation keeps them, so it says nothing of how they evolve
        errors = np.array(errors)[:, model.belongs_to(set(model.states) - set(model.chances))]
    assert 0.85 < np.mean(np.abs(errors) < 1.96) < 0.999
    assert np.abs(np.nanmedian(errors, axis=0)).max() < 1.2


def test_the_posterior_converges_and_covers_the_estimate(name):
    em, nuts = em_fit(name), nuts_fit(name)
    posterior = nuts.trace["posterior"].to_dataset()
    assert {key: posterior[key].dims[2:] for key in posterior} == example(name).dims
    assert az.rhat(posterior).to_dataarray().max() <= 1.01
    table = mz.compare(em, nuts)
    assert (abs(table["estimate"] - table["mean"]) <= 2 * table["sd"]).all()


def test_the_same_seed_gives_the_same_fits(name):
    model = example(name)
    xr.testing.assert_identical(model.fit_em(seed=1).params, em_fit(name).params)
    if not isinstance(model, PointModel):
        again = model.fit_nuts(seed=1, progress=False)
        xr.testing.assert_identical(again.trace, nuts_fit(name).trace)


@pytest.mark.parametrize("fitted", [em_fit, nuts_fit])
def test_fits_answer_about_rows(name, fitted):
    fit, rows = fitted(name), example(name).data.iloc[[5, 0, 9]]
    chances = fit.memberships()
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    again = fit.memberships(rows).reindex(columns=chances.columns, fill_value=0)
    np.testing.assert_allclose(again, chances.loc[rows.index], atol=1e-9)
    prediction = fit.predict(rows)
    assert list(prediction.index) == list(rows.index)
    assert (prediction["lower"] <= prediction["upper"]).all()
    assert fit.plot().axes
    assert fit.model.labels[0] in repr(fit)
    assert "<table" in fit._repr_html_()


@pytest.mark.parametrize("fitted", [em_fit, nuts_fit])
def test_save_and_load_agree(name, fitted, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    assert (type(loaded), loaded.health, loaded.seed) == (type(fit), fit.health, fit.seed)
    assert loaded.model.settings == fit.model.settings
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    rows = fit.model.data.iloc[:4]
    pd.testing.assert_frame_equal(loaded.predict(rows), fit.predict(rows))
    np.testing.assert_allclose(loaded.memberships(), fit.memberships())


@pytest.mark.slow
def test_a_bare_build_samples_predicts_and_gives_loo(name):
    with bayesian(name).build():
        trace = pm.sample(200, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(trace, progressbar=False)
        predicted = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False)
    observed = trace["observed_data"]["y"].to_numpy()
    replicates = predicted["posterior_predictive"]["y"].to_numpy()
    assert replicates.shape[2:] == observed.shape
    assert abs(replicates.mean() - observed.mean()) < 0.2 * observed.std()
    assert az.loo(trace).elpd == pytest.approx(nuts_fit(name).loo().elpd, abs=3)


@pytest.mark.slow
def test_loo_is_that_of_pymc_and_arviz(name):
    model, fit = bayesian(name), nuts_fit(name)
    if isinstance(model, StateModel):
        pytest.skip("Its results are not the graph's variables.")
    trace = pm.compute_log_likelihood(fit.trace.copy(), model=model.build(), progressbar=False)
    ours, theirs = fit.loo(), az.loo(trace)
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-6)


def test_the_report_has_every_parameter(name, tmp_path):
    page = mz.report(em_fit(name), nuts_fit(name), tmp_path / "report.html").read_text()
    listed = np.array(example(name).labels)[~example(name).belongs_to(example(name).states)]
    assert all(label in page for label in listed[:20])


def test_a_model_with_no_posterior_says_so_and_has_a_report(name, tmp_path):
    model = example(name)
    if not isinstance(model, PointModel):
        with pytest.raises(TypeError, match="one from fit_nuts"):
            mz.report(em_fit(name), tmp_path / "report.html")
        return
    for method in (model.build, model.fit_nuts):
        with pytest.raises(ValueError, match="has only fit_em"):
            method()
    page = mz.report(em_fit(name), tmp_path / "report.html").read_text()
    assert em_fit(name).headline() in page
    assert "NUTS" not in page


def test_a_model_is_immutable_and_leaves_its_input_alone(name):
    model = example(name)
    with pytest.raises(AttributeError, match="cannot be changed"):
        model.k = 5
    data = model.data
    copy = with_data(model, data)
    pd.testing.assert_frame_equal(data, model.data)
    for column in range(data.shape[1]):
        data.iloc[0, column] = data.iloc[-1, column]
    pd.testing.assert_frame_equal(copy.data, model.data)


def test_em_does_not_import_pymc(name):
    module, factory = CATALOGUE[name].module, CATALOGUE[name].factory
    if module == "__main__":
        pytest.skip("another process cannot import the model")
    code = f"import sys; sys.path[:] = {sys.path!r}; from {module} import {factory}; "
    code += f"{factory}.example().fit_em(seed=1); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"pymc", b"pytensor", b"matplotlib"} & set(modules.split())
