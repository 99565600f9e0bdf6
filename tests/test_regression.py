"""RegressionMixture against published values, brute force and simulated truth."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.compile import Mode
from scipy import stats
from scipy.special import expit, log_softmax, logsumexp, softmax

import mixzoo as mz
from mixzoo.arrays import take
from mixzoo.families.regression import FAMILIES
from mixzoo.inference import em

UNCOMPILED = Mode(linker="py", optimizer=None)
TRIAL = {"family": "binomial", "trials": "Total", "shared": "Treatment", "cluster": "Center"}
PUBLISHED = [
    ("betablocker", "Deaths ~ 1", 2, TRIAL, -181.3308),
    ("betablocker", "Deaths ~ 1", 3, TRIAL, -159.3605),
    ("betablocker", "Deaths ~ 1", 4, TRIAL, -155.7539),
    ("fabricfault", "Faults ~ 1", 2, {"family": "poisson", "shared": "log(Length)"}, -86.3311),
    ("toxoplasmosis", "y ~ 1", 3, {"family": "binomial", "trials": "n"}, -73.433),
    ("tonedata", "tuned ~ stretchratio", 2, {"family": "normal"}, 145.417),
]
published = pytest.mark.parametrize(("name", "formula", "k", "options", "value"), PUBLISHED)


def simulate(family, n=120, seed=0):
    """Two lines, with a column for every role."""
    rng = np.random.default_rng(seed)
    site = rng.integers(n // 4, size=n)
    data = pd.DataFrame({"site": site, "x": rng.normal(5, 1, n), "z": rng.normal(size=n)})
    data["g"], data["arm"] = rng.normal(size=n // 4)[site], rng.choice(["a", "b", "c"], n)
    data["m"], data["off"] = rng.integers(5, 30, n), rng.normal(0, 0.2, n)
    data["times"] = rng.integers(0, 4, n)
    eta = np.where(site % 3, 0.5 * data.x - 1, 1.5 - 0.4 * data.x) + 0.3 * data.z + data.off
    drawn = rng.binomial(data.m, expit(eta)), rng.poisson(np.exp(eta)), rng.normal(eta, 0.4)
    return data.assign(y=drawn[FAMILIES.index(family)])


def full_model(family, data, k, clustered, gated, repeated):
    roles = {"cluster": "site" if clustered else None, "gating": "g" if gated else None}
    roles |= {"frequency": "times" if repeated else None, "offset": "off", "shared": "z"}
    trials = "m" if family == "binomial" else None
    return mz.RegressionMixture("y ~ x", data, k, family=family, trials=trials, **roles)


def by_definition(family, data, p, clustered, repeated):
    """The log of weight times density, (units, k), and each unit's frequency, from SciPy."""
    eta = np.c_[np.ones(len(data)), data.x] @ p["coef"].T
    eta += (p["shared_coef"] * data.z + data.off).to_numpy()[:, None]
    y, times = data[["y"]].to_numpy(), data.times.to_numpy() if repeated else np.ones(len(data))
    if family == "normal":
        density = stats.norm.logpdf(y, eta, p["sd"])
    elif family == "poisson":
        density = stats.poisson.logpmf(y, np.exp(eta))
    else:
        density = stats.binom.logpmf(y, data[["m"]].to_numpy(), expit(eta))
    g = data.g.to_numpy()
    if clustered:
        density = pd.DataFrame(density * times[:, None]).groupby(data.site).sum().to_numpy()
        g, times = data.groupby("site").g.first().to_numpy(), np.ones(len(density))
    gate = np.outer(g - np.average(g, weights=times), p.get("gating_coef", np.zeros(1)).ravel())
    return density + log_softmax(np.log(p["weight"]) + gate, axis=1), times


cases = given(
    family=st.sampled_from(FAMILIES),
    k=st.integers(1, 4),
    n=st.sampled_from([40, 513, 1100]),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    seed=st.integers(0, 1000),
)


