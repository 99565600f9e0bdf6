"""The evidence against published values, exact integrals, enumeration and draws from the prior."""

import allocations
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile import Mode
from scipy import signal, special, stats

import mixzoo as mz
from mixzoo.arrays import take, unflatten
from mixzoo.catalogue import CATALOGUE
from mixzoo.inference import bridge
from mixzoo.inference.atlas import Normals
from mixzoo.inference.warp import Run
from mixzoo.likelihoods.mass import log_prior_mass
from mixzoo.results.sampling import target_of
from mixzoo.selection.bayes_factors import _integral, _Powered
from mixzoo.selection.evidence import integral_of
from mixzoo.selection.training import weak_integral

slow = pytest.mark.slow

GALAXIES = mz.datasets.galaxies()["velocity"].to_numpy()
NARROW, WIDE = mz.priors.Conjugate(20, 10, 2, 2), mz.priors.Conjugate(20, 10, 3, 20)
TABLES = {  # with the values of mz.exact, which tests/test_exact.py checks
    "coin": ([4], [1], [51, 18, 73, 25, 75], 7.788716338838678e-23),
    "Swiss francs": ([1, 1], [3, 3], (2 + 2 * np.eye(4, dtype=int)).ravel(), 5.679049589458043e-13),
    "schizophrenia": ([1, 1], [2, 2], [43, 16, 3, 6, 11, 10, 9, 18, 16], 6.579998165975564e-14),
}
ROUNDED = np.array([12.0, 13, 13, 19, 20, 20, 24])
DRAWS = 400_000


def assert_near(found, truth, error=0.0):
    print(found, "against", round(truth, 3), "±", round(error, 3))
    assert found.log_evidence == pytest.approx(truth, abs=3 * np.hypot(found.std_error, error))
    assert not found.health


def prior_mean(log_likelihood):
    """The log of the mean likelihood over draws from the prior, and its standard error."""
    ratio = np.exp(log_likelihood - log_likelihood.max())
    error = ratio.std() / ratio.mean() / len(ratio) ** 0.5
    assert error < 0.04
    return np.log(ratio.mean()) + log_likelihood.max(), error


@pytest.mark.parametrize(
    ("k", "equal", "prior", "published"),
    [
        (2, False, NARROW, -235.427),
        (3, False, WIDE, -226.791),
        pytest.param(2, True, WIDE, -239.764, marks=slow),
        pytest.param(3, True, WIDE, -226.803, marks=slow),
    ],
)
def test_the_galaxies_have_their_published_evidence(k, equal, prior, published):
    found = mz.evidence(mz.NormalMixture(GALAXIES, k, equal_variance=equal, priors=prior), seed=1)
    print(found)
    assert found.log_evidence == pytest.approx(published, abs=0.05)
    assert found.std_error <= 0.02


@pytest.mark.parametrize("name", TABLES)
def test_tables_have_their_exact_evidence(name):
    *table, exact = TABLES[name]
    assert_near(mz.evidence(mz.IndependenceMixture(*table), seed=1), np.log(exact))


@slow
@pytest.mark.parametrize("name", TABLES)
def test_the_errors_are_calibrated(name):
    *table, exact = TABLES[name]
    model = mz.IndependenceMixture(*table)  # no bound cuts its prior, so this is all of `evidence`
    found = [integral_of(model, 0.02, np.random.default_rng(seed)) for seed in range(50)]
    z = np.array([(each.value - np.log(exact)) / each.std_error for each in found])
    error = np.median([each.std_error for each in found])
    methods = pd.Series([each.method for each in found]).value_counts().to_dict()
    print(
        name,
        methods,
        f"error {error:.4f}, z: mean {z.mean():.2f}, sd {z.std(ddof=1):.2f},",
        end=" ",
    )
    print(f"within two {(abs(z) < 2).sum()}, largest {abs(z).max():.2f}")
    assert abs(z.mean()) < 0.5
    assert 0.7 < z.std(ddof=1) < 1.3


