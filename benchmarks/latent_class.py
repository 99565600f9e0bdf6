"""Latent classes beside StepMix, and the error rates of linkage beside the truth.

    python benchmarks/latent_class.py speed [CASE ...]
    python benchmarks/latent_class.py linkage

Whiskey and the linkage patterns are read from the folder that MIXZOO_DATA names.
"""

import os
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import timed

import mixzoo as mz

SAME = 0.01  # log-likelihood units
SURE = 0.99
LINKED = ["q:qual", "q:sett", "qual:sett", "nascreg:cit"]


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["MIXZOO_DATA"]) / f"{name}.csv")


def simulate(n: int, items: int, levels: int, k: int, missing: float = 0) -> pd.DataFrame:
    rng = np.random.default_rng()
    chance = rng.dirichlet(np.full(levels, 2.0), (k, items))
    member = rng.choice(k, n, p=rng.dirichlet(np.full(k, 5.0)))
    answers = (chance.cumsum(-1)[member] < rng.random((n, items, 1))).sum(-1)
    return pd.DataFrame(answers).mask(rng.random((n, items)) < missing)


def whiskey() -> pd.DataFrame:
    table = read("whiskey")
    return table.loc[table.index.repeat(table.pop("freq"))]


CASES = {  # the data, k, and how many of StepMix's starts to time
    "carcinoma": (lambda: mz.datasets.carcinoma() - 1, 4, 30),
    "whiskey": (whiskey, 4, 12),
    "binary": (lambda: simulate(100_000, 12, 2, 4), 4, 1),
    "gaps": (lambda: simulate(20_000, 15, 4, 5, missing=0.1), 5, 1),
    "wide": (lambda: simulate(100_000, 30, 3, 6), 6, 1),
}


def speed(name: str) -> None:
    """All of `fit_em`, against StepMix's defaults with the starts it needs to be 99% sure."""
    from stepmix.stepmix import StepMix

    make, k, starts = CASES[name]
    data = make()
    mz.LatentClass.example().fit_em(seed=0)  # loads the kernels
    ours = [timed(lambda s=s: mz.LatentClass(data, k).fit_em(seed=s)) for s in range(3)]
    best = max(fit.log_likelihood for _, fit in ours)
    kind = "binary" if data.max(axis=None) == 1 else "categorical"
    kind += "_nan" * bool(data.isna().any(axis=None))
    seconds, values = np.empty((2, starts))
    for seed in range(starts):
        peer = StepMix(k, measurement=kind, random_state=seed, progress_bar=0)
        seconds[seed] = timed(peer.fit, data)[0]
        values[seed] = peer.score(data) * len(data)
    share = np.mean(values > best - SAME)
    needed = np.inf if share == 0 else 1 if share == 1 else np.log(1 - SURE) / np.log(1 - share)
    time, total = np.median([t for t, _ in ours]), np.ceil(needed) * seconds.mean()
    print(
        f"{name}: mixzoo {time:.3f} s, {[round(f.log_likelihood, 3) for _, f in ours]}; StepMix "
        f"{seconds.mean():.3f} s a start, best {values.max():.3f}, {share:.0%} of {starts} reach "
        f"mixzoo's, {total:.1f} s to be sure; ratio {total / time:.1f} "
        f"({seconds.mean() / time:.1f} against one start)",
        flush=True,
    )


def linkage() -> None:
    """Fitted without the truth: to all pairs, and to those with one year of birth and sex."""
    whole, rows = read("linkage_shiw_patterns"), []
    blocked = whole.query("anasc == 1 and sex == 1").drop(columns=["anasc", "sex"])
    for table, dependence, k in product((whole, blocked), ([], LINKED), (2, 3)):
        truth, fields = table["n_same_id"], table.drop(columns=["n_same_id", "n_different_id"])
        fit = mz.LatentClass(fields, k, frequency="n", dependence=dependence).fit_nuts(seed=1)
        found = mz.Linkage(fit)
        print(fit.model, fit.summary()["r_hat"].max(), *fit.health, *found.health, sep="\n  ")
        print("  failed checks:", fit.check(draws=200).failed, flush=True)
        weight, rates = found.weights()["weight"], found.error_rates()
        rate = rates.iloc[(rates["links"] - 5000).abs().argmin()]
        right = truth[weight >= rate.name - 1e-9].sum()
        row = {"pairs": table["n"].sum(), "linked": len(dependence), "k": k}
        row |= {"true_matches": truth.sum(), "matches": round(found.match_count()[0])}
        row |= {"true_false": 1 - right / rate["links"], "true_missed": 1 - right / truth.sum()}
        rows.append(row | rate.iloc[:7].to_dict())
    print(pd.DataFrame(rows).round(4).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "linkage":
        linkage()
    else:
        for case in sys.argv[2:] or CASES:
            speed(case)
