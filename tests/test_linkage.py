"""Rao's linkage model agrees with its published split, its closed form, and quadrature."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mixzoo as mz
from mixzoo.cli import main
from mixzoo.inference import nuts

COUNTS = [125, 18, 20, 34]
RAO = mz.GeneticLinkage(COUNTS)

pytestmark = pytest.mark.xdist_group("genetic-linkage")


def test_the_first_cell_splits_as_published():
    fit = RAO.fit_em(seed=1)
    parts = RAO.complete_counts(fit)
    assert parts.loc["AB"].round(1).tolist() == [95.2, 29.8]
    np.testing.assert_allclose(parts.sum(axis=1), COUNTS)
    theta = fit.params["theta"].item()
    information = 125 / (2 + theta) ** 2 + 38 / (1 - theta) ** 2 + 34 / theta**2
    assert fit.std_errors["theta"].item() == pytest.approx(information**-0.5, rel=1e-4)
    chances = np.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4
    assert fit.log_likelihood == pytest.approx(COUNTS @ np.log(chances))
    assert fit.health == []


@given(st.lists(st.integers(0, 40) | st.integers(0, 10**9), min_size=4, max_size=4).filter(any))
def test_the_estimate_is_the_root_of_the_quadratic(counts):
    a, b, c, d = counts
    root = np.roots([sum(counts), 2 * (b + c) + d - a, -2 * d]).max()
    fit = mz.GeneticLinkage(counts).fit_em(seed=1, starts=4)
    assert fit.params["theta"].item() == pytest.approx(root, abs=2e-4)


@pytest.mark.parametrize("engine", ["fit_gibbs", "fit_nuts"])
@pytest.mark.parametrize("counts", [COUNTS, [14, 0, 1, 5]])
def test_the_posterior_matches_quadrature(engine, counts):
    model = mz.GeneticLinkage(counts, priors={"theta": mz.Prior("Beta", alpha=2, beta=3)})
    row = getattr(model, engine)(seed=1).summary().loc["theta"]
    theta, (a, b, c, d) = np.linspace(0, 1, 2001), counts
    mass = (2 + theta) ** a * (1 - theta) ** (b + c + 2) * theta ** (d + 1)
    mean = np.average(theta, weights=mass)
    assert row["mean"] == pytest.approx(mean, abs=4 * row["sd"] / row["ess"] ** 0.5)
    assert row["sd"] == pytest.approx(
        np.average((theta - mean) ** 2, weights=mass) ** 0.5, rel=0.07
    )


def test_the_integrator_for_near_normals_gets_a_skewed_posteriors_tails(monkeypatch):
    monkeypatch.setattr(nuts, "BUDGET", ())  # which leaves that integrator's run alone
    monkeypatch.setattr(nuts, "_NORMAL", np.inf)
    draws = mz.GeneticLinkage([0, 3, 0, 9]).fit_nuts(draws=25_000, seed=1).draws["theta"]
    shares = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    below = (draws[:, None] < stats.beta(10, 4).ppf(shares)).mean(0)
    assert (abs(below - shares) < 4 * np.sqrt(shares * (1 - shares) / 25_000)).all()


def test_every_form_of_the_data_gives_one_fit():
    names, fit = ["AB", "Ab", "aB", "ab"], RAO.fit_em(seed=1)
    by_name = dict(zip(names[::-1], COUNTS[::-1], strict=True))
    for y in (np.repeat(names, COUNTS), by_name, pd.Series(by_name), np.float32(COUNTS)):
        other = mz.GeneticLinkage(y).fit_em(seed=1)
        assert other.log_likelihood == pytest.approx(fit.log_likelihood)
    assert mz.GeneticLinkage(RAO.simulate(fit.params, seed=1)).counts.sum() == 197


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2, 3], "four counts"),
        ([1, 2, -3, 4], "row 2: -3.0 is negative"),
        ([0, 0, 0, 0], "no values"),
        (["AB", "Ba"], "row 1: 'Ba' is not AB"),
    ],
)
def test_bad_data_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        mz.GeneticLinkage(y)


def test_the_command_writes_a_report(tmp_path):
    data, page = tmp_path / "cross.csv", tmp_path / "cross.html"
    data.write_text("type,n\nAB,125\nAb,18\naB,20\nab,34\n")
    options = ["--y", "type", "--frequency", "n", "-o", str(page)]
    assert main(["report", "genetic-linkage", str(data), *options]) == 0
    assert "offspring of type AB" in page.read_text()
