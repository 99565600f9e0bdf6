"""Effective draws a second, beside stock PyMC: `python benchmarks/nuts.py [tcell_p713.csv]`.

Both sides run 4 chains of 1,000 draws on all cores, and neither counts compiling. Without the
file, the assay is a simulated pair of plates.
"""

import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from common import our_nuts, show_rates, stock_nuts

import mixzoo as mz

SEEDS = range(1, 6)


def normal_mixture() -> None:
    rng = np.random.default_rng()
    y = rng.normal(*rng.choice([(-2, 1), (1, 1.2), (4, 0.7)], 10_000, p=[0.3, 0.5, 0.2]).T)
    with pm.Model() as stock:
        weight = pm.Dirichlet("weight", np.ones(3))
        ordered = pm.distributions.transforms.ordered
        mean = pm.Normal("mean", 0, 5, shape=3, transform=ordered, initval=[-2, 1, 4])
        pm.NormalMixture("y", weight, mean, pm.HalfNormal("sd", 3, shape=3), observed=y)
    show_rates(
        "Three normal components, n = 10,000",
        our_nuts(lambda: mz.NormalMixture(y, 3), SEEDS),
        stock_nuts(stock, ["weight", "mean", "sd"], SEEDS, metrics=["low_rank", "rotating"]),
    )


def assay(wells: pd.DataFrame) -> None:
    def make() -> mz.TCellAssay:
        return mz.TCellAssay(wells, count="count", treatment="group", plate="plate", exclude="PHA")

    data = make().graph_data(compact=False)
    low, scale, plate = data["low"], data["scale"], data["plate_of_well"]
    k = np.arange(26)[:, None]  # the shortest sum that leaves out under 1e-6 at a rate of 8
    with pm.Model() as stock:
        rate = pm.Exponential("rate", scale=5, shape=int(data["group"].max()) + 1)
        baseline = pm.Normal("baseline", low, scale)
        slope = pm.LogNormal("slope", np.log(scale / 2), 1)
        sd = pm.HalfNormal("sd", scale)
        count = pm.logp(pm.Poisson.dist(rate), k)[:, data["group"]]
        value = pm.logp(pm.Normal.dist(baseline[plate] + slope[plate] * k, sd[plate]), data["y"])
        pm.Potential("y", pt.logsumexp(count + value, axis=0).sum())
    names = ["rate", "baseline", "slope", "sd"]
    show_rates("One pair of T-cell plates", our_nuts(make, SEEDS), stock_nuts(stock, names, SEEDS))


if __name__ == "__main__":
    normal_mixture()
    table = pd.read_csv(sys.argv[1]) if sys.argv[1:] else mz.datasets.simulated_tcell()
    assay(table[table["plate"] <= 2])