@slow
def test_many_components_agree_with_a_gibbs_sampler():
    """The chance that components are empty gives the ratio of evidences, with no integral."""
    found = {
        k: mz.evidence(mz.NormalMixture(GALAXIES, k, priors=NARROW), seed=1)
        for k in (3, 4, 6, 8, 10)
    }
    for smaller, k in zip(found, list(found)[1:], strict=False):
        tally = allocations.occupied(GALAXIES, k, 20.0, 10.0, 2.0, 2.0, 600_000, 1)
        ratio = allocations.log_ratio(tally.sum(0), len(GALAXIES), smaller)
        error = stats.sem(allocations.log_ratio(tally, len(GALAXIES), smaller))
        print(f"k = {k} less k = {smaller}: {ratio:.3f} ± {error:.3f}; {found[smaller]}")
        base = found[smaller]
        assert_near(found[k], base.log_evidence + ratio, np.hypot(error, base.std_error))


@pytest.mark.parametrize("k", [1, 2, pytest.param(4, marks=slow)])
def test_a_small_sample_has_the_sum_over_its_allocations(k):
    """The floor is 2, and cuts off nine tenths of each variance's prior."""
    y, variance = 4 * ROUNDED - 50, stats.invgamma(2, scale=2)

    class Sd:
        sf = staticmethod(lambda sd: variance.sf(sd**2))

    found = mz.evidence(mz.NormalMixture(y, k, priors=NARROW), seed=1)
    assert found.log_prior_mass == pytest.approx(k * variance.logsf(4), abs=0.1)
    # This posterior has a seldom-visited corner, which gives the error a long lower tail.
    assert_near(found, allocations.enumerated(y, k, 20, 10, Sd, floor=2), error=0.008)


@slow
@pytest.mark.parametrize("equal", [False, True])
def test_other_priors_are_scaled_up_above_the_floor(equal):
    priors = {
        "weight": mz.Prior("Dirichlet", a=3),
        "mean": mz.Prior("Normal", mu=15, sigma=8),
        "sd": mz.Prior("HalfNormal", sigma=1.5),
    }
    model = mz.NormalMixture(ROUNDED, 3, equal_variance=equal, priors=priors)
    truth = allocations.enumerated(ROUNDED, 3, 15, 8, stats.halfnorm(0, 1.5), 0.5, equal, 3)
    assert_near(mz.evidence(model, seed=1), truth)


@slow
def test_an_assay_has_the_mean_likelihood_of_its_prior():
    count, group, rng = np.array([1, 4, 4, 9, 16, 36]), np.arange(6) // 3, np.random.default_rng(0)
    y, cells = np.sqrt(count), np.arange(60)[:, None]
    rate = rng.exponential(5, (DRAWS, 2))
    baseline = rng.normal(np.quantile(y, 0.1), y.std(), DRAWS)
    slope = rng.lognormal(np.log(y.std() / 2), 1, DRAWS)
    sd = stats.truncnorm(0.5 / y.std(), np.inf, 0, y.std()).rvs(DRAWS, rng)
    total = -np.log(2 * y).sum()
    for value, own in zip(y, group, strict=True):
        poisson = special.xlogy(cells, rate[:, own]) - rate[:, own] - special.gammaln(cells + 1)
        normal = -(((value - baseline - slope * cells) / sd) ** 2) / 2
        total += special.logsumexp(poisson + normal, axis=0) - np.log(sd * np.sqrt(2 * np.pi))
    wells = pd.DataFrame({"count": count, "group": group})
    model = mz.TCellAssay(wells, count="count", treatment="group")
    assert_near(mz.evidence(model, seed=1), *prior_mean(total))


def orthonormal(*terms):
    q, r = np.linalg.qr(np.transpose(terms))
    return (q * np.sign(np.diag(r))).T * len(q) ** 0.5