@cases
def test_the_pass_equals_the_definition(family, k, n, flags, seed):
    data, rng = simulate(family, n, seed), np.random.default_rng(seed)
    model = full_model(family, data, k, *flags)
    problem = model.problem
    start = take(problem.starts(1, rng), [0])
    user = problem.space.to_user(start)
    joint, times = by_definition(family, data, take(user, 0), flags[0], flags[2])
    value = problem.expect(start)[0][0] + problem.log_jacobian
    assert value == pytest.approx(times @ logsumexp(joint, axis=1), rel=1e-9)
    unit = np.unique(data.site, return_inverse=True)[1] if flags[0] else slice(None)
    np.testing.assert_allclose(model.memberships(user, None), softmax(joint, 1)[unit], atol=1e-8)


@cases
def test_the_score_is_the_gradient_and_em_climbs(family, k, n, flags, seed):
    problem = full_model(family, simulate(family, n, seed), k, *flags).problem
    rng = np.random.default_rng(seed)
    x = problem.space.pack(problem.starts(4, rng))
    step = rng.normal(size=x.shape) * 1e-6
    change = (problem.objective(x + step)[0] - problem.objective(x - step)[0]) / 2
    np.testing.assert_allclose((problem.objective(x)[1] * step).sum(1), change, 1e-4, 1e-9)
    values = []
    for _ in range(10):
        params = problem.space.unpack(x)
        value, sums = problem.expect(params)
        x = problem.space.pack(problem.maximise(params, sums))
        values.append(value)
    assert np.diff(values, axis=0).min() > -1e-7


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("binomial", (1, 1, 1)),
        ("poisson", (0, 0, 1)),
        ("poisson", (1, 0, 0)),
        ("normal", (0, 1, 0)),
    ],
)
def test_pymc_has_the_density_of_each_unit_and_the_pass_has_their_sum(family, flags):
    data = simulate(family)
    model = full_model(family, data, 2, *flags)
    best = take(model.fit_em(seed=1, starts=8).points(1), 0)
    joint, times = by_definition(family, data, best, flags[0], flags[2])
    fixed = pm.do(model.build(), best)
    (each,) = fixed.logp(sum=False)
    np.testing.assert_allclose(
        each.eval(mode=UNCOMPILED), times * logsumexp(joint, axis=1), 1e-8, 1e-12
    )
    total = pm.pytensorf.rewrite_pregrad(fixed.logp())
    assert total.eval(mode=UNCOMPILED) == pytest.approx(times @ logsumexp(joint, axis=1))
    assert mz.likelihoods.uses_fast_pass(model.build())


@pytest.mark.slow
def test_prior_draws_have_the_stated_prior_and_the_density_is_theirs():
    data = simulate("poisson")
    built = full_model("poisson", data, 3, False, True, False).build()
    names = ["coef", "shared_coef", "gating_coef"]
    coef, shared, gates = pm.draw([built[n] for n in names], 1500, random_seed=1, mode=UNCOMPILED)
    eta = coef @ np.c_[np.ones(len(data)), data.x].T + shared[..., None] * data.z.to_numpy()
    assert (np.diff(eta.mean(-1), axis=1) >= 0).all()
    assert eta.mean(-1).std() == pytest.approx(2.5, rel=0.06)
    assert eta.var(-1).mean() == pytest.approx(2 * 2.5**2, rel=0.08)  # two terms that vary
    np.testing.assert_allclose(gates.sum(1), 0, atol=1e-9)
    sigma = 2.5 / data.g.std(ddof=0)
    theirs = pm.logp(pm.ZeroSumNormal.dist(sigma, shape=3), gates[0, :, 0]).eval(mode=UNCOMPILED)
    assert pm.logp(built["gating_coef"], gates[0]).eval(mode=UNCOMPILED) == pytest.approx(theirs)


