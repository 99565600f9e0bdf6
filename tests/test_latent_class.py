"""LatentClass against published maxima, brute force and simulated truth."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytensor.compile import Mode
from scipy.special import logsumexp
from scipy.stats import chisquare

import mixzoo as mz
from mixzoo.arrays import take
from mixzoo.cli import main
from mixzoo.inference import em
from mixzoo.inference.climb import information_at
from mixzoo.likelihoods.profiles import soft_order
from mixzoo.models.latent_class.items import distinct

UNCOMPILED = Mode(linker="py", optimizer=None)
CARCINOMA = mz.datasets.carcinoma()
PAIRS = mz.datasets.simulated_record_pairs()
LOOP = ["a:b", "b:c", "a:c", "d:e"]


def ragged(n=500, gaps=0.1, seed=0):
    """Two classes behind items of unlike levels and types. `a` often copies `b`."""
    rng = np.random.default_rng(seed)
    high = rng.random(n) < 0.4
    codes = rng.binomial([1, 2, 1, 3, 1, 1, 1], np.where(high, 0.8, 0.2)[:, None])
    codes[:, 0] = np.where(rng.random(n) < 0.5, codes[:, 1] > 1, codes[:, 0])
    table = pd.DataFrame(codes, columns=list("abcdefg"))
    table["b"] = np.array(["1 low", "2 mid", "3 high"])[table["b"]]
    table["c"] = table["c"].astype("boolean")
    return table.mask(rng.random(codes.shape) < gaps)


def some_point(model, seed=0):
    x = np.random.default_rng(seed).normal(size=(1, model.problem.space.size))
    return x, model.problem.space.unpack(x)


def joint_table(model, point):
    """Each class's probability of every pattern, straight from the log-linear formula."""
    patterns = np.array(list(product(*map(range, model.items.sizes))))
    base = point.get("baseline", point["probability"])[0]
    logs = sum(
        np.log(base[:, i, present][:, patterns[:, i]])
        for i, present in enumerate(model.items.present)
    )
    for t, (a, i, b, j) in enumerate(model.tables.terms):
        logs += point["association"][0, :, t, None] * (patterns[:, [a, b]] == [i, j]).all(1)
    return patterns, np.exp(logs - logsumexp(logs, axis=1, keepdims=True))


@pytest.mark.parametrize(("k", "best"), [(2, -317.2568), (3, -293.705), (4, -289.2858)])
def test_em_reaches_the_carcinoma_maxima(k, best):
    for seed in range(3):
        fit = mz.LatentClass(CARCINOMA, k).fit_em(seed=seed)
        assert fit.converged
        assert fit.log_likelihood == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("seeds", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_em_reaches_the_whiskey_maxima(real_data, seeds):
    for k, best in ((2, -13371.218), (3, -13170.713), (4, -12984.953)):
        model = mz.LatentClass(real_data("whiskey"), k, frequency="freq")
        found = [model.fit_em(seed=seed).log_likelihood for seed in range(seeds)]
        np.testing.assert_allclose(found, best, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "best"), [(2, -317.2568), (3, -293.705), (4, -289.2858)])
def test_any_seed_reaches_the_carcinoma_maxima(k, best):
    found = [mz.LatentClass(CARCINOMA, k).fit_em(seed=seed).log_likelihood for seed in range(100)]
    np.testing.assert_allclose(found, best, atol=1e-3, rtol=0)


@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_nuts_converges_on_carcinoma_and_the_check_wants_three_classes(seeds):
    fits = [mz.LatentClass(CARCINOMA, 3).fit_nuts(seed=seed) for seed in range(seeds)]
    summary = pd.concat(fit.summary() for fit in fits)
    print(f"R-hat {summary['r_hat'].max():.4f}, ESS {summary['ess'].min():.0f}")
    assert not any(fit.health for fit in fits)
    assert not fits[0].check(draws=200).failed
    assert "Misfit of all pairs" in mz.LatentClass(CARCINOMA, 2).fit_nuts(seed=1).check().failed


@pytest.mark.parametrize("dependence", [(), LOOP])
def test_the_likelihood_and_margins_equal_brute_force(dependence):
    model = mz.LatentClass(ragged(200, gaps=0.3), 3, dependence=dependence)
    x, point = some_point(model)
    patterns, table = joint_table(model, point)
    fits = ((model.codes[:, None] == patterns) | (model.codes[:, None] < 0)).all(-1)
    joint = fits @ table.T * point["weight"]
    assert model.problem.objective(x)[0][0] == pytest.approx(np.log(joint.sum(1)).sum())
    np.testing.assert_allclose(model.memberships(point, None), joint / joint.sum(1)[:, None])
    margins = table @ (patterns[:, 1:2] == np.arange(3))
    np.testing.assert_allclose(point["probability"][0, :, 1, model.items.present[1]].T, margins)
    assert model.problem.space.size == 2 + 3 * (10 + 8 * bool(dependence))


