"""Multivariate EM beside scikit-learn and mclust: `python benchmarks/mv_normal.py [case ...]`.

mixzoo runs with its defaults, from checking the data to the findings in `health`. Each peer starts
in its own way, and stops at the first iteration that is within 0.1 of mixzoo's log-likelihood,
which no user could know. scikit-learn starts again if it settles short of that. A peer that is
still short when its time is up is stopped there, so its time is a lower bound.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from common import run_r, timed
from sklearn.mixture import GaussianMixture

import mixzoo as mz
from mixzoo.families.mv_normal import draw

CLOSE_ENOUGH, PATIENCE = 0.1, 12.0
CASES = {  # rows, features, components, and the sd of their means in each feature
    "long-apart": (200_000, 10, 8, 3.0),
    "long-overlapping": (200_000, 10, 8, 0.7),
    "wide-apart": (2000, 50, 3, 1.0),
    "wide-overlapping": (2000, 50, 3, 0.25),
}

MCLUST = """
suppressMessages(library(mclust)); set.seed(1); x <- as.matrix(data)
seconds <- system.time({{  # Mclust's own start, without its second fit and summary
  some <- x[sample(nrow(x), min(nrow(x), mclust.options("subset"))), ]
  z <- unmap(hclass(hc(some, "VVV", use = mclust.options("hcUse")), {k}))
  result <- estep(x, "VVV", mstep(some, "VVV", z)$parameters)
  start <- proc.time()[["elapsed"]]; last <- -Inf
  while (isTRUE(result$loglik < {goal} && result$loglik > last + 1e-4) &&
         proc.time()[["elapsed"]] < start + {patience}) {{
    last <- result$loglik
    result <- estep(x, "VVV", mstep(x, "VVV", result$z)$parameters)
  }}
}})[["elapsed"]]
cat(seconds, if (is.na(result$loglik)) NaN else result$loglik)  # NaN: it failed as singular
"""


def simulated(n: int, d: int, k: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    roots = rng.normal(size=(k, d, 2 * d))
    truth = {"weight": rng.dirichlet(np.full(k, 5.0)), "mean": rng.normal(0, spread, (k, d))}
    return draw(truth | {"cov": roots @ roots.mT / (2 * d)}, n, rng)[0]


class Arrived(Exception):
    """Ends a peer's fit."""


def scikit_learn(y: np.ndarray, k: int, goal: float, seed: int) -> tuple[float, float]:
    values, start = [], time.perf_counter()

    class Watched(GaussianMixture):
        def _compute_lower_bound(self, _, mean):
            values.append(mean * len(y))
            if values[-1] > goal or time.perf_counter() > start + PATIENCE:
                raise Arrived
            return mean

    try:
        Watched(k, tol=1e-2 / len(y), max_iter=10_000, n_init=10_000, random_state=seed).fit(y)
    except Arrived:
        return time.perf_counter() - start, max(values)
    raise AssertionError("scikit-learn neither arrived nor ran out of time.")


def compare(name: str, seeds: range = range(3)) -> None:
    n, d, k, spread = CASES[name]
    y = simulated(n, d, k, spread, np.random.default_rng())
    mz.MvNormalMixture(y[:1000], 2).fit_em(seed=0)  # loads the kernels
    ours = [timed(lambda seed=seed: mz.MvNormalMixture(y, k).fit_em(seed=seed)) for seed in seeds]
    best = max(fit.log_likelihood for _, fit in ours)
    goal = best - CLOSE_ENOUGH
    script = MCLUST.format(k=k, goal=goal, patience=PATIENCE)
    results = {
        "mixzoo": np.median([(seconds, fit.log_likelihood) for seconds, fit in ours], axis=0),
        "scikit-learn": np.median([scikit_learn(y, k, goal, seed) for seed in seeds], axis=0),
        "mclust": run_r(script, pd.DataFrame(y)),
    }
    if n < 10_000:  # where a lucky first start is most of the story
        runs = [scikit_learn(y, k, goal, seed) for seed in range(20)]
        results |= {"scikit-learn": np.median(runs, axis=0), "its slowest of 20": max(runs)}
    table = pd.DataFrame(results, ["seconds", "short_by"]).T
    table["short_by"] = best - table["short_by"]
    table["mixzoo_is"] = table["seconds"] / table["seconds"]["mixzoo"]
    errors = timed(lambda: ours[0][1].std_errors)[0]
    model = mz.MvNormalMixture(y, k)
    tracemalloc.start()
    model.fit_em(seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"\n{name}: n = {n:,}, d = {d}, k = {k}\n{table.round(3)}")
    point = model.problem.space.from_user(ours[0][1].points(1))
    one_pass = min(timed(model.problem.expect, point)[0] for _ in range(5))
    print(f"one pass: {1e3 * one_pass:.1f} ms")
    print(f"standard errors, when first read: {errors:.1f} s")
    print(f"the fit's peak memory: {peak / 1e6:.1f} MB, or {peak / (8 * n * k):.2f} n-by-k arrays")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Best performing initialization did not converge")
    for name in sys.argv[1:] or CASES:
        compare(name)