@published
def test_em_reaches_the_published_maximum(real_data, name, formula, k, options, value):
    model = mz.RegressionMixture(formula, real_data(name), k, **options)
    for seed in range(10):
        assert model.fit_em(seed=seed).log_likelihood == pytest.approx(value, abs=6e-4)


@pytest.mark.slow
@published
def test_any_seed_reaches_it_and_nuts_converges(real_data, name, formula, k, options, value):
    model = mz.RegressionMixture(formula, real_data(name), k, **options)
    for seed in range(200):
        solution = em.solve(model.problem, np.random.default_rng(seed))
        assert solution.log_likelihood[0] == pytest.approx(value, abs=6e-4)
    for seed in range(3):
        table = model.fit_nuts(seed=seed).summary()
        assert table["r_hat"].max() <= 1.01
        assert table["ess"].min() >= 400


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_one_component_is_rs_glm(tmp_path):
    data = simulate("poisson")
    data.to_csv(tmp_path / "data.csv")
    script = (
        "f <- glm(y ~ x + arm + x:z + offset(off), poisson, read.csv('data.csv'), epsilon=1e-12);"
        "options(digits=12); cat(logLik(f), coef(f), sqrt(diag(vcov(f))))"
    )
    output = subprocess.run(
        ["Rscript", "-e", script], capture_output=True, cwd=tmp_path, check=True
    )
    fit = mz.RegressionMixture(
        "y ~ x + arm + x:z", data, 1, family="poisson", offset="off"
    ).fit_em()
    ours = [fit.log_likelihood, *fit.params["coef"][0], *fit.std_errors["coef"][0]]
    np.testing.assert_allclose(ours, np.array(output.stdout.split(), float), rtol=1e-4)


