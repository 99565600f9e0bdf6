"""Mixtures of two regressions: `python benchmarks/regression.py em|nuts|large [family ...]`.

`em` times all of `RegressionMixture(...).fit_em()`, with its many starts and standard errors,
beside one start of flexmix up to its first iteration within 0.1 of the same log-likelihood.
`nuts` compares effective draws a second with stock PyMC. Both are at 50,000 rows and 5 terms.
`large` is for a million rows and 20 terms, with two chains on each side.
"""

import sys

import numpy as np
import pandas as pd
from common import SETTINGS, our_nuts, run_r, show_rates, smallest_ess, stock_nuts, timed
from scipy.special import expit

import mixzoo as mz

TRIALS = {"binomial": 10, "binary": 1}
TUNE = 400  # nutpie's default for the diagonal metric, and half that for the low-rank one
METRICS = ["low_rank", "rotating"]
FLEXMIX = """
suppressMessages(library(flexmix))
fit <- function(steps, verbose) {{
  set.seed(1); control <- list(tolerance=1e-9, iter.max=steps, verbose=verbose, minprior=0)
  flexmix({formula}, data, k=2, model=FLXMRglm(family="{family}"), control=control)
}}
log <- capture.output(invisible(fit(400, 1)))
path <- as.numeric(sub(".*:", "", grep("Log-likelihood", log, value=TRUE)))
steps <- min(which(path > {goal}), length(path))
cat(system.time(result <- fit(steps, 0))[[3]], steps, logLik(result))
"""


def simulate(family: str, n: int, terms: int) -> pd.DataFrame:
    """Components with weights 0.4 and 0.6, which differ in every coefficient."""
    rng = np.random.default_rng()
    x = rng.standard_normal((n, terms - 1))
    slopes = np.array([np.ones(terms - 1), (-1) ** np.arange(terms - 1) - 0.5]) / (terms - 1) ** 0.5
    second = rng.random(n) < 0.6
    eta = np.where(second, 1 + x @ slopes[1], x @ slopes[0] - 1)
    if family in TRIALS:
        y = rng.binomial(TRIALS[family], expit(eta * (2 if family == "binary" else 1)))
    else:
        y = rng.poisson(np.exp(eta / 2 + 1)) if family == "poisson" else rng.normal(eta)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, m=TRIALS.get(family, 1))


def right_side(data: pd.DataFrame) -> str:
    return " + ".join(name for name in data if name.startswith("x"))


def ours(family: str, data: pd.DataFrame) -> mz.RegressionMixture:
    trials, family = "m" if family == "binomial" else None, family.replace("binary", "binomial")
    return mz.RegressionMixture(f"y ~ {right_side(data)}", data, 2, family=family, trials=trials)


def time_em(family: str, data: pd.DataFrame, seeds: range) -> tuple[float, list[float]]:
    ours(family, data[:2000]).fit_em(seed=0)
    runs = [timed(lambda seed=seed: ours(family, data).fit_em(seed=seed)) for seed in seeds]
    return np.median([seconds for seconds, _ in runs]), [fit.log_likelihood for _, fit in runs]


def em(family: str) -> None:
    data = simulate(family, 50_000, 5)
    seconds, values = time_em(family, data, range(7))
    response = "cbind(y, m - y)" if family in TRIALS else "y"
    theirs = {"normal": "gaussian", "binary": "binomial"}.get(family, family)
    formula = f"{response} ~ {right_side(data)}"
    script = FLEXMIX.format(formula=formula, family=theirs, goal=min(values) - 0.1)
    total, steps, value = run_r(script, data)
    print(
        f"{family}: mixzoo {seconds:.3f} s, log-likelihood {min(values):.2f} to {max(values):.2f};"
        f" flexmix {total:.2f} s for {steps:.0f} iterations, to {value:.2f}:"
        f" {total / seconds:.0f} times",
        flush=True,
    )


def stock(family: str, data: pd.DataFrame):
    """The same model and priors, as a user of PyMC would write it. The terms are orthonormal."""
    import pymc as pm
    import pytensor.tensor as pt

    x, y = data.filter(like="x").to_numpy(), data["y"].to_numpy()
    spread = 2.5 * (y.std() if family == "normal" else 1)
    with pm.Model() as model:
        weight = pm.Dirichlet("weight", np.ones(2))
        ordered = pm.distributions.transforms.ordered
        level = pm.Normal("level", 0, spread, shape=2, transform=ordered, initval=[-1, 1])
        eta = level + pt.dot(x, pm.Normal("slope", 0, spread, shape=(x.shape[1], 2)))
        if family in TRIALS:
            parts = pm.Binomial.dist(TRIALS[family], logit_p=eta)
        elif family == "poisson":
            parts = pm.Poisson.dist(pt.exp(eta))
        else:
            parts = pm.Normal.dist(eta, pm.LogNormal("sd", np.log(y.std() / 2), 1.5, shape=2))
        pm.Mixture("y", weight, parts, observed=y)
    return model


def nuts(family: str) -> None:
    data = simulate(family, 50_000, 5)
    model = stock(family, data)
    show_rates(
        f"{family}, 50,000 rows, 5 terms",
        our_nuts(lambda: ours(family, data), range(1, 4)),
        stock_nuts(model, [rv.name for rv in model.free_RVs], [1], metrics=METRICS, tune=TUNE),
    )


def large(family: str) -> None:
    import nutpie

    data, draws = simulate(family, 1_000_000, 20), 1000
    seconds, values = time_em(family, data, range(3))
    print(f"{family}: EM {seconds:.1f} s, log-likelihood {min(values):.2f} to {max(values):.2f}")
    ours(family, data[:2000]).fit_nuts(draws=10, seed=0, progress=False)
    seconds, fit = timed(lambda: ours(family, data).fit_nuts(draws=draws, chains=2, progress=False))
    ess = smallest_ess(fit.trace, fit.model.dims)
    print(f"mixzoo: {seconds:.0f} s for {ess:.0f} effective draws", flush=True)

    model = stock(family, data)
    names = [rv.name for rv in model.free_RVs]
    compiled = nutpie.compile_pymc_model(model, var_names=names)
    for metric in METRICS:
        options = {"draws": draws, "chains": 2, "progress_bar": False} | SETTINGS[metric]
        theirs, trace = timed(nutpie.sample, compiled, **options, tune=TUNE)
        their_ess = smallest_ess(trace, names)
        tuning, after = (int(trace[f"{at}sample_stats"]["n_steps"].sum()) for at in ("warmup_", ""))
        print(
            f"PyMC, {metric}: {theirs:.0f} s for {their_ess:.0f}, with {tuning} gradients to tune"
            f" and {after} to draw: {ess / seconds * theirs / their_ess:.1f} times",
            flush=True,
        )
        weight = trace["posterior"]["weight"].mean(["chain", "draw"])
        np.testing.assert_allclose(weight, fit.draws["weight"].mean(0), atol=0.005)


if __name__ == "__main__":
    for name in sys.argv[2:] or ["normal", "poisson", "binomial", "binary"]:
        {"em": em, "nuts": nuts, "large": large}[sys.argv[1]](name)