def test_pymc_has_the_same_linked_likelihood_and_draws():
    model = mz.LatentClass(ragged(60, gaps=0.3), 2, dependence=LOOP)
    (x, point), built = some_point(model), model.build()
    values = {rv: point[rv.name][0] for rv in built.free_RVs}
    logp = pm.logp(built["y"], built.rvs_to_values[built["y"]].data).sum()
    assert logp.eval(values, mode=UNCOMPILED) == pytest.approx(model.problem.objective(x)[0][0])
    assert mz.likelihoods.uses_fast_pass(built)
    with pm.do(built, {rv.name: value for rv, value in values.items()}) as fixed:
        drawn = pm.draw(fixed["y"], 300, random_seed=1, mode="FAST_COMPILE").mean(0)
    rows = model.tables.rows(model.codes)
    asked = rows.y @ (rows.view[:, None] == rows.view)
    expected = asked * (point["weight"] @ model.by_outcome(point, rows)["probability"][0])
    np.testing.assert_allclose(drawn.mean(0), expected.mean(0), atol=0.015)


def test_the_linked_problem_has_the_right_score_and_never_descends():
    problem = mz.LatentClass(ragged(), 2, dependence=LOOP).problem
    params = problem.starts(10, np.random.default_rng(0))
    x, values = problem.space.pack(params), []
    step = np.random.default_rng(0).normal(size=x.shape) * 1e-6
    change = (problem.objective(x + step)[0] - problem.objective(x - step)[0]) / 2
    np.testing.assert_allclose((problem.objective(x)[1] * step).sum(1), change, rtol=1e-4)
    for _ in range(40):
        value, stats = problem.expect(params)
        params = problem.space.unpack(problem.successor(params, stats))
        values.append(value)
    assert np.diff(values, axis=0).min() > -1e-7


def test_an_association_is_the_log_odds_ratio_with_woolfs_error():
    counts = np.array([40, 10, 15, 35])
    fit = mz.LatentClass(list(product([0, 1], [0, 1])), 1, frequency=counts, dependence=[(0, 1)])
    table = fit.fit_em(seed=1).summary()
    assert table.loc["association[0, 0=1:1=1]", ["estimate", "std_error"]].tolist() == (
        pytest.approx([math.log(40 * 35 / 150), (1 / counts).sum() ** 0.5], rel=1e-4)
    )
    margin = table.loc["probability[0, 1, 1]", ["estimate", "std_error"]]
    assert margin.tolist() == pytest.approx([0.45, (0.45 * 0.55 / 100) ** 0.5], rel=1e-4)


def test_the_misfit_finds_the_dependent_pair_and_a_term_mends_it():
    plain = mz.LatentClass(ragged(3000), 2)
    before, linked = plain.pair_misfit(plain.fit_em(seed=1)), plain.remade(dependence=["a:b"])
    fit = linked.fit_em(seed=1)
    assert (before.index[0], before["df"].iloc[0]) == ("a:b", 2)
    assert before["misfit"].iloc[0] > 50 > 15 > linked.pair_misfit(fit)["misfit"].max()
    assert abs(fit.params["weight"][1] - 0.4) < 3 * fit.std_errors["weight"][1]


def test_simulation_follows_the_linked_table_at_any_frequency():
    data = ragged(gaps=0).assign(times=10**9)
    model = mz.LatentClass(data, 2, frequency="times", dependence=LOOP)
    point = some_point(model)[1]
    given = {name: value[0] for name, value in point.items() if name != "baseline"}
    np.testing.assert_allclose(model.as_batch(given)["baseline"], point["baseline"], atol=1e-4)
    drawn = model.simulate(take(point, 0), seed=1)
    expected = model.total * point["weight"][0] @ joint_table(model, point)[1]
    assert chisquare(drawn["times"], expected).pvalue > 0.001


def test_louis_information_is_the_hessian():
    model = mz.LatentClass(ragged(), 3)
    x, problem = some_point(model)[0][0], model.problem
    np.testing.assert_allclose(
        problem.information(x), information_at(problem.objective, x), atol=1e-3
    )


