"""The multivariate normal mixture, against mclust, SciPy, brute force and simulated truth."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.compile import Mode
from scipy import optimize, special, stats
from sklearn.datasets import load_iris

import mixzoo as mz
from mixzoo.arrays import take
from mixzoo.cli import main
from mixzoo.families import mv_normal
from mixzoo.families.box import Box
from mixzoo.inference import em
from mixzoo.inference.problem import Problem
from mixzoo.results.sampling import target_of

Mixture = mz.MvNormalMixture
IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)
IRIS.columns = ["sl", "sw", "pl", "pw"]
FAITHFUL = mz.datasets.faithful()
UNCOMPILED = Mode(linker="py", optimizer=None)

# Mclust(iris[, 1:4], 3, name) in mclust 6.0.0: the log-likelihood and the number of parameters.
MCLUST = {
    "EII": (-401.803, 15), "VII": (-384.317, 17), "EEI": (-361.429, 18), "VEI": (-339.472, 20),
    "EVI": (-338.789, 24), "VVI": (-307.181, 26), "EEE": (-256.355, 24), "VEE": (-237.561, 26),
    "EVE": (-258.115, 30), "VVE": (-238.043, 32), "EEV": (-232.199, 36), "VEV": (-186.074, 38),
    "EVV": (-222.795, 42), "VVV": (-180.186, 44),
}  # fmt: skip
STRUCTURES = [{"covariance": name} for name in MCLUST] + [
    {"covariance": name} | stated
    for name in ("VVV", "EEE")
    for stated in ({"compound": True}, {"zeros": ["sw:pl", "sl:pw", "pl:pw"]})
]
TRUTH = {
    "weight": np.array([0.4, 0.6]),
    "mean": np.array([[0.0, 0, 0], [4, 3, -2]]),
    "cov": np.array([[[1, 0.7, 0.2], [0.7, 1, 0], [0.2, 0, 1]], np.diag([1, 2, 1.5]) - 0.3]),
}


def simulated(n, seed, missing=0.0):
    rng = np.random.default_rng(seed)
    y, member = mv_normal.draw(TRUTH, n, rng)
    holes = (rng.random(y.shape) < missing) & (np.arange(3) > 0)
    return np.where(holes, np.nan, y), y, member


def best(fit):
    return take(fit.points(1), 0)


def naive_joint(y, params):
    """Row by row with SciPy, (n, k)."""
    parts = list(zip(params["weight"], params["mean"], params["cov"], strict=True))
    density = stats.multivariate_normal.logpdf
    return np.array(
        [
            [np.log(w) + density(row[s], m[s], c[np.ix_(s, s)]) for w, m, c in parts]
            for row, s in zip(y, ~np.isnan(y), strict=True)
        ]
    )


def assert_true_gradient_and_ascent(problem):
    rng = np.random.default_rng(0)
    x = problem.space.pack(problem.starts(8, rng))
    x += rng.normal(0, 0.1, x.shape)
    step = rng.normal(0, 1e-6, x.shape)
    change = (problem.objective(x + step)[0] - problem.objective(x - step)[0]) / 2
    np.testing.assert_allclose((problem.objective(x)[1] * step).sum(1), change, rtol=1e-4)
    params, values = problem.space.unpack(x), []
    for _ in range(10):
        value, statistics = problem.expect(params)
        params = problem.maximise(params, statistics)
        values.append(value)
    assert np.diff(values, axis=0).min() > -1e-4


@given(st.integers(0, 10**6), st.integers(1, 19), st.integers(1, 4), st.sampled_from([0, 0.3]))
def test_the_pass_equals_scipy(seed, d, k, missing):
    rng = np.random.default_rng(seed)
    n, roots = rng.integers(1, 12), rng.normal(size=(k, d, d + 2))
    params = {"weight": rng.dirichlet(np.ones(k)), "mean": rng.normal(size=(k, d))}
    params["cov"] = roots @ roots.mT
    y = np.where(
        (rng.random((n, d)) < missing) & (np.arange(d) > 0), np.nan, rng.normal(size=(n, d))
    )
    label, times = rng.integers(-2, k, n).clip(-1), rng.integers(0, 90, n)
    allowed = (label[:, None] < 0) | (label[:, None] == np.arange(k))
    expected = times @ special.logsumexp(naive_joint(y, params), axis=1, b=allowed)
    batch = take(params, None)
    value, moments = mv_normal.expect(mv_normal.Rows.of(y.T, times, label), batch)
    repeated = mv_normal.Rows.of(y.T.repeat(times, 1), label=label.repeat(times))
    assert value[0] == pytest.approx(expected)
    np.testing.assert_allclose(mv_normal.expect(repeated, batch)[1], moments, atol=1e-7)


@pytest.mark.parametrize("options", STRUCTURES, ids=str)
def test_every_structure_has_its_gradient_and_ascends(options):
    holes = np.random.default_rng(0).random(IRIS.shape) < 0.05
    assert_true_gradient_and_ascent(Mixture(IRIS.mask(holes), 3, **options).problem)


@pytest.mark.parametrize("name", MCLUST)
def test_all_14_models_reach_mclust_on_iris_and_keep_their_form(name):
    model = Mixture(IRIS, 3, covariance=name)
    fit, (reference, size) = model.fit_em(seed=1), MCLUST[name]
    assert fit.converged
    assert fit.log_likelihood > reference - 1e-3
    assert model.problem.space.size == size
    cov = best(fit)["cov"]
    joint = naive_joint(IRIS.to_numpy(), best(fit))
    assert fit.log_likelihood == pytest.approx(special.logsumexp(joint, axis=1).sum())
    volume = np.linalg.det(cov) ** 0.25
    shape = np.linalg.eigvalsh(cov) / volume[:, None]
    assert np.allclose(volume, volume[0]) == (name[0] == "E")
    assert np.allclose(shape, shape[0]) == (name[1] != "V")
    assert np.allclose(shape, 1) == (name[1] == "I")
    assert np.allclose(cov @ cov[0], cov[0] @ cov) == (name[2] != "V")
    assert np.allclose(cov, cov * np.eye(4)) == (name[2] == "I")


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 50), marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("data", "name", "k", "reference"),
    [
        (FAITHFUL, "VVV", 2, -1130.264),
        (FAITHFUL, "VVV", 3, -1114.440),
        (FAITHFUL, "EEE", 3, -1126.316),
        (IRIS, "VVV", 3, -180.185),
        (IRIS, "EEE", 3, -256.354),
        (IRIS, "VVI", 3, -306.860),
        (IRIS, "VII", 3, -384.314),
    ],
)
def test_any_seed_reaches_the_reference_values(data, name, k, reference, seeds):
    model = Mixture(data, k, covariance=name)
    values = [model.fit_em(seed=seed).log_likelihood for seed in seeds]
    np.testing.assert_allclose(values, reference, atol=1e-3)


def test_stated_structures_match_a_general_optimiser():
    y, (a, b) = simulated(200, 1)[0], np.tril_indices(3)
    patterns = {"zeros": np.array([0, 1, 2, 3, -1, 4]), "compound": np.array([0, 1, 0, 1, 1, 0])}
    for name, pattern in patterns.items():

        def loss(theta, pattern=pattern):
            cov = np.zeros((3, 3))
            cov[a, b] = cov[b, a] = np.append(theta, 0)[pattern]
            if np.linalg.eigvalsh(cov)[0] < 1e-3:
                return 1e9
            return -stats.multivariate_normal.logpdf(y, y.mean(0), cov).sum()

        start = 4.0 * np.isin(np.arange(pattern.max() + 1), pattern[a == b])
        found = optimize.minimize(loss, start, method="Powell", options={"ftol": 1e-10})
        model = Mixture(y, 1, **{name: [("x1", "x2")] if name == "zeros" else True})
        fit = model.fit_em(seed=1)
        assert fit.log_likelihood == pytest.approx(-found.fun, abs=1e-3)
        expected = np.append(found.x, 0)[pattern]
        np.testing.assert_allclose(best(fit)["cov"][0, a, b], expected, rtol=1e-2)
        assert model.problem.space.size == 3 + len(start)


def test_one_component_has_the_textbook_errors_even_when_they_wait():
    y = np.random.default_rng(0).normal(size=(3000, 24)) @ np.triu(np.ones((24, 24)))
    fit = pickle.loads(pickle.dumps(Mixture(y, 1).fit_em(seed=1)))
    assert callable(vars(fit)["std_errors"])
    cov = np.cov(y.T, bias=True)
    variance = np.diag(cov)
    np.testing.assert_allclose(fit.std_errors["mean"][0] ** 2, variance / 3000, rtol=1e-2)
    expected = (cov**2 + np.outer(variance, variance)) / 3000
    np.testing.assert_allclose(fit.std_errors["cov"][0] ** 2, expected, rtol=1e-2)


@pytest.mark.parametrize("options", [*STRUCTURES, {"label": SPECIES.where(SPECIES.index % 9 == 0)}])
def test_louis_information_equals_differences_of_the_gradient(options):
    problem = Mixture(IRIS, 3, frequency=np.arange(150) % 4, **options).problem
    x = problem.space.pack(problem.starts(1, np.random.default_rng(0)))[0]
    expected = Problem.information(problem, x)
    np.testing.assert_allclose(problem.information(x), expected, atol=1e-4 * abs(expected).max())


def test_a_subsample_gives_each_group_its_due_share():
    rng = np.random.default_rng(0)
    y = 8 * np.eye(5)[rng.integers(5, size=(20, 20_000))] + rng.normal(size=(20, 20_000, 5))
    errors = []
    for rows in y:
        sample = Mixture(rows, 5).problem.sample
        both = sample, sample.thinned(2000)
        errors.append(
            np.subtract(*(np.bincount(s.rows.y.argmax(0), s.weights) / s.size for s in both))
        )
    assert np.std(errors) < (0.2 * 0.8 / 2000) ** 0.5 / 2  # half that of independent draws


def test_a_misfitting_model_of_large_data_reaches_mclusts_maximum():
    rng = np.random.default_rng(2)
    means, roots = rng.normal(0, 2.5, (4, 4)), rng.normal(0, 0.5, (4, 4, 4)) + np.eye(4)
    own = rng.choice(4, 10_000, p=[0.4, 0.3, 0.2, 0.1])
    y = means[own] + np.matvec(roots[own], rng.normal(size=(10_000, 4)))
    for name, k, mclust in [("VVE", 2, -85242.44), ("EEE", 4, -83334.37)]:  # from mclustBIC
        assert Mixture(y, k, covariance=name).fit_em(seed=1).log_likelihood > mclust


def test_wide_overlapping_groups_reach_the_maximum_near_the_truth():
    short = []
    for rng in map(np.random.default_rng, range(4)):
        roots = rng.normal(size=(4, 40, 80))
        truth = {"weight": np.array([0.1, 0.2, 0.3, 0.4]), "mean": rng.normal(0, 0.2, (4, 40))}
        truth["cov"] = roots @ roots.mT / 80
        model = Mixture(mv_normal.draw(truth, 1500, rng)[0], 4)
        start = model.problem.space.from_user(model.as_batch(truth))
        near_truth = em.solve_from(model.problem, start).log_likelihood[0]
        short.append(near_truth - em.solve(model.problem, rng).log_likelihood[0])
    assert max(short) < 10


def test_remade_shares_the_rows_and_equals_a_new_model():
    model = Mixture(IRIS, 2, frequency=np.arange(150) % 4)
    model.fit_em(seed=1)
    quick, slow = (model.remade(data, k=3, covariance="eve") for data in (None, model.data))
    assert quick.problem.sample is model.problem.sample
    assert (quick.settings, vars(quick).keys()) == (slow.settings, vars(slow).keys())
    pd.testing.assert_frame_equal(quick.fit_em(seed=1).summary(), slow.fit_em(seed=1).summary())


def test_missing_cells_give_andersons_estimate():
    """With one feature always seen, the maximum is a regression on the complete rows."""
    y = simulated(300, 2)[0][:, :2]
    y[y[:, 0] > 3, 1] = np.nan
    slope, intercept = np.polyfit(*y[y[:, 0] <= 3].T, 1)
    params = best(Mixture(y, 1).fit_em(seed=1))
    assert params["mean"][0, 1] == pytest.approx(intercept + slope * y[:, 0].mean(), rel=1e-4)
    assert params["cov"][0, 0, 1] == pytest.approx(slope * y[:, 0].var(), rel=1e-4)


def test_imputed_cells_cover_the_truth():
    y, whole, _ = simulated(2000, 3, missing=0.3)
    model = Mixture(y * [1e-6, 1, 1e6], 2)
    fit, truth = model.fit_em(seed=1), (whole * [1e-6, 1, 1e6])[np.isnan(y)]
    cells = model.impute(fit, level=0.9)
    assert np.mean((cells["lower"] < truth) & (truth < cells["upper"])) == pytest.approx(
        0.9, abs=0.03
    )
    assert ((truth - cells["value"]) / cells["sd"]).std() == pytest.approx(1, abs=0.08)
    copies = np.array(model.completed(fit, 30, seed=1))
    assert (copies[:, ~np.isnan(y)] == model.data.to_numpy()[~np.isnan(y)]).all()
    z = (copies[:, np.isnan(y)] - cells["value"].to_numpy()) / cells["sd"].to_numpy()
    np.testing.assert_allclose([z.mean(), z.std()], [0, 1], atol=0.03)


def test_all_labels_give_discriminant_analysis_and_a_few_name_the_groups(tmp_path):
    names = SPECIES.map({0: "setosa", 1: "versicolor", 2: "virginica"})
    fit = Mixture(IRIS, 3, label=names).fit_em(seed=1)
    np.testing.assert_allclose(fit.params["mean"], IRIS.groupby(names).mean())
    assert (fit.memberships(IRIS.assign(label=names)).idxmax(axis=1) != names).sum() == 3  # as QDA

    few = IRIS.assign(kind=names.where(np.arange(150) % 25 == 0).replace("setosa", None))
    fit = Mixture(few, 3, label="kind").fit_em(seed=1)
    found = fit.memberships().idxmax(axis=1).replace("new 1", "setosa")
    assert (found == names).mean() > 0.95
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(mz.load(tmp_path / "fit.nc").memberships(), fit.memberships())


@pytest.mark.parametrize(("d", "error"), [(1, 1e-12), (2, 1e-6), (3, 1e-5), (4, 1e-4), (6, 1e-3)])
def test_the_chance_of_a_box_equals_scipys(d, error):
    rng = np.random.default_rng(d)
    roots, ends = rng.normal(size=(d, d + 2)), np.array([-1 - rng.random(d), 1 + 2 * rng.random(d)])
    ends[0, ::2], mean, cov = -np.inf, rng.normal(0, 0.5, d), roots @ roots.T / d
    peer = stats.multivariate_normal(mean, cov, abseps=error / 5, seed=0)
    expected = peer.cdf(ends[1], lower_limit=ends[0])
    assert Box(ends).chances(mean, cov)[0] == pytest.approx(expected, abs=error)


def test_a_box_recovers_the_whole_mixture_and_the_unseen_rows():
    y = simulated(6000, 4)[0]
    inside = (y[:, 0] > -0.5) & (y[:, 1] < 4) & (np.abs(y[:, 2]) < 3.5)
    model = Mixture(y[inside], 2, box={"x0": (-0.5, None), "x1": (None, 4), "x2": (-3.5, 3.5)})
    assert_true_gradient_and_ascent(model.problem)
    fit = model.fit_em(seed=1, starts=16)
    assert fit.converged
    for name, value in TRUTH.items():
        assert (abs(fit.params[name] - value) < 3.5 * fit.std_errors[name]).all()
    count = model.unseen(fit, level=0.99)
    assert count["lower"] < (~inside).sum() < count["upper"] < 2 * count["lower"]
    assert fit.predict([[-1, 0, 0]])["density"].item() == 0
    assert model.simulate(fit.params, seed=1)["x0"].min() > -0.5
    assert model.remade().problem.sample.box.bounded.tolist() == [0, 1, 2]


def test_a_box_in_one_dimension_is_scipys_truncated_normal():
    y = simulated(3000, 5)[0][:, 0]
    y = y[(y > -0.5) & (y < 5)]
    model = mz.NormalMixture(y, 2, box=(-0.5, 5))
    fit, other = model.fit_em(seed=1), Mixture(y, 2, box={"x0": (-0.5, 5)}).fit_em(seed=1)
    weight, mean, sd = best(fit).values()
    seen = weight * np.diff(stats.norm.cdf([[-0.5], [5]], mean, sd), axis=0)[0]
    density = stats.truncnorm.pdf(y[:, None], (-0.5 - mean) / sd, (5 - mean) / sd, mean, sd)
    density = density @ seen / seen.sum()
    assert fit.log_likelihood == pytest.approx(np.log(density).sum())
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-4)
    np.testing.assert_allclose(fit.predict(y[:5])["density"], density[:5])
    count = model.unseen(fit, level=0.99)
    assert count["lower"] < 3000 - len(y) < count["upper"]
    assert mz.likelihoods.uses_fast_pass(model.build())
    assert fit.plot().axes
    with pytest.raises(ValueError, match="outside the box"):
        mz.NormalMixture(y, 2, box=(0, None))


def test_outliers_are_found_and_ordinary_rows_have_uniform_p_values():
    y = simulated(1500, 6, missing=0.2)[0]
    model = Mixture(y, 2)
    fit = model.fit_em(seed=1)
    assert stats.kstest(model.outliers(fit)["p_value"], "uniform").statistic < 0.04
    new = np.array([[0.5, 0.5, 0], [-2.5, 2.5, np.nan]])  # the second is odd only as a pair
    table = model.outliers(fit, new)
    assert table["p_value"][0] > 0.5 > 1e-6 > table["p_value"][1]
    np.testing.assert_allclose(-table["score"], special.logsumexp(naive_joint(new, best(fit)), 1))


def test_separation_tells_causes_from_copies_and_noise():
    rng = np.random.default_rng(7)
    group, noise = rng.integers(2, size=1000), rng.normal(size=(4, 1000))
    cause = 6 * group + noise[0]
    data = {"noise": noise[1], "copy": cause + noise[2], "cause": cause}
    model = Mixture(data | {"spread": noise[3] * (1 + 3 * group)}, 2)
    table = model.separation(model.fit_em(seed=1))
    assert list(table.index) == ["cause", "copy", "spread", "noise"]
    assert table.loc["cause", "alone"] == pytest.approx(0.9, abs=0.02)
    assert table.loc["copy", "beyond_others"] < 0.02 < table.loc["spread", "beyond_others_lower"]


@pytest.mark.parametrize("far", [1e3, 1e9])
def test_a_gross_outlier_takes_a_component_and_is_reported(far):
    y = simulated(300, 8)[0]
    clean = Mixture(y, 2).fit_em(seed=1)
    fit = Mixture(np.vstack([y, np.full(3, far)]), 3).fit_em(seed=1)
    np.testing.assert_allclose(fit.params["mean"][:2], clean.params["mean"], atol=1e-2)
    assert any("collapse" in finding for finding in fit.health)


def test_large_data_show_a_rare_group_and_need_no_n_by_k_array():
    rng = np.random.default_rng(9)
    member = rng.choice(12, 100_000, p=[0.999 / 11] * 11 + [0.001])
    centres = np.r_[8.0 * np.indices((3, 4)).reshape(2, -1).T[:11], [[60, 60]]]
    model = Mixture(centres[member] + rng.normal(size=(100_000, 2)), 12)
    Mixture.example().fit_em(seed=1)
    tracemalloc.start()
    fit = model.fit_em(seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 100_000 * 12
    gaps = np.abs(fit.params["mean"].to_numpy()[:, None] - centres).max(-1)
    assert gaps.min(0).max() < 0.4


def test_awkward_but_valid_data_get_sound_fits():
    y, _, member = simulated(60, 10)
    wide = np.random.default_rng(0).normal(size=(60, 100)) + 2 * member[:, None]
    for data in (wide, np.c_[y, y[:, 0]]):
        found = Mixture(data, 2, covariance="VVI").fit_em(seed=1).memberships().idxmax(axis=1)
        assert (found == member).mean() > 0.95
    whole = Mixture((100 * y).round(), 2).fit_em(seed=1).log_likelihood
    for data in ((100 * y).round().astype(int).tolist(), (100 * y).round() + 1e12):
        assert Mixture(data, 2).fit_em(seed=1).log_likelihood == pytest.approx(whole)
    binary = Mixture(np.c_[y, member], 2).fit_em(seed=1)
    assert (binary.memberships().idxmax(axis=1) == member).all()
    assert any("collapse" in finding for finding in binary.health)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (IRIS.assign(c=2.0), {}, "'c' is constant"),
        (IRIS.assign(c=np.nan), {}, "'c' has no values"),
        (IRIS.assign(c=IRIS["sw"]), {}, "'sw' and 'c' are copies"),
        (IRIS.assign(c=IRIS["sw"] - 2 * IRIS["pl"]), {}, "'sw', 'pl' and 'c' are copies"),
        (IRIS.assign(c="text"), {}, "'c', row 0: 'text' is not a number"),
        (IRIS.replace(5.1, np.inf), {}, "'sl', row 0: inf is infinite"),
        (IRIS.reindex([*range(150), 200]), {}, "Every cell is missing in row 200"),
        (np.random.default_rng(0).normal(size=(20, 30)), {}, "at least 62 rows.*diagonal"),
        (IRIS[:0], {}, "no rows"),
        (IRIS, {"covariance": "VVX"}, "one of EII"),
        (IRIS, {"zeros": ["sl:xx"]}, "zeros names 'xx'"),
        (IRIS, {"compound": True, "covariance": "VII"}, "go with covariance"),
        (IRIS, {"label": SPECIES}, "has 3 labels"),
        (IRIS, {"label": SPECIES - 1}, "label -1"),
        (IRIS, {"box": {"sl": (5, None)}}, "'sl', row 1: 4.9 is outside the box"),
        (IRIS.replace(5.1, np.nan), {"box": {"sl": (0, 9)}}, "the box bounds must be known"),
        (IRIS, {"frequency": [1, 2]}, "frequency has 2 values"),
        (IRIS, {"priors": {"mean": mz.Prior("Cauchy", alpha=0, beta=1)}}, "must be mz.Prior"),
    ],
)
def test_bad_input_gets_a_clear_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        Mixture(data, 2, **options)


@pytest.mark.slow
@pytensor.config.change_flags(mode="FAST_COMPILE")  # for inner graphs too
def test_the_distribution_equals_scipy_with_gaps_labels_and_a_box():
    y, _, member = simulated(30, 11, missing=0.3)
    label = np.where(np.arange(30) % 3, -1, member)
    box = [[-5, -np.inf, -np.inf], [np.nanmax(y), np.inf, np.inf]]
    with pm.Model() as model:
        mean = pm.Flat("mean", shape=(2, 3))
        params = TRUTH["weight"], mean, TRUTH["cov"]
        rows = mz.likelihoods.MvNormalMixture("y", *params, label=label, box=box, observed=y)
    assert mz.likelihoods.uses_fast_pass(model)
    allowed = (label[:, None] < 0) | (label[:, None] == np.arange(2))
    sd = np.sqrt(TRUTH["cov"][:, 0, 0])
    seen = np.diff(stats.norm.cdf(np.array(box)[:, :1], TRUTH["mean"][:, 0], sd), axis=0)[0]
    expected = special.logsumexp(naive_joint(y, TRUTH), axis=1, b=allowed) - np.log(
        seen @ TRUTH["weight"]
    )
    point = {model.rvs_to_values[mean]: TRUTH["mean"]}
    np.testing.assert_allclose(
        model.logp(rows, sum=False)[0].eval(point, mode=UNCOMPILED), expected
    )

    total = pm.pytensorf.rewrite_pregrad(model.logp())
    value, step = model.rvs_to_values[mean], np.random.default_rng(0).normal(0, 1e-6, (2, 3))
    both = pm.compile([value], [total, pt.grad(total, value)], mode=UNCOMPILED)
    assert both(TRUTH["mean"])[0] == pytest.approx(expected.sum())
    change = (both(TRUTH["mean"] + step)[0] - both(TRUTH["mean"] - step)[0]) / 2
    assert (both(TRUTH["mean"])[1] * step).sum() == pytest.approx(change, rel=1e-4)


def test_the_samplers_density_is_the_likelihood_times_a_proper_prior():
    """The prior in the density must be the normal that prior draws come from."""
    model = Mixture(FAITHFUL, 2, covariance="VEE")
    draws = pm.draw(model.build()["cov"], 300, random_seed=1, mode=UNCOMPILED)
    problem, given = model.problem, model.graph_data(compact=True)
    x = problem.cov.pack(draws / problem.cov.scale)
    z = (x - given["middle"]) @ given["whitener"].T
    np.testing.assert_allclose(np.cov(z.T), np.eye(z.shape[1]), atol=0.25)

    params = problem.in_order(problem.starts(1, np.random.default_rng(0)))
    user = problem.space.to_user(params)
    target = target_of(model, user)
    at = target.unconstrain(user)
    np.testing.assert_allclose(target.constrain(at)["cov"], user["cov"])
    moved = user | {"cov": 2 * user["cov"]}
    change = np.diff(target(np.vstack([at, target.unconstrain(moved)]))[0])
    prior = stats.multivariate_normal(
        given["middle"], np.linalg.inv(given["whitener"].T @ given["whitener"])
    )
    points = [params, params | {"cov": 2 * params["cov"]}]
    expected = [problem.expect(p)[0][0] + prior.logpdf(problem.cov.pack(p["cov"])) for p in points]
    assert change == pytest.approx(np.diff(expected), abs=1e-3)


def assert_converged(fit):
    table = fit.summary()
    assert table["r_hat"].max() <= 1.01
    assert table["ess"].min() > 400
    assert fit.trace["sample_stats"]["diverging"].sum() <= 4


@pytest.mark.parametrize(
    ("data", "k"),
    [(IRIS, 2), (IRIS, 3), (FAITHFUL, 2), pytest.param(FAITHFUL, 3, marks=pytest.mark.slow)],
)
def test_nuts_converges_on_iris_and_faithful(data, k):
    assert_converged(Mixture(data, k).fit_nuts(seed=1))


@pytest.mark.slow
@pytest.mark.parametrize("options", STRUCTURES, ids=str)
def test_nuts_converges_for_every_structure(options):
    assert_converged(Mixture(IRIS, 2, **options).fit_nuts(seed=1))


@pytest.mark.slow
def test_the_posterior_handles_gaps_labels_and_a_box_at_once(tmp_path):
    y, whole, member = simulated(800, 12, missing=0.2)
    inside = y[:, 0] > -0.7
    data = pd.DataFrame(y[inside], columns=list("abc"))
    data["kind"] = pd.Series(np.array(["low", "high"])[member[inside]]).where(data.index % 9 == 0)
    model = Mixture(data, 2, label="kind", box={"a": (-0.7, None)})
    fit = model.fit_nuts(seed=1)
    assert_converged(fit)
    for name, value in TRUTH.items():
        draws = fit.draws[name][:, ::-1]  # "high" sorts first
        assert (abs(draws.mean(0) - value) < 4 * draws.std(0)).all()
    cells, truth = model.impute(fit), whole[inside][np.isnan(y[inside])]
    assert np.mean((cells["lower"] < truth) & (truth < cells["upper"])) > 0.9
    count = model.unseen(fit, level=0.99)
    assert count["lower"] < (~inside).sum() < count["upper"]
    page = mz.report(model.fit_em(seed=1), fit, tmp_path / "page.html").read_text()
    assert "Missing cells" in page


@pytest.mark.slow
def test_the_posterior_of_a_box_in_one_dimension_covers_the_truth():
    y = simulated(1500, 13)[0][:, 0]
    model = mz.NormalMixture(y[y > -0.7], 2, box=(-0.7, None))
    fit = model.fit_nuts(seed=1)
    assert_converged(fit)
    assert (abs(fit.draws["mean"].mean(0) - [0, 4]) < 3 * fit.draws["mean"].std(0)).all()
    count = model.unseen(fit, level=0.99)
    assert count["lower"] < (y <= -0.7).sum() < count["upper"]
    point = take(fit.draws, 0)
    drawn = mz.likelihoods.NormalMixture.dist(*point.values(), box=(-0.7, np.inf), size=500)
    assert pm.draw(drawn, random_seed=1, mode=UNCOMPILED).min() > -0.7


@pytest.mark.slow
def test_the_command_writes_a_report(tmp_path):
    IRIS.assign(note="x").to_csv(tmp_path / "iris.csv", index=False)
    options = ["--k", "2", "--features", "sl", "pl", "pw", "--zeros", "sl:pw", "--draws", "100"]
    page = tmp_path / "iris.html"
    assert main(["report", "mv-normal", str(tmp_path / "iris.csv"), *options, "-o", str(page)]) == 0
    assert "What separates the groups" in page.read_text()
