"""The speed aims that hold across models: `python benchmarks/targets.py [part ...]`.

start      `import mixzoo`, `mixzoo --help` and `mixzoo list`, beside `import pymc`
cold       the first `mixzoo demo`, beside a first stock PyMC fit, both with empty caches
small      EM at n = 100 to 1,000, beside scikit-learn with as many restarts
process    a whole process that samples the acidity data, beside stock PyMC
numpyro    effective draws a second at n = 10,000, beside a plain NumPyro model
after      predict, memberships, relabelling and LOO, beside NumPy, scikit-learn and ArviZ
growth     time and memory for ten times the rows; the report for a thousand times
limit      the pass beside the machine's exponentials and memory, and with AVX2 only
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from itertools import permutations
from pathlib import Path

import numpy as np
from common import process_seconds, smallest_ess, timed
from scipy.stats import norm

import mixzoo as mz

RNG = np.random.default_rng()
STOCK = """
import arviz as az, numpy as np, pymc as pm, mixzoo.datasets
y = mixzoo.datasets.acidity()["log_anc"].to_numpy()
with pm.Model():
    ordered = pm.distributions.transforms.ordered
    mean = pm.Normal("mean", 5, 3, shape=2, transform=ordered, initval=[4, 6])
    sd = pm.HalfNormal("sd", 2, shape=2)
    pm.NormalMixture("y", pm.Dirichlet("weight", np.ones(2)), mean, sd, observed=y)
    trace = pm.sample({draws}, chains=4, nuts_sampler="nutpie", progressbar=False)