@slow
def test_experts_have_the_mean_likelihood_of_their_prior():
    y, x, rng = np.array([0.0, 2, 6, 2, 8]), np.array([1.0, 2, 3, 5, 6]), np.random.default_rng(0)
    batch, draws = np.array([0.0, 1, 0, 0, 1]), 5 * DRAWS
    terms = orthonormal(np.ones(5), x, batch)
    scale = (y - terms.T @ terms @ y / 5).std()
    coef, shared = (rng.normal(0, 2.5 * y.std(), (draws, *shape)) for shape in ((2, 2), (1, 1)))
    mean = y.mean() + coef @ terms[:2] + shared @ terms[2:]
    sd = stats.lognorm(1.5, scale=scale / 2)
    sd = sd.isf(sd.sf(min(0.5, scale / 2)) * rng.random((draws, 2, 1)))
    odds = (
        np.log(rng.dirichlet([1, 1], draws))[..., None]
        + rng.normal(0, 2.5, (draws, 2, 1)) * terms[1]
    )
    joint = special.log_softmax(odds, axis=1) + stats.norm.logpdf(y, mean, sd)
    table = pd.DataFrame({"y": y, "x": x, "batch": batch})
    model = mz.RegressionMixture("y ~ x", table, 2, family="normal", shared="batch", gating="x")
    assert_near(mz.evidence(model, seed=1), *prior_mean(special.logsumexp(joint, axis=1).sum(1)))


def test_a_single_cut_value_has_its_priors_mass():
    table = mz.BoyPreference.example()
    cut = table.remade(priors={"share": mz.Prior("Normal", mu=0, sigma=1)})
    rng = np.random.default_rng(0)
    assert log_prior_mass(table.build(), rng) == (0, 0)
    mass, error = log_prior_mass(cut.build(), rng)
    assert mass == pytest.approx(np.log(stats.norm.cdf(1) - 0.5), abs=4 * error)


@slow
def test_groups_of_families_have_the_mean_likelihood_of_their_prior():
    table = pd.DataFrame(
        {"age": [25, 25, 35, 35], "son": [0, 1, 0, 1], "more": [5, 3, 2, 1], "n": 6}
    )
    rng = np.random.default_rng(0)
    eta = np.log(11.5 / 13.5) + rng.normal(0, 2.5, (DRAWS, 2)) @ orthonormal(
        np.ones(4), table["age"]
    )
    share, effect = rng.random((DRAWS, 1)), rng.normal(0, 2.5, (DRAWS, 1)) * table["son"].to_numpy()
    chance = share * special.expit(eta + effect) + (1 - share) * special.expit(eta)
    truth = prior_mean(stats.binom.logpmf(table["more"].to_numpy(), 6, chance).sum(1))
    model = mz.BoyPreference(table, outcome="more", has_son="son", controls="age", trials="n")
    assert_near(mz.evidence(model, seed=1), *truth)