def test_a_search_in_a_subsample_finds_the_full_datas_maximum_with_a_rare_class():
    rng = np.random.default_rng(0)
    weight, chance = np.array([0.6, 0.395, 0.005]), rng.choice([0.2, 0.8], (3, 28))
    model = mz.LatentClass(rng.random((40_000, 28)) < chance[rng.choice(3, 40_000, p=weight)], 3)
    assert model.problem.coarse().fraction < 0.2
    assert model.problem.matrix_free
    truth = {"weight": weight[None], "probability": np.stack([1 - chance, chance], -1)[None]}
    best = em.solve_from(replace(model.problem, matrix_free=False), truth).log_likelihood[0]
    assert model.fit_em(seed=1).log_likelihood == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(
    ("recode", "levels"),
    [
        (lambda d: d - 1, [0, 1]),
        (lambda d: d == 2, [False, True]),
        (lambda d: d.replace({1: "no", 2: " yes"}), ["no", "yes"]),
        (lambda d: d.to_numpy(np.float32) / 10, [0.1, 0.2]),
        (lambda d: d.to_numpy().tolist(), [1, 2]),
        (lambda d: d.astype(str).to_dict("list"), [1, 2]),
        (
            lambda d: d.replace({1: "low", 2: "high"}).astype(pd.CategoricalDtype(["low", "high"])),
            ["low", "high"],
        ),
    ],
)
def test_the_coding_changes_only_the_labels(recode, levels):
    fit = mz.LatentClass(recode(CARCINOMA), 2).fit_em(seed=1, starts=8)
    assert fit.params["level"].values.tolist() == levels
    assert fit.log_likelihood == pytest.approx(-317.2568, abs=1e-3)
    assert fit.params["probability"][1, 0, 1] == pytest.approx(1)
    np.testing.assert_allclose(fit.memberships(recode(CARCINOMA)), fit.memberships())


def test_every_way_to_leave_an_answer_out_is_the_same():
    gaps = np.random.default_rng(0).random(CARCINOMA.shape) < 0.1
    blank = mz.LatentClass(CARCINOMA.mask(gaps), 2)
    others = [
        mz.LatentClass(np.ma.array(CARCINOMA, mask=gaps), 2),
        mz.LatentClass(CARCINOMA.mask(gaps, -9), 2, missing=[-9]),
        mz.LatentClass(CARCINOMA.mask(gaps, -9), 2, missing="-9"),
        mz.LatentClass(CARCINOMA.astype("Int8").mask(gaps), 2),
        *(mz.LatentClass(CARCINOMA.astype(str).mask(gaps, mark), 2) for mark in ("NA", " ", None)),
    ]
    assert (blank.codes[gaps] == -1).all()
    for other in others:
        np.testing.assert_array_equal(other.codes, blank.codes)
        assert other.items.levels.tolist() == [1, 2]


def test_levels_that_an_item_lacks_are_nowhere_shown(tmp_path):
    model = mz.LatentClass(ragged().assign(same="$x$"), 2)
    fit, nuts = model.fit_em(seed=1), model.fit_nuts(draws=250, seed=1)
    tables = [fit.summary(), nuts.summary(), mz.compare(fit, nuts), mz.bootstrap(fit, 3).summary()]
    for table in [*tables, fit.optima.iloc[:, 2:].T, nuts.modes.iloc[:, 3:].T]:
        assert len(table) == 2 + 2 * 17
        assert (table.iloc[:, 0] > 0).all()
    assert (abs(tables[2]["estimate"] - tables[2]["mean"]) < 2 * tables[2]["sd"]).all()
    assert (tables[2]["verdict"] == "agree").mean() > 0.7
    page = mz.report(fit, nuts, tmp_path / "report.html").read_text()
    assert "probability[0, b, 3 high]" in page
    assert "probability[0, a, 3 high]" not in page
    np.testing.assert_allclose(fit.params["probability"].sum("level"), 1)


@pytest.mark.parametrize("dependence", [(), ["a:b"]])
def test_text_and_gaps_survive_saving_and_k_can_be_chosen(tmp_path, dependence):
    fit = mz.LatentClass(ragged(), 2, dependence=dependence).fit_em(seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.model.codes, fit.model.codes)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert mz.select(loaded.model, k=[1, 2, 3], seed=1).best_k == 2


def test_the_bootstrap_keeps_a_rare_level():
    data = CARCINOMA.copy()
    data.loc[0, "A"] = 3
    fit = mz.LatentClass(data, 2).fit_em(seed=1)
    for parametric in (False, True):
        again = mz.bootstrap(fit, 8, parametric=parametric, seed=1)
        assert again.replicates["probability"].sel(item="A", level=3).max("component").min() < 1e-6