def test_covariates_far_from_zero_change_only_the_coefficients():
    data = simulate("normal", 300)
    fits = [
        mz.RegressionMixture("y ~ x + I(x**2)", d, 2, family="normal", shared="z").fit_em(seed=1)
        for d in (data, data.assign(x=data.x + 2000, z=data.z * 1e-6 + 1))
    ]
    assert fits[1].log_likelihood == pytest.approx(fits[0].log_likelihood, abs=1e-5)
    errors = [fit.std_errors["coef"].sel(term="I(x ** 2)") for fit in fits]
    np.testing.assert_allclose(*errors, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_search_in_a_subsample_finds_a_small_component(family):
    rng, n = np.random.default_rng(1), 40_000
    x, rare = rng.normal(size=n), rng.random(n) < 0.02
    eta = np.where(rare, 3 - x, 0.5 + 0.5 * x)
    y = rng.binomial(20, expit(eta)), rng.poisson(np.exp(eta)), rng.normal(eta, 0.5)
    data = {"x": x, "y": y[FAMILIES.index(family)], "m": np.full(n, 20)}
    trials = "m" if family == "binomial" else None
    fit = mz.RegressionMixture("y ~ x", data, 2, family=family, trials=trials).fit_em(seed=1)
    table = fit.summary().iloc[:6]
    assert (abs(table["estimate"] - [0.98, 0.02, 0.5, 0.5, 3, -1]) < 4 * table["std_error"]).all()
    assert not fit.health


def test_a_collapse_in_a_larger_subsample_does_not_replace_a_higher_maximum(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    y = rng.normal(np.where(rng.random(6000) < 0.5, x, -x))
    problem = mz.RegressionMixture("y ~ x", {"x": x, "y": y}, 3, family="normal").problem
    free = em.solve(problem, np.random.default_rng(1))
    search = em._search

    def with_a_collapse(coarse, *arguments):
        found = search(coarse, *arguments)
        return found + replace(found[:1], value=found.value[:1] + 1, handicap=np.array([np.inf]))

    monkeypatch.setattr(em, "_search", with_a_collapse)
    monkeypatch.setattr(type(problem), "restrained", lambda self, _: replace(self, floor=0.9))
    assert em.solve(problem, np.random.default_rng(1)).optima.value[0] >= free.optima.value[0] - 3


def test_identical_rows_are_collapsed():
    patterns = simulate("binomial", 60)
    rows = patterns.iloc[np.repeat(np.arange(60), 500)]
    long, short = (
        mz.RegressionMixture("y ~ x", d, 2, family="binomial", trials="m", frequency=f)
        for d, f in ((rows, None), (patterns.assign(times=500), "times"))
    )
    assert long.problem.rows == 60
    assert long.fit_em(seed=1).log_likelihood == pytest.approx(short.fit_em(seed=1).log_likelihood)


def test_cluster_effects_are_the_posterior_means_of_the_mass_points():
    model = mz.RegressionMixture("Deaths ~ 1", mz.datasets.betablocker(), 3, **TRIAL)
    fit = model.fit_em(seed=1)
    points = model.random_effects(fit).loc["Intercept"]
    assert points["weight"] @ points["effect"] == pytest.approx(0, abs=1e-9)
    chances = fit.memberships().groupby(model.data["Center"]).first()
    effects = model.cluster_effects(fit).loc["Intercept"]
    np.testing.assert_allclose(effects["effect"], chances @ points["effect"], atol=1e-9)


def test_sampling_weights_act_as_frequencies_in_the_estimate():
    data = simulate("poisson", 400)
    fits = [
        mz.RegressionMixture("y ~ x", data, 2, family="poisson", **{role: "times"}).fit_em(seed=1)
        for role in ("frequency", "sampling_weight")
    ]
    np.testing.assert_allclose(fits[0].params["coef"], fits[1].params["coef"], rtol=1e-4)
    with pytest.raises(ValueError, match="for fit_em only"):
        fits[1].model.fit_nuts()


def test_robust_errors_are_the_textbook_sandwich():
    data = simulate("normal", 400)
    data["w"] = 1 + data.times
    options = {"family": "normal", "sampling_weight": "w", "psu": "site"}
    fit = mz.RegressionMixture("y ~ x + z", data, 1, **options).fit_em(seed=1)
    x, w = np.c_[np.ones(400), data.x, data.z], data.w.to_numpy()
    bread = np.linalg.inv(x.T * w @ x)
    residual = data.y.to_numpy() - x @ bread @ (x.T * w) @ data.y
    totals = pd.DataFrame(x * (w * residual)[:, None]).groupby(data.site).sum().to_numpy()
    covariance = bread @ totals.T @ totals @ bread * len(totals) / (len(totals) - 1)
    np.testing.assert_allclose(fit.std_errors["coef"][0], np.diag(covariance) ** 0.5, rtol=1e-4)


def test_copies_within_a_psu_add_no_precision():
    data = simulate("poisson", 200).assign(person=range(200))
    once, copied = (
        mz.RegressionMixture("y ~ x", d, 2, family="poisson", psu="person").fit_em(seed=1)
        for d in (data, pd.concat([data] * 5))
    )
    np.testing.assert_allclose(once.summary(), copied.summary(), rtol=1e-3, atol=1e-4)


def separated():
    data = simulate("binomial", 200)
    data.loc[data.arm == "c", "y"] = 0
    options = {"family": "binomial", "trials": "m", "shared": "arm"}
    return mz.RegressionMixture("y ~ x", data, 2, **options)


def test_separation_is_a_finding_that_names_the_term():
    fit = separated().fit_em(seed=1)
    assert any(finding.startswith("Separation in arm[T.c]:") for finding in fit.health)
    assert list(fit.summary().query("std_error.isna()").index) == ["shared_coef[arm[T.c]]"]


@pytest.mark.slow
def test_separation_leaves_a_finite_posterior():
    table = separated().fit_nuts(seed=1).summary()
    assert table["r_hat"].max() <= 1.01
    assert -30 < table.loc["shared_coef[arm[T.c]]", "lower"] < -5


@pytest.mark.parametrize(
    ("trials", "k", "identified"), [(1, 2, 0), (2, 2, 0), (3, 2, 1), (4, 3, 0)]
)
def test_binomial_mixtures_need_2k_minus_1_trials(trials, k, identified):
    rng = np.random.default_rng(0)
    data = {"y": rng.binomial(trials, rng.choice([0.1, 0.8], 2000)), "m": np.full(2000, trials)}
    fit = mz.RegressionMixture("y ~ 1", data, k, family="binomial", trials="m").fit_em(seed=1)
    assert any("not identified" in finding for finding in fit.health) != identified


def test_many_rows_on_an_exact_line_are_a_group():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y = np.where(np.arange(200) < 80, 0, rng.normal(3 + x)).round(2)
    fit = mz.RegressionMixture("y ~ x", {"x": x, "y": y}, 2, family="normal").fit_em(seed=1)
    np.testing.assert_allclose(fit.params["coef"], [[0, 0], [3, 1]], atol=0.3)
    assert float(fit.params["sd"][0]) == pytest.approx(0.01 / 4, rel=1e-3)
    assert any("No standard error for sd[0]" in finding for finding in fit.health)


def test_an_outlier_gets_no_spike():
    data = simulate("normal", 200)
    data.loc[0, "y"] = 1e6
    fit = mz.RegressionMixture("y ~ x", data, 3, family="normal").fit_em(seed=1)
    assert any("collapse" in finding for finding in fit.health)
    assert fit.params["sd"].min() > 0.2


def test_predictive_draws_keep_a_cluster_in_one_component():
    model = mz.RegressionMixture("Deaths ~ 1", mz.datasets.betablocker(), 2, **TRIAL)
    truth = {"weight": [0.5, 0.5], "coef": [[-30.0], [30.0]], "shared_coef": [0.0]}
    fixed = pm.do(model.build(), {name: np.array(value) for name, value in truth.items()})
    drawn = pm.draw(fixed["y"], random_seed=1, mode=UNCOMPILED)
    for deaths in (drawn, model.simulate(truth, seed=1)["Deaths"]):
        rates = (deaths / model.data["Total"]).groupby(model.data["Center"]).mean()
        assert set(rates) == {0, 1}


def test_predict_keeps_the_fitted_coding_for_any_rows():
    data = simulate("normal", 300).astype({"arm": pd.CategoricalDtype(["c", "unused", "a", "b"])})
    terms = {"shared": "bs(z, df=4) + arm * scale(g) + C(times)", "gating": "arm"}
    fit = mz.RegressionMixture("y ~ center(x)", data, 2, family="normal", **terms).fit_em(seed=1)
    assert "arm[T.a]" in fit.params["shared_term"]
    everything, new = fit.predict(data), data.drop(columns="y").astype({"arm": str})
    for rows in ([7], [3, 1], []):
        pd.testing.assert_frame_equal(fit.predict(new.iloc[rows]), everything.iloc[rows])
    for column, value in (("arm", "d"), ("times", 9), ("x", np.nan)):
        with pytest.raises(ValueError, match=f"Column '{column}', row 0"):
            fit.predict(new.assign(**{column: value}))


def test_a_saved_fit_keeps_the_order_of_levels(tmp_path):
    data = simulate("poisson").astype({"arm": pd.CategoricalDtype(["c", "a", "b"])})
    data["times"] = pd.Categorical(data.times)
    fit = mz.RegressionMixture("y ~ arm + times", data, 1, family="poisson").fit_em(seed=1)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(mz.load(tmp_path / "fit.nc").predict(data), fit.predict(data))


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ x", {"y": -1}, {}, "'y', row 3: -1.0 is negative"),
        ("y ~ x", {"y": 0.5}, {}, "'y', row 3: 0.5 is not a whole"),
        ("y ~ x", {"y": 99}, {"family": "binomial", "trials": "m"}, "'y', row 3: .* above .* 'm'"),
        ("y ~ x", {}, {"family": "binomial"}, "'y', row .* not 0 or 1"),
        ("y ~ x", {"x": np.nan}, {}, "'x', row 3: the value is missing"),
        ("y ~ x", {"x": "1,5"}, {}, "'x', row 3: '1,5' is not a number"),
        ("y ~ arm", {"arm": None}, {}, "'arm', row 3: the value is missing"),
        ("y ~ 1", {"site": None}, {"cluster": "site"}, "'site', row 3"),
        ("y ~ log(x)", {"x": 0}, {}, r"'log\(x\)', row 3: -inf is not a finite"),
        ("y ~ x + z + I(x - 2*z)", {}, {}, r"'I\(x - 2 \* z\)' is collinear with 'x' and 'z'"),
        ("y ~ x", {}, {"shared": "x"}, "'x' is both in the formula and in shared"),
        ("y ~ 1", {}, {"gating": "x + I(2*x)"}, "collinear with 'x'"),
        ("y ~ 1", {}, {"gating": "x", "cluster": "site"}, "'x', row .* in its cluster"),
        ("y ~ x + centre", {}, {}, "'centre' is Leeds in every row"),
        ("y ~ dose", {}, {}, "no column named 'dose'"),
        ("~ x", {}, {}, "must have the form"),
        ("y ~ x +", {}, {}, "cannot be read"),
        ("y ~ x", {}, {"trials": "m"}, "only for family='binomial'"),
        ("y ~ x", {}, {"family": "gamma"}, "family must be"),
        ("y ~ x", {}, {"priors": {"coef": mz.Prior("Normal", mu=[0, 0, 0])}}, "each of Intercept"),
    ],
)
def test_bad_input_is_named(formula, change, options, message):
    data = simulate("poisson").assign(centre="Leeds").astype(dict.fromkeys(change, object))
    for column, value in change.items():
        data.loc[3, column] = value
    with pytest.raises(ValueError, match=message):
        mz.RegressionMixture(formula, data, 2, **{"family": "poisson"} | options)