@slow
def test_school_flows_have_the_mean_likelihood_of_their_prior():
    passed, rng = np.array([[6, 5, 7, 6], [4, 7, 2, 3]]), np.random.default_rng(0)
    enter, stay = rng.beta(2, 18, DRAWS), rng.beta(3, 3, DRAWS)
    variance = np.array([0.04, 0.01]) / rng.chisquare(3, (DRAWS, 2))
    inflation, kappa = (
        1 + rng.lognormal(np.log(25), 1, DRAWS),
        rng.lognormal(np.log(1e4), 2, (DRAWS, 1)),
    )
    walks, chance, total = rng.normal(0, 3, (DRAWS, 2)), enter / (enter + 1 - stay), 0
    for counts in passed.T:
        share = special.expit(walks.cumsum(1).clip(-30, 30))
        total += stats.betabinom.logpmf(counts, 8, kappa * (1 - share), kappa * share).sum(1)
        spell = rng.random(DRAWS) < chance
        walks = walks + rng.normal(0, np.sqrt(variance * np.c_[np.ones(DRAWS), inflation**spell]))
        chance = np.where(spell, stay, enter)
    grade, year = np.indices(passed.shape).reshape(2, -1)
    table = pd.DataFrame({"grade": grade, "year": year, "up": passed.ravel()}).eval("down = 8 - up")
    model = mz.SchoolFlows(table, counts=["up", "down"], series="grade", time="year")
    assert_near(mz.evidence(model, seed=1), *prior_mean(total))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CATALOGUE]
)
def test_every_graph_has_the_likelihood_of_the_data_as_given(name):
    """A constant that is missing from the graph would leave the posterior right, and no more."""
    model = CATALOGUE[name].load().example()
    if not hasattr(model, "problem"):
        pytest.skip("the model has no row-wise likelihood to compare with")
    problem, built = model.problem, model.graph(model.graph_data(compact=True))
    point = problem.in_order(problem.starts(1, np.random.default_rng(0)))
    target = target_of(model, problem.space.to_user(point))
    x = target.unconstrain(problem.space.to_user(point))
    terms = [*built.free_RVs, *(p for p in built.potentials if p.name != "normalising_constant")]
    options = {"inputs": built.value_vars, "point_fn": False, "mode": Mode("py", None)}
    prior = built.compile_fn(built.logp(terms), **options)
    likelihood = target(x)[0][0] - prior(*take(unflatten(x, target.shapes), 0).values())
    expected = problem.expect(point)[0][0] + problem.log_jacobian
    assert likelihood + model.log_jacobian == pytest.approx(expected, rel=1e-9)


@given(st.floats(-1e6, 1e6), st.floats(0, 2), st.floats(0.6, 1.6), st.floats(0, 0.9))
def test_a_bridge_finds_the_constant_of_a_normal_from_a_slow_chain(constant, shift, sd, memory):
    rng = np.random.default_rng(0)
    noise = rng.normal(0, (1 - memory**2) ** 0.5, (4, 1100))
    draws = shift + sd * signal.lfilter([1], [1, -memory], noise)[:, 100:]

    def ratio(x):
        return constant + stats.norm.logpdf(x, shift, sd) - stats.norm.logpdf(x)

    found = bridge.solve(ratio(rng.standard_normal(4000)), ratio(draws))
    assert found.value == pytest.approx(constant, abs=4 * found.std_error + 1e-6)
    assert found.std_error < 0.08


def test_annealing_bridges_what_does_not_overlap():
    """The target is 60 log-gamma variables, and the cover two normals that are both too wide."""
    rng, size = np.random.default_rng(0), 60
    cover = Normals(
        np.array([0.3, 0.7]), np.outer([0.5, 0.8], np.ones(size)), np.stack([np.eye(size)] * 2)
    )
    stats_ = {"diverging": np.zeros((4, 500), bool), "step_size": np.array(0.3)}
    run = Run(np.log(rng.gamma(3, size=(2000, size))), stats_)
    found = bridge.cross(
        lambda x: ((3 * x - np.exp(x)).sum(1), 3 - np.exp(x)), cover, run, 100_000, rng
    )
    assert found.annealed
    assert found.std_error < 0.1
    assert found.value == pytest.approx(size * np.log(2), abs=3 * found.std_error)


def test_a_seed_repeats_the_result_and_a_tolerance_tightens_it():
    model = mz.IndependenceMixture(*TABLES["schizophrenia"][:3])
    first = mz.evidence(model)
    assert mz.evidence(model, seed=first.seed) == first
    assert mz.evidence(model, seed=1, tolerance=0.007).std_error <= 0.007