def test_a_constant_item_and_an_empty_row_change_nothing():
    data = CARCINOMA.assign(H=1).reindex(range(119))
    model, plain = mz.LatentClass(data, 3), mz.LatentClass(CARCINOMA, 3)
    fit = model.fit_em(seed=1)
    assert fit.log_likelihood == pytest.approx(-293.705, abs=1e-3)
    assert model.problem.bic(0) == plain.problem.bic(0)
    np.testing.assert_allclose(fit.memberships().iloc[-1], fit.params["weight"])
    assert "Every answer to H is the same" in fit.health[0]


def test_a_copied_item_and_too_few_items_are_findings():
    copied = mz.LatentClass(CARCINOMA.assign(H=3 - CARCINOMA["C"]), 2).fit_em(seed=1)
    assert "repeat each other: C = H" in copied.health[0]
    # Goodman's example: three classes of four binary items have 14 parameters, but rank 13.
    assert mz.LatentClass(CARCINOMA.iloc[:, :4], 3).lost_dimensions == 1
    assert mz.LatentClass(CARCINOMA.iloc[:, :3], 2, dependence=["A:B"]).lost_dimensions == 2
    assert "not identified" in mz.LatentClass(CARCINOMA[["A", "B"]], 2).fit_em(seed=1).health[0]