@pytest.mark.parametrize(
    "term",
    [
        "print(x)",
        "I(x.__class__)",
        "np.load(x)",
        "I(np.random.rand(120))",
        "I([v for v in x])",
        "{(lambda: x)()}",
        "I(x[0])",
        "scale(x, _state=z)",
        "bs(x, df=4, extrapolation='a\"b')",
    ],
)
def test_a_formula_holds_only_listed_functions(term):
    data = simulate("poisson")
    for settings in ({"formula": f"y ~ {term}"}, {"shared": term}, {"offset": f"1 + {term}"}):
        with pytest.raises(ValueError, match=r"cannot (hold|be read)"):
            mz.RegressionMixture(
                data=data, k=2, family="poisson", **{"formula": "y ~ 1"} | settings
            )


def test_formulas_take_contrasts_and_awkward_names():
    data = simulate("normal").rename(columns={"x": "dose (mg)", "y": "the y"})
    formula = "`the y` ~ log(`dose (mg)`) + C(arm, Sum) + C(times, contr.treatment(2)) + sqrt(m)"
    assert len(mz.RegressionMixture(formula, data, 1, family="normal").coords["term"]) == 8


@pytest.mark.slow
def test_the_command_writes_a_report(tmp_path, capsys):
    from mixzoo.cli import main

    mz.datasets.simulated_experts().to_csv(tmp_path / "doses.csv", sep=";", index=False)
    options = ["--formula", "response ~ dose", "--k", "2", "--family", "normal"]
    options += ["--shared", "batch", "--gating", "dose", "-o", str(tmp_path / "out.html")]
    assert main(["report", "regression", str(tmp_path / "doses.csv"), *options]) == 0
    assert "All groups share batch[T.B]" in capsys.readouterr().out
    assert "gating_coef[1, dose]" in (tmp_path / "out.html").read_text()