def test_what_has_no_evidence_is_refused():
    for priors in (
        None,
        {"mean": mz.Prior("Normal", mu=20, sigma=10)},
        NARROW.parts() | {"mean": mz.Prior("Flat")},
    ):
        with pytest.raises(ValueError, match=r"improper.*fractional_bayes_factor.*intrinsic"):
            mz.evidence(mz.NormalMixture(GALAXIES, 2, priors=priors))
    with pytest.raises(ValueError, match=r"prior of 'sd' has almost no mass.*units"):
        mz.evidence(mz.NormalMixture(1e9 * GALAXIES, 2, priors=NARROW))
    with pytest.raises(ValueError, match="tolerance must be a positive number"):
        mz.evidence(mz.NormalMixture(GALAXIES, 2, priors=NARROW), tolerance=0)
    with pytest.raises(TypeError, match="not a PointFit"):
        mz.evidence(mz.NormalMixture(GALAXIES, 2).fit_em(seed=1))


@settings(max_examples=8)
@given(st.integers(1, 6), st.booleans(), st.floats(2, 10), st.floats(1, 8), st.floats(-9, 9))
def test_two_values_have_one_marginal_density_for_every_shape(k, equal, nu, gap_scale, log_unit):
    """On this the intrinsic Bayes factor rests. Each value is a tight clump, to lower the floor."""
    y = 10**log_unit * np.r_[0, 1e-6, 2e-6, 5, 5 + 1e-6, 5 + 2e-6]
    prior = mz.priors.PartiallyProper(nu, gap_scale)
    model = mz.NormalMixture(y, k, equal_variance=equal, priors=prior)
    found = weak_integral(model, 1 / 3, 0.03, np.random.default_rng(1))
    assert found.value == pytest.approx(-np.log(y[3]), abs=4 * found.std_error)


@slow
@pytest.mark.parametrize("k", [2, 3])
def test_the_graph_and_the_priors_own_draws_give_one_integral(k):
    """They share no code for the prior, so this checks the constant of its density."""
    model, rng = mz.NormalMixture(GALAXIES, k), np.random.default_rng(1)
    drawn, sampled = (
        weak_integral(model, 0.12, 0.03, rng),
        integral_of(_Powered(model, 0.12), 0.02, rng),
    )
    print(drawn, sampled)
    assert drawn.value == pytest.approx(
        sampled.value, abs=3 * np.hypot(drawn.std_error, sampled.std_error)
    )


@pytest.mark.parametrize("fraction", [None, pytest.param(0.5, marks=slow)])
def test_the_two_bayes_factors_differ_by_what_the_fraction_spends(fraction):
    """With one component, each integral has a closed form."""
    one, two = mz.NormalMixture(GALAXIES, 1), mz.NormalMixture(GALAXIES, 2)

    def single(n):
        return (
            special.gammaln((n - 1) / 2)
            - (n - 1) / 2 * np.log(np.pi * n * GALAXIES.var())
            - np.log(n) / 2
        )

    power, rng = fraction or 2 / 82, np.random.default_rng(2)
    spent = _integral(two, power, 0.02, rng).value - single(82 * power)
    intrinsic = mz.intrinsic_bayes_factor(two, one, seed=1).log_bayes_factor
    fractional = mz.fractional_bayes_factor(two, one, fraction=fraction, seed=1).log_bayes_factor
    assert intrinsic == pytest.approx(integral_of(two, 0.02, rng).value - single(82), abs=0.06)
    assert fractional == pytest.approx(intrinsic - spent, abs=0.08)


def test_bayes_factors_that_cannot_be_formed_are_refused():
    one, two = mz.NormalMixture(GALAXIES, 1), mz.NormalMixture(GALAXIES, 2)
    with pytest.raises(ValueError, match="same data"):
        mz.intrinsic_bayes_factor(two, mz.NormalMixture(GALAXIES[1:], 1))
    with pytest.raises(ValueError, match=r"use mz\.evidence"):
        mz.intrinsic_bayes_factor(two, mz.NormalMixture(GALAXIES, 1, priors=NARROW))
    with pytest.raises(ValueError, match="fraction must be at least 2 / n"):
        mz.fractional_bayes_factor(two, one, fraction=0.01)
    with pytest.raises(TypeError, match="not IndependenceMixture"):
        mz.fractional_bayes_factor(mz.IndependenceMixture.example(), one)