def test_more_items_than_rows_give_the_classes():
    rng, member = np.random.default_rng(0), np.arange(20) % 2
    fit = mz.LatentClass(rng.random((20, 60)) < 0.2 + 0.6 * member[:, None], 2).fit_em(seed=1)
    np.testing.assert_allclose(fit.memberships()[1], member, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (CARCINOMA.assign(H=np.nan), {}, "Column 'H' has no answers"),
        (CARCINOMA.assign(id=range(118)), {}, "Column 'id' has 118 different values"),
        (CARCINOMA[::3].assign(id=range(40)), {}, "'id' has a different value in every row"),
        (CARCINOMA.assign(H=np.inf), {}, "Column 'H', row 0: inf is infinite"),
        (CARCINOMA[:0], {}, "no rows"),
        (CARCINOMA * 0, {}, "Every item is constant"),
        (CARCINOMA["A"], {}, "table of rows and items"),
        (CARCINOMA, {"frequency": [1, 2]}, "frequency has 2 values"),
        (CARCINOMA, {"frequency": np.full(118, 0.5)}, "is not a whole number"),
        (CARCINOMA, {"frequency": "A", "items": ["A", "B"]}, "both an item and the frequency"),
        (CARCINOMA, {"items": ["A", "a"]}, "named more than once"),
        (CARCINOMA, {"dependence": ["A:Z"]}, "pairs of different items"),
        (CARCINOMA, {"dependence": [("A", "A")]}, "pairs of different items"),
        (CARCINOMA, {"agree": "yes"}, "column 'A' has only 1 and 2"),
        (CARCINOMA, {"priors": {"probability": mz.Prior("Beta", alpha=1, beta=1)}}, "Dirichlet"),
        (np.eye(11), {"dependence": [(0, i) for i in range(1, 11)]}, "2,048 cells"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        mz.LatentClass(data, 2, **options)


def test_a_new_level_is_refused():
    with pytest.raises(ValueError, match="Column 'B', row 0: 7 is not among the levels"):
        mz.LatentClass(CARCINOMA, 1).fit_em(seed=1).predict(CARCINOMA[:1].assign(B=7))


@given(st.integers(1, 80), st.integers(1, 100), st.integers(0, 1000))
def test_distinct_rows_equal_numpys(items, levels, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(-1, levels, (12, items), np.int8)[rng.integers(12, size=30)]
    rows, counts, inverse = distinct(codes, np.ones(30))
    for ours, theirs in zip(
        (rows, counts), np.unique(codes, axis=0, return_counts=True), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)
    np.testing.assert_array_equal(rows[inverse], codes)


def test_the_soft_order_averages_one_over_the_labellings():
    key = np.array([0.3, -1.0, 40.0])
    orders = [list(p) for p in product(range(3), repeat=3) if len(set(p)) == 3]
    values = [soft_order(pm.math.as_tensor(key[p])).eval(mode=UNCOMPILED) for p in orders]
    assert np.exp(values).mean() == pytest.approx(1)
    assert orders[np.argmax(values)] == [1, 0, 2]


def test_the_posterior_equals_the_exact_one_of_a_small_table():
    counts, cells = [9, 2, 3, 4, 1, 3, 2, 8], list(product([0, 1], repeat=3))
    whole, exact = [1, 1, 1], mz.exact.marginal_likelihood
    constant = mz.exact.normalising_constant

    def integral(table):
        return exact(whole, whole, table) / constant(whole, whole, table)

    truth = [
        float(integral((counts + one).tolist()) / integral(counts)) for one in np.eye(8, dtype=int)
    ]
    fit = mz.LatentClass(cells, 2, frequency=counts).fit_nuts(seed=1)
    np.testing.assert_allclose(fit.predict(cells)["probability"], truth, atol=0.005)


def true_rates(linked, pairs, matches):
    right = matches[linked].sum()
    return {
        "false_match": 1 - right / pairs[linked].sum(),
        "missed_match": 1 - right / matches.sum(),
    }


def test_weights_are_fellegi_and_sunters():
    fit = mz.LatentClass(PAIRS.iloc[:, :-1], 2, frequency="pairs").fit_em(seed=1)
    u, m = fit.params["probability"].sel(level=1).to_numpy()
    found = mz.Linkage(fit).weights()
    expected = np.where(PAIRS.iloc[:, :7], np.log2(m / u), np.log2((1 - m) / (1 - u))).sum(1)
    np.testing.assert_allclose(found["weight"], expected)
    np.testing.assert_allclose(found["probability"], fit.memberships()[1])
    ends = mz.Linkage(fit).error_rates([-np.inf, np.inf])
    assert ends[["links", "missed_match", "false_positive"]].values.tolist() == [
        [1e5, 0, 1],
        [0, 1, 0],
    ]


def test_agreement_in_words_must_be_named():
    words = PAIRS.iloc[:, :7].replace({1: "agree", 0: "differ"})
    model = mz.LatentClass(words, 3, frequency=PAIRS["pairs"])
    with pytest.raises(ValueError, match="means that two records agree"):
        mz.Linkage(model.fit_em(seed=1))
    linkage = mz.Linkage(model.remade(agree="agree").fit_em(seed=1))
    assert linkage.match_count()[1] < 1000 < linkage.match_count()[2]
    assert not linkage.health


def test_the_intervals_of_error_rates_cover_the_truth():
    covered = []
    for seed in range(20):  # a file's intervals hit or miss together, so a few files say little
        pairs = mz.datasets.simulated_record_pairs(seed)
        fit = mz.LatentClass(pairs.iloc[:, :-1], 3, frequency="pairs").fit_nuts(
            draws=250, seed=seed
        )
        linkage = mz.Linkage(fit)
        chance = linkage.weights()["probability"]
        for threshold, row in linkage.error_rates(probability=[0.1, 0.5, 0.9]).iterrows():
            assert row["links"] == pairs["pairs"][chance >= threshold].sum()
            truth = true_rates(chance >= threshold, pairs["pairs"], pairs["true_matches"])
            covered += [
                row[f"{n}_lower"] - 1e-9 <= v <= row[f"{n}_upper"] + 1e-9 for n, v in truth.items()
            ]
    print(f"{sum(covered)} of {len(covered)} intervals cover the truth")
    assert np.mean(covered) > 0.9


def test_linkage_says_when_no_class_holds_the_matches(real_data):
    table = real_data("linkage_shiw_patterns").iloc[:, :11]
    fit = mz.LatentClass(table, 2, frequency="n", agree=1).fit_em(seed=1)
    assert "probably some other kind of pair" in fit.health[0]
    assert mz.Linkage(fit).health == fit.health[:1]


@pytest.mark.slow
def test_nuts_agrees_with_em_on_linked_items():
    model = mz.LatentClass(ragged(3000), 2, dependence=LOOP)
    nuts = model.fit_nuts(seed=1)
    table = mz.compare(model.fit_em(seed=1), nuts)
    assert not nuts.health
    assert not nuts.check().failed
    assert (table["verdict"] == "agree").mean() > 0.8


def test_the_command_line_reports_on_linkage(tmp_path, capsys):
    PAIRS.to_csv(data := tmp_path / "pairs.csv", index=False)
    options = f"--k 3 --frequency pairs --agree 1 --draws 50 --items {' '.join(PAIRS.columns[:7])}"
    arguments = ["report", "latent-class", str(data), *options.split(), "-o", f"{tmp_path}/a.html"]
    assert main(arguments) == 0
    assert "Class 2 is taken for the matches" in capsys.readouterr().out
    assert "Links and their errors" in (tmp_path / "a.html").read_text()