print(float(az.ess(trace).to_dataset().to_dataarray().min()))
"""
OURS = """
import mixzoo as mz
fit = mz.NormalMixture(mz.datasets.acidity()["log_anc"], 2).fit_nuts(progress=False)
print(fit.summary()["ess"].min())
"""
PASS = """
import timeit, numpy as np, mixzoo as mz
from mixzoo.families import normal
y, none = np.random.default_rng().normal(size={n}), np.empty(0)
point = np.log([[0.3, 0.5, 0.2]]), np.array([[-1.0, 0, 1]]), np.ones((1, 3))
print(3 * len(y) / min(timeit.repeat(lambda: normal.expect(y, none, *point), number=1, repeat=15)))
"""


def values(n: int) -> np.ndarray:
    return RNG.normal(*RNG.choice([(-4, 1), (0, 1.2), (4, 0.7)], n, p=[0.3, 0.5, 0.2]).T)


def best_of(function, repeats: int = 3) -> tuple[float, object]:
    return min((timed(function) for _ in range(repeats)), key=lambda run: run[0])


def printed(code: str, **environment: str) -> tuple[float, float]:
    """The seconds of a new process, and the number that it prints."""
    options = {"check": True, "capture_output": True, "env": os.environ | environment}
    seconds, done = timed(subprocess.run, [sys.executable, "-c", code], **options)
    return seconds, float(done.stdout.split()[-1])


def show(title: str, ours: float, theirs: float, peer: str) -> None:
    print(f"{title}: {ours:.3g} s; {peer} {theirs:.3g} s: {theirs / ours:.1f} times", flush=True)


def start() -> None:
    pymc = process_seconds("import pymc", 5)
    for words in ([], ["--help"], ["list"]):
        code = f"from mixzoo.cli import main; main({words})" if words else "import mixzoo"
        show(" ".join(["mixzoo", *words]), process_seconds(code, 5), pymc, "import pymc")


def cold() -> None:
    with tempfile.TemporaryDirectory() as folder:
        demo = f"from mixzoo.cli import main; print(main(['demo', '-o', r'{folder}/demo.html']))"
        seconds = [
            printed(
                code,
                NUMBA_CACHE_DIR=f"{folder}/numba{i}",
                PYTENSOR_FLAGS=f"base_compiledir={folder}/pytensor{i}",
            )[0]
            for i, code in enumerate((demo, STOCK.format(draws=1000)))
        ]
    show("A cold demo", *seconds, "a cold stock fit")


def small() -> None:
    from sklearn.mixture import GaussianMixture

    for n in (100, 1000):
        y = values(n)
        ours, fit = best_of(lambda y=y: mz.NormalMixture(y, 3).fit_em(seed=1))
        peer = GaussianMixture(3, covariance_type="spherical", n_init=64, random_state=1)
        theirs = best_of(lambda y=y, peer=peer: peer.fit(y[:, None]))[0]
        short = fit.log_likelihood - n * peer.score(y[:, None])
        show(f"EM, n = {n}", ours, theirs, f"scikit-learn ({short:.2f} lower)")


def process() -> None:
    def typical(code: str) -> np.ndarray:
        return np.median([printed(code) for _ in range(3)], axis=0)

    printed(OURS)  # warms the cache, as the first stock run does
    ours, ess = typical(OURS)
    draws = round(4000 * ess / printed(STOCK.format(draws=4000))[1])
    for count in (1000, draws):
        theirs, their_ess = typical(STOCK.format(draws=count))
        peer = f"stock PyMC with {count} draws ({their_ess:.0f})"
        show(f"A process, {ess:.0f} effective draws", ours, theirs, peer)


def numpyro() -> None:
    import arviz as az
    import jax
    import numpyro as npr
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    def model(y):
        weight = npr.sample("weight", dist.Dirichlet(np.ones(3)))
        mean = npr.sample("mean", dist.Normal(0, 5).expand([3]))
        parts = dist.Normal(mean, npr.sample("sd", dist.HalfNormal(3).expand([3])))
        npr.sample("y", dist.MixtureSameFamily(dist.Categorical(weight), parts), obs=y)

    npr.enable_x64()
    npr.set_host_device_count(2)
    y, start_at = values(10_000), init_to_value(values={"mean": np.array([-4.0, 0, 4])})
    kernel = NUTS(model, dense_mass=True, init_strategy=start_at)
    sampler = MCMC(kernel, num_warmup=400, num_samples=2000, num_chains=2, progress_bar=False)

    def run():
        sampler.run(jax.random.key(1), y)
        return jax.device_get(sampler.get_samples(group_by_chain=True))

    theirs, draws = best_of(run, 2)
    ours, fit = best_of(lambda: mz.NormalMixture(y, 3).fit_nuts(seed=1, progress=False), 2)
    np.testing.assert_allclose(draws["mean"].mean((0, 1)), fit.draws["mean"].mean(0), atol=0.01)
    ours /= smallest_ess(fit.trace, draws) / 1000
    theirs /= smallest_ess(az.from_dict({"posterior": draws}), draws) / 1000
    show("1,000 effective draws", ours, theirs, "NumPyro")


def after() -> None:
    import arviz as az
    import pymc as pm

    y = values(5000)
    model = mz.NormalMixture(y, 3)
    nuts = model.fit_nuts(seed=1, progress=False)

    def joint(draws):
        return draws["weight"] * norm.pdf(y[:, None, None], draws["mean"], draws["sd"])

    def density():
        total = joint(nuts.draws).sum(-1)
        return np.c_[total.mean(1), np.quantile(total, [0.025, 0.975], axis=1).T]

    def memberships():
        parts = joint(nuts.points(1000))
        return (parts / parts.sum(-1, keepdims=True)).mean(1)

    def loo():
        trace = pm.compute_log_likelihood(nuts.trace.copy(), model=model.build(), progressbar=False)
        return az.loo(trace).elpd

    means = RNG.permuted(RNG.normal(np.arange(7), 0.1, (4, 1000, 7)), axis=-1)
    trace = az.from_dict({"posterior": {"mean": means}}, dims={"mean": ["component"]})

    def every_permutation():
        orders = np.array(list(permutations(range(7))))
        nearest = [draw[orders][(draw[orders] @ np.arange(7)).argmax()] for draw in means[0]]
        return np.sort(np.mean(nearest, 0))

    def relabelled():
        return np.sort(mz.relabel(trace.sel(chain=[0])).posterior["mean"].mean(["chain", "draw"]))

    cases = {
        "predict": (lambda: nuts.predict(y), density, "SciPy and NumPy"),
        "memberships": (nuts.memberships, memberships, "SciPy and NumPy"),
        "relabel, k = 7": (relabelled, every_permutation, "every permutation"),
        "LOO": (lambda: nuts.loo().elpd, loo, "PyMC and ArviZ"),
    }
    for title, (mine, baseline, peer) in cases.items():
        (ours, answer), (theirs, reference) = best_of(mine, 2), best_of(baseline, 2)
        np.testing.assert_allclose(answer, reference, rtol=1e-6, atol=1e-12)
        show(title, ours, theirs, peer)


def growth() -> None:
    def regression(y):
        data = {"y": y, "x": RNG.normal(size=len(y))}
        return lambda: mz.RegressionMixture("y ~ x", data, 3, family="normal")

    def several(y):
        table = np.c_[y, RNG.normal(size=(len(y), 3))]
        return lambda: mz.MvNormalMixture(table, 3)

    makers = {"normal": lambda y: lambda: mz.NormalMixture(y, 3)}
    for name, maker in (makers | {"mv-normal": several, "regression": regression}).items():
        costs = []
        for make in (maker(values(n)) for n in (200_000, 2_000_000)):
            seconds = best_of(lambda make=make: make().fit_em(seed=1), 2)[0]
            tracemalloc.start()
            make().fit_em(seed=1)
            costs.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
        time, memory = np.divide(*costs[::-1])
        print(f"{name}, ten times the rows: {time:.1f} times the time, {memory:.1f} the memory")
    with tempfile.TemporaryDirectory() as folder:
        for n in (1000, 1_000_000):
            model = mz.NormalMixture(values(n), 3)
            fits = model.fit_em(seed=1), model.fit_nuts(draws=150, chains=2, seed=1)
            seconds, page = best_of(lambda fits=fits: mz.report(*fits, Path(folder, "a.html")), 2)
            print(f"The report of {n:,} rows: {seconds:.2f} s, {page.stat().st_size / 1e3:.0f} kB")


def limit() -> None:
    x, big = -RNG.random(4096), np.ones(50_000_000)
    exponentials = len(x) / best_of(lambda: np.exp(x), 200)[0]
    print(f"NumPy, in cache: {exponentials / 1e6:,.0f} million exponentials a second")
    print(f"NumPy reads memory at {big.nbytes / best_of(big.max)[0] / 1e9:.0f} GB a second")
    for title, cpu in (("all instructions", {}), ("AVX2 only", AVX2)):
        rate = printed(PASS.format(n=20_000_000), **cpu)[1]
        print(f"The pass, {title}: {rate / 1e6:,.0f} million terms, {rate / 3 * 8e-9:.1f} GB")


AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}

if __name__ == "__main__":
    parts = start, cold, small, process, numpyro, after, growth, limit
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
